"""Another host runs a row's procedure from the ledger alone."""

import json

import pytest
from box import wait_for
from forge import Clone
from terminal import at_a_terminal


def certified(lab, *words):
    row = lab.alice.certify(*words)["row"]
    lab.alice.sync()
    lab.bob.sync()
    (lab.bob.path / "ledgerd.toml").unlink(missing_ok=True)
    return row


def test_it_finds_inputs_by_hash_and_adds_to_the_count(lab):
    alice, bob = lab.alice, lab.bob
    alice.declare(
        ["./play.sh", "{save}", "{seed}"],
        inputs=["play.sh", "{save}", "rules", "maps/*.map"],
        env={"SEED": "{seed}"},
        masks={"/pid": "a process ID"},
    )
    script = '#!/bin/sh\necho "{\\"pid\\": $$, \\"all\\": \\"$(cat $1 rules/* maps/*)$2$SEED\\"}"\n'
    alice.write("play.sh", script, 0o755)
    for name in ("t20.sav", "rules/a", "maps/1.map"):
        alice.write(name, name)
    row = certified(lab, "p", "save=t20.sav", "seed=7")

    bob.write("play.sh", script.replace("cat", "tac"), 0o755)
    said = bob.json("reproduce", row, "--yes", code=2)
    assert [item["name"] for item in said["missing"]] == [
        "play.sh",
        "save.sav",
        "rules",
        "maps/*.map",
    ]
    assert (said["runs"], "t20.sav" in bob.cli("reproduce", row, code=2).stdout) == ([], True)

    bob.write("old/renamed.sh", script)
    bob.write("deep/down/other-rules/a", "rules/a")
    bob.write("maps/1.map", "maps/1.map")
    elsewhere = bob.write(bob.outside / "download", "t20.sav")
    said = bob.json("reproduce", row, "--yes", "--search", elsewhere)
    assert (said["agrees"], said["rows"][0]["later_processes"]) == (True, 1)
    # The parameter's bytes are now in the store.
    assert bob.json("reproduce", row, "--yes")["rows"][0]["later_processes"] == 2
    bob.sync()
    lab.assert_level()


def test_nothing_from_the_ledger_runs_unless_the_user_agrees(lab):
    marks = lab.alice.outside
    lab.alice.declare(
        f"touch {marks}/ran; echo hi # \x1b[2K" + " " * 600 + "the end",
        versions=[f"touch {marks}/asked; echo 1"],
        pass_env=["TOKEN"],
    )
    row = certified(lab)
    for name in ("ran", "asked"):
        (marks / name).unlink()
    said = lab.bob.cli("reproduce", row, input="y\n", code=2).text
    assert all(text in said for text in ("the end", "/asked", "TOKEN (NOT SET)", "--yes"))
    assert "\x1b" not in said
    assert at_a_terminal(lab.bob, ["reproduce", row], "Run it?", "n")[1] == 2
    assert not list(marks.iterdir())
    assert at_a_terminal(lab.bob, ["reproduce", row], "Run it?", "y")[1] == 0
    assert len(list(marks.iterdir())) == 2


def test_it_contests_and_show_says_where_outcomes_split(lab):
    alice, bob = lab.alice, lab.bob
    alice.cli("policy", "set", "require=portable")
    alice.declare("{root}/tool", tools=["{root}/tool"])
    alice.write("tool", "#!/bin/sh\necho one\n", 0o755)
    row = certified(lab)
    assert "has not got" in bob.cli("reproduce", row, "-y", "--anyway", code=2).stderr
    bob.write("tool", "#!/bin/sh\necho two\n", 0o755)
    said = bob.json("reproduce", row, "--yes", code=1)
    assert (said["agrees"], said["rows"][0]["standing"]) == (False, "contested")
    assert [split["factor"] for split in said["splits"]] == ["signer", "tool {root}/tool"]
    shown = bob.cli("show", row, code=1).stdout
    assert all(text in shown for text in ("only host bob differs", "split by tool", "be chance"))

    # Once bob has had both outcomes, the host no longer explains them, and the tool still does.
    bob.write("tool", "#!/bin/sh\necho one\n")
    assert bob.json("reproduce", row, "--yes", code=1)["agrees"]
    assert [s["factor"] for s in bob.json("show", said["subject"])["splits"]] == [
        "tool {root}/tool"
    ]


