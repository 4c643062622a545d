"""IDs and digests, recomputed from docs/reference/format.md. Signed history depends on each."""

import bz2
import gzip
import hashlib
import json
import lzma
import struct

import judging
import pytest
import set_2
from judging import UNORDERED, database, judged, npy, pattern, tarred, zipped, zstd

from ledgerd.formats.sets import NAMED, SET_1, SET_2
from ledgerd.project import config
from ledgerd.records import ids
from ledgerd.records.model import Mask

NAMES = "bytes bzip2 csv gzip ini json jsonl npy patterns sqlite tar text toml xml xz yaml zip zstd"
DECODERS = ",".join(f'"{name}":"1"' for name in NAMES.split())


def sha(text):
    return hashlib.sha256(text if isinstance(text, bytes) else text.encode()).hexdigest()


def tree_digest(text):
    return sha(b"\xffledgerd tree 1\0" + text.encode())


def test_subject_masks_and_outcome(box):
    box.write("in", "é\n")
    box.declare(["cat", "in"], inputs=["in"], exit=0, workdir="fresh")
    run, content = box.run(), sha("é\n")
    assert run["subject"] == sha(
        "ledgerd subject 1\n"
        f'{{"inputs":[{{"name":"in","sha256":"{content}","size":"3","type":"file"}}],'
        '"outputs":{"stdout":{"stream":"stdout"}},"run":["cat","in"]}'
    )
    assert run["masks"] == sha("ledgerd masks 1\n{}")
    assert run["outcome"] == sha(f'ledgerd outcome 1\n{{"stdout":["file","{content}"]}}')


def test_a_folder(box):
    box.declare("mkdir -p o/d; printf x > 'o/a b'; ln -s d o/l", outputs=["o"], masks={"/l": "x"})
    out, head = box.run()["outputs"]["o"], "ledgerd manifest 1\n"
    folder = f"{sha('')} dir 0 d\n"
    assert out["raw"] == sha(f"{head}{sha('x')} file 1 a%20b\n{folder}{sha('d')} link 1 l\n")
    assert out["digest"] == sha(f"{head}{sha('x')} file 0 a%20b\n{folder}")


def test_the_masks_id_names_each_decoder(box):
    box.write("in", '{"t": 1, "a": "x"}')
    masks = {"/t": "x", "/a": {"pattern": r"pid=\d", "why": "x"}}
    against = {"stdout": {"input": "in", "/t": {"add": 5.0, "count": 0, "why": "x"}}}
    box.declare("cat in", inputs=["in"], masks=masks, against=against)
    newest = box.run()["masks"]
    procedure = config.load("p", box.path / "ledgerd.toml")
    older = [ids.masks_id(procedure.read_with(one).judging.mask_set) for one in (SET_1, SET_2)]
    named = (DECODERS, '"set":"2"', '"set":"3"')
    for masks_id, decoders in zip([*older, newest], named, strict=True):
        assert masks_id == sha(
            'ledgerd masks 1\n{"against":{"stdout":{"changes":{"/t":{"add":"5","count":"0"}},'
            f'"input":"in"}}}},"decoders":{{{decoders}}},"masks":'
            r'{"/a":{"action":"pattern","pattern":"pid=\\d"},"/t":{"action":"ignore"}}}'
        )


def node(kind, text="", *children, **more):
    """Children are given as key, node, key, node."""
    return [kind, text, [*zip(children[::2], children[1::2], strict=True), *more.items()]]


def compact(tree):
    return json.dumps(tree, separators=(",", ":"))


def meta(**texts):
    return {key: node("meta", text) for key, text in texts.items()}


def number(text):
    return node("number", text)


def value(text):
    return node("value", text)


