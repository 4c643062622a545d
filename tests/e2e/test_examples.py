"""The examples' own READMEs, run as they are written."""

import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from box import PROJECT, need
from sources import Venv


def follow(box, name):
    """What each of its blocks printed. A line that starts with ! must fail."""
    if not (box.path / name).exists():
        shutil.copytree(PROJECT / "examples", box.path, dirs_exist_ok=True)
    blocks = re.findall("```sh\n(.*?)```", (box.path / name / "README.md").read_text(), re.DOTALL)
    script = re.sub("(?m)^! (.*)", r"if \1; then exit 9; fi", "echo =====\n".join(blocks))
    return box.sh("bash", "-ec", script, cwd=box.path / name).stdout.split("=====\n")


def test_the_guests_apparent_finding_is_refused(empty):
    need("cc")
    racing, lockstep = follow(empty, "guest")
    assert "unreadable: runs of the baseline disagree (reach: 192 against 193), so every" in racing
    assert "effect: reach: 192 against 210, fault: 0xa0 against 0x148" in lockstep
    found = empty.json("status", cwd=empty.path / "guest")["findings"]
    assert [one["verdict"] for one in found] == ["no-effect", "effect"]


def test_order_tracing_and_two_planted_faults(empty):
    need("faketime")
    order, tracing, planted = follow(empty, "memory")
    assert "input deposit-1.txt" in order
    assert "it agrees with its controls" in tracing
    assert "instrument trace is not neutral here" in tracing
    assert re.findall("sensitive to: (.*)", planted) == ["clock", "hash-seed"]


def test_resumed_training_parts_from_continuous(empty):
    said, table, packed, reviewed = follow(empty, "training")
    assert "7 of 7 certified" in table
    assert (
        len(re.findall(r"\| fit \| 0.0?1 \| 3 values \| 0.\d+ ± 0.\d+ \| certified \| 3 \|", table))
        == 2
    )
    assert ("prepare.py" in packed, "leaves out" in packed) == (True, False)
    assert "6 rows, in 7 steps" in reviewed
    assert "continuation and load first part at losses" in said


def test_the_table_of_certified_pairs_and_ledgerds_reports_on_it(empty):
    need("cc", "faketime")
    _, routes, further, rest = follow(empty, "campaign")
    assert "continuation and load first part at final" in routes
    assert re.search(
        r"certified, 3 \+ 1 instrumented.*\n└─ between .*\n.* via load: certified", routes
    )
    assert "via load: not certified, 1 run" in further
    for text in ("2 outcomes, seen", "modulo 1970↔1986", "(add 5): advances", "research = mining"):
        assert text in rest
    (own,) = follow(empty, "self")
    assert "none changes the outcome" in own
    assert all(re.search(f"{name} +no change", own) for name in ("clock", "hash-seed", "timezone"))


WHO = {
    f"GIT_{who}_{what}": "alice" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


def test_a_scikit_learn_project(empty):
    venv = Venv(empty)
    # The test's own packages, without a download. One is copied, so that it can be upgraded.
    (site,) = (path for path in map(Path, sys.path) if (path / "sklearn").exists())
    empty.write(venv.site / "borrowed.pth", str(site))
    for path in site.glob("threadpoolctl*"):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, venv.site / path.name)
    empty.env |= WHO
    added, deeper = follow(empty, "sklearn")
    project = empty.path / "sklearn"
    found = tomllib.loads((project / "ledgerd.toml").read_text())["procedures"]["train"]
    assert found["inputs"] == ["data/digits.txt"]
    assert empty.json("status", cwd=project)["rows"][0]["source"]["ignored"] == ["data/digits.txt"]
    assert "certified: train via fresh" in added
    assert found.keys().isdisjoint(["packages", "trace", "trusts"])
    trace = empty.json("certify", "train", cwd=project)["trace"]
    # Those that are borrowed are named with their place.
    packages = {one["name"].partition(" in ")[0] for one in trace["packages"]}
    assert {"python:numpy", "python:scikit-learn", "python:threadpoolctl"} <= packages
    assert (trace["complete"], trace["undeclared"]) == (True, [])
    assert "it differs from row" in deeper
    (info,) = venv.site.glob("threadpoolctl-*")
    metadata = info.rename(info.with_name("threadpoolctl-99.dist-info")) / "METADATA"
    metadata.write_text("Name: threadpoolctl\nVersion: 99\n")
    said = empty.cli("status", "train", cwd=project, code=1).stdout
    assert re.search(r"stale, since it ran: python:threadpoolctl [\d.]+ → 99\n", said)
    said = empty.cli("certify", "train", cwd=project).stdout
    assert "unchanged under threadpoolctl 99" in said and "(1 new run)" in said


def test_a_c_build_in_the_sandbox_from_two_checkouts(empty):
    need("cc", "make", "bwrap")
    empty.env |= WHO
    added, _, second = follow(empty, "make")
    assert "words.tar/words/mtime" in added
    assert "already certified" in second
    (row,) = empty.json("status", cwd=empty.path / "make")["rows"]
    assert (row["later_processes"], row["source"]["clean"], row["sandbox"]) == (2, True, True)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="BLAS takes one thread for each core")
def test_two_threads_certify_within_a_tolerance_and_a_fault_contests_it(empty):
    certified, contested = follow(empty, "threads")
    assert "certified within tolerance" in certified
    assert "contested" in contested
    (row,) = empty.json("status", cwd=empty.path / "threads", code=1)["rows"]
    assert 0 < row["tolerance"]["relative"] < 1e-12
    assert "/data/5" in empty.cli("show", row["id"], cwd=empty.path / "threads", code=1).stdout
