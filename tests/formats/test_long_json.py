"""JSON that is read a window at a time, held against JSON that is read whole."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judging import UNORDERED, differences, judged, pattern, tarred

from ledgerd.formats.decoders import folded_json, json
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.sets import SET_1

SCALARS = ["1", "-12.5e3", "NaN", "true", "null", '"a"', '"]},"', r'"\\"', r'"\"["', '"é1"', "[]"]
MASKS = [
    {},
    ["/**/a"],
    ["/*/0", "/b"],
    {"/**": pattern(r"\d")},
    {"/**": UNORDERED},
    {"/": UNORDERED, "/**/b": pattern("a")},
]


EXAMPLES = settings().max_examples


def containers(items):
    commas = st.sampled_from([",", ", ", " ,\n\t"])
    pairs = st.builds('"{}" : {}'.format, st.sampled_from("ab"), items)
    arrays = st.builds(str.join, commas, st.lists(items, max_size=5)).map("[{} ]".format)
    objects = st.builds(str.join, commas, st.lists(pairs, max_size=5)).map("{{ {}}}".format)
    return arrays | objects


scalars = st.sampled_from(SCALARS)
documents = containers(scalars | containers(scalars | containers(scalars | containers(scalars))))


def whole(node):
    return node._replace(children=tuple((key, whole(child)) for key, child in node.children))


def outcome(text, build):
    try:
        return whole(json.parse(text, SET_1.limits, build))
    except Undecodable as error:
        return str(error).partition(" at line")[0]


@pytest.mark.parametrize("build", [json.streamed_tree, folded_json.folded_tree])
def test_it_takes_and_refuses_the_same_texts(monkeypatch, build):
    is_refused = []

    @settings(max_examples=3 * EXAMPLES)
    @given(documents, st.sampled_from([1, 7, 30, 100]), st.integers(min_value=0))
    def check(document, window, place):
        monkeypatch.setattr(json, "WINDOW", window)
        at = place % len(document)
        before, rests = document[:at], (document[at:], document[at + 1 :])
        damaged = [before + new + rest for new in ["", *'[]{},:" 1\f'] for rest in rests]
        for text in [*damaged, before + rests[0].replace('"a" :', "1 :", 1)]:
            plain = outcome(text, json.plain_tree)
            assert outcome(text, build) == plain, text
            is_refused.append(isinstance(plain, str))

    check()
    assert min(is_refused.count(True), is_refused.count(False)) > 400


@pytest.mark.parametrize("depth", [100, 101, 102])
@pytest.mark.parametrize("window", [5, 50, 150])
def test_the_limit_on_nesting_is_the_same(monkeypatch, depth, window):
    monkeypatch.setattr(json, "WINDOW", window)
    text = "[" * depth + "]" * depth
    assert outcome(text, json.streamed_tree) == outcome(text, json.plain_tree)


@pytest.mark.parametrize("masks", MASKS)
@settings(max_examples=EXAMPLES // 3)
@given(one=documents, rows=st.lists(documents, min_size=1, max_size=3))
def test_digests_and_counts_are_the_same(masks, one, rows):
    lines = [row.replace("\n", " ") for row in rows]
    texts = [one, "\ufeff" + one, "\n".join([*lines, "text"])]
    for data in [*map(str.encode, texts), tarred({"m": one.encode()})]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json, "WINDOW", 12)
            streamed = judged(data, masks)
        assert streamed == judged(data, masks), data


@pytest.mark.parametrize(
    "item", ["0", "[%d,7]", "[[[[]]]]", '{"":{}}'], ids=["zeros", "pairs", "nests", "objects"]
)
def test_no_shape_takes_20_times_its_size(monkeypatch, item):
    monkeypatch.setattr(json, "WINDOW", 1 << 10)  # All fixed costs are scaled down.
    monkeypatch.setattr(folded_json, "_SMALL", 1 << 10)
    monkeypatch.setattr(json, "_check_start", lambda *_: None)
    monkeypatch.setattr("ledgerd.explain.align.WINDOW", 100)
    monkeypatch.setattr("ledgerd.formats.digest._BATCH", 1 << 12)
    items = (item.replace("%d", str(n)) for n in range(60_000 // (len(item) + 2)))
    data = f"[{','.join(items)}]".encode()
    differences(b"[1]", b"[2]")
    for work, size in [
        (lambda: judged(data, ["/*/x"]), len(data)),
        (lambda: judged(data, {"/": UNORDERED}), len(data)),
        (lambda: differences(data, data.replace(b"[", b"[1,", 1), decode=None), 2 * len(data)),
    ]:
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20 * size
