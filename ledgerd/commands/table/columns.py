"""The table with a column for each parameter and output, and its means over a sweep."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import clip, count, short
from ledgerd.commands.table.entries import is_exact
from ledgerd.commands.table.leaf_columns import LeafColumns
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.subjects import ONCE
from ledgerd.queries.survey import Item, Survey, items_of
from ledgerd.records import ids
from ledgerd.records.model import Input, Output, Run, as_list
from ledgerd.render import toolchain
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import State

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class SpreadInfo(Struct):
    mean: float
    sd: float | None
    """Of the sample. One value has none."""
    min: float
    max: float


class LineInfo(Struct):
    procedure: str
    dimensions: dict[str, str]
    outputs: dict[str, str | SpreadInfo]
    rows: list[str]
    """The certified rows that its outputs are from."""
    subjects: int
    standing: str
    exact: bool
    within_tolerance: bool
    elsewhere: list[str]
    """What had changed, wherever one of its subjects ended otherwise under another toolchain."""
    runs: list[str] = []
    """The runs that were not repeated, and that its other outputs are from."""
    stretches: list[str] = []


class ColumnsInfo(Struct, dict=True):
    root: str
    tip: str
    at: str
    dimensions: list[str]
    outputs: list[str]
    over: list[str]
    lines: list[LineInfo]
    is_picked: bool = False
    """Its outputs are those that --column names."""

    @cached_property
    def has_elsewhere(self) -> bool:
        return any(line.elsewhere for line in self.lines)


class _Value(NamedTuple):
    text: str
    digest: str = ""
    """It tells apart two files with one name, or two versions with one first line."""
    is_param: bool = False


class SubjectValues(NamedTuple):
    """What sets one subject apart from the others of its procedure."""

    item: Item
    values: dict[str, _Value]


def columns_info(
    found: Survey, over: Sequence[str], picked: LeafColumns | None = None
) -> ColumnsInfo:
    """Return the table, with means over the columns `over`. Raises Problem for a bad one."""
    by_procedure = defaultdict(list)
    for case in subject_values(found):
        by_procedure[case.item.record.procedure].append(case)
    pairs = [pair for name, cases in by_procedure.items() for pair in lines_of(name, cases)]
    for line, item in pairs:
        line.stretches = [*map(str, found.chains.get(item.dossier.subject, ()))]
        if picked and line.outputs:
            line.outputs = {**picked.of(item.judged(item.runs[0]))}
    lines = [line for line, _ in pairs]
    if picked:
        picked.require_found({name for line in lines for name in line.outputs})
        meant = {line.procedure for line in lines if line.outputs}
        lines = [line for line in lines if line.procedure in meant]
    known = {name for line in lines for name in line.dimensions}
    unknown = [name for name in over if name not in known]
    if unknown:
        hint = did_you_mean(unknown[0], known, "columns")
        raise Problem(f"--over {unknown[0]!r} is not a column; {hint}")
    if over:
        lines = _gathered([one for one in lines if one.dimensions.keys() & {*over}], over)
    dimensions = list(dict.fromkeys(name for line in lines for name in line.dimensions))
    outputs = list(dict.fromkeys(name for line in lines for name in line.outputs))
    at = found.state.commit
    return ColumnsInfo(
        found.root, found.tip, at, dimensions, outputs, list(over), lines, bool(picked)
    )


def lines_of(procedure: str, cases: list[SubjectValues]) -> list[tuple[LineInfo, Item]]:
    """Return a line for each case, with the procedure's own parameters and whatever varies."""
    cases, seen = _with_toolchains(cases), defaultdict(list)
    for name, value in (pair for case in cases for pair in case.values.items()):
        seen[name].append(value)
    own = {n for item, values in cases for n in item.record.definition.params if n in values}
    shown = [n for n, values in seen.items() if n in own or len({*values}) > 1]
    shown.sort(key=lambda name: not seen[name][0].is_param)
    unclear = {n for n in shown if len({*seen[n]}) > len({value.text for value in seen[n]})}
    lines = []
    for item, values in cases:
        texts = {n: f"{v.text} {v.digest}" if n in unclear else v.text for n, v in values.items()}
        is_certified = item.standing == Standing.CERTIFIED
        outputs = item.judged(item.runs[0]).outputs if is_certified or item.standing == ONCE else {}
        said: dict[str, str | SpreadInfo] = {n: output_text(out) for n, out in outputs.items()}
        dimensions = {name: texts[name] for name in shown if name in texts}
        line = LineInfo(
            procedure=procedure,
            dimensions=dimensions,
            outputs=said,
            rows=[item.id] if is_certified else [],
            subjects=1,
            standing=item.standing,
            exact=is_exact(item),
            within_tolerance=bool(item.record.mask_set.tolerances),
            elsewhere=[one.change_text for one in _elsewhere(item)],
            runs=item.runs if item.standing == ONCE else [],
        )
        lines.append((line, item))
    return sorted(lines, key=lambda pair: [_order(pair[0].dimensions.get(n, "")) for n in shown])


