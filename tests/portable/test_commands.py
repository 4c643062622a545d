"""The commands, on a system that has no tracer."""

import os
import plistlib
import shutil
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hosts import IS_WINDOWS, SYSTEM

BYTES = "open('out.bin', 'wb').write(open('in.bin', 'rb').read() + b'\\r\\n\\x1a!')"
RANDOM = "import os; print('loss', os.urandom(8).hex())"


def test_a_row_is_made_verified_and_published(host):
    host.write("in.bin", b"a\r\n\x1ab")
    host.declare(BYTES, inputs=["main.py", "in.bin"], outputs={"made": "out.bin"})
    said = host.cli("certify", "p", "--gap", "0")
    assert "certified: p" in said and f"not traced: there is no tracer on {SYSTEM}" in said
    assert "0 not kept here" in host.cli("verify", "--deep")
    (row,) = host.json("table")["rows"]
    assert row["toolchain"]["os"].startswith(SYSTEM.lower())
    assert row["toolchain"]["python:msgspec"] and row["toolchain"]["program:python"]
    host.cli("get", f"{row['id']}:made", "-o", "got")
    assert (host.path / "got").read_bytes() == b"a\r\n\x1ab\r\n\x1a!"
    host.cli("report", "site")
    assert any(
        row["id"][:12] in page.read_text("utf-8") for page in host.path.glob("site/**/*.html")
    )
    host.cli("status", "p")
    failed = [one["name"] for one in host.doctor() if one["state"] == "failed"]
    assert failed == ([] if shutil.which("git") else ["git"])
    assert not os.listdir(host.top / "scratch")


def test_dissent_is_refused_and_explained(host):
    host.declare(RANDOM)
    assert "loss" in host.cli("certify", "p", "--gap", "0", code=1)
    first, second = host.json("run", "p", "-n", "2", code=None)["runs"]
    assert "loss" in host.cli("diff", first["id"], second["id"], code=1)


def test_compare_and_outcomes(host):
    count = host.top / "count"
    coin = f"f = open({str(count)!r}, 'a'); f.write('.'); print(f.tell() % 2)"
    program = f"import sys\nif sys.argv[1] == 'coin': {coin}\nelse: print(sys.argv[1])"
    host.declare(program, run=["python", "main.py", "{x}"], params={"x": "1"})
    assert "effect" in host.cli("compare", "p", "--set", "x=2", "--gap", "0")
    assert "seen 2 and 2 times" in host.cli("outcomes", "p", "x=coin", "-n", "4", "--gap", "0")


def test_check_needs_no_ledger(bare):
    bare.write("main.py", "import os; os.mkdir('d'); open('d/out', 'w').write('1')")
    assert "not traced" in bare.cli("check", "--gap", "0", "--", "python", "main.py")
    bare.write("main.py", "import os; os.mkdir('d'); open('d/out', 'w').write(os.urandom(8).hex())")
    assert "d/out" in bare.cli("check", "--gap", "0", "--", "python", "main.py", code=1)
    assert os.listdir(bare.path) == ["main.py"]


@pytest.mark.parametrize("has_git", [False, True], ids=["folder", "git"])
def test_add_finds_the_outputs_by_comparing_the_folder(bare, has_git):
    made = "open('build/out.txt', 'w').write(open('data/in.txt').read())"
    bare.write("tools/main.py", f"import os; os.makedirs('build', exist_ok=True); {made}")
    bare.write("data/in.txt", "one")
    if has_git:
        git = shutil.which("git") or pytest.skip("git is not installed")
        bare.write(".gitignore", "build\ndata\n")
        who = ("-c", "user.name=a", "-c", "user.email=a@example.org")
        for words in (["init"], ["add", "."], [*who, "commit", "-m", "first"]):
            bare.sh(git, *words)
    said = bare.cli("add", "p", "--gap", "0", "--", "python", str(Path("tools/main.py")))
    assert "certified" in said and "not traced" in said
    (row,) = bare.json("table")["rows"]
    bare.cli("get", f"{row['id']}:files", "-o", "../got")
    assert (bare.top / "got/build/out.txt").read_text() == "one"
    keys = tomllib.loads((bare.path / "ledgerd.toml").read_text())["procedures"]["p"]
    assert keys["inputs"] == ["data/in.txt", *([] if has_git else ["tools/main.py"])]
    assert keys.get("checkout", False) == has_git
    if has_git:
        bare.sh(git, "add", "--force", "ledgerd.toml", "data")
        bare.sh(git, *who, "commit", "-m", "second")
        bare.cli("certify", "p", "--gap", "0")
        assert "has no trace" in bare.cli("gate", "HEAD", "p", code=None)
    bare.write("data/in.txt", "two")
    bare.cli("status", "p", code=1)


