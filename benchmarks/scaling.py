"""Large ledgers: beside stock Git, and beside smaller ones."""

import os
import shutil
import subprocess
import time
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from ledgers import Grower, signed_as
from projects import LEDGERD, is_drained, sh, signing_repository, wait_until
from timing import Task, interleave, peak_megabytes, share, size, speedup

from ledgerd.daemon import children
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.records import ids

_SIZES = (1000, 10_000, 100_000)
_SAMPLE = 500
_LOOP = """
for record in ../records/*; do
    mv "$record" .
    git add "${record##*/}"
    git commit --quiet -S -m run
done
"""


@cache
def _ledgers(top: Path) -> list[Path]:
    """One history, as it stood at each size."""
    projects = [top.parent / f"commits-{commits}" for commits in _SIZES]
    if not projects[-1].exists():
        grower = Grower(top / "growing")
        for commits, project in zip(_SIZES, projects, strict=True):
            grower.grow(commits)
            shutil.copytree(grower.project, project)
            sh(project, LEDGERD, "status", "turn", "n=0")  # A copy verifies itself once.
        os.sync()
    return projects


def _git(project: Path, *words: object) -> str:
    return sh(project / ".ledger", "git", *words).strip()


def _commits(project: Path) -> int:
    return int(_git(project, "rev-list", "--count", "main"))


def _command(project: Path, *words: str) -> Task:
    return Task(partial(sh, project, LEDGERD, *words))


def disk(top: Path) -> None:
    project = _ledgers(top)[-1]
    used, spare = (
        sum(path.lstat().st_blocks * 512 for path in folder.rglob("*")) / _commits(project) / 1000
        for folder in (project / ".ledger", project / ".ledger/recent")
    )
    size("a ledger of 100,000 commits, on disk", used - spare, "kB each", 2, 1)
    size("the spare copy of a commit, for its first hour or two", spare, "kB")


def repack(top: Path) -> None:
    """The longest that upkeep can take: every pack is made again."""
    ledger = shutil.copytree(_ledgers(top)[-1] / ".ledger", top / "copy")
    began = time.perf_counter()
    sh(ledger, "git", "-c", "pack.threads=1", "repack", "-adfq", "--no-write-bitmap-index")
    size("packing all of it again", time.perf_counter() - began, "s")


def verify(top: Path) -> None:
    project = _ledgers(top)[1]

    def check_signatures() -> None:
        words = ["-c", "gpg.ssh.allowedSignersFile=allowed_signers", "log", "--format=%G?"]
        assert _git(project, *words, f"-{_SAMPLE}").split() == ["G"] * _SAMPLE

    ours, theirs = interleave(5, _command(project, "verify"), Task(check_signatures))
    scaled = [seconds * _commits(project) / _SAMPLE for seconds in theirs]
    speedup(
        "`verify`, 10,000 commits",
        ours,
        f"`git log --format=%G?`, scaled from {_SAMPLE}",
        scaled,
        35,
        60,
    )


def linear(top: Path) -> None:
    _, middle, large = _ledgers(top)
    for name in ("verify", "table"):
        ours, theirs = interleave(3, _command(large, name), _command(middle, name), warm_up=False)
        share(work := f"`{name}`, 100,000 commits", ours, "itself at 10,000", theirs, 12, 10)
        size(f"{work}, memory", peak_megabytes([LEDGERD, name], large), "MB", 500)


def _hook(project: Path, commit: str) -> Task:
    """As Git calls it for a push of that one commit."""
    update = f"{_git(project, 'rev-parse', commit + '~')} {commit} refs/heads/main\n"
    return Task(partial(sh, project / ".ledger", "hooks/pre-receive", text=update))


