"""A run's own TMPDIR, under a name that leaves room for a Unix socket's.

A socket's path has 108 bytes in all. A link in /tmp leads to a scratch folder with a long one.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ledgerd.records.ids import sha256
from ledgerd.system import CAN_LINK, disk, machine

if TYPE_CHECKING:
    from ledgerd.system.tracing.events import Seen

# That of a usual TMPDIR on macOS, which programs must allow for.
_LONGEST = 49
_LINKS, _PREFIX = Path("/tmp"), "ledgerd-to-"
_FORGOTTEN_SECONDS = 3600


def _link_to(scratch: Path) -> Path | None:
    """Return the link's place, if one is needed. It is as steady as the scratch folder's own."""
    name = os.fsencode(scratch / "tmp")
    return _LINKS / (_PREFIX + sha256(name)[:12]) if CAN_LINK and len(name) > _LONGEST else None


def path_in(scratch: Path) -> str:
    """Return the TMPDIR of the run that has this scratch folder."""
    link = _link_to(scratch)
    with suppress(OSError):
        if link and disk.is_own(link, link.lstat()) and link.readlink() == scratch:
            return str(link / "tmp")
    return str(scratch / "tmp")


@contextmanager
def prepared(scratch: Path) -> Iterator[None]:
    """Make the run's TMPDIR ready for the block. If /tmp takes no link, it keeps its long name."""
    if machine.is_root():  # Root's programs may drop to another user.
        (scratch / "tmp").chmod(0o1777)
    link = _link_to(scratch)
    if not link:
        yield
        return
    _remove_forgotten()
    with suppress(OSError):
        link.symlink_to(scratch)
    try:
        yield
    finally:
        with suppress(OSError):
            link.unlink()


def _remove_forgotten() -> None:
    """Remove the links of runs that were killed, once their folders have gone."""
    for link in _LINKS.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            found = link.lstat()
            is_old = disk.is_own(link, found) and found.st_mtime < time.time() - _FORGOTTEN_SECONDS
            if is_old and not link.exists():
                link.unlink()


def see_through(scratch: Path, seen: "Seen") -> None:
    """Put the scratch folder in place of its link, in all that a trace saw."""
    link = str(_link_to(scratch) or "")
    for paths in seen.values() if link else ():
        paths[:] = (str(scratch) + p[len(link) :] if p.startswith(link) else p for p in paths)
