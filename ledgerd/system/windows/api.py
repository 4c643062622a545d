"""Calls into Windows, by the names that Microsoft's documentation has."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

assert sys.platform == "win32"

Handle = ctypes.c_void_p
kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
ntdll = ctypes.WinDLL("ntdll")

ACCESS_DENIED, SHARING_VIOLATION, LOCK_VIOLATION, ALREADY_EXISTS = 5, 32, 33, 183
_INVALID = Handle(-1).value


def check(result: int, path: object = None) -> int:
    """Return a call's result. Raise OSError if it is that of a failure."""
    if not result:
        number = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(number), path and str(path), number)
    return result


def new_handle(function: Any, *arguments: object, path: object = None) -> Handle:
    """Return the handle that a call gives. Raise OSError if it gives none."""
    function.restype = Handle
    made = function(*arguments)
    return Handle(check(0 if made == _INVALID else made, path))


@contextmanager
def closing(handle: Handle) -> Iterator[Handle]:
    try:
        yield handle
    finally:
        kernel32.CloseHandle(handle)
