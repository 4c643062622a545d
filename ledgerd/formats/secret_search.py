"""Looks for secret values in a file, and in what is packed in it."""

import json
import os
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from ledgerd.formats.decoders import compression
from ledgerd.formats.nodes import TooMuch, Undecodable
from ledgerd.formats.sets import Budget, Limits
from ledgerd.store.blob import CHUNK, Blob


def spellings(values: Iterable[str]) -> set[bytes]:
    """Return the values as they are, and as JSON and a URL would have them."""
    forms = ((one, json.dumps(one)[1:-1], quote(os.fsencode(one), safe="")) for one in values)
    return {os.fsencode(form) for each in forms for form in each}


def holds(blob: Blob, wanted: Collection[bytes], apart_from: Collection[bytes] = ()) -> bool:
    """Return whether the file holds any of `wanted`, or is packed past the limits and so might."""
    try:
        every = _unpacked(blob, Budget(blob.size, Limits()), Limits.LAYERS)
        return bool(wanted) and any(one.holds(wanted, apart_from) for one in every)
    except TooMuch:
        return True


def _unpacked(blob: Blob, budget: Budget, layers: int) -> Iterator[Blob]:
    if not layers:
        raise TooMuch
    yield blob
    for inner in _packed_in(blob, budget):
        yield from _unpacked(inner, budget, layers - 1)


def _packed_in(blob: Blob, budget: Budget) -> Iterator[Blob]:
    try:
        inner, layers = compression.unwrap_2(blob, budget)
    except TooMuch:
        raise
    except Undecodable:
        return
    if layers:
        yield inner
    elif blob.read(0, 4) == b"PK\3\4" or blob.read(257, 5) == b"ustar":
        yield from _members(blob, budget)


def _members(blob: Blob, budget: Budget) -> Iterator[Blob]:
    def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            budget.unpack(len(chunk))
            yield chunk

    # A damaged or encrypted archive has been searched as bytes.
    with suppress(zipfile.BadZipFile, tarfile.TarError, zlib.error, RuntimeError, EOFError):
        if blob.read(0, 2) != b"PK":
            with tarfile.open(fileobj=blob.open(), mode="r:") as tar:
                yield from (blob.part(one.offset_data, one.size) for one in tar if one.isfile())
            return
        with zipfile.ZipFile(blob.open()) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    yield Blob.gather(counted(iter(partial(member.read, CHUNK), b"")))
