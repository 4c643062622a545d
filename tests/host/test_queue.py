import os
import signal
from pathlib import Path

import pytest
from box import KILL_LEDGERD, wait_for

from ledgerd.host import state_files
from ledgerd.host.home import Home
from ledgerd.host.queue import Queue


def gated(box):
    """Each run notes that it has started, then waits until `go` exists."""
    started, go = box.outside / "started", box.outside / "go"
    started.touch()
    box.declare(
        f"echo {{tag}} >> {started}; until [ -e {go} ]; do sleep 0.02; done; echo hello",
        params={"tag": "x"},
    )
    return lambda: started.read_text().split(), go


def test_a_job_waits_for_a_daemon_and_then_certifies(box):
    box.declare("echo hello")
    assert (
        "no daemon is up"
        in box.cli("submit", "p", "-n3", "--certify", "--gap=0", "--fact=a=b").stdout
    )
    assert box.kinds() == []
    assert box.json("status")["queue"]["queued"] == 1
    box.daemon()
    (job,) = box.ended_jobs()
    assert (job["state"], len(job["runs"])) == ("done", 3)
    assert box.record(job["row"])["evidence"] == job["runs"]
    assert box.record(job["row"])["facts"] == {"a": "b"}
    assert "3/3" in box.cli("queue").stdout
    box.assert_sound(job["runs"])


@pytest.mark.parametrize(("words", "limit"), [([], 1), (["--jobs", "2"], 2)])
def test_jobs_run_in_order_and_only_so_many_at_once(box, words, limit):
    started, go = gated(box)
    box.daemon(*words)
    for tag in "abcd":
        box.cli("submit", "p", f"tag={tag}")
    wait_for(lambda: len(started()) >= limit, "the first jobs")
    assert [job["state"] for job in box.jobs()] == ["running"] * limit + ["queued"] * (4 - limit)
    assert sorted(started()) == list("ab"[:limit])
    go.touch()
    assert {job["state"] for job in box.ended_jobs()} == {"done"}


def test_cancelling_voids_a_running_job_and_drops_a_waiting_one(box):
    started, go = gated(box)
    box.daemon()
    numbers = [str(box.json("submit", "p", f"tag={tag}")["job"]) for tag in "abc"]
    wait_for(started, "the first job")
    box.cli("queue", "cancel", numbers[1], numbers[0])
    wait_for(lambda: "c" in started(), "the last job")
    go.touch()
    assert [job["state"] for job in box.ended_jobs()] == ["cancelled", "cancelled", "done"]
    assert started() == ["a", "c"]
    box.drained()
    assert "tag=a via fresh: void" in box.git("log", "--format=%s")
    box.cli("queue", "cancel", numbers[2], code=1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_goes_on_after_a_restart_with_just_the_runs_that_are_left(box, number):
    tally = box.outside / "tally"
    box.declare(f"echo x >> {tally}; [ $(wc -l < {tally}) != 2 ] || sleep 600; echo hello")
    box.cli("submit", "p", "-n", "3", "--certify", "--gap=0")
    daemon = box.daemon()
    wait_for(lambda: tally.exists() and len(tally.read_text()) == 4, "the second run")
    daemon.send_signal(number)
    assert daemon.wait() == (0 if number == signal.SIGTERM else -number)
    wait_for(lambda: not box.processes(), "every child to end")
    assert box.jobs()[0]["state"] == "queued"
    box.daemon()
    (job,) = box.ended_jobs()
    assert box.record(job["row"])["evidence"] == job["runs"]
    assert box.kinds() == ["run"] * 4 + ["row"]
    box.assert_sound(job["runs"])


def test_a_job_whose_worker_keeps_dying_fails_and_blocks_no_other(box):
    box.declare(KILL_LEDGERD, name="deadly")
    box.declare("echo hello")
    box.cli("submit", "deadly")
    box.cli("submit", "p")
    box.daemon()
    assert [job["state"] for job in box.ended_jobs()] == ["failed", "done"]
    assert "status -9" in box.json("status")["last_error"]["message"]


@pytest.mark.parametrize(("run", "words"), [("exit 3", "exit 3"), ("echo $$", "refused (dissent)")])
def test_a_failed_job_says_why(box, run, words):
    box.declare(run)
    box.daemon()
    box.cli("submit", "p", "--certify", "--gap=0")
    (job,) = box.ended_jobs()
    assert (job["state"], job["row"]) == ("failed", None)
    assert words in job["message"]
    wait_for(lambda: "last error" in box.cli("status").stdout, "the error to show")


def test_a_job_gets_its_submitters_folder_path_and_secrets(box):
    box.write("sub/in.txt", "data\n")
    box.write("../outside/tool", '#!/bin/sh\ncat "$1"; echo "$TOKEN" "$OTHER" | sha256sum', 0o755)
    box.declare(["tool", "{f}"], inputs=["{f}"], pass_env=["TOKEN", "OTHER"])
    env = {"TOKEN": "s3cret", "PATH": f"{box.env['PATH']}:{box.outside}"}
    direct = box.run("p", "f=in.txt", cwd=box.path / "sub", env=env)
    box.cli("submit", "p", "f=in.txt", cwd=box.path / "sub", env=env)

    def holders(top):
        return [p for p in top.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]

    assert holders(box.ledger) == []
    assert [path.stat().st_mode & 0o777 for path in holders(box.top)] == [0o600]
    box.daemon(env={"TOKEN": "the daemon's", "OTHER": "the daemon's"})
    (job,) = box.ended_jobs()
    assert box.json("show", job["runs"][0])["outcome"] == direct["outcome"]
    assert holders(Path(box.env["HOME"])) == []


def test_a_damaged_job_or_another_accounts_is_not_run(box):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    started, go = gated(box)
    go.touch()
    for tag in "abc":
        box.cli("submit", "p", f"tag={tag}")
    damaged, foreign, _ = sorted((box.ledger / "queue/open").iterdir())
    damaged.write_text("{")
    os.chown(foreign, 12345, 12345)
    box.daemon()
    assert box.ended_jobs()[-1]["state"] == "done"
    assert started() == ["c"]
    assert "another account" in box.log()


def test_a_job_that_ends_while_the_queue_is_read_is_still_listed(box, monkeypatch):
    box.declare("echo hello")
    box.cli("submit", "p")
    load, once = state_files.load, iter([True])

    def end_it_first(*arguments):
        if next(once, False):
            box.cli("queue", "cancel", "1")
        return load(*arguments)

    monkeypatch.setattr(state_files, "load", end_it_first)
    assert [job.state for job in Queue(Home(box.ledger)).jobs()] == ["cancelled"]
