"""The GitHub Actions workflow passes actionlint, and its steps work on a hub with no hook."""

import os
import re
import shutil
from pathlib import Path

import yaml
from box import PROJECT
from forge import new_key
from servers import Sshd
from sources import commit, git
from tools import newest

WORKFLOW = PROJECT / "examples/github/ledgerd.yml"
PAGE = PROJECT / "docs/reference/servers.md"


def test_actionlint_accepts_it_and_can_refuse(empty):
    empty.sh(actionlint := newest("actionlint"), WORKFLOW, *PROJECT.glob(".github/workflows/*"))
    broken = empty.write("broken.yml", WORKFLOW.read_text().replace("steps.clone.", "steps.clome."))
    assert "clome" in empty.sh(actionlint, broken, code=1).stdout


def is_met(condition, outcomes, settings):
    """The few forms of `if` that the workflow has."""
    found = re.findall(r"([\w.]+) ([=!])= '(\w*)'", condition)
    known = settings | {f"steps.{key}.outcome": one for key, one in outcomes.items()}
    is_able = "always()" in condition or "failure" not in outcomes.values()
    return is_able and all((known.get(name) == text) == (how == "=") for name, how, text in found)


def use_action(step, temporary, github, release):
    """`github` is a folder that stands for its caches and artifacts."""
    action, given = step["uses"].partition("@")[0], step.get("with", {})
    text = given.get("path", "").replace("${{ env.ARTIFACT }}", str(release))
    paths = text.replace("${{ runner.temp }}", str(temporary)).split()
    name = given.get("name", "").partition("-")[0]
    if action == "actions/cache/restore" and (github / "tip").exists():
        shutil.copy(github / "tip", paths[0])
    elif action == "actions/cache/save":
        shutil.copy(paths[0], github / "tip")
    elif action == "actions/upload-artifact":
        shutil.rmtree(github / name, ignore_errors=True)
        top = Path(os.path.commonpath(paths))
        top = top.parent if top.is_file() else top
        for path in map(Path, paths):
            download(path, github / name / path.relative_to(top))
    elif action == "actions/download-artifact":
        download(github / (name or "scratch"), Path(paths[0]))


def run_job(host, name, settings):
    """The steps as a runner takes them, on a machine that holds nothing. Returns the failed."""
    workflow = yaml.safe_load(WORKFLOW.read_text())
    job, temporary = workflow["jobs"][name], host.outside / "runner"
    for folder in (temporary, host.top / "home/.local"):
        shutil.rmtree(folder, ignore_errors=True)
    exported, output = (host.write(temporary / file, "") for file in ("env", "output"))
    outcomes = {}

    def filled(table):
        return {
            k: re.sub(r"\$\{\{ (.*?) }}", lambda m: settings[m[1]], v) for k, v in table.items()
        }

    for step in job["steps"]:
        if not is_met(step.get("if", ""), outcomes, settings):
            continue
        if "uses" in step:
            use_action(step, temporary, host.outside, host.path / workflow["env"]["ARTIFACT"])
        elif not step["run"].startswith("pip install"):
            env = filled(workflow["env"] | job.get("env", {}) | step.get("env", {}))
            env |= {"RUNNER_TEMP": str(temporary), "GITHUB_ENV": str(exported)}
            env |= {"GITHUB_STEP_SUMMARY": str(temporary / "summary"), "GITHUB_OUTPUT": str(output)}
            env |= dict(line.split("=", 1) for line in exported.read_text().splitlines())
            failed = host.sh("bash", "-ec", step["run"], env=env, code=None).returncode
            outcomes[step.get("id", step["name"])] = "failure" if failed else "success"
    for key, _, value in (line.partition("=") for line in output.read_text().splitlines()):
        settings[f"needs.{name}.outputs.{key}"] = value
    settings[f"needs.{name}.result"] = "failure" if "failure" in outcomes.values() else "success"
    return [key for key, outcome in outcomes.items() if outcome == "failure"]


def run_push(host, settings):
    settings, failed = settings | {"github.event_name": "push"}, []
    for name, job in yaml.safe_load(WORKFLOW.read_text())["jobs"].items():
        settings[f"needs.{name}.result"] = "skipped"
        if is_met(job["if"], {}, settings):
            failed += run_job(host, name, settings)
    return failed


def download(folder, to):
    """An artifact keeps neither hidden files, empty folders nor modes."""
    for file in (folder, *folder.rglob("[!.]*")):
        if file.is_file():
            (copy := to / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes())


def test_a_forks_pull_request_can_install_and_no_push_is_skipped():
    workflow = yaml.safe_load(WORKFLOW.read_text())
    assert not re.search(r"\b(vars|secrets)\.", str([workflow["env"], workflow["jobs"]["check"]]))
    assert not any("concurrency" in part for part in (workflow, *workflow["jobs"].values()))


def test_no_job_that_runs_a_procedure_has_a_secret():
    for job in yaml.safe_load(WORKFLOW.read_text())["jobs"].values():
        runs_one = re.search(
            r"ledgerd (certify|compare|check|run|status|cosign)\b|\$BUILD", str(job)
        )
        assert bool(runs_one) != ("secrets." in str(job))


