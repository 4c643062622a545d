"""Walks along first parents. It judges nothing."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from ledgerd.records.codec import Malformed
from ledgerd.rules.state import Objects

_FIRST_PARENT = re.compile(rb"tree [0-9a-f]{40}\nparent ([0-9a-f]{40})\n")


def back_from(objects: Objects, tip: str) -> Iterator[tuple[str, bytes]]:
    """Each commit and its bytes, newest first. It ends at one that names no parent."""
    at: str | None = tip
    while at:
        try:
            data = objects.read("commit", at)
        except Malformed:
            data = b""  # `admit` refuses it, and names it.
        yield at, data
        at = first_parent(data)


def first_parent(commit: bytes) -> str | None:
    return found[1].decode() if (found := _FIRST_PARENT.match(commit)) else None


def commits_since(objects: Objects, old: str | None, new: str) -> list[str] | None:
    """The first-parent line after `old` up to `new`, oldest first. None if `old` is not on it."""
    line: list[str] = []
    for oid, _ in back_from(objects, new):
        if oid == old:
            return line[::-1]
        line.append(oid)
    with suppress(Malformed):
        if old and not objects.commit(line[-1]).parents:
            return None
    return line[::-1]


def first_commit(objects: Objects, tip: str) -> str:
    return deque(back_from(objects, tip), 1)[0][0]


class Fork(NamedTuple):
    """The last commit that two lines share, and the commits of each after it, oldest first."""

    base: str | None
    ours: list[str]
    theirs: list[str]


def fork(objects: Objects, ours: str, theirs: str | None) -> Fork:
    """Steps back along both lines in turn, so the cost is that of their difference."""
    lines: tuple[dict[str, None], dict[str, None]] = ({}, {})
    heads: list[str | None] = [ours, theirs]
    base = None
    while any(heads) and not base:
        for side in (0, 1):
            if (at := heads[side]) and not base:
                lines[side][at] = None
                base = at if at in lines[1 - side] else None
                try:
                    heads[side] = next(iter(objects.commit(at).parents), None)
                except Malformed:
                    heads[side] = None  # `admit` refuses it, and names it.
    return Fork(base, *([*takewhile(lambda oid: oid != base, line)][::-1] for line in lines))
