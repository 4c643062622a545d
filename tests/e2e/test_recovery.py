"""The steps of docs/reference/recovery.md."""

import re
import shutil

from forge import Clone, new_key


def follow(lab, advice):
    """Runs on the hub the command that a refusal gives for it."""
    lab.alice.sh("sh", "-c", re.search("`(git [^`]*update-ref .*?)`", advice)[1], cwd=lab.hub)


def test_a_bypassed_hook_stops_every_host_until_the_hub_is_moved_back(lab):
    alice, bob = lab.alice, lab.bob
    good = alice.run()["id"]
    alice.sync()
    (lab.hub / "hooks/pre-receive").unlink()
    forged = Clone(alice, origin=lab.hub)
    bad = forged.add(alice.record(good) | {"nonce": "0" * 32}, sign="--no-gpg-sign")
    forged.push()
    own, before = bob.run()["id"], bob.tip()
    refusal = bob.sync(code=1)["refusal"]
    assert (refusal["rule"], refusal["commit"]) == ("signature", bad)
    assert (bob.tip(), lab.tip()) == (before, bad)
    assert "syncing has stopped" in bob.cli("status").stdout
    carol = alice.another("carol")
    assert carol.json("clone", lab.hub, code=1)["refusal"]["commit"] == bad
    assert not list(carol.path.iterdir())

    follow(lab, refusal["next"])
    alice.cli("hooks", "install", cwd=lab.hub)
    forged.assert_refused("signature")
    assert bob.sync()["pushed"] == 1
    assert bob.json("status")["hub"]["stopped"] is False
    lab.assert_level([good, own])


def test_a_hub_restored_from_a_backup_is_healed_with_the_original_commits(lab):
    backup = shutil.copytree(lab.hub, lab.hub.with_name("backup"))
    lab.alice.certify()
    lab.alice.sync()
    lab.bob.sync()
    whole = lab.tip()
    shutil.rmtree(lab.hub)
    backup.rename(lab.hub)
    run = lab.bob.run()["id"]
    said = lab.bob.sync()
    assert (said["restored"], said["pushed"], lab.git("rev-parse", "main~")) == (3, 1, whole)
    shutil.rmtree(lab.hub)
    lab.alice.cli("hub", lab.hub, "--root", lab.root)
    assert lab.alice.sync()["restored"] == 5
    assert lab.bob.sync()["restored"] == 1
    lab.assert_level([run])


def rewritten(lab):
    """bob's dissent is cut from the hub, and alice, who never saw it, certifies."""
    base = lab.tip()
    lab.bob.write("answer", "two")
    dissent = lab.bob.run()["id"]
    lab.bob.sync()
    old = lab.tip()
    lab.git("update-ref", "refs/heads/main", base)
    row = lab.alice.certify()["row"]
    lab.alice.sync()
    refusal = lab.bob.sync(code=1)["refusal"]
    assert refusal["rule"] == "history"
    assert old in refusal["message"]
    assert lab.tip() in refusal["message"]
    assert lab.bob.tip() == old
    return dissent, row, refusal["next"]


def test_going_on_from_a_rewritten_hub_brings_the_dissent_back(lab):
    dissent, row, advice = rewritten(lab)
    both = lab.bob.sh("sh", "-c", re.search("`(git --git-dir.*?)`", advice)[1]).stdout
    assert sorted(line[0] for line in both.splitlines()) == list("<>>>")
    lab.bob.sync("--accept", "0" * 12, code=1)
    said = lab.bob.sync("--accept", re.search(r"--accept (\w+)", advice)[1])
    assert [(r["id"], r["standing"]) for r in said["rows"]] == [(row, "contested")]
    lab.assert_level([dissent, row])


def test_restoring_the_old_head_parks_the_row_that_the_rewrite_let_in(lab):
    dissent, row, advice = rewritten(lab)
    follow(lab, advice)
    assert lab.bob.sync()["restored"] == 1
    lab.alice.sync(code=1)
    said = lab.alice.sync("--accept", lab.tip(), code=1)
    assert ([one["id"] for one in said["refused"]], said["pushed"]) == ([row], 2)
    lab.assert_level([dissent])


def test_another_signers_lost_dissent_still_blocks_and_can_be_adopted(lab):
    carol = lab.join("carol")
    lab.enrol(carol)
    base = lab.tip()
    lab.bob.write("answer", "two")
    dissent = lab.bob.run()["id"]
    lab.bob.sync()
    carol.sync()
    lab.git("update-ref", "refs/heads/main", base)
    lab.alice.certify()
    lab.alice.sync()
    said = carol.sync("--accept", lab.tip(), code=1)
    assert [one["id"] for one in said["held"]] == [dissent]
    assert carol.json("status", code=2)["why_not"][0]["kind"] == "spool"
    assert "an admin retires it" in carol.cli("flush", "--adopt", "bob", code=1).stdout
    lab.alice.cli("signer", "retire", "bob")
    lab.alice.sync()
    carol.sync(code=1)
    adopted = carol.json("flush", "--adopt", "bob")["renamed"][dissent]
    assert carol.record(adopted)["grade"] == "attested"
    carol.sync()
    assert carol.standings() == ["contested"]


