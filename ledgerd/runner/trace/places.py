"""Paths as a trace names them, so that no home folder reaches the ledger."""

import os
import pwd
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ledgerd.system.files import is_inside

if TYPE_CHECKING:
    from ledgerd.project.export import Export

ROOT = "{root}"
_SYSTEM = re.compile(
    r"/(usr|s?bin|lib[x0-9]*|etc|opt|nix|snap|proc|sys|dev|run|var/(lib|cache))(/|$)"
)
_VOLATILE = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")


class Places:
    def __init__(self, root: Path, export: "Export | None" = None) -> None:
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
