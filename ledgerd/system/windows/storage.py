"""Files, locks and owners under Windows. `disk` is the interface."""

import ctypes
import hashlib
import msvcrt
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from ctypes import c_int64, c_ulong
from pathlib import Path
from typing import IO, Any

assert sys.platform == "win32"

from ledgerd.system.windows import access, api, rules
from ledgerd.system.windows.api import Handle, check, closing, kernel32, new_handle

_READ, _WRITE, _ATTRIBUTES = 0x80000000, 0x40000000, 0x80
_SHARE_ALL, _SHARE_ALL_BUT_WRITING = 7, 5
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_MAY_BE_FOLDER, _LINK_ITSELF = 0x02000000, 0x00200000
_REPLACE_EXISTING, _WRITE_THROUGH = 1, 8
_PATIENCE, _PAUSE = 5, 0.01


def _handle(descriptor: int) -> Handle:
    return Handle(msvcrt.get_osfhandle(descriptor))


def _open(
    path: str | Path, wanted: int, sharing: int, how: int, flags: int, security: object = None
) -> Handle:
    words = str(path), c_ulong(wanted), sharing, security, how, flags, None
    return new_handle(kernel32.CreateFileW, *words, path=path)


def open_file(path: str | Path, flags: int, mode: int = 0o666) -> int:
    """Unlike `os.open`, it takes bytes as they are, and lets the open file be renamed."""
    wanted = _READ | (_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0)
    new = _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS
    how = new if flags & os.O_CREAT else _OPEN_EXISTING
    with nullcontext() if mode & 0o077 else access.for_this_account() as security:
        handle = _open(path, wanted, _SHARE_ALL, how, 0, security)
    return msvcrt.open_osfhandle(handle.value or 0, os.O_NOINHERIT | flags & os.O_APPEND)


def status(path: str | Path, *, follow_symlinks: bool = True) -> os.stat_result:
    found, times = os.stat(path, follow_symlinks=follow_symlinks), (c_int64 * 5)()
    flags = _MAY_BE_FOLDER | (0 if follow_symlinks else _LINK_ITSELF)
    with suppress(OSError), closing(_open(path, _ATTRIBUTES, 7, _OPEN_EXISTING, flags)) as file:
        kernel32.GetFileInformationByHandleEx(file, 0, times, ctypes.sizeof(times))
    return rules.as_posix_status(found, change_time=times[3])


def is_being_written(path: Path) -> bool:
    try:
        kernel32.CloseHandle(_open(path, _READ, _SHARE_ALL_BUT_WRITING, _OPEN_EXISTING, 0))
    except OSError as error:
        return error.winerror == api.SHARING_VIOLATION
    return False


def read_at(descriptor: int, size: int, at: int, /) -> bytes:
    os.lseek(descriptor, at, os.SEEK_SET)
    return os.read(descriptor, size)


def write_at(descriptor: int, data: bytes, at: int, /) -> int:
    os.lseek(descriptor, at, os.SEEK_SET)
    return os.write(descriptor, data)


def _patiently(work: Callable[[], object]) -> None:
    """Try again while a reader, or a virus scanner, has the file open."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            work()
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE)


def replace(source: str | Path, target: str | Path, /) -> None:
    flags = _REPLACE_EXISTING | _WRITE_THROUGH
    _patiently(lambda: check(kernel32.MoveFileExW(str(source), str(target), flags), source))


def link_new(source: Path, target: Path, /) -> None:
    move = kernel32.MoveFileExW
    _patiently(lambda: check(move(str(source), str(target), _WRITE_THROUGH), target))


def remove(path: Path) -> None:
    _patiently(lambda: path.unlink(missing_ok=True))


def let_go(file: IO[Any]) -> None:
    file.close()


sync = os.fsync


def sync_path(path: Path) -> None:
    if not path.is_dir():  # A folder cannot be flushed, so each rename is written through.
        with open(path, "r+b", opener=open_file) as file:
            os.fsync(file.fileno())


def sync_everything() -> bool:
    return False


def try_lock(descriptor: int, shared: bool = False) -> bool:
    """Lock one byte far past the end, since nobody else could read a byte that is locked."""
    at_once, exclusive, place = 1, 2, (c_int64 * 4)(0, 0, rules.LOCKED_BYTE, 0)
    flags = at_once if shared else at_once | exclusive
    is_taken = kernel32.LockFileEx(_handle(descriptor), flags, 0, 1, 0, place)
    return bool(is_taken or (ctypes.get_last_error() != api.LOCK_VIOLATION and check(is_taken)))


def wait_for_lock(descriptor: int) -> None:
    while not try_lock(descriptor):  # Ctrl-C would not end a wait inside Windows.
        time.sleep(_PAUSE)


@contextmanager
def locked_folder(
    path: Path, on_wait: Callable[[], None], follow: bool = True
) -> Iterator[os.stat_result]:
    """A folder takes no lock. It is held by whoever made the object of its name, until they end."""
    digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(path)))).hexdigest()
    held = _first_of(f"Global\\ledgerd-{digest}")
    if not held:
        on_wait()
    while not held:
        time.sleep(_PAUSE)
        held = _first_of(f"Global\\ledgerd-{digest}")
    with closing(held):
        yield os.stat(path, follow_symlinks=follow)


def _first_of(name: str) -> Handle | None:
    with suppress(PermissionError):  # Another account has it.
        ctypes.set_last_error(0)
        made = new_handle(kernel32.CreateMutexW, None, False, name)
        if ctypes.get_last_error() != api.ALREADY_EXISTS:
            return made
        kernel32.CloseHandle(made)
    return None


def path_of(descriptor: int) -> Path | None:
    room = ctypes.create_unicode_buffer(1 << 15)
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            check(kernel32.GetFinalPathNameByHandleW(_handle(descriptor), room, len(room), 0))
            return Path(room.value.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\"))
    return None


def is_own(path: Path, found: os.stat_result) -> bool:
    return is_trusted(path)  # What an administrator makes belongs to their group.


def is_trusted(path: Path) -> bool:
    return access.has_trusted_owner(path)


def how_to_make_private(path: Path) -> list[str] | None:
    cure = ["icacls", str(path), "/inheritance:r", "/grant:r", f"*{access.own_account()}:F"]
    return None if access.is_private(path) else cure


def room_taken(found: os.stat_result) -> int:
    return found.st_size


def has_no_room(folder: Path) -> bool:
    return not shutil.disk_usage(folder).free


def unsafe_mount_option(path: Path) -> str | None:
    return None


def copy_into(source: str | Path, target: int) -> None:
    with open(source, "rb") as file, open(target, "wb", closefd=False) as copy:
        shutil.copyfileobj(file, copy)
    os.lseek(target, 0, os.SEEK_SET)


def point_to(pointer: Path, target: str) -> None:
    pointer.write_bytes(os.fsencode(target))  # A link takes a privilege.


def pointed_to(pointer: Path) -> Path:
    with suppress(OSError):
        return Path(os.fsdecode(pointer.read_bytes()))
    return pointer


def remove_tree(path: Path) -> None:
    def again(remover: Callable[[str], object], name: str, _: object) -> None:
        with suppress(OSError):  # Git's objects are read-only, which here forbids this.
            if remover in (os.unlink, os.rmdir):
                os.chmod(name, stat.S_IWRITE)
                remover(name)

    # A process that has just been ended may hold its files for a moment more.
    for pause in (0, 0.05, 0.5):
        if os.path.lexists(path):
            time.sleep(pause)
            with suppress(RecursionError):
                shutil.rmtree(path, onerror=again)
