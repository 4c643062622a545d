"""ledgerd's own trouble is never signed as the program's failure."""

import gzip
import json
import shutil
import signal
import sys

import pytest
from box import CRASH, LEDGERD, need, wait_for


def big_json(clock, key="t"):
    return json.dumps({key: clock, "one leaf": "x" * 50_000_000})


def forget_what_was_judged(box):
    shutil.rmtree(box.top / "home/.local/state/ledgerd/judged", ignore_errors=True)


def short_of_memory(box, *words):
    forget_what_was_judged(box)
    return box.sh("sh", "-c", 'ulimit -v 150000; exec "$@"', "-", LEDGERD, *words, code=2)


def last_run(box):
    return box.record(box.records()[-1])


def test_out_of_memory_with_the_same_bytes_still_agrees(box):
    box.declare(box.steer(big_json(1)), masks={"/t": "clock"})
    box.certify()
    assert "ran out of memory" in short_of_memory(box, "run", "p").text
    box.cli("flush")
    assert box.standings() == ["certified"]


@pytest.mark.parametrize(("key", "standing"), [("t", "certified"), ("u", "contested")])
def test_other_bytes_wait_for_a_rejudgement_even_if_none_were_to_be_kept(box, key, standing):
    outputs = {"o": {"from": "stdout", "keep": False}}
    box.declare(box.steer(big_json(1)), masks={"/t": "clock"}, outputs=outputs)
    box.certify()
    box.steer(big_json(2, key))
    assert "`ledgerd rejudge p`" in short_of_memory(box, "run", "p").text
    box.cli("rejudge", "p", code=None)
    assert box.standings() == [standing]
    box.assert_sound()


def test_no_room_to_unpack(box):
    need("unshare", "mount")
    box.write("l.gz", gzip.compress(b"t=1\n" + (b"x" * 9999 + b"\n") * 2000, 1))
    box.declare("cat l.gz", inputs=["l.gz"], masks={"/0": "clock"})
    box.certify()
    forget_what_was_judged(box)
    script = f"mount -t tmpfs -o size=4m x {box.outside} || exit 9; exec ledgerd run p"
    done = box.sh("unshare", "-rm", "sh", "-c", script, env={"TMPDIR": box.outside}, code=None)
    if done.returncode == 9:
        pytest.skip("this account cannot make a mount namespace")
    assert (done.returncode, "No space left" in done.text) == (2, True)
    box.cli("flush")
    assert box.standings() == ["certified"]


def with_decoder(box, script):
    """It hides the process ID that the command prints, after it has run this script."""
    box.write("dump.sh", f". {box.outside}/first; wc -l")
    box.write("../outside/first", "")
    box.declare("echo $$", outputs={"o": {"from": "stdout", "decode": ["sh", "dump.sh"]}})
    box.certify()
    box.write("../outside/first", script)


def assert_only_waits_to_be_judged(box):
    box.write("../outside/first", "")
    box.cli("flush")
    assert "contested" not in box.standings()
    assert last_run(box)["end"] == "complete"
    box.cli("rejudge", "p")
    assert box.standings() == ["certified"]


def test_a_decode_command_that_the_system_kills(box):
    with_decoder(box, "kill -KILL $$")
    assert "SIGKILL" in box.cli("run", "p", code=2).text
    assert_only_waits_to_be_judged(box)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 2), (signal.SIGKILL, -9)])
def test_a_signal_while_a_decode_command_runs(box, number, code):
    with_decoder(box, f"sleep 600 & touch {box.outside}/up; wait")
    client = box.start("run", "p")
    wait_for((box.outside / "up").exists, "the decoder")
    client.send_signal(number)
    client.communicate(timeout=60)
    assert client.returncode == code
    wait_for(lambda: not box.processes(), "the decoder to end")
    assert_only_waits_to_be_judged(box)
    assert not any(box.scratch.iterdir())


def test_a_stop_is_heeded_while_masks_are_applied(box):
    box.declare("seq 12000000", masks={"/*": {"pattern": "^1", "why": "noise"}})
    client = box.start("run", "p")
    notes = (box.ledger / "spool/started").glob
    wait_for(lambda: any(b"unjudged" in _read(note) for note in notes("[!.]*")), "the judging")
    client.terminate()
    assert "ledgerd was stopped" in "".join(client.communicate())
    box.cli("flush")
    assert (client.returncode, last_run(box)["end"]) == (2, "complete")


