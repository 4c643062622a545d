"""gzip, xz and bzip2, version 1. What is inside counts; headers and compression levels do not."""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Container
from pathlib import Path
from typing import Protocol

from ledgerd.outputs.node import Undecodable

MAX_BYTES = 256 << 20
_MAX_LAYERS = 4


class _Stream(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


_FORMATS: dict[str, tuple[re.Pattern[bytes], Callable[[], _Stream]]] = {
    "gzip": (re.compile(rb"\x1f\x8b"), lambda: zlib.decompressobj(31)),
    "xz": (re.compile(rb"\xfd7zXZ\0"), lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)),
    "bzip2": (re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), bz2.BZ2Decompressor),
}


class CutShort(Undecodable):
    """The stream is good as far as it goes."""


def is_cut_short(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(16)
        if not any(magic.match(head) for magic, _ in _FORMATS.values()):
            return False
        data = head + file.read(MAX_BYTES)
    try:
        unwrap(data)
    except Undecodable as error:
        return isinstance(error, CutShort) and len(data) < MAX_BYTES
    return False


def unwrap(data: bytes, allowed: Container[str] = _FORMATS) -> tuple[bytes, list[str]]:
    layers: list[str] = []
    while name := next((n for n, f in _FORMATS.items() if n in allowed and f[0].match(data)), None):
        if len(layers) == _MAX_LAYERS:
            raise Undecodable(f"it is compressed more than {_MAX_LAYERS} times")
        data = _inflate(name, data)
        layers.append(name)
    return data, layers


def _inflate(name: str, data: bytes) -> bytes:
    # Not gzip.decompress and its like: they have no limit, and some drop trailing bytes.
    magic, start = _FORMATS[name]
    whole = bytearray()
    while data:
        if not magic.match(data):
            raise Undecodable(f"other bytes follow its {name} stream")
        stream = start()
        try:
            whole += stream.decompress(data, MAX_BYTES + 1 - len(whole))
        except (zlib.error, lzma.LZMAError, OSError) as error:
            raise Undecodable(f"its {name} stream is damaged") from error
        if len(whole) > MAX_BYTES:
            raise Undecodable(f"it unpacks to over {MAX_BYTES >> 20} MiB")
        if not stream.eof:
            raise CutShort(f"its {name} stream is cut short")
        data = stream.unused_data
    return bytes(whole)
