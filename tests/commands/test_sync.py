"""Hosts that write at the same time end with one history, and lose nothing."""

import fcntl
import itertools
import shutil

import pytest
import tomli_w
from box import CRASH, wait_for
from forge import Clone, new_key
from servers import Sshd, https


def refusals(said):
    return [(one["kind"], one["rule"]) for one in said["refused"]]


def test_runs_of_two_hosts_make_one_row(lab):
    alice, bob = lab.alice, lab.bob
    made = [alice.run()["id"], bob.run()["id"]]
    assert bob.json("status")["hub"]["unpushed"] == 1
    assert alice.sync()["pushed"] == 1
    said = bob.sync()
    assert [said[key] for key in ("pushed", "fetched", "pending", "refused")] == [1, 1, 0, []]
    row = bob.certify()
    assert (len(row["runs"]), row["on_hub"]) == (0, False)
    assert "not on the hub yet" in bob.cli("status", "p").stdout
    bob.sync()
    assert bob.json("status")["rows"][0]["on_hub"] is True
    lab.assert_level([*made, row["row"]])
    assert set(alice.git("log", "--format=%G?").split()) == {"G"}


def test_a_row_that_meets_dissent_is_parked_and_the_runs_behind_it_land(lab):
    alice, bob = lab.alice, lab.bob
    bob.write("answer", "two")
    dissent = bob.run()["id"]
    bob.sync()
    done = alice.certify()
    alice.declare("echo other", "q")
    behind = alice.run("q")["id"]
    said = alice.sync(code=1)
    assert (said["pushed"], said["pending"], refusals(said)) == (3, 0, [("row", "dissent")])
    assert (said["refused"][0]["id"], said["refused"][0]["runs"]) == (done["row"], [dissent])
    why = alice.ledger / f"spool/parked/refused-{done['row']}.toml.why"
    assert dissent[:12] in why.read_text()
    assert alice.json("status", "p", code=1)["parked"] == [str(why).removesuffix(".why")]
    assert alice.sync()["refused"] == []
    lab.assert_level([dissent, behind, *(run["id"] for run in done["runs"])])
    assert done["row"] not in lab.records()
    assert not [text for text in alice.certify("q")["warnings"] if "parked" in text]


def test_two_hosts_that_certify_one_claim_end_with_one_row(lab):
    first, second = lab.alice.certify()["row"], lab.bob.certify()["row"]
    lab.alice.sync()
    said = lab.bob.sync()
    assert (said["refused"], said["duplicates"]) == ([], [{"id": second, "row": first}])
    (row,) = lab.bob.json("status")["rows"]
    assert (row["id"], row["processes"], row["later_processes"]) == (first, 2, 2)
    assert (lab.bob.ledger / f"invocations/{first}.json").exists()
    lab.assert_level()


def test_news_of_another_subject_changes_no_verdict(lab):
    alice = lab.alice
    row = alice.certify()["row"]
    alice.write("answer", "two")
    alice.cli("set-aside", alice.run()["id"], "--why", "bad RAM")
    before = alice.records()
    lab.bob.declare("echo other", "q")
    lab.bob.run("q")
    lab.bob.sync()
    assert alice.sync()["pushed"] == 5
    assert lab.records()[-5:] == before[-5:]
    assert alice.json("status", row)["rows"][0]["standing"] == "certified"


def test_sync_says_when_a_fetched_run_contests_a_row(lab):
    row = lab.alice.certify()["row"]
    lab.alice.sync()
    lab.bob.write("answer", "two")
    lab.bob.run()
    assert [(r["id"], r["standing"]) for r in lab.bob.sync()["rows"]] == [(row, "contested")]
    assert f"Contests: {row}" in lab.git("log", "-1")


def test_competing_policy_changes_never_undo_each_other(lab):
    alice, bob = lab.alice, lab.bob
    alice.cli("signer", "add", "bob", f"{bob.key}.pub", "--role", "admin", "--role", "run")
    alice.sync()
    bob.sync()
    alice.cli("policy", "set", "min_signers=2")
    bob.cli("policy", "set", "min_processes=3")
    bob.cli("policy", "set", "max_masked_percent=50")
    run = bob.run()["id"]
    alice.sync()
    said = bob.sync(code=1)
    assert refusals(said) == [("policy", "policy")] * 2
    assert "NOT made" in said["refused"][0]["next"]
    policy = bob.json("policy", "set", "min_processes=3")
    assert [policy[k] for k in ("min_signers", "min_processes", "max_masked_percent")] == [2, 3, 90]
    bob.sync()
    lab.assert_level([run])


