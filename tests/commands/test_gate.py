"""`gate` and its hooks, with real pushes, and `which --certified`."""

import json
import os
import random
import shutil
import subprocess

import pytest
import yaml
from box import BIN, LEDGERD, PROJECT, Box, need, wait_for
from sources import change, commit, git, whim
from tools import use_git_3_defaults

from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.source_repo import SourceRepo
from ledgerd.runner.inputs import Source, is_private
from ledgerd.system.files import BadFile

BUILD = {"inputs": ["main.sh", "data"], "reads": ["helper.sh"]}
RUN = "sh main.sh; sh {root}/helper.sh"


@pytest.fixture(autouse=True)
def traced(monkeypatch):
    monkeypatch.setattr(Box, "traces", True)


class Pushing:
    def __init__(self, box, hook):
        self.box, self.remote = box, box.top / "source.git"
        box.declare(RUN, **BUILD)
        change(box, {"main.sh": "cat data", "data": "1\n2\n3\n", "helper.sh": "echo help"})
        git(box, "branch", "-M", "main")
        git(box, "clone", "-q", "--bare", ".", self.remote)
        self.where = box.path if hook == "pre-push" else self.remote
        self.install()
        box.certify()
        self.tags = 0

    def install(self, *words):
        env = {"GIT_DIR": str(self.remote)} if self.where == self.remote else {}
        words = ("hooks", "install", "--source", "--ledger", self.box.ledger, *words)
        return self.box.json(*words, cwd=self.where, env=env)

    def ship(self, code):
        self.tags += 1
        git(self.box, "tag", "-a", "-m", "release", tag := f"v{self.tags}")
        done = self.box.sh("git", "push", self.remote, tag, code=code)
        assert bool(git(self.box, "ls-remote", self.remote, tag)) == (not code)
        return done.text

    def follow(self, said):
        self.box.sh("sh", "-c", said.split("next: `")[1].split("`")[0] + " --gap 0")


@pytest.fixture(params=["pre-push", "pre-receive"])
def source(box, request):
    return Pushing(box, request.param)


def test_an_uncommitted_fix(source):
    box = source.box
    assert "refs/tags/v1" in source.ship(0)
    change(box, {"main.sh": "cat data; if"})
    box.write("main.sh", "cat data; echo mended")
    box.certify()
    assert "no row is for this commit's files" in source.ship(1)
    cause(box, "no-row")
    commit(box)
    box.write("main.sh", "the checkout does not matter")
    source.ship(0)


def test_an_undeclared_tracked_file(source):
    box = source.box
    change(box, {"helper.sh": "echo help # tidied"})
    box.write("helper.sh", "echo help")
    said = source.ship(1)
    assert "helper.sh, undeclared, which the commit has with other bytes" in said
    cause(box, "files")
    source.follow(said)
    source.ship(0)
    git(box, "rm", "-qf", "--cached", "helper.sh")
    git(box, "commit", "-qm", "forgotten")
    assert "which the commit has not got" in source.ship(1)
    cause(box, "files")


def test_a_procedure_rewritten_or_dropped(source):
    box = source.box
    source.ship(0)
    box.declare("echo ok")
    commit(box)
    source.follow(source.ship(1))
    git(box, "tag", "-d", "v2")
    commit(box)
    assert "its definition changed since" in source.ship(0)
    source.install("--pin")
    box.declare("echo okay")
    box.certify()
    commit(box)
    assert "is not the pinned one" in source.ship(1)
    change(box, {"ledgerd.toml": "[procedures.other]\nrun='echo okay'\nroute='fresh'\n"})
    assert "there is no procedure 'p'" in source.ship(1)
    cause(box, "definition", "p")
    change(box, {"ledgerd.toml": None})
    assert "has no ledgerd.toml" in source.ship(1)


