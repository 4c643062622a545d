"""`get`, `gc` and a shared store."""

import os
import shutil

from box import wait_for


def stored(folder):
    return {path.name for path in folder.rglob("*") if path.is_file() and not path.suffix}


def test_get_returns_the_exact_bytes(box):
    box.write("in.txt", "given")
    script = r"mkdir -p o/d; printf '\0\377\r\n' > o/d/f; chmod +x o/d/f;"
    script += "ln -s d o/l; cp o/d/f b; echo e >&2"
    box.declare(script, inputs=["{x}"], outputs={"tree": "o", "one": "b"})
    row = box.certify("p", "x=in.txt")["row"]
    box.sh("sh", "-c", f"ledgerd get {row[:8]}:one > piped; ledgerd get {row}:tree/d/f > member")
    box.cli("get", f"{row}:tree", "-o", "tree")
    for name in ("piped", "member", "tree/l/f"):
        assert (box.path / name).read_bytes() == b"\0\xff\r\n"
    assert os.access(box.path / "tree/d/f", os.X_OK)
    assert [box.cli("get", f"{row}:{name}").stdout for name in ("stderr", "x")] == ["e\n", "given"]
    assert box.json("get", f"{row}:one")["size"] == 4

    for words, says in [
        ([f"{row}:tree"], "add -o PATH"),
        ([f"{row}:tere"], "did you mean 'tree'"),
        ([row], "write ID:NAME"),
        ([f"{row}:one", "-o", "in.txt"], "add --force"),
    ]:
        assert says in box.cli("get", *words, code=2).stderr
    assert (box.path / "in.txt").read_text() == "given"
    box.cli("get", f"{row}:one", "-o", "in.txt", "--force")
    assert (box.path / "in.txt").read_bytes() == b"\0\xff\r\n"


def test_damaged_bytes_are_never_returned(box):
    box.declare("echo a")
    run = box.run()
    (path,) = (box.ledger / "kept").rglob(run["outputs"]["stdout"]["raw"])
    path.write_text("b\n")
    done = box.cli("get", run["id"], code=2)
    assert (done.stdout, "not kept here" in done.stderr) == ("", True)


def test_gc_removes_the_oldest_and_keeps_what_a_verdict_needs(box):
    command = f"echo $$; seq 2000; {box.steer('a')}"
    box.declare(command)
    rejudged = box.run()
    box.declare(command, masks={"/0": "a PID"})
    first, second = box.certify("p", "-n", "3")["runs"]
    later = box.run()
    box.steer("b")
    dissent = box.run()

    def kept():
        have = stored(box.ledger / "kept")
        runs = (rejudged, first, second, later, dissent)
        return [run["outputs"]["stdout"]["raw"] in have for run in runs]

    tip, size = box.tip(), box.json("gc")["before"]
    assert box.json("gc", "--max-size", "0", "--dry-run", code=1)["removed"] == 2
    assert kept() == [True] * 5
    assert box.json("gc", "--max-size", str(size - 1))["after"] < size
    assert kept() == [True, True, False, True, True]
    assert "never removed" in box.cli("gc", "--max-size", "1k", code=1).stdout
    assert kept() == [True, True, False, False, True]
    assert box.tip() == tip
    assert box.json("diff", first["id"], dissent["id"], code=1)["groups"][0]["path"] == "/*"
    assert "not a size" in box.cli("gc", "--max-size", "1,5G", code=2).stderr
    box.assert_sound()


def test_gc_keeps_runs_that_disagree_before_any_row_and_a_run_in_progress(box):
    box.declare("mkdir o; echo $$ > o/f", outputs=["o"])
    runs = box.json("run", "p", "-n", "2")["runs"]
    box.write("in", "an input")
    go = box.outside / "go"
    box.declare(
        f"touch {go}.0; until [ -e {go} ]; do sleep 0.05; done; cat {{x}}", "q", inputs=["{x}"]
    )
    running = box.start("run", "q", "x=in")
    wait_for((box.outside / "go.0").exists, "the run to start")
    try:
        assert box.json("gc", "--max-size", "0", code=1)["removed"] == 0
    finally:
        go.touch()
        running.communicate()
    assert box.json("diff", *(run["id"] for run in runs), code=1)["groups"][0]["path"] == "/f/*"


def test_two_copies_of_a_ledger_share_a_store(box):
    box.declare("echo $$")
    before = box.run()
    shutil.copytree(box.ledger, behind := box.top / "behind", ignore=shutil.ignore_patterns("kept"))
    assert box.json("store", str(box.outside / "store"))["copied"] == 2
    assert stored(box.ledger / "kept") == set()
    box.cli("store", str(box.outside / "store"), "--ledger", str(behind))
    assert box.cli("get", before["id"], "--ledger", str(behind)).stdout.strip().isdigit()

    box.declare("echo only here", "q")
    unknown = box.run("q")
    assert box.json("gc", "--max-size", "0", "--ledger", str(behind), code=1)["removed"] == 0
    assert box.cli("get", unknown["id"]).stdout == "only here\n"

    (box.outside / "store").rename(box.outside / "away")
    offline = box.run()
    assert not (box.outside / "store").exists()
    assert "not there now" in box.cli("store", code=1).stdout
    (box.outside / "away").rename(box.outside / "store")
    box.cli("store", "--local")
    shutil.rmtree(box.outside / "store")
    for run in (unknown, offline):
        assert box.cli("get", run["id"]).stdout


def test_gc_leaves_what_an_unsynced_host_has_put_in_a_shared_folder(lab):
    alice, bob = lab.alice, lab.bob
    for host in (alice, bob):
        host.cli("store", alice.top / "shared")
    # Only the logs differ, so alice's second run is one that nothing needs.
    alice.declare("cat {root}/answer >&2; echo same")
    alice.certify()
    alice.write("answer", "two")
    spare = alice.run()
    bob.write("answer", "two")
    row = bob.certify()["row"]
    assert alice.json("gc", "--max-size", "0", code=1)["foreign"] == 3
    assert bob.cli("get", row).stdout == "two"
    bob.cli("store", "--local")
    assert alice.json("gc", "--max-size", "0", code=1)["freed"] == 3
    alice.cli("get", f"{spare['id']}:stderr", code=2)
