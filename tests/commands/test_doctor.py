"""Each fault is found, and its advice mends it."""

import json
import os
import re

import pytest
from box import LEDGERD, need

from ledgerd.system import disk


def failures(host):
    checks = host.json("doctor", code=1)["checks"]
    return {one["name"]: one for one in checks if one["state"] == "failed"}


def troubles(host, code):
    checks = host.json("doctor", code=code)["checks"]
    return [one for one in checks if one["state"] != "ok" and one["name"] not in ("ledger", "disk")]


def moved_python(host):
    hook = host.ledger / "hooks/pre-receive"
    hook.write_text(re.sub("(?m)^python=.*", "python=/gone", hook.read_text()))


@pytest.mark.parametrize(
    ("damage", "name", "code"),
    [
        (lambda host: (host.ledger / "hooks/pre-push").unlink(), "hooks", 1),
        (lambda host: host.write(host.ledger / "hooks/pre-receive", "#!/bin/sh\n"), "hooks", 1),
        (lambda host: host.git("config", "core.hooksPath", "/dev/null"), "hooks", 1),
        (moved_python, "hooks", 1),
        (lambda host: host.key.chmod(0o644), "key", 0),
        (lambda host: host.run(), "hub", 0),
    ],
    ids=["missing", "foreign", "switched-off", "python", "key-mode", "unsent"],
)
def test_its_advice_mends_it(lab, damage, name, code):
    damage(lab.alice)
    (found,) = troubles(lab.alice, code)
    assert found["name"] == name
    lab.alice.sh("sh", "-c", re.search("`(.*?)`", found["fix"])[1])
    assert troubles(lab.alice, 0) == []


def test_several_faults_at_once(lab):
    carol = lab.join("carol")
    carol.cli("submit", "p")
    carol.run()
    carol.write("ledgerd.toml", '[procedures.p]\nrun = "true"\n')
    lab.hub.rename(lab.hub.with_name("away"))
    found = {one["name"]: one for one in troubles(carol, 1)}
    assert list(found) == ["key", "hub", "daemon", "spool", "procedures"]
    assert carol.cloned["enrol"] in found["key"]["fix"]


def test_a_hub_a_missing_store_and_a_broken_ledger(lab):
    assert lab.alice.json("doctor", cwd=lab.hub)["ok"]
    lab.alice.cli("store", lab.alice.outside / "store")
    (lab.alice.outside / "store").rename(lab.alice.outside / "unmounted")
    assert "shared store" in failures(lab.alice)["disk"]["message"]
    (lab.bob.ledger / "refs/heads/main").write_text("0" * 39 + "1\n")
    assert "ledgerd mend" in failures(lab.bob)["ledger"]["fix"]


def test_a_mount_whose_locks_stay_local(tmp_path):
    mounts = tmp_path / "mounts"
    mounts.write_text("/dev/a / ext4 rw 0 0\nlab:/x /srv/my\\040lab nfs rw,local_lock=all 0 0\n")
    assert disk.unsafe_mount_option(tmp_path / "/srv/my lab/.ledger", mounts) == "local_lock=all"
    assert disk.unsafe_mount_option(tmp_path / "/srv/other", mounts) is None


@pytest.mark.parametrize(("trace", "state"), [(True, "failed"), (False, "warning")])
def test_without_a_tracer_it_says_that_the_gate_refuses(box, trace, state):
    need("strace")
    box.declare("echo a", trace=trace)
    done = box.sh("strace", "-f", "-o", os.devnull, LEDGERD, "doctor", "--json", code=None)
    (check,) = (one for one in json.loads(done.stdout)["checks"] if one["name"] == "trace")
    assert (check["state"], "the gate refuses" in check["message"]) == (state, True)
