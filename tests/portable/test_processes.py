"""Runs, captures and the daemon, with kills of each."""

import sys
import time

import psutil
import pytest
from hosts import IS_WINDOWS, LEDGERD, is_running, wait_for


def test_a_timeout_ends_every_process(host):
    program, child = host.sleeper()
    host.declare(program, timeout=4)
    assert "timed out" in host.cli("run", "p", code=None)
    assert not is_running(child())


def test_what_a_run_leaves_is_ended_and_told(host):
    program, child = host.sleeper("print(1); sys.exit()")
    host.declare(program)
    assert "left processes running" in host.cli("run", "p")
    assert not is_running(child())


def test_a_crash_is_shown_by_its_name(host):
    crash = (
        "ctypes.windll.kernel32.ExitProcess(-0x3FFFFFFB)" if IS_WINDOWS else "ctypes.string_at(0)"
    )
    host.declare(f"import ctypes; {crash}")
    (run,) = host.json("run", "p", code=None)["runs"]
    assert run["cause"] == f"killed by {'ACCESS_VIOLATION' if IS_WINDOWS else 'SIGSEGV'}"


def test_a_run_whose_ledgerd_is_killed_ends_and_is_recorded(host):
    program, child = host.sleeper("open('out', 'w').write('half')")
    host.declare(program, outputs={"o": "out"})
    running = host.start(*LEDGERD, "run", "p")
    pid = child()
    host.cli("flush")
    assert "0 runs recorded" in host.cli("status"), "a run that is alive is left alone"
    running.kill()
    wait_for(lambda: not is_running(pid), "the run to end")
    host.cli("flush")
    assert "1 run recorded" in host.cli("status")
    host.cli("verify")


def test_the_daemon_works_its_queue_and_outlives_a_kill(host):
    gate = host.top / "go"
    program, child = host.sleeper()
    host.declare(
        f"import os\nif os.path.exists({str(gate)!r}): print(1); raise SystemExit\n{program}"
    )
    host.cli("submit", "p", "--certify", "--gap", "0")
    first = host.start(*LEDGERD, "daemon")
    pid = child()
    assert "another daemon" in host.cli("daemon", code=2)
    first.kill()
    wait_for(lambda: not is_running(pid), "the job's run to end")
    gate.touch()
    second = host.start(*LEDGERD, "daemon")
    wait_for(lambda: host.json("queue")["jobs"][0]["state"] not in ("queued", "running"), "the job")
    assert "certified, as row" in host.json("queue")["jobs"][0]["message"]
    host.cli("run", "p")
    wait_for(lambda: "4 runs recorded" in host.cli("status"), "the daemon to commit")
    helpers = psutil.Process(second.pid).children(recursive=True)
    second.kill()
    wait_for(lambda: not any(is_running(one.pid) for one in helpers), "its children to end")
    host.cli("verify", "--deep")


def test_runs_at_once_take_turns_in_a_fixed_folder(host):
    host.declare("import os, time; time.sleep(0.5); print(os.getcwd())", workdir="fixed")
    every = [host.start(*LEDGERD, "run", "p") for _ in range(3)]
    assert [one.wait(300) for one in every] == [0, 0, 0]
    assert "3 processes" in host.cli("certify", "p", "--gap", "0")


@pytest.fixture
def by_hand(host):
    program = "import sys, time\nf = open('saves/out.sav', 'w'); f.write('x'); f.flush()\n"
    program += "print(flush=True); sys.stdin.read(); f.close(); time.sleep(0.5)"
    host.game = f"{host.top.name}.py"  # No other test's process has this name.
    host.write(host.game, program)
    host.declare("", run=None, inputs=None, steps=["End Turn"], outputs={"o": "out.sav"})
    (host.path / "saves").mkdir()
    return host


def test_a_capture_waits_for_the_writer_and_knows_its_process(by_hand):
    for _ in range(2):
        by_hand.cli("begin", "p", "--watch", "saves", "--process", by_hand.game)
        time.sleep(1.1 * (sys.platform == "linux"))  # There psutil knows a start to a second.
        game = by_hand.start(sys.executable, by_hand.game)
        game.stdout.readline()
        assert "open for writing" in by_hand.cli("end", "--wait", "0.1", code=2)
        game.communicate()
        assert f"observed: process {game.pid}" in by_hand.cli("end")
    assert "2 processes" in by_hand.cli("certify", "p")


def test_a_program_that_was_running_before_is_no_evidence(by_hand):
    by_hand.write(
        by_hand.game, "print(flush=True); input()\nopen('saves/out.sav', 'w').close(); input()"
    )
    game = by_hand.start(sys.executable, by_hand.game)
    game.stdout.readline()
    by_hand.cli("begin", "p", "--watch", "saves", "--process", by_hand.game)
    game.stdin.write(b"\n")
    game.stdin.flush()
    wait_for((by_hand.path / "saves/out.sav").exists, "the save")
    assert "was running before `begin`" in by_hand.cli("end")
