"""Each test ends with verify, git fsck --strict, and every printed ID in the ledger once."""

import glob
import json
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from box import CRASH, LEDGERD, need, wait_for


@pytest.fixture
def first(box):
    box.declare("echo hello")
    return box.run()["id"]


def printed_by(clients):
    answers = [json.loads(client.communicate()[0]) for client in clients]
    assert [client.returncode for client in clients] == [0] * len(clients), answers
    return [run["id"] for answer in answers for run in answer["runs"]]


def test_sigkill_at_random_moments_under_load(box, first, request):
    dice, printed, kills = random.Random(1), [first], request.config.getoption("--kills")
    for _ in range(kills):
        box.cli("submit", "p", "-n", "3")
        daemon = box.daemon()
        clients = [box.start("run", "p", "-n", "8", "--json") for _ in range(2)]
        for _ in range(dice.randint(1, 6)):
            printed += box.spool_copies(first, dice.choice([1, 3, 20]))
            time.sleep(dice.random() * 0.3)
        daemon.kill()
        daemon.wait()
        printed += printed_by(clients)
    box.daemon()
    backlog = box.ledger / "queue/open"
    wait_for(lambda: not any(backlog.glob("*.json")), "the backlog of jobs", 60 + 5 * kills)
    jobs = box.ended_jobs()
    assert {(job["state"], len(job["runs"])) for job in jobs} == {("done", 3)}
    box.drained()
    box.stop_daemons()
    assert box.json("status")["parked"] == []
    complete = box.git("log", "--format=%s").count(": outcome ")
    assert complete == len(printed) + 3 * kills
    box.assert_sound([*printed, *re.findall(r"\(([0-9a-f]{64})\)", box.log())])


@pytest.mark.parametrize("size", [1, 8], ids=["loose", "pack"])
def test_sigkill_at_each_step_between_spool_and_ref(box, first, size):
    printed, ready = [first], box.ledger / "spool/ready"
    for step in range(1, 100):
        printed += box.spool_copies(first, size)
        daemon = box.daemon(program=[*CRASH, str(step)], wait=False)
        wait_for(lambda d=daemon: d.poll() is not None or not os.listdir(ready), "a crash or not")
        if daemon.poll() is None:
            break
        box.cli("flush")
    assert step > 4
    daemon.kill()
    daemon.wait()
    assert box.kinds() == ["run"] * len(printed)
    box.assert_sound(printed)


def test_stale_lock_files(box, first):
    box.daemon().kill()
    for name in ("refs/heads/main.lock", "config.lock", "HEAD.lock", "packed-refs.lock"):
        (box.ledger / name).touch()
    (box.ledger / "daemon.lock").write_text("left by a crash")
    box.daemon()
    printed = [first, box.run()["id"]]
    box.drained()
    box.assert_sound(printed)


def test_the_daemon_voids_a_killed_run(box):
    box.declare(f"sleep 600 & touch {box.outside}/started; wait")
    daemon, client = box.daemon(), box.start("run", "p")
    wait_for((box.outside / "started").exists, "the run to start")
    client.kill()
    client.communicate()
    wait_for(lambda: "void (ledgerd was killed" in box.git("log", "--format=%s"), "a void run")
    wait_for(lambda: box.processes() == [daemon.pid], "the run's processes to end")
    box.assert_sound()


def test_sixteen_clients_at_once(box, first):
    box.daemon()
    clients = [box.start("run", "p", "-n", "4", "--json") for _ in range(12)]
    clients += [box.start("certify", "p", "--again", "--gap=0", "--json") for _ in range(4)]
    printed = printed_by(clients)
    box.drained()
    assert sorted(box.kinds()) == ["row", *["run"] * 57]
    box.assert_sound(printed)


def test_a_flood_of_files_overflows_inotify_and_leaves_the_daemon_small(box, first, request):
    number = request.config.getoption("--spooled")
    metrics = box.outside / "metrics"
    daemon = box.daemon("--metrics-file", str(metrics))
    daemon.send_signal(signal.SIGSTOP)
    printed = box.spool_copies(first, number)
    # As many more events as it takes to overflow this machine's queue.
    for _ in range(
        int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 - number + 100
    ):
        box.write(box.ledger / "spool/ready/.more", "").unlink()
    daemon.send_signal(signal.SIGCONT)
    wait_for(lambda: f"ledgerd_committed_total {number}" in metrics.read_text(), "every file", 900)
    assert "ledgerd_event_overflows_total 0" not in metrics.read_text()
    resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())
    assert int(resident[1]) < 80_000
    box.stop_daemons()
    assert box.json("verify")["commits"] == number + 2
    box.git("fsck", "--strict")
    records = box.git("log", "--format=%(trailers:key=Record,valueonly)").split()
    assert sorted(records[:-2]) == sorted(printed)


