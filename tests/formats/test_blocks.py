"""Rows that are masked a block at a time, held against the plain way."""

import json
import random
import re

import pytest
from judging import judged, pattern, tarred

from ledgerd.formats import blocks, nodes, patterns
from ledgerd.formats.decoders import text
from ledgerd.formats.sets import SET_1, SET_2, Budget
from ledgerd.store.blob import CHUNK, Blob

WORDS = [
    *(
        "",
        " ",
        "\t",
        "a",
        "pid=12",
        "pid=1pid=2",
        "12",
        "*",
        "%d",
        "100%",
        "\\",
        "\\n",
        "é",
        "\x7f",
    ),
    *("10:00:01", "\x0b", "\u2028", "😀", "\udcff", "x 1 *", "\U00011f50"),
]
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


def text_line(pick):
    return pick(WORDS) + pick(WORDS)


def csv_line(pick):
    return ",".join(pick(CELLS) for _ in range(pick([3, 3, 1, 2, 4])))


def json_line(pick):
    forms = ['{"a": %s, "b": %s, "c": [%s]}', '{"b":%s,"%%\\"é":{"a":%s},"c":%s} ', "[%s,%s,%s]"]
    return pick([*forms, "%s%s%s"]) % (pick(VALUES), pick(VALUES), pick(VALUES))


FORMATS = {"text": text_line, "csv": csv_line, "jsonl": json_line}


def sample(form, seed):
    """Most lines are like a usual one, with a few oddities or with many."""
    rng = random.Random(seed)
    odds, end = rng.choice([0, 0.003, 0.03, 0.3]), rng.choice(["\n", "\n", "\r\n"])
    usual = [rng.random() ** 2 for _ in range(8)]

    def line():
        habits = iter(usual)

        def pick(options):
            habit = options[int(next(habits) * len(options))]
            return rng.choice(options) if rng.random() < odds else habit

        return pick([FORMATS[form](pick)] * 9 + [""]) + (end if rng.random() >= odds else "\n")

    head = rng.choice(["", "\ufeff", "A title\n"]) + ("a,b,c" + end) * (form == "csv")
    whole = head + "".join(line() for _ in range(300))
    return whole[: -rng.randrange(2) or None].encode(errors="surrogateescape")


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
    for seed in range(100):
        how = sample(form, seed), MASKS[seed % len(MASKS)], form, [SET_1, SET_2][seed % 5 > 0]
        assert judged(*how) == plainly(monkeypatch, *how), seed
    assert len(filled) > 300


@pytest.mark.parametrize("form", FORMATS)
def test_forks_give_the_same(small_blocks, monkeypatch, form):
    monkeypatch.setattr(blocks, "_WORTH_FORKING", 2)
    for seed in range(100, 104):
        how = tarred({"m": sample(form, seed)}), {"/m/data": pattern(r"\d+")}, "auto", SET_2
        assert judged(*how) == plainly(monkeypatch, *how), seed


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
    rng, watch, halved = random.Random(1), patterns.Watch(), 0
    parts = ["^", "^", "|", "|", "|", "a", "b", "a+", "[|^]", r"\|", "(a|b)", "(?=b)", "$", r"\b"]
    parts += ["(?<=a)", "(^b|a)", r"(a)\1", "(?i:A)", "(?#|^)", " "]
    for _ in range(8000):
        whole = re.compile("".join(rng.choices(parts, k=rng.randrange(2, 7))))
        texts = ["".join(rng.choices("aab |", k=6)) for _ in range(8)]
        if (left := watch.replaced(whole, "_", texts)) is not None:
            assert left == [whole.sub(lambda m: "_" * bool(m[0]), text) for text in texts], whole
            halved += bool(patterns.halves(whole))
    assert halved > 20


def test_both_sets_find_the_same_times():
    rng, (old, new) = random.Random(2), (re.compile(s.patterns["time"]) for s in (SET_1, SET_2))
    parts = [
        "2026-12-25",
        "2026/1",
        "T",
        " ",
        " ",
        " ",
        "10:00:01",
        "9:00:01",
        "10:00",
        ",123",
        ".5",
    ]
    parts += [
        "Z",
        "+01:00",
        "Fri",
        "Fri, ",
        "Dec",
        "Mar 5",
        "Mon Dec 25 ",
        "25",
        "5/Dec/2026:",
        ":",
    ]
    parts += [" 2026", " UTC", " PM", "D:", "20261225100001", "٣", "\n", "M", "25 Dec 2026 "]
    found = 0
    for _ in range(300):
        text = "".join(rng.choices(parts, k=1000))
        spans = [match.span() for match in old.finditer(text)]
        assert [match.span() for match in new.finditer(text)] == spans
        found += len(spans)
    assert found > 5000


@pytest.mark.parametrize(
    ("rest", "is_utf8"),
    [(b"\xa9 and so on", True), (b"plain", False), (b"a" * CHUNK + b"\xa9", False)],
    ids=["whole", "cut short", "a chunk apart"],
)
def test_a_letter_is_followed_from_one_chunk_into_the_next(rest, is_utf8):
    blob = Blob.gather([b"a" * (CHUNK - 1) + b"\xc3" + rest])
    assert text.scan(blob, Budget(blob.size, SET_1.limits))[0] == is_utf8
