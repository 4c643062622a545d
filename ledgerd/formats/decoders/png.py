"""PNG: `/pixels/<y>/<x>/<channel>`, `/#header/width`, `/text/<keyword>` and `/<chunk>`.

Set 3 reads an animation too, as `/frames/<n>/pixels/...`.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from ledgerd.formats import nodes
from ledgerd.formats.arrays import ELEMENTS, array_node
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import META, Child, Node, Stream, Undecodable
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import Blob

_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# Where each of Adam7's passes starts, and its steps.
_PASSES = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]
_TEXTS = ("tEXt", "zTXt", "iTXt")
_OF_FRAMES = ("fcTL", "fdAT")
_CONTROL = "width height x y delay_num delay_den dispose blend"
_TIME = "{}-{:02}-{:02} {:02}:{:02}:{:02}"
_LONGEST_TEXT = 1 << 20
_DAMAGED = "it is a damaged PNG"


def decode(blob: Blob, request: DecodeRequest, version: int = 2) -> Node:
    request.budget.limits.check_size(blob.size, "over {} is not read as PNG")
    try:
        children = list(_children(blob, request.budget, version))
    except (ValueError, LookupError, struct.error, zlib.error) as error:
        raise Undecodable(_DAMAGED) from error
    return Node("png", "", Stream(lambda: children))


decode_3 = partial(decode, version=3)


def _chunks(blob: Blob, budget: Budget) -> tuple[list[tuple[str, bytes]], int]:
    """Return the kind and the data of each, and where they end."""
    chunks: list[tuple[str, bytes]] = []
    at = 8
    while chunks[-1:] != [("IEND", b"")]:
        budget.limits.check_members(len(chunks))
        size, kind = struct.unpack(">I4s", blob.read(at, 8))
        data, at = blob.read(at + 8, size), at + 12 + size
        if zlib.crc32(kind + data).to_bytes(4) != blob.read(at - 4, 4):
            raise ValueError
        chunks.append((kind.decode("ascii"), data))
    if chunks[0][0] != "IHDR" or blob.read(0, 8) != b"\x89PNG\r\n\x1a\n":
        raise ValueError
    return chunks, at


def _children(blob: Blob, budget: Budget, version: int) -> Iterator[Child]:
    chunks, end = _chunks(blob, budget)
    width, height, depth, colour, method, is_interlaced = struct.unpack(">IIBBHB", chunks[0][1])
    described = {"width": width, "height": height, "depth": depth, "colour": colour}
    yield "#header", nodes.object_node(nodes.metadata(described))
    texts = [_text(kind, data, budget) for kind, data in chunks if kind in _TEXTS]
    if texts:
        yield "text", nodes.object_node(texts)
    is_late = False
    for kind, data in chunks[1:-1]:
        is_late |= kind == "IDAT" and version > 2
        if kind == "tIME":
            yield kind, Node(META, _TIME.format(*struct.unpack(">H5B", data)))
        elif kind not in ("IDAT", *_TEXTS, *(_OF_FRAMES if version > 2 else ())):
            leaf = Node(META, data.hex()) if len(data) <= 32 else nodes.packed_bytes(Blob.of(data))
            # Most chunks mean nothing there, such as one that makes a colour transparent.
            yield f"{kind} after pixels" if is_late else kind, leaf
    channels = _CHANNELS[colour]
    if method or is_interlaced > 1 or depth not in ((8, 16) if channels > 1 else (1, 2, 4, 8, 16)):
        raise ValueError

    def image(packed: bytes, width: int, height: int) -> Node:
        shape, size = (height, width, channels), height * width * (8 if depth == 16 else 4)
        if not size:
            raise ValueError
        budget.limits.check_size(size, "its pixels take over {}")
        budget.unpack(size)
        read = partial(_pixels, packed, shape, depth, is_interlaced)
        return array_node(ELEMENTS["uint16" if depth == 16 else "uint8"], shape, read)

    yield "pixels", image(b"".join(data for kind, data in chunks if kind == "IDAT"), width, height)
    frames = [*nodes.indexed(_frames(chunks, image))] if version > 2 else []
    if frames:
        yield "frames", Node("array", "", Stream(lambda: frames))
    yield from nodes.bytes_leaf("#trailing", blob.part(end))


def _frames(
    chunks: list[tuple[str, bytes]], image: Callable[[bytes, int, int], Node]
) -> Iterator[Node]:
    """Yield an animation's frames. One with no pixels of its own is the still image."""
    frames: list[tuple[bytes, list[bytes]]] = []
    own = [(kind, data) for kind, data in chunks if kind in _OF_FRAMES]
    for number, (kind, data) in enumerate(own):
        if data[:4] != number.to_bytes(4):
            raise ValueError
        if kind == "fcTL":
            frames.append((data[4:], []))
        else:
            frames[-1][1].append(data[4:])
    kinds = [kind for kind, _ in chunks]
    before = kinds[: kinds.index("IDAT")] if frames else []
    for number, (control, parts) in enumerate(frames):
        if bool(parts) == (number < before.count("fcTL")):
            raise ValueError
        fields = dict(zip(_CONTROL.split(), struct.unpack(">4I2H2B", control), strict=True))
        children = nodes.metadata(fields)
        if parts:
            children.append(("pixels", image(b"".join(parts), fields["width"], fields["height"])))
        yield Node("object", "", Stream(partial(list, children)))


