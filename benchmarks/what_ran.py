"""What it costs to know what really ran: the tracer, the sandbox and staleness."""

import itertools
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from math import nan
from pathlib import Path
from statistics import median

from projects import LEDGERD, new_project, sh
from timing import Task, interleave, peak_megabytes, share, size

from ledgerd.system.tracing.events import Kind, TraceSettings, seen_in
from ledgerd.system.tracing.tracer import tracing

_UNITS = 40
_HEADERS = ("math", "pthread", "signal", "stdio", "stdlib", "string", "time", "unistd")
_MILLION = """
import os, sys
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        os.close(os.open(os.path.join(folder, name), os.O_RDONLY))
print("done")
"""


def _c_sources(folder: Path) -> None:
    head = "".join(f"#include <{name}.h>\n" for name in _HEADERS)
    for unit in range(_UNITS):
        body = (f"double f{unit}_{n}(double x) {{ return sin(x) * {n}; }}\n" for n in range(30))
        (folder / f"u{unit}.c").write_text(head + "".join(body))
    (folder / "Makefile").write_text(
        "CFLAGS = -O2 -fPIC\nlib.so: $(patsubst %.c,%.o,$(wildcard *.c))\n"
        "\t$(CC) -shared -o $@ $^\n"
    )


def _milliseconds_more(work: str, more: list[float], less: list[float], must: float) -> None:
    size(work, 1000 * median(a - b for a, b in zip(more, less, strict=True)), "ms", must)


def _under_the_tracer(folder: Path, words: list[str]) -> None:
    with tracing(TraceSettings()) as helper:
        subprocess.run(words, cwd=folder, preexec_fn=helper.attach, check=True)
        gaps = seen_in(helper.finish())[Kind.GAP]
    assert not gaps, gaps


def _traced(
    top: Path,
    work: str,
    fill: Callable[[Path], object],
    words: list[str],
    output: str,
    *goals: float,
) -> list[float]:
    """Compare a command with its traced run, and return the seconds of that run.

    A new subject takes two runs, of which `certify` traces one unless it is told not to.
    """
    keys = {"run": words, "inputs": ["src"], "outputs": [output], "env": {"ROUND": "{round}"}}
    project = new_project(top / "project", traced=keys, plain={**keys, "trace": False})
    for folder in (project / "src", top / "src"):
        folder.mkdir()
        fill(folder)
    rounds = itertools.count()

    def certify(name: str) -> None:
        line = [LEDGERD, "certify", name, f"round={next(rounds)}", "--gap=0", "--json"]
        trace = json.loads(sh(project, *line))["trace"] or {}
        assert bool(trace.get("complete")) == (name == "traced"), trace

    both, one, followed, bare = interleave(
        7,
        *(Task(partial(certify, name)) for name in ("traced", "plain")),
        Task(partial(_under_the_tracer, top, words)),
        Task(partial(sh, top, *words)),
    )
    share(f"{work}, under the tracer", followed, "alone", bare)
    traced = [a - b + c for a, b, c in zip(both, one, bare, strict=True)]
    share(f"{work}, traced, with its hashes and packages", traced, "alone", bare, *goals)
    return traced


def tracer(top: Path) -> None:
    work, words = f"a compile of {_UNITS} C files", ["make", "-sBC", "src"]
    traced = _traced(top, work, _c_sources, words, "src/lib.so", 1.5, 1.2)
    peers = {"`strace -f`": ["strace", "-f", "-o", "/dev/null"]}
    if shutil.which("reprozip"):
        sh(top, "reprozip", "usage_report", "--disable")
        peers["`reprozip trace`"] = ["reprozip", "trace", "--overwrite"]
    tasks = (Task(partial(sh, top, *wrapper, *words)) for wrapper in peers.values())
    for name, theirs in zip(peers, interleave(7, *tasks), strict=True):
        share(f"{work}, traced", traced, name, theirs)


def _program(name: str) -> Path:
    return Path(
        shutil.which(name) or sys.exit(f"{name} is not on PATH. `make tracing` installs it.")
    )


def torch(top: Path) -> None:
    def fill(folder: Path) -> None:
        (folder / "go.py").write_text("import torch\nopen('version', 'w').write(torch.__version__)")

    python = _program("torchrun").with_name("python")
    _traced(top, "`import torch`", fill, [str(python), "src/go.py"], "version", 1.5)


def tsc(top: Path) -> None:
    def fill(folder: Path) -> None:
        (folder / "tsconfig.json").write_text('{"compilerOptions": {"outDir": "../out"}}')
        for unit in range(_UNITS):
            body = (f"export const f{n} = (x: number) => Math.sin(x) * {n};\n" for n in range(30))
            (folder / f"u{unit}.ts").write_text("".join(body))

    _traced(top, f"`tsc` on {_UNITS} files", fill, [str(_program("tsc")), "-p", "src"], "out", 1.5)


def sandbox(top: Path) -> None:
    project = new_project(
        top / "p", bare={"run": "echo a"}, boxed={"run": "echo a", "sandbox": True}
    )
    tasks = (Task(partial(sh, project, LEDGERD, "run", name)) for name in ("boxed", "bare"))
    boxed, bare = interleave(150, *tasks)
    _milliseconds_more("what the sandbox adds to `run`", boxed, bare, 30)


def stale(top: Path) -> None:
    reading = f"find {top}/lib -type f | xargs cat | wc -c"
    bare = {"run": f"{reading};", "trace": False}
    project = new_project(top / "p", traced={"run": reading}, bare=bare)
    for number in range(20_000):
        (folder := top / f"lib/{number // 50}").mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_text(str(number) * 200)
    for name in ("traced", "bare"):
        sh(project, LEDGERD, "certify", name, "--gap=0")
    tasks = (Task(partial(sh, project, LEDGERD, "status", name)) for name in ("traced", "bare"))
    traced, untraced = interleave(30, *tasks)
    _milliseconds_more("what a trace of 20,000 files adds to `status`", traced, untraced, 150)
    (top / "lib/7/350").write_text("other")
    sh(project, LEDGERD, "status", "traced", codes=(1,))


def source(top: Path) -> None:
    keys = {"run": "cat in", "inputs": ["in"]}
    inside, outside = (new_project(top / name, p=keys) for name in ("inside", "outside"))
    for project in (inside, outside):
        (project / "in").write_text("x")
    sh(inside, "sh", "-ec", "git init -q; git add in ledgerd.toml; git commit -qm x")
    noted, bare = interleave(
        150, *(Task(partial(sh, p, LEDGERD, "run", "p")) for p in (inside, outside))
    )
    _milliseconds_more("what noting the commit adds to `run`", noted, bare, nan)


def million(top: Path) -> None:
    for number in range(1_000_000):
        folder = top / f"a-data-set/with-many-small-files/shard-{number // 1000:04}"
        if not number % 1000:
            folder.mkdir(parents=True)
        (folder / f"sample-{number:07}.json").touch()
    run = [sys.executable, "-c", _MILLION, str(top / "a-data-set")]
    project = new_project(top / "p", p={"run": run})
    peak = peak_megabytes([LEDGERD, "certify", "p", "--gap=0"], project)
    size("memory, tracing a run that opens a million files", peak, "MB", 300)
    trace = json.loads(sh(project, LEDGERD, "status", "--json"))["rows"][0]["trace"]
    assert not trace["complete"]
    record = json.loads(sh(project, LEDGERD, "show", trace["run"], "--json"))["record"]
    size("the record of that run", len(json.dumps(record)) / 1000, "kB", 1000)
