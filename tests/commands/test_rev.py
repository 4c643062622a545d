"""--rev and --base-rev: another commit's files, with the checkout left alone."""

import os
import shutil

import pytest
from box import need
from sources import Venv, change, commit, git, snapshot
from tools import use_git_3_defaults


@pytest.fixture
def two(box):
    """Two commits, and a checkout that is like neither."""
    box.declare("cat in", inputs=["in"])
    box.old, box.new = change(box, {"in": "old"}), change(box, {"in": "new"})
    box.write("in", "edited")
    return box


def printed(box, *words, **options):
    return box.kept(box.run(*words, **options))


def test_each_command_takes_the_commit_and_touches_nothing(two):
    git(two, "stash")
    two.write("in", "staged")
    git(two, "add", "in")
    two.write("in", "edited")
    two.write(".git/hooks/post-index-change", "#!/bin/sh\ntouch ran\n", 0o755)
    git(two, "config", "core.splitIndex", "true")
    before = snapshot(two)
    assert not two.json("status", "p", "--rev", two.old, code=1)["certified"]
    run = two.run("p", "--rev", "HEAD~1")
    assert (two.kept(run), run["source"]["commit"], run["source"]["clean"]) == (
        "old",
        two.old,
        True,
    )
    assert two.json("check", "p", "--rev", "HEAD", "--gap=0")["trace"]["complete"]
    assert two.json("check", "--rev", "HEAD~1", "--gap=0", "--", "grep", "old", "in")["repeats"]
    made = two.certify("p", "--rev", two.old)
    # The traced run and the control that `run` made are a row already.
    assert (len(made["runs"]), made["trace"]["complete"]) == (0, True)
    assert two.json("status", "p", "--rev", two.old)["certified"]
    found = two.json("compare", "p", "--base-rev", two.old, "--rev", two.new, "--gap=0")
    assert found["groups"][0]["example"]["values"] == ["old", "new"]
    assert snapshot(two) == before
    assert not os.listdir(two.scratch)
    two.assert_sound()


def test_the_subject_is_that_of_a_checkout_of_the_commit(two):
    row = two.certify("p", "--rev", "HEAD")["row"]
    tip = two.tip()
    assert two.certify("p", "--rev", "HEAD")["row"] == row
    assert two.tip() == tip
    git(two, "checkout", "in")
    assert two.json("status", "p")["rows"][0]["id"] == row


def test_which_file_of_procedures_is_taken(two):
    two.declare("cat in in", inputs=["in"])
    two.declare("rev in", "later", inputs=["in"])
    assert printed(two, "p", "--rev", two.old) == "old"
    run = two.run("p", "--rev", two.old, "--config", "ledgerd.toml")
    assert (two.kept(run), run["source"]["clean"]) == ("oldold", True)
    assert printed(two, "later", "--rev", two.old) == "dlo"
    outside = shutil.copy(two.path / "ledgerd.toml", two.outside / "mine.toml")
    assert printed(two, "p", "--rev", two.old, "--config", outside) == "oldold"
    broken = change(two, {"ledgerd.toml": "[procedures.p]\nrun = 3\nroute = 'x'\n"})
    assert (
        f"{broken[:12]}:./ledgerd.toml: procedures.p.run"
        in two.cli("run", "p", "--rev=HEAD", code=2).text
    )


def test_hints_name_the_commit_and_work(two):
    said = two.cli("status", "p", "--rev", "HEAD~1", code=1).stdout
    hint = said.split("next: `")[1].split("`")[0]
    two.sh("sh", "-c", f"{hint} --gap 0")
    two.cli("status", "p", "--rev", "HEAD~1")


@pytest.mark.parametrize("rev", ["nothing", "--all", "HEAD~1..HEAD", "^HEAD", "HEAD:in", ""])
def test_what_is_not_one_commit_is_refused(two, rev):
    assert "has no commit" in two.cli("run", "p", f"--rev={rev}", code=2).text
    assert two.kinds() == []