ARRAY = node("array", "", "0", number("1"))
# What each decoder makes of its sample under MASKS, written out from docs/reference/format.md.
TREES = {
    "json": (
        '{"t": 1, "a": [1.0, "é pid=7", null, {}], "s": [2, 1]}'.encode(),
        node(
            "object",
            a=node(
                "array",
                "",
                "0",
                number("1.0"),
                "1",
                node("string ~", "é pid=\0*"),
                "2",
                node("literal", "null"),
                "3",
                node("object"),
            ),
            s=node("array unordered", "", "0", number("1"), "0", number("2")),
        ),
    ),
    "text": (
        b"a b\r\n\xe9",
        node(
            "text",
            "",
            "0",
            node("line cr", "a b"),
            "1",
            node("line", "é"),
            "#ending",
            node("layout", "no final newline"),
            "#encoding",
            node("layout", "Latin-1"),
        ),
    ),
    "jsonl": (
        b"[1]\n\n[1]\nx\n",
        node("jsonl", "", "0", ARRAY, "#blank", node("layout"), "1", ARRAY, "2", node("line", "x")),
    ),
    "ini": (
        b'[i]\nk = "v"\nr=$x$\nm={"c"\n1\n}\n#z\n',
        node(
            "ini",
            i=node(
                "section",
                "",
                "k",
                node("string", "v"),
                "r",
                node("raw", "x"),
                "m",
                node("table", '"c"', "0", node("row", c=value("1"))),
                "#",
                node("comments", "", "0", node("comment after 3", "#z")),
            ),
        ),
    ),
    "toml": (
        b'k = [0x1, "v"]\n[u.v]\n',
        node(
            "object",
            k=node("array", "", "0", value("0x1"), "1", node("string", "v")),
            u=node("object", v=node("object")),
        ),
    ),
    "yaml": (
        b'k: &x !y [no, "v"]\nl: *x\n',
        node(
            "object",
            k=(anchored := node("array &x <!y>", "", "0", value("no"), "1", node("string", "v"))),
            l=node(f"alias {tree_digest(compact(anchored))}", "x"),
        ),
    ),
    "csv": (
        b'T\nk;l\n1,5;"v"\r\n',
        node(
            "csv",
            ";",
            "#title",
            node("line", "T"),
            "#header",
            node("meta", "k;l"),
            "0",
            node("row cr", k=value("1,5"), l=node("string", "v")),
        ),
    ),
    "xml": (
        b'<?p?><r k="&lt;">v<e/> </r>',
        node(
            "xml",
            "",
            "#prolog",
            node("meta", "<?p?>"),
            r=node(
                "element",
                "",
                "@k",
                node("attribute", "<"),
                "#text",
                node("content", "v"),
                "e",
                node("element"),
                "#text",
                node("layout", " "),
            ),
        ),
    ),
    "zip": (
        zipped({"m": b"[1]"}),
        node(
            "zip",
            m=node(
                "member",
                **meta(
                    mtime="2020-01-02 03:04:00",
                    mode="644",
                    system="3, attributes 0x0",
                    method="deflate",
                ),
                data=ARRAY,
            ),
        ),
    ),
    "tar": (
        tarred({"n": b"\0", "m": b""}),
        node(
            "tar",
            "",
            "m",
            node("member", **(own := meta(type="file", mtime="0", mode="644", uid="0", gid="0"))),
            "n",
            node("member", **own, data=node("hash", sha("\0"))),
            "#order",
            node("layout order", "n\0m"),
        ),
    ),
    "sqlite": (
        database("CREATE TABLE r(k, l); INSERT INTO r VALUES (1.5, x'ff')"),
        node(
            "sqlite",
            "",
            "r",
            node("table", "", "0", node("row", k=number("1.5"), l=node("blob", "ff"))),
            "#schema",
            node("meta", **meta(r="CREATE TABLE r(k, l)")),
        ),
    ),
    "npy": (
        npy([0.1], dtype="<f4"),
        node(
            "npy",
            **meta(dtype="<f4", shape="(1,)", order="C"),
            data=node("array", "", "0", number("0.100000001")),
        ),
    ),
    "bytes": (b"\0ab", node("hash ~", sha(f'["{sha(bytes(1))}","{sha("b")}"]'))),
}
MASKS = {"/t": Mask(action="ignore"), "/a": pattern("{pid}"), "/s": UNORDERED}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, bz2.compress, zstd])
@pytest.mark.parametrize("name", TREES)
def test_version_1_of_each_decoder(name, pack):
    data, tree = TREES[name]
    output, _ = judged(pack(data), ["/bytes/1-1"] if name == "bytes" else MASKS)
    assert output.digest == tree_digest(compact(tree))


def test_every_decoder_is_pinned():
    assert SET_1.versions.keys() == {*TREES, "gzip", "xz", "bzip2", "zstd", "patterns"}
    assert (
        sha(json.dumps(NAMED)) == "2fa1e49a94a2e2f7bd260934334ce3ab27338a249ceed08ccec58720a4757986"
    )


def test_an_unordered_stream_is_a_sum():
    lines = [tree_digest(f'["line","{text}",[]]') for text in "ab"]
    terms = [f'["0","{line}"]' for line in lines]
    total = sum(int.from_bytes(hashlib.shake_256(t.encode()).digest(256)) for t in terms)
    leaf = f'["hash","{sha((total % 2**2048).to_bytes(256))}",[]]'
    assert judged(b"a\nb\n", {"/": UNORDERED})[0].digest == tree_digest(
        f'["text unordered","",[["#",{leaf}]]]'
    )


def test_set_2_hashes_an_array_whole_and_lines_as_set_1_does():
    def digest(tree):
        return hashlib.sha256(b"\xffledgerd tree 1\0" + compact(tree).encode()).hexdigest()

    data = struct.pack("<2f", 1.5, -2)
    header = b'{"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}}'
    array = ["array float32 1x2", "", hashlib.sha256(data).hexdigest()]
    found = set_2.judged(struct.pack("<Q", len(header)) + header + data).digest
    assert found == digest(node("safetensors", w=array))
    found = set_2.judged(b"a pid=1\nb\n", {"/*": judging.pattern("pid=.")}).digest
    assert found == digest(node("text", "", "0", node("line ~", "a \0*"), "1", node("line", "b")))
