"""Masks for what differs in every run and is no result: scratch, and clocks in logs and names.

None of them reaches inside a product.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from ledgerd.base.text import listed
from ledgerd.formats import patterns
from ledgerd.formats.sets import SETS
from ledgerd.learning import products
from ledgerd.project import known_tools
from ledgerd.records.model import Run
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import machine, processes

_IN_LOGS = {
    "progress": "progress",
    "glog": "times and thread IDs",
    "time": "times",
    "stamp": "dates",
    "epoch": "Unix times",
    "elapsed": "durations",
    "pid": "process IDs",
    "temporary": "temporary names",
}
_READ_OF_EACH_END, _MOST_LOGS = 1 << 19, 20
_IN_A_NAME = re.compile(r"([^\d/]{1,12})(\d{1,7})(?!\d)")
_IN_A_LINE = re.compile(r"([A-Za-z]{2,12}[._-]?)(\d{2,7})(?![\d,]|\.\d)")
_DAY = 86400

Masks = dict[str, Any]
"""As ledgerd.toml has them."""


def masks_for(runs: Sequence[Run], kept: Kept, is_parallel: bool = False) -> Masks:
    """Return the masks for some runs of a procedure that compares all that it writes."""
    listings = [products.files_of(run, kept) for run in runs]
    names = {name for listing in listings for name in listing}
    masks = dict(_of_scratch(name.removeprefix("~/") for name in sorted(names)))
    shown = [
        {n for n in one if not known_tools.find("scratch", n.removeprefix("~/"))}
        for one in listings
    ]
    masks |= _of_names(runs, shown)
    logs: dict[str, list[list[str]]] = {"stdout": [], "stderr": [], "*.log": []}
    for run, listing, own in zip(runs, listings, shown, strict=True):
        digests = {key: [run.files[key].raw] if key in run.files else [] for key in logs}
        files = (listing[name].sha256 for name in sorted(own) if not known_tools.is_product(name))
        for key, some in (digests | {"*.log": list(files)[:_MOST_LOGS]}).items():
            logs[key].append([line for digest in some for line in _lines(digest, kept)])
    has_products = any(map(known_tools.is_product, names))
    for key, each in logs.items():
        found = _noise_in([line for lines in each for line in lines], runs)
        shapes = {f"{{{name}}}": _IN_LOGS[name] for name in found}
        if has_products:  # Or else a number in it may be the result.
            places = _process_ids(runs, [{*lines} for lines in each], _IN_A_LINE)
            shapes |= dict.fromkeys(places, _IN_LOGS["pid"])
        pattern = "|".join(shapes)
        if pattern:
            why = listed([*dict.fromkeys(shapes.values())], len(shapes))
            masks[f"{key}:/*"] = {"pattern": pattern, "why": why}
        may_be_mixed = is_parallel and key != "*.log" and any(lines[2:] for lines in each)
        if has_products and (may_be_mixed or _is_reordered(each, pattern)):
            masks[f"{key}:/"] = {"unordered": True, "why": "jobs print in any order"}
    return masks


def _of_scratch(names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for known in filter(None, (known_tools.find("scratch", name) for name in names)):
        start, _, rest = known.pattern.rpartition("**/")
        start = "" if start == "**/" else start
        is_nested = known.top.count("/") > (start + rest).rstrip("/").count("/")
        # In a mask, `*` also stands for folders.
        key = start + ("*/" if is_nested and rest[0] != "*" else "") + rest
        yield key + ("*:/" if rest[-1] == "/" else ":/"), f"{known.tool}'s scratch"


def _of_names(runs: Sequence[Run], listings: Sequence[set[str]]) -> Masks:
    masks = {}
    host = re.escape(machine.host_name())
    for key, is_home in (("files:/", False), ("home:/", True)):
        own = [{name for name in one if name.startswith("~/") == is_home} for one in listings]
        names = sorted(set[str]().union(*own))
        found = {f"{{{one}}}": "a time" for one in ("stamp", "epoch") if _has_now(one, names, runs)}
        if len(host) > 5 and any(re.search(rf"(?<![^\W_]){host}(?![^\W_])", n) for n in names):
            found[host] = "the host"
        found |= dict.fromkeys(_process_ids(runs, own, _IN_A_NAME), "a process ID")
        if found:
            why = f"{' and '.join(dict.fromkeys(found.values()))} in file names"
            masks[key] = {"names": "|".join(found), "why": why}
    return masks


def _process_ids(
    runs: Sequence[Run], texts: Sequence[set[str]], number: re.Pattern[str]
) -> list[str]:
    """Return a pattern for each place where every run has the ID of one of its processes."""
    shared, places = set.intersection(*texts), []
    last = processes.last_pid()
    # POSIX counts them up, and starts again at its limit. The runs came one after another.
    firsts = [run.process.pid if run.process else 0 for run in runs]
    for first, end, own in zip(firsts, [*firsts[1:], (last or 0) + 1], texts, strict=True):
        found = ((m[1], int(m[2])) for text in own - shared for m in number.finditer(text))
        if last is None:  # Only the command's own is known.
            places.append({before for before, n in found if n == first})
        elif first < end:
            places.append({before for before, n in found if first <= n < end})
        else:
            places.append({before for before, n in found if not end <= n < first})
    return [rf"(?<={re.escape(before)})\d+" for before in sorted(set.intersection(*places))]


def _named(name: str) -> re.Pattern[str]:
    return re.compile(SETS[-1].patterns[name])


def _has_now(name: str, texts: Iterable[str], runs: Sequence[Run]) -> bool:
    """Whether a text has the time of these runs in this form. Any other time is the project's."""
    days = {day for run in runs for day in products.days_of(run)}
    today = [day.strftime(form) for day in days for form in ("%Y%m%d", "%b%d")]
    now = datetime.fromisoformat(runs[0].at).timestamp()
    for found in (match[0] for text in texts for match in _named(name).finditer(text)):
        if name == "epoch":
            is_now = abs(int(found[:10]) - now) < _DAY + _seconds_of(runs)
        else:
            is_clock = re.fullmatch(r"\d\d[-:]\d\d[-:]\d\d", found)
            is_now = bool(is_clock) or re.sub(r"\W|_", "", found).startswith(tuple(today))
        if is_now:
            return True
    return False


