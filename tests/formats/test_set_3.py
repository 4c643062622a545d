"""What decoder set 3 mends and adds."""

import io
import os
import pickle
from decimal import Decimal

import features
import h5py
import numpy as np
import pyarrow as pa
import pytest
import set_2
from features import animation, arrow, dumped, edited, events, hdf5, image, parquet, scalar
from hypothesis import given
from hypothesis import strategies as st
from judging import tarred, zipped
from set_2 import sample, tolerance
from set_3 import agree, groups, judged, leaves, shown
from sklearn.tree import DecisionTreeRegressor
from tensorboardX import SummaryWriter

EVERY = features.MENDED | features.OTHERS
AS_BYTES = {"parquet: INT96": "INT96", "zstd: a skippable frame": "skippable frame"}
AS_BYTES |= {"hdf5: an opaque type": "something that h5py cannot read"}


@pytest.mark.parametrize("name", EVERY)
def test_files_that_differ_in_one_feature_have_two_digests(name):
    a, b = map(EVERY[name], (0, 1))
    assert not agree(a, b)
    read_as = judged(b).decoder
    assert AS_BYTES[name] in read_as if name in AS_BYTES else "bytes" not in read_as
    if name in features.MENDED:
        assert set_2.judged(a).digest == set_2.judged(b).digest


@pytest.mark.parametrize("name", ["pt: a bare storage", "elf: a gap's place", "tar: padding"])
def test_an_archive_is_as_strict_with_its_members(name):
    assert not agree(*(zipped({"inner": EVERY[name](n)}) for n in (0, 1)))


def lists_of(kind):
    values = np.empty(1, object)
    values[0] = np.array([1, 2], kind)
    return hdf5(lambda f: f.attrs.create("v", values, dtype=h5py.vlen_dtype(np.dtype(kind))))


def record_with_padding(byte):
    data = bytearray([byte] * features.RECORD.itemsize)
    array = np.frombuffer(data, features.RECORD)
    array[0] = (1, 2.5)
    return pickle.dumps(array)


