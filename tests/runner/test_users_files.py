"""A run changes and deletes none of the user's files, through a link or from another commit."""

import errno
import os
import sys

import pytest
from sources import Venv, commit, git

HARM = [
    "rm {d}/raw",
    "rm -rf {d}/",
    "echo other > {d}/raw",
    "echo more >> {d}/raw",
    "echo new > {d}/new",
    "sed -i s/precious/x/ {d}/raw",
    "mv {d}/raw gone",
    "echo x > x; mv x {d}/raw",
    "truncate -s 0 {d}/raw",
    "chmod 000 {d}/raw",
    "touch -d 2001-01-01 {d}/raw",
    "ln {d}/raw hard && echo other > hard",
    "cd {d} && find . -type f -delete",
    "ln -sf /dev/null {d}/raw",
    "mkdir {d}/inner",
]
ALL_HARM = "; ".join(f"({one})" for one in HARM)


def state(folder):
    found = {}
    for path in folder.rglob("*"):
        if not {".git", ".ledger"} & {*path.parts}:
            now = path.lstat()
            found[path] = now.st_mode, now.st_mtime_ns, path.is_file() and path.read_bytes()
    return found


@pytest.fixture
def project(box):
    box.write(".gitignore", "data\n.venv\nnode_modules\n")
    box.write("data/raw", "precious\n")
    return box


def harmless(box, *words, code=None):
    before = state(box.path)
    said = box.cli(*words, code=code).text
    assert state(box.path) == before
    return said


@pytest.mark.parametrize("harm", HARM)
def test_a_linked_input(project, harm):
    project.declare(
        f"cat data/raw; {harm.format(d='data')}", inputs=[{"path": "data", "link": True}]
    )
    assert "void: it was kept from changing 'data/" in harmless(project, "run", "p", code=2)
    assert project.standings() == []


def test_no_call_changes_a_linked_input(project):
    ways = ["os.chmod(n, 0)", "os.chown(n, 1, 1)", "os.utime(n)", "os.setxattr(n, 'user.a', b'')"]
    ways += ["os.removexattr(n, 'user.a')"]
    ways += [way.replace("(n", "(os.open(n, 0)") for way in ways]
    ways += ["os.truncate(n, 0)", "os.lchown(n, 1, 1)", "os.mkfifo(n + '2')"]
    ways += ["socket.socket(1).bind(n + '2')", "fcntl.ioctl(os.open(n, 0), 0x40086602, bytes(8))"]
    ways += ["open(f'/dev/fd/{os.open(n, os.O_PATH)}', 'w')"]
    # fchmodat2, setxattrat, removexattrat and file_setattr.
    ways += [f"call({number})" for number in (452, 463, 466, 469)]
    project.write(
        "go.py",
        f"""import ctypes, fcntl, os, socket
n, c = "data/raw", ctypes.CDLL(None, use_errno=True)
def call(number):
    if c.syscall(number, -100, n.encode(), 0, 0, 0, 0): raise OSError(ctypes.get_errno(), "")
with open("{project.outside}/errors", "w") as errors:
    for way in {ways}:
        try: eval(way)
        except OSError as error: print(error.errno, file=errors)""",
    )
    project.declare([sys.executable, "go.py"], inputs=["go.py", {"path": "data", "link": True}])
    harmless(project, "run", "p", code=2)
    assert (project.outside / "errors").read_text().split() == [str(errno.EROFS)] * len(ways)


def test_a_probe_of_io_uring_excuses_no_failure(project):
    script = "import ctypes; ctypes.CDLL(None).syscall(425, 1, 0); exit(3)"
    project.declare([sys.executable, "-c", script], inputs=[{"path": "data", "link": True}])
    assert project.run(code=1)["end"] == "failed"


def test_what_only_reads_a_linked_input_is_not_hindered(project):
    script = """
import os, sqlite3, sys
sys.path.append("data")
import helper
os.makedirs("data", exist_ok=True)
os.chmod("data/raw", os.stat("data/raw").st_mode & 0o777)
print(helper.x, sqlite3.connect("data/db").execute("select * from t").fetchall())
open("out", "w").write(open("data/raw").read())
"""
    project.write("data/helper.py", "x = 1")
    project.sh(
        sys.executable,
        "-c",
        "import sqlite3; sqlite3.connect('data/db').execute('create table t(a)')",
    )
    linked = [{"path": "data", "link": True}]
    project.declare([sys.executable, "-c", script], inputs=linked, outputs=["out"])
    assert "certified" in harmless(project, "certify", "p", "--gap=0", code=0)


@pytest.mark.parametrize(
    ("place", "keys"),
    [
        ("data", {"workdir": "in-place", "inputs": ["data"]}),
        ("data", {"workdir": "in-place", "reads": ["data"]}),
        ("{{root}}/data", {}),
        ("{{root}}/data", {"reads": ["data"]}),
        ("data", {"inputs": [{"path": "data", "link": True}]}),
        ("{checkout}/data", {}),
        ("{{root}}/tracked-link", {}),
        ("{{root}}/node_modules/x", {}),
        ("{{root}}/.venv/x", {}),
    ],
)
def test_the_checkout_while_another_commit_runs(project, place, keys):
    Venv(project)
    for folder in ("node_modules/x", ".venv/x"):
        project.write(f"{folder}/raw", "precious\n")
    (project.path / "tracked-link").symlink_to(project.path / "data")
    folder = place.format(checkout=project.path)
    project.declare(f"cat {folder}/raw; {ALL_HARM.format(d=folder)}; true", **keys)
    commit(project)
    for command in ("check", "certify"):
        assert "run " in harmless(project, command, "p", "--gap=0", "--rev", "HEAD")


