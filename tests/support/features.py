"""Makers of valid files, each of which gives two that differ in one feature for 0 and 1."""

import datetime
import gzip
import hashlib
import io
import json
import pickle
import struct
import sys
import types
import zipfile
import zlib
from collections import OrderedDict
from decimal import Decimal
from unittest import mock

import h5py
import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from judging import database, npy, tarred, zipped, zstd
from set_2 import sample


def parquet(columns, **options):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def arrow(columns, new=pa.ipc.new_file, **options):
    table = pa.table(columns)
    with new(buffer := io.BytesIO(), table.schema, **options) as writer:
        writer.write_batch(table.to_batches()[0])
    return buffer.getvalue()


def hdf5(fill, **options):
    with h5py.File(buffer := io.BytesIO(), "w", **options) as file:
        fill(file)
    return buffer.getvalue()


def typed_hdf5(kind):
    return hdf5(lambda f: h5py.h5d.create(f.id, b"x", kind, h5py.h5s.create_simple((2,))))


def opaque(tag):
    kind = h5py.h5t.create(h5py.h5t.OPAQUE, 4)
    kind.set_tag(tag)
    return kind


def dumped(value, **options):
    joblib.dump(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


class Geometry(pa.ExtensionType):
    def __init__(self, about):
        self.about = about
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return self.about

    @classmethod
    def __arrow_ext_deserialize__(cls, _, about):
        return cls(about)


def point_in(crs):
    point = pa.array([struct.pack("<BIdd", 1, 1, 1, 2)])
    return pa.ExtensionArray.from_storage(Geometry(b'{"crs":"EPSG:%d"}' % crs), point)


def ranks(n):
    return pa.DictionaryArray.from_arrays([n, 1 - n], ["low", "high"][:: 1 - 2 * n], ordered=True)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(*chunks, interlaced=0):
    header = chunk(b"IHDR", struct.pack(">II5B", 1, 4, 8, 0, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks) + chunk(b"IEND", b"")


def rows(*values, level=6):
    return zlib.compress(b"".join(bytes([0, value]) for value in values), level)


def control(number, delay=10):
    return chunk(b"fcTL", struct.pack(">5I2H2B", number, 1, 4, 0, 0, 1, delay, 0, 0))


STILL, CLEAR = chunk(b"IDAT", rows(0, 0, 0, 0)), chunk(b"tRNS", bytes(2))


def animation(last=4, delay=10, level=6, interlaced=0):
    frame = chunk(b"fdAT", struct.pack(">I", 2) + rows(1, 2, 3, last, level=level))
    start = chunk(b"acTL", struct.pack(">II", 2, 0)) + control(0) + STILL
    return png(start, control(1, delay), frame, interlaced=interlaced)


def elf_with_gaps(n):
    head = struct.pack("<HHI3QI6H", 2, 62, 1, 0x400040, 80, 152, 0, 64, 56, 1, 64, 1, 0)
    first, second = [b"code" + bytes(12), bytes(16)][:: 1 - 2 * n]
    segment = struct.pack("<II6Q", 1, 5, 0, 0x400000, 0x400000, 216, 216, 4096)
    return b"\x7fELF\2\1\1" + bytes(9) + head + first + segment + second + bytes(64)


class Call:
    def __init__(self, name, *arguments):
        self.name, self.arguments = name, arguments

    def __reduce__(self):
        return getattr(TORCH, self.name), self.arguments


def _stand_in(module, name):
    return type(name, (), {"__module__": module})


TORCH = types.SimpleNamespace(
    tensor=_stand_in("torch._utils", "_rebuild_tensor_v2"),
    subclass=_stand_in("torch._tensor", "_rebuild_from_type_v2"),
    unknown=_stand_in("torch._utils", "_rebuild_of_a_later_version"),
    floats=_stand_in("torch", "FloatStorage"),
    Tensor=_stand_in("torch", "Tensor"),
)
STORAGE = object()
WHOLE, FIRST = ((STORAGE, 0, (size,), (1,), False, OrderedDict()) for size in (2, 1))


def checkpoint(weight, n):
    """As torch.save writes `weight` beside a view of the first of its storage's two floats."""
    modules = {name: types.ModuleType(name) for name in ("torch", "torch._utils", "torch._tensor")}
    for one in vars(TORCH).values():
        setattr(modules[one.__module__], one.__name__, one)

    class Saver(pickle.Pickler):
        def persistent_id(self, value):
            return ("storage", TORCH.floats, "0", "cpu", 2) if value is STORAGE else None

    with mock.patch.dict(sys.modules, modules):
        Saver(buffer := io.BytesIO(), 2).dump({"weight": weight, "first": Call("tensor", *FIRST)})
    members = {"m/data.pkl": buffer.getvalue(), "m/data/0": struct.pack("<2f", 7, n)}
    return zipped(members, method=zipfile.ZIP_STORED)


def with_local_field(n):
    """A zip whose member has an access list in its own header, and not in the directory."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        info = zipfile.ZipInfo("a")
        info.extra = struct.pack("<HHB", 0x4453, 1, n)
        archive.writestr(info, b"text")
        info.extra = b""
    return buffer.getvalue()


def edited(data, at, byte):
    return data[:at] + bytes([byte]) + data[at + 1 :]


def image(mtime=0, text=b"hello\n", level=9, says=None, order=1, lies=False):
    """An OCI image of two layers, whose blobs are in the order of their hashes."""

    def digest(data):
        return "sha256:" + hashlib.sha256(data).hexdigest()

    def link(data):
        return {"digest": digest(data), "size": len(data) + lies}

    unpacked = [tarred({"base": b"x"}), tarred({"app/hello.txt": text}, mtime=mtime)][::order]
    layers = [gzip.compress(one, level, mtime=0) for one in unpacked]
    config = json.dumps({"rootfs": {"diff_ids": [*map(digest, unpacked)]}, **(says or {})}).encode()
    manifest = json.dumps({"config": link(config), "layers": [*map(link, layers)]}).encode()
    blobs = {f"blobs/sha256/{digest(one)[7:]}": one for one in (*layers, config, manifest)}
    index = json.dumps({"manifests": [link(manifest)]}).encode()
    return tarred({"oci-layout": b"{}", "index.json": index, **dict(sorted(blobs.items()))})


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def events(*more, time=1.5e9):
    first = b"\x09" + struct.pack("<d", time) + field(3, b"brain.Event:2")
    return b"".join(struct.pack("<Q4x", len(one)) + one + bytes(4) for one in (first, *more))


def scalar(tag, value):
    return field(5, field(1, field(1, tag) + b"\x15" + struct.pack("<f", value)))


class Fields(dict):
    pass


def with_state(n):
    made = Fields({"#state": {"a": 1}} if n else {})
    vars(made).update({} if n else {"a": 1})
    return made


RECORD = np.dtype([("flag", "u1"), ("value", "f8")], align=True)
SKIPPABLE = b"\x57\x2a\x4d\x18\1\0\0\0"

MENDED = {
    "pt: a subclass": lambda n: checkpoint(
        Call("subclass", TORCH.tensor, TORCH.Tensor, WHOLE, {}), n
    ),
    "pt: an unknown call": lambda n: checkpoint(Call("unknown", *WHOLE), n),
    "pt: a bare storage": lambda n: checkpoint(STORAGE, n),
    "pt: bytes after it": lambda n: sample("torch.pt") + b"result %d" % n,
    "pt: another before it": lambda n: checkpoint(Call("tensor", *WHOLE), n) + checkpoint(1, 0),
    "arrow: the footer's notes": lambda n: arrow({"x": [1]}, metadata={"seed": str(n)}),
    "arrow: ordered categories": lambda n: arrow({"x": ranks(n)}),
    "arrow: another after it": lambda n: arrow({"x": [1]}) + arrow({"x": [5 + n]}),
    "arrow: rows of nothing": lambda n: arrow({"x": pa.array([{}] * (1 + n), pa.struct([]))}),
    "arrow: sorted keys": lambda n: arrow({"x": pa.array([[]], pa.map_("i4", "i4", bool(n)))}),
    "parquet: ordered categories": lambda n: parquet({"x": ranks(n)}),
    "parquet: a map's system": lambda n: parquet({"g": point_in(3857 + n)}, store_schema=False),
    "parquet: another after it": lambda n: parquet({"c": [1]}) + parquet({"c": [5 + n]}),
    "parquet: INT96": lambda n: parquet(
        {"t": pa.array([n << 61], pa.timestamp("us"))},
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    ),
    "parquet: a UUID": lambda n: parquet(
        {"x": pa.array([b"1" * 16], pa.uuid() if n else pa.binary(16))}, store_schema=False
    ),
    "hdf5: bytes after it": lambda n: sample("h5py.h5") + b"result %d" % n,
    "hdf5: an attribute": lambda n: hdf5(
        lambda f: (f.update(x=[1]), (f if n else f["x"].attrs).update({"x@k" if n else "k": [5]}))
    ),
    "hdf5: bits": lambda n: typed_hdf5(h5py.h5t.STD_B8LE if n else h5py.h5t.STD_U8LE),
    "elf: a gap's place": elf_with_gaps,
    "png: interlaced frames": lambda n: animation(interlaced=n),
    "png: a chunk too late": lambda n: png(*[CLEAR, STILL][:: 1 - 2 * n]),
    "zip: a local field": with_local_field,
    "tar: padding": lambda n: edited(tarred({"a": b"x"}), 600, 65 + n),
    "zstd: a skippable frame": lambda n: zstd(b"text") + SKIPPABLE + bytes([n]),
}
"""Set 2 gave each pair one digest."""

OTHERS = {
    "pickle: a float": lambda n: pickle.dumps([0.3, 0.1 + 0.2][n]),
    "pickle: a zero's sign": lambda n: pickle.dumps([[0.0, -0.0][n]]),
    "pickle: a type": lambda n: pickle.dumps([[1, True][n]]),
    "pickle: a tuple": lambda n: pickle.dumps({"a": [[1], (1,)][n]}),
    "pickle: a key's type": lambda n: pickle.dumps({[1, "1"][n]: 0}),
    "pickle: a key like a state": lambda n: pickle.dumps(with_state(n)),
    "pickle: a class": lambda n: pickle.dumps([dict, OrderedDict][n](a=1)),
    "pickle: the second": lambda n: pickle.dumps(1) + pickle.dumps(n),
    "pickle: bytes after it": lambda n: pickle.dumps([1]) + b"\x80\x02]%d" % n,
    "pickle: Python 2's bytes": lambda n: [b"\x80\2U\1a.", b"\x80\2X\1\0\0\0a."][n],
    "pickle: a date": lambda n: pickle.dumps(datetime.datetime(2020, 1, 1, 0, 0, 0, n)),
    "pickle: a fold": lambda n: pickle.dumps(datetime.datetime(2020, 1, 1, fold=n)),
    "pickle: an array's type": lambda n: pickle.dumps(np.zeros(2, ["i8", "u8"][n])),
    "pickle: an array's shape": lambda n: pickle.dumps(np.zeros([(2, 3), (3, 2)][n])),
    "pickle: a unit of time": lambda n: pickle.dumps(np.zeros(2, ["M8[s]", "M8[D]"][n])),
    "pickle: a field's name": lambda n: pickle.dumps(np.zeros(2, [("ab"[n], "f4")])),
    "pickle: a mask": lambda n: pickle.dumps(np.ma.array([1, 2], mask=[0, n])),
    "pickle: a subclass": lambda n: pickle.dumps(np.zeros((1, 1)).view([np.ndarray, np.matrix][n])),
    "pickle: objects": lambda n: pickle.dumps(np.array([None, n])),
    "pickle: a scalar": lambda n: pickle.dumps([np.float32(n)]),
    "joblib: a value": lambda n: dumped({"w": np.array([1.0, n]), "after": 1}),
    "joblib: after an array": lambda n: dumped({"w": np.ones(3), "after": n}),
    "joblib: objects": lambda n: dumped([np.array([None, n]), 1]),
    "joblib: packed": lambda n: dumped(np.array([1.0, n]), compress=3),
    "events: a value": lambda n: events(scalar(b"loss", n)),
    "events: a tag": lambda n: events(scalar([b"a", b"b"][n], 1)),
    "events: a step": lambda n: events(bytes([16, n])),
    "events: an unknown field": lambda n: events(field(15, b"%d" % n)),
    "events: a cut record": lambda n: events(scalar(b"loss", n))[:-2],
    "oci: a file": lambda n: image(text=b"%d" % n),
    "oci: the layers' order": lambda n: image(order=1 - 2 * n),
    "oci: the configuration": lambda n: image(says={"Cmd": [str(n)]}),
    "oci: a hash of nothing here": lambda n: image(says={"base": f"sha256:{n:064}"}),
    "oci: a wrong size": lambda n: image(lies=bool(n)),
    "parquet: a null": lambda n: parquet({"x": [1, [0, None][n]]}),
    "parquet: a null text": lambda n: parquet({"x": ["a", ["", None][n]]}),
    "parquet: a null list": lambda n: parquet({"x": [[1], [[], None][n]]}),
    "parquet: a null record": lambda n: parquet({"x": [{"a": 1}, [{"a": None}, None][n]]}),
    "parquet: a scale": lambda n: parquet({"x": [Decimal(["1.0", "0.10"][n])]}),
    "arrow: nulls alone": lambda n: arrow({"x": pa.nulls(1 + n)}),
    "arrow: a zone": lambda n: arrow({"t": pa.array([0], pa.timestamp("s", [None, "UTC"][n]))}),
    "hdf5: an opaque type": lambda n: typed_hdf5(opaque(b"unit %d" % n)),
    "hdf5: a link": lambda n: hdf5(lambda f: f.update(x=h5py.SoftLink(f"/{n}"))),
    "png: a frame": lambda n: animation(last=n),
    "png: a delay": lambda n: animation(delay=n),
    "npy: a unit of time": lambda n: npy([0], dtype=["M8[s]", "M8[D]"][n]),
    "sqlite: a type": lambda n: database(
        f"CREATE TABLE t (v); INSERT INTO t VALUES ({[1, 1.0][n]})"
    ),
    "sqlite: after a NUL": lambda n: database(
        f"CREATE TABLE t (v); INSERT INTO t VALUES (CAST(x'61003{n}' AS TEXT))"
    ),
    "json: a repeated key": lambda n: b'{"a": %d, "a": 5}' % n,
    "xml: after the root": lambda n: b"<a/><?after %d?>" % n,
    "yaml: a tag": lambda n: b"a: !t%d 1\n" % n,
    "toml: a spelling": lambda n: [b"a = 0x10\n", b"a = 16\n"][n],
    "ini: quotes": lambda n: [b'[s]\na="1"\n', b"[s]\na=1\n"][n],
    "csv: quotes": lambda n: [b'a,b\n"1",2\n3,4\n', b"a,b\n1,2\n3,4\n"][n],
}