def test_wider_masks(source):
    box = source.box
    source.install("--ref", "v2*", "--pin")
    box.declare(RUN, masks={"/0": "it is in the way"}, **BUILD)
    commit(box)
    assert "has other masks" in source.ship(1)
    cause(box, "no-row")
    box.certify()
    assert "is not the pinned one" in source.ship(1)
    git(box, "tag", "-d", "v1", "v2")
    assert "changed since" in (said := source.ship(0)) and ": masks" in said


def test_a_deleted_input_and_one_that_git_ignores(source):
    box = source.box
    box.write(".gitignore", "data\n")
    git(box, "rm", "-q", "--cached", "data")
    commit(box)
    said = source.ship(1)
    assert "the commit has not got data" in said
    cause(box, "no-row")
    source.follow(said)
    assert "taken as the row recorded them: data" in source.ship(0)


def test_a_contested_row(source):
    box = source.box
    box.write("helper.sh", "echo other")
    run = box.run()["id"]
    assert f"is contested: run {run[:12]}" in source.ship(1)
    cause(box, "dissent")
    box.cli("set-aside", run, "--why", "an edited helper")
    source.ship(0)


def test_a_ledger_that_is_behind_its_hub(source):
    box, hub, bob = source.box, source.box.top / "hub.git", source.box.another("bob")
    box.cli("hub", hub)
    box.sync(hub)
    box.sh("sh", "-c", bob.json("clone", hub, "--name", "bob")["enrol"])
    box.sync()
    bob.sync()
    for name in ("ledgerd.toml", "main.sh", "data", "helper.sh"):
        shutil.copy(box.path / name, bob.path)
    bob.run()
    bob.sync()
    assert "1 record behind its hub" in source.ship(0)
    bob.write("helper.sh", "echo other")
    bob.run()
    bob.sync()
    tip = box.tip()
    assert "is contested" in source.ship(1)
    cause(box, "dissent")
    made = box.write("stdout", "1\n2\n3\nhelp\n")
    box.cli("which", made, "--certified", code=1)
    assert box.tip() == tip
    box.run()
    assert "at the hub" in source.ship(1)
    cause(box, "hub", code=2)
    box.cli("which", made, "--certified", code=2)
    hub.rename(hub.with_name("away"))
    assert "the hub may have dissent" in source.ship(1)
    # It remembers that the hub was ahead.
    assert "was not asked" in box.cli("gate", "HEAD", "--offline", code=2).text
    cause(box, "hub", "--offline", code=2)


def test_settings_say_which_refs_need_what(source):
    box = source.box
    box.declare("echo {n}", "other")
    change(box, {"main.sh": "uncertified"})
    git(box, "push", source.remote, "HEAD:refs/heads/topic")
    git(box, "push", source.remote, "HEAD:main", "HEAD:refs/heads/both", code=1)
    refs = source.install("--ref", "release/*", "--procedure", "other n=1")["refs"]
    assert (refs["release/*"], refs["refs/tags/*"]) == (["other n=1"], ["p"])
    git(box, "push", source.remote, "HEAD:refs/heads/release/1", code=1)
    box.certify("other", "n=1")
    git(box, "push", source.remote, "HEAD:refs/heads/release/1")
    git(box, "push", source.remote, ":refs/heads/release/1")
    config = source.where / ("config" if source.where == source.remote else ".git/config")
    config.write_text(config.read_text().replace("procedure =", "procedures =", 1))
    assert (
        "did you mean 'procedure'"
        in box.sh("git", "push", source.remote, "HEAD:refs/heads/x", code=1).text
    )


def test_under_gits_next_defaults(box):
    use_git_3_defaults(box)
    source = Pushing(box, "pre-receive")
    source.ship(0)
    change(box, {"data": "other"})
    source.ship(1)