def _elsewhere(item: Item) -> list[toolchain.ElsewhereInfo]:
    return toolchain.elsewhere_infos(item.status) if item.status else []


def _with_toolchains(cases: list[SubjectValues]) -> list[SubjectValues]:
    """Add the names that tell two rows of one subject apart, so that no mean mixes those rows."""
    telling = (one.changed[0].name for item, _ in cases for one in _elsewhere(item) if one.row)
    names, found = dict.fromkeys(telling), []
    for item, values in cases:
        used = toolchain.of_claim(item.status) if names and item.status else {}
        more = {
            toolchain.name_text(name): _Value(toolchain.value_text(value), _digest([value]))
            for name in names
            if (value := used.get(name))
        }
        found.append(SubjectValues(item, values | more))
    return found


def output_text(out: Output, is_masked: bool = True) -> str:
    """Return an output's value, or else the start of its digest, or of its bytes' hash."""
    if out.type == "absent":
        return "absent"
    return out.value or f"#{short(out.digest if is_masked else out.raw)}"


def _order(text: str) -> tuple[float, list[str]]:
    """Return a key that sorts numbers by their values, and 1.9 before 1.10 in other text."""
    parts = [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", text)]
    return (float(text) if NUMBER.fullmatch(text) else math.inf), parts


def _gathered(lines: list[LineInfo], over: Sequence[str]) -> list[LineInfo]:
    groups = defaultdict(list)
    for line in lines:
        kept = tuple(pair for pair in line.dimensions.items() if pair[0] not in over)
        groups[line.procedure, kept].append(line)
    found = []
    for (procedure, kept), group in groups.items():
        # One seed must not count twice because some input of its own has changed.
        if len({tuple(map(one.dimensions.get, over)) for one in group}) < len(group):
            raise Problem(
                f"{procedure} has two subjects with the same {', '.join(over)}, and no column "
                "tells them apart. Withdraw the row that is out of date, or add --route."
            )
        good = [one for one in group if one.rows or one.runs]
        names = dict.fromkeys(name for one in good for name in one.outputs)
        outputs = {
            n: _summed_up([str(one.outputs.get(n, "absent")) for one in good]) for n in names
        }
        rows, runs = [k for one in good for k in one.rows], [k for one in good for k in one.runs]
        lacking = {"not certified": len(group) - len(good), "not repeated": len(runs)}
        standing = ", ".join(f"{n} {word}" for word, n in lacking.items() if n) or "certified"
        line = LineInfo(
            procedure=procedure,
            dimensions=dict(kept),
            outputs=outputs,
            rows=rows,
            subjects=len(group),
            standing=standing,
            exact=all(one.exact for one in group),
            within_tolerance=any(one.within_tolerance for one in group),
            elsewhere=list(dict.fromkeys(text for one in group for text in one.elsewhere)),
            runs=runs,
            stretches=[text for one in group for text in one.stretches],
        )
        found.append(line)
    return found


def _summed_up(texts: list[str]) -> str | SpreadInfo:
    values = [float(text) for text in texts if NUMBER.fullmatch(text)]
    if len(values) == len(texts) and all(abs(value) < 1e150 for value in values):
        spread = statistics.stdev(values) if values[1:] else None
        return SpreadInfo(statistics.mean(values), spread, min(values), max(values))
    return texts[0] if len({*texts}) == 1 else count(len({*texts}), "value")


def subject_values(found: Survey) -> list[SubjectValues]:
    """Return each subject, oldest first, once for each build that gave it the very same bytes.

    It comes once more for each toolchain under which it has another row.
    """
    live = [item for item in found.items if item.standing != Standing.WITHDRAWN]
    ranked = sorted(live, key=lambda item: item.standing == Standing.CERTIFIED)
    leading, reader = {item.dossier.subject: item for item in ranked}, _ValueReader(found.state)
    chosen = {k for item in leading.values() for k in (item.id, *(e.row for e in _elsewhere(item)))}
    return [
        SubjectValues(item, values)
        for item in live
        if item.id in chosen
        for values in reader.values_of(item, (item.record.procedure,))
    ]


class _ValueReader:
    """Reads a subject's values, with those of the earlier steps that made its inputs."""

    def __init__(self, state: State) -> None:
        self._state = state

    @cached_property
    def _makers(self) -> dict[str, list[Item]]:
        """By the hash of each output, and by the ID of each run."""
        found = defaultdict(list)
        every = (item for dossier in self._state.dossiers() for item in items_of(dossier))
        for item in sorted(every, key=lambda one: one.record.at):
            keys = item.status.member_of if isinstance(item.status, RowStatus) else {}
            hashes = {out.raw for key in keys for out in item.dossier.runs[key].outputs.values()}
            for key in (*keys, *hashes):
                found[key].append(item)
        return found

    def values_of(self, item: Item, chain: tuple[str, ...]) -> Iterator[dict[str, _Value]]:
        run = item.dossier.runs[item.runs[0]]
        subject, own, upstream = run.definition, {}, []
        given = {one.name: one for one in subject.inputs if one.name in run.sources}
        for name, value in subject.params.items():
            inputs = [given[text] for text in as_list(value) if text in given]
            makers = self._makers_of(run, inputs[0], chain) if len(inputs) == 1 else []
            if makers:
                upstream.append([one for maker in makers for one in self._inherited(maker, chain)])
            else:
                texts = [run.sources[one.name] for one in inputs] or as_list(value)
                texts = [text[:13] if text.startswith("@") and inputs else text for text in texts]
                is_sweep = len(inputs) > 1 and all(text.startswith("@") for text in texts)
                texts = [count(len(inputs), "output")] if is_sweep else texts
                own[name] = _Value(",".join(texts), _digest([one.sha256 for one in inputs]), True)
        rest = {one.name: _Value(one.sha256[:8]) for one in subject.inputs if one.name not in given}
        for name, text in (*subject.versions.items(), *subject.packages.items()):
            rest[name] = _Value(clip(text.partition("\n")[0], 60), _digest([text]))
        bare = structs.replace(subject, params={}, inputs=[], stdin="", versions={}, packages={})
        rest["definition"] = _Value(ids.subject_id(bare)[:8])
        for chosen in product(*(_fitting(options, own) for options in upstream)):
            yield own | {k: v for one in (*chosen, rest) for k, v in one.items() if k not in own}

    def _makers_of(self, run: Run, item: Input, chain: tuple[str, ...]) -> list[Item]:
        origin = run.sources[item.name]
        if not origin.startswith("@"):
            return []
        named = self._makers.get(origin[1:].partition(":")[0], [])
        alike = [*named, *self._makers.get(item.sha256, [])]
        alike = [one for one in alike if one.record.procedure == alike[0].record.procedure]
        unseen = (one for one in alike if one.record.procedure not in chain)
        return sorted(unseen, key=lambda one: one.record.at)

    def _inherited(self, maker: Item, chain: tuple[str, ...]) -> Iterator[dict[str, _Value]]:
        name = maker.record.procedure
        for values in self.values_of(maker, (*chain, name)):
            yield {key if one.is_param else f"{name}: {key}": one for key, one in values.items()}


def _fitting(options: list[dict[str, _Value]], own: dict[str, _Value]) -> list[dict[str, _Value]]:
    """Return the newest for each set of parameters: only those that share `own`, if any do."""
    distinct = {repr([(k, v) for k, v in one.items() if v.is_param]): one for one in options}
    every = list(distinct.values())
    return [one for one in every if all(own.get(k, v) == v for k, v in one.items())] or every


def _digest(texts: list[str]) -> str:
    is_hash = len(texts) == 1 and len(texts[0]) == 64
    return (texts[0] if is_hash else ids.sha256(repr(texts).encode()))[:8]
