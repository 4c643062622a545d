"""The formats that decoder set 2 adds or mends, on files from their own writers."""

import gzip
import io
import lzma
import pickle
import random
import re
import struct
import subprocess
import zipfile
import zlib

import h5py
import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judging import database, npy, pattern, tarred, zipped, zstd
from PIL import Image
from set_2 import agree, counts, differences, groups, is_within, judged, leaves, sample

from ledgerd.base.errors import Problem
from ledgerd.formats.decoders import foreign

COLUMNS = {"/step/2": "3", "/loss/2": "0.125", "/name/1": "b"}
TENSORS = {"weight/1/2": "1.25", "half/0/1": "0.25", "brain/1/0": "0.75"}
KNOWN = {
    "model.safetensors": {f"/{k}": v for k, v in TENSORS.items()}
    | {"/__metadata__/note": "a sample"},
    "torch.pt": {f"/model/{k}": v for k, v in TENSORS.items()}
    | {"/model/turned/2/1": "1.25", "/epoch": "3"},
    "pyarrow.parquet": COLUMNS,
    "pyarrow.arrow": COLUMNS,
    "h5py.h5": {"/run/field/1/2": "1.25", "/run/field@unit": "K", "/names/1": "bc"},
    "netcdf4.nc": {"/heat/1": "2.5", "/@history": "a sample"},
    "pillow.png": {"/pixels/2/3/1": "34", "/text/Software": "a sample", "/#header/width": "4"},
    "python.pyc": {"/source/size": "33", "/code/consts/0/name": "twice"},
    "gcc.so": {"/#header/machine": "62"},
    "ar.a": {"/m.o/mode": "100644"},
    "dpkg.deb": {"/data.tar.xz/data/.~1numbers/data/2": "3"},
    "newc.cpio": {"/k~1numbers/data/2": "3"},
    "rpmbuild.rpm": {"/header/buildhost": "sample", "/payload/.~1numbers/data/2": "3"},
}


@pytest.mark.parametrize("name", KNOWN)
def test_a_sample_has_its_leaves(name):
    assert KNOWN[name].items() <= leaves(sample(name)).items()
    assert "bytes (" not in judged(sample(name)).decoder.partition(",")[0]


def edited(data, at, bit=1):
    return data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :]


def unseen(data, places=None):
    """The bytes whose edit leaves the digest as it was."""
    digest = judged(data).digest
    every = range(len(data)) if places is None else places
    return {at for at in every if judged(edited(data, at, 1 << at % 8)).digest == digest}


WHOLLY_COMPARED = {
    **{name: sample(name) for name in ("model.safetensors", "pillow.png", "gcc.so", "ar.a")},
    "npy": npy([[1.5, 2], [3, 4]], order="F"),
    "record npy": npy([(1, "ab")], dtype=[("n", ">i2"), ("s", "U3")]),
    "yaml": b'a: &x [1,"b"] #c\nd: !t\n- *x\n',
    "text": b"one line\r\nand \xe9 another",
}


@pytest.mark.parametrize("name", WHOLLY_COMPARED)
def test_a_one_byte_edit_changes_the_digest(name):
    data = WHOLLY_COMPARED[name]
    # Only spacing in a header is free.
    assert {data[at] for at in unseen(data)} <= set(b" \n")


def test_a_one_byte_edit_of_a_cpio_changes_the_digest_but_for_the_case_of_hex():
    data = sample("newc.cpio")
    assert all(edited(data, at, 1 << at % 8).lower() == data.lower() for at in unseen(data))


def test_a_one_byte_edit_of_a_pyc_changes_the_digest_but_for_how_values_are_shared():
    data = sample("python.pyc")
    assert all(at % 8 == 7 or chr(data[at] & 0x7F) in "aAzZtur" for at in unseen(data))


def test_a_one_byte_edit_of_a_package_changes_the_digest_but_for_how_it_is_compressed():
    assert not unseen(sample("dpkg.deb"))
    data = sample("rpmbuild.rpm")
    start = data.rindex(b"\x1f\x8b\x08")
    for at in unseen(data, [*range(0, start, 3), *range(start, len(data))]):
        assert at > start
        assert gzip.decompress(edited(data, at, 1 << at % 8)[start:]) == gzip.decompress(
            data[start:]
        )


def test_a_one_byte_edit_of_a_checkpoint_changes_the_digest_or_no_value():
    data = sample("torch.pt")
    members = {
        i.filename.partition("/")[2]: i for i in zipfile.ZipFile(io.BytesIO(data)).infolist()
    }
    del members[".data/serialization_id"]
    for name, info in members.items():
        start = (
            info.header_offset + 30 + sum(struct.unpack_from("<HH", data, info.header_offset + 26))
        )
        free = unseen(data, range(start, start + info.file_size))
        assert not free or name == "data.pkl"
        assert all(leaves(edited(data, at, 1 << at % 8)) == leaves(data) for at in free)


