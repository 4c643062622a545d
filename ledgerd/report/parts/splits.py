"""Says where outcomes split."""

from collections.abc import Iterator

from ledgerd.base.text import clip, count, listed, short
from ledgerd.queries.splits import Split
from ledgerd.report.lines import Line, yellow
from ledgerd.report.reply import Json

# Three names for where a run was made. The first that splits is the one that people use.
_PLACES = ("signer", "node", "host")


class SplitJson(Json):
    factor: str
    agreeing: dict[str, int]
    differing: dict[str, int]


def split_texts(found: list[Split]) -> Iterator[str]:
    places = [split for name in _PLACES for split in found if split.factor == name]
    for split in places[:1]:
        noun, names = "node" if split.factor == "node" else "host", sorted(split.differing)
        who = f"{noun} {names[0]} differs" if len(names) == 1 else f"{noun}s {listed(names)} differ"
        yield f"only {who}; the runs of {listed(sorted(split.agreeing))} agree"
    for split in found:
        if split.factor not in _PLACES:
            sides = (_values(split, side) for side in (split.differing, split.agreeing))
            yield f"outcomes split by {split.factor}: {' against '.join(sides)}"


def split_lines(found: list[Split]) -> Iterator[Line]:
    yield from (yellow(text) for text in split_texts(found))
    for split in found[:1]:
        if (fewest := min(sum(split.differing.values()), sum(split.agreeing.values()))) < 3:
            yield f"  with {count(fewest, 'run')} on one side, that may be chance: make more there"


def _values(split: Split, side: dict[str, int]) -> str:
    is_hash = split.factor == "executable" or split.factor.startswith("tool ")
    return listed([short(value) if is_hash else clip(value, 80) for value in sorted(side)], 3)
