"""JSON that is read a window at a time, held against JSON that is read whole."""

import random
import tracemalloc

import pytest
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


def document(rng, depth=0):
    if depth and rng.random() < 0.2 * depth:
        return rng.choice(SCALARS)
    items = [document(rng, depth + 1) for _ in range(rng.randrange(not depth, 6))]
    comma = rng.choice([",", ", ", " ,\n\t"])
    if rng.random() < 0.5:
        return f"[{comma.join(items)} ]"
    return "{ " + comma.join(f'"{rng.choice("ab")}" : {item}' for item in items) + "}"


def whole(node):
    return node._replace(children=tuple((key, whole(child)) for key, child in node.children))


def outcome(text, build):
    try:
        return whole(json.parse(text, SET_1.limits, build))
    except Undecodable as error:
        return str(error).partition(" at line")[0]


@pytest.mark.parametrize("build", [json.streamed_tree, folded_json.folded_tree])
def test_it_takes_and_refuses_the_same_texts(monkeypatch, build):
    rng, refused = random.Random(1), 0
    for _ in range(1500):
        monkeypatch.setattr(json, "WINDOW", rng.choice([1, 7, 30, 100]))
        text = document(rng)
        if rng.random() < 0.7:
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *'[]{},:" 1\f']) + text[at + rng.randrange(2) :]
        plain = outcome(text, json.plain_tree)
        assert outcome(text, build) == plain, text
        refused += isinstance(plain, str)
    assert 400 < refused < 1100


@pytest.mark.parametrize("depth", [100, 101, 102])
@pytest.mark.parametrize("window", [5, 50, 150])
def test_the_limit_on_nesting_is_the_same(monkeypatch, depth, window):
    monkeypatch.setattr(json, "WINDOW", window)
    text = "[" * depth + "]" * depth
    assert outcome(text, json.streamed_tree) == outcome(text, json.plain_tree)


@pytest.mark.parametrize("masks", MASKS)
def test_digests_and_counts_are_the_same(monkeypatch, masks):
    rng = random.Random(2)
    for _ in range(20):
        one, rows = document(rng), [document(rng).replace("\n", " ") for _ in range(3)]
        texts = [one, "\ufeff" + one, "\n".join([*rows, "text"])]
        for data in [*map(str.encode, texts), tarred({"m": one.encode()})]:
            with monkeypatch.context() as patch:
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