def test_only_runs_and_rows_are_taken_from_a_scratch_ledger(box):
    scratch = ["--ledger", box.outside / "scratch"]
    box.declare(box.steer("one"))
    box.cli("set-aside", box.run()["id"], "--why", "a test")
    box.cli("init", "--name", "alice", "--key", new_key(box, "passing"), *scratch)
    box.steer("two")
    row = box.certify("p", *scratch)["row"]
    box.cli("withdraw", row, "--why", "a test", *scratch)
    said = box.json("flush", "--from", scratch[1])
    assert (said["committed"], box.standings()) == (2, ["certified"])
    assert box.json("flush", "--from", scratch[1])["rows"] == said["rows"]
    assert box.kinds() == ["run", "set-aside", "run", "run", "row"]
    box.assert_sound()


def test_a_scratch_ledgers_row_is_held_to_the_real_rules(box):
    scratch = ["--ledger", box.outside / "scratch"]
    box.declare(box.steer("one"))
    box.run()
    box.cli("init", "--name", "alice", *scratch)
    box.steer("two")
    box.certify("p", *scratch)
    assert len(box.json("flush", "--from", scratch[1], code=1)["refused"]) == 1
    assert box.kinds() == ["run"] * 3
    box.cli("init", "--name", "bob", "--ledger", other := box.outside / "other")
    box.run("p", "--ledger", other)
    assert "--name alice" in box.cli("flush", "--from", other, code=2).text


def test_its_steps_certify_keep_dissent_and_notice_a_cut(lab):
    alice, forge = lab.alice, lab.alice.top / "forge.git"
    alice.git("init", "--bare", forge)
    alice.cli("signer", "add", "ci", f"{(key := new_key(alice, 'ci'))}.pub")
    alice.sync(forge)
    start, sshd, runner = alice.tip(), Sshd(alice), alice.another("runner")
    known = (alice.top / "known").read_text().replace("lab", f"[127.0.0.1]:{sshd.port}", 1)
    settings = {
        "vars.LEDGER_URL": f"ssh://127.0.0.1:{sshd.port}{forge}",
        "vars.LEDGER_ROOT": lab.root,
        "vars.LEDGER_AUDITED": "",
        "vars.LEDGER_BRANCH": "",
        "vars.LEDGER_KNOWN_HOSTS": known,
        "secrets.LEDGERD_SIGNING_KEY": key.read_text().strip(),
        "secrets.LEDGER_DEPLOY_KEY": (alice.top / "login-key").read_text(),
    }
    summary = runner.outside / "runner/summary"

    # Whenever the project's code runs, it notes each key that it could read.
    spy = f"ls {runner.outside}/runner | grep key >> {runner.outside}/seen; echo 1"

    def push(command, **keys):
        runner.declare(command, "build", **{"versions": [spy], "trace": True} | keys)
        commit(runner)

    push("echo earlier")
    push("echo steady")
    sshd.start()
    try:
        assert run_job(runner, "check", settings) == []
        assert "**effect: stdout/0: earlier against steady**" in summary.read_text()
        assert run_push(runner, settings) == []
        assert "passes**" in summary.read_text()
        tip = alice.git("rev-parse", "main", cwd=forge)
        assert (run_push(runner, settings), alice.git("rev-parse", "main", cwd=forge)) == ([], tip)
        push("echo $$")
        assert len(run_job(runner, "check", settings)) == 1
        assert run_push(runner, settings) == ["Certify them in a scratch ledger", "gate"]
        assert "it has dissent" in summary.read_text()
        alice.sync()
        assert re.search("run run row( run){2,}$", " ".join(alice.kinds()))

        # The hub refuses the next job's push, so its records are brought in from the artifact.
        refusing = alice.write(forge / "hooks/pre-receive", "#!/bin/sh\nexit 1\n", 0o755)
        push("echo later")
        assert run_push(runner, settings) == ["sync"]
        refusing.unlink()
        rescuer = alice.another("rescuer")
        download(runner.outside / "unsent", rescuer.path / "unsent")
        shutil.rmtree(runner.outside / "runner")
        (steps,) = re.findall("```text\n(ledgerd clone .*?)```", PAGE.read_text(), re.DOTALL)
        rescuer.sh("sh", "-ec", steps.replace("URL", str(forge)).replace("SIGNING_KEY", str(key)))
        alice.sync()
        assert alice.kinds()[-3:] == ["run", "run", "row"]

        # A tag's own build must give the row's file, which an edit that is not committed spoils.
        tag = settings | {"github.ref_type": "tag"}
        runner.write(".gitignore", "dist\n")
        runner.write("Makefile", "all:\n\tmkdir -p dist; echo 1.0 > dist/app.tar.gz\n")
        push(["make", "-s"], inputs=["Makefile"], outputs=["dist/app.tar.gz"])
        assert run_push(runner, tag) == []
        assert "app.tar.gz" in summary.read_text()
        runner.write("Makefile", "all:\n\techo 0.9 > dist/app.tar.gz\n")
        assert run_push(runner, tag) == ["artifact"]
        git(runner, "checkout", "Makefile")

        alice.git("update-ref", "refs/heads/main", start, cwd=forge)
        assert run_push(runner, settings) == ["clone"]
        assert (runner.outside / "seen").read_text() == ""
    finally:
        sshd.stop()
