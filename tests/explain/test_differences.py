"""Groups, alignment, causes and drafted masks."""

import getpass
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judging import (
    UNORDERED,
    agree,
    counts,
    differences,
    drafted,
    groups,
    npy,
    pattern,
    tarred,
    zipped,
)

from ledgerd.explain import align, walk
from ledgerd.records.model import Mask

HOST, USER = os.uname().nodename, getpass.getuser()


def js(value):
    return json.dumps(value).encode()


def test_groups_merge_indexes_and_numbered_keys():
    template = b'{"p0":{"g":%d},"p1":{"g":%d},"v2":%d,"e":[{"t":%d},{"t":%d},{"t":%d}]}'
    found = groups(template % ((1,) * 6), template % ((2,) * 6))
    assert [(g.path, g.count) for g in found] == [("/e/*/t", 3), ("/p*/g", 2), ("/v2", 1)]


def test_members_are_merged_by_metadata_and_not_by_data():
    a, b = (tarred({"a": js([n]), "b": js([n])}, mtime=n) for n in (1, 2))
    assert counts(a, b) == {"/*/mtime": 2, "/a/data/*": 1, "/b/data/*": 1}


def test_xml_elements_are_merged_by_name():
    a, b = (b'<s><c t="%d"/><d/><c t="%d"/></s>' % (n, n) for n in (1, 2))
    (found,) = groups(a, b)
    assert (found.path, found.count, found.example.pointer) == ("/s/c/@t", 2, "/s/c[0]/@t")


@pytest.mark.parametrize("window", [align.WINDOW, 40])
def test_inserted_and_removed_lines_are_aligned(window, monkeypatch):
    monkeypatch.setattr(align, "WINDOW", window)
    lines = [f"line {n}\n" for n in range(300)]
    edited = ["new\n"] * 3 + lines[:100] + lines[105:200] + ["other\n"] + lines[201:] + ["end\n"]
    found = differences("".join(lines).encode(), "".join(edited).encode())
    assert [(d.form, d.pointer) for d in found] == [
        *(("inserted", f"/{n}") for n in range(3)),
        *(("removed", f"/{n}") for n in range(100, 105)),
        ("changed", "/200"),
        ("inserted", "/298"),
    ]


def test_rows_are_aligned_though_each_has_a_new_time():
    a = [{"time": n, "what": what} for n, what in enumerate(["start", "load", "step", "end"])]
    b = [
        {"time": n + 9, "what": w} for n, w in enumerate(["start", "retry", "load", "step", "end"])
    ]
    assert counts(js(a), js(b)) == {"/*": 1, "/*/time": 4}


def test_changed_values_are_not_taken_for_a_shift():
    found = differences(js([0, 0, 1, 0, 0]), js([0, 0, 0, 2, 0]))
    assert [(d.form, d.pointer) for d in found] == [("changed", "/2"), ("changed", "/3")]


def test_absent_is_not_empty():
    found = differences(js({"a": "", "b": [], "c": None, "d": {}}), js({"d": [], "e": ""}))
    assert {d.pointer: d.shown() for d in found} == {
        "/a": ['""', None],
        "/b": ["empty array", None],
        "/c": ["null", None],
        "/d": ["empty object", "empty array"],
        "/e": [None, '""'],
    }


def test_the_size_of_numeric_differences():
    (found,) = groups(js([10, 10**30, 5]), js([8, 10**30 + 3, 5]))
    assert (found.size.absolute, found.size.relative) == (3, 0.2)
    (found,) = groups(b"a;b\n1;0,5\n", b"a;b\n1;0,75\n")
    assert found.size.absolute == 0.25
    assert groups(js(["a"]), js(["b"]))[0].size is None