def as_the_library_reads(name, data):
    if name.endswith("h5"):
        with h5py.File(io.BytesIO(data)) as file:
            field = file["run/field"]
            return field[...].tobytes(), dict(field.attrs), [*file["names"]], [*file]
    read = pq.read_table if name.endswith("parquet") else lambda f: pa.ipc.open_file(f).read_all()
    return read(pa.BufferReader(data)).to_pydict()


@pytest.mark.parametrize("name", ["pyarrow.parquet", "pyarrow.arrow", "h5py.h5"])
def test_a_one_byte_edit_changes_the_digest_unless_the_library_reads_the_same(name):
    data = sample(name)
    places = random.Random(1).sample([at for at, byte in enumerate(data) if byte], 16)
    free = unseen(data, places)
    assert len(free) < len(places)
    for at in free:
        assert as_the_library_reads(name, edited(data, at, 1 << at % 8)) == as_the_library_reads(
            name, data
        )


@pytest.mark.parametrize("name", [n for n in KNOWN if not re.search("arrow|h5|nc$", n)])
def test_damage_is_never_a_crash(name):
    data, rng = sample(name), random.Random(name)
    for _ in range(60):
        at = rng.randrange(len(data))
        other = data[:at] + rng.choice([b"", b"\xff" * 4 + data[at + 4 :], data[at + 3 :]])
        agree(data, other)
    assert not agree(data, data[: len(data) // 4])


TYPES = [
    "?",
    "i1",
    ">u2",
    "i8",
    "f2",
    ">f4",
    "f8",
    "g",
    "c8",
    ">c16",
    "M8[s]",
    "m8[ns]",
    "S3",
    "U3",
    "O",
]


@pytest.mark.parametrize("dtype", TYPES)
def test_every_npy_type(dtype):
    a, b = (npy(np.array([[0, 1], [n, 1]]).astype(dtype)) for n in (0, 1))
    assert judged(a).decoder == "npy"
    (found,) = differences(a, b)
    assert found.pointer.startswith(
        {"S3": "/data/2", "U3": "/data/2", "O": "/data/"}.get(dtype, "/data/1/0")
    )


def test_an_npy_header_in_latin_1():
    a, b = (npy([(1, n)], dtype=[("température", "i8"), ("t", "i8")]) for n in (1, 2))
    assert leaves(a)["/data/température/0"] == "1"
    assert agree(a, b, ["/data/t"])
    assert agree(a, b, ["/data/bytes/8-15"])


def test_a_mask_can_single_out_elements_and_columns():
    a, b = npy([[1, 2], [3, 4]]), npy([[1, 9], [3, 8]])
    assert agree(a, b, ["/data/*/1"])
    assert not agree(a, b, ["/data/0/1"])


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_nothing_is_unpickled(tmp_path):
    data = zipped({"m/data.pkl": pickle.dumps({"x": Trap(tmp_path / "ran")}), "m/version": b"3"})
    assert judged(data).decoder == "pt"
    assert str(tmp_path / "ran") in leaves(data).values()
    assert judged(npy([Trap(tmp_path / "ran")], dtype="O")).decoder == "npy"
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_does_not_depend_on_its_file_name():
    with zipfile.ZipFile(io.BytesIO(data := sample("torch.pt"))) as old:
        members = {name.replace("torch/", "best/"): old.read(name) for name in old.namelist()}
    assert agree(data, zipped(members | {"best/.data/serialization_id": b"1"}, method=0))


def parquet(columns, **options):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), **options)
    return sink.getvalue()


def arrow(columns, rows):
    with pa.ipc.new_stream(sink := io.BytesIO(), (table := pa.table(columns)).schema) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def hdf5(fill):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        fill(file)
    return buffer.getvalue()


MIXED = {
    "x": [0.5, None, 2.5] * 4000,
    "tag": pa.array(["a", None, "bc"] * 4000).dictionary_encode(),
    "list": [[1, 2], None, []] * 4000,
    "pair": [{"a": True, "b": b"x"}, None, {"a": None, "b": b""}] * 4000,
    "map": pa.array([[("k", 1)], None, []] * 4000, pa.map_(pa.string(), pa.int8())),
    "at": pa.array([1, 2, None] * 4000, pa.timestamp("ms", "UTC")),
    "sum": pa.array([1, 2, None] * 4000, pa.decimal128(9, 2)),
    "none": [None] * 12000,
    "id": pa.array([bytes(16)] * 12000, pa.uuid()),
}


