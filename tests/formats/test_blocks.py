"""Rows that are masked a block at a time, held against the plain way."""

import json
import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judging import judged, pattern, tarred

from ledgerd.formats import blocks, nodes, patterns
from ledgerd.formats.decoders import text
from ledgerd.formats.sets import SET_1, SET_2, Budget
from ledgerd.store.blob import CHUNK, Blob

WORDS = ["", " ", "\t", "a", "pid=12", "pid=1pid=2", "12", "*", "%d", "100%", "\\", "\\n", "é"]
WORDS += ["\x7f", "10:00:01", "\x0b", "\u2028", "😀", "\udcff", "x 1 *", "\U00011f50"]
CELLS = [*WORDS, '"q"', '""', '"a,b"', '"say ""hi"""', '5" disk', '"a"b', '"two\nlines"', '"', "\r"]
VALUES = [
    *(json.dumps(word, ensure_ascii=escapes) for word in WORDS for escapes in (True, False)),
    *(
        "1",
        "-0",
        "1.50",
        "1e5",
        "01",
        "1.",
        "NaN",
        "-Infinity",
        "true",
        "null",
        "[]",
        "{}",
        "[1, 2]",
    ),
    *(r'"\u0000*1"', r'"\"1\":"', r'"\q"', '"\t"', '{"a": 1, "a": "1"}', r'"\ud83d"', r'"1\n2"'),
]
MASKS = [
    {},
    ["/*/a"],
    ["/**/a", "/#blank", "/*/c/0"],
    ["/*/*"],
    ["/150", "/201/b"],
    ["/*/1"],
    *({"/*": pattern(text)} for text in (r"^{time}|pid=\d+", r"\d", r"\d*", r"\s+$|\*", ".+")),
    {"/*/b": pattern(r"(?<=p)id|\bx")},
    {"/**": pattern("pid"), "/*": pattern(r"d=\d")},
]


OBJECTS = ['{"a": %s, "b": %s, "c": [%s]}', '{"b":%s,"%%\\"é":{"a":%s},"c":%s} ']
EXAMPLES = settings().max_examples

words, cells, values = map(st.sampled_from, (WORDS, CELLS, VALUES))
FORMATS = {
    "text": st.lists(words, max_size=2).map("".join),
    "csv": (st.tuples(cells, cells, cells) | st.lists(cells, max_size=4)).map(",".join),
    "jsonl": st.builds(
        str.__mod__,
        st.sampled_from([*OBJECTS, "[%s,%s,%s]", "%s%s%s"]),
        st.tuples(values, values, values),
    ),
}


@st.composite
def files(draw, form):
    """A few usual lines in turn, with the row's number in them, and odd lines among them."""
    end = draw(st.sampled_from(["\n", "\r\n"]))
    usual = draw(st.lists(FORMATS[form], min_size=1, max_size=3))
    rows = draw(st.sampled_from([60, 300]))
    lines = [usual[n % len(usual)].replace("12", str(n)) + end for n in range(rows)]
    odd = st.tuples(st.just("") | FORMATS[form], st.sampled_from([end, "\n"])).map("".join)
    for at, line, run in draw(st.lists(st.tuples(st.integers(0, rows), odd, st.integers(1, 4)))):
        lines[at : at + run] = [line] * run
    head = draw(st.sampled_from(["", "\ufeff", "A title\n"]))
    whole = "".join([head, "a,b,c" + end if form == "csv" else "", *lines])
    return (whole[:-1] if draw(st.booleans()) else whole).encode(errors="surrogateescape")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "HEAD", 40)
    monkeypatch.setattr(blocks, "BLOCK", 400)
    monkeypatch.setattr(blocks, "WORTH_A_TEMPLATE", 2)


def plainly(monkeypatch, *args):
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "_fits_blocks", lambda *_: False)
        return judged(*args)


@pytest.mark.parametrize("form", FORMATS)
def test_blocks_give_the_digest_and_counts_of_the_plain_way(small_blocks, monkeypatch, form):
    monkeypatch.setattr(blocks, "_WORTH_FORKING", 1000)
    filled, fill = [], blocks.Template.fill
    monkeypatch.setattr(blocks.Template, "fill", lambda *a: filled.append(1) or fill(*a))

    @settings(max_examples=3 * EXAMPLES)
    @given(files(form), st.sampled_from(MASKS), st.sampled_from([SET_2, SET_1]))
    def check(data, masks, decoders):
        how = data, masks, form, decoders
        assert judged(*how) == plainly(monkeypatch, *how)

    check()
    assert len(filled) > 300