def test_it_needs_git(box):
    box.declare("echo a")
    assert "is not in a Git repository" in box.cli("run", "p", "--rev=HEAD", code=2).text


@pytest.mark.parametrize("newest", [False, True])
def test_links_programs_line_ends_and_a_subfolder(box, newest):
    if newest:
        use_git_3_defaults(box)
    box.write("shared/data", "shared ")
    box.write(".gitattributes", "*.txt eol=crlf\n*.txt export-ignore\n")
    box.write("app/a b.txt", "line\n")
    box.write("app/go", '#!/bin/sh\ncat link "a b.txt"\n', 0o755)
    (box.path / "app/link").symlink_to("../shared/data")
    box.declare("./go", inputs=["go", "link", "*.txt"])
    (box.path / "ledgerd.toml").rename(box.path / "app/ledgerd.toml")
    first = commit(box)
    change(box, {"shared/data": "later", "app/go": None, "app/ledgerd.toml": None})
    made = box.certify("p", "--rev", first, cwd=box.path / "app")
    assert made["runs"][0]["outputs"]["stdout"]["size"] == len("shared line\r\n")
    assert made["runs"][0]["source"] == {
        "commit": first,
        "clean": True,
        "folder": "app",
        "ignored": [],
    }
    box.cli("gate", first, cwd=box.path / "app")


def test_a_submodule_is_taken_as_the_commit_has_it_or_refused_by_name(box):
    library = box.another("library")
    change(library, {"f": "one"})
    box.declare("cat lib/f", inputs=["lib"])
    box.declare("echo apart", "apart")
    commit(box)
    git(box, "-c", "protocol.file.allow=always", "submodule", "add", library.path, "lib")
    first = commit(box)
    box.write("lib/f", "two")
    commit(box, box.path / "lib")
    commit(box)
    assert box.kept(box.certify("p", "--rev", first)["runs"][0]) == "one"
    box.cli("gate", first, "p")
    box.cli("gate", "HEAD", "p", code=1)
    git(box, "rm", "-q", "lib")
    commit(box)
    assert printed(box, "p", "--rev", first) == "one"
    shutil.rmtree(box.path / ".git/modules")
    assert "the submodule lib is not here" in box.cli("run", "p", "--rev", first, code=2).text
    (reason,) = box.json("gate", first, "p", code=1)["why_not"]
    assert reason["kind"] == "definition" and "the submodule lib is not here" in reason["message"]
    assert printed(box, "apart", "--rev", first) == "apart\n"


def test_lfs_gives_its_content_or_is_refused_by_name(box):
    need("git-lfs")
    box.declare("cat big.bin", inputs=["big.bin"])
    commit(box)
    git(box, "lfs", "install")
    git(box, "lfs", "track", "*.bin")
    first = change(box, {"big.bin": "one"})
    change(box, {"big.bin": "two"})
    assert git(box, "show", f"{first}:big.bin").startswith("version ")
    assert box.kept(box.certify("p", "--rev", first)["runs"][0]) == "one"
    shutil.rmtree(box.path / ".git/lfs")
    assert "'big.bin' is in Git LFS" in box.cli("run", "p", "--rev", first, code=2).text
    box.cli("gate", first)
    box.cli("gate", "HEAD", code=1)


def test_ignored_paths_that_it_names_come_from_the_checkout(box):
    box.write(".gitignore", "data/*.csv\n.venv\nsecret\n")
    Venv(box).install("dep", "1.0", "word = 'dep'")
    box.write("data/a.csv", "rows ")
    box.write("secret", "")
    run = (
        "cat data/*; ls {root}; {root}/.venv/bin/python -c 'import dep_module as d; print(d.word)'"
    )
    box.declare(run, inputs=["data"], packages=["python:dep"])
    first = change(box, {"data/notes": "old "})
    subject = box.json("status", "p", code=1)["subject"]
    change(box, {"data/notes": "new "})
    made = box.certify("p", "--rev", first)
    assert box.kept(made["runs"][0]) == "rows old data\nledgerd.toml\ndep\n"
    assert (made["subject"], made["runs"][0]["source"]["ignored"]) == (subject, ["data/a.csv"])
    assert made["runs"][0]["source"]["clean"]
    assert box.json("status", "p", "--rev", first)["stale"] == []


