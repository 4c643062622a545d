"""No run is lost, and none is committed twice."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest
from box import CRASH, KILL_LEDGERD, LEDGERD, need, wait_for
from forge import Clone

from ledgerd.host.home import Home
from ledgerd.records import codec, ids
from ledgerd.repo.writer import Writer
from ledgerd.system import disk


def ends(box):
    titles = box.git("log", "--reverse", "--format=%s", "--grep=^Kind: run").splitlines()
    return [title.split(": ")[1].split()[0] for title in titles]


def start_a_long_run(box):
    box.declare(f"sleep 600 & touch {box.outside}/started; wait")
    client = box.start("run", "p", "--json")
    wait_for((box.outside / "started").exists, "the run to start")
    return client


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_run_is_void(box, number):
    client = start_a_long_run(box)
    client.send_signal(number)
    (run,) = json.loads(client.communicate()[0])["runs"]
    assert (client.returncode, run["end"]) == (2, "void")
    assert ends(box) == ["void"]


def test_a_shutdown_that_signals_every_process_voids_the_run(box):
    client = start_a_long_run(box)
    for pid in sorted(box.processes(), key=lambda pid: pid != client.pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    client.communicate()
    assert ends(box) == ["void"]


def test_a_killed_run_takes_its_children_along_and_becomes_void(box):
    client = start_a_long_run(box)
    assert box.json("flush")["committed"] == 0
    client.kill()
    client.communicate()
    wait_for(lambda: not box.processes(), "the run's processes to end")
    assert box.json("status")["spooled"] == 1
    assert box.json("flush")["committed"] == 1
    assert not any(box.scratch.iterdir())
    assert ends(box) == ["void"]
    box.assert_sound()


def test_a_run_that_kills_ledgerd_as_it_starts_is_not_left_running(box):
    box.declare(f"setsid sleep 600 & {KILL_LEDGERD}; sleep 600")
    for _ in range(10):
        box.cli("run", "p", code=-signal.SIGKILL)
    wait_for(lambda: not box.processes(), "the runs' processes to end")
    box.cli("flush")
    assert ends(box) == ["void"] * 10


def test_another_hosts_run_is_left_alone_where_its_lock_would_not_show(box, monkeypatch):
    client = start_a_long_run(box)
    client.kill()
    client.communicate()
    (note,) = (box.ledger / "spool/started").glob("[!.]*")
    note = note.rename(note.with_name("otherhost" + note.suffix))
    monkeypatch.setattr(disk, "unsafe_mount_option", lambda _: "nolock")
    assert Home(box.ledger).spool.pending() == []
    os.utime(note, (0, 0))
    assert Home(box.ledger).spool.pending() == [note]


def test_processes_that_a_run_leaves_behind_are_killed(box):
    box.declare("sleep 600 & sleep 600 > /dev/null 2>&1 & echo hello")
    assert "were killed" in box.cli("run", "p").stderr
    wait_for(lambda: not box.processes(), "the run's processes to end")
    assert ends(box) == ["outcome"]
    assert "left processes behind" in box.cli("certify", "p").stdout


def test_a_stop_between_runs_still_answers(box):
    box.declare("echo hello")
    client = box.start("certify", "p", "-n", "2", "--gap", "600", "--json")
    assert client.stderr.readline().startswith("run ")
    client.terminate()
    assert "stopped" in json.loads(client.communicate()[0])["error"]["message"]
    assert (client.returncode, ends(box)) == (2, ["outcome"])


def test_status_withholds_its_yes_while_dissent_waits_in_the_spool(box):
    box.declare(box.steer("one"))
    row = box.certify()["row"]
    box.steer("two")
    with disk.locked(box.ledger / "writer.lock", os.O_RDWR):
        client = box.start("run", "p")
        wait_for(lambda: any((box.ledger / "spool/ready").iterdir()), "the run to end")
        client.kill()
        client.communicate()
    for words in (["status"], ["status", "p"], ["show", row]):
        assert box.json(*words, code=2)["spooled"] == 1
    box.cli("flush")
    assert box.standings() == ["contested"]


def test_a_crash_at_any_step_leaves_exactly_one_record_of_a_run_that_started(box):
    box.declare(f"echo x >> {box.outside}/ran; echo $$")
    (box.outside / "ran").touch()
    for step in range(1, 100):
        done = box.sh(*CRASH, str(step), "run", "p", code=None)
        box.cli("flush")
        assert len(ends(box)) == len((box.outside / "ran").read_text().split()), f"step {step}"
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL
    assert set(ends(box)) == {"void", "outcome"}
    status = box.json("status")
    assert (status["spooled"], status["parked"]) == (0, [])
    box.assert_sound()


def test_clients_at_once_lose_nothing_and_make_one_row(box):
    box.declare("echo hello")
    clients = [box.start("certify", "p", "--again", "--gap=0", "--json") for _ in range(6)]
    answers = [json.loads(client.communicate()[0]) for client in clients]
    assert len({answer["row"] for answer in answers} - {None}) == 1
    assert sorted(box.kinds()) == ["row", *["run"] * 12]
    log = box.git("log")
    assert all(f"Record: {run['id']}" in log for answer in answers for run in answer["runs"])
    box.assert_sound()


def test_a_push_that_lands_first_is_not_overwritten(box):
    box.declare("echo hello")
    run = box.record(box.run()["id"])
    clone = Clone(box)
    pushed = clone.add(run | {"nonce": "0" * 32})

    def build(batch):
        clone.push()
        return batch.add(codec.to_toml(run | {"nonce": "1" * 32}).encode())

    Writer(Home(box.ledger)).append(build)
    assert box.git("rev-parse", "main~1") == pushed
    assert box.kinds() == ["run"] * 3


def test_a_stale_ref_lock_does_not_block_for_good(box):
    box.declare("echo hello")
    lock = box.ledger / "refs/heads/main.lock"
    lock.touch()
    os.utime(lock, (0, 0))
    assert box.run()["end"] == "complete"
    assert not lock.exists()


def test_damaged_and_foreign_spool_files_are_parked_and_the_rest_go_on(box):
    box.declare("echo hello")
    box.run()
    ready = box.ledger / "spool/ready"
    (ready / "0-junk.toml").write_bytes(b"\xff junk")
    os.mkfifo(ready / "1-fifo")
    made = box.certify()
    assert made["row"]
    assert "0-junk.toml is parked" in made["warnings"][0]
    parked = box.json("status")["parked"]
    assert [os.path.basename(path) for path in parked] == ["0-junk.toml", "1-fifo"]
    assert "do not match" in (box.ledger / "spool/parked/0-junk.toml.why").read_text()


def test_dissent_that_cannot_leave_the_spool_blocks_a_row(box):
    box.declare(box.steer("other"))
    run = box.run()["id"]
    box.cli("set-aside", run, "--why", "only a model for the next")
    box.steer("hello")
    data = codec.to_toml(box.record(run) | {"signer": "bob"}).encode()
    (box.ledger / f"spool/ready/0-{ids.sha256(data)}.toml").write_bytes(data)
    (reason,) = box.certify(code=2)["why_not"]
    assert (reason["kind"], "needs the key of bob" in reason["message"]) == ("spool", True)
    assert box.json("flush", code=1)["pending"] == 1
    assert "row" not in box.kinds()


def on_a_small_disk(box, script):
    """Runs a script with `small` as a real 2 MiB file system, and copies its ledger out."""
    need("unshare", "mount")
    (box.path / "small").mkdir()
    mount = "mount -t tmpfs -o size=2m,nr_inodes=500 tmpfs small"
    if box.sh("unshare", "-rm", "sh", "-c", mount, code=None).returncode:
        pytest.skip("this account cannot make a mount namespace")
    setup = (
        f"{mount}; export LEDGERD_LEDGER=small/ledger; fill() {{ cat /dev/zero > small/f || :; }}"
    )
    done = box.sh("unshare", "-rm", "sh", "-ec", f"{setup}\n{script}\ncp -r small/ledger .ledger")
    assert "No space left" in done.stderr
    return done


def test_a_disk_that_fills_during_a_run_loses_nothing(empty):
    fill = "cd {root}/small; mkdir d; cat /dev/zero > d/f; seq -f d/%g 500 | xargs touch"
    empty.declare(f"({fill}) 2> /dev/null; echo hello")
    script = (
        "ledgerd init --name alice; ledgerd run p || echo exit $?; rm -r small/d; ledgerd flush"
    )
    done = on_a_small_disk(empty, script)
    assert "exit 2" in done.stdout
    assert "safe in the spool" in done.stderr
    assert ends(empty) == ["outcome"]
    empty.assert_sound()


def test_a_disk_that_is_full_stops_init_and_run_before_they_start(empty):
    empty.declare(f"touch {empty.outside}/ran")
    done = on_a_small_disk(
        empty,
        "fill; ledgerd init --name alice || echo exit $? $(ls small); rm small/f\n"
        "ledgerd init --name alice; fill; ledgerd run p || echo exit $?; ledgerd status",
    )
    assert "exit 2 f\n" in done.stdout
    assert "exit 2\n" in done.stdout
    assert not (empty.outside / "ran").exists()
    empty.assert_sound()


def test_stdout_that_cannot_be_saved_makes_the_run_void_and_not_short(empty):
    empty.declare("head -c 5000000 /dev/zero")
    script = "ledgerd init --name alice; LEDGERD_SCRATCH=small ledgerd run p >&2 || echo exit $?"
    assert "exit 2" in on_a_small_disk(empty, script).stdout
    assert ends(empty) == ["void"]


def test_a_closed_stdout_loses_no_run(box):
    box.declare("echo hello")
    reader, writer = os.pipe()
    os.close(reader)
    words = [LEDGERD, "run", "p", "-n", "3"]
    done = subprocess.run(words, cwd=box.path, env=box.env, stdout=writer, check=False)
    os.close(writer)
    assert (done.returncode, ends(box)) == (0, ["outcome"] * 3)
