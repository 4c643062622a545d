"""Each format's leaves, and that no decoder makes different data equal."""

import bz2
import gzip
import lzma
import pickle
import struct
import zipfile

import pytest
from judging import agree, database, judged, leaves, npy, tarred, zipped, zstd
from specimens import SAVE, TABLE, TEMPLATES

from ledgerd.base.errors import Problem
from ledgerd.formats.judge import Judge
from ledgerd.records.model import MaskSet

ZIP, TAR = zipped({"a": b"1", "b": b"2"}), tarred({"a": b"1", "b": b"2"})

DIFFERENT = {
    "auto": [
        (b"[1]", b"[1.0]"),
        (b"[1]", b"[true]"),
        (b"[1]", b'["1"]'),
        (b"[null]", b'["null"]'),
        (b"[0]", b"[-0]"),
        (b"[0.10000000000000000001]", b"[0.1]"),
        (b"[%b1]" % (b"9" * 5000), b"[%b2]" % (b"9" * 5000)),
        (b'{"a":1,"b":2}', b'{"b":2,"a":1}'),
        (b'{"a":1,"a":2}', b'{"a":2}'),
        (b'{"a":{"x":1},"a":{"y":2}}', b'{"a":{"x":1,"y":2}}'),
        (b'{"a":[]}', b'{"a":{}}'),
        (b'{"a":[]}', b"{}"),
        (b'["x"]', b'{"0":"x"}'),
        (b'{"a/b":1}', b'{"a":{"b":1}}'),
        (b"[1]", b"[1] trailing"),
        (b"[1]", b"\xef\xbb\xbf[1]"),
        (b"[" * 5000 + b"1" + b"]" * 5000, b"[" * 5000 + b"2" + b"]" * 5000),
        (b"a\n", b"a"),
        (b"a\n", b"a\r\n"),
        (b"a\n", b"a\n\n"),
        (b"caf\xe9\n", b"caf\xe8\n"),
        (b"\0a", b"\0b"),
        (b"[s]\na=1\n", b'[s]\na="1"\n'),
        (b"[s]\na=1\na=2\n", b"[s]\na=2\n"),
        (b"[s]\na=1\n", b"[s]\nA=1\n"),
        (b"[s]\na=1 ; x\n", b"[s]\na=1 ; y\n"),
        (b"[s]\n; x\n", b"[s]\n; y\n"),
        (b"[s]\n;x\na=1\n", b"[s]\na=1\n;x\n"),
        (b"[s]\n", b"[s]\n[t]\n"),
        (b"[s]\nx=1\n  y=2\n", b"[s]\nx=1\ny=2\n"),
        (b'[s]\nt={"a"\n}\n', b'[s]\nt={"b"\n}\n'),
        (b'[s]\nt={"a"\n1,2\n}\n', b'[s]\nt={"a"\n1,3\n}\n'),
        (b'[s]\nt={"a"\n1\n}\n', b'[s]\nt={"a"\n1\n'),
        (gzip.compress(b"a"), gzip.compress(b"a") + b"\0"),
        (gzip.compress(b"a"), gzip.compress(b"a") + gzip.compress(b"b")),
        (lzma.compress(b"a"), lzma.compress(b"a") + b"junk"),
        (lzma.compress(b"a"), lzma.compress(b"a")[:-4]),
        (bz2.compress(b"a"), bz2.compress(b"a") + b"junk"),
        (gzip.compress(b"\0a"), gzip.compress(b"\0b")),
        (zstd(b"a"), zstd(b"a") + b"junk"),
        (zstd(b"a"), zstd(b"a") + zstd(b"b")),
        (b"a\n", "a\n".encode("utf-16")),
        ("é\n".encode(), "é\n".encode("latin-1")),
        (b"a\nb\n", b"a\rb\r"),
        (b"\x81\n", b"\x8d\n"),
    ],
    "jsonl": [
        (b"[1]\n[2]\n", b"[2]\n[1]\n"),
        (b"[1]\n[2]\n", b"[1]\n\n[2]\n"),
        (b"[1]\n[2]\n", b"[1]\n[2.0]\n"),
        (b"[1]\n[2] x\n", b"[1]\n[2] y\n"),
    ],
    "toml": [
        (b"a = 16", b"a = 0x10"),
        (b"a = 1000", b"a = 1_000"),
        (b"a = [1.0]", b"a = [1.00]"),
        (b"a = {b = 1}", b'a = {b = "1"}'),
        (b"a = 1", b"a = true"),
        (b"a = 2020-01-01 00:00:00.1234567", b"a = 2020-01-01 00:00:00.1234568"),
        (b"a = 1\nb = 2", b"b = 2\na = 1"),
        (b"a = []", b"a = {}"),
        (b"a = 1 # x", b"a = 1 # y"),
        (b"a = 1 # x\nb = 2", b"a = 1\nb = 2 # x"),
        (b'"a.b" = 1', b"a.b = 1"),
    ],
    "yaml": [
        (b"a: 1", b'a: "1"'),
        (b"a: yes", b"a: true"),
        (b"a: 010", b"a: 8"),
        (b"a: 1", b"a: !!str 1"),
        (b"1: a", b'"1": a'),
        (b"a: 1\na: 2", b"a: 2"),
        (b"a: []", b"a: {}"),
        (b"a:", b'a: ""'),
        (b"a: &x 1\nb: *x", b"a: &x 1\nb: x"),
        ("é: é #1".encode(), "é: é #2".encode()),
        (b"a: 1 # x\nb: 2", b"a: 1\nb: 2 # x"),
        (b"a: | # x\n b", b"a: | # y\n b"),
        (b"a: 1\n---\nb: 2", b"a: 1\nb: 2"),
    ],
    "csv": [
        (b"a,b\n1,2\n", b'a,b\n"1",2\n'),
        (b"a,b\n1,2\n", b"a,b\n1,2,\n"),
        (b"a,b\n1,\n2,3\n", b"a,b\n1\n2,3\n"),
        (b"a,b\n1,2\n", b"a;b\n1;2\n"),
        (b"a,b\n1,2\n", b"b,a\n2,1\n"),
        (b"a,b\n1,2\n", b"a,b\n\n1,2\n"),
        (b"a,b\n1,2\n", b"a,b\n1,2\r\n"),
        (b"a,b\n1,2\n", b"a,b\n1,2"),
        (b"a,b\n", b"a,c\n"),
        (b"a,a\n1,2\n", b"a,a\n3,2\n"),
        (b'a,b\n"1"x,2\n', b'a,b\n"1x",2\n'),
        (b"x\na,b\n1,2\n", b"y\na,b\n1,2\n"),
    ],
    "xml": [
        (b'<a x="1" y="2"/>', b'<a y="2" x="1"/>'),
        (b"<a>x<b/>y</a>", b"<a>xy<b/></a>"),
        (b"<a><b/> <b/></a>", b"<a><b/><b/></a>"),
        (b'<a x=""/>', b"<a/>"),
        (b"<a><!--x--></a>", b"<a><!--y--></a>"),
        (b"<a/><!--x-->", b"<a/>"),
        (b"<a><?p x?></a>", b"<a><?p y?></a>"),
        (b'<p:a xmlns:p="1"/>', b'<p:a xmlns:p="2"/>'),
        (b'<!DOCTYPE a SYSTEM "1"><a/>', b'<!DOCTYPE a SYSTEM "2"><a/>'),
        (b'<!DOCTYPE a SYSTEM "1"><a x="&y;"/>', b'<!DOCTYPE a SYSTEM "1"><a x="&z;"/>'),
    ],
    "zip": [
        (ZIP, zipped({"b": b"2", "a": b"1"})),
        (ZIP, zipped({"a": b"1", "b": b"2", "c": b""})),
        (ZIP, zipped({"a": b"1", "b": b"2"}, second=2)),
        (ZIP, zipped({"a": b"1", "b": b"2"}, mode=0o755)),
        (ZIP, zipped({"a": b"1", "b": b"2"}, comment=b"x")),
        (ZIP, zipped({"a": b"1", "b": b"2"}, method=zipfile.ZIP_STORED)),
        (ZIP, ZIP + b"trailing"),
        (b"#!/bin/a\n" + ZIP, b"#!/bin/b\n" + ZIP),
        (ZIP, ZIP.replace(struct.pack("<I", 0x83DCEFB7), b"\0\0\0\0")),
        (
            zipped({"a": b"1"}, method=zipfile.ZIP_LZMA),
            zipped({"a": b"2"}, method=zipfile.ZIP_LZMA),
        ),
    ],
    "tar": [
        (TAR, tarred({"b": b"2", "a": b"1"})),
        (TAR, tarred({"a": b"1", "b": b"2"}, mtime=0.5)),
        (TAR, tarred({"a": b"1", "b": b"2"}, uid=1)),
        (TAR, tarred({"a": b"1", "b": b"2"}, uname="u")),
        (TAR, tarred({"a": b"1", "b": b"2"}, pax_headers={"SCHILY.xattr.user.x": "1"})),
        (TAR, TAR + b"trailing"),
        (TAR, TAR + TAR),
        (tarred([("a", b"1"), ("a", b"2")]), tarred([("a", b"2"), ("a", b"1")])),
        (tarred({"l": b""}, type=b"2", linkname="x"), tarred({"l": b""}, type=b"2", linkname="y")),
    ],
    "sqlite": [
        *(
            (database(f"{TABLE} {a}"), database(f"{TABLE} {b}"))
            for a, b in [
                ("(1, 2)", "(1.0, 2)"),
                ("(1, 2)", "('1', 2)"),
                ("('61', 2)", "(x'61', 2)"),
                ("(NULL, 2)", "('NULL', 2)"),
                ("(1, 2), (3, 4)", "(3, 4), (1, 2)"),
                ("(1, 2)", "(1, 2); UPDATE t SET rowid = 7"),
                ("(1, 2)", "(1, 2); CREATE TABLE u(a)"),
                ("(1, 2)", "(1, 2); CREATE INDEX i ON t(a)"),
                ("(1, 2)", "(1, 2); PRAGMA user_version = 3"),
                ("(CAST(x'ff' AS TEXT), 2)", "(CAST(x'fe' AS TEXT), 2)"),
            ]
        ),
        (database(f"{TABLE} (1, 2)"), database(f"{TABLE} (1, 2)") + b"trailing"),
    ],
    "npy": [
        (npy([1]), npy([1.0])),
        (npy([1], dtype="<i4"), npy([1], dtype=">i4")),
        (npy([0.0]), npy([-0.0])),
        (npy([1, 2]), npy([[1, 2]])),
        (npy([1.0000001], dtype="f4"), npy([1.0000002], dtype="f4")),
        (npy([float("nan")]), npy([-float("nan")])),
        (npy([1j]), npy([2j])),
        (npy(["a"]), npy(["b"])),
        (npy([1]), npy([1]) + b"trailing"),
    ],
}


