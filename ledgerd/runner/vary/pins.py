"""How each factor that changes by itself is held still."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ledgerd.runner.plan.variants import Variant
from ledgerd.runner.vary import faketime, trials
from ledgerd.runner.vary.setting import NANO, SHIFT, NotTested, Setting, unlisted
from ledgerd.runner.vary.trials import told
from ledgerd.system.steering.order import Clock, FileTimes

_HOUR, _MILLISECOND = 3600, 10**6


class Pinning(NamedTuple):
    pin: Variant
    others: Sequence[Variant] = ()
    """The pin at other values. Each goes on top of it."""
    loose: Variant | None = None
    """The factor left to itself, so that runs may differ from each other."""
    keeps_pin: bool = False
    """`loose` goes on top of the pin too, and not in its place."""


def _clock(setting: Setting) -> list[Pinning]:
    if "clock" in setting.blind:
        return _by_faketime(setting)

    def under(clock: Clock) -> Variant:
        return told(setting, "clock", clock, timeout=setting.patience)

    # Ahead, so that no file that the runs write is from the future.
    stopped = Clock((setting.since + _HOUR) * NANO)
    ways = [stopped, stopped._replace(tick=_MILLISECOND), stopped._replace(only_dates=True)]
    return [
        Pinning(
            under(way),
            [under(way._replace(ahead=SHIFT * NANO + 123_456_789))],
            under(Clock()),
        )
        for way in ways
    ]


def _by_faketime(setting: Setting) -> list[Pinning]:
    stopped = faketime.preload(setting) | faketime.stopped_at(now := time.time())
    later = unlisted("pin", env=faketime.stopped_at(now + SHIFT))
    loose = unlisted("pin", env=faketime.moved_by(0))
    return [
        Pinning(unlisted("pin", env=env, timeout=setting.patience), [later], loose, True)
        for env in (stopped, stopped | faketime.REAL_MONOTONIC)
    ]


def _first_of(variants: list[Variant]) -> list[Pinning]:
    return [Pinning(variants[0], variants[1:])]


def _folder(setting: Setting) -> list[Pinning]:
    if setting.plan.procedure.workdir != "fresh":
        raise NotTested("it is the same for every run already")
    # Paths of one length, which would otherwise move the stack.
    return _first_of([unlisted("pin", is_fixed=True, scratch=setting.folder(n)) for n in "ab"])


def _file_times(setting: Setting) -> list[Pinning]:
    pin, later = (told(setting, "file-times", FileTimes(setting.since + n)) for n in (0, 3))
    is_staged = setting.plan.procedure.workdir != "in-place"
    return [Pinning(pin, [trials.a_year_older(setting) if is_staged else later])]


PINS: dict[str, Callable[[Setting], list[Pinning]]] = {
    "clock": _clock,
    "hash-seed": lambda setting: _first_of(trials.seeded(setting)),
    "aslr": lambda _: [Pinning(trials.without_aslr(), loose=unlisted("pin"))],
    "folder": _folder,
    "cpus": lambda setting: [Pinning(trials.on_one_cpu(setting), loose=unlisted("pin"))],
    "entropy": lambda setting: _first_of([told(setting, "entropy", seed) for seed in range(7)]),
    "readdir": lambda one: _first_of([told(one, "readdir", o) for o in ("sorted", "descending")]),
    "file-times": _file_times,
}
"""Each gives its ways, to be tried in turn until one does not break the run."""
