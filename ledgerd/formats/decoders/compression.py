"""gzip, xz, bzip2 and zstd. What is inside counts; headers and levels do not.

Set 2 adds lz4 and lzma, and takes the padding that the formats allow. Set 3 adds zlib around a
pickle, as joblib writes it, and skips only the frames that are known to hold no data.
"""

import bz2
import lzma
import re
import struct
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from ledgerd.formats.nodes import TooMuch, Undecodable
from ledgerd.formats.sets import STARTS_A_PICKLE, Budget, Limits
from ledgerd.store.blob import CHUNK, Blob

_READ = 1 << 15
_XZ_MEMORY = 1 << 30

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
}

_MOST_WINDOW_BITS = 30
_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_PZSTD_SIZE, _SEEK_TABLE_END = b"\x50\x2a\x4d\x18\4\0\0\0", b"\xb1\xea\x92\x8f"
_MAGIC_2 = _MAGIC | {
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
    # It has no magic, so this is the header that its tools write.
    "lzma": re.compile(rb"\x5d\0..[\0-\x40](\xff{8}|.{5}\0{3})\0", re.DOTALL),
}


def zstd_module() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


_STREAMS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(31),
    "deflate": lambda: zlib.decompressobj(-15),
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY),
    "bzip2": bz2.BZ2Decompressor,
    "zstd": lambda: zstd_module().ZstdDecompressor(),
}


class TruncatedStream(Undecodable):
    """The stream is good as far as it goes, and ends too soon."""


def format_of(blob: Blob) -> str | None:
    head = blob.read(0, 16)
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def is_cut_short(blob: Blob) -> bool:
    """Return whether the file is a compressed stream that its writer has not finished."""
    name = format_of(blob)
    if not name:
        return False
    try:
        for _ in inflate(name, blob, Budget(blob.size, Limits())):
            pass
    except Undecodable as error:
        return isinstance(error, TruncatedStream)
    return False


def unwrap(blob: Blob, budget: Budget, version: int = 1) -> tuple[Blob, list[str]]:
    """Return what is inside all layers of compression, and their names, or raise Undecodable."""
    layers: list[str] = []
    if version > 2 and _is_packed_pickle(blob):
        blob, layers = Blob.gather(_inflate_zlib(blob, budget)), ["zlib"]
    while name := format_of(blob) if version == 1 else _format_at(blob, 0)[0]:
        if len(layers) == budget.limits.LAYERS:
            raise TooMuch(f"it is compressed more than {budget.limits.LAYERS} times")
        read = inflate if version == 1 else partial(_inflate_2, skips_all=version == 2)
        blob = Blob.gather(read(name, blob, budget))
        layers.append(name)
    return blob, layers


unwrap_2, unwrap_3 = partial(unwrap, version=2), partial(unwrap, version=3)


def _is_packed_pickle(blob: Blob) -> bool:
    """Return whether it is zlib around a pickle. zlib's own header is too short to go by."""
    try:
        head = zlib.decompressobj().decompress(blob.read(0, 1024), 16)
    except zlib.error:
        return False
    return re.match(STARTS_A_PICKLE.encode(), head, re.DOTALL) is not None


def _inflate_zlib(blob: Blob, budget: Budget) -> Iterator[bytes]:
    if (yield from _one_stream("zlib", zlib.decompressobj(), blob, 0, budget)) < blob.size:
        raise Undecodable("other bytes follow its zlib stream")


def inflate(name: str, blob: Blob, budget: Budget) -> Iterator[bytes]:
    # Not gzip.open and its like: some of them drop trailing bytes without a word.
    at = 0
    while at < blob.size:
        if at and format_of(blob.part(at)) != name:
            raise Undecodable(f"other bytes follow its {name} stream")
        at = yield from _one_stream(name, _STREAMS[name](), blob, at, budget)


def _one_stream(
    name: str, stream: Any, blob: Blob, at: int, budget: Budget
) -> Generator[bytes, None, int]:
    """Yield the contents of the stream that starts at `at`, and return where it ends."""
    is_hungry = True
    while not stream.eof:
        if is_hungry:
            data = blob.read(at, _READ)
            if not data:
                raise TruncatedStream(f"its {name} stream is cut short")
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


def _zstd() -> Any:
    zstd = zstd_module()
    options = {zstd.DecompressionParameter.window_log_max: _MOST_WINDOW_BITS}
    return zstd.ZstdDecompressor(options=options)


class _Lz4:
    """An lz4 decompressor that raises what the others do."""

    def __init__(self) -> None:
        import lz4.frame

        self._frame = lz4.frame.LZ4FrameDecompressor()

    def decompress(self, data: bytes, most: int) -> Any:
        try:
            return self._frame.decompress(data, most)
        except RuntimeError as error:
            raise (MemoryError if "allocation" in str(error) else OSError)(error) from error

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._frame, name)
        return b"" if value is None else value


_STREAMS_2: dict[str, Callable[[], Any]] = _STREAMS | {
    "zstd": _zstd,
    "lz4": _Lz4,
    "lzma": lambda: lzma.LZMADecompressor(lzma.FORMAT_ALONE, 1 << _MOST_WINDOW_BITS),
}


def _format_at(blob: Blob, at: int, skips_all: bool = True) -> tuple[str | None, int]:
    """Return the format of the next stream, and where it starts after any skippable frames."""
    start, head = at, blob.read(at, 16)
    while _SKIPPABLE.match(head) and len(head) >= 8:
        at += 8 + struct.unpack_from("<I", head, 4)[0]
        is_index = head.startswith(_PZSTD_SIZE) or blob.read(at - 4, 4) == _SEEK_TABLE_END
        if not (skips_all or is_index):
            raise Undecodable("its stream has a skippable frame, which may hold data")
        head = blob.read(at, 16)
    name = next((name for name, magic in _MAGIC_2.items() if magic.match(head)), None)
    return (name if at == start or name in ("zstd", "lz4") else None), at


def _inflate_2(name: str, blob: Blob, budget: Budget, skips_all: bool) -> Iterator[bytes]:
    at = 0
    while at < blob.size:
        found, at = _format_at(blob, at, skips_all)
        if at == blob.size:
            return
        if found != name:
            raise Undecodable(f"other bytes follow its {name} stream")
        at = yield from _one_stream(name, _STREAMS_2[name](), blob, at, budget)
        while blob.read(at, 1) == b"\0":
            padding = blob.read(at, 1 << 16)
            at += len(padding) - len(padding.lstrip(b"\0"))
