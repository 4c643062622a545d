"""Walks along first parents. It judges nothing."""

from itertools import takewhile
from typing import NamedTuple

from ledgerd.records.codec import Malformed
from ledgerd.rules.state import Objects


def commits_since(objects: Objects, old: str | None, new: str) -> list[str] | None:
    """The first-parent line after `old` up to `new`, oldest first. None if `old` is not on it."""
    line: list[str] = []
    at: str | None = new
    while at != old:
        if at is None:
            return None
        line.append(at)
        try:
            at = next(iter(objects.commit(at).parents), None)
        except Malformed:
            break  # `admit` refuses it, and names it.
    return line[::-1]


def first_commit(objects: Objects, tip: str) -> str:
    while parents := objects.commit(tip).parents:
        tip = parents[0]
    return tip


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
