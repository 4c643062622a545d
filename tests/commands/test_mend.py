"""Whatever happens to the repository, a contested row is not certified again."""

import os
import re
import shutil
import threading

import damage
import pytest
from forge import Clone


def contest(host):
    """Returns the IDs that were printed."""
    done = host.certify()
    host.write("answer", "two")
    dissent = host.run()["id"]
    host.write("answer", "one")
    return [done["row"], dissent, *(run["id"] for run in done["runs"])]


def assert_says_no(host):
    for words in (["status", "p"], ["certify", "p", "--no-run"]):
        assert host.cli(*words, code=None).returncode in (1, 2), words


def follow_doctor(host):
    failed = [one for one in host.json("doctor", code=1)["checks"] if one["state"] == "failed"]
    assert failed[0]["name"] == "ledger"
    return host.sh("sh", "-c", re.search("`(.*?)`", failed[0]["fix"])[1], code=None)


def forget_recent_writes(host):
    """As after two hours."""
    shutil.rmtree(host.ledger / "recent")


@pytest.fixture
def alone(box):
    box.declare("cat {root}/answer")
    box.write("answer", "one")
    return box


@pytest.mark.parametrize("harm", damage.EVERY, ids=lambda harm: harm.__name__)
def test_recent_records_come_back_with_no_other_copy(alone, harm):
    printed, tip = contest(alone), alone.tip()
    harm(alone)
    assert follow_doctor(alone).returncode == 0
    assert (alone.tip(), alone.standings()) == (tip, ["contested"])
    alone.assert_sound(printed)
    alone.cli("doctor")


@pytest.mark.parametrize("harm", damage.EVERY, ids=lambda harm: harm.__name__)
def test_older_ones_come_back_from_the_hub_and_until_then_the_answer_is_no(lab, harm):
    printed = contest(bob := lab.bob)
    bob.sync()
    forget_recent_writes(bob)
    harm(bob)
    assert_says_no(bob)
    if harm not in (damage.head_emptied, damage.readme_deleted):  # Only stock Git needs these.
        assert bob.cli("verify", code=None).returncode in (1, 2)
    said = follow_doctor(bob)
    assert said.returncode == 0, said.text
    if "the hub's address was lost" in said.text:
        bob.sync(lab.hub)
    assert bob.standings() == ["contested"]
    lab.assert_level(printed)
    bob.cli("doctor")


def test_a_ledger_put_back_from_a_backup_says_no_until_it_has_the_dissent_again(alone):
    alone.certify()
    backup = shutil.copytree(alone.ledger, alone.outside / "backup")
    printed, tip = contest(alone), alone.tip()
    newer = alone.ledger.rename(alone.outside / "newer")
    backup.rename(alone.ledger)
    assert_says_no(alone)
    refusal = alone.json("mend", code=1)["refusal"]
    assert (tip in refusal["message"], "--from" in refusal["next"]) == (True, True)
    assert_says_no(alone)
    assert alone.json("mend", "--from", newer)["tip"] == tip
    assert alone.standings() == ["contested"]
    alone.assert_sound(printed)


def test_a_loss_is_accepted_only_in_so_many_words(alone):
    contest(alone)
    tip = alone.tip()
    forget_recent_writes(alone)
    damage.ref_moved_back_and_pruned(alone)
    alone.cli("mend", code=1)
    assert_says_no(alone)
    said = alone.cli("mend", "--accept-loss").stdout
    assert f"gave up {tip}" in said
    assert alone.standings() == ["certified"]
    alone.assert_sound()


def test_records_made_on_a_ledger_that_had_lost_others_are_kept_with_them(alone):
    printed, tip = contest(alone), alone.tip()
    damage.ref_moved_back(alone)
    clone = Clone(alone)
    later = clone.add(alone.record(printed[2]) | {"nonce": "0" * 32})
    clone.force_past_the_hook()
    assert_says_no(alone)
    key = alone.git("log", "-1", "--format=%(trailers:key=Record,valueonly)", later)
    alone.cli("mend")
    assert alone.git("merge-base", tip, "main") == tip
    assert alone.standings() == ["contested"]
    alone.assert_sound([*printed, key])


def test_a_sound_ledger_is_left_as_it_is(lab):
    lab.alice.run()
    before = lab.alice.git("for-each-ref")
    assert "nothing needed mending" in lab.alice.cli("mend").stdout
    assert lab.alice.git("for-each-ref") == before
    assert not (lab.alice.ledger / "damaged").exists()


def test_a_damaged_file_is_kept(alone):
    contest(alone)
    damage.tree_garbled(alone)
    alone.cli("mend")
    (kept,) = alone.ledger.glob("damaged/*/objects/*/*")
    assert kept.read_bytes().endswith(b"garbage")


def test_a_hub_is_mended_from_a_host(lab):
    printed = contest(lab.alice)
    lab.alice.sync()
    for pack in lab.hub.glob("objects/pack/*.pack"):
        pack.unlink()
    for loose in lab.hub.glob("objects/??"):
        shutil.rmtree(loose)
    lab.alice.cli("mend", "--from", lab.alice.ledger, cwd=lab.hub)
    lab.assert_level(printed)


def test_a_new_ledger_in_the_same_place_owes_nothing_to_the_old(alone):
    contest(alone)
    shutil.rmtree(alone.ledger)
    alone.init()
    assert alone.certify()["row"]


def test_a_prune_of_what_main_is_about_to_hold_loses_nothing(alone):
    alone.run()
    before = set(alone.ledger.glob("objects/??/*"))
    printed = alone.run()["id"]
    for file in set(alone.ledger.glob("objects/??/*")) - before:
        file.unlink()
    assert len(alone.certify()["runs"]) == 0
    alone.assert_sound([printed])


def test_git_gc_prune_now_beside_the_daemon(alone):
    alone.daemon()
    is_done = threading.Event()

    def collect():
        while not is_done.is_set():
            alone.git("gc", "--quiet", "--prune=now", code=None)

    (thread := threading.Thread(target=collect)).start()
    try:
        printed = [alone.run()["id"] for _ in range(25)]
        alone.drained()
    finally:
        is_done.set()
        thread.join()
    alone.stop_daemons()
    alone.assert_sound(printed)


def test_old_spare_copies_go_once_nothing_needs_them(alone):
    printed = alone.run()["id"]
    (hour,) = sorted((alone.ledger / "recent").iterdir())[-1:]
    old = hour.rename(hour.with_name("1"))
    (alone.ledger / "gc.pid").touch()
    alone.run()
    assert old.exists()
    os.utime(alone.ledger / "gc.pid", (0, 0))
    alone.run()
    assert not old.exists()
    alone.assert_sound([printed])


def test_a_moved_ledger_still_shows_good_signatures(alone):
    alone.run()
    alone.ledger = alone.ledger.rename(alone.path / "moved")
    named = ["--ledger", alone.ledger]
    assert "it was moved" in alone.cli("doctor", *named, code=None).stdout
    alone.cli("status", *named)
    assert set(alone.git("log", "--format=%G?").split()) == {"G"}
