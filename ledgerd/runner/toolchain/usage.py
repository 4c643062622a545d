"""Sorts what the tracer saw into what a run depends on, and what is its own or says nothing."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ledgerd.project import known_tools
from ledgerd.runner.launch import RunProcess
from ledgerd.runner.plan import Plan
from ledgerd.runner.toolchain.host import Host
from ledgerd.runner.toolchain.programs import handovers, is_shim
from ledgerd.runner.toolchain.stores import text_of
from ledgerd.runner.trace_listing import is_volatile, source_of
from ledgerd.system import disk
from ledgerd.system.files import is_inside
from ledgerd.system.tracing.events import Kind, Seen

_OF_THE_HOST = re.compile(
    r"/etc/(passwd|group|g?shadow|sub[ug]id|hostname|hosts|machine-id|resolv\.conf|mtab)"
    r"|/var/lib/dbus/machine-id|(/var)?/run/(systemd/(resolve|userdb)|resolvconf|nscd)(/.*)?"
    r"|/var/lib/sss/(mc|pipes)(/.*)?"
)
_LOADING = 30
_TICK_NS = 50_000_000
_MOVED_BYTECODE = re.compile(r"\.cpython[^/]*\.pyc$")


class Usage:
    """Its paths are absolute, and have no link on the way to their last part."""

    def __init__(self, plan: Plan, process: RunProcess, seen: Seen, host: Host) -> None:
        self._plan, self._process, self._seen, self._host = plan, process, seen, host
        self._private = str(process.private)
        self.started_ns = process.started_ns
        updated = {path for path in seen[Kind.UPDATE] if self.is_new(path, if_gone=True)}
        self.written = {*self._outside([*seen[Kind.WRITE], *seen[Kind.REMOVE], *updated])}
        self.removed = set(seen[Kind.REMOVE]) - updated
        self.ran = list(self._outside(seen[Kind.PROGRAM]))
        """In the order of their first use."""
        self.programs = {*map(os.path.realpath, self.ran)}
        every = (*seen[Kind.READ], *seen[Kind.UPDATE], *seen[Kind.PROGRAM])
        self.opened = {*map(source_of, every), *self.programs, *self._sources_of_moved_bytecode()}
        read = {*self._outside(self.opened.difference(seen[Kind.PROGRAM])), *self.programs}
        read = {os.path.realpath(p) if p.endswith(".py") and os.path.islink(p) else p for p in read}
        self.read = sorted(filter(self._counts, read))
        """With what the subject and the source account for."""

    def is_new(self, path: str, if_gone: bool = False) -> bool:
        try:
            return os.lstat(path).st_ctime_ns >= self.started_ns
        except OSError:
            return if_gone

    def is_own(self, path: str) -> bool:
        """Whether the run made it, perhaps in a folder that it then moved."""
        if path in self.written:
            return path not in self._only_marked
        return self._is_in_written(path.rpartition("/")[0]) and self.is_new(path, if_gone=True)

    def paths(self, kind: Kind) -> Iterator[str]:
        """Yield the links, the folders, or the paths that were found or missed, that count."""
        for path in self._outside(self._seen[kind]):
            if self._counts(path) and not self._is_by_the_way(path, kind):
                yield path

    @cached_property
    def written_in(self) -> dict[str, list[str]]:
        """The names that it made or removed in each folder."""
        found = defaultdict(list)
        for folder, _, name in (path.rpartition("/") for path in sorted(self.written)):
            found[folder].append(name)
        return dict(found)

    @cached_property
    def of_shims(self) -> set[str]:
        """The programs and files that it first used on the way from a shim to the real program."""
        found, read = set[str](), list(self._outside(self._seen[Kind.READ]))
        places = {path: at for at, path in enumerate(read)}
        for shim, program in handovers(self.ran):
            helpers = self.ran[self.ran.index(shim) : self.ran.index(program)]
            start, end = (places.get(os.path.realpath(path)) for path in (shim, program))
            found.update(helpers, map(os.path.realpath, helpers))
            if start is not None and end is not None:
                # A script's interpreter, with its libraries, is loaded just before the script.
                named = re.match(r"#! *(\S+)", text_of(shim)) if is_shim(shim) else None
                loaded = places.get(os.path.realpath(named[1]), start) if named else start
                start = loaded if 0 <= start - loaded <= _LOADING else start
                found.update(map(source_of, read[start:end]))
        return {path for path in found if not re.search(r"/(libc\.so|ld-linux)[^/]*$", path)}

    def _outside(self, paths: Iterable[str]) -> Iterator[str]:
        box, private = self._process.sandbox, f"{self._private}/"
        for path in paths:
            is_hidden = box and not box.shows(Path(path))
            if not (is_hidden or f"{path}/".startswith(private) or is_volatile(path)):
                yield path

    def _counts(self, path: str) -> bool:
        is_left_out = _OF_THE_HOST.fullmatch(path) or known_tools.is_upkeep(path)
        return not (is_left_out or self.is_own(path) or self._host.accounted.is_ledgerds(path))

    def _is_by_the_way(self, path: str, kind: Kind) -> bool:
        """Whether it says only where this host has its project, its home or its scratch."""
        if kind is Kind.LIST:
            return path in self._temporary
        if path.rpartition("/")[0] in self._listed_temporary:  # It came upon other people's files.
            return kind is not Kind.LINK or not self._has_read_through(path)
        if kind is Kind.MISS:
            return path in self._host.search.folders
        return path in self._on_the_way[kind is Kind.LINK]

    def _has_read_through(self, link: str) -> bool:
        target = os.path.realpath(link)
        return any(is_inside(path, target) for path in self.read)

    @cached_property
    def _only_marked(self) -> set[str]:
        """The files that it read, and of which it changed no more than the mode or the owner."""
        found = set()
        for path in self.written.intersection(self._seen[Kind.READ]):
            with suppress(OSError):
                if os.stat(path).st_mtime_ns < self.started_ns - _TICK_NS:
                    found.add(path)
        return found

    @cached_property
    def _temporary(self) -> set[str]:
        usual = (
            "/tmp",
            "/var/tmp",
            "/dev/shm",
            os.environ.get("TMPDIR") or "/tmp",
            disk.scratch_root(),
        )
        return {os.path.realpath(folder) for folder in usual}

    @cached_property
    def _listed_temporary(self) -> set[str]:
        return self._temporary.intersection(self._seen[Kind.LIST])

    @cached_property
    def _on_the_way(self) -> tuple[set[str], set[str]]:
        """The folders that it may have looked at, and the links that it may have followed."""

        def above(tops: Iterable[str]) -> set[str]:
            return {str(one) for top in tops for one in (Path(top), *Path(top).parents)}

        tops = (*self._host.places.tops, str(self._plan.procedure.root), self._private)
        return above((*tops, *self._host.search.folders)), above(tops)

    def _is_in_written(self, folder: str) -> bool:
        while folder and folder not in self.written:
            folder = folder.rpartition("/")[0]
        return bool(folder)

    def _sources_of_moved_bytecode(self) -> Iterator[str]:
        """Under PYTHONPYCACHEPREFIX, Python only looks at a module, and reads a file elsewhere."""
        moved = (path for path in self._seen[Kind.READ] if "/__pycache__/" not in path)
        twins = {_MOVED_BYTECODE.sub(".py", path) for path in moved if path.endswith(".pyc")}
        ends = {twin[at:] for twin in twins for at, mark in enumerate(twin) if mark == "/"}
        return (path for path in self._seen[Kind.LOOK] if path.endswith(".py") and path in ends)

    def lasting(self) -> list[str]:
        """Return what it wrote, but for pipes, bytecode, outputs and temporary files now gone."""

        def is_lasting(path: str) -> bool:
            # In place, the project is the run's own folder, so what it writes there is an output.
            if "/__pycache__" in path or is_inside(path, str(self._process.folder)):
                return False
            with suppress(OSError):
                return not stat.S_ISFIFO(os.lstat(path).st_mode)
            return path in self.removed

        return sorted(filter(is_lasting, self.written))
