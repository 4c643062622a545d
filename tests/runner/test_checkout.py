"""`checkout = true` and `git = true`, with every command that finds a run's files."""

import os
import shutil

import pytest
from box import need
from sources import change, commit, git

SHOW = "find . -name .git -prune -o ! -type d -printf '%p %y %m\\n' | sort; cat a"


def declare(box, run=SHOW, **keys):
    box.declare(run, **{"checkout": True, "outputs": "all", "trace": True} | keys)


@pytest.fixture
def project(box):
    box.write("tool", "#!/bin/sh\n", 0o755)
    (box.path / "link").symlink_to("nowhere")
    change(box, {"a": "one\n", "docs/b": "b\n", ".gitignore": "ignored\n"})
    return box


def test_a_run_gets_what_git_tracks_with_modes_and_links(project):
    project.write("ignored", ""), project.write("untracked", "")
    declare(project, **{"except": ["docs"]})
    commit_id = git(project, "rev-parse", "HEAD")
    run = project.run()
    assert project.kept(run) == "./.gitignore f 644\n./a f 644\n./link l 777\n./tool f 755\none\n"
    assert (run["source"]["commit"], run["source"]["clean"]) == (commit_id, True)
    project.write("docs/b", "edited\n")
    assert project.run()["subject"] == run["subject"]
    (project.path / "tool").chmod(0o644)
    other = project.run()
    assert (other["subject"] != run["subject"], other["source"]["clean"]) == (True, False)


def test_each_copy_has_times_of_its_own(project):
    declare(project, "stat -c %y a tool | uniq")
    first, second = (project.kept(project.run()) for _ in "12")
    assert (first.count("\n"), first != second) == (1, True)


@pytest.mark.parametrize("setting", ["core.autocrlf=true", "core.fileMode=false", "sparse"])
def test_a_file_that_git_calls_unchanged_is_as_the_commit_has_it(project, setting):
    declare(project)
    commit(project)
    subject = project.run()["subject"]
    if setting == "sparse":
        git(project, "sparse-checkout", "set", "nothing")
    else:
        git(project, "config", *setting.split("="))
        (project.path / "a").unlink()
        git(project, "checkout", "a")
        (project.path / "a").chmod(0o755 if "Mode" in setting else 0o644)
    assert project.run()["subject"] == subject


def travels(box, cwd=None, needs_clone=False):
    """Asserts that one row answers for the checkout, the commit, the gate and a reviewer."""
    commit(box)
    row = box.certify(cwd=cwd)["row"]
    assert box.certify("p", "--rev", "HEAD", "--again", cwd=cwd)["row"] == row
    assert box.json("gate", "HEAD", "p", cwd=cwd)["ok"]
    box.cli("export", row, "--bundle", box.outside / "b.zip", cwd=cwd)
    reviewer = box.another("reviewer")
    if needs_clone:
        assert "clone" in reviewer.cli("reproduce", box.outside / "b.zip", "--yes", code=2).text
        git(reviewer, "clone", "--quiet", box.path, ".")
    assert reviewer.json("reproduce", box.outside / "b.zip", "--yes")["agrees"]
    change(box, {"a": "later\n"})
    box.cli("gate", "HEAD", "p", cwd=cwd, code=1)
    assert box.json("reproduce", row, "--yes", cwd=cwd)["agrees"]
    box.assert_sound()


@pytest.mark.parametrize("sandbox", [False, True])
def test_one_row_answers_everywhere(project, sandbox):
    need(*["bwrap"] * sandbox)
    declare(project, sandbox=sandbox, inputs=[{"path": "out", "empty": True}])
    travels(project)


@pytest.mark.parametrize("sandbox", [False, True])
def test_so_it_does_in_a_subfolder(project, sandbox):
    need(*["bwrap"] * sandbox)
    script = "cat ../../a > out; cp out ../up; git describe --always --dirty; basename $PWD"
    declare(project, script, git=True, sandbox=sandbox)
    folder = project.write("apps/one/x", "x\n").parent
    shutil.move(project.path / "ledgerd.toml", folder)
    commit(project)
    run = project.run(cwd=folder)
    assert project.kept(run) == git(project, "describe", "--always") + "\none\n"
    assert run["outputs"]["files"]["members"].keys() == {"out", "(above)/apps/up"}
    travels(project, folder, needs_clone=True)


