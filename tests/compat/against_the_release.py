"""This ledgerd beside the first release. `make released` installs that, and runs these."""

from box import PROJECT

OLD = str(PROJECT / ".venv/release/bin/ledgerd")


def in_git(box):
    box.git("init", "--quiet", cwd=box.path)
    box.git("add", "ledgerd.toml", cwd=box.path)
    box.git("-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "x", cwd=box.path)


def test_its_ledger_spool_and_queue_open_here_and_outlive_an_upgrade(empty):
    empty.declare("echo $$; echo {n}", masks={"/0": "the process ID"})
    empty.sh(OLD, "init", "--name", "alice")
    empty.sh(OLD, "certify", "p", "n=1", "--gap=0")
    empty.sh(OLD, "submit", "p", "n=2", "-n", "2", "--certify", "--gap=0")
    spooled = empty.spool_copies(empty.records()[1], 1)
    empty.cli("policy", "set", "format=2")
    empty.daemon()
    assert [job["state"] for job in empty.ended_jobs()] == ["done"]
    assert empty.certify("p", "n=1")["new_runs"] == 0
    assert empty.standings() == ["certified", "certified"]
    empty.assert_sound(spooled)


def test_its_hub_takes_and_it_reads_all_that_is_written_in_format_1(empty):
    empty.declare("mkdir d; echo $$ > d/a; echo b > d/b", outputs=["d"])
    in_git(empty)
    empty.cli("init", "--name", "alice", "--format", "1")
    empty.sh(OLD, "hub", hub := empty.top / "hub.git")
    empty.certify(code=1)
    empty.declare("mkdir d; echo $$ > d/a; echo b > d/b", outputs=["d"], masks={"/a": "noise"})
    row = empty.certify()["row"]
    empty.cli("policy", "set", "min_processes=3")
    assert empty.sync(hub)["pending"] == 0
    empty.sh(OLD, "verify", "--deep")
    assert row[:12] in empty.sh(OLD, "status", "p").stdout


def test_on_format_2_it_says_to_upgrade(empty):
    empty.declare("echo hello")
    empty.cli("init", "--name", "alice", "--format", "1")
    empty.sh(OLD, "hub", hub := empty.top / "hub.git")
    empty.sync(hub)
    empty.cli("policy", "set", "format=2")
    empty.run()
    for words in (["status"], ["verify"], ["run", "p"]):
        assert "upgrade" in empty.sh(OLD, *words, code=2).text.lower()
    assert "Upgrade ledgerd" in empty.cli("sync", code=2).text


def test_it_reads_the_many_small_files_that_are_kept_in_format_1(empty):
    empty.declare("mkdir d; for n in $(seq 300); do echo $n > d/$n; done", outputs=["d"])
    empty.cli("init", "--name", "alice", "--format", "1")
    assert empty.sh(OLD, "get", f"{empty.run()['id']}:d/7").stdout == "7\n"


def test_a_team_upgrades_and_a_host_that_was_missed_loses_no_dissent(empty):
    late, hub = empty.another("bob"), empty.top / "hub.git"
    for host in (empty, late):
        host.declare(empty.steer("same"))
    empty.sh(OLD, "init", "--name", "alice")
    empty.sh(OLD, "certify", "p", "--gap=0")
    empty.sh(OLD, "hub", hub)
    empty.sh(OLD, "sync", hub)
    late.sh(OLD, "clone", hub, "--name", "bob")
    empty.sh(OLD, "signer", "add", "bob", f"{late.key}.pub")
    for host in (empty, late):
        host.sh(OLD, "sync")

    empty.cli("hooks", "install", cwd=hub)
    empty.cli("policy", "set", "format=2")
    assert empty.sync()["pending"] == 0
    empty.steer("other")
    late.sh(OLD, "run", "p", code=None)
    assert "Upgrade ledgerd" in late.sh(OLD, "sync", code=2).text
    assert late.sync(code=None)["pushed"] == 1
    empty.sync(code=None)
    assert empty.standings() == ["contested"]
