"""Files are hashed whole, on several threads or none."""

import hashlib
import os
import random

import pytest
from box import wait_for

from ledgerd.system import files


@pytest.mark.parametrize("size", [0, 1, 32767, 32768, 32769, 32770, 300_000, 600_000])
def test_files_of_any_size_are_hashed_whole(tmp_path, size):
    (tmp_path / "file").write_bytes(data := random.Random(5).randbytes(size))
    path = str(tmp_path / "file")
    (found,) = files.hash_together([path, path + "-missing"]).values()
    assert found == (hashlib.sha256(data).hexdigest(), size)


def test_large_outputs_and_inputs_get_their_own_hashes(box):
    contents = {name: name.encode() * files.LARGE for name in ("a", "b")}
    for name, data in contents.items():
        box.write(f"in/{name}", data)
    box.declare("cp in/* .; cp -r in out", inputs=["in"], outputs=["a", "b", "out"])
    run = box.run()
    assert [box.kept(run, name).encode() for name in contents] == list(contents.values())
    for name, data in contents.items():
        digest = hashlib.sha256(data).hexdigest()
        assert run["outputs"][name]["raw"] == digest
        assert f"{digest} file {len(data)} {name}\n" in box.kept(run, "out")
    assert (
        box.record(run["id"])["definition"]["inputs"][0]["sha256"] == run["outputs"]["out"]["raw"]
    )


def test_a_run_is_judged_the_same_where_no_thread_can_start(box):
    box.declare("truncate -s 5M a b", outputs=["a", "b"])
    limits = "ulimit -v 1500000; ulimit -s 2000000;"
    thread = f"{limits} python -c 'import threading; threading.Thread().start()' 2>&1 | tail -1"
    assert "can't start new thread" in box.sh("bash", "-c", thread).stdout
    assert box.run()["outcome"][:12] in box.sh("bash", "-c", f"{limits} ledgerd run p").stdout


def test_a_stop_does_not_wait_for_large_inputs_to_be_hashed(box):
    (box.path / "in").mkdir()
    box.sh("truncate", "-s", "2T", "in/a", "in/b")
    box.declare("true", inputs=["in"])
    with box.start("run", "p") as client:
        try:
            wait_for(lambda: len(os.listdir(f"/proc/{client.pid}/task")) > 1, "the hashing")
            client.terminate()
            assert "stopped" in client.communicate(timeout=60)[1]
        finally:
            client.kill()
