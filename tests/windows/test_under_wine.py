"""Windows programs that a Linux host runs, or captures, under Wine."""

import hashlib
import os

import pytest

pytestmark = pytest.mark.xdist_group("wine")

SAVE = """
#include <shlobj.h>
int main(int count, char **words) {
    char path[400];
    SHGetFolderPathA(0, CSIDL_PERSONAL, 0, 0, path);
    FILE *save = fopen(strcat(path, "\\\\turn.sav"), "ab");
    fputs("one turn", save);
    fclose(save);
    if (count > 1) *(volatile int *)0 = 1;
}
"""
LAUNCHER = """
int main(int count, char **words) {
    STARTUPINFOA how = {sizeof how};
    PROCESS_INFORMATION game;
    char line[] = "game.exe left-behind";
    if (count > 1) { fclose(fopen("started", "w")); Sleep(600000); }
    if (CreateProcessA(0, line, 0, 0, 0, DETACHED_PROCESS, 0, 0, &how, &game))
        WaitForSingleObject(game.hProcess, INFINITE);
}
"""


@pytest.fixture(scope="module")
def cache(shared):
    """So that the prefix is built once for all these tests."""
    return shared.top / "cache"


@pytest.fixture
def wined(box, cache):
    box.env["XDG_CACHE_HOME"] = str(cache)
    return box


def test_a_save_in_documents_is_certified_from_prefixes_that_are_not_built_anew(
    wined, compile_for_windows, cache
):
    compile_for_windows("game.exe", SAVE)
    keys = {"inputs": ["game.exe"], "outputs": {"save": "~/Documents/turn.sav"}, "trace": True}
    wined.declare(["wine", "game.exe"], **keys)
    said = wined.cli("certify", "p", "--gap", "0").text
    assert "certified: p" in said and said.count("building a Wine prefix") <= 1, said
    (row,) = wined.json("table")["rows"]
    assert row["outputs"][0]["files"] == [hashlib.sha256(b"one turn").hexdigest()]
    assert row["trace"] and not list(cache.rglob("turn.sav"))
    assert "building" not in wined.cli("run", "p").text


def test_a_crash_is_a_failure_even_if_wine_exits_0(wined, compile_for_windows):
    compile_for_windows("game.exe", SAVE)
    wined.declare(["wine", "game.exe", "crash"], inputs=["game.exe"])
    assert wined.run(code=1)["cause"] == "exit 5"
    wined.declare("wine game.exe crash; true", inputs=["game.exe"])
    assert wined.run(code=1)["cause"] == "killed by a crash under Wine"


def test_a_timeout_ends_the_game_that_a_launcher_started(wined, compile_for_windows):
    compile_for_windows("game.exe", LAUNCHER)
    wined.declare(["wine", "game.exe"], inputs=["game.exe"], timeout=10, workdir="in-place")
    assert wined.run(code=1)["cause"].startswith("timed out")
    assert (wined.path / "started").exists()
    assert "left-behind" not in wined.sh("ps", "-A", "-o", "args=").stdout


def test_a_capture_knows_the_game_and_its_library(box, compile_for_windows, wine_variables):
    game = """
    __declspec(dllimport) const char *rules(void);
    int main(void) {
        Sleep(500);
        FILE *save = fopen("out.sav", "wb");
        fputs(rules(), save);
        fclose(save);
        Sleep(500);
    }
    """
    (box.path / "saves").mkdir()
    box.write(
        "ledgerd.toml",
        '[procedures.p]\nsteps = ["End Turn"]\nroute = "load"\noutputs.save = "out.sav"\n',
    )

    def play_twice(rule):
        library = f'__declspec(dllexport) const char *rules(void) {{ return "{rule}"; }}'
        compile_for_windows("rules.dll", library, "-shared")
        if not (box.path / "Turns.exe").exists():
            compile_for_windows("Turns.exe", game, "-x", "none", "rules.dll")
        for name in ("turns.exe", "TURNS"):
            box.cli("begin", "p", "--watch", "saves", "--process", name)
            line = "wine ../Turns.exe > /dev/null 2>&1"
            box.sh("sh", "-c", line, cwd=box.path / "saves", env=wine_variables)
            said = box.json("end", code=None)
            assert said["grade"] == "observed"
        return box.record(said["runs"][0]["id"])

    run = play_twice("old")
    program = hashlib.sha256((box.path / "Turns.exe").read_bytes()).hexdigest()
    assert run["conditions"]["executable"] == program
    assert {"program:turns.exe", "file:{root}/rules.dll"} <= run["toolchain"].keys()
    box.certify()
    play_twice("patched")
    said = box.cli("status", code=None).text
    assert "differs elsewhere" in said and "rules.dll" in said and "contested" not in said
    box.sh("wineserver", "-w", env=wine_variables | {"PATH": os.environ["PATH"]})
