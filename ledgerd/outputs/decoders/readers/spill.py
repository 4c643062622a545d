"""What a reader writes: runs of bytes, and entries that say what they are."""

import json
import shutil
import tempfile
from typing import IO, Any

from ledgerd.outputs.decoders.limits import MIB, Limits
from ledgerd.outputs.node import META, TooMuch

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


class Bytes:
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