def test_another_hook_is_kept_and_a_shared_folder_is_refused(box):
    box.declare("echo a")
    commit(box)
    box.write(".git/hooks/pre-push", f"#!/bin/sh\ncat > {box.outside}/ran\n", 0o755)
    assert "--source --force" in box.cli("hooks", "install", "--source", code=2).text
    box.cli("hooks", "install", "--source", "--force")
    box.certify()
    git(box, "init", "-q", "--bare", box.outside / "remote")
    shutil.copytree(box.path, moved := box.top / "moved", symlinks=True)
    shutil.rmtree(box.ledger)
    git(box, "push", box.outside / "remote", "HEAD:refs/heads/main", cwd=moved)
    assert "refs/heads/main" in (box.outside / "ran").read_text()
    git(box, "config", "core.hooksPath", ".husky", cwd=moved)
    assert (
        "core.hooksPath is .husky"
        in box.cli("hooks", "install", "--source", cwd=moved, code=2).text
    )


def test_the_hook_for_the_pre_commit_framework(box):
    manifest, tool = PROJECT / ".pre-commit-hooks.yaml", str(BIN / "pre-commit")
    box.sh(tool, "validate-manifest", manifest)
    # As it is shipped, but for the environment, which pip would have to build.
    hook = yaml.safe_load(manifest.read_text())[0] | {"language": "system", "args": ["p"]}
    box.write(".pre-commit-config.yaml", yaml.dump({"repos": [{"repo": "local", "hooks": [hook]}]}))
    box.declare("cat in", inputs=["in"])
    change(box, {"in": "1"})
    git(box, "init", "-q", "--bare", remote := box.outside / "remote")
    box.sh(tool, "install", "--hook-type", "pre-push")
    for text in "12":
        change(box, {"in": text})
        assert "is refused" in box.sh("git", "push", remote, "HEAD:refs/heads/main", code=1).text
        box.certify()
        git(box, "push", remote, "HEAD:refs/heads/main")


def cause(box, kind, *words, code=1):
    """Checks the kind of the gate's first reason, which is None for a yes, and returns its text."""
    step = box.json("gate", "HEAD", *words, code=code if kind else 0)["procedures"][0]
    assert [reason["kind"] for reason in step["why_not"][:1]] == ([kind] if kind else [])
    return step["cause"]


def test_it_executes_nothing_from_the_commit(box):
    mark = box.outside / "ran"
    box.write("spy", f'#!/bin/sh\ntouch {mark}\n[ "$1" = filter ] && exec cat; echo [1]\n', 0o755)
    outputs = {"o": {"from": "stdout", "decode": ["./spy", "{}"]}}
    keys = {"outputs": outputs, "on_contested": "./spy", "trusts": {str(mark): "it only marks"}}
    box.declare("./spy", inputs=["spy", "in"], versions=["./spy"], **keys)
    change(box, {"in": "x", ".gitattributes": "in filter=spy eol=crlf\n"})
    box.certify()
    git(box, "config", "filter.spy.smudge", "./spy filter")
    mark.unlink()
    assert box.json("gate", "HEAD")["procedures"][0]["as_recorded"] == ["what `./spy` prints"]
    assert f"trusts {mark}: it only marks" in box.cli("gate", "HEAD").text
    assert not mark.exists()


def test_another_decoder_is_other_masks(box):
    outputs = {"o": {"from": "stdout", "decode": ["sh", "dump"]}}
    box.declare("echo [1]", outputs=outputs)
    change(box, {"dump": "cat"})
    box.certify()
    cause(box, None)
    for content in ("echo [0]", None):
        change(box, {"dump": content})
        assert "other masks" in cause(box, "no-row")


def test_dissent_in_any_subject_that_fits_is_a_no(box):
    version = box.steer("1")
    box.declare("cat in; cat ../../../outside/noise", inputs=["in"], versions=[version])
    box.write(box.outside / "noise", "a")
    change(box, {"in": "x"})
    box.certify()
    box.steer("2")
    box.run()
    cause(box, None)
    box.write(box.outside / "noise", "b")
    box.declare("cat in; cat ../../../outside/noise", "renamed", inputs=["in"], versions=[version])
    box.run("renamed")
    cause(box, "dissent")
    change(box, {"in": "y"})
    box.certify()
    cause(box, None, "p")


