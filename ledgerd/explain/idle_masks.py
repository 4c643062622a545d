"""For a mask that matched nothing, the path that it may have meant."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice

from ledgerd.base.text import listed
from ledgerd.formats import paths
from ledgerd.formats.judge import Judge
from ledgerd.formats.masked_file import Closed
from ledgerd.formats.nodes import Node, Undecodable, is_index
from ledgerd.records.model import MaskSet, Output
from ledgerd.store.kept import Fetch, NotKept

_IN_FIRST_ROW = "a cell"
_FILES, _NODES, _ROWS, _PATHS = 50, 50_000, 20, 3000


def hints(
    keys: Collection[str], mask_set: MaskSet, outputs: Mapping[str, Output], fetch: Fetch
) -> dict[str, str]:
    """Return the end of a warning, for each of these masks' keys that has one."""
    bare = MaskSet(decode=mask_set.decode, commands=mask_set.commands, decoders=mask_set.decoders)
    known = list(islice(_known(Judge(bare, fetch), outputs), _NODES)) if keys else []
    found = {}
    for key in keys:
        name, path = paths.split_key(key)
        fits = paths.wildcard(name or "*").fullmatch
        own = list(dict.fromkeys(at for names, at in known if any(map(fits, names))))[:_PATHS]
        hint = _hint(path, own, mask_set.masks[key].action)
        if hint:
            found[key] = hint
    return found


def _hint(path: str, known: list[str], action: str) -> str | None:
    matcher = paths.Matcher([re.sub(r"(?<=/)[0-9]+(?=/|$)", "*", path)])
    for each in (each for each in known if each.startswith("/")):
        position = matcher.start([0])
        for segment in each.split("/")[1:]:
            position = position.step(segment.replace("~1", "/").replace("~0", "~"))
        if position.matched:
            hint = "its path is there, and its pattern does not match"
            return hint if action == "pattern" else None
    if f"{_IN_FIRST_ROW}/{_last(path)}" in known:
        return "that name is in the row below the line that was taken for the header"
    known = [each for each in known if each.startswith("/")]
    # The name at its end says more than the way there.
    by_end = [each for each in known if _last(each) == _last(path) != "*"]
    close = get_close_matches(path, by_end, 1, 0) or get_close_matches(path, known, 1, 0.7)
    if close:
        return f"did you mean {close[0]}?"
    inner = [each for each in known if not any(o.startswith(f"{each}/") for o in known[:50])]
    return f"its paths are like {listed(inner[:3])}" if inner else None


def _last(path: str) -> str:
    return path.rpartition("/")[2].lstrip("@").casefold()


def _known(judge: Judge, outputs: Mapping[str, Output]) -> Iterator[tuple[set[str], str]]:
    for name, output in outputs.items():
        with suppress(NotKept):
            pieces = judge.pieces(name, output) if output.has_bytes else iter(())
            for piece in islice(pieces, _FILES):
                names, prefix = {name, piece.name}, paths.pointer(piece.prefix)
                if prefix:
                    yield names, prefix
                if piece.part.is_regular:
                    file = Node("file", "", Closed(piece.file.decoded()))
                    yield from ((names, path) for path in _below(file, prefix))


def _below(node: Node, here: str) -> Iterator[str]:
    with suppress(Undecodable):
        if isinstance(node.children, Closed):
            node = node.children.file.open().tree
        for key, child in node.children:
            if is_index(node, key) and int(key) >= _ROWS:
                return
            path = f"{here}/{'*' if is_index(node, key) else paths.escape(key)}"
            yield path
            yield from _below(child, path)
            if node.kind == "csv" and key == "0":
                cells = (cell.text.strip().casefold() for _, cell in child.children)
                yield from (f"{_IN_FIRST_ROW}/{cell}" for cell in cells)
