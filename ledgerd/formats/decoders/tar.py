"""tar, and so sdists. No member is written to disk, and no link leaves the archive.

Headers are not read with `tarfile`, which reads odd ones otherwise in each Python.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ledgerd.formats.decoders import archives
from ledgerd.formats.decoders.archives import trailing_bytes
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import Node, Undecodable
from ledgerd.formats.sets import Budget
from ledgerd.records.ids import sha256
from ledgerd.store.blob import CHUNK, Blob

BLOCK = 512
_FOLDER, _OLD_SPARSE, _LONG_NAME, _LONG_LINK, _FOR_ALL = b"5", b"S", b"L", b"K", b"g"
_PAX = (b"x", b"X", _FOR_ALL)
_REGULAR = (b"0", b"\0", b"7", _OLD_SPARSE)
_WITHOUT_DATA = (b"1", b"2", b"3", b"4", _FOLDER, b"6")
_MOST_EXTENSIONS = 300
_PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")
_PAX_TEXTS = {"GNU.sparse.name": "name", "linkpath": "link", "uname": "user", "gname": "group"}

_TYPES = {b"0": "file", b"\0": "file", b"1": "hard link", b"2": "link", b"5": "folder"}
_DEVICES = (b"3", b"4", b"6")
_MERGED = ("path", "linkpath", "size", "mtime", "uid", "gid", "uname", "gname")


class _NoHeader(ValueError):
    """After the first member, this is taken for the end."""


@dataclass
class _TarHeader:
    name: str
    type: bytes
    mode: int
    uid: int
    gid: int
    size: int
    mtime: float
    major: int
    minor: int
    link: str
    user: str
    group: str
    data_at: int = 0
    padding: int = 0
    pax: dict[str, str] = field(default_factory=dict)
    sparse: list[tuple[int, int]] | None = None
    """The place and the size of each stretch that is stored."""

    @property
    def is_regular(self) -> bool:
        return self.type in _REGULAR

    @property
    def has_data(self) -> bool:
        return self.type not in _WITHOUT_DATA


class _TarReader:
    """Yields each member's header, or raises ValueError at one that is damaged."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._at = blob, 0
        self._for_all: dict[str, str] = {}
        self.end = 0
        """Of the members so far."""
        self.unread = bytearray()
        """What the latest member has in its padding, or after its records, that is not zero."""

    def __iter__(self) -> Iterator[_TarHeader]:
        while self._blob.read(self.end, BLOCK) != bytes(BLOCK):
            self._at = start = self.end
            self.unread.clear()
            try:
                header = self._member(0)
            except _NoHeader:
                if not start:
                    raise
                return
            if header.size < 0 or not start < self.end <= self._blob.size:
                raise ValueError
            yield header

    def _take(self, size: int) -> bytes:
        if size < 0:
            raise ValueError
        data = self._blob.read(self._at, size)
        self._at += len(data)
        return data

    def _member(self, depth: int) -> _TarHeader:
        block = self._take(BLOCK)
        header = _header(block)
        if header.type in (_LONG_NAME, _LONG_LINK):
            return self._with_long_name(header, depth)
        if header.type in _PAX:
            return self._with_pax(header, depth)
        if header.type == _OLD_SPARSE:
            return self._with_old_map(header, block)
        header.data_at = self._at
        self._skip_data(header)
        _apply(self._for_all, header)
        if header.type == _FOLDER:
            header.name = header.name.rstrip("/")
        return header

    def _skip_data(self, header: _TarHeader) -> None:
        self.end = header.data_at + (_padded(header.size) if header.has_data else 0)
        header.padding = -header.size % BLOCK if header.has_data else 0

    def _extended(self, depth: int) -> _TarHeader:
        """Return the member that an extension belongs to, which has to be there."""
        if depth >= _MOST_EXTENSIONS:
            raise ValueError
        try:
            return self._member(depth + 1)
        except _NoHeader as error:
            raise ValueError from error

    def _with_long_name(self, extension: _TarHeader, depth: int) -> _TarHeader:
        text = _text(self._take(_padded(extension.size)))
        header = self._extended(depth)
        setattr(header, "name" if extension.type == _LONG_NAME else "link", text)
        if header.type == _FOLDER:
            header.name = header.name.removesuffix("/")
        return header

    def _with_old_map(self, header: _TarHeader, block: bytes) -> _TarHeader:
        header.sparse, size = _stretches(block[386:482]), _number(block[483:495])
        has_more = block[482]
        while has_more:
            block = self._take(BLOCK)
            header.sparse += filter(all, _stretches(block[:504]))
            has_more = block[504]
        header.data_at = self._at
        self._skip_data(header)
        header.size = size
        return header

    def _with_pax(self, extension: _TarHeader, depth: int) -> _TarHeader:
        data = self._take(_padded(extension.size))
        pax = self._for_all if extension.type == _FOR_ALL else dict(self._for_all)
        pax.update(_pax_records(data, self.unread))
        header = self._extended(depth)
        numbers = self._pax_map(pax, data, header)
        if numbers is not None:
            header.sparse = list(numbers)
        if extension.type != _FOR_ALL:
            _apply(pax, header)
            if "size" in pax:
                self._skip_data(header)
        return header

    def _pax_map(
        self, pax: dict[str, str], data: bytes, header: _TarHeader
    ) -> Iterator[tuple[int, int]] | None:
        """Return where a sparse file's data is, which GNU tar says in one of three ways."""
        if "GNU.sparse.map" in pax:
            numbers = iter([*map(int, pax["GNU.sparse.map"].split(","))])
        elif "GNU.sparse.size" in pax:
            places, sizes = (
                [*map(int, re.findall(rb"\d GNU.sparse.%b=(\d+)\n" % key, data))]
                for key in (b"offset", b"numbytes")
            )
            return zip(places, sizes, strict=False)
        elif (pax.get("GNU.sparse.major"), pax.get("GNU.sparse.minor")) == ("1", "0"):
            numbers = iter(self._lines_of_numbers())
            header.data_at = self._at
        else:
            return None
        return zip(numbers, numbers, strict=False)

    def _lines_of_numbers(self) -> list[int]:
        count, rest = self._take(BLOCK).split(b"\n", 1)
        numbers = []
        for _ in range(2 * int(count)):
            line, rest = (rest if b"\n" in rest else rest + self._take(BLOCK)).split(b"\n", 1)
            numbers.append(int(line))
        return numbers


