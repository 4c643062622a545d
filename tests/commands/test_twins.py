"""An edit of a file that no run touches is no way out of dissent."""

import pytest
from sources import change, commit, whim


@pytest.fixture
def noisy(box):
    """Its subject has dissent, and its next runs will agree by luck."""
    box.traces = True
    box.declare("sh go.sh", inputs=["."], **whim(box, "1"))
    change(box, {"go.sh": "ls > /dev/null; echo $WHIM; seq 3", "README": "1", "docs/a": "1"})
    box.certify()
    box.dissent = box.run(env={"WHIM": "2"})["id"]
    return box


def is_refused(box, name="p"):
    (reason,) = box.certify(name, code=1)["why_not"]
    return (
        reason["kind"] == "dissent" and "only in files that no trace touched" in reason["message"]
    )


def test_neither_the_readme_nor_a_new_name_escapes_it_and_a_set_aside_does(noisy):
    change(noisy, {"README": "another text", "docs/b": "1"})
    assert is_refused(noisy)
    noisy.declare("sh go.sh", "q", inputs=["."], **whim(noisy, "1"))
    assert is_refused(noisy, "q")
    noisy.cli("set-aside", noisy.dissent, "--why", "a broken host")
    noisy.certify()


@pytest.mark.parametrize("files", [{"go.sh": "echo 1"}, {"listed": "1"}])
def test_a_change_to_what_it_touched_is_a_new_start(noisy, files):
    change(noisy, files)
    noisy.certify()


def test_a_mask_cures_the_twin_too_but_only_if_it_hides_the_difference(noisy):
    keys = {"inputs": ["."], **whim(noisy, "1")}
    change(noisy, {"README": "2"})
    noisy.declare("sh go.sh", masks={"/1": "beside the point"}, **keys)
    assert is_refused(noisy)
    noisy.declare("sh go.sh", masks={"/0": "luck"}, **keys)
    noisy.certify()


def test_dissent_that_comes_later_counts_too_even_past_the_index(noisy):
    noisy.cli("set-aside", noisy.dissent, "--why", "only for now")
    old = commit(noisy)
    change(noisy, {"README": "2"})
    made = noisy.certify()
    noisy.spool_copies(made["runs"][-1]["id"], 40)
    noisy.cli("flush")
    noisy.cli("status", "p")
    assert (noisy.ledger / "twins").exists()
    noisy.run("p", "--rev", old, env={"WHIM": "3"}, code=1)
    for words in (["status", "p"], ["gate", "HEAD"], ["export", made["row"]]):
        assert "no trace touched" in noisy.json(*words, code=1)["why_not"][0]["message"]
    (noisy.ledger / "twins").write_bytes(b"damaged")
    noisy.cli("status", "p", code=1)
