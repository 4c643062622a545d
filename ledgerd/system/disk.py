"""Durable writes, locks, cheap copies and scratch folders.

A scratch folder whose maker was killed is removed when the next one is made.
"""

import errno
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, Literal

from ledgerd.base.errors import Problem

if sys.platform == "win32":
    from ledgerd.system.windows import storage
else:
    from ledgerd.system.posix import storage

status = storage.status
"""As `os.stat`. On every system, `st_ctime` is the time of the last change."""
open_file = storage.open_file
"""As `os.open`. A mode that gives others nothing makes a new file private."""
read_at, write_at = storage.read_at, storage.write_at
replace, remove = storage.replace, storage.remove
"""As `os.replace`, and `unlink` of what may be missing, even if another process is reading it."""
let_go = storage.let_go
"""Close a file that is to be replaced or removed, and so unlock it, if the system needs that."""
sync, sync_path = storage.sync, storage.sync_path
"""Make a descriptor's file durable, or a path's file or folder."""
sync_everything = storage.sync_everything
"""Return whether it could make all files durable at once."""
try_lock = storage.try_lock
"""Take a lock that ends with its holder, or return False if another has it."""
locked_folder = storage.locked_folder
"""Lock a folder and yield its status. Call `on_wait` first if another process has it."""
path_of = storage.path_of
"""Return where a descriptor's file is now, or None."""
is_own, is_trusted = storage.is_own, storage.is_trusted
"""Whether a file is this account's. One that is trusted may be an administrator's."""
how_to_make_private = storage.how_to_make_private
"""Return a command that keeps others from reading a file, or None if they cannot."""
room_taken, has_no_room = storage.room_taken, storage.has_no_room
unsafe_mount_option = storage.unsafe_mount_option
"""Return a mount option that hides other machines' locks or writes at a path, or None."""
copy_into = storage.copy_into
"""Copy a file into the descriptor of an empty one, as a clone if the file system allows."""
remove_tree = storage.remove_tree
"""Remove a folder as far as it can be, and raise nothing."""

_ABOUT_THE_FILE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.EINVAL, errno.EOVERFLOW, errno.ENXIO),
)

_SCRATCH_PREFIX = "ledgerd-"
# Locked while the folder is in use. One without it is not known to be ours, and is left alone.
_IN_USE = ".in-use"
# While it leads to a file, the folder outlasts its maker.
_SPARED_FOR = ".held-for"


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_hosts_fault(error: BaseException) -> bool:
    """Return whether an error is about this host just now, and not about the file being read."""
    return isinstance(error, MemoryError) or (
        isinstance(error, OSError) and error.errno not in (None, *_ABOUT_THE_FILE)
    )


def open_shared(path: Path, mode: Literal["rb", "r+b", "xb"]) -> BinaryIO:
    """Open a file that may be renamed or removed while it is open."""
    return open(path, mode, opener=open_file)


def set_time(path: str | Path, seconds: float) -> None:
    """Set the times of a file or folder, or of a link itself."""
    os.utime(path, (seconds, seconds), follow_symlinks=os.utime not in os.supports_follow_symlinks)


def names(folder: Path) -> list[str]:
    """Return a folder's names, if any, sorted and without the hidden ones still being written."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return []


def listing(folder: Path) -> list[Path]:
    return [folder / name for name in names(folder)]


def make_folder(path: Path) -> Path:
    """Make a folder and its parents durably, and return it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_path(path.parent)
    return path


