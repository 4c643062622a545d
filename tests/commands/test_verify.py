import re

import pytest
from forge import Clone

from ledgerd.commands.status import of_claim
from ledgerd.formats.nodes import TIMED_OUT
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.records import codec, ids, messages
from ledgerd.records.model import Output


@pytest.fixture
def row(box):
    box.declare(box.steer("one\n"))
    return box.certify()["row"]


def paste_and_run(box, advice):
    box.sh("sh", "-c", re.search("`((git|ledgerd) .*?)`", advice)[1])


def test_it_works_in_any_clone_and_pins_the_root_and_an_old_tip(box, row):
    root, tip = box.git("rev-list", "--max-parents=0", "main"), box.tip()
    box.git("clone", "--bare", ".", str(box.top / "bare.git"))
    for path in (Clone(box).path / "subjects", box.top / "bare.git"):
        verdict = box.json("verify", "--root", root[:9], "--extends", "main~1", cwd=path)
        assert (verdict["ok"], verdict["commits"], verdict["tip"]) == (True, 4, tip)
    assert box.json("verify", "--root", tip, code=1)["refusal"]["rule"] == "history"
    assert box.json("verify", "--extends", "f" * 40, code=1)["refusal"]["rule"] == "history"
    box.cli("verify", "--extends", "", code=2)


def test_a_shallow_grafted_or_sha256_repository_cannot_be_checked(box, row):
    box.git("clone", "--depth=1", f"file://{box.ledger}", str(box.top / "shallow"))
    box.git("init", "--bare", "--object-format=sha256", str(box.top / "sha256"))
    grafted = Clone(box).path
    (grafted / ".git/info/grafts").write_text(box.tip() + "\n")
    for path, words in [("shallow", "--unshallow"), ("sha256", "SHA-256"), (grafted, "grafts")]:
        for command in ("verify", "status"):
            assert words in box.cli(command, "--ledger", str(box.top / path), code=2).stderr
    assert "SHA-256" in box.cli("run", "p", "--ledger", str(box.top / "sha256"), code=2).stderr


def test_replace_refs_are_refused_because_they_mislead_git_log(box, row):
    box.git("replace", "main", "main~1")
    refusal = box.json("verify", code=1)["refusal"]
    assert (refusal["rule"], "git log" in refusal["message"]) == ("history", True)


def test_a_forced_commit_stops_every_command_until_main_is_mended(box, row):
    clone = Clone(box)
    clone.commit("nothing")
    clone.force_past_the_hook()
    for words in (["status"], ["show", row], ["run", "p"], ["certify", "p"], ["verify"]):
        refusal = box.json(*words, code=1)["refusal"]
        assert refusal["rule"] == "append-only"
    paste_and_run(box, refusal["next"])
    box.assert_sound()
    assert box.standings() == ["certified"]


def test_verify_does_not_trust_the_checkpoint(box, row):
    clone = Clone(box)
    (box.ledger / "verified").write_text(f"{clone.commit('nothing')} {box.ledger.stat().st_ino}")
    clone.force_past_the_hook()
    assert not box.json("verify", code=1)["ok"]


def test_cutting_off_dissent_is_noticed_here_and_in_a_clone_that_saw_it(box, row):
    box.steer("two\n")
    box.run()
    clone = Clone(box)
    box.git("update-ref", "refs/heads/main", "main~1")
    refusal = box.json("status", code=1)["refusal"]
    assert "is gone" in refusal["message"]
    clone.git("fetch")
    clone.git("reset", "--hard", "origin/main")
    assert box.json("verify", cwd=clone.path, code=1)["refusal"]["rule"] == "history"
    paste_and_run(box, refusal["next"])
    assert box.standings() == ["contested"]


def test_a_clone_that_is_only_behind_is_not_called_rewritten(box, row):
    clone = Clone(box)
    for _ in range(2):
        box.run()
        clone.git("fetch")
    assert box.json("verify", cwd=clone.path)["commits"] == 4


def test_it_survives_git_gc(box, row):
    box.git("gc", "--quiet", "--prune=now")
    box.run()
    box.assert_sound()
    assert box.json("status")["rows"][0]["later_processes"] == 1


@pytest.mark.parametrize("noted", [{}, {"decoder": TIMED_OUT}], ids=["plain", "timed out"])
def test_deep_catches_a_rejudgement_that_the_bytes_do_not_show(box, noted):
    box.declare(box.steer("a\nb\n"))
    dissenter = box.run()
    box.declare(box.steer("a\nc\n"), masks={"/0": "noise"})
    run = box.run()
    box.certify(code=1)
    box.git("update-ref", "refs/heads/main", "main~1")
    box.forget_its_tips()

    agreeing = box.record(run["id"])
    lie = {key: agreeing[key] for key in ("masks", "mask_set", "reasons", "outcome", "end")}
    lie |= {
        key: agreeing[key] for key in ("format", "signer", "procedure", "subject", "at", "nonce")
    }
    out = agreeing["outputs"]["stdout"] | {"raw": dissenter["outputs"]["stdout"]["raw"]}
    out |= noted
    assert ids.outcome_id({"stdout": Output(**out)}) == lie["outcome"]
    lie |= {"kind": "rejudge", "summary": "-", "run": dissenter["id"], "outputs": {"stdout": out}}
    lie["summary"] = messages.summary_of(codec.parse(codec.to_toml(lie).encode()))
    clone = Clone(box)
    clone.add(lie)
    clone.push()

    assert box.json("verify")["ok"]
    refusal = box.json("verify", "--deep", code=1)["refusal"]
    assert refusal["rule"] == "format" and "kept bytes give" in refusal["message"]
    assert box.json("verify", "--deep", cwd=clone.path)["deep"] == {
        "recomputed": 0,
        "not_kept": 3,
        "timed_out": 0,
    }


def as_read_now(box):
    """A ledger whose reader has got this far, and is overtaken by whatever comes next."""
    ledger = LocalLedger(Paths(box.ledger))
    state = ledger.state()
    ledger.state = lambda: state
    return ledger


@pytest.mark.parametrize(("printed", "code"), [("one\n", 0), ("two\n", 2)])
def test_dissent_that_is_committed_while_status_reads_withholds_its_yes(box, row, printed, code):
    ledger = as_read_now(box)
    box.steer(printed)
    box.run()
    assert of_claim(ledger, row).code == code


@pytest.mark.parametrize("words", [["withdraw", "ROW"], ["policy", "set", "min_processes=3"]])
def test_so_does_a_withdrawal_or_a_policy(box, row, words):
    ledger = as_read_now(box)
    box.cli(*(word.replace("ROW", row) for word in words), "--why", "x")
    assert of_claim(ledger, row).code == 2