def test_a_host_that_is_not_enrolled_keeps_its_runs(lab):
    carol = lab.join("carol")
    assert (carol.cloned["enrolled"], carol.cloned["root"]) == (False, lab.root)
    made = [run["id"] for run in carol.json("run", "p", "-n", "2")["runs"]]
    assert carol.cloned["enrol"] in carol.cli("certify", "p", code=2).stderr
    said = carol.sync(code=1)
    assert (said["pushed"], said["pending"]) == (0, 2)
    assert carol.cloned["enrol"] in said["held"][0]["why"]
    carol.write("answer", "two")
    assert carol.json("check", "p", "--gap", "0", code=2)["repeats"] is None
    assert lab.enrol(carol)["pushed"] == 4
    lab.assert_level(made, [carol])


def test_runs_land_if_the_admin_chose_another_name(lab):
    carol = lab.join("carol")
    run = carol.run()["id"]
    lab.alice.cli("signer", "add", "gpu-1", carol.cloned["public_key"])
    lab.alice.sync()
    record = carol.record(carol.sync()["renamed"][run])
    assert (record["signer"], record["grade"]) == ("gpu-1", "launched")
    assert record["extra"]["was"] == {"signer": "carol", "id": run}


def test_no_row_goes_ahead_of_a_run_that_needs_another_key(lab):
    alice, bob = lab.alice, lab.bob
    row = alice.certify()["row"]
    alice.write("answer", "two")
    dissent = alice.run("p", "--key", bob.key)["id"]
    bob.declare("echo other", "q")
    bob.run("q")
    bob.sync()
    said = alice.sync(code=1)
    assert (said["pushed"], {one["id"] for one in said["held"]}) == (2, {row, dissent})
    hub = alice.json("status")["hub"]
    assert (hub["unpushed"], hub["held"], alice.json("status")["spooled"]) == (0, [row], 1)
    assert alice.certify("p", "--no-run", code=2)["why_not"][0]["kind"] == "spool"
    said = alice.sync("--key", bob.key, code=1)
    assert (said["pushed"], said["pending"], refusals(said)) == (1, 0, [("row", "dissent")])
    lab.assert_level([dissent])


def test_a_revocation_that_needs_the_spare_key_holds_back_every_yes(lab):
    alice, bob, spare = lab.alice, lab.bob, new_key(lab.alice, "spare")
    alice.cli("signer", "add", "spare", f"{spare}.pub", "--role", "admin")
    alice.sync()
    row = bob.certify()["row"]
    bob.sync()
    alice.sync()
    alice.declare("echo other", "q")
    unsent = alice.certify("q")["row"]
    assert "--key" in alice.cli("signer", "revoke", "bob", "--key", spare).stdout
    bob.run()
    bob.sync()
    assert len(alice.sync(code=1)["held"]) == 2
    assert unsent not in lab.records()
    for words in (["status", row], ["certify", "p"], ["policy", "set", "min_signers=2"]):
        assert "revoke bob" in alice.cli(*words, code=2).text
    assert "NOT in force" in alice.json("signer", "list")["warnings"][0]
    assert alice.sync("--key", spare)["pushed"] == 2
    assert alice.standings() == ["unsupported", "certified"]


def test_a_row_waits_for_a_held_run_even_if_the_hub_has_not_moved(lab):
    alice, bob = lab.alice, lab.bob
    row = alice.certify()["row"]
    bob.write("answer", "two")
    record = bob.record(run := bob.run()["id"])
    alice.write(alice.ledger / f"spool/ready/0-{run}.toml", tomli_w.dumps(record))
    assert alice.sync(code=1)["pushed"] == 2
    assert row not in lab.records()


def test_a_key_that_is_away_keeps_no_fetched_dissent_from_counting(lab):
    alice, bob = lab.alice, lab.bob
    alice.certify()
    alice.sync()
    bob.sync()
    own = bob.run()["id"]
    alice.write("answer", "two")
    alice.run()
    alice.sync()
    away = bob.key.rename(bob.outside / "key")
    assert "cannot use key" in bob.sync(code=1)["held"][0]["why"]
    assert bob.standings() == ["contested"]
    away.rename(bob.key)
    bob.sync()
    lab.assert_level([own])


