"""The GitHub Actions workflow passes actionlint, and its steps work on a hub with no hook."""

import re
import shutil

import yaml
from box import PROJECT
from forge import new_key
from servers import Sshd
from sources import commit
from tools import newest

WORKFLOW = PROJECT / "examples/github/ledgerd.yml"
PAGE = PROJECT / "docs/reference/servers.md"


def test_actionlint_accepts_it_and_can_refuse(empty):
    empty.sh(actionlint := newest("actionlint"), WORKFLOW)
    broken = empty.write("broken.yml", WORKFLOW.read_text().replace("steps.clone.", "steps.clome."))
    assert "clome" in empty.sh(actionlint, broken, code=1).stdout


def run_job(host, name, settings, cache):
    """The `run` steps as a runner takes them, in a new temporary folder. Returns the failed."""
    workflow = yaml.safe_load(WORKFLOW.read_text())
    job, temporary = workflow["jobs"][name], host.outside / "runner"
    shutil.rmtree(temporary, ignore_errors=True)
    (exported := host.write(temporary / "env", "")).touch()
    outcomes = {}

    def filled(table):
        return {
            k: re.sub(r"\$\{\{ (.*?) }}", lambda m: settings[m[1]], v) for k, v in table.items()
        }

    for step in job["steps"]:
        wanted = re.search(r"steps\.(\w+)\.outcome == '(\w+)'", step.get("if", ""))
        if outcomes.get(wanted[1]) != wanted[2] if wanted else "failure" in outcomes.values():
            continue
        if "cache/restore" in step.get("uses", "") and cache.exists():
            shutil.copy(cache, temporary / "tip")
        elif "cache/save" in step.get("uses", ""):
            shutil.copy(temporary / "tip", cache)
        elif "run" in step and not step["run"].startswith("pip install"):
            env = filled(workflow["env"] | job.get("env", {}) | step.get("env", {}))
            env |= {"RUNNER_TEMP": str(temporary), "GITHUB_ENV": str(exported)}
            env |= {"GITHUB_STEP_SUMMARY": str(temporary / "summary")}
            env |= dict(line.split("=", 1) for line in exported.read_text().splitlines())
            failed = host.sh("bash", "-ec", step["run"], env=env, code=None).returncode
            outcomes[step.get("id", step["name"])] = "failure" if failed else "success"
    return [key for key, outcome in outcomes.items() if outcome == "failure"]


def download(folder, to):
    """An artifact keeps neither hidden files, empty folders nor modes."""
    for file in folder.rglob("[!.]*"):
        if file.is_file():
            (copy := to / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes())


def test_a_forks_pull_request_can_install_and_no_push_is_skipped():
    workflow = yaml.safe_load(WORKFLOW.read_text())
    assert not re.search(r"\b(vars|secrets)\.", str([workflow["env"], workflow["jobs"]["check"]]))
    assert not any("concurrency" in part for part in (workflow, *workflow["jobs"].values()))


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
    job = (settings, runner.outside / "cache")
    summary = runner.outside / "runner/summary"

    def push(command):
        runner.declare(command, "build")
        commit(runner)

    push("echo earlier")
    push("echo steady")
    sshd.start()
    try:
        assert run_job(runner, "check", *job) == []
        assert "**effect: stdout/0: earlier against steady**" in summary.read_text()
        assert run_job(runner, "certify", *job) == []
        assert "passes**" in summary.read_text()
        push("echo $$")
        assert len(run_job(runner, "check", *job)) == 1
        assert run_job(runner, "certify", *job) == ["Certify", "gate"]
        assert "it has dissent" in summary.read_text()
        alice.sync()
        assert alice.kinds()[-5:] == ["run", "run", "row", "run", "run"]

        # The hub refuses the next job's push, so its records are brought in from the artifact.
        refusing = alice.write(forge / "hooks/pre-receive", "#!/bin/sh\nexit 1\n", 0o755)
        push("echo later")
        assert run_job(runner, "certify", *job) == ["sync"]
        refusing.unlink()
        rescuer = alice.another("rescuer")
        download(runner.outside / "runner/ledger", rescuer.path / "unsent")
        shutil.rmtree(runner.outside / "runner")
        (steps,) = re.findall("```text\n(ledgerd clone .*?)```", PAGE.read_text(), re.DOTALL)
        rescuer.sh("sh", "-ec", steps.replace("URL", str(forge)).replace("SIGNING_KEY", str(key)))
        alice.sync()
        assert alice.kinds()[-3:] == ["run", "run", "row"]

        alice.git("update-ref", "refs/heads/main", start, cwd=forge)
        assert run_job(runner, "certify", *job) == ["clone"]
    finally:
        sshd.stop()