@pytest.mark.parametrize(
    ("key", "a", "b", "cause"),
    [
        ("x", "2026-12-25T10:00:00Z", "2026-12-25T10:00:02Z", "clock"),
        ("x", "2026-12-25 10:00:00,123 INFO", "2026-12-25 10:00:02,456 INFO", "clock"),
        ("x", 1798185615, 1798185617, "clock"),
        ("elapsed_ms", 12, 17, "clock"),
        ("startTime", 1.5, 2.5, "clock"),
        ("x", "done in 0.52 s", "done in 0.61 s", "clock"),
        ("pid", 12, 17, "PID"),
        ("x", "10:00:00 [1234] INFO", "10:00:00 [1235] INFO", "PID"),
        ("x", "x = 1", "x=1", "looks like real state"),
        ("x", "sshd[12]: ok", "sshd[17]: ok", "PID"),
        ("x", "/tmp/ledgerd-aaaaaaaa/work/f", "/tmp/ledgerd-bbbbbbbb/work/f", "folder"),
        ("x", "<Foo at 0x7f03a1b2c3d0>", "<Foo at 0x7fa8a1b2c3d0>", "address"),
        ("x", [1, 2, 3], [3, 1, 2], "order only"),
        ("x", {"a": 1, "b": 2}, {"b": 2, "a": 1}, "order only"),
        ("x", "alpha beta", "beta alpha", "order only"),
        ("unit_id", 1970, 1986, "IDs only"),
        ("x", 0.30000000000000004, 0.3, "float noise"),
        ("x", 0.00012345678, 0.00012351678, "float noise"),
        ("p_value", 1.234567e-12, 8.765432e-08, "looks like real state"),
        ("residual", 1.234567e-17, 3.456789e-17, "float noise"),
        ("x", "/tmp/pip-unpacked-wheel-k3j9x0qa/m", "/tmp/pip-unpacked-wheel-7bqw1mzp/m", "folder"),
        ("x", "/tmp/job_x81kq0zt/m.py", "/tmp/job_0pq7wwn3/m.py", "folder"),
        ("x", "/tmp/go-build1837465/b001", "/tmp/go-build99120374/b001", "folder"),
        ("x", "ccbPZYBO.o", "ccX1k9aa.o", "temporary name"),
        ("x", "in /tmp/ccbPZYBO.s", "in /tmp/ccX1k9aa.s", "temporary name"),
        ("x", "/tmp/results/a", "/tmp/baseline/a", "looks like real state"),
        ("x", "/tmp/run-000001/a", "/tmp/run-000002/a", "looks like real state"),
        ("x", "ccmain.c", "ccmake.h", "looks like real state"),
        ("hostname", "node17", "login2", "host name"),
        ("x", f"built on {HOST}", "built on elsewhere", "host name"),
        ("x", f"built by {USER}", "built by someone", "user name"),
        ("x", f"{USER}@box", "someone@box", "user name"),
        ("x", "/home/one/lib", "/home/two/lib", "user name"),
        ("node", USER, "leaf", "looks like real state"),
        ("x", "caf\u00e9", "cafe\u0301", "Unicode form"),
        ("x", "Tuesday, May 5, 2026 9:00:01 PM", "Tuesday, May 5, 2026 9:00:03 PM", "clock"),
        ("gold", 14, 16, "looks like real state"),
        ("time_steps", 14, 16, "looks like real state"),
        ("seed", 1598185615, 1798185617, "looks like real state"),
        ("crc", "0x1a2b3c4d", "0x2a2b3c4d", "looks like real state"),
        ("rate", 1e-9, 2e-9, "looks like real state"),
        ("cash", 1000000.01, 1000000.02, "looks like real state"),
        ("pid", 12, "12", "looks like real state"),
        ("x", "pid=1 failures=0", "pid=2 failures=1", "looks like real state"),
        ("x", "/tmp/ledgerd-aaaaaaaa/f", "/tmp/ledgerd-bbbbbbbb/g", "looks like real state"),
        ("x", [{"id": 1}, {"id": 2}], [{"id": 3}, {"id": 3}], "looks like real state"),
    ],
)
def test_causes(key, a, b, cause):
    (found,) = groups(js({key: a}), js({key: b}))
    assert found.cause == cause
    assert bool(found.cures) or cause == "looks like real state"


def test_one_real_change_among_noise_is_what_a_group_says():
    a = [0.1234567 + n for n in range(50)]
    b = [value + 1e-9 for value in a]
    assert groups(npy(a), npy(b))[0].cause == "float noise"
    assert groups(npy(a), npy([*b[:-1], 0]))[0].cause == "looks like real state"


def test_member_order_is_one_difference():
    (found,) = groups(zipped({"a": b"1", "b": b"2"}), zipped({"b": b"2", "a": b"1"}))
    assert (found.path, found.cause, found.example.shown()) == (
        "/#order",
        "order only",
        ["by name", "b, a"],
    )


