"""The short ways that a comparison takes, each held against the plain way."""

import json
from itertools import cycle, islice, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judging import (
    UNORDERED,
    database,
    differences,
    fetcher,
    groups,
    judged,
    mask_set,
    pattern,
    raw,
)

from ledgerd.explain import align, causes, walk
from ledgerd.explain.causes import Cause
from ledgerd.explain.comparison import judges
from ledgerd.formats.decoders import folded_json, sqlite
from ledgerd.formats.decoders import json as json_batches
from ledgerd.formats.decoders.json import parse
from ledgerd.formats.masked_file import MaskedFile
from ledgerd.formats.masking import Masks
from ledgerd.formats.nodes import Node, TooMuch
from ledgerd.formats.select import select
from ledgerd.formats.sets import SET_1
from ledgerd.formats.short_cuts import Folded, Items, as_items
from ledgerd.render.differences import group_infos
from ledgerd.store.blob import Blob

LIMITS = SET_1.limits

VALUES = [
    *("1", "1.0", "1e0", "0", "-0", "NaN", "1" * 30, "true", "false", "null"),
    *('"1"', '""', '"a"', r'"\u0061"', r'"\ud800"', '"[{"', r'"\\"', r'"\"]"'),
    *("[]", "[ ]", "{}", "[1]", "[true]", '["1"]', "[[]]", "[{}]", '{"0":1}'),
    *('{"a":1,"b":2}', '{"b":2,"a":1}', r'{"\u0061": 1, "b": 2}', '{"a":1,"a":1}', '{"a":1}'),
    '["object","",[["a",["number","1",[]]]]]',
]
CELLS = [
    *("1", "1.0", "0", "0.0", "-0.0", "NULL", "'NULL'", "'1'", "x'31'", "''", "x''", "9e999"),
    *("zeroblob(65)", "zeroblob(5000)", "CAST(x'ff' AS TEXT)", "CAST(x'610062' AS TEXT)", "'a'"),
]
TABLES = [
    "(id, v)",
    "(id INTEGER PRIMARY KEY, v)",
    "(id, v, PRIMARY KEY (id)) WITHOUT ROWID",
    '(id, v, "#rowid")',
]


def opened(data):
    masks = Masks([], SET_1)
    return MaskedFile(lambda: Blob.of(data), masks, masks.start("o"), "auto").open().tree


def unfolded(node):
    return node._replace(children=tuple((key, unfolded(child)) for key, child in node.children))


def table(shape, rows, more=""):
    inserts = "".join(f"INSERT INTO t (id, v) VALUES ({n}, {cell});" for n, cell in rows)
    return database(f"CREATE TABLE t {shape}; CREATE INDEX i ON t (v); {inserts} {more}")


@st.composite
def edited(draw, items, others):
    """A list of several windows, and the same with some items changed, dropped or doubled."""
    first = [*islice(cycle(draw(st.lists(items, min_size=5, max_size=40, unique=True))), 40)]
    second = [[item] for item in first]
    for at in draw(st.lists(st.integers(0, 39), min_size=6, max_size=16, unique=True)):
        other = draw(st.sampled_from(others) | items)
        second[at] = draw(st.sampled_from([[other], [], [first[at]] * 2, [other, first[at]]]))
    return first, [item for items in second for item in items]


