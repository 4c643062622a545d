"""What each kind of mask hides, and what it counts."""

import re

import pytest
from judging import (
    UNORDERED,
    agree,
    database,
    fetcher,
    judged,
    leaves,
    mask_set,
    pattern,
    raw,
    tarred,
    zipped,
)

from ledgerd.explain import idle_masks
from ledgerd.formats import patterns
from ledgerd.formats.sets import NAMED
from ledgerd.records.model import Mask

IGNORE = Mask(action="ignore")


def test_an_ignored_leaf_may_be_absent_but_its_container_may_not():
    assert agree(b'{"a":{"t":1},"v":1}', b'{"a":{},"v":1}', ["/a/t"])
    assert agree(b'{"log":[1,2],"v":1}', b'{"log":[],"v":1}', ["/log/*"])
    assert not agree(b'{"e":[{"t":1}]}', b'{"e":[]}', ["/e/*/t"])


def test_a_pattern_hides_only_what_it_matches():
    masks = {"/*": pattern(r"pid=\d+")}
    assert agree(b"a pid=1 b\n", b"a pid=22 b\n", masks)
    assert not agree(b"a pid=1 b\n", b"a pid=1 c\n", masks)
    assert not agree(b"a pid=1 b\n", b"a  b\n", masks)
    assert not agree(b"pid=1 a\n", b" apid=1\n", masks)
    assert not agree(b'["pid=1"]', b'["1"]', masks)
    assert not agree(b'["pid=1 \\u0000*"]', b'["pid=1 pid=1"]', masks)
    assert not agree(b"[1]", b'["1"]', {"/*": pattern(r"\d")})


def test_a_pattern_for_lines_reads_a_doubtful_file_by_lines():
    masks = {"/*": pattern(r"pid: \d+")}
    assert agree(b"pid: 1\nloss: 5\n", b"pid: 2\nloss: 5\n", masks)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (b"\0 1", b"\0 2"),
        (zipped({"m": b"\0 1"}), zipped({"m": b"\0 2"})),
        (
            database("CREATE TABLE t AS SELECT zeroblob(99)"),
            database("CREATE TABLE t AS SELECT zeroblob(98)"),
        ),
    ],
    ids=["binary", "member", "blob"],
)
def test_a_pattern_for_text_never_reaches_bytes_or_their_hash(a, b):
    assert not agree(a, b, {"/**": pattern(r"[0-9a-f]+")})


def test_byte_masks():
    masks = {"/bytes": pattern(r"Date \(D:\d+\)")}
    assert agree(b"\0Date (D:1) x", b"\0Date (D:22) x", masks)
    assert not agree(b"\0Date (D:1) x", b"\0Date (D:1) y", masks)
    assert agree(b"%PDF Date (D:1) x", b"%PDF Date (D:2) x", masks)
    assert not agree(b"\0ab", b"\0a", ["/bytes/1-1"])
    output, hits = judged(bytes(100), ["/bytes/5-199", "/bytes/300-301"])
    assert (output.leaves, output.hidden, hits) == (
        100,
        95,
        {"/bytes/5-199": 95, "/bytes/300-301": 0},
    )


