"""Hooks, units, jobs and captures outlive an upgrade, and name modules and fields as they were."""

import hashlib
import json
import os
import shlex
import sys

import pytest
from box import PROJECT, wait_for
from freeze import thaw

HOOKS = PROJECT / "tests/compat/left"


@pytest.fixture
def old(empty):
    thaw(empty, "format-1")
    return empty


@pytest.mark.parametrize("python", [sys.executable, ""], ids=["installed", "copied"])
@pytest.mark.parametrize("hook", ["pre-receive", "pre-push"])
def test_its_hook_admits_a_good_push_and_refuses_a_bad_one(old, hook, python):
    there = old.outside / "there.git"
    old.git("clone", "--bare", "--no-local", str(old.ledger), str(there))
    old.git("update-ref", "refs/heads/main", "main~", cwd=there)
    shim = (HOOKS / hook).read_text().replace("\npython=\n", f"\npython={shlex.quote(python)}\n")
    old.write((there if hook == "pre-receive" else old.ledger) / "hooks" / hook, shim, 0o755)
    old.git("push", str(there), "main")
    refused = old.sh("git", "push", "--force", str(there), "main~2:main", cwd=old.ledger, code=1)
    assert "refused (history)" in refused.text
    assert old.git("rev-parse", "main", cwd=there) == old.tip()


def test_its_unit_starts_a_daemon_that_works_its_queue(old):
    words = ("--ledger", str(old.ledger), "--config", str(old.path / "ledgerd.toml"))
    old.daemon(*words, program=(sys.executable, "-P", "-m", "ledgerd"))
    cancelled, done = old.ended_jobs()
    assert (cancelled["state"], done["state"]) == ("cancelled", "done")
    wait_for(lambda: done["runs"][0] in old.records(), "the job's run to be committed")


def test_its_open_capture_can_be_ended(old):
    # Only the host that began a capture may end it.
    (file,) = old.ledger.glob("captures/*/setup.json")
    setup = json.loads(file.read_text())
    setup["data"]["host"] = hashlib.sha256(os.fsencode(os.uname().nodename)).hexdigest()[:12]
    # This machine's clock may be behind the one that it was begun by.
    setup["data"]["before"]["since_ns"] = 1
    file.write_text(json.dumps(setup))
    old.write(old.outside / "save", "saved")
    (run,) = old.json("end")["runs"]
    assert (run["end"], run["subject"]) == ("complete", setup["data"]["subject"])
    assert old.kept(run, "save") == "saved"
    assert old.json("status", code=None)["captures"] == []
