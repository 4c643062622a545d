"""Every process of a run ends with it, and what a run that did not end well had written is kept."""

import os
import signal
import sys
from contextlib import suppress
from functools import partial

import pytest
from box import KILL_LEDGERD, need, wait_for
from sources import commit

from ledgerd.records.model import SECRET_IN

QUIET = "> /dev/null 2>&1"
WAYS_OUT = {
    "a new session": "setsid sleep 600 &",
    "with its pipes closed": f"setsid sleep 600 {QUIET} &",
    "a daemon with no environment": f"(setsid env -i PATH=$PATH sh -c 'sleep 600 &' {QUIET} &);",
    "one that starts others": f"setsid sh -c 'while :; do sleep 600 & sleep .2; done' {QUIET} &",
}


@pytest.mark.parametrize("way", WAYS_OUT)
def test_a_process_that_is_left_behind_is_killed(box, way):
    box.declare(f"{WAYS_OUT[way]} echo hello")
    assert "which were killed" in box.cli("run", "p").stderr
    assert not box.processes()


def test_so_is_one_of_a_run_that_times_out_or_is_traced(box):
    box.declare(f"setsid sleep 600 {QUIET} & sleep 600", timeout=0.5)
    assert "timed out" in box.run(code=1)["cause"]
    box.declare(f"setsid sleep 600 {QUIET} & echo hello", trace=True)
    assert box.certify()["trace"]["gaps"] == ["a process outlived the run"]
    assert not box.processes()


def test_so_is_one_of_a_version_command(box):
    box.declare("echo hello", versions=["setsid sleep 600 & echo 1.0"])
    box.run()
    assert not box.processes()


def test_a_child_that_ends_soon_after_is_waited_for(box):
    box.declare(f"setsid sh -c 'sleep .3; echo late > out' {QUIET} &", outputs=["out"])
    assert box.kept(box.run(), "out") == "late\n"


def test_one_that_cannot_be_killed_is_not_said_to_be(box):
    need("setpriv")
    if os.geteuid():
        pytest.skip("only root can start another user's process")
    box.declare(f"setpriv --reuid 65534 setsid sleep 600 {QUIET} & echo hello")
    said = box.sh("setpriv", "--bounding-set=-kill", "ledgerd", "run", "p").stderr
    (survivor,) = box.processes()
    os.kill(survivor, signal.SIGKILL)
    assert (f"End them: {survivor}" in said, "killed" in said) == (True, False)


def test_the_callers_own_children_are_left_alone(empty):
    script = f"""
import subprocess, ledgerd
own = subprocess.Popen(["sleep", "600"], start_new_session=True)
assert ledgerd.check("setsid sleep 600 {QUIET} & echo hello", gap=0)
assert own.poll() is None
own.kill()
"""
    empty.sh(sys.executable, "-c", script)
    assert not empty.processes()


def stopped(box, script, number=signal.SIGTERM, **keys):
    box.declare(f"{script}; touch {box.outside}/up; sleep 600 & wait", **keys)
    client = box.start("run", "p")
    wait_for((box.outside / "up").exists, "the run to start")
    client.send_signal(number)
    said = "".join(client.communicate(timeout=60))
    assert client.returncode == 2, said
    return box.records()[-1], said


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_stopped_run_keeps_its_checkpoint_and_its_log(box, number):
    run, said = stopped(box, "echo going; echo work > ckpt", number, outputs=["ckpt", "final"])
    assert f"ledgerd get {run[:12]}:ckpt" in said
    assert box.cli("get", f"{run}:ckpt").stdout == "work\n"
    assert box.cli("get", f"{run}:stdout").stdout == "going\n"
    assert box.record(run)["end"] == "void"
    box.assert_sound()


