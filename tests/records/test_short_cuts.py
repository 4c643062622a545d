"""Each quick way gives what the plain way gives. `--fuzz N` makes it longer."""

import random
import re
import tomllib

import pytest
import rfc8785
import tomli_w
from memory import Memory
from specimens import mutated

from ledgerd.records import codec, ids
from ledgerd.records.codec import Malformed, uses_toml_1_1
from ledgerd.records.gitobjects import EMPTY_TREE, GitTree, TreeEntry


def is_read_alike(text):
    """False if the short cut gave up. `repr` tells 1 from true, and shows the order of keys."""
    if (quick := codec.read_plain_toml(text)) is not None:
        assert repr(quick) == repr(tomllib.loads(text)), text
        assert not uses_toml_1_1(text), text
    return quick is not None


def test_damaged_records_are_read_as_tomllib_reads_them(rounds):
    memory, rng = Memory(), random.Random(1)
    records = [codec.dump(r) for r in (memory.first, memory.run(), memory.row(memory.pair()))]
    assert all(is_read_alike(data.decode()) for data in records)
    texts = (mutated(rng, rng.choice(records), b"\"\\[]{}.,=#'\n\r\t \x7f\0a01e") for _ in rounds)
    assert len(rounds) > sum(is_read_alike(text.decode()) for text in texts) > len(rounds) // 20


def test_tables_in_any_order_are_read_as_tomllib_reads_them(rounds):
    rng, keys = random.Random(2), ["a", "a", "b", '"a"', '"a.b"', '""', '"]"']
    values = ["1", "0", "01", "true", '""', '"\\\\"', '"\\e"', "[]", '[\n    ",",\n    "]",\n]']

    def pairs():
        return "".join(
            f"{rng.choice(keys)} = {rng.choice(values)}\n" for _ in range(rng.randrange(2))
        )

    def section():
        path = ".".join(rng.choices(keys, k=rng.randrange(1, 3)))
        return "\n" + rng.choice(["[%s]", "[%s]", "[[%s]]", "[[%s]]", "[[%s]"]) % path + "\n"

    texts = (
        "z = 1\n" + pairs() + "".join(section() + pairs() for _ in range(rng.randrange(4)))
        for _ in range(10 * len(rounds))
    )
    assert sum(map(is_read_alike, texts)) > len(rounds)


def test_any_text_is_read_back_and_has_its_rfc_8785_form(rounds):
    rng = random.Random(3)
    letters = [*map(chr, range(128)), *'"\\\n ,]' * 40, "é", "\u2028", "\uffff", "\U0001f600"]

    def text():
        return "".join(rng.choices(letters, k=rng.randrange(4)))

    quick = 0
    for _ in rounds:
        table = {"k": text(), text(): [text(), text()], "t": {text(): True, text(): {}}}
        assert ids.canonical(table) == rfc8785.dumps(table)
        quick += is_read_alike(tomli_w.dumps(table))
        quick += is_read_alike(tomli_w.dumps({"a": text(), "b": [text(), text()]}))
    assert quick > len(rounds) // 4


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


def test_trees_are_built_compared_and_refused_as_by_a_plain_reader(rounds):
    rng, refused = random.Random(4), 0

    def entry():
        oid = rng.choice([b"40000 a\0".ljust(20), bytes(19) + rng.randbytes(1), rng.randbytes(20)])
        name = "".join(rng.choices("a0. \xff", k=rng.randrange(1, 3)))
        return name, TreeEntry(rng.choice([b"40000", b"40000", b"100644"]), oid.hex())

    for _ in range(4 * len(rounds)):
        old, tree = dict(entry() for _ in range(rng.randrange(9))), EMPTY_TREE
        for name, one in old.items():
            tree = tree.with_entry(name, one)
        assert tree.data == written(old)
        kept = {name: one for name, one in old.items() if rng.random() > 0.05}
        data = written(kept | dict(entry() for _ in range(rng.randrange(3))))
        data = rng.choice([data, mutated(rng, data), mutated(rng, tree.data)])
        if (new := plainly_read(data)) is None:
            refused += 1
            for read in (tree.compare, GitTree):
                with pytest.raises(Malformed):
                    read(data)
        else:
            after, names = tree.compare(data)
            assert after.entries() == list(new.items())
            assert names == sorted({name for name, _ in old.items() ^ new.items()})
    assert len(rounds) < refused < 3 * len(rounds)