@pytest.mark.parametrize(
    ("name", "number"), [(name, n) for name, each in DIFFERENT.items() for n in range(len(each))]
)
def test_a_decoder_never_makes_different_data_equal(name, number):
    assert not agree(*DIFFERENT[name][number], decode=name)
    assert not agree(*DIFFERENT[name][number])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, bz2.compress, zstd])
@pytest.mark.parametrize("number", range(len(TEMPLATES)))
def test_a_mask_hides_its_leaf_and_no_other(pack, number):
    name, make, mask = TEMPLATES[number]
    assert agree(pack(make(1, 5)), pack(make(2, 5)), [mask], decode=None)
    assert not agree(pack(make(1, 5)), pack(make(1, 6)), [mask], decode=None)
    assert judged(pack(make(1, 5)), [mask], None)[0].decoder.split(" ")[0].endswith(name)


def test_compression_headers_and_page_layout_are_not_data():
    assert agree(gzip.compress(b"a", mtime=1), gzip.compress(b"a", mtime=2))
    churned = database(f"{TABLE} (1, 2), (3, 4); DELETE FROM t WHERE a = 3")
    assert churned != (fresh := database(f"{TABLE} (1, 2)"))
    assert agree(churned, fresh)
    assert not agree(churned, fresh, decode=None)


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, bz2.compress, zstd])
def test_a_stream_longer_than_any_buffer(pack):
    data = bytes(range(256)) * 40_000
    assert judged(pack(data) + pack(b"end"))[0].digest == judged(data + b"end")[0].digest


