"""`--column NAME=OUTPUT:/path`: one value of each subject, read from the kept bytes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import clip, listed
from ledgerd.explain.changes import exact_number
from ledgerd.formats import masking, paths
from ledgerd.formats.judge import Judge
from ledgerd.formats.masking import MaskTally
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.parts import TREES
from ledgerd.formats.select import select
from ledgerd.queries.contrast import with_decoders
from ledgerd.records.model import Run
from ledgerd.render.runs import call_of
from ledgerd.store.kept import Kept, NotKept

_LONGEST, _MOST_SEARCHED = 200, 2000


class LeafColumn(NamedTuple):
    name: str
    output: str
    path: str


class LeafColumns:
    def __init__(self, texts: Sequence[str], kept: Kept) -> None:
        """Raise Problem for a text of another form."""
        self._kept, self.columns = kept, list[LeafColumn]()
        self._with_output: dict[str, Run] = {}
        for text in texts:
            name, _, key = text.partition("=")
            output, path = paths.split_key(key) if ":/" in key else (key, "")
            if not (name and output) or any(name == one.name for one in self.columns):
                example = "acc=files:/metrics.json/accuracy, or acc=OUTPUT for a signal"
                raise Problem(f"--column {text!r}: give each a name of its own, as in {example}")
            self.columns.append(LeafColumn(name, output, path))

    def of(self, run: Run) -> dict[str, str]:
        """Return the value of each column whose output the run has. Raise Problem for a fault."""
        self._with_output |= dict.fromkeys(run.outputs, run)
        values = ((one, self._value(run, one)) for one in self.columns if one.output in run.outputs)
        return {one.name: value for one, value in values if value is not None}

    def require_found(self, names: set[str]) -> None:
        """Raise Problem for a column that no line has."""
        for one in (one for one in self.columns if one.name not in names):
            run = self._with_output.get(one.output)
            if run:
                known: list[str] = []
                with suppress(Undecodable, NotKept):
                    every = self._leaves(run, one._replace(path=""))
                    known += (at for at, _ in islice(every, _MOST_SEARCHED))
                hint = did_you_mean(one.path, known, "leaves")
                cause = f"output {one.output!r} has no leaf {one.path} that no mask hides; {hint}"
            else:
                hint = did_you_mean(one.output, self._with_output, "outputs")
                cause = f"no certified or lone run has an output {one.output!r}; {hint}"
            raise Problem(f"--column {one.name}: {cause}")

    def _value(self, run: Run, column: LeafColumn) -> str | None:
        output, where = run.outputs[column.output], f"--column {column.name}: in {call_of(run)}"
        if output.value and not column.path:
            return output.value
        try:
            found = list(islice(self._leaves(run, column), 3)) if output.has_bytes else []
        except NotKept:
            cure = "Share the kept bytes with `ledgerd store`, or run it once on this host"
            raise Problem(f"{where}, the output's bytes are not kept here. {cure}.") from None
        except Undecodable as error:
            raise Problem(f"{where}, the output has no leaves: {error}") from error
        if len(found) > 1:
            raise Problem(f"{where}, it is not one leaf: {listed([at for at, _ in found])}")
        if not found:
            return None
        text = found[0][1].strip()
        # A decimal comma would keep the value out of a mean.
        return clip(text if exact_number(text) is None else text.replace(",", "."), _LONGEST)

    def _leaves(self, run: Run, column: LeafColumn) -> Iterator[tuple[str, str]]:
        judge, output = (
            Judge(with_decoders(run.mask_set), self._kept.fetch),
            run.outputs[column.output],
        )
        wanted = column.path.split("/")[1:]
        with judge.masks.watch.watching():
            for piece in judge.pieces(column.output, output):
                names = piece.part.member.path.split("/") if output.type in TREES else []
                pairs = zip(wanted, names, strict=False)
                is_on_the_way = all(paths.wildcard(want).fullmatch(name) for want, name in pairs)
                if is_on_the_way and piece.part.is_regular and not judge.hides(piece):
                    tree = piece.file.decoded().open(MaskTally()).tree
                    inner = "".join(f"/{one}" for one in wanted[len(names) :])
                    for at, leaf in select(tree, inner or "/**"):
                        yield paths.pointer(names) + at, masking.shown_text(leaf)
