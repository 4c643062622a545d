"""What archives share, and three small ones: ar, cpio and rpm.

A member has `/<member>/mtime` and the like, and `/<member>/data/...`. Their order is `/#order`.
"""

import re
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

from ledgerd.formats import nodes
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import (
    LAYOUT,
    META,
    ORDER,
    Child,
    Node,
    PackedFile,
    Stream,
    TooMuch,
    Undecodable,
)
from ledgerd.store.blob import Blob


def member_node(fields: Mapping[str, str], data: Callable[[], Blob] | None) -> Node:
    children = nodes.metadata({key: text for key, text in fields.items() if text})
    if data is None:
        return Node("member", "", tuple(children))
    children.append(("data", Node("file", "", PackedFile(data))))
    return Node("member", "", Stream(lambda: children))


def trailing_bytes(rest: Blob) -> list[Child]:
    """Return a child for what follows an archive's end, unless that is only zeros."""
    has_more = any(chunk.strip(b"\0") for chunk in rest.chunks())
    return nodes.bytes_leaf("#trailing", rest) if has_more else []


def archive_node(
    kind: str, names: Sequence[str], make: Callable[[int], Node], rest: Sequence[Child]
) -> Node:
    """Return the members sorted by name, so that another order is one difference and not many."""

    def children() -> Iterator[Child]:
        for number in sorted(range(len(names)), key=names.__getitem__):
            yield names[number], make(number)
        if list(names) != sorted(names):
            yield "#order", Node(ORDER, "\0".join(names))
        yield from rest

    return Node(kind, "", Stream(children))


_AR_HEADER = re.compile(rb"(.{16})(.{12})(.{6})(.{6})(.{8})(?=[0-9]+ *`)(.{10})`\n", re.DOTALL)
_AR_FIELDS = ("mtime", "uid", "gid", "mode")
_AR_OWN = {"/": "#symbols", "/SYM64/": "#symbols64", "//": "#names"}
_AR_LONGEST_NAME = 4096


def decode_ar(blob: Blob, request: DecodeRequest) -> Node:
    """Decode an ar archive, such as a static library or a Debian package."""
    names: list[str] = []
    members: list[tuple[tuple[str, ...], int, int]] = []
    at, long_names = 8, Blob.of(b"")
    while at < blob.size or blob.read(0, 8) != b"!<arch>\n":
        header = _AR_HEADER.match(blob.read(at, 60))
        if not header or not header[6].strip().isdigit():
            raise Undecodable("it is a damaged ar archive")
        request.budget.limits.check_members(len(names))
        name, *fields, size = (text.decode("latin-1").rstrip(" ") for text in header.groups())
        data, end = blob.part(at + 60, int(size)), at + 60 + int(size)
        if end > blob.size or blob.read(end, end % 2) not in (b"", b"\n"):
            raise Undecodable("its ar archive is cut short, or is damaged")
        at = end + end % 2
        if name == "//":
            long_names = data
        elif re.fullmatch("/[0-9]+", name):
            name = _text(long_names.read(int(name[1:]), _AR_LONGEST_NAME).partition(b"\n")[0])
        elif re.fullmatch("#1/[0-9]{1,3}", name):
            length = int(name[3:])
            name, data = _text(data.read(0, length).rstrip(b"\0")), data.part(length)
        else:
            name = _text(name.encode("latin-1"))
        names.append(_AR_OWN.get(name) or name.removesuffix("/"))
        members.append((tuple(map(sys.intern, fields)), end - data.size, data.size))

    def make(number: int) -> Node:
        texts, start, size = members[number]
        fields, data = dict(zip(_AR_FIELDS, texts, strict=True)), blob.part(start, size)
        return member_node(fields, (lambda: data) if data.size else None)

    return archive_node("ar", names, make, [])


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


_NEW = "inode mode uid gid links mtime size major minor rmajor rminor name checksum"
_OLD = "device inode mode uid gid links rdevice mtime name size"
_NEW_HEADER = re.compile("07070[12]" + "([0-9A-Fa-f]{8})" * 13)
_OLD_HEADER = re.compile("070707" + "([0-7]{6})" * 7 + "([0-7]{11})([0-7]{6})([0-7]{11})")
_CPIO_FORMS = [(_NEW_HEADER, _NEW.split(), 16, 4), (_OLD_HEADER, _OLD.split(), 8, 1)]
_CPIO_LAST = "TRAILER!!!"
_CPIO_LONGEST_NAME = 1 << 16


def decode_cpio(blob: Blob, request: DecodeRequest) -> Node:
    """Decode a cpio archive, in either of its ASCII forms."""
    names: list[str] = []
    starts: list[int] = []
    at = 0
    while _CPIO_LAST not in names[-1:]:
        request.budget.limits.check_members(len(names))
        starts.append(at)
        name, _, _, at = _cpio_member(blob, at)
        names.append(name)

    def make(number: int) -> Node:
        _, fields, data, _ = _cpio_member(blob, starts[number])
        return member_node(fields, (lambda: data) if data.size else None)

    rest = [("#trailer", make(-1)), *trailing_bytes(blob.part(at))]
    return archive_node("cpio", names[:-1], make, rest)


