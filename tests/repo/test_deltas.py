"""A folder of many records costs each commit little more than its one new record."""

import random

import pytest

from ledgerd.records import gitobjects
from ledgerd.records.codec import Malformed
from ledgerd.records.gitobjects import EMPTY_TREE, FILE_MODE, GitTree, TreeEntry
from ledgerd.repo import storage
from ledgerd.repo.storage import Journal


def growing(number):
    rng, tree = random.Random(1), EMPTY_TREE
    for _ in range(number):
        entry = TreeEntry(FILE_MODE, rng.randbytes(20).hex())
        yield (tree := tree.with_entry(f"{rng.randbytes(32).hex()}.toml", entry))


def test_git_reads_each_tree_back_from_a_small_pack_and_the_journal_has_them_all(box):
    objects = [("tree", tree.data) for tree in growing(400)][200:]
    storage.write_pack(box.ledger, objects)
    asked = "".join(f"{gitobjects.object_id(*one)}\n" for one in objects)
    sizes = box.git("cat-file", "--batch-check=%(objectsize)", input=asked).split()
    assert sizes == [str(len(data)) for _, data in objects]
    (journal := Journal(box.outside)).add(objects)
    assert [*journal.objects()] == objects
    for file in (*box.ledger.glob("objects/pack/*.pack"), *box.outside.glob("recent/*/*")):
        assert file.stat().st_size < sum(map(int, sizes)) / 20


def test_a_tree_with_one_more_entry_is_read_as_it_would_be_anew():
    before = EMPTY_TREE
    for tree in growing(40):
        after, names = before.compare(tree.data)
        assert after.entries() == tree.entries() == GitTree(tree.data).entries()
        assert {*names} == {*after} - {*before}
        before = after


@pytest.mark.parametrize("head", [b"100644 a", b"100644 z", b"100644 d", b"40000 b", b"1 c"])
def test_an_entry_that_is_out_of_order_or_repeated_is_refused(head):
    def entry(text):
        return text + b"\0" + bytes(20)

    old = GitTree(entry(b"100644 b") + entry(b"100644 d"))
    with pytest.raises(Malformed):
        old.compare(entry(b"100644 b") + head + b"\0" + b"\1" * 20 + entry(b"100644 d"))