def _seconds_of(runs: Sequence[Run]) -> float:
    first, last = (
        datetime.fromisoformat(one) for one in (runs[0].at, runs[-1].ended or runs[-1].at)
    )
    return (last - first).total_seconds()


def _lines(digest: str, kept: Kept) -> list[str]:
    with suppress(NotKept):
        log = kept.fetch(digest)
        end = log.read(max(_READ_OF_EACH_END, log.size - _READ_OF_EACH_END))
        return (log.read(0, _READ_OF_EACH_END) + end).decode(errors="replace").split("\n")
    return []


def _noise_in(lines: Collection[str], runs: Sequence[Run]) -> list[str]:
    found, left = [], set(lines)
    for name in _IN_LOGS:
        pattern = _named(name)
        is_there = (
            _has_now(name, left, runs)
            if name in ("stamp", "epoch")
            else any(map(pattern.search, left))
        )
        if is_there:
            found.append(name)
            left = {pattern.sub("", line) for line in left}
    return found


def _is_reordered(each: list[list[str]], pattern: str) -> bool:
    noise = re.compile(patterns.expand(pattern, SETS[-1].patterns))
    logs = [[noise.sub("", line) for line in lines] for lines in each]
    shared = set.intersection(*map(set, logs))
    logs = [[line for line in lines if line in shared] for lines in logs]
    return any(one != logs[0] and sorted(one) == sorted(logs[0]) for one in logs[1:])
