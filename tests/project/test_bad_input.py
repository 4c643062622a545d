"""Bad input gets one clear message and exit 2, and changes nothing."""

import json
import os

import pytest
from forge import Clone, new_key

HEAD = '[procedures.p]\nrun = "echo hello"\nroute = "r"\n'


@pytest.fixture(scope="module")
def project(shared):
    shared.init()
    shared.write("file", "x")
    shared.write("folder/file", "x")
    for name in ("pipes", "loops", "cycle", "broken"):
        (shared.path / name).mkdir()
    os.mkfifo(shared.path / "pipes/fifo")
    (shared.path / "loops/self").symlink_to("self")
    (shared.path / "cycle/up").symlink_to(".")
    (shared.path / "broken/link").symlink_to("nowhere")
    return shared


def complaint(box, *words, **options):
    done = box.cli(*words, "--json", code=2, **options)
    message = json.loads(done.stdout)["error"]["message"]
    assert done.stderr.startswith("ledgerd: ")
    assert box.kinds() == []
    assert not any(box.scratch.iterdir())
    return message


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        (HEAD + 'ouputs = ["x"]', "p.ouputs", "did you mean 'outputs'?"),
        (HEAD.replace("procedures", "procedure"), "procedure", "did you mean 'procedures'?"),
        (HEAD + 'outputs.a = { form = "stdout" }', "outputs.a.form", "did you mean 'from'?"),
        (HEAD + 'inputs = [{ path = "file", lnk = true }]', "inputs.lnk", "did you mean 'link'?"),
        (HEAD + 'masks."/a" = { patern = "x", why = "y" }', '"/a".patern', "'pattern'?"),
        (HEAD + 'workdir = "inplace"', "p.workdir", "did you mean 'in-place'?"),
        ('[procedures.p]\nrun = "x"', "p.route", "is missing"),
        ('[procedures.p]\nroute = "x"', "p.run", "is missing"),
        ('[procedures.p]\nrun = []\nroute = "x"', "p.run", "is empty"),
        ('[procedures.p]\nrun = "a\\u0000"\nroute = "x"', "p.run", "NUL"),
        ('[procedures.p]\nrun = "x"\nroute = "a\\nKind: row"', "p.route", "control character"),
        (HEAD + 'timeout = "5s"', "p.timeout", "number of seconds"),
        (HEAD + "timeout = nan", "p.timeout", "number of seconds"),
        (HEAD + "exit = true", "p.exit", "0 to 4294967295"),
        (HEAD + "params = { rate = 0.10 }", "params.rate", "in quotes"),
        (HEAD + 'fail_on = "("', "p.fail_on", "not a regular expression"),
        (HEAD + 'masks."a/b" = "why"', '"a/b"', "starts with '/'"),
        (HEAD + 'masks."/a" = ""', '"/a"', "needs a reason"),
        (HEAD + 'masks."/a" = { pattern = "", why = "x" }', '"/a".pattern', "is empty"),
        (HEAD + 'masks."stdot:/a" = "why"', '"stdot:/a"', "did you mean 'stdout'?"),
        (HEAD + 'extends = "p"', "p.extends", "circle"),
        (HEAD + "outputs = {}", "p.outputs", "must name"),
        (HEAD + 'inputs = ["absent"]', "p.inputs", "'absent' does not exist"),
        (HEAD + 'inputs = ["*.absent"]', "p.inputs", "matches no file"),
        (HEAD + 'inputs = ["{save}"]', "p.inputs", "add save=VALUE"),
        (HEAD + 'require_params = ["seed"]', "p.require_params", "add seed=VALUE"),
        (HEAD + 'inputs = ["pipes"]', "p.inputs", "'pipes/fifo' is a FIFO"),
        (HEAD + 'stdin = "pipes/fifo"', "p.stdin", "is a FIFO"),
        (HEAD + 'stdin = "folder"', "p.stdin", "one file"),
        (HEAD + 'inputs = ["loops"]', "p.inputs", "'loops/self' is a link loop"),
        (HEAD + 'inputs = ["cycle"]', "p.inputs", "'cycle/up' is a link loop"),
        (HEAD + 'inputs = ["cycle/**/x"]', "p.inputs", "link loop"),
        (HEAD + 'inputs = ["broken"]', "p.inputs", "link to nothing"),
        (HEAD + 'inputs = ["../outside"]', "p.inputs", "leaves the run's folder"),
        (HEAD + 'inputs = ["/etc/passwd"]', "p.inputs", "leaves the run's folder"),
        (HEAD + 'inputs = [{ path = "folder", link = true }, "folder/file"]', "p.inputs", "linked"),
        (HEAD + 'outputs = ["a/../../x"]', "p.outputs", "leaves the run's folder"),
        (HEAD + 'outputs = ["{root}/x"]', "p.outputs", "leaves the run's folder"),
        (HEAD + 'outputs = ["{o}"]\nparams.o = "/tmp/x"', "p.outputs", "leaves the run's folder"),
        (HEAD + 'outputs.o = "{x...}"\nparams.x = []', "p.outputs", "empty list"),
        (HEAD + 'steps = ["click"]', "p.run", "this has steps"),
        ('[procedures.p]\nsteps = ["click"]\nroute = "r"', "p.outputs", "name the files"),
        (HEAD + "reverify = 24", "p.reverify", '"24h"'),
        (HEAD + 'reverify = "daily"', "p.reverify", '"24h"'),
        (HEAD + 'reverify = "0s"', "p.reverify", '"24h"'),
        (HEAD + 'tools = ["no-such-tool"]', "p.tools", "no-such-tool"),
        (HEAD + 'versions = ["exit 4"]', "p.versions", "exited 4"),
        (HEAD + 'facts.a = "nofile:/x"', "facts.a", "no input file"),
        (HEAD + 'inputs = ["file"]\nfacts.a = "file:/x"', "facts.a", "matches nothing"),
        (HEAD + 'fail_on = "\\d"', "line 4", "'single quotes'"),
        (HEAD + "fail_on = \u201cx\u201d", "line 4", "straight quotes"),
        ((HEAD + "# é").encode("latin-1"), "line 4", "not UTF-8"),
    ],
)
def test_a_bad_procedure_names_the_file_the_key_and_the_cause(project, text, key, cause):
    file = project.write("ledgerd.toml", text)
    message = complaint(project, "certify", "p")
    assert message.startswith(f"{file}: ")
    assert key in message
    assert cause in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["certfy", "p"], "did you mean 'certify'?"),
        (["run"], "Missing argument"),
        (["run", "pp"], "did you mean 'p'?"),
        (["run", "p", "-n", "0"], "-n"),
        (["run", "p", "file"], "NAME=VALUE"),
        (["run", "p", "sav=file"], "did you mean 'save'?"),
        (["run", "p", "save=absent"], "'absent' does not exist"),
        (["run", "p", "save="], "is empty"),
        (["run", "p", "save=file", "save=file"], "{save...}"),
        (["run", "p", "save=@beef:x"], "no record"),
        (["run", "p", "save=@file"], "@ID:OUTPUT"),
        (["run", "p", "save=file", "--key", "absent"], "absent"),
        (["run", "p", "save=file", "--key", "file"], "not an OpenSSH private key"),
        (["certify", "p", "--again", "--no-run"], "choose one"),
        (["certify", "p", "--gap", "nan"], "--gap"),
        (["submit", "p"], "add save=VALUE"),
        (["submit", "p", "save=absent"], "'absent' does not exist"),
        (["submit", "p", "save=file", "--certify", "--fact", "x"], "NAME=VALUE"),
        (["service", "install", "--metrics-file", "absent/m"], "no such folder"),
        (["queue", "cancel", "7"], "no job 7"),
        (["begin", "p", "--watch", "."], "ledgerd run p"),
        (["end"], "no capture is open"),
        (["daemon", "--metrics-file", "absent/m.prom"], "--metrics-file"),
        (["service", "install", "--name", "../x"], "--name"),
        (["check"], "either a procedure"),
        (["show", "ab"], "4 hex digits"),
        (["status", "--ledger", "folder"], "ledgerd init"),
        (["status", "p", "--config", "absent.toml"], "absent.toml"),
        (["init"], "already exists"),
        (["init", "--ledger", "new", "--name", "Two Words"], "Two-Words"),
    ],
)
def test_a_bad_command_line_says_what_is_wrong(project, words, cause):
    project.write("ledgerd.toml", HEAD + 'inputs = ["{save}"]')
    assert cause in complaint(project, *words)


def test_a_missing_ledger_or_project_file_says_how_to_make_one(empty):
    assert "ledgerd init" in empty.cli("status", code=2).stderr
    empty.init()
    assert "[procedures.build]" in empty.cli("certify", "build", code=2).stderr


def test_a_key_that_cannot_sign_is_found_before_anything_runs(box):
    box.declare(f"touch {box.outside}/ran")
    stranger = str(new_key(box, "stranger"))
    assert "not in the policy" in complaint(box, "run", "p", "--key", stranger)
    assert "without .pub" in complaint(box, "run", "p", "--key", stranger + ".pub")
    locked = str(new_key(box, "locked", "-t", "ed25519", "-N", "a passphrase"))
    assert "passphrase" in complaint(box, "run", "p", "--key", locked)
    assert "only reads" in complaint(box, "run", "p", "--ledger", str(Clone(box).path))
    assert not (box.outside / "ran").exists()


def test_a_program_that_cannot_start_is_void_and_blocks_nothing(box):
    box.declare(["tool"])
    assert box.run(code=2)["end"] == "void"
    box.write("../bin/tool", "#!/bin/sh\necho hello", 0o755)
    assert box.certify()["row"]
