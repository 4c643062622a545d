"""A run's toolchain: what it used beyond its subject, as names with values.

A name has one meaning in every run, since `host.py` alone values it, before a run and after one.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from ledgerd.base.text import listed
from ledgerd.records.model import ABSENT, MAX_LISTED, MAX_TOOLCHAIN, Run, is_label
from ledgerd.rules import toolchains
from ledgerd.runner.plan import Plan
from ledgerd.runner.toolchain import listing
from ledgerd.runner.toolchain.host import Host, value_when_traced
from ledgerd.runner.toolchain.listing import Entry, How, as_path
from ledgerd.runner.toolchain.states import MD5, of_names
from ledgerd.runner.toolchain.stores.python import is_bookkeeping
from ledgerd.runner.trace_listing import Stale
from ledgerd.store.kept import Kept

REST = "trace:"
_HARDWARE = "gpu"
_FIRST = ("os", "gpu", "trace", "program")
_MOST_BYTES = 100_000


def today(plan: Plan, runs: Iterable[Run], kept: Kept) -> dict[str, str]:
    """Return what a run of the plan would note now: its own few names, and those of these runs."""
    host = Host(plan, kept)
    names = dict.fromkeys(host.first_names())
    old: dict[str, None] = {}
    for run in runs:
        (names if run.format > 2 else old).update(dict.fromkeys(toolchains.of_run(run)))
    # Format 2 does not say which Python had a package, so one that is not found may be elsewhere.
    found = host.values(names | old).items()
    return {name: value for name, value in found if name in names or value != ABSENT}


def for_record(*parts: Mapping[str, str]) -> dict[str, str]:
    """Return as much as a record has room for. An earlier part comes first, and its values hold."""

    def rank(pair: tuple[str, str]) -> tuple[bool, bool]:
        return pair[0].partition(":")[0] not in _FIRST, pair[0] not in parts[0]

    merged = {name: value for part in reversed(parts) for name, value in part.items()}
    found, size = {}, 0
    for name, value in sorted(sorted(merged.items()), key=rank):
        size += len(ascii(name + value))
        if is_label(name) and is_label(value) and size <= _MOST_BYTES:
            found[name] = value
    return dict(sorted(list(found.items())[:MAX_TOOLCHAIN]))


def has_listing(run: Run, kept: Kept) -> bool:
    """Whether the run was traced, and this host has the listing, and so can value its rest."""
    digest = run.trace and run.trace.listing
    return bool(digest and kept.path_of(digest) and kept.has(digest))


def without_hardware(values: Mapping[str, str]) -> dict[str, str]:
    """Return a toolchain for a host that only submits runs, and has not got their hardware."""
    return {name: value for name, value in values.items() if name != _HARDWARE}


def changes_since(plan: Plan, run: Run, now: Mapping[str, str], kept: Kept) -> list[Stale]:
    """Return how `now`, from `today`, conflicts with a run's toolchain, in words for people.

    It is empty only if they do not conflict. Hardware is left out for a run made through Slurm.
    """
    now = without_hardware(now) if "slurm_job" in run.conditions else now
    conflicts = toolchains.conflicts(toolchains.of_run(run), now)
    named = {name: pair for name, pair in conflicts.items() if not name.startswith(REST)}
    programs = {was[-13:] for name, (was, _) in named.items() if name.startswith("program:")}
    once = (name for name in named if not (name.startswith("file:") and named[name][0] in programs))
    found = [_in_words(name, *named[name]) for name in once]
    own = run.trace.listing if run.trace else None
    rests = [name.removeprefix(REST) for name in conflicts.keys() - named.keys()]
    host = Host(plan, kept)
    for digest in [own] if own in rests else sorted(rests):
        was, today_is = conflicts[REST + digest]
        entries = _changed_entries(host, listing.fetch(kept, digest), was, named)
        found += islice(entries, MAX_LISTED)
        if not found:
            found.append(Stale("the files that an earlier trace read", was, today_is))
    return list(dict.fromkeys(found))


def _in_words(name: str, was: str, now: str) -> Stale:
    old, new = (value.partition("#")[0].strip() for value in (was, now))
    if old and old == new and not name.startswith("program:"):
        return Stale(name, old, f"{new} with other files")
    return Stale(name, old, new) if old and new and old != new else Stale(name, was, now)


def _changed_entries(
    host: Host, whole: listing.Listing | None, was: str, named: Mapping[str, object]
) -> Iterator[Stale]:
    """Yield what is not as a listing has it, less what follows from the `named` changes."""
    if not whole or value_when_traced(whole) != was:
        return  # The run saw neither what the listing has, nor what is there today.
    is_upgraded = any(not name.startswith(("os", "gpu", "program:", "file:")) for name in named)
    for entry in chain(whole.file_entries(), whole.others):
        name = f"{'program' if entry.how is How.ON_PATH else 'file'}:{entry.path}"
        follows = is_upgraded and (entry.how is not How.FILE or is_bookkeeping(f"/{entry.path}"))
        if entry.package in named or name in named or follows:
            continue
        now = host.states.of(entry)
        if now != entry.state:
            yield _entry_in_words(host, entry, now)


def _entry_in_words(host: Host, entry: Entry, now: str) -> Stale:
    was, name = entry.state, host.places.shown(host.states.path_of(entry))
    if entry.how is How.ON_PATH:
        return Stale(f"program:{name}", as_path(was), as_path(now))
    if entry.how is How.FOLDER and was == of_names(entry.names):
        with suppress(OSError):
            old, new = set(entry.names), set(host.states.names_in(entry))
            gone, come = (listed([*map(as_path, sorted(one))], 3) for one in (old - new, new - old))
            if gone and come:
                return Stale(f"{name}/", f"with {gone}", f"with {come}")
            sides = ("with", "without") if gone else ("without", "with")
            return Stale(f"{name}/", f"{sides[0]} {gone or come}", f"{sides[1]} {gone or come}")
    if entry.how in (How.FOLDER, How.LIBRARIES, How.FILE):
        was, now = map(_short, (was, now))
    if entry.package and not entry.package.startswith("program:"):
        name = f"{name} (of {entry.package})"
    return Stale(name, as_path(was), as_path(now))


def _short(state: str) -> str:
    state = state.removeprefix(MD5)
    digest, _, mode = state.partition(" ")
    return f"#{digest[:12]}{' (executable)' * bool(mode)}" if len(digest) >= 32 else state