@pytest.mark.parametrize(
    ("path", "a", "same", "other"),
    [
        ("/s", b'{"s":[1,2,2]}', b'{"s":[2,1,2]}', b'{"s":[2,1,1]}'),
        ("/s", b'{"s":[[1,2],[3]]}', b'{"s":[[3],[1,2]]}', b'{"s":[[3],[2,1]]}'),
        ("/**", b"[[1,2],[3]]", b"[[3],[2,1]]", b"[[3,2],[1]]"),
        ("/", b'{"a":1,"b":2}', b'{"b":2,"a":1}', b'{"b":1,"a":2}'),
        ("/", b"a\nb\nb\n", b"b\na\nb\n", b"b\na\na\n"),
        ("/", b"x,y\n1,2\n3,4\n", b"x,y\n3,4\n1,2\n", b"x,y\n1,4\n3,2\n"),
        ("/r", b"<r><a/><b/></r>", b"<r><b/><a/></r>", b"<r><b/><b/></r>"),
        (
            "/",
            *map(tarred, [{"a": b"1", "b": b"2"}, {"b": b"2", "a": b"1"}, {"b": b"1", "a": b"2"}]),
        ),
        (
            "/t",
            *(
                database(f"CREATE TABLE t(a); INSERT INTO t VALUES {rows}")
                for rows in ("(1), (2)", "(2), (1)", "(2), (1), (1)")
            ),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unordered_hides_order_and_nothing_else(path, a, same, other):
    assert not agree(a, same)
    assert agree(a, same, {path: UNORDERED})
    assert not agree(a, other, {path: UNORDERED})
    assert judged(a, {path: UNORDERED})[0].hidden == 0


def test_other_masks_apply_before_order_is_dropped():
    masks = {"/": UNORDERED, "/*/t": IGNORE}
    assert agree(b'[{"t":1,"v":8},{"t":2,"v":9}]', b'[{"t":1,"v":9},{"t":3,"v":8}]', masks)


@pytest.mark.parametrize(
    ("name", "text", "left"),
    [
        ("time", "at 2026-12-25T10:00:01.5+01:00, 7 ok", "at …, 7 ok"),
        ("time", "2026-12-25 10:00:01,123 INFO", "… INFO"),
        ("time", "Fri Dec 25 09:00:00 UTC 2026 score 3:2", "… score 3:2"),
        ("time", "Dec  5 09:00:00 host", "… host"),
        ("time", "[25/Dec/2026:09:00:00] 200", "[…] 200"),
        ("time", "10:00:01 mac 00:11:22:33:44:55", "… mac 00:11:22:33:44:55"),
        ("time", "2026-12-25 10:00:01,43909", "…,43909"),
        ("time", "2026-12-25 10:00:01,439,7", "…,439,7"),
        ("time", "10:00:01,439", "…,439"),
        ("time", "Dec 25 10:00:01 FAIL 2000 rows", "… FAIL 2000 rows"),
        ("time", "2026-12-25 10:00:01 +1000 gold", "… +1000 gold"),
        ("duration", "a,9,15ms", "a,9,…"),
        (
            "pid",
            "lipid=12 worker_pid=13 process 14 files",
            "lipid=12 worker_pid=… process 14 files",
        ),
        ("epoch", "1798185615 1798185615123 179818561 3798185615", "… … 179818561 3798185615"),
        ("duration", "in 0.52s, 12 ms, 5 ships", "in …, …, 5 ships"),
        ("pid", "pid=12 PID: 13 sshd[14]: a[15] n=16", "pid=… PID: … sshd[…]: a[15] n=16"),
        ("address", "at 0x7f03a1b2c3d0 crc 0x1a2b3c4d", "at … crc 0x1a2b3c4d"),
        ("folder", "in /var/tmp/ledgerd-a1_b2c3d/work/x and /tmp/y", "in …/work/x and /tmp/y"),
        ("uuid", "id 123e4567-e89b-12d3-a456-426614174000.", "id …."),
    ],
)
def test_named_patterns(name, text, left):
    assert re.sub(patterns.expand(f"{{{name}}}", NAMED), "…", text) == left


def test_a_named_pattern_is_a_part_of_any_other():
    assert agree(
        b"x pid=1 at 10:00:00\n", b"x pid=2 at 11:00:00\n", {"/*": pattern("pid={pid}|at {time}")}
    )
    assert patterns.expand(r"\{pid} [{pid}] a{2}", NAMED) == r"\{pid} [{pid}] a{2}"


def test_leaves_are_counted():
    output, hits = judged(b"a 1\n\n22\nb\nc\n", {"/4": IGNORE, "/9": IGNORE, "/*": pattern(r"\d+")})
    assert (output.leaves, output.hidden, output.decoder) == (4, 2, "text")
    assert hits == {"/4": 1, "/9": 0, "/*": 2}


@pytest.mark.parametrize(
    ("data", "mask"),
    [
        (b"a,b,\n1,2,\n", {"/*/a": IGNORE, "/*/b": IGNORE}),
        (b"# a note\na: 1\n", ["/a"]),
        (
            database(
                "CREATE TABLE t(a INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (1)"
            ),
            ["/t"],
        ),
    ],
    ids=["empty cells", "comments", "SQLite's own tables"],
)
def test_filler_does_not_dilute_the_hidden_share(data, mask):
    output, _ = judged(data, mask)
    assert output.hidden == output.leaves > 0


@pytest.mark.parametrize(
    ("template", "mask"),
    [
        (b"time,loss\n1,2\n3,4\n5,6\nerrors: %d\n", "/*/time"),
        (b'time,a,b\n1,2,3\n2,"b",50\r100%d\n', "/*/time"),
        (b"[run]\ntmp=$TMP/a\nscore=%d\nmatch=^ok$\n", "/run/tmp"),
        (b"debug: &x [%d]\nresult: *x\n", "/debug"),
    ],
)
def test_a_mask_does_not_take_its_neighbours_with_it(template, mask):
    assert not agree(template % 1, template % 2, [mask])


def test_a_hard_link_has_the_data_of_its_target():
    def linked(data):
        return tarred({"log": data})[:1024] + tarred({"result": b""}, type=b"1", linkname="log")

    assert not agree(linked(b"1"), linked(b"2"), ["/log/data"])


def test_metadata_does_not_dilute_the_hidden_share():
    output, hits = judged(tarred({"a": b"1", "b": b"2"}), ["/*/data", "/*/mtime"])
    assert (output.leaves, output.hidden, hits) == (2, 2, {"/*/data": 2, "/*/mtime": 2})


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
    assert list(leaves(data, path).values()) == found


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


@pytest.mark.parametrize(
    ("data", "key", "mask", "hint"),
    [
        (b"Step,Time\n1,2\n", "/*/time", IGNORE, "did you mean /*/Time?"),
        (b"step,time\n1,2\n", "/time", IGNORE, "did you mean /*/time?"),
        (b'<s><c time="1"/></s>', "/s/c/time", IGNORE, "did you mean /s/c/@time?"),
        (
            tarred({"d/r.json": b'{"t":1}'}),
            "/d/r.json/t",
            IGNORE,
            "did you mean /d~1r.json/data/t?",
        ),
        (
            b"Made by,Ann\nname,time\na,1\n",
            "/*/time",
            IGNORE,
            "that name is in the row below the line that was taken for the header",
        ),
        (b"a\nb\n", "/*", pattern("z"), "its path is there, and its pattern does not match"),
        (b'{"a":{"b":1}}', "/something", IGNORE, "its paths are like /a/b"),
    ],
    ids=range(7),
)
def test_a_mask_that_matched_nothing_gets_a_hint(data, key, mask, hint):
    assert judged(data, {key: mask})[1] == {key: 0}
    assert idle_masks.hints([key], mask_set({key: mask}), {"o": raw(data)}, fetcher(data)) == {
        key: hint
    }
