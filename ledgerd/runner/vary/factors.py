"""How each factor is varied, and how each that changes by itself is held still."""

import ctypes
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ledgerd.runner.plan import Variant
from ledgerd.runner.vary import FORWARDS, faketime, kernels
from ledgerd.runner.vary.bench import (
    NANO,
    SHIFT,
    NotApplicable,
    NotTested,
    Setting,
    unlisted,
    varied,
)
from ledgerd.system import machine
from ledgerd.system.tracing.interception import Clock, FileTimes, User
from ledgerd.system.tracing.python_hook import OTHER_HOST, OTHER_ID, OTHER_USER

# Each try of a two-way choice has an even chance to show the other way.
_TRIES = 6
SEEDS = ("PYTHONHASHSEED", "PERL_HASH_SEED")
_IN_MEMORY = Path("/dev/shm")
_THREADS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS"),
    *("BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
STRANGER = User(OTHER_USER, OTHER_ID)

_HOUR, _MILLISECOND = 3600, 10**6


class FactorTrial(NamedTuple):
    variants: list[Variant]
    shams: list[Variant] | None = None
    """If the apparatus can itself change a run: for each variant, the same with nothing varied."""
    reference: Variant | None = None
    """What the variants are held against, where that cannot be the control."""
    doubts: Sequence[str] = ()
    """Why agreement would not be a pass."""
    may_break: bool = False
    """A run that fails may only have found the disguise out."""


def _clock(setting: Setting) -> FactorTrial:
    timeout = setting.patience
    steering = setting.if_traceable("clock", Clock(ahead=SHIFT * NANO))
    if steering:
        return FactorTrial([varied("clock", steering=steering, timeout=timeout)])
    # Inputs keep their times, which would otherwise seem to have moved too.
    loads = faketime.preload(setting) | {"NO_FAKE_STAT": "1"}
    # Python's sleep fails with the first, and its timed waits hang with the second.
    modes = {"": loads | faketime.REAL_MONOTONIC, "monotonic": loads}
    later, now = faketime.moved_by(SHIFT), faketime.moved_by(0)
    variants = [varied("clock", name, env=e | later, timeout=timeout) for name, e in modes.items()]
    shams = [unlisted("vary:sham", env=e | now, timeout=timeout) for e in modes.values()]
    return FactorTrial(variants, shams)


def seeded(setting: Setting) -> list[Variant]:
    """Return a variant for each of some hash seeds. Raise NotApplicable if it sets its own."""
    setting.require_undeclared(*SEEDS)
    return [
        varied(
            "hash-seed",
            str(seed),
            env=dict.fromkeys(SEEDS, str(seed)),
            steering=setting.if_traceable("hash-seed", seed),
        )
        for seed in range(_TRIES + 1)
    ]


def _without_aslr() -> Variant:
    if machine.conditions().get("aslr") != "on":
        raise NotTested("it is off here, and cannot be turned on for one run")
    switch_off = partial(ctypes.CDLL(None).personality, machine.NO_RANDOMIZE)
    # A container may forbid it, and then the call only returns an error.
    words = ["/bin/sh", "-c", "read -r it < /proc/self/personality; echo $it"]
    seen = subprocess.run(words, preexec_fn=switch_off, capture_output=True)
    if not int(seen.stdout.strip() or b"0", 16) & machine.NO_RANDOMIZE:
        raise NotTested("this system does not let a process turn it off")
    return varied("aslr", prepare=[switch_off])


def _folder(setting: Setting) -> FactorTrial:
    setting.require_staged()
    scratch = setting.folder("further-down")
    return FactorTrial([varied("folder", scratch=scratch, folder_name="elsewhere")])


def _timezone(setting: Setting) -> FactorTrial:
    setting.require_undeclared("TZ")
    # At any moment, one of them has another date than UTC. Some runtimes know only the names.
    zones = {"Pacific/Chatham": "<+1345>-13:45", "Pacific/Pago_Pago": "<-11>11"}
    known = Path("/usr/share/zoneinfo")
    chosen = {name: name if (known / name).exists() else rule for name, rule in zones.items()}
    return FactorTrial([varied("timezone", name, env={"TZ": tz}) for name, tz in chosen.items()])


def _locale(setting: Setting) -> FactorTrial:
    setting.require_undeclared("LC_ALL", "LANG")
    name, env = "de_DE.UTF-8", dict[str, str]()
    if not _has_locale(name, env):
        folder = setting.folder("locales")
        env = {"LOCPATH": str(folder)}
        with suppress(OSError):
            words = ["localedef", "-i", "de_DE", "-f", "UTF-8", str(folder / name)]
            subprocess.run(words, capture_output=True)
    if not _has_locale(name, env):
        plain = unlisted("vary:locale:C", env={"LANG": "C", "LC_ALL": "C"})
        doubt = f"{name} is not installed, and cannot be built (locales)"
        return FactorTrial([plain], doubts=[doubt])
    env |= {"LANG": name, "LC_ALL": name, "LANGUAGE": "de"}
    if setting.env.get("LC_ALL", setting.env.get("LANG", "")).startswith("de"):
        env = {"LANG": "C.UTF-8", "LC_ALL": "C.UTF-8", "LANGUAGE": ""}
    return FactorTrial([varied("locale", env=env)])


def _has_locale(name: str, env: dict[str, str]) -> bool:
    with suppress(OSError):
        words, chosen = ["locale", "decimal_point"], env | {"LC_ALL": name, "PATH": os.defpath}
        return subprocess.run(words, env=chosen, capture_output=True).stdout == b",\n"
    return False


def other_umask() -> int:
    now = os.umask(0o077)
    os.umask(now)
    return 0o022 if now == 0o002 else 0o002


def _threads(setting: Setting, number: int) -> dict[str, str]:
    """Return the variables that count threads, unless they would overrule the procedure's."""
    is_declared = setting.plan.procedure.env.keys() & set(_THREADS)
    return {} if is_declared else dict.fromkeys(_THREADS, str(number))


def _on_one_cpu(setting: Setting) -> Variant:
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        raise NotTested("there is only one CPU here")
    return varied(
        "cpus",
        env=_threads(setting, 1) | {"PYTHON_CPU_COUNT": "1"},
        prepare=[partial(os.sched_setaffinity, 0, {min(cpus)})],
        steering=setting.if_traceable("cpus", min(cpus)),
    )


def _cpus(setting: Setting) -> FactorTrial:
    env = _threads(setting, 2 if len(os.sched_getaffinity(0)) > 3 else 5)
    more = [varied("cpus", "threads", env=env)] if env else []
    try:
        return FactorTrial([_on_one_cpu(setting), *more])
    except NotTested as why:
        return FactorTrial(more, doubts=[str(why)])


def _file_order(setting: Setting) -> FactorTrial:
    copied = [s for s in setting.plan.sources if not (s.link and s.shape == "folder")]
    names = {PurePosixPath(name) for source in copied for name in source.found}
    entries = {entry for name in names for entry in (name, *name.parents)} - {PurePosixPath()}
    if len({entry.parent for entry in entries}) == len(entries):
        raise NotApplicable("no folder of its inputs has two entries")
    setting.require_staged()
    if _lists_by_creation(setting.scratch):
        return FactorTrial([varied("file-order", "backwards", backwards=True)])
    size = sum(item.size for item in setting.plan.subject.inputs)
    with suppress(OSError):
        can_run = not os.statvfs(_IN_MEMORY).f_flag & os.ST_NOEXEC
        is_usable = can_run and shutil.disk_usage(_IN_MEMORY).free > 2 * size
        if is_usable and _lists_by_creation(_IN_MEMORY):
            backwards = varied("file-order", "backwards", scratch=_IN_MEMORY, backwards=True)
            return FactorTrial([backwards], reference=unlisted(FORWARDS, scratch=_IN_MEMORY))
    why = "no file system here lists files by creation"
    if "readdir" in setting.factors:
        raise NotApplicable(f"{why}, so readdir stands in for it")
    raise NotTested(f"{why}; set LEDGERD_SCRATCH to a tmpfs")


def _lists_by_creation(parent: Path) -> bool:
    """Whether the order of copying shows here. On ext4 it does not, which lists by a hash."""
    listings = []
    for names in ("abcd", "dcba"):
        with tempfile.TemporaryDirectory(prefix="ledgerd-", dir=parent) as folder:
            for name in names:
                Path(folder, name).touch()
            listings.append(os.listdir(folder))
    return listings[0] == listings[1][::-1]


def told(setting: Setting, factor: str, value: object, how: str = "", **fields: Any) -> Variant:
    """Return a variant in which the tracer gives the program this value of a factor."""
    return varied(factor, how, steering=setting.steering({factor: value}), **fields)


def _entropy(setting: Setting) -> FactorTrial:
    # Every other run draws afresh, so one more draw is enough.
    reference = unlisted("pin:entropy", steering=setting.steering({"entropy": 0}))
    return FactorTrial([told(setting, "entropy", 1)], reference=reference)


def _readdir(setting: Setting) -> FactorTrial:
    orders = ["descending", "sorted"] if setting.reads("readdir") else ["descending"]
    return FactorTrial([told(setting, "readdir", order, order) for order in orders])


def _hostname(setting: Setting) -> FactorTrial:
    env = setting.replacing(OTHER_HOST, "HOSTNAME", "HOST")
    return FactorTrial([told(setting, "hostname", OTHER_HOST, env=env)], may_break=True)


def _user(setting: Setting) -> FactorTrial:
    env = setting.replacing(OTHER_USER, "USER", "LOGNAME", "USERNAME")
    return FactorTrial([told(setting, "user", STRANGER, env=env)], may_break=True)


def _to_each_input(change: Callable[[Path, os.stat_result], None], folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        if not path.is_symlink():
            change(path, path.stat())


def _make_older(path: Path, now: os.stat_result) -> None:
    os.utime(path, ns=(now.st_atime_ns, max(0, now.st_mtime_ns - SHIFT * NANO)))


def _a_year_older(setting: Setting) -> Variant:
    """Return a variant that moves old files and new together, so `make` builds the same."""
    setting.require_staged()
    new = FileTimes(setting.since - SHIFT + 2)
    return told(setting, "file-times", new, restage=partial(_to_each_input, _make_older))


def _file_modes(setting: Setting) -> FactorTrial:
    # As a checkout under another umask has them.
    setting.require_staged()
    toggle = partial(_to_each_input, lambda path, now: path.chmod(now.st_mode ^ stat.S_IWGRP))
    return FactorTrial([varied("file-modes", restage=toggle)], may_break=True)


def _cpu_features(setting: Setting) -> FactorTrial:
    return FactorTrial([varied("cpu-features", env=kernels.older_kernels(setting))], may_break=True)


def _other_heap(setting: Setting) -> Variant:
    env = kernels.heap(setting, 165, is_moved=True)
    return varied("heap", env=env, timeout=2 * setting.patience)


TRIALS: dict[str, Callable[[Setting], FactorTrial]] = {
    "clock": _clock,
    "hash-seed": lambda one: FactorTrial(seeded(one)[: _TRIES if one.reads("hash-seed") else 1]),
    "aslr": lambda _: FactorTrial([_without_aslr()]),
    "folder": _folder,
    "timezone": _timezone,
    "locale": _locale,
    "umask": lambda _: FactorTrial([varied("umask", prepare=[partial(os.umask, other_umask())])]),
    "cpus": _cpus,
    "file-order": _file_order,
    "entropy": _entropy,
    "readdir": _readdir,
    "hostname": _hostname,
    "user": _user,
    "file-times": lambda setting: FactorTrial([_a_year_older(setting)]),
    "file-modes": _file_modes,
    "cpu-features": _cpu_features,
    "heap": lambda setting: FactorTrial([_other_heap(setting)]),
}


class Pinning(NamedTuple):
    pin: Variant
    others: Sequence[Variant] = ()
    """The pin at other values. Each goes on top of it."""
    loose: Variant | None = None
    """The factor left to itself, so that runs may differ from each other."""
    keeps_pin: bool = False
    """`loose` goes on top of the pin too, and not in its place."""


def _pin_clock(setting: Setting) -> list[Pinning]:
    if "clock" in setting.blind:
        return _by_faketime(setting)

    def under(clock: Clock) -> Variant:
        return told(setting, "clock", clock, timeout=setting.patience)

    # Ahead, so that no file that the runs write is from the future.
    stopped = Clock((setting.since + _HOUR) * NANO)
    ways = [stopped, stopped._replace(tick=_MILLISECOND), stopped._replace(only_dates=True)]
    ahead = SHIFT * NANO + 123_456_789
    return [Pinning(under(way), [under(way._replace(ahead=ahead))], under(Clock())) for way in ways]


def _by_faketime(setting: Setting) -> list[Pinning]:
    now = time.time()
    stopped = faketime.preload(setting) | faketime.stopped_at(now)
    later = unlisted("pin", env=faketime.stopped_at(now + SHIFT))
    loose = unlisted("pin", env=faketime.moved_by(0))
    return [
        Pinning(unlisted("pin", env=env, timeout=setting.patience), [later], loose, True)
        for env in (stopped, stopped | faketime.REAL_MONOTONIC)
    ]


def _first_of(variants: list[Variant]) -> list[Pinning]:
    return [Pinning(variants[0], variants[1:])]


def _pin_folder(setting: Setting) -> list[Pinning]:
    if setting.plan.procedure.workdir != "fresh":
        raise NotTested("it is the same for every run already")
    # Paths of one length, which would otherwise move the stack.
    return _first_of([unlisted("pin", is_fixed=True, scratch=setting.folder(n)) for n in "ab"])


def _pin_file_times(setting: Setting) -> list[Pinning]:
    pin, later = (told(setting, "file-times", FileTimes(setting.since + n)) for n in (0, 3))
    is_staged = setting.plan.procedure.workdir != "in-place"
    return [Pinning(pin, [_a_year_older(setting) if is_staged else later])]


PINS: dict[str, Callable[[Setting], list[Pinning]]] = {
    "clock": _pin_clock,
    "hash-seed": lambda setting: _first_of(seeded(setting)),
    "aslr": lambda _: [Pinning(_without_aslr(), loose=unlisted("pin"))],
    "folder": _pin_folder,
    "cpus": lambda setting: [Pinning(_on_one_cpu(setting), loose=unlisted("pin"))],
    "entropy": lambda setting: _first_of([told(setting, "entropy", seed) for seed in range(7)]),
    "readdir": lambda one: _first_of([told(one, "readdir", o) for o in ("sorted", "descending")]),
    "file-times": _pin_file_times,
    "heap": lambda one: _first_of([unlisted("pin", env=kernels.heap(one, 255)), _other_heap(one)]),
}
"""Each gives its ways, to be tried in turn until one does not break the run."""
