import gzip
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from box import PROJECT, need, wait_for

# Obeys lines of Python, so that a test can play the person at the keyboard.
GAME = "import sys\nfor line in sys.stdin:\n    exec(line)\n    print(flush=True)\n"


class Game:
    def __init__(self, box, name, cwd=None):
        pipe = subprocess.PIPE
        words = [sys.executable, str(box.write(f"../outside/{name}", GAME))]
        self.process = subprocess.Popen(
            words, cwd=cwd or box.saves, env=box.env, stdin=pipe, stdout=pipe
        )
        self.do("pass")

    def do(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        assert self.process.stdout.readline()

    def save(self, text="state", name="auto.sav"):
        self.do(f"open({name!r}, 'w').write({text!r})")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()


def declare(box, keys='outputs = { save = "*.sav" }', step="End turn"):
    box.write("ledgerd.toml", f'[procedures.p]\nsteps = ["{step}"]\nroute = "load"\n{keys}\n')


@pytest.fixture
def box(box):
    box.saves = box.top / "saves é"
    box.saves.mkdir()
    # The name is this test's own, since other tests' games run beside it.
    box.game = f"game{os.urandom(4).hex()}"
    declare(box)
    return box


def begin(box, *words):
    return box.json("begin", "p", "--watch", str(box.saves), "--process", box.game, *words)


def watcher_has_seen(box, key):
    def seen():
        files = box.ledger.glob("captures/*/seen.json")
        return any(json.loads(file.read_text())["data"][key] for file in files)

    wait_for(seen, f"the watcher to note {key}")


def end(box, *words, command="end", **options):
    answer = box.json(command, *words, **options)
    assert answer["grade"] == answer["runs"][0]["grade"]
    return answer["runs"][0]


def play(box, *words, text="state", command="end"):
    begin(box, *words)
    with Game(box, box.game) as game:
        game.save(text)
        watcher_has_seen(box, "sightings")
    return end(box, command=command)


@pytest.mark.parametrize("mode", ["alone", "daemon", "--poll"])
def test_two_fresh_processes_that_rewrite_the_same_bytes_certify(box, mode):
    if mode == "daemon":
        box.daemon()
    refusal = box.certify(code=1)["refusal"]
    assert (refusal["rule"], "ledgerd begin p" in refusal["next"]) == ("processes", True)
    runs = [play(box, *["--poll"] * (mode == "--poll")) for _ in range(2)]
    assert [(run["end"], run["grade"]) for run in runs] == [("complete", "observed")] * 2
    assert box.certify()["processes"] == 2
    assert "End turn" in box.cli("show", box.tip()).stdout
    box.assert_sound([run["id"] for run in runs])


def test_two_captures_in_one_process_never_make_a_pair(box):
    begin(box)
    with Game(box, box.game) as game:
        game.save()
        assert end(box)["grade"] == "observed"
        begin(box)
        child = "open('auto.sav', 'w').write('state'), time.sleep(0.3), os._exit(0)"
        game.do(f"import os, time; os.waitpid(os.fork() or ({child}), 0)")
        assert "was running before `begin`" in box.cli("end").stdout
        begin(box)
        with Game(box, box.game):
            game.save()
            assert end(box)["grade"] == "attested"
    refusal = box.certify(code=1)["refusal"]
    assert (refusal["rule"], "2 attested runs" in refusal["message"]) == ("processes", True)


def test_a_launcher_that_only_wakes_the_running_copy_is_not_a_fresh_process(box):
    with Game(box, box.game, cwd="/") as old:
        begin(box)
        with Game(box, box.game):
            old.save(name=str(box.saves / "auto.sav"))
            assert end(box)["grade"] == "attested"
        begin(box)
        with Game(box, box.game) as new:
            new.do("log = open('log', 'w')")
            new.save()
            assert end(box)["grade"] == "observed"


@pytest.mark.parametrize("mode", ["watched", "--poll", "watcher killed"])
def test_a_process_that_had_exited_did_not_write_it(box, mode):
    begin(box, *["--poll"] * (mode == "--poll"))
    with Game(box, box.game) as game:
        watcher_has_seen(box, "sightings")
        for pid in set(box.processes()) - {game.process.pid} if mode == "watcher killed" else ():
            os.kill(pid, 9)
    time.sleep(2)
    (box.saves / "auto.sav").write_text("state")
    assert end(box)["grade"] == "attested"


def test_a_save_that_was_copied_in_to_be_loaded_does_not_spoil_the_grade(box):
    begin(box)
    (box.saves / "load-me.sav").write_text("input")
    time.sleep(0.2)  # So that the two fall in different ticks of the file system's clock.
    with Game(box, box.game) as game:
        game.save()
        assert end(box)["grade"] == "observed"


def test_end_waits_for_a_save_under_a_temporary_name_and_for_a_moved_folder(box):
    begin(box)
    with Game(box, box.game) as game:
        game.do("file = open('part', 'w'); file.write('state')")
        assert "is writing 'part'" in box.cli("end", "--wait", "0", code=2).stderr
        game.do("import os; file.close(); os.rename('part', 'auto.sav')")
        moved = box.saves.rename(box.top / "moved")
        assert "is gone" in box.cli("end", code=2).stderr
        moved.rename(box.saves)
        assert end(box)["grade"] == "observed"


def test_an_autosave_that_is_restored_before_end_is_not_the_output(box):
    declare(box, 'inputs = ["{save}"]\noutputs = { save = "auto.sav" }')
    auto = box.write(box.saves / "auto.sav", "turn 1")
    begin(box, f"save={auto}")
    with Game(box, box.game) as game:
        game.save("turn 2")
        watcher_has_seen(box, "overwritten")
        auto.write_text("turn 1")
        assert "put back" in end(box, code=1)["cause"]


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_text("two")])
def test_an_input_that_changes_after_the_outputs_hides_no_dissent(box, change):
    declare(box, 'inputs = ["mod.cfg"]\noutputs = ["auto.sav"]')
    config = box.write("mod.cfg", "one")
    begin(box)
    (box.saves / "auto.sav").write_text("state")
    time.sleep(0.2)  # So that the two fall in different ticks of the file system's clock.
    change(config)
    run = end(box)
    assert (run["end"], run["grade"]) == ("complete", "attested")