def _header(block: bytes) -> _TarHeader:
    summed = block[:148] + b" " * 8 + block[156:]
    sums = sum(summed), sum(memoryview(summed).cast("b"))  # Some tars added signed bytes.
    if len(block) < BLOCK or _number(block[148:156]) not in sums:
        raise _NoHeader
    spans = ((100, 108), (108, 116), (116, 124), (124, 136), (136, 148), (329, 337), (337, 345))
    mode, uid, gid, size, mtime, major, minor = (_number(block[a:b]) for a, b in spans)
    link, user, group = (_text(block[a:b]) for a, b in ((157, 257), (265, 297), (297, 329)))
    name, kind, prefix = _text(block[:100]), block[156:157], _text(block[345:500])
    if kind == _FOLDER or (kind == b"\0" and name.endswith("/")):
        name, kind = name.rstrip("/"), _FOLDER
    if prefix and kind not in (_LONG_NAME, _LONG_LINK, _OLD_SPARSE):
        name = f"{prefix}/{name}"
    return _TarHeader(name, kind, mode, uid, gid, size, mtime, major, minor, link, user, group)


def _pax_records(data: bytes, unread: bytearray) -> Iterator[tuple[str, str]]:
    named = re.search(rb"\d hdrcharset=([^\n]+)\n", data)
    if named:
        yield "hdrcharset", named[1].decode()
    at = 0
    while found := _PAX_RECORD.match(data, at):
        length = int(found[1])
        if not length:
            raise _NoHeader
        at += length
        yield _decoded(found[2]), _decoded(data[found.end() : at - 1])
    unread += data[at:].rstrip(b"\0")


def _apply(pax: dict[str, str], header: _TarHeader) -> None:
    header.pax = dict(pax)
    for key, text in pax.items():
        if key in _PAX_TEXTS:
            setattr(header, _PAX_TEXTS[key], text)
        elif key == "path":
            header.name = text.rstrip("/")
        elif key in ("GNU.sparse.size", "GNU.sparse.realsize"):
            header.size = int(text)
        elif key in ("size", "uid", "gid", "mtime"):
            setattr(header, key, 0)
            with suppress(ValueError):
                setattr(header, key, (float if key == "mtime" else int)(text))