def test_in_place_it_builds_afresh_and_writes_nothing_in_the_checkout(box):
    need("make")
    box.write(".gitignore", "*.o\nout\n")
    box.write("Makefile", "out: src/a.o FORCE\n\tcp src/a.o out\n%.o: %.c\n\tcp $< $@\nFORCE:\n")
    box.declare("make -s", inputs=["Makefile", "src/*.c"], outputs=["out"], workdir="in-place")
    first = change(box, {"src/a.c": "old"})
    change(box, {"src/a.c": "new"})
    box.sh("make")
    before = snapshot(box)
    assert box.kept(box.run("p", "--rev", first), "out") == "old"
    assert snapshot(box) == before


def test_a_build_through_root_leaves_the_checkouts_objects_alone(box):
    need("make", "cc")
    rules = "build/app: build/a.o\n\t$(CC) -o $@ $<\n"
    rules += "build/a.o: a.c\n\tmkdir -p build; $(CC) -c -o $@ $<\n"
    box.declare("make -sC {root} && {root}/build/app; echo $?", inputs=["a.c", "Makefile"])
    first = change(
        box, {".gitignore": "build\n", "Makefile": rules, "a.c": "int main() { return 3; }"}
    )
    change(box, {"a.c": "int main() { return 4; }"})
    box.sh("make")
    before = snapshot(box)
    assert printed(box, "p", "--rev", first) == "3\n"
    assert snapshot(box) == before


def test_a_stale_object_among_the_inputs_is_not_trusted(box):
    need("make")
    box.write(".gitignore", "*.o\n")
    box.write("Makefile", "all: a.o\n\t@cat a.o\n%.o: %.c\n\t@cp $< $@\n")
    box.declare("make", inputs=["."])
    first = change(box, {"a.c": "old"})
    change(box, {"a.c": "new"})
    box.sh("make")
    assert printed(box, "p", "--rev", first) == "old"
    assert (box.path / "a.o").read_text() == "new"


def test_unchanged_files_keep_their_times_so_that_a_row_is_not_contested(box):
    box.declare("tar cf - in", inputs=["in"])
    change(box, {"in": "x"}, mode=0o600)
    os.utime(box.path / "in", (1e9, 1e9))
    row = box.certify()["row"]
    assert box.certify("p", "--rev=HEAD", "--again")["row"] == row


def test_a_typed_file_is_the_commits_if_it_is_tracked(box):
    box.declare("cat {f}", inputs=["{f}"])
    first = change(box, {"a.txt": "old"})
    change(box, {"a.txt": "new", "b.txt": "later"})
    box.write("mine.txt", "mine")
    assert printed(box, "p", "f=a.txt", "--rev", first) == "old"
    run = box.run("p", "f=mine.txt", "--rev", first)
    assert (box.kept(run), run["source"]["clean"]) == ("mine", False)
    assert "'b.txt' does not exist" in box.cli("run", "p", "f=b.txt", "--rev", first, code=2).text


def assert_void(box, cause, *words):
    for command in ("run", "certify", "check", "outcomes"):
        assert cause in box.cli(command, "p", *words, code=2).text
    runs = [box.record(key) for key in box.records()[1:]]
    assert [(run["end"], "trace" in run) for run in runs] == [("void", True)] * 4


def test_reading_the_checkouts_file_is_void(box):
    box.declare(f"cat {box.path}/helper")
    first = change(box, {"helper": "old"})
    change(box, {"helper": "new"})
    assert_void(box, "That is the checkout's file", "--rev", first)
    assert 'inputs = ["helper"]' in box.cli("run", "p", "--rev=HEAD", code=2).text
    box.declare(f"cat {box.path}/helper", inputs=["helper"])
    commit(box)
    assert printed(box, "p", "--rev=HEAD") == "new"


