"""Turns what the tracer saw into the run's own names, the kept listing and the record's summary."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse, islice

from msgspec import json

from ledgerd.project import trusts
from ledgerd.records.ids import bounded
from ledgerd.records.model import ABSENT, MAX_LISTED, Trace
from ledgerd.runner.launch import RunProcess
from ledgerd.runner.plan import Plan
from ledgerd.runner.toolchain import REST, for_record, shadows
from ledgerd.runner.toolchain.host import Host, program_value, value_when_traced
from ledgerd.runner.toolchain.listing import Entry, How, Listing, as_path, as_text, in_batches
from ledgerd.runner.toolchain.owners import owners_of
from ledgerd.runner.toolchain.programs import is_shim, prefix_of
from ledgerd.runner.toolchain.states import CHANGING, MD5, SMALL, UNREADABLE
from ledgerd.runner.toolchain.usage import Usage
from ledgerd.store.kept import Kept
from ledgerd.system.files import hash_file, is_inside
from ledgerd.system.tracing.events import Kind, Seen

_LOADERS_CACHE = "/etc/ld.so.cache"
# With its headers, so that a host which lacks one can tell, although it has not got the listing.
_LIBRARY = re.compile(r".*\.(so(\.\d[^/]*)?|node|a|h|hh|hpp|hxx)")
_MOST_NAMES, _MOST_PACKAGES = 1000, 300
_PACKAGES = ("deb:", "conda:", "python:", "npm:", "crate:")
_OF_THE_SYSTEM = re.compile(r"/(usr(?!/src/|/local/(src|data))|s?bin|lib\w*|etc|nix|snap|var/lib)/")
_OF_A_TOOL = re.compile(
    r"/((site|dist)-packages|node_modules|__pycache__|conda-meta|\.git|\.rustup|pkg/mod"
    r"|registry/(src|index|cache)|git/(db|checkouts))/|(/pyvenv\.cfg|/\.\w+-version|\.pyc)$"
)
_INSTALLED = ("bin", "lib", "lib64", "libexec", "share", "include", "etc", "ssl", "conf", "pkg")


def account(
    plan: Plan, process: RunProcess, seen: Seen, kept: Kept
) -> tuple[Trace, dict[str, str]]:
    """Keep a traced run's listing. Return its summary, and its own names with their values."""
    host = Host(plan, kept)
    use = Usage(plan, process, seen, host)
    whole = _Account(plan, host, use)
    listing = Listing(3, in_batches(whole.files()), list(whole.others()))
    wrote = use.lasting()
    listing.wrote, listing.programs = ([*map(whole.portable, some)] for some in (wrote, use.ran))
    digest = kept.add_bytes(json.encode(listing))
    own = whole.names() | {REST + digest: value_when_traced(listing)}

    strays = list(whole.strays())
    shadowed, twins = shadows.hold_against_inputs(
        plan, process.folder, strays, whole.sha256, use.opened
    )
    shadowed |= shadows.of_another_commit(plan.procedure.origin.commit_folder, use.read)
    reads = tuple(f"{os.path.realpath(path)}/" for path in plan.reads)
    data = (path for path in strays if whole.is_data(path) and not f"{path}/".startswith(reads))
    undeclared = [path for path in data if path not in shadowed and path not in twins]
    ran = [path for path in use.ran if path not in use.of_shims]

    def shown(paths: list[str]) -> list[str]:
        return [bounded(host.places.shown(path), 200) for path in paths[:MAX_LISTED]]

    trace = Trace(
        listing=digest,
        gaps=[bounded(gap, 300) for gap in [*seen[Kind.GAP], *whole.gaps][:10]],
        undeclared=dict(zip(shown(undeclared), map(whole.sha256, undeclared), strict=False)),
        shadowed=shown(sorted(shadowed)),
        wrote=shown(wrote),
        programs=shown(ran),
        packages=dict(islice(_versions(for_record(own)), _MOST_PACKAGES)),
        omitted=sum(max(0, len(one) - MAX_LISTED) for one in (undeclared, shadowed, wrote)),
    )
    return trace, own