def _stretches(data: bytes) -> list[tuple[int, int]]:
    numbers = (_number(data[at : at + 12]) for at in range(0, len(data), 12))
    return list(zip(numbers, numbers, strict=False))


def _number(data: bytes) -> int:
    if data[0] in (0x80, 0xFF):
        return int.from_bytes(data if data[0] == 0xFF else data[1:], signed=data[0] == 0xFF)
    try:
        return int(data.partition(b"\0")[0].decode("ascii").strip() or "0", 8)
    except ValueError:
        raise _NoHeader from None


def _padded(size: int) -> int:
    return size + -size % BLOCK


def _text(data: bytes) -> str:
    return _decoded(data.partition(b"\0")[0])


def _decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def decode(blob: Blob, request: DecodeRequest, version: int = 1) -> Node:
    """Return the members. From set 2 on, a hard link to a sparse file has that file's data."""
    infos: list[_TarHeader] = []
    unread: list[str] = []
    reader = _TarReader(blob)
    try:
        for info in reader:
            infos.append(info)
            unread.append(_unread(blob, reader, info) if version > 2 else "")
            request.budget.limits.check_members(len(infos))
    except (ValueError, IndexError) as error:
        raise Undecodable("it is a damaged tar") from error

    targets, files = {}, dict[str, _TarHeader]()
    for number, info in enumerate(infos):
        if info.type == b"1" and info.link in files:
            targets[number] = files[info.link]
        elif info.is_regular and info.size:
            files[info.name] = info

    def make(number: int) -> Node:
        info = infos[number]
        target, fields = targets.get(number), _metadata(info) | {"padding": unread[number]}
        if target:  # Or a mask on the target would hide this one too.
            read = _sparse if version > 1 and target.sparse is not None else _linked
            return archives.member_node(fields, partial(read, blob, target, request.budget))
        if info.sparse is not None:
            return archives.member_node(fields, partial(_sparse, blob, info, request.budget))
        has_data = info.size and info.has_data
        data = partial(blob.part, info.data_at, info.size)
        return archives.member_node(fields, data if has_data else None)

    # A damaged header is taken for the end, so all that was not read must show.
    trailing = trailing_bytes(blob.part(reader.end))
    return archives.archive_node("tar", [info.name for info in infos], make, trailing)


def _unread(blob: Blob, reader: _TarReader, info: _TarHeader) -> str:
    rest = bytes(reader.unread) + blob.read(reader.end - info.padding, info.padding).rstrip(b"\0")
    return f"sha256 {sha256(rest)}" if rest else ""


def _metadata(info: _TarHeader) -> dict[str, str]:
    pax = info.pax
    return {
        "type": _TYPES.get(info.type, info.type.decode("latin-1")),
        "mtime": pax.get("mtime", str(info.mtime)),
        "mode": f"{info.mode:o}",
        "uid": str(info.uid),
        "gid": str(info.gid),
        "user": info.user,
        "group": info.group,
        "link": info.link,
        "device": f"{info.major},{info.minor}" if info.type in _DEVICES else "",
        **{f"pax.{key}": text or "(empty)" for key, text in pax.items() if key not in _MERGED},
    }


def _linked(blob: Blob, target: _TarHeader, budget: Budget) -> Blob:
    budget.unpack(target.size)
    return blob.part(target.data_at, target.size)


def _sparse(blob: Blob, info: _TarHeader, budget: Budget) -> Blob:
    def chunks() -> Iterator[bytes]:
        done, stored_at = 0, info.data_at
        for place, size in [*(info.sparse or ()), (info.size, 0)]:
            while done < min(place, info.size):
                hole = min(min(place, info.size) - done, CHUNK)
                yield bytes(hole)
                done += hole
            start, wanted = stored_at + done - place, min(place + size, info.size) - done
            if wanted > 0:
                if not 0 <= start <= blob.size - wanted:
                    raise Undecodable("it is a damaged tar")
                yield from blob.part(start, wanted).chunks()
                done += wanted
            stored_at += size

    budget.unpack(info.size)
    return Blob.gather(chunks() if info.has_data else ())


decode_2 = partial(decode, version=2)