def test_add_says_no_to_a_random_product(bare):
    bare.write("main.py", "import os; open('out.bin', 'wb').write(os.urandom(8))")
    assert "out.bin" in bare.cli("add", "p", "--gap", "0", "--", "python", "main.py", code=1)


def test_a_file_in_the_home_does_not_contest_the_row(bare):
    bare.write("main.py", "import os; open(os.path.expanduser('~/save.txt'), 'w').write('1')")
    assert "certified" in bare.cli("add", "p", "--gap", "0", "--", "python", "main.py")


def test_what_the_system_cannot_do_is_exit_2_and_records_nothing(host):
    host.declare("print(1)")
    for words in (["check", "p", "--vary"], ["check", "p", "--trace"]):
        assert f"no tracer on {SYSTEM}" in host.cli(*words, code=2)
    host.declare("print(1)", sandbox=True)
    assert f"there is none on {SYSTEM}" in host.cli("run", "p", code=2)
    host.declare("print(1)", outputs={"a": "Save", "b": "save"})
    assert "differ only in case" in host.cli("run", "p", code=2)
    assert "0 runs recorded" in host.cli("status")


def test_a_linked_input_is_copied_since_nothing_could_guard_it(host):
    host.write("data/in", "mine")
    linked = ["main.py", {"path": "data", "link": True}]
    host.declare("open('data/in', 'w').write('lost'); print(1)", inputs=linked)
    host.cli("run", "p")
    assert (host.path / "data/in").read_text() == "mine"


def test_a_pattern_that_never_ends_is_stopped(host):
    host.declare("print('a' * 64 + '!')", fail_on="(a+)+$")
    assert "a repeat inside a repeat" in host.cli("run", "p", code=None)


def test_the_key_is_private(host):
    def key_checks():
        return [one["message"] for one in host.doctor() if one["name"] == "key"]

    assert len(key_checks()) == 1
    if not IS_WINDOWS:
        (host.top / "home/state/ledgerd/keys/alice").chmod(0o644)
        assert "others may read it" in key_checks()


def test_the_service_is_the_systems_own(host):
    said = host.json("service", "install", "--dir", str(host.top), "--jobs", "2")
    data = Path(said["path"]).read_bytes()
    if IS_WINDOWS:
        task = ElementTree.fromstring(data)
        assert task.findtext(".//{*}Command") == sys.executable
        assert task.findtext(".//{*}Arguments").endswith("--jobs 2")
        assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S"
        assert said["commands"][0].startswith("schtasks /Create")
    else:
        words = plistlib.loads(data)["ProgramArguments"]
        assert (words[0], words[-2:]) == (sys.executable, ["--jobs", "2"])
        assert said["commands"][0].startswith("launchctl bootstrap gui/")
    host.cli("service", "install", "--dir", str(host.top))
    Path(said["path"]).write_text("another's")
    assert "--force" in host.cli("service", "install", "--dir", str(host.top), code=2)
    assert "systemd" in host.cli("service", "install", "--system", code=2)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_file_in_the_home_excuses_no_other_difference(bare, stream):
    said = f"print('project' in os.getcwd(), file=sys.{stream})"
    save = "open(os.path.expanduser('~/save.txt'), 'w').write('1')"
    bare.write("main.py", f"import os, sys; {save}; {said}")
    assert "no row" in bare.cli("add", "p", "--gap", "0", "--", "python", "main.py", code=1)
