"""Notes in a trace what the run left, what it reused, and whom it reached."""

import heapq
import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import takewhile
from pathlib import Path

from msgspec import structs

from ledgerd.base.text import clip, visible
from ledgerd.host import leftovers
from ledgerd.project import known_tools, trusts
from ledgerd.records.model import MAX_LISTED, Trace
from ledgerd.runner import run_record
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import ROOT, Places, is_volatile
from ledgerd.system import processes
from ledgerd.system.files import above, is_inside
from ledgerd.system.tracing.events import Kind, Seen

IN_PLACE = "./"
"""Starts the name of what a run left in the project, where that is its own folder."""

_FEW = 3
# An upgrade may come while a long run goes on.
_INSTALLED = re.compile(r"^/(usr|etc|lib\w*|s?bin|opt|run|var/lib)/|/((site|dist)-packages|\.git)/")
_RUN = r"(/var)?/run"
_HARMLESS = re.compile(
    "|".join(
        (
            # The system's lookups of names and users.
            rf"{_RUN}/(\.?nscd[/_]socket|nslcd/socket|avahi-daemon/socket|(samba/)?winbindd/pipe)",
            rf"{_RUN}/systemd/(userdb|resolve)/[^/]+|/var/lib/sss/pipes/nss|localhost:53",
            # Its log.
            rf"/dev/log|{_RUN}/systemd/journal/[^/]+",
            # The display, and its sound.
            r"@?/tmp/\.(X11|ICE)-unix/\w+|/mnt/wslg/.+",
            rf"{_RUN}/user/\d+/(wayland-\d+|pulse/native|pipewire-\d+)",
            # A GPU's driver.
            rf"{_RUN}/nvidia-[^/]+(/.+)?|/tmp/nvidia-mps/.+|@(cuda-uvmfd-|(/var/run/)?nvidia).*",
        )
    )
)


def account(
    trace: Trace, plan: Plan, folder: Path, private: Path, seen: Seen, started_ns: int
) -> Trace:
    """Return the trace with what the run left, reused and reached.

    `folder` and `private` are its own folder and the scratch folder, as the run saw them.
    """
    names = _Names(plan, str(folder), str(private))
    reused = names.fitted(_reused(plan, names, seen))
    if plan.procedure.sandbox:  # Its /tmp and its network are its own, and end with it.
        return structs.replace(trace, left=[], reused=reused, servers=[], network=[])
    return structs.replace(
        trace,
        left=names.fitted(_left(names, seen, started_ns)),
        reused=reused,
        servers=_servers(names, seen[Kind.SERVER], plan.procedure.trusts),
        network=[names.plain(address) for address in seen[Kind.NETWORK][:MAX_LISTED]],
    )


