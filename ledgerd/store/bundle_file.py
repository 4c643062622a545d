"""The zip file of a bundle. It is a stranger's, so no name in it is ever used as a path."""

import errno
import hashlib
import re
import shutil
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.records.model import Id
from ledgerd.store.blob import CHUNK, Blob
from ledgerd.system import disk

FORMAT = 2
INDEX, PAGE, LEDGER, FILES = "bundle.json", "README.md", "ledger.bundle", "files"
LISTS = ("requirements.txt", "conda.txt", "toolchain.txt")
MOST_FILES = 200_000

_LARGEST_INDEX = 64 << 20
_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 256 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


class BundleIndex(Struct):
    """Where to look, and no more. The ledger says what is true, and the hashes what is whole."""

    format: int
    row: Id
    root: str
    tip: str
    files: list[Id]
    rows: list[Id] = []
    """All that it claims, of which `row` is the first. Format 1 has only that one."""


def allowance(size: int) -> int:
    """Return how many bytes a file of this size may unpack to."""
    return max(size * _MOST_GROWTH, _ALWAYS_ALLOWED)


def write(
    path: Path,
    index: BundleIndex,
    texts: Mapping[str, str],
    ledger: Path,
    blobs: Mapping[str, Blob],
) -> None:
    """Write a bundle, uncompressed if it would otherwise unpack to more than is allowed."""
    if len(blobs) > MOST_FILES:
        raise Problem(f"a bundle holds up to {MOST_FILES:,} files. Name some with --leave-out.")
    members = {name: Blob.of(text.encode()) for name, text in texts.items()}
    members[INDEX] = Blob.of(msgspec.json.encode(index))
    members |= {LEDGER: Blob.of(ledger), **{f"{FILES}/{k}": blob for k, blob in blobs.items()}}
    with disk.temporary_name(disk.make_folder(path.absolute().parent)) as draft:
        for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
            with zipfile.ZipFile(draft, "w", method, compresslevel=1) as archive:
                for name, blob in members.items():
                    info = zipfile.ZipInfo(name)
                    info.compress_type, info.external_attr = method, 0o100644 << 16
                    info.file_size = blob.size
                    with archive.open(info, "w") as out:
                        digest = _copy(blob.chunks(), out)
                    if name.startswith(FILES) and not name.endswith(digest):
                        raise Problem("a file changed while it was being packed. Export it again.")
            if sum(blob.size for blob in members.values()) <= allowance(draft.stat().st_size):
                break
        draft.replace(path)


def unpack(path: Path, ledger: Path, kept: Path) -> BundleIndex:
    """Write its history to `ledger` and its files to the store `kept`. Raise Problem if damaged."""
    with _naming(path, "it is not a whole zip file"):
        archive = zipfile.ZipFile(path)
    with archive:
        members = {info.filename: info for info in archive.infolist()}
        _check(path, archive.infolist(), kept.parent)

        def chunks(name: str) -> Iterator[bytes]:
            if name not in members:
                raise _damaged(path, f"it has no {name}")
            with _naming(path, f"{name} cannot be read"), archive.open(members[name]) as member:
                yield from iter(lambda: member.read(CHUNK), b"")

        index = _index(path, chunks(INDEX))
        with ledger.open("wb") as out:
            out.writelines(chunks(LEDGER))
        for digest in dict.fromkeys(index.files):
            (kept / digest[:2]).mkdir(parents=True, exist_ok=True)
            with (kept / digest[:2] / digest).open("wb") as out:
                name = f"{FILES}/{digest}"
                if _copy(chunks(name), out) != digest:
                    raise _damaged(path, f"{name} has other bytes than its name says")
        for name in (PAGE, *members.keys() & LISTS):
            deque(chunks(name), 0)  # Reading it checks its CRC.
    return index


def _check(path: Path, members: list[zipfile.ZipInfo], folder: Path) -> None:
    fixed = (INDEX, PAGE, LEDGER, *LISTS)
    known = re.compile(rf"{'|'.join(map(re.escape, fixed))}|{FILES}/([0-9a-f]{{64}})?")
    names = [info.filename for info in members]
    if INDEX not in names:
        raise Problem(f"{path} is not a bundle, since it has no {INDEX}")
    for info in members:
        if not known.fullmatch(info.filename):
            raise _damaged(path, f"it holds {clip(info.filename, 80)!r}, which no bundle does")
        # The other methods unpack without a bound on memory.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _damaged(path, f"{info.filename} is compressed in a way that no bundle is")
        if info.filename == INDEX and info.file_size > _LARGEST_INDEX:
            raise _damaged(path, f"{INDEX} is larger than {_LARGEST_INDEX >> 20} MiB")
    if len({*names}) < len(names) or len(names) > MOST_FILES + len(fixed) + 1:
        raise _damaged(path, f"it holds a name twice, or more than {MOST_FILES:,} files")
    require_room(path, sum(info.file_size for info in members), folder)


def require_room(path: Path, size: int, folder: Path) -> None:
    """Raise Problem unless the bundle may unpack to `size` bytes, and `folder` has the room."""
    most = allowance(path.stat().st_size)
    if size > most:
        raise Problem(
            f"{path} would unpack to {size:,} bytes, and one of its size may take {most:,}"
        )
    if size > shutil.disk_usage(folder).free:
        raise Problem(
            f"{path} unpacks to {size:,} bytes. Set LEDGERD_SCRATCH to a folder with room."
        )


def _index(path: Path, chunks: Iterable[bytes]) -> BundleIndex:
    try:
        index = msgspec.json.decode(b"".join(chunks), type=BundleIndex)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise _damaged(path, f"{INDEX}: {clip(str(error), 200)}") from error
    if not 1 <= index.format <= FORMAT:
        raise Problem(f"{path} is a bundle of format {index.format}. Upgrade ledgerd.")
    return index


def _copy(chunks: Iterable[bytes], out: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        out.write(chunk)
    return digest.hexdigest()


def _damaged(path: Path, cause: str) -> Problem:
    return Problem(f"{path} is damaged: {cause}. Ask its sender for another copy.")


@contextmanager
def _naming(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # That is a bad offset.
            raise
        raise _damaged(path, f"{what} ({clip(str(error), 200)})") from error
