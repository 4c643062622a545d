"""What a trace says of the files that Git tracks, to `status` and to the gate alike."""

import json
import os
import random
import re
import sys
import tomllib
from itertools import product

import pytest
from box import need
from sources import change, commit, git

from ledgerd.project import config
from ledgerd.project.project import Committed
from ledgerd.project.source_repo import SourceRepo
from ledgerd.records.model import Trace, is_label
from ledgerd.runner.plan import make_plan
from ledgerd.runner.trace_source import changes_since, folding
from ledgerd.runner.trace_source.tree import ALL_BYTES, ALL_NAMES, LISTING, CommitTree, DiskTree


@pytest.fixture(autouse=True)
def traced(box):
    box.traces = True


def holds(box, yes=True, said=""):
    """Checks that the checkout and its commit get the same answer."""
    box.cli("status", "p", code=int(not yes))
    assert said in box.cli("gate", "HEAD", "p", code=int(not yes)).text


def is_stale_with(box, files, said):
    change(box, files)
    holds(box, False, said)
    git(box, "reset", "-q", "--hard", "HEAD~1")


def link(box, name, target):
    (box.path / name).unlink(missing_ok=True)
    (box.path / name).symlink_to(target)


def trace_of(box, made):
    return box.record(box.record(made["row"])["trace"])["trace"]


def void(box, *words):
    """Returns the one run that `certify` made, which is void."""
    before = len(box.records())
    box.certify("p", *words, code=2)
    (run,) = map(box.record, box.records()[before:])
    assert run["end"] == "void", run
    return run


def follow(box, run, command, **keys):
    """Declares the inputs as a void run's cause has them."""
    box.declare(command, **tomllib.loads(run["cause"].partition("write: ")[2]), **keys)


def test_a_new_source_file_that_the_makefile_would_compile(box):
    need("make", "cc")
    box.declare("make -s", inputs=["Makefile", "main.c"], outputs=["app"])
    rules = "app: $(wildcard *.c)\n\tcc -o app $^\n"
    change(box, {"Makefile": rules, "main.c": "int main() {}", "README": "one"})
    assert trace_of(box, box.certify())["given"] == 1
    change(box, {"README": "another text"})
    holds(box)
    change(box, {"extra.c": "this is not C"})
    holds(box, False, "listed ./, where the commit adds extra.c")
    assert "with extra.c added" in box.cli("status", "p", code=1).text
    for words in ([], ["--rev=HEAD"]):
        assert 'inputs = ["Makefile", "main.c", "extra.c"]' in void(box, *words)["cause"]
    holds(box, False)


def test_a_new_file_where_it_looked_in_vain(box):
    box.declare(
        "cat conf/base; if [ -e conf/local ]; then cat conf/local; fi", inputs=["conf/base"]
    )
    change(box, {"conf/base": "0.1"})
    box.certify()
    change(box, {"conf/unrelated": "1", "README": "1"})
    holds(box)
    is_stale_with(box, {"conf/local": "0.5"}, "looked in vain for conf/local")
    link(box, "conf/local", "unrelated")
    is_stale_with(box, {}, "conf/local")


@pytest.mark.parametrize("workdir", ["fresh", "in-place"])
@pytest.mark.parametrize("before", ["no repository", "no commit"])
def test_committing_the_project_afterwards_changes_nothing(box, workdir, before):
    box.write("go.sh", "cat src/* > out; for f in *; do [ -d $f ]; done; true")
    box.write("src/a", "1")
    box.declare("sh go.sh", inputs=["go.sh", "src"], outputs=["out"], workdir=workdir)
    if before == "no commit":
        git(box, "init", "-q")
    box.certify()
    box.write("out", "1")
    commit(box)
    holds(box)


def test_what_it_only_found_must_stay_as_it_was(box):
    box.declare("[ -s flag ] && echo on; [ -x flag ]; [ -d docs ]; echo end", workdir="in-place")
    change(box, {"flag": "1", "docs/a": "1"})
    box.certify()
    change(box, {"flag": "22", "docs/b": "1"})
    holds(box)
    is_stale_with(box, {"flag": ""}, "found flag")
    is_stale_with(box, {"flag": None}, "found flag, which the commit has not got")
    is_stale_with(box, {"docs/a": None, "docs/b": None}, "found docs")
    (box.path / "flag").chmod(0o755)
    is_stale_with(box, {}, "found flag")