def test_a_full_disk_that_frees_up(box, first):
    need("unshare", "nsenter", "mount")
    mount = "cp -r .ledger seed; mount -t tmpfs -o size=3m tmpfs .ledger; cp -r seed/. .ledger"
    if os.geteuid() or box.sh("unshare", "-m", "true", code=None).returncode:
        pytest.skip("this account cannot make a mount namespace")
    daemon = box.daemon(program=["unshare", "-m", "sh", "-ec", f'{mount}; exec "$@"', "-", LEDGERD])
    outer, box.ledger = box.ledger, Path(f"/proc/{daemon.pid}/root{box.ledger}")

    def inside(*words, **options):
        return box.sh("nsenter", "-m", f"-t{daemon.pid}", f"--wdns={box.path}", *words, **options)

    daemon.send_signal(signal.SIGSTOP)
    printed = [first, *box.spool_copies(first, 30)]
    inside(LEDGERD, "submit", "p", "-n", "2")
    inside("sh", "-c", "cat /dev/zero > .ledger/filler", code=1)
    daemon.send_signal(signal.SIGCONT)
    wait_for(lambda: "waits: the disk is full" in box.log(), "the job to be put off")
    status = json.loads(inside(LEDGERD, "status", "--json").stdout)
    assert (status["spooled"], "No space left" in status["daemon"]["trouble"]) == (30, True)
    assert "No space left" in inside(LEDGERD, "run", "p", code=2).stderr

    (box.ledger / "filler").unlink()
    wait_for(lambda: "job 1 done" in box.log(), "the job")
    box.drained()
    assert json.loads(inside(LEDGERD, "status", "--json").stdout)["daemon"]["trouble"] is None
    inside("cp", "-r", ".ledger", "after")
    box.stop_daemons()
    outer.rename(box.path / "before")
    box.ledger = (box.path / "after").rename(outer)
    assert box.kinds() == ["run"] * 33
    box.assert_sound(printed)


def test_a_clock_set_back(box):
    if not (library := glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")):
        pytest.skip("libfaketime is not installed")
    clock = box.write("../outside/clock", "+0\n")
    # libfaketime 0.9.10 makes the call behind Python's time.sleep fail.
    nap = "import select, time; time.sleep = lambda s: select.select([], [], [], s) and None"
    box.env |= {
        "PYTHONPATH": str(box.write("../outside/sitecustomize.py", nap).parent),
        "LD_PRELOAD": library[0],
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    box.declare("echo hello", reverify="1h")
    box.daemon()
    made = box.certify()
    box.cli("submit", "p")
    box.ended_jobs()

    box.write("../outside/earlier", "-400d\n").rename(clock)
    box.cli("submit", "p")
    printed = [made["row"], box.run()["id"], box.certify("p", "--again")["runs"][1]["id"]]
    assert box.record(printed[2])["at"] < box.record(printed[0])["at"]
    jobs = box.ended_jobs()
    assert {job["state"] for job in jobs} == {"done"}
    assert sum(bool(job["reverifies"]) for job in jobs) <= 1
    box.drained()
    assert box.standings() == ["certified"]
    box.assert_sound([*printed, *(run for job in jobs for run in job["runs"])])


def test_corrupt_and_foreign_files_are_parked_with_a_reason(box, first):
    box.daemon()
    ready = box.ledger / "spool/ready"
    (ready / "0-junk.toml").write_bytes(os.urandom(100))
    (ready / "0-folder").mkdir()
    (ready / "0-link").symlink_to("/etc/passwd")
    subprocess.run(["mkfifo", ready / "0-fifo"], check=True)
    printed = [first, *box.spool_copies(first, 3), box.run()["id"]]
    box.drained()
    status = wait_for(lambda: (s := box.json("status"))["last_error"] and s, "the error")
    assert len(status["parked"]) == 4
    assert all(Path(f"{path}.why").read_text().startswith("not a run") for path in status["parked"])
    assert "parked" in status["last_error"]["message"]
    box.assert_sound(printed)
