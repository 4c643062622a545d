"""A run is never recorded against inputs that it did not have."""

import pytest

WAYS = {
    "edited": "echo two > {f}; cat data/in; echo one > {f}",
    "with its time": "cp -p {f} {o}/k; echo two > {f}; cat data/in; cp -p {o}/k {f}",
    "swapped": "mv {f} {o}/k; echo two > {f}; cat data/in; mv {o}/k {f}",
    "through a link": "ln {f} {o}/k; echo two > {o}/k; cat data/in; echo one > {o}/k",
    "its folder": "mv {d} {o}/k; mkdir {d}; echo two > {f}; cat {f}; rm -r {d}; mv {o}/k {d}",
}
SETUPS = {
    "in place": {"workdir": "in-place", "inputs": ["data/in"]},
    "linked": {"inputs": [{"path": "data", "link": True}]},
}


def declare(box, script, setup):
    file = box.write("data/in", "one\n")
    box.declare(script.format(f=file, d=file.parent, o=box.outside), **setup)


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("way", WAYS)
def test_an_input_that_is_changed_and_put_back_voids_the_run(box, way, setup):
    declare(box, WAYS[way], SETUPS[setup])
    if (way, setup) == ("through a link", "linked"):  # The hard link is never made.
        assert box.kept(box.run()) == "one\n"
        return
    run = box.run(code=2)
    assert (run["end"], "data" in run["cause"]) == ("void", True)
    assert (box.path / "data/in").read_text() == "one\n"


def test_an_input_that_is_read_in_the_project_is_watched_too(box):
    declare(box, "echo two > {f}; cat {{root}}/data/in; echo one > {f}", {"inputs": ["data/in"]})
    assert box.run(code=2)["end"] == "void"


def test_the_original_of_a_copy_may_be_edited(box):
    declare(box, WAYS["edited"], {"inputs": ["data/in"]})
    assert box.kept(box.run()) == "one\n"


@pytest.mark.parametrize("setup", SETUPS)
def test_a_backup_that_only_reads_and_links_voids_nothing(box, setup):
    declare(box, "ln {f} {o}/k; chmod u+w {f}; cat data/in", SETUPS[setup])
    assert box.kept(box.run()) == "one\n"