def test_and_with_a_submodule_and_lfs(project):
    need("git-lfs")
    inner = project.outside / "inner"
    project.write(inner / "c", "inner\n")
    commit(project, inner)
    git(project, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner, "lib")
    git(project, "lfs", "install")
    change(project, {".gitattributes": "*.bin filter=lfs -text\n", "model.bin": "weights\n"})
    declare(
        project, "cat lib/c model.bin; git status --short; git -C lib log --format=%T", git=True
    )
    tree = git(project, "log", "--format=%T", cwd=inner)
    assert project.kept(project.run()) == f"inner\nweights\n{tree}\n"
    declare(project, "cat a lib/c model.bin")
    travels(project)
    git(project, "submodule", "--quiet", "deinit", "--all")
    assert not project.run(code=1)["source"]["clean"]


def test_its_repository_has_history_and_tags_and_nothing_of_the_users(project):
    git(project, "tag", "-a", "-m", "one", "v1")
    git(project, "remote", "add", "origin", "https://me:hunter2@example.org/x")
    project.write(".git/hooks/post-commit", "")
    script = "git describe --tags --dirty; git remote; git ls-files; ls .git/hooks 2> /dev/null"
    declare(project, f"{script}; git log --oneline | wc -l", git=True, **{"except": ["docs"]})
    commit(project)
    names = git(project, "ls-files")
    first = project.run()
    assert project.kept(first) == f"{git(project, 'describe')}\n{names}\n2\n"
    git(project, "tag", "v2")
    assert project.kept(project.run()).startswith("v2\n")
    assert project.json("reproduce", first["id"], "--yes")["agrees"]
    project.write("new", ""), git(project, "add", "new")
    assert project.kept(project.run()).startswith(f"v2-dirty\n{git(project, 'ls-files')}\n")


def test_a_server_gates_a_tag_that_is_being_pushed(project):
    declare(project, "git describe --tags", git=True)
    commit(project)
    git(project, "tag", "v1")
    project.certify()
    git(project, "tag", "--delete", "v1")
    project.cli("gate", "HEAD", "p", "--ref", "refs/tags/v1")
    for more in (["--ref", "refs/tags/v2"], []):
        project.cli("gate", "HEAD", "p", *more, code=1)


def test_bisect_finds_the_commit_that_changed_a_new_file(project):
    declare(project, "cat docs/* | wc -l")
    commit(project)
    good = git(project, "rev-parse", "HEAD")
    change(project, {"a": "two\n"})
    change(project, {"docs/c": "c\n"})
    bad = git(project, "rev-parse", "HEAD")
    change(project, {"a": "three\n"})
    assert bad[:12] in project.cli("bisect", "p", good, "HEAD", "--gap=0", code=None).stdout


def test_a_new_source_that_git_does_not_track_is_no_yes(project):
    change(project, {"src/a.c": "a\n"})
    declare(project, "cat src/*.c; cat local.h 2> /dev/null; echo x > src/made.c")
    project.certify()
    for name in ("notes.txt", "src/made.c", "src/notes.txt", "docs/new.c"):
        project.write(name, "")
    project.cli("status", "p")
    project.write("src/b.c", "b\n")
    for command in ("status", "certify"):
        assert "`git add src/b.c`" in project.cli(command, "p", code=1).text
    os.rename(project.path / "src/b.c", project.path / "local.h")
    project.cli("status", "p", code=1)


def test_an_edit_of_a_file_that_it_never_read_is_no_way_out_of_dissent(project):
    declare(project, "cat a; echo $WHIM", pass_env=["WHIM"], not_secret=["WHIM"])
    project.certify(env={"WHIM": "a"})
    project.run(env={"WHIM": "b"})
    project.write("docs/b", "edited\n")
    project.certify(env={"WHIM": "a"}, code=1)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"checkout": False, "git": True}, "needs checkout = true"),
        ({"checkout": False, "except": ["a"]}, "needs checkout = true"),
        ({"workdir": "in-place"}, "cannot go with"),
        ({"inputs": [".git"]}, "git = true"),
        ({"params": {"run-home": "x"}}, "and not root"),
        ({"masks": {"files:/a": {"names": "x", "why": "y"}}}, "whole files"),
    ],
)
def test_a_bad_declaration(project, keys, words):
    declare(project, **keys)
    assert words in project.cli("run", "p", code=2).text


def test_outside_git_it_says_what_to_do(box):
    declare(box)
    assert "list files in `inputs`" in box.cli("run", "p", code=2).text