def test_byte_ranges():
    a = bytes(200_000)
    b = a[:65534] + b"\1\1\0\1" + a[65538:-1] + b"\1"
    assert counts(a, b) == {"/bytes/65534-65537": 3, "/bytes/199999-199999": 1}
    assert agree(a, b, {found.path: Mask(action="ignore") for found in groups(a, b)})
    assert not drafted(groups(a, b))
    assert "sizes differ" in differences(a, a + b"\0")[0].note


@pytest.mark.parametrize(
    ("template", "noise"),
    [
        (b"%b INFO failures=%d\n", [b"12:00:01", b"12:00:03", b"13:59:59"]),
        (b"made in /tmp/%b, failures=%d\n", [b"x_ab", b"9qrs", b"other"]),
        (
            b"[%b] %d\n",
            [b"2026-01-01 10:00:00,100", b"2026-01-01 10:00:02,700", b"2027-02-03 04:05:06,000"],
        ),
        (
            b"%b\n%d\n",
            [b"Fri Dec 25 09:00:00 2026", b"Fri Dec 25 09:00:02 2026", b"Sat Jan  2 10:00:00 2027"],
        ),
        (b"time,loss\n%b,%d.5\n", [b"1", b"2", b"33"]),
        (b'{"log":"pid=%b failures=%d"}', [b"1", b"2", b"33"]),
        (b"[%b, %d]", [b"1", b"2", b"33"]),
        (b"name,value\nstarted,%b\ngold,%d\n", [b"10:00:00", b"10:00:02", b"11:11:11"]),
        (b"0.5,%b,%d\n0.6,7,7\n", [b"1", b"2", b"33"]),
        (b"%b\n%d tests failed\n", [b"1", b"2", b"33"]),
        (b'{"t":%b,"v":%d}\n{"v":1}\n', [b"1.5", b"2.25", b"33.0"]),
        (b"took %b s\ntook %d s\n", [b"1", b"2", b"33"]),
    ],
)
def test_a_drafted_mask_hides_the_noise_and_nothing_that_agreed(template, noise):
    a, b, later = (template % (value, 0) for value in noise)
    masks = drafted(groups(a, b))
    assert agree(a, later, masks)
    assert not agree(a, template % (noise[0], 7), masks)


def test_a_clock_that_agreed_by_luck_is_drafted_too():
    a, b = (js([{"time": 1, "v": 1}, {"time": n, "v": 1}]) for n in (2, 3))
    assert list(drafted(groups(a, b))) == ["/*/time"]


def test_a_draft_says_how_much_else_it_would_hide():
    (found,) = groups(js(list(range(100))), js([*range(80), *range(1000, 1020)]))
    assert (list(drafted([found])), found.also_hides) == (["/*"], 80)


def test_nothing_is_drafted_for_a_field_that_only_its_column_tells_apart():
    (found,) = groups(b"0.5 111 7\n", b"0.5 222 7\n")
    assert (found.count, found.drafts) == (1, [])


def test_a_comparison_stops_when_it_has_seen_enough(monkeypatch):
    monkeypatch.setattr(walk, "MOST", 10)
    assert len(differences(js(list(range(99))), js(list(range(100, 199))))) == 10


def trees(depth):
    leaves = st.sampled_from([1, 2, "1", "a1", "a2"])
    if not depth:
        return leaves
    below = trees(depth - 1)
    return leaves | st.lists(below, max_size=3) | st.dictionaries(st.sampled_from("abc"), below)


@st.composite
def altered(draw, value):
    """The value, with some of its parts replaced and some in the reverse order."""
    change = draw(st.sampled_from([*["keep"] * 5, "reverse", "reverse", "replace"]))
    if change == "replace":
        return draw(trees(1))
    step = -1 if change == "reverse" else 1
    if isinstance(value, dict):
        return {key: draw(altered(value[key])) for key in [*value][::step]}
    return [draw(altered(item)) for item in value[::step]] if isinstance(value, list) else value


def test_random_trees_differ_exactly_when_their_digests_do():
    kinds = st.sampled_from([UNORDERED, pattern(r"\d"), Mask(action="ignore")])
    paths = st.sampled_from(["/*", "/**", "/*/a", "/*/*", "/**/b", "/*/1", "/**/0"])
    verdicts = []

    @settings(max_examples=6 * settings().max_examples)
    @given(trees(3), st.dictionaries(paths, kinds, min_size=1, max_size=2), st.data())
    def check(a, masks, data):
        verdicts.append(agree(js([a]), js([data.draw(altered(a))]), masks))

    check()
    assert min(verdicts.count(True), verdicts.count(False)) > 100
