"""Finds what the kernel loads along with a program, which it opens by no call of the run's."""

import os
import re
import struct

_SCRIPT = re.compile(rb"#![ \t]*([^ \t\n\0]+)")
_ELF_64, _LOADER = b"\x7fELF\x02\x01", 3
_TABLE, _SEGMENT = struct.Struct("32xQ14xHH"), struct.Struct("I4xQ16xQ16x")


def interpreter_of(path: str) -> tuple[str, bool]:
    """Return a script's interpreter or an ELF file's loader, or "", and whether it is a script."""
    with open(path, "rb", buffering=0) as file:
        head = file.read(256)
        script = _SCRIPT.match(head)
        if script:
            return os.fsdecode(script[1]), True
        if not head.startswith(_ELF_64):
            return "", False
        try:
            start, _, count = _TABLE.unpack_from(head)
            table = os.pread(file.fileno(), count * _SEGMENT.size, start)
            for sort, at, size in _SEGMENT.iter_unpack(table):
                if sort == _LOADER:
                    name = os.pread(file.fileno(), min(size, 4096), at)
                    return os.fsdecode(name.partition(b"\0")[0]), False
        except (struct.error, OverflowError, OSError):
            pass  # The kernel will refuse it too.
    return "", False