def test_todays_policy_counts(box):
    box.declare("echo a")
    commit(box)
    box.certify()
    box.cli("policy", "set", "min_processes=3")
    assert "today's policy needs 3" in cause(box, "policy")
    box.certify()
    cause(box, None)
    box.cli("policy", "set", "require=traced")
    assert "before the policy required traced" in cause(box, "policy")
    row = box.certify()["row"]
    cause(box, None)
    box.cli("withdraw", row, "--why", "doubt")
    cause(box, "policy")


def test_a_run_in_the_spool_withholds_the_yes(box):
    box.declare("echo $WHIM", **whim(box, "a"))
    commit(box)
    box.certify()
    whim(box, "b")
    box.cli("set-aside", run := box.run()["id"], "--why", "only a model for the next")
    cause(box, None)
    box.spool_copies(run, 1)
    cause(box, "spool", code=2)


def test_a_folder_with_ignored_files_in_it(box):
    box.declare("cat src/*", inputs=["src"])
    box.write("src/a.o", "object")
    change(box, {".gitignore": "*.o\n", "src/a.c": "1", "src/b.c": "2"})
    box.certify()
    change(box, {"README": ""})
    assert box.json("gate", "HEAD")["procedures"][0]["as_recorded"] == ["src/a.o"]
    for files in ({"src/a.c": "3"}, {"src/b.c": None}, {"src/c.c": ""}):
        change(box, files)
        cause(box, "no-row")
        git(box, "reset", "-q", "--hard", "HEAD~1")
    box.write("src/a.c", "uncommitted")
    box.certify()
    change(box, {"src/a.c": "3"})
    cause(box, "no-row")


def test_file_parameters_modes_and_tools(box):
    box.write(".gitignore", "saves\n")
    box.write("saves/t1.sav.xz", "save")
    box.write("tool", "1")
    box.write("go", "#!/bin/sh\ncat $1\n", 0o755)
    box.declare("./go {s}; cat {root}/extra", inputs=["go", "{s}", "extra"], tools=["./tool"])
    change(box, {"extra": "1"})
    box.certify("p", words := "s=saves/t1.sav.xz")
    found = box.json("gate", "HEAD", "p", words)["procedures"][0]
    assert found["as_recorded"] == ["s.sav.xz"]
    (box.path / "go").chmod(0o644)
    for files, kind, said in [
        ({}, "no-row", "no row"),
        ({"tool": "2"}, "files", "another ./tool"),
    ]:
        change(box, files)
        assert said in cause(box, kind, "p", words)
        git(box, "reset", "-q", "--hard", "HEAD~1")
    assert "no procedure that needs no parameter" in box.cli("gate", "HEAD", code=2).text


def test_a_row_with_no_trace_is_refused_and_the_next_step_cures_that(box):
    box.declare("cat {root}/a", reads=["a"], trace=False)
    change(box, {"a": "one"})
    box.certify()
    assert "has no trace that agrees (trace = false)" in cause(box, "untraced")
    box.sh("sh", "-c", box.json("gate", "HEAD", code=1)["why_not"][0]["next"].split("`")[1])
    cause(box, None)


def test_so_is_one_whose_tracer_could_not_start(box):
    need("strace")
    box.declare("echo a")
    commit(box)
    box.sh("strace", "-f", "-o", os.devnull, LEDGERD, "certify", "p", "--gap=0")
    assert "could not be traced" in cause(box, "untraced")


def test_and_one_whose_trace_is_not_complete(box):
    box.declare("sleep 30 & echo a")
    commit(box)
    box.certify()
    assert "has no complete trace" in cause(box, "untraced")


