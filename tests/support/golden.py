"""The frozen digests of decoder set 2. Run, it prints what this Python makes of their files.

`python tests/support/golden.py freeze` wrote them, and never replaces them.
"""

import bz2
import gzip
import json
import lzma
import sys
from importlib.util import find_spec
from pathlib import Path

import lz4.frame
import msgspec
import oddities
from judging import UNORDERED, database, npy, pattern, zstd
from set_2 import SAMPLES, held_against, judged, tolerance
from specimens import TEMPLATES

from ledgerd.formats.sets import SET_2
from ledgerd.records.model import Mask

FILE = Path(__file__).parents[1] / "frozen/decoder-set-2.json.xz"
STREAMS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
    "bzip2": bz2.compress,
    "zstd": zstd,
    "lz4": lz4.frame.compress,
}
_LOG = """2026-12-25T10:00:01.5Z pid=12 took 0.52s at 0x7f3a9c001000 in /tmp/ledgerd-ab12cd34/x
Fri Dec 25 10:00:01 2026 sshd[7]: 1798191148 123e4567-e89b-12d3-a456-426614174000 D:20261225100001
"""


def _cases():
    """Each has a name, bytes and masks, and perhaps a choice of decoder and a reference."""
    for number, (name, make, mask) in enumerate(TEMPLATES):
        yield f"{name} {number}", make(1, 5), {}
        yield f"{name} {number} masked", make(1, 5), {mask: Mask(action="ignore")}
        yield f"{name} {number} unordered", make(1, 5), {"/**": UNORDERED}
    for file in sorted(SAMPLES.iterdir()):
        if file.is_file() and file.suffix != ".py":
            yield file.name, file.read_bytes(), {}
            if file.suffix not in (".arrow", ".nc"):
                yield f"{file.name} masked", file.read_bytes(), {"/**": pattern("sample|b")}
    for name, pack in STREAMS.items():
        yield name, pack(b'{"a": 1}'), {}
    for name in SET_2.patterns:
        yield f"pattern {name}", _LOG.encode(), {"/*": pattern(f"{{{name}}}")}
    for codec in ("utf-8-sig", "utf-16", "utf-32", "cp1252"):
        yield codec, "A title\r\nt;é\r\n1,5;2\r\n\r\n3;4".encode(codec), {"/*/t": pattern("5")}
    yield "tsv", b"a,b\tc\n1,2\t3\n", {}, "tsv"
    yield "yaml 1.2", b'%YAML 1.2\n---\na: &x [1, "b"] # c\n? [k]\n: *x\n', {}
    yield "toml 1.1", b'a = {\n b = "\\e", c = 10:00,\n}\n', {}
    yield "xml", b'<?xml version="1.0"?><a x="1"><![CDATA[&]]><!--c--><b/></a>', {}
    yield "rowids", database("CREATE TABLE t(a); INSERT INTO t (rowid, a) VALUES (2, 1.5)"), {}
    for kind in ("f2", ">i4", "c8", "U2", "M8[s]", "?"):
        yield f"npy {kind}", npy([[1, 0], [2, 3]], dtype=kind), {}
    yield "long text", _LOG.encode() * 3000, {"/*": pattern("^{time}|{pid}")}
    yield "long csv", b"t,v\n" + b'1,"a"\n2,b\n' * 9000, {"/*/t": Mask(action="ignore")}
    yield "long jsonl", b'{"t": 1, "v": ["\\u00e9"]}\n' * 9000, {"/*/t": Mask(action="ignore")}
    yield "long json", b"[" + b'{"t": [2, 1]},' * 9000 + b"0]", {"/**": UNORDERED}
    near = {"/**": tolerance(1e-3)}
    yield "near text", b"loss 1.0001 2.5\n", near, "auto", b"loss 1.0 2.0\n"
    yield "near array", npy([1.0001, 2.5], dtype="f4"), near, "auto", npy([1, 2], dtype="f4")
    for number, data in enumerate(oddities.made(40)):
        yield f"odd {number}", data, {"/**": pattern(r"\b\w\d\b|id \w+")}


def _stored(name, data, masks, decode="auto", reference=b""):
    masks = msgspec.to_builtins(masks)
    return dict(name=name, data=data.hex(), masks=masks, decode=decode, reference=reference.hex())  # noqa: C408


def answer(case):
    data, masks = bytes.fromhex(case["data"]), msgspec.convert(case["masks"], dict[str, Mask])
    if case["reference"]:
        output = held_against(bytes.fromhex(case["reference"]), data, masks)[1]
    else:
        output = judged(data, masks, case["decode"])
    # What follows the decoder's name is a remark, which is free to change.
    name = output.decoder.partition(" ")[0].rstrip(",")
    return [output.digest, output.leaves, output.hidden, output.absolute, output.relative, name]


def load():
    return json.loads(lzma.decompress(FILE.read_bytes()))


if __name__ == "__main__":
    if sys.argv[1:] == ["freeze"]:
        cases = [_stored(*case) for case in _cases()]
        with FILE.open("xb") as file:
            file.write(
                lzma.compress(json.dumps([c | {"judged": answer(c)} for c in cases]).encode())
            )
    readable = (c for c in load() if c["judged"][-1] != "hdf5" or find_spec("h5py"))
    print(json.dumps({case["name"]: answer(case) for case in readable}))