def test_freeciv_tables_strings_and_raw_text():
    assert judged(lzma.compress(SAVE))[0].decoder == "xz+ini"
    assert leaves(SAVE) == {
        "/savefile": "",
        "/game/turn": "20",
        "/game/a.b": 'x \\"y\\", z',
        "/game/raw": "line\n[not a section]",
        "/game/list": '"a",1',
        "/game/#/0": "; a comment",
        "/event_cache/events/0/turn": "20",
        "/event_cache/events/0/timestamp": "111",
        "/event_cache/events/0/text": "a, b",
        "/event_cache/events/1/turn": "20",
        "/event_cache/events/1/timestamp": "222",
        "/event_cache/events/1/text": "c",
        "/event_cache/events/1/text,1": "more",
    }


def test_toml_keys_that_look_like_values():
    data = b"1 = 2\n[[3.4]]\n5 = [\n 6, # 7\n {8 = 9, x = '#'}, [1e1]]\n"
    data += b"[t]\nd = 2020-01-02 03:04:05Z\n"
    assert leaves(data) == {
        "/1": "2",
        "/3/4/0/5/0": "6",
        "/3/4/0/5/1/8": "9",
        "/3/4/0/5/1/x": "#",
        "/3/4/0/5/2/0": "1e1",
        "/t/d": "2020-01-02 03:04:05Z",
        "/#/0": "# 7",
    }


