"""Decoders, masks and differences."""

import bz2
import gzip
import lzma

import pytest

from ledgerd.errors import Problem
from ledgerd.outputs import decoders, paths
from ledgerd.outputs.decoders import compression
from ledgerd.outputs.diff import differences
from ledgerd.outputs.groups import group
from ledgerd.outputs.judge import Judge
from ledgerd.records.ids import sha256
from ledgerd.records.model import Mask, MaskSet
from ledgerd.runner.collect import unmasked

SAVE = b"""
[game]
; a comment
turn=20
a.b="x \\"y\\", z"
raw=$line
[not a section]$
list="a",1

[event_cache]
events={"turn","timestamp","text"
20,111,"a, b"
20,222,"c","more"
}
"""


def judged(datas, *keys, **patterns):
    masks = {key: Mask(action="ignore") for key in keys or ["/nothing"]}
    masks |= {f"/{key}": Mask(action="pattern", pattern=text) for key, text in patterns.items()}
    judge = Judge(
        MaskSet(masks=masks, decoders=decoders.CURRENT), {sha256(d): d for d in datas}.get
    )
    return judge, [judge.output("o", unmasked("file", sha256(data), len(data))) for data in datas]


def agree(a, b, *keys, **patterns):
    """Also checks that a difference is always explained, and an agreement never."""
    judge, (left, right) = judged([a, b], *keys, **patterns)
    same = left.digest == right.digest
    assert same != any(True for _ in differences(judge, {"o": left}, {"o": right}))
    return same


def groups(a, b):
    judge, (left, right) = judged([a, b])
    return group(differences(judge, {"o": left}, {"o": right}))


@pytest.mark.parametrize(
    ("a", "b"),
    [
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
    ],
    ids=lambda data: str(len(data)),  # Not the bytes: a gzip header holds the time.
)
def test_a_decoder_never_makes_different_data_equal(a, b):
    assert not agree(a, b)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, bz2.compress])
@pytest.mark.parametrize(
    ("template", "mask"),
    [
        (b'{"t": %d, "v": %d}', "/t"),
        (b"%d\n%d\n", "/0"),
        (b"[s]\nt=%d\nv=%d\n", "/s/t"),
        (b'[s]\nrows={"t","v"\n%d,%d\n}\n', "/s/rows/*/t"),
    ],
)
def test_a_mask_hides_its_leaf_and_no_other(pack, template, mask):
    assert agree(pack(template % (1, 5)), pack(template % (2, 5)), mask)
    assert not agree(pack(template % (1, 5)), pack(template % (1, 6)), mask)


def test_compression_headers_are_not_data():
    assert agree(gzip.compress(b"a", mtime=1), gzip.compress(b"a", mtime=2))


def test_an_ignored_leaf_may_be_absent_but_its_container_may_not():
    assert agree(b'{"a":{"t":1},"v":1}', b'{"a":{},"v":1}', "/a/t")
    assert agree(b'{"log":[1,2],"v":1}', b'{"log":[],"v":1}', "/log/*")
    assert not agree(b'{"e":[{"t":1}]}', b'{"e":[]}', "/e/*/t")


def test_a_pattern_hides_only_what_it_matches():
    masks = {"*": r"pid=\d+"}
    assert agree(b"a pid=1 b\n", b"a pid=22 b\n", **masks)
    assert not agree(b"a pid=1 b\n", b"a pid=1 c\n", **masks)
    assert not agree(b"a pid=1 b\n", b"a  b\n", **masks)
    assert not agree(b"pid=1 a\n", b" apid=1\n", **masks)
    assert not agree(b'["pid=1"]', b'["1"]', **masks)
    assert not agree(b"[1]", b'["1"]', **{"*": r"\d"})


def test_leaves_are_counted():
    judge, (out,) = judged([b"a 1\n\n22\nb\nc\n"], "/4", "/9", **{"*": r"\d+"})
    assert (out.leaves, out.hidden, out.decoder) == (4, 2, "text")
    assert judge.masker.hits == {"/4": 1, "/9": 0, "/*": 2}


