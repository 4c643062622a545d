"""The process in which pyarrow or h5py reads a file, and what it writes: bytes, then an index.

`foreign` starts `columns` or `hdf5` with the format and a limit in bytes as its arguments, and with
the file on standard input.
"""

import errno
import json
import os
import resource
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import IO, Any, NoReturn

from ledgerd.formats.node import META, TooMuch, Undecodable
from ledgerd.formats.sets import MIB, Limits
from ledgerd.system.machine import is_cramped

Entry = dict[str, Any]


class Spill:
    def __init__(self, out: IO[bytes], most: int) -> None:
        self._out, self._at, self._most, self._left = out, 0, most, most
        self.limits = Limits()

    def expect(self, size: int) -> None:
        """Before the memory for it is spent."""
        if size > self._left:
            raise TooMuch(f"it unpacks to over {self._most // MIB:,} MiB")

    def spend(self, size: int) -> None:
        self.expect(size)
        self._left -= size

    def take(self, file: IO[bytes]) -> tuple[int, int]:
        """Where it went, and its size."""
        start, size = self._at, file.tell()
        with file:
            file.seek(0)
            shutil.copyfileobj(file, self._out)
        self._at += size
        return start, size

    def finish(self, index: Entry) -> None:
        data = json.dumps(index).encode()
        self._out.write(data + len(data).to_bytes(8))
        self._out.flush()


class SpilledBytes:
    """One run, which may grow beside others."""

    def __init__(self, spill: Spill) -> None:
        self._spill, self._file = spill, tempfile.SpooledTemporaryFile(MIB)  # noqa: SIM115

    def add(self, data: bytes) -> None:
        self._spill.spend(len(data))
        self._file.write(data)

    def place(self) -> tuple[int, int]:
        return self._spill.take(self._file)


def note(text: str | bytes) -> Entry:
    return {"kind": META, "text": as_text(text)}


def as_text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")


_SECONDS, _BYTES_A_SECOND = 60, 1 << 20


def _is_this_hosts(error: Exception) -> bool:
    """Such trouble must not become a digest. A seek to a wild place is EINVAL, and the file's."""
    is_lacking = any(
        words in str(error) for words in ("allocation failed", "lloc of size", "not built")
    )
    is_system = getattr(error, "errno", None) not in (None, errno.EINVAL)
    return isinstance(error, MemoryError | ImportError) or is_lacking or is_system


def serve(read: Callable[[str, IO[bytes], Spill], Entry]) -> NoReturn:
    """Write what `read` makes of standard input, or the reason why it cannot be read, and exit."""
    name, most = sys.argv[1], int(sys.argv[2])
    seconds = _SECONDS + os.fstat(0).st_size // _BYTES_A_SECOND
    if resource.getrlimit(resource.RLIMIT_CPU)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    spill = Spill(sys.stdout.buffer, most)
    index: Entry
    try:
        index = read(name, sys.stdin.buffer, spill)
    except Undecodable as error:
        index = {"error": str(error), "is_limit": isinstance(error, TooMuch)}
    except Exception as error:
        if _is_this_hosts(error):
            raise
        # HDF5 reports a buffer that it could not get as a filter that failed, as it does damage.
        index = {"error": f"it is damaged {name}", "is_limit": False, "is_unsure": is_cramped()}
    spill.finish(index)
    os._exit(0)  # A library may trip over a damaged file once more as it closes it.
