"""The daemon as a committer."""

import os
import re
import socket
import sys
import urllib.request
from contextlib import ExitStack
from shutil import which

import pytest
from box import LEDGERD, need, wait_for
from forge import Clone
from prometheus_client.parser import text_string_to_metric_families

from ledgerd.system import disk


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.mark.parametrize("words", [[], ["--poll"]])
def test_it_commits_what_was_there_and_what_arrives(box, words):
    box.declare("echo hello")
    early = box.spool_copies(box.run()["id"], 3)
    daemon = box.daemon(*words)
    run = box.run()
    assert box.json("show", run["id"])["end"] == "complete"
    status = wait_for(lambda: (s := box.json("status"))["daemon"]["committed"] == 4 and s, "4")
    assert (status["daemon"]["pid"], status["spooled"]) == (daemon.pid, 0)
    assert f"daemon: pid {daemon.pid} " in box.cli("status").stdout
    box.stop_daemons()
    assert not box.processes()
    assert "daemon: not running; queue: empty; spool: 0 runs" in box.cli("status").stdout
    box.assert_sound([*early, run["id"]])


def test_run_imports_neither_git_nor_a_key_when_a_daemon_is_up(box):
    box.declare("echo hello")

    def imported():
        return box.sh(sys.executable, "-X", "importtime", "-m", "ledgerd", "run", "p").stderr

    assert "ledgerd.repo.writer" in imported()
    box.daemon()
    assert not re.search("ledgerd.repo.writer|watchdog|rich", imported())


def test_a_second_daemon_says_who_holds_the_lock(box):
    first = box.daemon()
    assert f"pid {first.pid} on {socket.gethostname()}" in box.cli("daemon", code=2).stderr
    assert box.json("status")["daemon"]["pid"] == first.pid


def test_every_command_works_beside_it(box):
    box.daemon()
    box.declare(box.steer("a\nb\n"))
    row = box.certify()["row"]
    assert box.json("check", "p", "--gap=0")["repeats"]
    box.declare(box.steer("a\nc\n"), masks={"/1": "noise"})
    dissent = box.run()["id"]
    wait_for(lambda: box.standings() == ["contested"], "the daemon to rejudge the run")
    box.cli("set-aside", dissent, "--why", "x")
    assert box.json("status", row)["rows"][0]["standing"] == "certified"
    box.assert_sound([row, dissent])


def test_runs_wait_while_the_ledger_is_broken(box):
    box.declare("echo hello")
    first = box.run()["id"]
    box.daemon()
    clone = Clone(box)
    clone.commit("nothing")
    clone.force_past_the_hook()
    (run,) = box.spool_copies(first, 1)
    wait_for(lambda: "committing the spool failed" in box.log(), "the daemon to notice")
    assert box.json("run", "p", code=1)["refusal"]["rule"] == "append-only"
    box.git("update-ref", "refs/heads/main", "main~1")
    box.drained()
    assert box.log().count("committing the spool failed") == 1
    assert "append-only" in box.json("status")["last_error"]["message"]
    box.assert_sound([run])


def test_it_repacks_by_itself(box):
    box.declare("echo hello")
    made = [run["id"] for run in box.json("run", "p", "-n130", env={"SLURM_JOB_ID": "1"})["runs"]]

    def loose():
        return int(box.git("count-objects").split()[0])

    assert loose() > 1000
    box.daemon()
    made += [run["id"] for run in box.json("run", "p", "-n", "20")["runs"]]
    wait_for(lambda: "repacked" in box.log(), "a repack")
    box.drained()
    assert loose() < 200
    box.assert_sound(made)


def test_a_repack_that_fails_is_reported_once_and_tried_again(box):
    blobs = "".join(f"{box.write(f'../outside/{n}', str(n))}\n" for n in range(1100))
    box.git("hash-object", "-w", "--stdin-paths", input=blobs)
    full = box.write("../outside/full", "")
    fail = f'case "$*" in *" repack "*) if [ -e {full} ]; then echo no room >&2; exit 1; fi; esac'
    git = box.write("../outside/bin/git", f'#!/bin/sh\n{fail}\nexec {which("git")} "$@"\n', 0o755)
    box.daemon(env={"PATH": f"{git.parent}:{box.env['PATH']}"})
    wait_for(lambda: "repack failed: no room" in box.log(), "the failure to be logged")
    full.unlink()
    wait_for(lambda: "repacking works again" in box.log(), "another try")
    assert box.log().count("repack failed") == 1
    assert box.git("count-objects").startswith("0 objects")


def test_metrics_go_to_a_file_and_to_loopback(box):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--metrics-port" in box.cli("daemon", "--metrics-port", str(port), code=2).stderr
    file = box.outside / "ledgerd.prom"
    box.daemon("--metrics-file", str(file), "--metrics-port", str(port))
    box.declare(box.steer("one"))
    box.run("p", "-n", "2")
    box.drained()
    box.certify()

    def served():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/metrics") as answer:
            return samples(answer.read().decode())

    wait_for(lambda: served().get(("ledgerd_rows", "certified")) == 1, "the row to be counted")
    assert served()["ledgerd_committed_total",] == 2
    with open("/proc/net/tcp") as table:
        assert re.findall(rf"(\w+):{port:04X} \S+ 0A", table.read()) == ["0100007F"]
    box.stop_daemons()
    last = samples(file.read_text())
    assert (last["ledgerd_up",], last["ledgerd_committed_total",]) == (0, 2)


def test_two_ledgers_that_share_a_metrics_folder_are_told_apart(box):
    (other := box.another("bob")).init()
    files = {host: box.outside / f"{host.name}.prom" for host in (box, other)}
    for host, file in files.items():
        host.daemon("--metrics-file", str(file))
    for host, file in files.items():
        wanted = ("ledgerd_up", str(host.ledger))
        wait_for(lambda w=wanted, f=file: w in samples(f.read_text()), "the label")


def test_it_opens_no_socket_unless_asked(box):
    folder = f"/proc/{box.daemon().pid}/fd"
    links = [os.path.realpath(f"{folder}/{name}") for name in os.listdir(folder)]
    assert any("inotify" in link for link in links)
    assert not any("socket" in link for link in links)


def test_it_polls_when_inotify_is_used_up(box):
    need("unshare")
    limit = "echo 0 > /proc/sys/user/max_inotify_instances"
    if box.sh("unshare", "-r", "sh", "-c", limit, code=None).returncode:
        pytest.skip("this account cannot make a user namespace")
    box.declare("echo hello")
    box.daemon(program=["unshare", "-r", "sh", "-ec", f'{limit}; exec "$@"', "-", LEDGERD])
    assert "ready: polling" in box.log()
    run = box.run()["id"]
    box.drained()
    box.assert_sound([run])


@pytest.mark.parametrize("who", ["itself", "a daemon", "a daemon that must wait"])
def test_run_exits_1_if_it_dissents_whoever_commits_it(box, who):
    masks = {"/1": "a process ID"}
    box.declare(command := box.steer("one\n") + "; echo $$", masks=masks)
    row = box.certify()["row"]
    with ExitStack() as stack:
        if who != "itself":
            box.daemon()
        if who == "a daemon that must wait":
            stack.enter_context(disk.locked(box.ledger / "writer.lock"))
        for other_masks in ({}, {"/2": "nothing"}):
            box.declare(command, masks=masks | other_masks)
            for text, contests in (("one\n", []), ("two\n", [row])):
                box.steer(text)
                assert box.json("run", "p", code=len(contests))["contests"] == contests
