"""tar, version 1: sdists too. No member is written to disk, and no link leaves the archive."""

from collections.abc import Iterator
from functools import partial

from ledgerd.outputs.decoders.binary import archive
from ledgerd.outputs.decoders.binary.tar_headers import Header, Reader
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.decoders.limits import Budget
from ledgerd.outputs.node import Node, Undecodable, bytes_leaf
from ledgerd.store.blob import CHUNK, Blob

_TYPES = {b"0": "file", b"\0": "file", b"1": "hard link", b"2": "link", b"5": "folder"}
_DEVICES = (b"3", b"4", b"6")
_MERGED = ("path", "linkpath", "size", "mtime", "uid", "gid", "uname", "gname")


def decode(blob: Blob, request: Request, follows_sparse: bool = False) -> Node:
    infos: list[Header] = []
    try:
        for info in (reader := Reader(blob)):
            infos.append(info)
            request.budget.limits.check_members(len(infos))
    except (ValueError, IndexError) as error:
        raise Undecodable("it is a damaged tar") from error

    targets, files = {}, dict[str, Header]()
    for number, info in enumerate(infos):
        if info.type == b"1" and info.link in files:
            targets[number] = files[info.link]
        elif info.is_regular and info.size:
            files[info.name] = info

    def make(number: int) -> Node:
        info = infos[number]
        if target := targets.get(number):  # Or a mask on the target would hide this one too.
            read = _sparse if follows_sparse and target.sparse is not None else _linked
            return archive.member(_metadata(info), partial(read, blob, target, request.budget))
        if info.sparse is not None:
            return archive.member(_metadata(info), partial(_sparse, blob, info, request.budget))
        has_data = info.size and info.has_data
        data = partial(blob.part, info.data_at, info.size)
        return archive.member(_metadata(info), data if has_data else None)

    # A damaged header is taken for the end, so all that was not read must show.
    rest = blob.part(reader.end)
    has_more = any(chunk.strip(b"\0") for chunk in rest.chunks())
    trailing = bytes_leaf("#trailing", rest) if has_more else []
    return archive.archive("tar", [info.name for info in infos], make, trailing)


def _metadata(info: Header) -> dict[str, str]:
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


def _linked(blob: Blob, target: Header, budget: Budget) -> Blob:
    budget.unpack(target.size)
    return blob.part(target.data_at, target.size)


def _sparse(blob: Blob, info: Header, budget: Budget) -> Blob:
    def chunks() -> Iterator[bytes]:
        done, stored_at = 0, info.data_at
        for place, size in [*(info.sparse or ()), (info.size, 0)]:
            while (hole := min(place, info.size) - done) > 0:
                yield bytes(min(hole, CHUNK))
                done += min(hole, CHUNK)
            if (wanted := min(place + size, info.size) - done) > 0:
                if not 0 <= (start := stored_at + done - place) <= blob.size - wanted:
                    raise Undecodable("it is a damaged tar")
                yield from blob.part(start, wanted).chunks()
                done += wanted
            stored_at += size

    budget.unpack(info.size)
    return Blob.gather(chunks() if info.has_data else ())