TABLE = {"a": [1.5, None] * 50, "b": ["x", "y"] * 50, "c": features.ranks(0).take([0, 1] * 50)}
SAME = {
    "frames at two levels": lambda n: animation(level=1 + 8 * n),
    "lists in two byte orders": lambda n: lists_of("<>"[n] + "u8"),
    "two protocols": lambda n: pickle.dumps({"w": np.eye(3), "n": np.int8(1)}, 2 + 3 * n),
    "joblib and pickle": lambda n: [pickle.dumps, dumped][n]({"w": np.eye(3), "n": 1}),
    "joblib packed": lambda n: dumped({"w": np.eye(3)}, compress=[0, 3][n]),
    "a record's padding": record_with_padding,
    "layers at two levels": lambda n: image(level=1 + 8 * n),
    "row groups and indexes": lambda n: parquet(
        TABLE, row_group_size=[100, 10][n], write_page_index=bool(n)
    ),
    "a file and a stream": lambda n: arrow(TABLE, [pa.ipc.new_file, pa.ipc.new_stream][n]),
    "an old stream": lambda n: arrow(
        TABLE, pa.ipc.new_stream, options=pa.ipc.IpcWriteOptions(use_legacy_format=bool(n))
    ),
    "a later superblock": lambda n: hdf5(
        lambda f: f.update(x=[1]), libver=["earliest", "latest"][n]
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_data_has_one_digest(name):
    a, b = map(SAME[name], (0, 1))
    assert a != b
    assert agree(a, b)


@pytest.mark.parametrize("name", sorted(set(os.listdir(set_2.SAMPLES)) - {"make.py"}))
def test_a_file_from_its_own_writer_keeps_its_leaves(name):
    null = {"/loss/1": "null"} if name.startswith("pyarrow") else {}
    assert leaves(sample(name)) == set_2.leaves(sample(name)) | null


def test_a_user_block_is_compared():
    data = hdf5(lambda file: file.update(x=[1]), userblock_size=512)
    assert not agree(data, edited(data, 3, 65), decode="hdf5")
    assert not agree(data, data + b"x", decode="hdf5")


@pytest.mark.parametrize("name", ["y", "kind", "label", "category"])
def test_a_stream_is_known_whatever_its_schema(name):
    cities = pa.array(["a", "b"]).dictionary_encode()
    stream = arrow({"city": cities, name: cities, "n": [1, 2]}, pa.ipc.new_stream)
    assert leaves(stream)["/n/1"] == "2"


def test_nulls_and_decimals_are_shown_as_they_are():
    def table(score, name, tags, price):
        columns = {"score": [5, score], "name": ["a", name], "tags": [[1], tags]}
        return parquet(columns | {"price": [Decimal("1.00"), Decimal(price)]})

    a, b = table(7, "", [], "-123456.50"), table(None, None, None, "-123456.51")
    assert shown(a, b) == {
        "/score/1": ["7", "null"],
        "/name/1": ['""', "null"],
        "/tags/#lengths/1": ["0", "null"],
        "/price/1": ["-123456.50", "-123456.51"],
    }
    assert {one.cause for one in groups(a, b)} == {"looks like real state"}
    assert leaves(b)["/score/1"] == "null"
    assert agree(a, b, ["/*/1", "/tags/#lengths"])


def test_a_tolerance_reaches_a_column_with_nulls_and_never_a_null():
    masks = {"/**": tolerance(atol=0.1)}
    a, near, null = (parquet({"x": [None, value, 1.0]}) for value in (0.0, 0.01, None))
    assert (shown(a, near, masks), shown(a, null, masks)) == ({}, {"/x/1": ["0.0", "null"]})


class Trap:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert leaves(pickle.dumps(Trap())) == {"/#arguments/0": "made"}
    assert not os.listdir()


@pytest.mark.parametrize("write", [pickle.dumps, dumped, lambda one: dumped(one, compress="gzip")])
def test_a_models_numbers_are_leaves(write):
    x, y = np.arange(8.0).reshape(-1, 1), np.arange(8.0)
    a, b = (write(DecisionTreeRegressor(max_depth=1).fit(x, y * n)) for n in (1, 1 + 1e-13))
    assert {one.cause for one in groups(a, b)} == {"float noise"}
    assert not shown(a, b, {"/**": tolerance(rtol=1e-9)})


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("kind", ["<f4", ">i2", "c16", "U3", features.RECORD])
def test_an_array_has_the_leaves_of_its_npy(protocol, kind):
    array = np.asfortranarray(np.arange(6).reshape(2, 3).astype(kind))
    np.save(buffer := io.BytesIO(), array)
    wanted = leaves(buffer.getvalue(), "/data")
    assert leaves(pickle.dumps({"data": array}, protocol)) == wanted
    assert leaves(dumped({"data": array}, protocol=protocol)) == wanted


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["0", "#state", b"0", 1.0]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from([0, "0", "#key", (0,), "data"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.lists(VALUES, min_size=20, max_size=20))
def test_pickles_have_one_digest_exactly_if_they_are_spelt_alike(values):
    pairs = {
        (repr(one), judged(pickle.dumps(one, 3 + n % 3)).digest) for n, one in enumerate(values)
    }
    assert len(pairs) == len(dict(pairs)) == len({digest for _, digest in pairs})


@pytest.mark.parametrize(
    "data",
    [
        dumped({"w": np.eye(2), "r": np.zeros(1, features.RECORD), "o": np.array([None])}),
        pickle.dumps([np.eye(2), np.float32(1), np.zeros(1, "2f4,U1")], 2),
        events(scalar(b"loss", 1)),
        animation(),
        features.MENDED["pt: a subclass"](0),
    ],
    ids=["joblib", "pickle", "events", "animation", "pt"],
)
def test_no_damaged_byte_crashes_a_decoder(data):
    for at in range(len(data)):
        assert judged(edited(data, at, data[at] ^ 1 << at % 8)).decoder
        assert judged(data[:at] + b".").decoder


def written_by_tensorboardx(folder, loss):
    with SummaryWriter(folder) as writer:
        writer.add_scalar("train/loss", loss, 3)
        writer.add_histogram("weights", np.arange(5.0), 3, bins=2)
        writer.add_image("sample", np.zeros((3, 2, 2)), 3)
        writer.add_text("note", "hello", 3)
    return next(folder.iterdir()).read_bytes()


def test_events_differ_only_in_their_clocks_and_their_values(tmp_path):
    losses = {"a": 0.5, "b": 0.5, "c": 0.25}
    a, b, c = (written_by_tensorboardx(tmp_path / name, loss) for name, loss in losses.items())
    assert [(one.path, one.cause) for one in groups(a, b)] == [("/*/wall_time", "clock")]
    assert agree(a, b, ["/*/wall_time"])
    assert shown(a, c, ["/*/wall_time"]) == {"/1/summary/train~1loss": ["0.5", "0.25"]}
    known = {"/1/step": "3", "/2/summary/weights/histo/max": "4.0"}
    known |= {"/3/summary/sample/image/data/#header/width": "2"}
    assert known.items() <= leaves(a).items()


def test_an_images_layers_are_paired_by_their_place():
    a, b = image(mtime=1790000000), image(mtime=1790000007)
    assert [(one.path, one.cause) for one in groups(a, b)] == [("/#layer-1/data/*/mtime", "clock")]
    assert judged(a).decoder == "oci"
    assert agree(a, b, ["/**/mtime"], decode=None)
    assert not agree(a, b, ["/**/mtime"], decode="tar")
    assert "no OCI image" in judged(tarred({"a": b"x"}), decode="oci").decoder


def test_a_blob_that_is_not_what_its_name_says_is_not_taken_for_it():
    good = image()
    assert not agree(good, good.replace(b'"rootfs"', b'"rootFS"'), ["/#config-0"])


def test_an_array_that_numpy_printed_is_text():
    assert judged(b"[ 0.07  0.42]\n").decoder == "text"
