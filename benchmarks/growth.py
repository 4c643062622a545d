"""Times each command at its usual size and at ten times that. Words pick what grows.

Usage: python benchmarks/growth.py [commits files procedures runs cases lines]
"""

import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tomli_w
from ledgers import Grower
from projects import LEDGERD, new_project, sh

Steps = Iterator[str]
"""Commands to time in the project. Whatever lies between them is not timed."""


def _last(project: Path, kind: str) -> str:
    words = ["log", "-1", f"--grep=^Kind: {kind}", "--format=%(trailers:key=Record,valueonly)"]
    return sh(project / ".ledger", "git", *words).strip()


def _declare(project: Path, **procedures: dict[str, object]) -> None:
    declared = {name: {"route": "fresh", **keys} for name, keys in procedures.items()}
    (project / "ledgerd.toml").write_text(tomli_w.dumps({"procedures": declared}))


def _commit(project: Path) -> None:
    sh(project, "git", "add", "--all")
    sh(project, "git", "commit", "--quiet", "--message=x")


def commits(project: Path, size: int) -> Steps:
    Grower(project).grow(size)
    yield "certify build n=1 --gap=0"
    row, run = _last(project, "row"), _last(project, "run")
    yield from ("status", "status --json", "status build n=1", f"show {row}", f"lineage {row}")
    yield from ("which world.txt", f"get {row}:dist -o got", "verify", "verify --deep", "table")
    yield from ("report site", f"export {row}", f"export {row} --bundle b.zip", "doctor", "mend")
    yield from (f"reproduce {row} --yes", "compare build n=1 --set n=2 --gap=0", "gc", "flush")
    yield from ("hub ../hub.git", "sync ../hub.git", "clone ../hub.git --ledger ../copy --name c")
    yield from (f"store {project.parent}", "submit build n=1", "queue", f"set-aside {run} --why x")
    yield from (f"withdraw {row} --why x", "policy set min_signers=2", "signer list")


def files(project: Path, size: int) -> Steps:
    new_project(project, p={"run": "cp -r data out", "inputs": ["data"], "outputs": ["out"]})
    sh(project, "git", "init", "--quiet")
    (project / ".gitignore").write_text(".ledger\ngot*\n*.zip\n")
    (project / "data").mkdir()
    for version in range(2):
        for number in range(size):
            (project / f"data/{number}.txt").write_text(f"{number} {version * (number % 9 == 0)}\n")
        _commit(project)
    yield from ("check -i data -o out --gap=0 -- cp -r data out", "certify p --gap=0 --trace")
    row = _last(project, "row")
    yield from ("gate HEAD p", "bisect p HEAD~ HEAD --gap=0", "compare p --base-rev HEAD~ --gap=0")
    yield from (f"diff {row} {_last(project, 'row')}", f"get {row}:out -o got", "verify --deep")
    yield f"export {row} --bundle b.zip"
    yield from ("reproduce b.zip --yes", "add learnt --gap=0 -- cp -r data made")


def procedures(project: Path, size: int) -> Steps:
    masks = {"/*": {"pattern": "x", "why": "noise"}}
    new_project(project, **{f"p{n}": {"run": f"echo {n} x", "masks": masks} for n in range(size)})
    sh(project, "git", "init", "--quiet")
    (project / ".gitignore").write_text(".ledger\n")
    _commit(project)
    yield from ("doctor", "certify --all --gap=0", "status --all", "gate HEAD", "report site")


def runs(project: Path, size: int) -> Steps:
    new_project(project, p={"run": "seq 20; date +%N"})
    yield from (f"run p -n {size}", "suggest-masks p", "certify p --no-run", "outcomes p --gap=0")
    _declare(project, p={"run": "seq 20; date +%N", "masks": {"/20": "a clock"}})
    yield from ("rejudge p", "certify p --gap=0")
    yield from (f"show {_last(project, 'row')}", "verify --deep", "report site")


def cases(project: Path, size: int) -> Steps:
    oracle = {"run": "echo {n}", "each": {"n": [*range(size)]}}
    new_project(project, oracle=oracle, mine={"run": "expr {n} + 0 || true"})
    yield from ("certify oracle --gap=0", "conform oracle mine", "table --columns")


def lines(project: Path, size: int) -> Steps:
    near = {"/**": {"rtol": 1e-3, "why": "sums"}}
    new_project(project, p={"run": "cat {root}/a.csv", "masks": near})
    for name, step in (("a", 0), ("b", 1e-5)):
        rows = (f"{n},{n + 0.5 + step * (n % 10 == 0)}\n" for n in range(size))
        (project / f"{name}.csv").write_text("".join(["step,loss\n", *rows]))
    (project / "SUMS").write_text("".join(f"{n:064x}  {n}.bin\n" for n in range(size)))
    yield from ("diff a.csv b.csv", "diff a.csv b.csv --rtol 1e-3", "import SUMS", "run p")
    (project / "b.csv").replace(project / "a.csv")
    yield "certify p --gap=0"


GROWING: dict[Callable[[Path, int], Steps], tuple[int, str]] = {
    commits: (1000, "commits in the ledger"),
    files: (500, "files, as inputs and outputs"),
    procedures: (50, "procedures"),
    runs: (200, "runs of one subject"),
    cases: (10, "cases in a sweep"),
    lines: (20_000, "lines in a file"),
}


def _timed(steps: Callable[[Path, int], Steps], size: int) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory(prefix="growth-") as top:
        Path(top, ".gitconfig").write_text("[user]\nname = bench\nemail = bench@localhost\n")
        os.environ.update(HOME=top, XDG_STATE_HOME=f"{top}/state", LEDGERD_SCRATCH=f"{top}/scratch")
        for line in steps(project := Path(top, "project"), size):
            began = time.perf_counter()
            sh(project, LEDGERD, *(words := shlex.split(line)), codes=(0, 1))
            flags = {"--json", "--deep", "--bundle", "--all", "--trace", "--rtol", "--no-run"}
            shown = [words[0], *(word for word in words[1:] if word in flags)]
            yield " ".join(shown), time.perf_counter() - began


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| what grows | command | usual | ten times | ratio |\n| --- | --- | --- | --- | --- |")
    for steps, (size, what) in GROWING.items():
        if steps.__name__ in sys.argv or not sys.argv[1:]:
            usual = [*_timed(steps, size)]
            for (name, small), (_, large) in zip(usual, _timed(steps, 10 * size), strict=True):
                cells = f"{size:,} {what} | `{name}` | {small:.2f} s | {large:.2f} s"
                print(f"| {cells} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
