"""Interleaved timing, and the table of results."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles


@dataclass
class Task:
    """Only `action` is timed."""

    action: Callable[[], object]
    before: Callable[[], object] = lambda: None
    after: Callable[[], object] = lambda: None


def interleave(rounds: int, *tasks: Task, warm_up: bool = True) -> list[list[float]]:
    """The seconds of each task in each round. Each round starts with the next task."""
    seconds: list[list[float]] = [[] for _ in tasks]
    for turn in range(-warm_up, rounds):
        for place in range(len(tasks)):
            task = tasks[index := (turn + place) % len(tasks)]
            task.before()
            began = time.perf_counter()
            task.action()
            if turn >= 0:
                seconds[index].append(time.perf_counter() - began)
            task.after()
    return seconds


def peak_megabytes(words: list[str], cwd: Path, code: int = 0) -> float:
    """Of a command and its children together. Pages that they share count once."""
    peak = 0
    with subprocess.Popen(words, cwd=cwd, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak = max(peak, sum(map(_kibibytes, family(child.pid))))
            time.sleep(0.05)
    assert child.returncode == code, words
    return peak * 1024 / 1e6


def family(pid: int) -> list[int]:
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout
    return [pid, *(below for child in found.split() for below in family(int(child)))]


def _kibibytes(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(
            r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M
        ):
            return int(found[1])
    return 0


def heading() -> None:
    cpu = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    print(f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else os.uname().machine}\n")
    print("| work | ledgerd | beside | result | must | aim | met |")
    print("| --- | --- | --- | --- | --- | --- | --- |", flush=True)


def share(work: str, ours: list[float], peer: str, theirs: list[float], *goals: float) -> None:
    """Our time as a multiple of theirs. `goals` are what it must and should stay under."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    cells = [work, _time(ours), f"{peer}, {_time(theirs)}", _spread(ratios, "of its time")]
    _line(cells, goals, [median(ratios) <= goal for goal in goals])


def speedup(work: str, ours: list[float], peer: str, theirs: list[float], *goals: float) -> None:
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    cells = [work, _time(ours), f"{peer}, {_time(theirs)}", _spread(ratios, "times faster")]
    _line(cells, goals, [median(ratios) >= goal for goal in goals])


def size(work: str, value: float, unit: str, *goals: float, at_most: bool = False) -> None:
    _line(
        [work, "", "", f"{value:.{2 * (value < 100 and not at_most)}f} {unit}"],
        goals,
        [value <= goal if at_most else value < goal for goal in goals],
    )


def _line(cells: list[str], goals: tuple[float, ...], met: list[bool]) -> None:
    """A goal of NaN is one that was not set."""
    named = zip(("must", "aim"), goals, met, strict=False)
    stated = {name: (goal, ok) for name, goal, ok in named if goal == goal}
    cells += [f"{stated[name][0]:g}" if name in stated else "" for name in ("must", "aim")]
    missed = [name for name, (_, ok) in stated.items() if not ok]
    verdict = {"must": "**no**", "aim": "not the aim"}[missed[0]] if missed else "yes"
    print("|", " | ".join([*cells, verdict if stated else ""]), "|", flush=True)


def _time(seconds: list[float]) -> str:
    middle = median(seconds)
    return f"{middle * 1000:.3g} ms" if middle < 0.9995 else f"{middle:.3g} s"


def _spread(ratios: list[float], unit: str) -> str:
    low, _, high = quantiles(ratios, method="inclusive")
    digits = 2 if median(ratios) < 10 else 1
    return f"{median(ratios):.{digits}f} {unit} ({low:.{digits}f} to {high:.{digits}f})"