@pytest.mark.parametrize("form", FORMATS)
def test_forks_give_the_same(small_blocks, monkeypatch, form):
    monkeypatch.setattr(blocks, "_WORTH_FORKING", 2)

    @settings(max_examples=EXAMPLES // 10)
    @given(files(form))
    def check(data):
        how = tarred({"m": data}), {"/m/data": pattern(r"\d+")}, "auto", SET_2
        assert judged(*how) == plainly(monkeypatch, *how)

    check()


def test_a_hidden_cell_may_be_written_in_a_way_that_no_block_takes(small_blocks):
    def table(odd):
        rows = [f"{odd if n == 200 else 'x'},{n}\n" for n in range(400)]
        return judged("".join(["a,b\n", *rows]).encode(), ["/*/a"], "csv", SET_2)[0].digest

    assert table("x") == table('"p,q"') == table('"' + "line\n" * 300 + '"') != table("x,y")


def test_a_long_line_is_read_the_plain_way(small_blocks, monkeypatch):
    monkeypatch.setattr(blocks, "_LONGEST_LINE", 50)
    how = b"pid=1\n" * 100 + b"x" * 900 + b"\npid=2", {"/*": pattern(r"\d")}, "text", SET_2
    assert judged(*how) == plainly(monkeypatch, *how)


def test_a_slow_pattern_is_stopped_in_a_fork_too(small_blocks, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.2)
    data = b"fine\n" * 5000 + b"a" * 60 + b"!\n" + b"fine\n" * 5000
    output, _ = judged(data, {"/*": pattern("(a+)+$")}, "text", SET_2)
    assert nodes.TIMED_OUT in output.decoder


def test_a_pattern_in_halves_hides_what_it_does_whole():
    letters = st.sampled_from(["a", "b", "a+", " ", "[|^]", r"\|", "(a|b)", "(?i:A)"])
    marks = st.sampled_from(["^", "$", r"\b", "(?=b)", "(?<=a)", "(^b|a)", r"(a)\1", "(?#|^)"])
    part = letters | marks | st.tuples(marks, letters).map("".join)
    branch = st.tuples(st.sampled_from(["", "^"]), part, st.just("") | letters).map("".join)
    texts = ["".join(each) for size in range(5) for each in product("ab |", repeat=size)]
    watch, halved = patterns.Watch(), set()

    @settings(max_examples=6 * EXAMPLES)
    @given(st.lists(branch, min_size=1, max_size=3).map("|".join).map(re.compile))
    def check(whole):
        left = watch.replaced(whole, "_", texts)
        if left is not None:
            assert left == [whole.sub(lambda m: "_" if m[0] else "", text) for text in texts]
            halved.add(patterns.halves(whole))

    check()
    assert len(halved) > 20


def test_both_sets_find_the_same_times():
    old, new = (re.compile(one.patterns["time"]) for one in (SET_1, SET_2))
    parts = ["2026-12-25", "2026/1", "T", " ", "10:00:01", "9:00:01", "10:00", ",123", ".5", "Z"]
    parts += ["+01:00", "Fri", "Fri, ", "Dec", "Mar 5", "Mon Dec 25 ", "25", "5/Dec/2026:", ":"]
    parts += [" 2026", " UTC", " PM", "D:", "20261225100001", "٣", "\n", "M", "25 Dec 2026 "]
    phrases = st.lists(st.sampled_from(parts) | st.just(" "), max_size=4).map("".join)
    found = []

    @settings(max_examples=2 * EXAMPLES)
    @given(phrases, phrases)
    def check(before, after):
        text = "\n".join(before + a + b + after for a, b in product(parts, repeat=2))
        spans = [match.span() for match in old.finditer(text)]
        assert [match.span() for match in new.finditer(text)] == spans
        found.append(len(spans))

    check()
    assert sum(found) > 5000


@pytest.mark.parametrize(
    ("rest", "is_utf8"),
    [(b"\xa9 and so on", True), (b"plain", False), (b"a" * CHUNK + b"\xa9", False)],
    ids=["whole", "cut short", "a chunk apart"],
)
def test_a_letter_is_followed_from_one_chunk_into_the_next(rest, is_utf8):
    blob = Blob.gather([b"a" * (CHUNK - 1) + b"\xc3" + rest])
    assert text.scan(blob, Budget(blob.size, SET_1.limits))[0] == is_utf8