def test_a_captures_row_needs_no_trace(box):
    box.write("ledgerd.toml", '[procedures.p]\nsteps = ["Save"]\nroute = "r"\noutputs = ["a.sav"]')
    commit(box)
    game = box.write(box.top / f"game{os.urandom(4).hex()}", "echo state > a.sav; read end")

    def is_seen():
        notes = box.ledger.glob("captures/*/seen.json")
        return any(json.loads(note.read_text())["data"]["sightings"] for note in notes)

    for _ in range(2):
        box.cli("begin", "p", "--watch", box.outside, "--process", game.name)
        with subprocess.Popen(["sh", game], cwd=box.outside, stdin=subprocess.PIPE):
            wait_for(is_seen, "the watcher to see the game")
        box.cli("end")
    box.certify()
    cause(box, None)


def test_an_artifact_must_be_this_commits_under_its_own_name(box):
    run = "mkdir dist; cp version dist/app.bin; : > dist/stamp; echo notes > NEWS"
    box.declare(run, inputs=["version"], outputs=["dist", "NEWS"])
    for version in "12":
        change(box, {"version": version})
        row = box.certify()["row"]

    def gate(name, text, *words, code):
        path = box.write(box.outside / name, text)
        return box.json("gate", *(words or ["HEAD"]), "--artifact", path, code=code)

    assert gate("app.bin", "2", code=0)["artifacts"][0]["rows"] == [row]
    gate("NEWS", "notes\n", "HEAD", "--artifact", box.outside / "app.bin", code=0)
    gate("app.bin", "1", "HEAD~1", code=0)
    gate("NEWS", "notes\n", "HEAD", "--artifact", box.outside / "app.bin", code=1)
    for name, text, said in [
        ("app.bin", "1", "no row of this commit made these bytes"),
        ("app.bin", "", "it is empty"),
        ("stamp", "", "it is empty"),
        ("other.bin", "2", "made as app.bin"),
    ]:
        (reason,) = gate(name, text, code=1)["why_not"]
        assert said in reason["message"] and name in reason["message"]
    assert f"get {row[:12]}:dist" in gate("app.bin", "1", code=1)["why_not"][0]["next"]
    box.cli("gate", "HEAD", "--artifact", "missing", code=2)
    box.cli("hooks", "install", "--source")
    gate("app.bin", "1", "HEAD", "--ref", "refs/heads/ungated", code=1)
    change(box, {"version": "3"})
    assert gate("app.bin", "2", code=1)["artifacts"][0]["rows"] == []


def test_of_two_rows_either_ones_bytes_pass_whatever_this_host_has(box):
    box.declare("tool > app", outputs=["app"])
    commit(box)
    rows = {}
    for text in ("old", "new"):
        tool = box.write(box.top / "bin/tool", f"#!/bin/sh\necho {text}\n", 0o755)
        rows[text] = box.certify()["row"]
    tool.unlink()
    toolchains = []
    for text, other in (("old", "new"), ("new", "old")):
        words = "gate", "HEAD", "--artifact", box.write(box.outside / "app", f"{text}\n")
        (step,) = box.json(*words)["procedures"]
        assert (step["row"], step["elsewhere"][0]["row"]) == (rows[text], rows[other])
        toolchains.append(step["toolchain"]["program:tool"])
    assert toolchains[0] != toolchains[1]
    said = box.cli(*words).text
    assert "toolchain: " in said and "differs elsewhere, with program:tool" in said


@pytest.mark.parametrize(("output", "is_exact"), [("app.txt", False), ("app.log", True)])
def test_a_mask_that_hides_a_difference_in_a_product_is_said(box, output, is_exact):
    masks = {"/0": "a process ID"}
    box.declare(f"(echo $$; seq 3) > {output}", outputs=[output], masks=masks)
    commit(box)
    box.certify()
    assert box.json("gate", "HEAD")["procedures"][0]["exact"] is is_exact
    said = box.cli("gate", "HEAD").text
    assert ("not exact" in said, "a process ID" in said) == (not is_exact, not is_exact)