def flat(top: Path) -> None:
    def tasks(project: Path) -> dict[str, Task]:
        sh(project, LEDGERD, "certify", "turn", f"n={time.time_ns()}", "--gap=0")
        row_commit, run_commit = _git(project, "rev-list", "-2", "main").split()
        row = _git(project, "log", "-1", "--format=%(trailers:key=Record,valueonly)")
        return {
            "the hook on a run": _hook(project, run_commit),
            "the hook on a row": _hook(project, row_commit),
            "`run`": _command(project, "run", "turn", "n=0"),
            "`status ROW`": _command(project, "status", row[:12]),
        }

    small, _, large = map(tasks, _ledgers(top))
    for work in large:
        ours, theirs = interleave(30, large[work], small[work])
        share(f"{work}, 100,000 commits", ours, "itself at 1,000", theirs, 1.3, 1.1)


def overview(top: Path) -> None:
    """The first time in each copy is not counted. It reads every subject."""

    def tasks(project: Path) -> dict[str, Task]:
        actions = {
            "bare `status`": partial(sh, project, LEDGERD, "status", codes=(1,)),
            "bare `status --json`": partial(sh, project, LEDGERD, "status", "--json", codes=(1,)),
            "the daemon's review": partial(review, project),
        }
        one_run = _command(project, "run", "turn", "n=0").action
        return {work: Task(action, one_run) for work, action in actions.items()}

    def review(project: Path) -> None:
        ledger = LocalLedger(Paths(project / ".ledger", project / "ledgerd.toml"))
        # Its first look warns of each contested row.
        with patch.object(children, "Popen", partial(subprocess.Popen, stderr=subprocess.DEVNULL)):
            child = children.spawn("review", ledger)
        child.wait()
        assert b'"is_complete": true' in children.reap(child)

    small, _, large = map(tasks, _ledgers(top))
    for work in large:
        ours, theirs = interleave(9, large[work], small[work])
        goals = () if "--json" in work else (3, 1.3)
        share(f"{work} after one new run, 100,000 commits", ours, "itself at 1,000", theirs, *goals)


def crowded(top: Path) -> None:
    def adding_a_run(runs: int) -> Task:
        grower = Grower(top / f"runs-{runs}")
        run = next(run for run, _ in grower.models if run.procedure == "turn")
        grower.grow(grower.commits + runs - 2, partial(grower.add_run, run=run))
        return _command(grower.project, "run", "turn", "n=0")

    ours, theirs = interleave(30, adding_a_run(10_000), adding_a_run(100))
    share("`run` on a subject with 10,000 runs", ours, "itself at 100", theirs, 1.5, 1.1)


def drain(top: Path) -> None:
    grower, plain = Grower(top / "project"), signing_repository(top / "plain")
    project, waiting = grower.project, top / "records"
    ready = project / ".ledger/spool/ready"

    def write_records(number: int) -> None:
        """Four runs of each subject."""
        waiting.mkdir(exist_ok=True)
        for run in (grower.new_subject()[0] for _ in range(number // 4)):
            for data in (signed_as(grower.new_process(run), "bench") for _ in range(4)):
                (waiting / f"{time.time_ns():020}-{ids.sha256(data)}.toml").write_bytes(data)
        os.sync()

    def fill_spool() -> None:
        write_records(10_000)
        waiting.replace(ready)

    def start_and_drain() -> None:
        serving.append(
            subprocess.Popen([LEDGERD, "daemon"], cwd=project, stderr=subprocess.DEVNULL)
        )
        wait_until(lambda: is_drained(project), 0.02)

    def stop() -> None:
        serving[-1].terminate()
        serving[-1].wait()
        assert _commits(project) == grower.commits + 10_000 * len(serving)

    serving: list[subprocess.Popen[bytes]] = []
    loop = Task(partial(sh, plain, "sh", "-ec", _LOOP), partial(write_records, _SAMPLE))
    ours, theirs = interleave(3, Task(start_and_drain, fill_spool, stop), loop, warm_up=False)
    scaled = [seconds * 10_000 / _SAMPLE for seconds in theirs]
    speedup(
        "the daemon draining 10,000 records",
        ours,
        f"a `git commit -S` loop, scaled from {_SAMPLE}",
        scaled,
        10,
        30,
    )
