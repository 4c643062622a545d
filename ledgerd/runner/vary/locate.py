"""Finds the places whose reads of a factor matter, by giving only some of them another value."""

import os
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import structs

from ledgerd.runner.plan.variants import Variant
from ledgerd.runner.vary.bench import Bench, answered, said
from ledgerd.runner.vary.setting import NANO, SHIFT, NotApplicable, joined, unlisted
from ledgerd.runner.vary.trials import STRANGER
from ledgerd.system.steering import python_hook
from ledgerd.system.steering.order import Clock, FileTimes, Release, Site

MOST_SITES, _MOST_RUNS, _USUAL_COST = 5, 40, 8
_READ_AS = {"file-order": "readdir"}
_HELD = {"entropy": 0}


def locate(bench: Bench) -> None:
    found = bench.found
    if found.sensitive:
        runs = _USUAL_COST * len(found.sensitive)
        bench.announce("locating", runs, f", and at most {_MOST_RUNS} for a factor")
    for factor in found.sensitive:
        bench.step(f"where it reads {factor}")
        try:
            found.sites[factor] = _Locator(bench, _READ_AS.get(factor, factor)).sites()
        except NotApplicable as why:
            found.not_located[factor] = str(why)


class _Locator:
    def __init__(self, bench: Bench, factor: str) -> None:
        self._bench, self._factor, self._runs = bench, factor, 0
        self._seen: dict[str, Site] = {}
        self._base = joined("locate", [*bench.pins.values(), self._hooked()])

    def _hooked(self) -> Variant:
        setting = self._bench.setting
        held = {} if self._factor in self._bench.pins else {self._factor: _HELD.get(self._factor)}
        steering = setting.steering({self._factor: None})._replace(values=held)
        shutil.copyfile(python_hook.__file__, f"{steering.scratch}/sitecustomize.py")
        (setting.folder("steering") / python_hook.STACK_FILE).touch()
        path = os.pathsep.join(filter(None, (steering.scratch, setting.env.get("PYTHONPATH"))))
        env = {"PYTHONPATH": path}
        # Taking a stack at each read is slow.
        return unlisted("locate", steering=steering, env=env, timeout=10 * setting.patience)

    def _values(self) -> Sequence[object]:
        """To be tried in turn, until one changes the outcome."""
        setting = self._bench.setting
        assert self._base.steering
        clock = (self._base.steering.values.get("clock") or Clock())._replace(ahead=SHIFT * NANO)
        values: dict[str, Sequence[object]] = {
            "clock": [clock, clock._replace(tick=1_234_567_891)],
            "entropy": range(1, 7),
            "readdir": ["descending", "sorted"],
            "hostname": [python_hook.OTHER_HOST],
            "user": [STRANGER],
            "file-times": [FileTimes(setting.since - SHIFT, SHIFT)],
            "file-modes": [True],
            "cpus": [min(os.sched_getaffinity(0))],
            "folder": [str(setting.folder("steering") / "elsewhere")],
        }
        return values.get(self._factor, ())

    def sites(self) -> list[Site]:
        if not (values := self._values()):
            raise NotApplicable("a program gets it as it starts, and makes no call for it")
        self._value = values[0]
        self._steady = self._outcome([])
        for value in values:
            self._value = value
            if self._outcome(None) != self._steady:
                break
        else:
            raise NotApplicable("none of the calls that ask for it changes the outcome")
        own = [key for key, site in self._seen.items() if site.own]
        keys = self._among(own) or self._among([key for key in self._seen if key not in own])
        if self._outcome([]) != self._steady:
            raise NotApplicable("the runs differ while stacks are taken")
        if not keys:
            raise NotApplicable("no one place that reads it changes the outcome by itself")
        return [self._seen[key] for key in keys]

    def _among(self, keys: list[str]) -> list[str]:
        return [*islice(self._halving(keys), MOST_SITES)]

    def _halving(self, keys: list[str]) -> Iterator[str]:
        if not keys or self._runs >= _MOST_RUNS - 2 or self._outcome(keys) == self._steady:
            return
        if len(keys) > 1:
            yield from self._halving(keys[: len(keys) // 2])
            yield from self._halving(keys[len(keys) // 2 :])
        elif self._outcome(keys) != self._steady:
            yield keys[0]

    def _outcome(self, keys: list[str] | None) -> str | None:
        assert self._base.steering
        release = Release(self._factor, self._value, None if keys is None else frozenset(keys))
        steering = self._base.steering._replace(release=release)
        result = self._bench.apart(structs.replace(self._base, steering=steering))
        self._runs += 1
        for key, site in (result.observed.sites if result.observed else {}).items():
            self._seen.setdefault(key, site.within(str(result.folder)))
        return said(answered(result.run))