def test_a_pin_on_the_command_line(empty):
    empty.init()
    empty.declare("cat in", inputs=["in"])
    change(empty, {"in": "x"})
    (reason,) = empty.json("gate", "HEAD", code=1)["why_not"]
    assert reason["kind"] == "no-row" and "certify p --rev" in reason["next"]
    empty.certify()
    digest = empty.json("gate", "HEAD")["procedures"][0]["definition"]
    cause(empty, None, "--pin", f"p={digest}")
    assert "pinned" in cause(empty, "definition", "--pin", f"p={'0' * 32}")


@pytest.mark.parametrize("seed", range(6))
def test_a_commit_reads_as_its_checkout_does(empty, seed):
    chance, names = random.Random(seed), ["a", "b.c", ".h", "d e", "é", "__pycache__", "z.txt"]
    for _ in range(40):
        path = empty.path.joinpath(*chance.choices(names, k=chance.randint(1, 3)))
        above = [one for one in (path, *path.parents) if one.is_symlink() or one.is_file()]
        if above or path.exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if chance.random() < 0.1:
            path.symlink_to(chance.choice(["a", "../a", "b.c", "../z.txt", "."]))
        else:
            empty.write(path, chance.choice(["", "x\n", "$Id$\n"]), chance.choice([0o644, 0o755]))
    change(empty, {".gitattributes": chance.choice(["", "*.txt eol=crlf\n", "*.c ident\n"])})
    git(empty, "clone", "-q", ".", clone := empty.outside / "clone")
    files = CommitFiles(SourceRepo.around(clone).commit("HEAD"))

    def record(read, *words):
        try:
            return read(*words).record()
        except BadFile:
            return None

    seen = []
    for name in [".", *names, *(f"{a}/{b}" for a in names for b in names)]:
        seen.append(record(Source.of_path, clone / name, name, is_private))
        assert record(Source.of_path, TOP / name, name, is_private, files) == seen[-1], name
    for glob in ("*", "**/*.c", "*/a", "a/**", "**/.h", "*/*.txt"):
        there = record(Source.of_glob, clone, glob, is_private)
        assert record(Source.of_glob, TOP, glob, is_private, files) == there, glob
    assert any(seen)


def test_which_certified_asks_about_the_very_bytes(box):
    run = "mkdir dist; printf %s $WHIM > dist/app; (echo $$; seq 3) > log; echo 7"
    outputs = {"dist": "dist", "log": "log", "n": {"from": "stdout", "pattern": r"\d"}}
    box.declare(run, outputs=outputs, masks={"log:/0": "a process ID"}, **whim(box, "same"))
    box.run()
    app = box.write("app", "same")
    assert box.json("which", app, "--certified", code=1)["rows"] == []
    made = box.certify()
    assert [row["id"] for row in box.json("which", app, "--certified")["rows"]] == [made["row"]]
    box.cli("which", box.write("log", box.kept(made["runs"][0], "log")), "--certified")
    later = box.write("log", box.kept(box.run(), "log"))
    (reason,) = box.json("which", later, "--certified", code=1)["why_not"]
    assert reason["kind"] == "files" and "only under its masks" in reason["next"]
    box.cli("which", box.write("signal", "7"), "--certified", code=1)
    whim(box, "other")
    box.run()
    box.cli("which", app)
    box.cli("which", app, "--certified", code=1)


def test_a_certified_file_has_its_outputs_name_and_is_not_empty(box):
    run = "mkdir dist; echo payload > dist/app.tgz; echo notes > dist/NEWS; : > dist/.keep"
    box.declare(run, outputs=["dist"])
    box.certify()
    box.cli("which", box.write("elsewhere/app.tgz", "payload\n"), "--certified")
    for name, text, said in [
        ("app.tgz", "", "it is empty"),
        (".keep", "", "it is empty"),
        ("app.tgz", "notes\n", "made as NEWS"),
        ("app-2.tgz", "payload\n", "made as app.tgz"),
    ]:
        (reason,) = box.json("which", box.write(name, text), "--certified", code=1)["why_not"]
        assert reason["kind"] == "files" and said in reason["message"]
    digest = box.json("which", "elsewhere/app.tgz")["sha256"]
    assert "needs the file" in box.cli("which", digest, "--certified", code=2).text


