"""Every command that says whether a result may be relied on says the same, and its advice works."""

import re
import shlex
import shutil
from collections.abc import Callable
from typing import NamedTuple

import pytest
from box import need
from sources import change

from ledgerd.system.disk import remove_tree

OUTPUT = "a\nb\nc\n"


@pytest.fixture
def box(lab):
    """alice's host, which shares a hub with bob's."""
    lab.alice.bob = lab.bob
    return lab.alice


def steer(box, text):
    """Sets what the command prints, or has it fail. No trace sees a passed variable."""
    box.env["ANSWER"] = box.bob.env["ANSWER"] = text


def declare(box, run='printf %s "${ANSWER:?}"', **keys):
    steer(box, OUTPUT)
    unseen = {"pass_env": ["ANSWER"], "not_secret": ["ANSWER"]}
    box.declare(run, inputs=["data"], trace=True, **unseen, **keys)
    change(box, {"data": "1"})


def certified(box, *run, **keys):
    declare(box, *run, **keys)
    box.made = box.certify()
    box.sync()


def run_that_differs(box, host=None):
    steer(box, "a\nb\nother\n")
    run = (host or box).run()["id"]
    steer(box, OUTPUT)
    return run


def dissent(box):
    certified(box)
    run_that_differs(box)


def failure(box):
    certified(box)
    steer(box, "")
    box.run(code=1)
    steer(box, OUTPUT)


def excused(box):
    certified(box)
    box.cli("set-aside", run_that_differs(box), "--why", "a bad disk")


def unjudged(box):
    outputs = {"stdout": {"from": "stdout", "keep": False}}
    certified(box, outputs=outputs, masks={"/0": "noise"})
    declare(box, outputs=outputs, masks={"/1": "other noise"})
    steer(box, "a\nb\nother\n")
    box.run(code=2)
    steer(box, OUTPUT)
    declare(box, outputs=outputs, masks={"/0": "noise"})


def give_bob_the_project(box):
    for name in ("ledgerd.toml", "data"):
        shutil.copy(box.path / name, box.bob.path)


def revoked(box):
    declare(box)
    give_bob_the_project(box)
    box.made = box.bob.certify()
    box.bob.sync()
    box.sync()
    box.cli("signer", "revoke", "bob", "--why", "the laptop was stolen")


def at_the_hub(box):
    certified(box)
    give_bob_the_project(box)
    run_that_differs(box, box.bob)
    box.bob.sync()
    box.run()  # With a record of its own, this copy cannot simply read the hub's.
    box.cli("gate", "HEAD", "p", code=None)  # It learns that the hub is ahead.


def bob_signs(box):
    box.sync()
    box.bob.sync()
    give_bob_the_project(box)
    box.bob.cli("cosign", box.made["runs"][-1]["id"], "--yes")
    box.bob.sync()
    box.sync()


def withdrawn(box):
    certified(box)
    box.cli("withdraw", box.made["row"], "--why", "too soon")


def policy(setting, **keys):
    def tighten(box):
        certified(box, **keys)
        box.cli("policy", "set", setting)

    return tighten


def spooled(box):
    certified(box)
    run = run_that_differs(box)
    box.cli("set-aside", run, "--why", "only a model for the next")
    box.spool_copies(run, 1)


def follows_the_clock(box):
    need("faketime")
    certified(box, "echo a; echo b; date +%Y")
    box.printed = box.kept(box.made["runs"][0])
    box.cli("check", "p", "--factor", "clock", "--gap", "0", code=1)


def play(box, text):
    """Opens a capture, in which a program of this test's own name saves the text."""
    game = shutil.copy("/bin/sh", box.outside / f"game-{box.top.name[-8:]}")
    box.cli("begin", "p", "--watch", str(box.top / "saves"), "--process", game.name)
    seen = f"until grep -qs 'sightings\": *[[{{][^]}}]' {box.ledger}/captures/*/seen.json"
    box.sh(game, "-c", f"printf '{text}' > ../saves/stdout; {seen}; do sleep 0.05; done; :")


def captured(box):
    (box.top / "saves").mkdir()
    procedure = 'steps = ["Save"]\nroute = "load"\noutputs = { save = "stdout" }'
    change(box, {"ledgerd.toml": f"[procedures.p]\n{procedure}\n"})
    for _ in range(2):
        play(box, OUTPUT)
        box.cli("end")
    box.made = box.certify()
    box.sync()
    play(box, "other")