@pytest.mark.parametrize("workdir", ["fresh", "fixed"])
@pytest.mark.parametrize("is_every_process", [False, True])
def test_so_does_one_that_is_killed_outright(box, workdir, is_every_process):
    box.write("state/old", "an input")
    script = f"echo going; echo work > ckpt; touch {box.outside}/up; sleep 600"
    box.declare(script, inputs=["state"], outputs=["ckpt", "state"], workdir=workdir)
    box.declare("echo other", "q", workdir=workdir)
    client = box.start("run", "p")
    wait_for((box.outside / "up").exists, "the run to start")
    logs = partial(box.scratch.glob, "*/stdout")
    wait_for(lambda: any(log.stat().st_size for log in logs()), "its words to reach the log")
    for pid in (client.pid, *(box.processes() if is_every_process else ())):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    client.communicate()
    wait_for(lambda: not box.processes(), "the run's processes to end")
    box.cli("gc")
    box.cli("check", "q", "--gap=0")
    box.cli("flush")
    (run,) = (key for key in box.records()[1:] if box.record(key)["end"] == "void")
    assert box.cli("get", f"{run}:ckpt").stdout == "work\n"
    assert box.cli("get", f"{run}:stdout").stdout == "going\n"
    assert list(box.record(run)["written"]) == ["ckpt"]
    assert not any(box.scratch.iterdir())
    assert not any((box.ledger / "spool/started").iterdir())
    box.assert_sound()


def test_a_daemon_keeps_it_too(box):
    box.declare(f"echo work > ckpt; {KILL_LEDGERD}", outputs=["ckpt"])
    box.cli("run", "p", code=-signal.SIGKILL)
    box.daemon()
    wait_for(lambda: "void" in box.git("log", "--format=%s"), "the daemon to commit the run")
    assert box.cli("get", f"{box.records()[-1]}:ckpt").stdout == "work\n"


def test_what_a_killed_run_wrote_is_held_back_if_it_had_a_secret(box):
    box.declare(f"echo $MY_TOKEN > ckpt; {KILL_LEDGERD}", outputs=["ckpt"], pass_env=["MY_TOKEN"])
    box.cli("run", "p", env={"MY_TOKEN": "dummy-value"}, code=-signal.SIGKILL)
    wait_for(lambda: not box.processes(), "the run's processes to end")
    box.cli("flush")
    assert box.record(box.records()[-1])["conditions"][SECRET_IN]["ckpt"] == "MY_TOKEN"


def test_it_is_given_time_to_write_one(box):
    run, _ = stopped(box, "trap 'sleep 1.5; echo saved > ckpt; exit' TERM", outputs=["ckpt"])
    assert box.cli("get", f"{run}:ckpt").stdout == "saved\n"


def test_a_second_signal_ends_that_time(box):
    box.declare(
        f"trap 'touch {box.outside}/told' TERM; touch {box.outside}/up; while :; do sleep .1; done"
    )
    client = box.start("run", "p")
    for mark in ("up", "told"):
        wait_for((box.outside / mark).exists, f"the run to be {mark}")
        client.terminate()
    assert "void: stopped" in "".join(client.communicate(timeout=60))


@pytest.mark.parametrize(
    ("ending", "keys"),
    [("exit 3", {}), ("kill -SEGV $$", {}), ("sleep 600", {"timeout": 0.5}), (":", {})],
)
def test_a_failed_run_keeps_what_it_wrote_of_each_output(box, ending, keys):
    outputs = {"absent": "never", "folder": "d", "list": ["a.1", "a.2"], "one": "e*.pt"}
    script = "mkdir d; mkfifo d/pipe; echo 0 > d/x; echo 1 > a.1; echo 2 > e1.pt; echo 3 > e2.pt"
    box.declare(f"{script}; {ending}", outputs=outputs, **keys)
    run = box.run(code=1)
    got = [
        box.cli("get", f"{run['id']}:{name}").stdout for name in ("d/x", "a.1", "e1.pt", "e2.pt")
    ]
    assert (got, "absent" in run["written"]) == (["0\n", "1\n", "2\n", "3\n"], False)
    box.assert_sound()


def test_but_not_what_it_is_told_not_to_keep(box):
    box.declare("echo large > out; exit 1", outputs={"out": {"path": "out", "keep": False}})
    assert box.run(code=1)["written"] == {}


def test_a_stopped_run_of_another_commit_keeps_it_too(box):
    box.declare(f"echo work > ckpt; touch {box.outside}/up; sleep 600", outputs=["ckpt"])
    commit(box)
    client = box.start("run", "p", "--rev", "HEAD")
    wait_for((box.outside / "up").exists, "the run to start")
    client.terminate()
    client.communicate(timeout=60)
    assert box.cli("get", f"{box.records()[-1]}:ckpt").stdout == "work\n"