def test_inputs_are_staged_as_they_were(lab):
    alice, bob = lab.alice, lab.bob
    alice.declare(
        "cat {save}; echo {to}; find big | wc -l",
        inputs=["{save}", {"path": "big", "link": True}],
        versions=[["sh", "-c", "echo 1 > /dev/stdout; true"]],
    )
    alice.declare("cat {save}; echo {to}", "q", inputs=["{save}"], workdir="in-place")
    for host in (alice, bob):
        host.write("in.txt", "real")
        host.write("big/one", "1")
    bob.write("save.txt", "another file")
    for name in "pq":
        row = certified(lab, name, "save=in.txt", "to=save.txt")
        assert bob.json("reproduce", row, "--yes")["agrees"]


@pytest.mark.parametrize(
    ("command", "keys", "complaint"),
    [
        ("cat {root}/helper", {}, "helper, which is not there"),
        ("echo $SEED", {"pass_env": ["SEED"]}, "SEED was set"),
        ("pwd", {"workdir": "fixed"}, "set LEDGERD_SCRATCH="),
        ("only-here", {}, "could not be run on this host"),
    ],
    ids=["root", "pass_env", "fixed", "program"],
)
def test_what_this_host_lacks_does_not_contest_the_row(lab, command, keys, complaint):
    alice = lab.alice
    alice.write("helper", "help")
    program = alice.write(alice.outside / "only-here", "#!/bin/sh\necho hi\n", 0o755)
    alice.env |= {"SEED": "7", "PATH": f"{alice.env['PATH']}:{program.parent}"}
    alice.declare(command, **keys)
    row = certified(lab)
    assert complaint in lab.bob.cli("reproduce", row, "--yes", code=2).text
    assert lab.bob.standings() == ["certified"]


def test_a_split_by_cpu(box):
    box.declare(box.steer("one"))
    row = box.certify()["row"]
    other = box.another("other")
    other.init()
    other.declare(box.steer("two"))
    record = other.record(other.run()["id"]) | {"signer": "alice"}
    record["conditions"]["cpu"] = "Another CPU"
    Clone(box).add(record, contests=[row])
    box.git("push", "origin", "main", cwd=box.top / "clone")
    assert "split by cpu: Another CPU against" in box.cli("show", row, code=1).stdout


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"versions": ["cat {root}/answer"]}, "another subject"),
        ({"env": {"LONG": "x" * 9000}}, "too long to record"),
        ({"outputs": {"o": {"from": "stdout", "decode": ["./dump"]}}}, "is decoded by ./dump"),
        ({"workdir": "in-place", "inputs": ["dump"]}, "not found here"),
    ],
    ids=["versions", "digest", "decoder", "in-place"],
)
def test_what_would_be_another_claim_is_not_run(lab, keys, complaint):
    lab.alice.write("dump", "#!/bin/sh\necho '[1]'\n", 0o755)
    lab.bob.write("moved/dump", "#!/bin/sh\necho '[1]'\n", 0o755)
    lab.bob.write("answer", "two")
    lab.alice.declare("echo hi", **keys)
    row = certified(lab)
    assert complaint in lab.bob.cli("reproduce", row, "--yes", code=2).text
    assert lab.bob.tip() == lab.tip()


def test_a_job_that_is_resumed_still_says_that_its_run_dissents(box):
    box.declare(box.steer("one"), reverify="1s")
    row = box.certify()["row"]
    box.steer("two")
    box.daemon()
    wait_for(box.jobs, "a job")
    (job,) = box.ended_jobs()
    assert job["message"] == f"its run puts row {row[:12]} in doubt"
    box.stop_daemons()

    # As if the daemon had been killed between the run and the end of its job.
    (file,) = (box.ledger / "queue/ended").iterdir()
    unfinished = json.loads(file.read_text()) | {"state": "running", "message": None}
    box.write(box.ledger / f"queue/open/r{file.name}", json.dumps(unfinished))
    file.unlink()
    box.daemon()
    assert box.ended_jobs() == [job]
