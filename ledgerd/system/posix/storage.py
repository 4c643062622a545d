"""Files, locks and owners under POSIX. `disk` is the interface."""

import errno
import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ledgerd.system import IS_LINUX

_UNSAFE_OPTIONS = ("nolock", "local_lock=all", "local_lock=flock", "localflock", "nocto")
_FICLONE, _FULLFSYNC = 0x40049409, 51
_WORTH_CLONING, _CHUNK = 1 << 16, 1 << 20

status, read_at, write_at = os.stat, os.pread, os.pwrite
replace, link_new = os.replace, os.link


def open_file(path: str | Path, flags: int, mode: int = 0o666) -> int:
    return os.open(path, flags, mode)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)


def let_go(file: IO[Any]) -> None:
    """Do nothing, since an open file can be replaced."""


def sync(descriptor: int) -> None:
    if not IS_LINUX:  # macOS's fsync leaves the bytes in the drive's cache.
        with suppress(OSError):  # Not every file system has this.
            fcntl.fcntl(descriptor, _FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def sync_everything() -> bool:
    if IS_LINUX:  # Elsewhere it may return before the work is done.
        os.sync()
    return IS_LINUX


# flock itself, because folders and files that get renamed are locked too, which lock-file
# libraries cannot do. The kernel frees the lock of a killed process, so none is ever stale.
def try_lock(descriptor: int, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextmanager
def locked_folder(
    path: Path, on_wait: Callable[[], None], follow: bool = True
) -> Iterator[os.stat_result]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | (0 if follow else os.O_NOFOLLOW))
    try:
        if not try_lock(descriptor):
            on_wait()
            wait_for_lock(descriptor)
        yield os.fstat(descriptor)
    finally:
        os.close(descriptor)


def path_of(descriptor: int) -> Path | None:
    with suppress(OSError):
        if IS_LINUX:
            return Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        get_path, longest = 50, 1024
        said = fcntl.fcntl(descriptor, get_path, bytes(longest))
        return Path(os.fsdecode(said.partition(b"\0")[0]))
    return None


def is_own(path: Path, found: os.stat_result) -> bool:
    return found.st_uid == os.geteuid()


def is_trusted(path: Path) -> bool:
    return path.stat().st_uid in (0, os.geteuid())


def how_to_make_private(path: Path) -> list[str] | None:
    return ["chmod", "600", str(path)] if path.stat().st_mode & 0o077 else None


def room_taken(found: os.stat_result) -> int:
    return found.st_blocks * 512


def has_no_room(folder: Path) -> bool:
    found = os.statvfs(folder)
    free = found.f_bfree if os.geteuid() == 0 else found.f_bavail
    return found.f_blocks > 0 and free == 0


def unsafe_mount_option(path: Path, mounts: Path = Path("/proc/mounts")) -> str | None:
    text = mounts.read_text(errors="replace") if IS_LINUX else ""
    table = [line.split() for line in text.splitlines()]
    above = [f for f in table if path.resolve().is_relative_to(f[1].replace("\\040", " "))]
    options = max(reversed(above), key=lambda fields: len(fields[1]))[3].split(",") if above else []
    return next((option for option in options if option in _UNSAFE_OPTIONS), None)


def copy_into(source: str | Path, target: int) -> None:
    """The standard library would fill in every hole."""
    with open(source, "rb", buffering=0) as file:
        origin = file.fileno()
        found = os.fstat(origin)
        if IS_LINUX and found.st_size >= _WORTH_CLONING:
            with suppress(OSError):
                fcntl.ioctl(target, _FICLONE, origin)
                return
        is_sparse = IS_LINUX and room_taken(found) < found.st_size
        for start, end in _stretches_of_data(origin) if is_sparse else [(0, found.st_size)]:
            while chunk := os.pread(origin, min(_CHUNK, end - start), start):
                start += os.pwrite(target, chunk, start)
        if is_sparse:
            os.ftruncate(target, found.st_size)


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


def point_to(pointer: Path, target: str) -> None:
    pointer.symlink_to(target)


def pointed_to(pointer: Path) -> Path:
    return pointer


def remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # A run left folders that cannot be written to, or that nest too deep for Python.
        if os.path.lexists(path):
            for words in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
                with suppress(OSError):
                    subprocess.run([*words, "--", path], capture_output=True)
