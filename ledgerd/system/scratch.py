"""Temporary folders. One whose maker was killed is removed when the next is made."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.system import disk

PREFIX = "ledgerd-"
# Locked while the folder is in use. One without it is not known to be ours, and is left alone.
_MARK = ".in-use"
# A link. While it leads to a file, the folder outlasts its maker.
_HOLD = ".held-for"


def root() -> Path:
    path = Path(os.environ.get("LEDGERD_SCRATCH") or tempfile.gettempdir()).absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Problem(f"LEDGERD_SCRATCH: cannot use {path}: {error.strerror}") from error
    return path.resolve()


@contextmanager
def folder(parent: Path | None = None) -> Iterator[Path]:
    """It holds one hidden file, so a command is given a folder inside it."""
    _sweep_once(parent := parent or root())
    path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    try:
        with marked(path):
            yield path
    finally:
        remove(path)


@contextmanager
def marked(path: Path) -> Iterator[None]:
    """Has `sweep` remove the folder, once it is no longer in use."""
    with disk.locked(draft := path / f"{_MARK}.new"):
        draft.rename(path / _MARK)
        yield


def hold(path: Path, holder: Path) -> None:
    """Spares the folder of a maker that is killed, for as long as `holder` exists."""
    (path / _HOLD).symlink_to(os.path.realpath(holder))


def is_held(path: Path) -> bool:
    return os.path.exists(path / _HOLD)


def held_for(parent: Path, holder: Path) -> Path | None:
    """Only this user's, since anyone can make such a link."""
    for path in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if path.lstat().st_uid == os.geteuid() and (path / _HOLD).samefile(holder):
                return path
    return None


def vacate(path: Path) -> None:
    """Frees a set path of what a killed run left there."""
    if is_held(path):
        path.rename(tempfile.mkdtemp(prefix=PREFIX, dir=path.parent))
    else:
        remove(path)


def sweep(parent: Path) -> int:
    """Returns how many folders it removed."""
    removed = 0
    with suppress(OSError):
        for path in parent.glob(f"{PREFIX}*"):
            with suppress(OSError):
                removed += _remove_if_abandoned(path)
    return removed


_sweep_once = cache(sweep)


def _remove_if_abandoned(path: Path) -> bool:
    # The folder's own lock is what a run takes to claim a path that is always the same.
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with disk.locked(path, _give_up, flags) as held, disk.locked(path / _MARK, _give_up, os.O_RDWR):
        found = os.fstat(held)
        is_ours = found.st_uid == os.geteuid() and os.path.samestat(found, path.lstat())
        if is_litter := is_ours and not is_held(path):
            remove(path)
    return is_litter


def _give_up() -> None:
    raise BlockingIOError


def remove(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # A run left folders that cannot be written to, or that nest too deep for Python.
        for words in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]) if os.path.lexists(path) else ():
            with suppress(OSError):
                subprocess.run([*words, "--", path], capture_output=True)
