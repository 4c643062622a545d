"""How a program gets away from a factor. Agreement is then no pass.

A program that sets a factor for itself, as `TZ=UTC date` does, has not got away: it is cured.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ledgerd.runner.plan import Variant
from ledgerd.runner.vary import faketime
from ledgerd.runner.vary.bench import Setting
from ledgerd.system.tracing.interception import InterceptionReport

_FILES = {
    "clock": ["/dev/rtc", "/dev/rtc0", "/proc/driver/rtc", "/sys/class/rtc/rtc0/since_epoch"],
    "entropy": ["/dev/hwrng"],
    "timezone": ["/etc/localtime", "/etc/timezone"],
    "locale": ["/etc/default/locale", "/etc/locale.conf"],
}
_VARIABLES = ("LC_ALL", "LANG", "LOCPATH", "PERL_HASH_SEED", "OMP_NUM_THREADS")
_OF_INPUTS = ("folder", "file-order", "file-times", "file-modes")


class _VariedRun(NamedTuple):
    setting: Setting
    variant: Variant
    observed: InterceptionReport
    folder: Path

    def without(self, name: str) -> list[str]:
        return self.observed.started_without.get(name, [])


def watched(setting: Setting, factor: str, variant: Variant, doubts: list[str]) -> Variant:
    """Return the variant, with its runs adding to `doubts` how they got away."""

    def escape(folder: Path, observed: InterceptionReport | None) -> str | None:
        seen = _VariedRun(setting, variant, observed or InterceptionReport(), folder)
        if why := _why(factor, seen):
            doubts.append(why)
        return doubts[0] if doubts else None

    steering = variant.steering or setting.if_traceable(factor, None)
    if steering:
        files = _FILES.get(factor, [])
        if factor in _OF_INPUTS:
            files = [str(one.path) for one in setting.plan.input_files.values()]
        variables = tuple(name for name in _VARIABLES if name in variant.env)
        steering = steering._replace(variables=variables, watched=frozenset(files))
    return structs.replace(variant, steering=steering, escape=escape)


def _why(factor: str, seen: _VariedRun) -> str | None:
    observed = seen.observed
    if observed.opened:
        path, program = next(iter(observed.opened.items()))
        return f"{program} read {path}, which was not varied"
    own = observed.escapes.get(factor)
    if not own and factor in _OWN:
        own = _OWN[factor](seen)
    return own or from_every_factor(observed)


def from_every_factor(observed: InterceptionReport) -> str | None:
    if observed.server and not observed.gap:
        return f"{observed.server}, and that process was not varied"
    return observed.gap or None


def _clock(seen: _VariedRun) -> str | None:
    is_preloaded = "FAKETIME" in seen.variant.env
    return faketime.escape(seen.setting, seen.folder) if is_preloaded else None


def _locale(seen: _VariedRun) -> str | None:
    lost = [program for program in seen.without("LC_ALL") if program in seen.without("LANG")]
    lost += seen.without("LOCPATH")
    return f"{lost[0]} was started without the locale's variables" if lost else None


def _hash_seed(seen: _VariedRun) -> str | None:
    lost = [program for program in seen.without("PERL_HASH_SEED") if program.startswith("perl")]
    return f"{lost[0]} was started without PERL_HASH_SEED" if lost else None


def _threads(seen: _VariedRun) -> str | None:
    lost = seen.observed.reads["threads"] and seen.without("OMP_NUM_THREADS")
    return f"{lost[0]} was started without the variables that count threads" if lost else None


def _umask(seen: _VariedRun) -> str | None:
    with suppress(OSError):
        os.getxattr(seen.folder, "system.posix_acl_default")
        return "its folder has a default ACL, which takes the place of the umask"
    return None


def _linked(seen: _VariedRun) -> str | None:
    linked = (source.name for source in seen.setting.plan.sources if source.link)
    return next((f"input {name!r} is linked, and so stays as it is" for name in linked), None)


_OWN: dict[str, Callable[[_VariedRun], str | None]] = {
    "clock": _clock,
    "locale": _locale,
    "hash-seed": _hash_seed,
    "cpus": _threads,
    "umask": _umask,
    "file-times": _linked,
    "file-modes": _linked,
}