def test_a_file_that_it_found_and_that_is_not_committed(box):
    box.declare("[ -e flag ] && echo on", workdir="in-place")
    commit(box)
    box.write("flag", "1")
    box.certify()
    box.cli("status", "p")
    assert "found flag, which the commit has not got" in box.cli("gate", "HEAD", code=1).text
    commit(box)
    holds(box)


@pytest.mark.parametrize(
    ("run", "keys"),
    [
        ("cat a b", {}),
        ("cat a b", {"sandbox": True}),
        ("cat a b", {"workdir": "in-place"}),
        ("cat {root}/a {root}/b", {}),
        ("./a; cat b", {}),
        ("mv a c; ln -s b d; echo moved", {}),
        ("cat a; cat <>b", {}),
    ],
)
def test_a_tracked_file_that_is_no_input_voids_the_run(box, run, keys):
    need(*["bwrap"] * len(keys.keys() & {"sandbox"}))
    box.declare(run, **keys)
    change(box, {"a": "#!/bin/sh\necho a\n", "b": "b", "unread": "c"}, mode=0o755)
    made = void(box)
    assert made["trace"]["unlisted"] == ["a", "b"]
    follow(box, made, run, **keys)
    box.certify()
    commit(box)
    holds(box)


def test_a_tracked_output_that_it_builds_on_in_place(box):
    keys = {"outputs": ["words"], "trusts": {"{root}/words": "it is only sorted"}}
    box.declare("sh go", inputs=["go"], workdir="in-place", **keys)
    change(box, {"words": "a\nb\n", "go": "sort -u words > new; mv new words"})
    box.certify()
    holds(box)
    is_stale_with(box, {"words": "c\n"}, "read words")


def test_the_line_to_add_has_every_file_and_is_short(box):
    names = [f"{folder}/{n}.{end}" for n in range(150) for folder, end in ("ax", "bc", "bh")]
    box.declare(run := "cat a/* b/*.c one")
    change(box, dict.fromkeys([*names, "one", "two"], "1"))
    made = void(box)
    assert made["cause"].endswith('inputs = ["a", "b/*.c", "one"]')
    follow(box, made, run)
    box.certify()


def test_a_long_line_is_whole_in_the_trace(box):
    names = [f"{n}-{'long' * 10}" for n in range(10)]
    box.declare("cat *-long*")
    change(box, dict.fromkeys(names, "1"))
    made = void(box)
    assert made["trace"]["unlisted"] == names
    assert re.search(r'add "0-long.* and \d more to `inputs`$', made["cause"])


def test_a_large_file_costs_no_copy_and_no_output_is_one_of_the_others(box):
    note = box.outside / "sizes"
    run = (
        f"stat -c '%s %b' big >> {note} 2>/dev/null; mkdir dist; echo 1 > dist/a; echo 2 > new.txt"
    )
    box.declare(run, outputs={"dist": "dist", "texts": ["*.txt"]})
    change(box, {"big": b"x" * 2_000_000, "dist/old": "1", "old.txt": "1"})
    box.certify(code=None)
    assert note.read_text() == "2000000 0\n"
    made = box.record(box.records()[1])
    assert (made["end"], made["trace"]["given"]) == ("complete", 1)
    assert [made["outputs"][name]["size"] for name in ("dist", "texts")] == [2, 2]


def test_nothing_is_staged_through_a_linked_input(box):
    box.declare("cat data/a", inputs=[{"path": "data", "link": True}])
    change(box, {"data/a": "1", "data/slurm-1.out": "1", "README": "1"})
    before = (box.path / "data").stat().st_mtime_ns
    assert trace_of(box, box.certify())["given"] == 1
    assert (box.path / "data").stat().st_mtime_ns == before


def test_a_tracked_link_is_given_as_a_link_and_must_be_listed(box):
    box.declare("cat current", inputs=["v1"])
    link(box, "current", "v1")
    change(box, {"v1": "one"})
    assert void(box)["trace"]["unlisted"] == ["current"]


