"""Each quick way gives what the plain way gives. `--hypothesis-profile stress` searches longer."""

import re
import tomllib
from collections import Counter

import pytest
import rfc8785
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import Memory

from ledgerd.records import codec, ids
from ledgerd.records.codec import Malformed, uses_toml_1_1
from ledgerd.records.gitobjects import EMPTY_TREE, GitTree, TreeEntry

MANY = settings(max_examples=15 * settings().max_examples)


@st.composite
def damaged(draw, data, inserted):
    """The bytes with one to three short stretches replaced, or copied from elsewhere in them."""
    for _ in range(draw(st.integers(1, 3))):
        at, source = (draw(st.sampled_from(range(len(data) + 1))) for _ in "12")
        copied = data[source : source + draw(st.integers(0, 40))]
        new = draw(st.one_of(inserted, inserted, st.just(copied)))
        data = data[:at] + new + data[at + draw(st.sampled_from([0, 0, 1, 1, 2, 30])) :]
    return data


def is_read_alike(text):
    """False if the short cut gave up. `repr` tells 1 from true, and shows the order of keys."""
    if (quick := codec.read_plain_toml(text)) is not None:
        assert repr(quick) == repr(tomllib.loads(text)), text
        assert not uses_toml_1_1(text), text
    return quick is not None


def test_damaged_records_are_read_as_tomllib_reads_them():
    memory, quick = Memory(), Counter()
    records = [codec.dump(r) for r in (memory.first, memory.run(), memory.row(memory.pair()))]
    assert all(is_read_alike(data.decode()) for data in records)
    signs = st.text("\"\\[]{}.,=#'\n\r\t \x7f\0a01e", max_size=2).map(str.encode)

    @MANY
    @given(st.sampled_from(records).flatmap(lambda data: damaged(data, signs)))
    def check(data):
        quick[is_read_alike(data.decode())] += 1

    check()
    assert min(quick[True], quick[False]) > quick.total() // 20


KEYS = st.sampled_from(["a", "a", "b", '"a"', '"a.b"', '""', '"]"'])
VALUES = ["1", "0", "01", "true", '""', '"\\\\"', '"\\e"', "[]", '[\n    ",",\n    "]",\n]']
PAIRS = st.lists(st.builds("{} = {}\n".format, KEYS, st.sampled_from(VALUES)), max_size=2)
HEADERS = st.builds(
    str.format,
    st.sampled_from(["\n[{}]\n", "\n[{}]\n", "\n[[{}]]\n", "\n[[{}]]\n", "\n[[{}]\n"]),
    st.lists(KEYS, min_size=1, max_size=2).map(".".join),
)


def test_tables_in_any_order_are_read_as_tomllib_reads_them():
    quick = Counter()

    @settings(max_examples=2 * MANY.max_examples)
    @given(PAIRS, st.lists(st.tuples(HEADERS, st.one_of(st.just([]), PAIRS)), max_size=3))
    def check(first, sections):
        rest = (header + "".join(pairs) for header, pairs in sections)
        quick[is_read_alike("".join(["z = 1\n", *first, *rest]))] += 1

    check()
    assert min(quick[True], quick[False]) > quick.total() // 20


LETTERS = st.one_of(
    st.sampled_from('"\\\n ,]'),
    st.characters(codec="ascii"),
    st.sampled_from("aé\u2028\uffff\U0001f600"),
)
TEXTS = st.text(LETTERS, max_size=3)


@MANY
@given(st.dictionaries(TEXTS, st.one_of(TEXTS, st.booleans(), st.lists(TEXTS, max_size=2))))
def test_a_value_has_its_rfc_8785_form(table):
    for value in (table, {"t": table}):
        assert ids.canonical(value) == rfc8785.dumps(value)


def test_any_text_is_read_back_as_tomllib_reads_it():
    quick = Counter()

    @MANY
    @given(TEXTS, TEXTS, st.lists(TEXTS, min_size=1, max_size=2))
    def check(key, text, texts):
        for table in ({"a": text, "b": texts}, {key: texts, "t": {key: True, text: {}}}):
            quick[is_read_alike(tomli_w.dumps(table))] += 1

    check()
    assert quick[True] > quick.total() // 8


def test_a_table_that_two_records_share_is_not_changed_by_either():
    assert is_read_alike("z = 1\n\n[a]\nb = 1\n\n[a.c]\nd = 1\n")
    assert is_read_alike("z = 1\n\n[a]\nb = 1\n\n[e]\nd = 1\n")


def written(entries):
    names = sorted(entries, key=lambda name: name + "/" * (entries[name].mode == b"40000"))
    return b"".join(
        b"%b %b\0%b" % (entries[n].mode, n.encode("latin-1"), bytes.fromhex(entries[n].oid))
        for n in names
    )


def plainly_read(data):
    found = re.findall(rb"([0-7]{5,6}) ([^\0/]+)\0(.{20})", data, re.DOTALL)
    entries = {name.decode("latin-1"): TreeEntry(mode, oid.hex()) for mode, name, oid in found}
    return entries if written(entries) == data else None


OIDS = st.one_of(
    st.just(b"40000 a\0".ljust(20)),
    st.integers(0, 255).map(lambda number: number.to_bytes(20)),
    st.binary(min_size=20, max_size=20),
)
NAMES = st.text("a0. \xff", min_size=1, max_size=2)
ENTRIES = st.builds(TreeEntry, st.sampled_from([b"40000", b"100644"]), OIDS.map(bytes.hex))


@st.composite
def changed_trees(draw, old):
    """The bytes of a tree that is nearly `old`: sound, with an entry out of place, or damaged."""
    gone = draw(st.sets(NAMES, max_size=2))
    kept = {name: entry for name, entry in old.items() if name not in gone}
    sound = written(kept | draw(st.dictionaries(NAMES, ENTRIES, max_size=2)))
    parts = re.findall(rb"\d+ [^\0]+\0.{20}", written(old), re.DOTALL)
    parts.insert(draw(st.integers(0, len(parts))), written({draw(NAMES): draw(ENTRIES)}))
    junk = st.binary(max_size=2)
    others = st.just(b"".join(parts)), damaged(sound, junk), damaged(written(old), junk)
    return draw(st.one_of(st.just(sound), *others))


def test_trees_are_built_compared_and_refused_as_by_a_plain_reader():
    refused = Counter()

    @MANY
    @given(st.lists(st.tuples(NAMES, ENTRIES), max_size=8), st.data())
    def check(additions, source):
        old, tree = {}, EMPTY_TREE
        for name, entry in additions:
            if name not in old or old[name].mode == entry.mode:
                old[name], tree = entry, tree.with_entry(name, entry)
        assert tree.data == written(old)
        data = source.draw(changed_trees(old))
        new = plainly_read(data)
        refused[new is None] += 1
        if new is None:
            for read in (tree.compare, GitTree):
                with pytest.raises(Malformed):
                    read(data)
        else:
            after, names = tree.compare(data)
            assert list(after.entries()) == list(new.items())
            assert names == sorted({name for name, _ in old.items() ^ new.items()})

    check()
    assert min(refused[True], refused[False]) > refused.total() // 4