def test_an_editable_install_is_void_and_its_cure_works(box):
    box.write(".gitignore", ".venv\n__pycache__\n")
    Venv(box).install_editable(box.path / "src")
    box.declare("python -c 'import mine'", inputs=["src"])
    first = change(box, {"src/mine.py": "print('old')"})
    change(box, {"src/mine.py": "print('newer')"})
    assert_void(box, 'PYTHONPATH = "src"', "--rev", first)
    box.declare("python -c 'import mine'", inputs=["src"], env={"PYTHONPATH": "src"})
    assert printed(box, "p", "--rev", first, "--config=ledgerd.toml") == "old\n"


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (["./nothing"], "could not start"),
        ("./nothing", "a program could not be run"),
        ("cat local.cfg", "the export has not got local.cfg"),
        ("git rev-parse HEAD", "its `git` found no repository"),
        ("cat .git/HEAD", "the export has not got .git"),
        ("pwd", "output 'stdout' holds it"),
    ],
)
def test_what_only_an_export_causes_is_void(box, run, cause):
    box.write(".gitignore", "local.cfg\n")
    box.declare(run, workdir="in-place")
    change(box, {"local.cfg": "x"})
    assert_void(box, cause, "--rev=HEAD")


@pytest.mark.parametrize("trace", [False, True])
def test_an_export_that_lacks_an_ignored_file_does_not_contest_the_row(box, trace):
    box.declare("sh go.sh", inputs=["go.sh"], workdir="in-place", trace=trace)
    script = "x=0; [ -f local.cfg ] && . ./local.cfg; echo $x"
    change(box, {".gitignore": "local.cfg\n", "local.cfg": "x=1", "go.sh": script})
    box.certify()
    for command in (["certify", "--again"], ["run"]):
        said = box.cli(*command, "p", "--rev=HEAD", code=2).text
        assert "the export has not got local.cfg" in said
    assert box.json("status", "p")["rows"][0]["elsewhere"] == []


def test_but_an_idle_look_for_one_is_no_fault(box):
    box.declare("[ -e .cache ]; [ -e .git ]; echo same", workdir="in-place")
    change(box, {".gitignore": ".cache\n", ".cache": "1"})
    row = box.certify()["row"]
    assert box.certify("p", "--rev=HEAD", "--again")["row"] == row


def test_a_commit_that_really_fails_is_recorded_as_failed(box):
    box.declare("cat gone", workdir="in-place")
    commit(box)
    assert box.run("p", "--rev=HEAD", code=1)["end"] == "failed"


def test_in_the_sandbox(box):
    need("bwrap")
    box.write(".gitignore", "data/big\n")
    box.write("data/big", "big ")
    box.declare("cat data/*", inputs=[{"path": "data", "link": True}], sandbox=True)
    first = change(box, {"data/small": "old"})
    change(box, {"data/small": "new"})
    assert printed(box, "p", "--rev", first) == "big old"


def test_a_trace_of_another_commit_does_not_make_the_checkout_stale(box):
    box.declare("sh {root}/helper", trace=True, reads=["helper"])
    first = change(box, {"helper": "echo a"})
    change(box, {"helper": "echo a # tidied"})
    box.certify()
    assert box.json("status", "p", "--rev", first, code=1)["why_not"][0]["kind"] == "stale"
    assert len(box.certify("p", "--rev", first)["runs"]) == 1
    assert (
        box.json("status", "p")["stale"] == box.json("status", "p", "--rev", first)["stale"] == []
    )


def test_a_trace_under_other_masks_can_be_stale_too(box):
    box.declare("sh {root}/helper; echo b", trace=True)
    box.write("helper", "echo a")
    box.certify()
    box.write("helper", "echo a # tidied")
    box.declare("sh {root}/helper; echo b", trace=True, masks={"/0": "noise"})
    made = box.certify()
    assert (made["stale"], len(box.json("show", made["row"])["rows"]) > 0) == ([], True)
    assert box.record(made["trace"]["run"])["mask_set"]