def test_an_input_that_is_named_through_a_link_hides_no_file_beside_it(box):
    box.declare("cat data/*", inputs=["data/a"])
    link(box, "data", "real")
    change(box, {"real/a": "1"})
    box.certify()
    holds(box)
    change(box, {"real/b": "2"})
    holds(box, False, "listed real/")
    assert void(box)["trace"]["unlisted"] == ["data/b"]


@pytest.mark.parametrize(
    ("run", "keys"),
    [
        ("cat {root}/current/cfg", {"inputs": ["v1/cfg"]}),
        ("cat current/cfg", {"inputs": ["v1/cfg"], "workdir": "in-place"}),
        ("cat {root}/current/cfg", {"reads": ["v1", "v2"]}),
    ],
)
def test_a_link_that_is_pointed_elsewhere(box, run, keys):
    box.declare(run, **keys)
    link(box, "current", "v1")
    change(box, {"v1/cfg": "one", "v2/cfg": "two"})
    box.certify()
    holds(box)
    link(box, "current", "v2")
    is_stale_with(box, {}, "followed the link current")


def test_bytecode_stands_for_its_source_and_so_does_pytests(box):
    run = f"{sys.executable} -m pytest -q -p no:cacheprovider {{root}}/t > /dev/null"
    box.declare(f"{run} && echo passed", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    test = "import helper\ndef test_a():\n    assert helper.x\n"
    change(box, {"t/test_a.py": test, "t/helper.py": "x = 1", ".gitignore": "__pycache__\n"})
    box.sh("sh", "-c", run.format(root=box.path))
    assert len(list(box.path.glob("t/__pycache__/*.pyc"))) == 2
    assert void(box)["trace"]["unlisted"] == ["t/helper.py", "t/test_a.py"]


def test_an_environment_at_the_root_hides_no_file_of_the_source(box):
    run = "{root}/bin/python -c 'import dep'; cat {root}/data.csv"
    box.declare(run)
    change(box, {"data.csv": "one"})
    box.sh(sys.executable, "-m", "venv", "--without-pip", ".")
    box.write(next(box.path.glob("lib/*/site-packages")) / "dep.py", "")
    follow(box, void(box), run)
    git(box, "commit", "-qam", "listed")
    box.certify()
    holds(box)


def test_a_file_above_the_project_goes_in_reads(box):
    app = {"cwd": box.path / "app"}

    def declare(**keys):
        box.declare("cat {root}/../shared.cfg", **keys)
        box.write("app/ledgerd.toml", (box.path / "ledgerd.toml").read_text())
        change(box, {"ledgerd.toml": None, "shared.cfg": "one"})

    box.env["LEDGERD_LEDGER"] = str(box.ledger)
    declare()
    assert 'add "../shared.cfg" to `reads`' in box.certify(code=2, **app)["why_not"][0]["message"]
    declare(reads=["../shared.cfg"])
    box.certify(**app)
    box.cli("gate", "HEAD", **app)
    change(box, {"shared.cfg": "two"})
    box.cli("status", "p", code=1, **app)
    assert "read ../shared.cfg" in box.cli("gate", "HEAD", code=1, **app).text


def test_a_repository_in_a_folder_of_the_system(box):
    need("bwrap")
    box.declare("cat {root}/conf", reads=["conf"])
    change(box, {"conf": "one"})
    mounts = ("--dev-bind", "/", "/", "--tmpfs", "/opt", "--bind", box.path, "/opt/repo")
    script = "ledgerd certify p --gap 0 && echo two > conf && git -c user.name=a -c user.email=a@b"
    script += " commit -qam two && ledgerd gate HEAD"
    done = box.sh("bwrap", *mounts, "--chdir", "/opt/repo", "sh", "-c", script, code=1)
    assert "read conf, undeclared, which the commit has with other bytes" in done.text


@pytest.mark.parametrize("was", ["outside Git", "ignored", "untracked"])
def test_a_file_that_git_did_not_track_when_it_was_read(box, was):
    box.declare("cat {root}/conf")
    if was != "outside Git":
        change(box, {".gitignore": "conf\n" if was == "ignored" else "other\n"})
    box.write("conf", "one")
    assert list(trace_of(box, box.certify())["source_files"]) == ["conf"]
    if was != "outside Git":
        box.cli("gate", "HEAD", code=int(was == "untracked"))
    change(box, {".gitignore": "other\n"})
    box.cli("gate", "HEAD")
    change(box, {"conf": "two"})
    holds(box, False, "read conf, undeclared, which the commit has with other bytes")


def test_a_trace_from_before_a_repository_was_made_above_the_project(box):
    box.declare("cat {root}/../outside/conf")
    box.write("../outside/conf", "one")
    box.certify()
    box.write("../outside/conf", "two")
    git(box, "init", "-q", cwd=box.top)
    git(box, "add", "project/ledgerd.toml", "outside", cwd=box.top)
    git(box, "commit", "-qm", "both", cwd=box.top)
    assert "no repository above its project" in box.cli("gate", "HEAD", code=1).text


def test_git_that_finds_no_repository_is_void_and_each_cure_works(box):
    box.declare(run := "git rev-parse HEAD 2>/dev/null || echo unknown")
    commit(box)
    cures = re.findall(r"checkout = .*?true(?=\.)|env = \{ .*? \}", void(box)["cause"])
    for cure, printed in zip(cures, ("HEAD", "unknown"), strict=True):
        box.declare(run, **tomllib.loads(cure.replace(" and ", "\n")))
        head = commit(box)
        assert box.kept(box.certify()["runs"][0]).strip() == printed.replace("HEAD", head)
        holds(box)
        change(box, {"README": printed})
        box.cli("status", "p", code=int(printed == "HEAD"))


def test_git_that_needs_no_repository_or_makes_its_own_is_not(box):
    box.declare("git --version; git init -q; git status --short --untracked-files=no")
    commit(box)
    box.certify()


def test_too_many_misses_are_folded_and_none_is_lost(box):
    box.declare("for n in $(seq 1500); do [ -e a/$n ]; [ -e b/$n/x ]; done; echo end")
    change(box, {"README": "1", "a/keep": "1"})
    assert len(trace_of(box, box.certify())["source_paths"]) < 10
    change(box, {"README": "2", "NEWS": "1"})
    holds(box)
    is_stale_with(box, {"a/1234": "1"}, "a/")
    is_stale_with(box, {"b/1234/x": "1"}, "b/")


def test_so_are_too_many_files_that_it_read(box):
    box.declare("cat {root}/data/* {root}/cache/* | wc -c", reads=["data"])
    names = [f"{folder}/{n}" for folder in ("data", "cache") for n in range(600)]
    change(box, {".gitignore": "cache\n", **dict.fromkeys(names, "1")})
    assert len(trace_of(box, box.certify())["source_files"]) <= 100
    holds(box)
    is_stale_with(box, {"data/599": "2"}, "data/")
    git(box, "add", "-f", "cache/599")
    is_stale_with(box, {}, "cache")


def test_too_many_untracked_files_fit_the_checkout_and_no_commit(box):
    box.declare("cat {root}/data/* | wc -c")
    commit(box)
    for number in range(150):
        box.write(f"data/{number}", "1")
    box.certify()
    box.cli("status", "p")
    assert "more untracked files than it can name" in box.cli("gate", "HEAD", code=1).text


@pytest.mark.parametrize("name", ["$TOKEN", "$(printf 'a\\377')", "x" * 250, "$(id -un).cfg"])
def test_a_name_that_no_record_may_hold_still_counts(box, name):
    box.env["TOKEN"] = "hunter2-hunter2"
    box.declare(f'[ -e "conf/{name}" ]; echo end', pass_env=["TOKEN"])
    change(box, {"conf/other": "1"})
    filled = box.sh("sh", "-c", f'printf %s "{name}"').stdout
    paths = trace_of(box, box.certify())["source_paths"]
    assert json.dumps(filled)[1:-1] not in json.dumps(paths)
    holds(box)
    is_stale_with(box, {f"conf/{filled}": "1"}, "listed conf/")


def test_a_file_that_is_added_during_the_run_was_not_seen(box):
    add = f"cd {box.path}; echo 1 > late; git add late"
    box.declare(f"ls; [ ! -e {box.outside}/wait ] || cat {box.outside}/wait; echo end")
    commit(box)
    os.mkfifo(box.outside / "wait")
    started = box.start("certify", "p", "--gap=0")
    with (box.outside / "wait").open("w"):
        box.sh("sh", "-c", add)
        (box.outside / "wait").unlink()
    started.communicate()
    first = box.record(box.records()[1])
    assert first["trace"]["source_paths"]["./"].startswith("0 other names")


def test_a_checkout_that_git_cannot_read_gets_no_yes(box):
    box.declare("[ -e local ]; echo end")
    commit(box)
    box.certify()
    box.write(".git/index", "damaged" * 10)
    for command in ("status", "certify"):
        assert "Git cannot list them" in box.cli(command, "p", code=2).text


def test_a_submodule_is_tracked_too(box):
    change(library := box.another("library"), {"f": "one"})
    box.declare("[ -e lib/g ]; [ -e lib/f ]; echo end")
    commit(box)
    git(box, "-c", "protocol.file.allow=always", "submodule", "add", library.path, "lib")
    commit(box)
    box.certify()
    holds(box)
    git(box, "clone", "-q", ".", without := box.outside / "clone")
    box.cli("gate", "HEAD", "--ledger", box.ledger, cwd=without, code=1)
    box.write("lib/g", "1")
    commit(box, box.path / "lib")
    commit(box)
    holds(box, False, "looked in vain for lib/g")


NAMES = ["a", "b.c", ".h", "d e", "\udcff", "__pycache__", "out", "ledgerd.toml"]


def random_tree(box, seed):
    """Commits some files and links, and returns the checkout's tree and the commit's."""
    chance = random.Random(seed)
    for _ in range(40):
        path = box.path.joinpath(*chance.choices(NAMES, k=chance.randint(1, 3)))
        if path.exists() or any(one.is_symlink() or one.is_file() for one in (path, *path.parents)):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if chance.random() < 0.15:
            path.symlink_to(chance.choice(["a", "../a", "b.c", "/etc", "."]))
        else:
            box.write(path, chance.choice(["", "x"]), chance.choice([0o644, 0o755]))
    commit(box)
    at = Committed(SourceRepo.around(box.path).commit("HEAD"), "ledgerd.toml")
    plan = make_plan(config.load("p", box.path / "ledgerd.toml"), {}, None, [])
    return DiskTree(plan), CommitTree(plan, at)


@pytest.mark.parametrize("seed", range(4))
def test_a_checkout_and_its_commit_have_the_same_states(empty, seed):
    empty.declare("true", outputs=["out"])
    disk, committed = random_tree(empty, seed)
    names = [".", *NAMES, *map("/".join, product(NAMES, NAMES))]
    states = set()
    for name, ending in product(names, ("", LISTING, ALL_NAMES, ALL_BYTES)):
        states.add(state := disk.state(name, ending))
        assert committed.state(name, ending) == state, (name, ending)
    assert len(states) > 10


def test_folding_hides_no_change_whatever_the_limit(empty, monkeypatch):
    empty.declare("true", outputs=["out"])
    before, _ = random_tree(empty, 0)
    before.hold_still()
    places = [*product(map("/".join, product(NAMES[:5], NAMES[:5])), ("", LISTING))]
    traces = []
    for limit in (2, 20, 1000):
        monkeypatch.setattr(folding, "MAX_SOURCE_PATHS", limit)
        notes = folding.SourceNotes(before, is_label)
        for place in places:
            notes.saw(before, *place)
        traces.append(Trace(source_paths=notes.for_record()[1]))
        assert len(traces[-1].source_paths) <= limit and not changes_since(before.plan, traces[-1])
    noticed = 0
    for seed in range(1, 6):
        after, _ = random_tree(empty, seed)
        if any(after.state(*place) != before.state(*place) for place in places):
            noticed += 1
            assert all(changes_since(after.plan, trace) for trace in traces)
    assert noticed
