"""A clone that was made with --filter fetches what it lacks in one go, or not at all."""

import pytest
from sources import commit, git


@pytest.fixture(params=["blob:none", "tree:0"])
def partial(empty, request):
    origin = empty.another("origin")
    origin.traces = True
    for version in "abc":
        origin.declare(f"cat data/* one two # {version}", inputs=["data", "one", "two"])
        for name in ("one", "two", *(f"data/{number}" for number in range(9))):
            origin.write(name, f"{version} {name}\n")
        commit(origin)
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(empty, "clone", "--quiet", f"--filter={request.param}", f"file://{origin.path}", ".")
    empty.init()
    # As for `git checkout`, a clone with no trees needs one fetch for them.
    empty.for_trees = int(request.param == "tree:0")
    return empty


def fetches(box, *words, code=0):
    before = set(box.path.glob(".git/objects/pack/*.pack"))
    box.said = box.cli(*words, code=code).text
    return len(set(box.path.glob(".git/objects/pack/*.pack")) - before)


def test_an_export_fetches_once(partial):
    assert fetches(partial, "check", "p", "--gap=0", "--rev", "HEAD~") == 1 + partial.for_trees
    assert fetches(partial, "check", "p", "--gap=0", "--rev", "HEAD~") == 0


def test_so_does_the_gate(partial):
    assert fetches(partial, "gate", "HEAD~", code=1) == 1 + 2 * partial.for_trees


def test_offline_it_fetches_nothing_and_cannot_tell(partial):
    assert fetches(partial, "gate", "HEAD~", "p", "--offline", code=2) == 0
    assert "partial clone" in partial.said
    partial.certify()
    assert fetches(partial, "gate", "HEAD", "--offline") == 0
