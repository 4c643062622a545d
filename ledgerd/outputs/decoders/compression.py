"""gzip, xz, bzip2 and zstd, version 1. What is inside counts; headers and levels do not."""

import bz2
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from importlib import import_module
from typing import Any

from ledgerd.outputs.decoders.limits import Budget, Limits
from ledgerd.outputs.node import TooMuch, Undecodable
from ledgerd.store.blob import CHUNK, Blob

_READ = 1 << 15
_XZ_MEMORY = 1 << 30


def zstd_module() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
}
STREAMS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(31),
    "deflate": lambda: zlib.decompressobj(-15),
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY),
    "bzip2": bz2.BZ2Decompressor,
    "zstd": lambda: zstd_module().ZstdDecompressor(),
}


class CutShort(Undecodable):
    """The stream is good as far as it goes."""


def format_of(blob: Blob) -> str | None:
    head = blob.read(0, 16)
    return next((name for name, magic in MAGIC.items() if magic.match(head)), None)


def is_cut_short(blob: Blob) -> bool:
    try:
        for _ in (
            inflate(name, blob, Budget(blob.size, Limits())) if (name := format_of(blob)) else ()
        ):
            pass
    except Undecodable as error:
        return isinstance(error, CutShort)
    return False


def unwrap(blob: Blob, budget: Budget) -> tuple[Blob, list[str]]:
    layers: list[str] = []
    while name := format_of(blob):
        if len(layers) == budget.limits.LAYERS:
            raise TooMuch(f"it is compressed more than {budget.limits.LAYERS} times")
        blob = Blob.gather(inflate(name, blob, budget))
        layers.append(name)
    return blob, layers


def inflate(name: str, blob: Blob, budget: Budget) -> Iterator[bytes]:
    # Not gzip.open and its like: some of them drop trailing bytes without a word.
    at = 0
    while at < blob.size:
        if at and format_of(blob.part(at)) != name:
            raise Undecodable(f"other bytes follow its {name} stream")
        at = yield from one_stream(name, STREAMS[name](), blob, at, budget)


def one_stream(
    name: str, stream: Any, blob: Blob, at: int, budget: Budget
) -> Generator[bytes, None, int]:
    """Returns where it ends."""
    is_hungry = True
    while not stream.eof:
        if is_hungry:
            if not (data := blob.read(at, _READ)):
                raise CutShort(f"its {name} stream is cut short")
            at += len(data)
        else:
            data = getattr(stream, "unconsumed_tail", b"")
        chunk = _decompress(name, stream, data)
        is_hungry = getattr(stream, "needs_input", len(chunk) < CHUNK)
        budget.unpack(len(chunk))
        yield chunk
    return at - len(stream.unused_data)


def _decompress(name: str, stream: Any, data: bytes) -> bytes:
    damage = zstd_module().ZstdError if name == "zstd" else (zlib.error, lzma.LZMAError, OSError)
    try:
        chunk: bytes = stream.decompress(data, CHUNK)
    except damage as error:
        if "Allocation error" in str(error) or "Error -4 " in str(error):  # zstd's, and zlib's.
            raise MemoryError from error
        if "Memory usage limit" in str(error):
            raise Undecodable(f"its {name} stream needs too large a dictionary") from error
        raise Undecodable(f"its {name} stream is damaged") from error
    return chunk