def _versions(names: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the packages that it used. Its toolchain also has those of the runs before it."""
    for name, value in names.items():
        if name.startswith(_PACKAGES) and len(name) <= 100:
            yield name, value.partition(" #")[0]


class _Account:
    """Makes the entries of one run's listing, each with the state that it has as the run ends."""

    def __init__(self, plan: Plan, host: Host, use: Usage) -> None:
        self._plan, self._host, self._use = plan, host, use
        self._links = [path for path in use.paths(Kind.LINK) if self._is_toolchain(path)]
        # Hundreds of Debian's packages list /lib, which is a link and none of theirs.
        self._owners = owners_of(host, [*use.read, *filterfalse(os.path.isdir, self._links)])
        self._states: dict[str, str] = {}
        self.gaps: list[str] = []

    def portable(self, path: str) -> str:
        return as_text(self._host.places.portable(path))

    def files(self) -> Iterator[Entry]:
        for path in filter(self._is_toolchain, self._use.read):
            if path == _LOADERS_CACHE or os.path.isdir(path):
                continue
            owner = self._owners.get(path)
            is_md5 = bool(owner and owner.owned.digest.startswith(MD5))
            listed = owner.listed_digest(path) if owner else ""
            self._states[path] = state = self._host.states.contents.state(path, is_md5, listed)
            is_gone = state == ABSENT and not path.endswith(".py")  # Bytecode may have no source.
            if state == UNREADABLE and path not in self._use.programs:
                self._gap(path, "could not be hashed")
            elif is_gone or (not state.startswith("a ") and self._was_edited(path)):
                self._gap(path, "changed during the run")
                state = MD5 * is_md5 + CHANGING
            yield Entry(How.FILE, self.portable(path), state, self._package_of(path))

    def others(self) -> Iterator[Entry]:
        """Call it after `files`."""
        for entry in self._others():
            state = self._host.states.of(entry)
            entry.state = CHANGING if self._was_changing(entry, state) else state
            yield entry

    def names(self) -> dict[str, str]:
        """Return the packages, programs and libraries that it used. Call it after `files`."""
        use, host = self._use, self._host
        used = (path for path in (*self._states, *self._links) if path not in use.of_shims)
        names = {name for path in used if path in self._owners for name in self._owners[path].names}
        on_path = {path: name for path in use.ran if (name := self._name_on_path(path))}
        names |= {
            f"program:{name}"
            for path, name in on_path.items()
            if path not in use.of_shims or (is_shim(path) and host.search.program(name) != path)
        }
        found = host.values(sorted(names))
        for path in set(self._states).difference(self._owners, use.of_shims, self._through_path):
            if (path in use.programs or _LIBRARY.fullmatch(path)) and host.places.can_name(path):
                value = program_value(self._states[path])
                found |= {f"file:{host.places.portable(path)}": value} if value else {}
        return found

    def strays(self) -> Iterator[str]:
        """Yield each file that it read, and that is no input, no package's and not the system's."""
        accounted = self._host.accounted
        for path in self._use.read:
            is_systems = _OF_THE_SYSTEM.match(path) and not accounted.is_in_project(path)
            is_known = path in self._owners or is_systems or accounted.is_input(path)
            if not is_known and os.path.isfile(path):
                yield path

    def sha256(self, path: str) -> str:
        """Return the hash of a file's very bytes. A small one's state may be less its own path."""
        with suppress(OSError):
            digest = self._states.get(path, "")[:64]
            is_known = len(digest) == 64 and os.path.getsize(path) > SMALL
            return digest if is_known else hash_file(path).sha256
        return UNREADABLE

    def is_data(self, path: str) -> bool:
        """Whether a user would think of declaring it: it is no part of a program's installation."""
        accounted = self._host.accounted
        if accounted.is_in_project(path) and accounted.is_tracked(path):
            return True
        if path in self._owners or _OF_A_TOOL.search(path) or path.startswith(self._installed):
            return False
        if accounted.is_in_project(path):
            return True
        is_code = path in self._use.programs or _LIBRARY.fullmatch(path)
        return not (is_code or _OF_THE_SYSTEM.match(path) or path.startswith(self._managers))

    def _others(self) -> Iterator[Entry]:
        use, search = self._use, self._host.search
        folders = set()
        for path in sorted(set(use.paths(Kind.LIST))):
            if self._is_listed(path):
                folders.add(path)
                yield self._folder(path)
        for path in sorted(set(self._links)):
            yield Entry(How.PRESENCE, self.portable(path), "", self._package_of(path))
        missed = {self._first_missing(path) for path in use.paths(Kind.MISS)}
        found = set(use.paths(Kind.LOOK)).union(use.paths(Kind.LIST))
        asked = missed | found
        searched = {name for path in asked if (name := self._name_searched(path, missed))}
        searched.update(filter(None, map(self._name_on_path, use.ran)))
        yield from (Entry(How.ON_PATH, as_text(name)) for name in sorted(searched))
        known = {*self._states, *self._links, *folders, _LOADERS_CACHE}
        holders = {path.rpartition("/")[0] for path in known}
        for path in sorted(asked - known - holders):
            folder, _, name = path.rpartition("/")
            is_implied = name in searched and folder in search.folders
            is_implied |= folder in folders and path not in found and not name.endswith(".pyc")
            if self._is_toolchain(path) and not is_implied:
                is_sized = path in found and self.is_data(path)
                state = "" if path in found else ABSENT
                yield Entry(How.SIZE if is_sized else How.PRESENCE, self.portable(path), state)
        if _LOADERS_CACHE in use.opened:
            names = {path.rpartition("/")[2] for path in (*known, *missed)}
            wanted = tuple(sorted(as_text(name) for name in names if _LIBRARY.fullmatch(name)))
            yield Entry(How.LIBRARIES, _LOADERS_CACHE, names=wanted)

    def _folder(self, path: str) -> Entry:
        written = tuple(map(as_text, self._use.written_in.get(path, ())))
        entry = Entry(How.FOLDER, self.portable(path), written=written)
        with suppress(OSError):
            names = self._host.states.names_in(entry)
            entry.names = tuple(names) if len(names) <= _MOST_NAMES else ()
        return entry

    def _is_listed(self, folder: str) -> bool:
        """Whether its names count. Each run adds others to a trusted folder that it writes in."""
        accounted, procedure = self._host.accounted, self._plan.procedure
        keys = filter(trusts.is_path, procedure.trusts)
        tops = (trusts.on_disk(key, procedure.project) for key in keys)
        if folder in self._use.written_in and any(is_inside(folder, top) for top in tops):
            return False
        return not (procedure.workdir == "in-place" and accounted.is_output(folder, wholly=True))

    def _is_toolchain(self, path: str) -> bool:
        accounted = self._host.accounted
        if accounted.is_input(path):
            return False
        if not accounted.is_in_project(path):
            return True
        is_output = self._plan.procedure.workdir == "in-place" and accounted.is_output(path)
        return not (is_output or accounted.is_tracked(path))

    def _first_missing(self, path: str) -> str:
        """In an export, a path below a missing folder would be taken for the checkout's."""
        export = self._plan.procedure.origin.commit_folder
        while export and is_inside(path, str(export.top)):
            if os.path.lexists(os.path.dirname(path)):
                break
            path = os.path.dirname(path)
        return path

    def _name_on_path(self, path: str) -> str | None:
        name = os.path.basename(path)
        return name if self._host.search.first(name) == path else None

    def _name_searched(self, path: str, missed: set[str]) -> str | None:
        """Return a program's name, if the run looked along PATH as far as that leads."""
        folder, _, name = path.rpartition("/")
        folders = self._host.search.folders
        if folder not in folders:
            return None
        found = self._host.search.first(name)
        if found:
            return name if found == path or path in missed else None
        there = filter(os.path.isdir, folders)
        return name if all(f"{one}/{name}" in missed for one in there) else None

    def _package_of(self, path: str) -> str:
        owner = self._owners.get(path)
        return owner.names[0] if owner and owner.names else self._through_path.get(path, "")

    def _was_edited(self, path: str) -> bool:
        with suppress(OSError):
            return self._use.is_new(path) and os.stat(path).st_mtime_ns > self._use.started_ns
        return False

    def _was_changing(self, entry: Entry, state: str) -> bool:
        """Whether a link, a missing file or a folder's names may not be as the run found them."""
        use, path = self._use, self._host.states.path_of(entry)
        if entry.how is How.FOLDER and use.is_new(path):
            inner = (f"{path}/{as_path(name)}" for name in entry.names)
            return any(use.is_new(one) and not os.path.isdir(one) for one in inner)
        has_come = entry.state == ABSENT and state in ("a file", "a program")
        return (has_come or state.startswith("a link")) and use.is_new(path)

    def _gap(self, path: str, why: str) -> None:
        if len(self.gaps) < MAX_LISTED:
            self.gaps.append(f"{self._host.places.shown(path)} {why}")

    @cached_property
    def _through_path(self) -> dict[str, str]:
        """The name of each program that PATH led to, by its path there and by its real one."""
        names = {path: name for path in self._use.ran if (name := self._name_on_path(path))}
        real = {os.path.realpath(self._host.search.behind(p)): name for p, name in names.items()}
        return {path: f"program:{name}" for path, name in (real | names).items()}

    @cached_property
    def _installed(self) -> tuple[str, ...]:
        """The folders that came with the programs that it ran."""
        ran = {*self._use.ran, *self._use.programs}
        tops = {prefix_of(path) for path in ran if os.path.dirname(path).endswith("/bin")}
        shared = {"/", *self._host.places.tops, str(self._plan.procedure.root)}
        tops = {top for top in tops if top not in shared or os.path.exists(f"{top}/pyvenv.cfg")}
        return tuple(f"{top}/{name}/" for top in tops for name in _INSTALLED)

    @cached_property
    def _managers(self) -> tuple[str, ...]:
        return tuple({f"{prefix_of(path)}/" for path in self._use.ran if is_shim(path)})