def test_a_sync_cut_short_after_its_fetch_leaves_no_yes(lab):
    alice, bob = lab.alice, lab.bob
    row = alice.certify()["row"]
    alice.sync()
    bob.sync()
    bob.write("answer", "two")
    bob.run()
    bob.sync()
    alice.git("fetch", lab.hub, "main:refs/ledgerd/hub")
    for words in (["status", "p"], ["certify", "p"], ["export", row]):
        alice.cli(*words, code=2)
    alice.sync()
    assert alice.standings() == ["contested"]


def test_another_hosts_copy_is_not_taken_for_a_hub(lab):
    lab.bob.run()
    assert "a hub of its own" in lab.alice.cli("sync", lab.bob.ledger, code=2).text
    assert "a hub of its own" in lab.alice.another("c").cli("clone", lab.bob.ledger, code=2).text
    assert (lab.alice.tip(), lab.alice.sync()["url"]) == (lab.tip(), str(lab.hub))


def test_a_sync_that_waited_its_turn_uses_the_new_address(lab):
    alice, moved = lab.alice, shutil.copytree(lab.hub, lab.hub.with_name("moved.git"))
    with (alice.ledger / "sync.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = alice.start("sync")
        assert "waiting for another sync" in waiting.stderr.readline()
        alice.git("config", "ledgerd.hub", moved)
    assert str(moved) in waiting.communicate()[0]
    assert alice.git("config", "ledgerd.hub") == str(moved)


def test_a_sync_that_is_killed_at_any_step_loses_nothing(lab):
    alice, bob = lab.alice, lab.bob
    bob.write("answer", "two")
    bob.run()
    bob.sync()
    done = alice.certify()
    made = [run["id"] for run in done["runs"]]
    folders = (alice.ledger, lab.hub, alice.top / "home")
    for folder in folders:
        shutil.copytree(folder, f"{folder}.saved")
    for step in itertools.count(1):
        if alice.sh(*CRASH, str(step), "sync", code=None).returncode != -9:
            break
        if step % 2:  # Every other step is the removal of a temporary file.
            assert alice.sync(code=None)["pending"] == 0
            assert (lab.records()[-2:], alice.tip()) == (made, lab.tip())
            assert (alice.ledger / f"spool/parked/refused-{done['row']}.toml").exists()
        for folder in folders:
            shutil.rmtree(folder)
            shutil.copytree(f"{folder}.saved", folder)
    assert step > 8


def outrun(lab, times):
    """Has bob's pushes land between each of alice's first fetches and her push."""
    counter = lab.alice.outside / "count"
    shim = lab.alice.write(
        lab.alice.outside / "git",
        f"""#!/bin/sh
        PATH=${{PATH#*:}}
        case " $* " in *" push "*)
            echo >> {counter}
            if [ $(wc -l < {counter}) -le {times} ]; then
                (cd {lab.bob.path}; ledgerd run p; ledgerd sync) > /dev/null
            fi
        esac
        exec git "$@"
        """,
        0o755,
    )
    return {"PATH": f"{shim.parent}:{lab.alice.env['PATH']}"}


def test_a_backlog_that_keeps_losing_the_race_goes_in_parts(lab):
    alice = lab.alice
    made = alice.spool_copies(alice.run()["id"], 130)
    said = alice.sync(env=outrun(lab, 2))
    assert [said[key] for key in ("pushed", "pending", "pushes", "batches")] == [131, 0, 4, 2]
    lab.assert_level(made, [alice])


def test_a_hub_that_stays_busy_is_no_verdict(lab):
    lab.alice.run()
    said = lab.alice.sync("--wait", "0", env=outrun(lab, 1), code=2)
    assert (said["pending"], "busy" in said["error"]["message"]) == (1, True)


def test_a_killed_push_does_not_block_the_hub(lab):
    for name in ("refs/heads/main.lock", "HEAD.lock"):
        lab.alice.sh("touch", "-d", "1 minute ago", lab.hub / name)
    lab.alice.sh("touch", lab.alice.ledger / "refs/ledgerd/fetched.lock")
    lab.alice.run()
    assert lab.alice.sync()["pushed"] == 1


@pytest.fixture
def sshd(lab):
    server = Sshd(lab.alice)
    for host in (lab.alice, lab.bob):
        host.env |= server.env
    server.start()
    yield server
    server.stop()


def test_over_ssh_with_a_week_offline(lab, sshd):
    url, bob = f"lab:{lab.hub}", lab.bob
    assert lab.alice.another("carol").json("clone", f"ssh://lab{lab.hub}")["tip"] == lab.tip()
    bob.sync(url)
    sshd.stop()
    made = [run["id"] for run in bob.certify()["runs"]]
    said = bob.sync(code=2)
    assert (said["pushed"], said["pending"]) == (0, 3)
    assert "Connection refused" in bob.cli("status").stdout
    # The hub moves on meanwhile, by a clock that is a week ahead.
    lab.alice.sh("faketime", "-f", "+7d", "ledgerd", "run", "p")
    lab.alice.sync()
    sshd.start()
    assert bob.sync()["pushed"] == 3
    assert bob.json("status")["hub"]["trouble"] is None
    lab.assert_level(made)
    forged = Clone(lab.alice, origin=lab.hub)
    forged.commit("by hand", sign="--no-gpg-sign")
    forged.assert_refused("signature", url, "main")


def test_an_unknown_host_key_is_not_trusted(lab, sshd):
    impostor = new_key(lab.alice, "impostor")
    lab.alice.write(lab.alice.top / "known", "lab " + impostor.with_suffix(".pub").read_text())
    assert "Host key verification failed" in lab.bob.cli("sync", f"lab:{lab.hub}", code=2).text
    assert lab.bob.sync()["url"] == str(lab.hub)


def test_over_https_and_no_password_is_shown(lab):
    with https(lab.alice) as (url, certificate):
        lab.bob.env["GIT_SSL_CAINFO"] = certificate
        run = lab.bob.run()["id"]
        said = lab.bob.cli("sync", f"{url}/hub.git").text + lab.bob.cli("status").text
    said += lab.bob.cli("sync", code=2).text + lab.bob.cli("status", "--json").text
    assert run in lab.records()
    assert "https://127.0.0.1" in said
    assert "hunter2" not in said


def test_the_daemon_syncs_by_itself_through_an_outage(lab):
    carol = lab.join("carol")
    away = lab.hub.rename(lab.hub.with_name("away"))
    metrics = carol.outside / "metrics"
    carol.daemon("--sync-every", "0.5", "--metrics-file", metrics)
    run = carol.run()["id"]
    wait_for(lambda: "\nledgerd_sync_blocked 1" in metrics.read_text(), "the outage to be noticed")
    away.rename(lab.hub)
    lab.alice.sh("sh", "-c", carol.cloned["enrol"])
    theirs = lab.alice.run()["id"]
    lab.alice.sync()
    wait_for(lambda: run in lab.records() and theirs in carol.records(), "the daemon to sync")
    later = carol.run()["id"]
    wait_for(lambda: later in lab.records(), "the next run to follow")
    assert carol.log().count("sync failed") == 1


def test_a_hub_takes_only_its_own_ledger(lab):
    stranger, empty_hub = lab.alice.another("stranger"), lab.alice.top / "second.git"
    stranger.init()
    lab.alice.cli("hub", empty_hub)
    for hub in (lab.hub, empty_hub):
        refusal = stranger.sync(hub, code=1)["refusal"]
        assert (refusal["rule"], lab.root in refusal["message"]) == ("history", True)
    assert "no hub yet" in stranger.cli("sync", code=2).stderr
    assert lab.alice.git("for-each-ref", cwd=empty_hub) == ""
    assert "committed" in lab.git("config", "core.fsync")


def test_a_ledger_with_a_hub_takes_no_pushes(lab):
    clone = Clone(lab.alice)
    clone.add(lab.bob.record(lab.bob.run()["id"]) | {"signer": "alice"})
    assert str(lab.hub) in clone.assert_refused("history")


@pytest.mark.parametrize(
    ("words", "code", "complaint"),
    [
        (["clone", "HUB", "--root", "0" * 40], 1, "another ledger"),
        (["clone", "HUB", "--root", "main"], 2, "hex digits"),
        (["clone", "HUB", "--root", ""], 2, "hex digits"),
        (["clone", "HUB", "--name", "bob"], 2, "belongs to another key"),
        (["clone", "nowhere"], 2, "cannot fetch"),
        (["clone", "--", "--upload-pack=x"], 2, "not a hub's address"),
        (["hub", "lab:ledger.git", "--root", "0" * 40], 2, "on the server itself"),
        (["hub", "HUB", "--root", "0" * 40], 2, "already exists"),
        (["hub", "new.git"], 2, "--root"),
    ],
)
def test_a_slip_leaves_nothing_behind(lab, words, code, complaint):
    host = lab.alice.another("new")
    words = [str(lab.hub) if word == "HUB" else word for word in words]
    assert complaint in host.cli(*words, code=code).stderr
    assert not list(host.path.iterdir())
