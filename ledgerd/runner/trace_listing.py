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
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, json

from ledgerd.base.text import short
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Trace, is_unicode
from ledgerd.runner import packages
from ledgerd.system.files import hash_file, is_inside

if TYPE_CHECKING:
    from ledgerd.project.commit_folder import CommitFolder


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
    """JSON holds only Unicode. No path has a NUL, so that marks one that is spelt in hex."""
    return path if is_unicode(path) else "\0" + os.fsencode(path).hex()


def as_path(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text[1:])) if text.startswith("\0") else text


ROOT = "{root}"
_SYSTEM = re.compile(
    r"/(usr|s?bin|lib[x0-9]*|etc|opt|nix|snap|proc|sys|dev|run|var/(lib|cache))(/|$)"
)
_VOLATILE = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")


class Places:
    def __init__(self, root: Path, export: "CommitFolder | None" = None) -> None:
        """An export's paths are named as the checkout's, so that a trace holds for both."""
        self.root, self._export = export.in_checkout(str(root)) if export else str(root), export
        homes = [os.environ.get("HOME", "")]
        with suppress(KeyError):
            homes.append(pwd.getpwuid(os.getuid()).pw_dir)
        both = (way(home) for home in homes if home.strip("/") for way in (os.path.realpath, str))
        self._homes = [home.rstrip("/") for home in both]

    def portable(self, path: str) -> str:
        """From which `actual` finds the file again, also once the project has moved."""
        path = self._export.in_checkout(path) if self._export else path
        for top, name in ((self.root, ROOT), *((home, "~") for home in self._homes[:1])):
            if is_inside(path, top):
                return name + path[len(top) :]
        return path

    def actual(self, portable: str) -> str:
        for name, top in ((ROOT, self.root), *(("~", home) for home in self._homes[:1])):
            if is_inside(portable, name):
                portable = top + portable[len(name) :]
                break
        return self._export.in_export(portable) if self._export else portable

    def shown(self, path: str) -> str:
        """For a record."""
        path = self.portable(path)
        home = next((home for home in self._homes if is_inside(path, home)), None)
        return "~" + path[len(home) :] if home else re.sub("^/home/[^/]+", "~other", path)

    def is_system(self, path: str) -> bool:
        """Whether it comes with the host, so that nobody would think to declare it."""
        return bool(_SYSTEM.match(path)) and self.shown(path) == path and "/dev/shm/" not in path


def is_volatile(path: str) -> bool:
    return bool(_VOLATILE.match(path))


GONE = "missing"


class Stale(NamedTuple):
    name: str
    was: str
    now: str


def changes_since(whole: Listing, places: Places, search_path: str) -> Iterator[Stale]:
    def actual(text: str) -> str:
        return places.actual(as_path(text))

    edited = set()
    for one in whole.watched:
        if (now := _hash_today(actual(one.path), one)) != one.sha256:
            edited.add(one.package)
            if not one.package:
                yield Stale(places.shown(actual(one.path)), short(one.sha256), now[:12])
    sites = {
        site: packages.installed(actual(site))
        for site in {p.site for p in whole.packages.values()}
        if site
    }
    for name, package in whole.packages.items():
        today = sites[package.site].get(name) if package.site else None
        now = today.version if today else GONE if package.site else package.version
        if now != package.version or name in edited:
            yield Stale(name, package.version, now + " with other files" * (now == package.version))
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
    """Those that are not as the trace saw them."""
    paths = ((name, procedure.root / name) for name in trace.source_files)
    now = {name: hash_file(path).sha256 for name, path in paths if os.path.isfile(path)}
    return [name for name, digest in trace.source_files.items() if now.get(name) != digest]