def test_a_polled_folder_may_have_a_clock_that_is_behind(box):
    begin(box, "--poll")
    with Game(box, box.game) as game:
        game.save()
        os.utime(box.saves / "auto.sav", (1e9, 1e9))
        assert end(box)["grade"] == "observed"


def test_overlapping_captures_of_one_process_count_once(box):
    other = box.top / "other"
    other.mkdir()
    first = begin(box)["capture"]
    box.cli("begin", "p", "--watch", str(other), "--process", box.game)
    assert "name one of" in box.cli("end", code=2).stderr
    assert first[:8] in box.cli("begin", "p", "--watch", str(box.saves), code=2).stderr
    assert len(box.json("status")["captures"]) == 2
    with Game(box, box.game) as game:
        game.save()
        game.save(name=str(other / "auto.sav"))
        assert [end(box, first[:6])["grade"], end(box, "p")["grade"]] == ["observed"] * 2
    assert box.certify(code=1)["processes"] == 1


def test_a_process_that_started_after_the_write_did_not_write_it(box):
    begin(box)
    (box.saves / "auto.sav").write_text("state")
    time.sleep(0.2)  # Past the slack that is allowed between a file's clock and a process's.
    with Game(box, box.game):
        assert end(box)["grade"] == "attested"


def test_without_a_process_a_capture_dissents_but_never_supports(box):
    for text in ("state", "state"):
        play(box, text=text)
    row = box.certify()["row"]
    box.cli("begin", "p", "--watch", str(box.saves))
    (box.saves / "auto.sav").write_text("other")
    (reason,) = box.certify(code=2)["why_not"]
    assert (reason["kind"], "an open capture" in reason["message"]) == ("capture", True)
    answer = box.json("end", code=1)
    assert (answer["grade"], answer["contests"]) == ("attested", [row])


