"""Finds the places whose reads of a factor matter, by giving only some of them another value."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import structs

from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Variant
from ledgerd.runner.vary.bench import (
    NANO,
    SHIFT,
    Bench,
    NotTested,
    answered,
    joined,
    said,
    unlisted,
)
from ledgerd.runner.vary.factors import STRANGER, TRIALS, other_umask, seeded
from ledgerd.system.tracing import python_hook, python_lines, stacks
from ledgerd.system.tracing.interception import Clock, FileTimes, Frame, Release, Site

_MOST_SITES, _MOST_RUNS, _USUAL_COST = 5, 40, 8
_BY_LINE = ("timezone", "locale", "umask")
_NO_CALL = "it takes no system call to read it, and no line of Python was found"


def locate(bench: Bench) -> None:
    """Find where the program reads each factor that matters, and note that in the bench."""
    found = bench.found
    if found.sensitive:
        runs = _USUAL_COST * len(found.sensitive)
        bench.announce("locating", runs, f", and at most {_MOST_RUNS} for a factor")
    for factor in found.sensitive:
        bench.step(f"where it reads {factor}")
        try:
            find = _first_parting if factor in ("hash-seed", "aslr") else _released
            found.sites[factor] = find(bench, factor)
        except NotTested as why:
            found.not_located[factor] = str(why)
    is_bare = any(not site.own for sites in found.sites.values() for site in sites)
    if is_bare and not stacks.load_libdw():
        found.warnings.append(f"the lines of native code need elfutils ({stacks.LIBDW})")


def _hooked(bench: Bench, factor: str, lines: object = None) -> Variant:
    """Return a variant in which all stays pinned that was, and each Python loads the hook."""
    setting, folder = bench.setting, bench.setting.folder("steering")
    steering = setting.steering({factor: None})._replace(values={})
    shutil.copyfile(python_hook.__file__, folder / "sitecustomize.py")
    shutil.copyfile(python_lines.__file__, folder / f"{python_hook.LINES_MODULE}.py")
    (folder / python_hook.STACK_FILE).touch()
    path = filter(None, (str(folder), setting.env.get("PYTHONPATH")))
    env = {"PYTHONPATH": os.pathsep.join(path)}
    if lines is not None:
        env[python_hook.LINES] = json.dumps(lines)
    # Taking a stack at each read is slow.
    hook = unlisted("locate", steering=steering, env=env, timeout=10 * setting.patience)
    pins = [pin for name, pin in bench.pins.items() if (name, factor) != ("aslr", "aslr")]
    return joined("locate", [*pins, hook])


def _tries(bench: Bench, factor: str) -> list[tuple[Variant, Release]]:
    """Return the releases to be made in turn, until one changes the outcome."""
    setting = bench.setting
    if factor in ("cpu-features", "heap"):
        raise NotTested("a library acts on it, and no call reads it")
    if factor in _BY_LINE:
        umask = {"umask": other_umask()} if factor == "umask" else {}
        orders = [{"env": one.env, **umask} for one in TRIALS[factor](setting).variants]
        return [(_hooked(bench, factor, one), Release("line", True, sites=None)) for one in orders]
    base, factor = _hooked(bench, factor), "readdir" if factor == "file-order" else factor
    assert base.steering
    still = {"entropy": 0, "clock": Clock(setting.since * NANO, only_dates=True)}
    held: dict[str, Any] = {factor: still.get(factor)}
    held |= base.steering.values
    base = structs.replace(base, steering=base.steering._replace(values=held))
    clock = held.get("clock", Clock())._replace(ahead=SHIFT * NANO)
    values: dict[str, Sequence[object]] = {
        "clock": [clock, clock._replace(tick=1_234_567_891)],
        "entropy": range(1, 7),
        "readdir": ["descending", "sorted"],
        "hostname": [python_hook.OTHER_HOST],
        "user": [STRANGER],
        "file-times": [FileTimes(setting.since - SHIFT, SHIFT)],
        "file-modes": [True],
        "cpus": [min(os.sched_getaffinity(0))],
        "folder": [str(setting.folder("link") / "elsewhere")],
    }
    return [(base, Release(factor, value, sites=None)) for value in values[factor]]


def _released(bench: Bench, factor: str) -> list[Site]:
    for base, release in _tries(bench, factor):
        halving = _Halving(bench, base, release)
        if halving.matters(None):
            return halving.sites()
    raise NotTested(_NO_CALL if factor in _BY_LINE else "none of its calls for it matters")


def _within(bench: Bench, result: RunResult, site: Site) -> Site:
    return site.within(str(result.folder), str(bench.setting.plan.procedure.root))


class _Halving:
    def __init__(self, bench: Bench, base: Variant, release: Release) -> None:
        self._bench, self._base, self._release, self._runs = bench, base, release, 0
        self._seen: dict[str, Site] = {}
        self._steady = self._outcome([])

    def matters(self, keys: list[str] | None) -> bool:
        return self._outcome(keys) != self._steady

    def sites(self) -> list[Site]:
        own = [key for key, site in self._seen.items() if site.own]
        for some in (own, [key for key in self._seen if key not in own]):
            keys = [*islice(self._among(some), _MOST_SITES)]
            if keys:
                break
        if self.matters([]):
            raise NotTested("the runs differ while stacks are taken")
        if not keys:
            raise NotTested("no one place that reads it changes the outcome by itself")
        return [self._seen[key] for key in keys]

    def _among(self, keys: list[str]) -> Iterator[str]:
        if not keys or self._runs >= _MOST_RUNS - 2 or not self.matters(keys):
            return
        if len(keys) > 1:
            yield from self._among(keys[: len(keys) // 2])
            yield from self._among(keys[len(keys) // 2 :])
        elif self.matters(keys):
            yield keys[0]

    def _outcome(self, keys: list[str] | None) -> str | None:
        assert self._base.steering
        release = self._release._replace(sites=None if keys is None else frozenset(keys))
        steering = self._base.steering._replace(release=release)
        result = self._bench.apart(structs.replace(self._base, steering=steering))
        self._runs += 1
        for key, site in (result.observed.sites if result.observed else {}).items():
            self._seen.setdefault(key, _within(self._bench, result, site))
        return said(answered(result.run))


def _first_parting(bench: Bench, factor: str) -> list[Site]:
    """Return the line where two runs part, for a factor that a process gets as it starts."""
    if factor not in bench.pins:
        raise NotTested(_NO_CALL)
    base, trail = _hooked(bench, factor, {}), bench.setting.folder("steering")
    trail /= python_lines.TRAIL_FILE

    def walk(variant: Variant) -> tuple[RunResult, list[tuple[str, int, int]]]:
        trail.write_text("")
        result = bench.apart(variant)
        lines = trail.read_text().splitlines()
        return result, [step for line in lines for step in json.loads(line)]

    first, ours = walk(base)
    seeds = seeded(bench.setting)[1:] if factor == "hash-seed" else [base] * 6
    for other, theirs in (walk(joined("locate", [base, seed])) for seed in seeds if ours):
        # A file's path has the run's own folder in it.
        parted = [a for a, b in zip(ours, theirs, strict=False) if a[1:] != b[1:]]
        if parted and said(other.run) != said(first.run):
            frame = Frame(parted[0][0], parted[0][1], "")
            return [_within(bench, first, Site("python", "", "line", [frame], frame, False))]
    raise NotTested(_NO_CALL)