def _read(file):
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


@pytest.mark.parametrize(
    ("broken", "end"),
    [("runner.collector.Collector.collect", "void"), ("explain.outcome.judge", "complete")],
)
def test_a_bug(box, broken, end):
    box.declare("echo a; echo b", masks={"/0": "noise"})
    box.certify()
    program = (
        "from unittest.mock import patch; from ledgerd.cli import main\n"
        f"with patch('ledgerd.{broken}', side_effect=ZeroDivisionError): main()"
    )
    assert "a bug in ledgerd" in box.sh(sys.executable, "-c", program, "run", "p", code=2).text
    box.cli("flush")
    assert (last_run(box)["end"], box.standings()) == (end, ["certified"])


def test_its_own_locale_changes_no_byte_of_a_run(box):
    need("localedef")
    box.write("Zoë.txt", "input")
    box.declare("echo Zoë $A {w}; cat Zoë.txt > ü", inputs=["*.txt"], env={"A": "é"})
    box.certify("p", "w=ß")
    box.sh("localedef", "-i", "de_DE", "-f", "ISO-8859-1", box.outside / "de_DE.ISO-8859-1")
    latin = {"LOCPATH": str(box.outside), "LC_ALL": "de_DE.ISO-8859-1"}
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for env in (latin, ascii_only):
        box.run("p", "w=ß", env=env)
    (row,) = box.json("status")["rows"]
    assert (row["standing"], row["later_processes"]) == ("certified", 2)


def test_a_kill_at_any_step_leaves_nothing_that_cannot_be_judged(box):
    box.declare("echo $$; echo steady", masks={"/0": "the process ID"})
    box.certify()
    for step in range(1, 100):
        if box.sh(*CRASH, str(step), "run", "p", code=None).returncode == 0:
            break
    box.cli("rejudge", "p")
    assert (step > 4, box.standings()) == (True, ["certified"])


@pytest.fixture
def hdf5(box):
    import h5py
    import numpy

    with h5py.File(box.path / "a.h5", "w") as file:
        file.attrs["made"] = "today"
        file.create_dataset("x", data=numpy.arange(1e5), chunks=(50_000,), compression="gzip")
    box.declare("cp a.h5 out.h5", inputs=["a.h5"], outputs=["out.h5"], masks={"/@made": "a clock"})
    return box


def failing_reader(box, how):
    """A reader that fails as it does without memory. It runs first in each Python."""
    code = f"""
import os, resource, sys
if "ledgerd.formats.decoders.hdf5_3" in sys.orig_argv:
    import h5py
    def fail(*_, **__):
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        {how}
    h5py.File = fail
"""
    return {"PYTHONPATH": str(box.write(box.outside / "sitecustomize.py", code).parent)}


@pytest.mark.parametrize("how", ["os.abort()", "raise OSError('filter returned failure')"])
def test_a_reader_that_fails_is_not_taken_for_damage(hdf5, how):
    hdf5.certify()
    shutil.rmtree(hdf5.top / "home/.local/state/ledgerd/judged")
    said = hdf5.cli("run", "p", env=failing_reader(hdf5, how), code=2).text
    assert ("the reader of hdf5" in said, hdf5.standings()) == (True, ["certified"])
    assert hdf5.run()["outputs"]["out.h5"]["decoder"] == "hdf5"
    hdf5.assert_sound()


def test_a_file_that_is_shown_to_be_damaged_is_compared_by_its_bytes(hdf5):
    file = hdf5.path / "a.h5"
    file.write_bytes(file.read_bytes()[:5000])
    assert "damaged hdf5" in hdf5.run()["outputs"]["out.h5"]["decoder"]
    # An older record may have taken a crash for damage, and must still recompute.
    assert hdf5.json("verify", "--deep", env=failing_reader(hdf5, "os.abort()"))["ok"]


@pytest.mark.parametrize(
    "how", ["kill -SEGV $$", "sh -c 'kill -ABRT $$'; exit $?", "exit 1", "exec absent"]
)
def test_a_decode_command_that_crashes_or_lacks_memory_says_nothing_of_the_file(box, how):
    with_decoder(box, how)
    limit = "ulimit -v 4000000; " if how == "exit 1" else ""
    assert "the decode command" in box.sh("sh", "-c", f"{limit}ledgerd run p", code=2).text
    assert_only_waits_to_be_judged(box)