def test_yaml_comments_are_found_after_wide_characters():
    data = 'a: "é😀é😀 # no" # one\nb: |\n  # no\n# two\nc: x#no\n'.encode()
    assert leaves(data, "/#") == {"/#/0": "# one", "/#/1": "# two"}


def test_csv_cells_may_hold_anything():
    data = b'name,note,name\n"a,b","x\n""y""",c,extra\n1,2,3\n4,5,6\n'
    assert leaves(data, "/0") == {
        "/0/name": "a,b",
        "/0/note": 'x\n"y"',
        "/0/name#2": "c",
        "/0/3": "extra",
    }


def test_sqlite_tables_of_every_kind():
    data = database(
        """CREATE TABLE "a""b"(k TEXT PRIMARY KEY, v, twice AS (v * 2)) WITHOUT ROWID;
        INSERT INTO "a""b" VALUES ('z', 1), ('y', x'00ff');
        CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)
        SELECT i FROM n;"""
    )
    found = leaves(data)
    assert {path: text for path, text in found.items() if "#" not in path} == {
        '/a"b/0/k': "y",
        '/a"b/0/v': "00ff",
        '/a"b/1/k': "z",
        '/a"b/1/v': "1",
    }
    assert "/#schema/endless" in found


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "<u8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("order", "CF")
def test_npy_reads_what_numpy_wrote(dtype, order):
    import numpy

    array = numpy.array(numpy.arange(9000).reshape(3, 2, 1500) % 101, dtype=dtype, order=order)
    found = leaves(npy(array, order=order), "/data")
    assert [float(text) for text in found.values()] == array.flatten().astype(float).tolist()
    assert float(found["/data/2/1/7"]) == array[2, 1, 7]


