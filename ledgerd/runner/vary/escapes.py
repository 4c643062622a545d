"""How a program gets away from a factor. Agreement is then no pass.

A program that sets a factor for itself, as `TZ=UTC date` does, has not got away: it is cured.
"""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from ledgerd.runner.plan import Variant
from ledgerd.runner.vary import faketime
from ledgerd.runner.vary.bench import TUNABLES, Setting
from ledgerd.system.tracing.interception import InterceptionReport

_FILES = {
    "clock": ["/dev/rtc", "/dev/rtc0", "/proc/driver/rtc", "/sys/class/rtc/rtc0/since_epoch"],
    "entropy": ["/dev/hwrng"],
    "timezone": ["/etc/localtime", "/etc/timezone"],
    "locale": ["/etc/default/locale", "/etc/locale.conf"],
}
_VARIABLES = ("LC_ALL", "LANG", "LOCPATH", "PERL_HASH_SEED", "OMP_NUM_THREADS", TUNABLES)
_OF_INPUTS = ("folder", "file-order", "file-times", "file-modes")


def watched(setting: Setting, factor: str, variant: Variant, doubts: list[str]) -> Variant:
    """Return the variant, with its runs adding to `doubts` how they got away."""

    def escape(folder: Path, observed: InterceptionReport | None) -> str | None:
        observed = observed or InterceptionReport()
        why = (
            _read_past(observed)
            or observed.escapes.get(factor)
            or _lost_variables(factor, observed)
            or _out_of_reach(setting, factor, variant, folder)
            or from_every_factor(observed)
        )
        if why:
            doubts.append(why)
        return doubts[0] if doubts else None

    # Where ledgerd itself leaves ASLR on, no program has turned it on again.
    is_released = factor == "aslr" and not variant.prepare
    steering = variant.steering or (None if is_released else setting.if_traceable(factor, None))
    if steering:
        files = _FILES.get(factor, [])
        if factor in _OF_INPUTS:
            files = [str(one.path) for one in setting.plan.input_files.values()]
        variables = tuple(name for name in _VARIABLES if name in variant.env)
        steering = steering._replace(variables=variables, watched=frozenset(files))
    return structs.replace(variant, steering=steering, escape=escape)


def from_every_factor(observed: InterceptionReport) -> str | None:
    """Return how a part of a run was beyond all varying, or None."""
    if observed.server and not observed.gap:
        return f"{observed.server}, and that process was not varied"
    return observed.gap or None


def _read_past(observed: InterceptionReport) -> str | None:
    if not observed.opened:
        return None
    path, program = next(iter(observed.opened.items()))
    return f"{program} read {path}, which was not varied"


def _lost_variables(factor: str, observed: InterceptionReport) -> str | None:
    without = defaultdict(list, observed.started_without)
    if factor == "locale":
        lost = [one for one in without["LC_ALL"] if one in without["LANG"]] + without["LOCPATH"]
        what = "the locale's variables"
    elif factor == "hash-seed":
        lost = [one for one in without["PERL_HASH_SEED"] if one.startswith("perl")]
        what = "PERL_HASH_SEED"
    elif factor == "cpus" and observed.reads["threads"]:
        lost, what = without["OMP_NUM_THREADS"], "the variables that count threads"
    elif factor in ("cpu-features", "heap"):
        lost, what = without[TUNABLES], TUNABLES
    else:
        return None
    return f"{lost[0]} was started without {what}" if lost else None


def _out_of_reach(setting: Setting, factor: str, variant: Variant, folder: Path) -> str | None:
    if factor == "clock" and "FAKETIME" in variant.env:
        return faketime.escape(setting, folder)
    if factor == "umask":
        with suppress(OSError):
            os.getxattr(folder, "system.posix_acl_default")
            return "its folder has a default ACL, which takes the place of the umask"
    linked = [source.name for source in setting.plan.sources if source.link]
    if factor in ("file-times", "file-modes") and linked:
        return f"input {linked[0]!r} is linked, and so stays as it is"
    return None