class _Names:
    """Spells paths for the record: with no home or secret, and as `trusts` spells them."""

    def __init__(self, plan: Plan, folder: str, private: str) -> None:
        procedure = plan.procedure
        self._folder, self._private = folder, private
        self._places = Places(procedure.root, procedure.origin.commit_folder)
        self._trusted = [key for key in procedure.trusts if trusts.is_path(key)]
        self._trusted_at = {trusts.on_disk(key, procedure.project): key for key in self._trusted}
        hidden = (one.value for one in run_record.secrets_within_reach(plan))
        self._secrets = [value for value in hidden if value and not value.startswith("/")]
        self._real = cache(os.path.realpath)

    def outside(self, paths: Iterable[str]) -> Iterator[str]:
        """Yield where those really are that outlast the run, and could hold its work."""
        for given in paths:
            if is_inside(given, self._private) and "/.." not in given:
                continue
            parent, name = os.path.split(given)
            path = os.path.normpath(os.path.join(self._real(parent), name))
            is_upkeep = path.endswith("/.git/index") or known_tools.is_upkeep(path)
            if not (is_inside(path, self._private) or is_volatile(path) or is_upkeep):
                yield path

    def is_in_place(self, path: str) -> bool:
        return is_inside(path, self._folder)

    def spellings(self, path: str) -> list[str]:
        """Return each name that a record may have for a path, and first the one to use."""
        shown = self._places.shown(path)
        at = self._trusted_at
        names = [at[top] + path[len(top) :] for top in at if is_inside(path, top)]
        return [shown] if trusts.covers(self._trusted, shown) else [*names, shown]

    def as_left(self, path: str) -> str:
        if self.is_in_place(path):
            return IN_PLACE + os.path.relpath(path, self._folder)
        return self.spellings(path)[0]

    def fitted(self, names: Iterable[str]) -> list[str]:
        """Return names that a record can hold, and that cover all of these."""
        return folded({*map(self._recordable, names)}, MAX_LISTED, self.holds_trusted)

    def holds_trusted(self, folder: str) -> bool:
        """Whether naming this folder, in place of its files, would take them out of a trust."""
        is_above = any(is_inside(key, folder) for key in self._trusted)
        return is_above and not trusts.covers(self._trusted, folder)

    def _recordable(self, name: str) -> str:
        while "/" in name.strip("/") and name != self.plain(name):
            name = posixpath.dirname(name)
        return self.plain(name)

    def plain(self, text: str) -> str:
        """Return the text with no secret, on one line, and short enough for a key of `trusts`."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return clip(visible(text), trusts.LONGEST_KEY)


def _left(names: _Names, seen: Seen, started_ns: int) -> list[str]:
    written = set(names.outside(seen[Kind.WRITE]))
    files, folders = set(), set()
    for path in written.union(names.outside(seen[Kind.UPDATE])):
        try:
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # It may be there still.
            files.add(path)
            continue
        if stat.S_ISDIR(found.st_mode):
            folders.add(path)
        is_file = stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)
        if is_file and (path in written or found.st_ctime_ns >= started_ns):
            files.add(path)
    by_new_folder, holding = defaultdict(list), set()
    for path in files:
        new = [folder for folder in above(path) if folder in folders]
        holding.update(new)
        by_new_folder[new[0] if new else path].append(names.as_left(path))
    left = []
    for inside in by_new_folder.values():
        left += inside if len(inside) <= _FEW else folded(inside, 1, names.holds_trusted)
    # One that was moved into place brought its files along. An empty one holds nobody's work.
    moved = (one for one in folders - holding if _holds_a_file(one, names))
    return [*left, *map(names.as_left, moved)]


def _holds_a_file(folder: str, names: _Names) -> bool:
    paths = (f"{top}/{name}" for top, _, inside in os.walk(folder) for name in inside)
    return any(names.outside(paths))


def _reused(plan: Plan, names: _Names, seen: Seen) -> Iterator[str]:
    every = {*plan.left_before, *leftovers.remembered(plan.procedure.project)}
    before = {re.sub(r"^\.(?=/|$)", ROOT, name) for name in every}
    spans = _untraced_spans(plan)
    if not (before or spans):
        return
    # The subject holds an input's bytes, whoever wrote them.
    inputs = {os.path.realpath(found.where) for found in plan.input_files.values()}
    opened = (path for kind in (Kind.READ, Kind.UPDATE, Kind.PROGRAM) for path in seen[kind])
    # To see that a stamp is there is to use it. But in its own folder a program looks at each
    # output before it replaces it, and one that it skips is found stale.
    looked = names.outside(p for kind in (Kind.LOOK, Kind.LINK, Kind.LIST) for p in seen[kind])
    used = {*names.outside(opened), *(path for path in looked if not names.is_in_place(path))}
    for path in used - inputs:
        spellings = names.spellings(path)
        is_known = any(not before.isdisjoint(above(name)) for name in spellings)
        is_download = known_tools.find("stores", spellings[0])
        if is_known or (spans and not is_download and _was_written_in(path, spans)):
            yield spellings[0]


def _untraced_spans(plan: Plan) -> list[tuple[float, float]]:
    """Return when each untraced run of the subject began and ended, since this host started."""
    boot = processes.boot_and_namespace()[0]
    here = (run for run in plan.earlier if run.process and run.process.boot == boot)
    times = ((run.at, run.ended) for run in here if not run.trace)
    return [(_seconds(at), _seconds(ended)) for at, ended in times if ended]


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _was_written_in(path: str, spans: list[tuple[float, float]]) -> bool:
    """Whether it looks like the work of an untraced run, of which only its times can tell."""
    try:
        found = os.lstat(path)
    except OSError:
        return False
    is_ours = stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid()
    is_then = any(start <= found.st_ctime <= end for start, end in spans)
    return is_ours and is_then and not _INSTALLED.search(path)


def _servers(names: _Names, addresses: list[str], trusted: Collection[str]) -> list[str]:
    found = set()
    for address in map(trusts.server_name, addresses):
        if not _HARMLESS.fullmatch(address):
            mark = "@" if address.startswith("@/") else ""
            path = address.removeprefix(mark)
            found.add(names.plain(mark + names.spellings(path)[0] if path[:1] == "/" else address))
    if len(found) > MAX_LISTED:
        found = {trusts.ANY_PORT if one.startswith("localhost:") else one for one in found}
    return sorted(found, key=lambda one: (trusts.covers(trusted, one), one))[:MAX_LISTED]


def folded(names: Collection[str], most: int, is_too_wide: Callable[[str], bool]) -> list[str]:
    """Return names that cover these: the narrowest folders that make `most` names or fewer.

    A folder that `is_too_wide` is split if that leaves at most MAX_LISTED names.
    """
    done: list[str] = []
    waiting: list[tuple[bool, int, str, list[list[str]]]] = []

    def wait(groups: Iterable[list[list[str]]]) -> None:
        for group in groups:
            pairs = zip(min(group), max(group), strict=False)
            shared = [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
            top = "/".join(shared) or "/"
            heapq.heappush(waiting, (not is_too_wide(top), len(shared), top, group))

    wait(_by_part([name.split("/") for name in names], 0))
    while waiting:
        may_stay, depth, top, group = heapq.heappop(waiting)
        is_named = any(len(parts) == depth for parts in group)
        inner = [] if is_named else _by_part(group, depth)
        if inner and len(done) + len(waiting) + len(inner) <= (most if may_stay else MAX_LISTED):
            wait(inner)
        else:
            done.append(IN_PLACE if top == "." else top)
    return sorted(done)


def _by_part(paths: list[list[str]], place: int) -> list[list[list[str]]]:
    groups = defaultdict(list)
    for parts in paths:
        groups[parts[place]].append(parts)
    return list(groups.values())
