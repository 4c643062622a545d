"""What is remembered of each subject never changes an answer."""

import json
import shutil
import sys

import pytest

from ledgerd.repo import audit, index
from ledgerd.repo.git import Git
from ledgerd.system import installed

ALWAYS_SAVED = "from ledgerd.repo import index; index.WORTH_SAVING = 1; import ledgerd.__main__"


@pytest.fixture(autouse=True)
def always_saved(monkeypatch, box):
    monkeypatch.setattr(index, "WORTH_SAVING", 1)
    monkeypatch.setenv("HOME", box.env["HOME"])
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)


def answer(box):
    text, data = (
        box.sh(sys.executable, "-c", ALWAYS_SAVED, "status", *words, code=None)
        for words in ([], ["--json"])
    )
    assert any((box.ledger / "summaries").iterdir())
    return data.returncode, json.loads(data.stdout), text.stdout


def assert_as_if_new(box):
    remembered = answer(box)
    shutil.rmtree(box.ledger / "summaries", ignore_errors=True)
    assert remembered == answer(box)
    return remembered[1]


def worked_on(box):
    seen, git = [], Git.open(box.ledger)
    state = audit.verified_state(git)
    index.summaries(git, state, "test", int, lambda dossier: seen.append(dossier.subject) or 1)
    return seen


def test_a_record_of_one_subject_reaches_those_that_rest_on_it(box):
    box.declare(box.steer("a") + "; echo {x}", params={"x": "1"})
    box.json("compare", "p", "--set", "x=2", "--gap=0")
    natural = box.run()["id"]
    box.declare("echo a1", "pinned", pinned_to=natural)
    box.certify("pinned")
    assert [one["standing"] for one in assert_as_if_new(box)["findings"]] == ["recorded"]
    box.steer("b")
    box.run("p", "x=2")
    assert [one["standing"] for one in assert_as_if_new(box)["findings"]] == ["unsupported"]
    box.cli("set-aside", natural, "--why", "a test")
    assert assert_as_if_new(box)["rows"][-1]["standing"] == "unsupported"
    box.cli("policy", "set", "min_signers=2")
    assert assert_as_if_new(box)["waiting"]


def test_a_run_in_the_spool_withholds_a_yes_about_any_row(box):
    box.declare(box.steer("a") + " # {x}")
    for x in "123":
        box.certify("p", f"x={x}")
    before, _ = box.tip(), box.steer("b")
    assert answer(box)[0] == 0
    box.spool_copies(box.run("p", "x=3")["id"], 1)
    answer(box)
    box.git("update-ref", "refs/heads/main", before)
    box.forget_its_tips()
    assert answer(box)[0] == 2


def test_only_what_has_changed_is_worked_out_again(box, monkeypatch):
    box.declare("echo {x}")
    subjects = [box.run("p", f"x={x}")["subject"] for x in "12"]
    assert (worked_on(box), worked_on(box)) == (sorted(subjects), [])
    box.run("p", "x=2")
    assert worked_on(box) == subjects[1:]
    file = box.ledger / "summaries/test"
    file.write_bytes(file.read_bytes().replace(b"\1", b"\2"))
    assert worked_on(box) == sorted(subjects)
    monkeypatch.setattr(installed, "fingerprint", lambda: "an upgrade")
    assert worked_on(box) == sorted(subjects)
