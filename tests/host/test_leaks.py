"""What a killed command leaves is removed, and blocks nothing."""

import json
import os
import shutil

from box import wait_for


def start_a_long_run(box):
    box.declare(f"touch {box.outside}/up; sleep 600", "long")
    client = box.start("run", "long")
    wait_for((box.outside / "up").exists, "the run to start")
    return client


def test_a_copy_that_was_cut_short(box):
    box.declare("head -c 200M /dev/zero > image", outputs=["image"])
    client = box.start("run", "p")
    drafts = (box.ledger / "kept").rglob
    (draft,) = wait_for(lambda: [f for f in drafts(".*.tmp") if f.stat().st_size], "the copy")
    client.kill()
    client.communicate()
    size = draft.stat().st_size
    assert box.json("gc", "--dry-run")["litter"] >= size
    assert draft.exists()
    assert box.json("gc")["litter"] >= size
    assert not draft.exists()
    box.cli("flush")
    box.cli("get", f"{box.records()[-1]}:image", "-o", "image")
    assert (box.path / "image").stat().st_size == 200 << 20
    assert not any(box.scratch.iterdir())


def test_the_folder_of_a_run_whose_every_process_was_killed(box):
    client = start_a_long_run(box)
    box.cli("gc")
    (folder,) = box.scratch.iterdir()
    left = shutil.copytree(folder, folder.with_name("ledgerd-left"))
    (left / ".held-for").unlink()  # As for a run that was not to be recorded.
    (others := box.scratch / "ledgerd-not-ours").mkdir()
    box.cli("flush")
    assert [path.exists() for path in (folder, left, others)] == [True, False, True]
    client.terminate()
    client.communicate()


def test_the_note_of_a_host_that_is_gone_blocks_no_gc(box):
    client = start_a_long_run(box)
    (note,) = (box.ledger / "spool/started").glob("[!.]*")
    note.rename(note.with_name("container-1" + note.suffix))
    assert box.json("flush")["committed"] == 0
    client.kill()
    client.communicate()
    box.declare("seq {n}")
    box.run("p", "n=1000")
    for file in (box.ledger / "kept").rglob("*"):
        os.utime(file, (0, 0))
    assert "void" in box.git("log", "--format=%s")
    assert box.json("gc", "--max-size", "0")["after"] == 0


def test_the_daemon_of_a_moved_project_stops_and_says_where_it_went(box):
    box.declare("echo hello")
    daemon = box.daemon()
    box.path = box.path.rename(box.top / "moved")
    box.ledger = box.path / ".ledger"
    printed = box.run()["id"]
    assert daemon.wait(60) == 2
    assert f"has moved to {box.ledger}" in box.log()
    assert json.loads(box.cli("status", "--json").stdout)["spooled"] == 0
    box.assert_sound([printed])