def test_nothing_is_unpickled_constructed_extracted_or_fetched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (secret := tmp_path / "secret").write_text("the secret")

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    for data in [
        npy([Trap()], dtype=object),
        zipped({"data.pkl": pickle.dumps(Trap())}),
        b"a: !!python/object/apply:builtins.open [constructed, w]\n",
        tarred({f"{tmp_path}/absolute": b"x", "relative": b"x"}),
        zipped({f"{tmp_path}/absolute": b"x", "relative": b"x"}),
        tarred({"link": b""}, type=b"2", linkname=str(secret)),
        b'<!DOCTYPE a [<!ENTITY x SYSTEM "file://%b">]><a>&x;</a>' % bytes(secret),
    ]:
        assert judged(data)[0].decoder
        assert "the secret" not in str(leaves(data))
    assert list(tmp_path.iterdir()) == [secret]


@pytest.mark.parametrize(
    ("data", "decoder"),
    [
        (b"\x1f\x8b junk", "bytes (its gzip stream is damaged)"),
        (zstd(b"a" * 99)[:-2], "bytes (its zstd stream is cut short)"),
        (lzma.compress(b"a") + b"x", "bytes (other bytes follow its xz stream)"),
        (ZIP[:-30], "bytes (it is a damaged zip)"),
        (TAR[:513], "bytes (it is a damaged tar)"),
        (npy([1, 2])[:-1], "bytes (its array is cut short)"),
        (
            b"SQLite format 3\0" + bytes(999),
            "bytes (SQLite cannot read it: file is not a database)",
        ),
        (b"\0\1", "bytes (it is binary)"),
        (b'{"a": 1,\n"b"}', "text (it is not JSON at line 2)"),
        (b'{\n"a": 1}\njunk', "text (other bytes follow its JSON, at line 3)"),
        (b"<a>\n<b></a>", "text (it is not XML at line 2)"),
        (b"[s]\na=1\njunk\n", "text (it is not INI at line 3)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_will_not_decode_says_why(data, decoder):
    assert judged(data)[0].decoder == decoder


def test_a_chosen_decoder_is_not_second_guessed():
    assert judged(b'{"a":1}', decode="text")[0].decoder == "text"
    assert judged(b'{"a":1}', ["/0/a"], "jsonl")[1] == {"/0/a": 1}
    assert judged(b"a,b\tc\n1,2\t3\n", ["/0/a,b"], "tsv")[1] == {"/0/a,b": 1}
    assert judged(b"a b", decode="json")[0].decoder == "bytes (it is not JSON at line 1)"
    assert judged(b"a b", decode="later")[0].decoder == "bytes (there is no decoder 'later')"


@pytest.mark.parametrize(
    "log",
    [
        b"2026-01-01 10:00:00,123 INFO a\n2026-01-01 10:00:01,456 INFO b\n",
        b"INFO: started\nINFO: done\n",
        b"Hello, world\nGoodbye, world\n",
        b"[INFO] started\n[INFO] done\n",
        b"- one\n- two\n",
        b"error: it went\n  wrong here\n",
    ],
)
def test_a_log_is_not_taken_for_a_table(log):
    assert judged(log)[0].decoder.split(" ")[0] == "text"
    assert judged(log, ["/*/1"])[1] == {"/*/1": 0}


def test_an_unknown_decoder_version_is_not_guessed_at():
    with pytest.raises(Problem, match="Upgrade"):
        Judge(MaskSet(decoders={"text": 2}), None)


@pytest.mark.parametrize("key", ["a PRIMARY KEY", "a INTEGER PRIMARY KEY", "a UNIQUE PRIMARY KEY"])
def test_a_table_without_rowid_is_read_in_its_own_order_whatever_indexes_it_has(key):
    script = f"CREATE TABLE t ({key}, b) WITHOUT ROWID; INSERT INTO t VALUES (1, 9), (2, 8)"
    found = leaves(database(f"{script}; CREATE INDEX i ON t (b)"))
    assert [found[f"/t/{row}/a"] for row in (0, 1)] == ["1", "2"]
