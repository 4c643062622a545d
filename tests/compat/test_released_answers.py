"""Each command's exit code, its JSON and the files that it stores are as they were released.

New runs are of new procedures, since beside a frozen run they would show this machine.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib

import pytest
import tomli_w
from box import wait_for
from recording import FROZEN_TIP, assert_as_released, give_key, thaw

NOW = "--gap=0"
ROOT = "5f4cca97bc580b4fcd6e9a0bd62c6184a06b25bc"
TURN, TURN_RUN, CONTESTED, DISSENT = "b0899891", "5ddb7601", "15c05a00", "2ce2e84e"
OUTCOME_SET, FINDING, SET_ASIDE = "a32034b1", "eb590936", "564cf608"


def steered(box, name="p", **keys):
    """Prints what `says` gives it. A file's path would make the subject this box's own."""
    box.declare(f'echo "$SAYS" # {name}', name, pass_env=["SAYS"], **keys)


def says(text):
    return {"SAYS": text}


def thawed(ask):
    """With nothing in its spool, which every answer would mention."""
    thaw(ask.box)
    shutil.rmtree(ask.box.ledger / "spool/parked")
    ask.box.cli("flush")
    return ask.box


def new_ledger(ask):
    give_key(ask.box)
    ask("init", "--name", "alice")
    shutil.rmtree(ask.box.ledger)  # What follows is what a ledger of the released format stores.
    ask.box.cli("init", "--name", "alice", "--format", "1")
    return ask.box


def standings(ask):
    thaw(ask.box)
    ask.is_exact = True
    for words in ([], [CONTESTED], [OUTCOME_SET], [FINDING], ["turn"], ["two"], ["natural"]):
        ask("status", *words)
    ask.box.write("in.json", "{}")
    ask("status", "turn")
    ask("verify")
    ask("verify", "--deep", "--root", ROOT, "--extends", FROZEN_TIP)
    ask("verify", "--root", FROZEN_TIP)
    ask("signer", "list")
    ask("policy")
    ask("queue", "--all")
    for key in (TURN, "905fb15e", FINDING, OUTCOME_SET, "3f10e1c7"):
        ask("lineage", key)


def records(ask):
    thaw(ask.box)
    ask.is_exact = True
    rows = (TURN, CONTESTED, "21c7d995")
    runs = (DISSENT, "fdecfe71", "95937329", "3f10e1c7", "f4250052")
    corrections = (SET_ASIDE, "94fd709a", "5c9f1f1d")
    subject = ask.box.json("show", "3f10e1c7")["subject"]
    for key in (*rows, *runs, *corrections, OUTCOME_SET, FINDING, subject, "9ea106b6", "361d0128"):
        ask("show", key)
    ask("show", "ffffffff")


def reports(ask):
    thaw(box := ask.box)
    ask.is_exact = True
    ask("table")
    ask("table", "--at", "9414e81", "--procedure", "turn", "--route", "fresh", "-o", "t.json")
    ask.files("t.json", under=box.path)
    ask("report", "site")
    ask("export", TURN)
    ask("export", CONTESTED)
    ask("get", f"{TURN}:stdout")
    ask("get", f"{TURN}:stdout", "-o", "got")
    ask("get", "21c7d995:folder", "-o", "folder")
    for what in ("got", "in.json", "folder/a b", "ab" * 32, "ledgerd.toml"):
        ask("which", what)


def differences(ask):
    thaw(box := ask.box)
    ask("diff", CONTESTED, DISSENT)
    ask("diff", "21c7d995", "5394fc26")
    ask("diff", TURN_RUN, "aec480b7")
    ask("diff", TURN_RUN, "--input")
    ask("suggest-masks", "two")
    ask("suggest-masks", "turn")
    for name, ids, rest in (
        ("a", (1, 2), {"at": "2020-01-01T00:00:00Z", "x": 0.1, "set": ["p", "q"], "gone": 1}),
        ("b", (8, 7), {"at": "2020-01-01T00:00:09Z", "x": 0.3, "set": ["q", "p"], "new": 1}),
    ):
        box.write(f"{name}.json", json.dumps(rest))
        units = [{"id": key, "name": unit} for key, unit in zip(ids, "xy", strict=True)]
        box.write(f"{name}-ids.json", json.dumps({"units": units, "leader": ids[0]}))
    ask("diff", "a.json", "b.json")
    ask("diff", "a.json", "b.json", "--mask", "/nothing", "--mask", "/x", "--unordered", "/set")
    ask("diff", "a-ids.json", "b-ids.json", "--relabel", "--id=/units/*/id", "--id=/leader")
    steered(box)
    for second in "17":
        box.run(env=says(f"began at 2020-01-01T00:00:0{second}Z, and went well"))
    ask("suggest-masks", "p")


def checks(ask):
    box = ask.box
    ask("--version", tidy=_only_types)
    ask("status")
    ask("completion", "bash", tidy=_only_types)
    ask("check", NOW, "--", "sh", "-c", "echo same; echo > extra")
    ask("check", NOW, "--", "false")
    ask("check", NOW, "--", "/no/such/program")
    ask("check", NOW, "--factor", "umask", "--", "echo", "same")
    ask("check", NOW, "--factor", "umask", "--", "false")
    thawed(ask)
    box.declare('echo "${TZ:-UTC}" | grep -c UTC || true')
    ask("check", "p", NOW, "--factor", "timezone", tidy=_first_instrumented)
    ask("certify", "p", NOW)
    ask("status", "p")
    box.declare('echo >> "$COUNT"; wc -l < "$COUNT"', "counts", pass_env=["COUNT"])
    ask("check", "counts", NOW, env={"COUNT": str(box.outside / "count")})


def _only_types(answer):
    return {key: f"<{type(value).__name__}>" for key, value in answer.items()}


def _first_instrumented(answer):
    return answer | {"instrumented": answer["instrumented"][:1]}


def certifying(ask):
    box = thawed(ask)
    steered(box, note_env=["SAYS"], instruments={"trace": {"env": {"TRACE": "1"}}})
    ask("certify", "p", "--no-run")
    ask("run", "p", env=says("a"))
    ask("certify", "p", NOW, "--fact", "note=a fact", env=says("a"))
    row = ask.last("row")
    ask.files(f"invocations/{row}.json")
    ask("certify", "p", NOW)
    ask("certify", "p", NOW, "--rule-out", "50%", env=says("a"))
    ask("run", "p", "--instrument", "trace", env=says("traced"))
    ask("reproduce", row)
    ask("reproduce", row, "--yes", env=says("a"))
    ask("run", "p", env=says("b"))
    ask("certify", "p", NOW)
    ask("reproduce", row, "--yes", env=says("b"))
    ask("show", row)
    box.declare("echo part > out; echo why >&2; exit 3", "fails", outputs=["out"])
    ask("run", "fails")
    ask("certify", "fails", NOW)
    box.declare(["/no/such/program"], "unstarted")
    ask("run", "unstarted")
    turn = {"stdout": {"input": "in.json", "/turn": {"add": 1, "why": "one turn"}}}
    box.declare("sed s/1,/5,/ in.json", "skips", inputs=["in.json"], against=turn)
    ask("run", "skips")
    ask("diff", ask.last("run"), "--input")
    ask("run", "nothing")
    box.declare("cat {save}", "next", inputs=["{save}"])
    box.certify("next", f"save=@{TURN}:stdout")
    ask("lineage", TURN)
    ask("table", "--procedure", "next", "--procedure", "p")
    box.declare("wc -c < own", "own", inputs=["own"], masks={"/9": "no such line"})
    box.write("own", "own")
    box.certify("own")
    ask("reproduce", ask.last("row"), "--yes")
    box.write("own", "changed")
    box.run("own")
    ask("reproduce", ask.last("row"), "--yes")
    ask("show", ask.last("row"))


def experiments(ask):
    box = thawed(ask)
    box.declare("echo {n}", params={"n": "1", "unused": "0"}, env={"UNUSED": "{unused}"})
    ask("compare", "p", "--set", "n=2", NOW, "--expect", "effect")
    ask("compare", "p", "--set", "unused=1", NOW, "--reuse", "--expect", "effect")
    ask("outcomes", "p", NOW, "-n", "2")
    box.declare("echo 1 | tee out", "more", outputs={"stdout": {"from": "stdout"}, "out": "out"})
    ask("compare", "p", "more", NOW, "--reuse")
    steered(box, "split", instruments={"trace": {"env": {"TRACE": "1"}}})
    for text in "aab":
        box.run("split", env=says(text))
    ask("compare", "split", "p", NOW, "--reuse")
    ask("compare", "p", "split", NOW, "--reuse")
    box.run("split", "--instrument", "trace", env=says("a"))
    ask("outcomes", "split", NOW, "-n", "5", "--why", "a reason", env=says("b"))
    first = ask.last("outcome-set")
    for text in "cc":
        box.run("split", env=says(text))
    ask("status", first)
    box.cli("outcomes", "split", "--no-run")
    ask("show", first)
    steered(box, "ids", relabel={"ids": ["/*/id"]})
    for key in (1, 1, 1, 2, 2):
        box.run("ids", env=says(json.dumps([{"id": key}])))
    ask("outcomes", "ids", "--no-run")
    ask("status", "ids")


def corrections(ask):
    box = thawed(ask)
    ask("set-aside", DISSENT, "--why", "a reason")
    ask("set-aside", DISSENT, "--why", "a reason")
    for key in (SET_ASIDE, TURN, OUTCOME_SET, FINDING, TURN_RUN):
        ask("withdraw", key, "--why", "a reason")
    steered(box)
    for number in "123":
        box.run(env=says(f"same\nsame\n{number}"))
    steered(box, masks={"/2": "noise"})
    ask("rejudge", "p")
    steered(box, masks={"/2": "noise", "/1": "more noise"})
    ask("certify", "p", NOW, env=says("same\nsame\n4"))
    ask("gc")
    ask("gc", "--max-size", "0", "--dry-run")
    ask("gc", "--max-size", "0")
    shutil.rmtree(box.ledger / "kept")
    steered(box, masks={"/0": "noise"})
    ask("status", "p")
    ask("rejudge", "p")
    box.write("NEW", f"{'cd' * 32}  new.bin\n")
    ask("import", "NEW")
    ask("import", "NEW")


def signers(ask):
    box = thawed(ask)
    public = give_key(bob := box.another("bob"))
    ask("signer", "add", "bob", public, "--role", "run")
    ask("signer", "add", "bob", public, "--role", "run")
    ask("policy", "set", "min_processes=3", "--key", bob.key)
    ask("policy", "set", "min_signers=2", "--why", "a reason")
    ask("signer", "retire", "bob")
    ask("signer", "revoke", "rsa", "--why", "a reason")
    by = ("-c", "user.name=bob", "-c", "user.email=bob@example.org")
    unsigned = box.git(*by, "commit-tree", "-p", "main", "-m", "unsigned", "main^{tree}")
    box.git("update-ref", "refs/heads/main", unsigned)
    ask("verify")
    ask("status")


def upkeep(ask):
    thaw(box := ask.box)
    ask("doctor", tidy=_without_the_machine)
    ask("flush")
    ask("hooks", "install")
    box.write(".ledger/hooks/pre-push", "#!/bin/sh\n", 0o755)
    ask("hooks", "install")
    ask("hooks", "install", "--force")
    ask.files("hooks/*")
    ask("service", "install", "--jobs", "2", "--poll", "--sync-every", "5")
    unit = (box.top / "home/.config/systemd/user/ledgerd.service").read_text().splitlines()
    ask.note(["the unit"], [line for line in unit if line.startswith("ExecStart=")])
    ask("store")
    ask("store", box.outside / "store")
    ask.files("store.toml", "host.toml")
    ask.files("store/*", "store/*/0*/*", under=box.outside)
    (box.outside / "store").rename(box.outside / "away")
    ask("store")
    (box.outside / "away").rename(box.outside / "store")
    ask("store", "--local")
    ask.files("kept/0*/*")


def _without_the_machine(answer):
    ours = [
        check
        for check in answer["checks"]
        if check["name"] not in ("git", "trace", "sandbox", "disk")
    ]
    return answer | {"checks": ours, "names": {check["name"]: True for check in answer["checks"]}}


def hosts(ask):
    alice = new_ledger(ask)
    ask.files("*.toml", "allowed_signers", "hooks/pre-receive", "hooks/pre-push")
    hub, public = alice.outside / "hub.git", give_key(bob := alice.another("bob"))
    ask("sync")
    ask("hub", hub)
    ask("sync", hub)
    ask.files("hub.json")
    for folder in (alice.ledger, hub):
        ask.note(["config"], alice.git("config", "--get-regexp", "^ledgerd", cwd=folder))
    ask("clone", hub, "--name", "bob", on=bob)
    for box in (alice, bob):
        for name in "pqr":
            steered(box, name)
    ask("run", "q", on=bob, env=says("b"))
    ask("flush", on=bob)
    ask("sync", on=bob)
    ask.files("spool/ready/*", under=bob.ledger)
    alice.cli("signer", "add", "bob", public)
    alice.sync()
    bob.sync()
    # Each certifies p, and only alice's q lacks the dissent.
    bob.certify(env=says("a"))
    bob.sync()
    ask("certify", "p", NOW, env=says("a"))
    alice.certify("q", env=says("a"))
    ask("status", "p")
    ask("sync")
    ask.files("spool/parked/*.why", "spool/dropped/*")
    ask("certify", "q", "--no-run")
    bob.run(env=says("b"))
    bob.certify("r", env=says("a"))
    bob.sync()
    ask("sync")
    old = bob.ledger.rename(bob.path / "old")
    ask("clone", hub, "--salvage", old, on=bob)
    # The hub loses bob's row, which alice has but cannot sign.
    alice.git("update-ref", "refs/heads/main", "main~", cwd=hub)
    shutil.rmtree(bob.ledger)
    bob.cli("clone", str(hub), "--name", "bob")
    bob.run("q", env=says("b"))
    bob.sync()
    ask("sync")
    ask.files("hub.json")
    ask("sync", "--accept", bob.tip())
    ask("status", "q")
    ask.files("spool/held/*")
    hub.rename(hub.with_name("away"))
    ask("sync", "--wait=0", tidy=lambda answer: answer | {"error": _only_types(answer["error"])})


def captures(ask):
    box = new_ledger(ask)
    by_hand = {"steps": ["Load {save}", "Save"], "route": "load", "inputs": ["{save}"]}
    by_hand["outputs"] = {"save": "save", "reach": {"path": "log", "pattern": r"reach (\d+)"}}
    box.write("ledgerd.toml", tomli_w.dumps({"procedures": {"p": by_hand}}))
    box.write("start", "start")
    box.write(box.outside / "log", "old\n")
    begin = ("begin", "p", "save=start", "--watch", box.outside)
    ask(*begin)
    ask("status")
    ask("abort")
    ask("end")
    # Named for this box, since the watcher looks at every process on the machine.
    game = box.write(box.top / f"g{box.top.name[-8:]}", GAME, 0o755)
    ask.aliases[game.name] = "<game>"
    ask(*begin, "--process", game.name)
    (seen,) = wait_for(lambda: [*box.ledger.glob("captures/*/seen.json")], "the watcher")
    # It notes only the first outputs that it sees, so it must not look between the two.
    (watcher,) = wait_for(lambda: len(left := box.processes()) == 1 and left, "one watcher")
    os.kill(watcher, signal.SIGSTOP)
    with subprocess.Popen([game], cwd=box.outside, env=box.env, stdin=subprocess.PIPE):
        try:
            wait_for(lambda: "reach" in (box.outside / "log").read_text(), "the game")
        finally:
            os.kill(watcher, signal.SIGCONT)
        wait_for(lambda: _has_seen_all(json.loads(seen.read_text())["data"]), "a sighting")
        ask.files("captures/*/[!.]*")
        ask("end")
    ask.note(["captured"], box.record(ask.last("run")))


GAME = "#!/bin/sh\necho saved > save; echo reach 7 >> log; read -r line\n"


def _has_seen_all(seen):
    return len(seen["written"]) == 2 and seen["sightings"]


def daemon(ask):
    thaw(box := ask.box)
    alarm = box.outside / "alarm"
    steered(box, on_contested=f"env | grep -o '^LEDGERD_[A-Z]*' | sort > {alarm}; exit 1")
    ask("submit", "p", "--certify", NOW, "--fact", "note=a fact", env=says("a"))
    ask("submit", "fails")
    ask("submit", "shapes", "n=3", "-n", "2")
    ask("queue", "cancel", "5")
    ask.files("queue/*/00000000[35].json")
    ask.files("jobs/*", under=box.key.parent.parent)
    serving = box.start("daemon", "--json")
    box.daemons.append(serving)
    box.write(box.top / "daemon.log", "")
    box.ended_jobs()
    box.drained()
    ask("queue")
    ask("queue", "cancel", "3")
    ask.files("queue/ended/000000003.json")
    ask("run", "p", env=says("b"))
    wait_for(lambda: "on_contested" in (box.ledger / "daemon.lock").read_text(), "the alarm")
    ask.note(["on_contested"], dict.fromkeys(alarm.read_text().split(), True))
    ask("status", "p", tidy=lambda answer: answer | {"daemon": _uncounted(answer["daemon"])})
    serving.terminate()
    answer = _uncounted(json.loads(serving.communicate()[0]))
    ask.note(["daemon"], {"exit": serving.returncode, "json": answer})
    ask.files(f"daemon/contested/{CONTESTED}*")
    lock = json.loads((box.ledger / "daemon.lock").read_text())
    ask.note(["stored: daemon.lock"], lock | {"data": _uncounted(lock["data"])})


def _uncounted(report):
    """A worker may commit a run before the daemon does."""
    return report | {"committed": type(report["committed"]).__name__}


def reverifying(ask):
    box = new_ledger(ask)
    # The daemon has no SAYS, so the job ends at once and makes no run.
    steered(box, reverify="1s")
    box.certify(env=says("a"))
    serving = box.daemon()
    job = box.ended_jobs()[0]
    serving.terminate()
    serving.wait()
    ask.note(["queue"], job)
    ask.files("daemon/attempts.json", "queue/ended/000000001.json")


def slurm(ask):
    box = thawed(ask)
    box.write(box.top / "bin/sbatch", SBATCH.format(copy=box.outside / "task"), 0o755)
    box.write(box.top / "bin/squeue", "#!/bin/sh\n", 0o755)
    box.declare("echo hi; echo said >&2; echo > extra")
    box.run()
    ask("certify", "p", NOW, "--slurm")
    ask.files("task/*", under=box.outside)
    script = (box.outside / "task/task.sh").read_text()
    ask.note(["task.sh"], re.sub("/slurm/[0-9a-f]{12}", "/slurm/<nonce>", script))


SBATCH = """#!/bin/sh
for script; do :; done
sh "$script" >&2 && cp -r "$(dirname "$script")" {copy} && echo 7
"""


def spool(ask):
    box = new_ledger(ask)
    box.declare('cp -r "$SPOOL/started" "$COPY"', pass_env=["SPOOL", "COPY"])
    box.run(env={"SPOOL": str(box.ledger / "spool"), "COPY": str(box.outside / "started")})
    (note,) = box.outside.glob("started/[!.]*")
    ask.note(
        ["a run in flight"],
        {
            "is_host_and_nonce": bool(re.fullmatch(r"[0-9a-f]{12}\.[0-9a-f]{32}", note.name)),
            "record": tomllib.loads(note.read_text()),
        },
    )
    public = give_key(bob := box.another("bob"))
    box.declare("echo hi")
    box.cli("signer", "add", "bob", public)
    box.run("p", "--key", str(bob.key))
    box.spool_copies(ask.last("run"), 1)
    box.write(".ledger/spool/ready/junk", "junk")
    os.utime(box.ledger / "spool/ready/junk", (0, 0))
    ask("flush")
    ask.files("spool/parked/*")
    box.cli("signer", "retire", "bob")
    ask("flush", "--adopt", "bob")
    ask.note(["adopted"], box.record(ask.last("run")))


def python(ask):
    box = thawed(ask)
    box.declare("echo {n}", params={"n": "1"})
    for call, result in json.loads(box.sh(sys.executable, "-c", CALLS).stdout).items():
        ask.note([call], result)


CALLS = """
import dataclasses, json, ledgerd
ledger = ledgerd.Ledger()
results = {
    "run": ledger.run("p"),
    "certify": ledger.certify("p", gap=0),
    "matches": ledger.matches("p"),
    "status": ledger.status("p"),
    "compare": ledger.compare("p", changes={"n": 2}, gap=0, reuse=True),
    "check": ledgerd.check("echo same", inputs=["in.json"], gap=0),
}
print(json.dumps({k: dataclasses.asdict(v) | {"text": bool(v.text)} for k, v in results.items()}))
"""

SCENES = (
    *(standings, records, reports, differences, checks, certifying, experiments, corrections),
    *(signers, upkeep, hosts, captures, daemon, reverifying, slurm, spool, python),
)


@pytest.mark.parametrize("scene", SCENES)
def test_it_answers_and_stores_as_released(empty, scene):
    assert_as_released(scene, empty)