def assert_same_both_ways(a, b, masks=()):
    """Return whether they differ."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(align, "WINDOW", 12)
        quick = group_infos(groups(a, b, masks))
        patch.setattr(MaskedFile, "_masks_items_alike", lambda _: False)
        patch.setattr(walk, "as_items", lambda _: None)
        assert quick == group_infos(groups(a, b, masks))
    return bool(quick)


@pytest.fixture(params=[0, 40, folded_json._SMALL])
def small(request, monkeypatch):
    monkeypatch.setattr(folded_json, "_SMALL", request.param)
    monkeypatch.setattr(json_batches, "WINDOW", request.param // 2)


def test_a_comparison_gets_folded_json():
    ((_, rows),) = folded_json.folded_tree('{"rows": [{"a": 1}]}', LIMITS).children
    assert isinstance(rows.children, Items)
    assert isinstance(opened(b'{"a": 1}').children, Folded)


@pytest.mark.parametrize("around", ["%s", "[%s]", '{"k":[%s,{"k":0}]}'])
def test_folded_json_is_equal_exactly_where_plain_json_is(small, around):
    trees = [
        (folded_json.folded_tree(around % v, LIMITS), parse(around % v, LIMITS)) for v in VALUES
    ]
    assert [unfolded(folded) for folded, _ in trees] == [plain for _, plain in trees]
    for (a, plain_a), (b, plain_b) in product(trees, repeat=2):
        assert len({a, b}) == len({plain_a, plain_b})


@pytest.mark.parametrize("depth", range(LIMITS.DEPTH - 1, LIMITS.DEPTH + 4))
@pytest.mark.parametrize("level", ["[%s]", '{"]}":%s}', r'["\\",%s,"\"[",""]', r'["\\\"]",%s]'])
def test_brackets_tell_the_depth_that_the_plain_reader_finds(depth, level):
    text = "0"
    for _ in range(depth):
        text = level % text
    fits = depth <= LIMITS.DEPTH + 1
    assert json_batches.is_shallow(text, LIMITS.DEPTH + 1) == fits
    if fits:
        assert unfolded(opened(text.encode())) == parse(text, LIMITS)
    else:
        with pytest.raises(TooMuch, match="nests over"):
            parse(text, LIMITS)


@pytest.mark.parametrize(
    "masks",
    [(), ["/*/v"], ["/3/v/a", "/1*/n"], {"/**/a": pattern("1")}, {"/": UNORDERED}],
    ids=["none", "every item", "some items", "pattern", "unordered"],
)
def test_json_differs_as_it_does_unfolded(small, masks):
    items = st.builds('{{"n":{},"v":{}}}'.format, st.integers(0, 6), st.sampled_from(VALUES))
    differs = []

    @settings(max_examples=settings().max_examples // 5)
    @given(edited(items, VALUES))
    def check(sides):
        a, b = (f"[{','.join(side)}]".encode() for side in sides)
        differs.append(assert_same_both_ways(a, b, masks))

    check()
    assert sum(differs) >= 4


def test_a_mask_on_one_item_does_not_set_it_apart_from_its_equal():
    (found,) = differences(b'[{"x":1},{"x":2}]', b'[{"x":2},{"x":1}]', ["/0/absent"])
    assert found.form == "order"


@pytest.mark.parametrize(("masks", "is_shared"), [(["/t"], True), ({"/t": pattern("1")}, False)])
def test_steps_share_digests_unless_a_pattern_could_time_out(masks, is_shared):
    sides = b'{"t":1,"v":1}', b'{"t":1,"v":2}'
    judge = judges(mask_set(masks), fetcher(*sides))
    first, again = ([judge().output("o", raw(side)) for side in sides] for _ in range(2))
    assert first == again == [judged(side, masks)[0] for side in sides]
    assert (first[0] is again[0]) == is_shared


def test_rows_have_equal_tokens_exactly_where_their_nodes_are_equal():
    tree = opened(table("(id, v)", [(0, cell) for cell in CELLS * 2], "DELETE FROM t WHERE oid=20"))
    items = as_items(dict(tree.children)["t"])
    rows = [(token, items.node(token)) for token in items.tokens]
    assert len(rows) == len(CELLS) * 2 - 1
    for (a, row_a), (b, row_b) in product(rows, repeat=2):
        assert (a == b) == (row_a == row_b)


def test_no_row_is_lost_or_repeated_at_text_that_is_not_utf8():
    cells = ["'a'", "'b'", "CAST(x'ff' AS TEXT)", "'c'"]
    found = select(opened(table("(id, v)", enumerate(cells))), "/t/*/v")
    assert [leaf.text for _, leaf in found] == ["a", "b", "\udcff", "c"]


@pytest.mark.parametrize("shape", TABLES)
@settings(max_examples=settings().max_examples // 8)
@given(sides=edited(st.sampled_from(CELLS), CELLS), batch=st.sampled_from([100, 7]))
def test_tables_differ_as_they_do_row_by_row(shape, sides, batch):
    a = table(shape, enumerate(sides[0]))
    b = table(shape, enumerate(sides[1]), "DELETE FROM t WHERE id = 20")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite, "_BATCH", batch)
        assert assert_same_both_ways(a, b)


@pytest.mark.parametrize("key", ["v", "V", "id", "#rowid", "absent"])
@pytest.mark.parametrize("shape", TABLES)
def test_a_column_has_the_leaves_that_its_rows_have(shape, key):
    tree = opened(table(shape, enumerate(CELLS), "DELETE FROM t WHERE id IN (0, 5)"))
    rows = dict(tree.children)["t"].children
    assert rows.column(key) is None
    wanted = [
        (f"/t/{number}/{key}", cell)
        for number, row in rows
        for name, cell in row.children
        if name == key
    ]
    assert (rows.column(key) is not None) == (shape in TABLES[:2] or "WITHOUT ROWID" in shape)
    assert list(select(tree, f"/t/*/{key}")) == wanted


def test_a_long_blob_is_not_held_in_a_token():
    items = as_items(dict(opened(table("(id, v)", [(1, "zeroblob(99999)")])).children)["t"])
    assert [type(token) for token in items.tokens] == [Node]


@pytest.mark.parametrize("key", ["", "id", "pid", "ptr", "time", "cwd", "score"])
def test_a_whole_number_or_a_moment_is_like_what_its_values_say(key):
    moments = ["2026-12-25T10:00:01", "2026-12-25 10:00:01.5Z", "0000-99-99 99:99:99"]
    for text, cause in product(["0", "007", "999999999", "1760000000", "٣", "", *moments], Cause):
        assert causes.is_like(cause, key, text) == (causes._of_values(key, text, text) is cause)


@pytest.mark.parametrize("zone", ["", "Z", "+00:00", "-0800"])
def test_a_moment_with_a_fraction_is_a_clock_in_any_zone(zone):
    a, b = (f"2026-12-25 10:00:0{second}.123456{zone}" for second in "12")
    assert causes._of_values("x", a, b) is Cause.CLOCK


@pytest.mark.parametrize(("changed", "paths", "also_hides"), [(2, 2, 0), (9, 1, 21)])
def test_agreeing_leaves_are_counted_only_for_a_wildcard(changed, paths, also_hides):
    a, b = ([{"v": n + step * (n < changed)} for n in range(30)] for step in (0, 100))
    sides = json.dumps(a).encode(), json.dumps(b).encode()
    (found,) = groups(*sides)
    assert len(differences(*sides)) == changed
    assert (len(found.drafts), found.also_hides) == (paths, also_hides)


@pytest.mark.parametrize("large", ["", "x" * 70_000], ids=["folded", "too large to fold"])
def test_nested_json_is_relabelled(empty, large):
    for name in ("a1", "b2"):
        rest = {"meta": {"x": {"y": 1}, "z": [{"k": {"q": 2}}]}, "large": large}
        empty.write(name, json.dumps({"id": name, **rest}))
    assert "identical modulo a1→b2" in empty.cli("diff", "a1", "b2", "--id", "/id").stdout
