"""A folder of many records costs each commit little more than its one new record."""

import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledgerd.records import gitobjects
from ledgerd.records.codec import Malformed
from ledgerd.records.gitobjects import EMPTY_TREE, FILE_MODE, GitTree, TreeEntry
from ledgerd.repo import storage
from ledgerd.repo.storage import Journal


def growing(number):
    rng, tree = random.Random(1), EMPTY_TREE
    for _ in range(number):
        entry = TreeEntry(FILE_MODE, rng.randbytes(20).hex())
        tree = tree.with_entry(f"{rng.randbytes(32).hex()}.toml", entry)
        yield tree


def test_git_reads_each_tree_back_from_a_small_pack_and_the_journal_has_them_all(box):
    objects = [("tree", tree.data) for tree in growing(400)][200:]
    storage.write_pack(box.ledger, objects)
    asked = "".join(f"{gitobjects.object_id(*one)}\n" for one in objects)
    sizes = box.git("cat-file", "--batch-check=%(objectsize)", input=asked).split()
    assert sizes == [str(len(data)) for _, data in objects]
    journal = Journal(box.outside)
    journal.add(objects)
    assert [*journal.objects()] == objects
    for file in (*box.ledger.glob("objects/pack/*.pack"), *box.outside.glob("recent/*/*")):
        assert file.stat().st_size < sum(map(int, sizes)) / 20


def applied(base, delta):
    """A plain reader of Git's deltas, written from gitformat-pack(5)."""
    stream, made, sizes = io.BytesIO(delta), b"", []
    for _ in range(2):
        digits = [stream.read(1)[0]]
        while digits[-1] & 128:
            digits.append(stream.read(1)[0])
        sizes.append(sum((digit & 127) << 7 * place for place, digit in enumerate(digits)))
    for (step,) in iter(lambda: stream.read(1), b""):
        assert step, "it is reserved"
        if step < 128:
            made += stream.read(step)
            continue
        fields = b"".join(stream.read(1) if step >> bit & 1 else b"\0" for bit in range(7))
        start, size = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
        made += base[start : start + (size or 0x10000)]
    assert sizes == [len(base), len(made)]
    return made


# With few letters, the common start and the common end of two texts often overlap.
RUNS = st.builds(bytes.__mul__, st.sampled_from([b"a", b"b", b"ab"]), st.integers(0, 140))
STRETCHES = st.lists(RUNS, max_size=2).map(b"".join)


@settings(max_examples=5 * settings().max_examples)
@given(STRETCHES, STRETCHES, STRETCHES, STRETCHES)
def test_a_delta_gives_the_new_bytes_and_is_made_for_any_small_change(head, old, new, tail):
    base, data = head + old + tail, head + new + tail
    delta = storage._delta(base, data)
    if delta is None:
        assert len(new) > 127
    else:
        assert applied(base, delta) == data


@given(st.dictionaries(st.text("0123abc", min_size=1), st.binary(min_size=20, max_size=20)))
def test_a_tree_with_one_more_entry_is_read_as_it_would_be_anew(files):
    before = EMPTY_TREE
    for name, oid in files.items():
        tree = before.with_entry(name, TreeEntry(FILE_MODE, oid.hex()))
        before, names = before.compare(tree.data)
        assert [*before.entries()] == [*tree.entries()] == [*GitTree(tree.data).entries()]
        assert names == [name]


@pytest.mark.parametrize("head", [b"100644 a", b"100644 z", b"100644 d", b"40000 b", b"1 c"])
def test_an_entry_that_is_out_of_order_or_repeated_is_refused(head):
    def entry(text):
        return text + b"\0" + bytes(20)

    old = GitTree(entry(b"100644 b") + entry(b"100644 d"))
    with pytest.raises(Malformed):
        old.compare(entry(b"100644 b") + head + b"\0" + b"\1" * 20 + entry(b"100644 d"))