def refused_by_all(host, row, kind, code, name="p", printed="one"):
    """Checks that each command which answers for this row gives the same first reason."""
    made = host.write(host.outside / "stdout", printed)
    for words in (
        ["gate", "HEAD", name],
        ["which", made, "--certified"],
        ["status", name],
        ["export", row],
    ):
        assert host.json(*words, code=code)["why_not"][0]["kind"] == kind, words


@pytest.fixture
def shared(lab):
    """Both hosts declare `p`, which prints `one`, and alice has committed it."""
    for host in (lab.alice, lab.bob):
        host.declare("printf %s $WHIM", **whim(host, "one"))
    commit(lab.alice)
    return lab


def test_evidence_that_is_set_aside_at_the_hub_withholds_the_yes(shared):
    alice, bob = shared.alice, shared.bob
    made = bob.certify()
    bob.sync()
    alice.sync()
    commit(bob)
    alice.cli("set-aside", made["runs"][0]["id"], "--why", "it ran another binary")
    alice.sync()
    bob.run()  # With a record of its own, this copy cannot simply read the hub's.
    refused_by_all(bob, made["row"], "hub", 2)


def test_varied_runs_at_the_hub_withhold_the_yes(shared):
    need("faketime")
    alice, bob = shared.alice, shared.bob
    for host in (alice, bob):
        host.declare("date +%Y")
    commit(alice)
    made = alice.certify()
    alice.sync()
    bob.sync()
    bob.cli("check", "p", "--factor", "clock", "--gap", "0", code=1)
    bob.sync()
    alice.run()
    refused_by_all(alice, made["row"], "hub", 2, printed=alice.kept(made["runs"][0]))


def test_so_do_varied_runs_in_the_spool(box):
    need("faketime")
    box.declare("date +%Y")
    commit(box)
    made = box.certify()
    before = len(box.records())
    box.cli("check", "p", "--factor", "clock", "--gap", "0", code=1)
    varied = [key for key in box.records()[before:] if "instrument" in box.record(key)]
    box.cli("set-aside", *varied, "--why", "only models for the next")
    cause(box, None)
    for run in varied:
        box.spool_copies(run, 1)
    refused_by_all(box, made["row"], "spool", 2, printed=box.kept(made["runs"][0]))


def test_sync_tells_of_dissent_that_the_gate_saw_first(shared):
    alice, bob = shared.alice, shared.bob
    row = alice.certify()["row"]
    alice.sync()
    whim(bob, "other")
    bob.run()
    bob.sync(code=None)
    cause(alice, "dissent")
    said = alice.sync()
    assert (said["fetched"], [one["id"] for one in said["rows"]]) == (1, [row])


def test_what_waits_against_a_pins_control_withholds_the_yes(box):
    box.declare("echo 0", "natural")
    keys = {"params": {"x": "1"}, "pinned_to": box.run("natural")["id"], **whim(box, "")}
    box.declare('printf %s "$WHIM"; echo {x}', **keys)
    commit(box)
    box.certify("p", "x=0")
    row = box.certify()["row"]
    whim(box, "noise")
    run = box.run("p", "x=0")["id"]
    box.cli("set-aside", run, "--why", "only a model for the next")
    cause(box, None, "p")
    box.spool_copies(run, 1)
    refused_by_all(box, row, "spool", 2, printed="1\n")
    assert "cannot tell: a run in the spool" in box.cli("show", row, code=2).text


def test_a_row_that_another_has_replaced_points_to_it(box):
    box.declare("echo a")
    old = box.certify()["row"]
    box.cli("policy", "set", "require=traced")
    new = box.certify()["row"]
    (reason,) = box.json("export", old, code=1)["why_not"]
    assert (reason["kind"], new[:12] in reason["next"]) == ("policy", True)