def test_freeciv_tables_strings_and_raw_text():
    tree, used = decoders.decode(lzma.compress(SAVE), decoders.CURRENT)
    assert used == "xz+ini"
    assert {path: leaf.text for path, leaf in paths.select(tree, "/**")} == {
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


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("/CD[1]/a.b", ["1"]),
        ("/CD*/*", ["1", "2"]),
        ("/**/t", ["3", "4"]),
        ("/x", ["4"]),
        ("/a~1b~0~2", ["5"]),
        ("/*/t", []),
    ],
)
def test_paths(path, found):
    data = b'{"CD[1]":{"a.b":1,"axb":2},"t":3,"x":[{"t":4}],"a/b~*":5,"a/b~c":6}'
    tree, _ = decoders.decode(data, decoders.CURRENT)
    assert [leaf.text for _, leaf in paths.select(tree, path)] == found


def test_groups_merge_indexes_and_numbered_keys():
    template = b'{"p0":{"g":%d},"p1":{"g":%d},"v2":%d,"e":[{"t":%d},{"t":%d},{"t":%d}]}'
    found = groups(template % ((1,) * 6), template % ((2,) * 6))
    assert [(g.path, g.count) for g in found] == [("/e/*/t", 3), ("/p*/g", 2), ("/v2", 1)]


@pytest.mark.parametrize(
    ("template", "noise"),
    [
        (b"%b INFO failures=%d\n", [b"12:00:01", b"12:00:03", b"13:59:59"]),
        (b"made in /tmp/%b, failures=%d\n", [b"x_ab", b"9qrs", b"other"]),
        (
            b"[%b] %d\n",
            [b"2026-01-01 10:00:00,1", b"2026-01-01 10:00:02,7", b"2027-02-03 04:05:06,0"],
        ),
        (
            b"%b\n%d\n",
            [b"Fri Dec 25 09:00:00 2026", b"Fri Dec 25 09:00:02 2026", b"Sat Jan  2 10:00:00 2027"],
        ),
        (b"time,loss\n%b,%d.5\n", [b"1", b"2", b"33"]),
        (b"%b\n%d tests failed\n", [b"1", b"2", b"33"]),
        (b'{"t":%b,"v":%d}\n{"v":1}\n', [b"1.5", b"2.25", b"33.0"]),
        (b"took %b s\ntook %d s\n", [b"1", b"2", b"33"]),
    ],
)
def test_a_drafted_pattern_hides_the_noise_and_nothing_that_agreed(template, noise):
    a, b, later = (template % (value, 0) for value in noise)
    masks = {path[1:]: pattern for path, pattern in groups(a, b)[0].drafts}
    assert all(masks.values())
    assert agree(a, later, **masks)
    assert not agree(a, template % (noise[0], 7), **masks)


def test_nothing_is_drafted_for_a_field_that_only_its_column_tells_apart():
    (found,) = groups(b"0.5,111,7\n", b"0.5,222,7\n")
    assert (found.count, found.drafts) == (1, [])


def test_what_will_not_decode_is_compared_by_bytes_and_says_so(monkeypatch):
    monkeypatch.setattr(compression, "MAX_BYTES", 1 << 20)
    datas = [gzip.compress(b"a" * (2 << 20)), "a".encode("utf-16"), b"\x1f\x8b junk"]
    outputs = judged(datas, "/0")[1]
    assert [out.digest for out in outputs] == [sha256(data) for data in datas]
    assert [out.decoder for out in outputs] == [
        "bytes (it unpacks to over 1 MiB)",
        "bytes (it is UTF-16 text)",
        "bytes (its gzip stream is damaged)",
    ]


def test_an_unknown_decoder_version_is_not_guessed_at():
    with pytest.raises(Problem, match="Upgrade"):
        decoders.decode(b"a", {"text": 2})


def test_a_difference_of_encoding_alone_says_how_to_cure_it(box):
    command = "echo a > f; touch -d @$$ f; gzip -c f"
    box.declare(command)
    assert 'decode = "auto"' in box.cli("certify", "p", "--gap=0", code=1).stdout
    box.declare(command, outputs={"stdout": {"from": "stdout", "decode": "auto"}})
    assert box.certify()["row"]
    box.assert_sound()


@pytest.mark.parametrize("change", ["mv o/a o/b", "chmod +x o/a", "mkdir o/e", "ln -sf y o/link"])
@pytest.mark.parametrize("masks", [{}, {"/logs": "noise"}])
def test_names_modes_folders_and_links_in_a_folder_count(box, change, masks):
    script = f"mkdir -p o/logs; echo a > o/a; ln -s x o/link; . {box.outside}/answer"
    box.steer("")
    box.declare(script, outputs=["o"], masks=masks)
    box.run()
    box.steer(change)
    assert box.certify(code=1)["groups"]