def test_chunking_and_compression_are_not_compared():
    a = parquet(MIXED)
    assert judged(a).decoder == "parquet"
    assert agree(a, parquet(MIXED, row_group_size=700, compression="zstd", use_dictionary=False))
    assert agree(arrow(MIXED, 100_000), arrow(MIXED, 777))
    values = np.arange(600.0).reshape(20, 30)
    plain = hdf5(lambda f: f.create_dataset("v", data=values))
    options = {"chunks": (3, 7), "compression": "gzip", "shuffle": True}
    assert agree(plain, hdf5(lambda f: f.create_dataset("v", data=values.astype(">f8"), **options)))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([0, None], [None, 0]),
        (["", None], ["", ""]),
        (["ab", "c"], ["a", "bc"]),
        ([[1], [2, 3]], [[1, 2], [3]]),
        (["a"], [b"a"]),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
        (pa.array([1], pa.int32()), pa.array([1], pa.uint32())),
    ],
)
def test_columns_that_differ(a, b):
    assert not agree(parquet({"c": a}), parquet({"c": b}))


def test_tolerance_in_columns_and_datasets():
    assert is_within(parquet({"c": [1.0, None]}), parquet({"c": [1 + 1e-9, None]}), rtol=1e-8)
    a, b = (hdf5(lambda f, x=x: f.update(v=[x], s=x)) for x in (1.0, 1 + 1e-9))
    assert is_within(a, b, rtol=1e-8)
    assert not is_within(a, b, rtol=1e-10)


def test_hdf5_opens_no_other_file(tmp_path):
    (secret := tmp_path / "secret").write_bytes(b"12345678")

    def links(file):
        file["out"], file["loop"] = h5py.ExternalLink(str(secret), "/"), file

    assert str(secret) in leaves(hdf5(links))["/out"]
    data = hdf5(lambda f: f.create_dataset("v", (8,), "u1", external=[(secret, 0, 8)]))
    assert "stored in other files" in judged(data).decoder


def test_a_missing_extra_is_never_another_digest(monkeypatch):
    monkeypatch.setattr(foreign, "find_spec", lambda _: None)
    for data in (sample("h5py.h5"), zipped({"a": sample("pyarrow.parquet")})):
        with pytest.raises(Problem, match=r"pip install 'ledgerd\[formats\]'"):
            judged(data)
    (found,) = differences(sample("h5py.h5"), sample("netcdf4.nc"), decode=None)
    assert "the extra `formats`" in found.note


def chunk(kind, data):
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def test_limits_come_before_memory_is_spent():
    huge = hdf5(lambda f: f.create_dataset("v", (10**6, 10**6), "f8", chunks=(10, 10)))
    assert "unpacks to over" in judged(huge).decoder
    header = chunk(b"IHDR", struct.pack(">IIBBHB", 10**6, 10**6, 8, 2, 0, 0))
    assert "pixels take over" in judged(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IEND", b"")).decoder
    assert (
        "cut short"
        in judged(npy([1.0]).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")).decoder
    )
    assert "too long" in judged(struct.pack("<Q", 2**31) + b"{}").decoder


def png(pixels, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "png", **options)
    return buffer.getvalue()


@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 2), (40, 50, 3), (40, 50, 4)])
def test_png_is_compared_by_its_pixels(shape):
    pixels = np.random.default_rng(1).integers(0, 200, shape, "u1")
    assert agree(png(pixels), png(pixels, compress_level=0))
    other = pixels.copy()
    other[5:9, 20:31] += 3
    (found,) = groups(png(pixels), png(other))
    assert found.example.spread.region[:2] == [(5, 8), (20, 30)]
    assert found.size.absolute == 3


def test_a_png_keeps_all_sixteen_bits():
    assert leaves(png(np.array([[258, 65535]], "u2")), "/pixels") == {
        "/pixels/0/0/0": "258",
        "/pixels/0/1/0": "65535",
    }


def test_elf_names_the_symbol_and_the_build_id(tmp_path):
    def built(answer):
        (tmp_path / "m.c").write_text(f"int answer = {answer}; int main(void) {{ return 0; }}")
        subprocess.run(["gcc", "-Wl,--build-id", "m.c"], cwd=tmp_path, check=True)
        return (tmp_path / "a.out").read_bytes()

    found = {one.path.partition("/bytes")[0]: one.cause for one in groups(built(41), built(42))}
    assert found == {
        "/.data/answer": "unknown",
        "/.note.gnu.build-id/build-id": "IDs only",
    }


def test_a_pyc_names_the_sources_time():
    (found,) = groups(data := sample("python.pyc"), edited(data, 8))
    assert (found.path, found.cause) == ("/source/mtime", "clock")


def test_a_byte_mask_from_before_there_was_a_decoder_still_works():
    data = sample("python.pyc")
    assert agree(data, edited(data, 8), ["/bytes/8-11"])


