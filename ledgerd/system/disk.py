"""Durable writes, locks, cheap copies and scratch folders.

A scratch folder whose maker was killed is removed when the next one is made.
"""

import errno
import fcntl
import glob
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from ledgerd.base.errors import Problem

_ABOUT_THE_FILE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.EINVAL, errno.EOVERFLOW, errno.ENXIO),
)
_UNSAFE_OPTIONS = ("nolock", "local_lock=all", "local_lock=flock", "localflock", "nocto")
_FICLONE = 0x40049409
_WORTH_CLONING, _CHUNK = 1 << 16, 1 << 20

_SCRATCH_PREFIX = "ledgerd-"
# Locked while the folder is in use. One without it is not known to be ours, and is left alone.
_IN_USE = ".in-use"
# A link. While it leads to a file, the folder outlasts its maker.
_SPARED_FOR = ".held-for"


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_hosts_fault(error: BaseException) -> bool:
    """Return whether an error is about this host just now, and not about the file being read."""
    return isinstance(error, MemoryError) or (
        isinstance(error, OSError) and error.errno not in (None, *_ABOUT_THE_FILE)
    )


def has_no_room(folder: Path) -> bool:
    found = os.statvfs(folder)
    free = found.f_bfree if os.geteuid() == 0 else found.f_bavail
    return found.f_blocks > 0 and free == 0


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def unsafe_mount_option(path: Path, mounts: Path = Path("/proc/mounts")) -> str | None:
    """Return a mount option that hides other machines' locks or writes at `path`, or None."""
    table = [line.split() for line in mounts.read_text(errors="replace").splitlines()]
    above = [f for f in table if path.resolve().is_relative_to(f[1].replace("\\040", " "))]
    options = max(reversed(above), key=lambda fields: len(fields[1]))[3].split(",") if above else []
    return next((option for option in options if option in _UNSAFE_OPTIONS), None)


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
        sync_folder(path.parent)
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
    with temporary_name(path.parent) as temporary, temporary.open("xb") as file:
        yield file
        file.flush()
        os.replace(temporary, path)


def write_atomically(path: Path, data: bytes, mode: int = 0o666, replace: bool = True) -> None:
    """Write a file so that, after a crash, it is whole or as it was.

    Without `replace`, raise FileExistsError if another writer came first.
    """
    with temporary_name(path.parent) as temporary:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            os.replace(temporary, path)
        else:
            os.link(temporary, path)
    sync_folder(path.parent)


def write_output(path: Path, data: bytes) -> None:
    """Write to a path that the user named, which may be a link or a device."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
    else:
        real = Path(os.path.realpath(path))
        make_folder(real.parent)
        write_atomically(real, data)


# flock itself, because folders and files that get renamed are locked too, which lock-file
# libraries cannot do. The kernel frees the lock of a killed process, so none is ever stale.
def try_lock(descriptor: int) -> bool:
    """Take an exclusive lock, or return False if another process has one."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def locked(
    path: Path, on_wait: Callable[[], None] | None = None, flags: int = os.O_RDWR | os.O_CREAT
) -> Iterator[int]:
    """Lock a file and yield its descriptor. Call `on_wait` first if another process has it."""
    descriptor = os.open(path, flags, 0o666)
    try:
        if not try_lock(descriptor):
            if on_wait:
                on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def copy_into(source: str | Path, target: int) -> None:
    """Copy a file into the descriptor of an empty one, as a clone if the file system allows.

    The standard library would fill in every hole.
    """
    with open(source, "rb", buffering=0) as file:
        origin = file.fileno()
        found = os.fstat(origin)
        if found.st_size >= _WORTH_CLONING:
            with suppress(OSError):
                fcntl.ioctl(target, _FICLONE, origin)
                return
        is_sparse = found.st_blocks * 512 < found.st_size
        for start, end in _stretches_of_data(origin) if is_sparse else [(0, found.st_size)]:
            while chunk := os.pread(origin, min(_CHUNK, end - start), start):
                start += os.pwrite(target, chunk, start)
        if is_sparse:
            os.ftruncate(target, found.st_size)


def copy_file(source: str | Path, target: str | Path) -> None:
    """Copy a file with its times and mode. A socket or a FIFO is passed over."""
    if os.path.isfile(source):
        with open(target, "xb") as file:
            copy_into(source, file.fileno())
        shutil.copystat(source, target)


def _stretches_of_data(descriptor: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Only a hole is left.
                return
            raise
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end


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
    (path / _SPARED_FOR).symlink_to(os.path.realpath(holder))


def is_spared(path: Path) -> bool:
    return os.path.exists(path / _SPARED_FOR)


def spared_for(parent: Path, holder: Path) -> Path | None:
    """Return the folder kept for `holder`, or None. Anyone can link, so it must be this user's."""
    for path in parent.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            if path.lstat().st_uid == os.geteuid() and (path / _SPARED_FOR).samefile(holder):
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

    removed, flags = 0, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    for name in glob.glob(f"{_SCRATCH_PREFIX}*", root_dir=parent):
        path = parent / name
        # The folder's own lock is what a run takes to claim a path that is always the same.
        own_lock, in_use = locked(path, give_up, flags), locked(path / _IN_USE, give_up, os.O_RDWR)
        with suppress(OSError), own_lock as held, in_use:
            found = os.fstat(held)
            is_ours = found.st_uid == os.geteuid() and os.path.samestat(found, path.lstat())
            if is_ours and not is_spared(path):
                remove_tree(path)
                removed += 1
    return removed


_sweep_once = cache(sweep_scratch)


def remove_tree(path: Path) -> None:
    """Remove a folder as far as it can be, and raise nothing."""
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # A run left folders that cannot be written to, or that nest too deep for Python.
        if os.path.lexists(path):
            for words in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
                with suppress(OSError):
                    subprocess.run([*words, "--", path], capture_output=True)