def compare(box, *words, **options):
    return box.json("compare", "p", "--gap=0", *words, **options)


def test_compare_holds_the_checkout_against_a_commit(two):
    found = compare(two, "--base-rev=HEAD", "--summary", two.outside / "summary.md")
    assert (found["verdict"], found["groups"][0]["example"]["values"]) == (
        "effect",
        ["new", "edited"],
    )
    assert "| output | path |" in (two.outside / "summary.md").read_text()
    assert two.json("status", found["finding"])["findings"][0]["standing"] == "recorded"
    compare(two, "--base-rev=HEAD", "--expect=no-effect", code=1)


def test_a_refactoring_has_no_effect_and_nor_has_an_unrelated_change(box):
    box.declare("sh go", inputs=["go"])
    change(box, {"go": "echo 4"})
    change(box, {"go": "echo $((2 + 2))"})
    assert compare(box, "--base-rev=HEAD~1", "--expect=no-effect")["finding"]
    change(box, {"README": "words"})
    found = compare(box, "--base-rev=HEAD~1", "--expect=no-effect")
    assert (found["verdict"], found["finding"]) == ("no-effect", None)
    compare(box, "--base-rev=HEAD~1", "--expect=effect", code=1)


def test_the_control_comes_first(box):
    box.declare("sh go", inputs=["go"])
    change(box, {"go": "echo $$"})
    change(box, {"go": "echo 1"})
    found = compare(box, "--base-rev=HEAD~1", code=2)
    assert (found["verdict"], found["other"]) == ("unreadable", None)


def test_a_change_in_an_undeclared_file_is_an_effect_and_no_dissent(box):
    box.declare("sh {root}/helper")
    change(box, {"helper": "echo 1"})
    box.write("helper", "echo 2")
    assert compare(box, "--base-rev=HEAD")["verdict"] == "effect"
    assert box.standings() == ["certified"] * 2


def test_certify_says_when_the_result_has_changed(box):
    box.declare("sh go {n}", inputs=["go"], outputs={"v": {"from": "stdout", "pattern": r"\d+"}})
    box.write("go", "echo 1$1")
    assert (first := box.certify("p", "n=1"))["differs_from"] is None
    assert box.certify("p", "n=2")["differs_from"] is None
    box.write("go", "echo 1$1 # the same")
    second = box.certify("p", "n=1")
    assert (second["differs_from"], second["row"] != first["row"]) == (None, True)
    box.write("go", "echo 2$1")
    said = box.cli("certify", "p", "n=1", "--gap=0").stdout
    assert f"differs from row {second['row'][:12]}, the last one, in v (11 \u2192 21)" in said
    box.sh("sh", "-c", said.split("  `")[-1].split("`")[0], code=1)


@pytest.mark.parametrize(
    ("run", "keys"),
    [("cat src/a", {}), ("cat {root}/src/a", {}), ("cat src/a", {"workdir": "in-place"})],
)
def test_reproduce_finds_inputs_in_the_history(empty, run, keys):
    empty.init()
    empty.declare(run, inputs=["src", "*.cfg"], **keys)
    commit(empty)
    empty.write("src/a", "old")
    empty.write("x.cfg", "old")
    row = empty.certify()["row"]
    paper = commit(empty)
    change(empty, {"src/a": "new", "x.cfg": None})
    done = empty.cli("reproduce", row, "--yes")
    assert f"src  from commit {paper[:12]}" in done.stderr
    assert empty.standings() == ["certified"]


def test_reproduce_goes_back_for_an_undeclared_file_too(box):
    box.declare("sh {root}/helper", trace=True, reads=["helper"])
    change(box, {"helper": "echo 1"})
    row = box.certify()["row"]
    change(box, {"helper": "echo 2"})
    assert box.json("reproduce", row, "--yes")["agrees"]
    shutil.rmtree(box.path / ".git")
    assert "it read helper, undeclared" in box.cli("reproduce", row, "--yes", code=2).text