STREAMS = {
    "padded gzip": lambda data: gzip.compress(data).ljust(10240, b"\0"),
    "padded xz": lambda data: lzma.compress(data).ljust(10240, b"\0"),
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
    "lz4": lz4.frame.compress,
    "pzstd": lambda data: b"\x50\x2a\x4d\x18\4\0\0\0abcd" + zstd(data),
    "long zstd": lambda data: subprocess.check_output(["zstd", "-q", "--long=28"], input=data),
}


@pytest.mark.parametrize("name", STREAMS)
def test_valid_streams(name):
    a, b = (STREAMS[name](tarred({"f": b"same"}, mtime=n)) for n in (1, 2))
    assert agree(a, b, ["/*/mtime"])
    assert not agree(a, b)
    assert not agree(a, a + b"x")


def test_a_hard_link_to_a_sparse_file(tmp_path):
    line = "truncate -s 1M s; echo x >> s; ln s t; "
    line += "for n in 1 2; do touch -d @$n s; tar -Scf $n s t; done"
    subprocess.run(["sh", "-ec", line], cwd=tmp_path, check=True)
    assert agree(*((tmp_path / n).read_bytes() for n in "12"), ["/*/mtime"])


def test_a_deleted_row_is_one_deleted_row():
    script = "CREATE TABLE t (name TEXT);" + "".join(
        f"INSERT INTO t VALUES ('r{n}');" for n in range(50)
    )
    (found,) = differences(database(script), database(script + "DELETE FROM t WHERE name = 'r7';"))
    assert (found.pointer, found.form) == ("/t/7", "removed")


def test_a_rowid_that_no_column_holds_is_compared():
    script = "CREATE TABLE t (k INTEGER PRIMARY KEY DESC); INSERT INTO t (rowid, k) VALUES ({}, 1)"
    a, b = database(script.format(100)), database(script.format(200))
    assert not agree(a, b)
    assert agree(a, b, ["/t/*/#rowid"])


def test_toml_1_1_and_an_ampersand_in_cdata():
    assert agree(*(b"at = %d\np = {\n  x = 1,\n}\n" % n for n in (1, 2)), ["/at"])
    svg = b'<!DOCTYPE svg SYSTEM "s.dtd">\n<svg t="%d"><script><![CDATA[ q("&"); ]]></script></svg>'
    assert agree(svg % 1, svg % 2, ["/svg/@t"])


@pytest.mark.parametrize("at", [0, 1023, 1025, 2499])
@settings(max_examples=settings().max_examples // 30)
@given(letters=st.text("aé", min_size=1))
def test_blocks_of_lines_hide_what_single_lines_would(at, letters):
    lines = [f"{letters[n % len(letters)]} pid={n} ok" for n in range(2500)]
    masks = {"/*": pattern(r"pid=\d+"), "/1024": pattern("ok|no")}

    def text(at, line):
        return "\n".join([*lines[:at], line, *lines[at + 1 :]]).encode()

    a = text(at, "a pid=1 ok")
    assert agree(a, text(at, "a pid=22 ok"), masks)
    assert agree(text(1024, "a pid=1 ok"), text(1024, "a pid=1 no"), masks)
    assert counts(a, text(at, "a pid=1 no"), masks) == {"/*": 1}
    assert not agree(a, text(at, "a  okpid=1"), masks)
    assert not agree(a, text(at, "a pid=1 ok\r"), masks)


@pytest.mark.parametrize(
    ("codec", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("utf-8", "\r")]
)
def test_text_as_it_is_saved_has_the_same_leaves(codec, end):
    a, b = (f"step;durée\n1;{n}\n2;7\n".replace("\n", end).encode(codec) for n in (1, 2))
    assert agree(a, b, ["/0/durée"])
    assert not agree(a, b)


def test_text_that_is_not_utf_8_says_so():
    a, b = (f"step,durée\n1,{n}\n2,7\n".encode("cp1252") for n in (1, 2))
    assert "it is not UTF-8" in judged(a, ["/0/durée"]).decoder
    assert agree(a, b, ["/0/dur*e"])


@pytest.mark.parametrize(("library", "name"), [("h5py", "h5py.h5"), ("pyarrow", "pyarrow.arrow")])
def test_a_reader_is_limited_before_it_imports_its_library(box, library, name):
    """An import may crash or spin too, and a core file would hold the caller's variables."""
    code = (
        "from resource import *\nraise SystemExit([getrlimit(RLIMIT_CORE), getrlimit(RLIMIT_CPU)])"
    )
    env = {"PYTHONPATH": str(box.write(box.outside / f"{library}.py", code).parent)}
    box.write("in", sample(name))
    box.declare("cp in out", inputs=["in"], outputs=["out"], masks={"/x": "a clock"})
    assert "[(0, 0), (60, 60)]" in box.cli("run", "p", env=env, code=2).text