@contextmanager
def temporary_name(folder: Path) -> Iterator[Path]:
    """Yield a hidden name to write under. Whatever is still there at the end is removed."""
    path = folder / f".{os.urandom(8).hex()}.tmp"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a hidden file, which becomes `path` unless the block raises. It is not yet durable."""
    with temporary_name(path.parent) as temporary, open_shared(temporary, "xb") as file:
        yield file
        file.flush()
        replace(temporary, path)


def write_atomically(path: Path, data: bytes, mode: int = 0o666, replace: bool = True) -> None:
    """Write a file so that, after a crash, it is whole or as it was.

    Without `replace`, raise FileExistsError if another writer came first.
    """
    with temporary_name(path.parent) as temporary:
        with open(open_file(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            sync(file.fileno())
        (storage.replace if replace else storage.link_new)(temporary, path)
    sync_path(path.parent)


def write_output(path: Path, data: bytes) -> None:
    """Write to a path that the user named, which may be a link or a device."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
    else:
        real = Path(os.path.realpath(path))
        make_folder(real.parent)
        write_atomically(real, data)


def is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), open_shared(path, "rb") as file:
        return not try_lock(file.fileno(), shared=True)
    return False


@contextmanager
def locked(
    path: Path, on_wait: Callable[[], None] | None = None, flags: int = os.O_RDWR | os.O_CREAT
) -> Iterator[int]:
    """Lock a file and yield its descriptor. Call `on_wait` first if another process has it."""
    descriptor = open_file(path, flags)
    try:
        if not try_lock(descriptor):
            if on_wait:
                on_wait()
            storage.wait_for_lock(descriptor)
        yield descriptor
    finally:
        os.close(descriptor)


def copy_file(source: str | Path, target: str | Path) -> None:
    """Copy a file with its times and mode. A socket or a FIFO is passed over."""
    if os.path.isfile(source):
        with open(target, "xb") as file:
            copy_into(source, file.fileno())
        shutil.copystat(source, target)


def scratch_root() -> Path:
    """Return the folder that scratch folders go in. Raise Problem if it cannot be made."""
    path = Path(os.environ.get("LEDGERD_SCRATCH") or tempfile.gettempdir()).absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Problem(f"LEDGERD_SCRATCH: cannot use {path}: {error.strerror}") from error
    return path.resolve()


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a temporary folder. It holds a hidden file, so give a command a folder inside it."""
    parent = parent or scratch_root()
    _sweep_once(parent)
    path = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    try:
        with marked_as_scratch(path):
            yield path
    finally:
        remove_tree(path)


@contextmanager
def marked_as_scratch(path: Path) -> Iterator[None]:
    """Mark a folder as in use for the block, and as one for `sweep_scratch` to remove after."""
    draft = path / f"{_IN_USE}.new"
    with locked(draft):
        draft.rename(path / _IN_USE)
        yield


def spare_scratch(path: Path, holder: Path) -> None:
    """Keep a scratch folder even if its maker is killed, for as long as `holder` exists."""
    storage.point_to(path / _SPARED_FOR, os.path.realpath(holder))


def is_spared(path: Path) -> bool:
    return os.path.exists(storage.pointed_to(path / _SPARED_FOR))


def spared_for(parent: Path, holder: Path) -> Path | None:
    """Return the folder kept for `holder`, or None. Anyone can link, so it must be this user's."""
    for path in parent.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            is_for_it = storage.pointed_to(path / _SPARED_FOR).samefile(holder)
            if is_for_it and is_own(path, path.lstat()):
                return path
    return None


def vacate_scratch(path: Path) -> None:
    """Free a set path of what a killed run left there."""
    if is_spared(path):
        path.rename(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=path.parent))
    else:
        remove_tree(path)


def sweep_scratch(parent: Path) -> int:
    """Remove this user's abandoned scratch folders, and return how many there were."""

    def give_up() -> None:
        raise BlockingIOError

    removed = 0
    for name in glob.glob(f"{_SCRATCH_PREFIX}*", root_dir=parent):
        path = parent / name
        # The folder's own lock is what a run takes to claim a path that is always the same.
        with suppress(OSError), locked_folder(path, give_up, follow=False) as found:
            with locked(path / _IN_USE, give_up, os.O_RDWR):
                is_ours = is_own(path, found) and os.path.samestat(found, path.lstat())
            if is_ours and not is_spared(path):
                remove_tree(path)
                removed += 1
    return removed


_sweep_once = cache(sweep_scratch)
