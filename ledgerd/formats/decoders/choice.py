"""Chooses a decoder by content.

Magic numbers, JSON and XML leave no doubt. But a log can pass for CSV or YAML, so among the other
kinds of text the reading in which the most masks find a leaf wins.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import NamedTuple

from ledgerd.formats.decoders.text import NotText, Text, TextReading
from ledgerd.formats.nodes import Node, Undecodable, extended
from ledgerd.formats.sets import Budget, DecoderSet
from ledgerd.store.blob import Blob

_CERTAIN = ("json", "xml")
_WITHIN_ARCHIVES = {"checkpoint": "pt", "oci": "oci"}


class Decoded(NamedTuple):
    tree: Node | None
    """None for bytes that have no leaves but their ranges."""
    blob: Blob
    """With any compression removed."""
    name: str
    """Such as 'xz+ini', with anything surprising in brackets."""


@dataclass(frozen=True)
class DecodeRequest:
    decoders: DecoderSet
    budget: Budget
    choice: str
    sidecars: Mapping[str, Blob]
    rank: Callable[[TextReading], tuple[int, ...]]
    """The first reading with the highest rank is taken."""
    prefers_bytes: Callable[[TextReading], bool]
    ahead: Sequence[Sequence[str]] = ()
    """What is left of each mask's path."""
    is_for_digest: bool = False
    format: str = ""
    """The one that was chosen, for a module that reads several."""


def decode(blob: Blob, request: DecodeRequest) -> Decoded:
    """Decompress the file and decode it. Raise Undecodable if it does not fit its decoder."""
    if request.choice == "bytes":
        return Decoded(None, blob, 'bytes (it has decode = "bytes")')
    blob, layers = resolve_name(request.decoders.compression)(blob, request.budget)
    tree: Node | None
    name = _binary_format(blob, request)
    if name:
        decoder = resolve_name(request.decoders.binary[name].decode)
        tree = decoder(blob, replace(request, format=name))
        name = _WITHIN_ARCHIVES.get(tree.base, name) if tree else name
    else:
        tree, name = _textual(blob, request)
    return Decoded(tree, blob, "+".join([*layers, name]))


def _binary_format(blob: Blob, request: DecodeRequest) -> str | None:
    head, choice = blob.read(0, 512), request.choice
    wants_bytes = any(rest[:1] == ["bytes"] for rest in request.ahead)
    for name, one in request.decoders.binary.items():
        may_guess = choice == "auto" and not (wants_bytes and one.yields_to_bytes)
        has_magic = may_guess and head.startswith(one.magic, one.magic_at)
        if choice == name or (has_magic and re.match(one.test.encode(), head, re.S)):
            return name
    return None


def _textual(blob: Blob, request: DecodeRequest) -> tuple[Node | None, str]:
    try:
        text = resolve_name(request.decoders.encoding)(blob, request.budget)
    except NotText as error:
        return None, f"bytes ({error})"
    text = replace(text, is_for_digest=request.is_for_digest)
    failures: list[str] = []
    found = dict(_readings(text, request, failures))
    if not found:
        raise Undecodable(failures[0] if failures else f"there is no decoder {request.choice!r}")
    ranks = {label: request.rank(reading) for label, reading in found.items() if len(found) > 1}
    name, number = max(found, key=lambda label: ranks.get(label, ()))
    reading = found[name, number]
    if name not in _CERTAIN and request.choice == "auto" and request.prefers_bytes(reading):
        return None, "bytes"
    notes = [*(leaf.text for _, leaf in text.layout), text.note, reading.note]
    notes += failures[:1] if name == "text" else []
    if request.decoders.number > 1 and request.choice == "auto":
        notes += _doubt(name, ranks)
    remarks = "; ".join(filter(None, notes))
    return extended(reading.tree, text.layout), f"{name} ({remarks})" if remarks else name


def _doubt(chosen: str, ranks: dict[tuple[str, int], tuple[int, ...]]) -> list[str]:
    """Return a note if the masks find leaves in two formats alike, and neither is convincing."""
    best = max(ranks.values(), default=(0,))
    rivals = [name for (name, _), rank in ranks.items() if rank == best and name != chosen]
    is_open = rivals and best[0] and not best[-1]
    return [f'it could be {rivals[0]} too: say which, with decode = "{chosen}"'] if is_open else []


def _readings(
    text: Text, request: DecodeRequest, failures: list[str]
) -> Iterator[tuple[tuple[str, int], TextReading]]:
    choice = request.choice
    for name, read in request.decoders.textual.items():
        if choice not in ("auto", name) and (choice, name) != ("tsv", "csv"):
            continue
        try:
            readings: list[TextReading] = resolve_name(read)(text, choice)
        except Undecodable as error:
            failures.append(str(error))
            continue
        yield from (((name, number), reading) for number, reading in enumerate(readings))
        if readings and (name in _CERTAIN or readings[0].is_certain):
            return
