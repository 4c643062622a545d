"""What it costs to follow a project through Git: `status --all`, `gate` and `bisect`."""

import json
from functools import partial
from math import nan
from pathlib import Path
from statistics import median

from projects import LEDGERD, new_project, sh
from timing import Task, interleave, size, speedup

_PROCEDURES, _FILES, _COMMITS = 100, 20_000, 1000


def _commit(project: Path) -> None:
    sh(project, "sh", "-ec", "git init -q; git add -A; git -c gc.auto=0 commit -qm work")


def pipeline(top: Path) -> None:
    """Ten chains of ten steps. Each step has a script of its own, and the last one's output."""
    ours, stages = {}, {}
    for n in range(_PROCEDURES):
        script, is_first = f"s{n}.sh", n % 10 == 0
        ours[f"s{n}"] = {
            "run": f"sh {script} {'' if is_first else '{data}'} > out",
            "inputs": [script, *([] if is_first else ["{data}"])],
            "params": {} if is_first else {"data": f"@s{n - 1}:out"},
            "outputs": ["out"],
        }
        deps = [script, *([] if is_first else [f"out{n - 1}"])]
        stages[f"s{n}"] = {
            "cmd": f"sh {' '.join(deps)} > out{n}",
            "deps": deps,
            "outs": [f"out{n}"],
        }
    project, theirs = new_project(top / "ours", **ours), top / "theirs"
    theirs.mkdir()
    (theirs / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    for folder in (project, theirs):
        for n in range(_PROCEDURES):
            (folder / f"s{n}.sh").write_text(f'cat "$@" /dev/null; echo {n}\n')
        _commit(folder)
    sh(project, LEDGERD, "certify", "--all", "--gap=0", "-j2")
    sh(theirs, "sh", "-ec", "dvc init -q; dvc repro -q; git add -A")
    assert "up to date" in sh(theirs, "dvc", "status")
    status = Task(partial(sh, project, LEDGERD, "status", "--all"))
    mine, peers = interleave(15, status, Task(partial(sh, theirs, "dvc", "status")))
    speedup(
        f"`status --all`, {_PROCEDURES} unchanged procedures", mine, "`dvc status`", peers, 1, 3
    )


def gate(top: Path) -> None:
    some, every = ({"run": "echo a", "inputs": [name]} for name in ("src/0", "src"))
    project = new_project(top / "p", some=some, every=every)
    for n in range(_FILES):
        (folder := project / f"src/{n // 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.c").write_text(f"int f{n}(void) {{ return {n}; }}\n" * 60)
    _commit(project)
    sh(project, "git", "gc", "--quiet")
    sh(project, LEDGERD, "certify", "--all", "--gap=0")
    tasks = (
        Task(partial(sh, project, LEDGERD, "gate", "HEAD", name)) for name in ("some", "every")
    )
    for inputs, seconds in zip(("100", "all"), interleave(15, *tasks), strict=True):
        size(f"`gate`, {_FILES:,} files, {inputs} of them inputs", median(seconds), "s", 1)


def bisect(top: Path) -> None:
    """Each commit is a subject of its own."""
    project = new_project(top / "p", p={"run": "sh go", "inputs": ["go"]})
    (project / "go").write_text("echo 0\n")
    _commit(project)
    branch, culprit = sh(project, "git", "symbolic-ref", "HEAD").strip(), 613
    stream = [f"reset {branch}\nfrom {branch}^0\n"]
    for n in range(1, _COMMITS + 1):
        stream.append(f"commit {branch}\ncommitter bench <bench@localhost> {n} +0000\n")
        stream.append(
            f"data <<.\n{n}\n.\nM 100644 inline go\ndata <<.\necho {n >= culprit:d} #{n}\n.\n"
        )
    sh(project, "git", "fast-import", "--quiet", text="".join(stream))
    first = sh(project, "git", "rev-parse", f"HEAD~{_COMMITS - 1}").strip()
    line, said = [LEDGERD, "bisect", "p", f"{first}^", "HEAD", "--gap=0", "--json"], []
    ((seconds,),) = interleave(1, Task(lambda: said.append(sh(project, *line))), warm_up=False)
    assert json.loads(said[0])["title"] == str(culprit)
    rows = json.loads(sh(project, LEDGERD, "status", "--json"))["rows"]
    size(
        f"subjects that `bisect` certifies, of {_COMMITS:,} commits",
        len(rows),
        "rows",
        12,
        at_most=True,
    )
    size("the time of that `bisect`, with trivial runs", seconds, "s", nan)
