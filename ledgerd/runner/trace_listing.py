"""How a trace names paths, and says what has changed."""

import os
import re
from functools import cache
from pathlib import Path

from msgspec import Struct

from ledgerd.project.commit_folder import CommitFolder
from ledgerd.system import machine
from ledgerd.system.files import is_inside, with_slashes

ROOT = "{root}"
_CHECKOUT = "{checkout}"
"""The project in the checkout, where a run of another commit has reached past its own files."""
_BYTECODE = re.compile(r"(.*/)__pycache__/([^/]+?)\.(?:cpython|pypy|graalpy)[^/]*\.pyc")
_PACKAGED = re.compile(r"/(usr|s?bin|lib[x0-9]*|etc|opt)/")
_SYSTEM = re.compile(
    r"/(usr|s?bin|lib[x0-9]*|etc|opt|nix|snap|proc|sys|dev|run|var/(lib|cache))(/|$)"
)
_VOLATILE = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")

GONE = "missing"


class Places:
    """Names paths so that no home reaches the ledger, and a commit's are as the checkout's."""

    def __init__(self, root: Path, folder: CommitFolder | None = None) -> None:
        self.root, self._folder = folder.in_checkout(str(root)) if folder else str(root), folder
        self.root, (homes, users) = with_slashes(self.root), machine.account()
        both = (way(home) for home in homes if home.strip("/") for way in (os.path.realpath, str))
        self._homes = [*dict.fromkeys(with_slashes(home).rstrip("/") for home in both)]
        self.tops = (self.root, *self._homes)
        """All that the meaning of a name depends on."""
        names = "|".join(map(re.escape, users - {"", "root"})) or "\0"
        self._user = re.compile(f"(?<=[/_])({names})(?=/|$)")
        self._home_with, self._has_folder = cache(self._find_home), cache(os.path.isdir)

    def portable(self, path: str, is_exact: bool = True) -> str:
        """Return a name from which `actual` finds the file again, even if the project moves.

        Unless `is_exact`, a file of the checkout and its twin in an export have one name.
        """
        folder, path = self._folder, with_slashes(path)
        place = folder.in_checkout(path) if folder else path
        if is_inside(place, self.root):
            is_past = is_exact and place == path and self._in_export(place) != path
            return (_CHECKOUT if is_past else ROOT) + place[len(self.root) :]
        for home in self._homes:
            if is_inside(place, home) and self._in_home(place[len(home) :]) == place:
                return "~" + place[len(home) :]
        return place

    def actual(self, portable: str) -> str:
        name, slash, rest = portable.partition("/")
        if name == "~" and self._homes:
            portable = self._in_home(slash + rest)
        elif name in (ROOT, _CHECKOUT):
            portable = self.root + slash + rest
        return self._in_export(portable) if self._folder and name != _CHECKOUT else portable

    def shown(self, path: str) -> str:
        """Return a path as a record has it."""
        path = self._folder.in_checkout(path) if self._folder else with_slashes(path)
        if is_inside(path, self.root):
            return ROOT + path[len(self.root) :]
        home = next((home for home in self._homes if is_inside(path, home)), None)
        path = (
            "~" + path[len(home) :]
            if home
            else re.sub("^(/home|(.:)?/Users)/[^/]+", "~other", path)
        )
        return path if _PACKAGED.match(path) else self._user.sub("$USER", path)

    def can_name(self, path: str) -> bool:
        """Whether the form that a record may hold leads back to this path."""
        return self.shown(path) == self.portable(path)

    def portable_in(self, text: str) -> str:
        """Return a text with the project's folder and the home as any host would name them."""
        for top in self.tops:
            name = ROOT if top == self.root else "~"
            text = re.sub(rf"{re.escape(top)}(?![\w.-])", name, text) if top != "/" else text
        return text

    def is_system(self, path: str) -> bool:
        """Whether it is in a folder that comes with the host."""
        is_own = path.startswith(("/dev/shm/", "/run/media/")) or is_inside(path, self.root)
        return bool(_SYSTEM.match(path)) and not is_own

    def _in_home(self, rest: str) -> str:
        return self._home_with(rest[1:].partition("/")[0]) + rest

    def _find_home(self, name: str) -> str:
        """With HOME set to a scratch folder, PATH may still lead into the account's own."""
        having = (home for home in self._homes if os.path.lexists(f"{home}/{name}"))
        return next(having, self._homes[0])

    def _in_export(self, path: str) -> str:
        """Return the export's counterpart, unless that lacks the folder, as it does a .venv."""
        name = self._folder.name_of(path) if self._folder else None
        if not (self._folder and name):
            return path
        ours = os.path.normpath(f"{self._folder.top}/{name}")
        is_linked = self._folder.is_borrowed(name) and os.path.realpath(ours) != ours
        return ours if self._has_folder(os.path.dirname(ours)) and not is_linked else path


def source_of(path: str) -> str:
    """Return a module's file for its cached bytecode, which Python or pytest reads in its place."""
    found = _BYTECODE.fullmatch(path)
    return f"{found[1]}{found[2]}.py" if found else path


def is_volatile(path: str) -> bool:
    return bool(_VOLATILE.match(path))


class Stale(Struct, frozen=True):
    name: str
    was: str
    now: str
