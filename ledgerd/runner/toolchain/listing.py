"""The whole listing of a traced run. It is kept as bytes, and the record has its hash.

It holds no stamp, and its paths start with {root} or ~ where they can, so any host can use it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from itertools import islice

from msgspec import DecodeError, Raw, Struct, json

from ledgerd.records.model import is_unicode
from ledgerd.store.kept import Kept, NotKept

_BATCH = 1000


class How(StrEnum):
    """What the run learned of a path."""

    FILE = "file"
    PRESENCE = "presence"
    """Whether it is there, of what kind it is, and where it leads if it is a link."""
    SIZE = "size"
    FOLDER = "folder"
    ON_PATH = "path"
    """The folder in which PATH has a program of this name."""
    LIBRARIES = "libraries"
    """Where the loader's cache has the libraries in `names`."""


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    how: How
    path: str
    state: str = ""
    package: str = ""
    names: tuple[str, ...] = ()
    """What a folder held, unless that was much."""
    written: tuple[str, ...] = ()
    """What the run itself made in a folder."""


class Listing(Struct):
    format: int = 2
    files: list[Raw] = []
    """The entries of the files that it read, in batches, which are decoded only after a change."""
    others: list[Entry] = []
    wrote: list[str] = []
    programs: list[str] = []

    def file_entries(self) -> Iterator[Entry]:
        for batch in self.files:
            yield from json.decode(batch, type=list[Entry])


def in_batches(entries: Iterator[Entry]) -> list[Raw]:
    batches = iter(lambda: list(islice(entries, _BATCH)), [])
    return [Raw(json.encode(batch)) for batch in batches]


def fetch(kept: Kept, digest: str) -> Listing | None:
    """Return a listing, or None if this host has not got it. No bucket is asked."""
    with suppress(NotKept, OSError, DecodeError):
        if kept.path_of(digest):
            return json.decode(kept.fetch(digest).read(), type=Listing)
    return None


def as_text(path: str) -> str:
    """Return a path as JSON can hold it. No path has a NUL, so that marks one spelt in hex."""
    return path if path.isascii() or is_unicode(path) else "\0" + os.fsencode(path).hex()


def as_path(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text[1:])) if text.startswith("\0") else text
