"""Compression in set 2. It adds lz4 and lzma, and takes the padding that the formats allow."""

import lzma
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

from ledgerd.outputs.decoders import compression
from ledgerd.outputs.decoders.limits import Budget
from ledgerd.outputs.node import TooMuch, Undecodable
from ledgerd.store.blob import Blob

_MOST_WINDOW_BITS = 30
_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_MAGIC = compression.MAGIC | {
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
    # It has no magic, so this is the header that its tools write.
    "lzma": re.compile(rb"\x5d\0..[\0-\x40](\xff{8}|.{5}\0{3})\0", re.DOTALL),
}


def _zstd() -> Any:
    module = compression.zstd_module()
    return module.ZstdDecompressor(
        options={module.DecompressionParameter.window_log_max: _MOST_WINDOW_BITS}
    )


class _Lz4:
    """It raises what the other decompressors do."""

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


_STREAMS: dict[str, Callable[[], Any]] = compression.STREAMS | {
    "zstd": _zstd,
    "lz4": _Lz4,
    "lzma": lambda: lzma.LZMADecompressor(lzma.FORMAT_ALONE, 1 << _MOST_WINDOW_BITS),
}


def unwrap(blob: Blob, budget: Budget) -> tuple[Blob, list[str]]:
    layers: list[str] = []
    while name := _format_at(blob, 0)[0]:
        if len(layers) == budget.limits.LAYERS:
            raise TooMuch(f"it is compressed more than {budget.limits.LAYERS} times")
        blob = Blob.gather(_inflate(name, blob, budget))
        layers.append(name)
    return blob, layers


def _format_at(blob: Blob, at: int) -> tuple[str | None, int]:
    """Of the next stream, and where that starts."""
    start = at
    while _SKIPPABLE.match(head := blob.read(at, 16)) and len(head) >= 8:
        at += 8 + struct.unpack_from("<I", head, 4)[0]
    name = next((name for name, magic in _MAGIC.items() if magic.match(head)), None)
    return (name if at == start or name in ("zstd", "lz4") else None), at


def _inflate(name: str, blob: Blob, budget: Budget) -> Iterator[bytes]:
    at = 0
    while at < blob.size:
        found, at = _format_at(blob, at)
        if at == blob.size:
            return
        if found != name:
            raise Undecodable(f"other bytes follow its {name} stream")
        at = yield from compression.one_stream(name, _STREAMS[name](), blob, at, budget)
        while blob.read(at, 1) == b"\0":
            padding = blob.read(at, 1 << 16)
            at += len(padding) - len(padding.lstrip(b"\0"))
