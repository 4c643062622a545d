"""The files of an output under its masks, each decoded as far as the masks need."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, takewhile
from pkgutil import resolve_name
from typing import NamedTuple

from ledgerd.formats import blocks, masking
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.decoders.text import TextReading
from ledgerd.formats.masking import Masker, Masks, MaskTally
from ledgerd.formats.nodes import (
    Child,
    Long,
    Node,
    PackedFile,
    Stream,
    TooMuch,
    TooSlow,
    Undecodable,
)
from ledgerd.formats.parts import OutputPart, parts_of
from ledgerd.formats.paths import Position, Span
from ledgerd.formats.sets import Budget
from ledgerd.records.model import MaskSet, Output
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Fetch

_TRIED_ROWS, _TRIED_LEAVES = 1000, 100_000
_UNNAMED = re.compile(r"[0-9*]*")


class Opened(NamedTuple):
    tree: Node
    decoder: str
    blob: Blob | None = None
    """Set where the tree is one hash: the bytes, and the spans of them that are hidden."""
    hidden: tuple[Span, ...] = ()


@dataclass(frozen=True)
class MaskedFile:
    blob: Callable[[], Blob]
    masks: Masks
    position: Position
    choice: str | None = None
    sidecars: Mapping[str, Callable[[], Blob]] = field(default_factory=dict)
    budget: Budget | None = None
    depth: int = 0

    @property
    def is_judged(self) -> bool:
        """Whether its leaves decide, and not its bytes."""
        return self.position.is_alive or self.choice is not None

    def has_action(self, action: str) -> bool:
        """Return whether a mask of this kind may reach anything in the file."""
        return any(self.masks.specs[number].action == action for number, _ in self.position.ahead)

    def decoded(self) -> "MaskedFile":
        """Return the file, to be judged by its leaves even if no mask asks for that."""
        return replace(self, choice=self.choice or "auto")

    def open(self, tally: MaskTally | None = None) -> Opened:
        """Decode and mask it. With a `tally` the tree is fit for a digest.

        Without one, packed files stay `Closed`. Raise Undecodable, as the tree's streams also may
        when they are read.
        """
        decoders = self.masks.decoders
        if self.depth > decoders.limits.LAYERS:
            raise TooMuch(f"it has archives over {decoders.limits.LAYERS} deep")
        blob, counts = self.blob(), tally or MaskTally()
        budget = self.budget or Budget(blob.size, decoders.limits)
        request = DecodeRequest(
            decoders.for_comparison() if tally is None and self._masks_items_alike() else decoders,
            budget,
            self.choice or "auto",
            {suffix: sidecar() for suffix, sidecar in self.sidecars.items()},
            self._rank,
            self._prefers_bytes,
            [rest for _, rest in self.position.ahead],
            tally is not None,
        )
        tree, blob, name = resolve_name(decoders.chooser)(blob, request)
        if tree is None:
            spans = masking.hidden_spans(blob, self.masks, self.position, counts)
            name = name.partition(" (")[0] if spans else name
            return Opened(masking.masked_bytes(blob, spans, counts), name, blob, tuple(spans))
        return Opened(self.masked(tree, budget, tally), name)

    def masked(self, tree: Node, budget: Budget, tally: MaskTally | None = None) -> Node:
        unpack = partial(self._member, budget, tally)
        in_blocks = None if tally is None else blocks.masked_rows
        masker = Masker(self.masks, tally or MaskTally(), unpack, in_blocks, tree.base == "csv")
        return masker.prune(tree, self.position) or Node("hidden")

    def unmasked(self) -> "MaskedFile":
        masks = Masks([], self.masks.decoders)
        return replace(self, masks=masks, position=masks.start(""))

    def _member(
        self, budget: Budget, tally: MaskTally | None, packed: PackedFile, position: Position
    ) -> Node:
        choice = packed.choice or ("auto" if self.choice else self.choice)
        inner = MaskedFile(packed.blob, self.masks, position, choice, {}, budget, self.depth + 1)
        if tally is None:
            return Node("file", "", Closed(inner))
        blob = packed.blob()
        if inner.is_judged:
            try:
                return replace(inner, blob=lambda: blob).open(tally).tree
            except TooMuch:
                raise
            except Undecodable as error:
                tally.decoders.add(f"a member as bytes ({error})")
        return masking.masked_bytes(blob, [], tally)

    def _masks_items_alike(self) -> bool:
        """Return whether all items stay folded, since a folded one never equals one unfolded."""
        segments = {segment for _, rest in self.position.ahead for segment in rest} - {"*", "**"}
        return not (self.has_action("unordered") or any(map(_UNNAMED.fullmatch, segments)))

    def _prefers_bytes(self, reading: TextReading) -> bool:
        return bool(masking.byte_masks_at(self.masks, self.position)) and not self._hits(reading)

    def _hits(self, reading: TextReading) -> set[int]:
        """Return the numbers of the masks that find something in the first rows."""
        if not self.position.is_alive:
            return set()
        tree, tally = reading.tree, MaskTally()
        masker = Masker(self.masks, tally, lambda *_: tree, None, tree.base == "csv")
        if isinstance(tree.children, Stream) and not isinstance(tree.children, Long):
            rows = takewhile(lambda _: tally.leaves < _TRIED_LEAVES, tree.children)
            tree = tree._replace(children=Stream(lambda: islice(rows, _TRIED_ROWS)))
        try:
            kept = masker.prune(tree, self.position)
            _read_through(kept.children if kept else ())
        except TooSlow:
            raise
        except Undecodable:
            return set()
        return set(+tally.hits)

    def _rank(self, reading: TextReading) -> tuple[int, ...]:
        # A path such as `/*` or `/*/1` fits any text, so it cannot speak for a doubtful reading.
        ahead = self.position.ahead
        named = {number for number, rest in ahead if not _UNNAMED.fullmatch("".join(rest))}
        every = {number for number, _ in ahead}
        is_chosen = self.choice not in (None, "auto")
        speaking = every if reading.is_convincing or is_chosen else named
        hits = speaking and speaking & self._hits(reading)
        has_pattern = any(self.masks.specs[number].action == "pattern" for number in every - named)
        return len(hits), has_pattern and reading.tree.kind == "text", reading.is_convincing


def _read_through(children: Iterable[Child]) -> None:
    for _, child in children:
        if isinstance(child.children, Long):
            _read_through(child.children)


class Closed(PackedFile):
    """A packed file in a masked tree, which a comparison opens if its bytes differ."""

    def __init__(self, file: MaskedFile) -> None:
        super().__init__(file.blob)
        self.file = file


class Piece(NamedTuple):
    """A part of an output under the masks, which know it as `name`, with `prefix` before it."""

    name: str
    prefix: tuple[str, ...]
    part: OutputPart
    file: MaskedFile


def pieces_of(
    name: str, output: Output, mask_set: MaskSet, masks: Masks, fetch: Fetch
) -> Iterator[Piece]:
    """Yield each part of the output, with the masks that apply to it."""
    printed = printed_index(output, fetch) if name in mask_set.commands else None
    for part in parts_of(output, fetch):
        path = part.member.path
        prefix = tuple(path.split("/")) if output.type == "folder" else ()
        known_as = path if output.type == "files" else name
        position = masks.start(name, known_as)
        for segment in prefix:
            position = position.step(segment)
        sidecars = {suffix: partial(fetch, digest) for suffix, digest in part.sidecars.items()}
        blob = partial(fetch, part.member.sha256)
        file = MaskedFile(blob, masks, position, mask_set.decode.get(name), sidecars)
        if printed is not None:
            blob = partial(_printed, printed.get(part.raw, {}), fetch)
            file = replace(file, blob=blob, choice="json", sidecars={})
        yield Piece(known_as, prefix, part, file)


def printed_index(output: Output, fetch: Fetch) -> dict[str, dict[str, str]]:
    """Return, by each file's raw digest, the hash of the `json` that was printed, or an `error`."""
    index: dict[str, dict[str, str]] = json.loads(fetch(output.decoded or "unknown").read())
    return index


def _printed(entry: Mapping[str, str], fetch: Fetch) -> Blob:
    """Return what the user's `decode` command printed for a file. It is never run from here."""
    if "error" in entry:
        raise Undecodable(entry["error"])
    return fetch(entry.get("json", "unknown"))