def test_a_control_that_does_what_the_traced_run_did_not(project):
    project.declare(f"echo hello; mkdir {project.outside}/first || rm {project.path}/data/raw")
    commit(project)
    said = harmless(project, "certify", "p", "--rev", "HEAD", code=2)
    assert "kept from changing 'data/raw'" in said


@pytest.mark.parametrize(
    "keys",
    [
        {"versions": ["sh harm.sh"]},
        {"outputs": {"o": {"from": "stdout", "decode": ["sh", "harm.sh"]}}},
    ],
)
def test_another_commits_version_and_decode_commands(project, keys):
    project.write("harm.sh", "rm data/raw; echo '[1]'")
    project.declare("cat data/raw", inputs=["data"], **keys)
    commit(project)
    harmless(project, "run", "p", "--rev", "HEAD")


@pytest.mark.parametrize("beside", ["data/other", "data/__pycache__/other"])
def test_bytecode_that_was_refused_excuses_no_failure(project, beside):
    project.write(beside, "")
    project.write("data/helper.py", "x = 1")
    project.write("go.py", "import sys; sys.path.append('data'); import helper; print(helper.x)")
    project.declare(
        f"{sys.executable} go.py && test ! -e {project.outside}/broken",
        inputs=["go.py", {"path": "data", "link": True}],
    )
    project.certify()
    (project.outside / "broken").touch()
    harmless(project, "run", "p", code=1)
    assert project.standings() == ["contested"]


def test_a_refusal_that_the_command_notices_is_no_dissent(project):
    project.declare(
        "(exec 3<> data/raw) && echo rw || echo ro", inputs=[{"path": "data", "link": True}]
    )
    assert project.run(code=2)["end"] == "void"


def test_ignored_data_that_is_a_link_to_elsewhere_and_too_large_to_copy(box):
    large = box.write(box.outside / "store/raw", "precious\n")
    os.truncate(box.write(box.outside / "store/huge", ""), 2 << 30)
    (box.path / "data").symlink_to(large.parent)
    box.write(".gitignore", "data\n")
    box.declare("cd {root}/data; rm raw; echo hello")
    commit(box)
    assert "kept from changing" in box.cli("check", "p", "--rev", "HEAD", code=2).text
    assert large.exists()


def test_an_old_commit_may_clean_up_its_own_copy(project):
    project.declare("ls {root}/data | grep raw; touch {root}/data/tmp; rm {root}/data/tmp")
    commit(project)
    assert "repeats" in harmless(project, "check", "p", "--gap=0", "--rev", "HEAD", code=0)


@pytest.fixture
def modes(box):
    """Two commits, of which only the second can run its script."""
    box.traces = True
    script = box.write("gen.sh", "#!/bin/sh\necho hi\n")
    box.write("Makefile", "all:\n\t@./gen.sh\n")
    box.declare(["make", "-s"], inputs=["Makefile", "gen.sh"])
    commit(box)
    script.chmod(0o755)
    commit(box)
    return box


@pytest.mark.parametrize("is_certified_first", [True, False])
def test_commits_that_differ_in_a_mode_do_not_contest_each_other(modes, is_certified_first):
    if is_certified_first:
        modes.certify()
    modes.certify("p", "--rev", "HEAD~", code=1)
    modes.certify()
    assert modes.standings() == ["certified"]
    modes.cli("gate", "HEAD")
    modes.cli("gate", "HEAD~", code=1)
    modes.assert_sound()


def test_a_mode_that_changes_the_result_gives_two_rows_and_a_finding(modes):
    modes.declare("test -x gen.sh; echo $?", inputs=["gen.sh"])
    said = modes.json("compare", "p", "--base-rev", "HEAD~", "--gap=0", "--config", "ledgerd.toml")
    assert (said["verdict"], modes.standings()) == ("effect", ["certified"] * 2)
    for side in ("base", "other"):
        assert modes.json("reproduce", said[side]["row"], "--yes")["agrees"]


def test_a_chmod_in_the_checkout_is_a_change(modes):
    modes.certify()
    git(modes, "checkout", "-q", "HEAD~")
    assert "executable inputs" in modes.cli("status", "p", code=1).text
    assert [one["kind"] for one in modes.json("status", "p", code=1)["why_not"]] == ["no-row"]
    modes.run(code=1)
    assert modes.standings() == ["certified"]


def test_a_folder_of_the_checkout_that_it_may_read(project):
    project.declare(f"cat {{root}}/data/raw; {ALL_HARM.format(d='{root}/data')}", reads=["data"])
    assert "void: it was kept from changing 'data/raw'" in harmless(project, "run", "p", code=2)