def _text(kind: str, data: bytes, budget: Budget) -> Child:
    keyword, rest = data.split(b"\0", 1)
    is_packed, trait = kind == "zTXt", ""
    if kind == "iTXt":
        is_packed, (language, translated, text) = rest[0] == 1, rest[2:].split(b"\0", 2)
        trait, rest = f" {rest[0] > 1} {language.hex()} {translated.hex()}", rest[1:2] + text
    if kind != "tEXt" and rest[0]:
        raise ValueError
    text = rest if kind == "tEXt" else _inflated(rest[1:], _LONGEST_TEXT) if is_packed else rest[1:]
    budget.unpack(len(text))
    shown = text.decode("utf-8" if kind == "iTXt" else "latin-1", "surrogateescape")
    return keyword.decode("latin-1"), Node(META + trait, shown)


def _inflated(data: bytes, most: int) -> bytes:
    stream = zlib.decompressobj()
    text = stream.decompress(data, most + 1)
    if not stream.eof or stream.unused_data or len(text) > most:
        raise ValueError
    return text


def _pixels(packed: bytes, shape: tuple[int, int, int], depth: int, is_interlaced: int) -> Blob:
    """Return the samples. Pillow undoes the filters, in modes in which it changes no value."""
    from PIL import Image

    height, width, channels = shape
    wanted = 0
    for x, y, across, down in _PASSES if is_interlaced else [(0, 0, 1, 1)]:
        columns, rows = len(range(x, width, across)), len(range(y, height, down))
        if columns:
            wanted += rows * (1 + (columns * channels * depth + 7) // 8)
    mode = ["L", "LA", "RGB", "RGBA"][channels - 1]

    def read(mode: str, raw: str) -> bytes:
        return Image.frombytes(mode, (width, height), packed, "zip", raw, is_interlaced).tobytes()

    try:
        if len(_inflated(packed, wanted)) != wanted:
            raise ValueError
        if depth <= 8:
            return Blob.of(read(mode, mode) if depth == 8 else read("P", f"P;{depth}"))
        if channels <= 2:
            both = read("LA", "LA") if channels == 1 else read("RGBA", "RGBA")
            high, low = both[::2], both[1::2]
        else:  # It keeps one byte of each two, so it is asked for each in turn.
            high, low = read(mode, f"{mode};16B"), read(mode, f"{mode};16L")
    except (ValueError, OSError, zlib.error) as error:
        if "out of memory" in str(error) or getattr(error, "errno", None):
            raise
        raise Undecodable(_DAMAGED) from error
    samples = bytearray(2 * len(low))
    samples[::2], samples[1::2] = low, high
    return Blob.of(bytes(samples))