@pytest.mark.parametrize("bring", [None, shutil.move, shutil.copy2])
def test_a_file_from_before_begin_does_not_count(box, bring):
    old = box.write("../outside/old.sav" if bring else box.saves / "auto.sav", "state")
    begin(box)
    if bring:
        bring(old, box.saves / "auto.sav")
    run = end(box, code=1)
    assert (run["end"], "stale" in run["cause"]) == ("failed", True)


def test_the_last_write_wins_and_older_files_are_passed_over(box):
    declare(box, 'outputs = { last = "*.sav", all = ["*.sav"], shots = "shots" }')
    for name in ("old.sav", "shots/old.png"):
        box.write(box.saves / name, "old")
    begin(box)
    with Game(box, box.game) as game:
        game.save("first", "z.sav")
        game.save("second", "a.sav")
        game.save("picture", "shots/new.png")
        game.do("import time; time.sleep(0.05)")
        game.save("third", "a.sav")
    run = end(box)
    assert box.kept(run, "last") == "third"
    listed = [
        [line.split()[3] for line in box.kept(run, n).splitlines()[1:]] for n in ("all", "shots")
    ]
    assert listed == [["a.sav", "z.sav"], ["new.png"]]


def test_a_half_written_file_is_never_hashed(box):
    begin(box)
    with Game(box, box.game) as game:
        game.do("file = open('auto.sav', 'w'); file.write('half'); file.flush()")
        for command in ("end", "abort"):
            assert "open for writing" in box.cli(command, "--wait", "0", code=2).stderr
        assert box.kinds() == []
        ending = box.start("end", "--json", "--wait", "600")
        game.do("file.write(' and half'); file.close()")
        (run,) = json.loads(ending.communicate()[0])["runs"]
    assert box.kept(run, "save") == "half and half"


def test_what_a_killed_writer_left_of_a_compressed_file_fails(box):
    begin(box)
    (box.saves / "auto.sav").write_bytes(gzip.compress(os.urandom(999))[:500])
    assert "half written" in end(box, code=1)["cause"]


def test_an_autosave_is_both_input_and_output(box):
    declare(box, 'inputs = ["{save}"]\noutputs = { save = "auto.sav" }', "Load {save}")
    auto = box.saves / "auto.sav"
    for _ in range(2):
        auto.write_text("turn 1")
        run = play(box, f"save={auto}", text="turn 2")
        assert (run["end"], box.kept(run, "save")) == ("complete", "turn 2")
    auto.write_text("turn 1")
    row = box.certify("p", f"save={auto}")["row"]

    (step,) = begin(box, f"save=@{row}:save")["steps"]
    with open(step.removeprefix("Load ")) as file:
        assert file.read() == "turn 2"
    box.cli("abort")


def test_an_input_that_changes_meanwhile_voids_the_capture(box):
    declare(box, 'inputs = ["mod.cfg"]\noutputs = ["auto.sav"]')
    box.write("mod.cfg", "one")
    begin(box)
    box.write("mod.cfg", "two")
    (box.saves / "auto.sav").write_text("state")
    assert end(box, code=2)["cause"] == "input 'mod.cfg' changed during the capture"


def test_so_does_one_that_is_put_back_afterwards(box):
    declare(box, 'inputs = ["mod.cfg"]\noutputs = ["auto.sav"]')
    box.write("mod.cfg", "one")
    begin(box)
    box.write("mod.cfg", "two")
    watcher_has_seen(box, "edited")
    (box.saves / "auto.sav").write_text("state")
    box.write("mod.cfg", "one")
    assert end(box, code=2)["cause"] == "input 'mod.cfg' changed during the capture"