def narrow_the_masks(box):
    declare(box)


def mask_the_year(box):
    declare(box, "echo a; echo b; date +%Y", masks={"/2": "the year"})


class State(NamedTuple):
    make: Callable
    kind: str | None
    code: int = 1
    certify: str | None = "same"
    """What `certify --no-run` says instead, where it can settle the matter."""
    by_hand: Callable | None = None
    """The part of the advice that is no command."""


STATES = {
    "certified": State(certified, None, 0),
    "dissent that is set aside": State(excused, None, 0),
    "dissent": State(dissent, "dissent"),
    "a failed run": State(failure, "dissent"),
    "a run that cannot be judged": State(unjudged, "unjudged"),
    "a revoked signer": State(revoked, "unsupported"),
    "more signers": State(policy("min_signers=2"), "policy", by_hand=bob_signs),
    "dissent at the hub": State(at_the_hub, "hub", 2),
    "withdrawn": State(withdrawn, "withdrawn", certify=None),
    "more processes": State(policy("min_processes=3"), "policy"),
    "a trace is required": State(policy("require=traced"), "policy", certify=None),
    "fewer masks": State(
        policy("max_masked_percent=10", masks={"/0": "noise"}), "policy", by_hand=narrow_the_masks
    ),
    "dissent in the spool": State(spooled, "spool", 2, certify="dissent"),
    "an open capture": State(captured, "capture", 2),
    "follows the clock": State(follows_the_clock, "sensitive", by_hand=mask_the_year),
}


def ask(box, command):
    """Returns the exit code, and the reasons."""
    row = box.made["row"]
    if command == "which":
        box.write(box.outside / "stdout", getattr(box, "printed", OUTPUT))
    words = {
        "status": ["status", "p"],
        "status --all": ["status", "--all"],
        "gate": ["gate", "HEAD", "p"],
        "which": ["which", str(box.outside / "stdout"), "--certified"],
        "export": ["export", row],
        "certify": ["certify", "p", "--no-run"],
    }[command]
    code = box.cli(*words, code=None).returncode
    said = box.json(*words, code=code)
    assert said["ok"] == (code == 0) == (not said["why_not"])
    assert all(one["message"] and one["next"] for one in said["why_not"])
    return code, said["why_not"]


READERS = ("status", "status --all", "gate", "which", "export")


def first_kinds(box, commands=READERS):
    answers = {command: ask(box, command) for command in commands}
    return {name: (code, why[0]["kind"] if why else None) for name, (code, why) in answers.items()}


def follow(box, *steps):
    for command in re.findall("`(ledgerd [^`]*)`", " ".join(steps)):
        words = shlex.split(command)[1:]
        gap = ["--gap", "0"] if words[0] in ("certify", "check") else []
        box.cli(*words, *gap, code=None)


@pytest.mark.parametrize("name", STATES)
def test_all_give_one_answer(box, name):
    state = STATES[name]
    state.make(box)
    assert first_kinds(box) == dict.fromkeys(READERS, (state.code, state.kind))

    # `certify` may settle it, and then the others agree with that.
    code, why_not = ask(box, "certify")
    kind = why_not[0]["kind"] if why_not else None
    assert kind == (state.kind if state.certify == "same" else state.certify)
    about_the_files = READERS[:4]
    assert first_kinds(box, about_the_files) == dict.fromkeys(about_the_files, (code, kind))
    box.cli("abort", code=None)  # So that no capture's watcher is left.


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, state in STATES.items() if state.kind])
def test_each_next_step_leads_to_a_yes(box, name, tmp_path):
    state = STATES[name]
    state.make(box)
    made = box.made
    shutil.copytree(box.top, tmp_path / "saved", symlinks=True)
    followed = set()
    for command in (*READERS, "certify"):
        remove_tree(box.top)
        shutil.copytree(tmp_path / "saved", box.top, symlinks=True)
        box.made = made
        steps = tuple(reason["next"] for reason in ask(box, command)[1])
        if steps in followed:
            continue
        followed.add(steps)
        if state.by_hand:
            state.by_hand(box)
        follow(box, *steps)
        if state.code == 2:  # What was pending turns out to be dissent.
            follow(box, *(reason["next"] for reason in ask(box, "status")[1]))
        box.sync()
        assert ask(box, "status") == (0, []), steps
        box.made = box.certify()
        assert not box.made["runs"]
        assert first_kinds(box) == dict.fromkeys(READERS, (0, None)), steps