def _cpio_member(blob: Blob, at: int) -> tuple[str, dict[str, str], Blob, int]:
    head = blob.read(at, 110).decode("latin-1")
    for pattern, keys, base, unit in _CPIO_FORMS:
        header = pattern.match(head)
        if not header:
            continue
        fields = {key: int(text, base) for key, text in zip(keys, header.groups(), strict=True)}
        length, size = fields.pop("name"), fields.pop("size")
        named = at + header.end()
        start = (named + length + unit - 1) // unit * unit
        end = (start + size + unit - 1) // unit * unit
        if not 0 < length <= _CPIO_LONGEST_NAME or start + size > blob.size:
            break
        after_name = blob.read(named + length - 1, start - named - length + 1)
        if (after_name + blob.read(start + size, end - start - size)).strip(b"\0"):
            break
        texts = {key: str(value) for key, value in fields.items()}
        texts |= {"mode": f"{fields['mode']:o}", "form": head[:6]}
        return _text(blob.read(named, length - 1)), texts, blob.part(start, size), end
    raise Undecodable("it is a damaged cpio archive")


_RPM_LEAD = 96
_RPM_MAGIC = b"\x8e\xad\xe8\1\0\0\0\0"
_RPM_NUMBERS = {2: "B", 3: "H", 4: "I", 5: "Q"}
_RPM_STRINGS = (6, 8, 9)
_RPM_LARGEST = 64 << 20
_RPM_TAGS = {
    "header": {
        1000: "name",
        1001: "version",
        1002: "release",
        1004: "summary",
        1006: "buildtime",
        1007: "buildhost",
        1009: "size",
        1022: "arch",
        1028: "filesizes",
        1030: "filemodes",
        1034: "filemtimes",
        1035: "filedigests",
        1094: "cookie",
        1096: "fileinodes",
        1117: "basenames",
        1118: "dirnames",
        5092: "payloaddigest",
        5097: "payloaddigestalt",
    },
    "signature": {269: "sha1", 273: "sha256", 1000: "size", 1004: "md5", 1007: "payloadsize"},
}


def decode_rpm(blob: Blob, request: DecodeRequest) -> Node:
    """Decode an rpm, as `/header/<tag>`, `/signature/<tag>` and `/payload/<member>/...`."""
    try:
        signature, end = _rpm_tags(blob, _RPM_LEAD, "signature")
        header, start = _rpm_tags(blob, end + -end % 8, "header")
    except (ValueError, struct.error) as error:
        raise Undecodable("it is a damaged rpm") from error
    lead = Node(LAYOUT, (blob.read(0, _RPM_LEAD) + blob.read(end, -end % 8)).hex())
    payload = Node("file", "", PackedFile(lambda: blob.part(start)))
    children = [("#lead", lead), ("signature", signature), ("header", header), ("payload", payload)]
    return Node("rpm", "", Stream(lambda: children))


def _rpm_tags(blob: Blob, at: int, part: str) -> tuple[Node, int]:
    """Return the tags of the signature or of the header, and where they end."""
    magic, number, size = struct.unpack(">8sII", blob.read(at, 16))
    end = at + 16 + 16 * number + size
    if magic != _RPM_MAGIC or end > blob.size or not number:
        raise ValueError
    if end - at > _RPM_LARGEST:
        raise TooMuch(f"its rpm {part} is over {_RPM_LARGEST >> 20} MiB")
    entries = list(struct.iter_unpack(">4I", blob.read(at + 16, 16 * number)))
    store, starts = blob.read(end - size, size), sorted(entry[2] for entry in entries)
    if starts[0] or starts[-1] > size or len({*starts}) < number:
        raise ValueError
    # Each value reaches to the next, so that no byte between two goes unseen.
    stops = dict(pairwise([*starts, size]))
    children: list[Child] = [
        (_RPM_TAGS[part].get(tag, str(tag)), _rpm_value(kind, count, store[start : stops[start]]))
        for tag, kind, start, count in entries
    ]
    return Node("object", "", tuple(children)), end


def _rpm_value(kind: int, count: int, data: bytes) -> Node:
    code = _RPM_NUMBERS.get(kind)
    if code:
        texts = [*map(str, struct.unpack_from(f">{count}{code}", data))]
        rest = data[count * struct.calcsize(code) :]
    elif kind in _RPM_STRINGS:
        *strings, rest = data.split(b"\0", count)
        texts = [_text(string) for string in strings]
    else:
        texts, rest = [data[:count].hex()], data[count:]
    if rest.strip(b"\0") or count > len(data) or (kind in _RPM_STRINGS and len(texts) < count):
        raise ValueError
    leaves = [Node(f"{META} {kind}", text) for text in texts]
    return leaves[0] if len(leaves) == 1 else Node(f"array {kind}", "", nodes.indexed(leaves))
