"""The whole listing of a traced run, how it names paths, and what has changed since.

The listing is kept as bytes, and the record has its hash.
"""

import os
import pwd
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, json

from ledgerd.base.text import short
from ledgerd.project.commit_folder import CommitFolder
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Trace, is_unicode
from ledgerd.runner import packages
from ledgerd.system.files import hash_file, is_inside

ROOT = "{root}"
_SYSTEM = re.compile(
    r"/(usr|s?bin|lib[x0-9]*|etc|opt|nix|snap|proc|sys|dev|run|var/(lib|cache))(/|$)"
)
_VOLATILE = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")

GONE = "missing"


class Watched(Struct, array_like=True):
    path: str
    sha256: str
    stamp: str
    """While this is the same, the file need not be hashed again."""
    package: str = ""


class ListedPackage(Struct, array_like=True):
    version: str
    site: str = ""


class Listing(Struct):
    """Its paths start with {root} or ~ where they can."""

    watched: list[Watched] = []
    read: list[str] = []
    wrote: list[str] = []
    network: list[str] = []
    programs: list[str] = []
    on_path: dict[str, str] = {}
    """Where PATH led, for each program that was found there."""
    packages: dict[str, ListedPackage] = {}

    def dump(self) -> bytes:
        return json.encode(self)


def parse_listing(data: bytes) -> Listing:
    return json.decode(data, type=Listing)


def stamp_of(found: os.stat_result) -> str:
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def as_text(path: str) -> str:
    """Return a path as JSON can hold it. No path has a NUL, so that marks one spelt in hex."""
    return path if is_unicode(path) else "\0" + os.fsencode(path).hex()


def as_path(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text[1:])) if text.startswith("\0") else text


class Places:
    """Names paths so that no home reaches the ledger, and a commit's are as the checkout's."""

    def __init__(self, root: Path, folder: CommitFolder | None = None) -> None:
        self.root, self._folder = folder.in_checkout(str(root)) if folder else str(root), folder
        homes = [os.environ.get("HOME", "")]
        with suppress(KeyError):
            homes.append(pwd.getpwuid(os.getuid()).pw_dir)
        both = (way(home) for home in homes if home.strip("/") for way in (os.path.realpath, str))
        self._homes = [home.rstrip("/") for home in both]
        self._tops = {ROOT: self.root, "~": self._homes[0]} if self._homes else {ROOT: self.root}

    def portable(self, path: str) -> str:
        """Return a name from which `actual` finds the file again, even if the project moves."""
        path = self._folder.in_checkout(path) if self._folder else path
        for name, top in self._tops.items():
            if is_inside(path, top):
                return name + path[len(top) :]
        return path

    def actual(self, portable: str) -> str:
        name, slash, rest = portable.partition("/")
        path = self._tops.get(name, name) + slash + rest
        return self._folder.in_folder(path) if self._folder else path

    def shown(self, path: str) -> str:
        """Return a path as a record has it."""
        path = self.portable(path)
        home = next((home for home in self._homes if is_inside(path, home)), None)
        return "~" + path[len(home) :] if home else re.sub("^/home/[^/]+", "~other", path)

    def is_system(self, path: str) -> bool:
        """Whether it comes with the host, so that nobody would think to declare it."""
        return bool(_SYSTEM.match(path)) and self.shown(path) == path and "/dev/shm/" not in path


def is_volatile(path: str) -> bool:
    return bool(_VOLATILE.match(path))


class Stale(Struct, frozen=True):
    name: str
    was: str
    now: str


def changes_since(whole: Listing, places: Places, search_path: str) -> Iterator[Stale]:
    def actual(text: str) -> str:
        return places.actual(as_path(text))

    edited = set()
    for one in whole.watched:
        now = _hash_today(actual(one.path), one)
        if now != one.sha256:
            edited.add(one.package)
            if not one.package:
                yield Stale(places.shown(actual(one.path)), short(one.sha256), now[:12])
    sites = {one.site for one in whole.packages.values() if one.site}
    installed = {site: packages.installed(actual(site)) for site in sites}
    for name, package in whole.packages.items():
        now = package.version
        if package.site:
            today = installed[package.site].get(name)
            now = today.version if today else GONE
        if now != package.version:
            yield Stale(name, package.version, now)
        elif name in edited:
            yield Stale(name, package.version, f"{now} with other files")
    for name, text in whole.on_path.items():
        was, now = actual(text), shutil.which(name, path=search_path) or GONE
        if os.path.realpath(os.path.dirname(was)) != os.path.realpath(os.path.dirname(now)):
            yield Stale(name, places.shown(was), places.shown(now))


def _hash_today(path: str, then: Watched) -> str:
    try:
        if stamp_of(os.stat(path)) == then.stamp:
            return then.sha256
        return hash_file(path).sha256 if os.path.isfile(path) else GONE
    except OSError:
        return GONE


def changed_source_files(trace: Trace, procedure: Procedure) -> list[str]:
    """Return the undeclared source files that are not as the trace saw them."""
    paths = ((name, procedure.root / name) for name in trace.source_files)
    now = {name: hash_file(path).sha256 for name, path in paths if os.path.isfile(path)}
    return [name for name, digest in trace.source_files.items() if now.get(name) != digest]