def test_aborting_hides_no_dissent(box):
    for _ in range(2):
        play(box)
    box.certify()
    begin(box)
    assert end(box, command="abort")["end"] == "void"
    assert play(box, command="abort")["grade"] == "attested"
    assert box.standings() == ["certified"]

    dissent = play(box, text="other", command="abort")
    assert box.standings() == ["contested"]
    box.cli("set-aside", dissent["id"], "--why", "x")
    begin(box)
    (box.saves / "auto.sav").write_text("other")
    watcher_has_seen(box, "written")
    (box.saves / "auto.sav").unlink()
    assert "then removed" in end(box, command="abort")["cause"]
    assert box.standings() == ["contested"]
    box.assert_sound()


def test_end_needs_neither_the_watcher_nor_the_project_file(box):
    begin(box)
    for pid in box.processes():
        os.kill(pid, 9)
    (box.path / "ledgerd.toml").unlink()
    with Game(box, box.game) as game:
        game.save(name=os.fsdecode(b"\xff.sav"))
        assert end(box)["grade"] == "observed"
    assert [path.name for path in (box.ledger / "captures").iterdir()] == ["lock"]


def test_a_manual_procedure_is_never_launched(box):
    for command in ("run", "check", "submit"):
        assert "ledgerd begin p" in box.cli(command, "p", code=2).stderr


@pytest.mark.xdist_group("freeciv")
def test_freeciv_started_by_the_test_is_captured_and_certified(box):
    need("/usr/games/freeciv-server")
    shutil.copytree(PROJECT / "examples/freeciv", box.path, dirs_exist_ok=True)
    new = (box.path / "new.serv").read_text()
    box.write("short.serv", new.replace("endturn 40", "endturn 3"))
    box.sh("./play.sh", "short.serv")
    shutil.copy(next(box.path.glob("out/*-T0002-*")), box.path / "t2.sav.xz")
    for _ in range(2):
        words = ["by-hand", "save=t2.sav.xz", "--watch", "out", "--process", "freeciv-server"]
        assert (
            f"1. Run: ./play.sh load.serv {box.path}/t2.sav.xz" in box.cli("begin", *words).stdout
        )
        box.sh("./play.sh", "load.serv", "t2.sav.xz")
        run = end(box)
        assert (run["grade"], run["outputs"]["final"]["decoder"]) == ("observed", "xz+ini")
    assert box.certify("by-hand", "save=t2.sav.xz")["processes"] == 2
    box.assert_sound()


def test_it_notes_the_program_and_the_libraries_from_its_folder(box):
    need("cc")
    folder = box.outside / "game"
    main = """#include <stdio.h>
    int rule(void);
    int main() { FILE *f = fopen("a.sav", "w"); fprintf(f, "%d", rule()); fclose(f); getchar(); }"""
    library, program = folder / "lib/librules.so", folder / "bin" / box.game

    def build(rule):
        source = box.write(folder / "lib/rules.c", f"int rule(void) {{ return {rule}; }}")
        box.sh("cc", "-shared", "-fPIC", "-o", library, source)

    def played():
        begin(box)
        with subprocess.Popen([program], cwd=box.saves, stdin=subprocess.PIPE) as game:
            wait_for((box.saves / "a.sav").exists, "the save")
            watcher_has_seen(box, "sightings")
            (seen,) = box.ledger.glob("captures/*/seen.json")
            wait_for(lambda: "librules" in seen.read_text(), "the watcher to see the library")
            game.communicate()
        toolchain = box.record(end(box, code=None)["id"])["toolchain"]
        (box.saves / "a.sav").unlink()
        return toolchain

    build(1)
    box.sh("cc", "-o", program, box.write(folder / "bin/main.c", main), library)
    first = played()
    names = {"os", "gpu", f"program:{box.game}", f"file:{program}", f"file:{library}"}
    assert (first.keys(), played()) == (names, first)
    box.certify("p", "--no-run")
    build(2)
    said = box.json("status", "p", code=1)["stale"]
    assert [one["name"] for one in said] == [f"file:{library}"]
    assert played() == played() != first
    assert box.standings() == ["certified"]