def test_a_lost_admin_key_is_replaced_through_the_spare(lab):
    alice = lab.alice
    assert "only admin" in alice.json("status")["warnings"][0]
    spare = new_key(alice, "spare")
    assert alice.json("signer", "add", "spare", f"{spare}.pub", "--role", "admin")["warnings"] == []
    row = alice.certify()["row"]
    alice.sync()
    waiting = alice.run()["id"]
    alice.declare("echo other", "q")
    unsent = alice.certify("q")["row"]
    alice.key.unlink()
    lab.bob.run()
    lab.bob.sync()

    old = alice.ledger.rename(alice.path / "old")
    line = alice.json("clone", lab.hub, "--name", "alice-2", "--salvage", old)["enrol"]
    alice.sh("sh", "-c", f"{line} --role run --role certify --role admin --key {spare}")
    alice.cli("signer", "retire", "alice", "--why", "key lost")
    adopted = alice.json("flush", "--adopt", "alice")["renamed"][waiting]
    assert [one["id"] for one in alice.sync("--key", spare, code=1)["refused"]] == [unsent]
    lab.assert_level([row, adopted])
    alice.certify("q")
    assert alice.standings() == ["certified", "certified"]


def test_a_damaged_ledger_is_cloned_again_and_its_unsent_records_saved(lab):
    bob = lab.bob
    sent = bob.run()["id"]
    bob.sync()
    done = bob.certify()
    headless, gone = bob.run()["id"], bob.run()["id"]
    path = next(p for p in bob.git("ls-tree", "-r", "--name-only", "main").split() if gone in p)
    for oid in bob.git("rev-parse", "main~1", "main^{tree}", f"main:{path}").split():
        (bob.ledger / "objects" / oid[:2] / oid[2:]).write_bytes(b"")
    next(bob.ledger.glob("objects/pack/*.pack")).write_bytes(b"PACK")
    (bob.ledger / "refs/heads/main").write_bytes(bytes(41))
    shutil.rmtree(bob.ledger / "recent")
    bob.cli("status", code=2)

    damaged = bob.ledger.rename(bob.path / "damaged")
    said = bob.json("clone", lab.hub, "--salvage", damaged)
    assert (said["name"], said["enrolled"]) == ("bob", True)
    saved = said["salvaged"]
    assert (saved["records"], saved["unsigned"], len(saved["lost"])) == (2, 1, 1)
    assert done["row"] in [one["id"] for one in bob.sync(code=1)["held"]]
    (parked,) = bob.ledger.glob(f"spool/parked/*{headless}.toml")
    parked.rename(bob.ledger / "spool/ready" / parked.name)
    assert bob.sync()["pushed"] == 2
    lab.assert_level([sent, headless, done["row"], done["runs"][0]["id"]])
    assert bob.cli("get", f"{sent}:stdout").stdout == "one"


def test_a_salvage_keeps_policies_in_order_and_brings_back_nothing_that_was_dropped(lab):
    alice, bob = lab.alice, lab.bob
    alice.declare("exit 1")
    failed = alice.run(code=1)["id"]
    alice.sync()
    bob.sync()
    asides = [host.json("set-aside", failed, "--why", "x")["ids"][0] for host in (bob, alice)]
    bob.sync()
    assert [one["id"] for one in alice.sync()["duplicates"]] == asides[1:]
    bob.cli("withdraw", asides[0], "--why", "it is real")
    bob.sync()
    for number in range(3, 8):
        alice.cli("policy", "set", f"min_processes={number}")
    alice.cli("clone", lab.hub, "--salvage", alice.ledger.rename(alice.path / "old"))
    assert alice.sync()["pushed"] == 5
    assert (alice.json("policy")["min_processes"], asides[1] in lab.records()) == (7, False)


def test_accept_takes_a_hub_that_has_gone_on_from_the_head_that_was_shown(lab):
    dissent, _, advice = rewritten(lab)
    lab.alice.run()
    lab.alice.sync()
    lab.bob.sync("--accept", re.search(r"--accept (\w+)", advice)[1])
    lab.assert_level([dissent])


def test_records_cut_from_a_hosts_own_main_are_still_noticed(lab):
    lab.alice.run()
    lab.alice.sync()
    lab.bob.run()
    lab.bob.sync()
    lab.bob.run()
    lab.bob.git("update-ref", "refs/heads/main", "main~1")
    assert "main was rewritten" in lab.bob.cli("sync", code=1).text
