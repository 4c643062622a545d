"""`diff`: two runs, rows or files, or a run and its input, leaf by leaf."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import click
from msgspec import Struct, structs

from ledgerd.actions.typed import MaskOptions
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed
from ledgerd.commands import options
from ledgerd.commands.diff import pairing
from ledgerd.explain import against, idle_masks, outcome
from ledgerd.explain.causes import Cause
from ledgerd.explain.comparison import NOT_KEPT, compare, is_raw_equal, judges
from ledgerd.explain.difference import said
from ledgerd.explain.groups import Group
from ledgerd.explain.parting import Parting, parting
from ledgerd.explain.relabel import relabel
from ledgerd.explain.suggestions import doubt_about
from ledgerd.explain.walk import MOST, Walker
from ledgerd.formats.judge import Judge
from ledgerd.formats.sets import SETS, DecoderSet, named_by
from ledgerd.project import config, config_outputs
from ledgerd.project.procedure import ConfigTable, Procedure, Relabel
from ledgerd.queries.contrast import grouped, readable, unsettled
from ledgerd.queries.operands import Operand, Operands
from ledgerd.records.ids import masks_id, without_reference
from ledgerd.records.model import MaskSet, OutputSpec, Run
from ledgerd.render import differences, paste
from ledgerd.render.lines import Line, green, paragraph, red, yellow
from ledgerd.render.result import Result, exit_code
from ledgerd.store.kept import NotKept

# Any name may stand before a typed path, since a glob's files have names of their own.
_ANY_OUTPUT = {"*": OutputSpec(globs=["*"])}
_FORMATS = SETS[-1].choices
_MOST_NAMES = 12


class AgainstInfo(Struct):
    holds: bool
    broken: list[str]


class PointInfo(Struct):
    item: str
    leaves: int
    absolute: float


class PartingInfo(Struct):
    output: str
    first: str
    growth: list[PointInfo]


class DiffResult(Result):
    identical: bool | None
    """None when the bytes that would tell are not here."""
    same_bytes: bool
    exact: bool
    first: str | None
    groups: list[differences.GroupInfo]
    truncated: bool
    relabelling: dict[str, str] | None
    against: AgainstInfo | None
    notes: list[str]
    parting: PartingInfo | None


class _Pair(NamedTuple):
    """Two decoded sides, and what they are judged under."""

    a: Operand
    b: Operand
    mask_set: MaskSet
    procedure: Procedure | None
    operands: Operands


@options.words("operands", "(A B | RUN --input)")
@options.flag("--input", "Compare a run's output with its input.", to="to_input")
@options.value("--from NAME", "Which input, where there are several.", to="input_name")
@options.value("--output NAME", "Only this output, or the one that a file stands for.")
@options.value("--procedure NAME", "Use its masks as they are today. Default: A's.")
@options.mask_options
@options.flag("--no-masks", "Show what the declared masks hide, too.")
@options.value("--decode FORMAT", ", ".join(_FORMATS), click.Choice(_FORMATS))
@options.flag("--relabel", "Look for one renaming of IDs that makes them equal.")
@options.repeated("--id PATH", "For --relabel: these leaves are IDs.", to="ids")
def command(
    operands: tuple[str, ...],
    to_input: bool,
    input_name: str | None,
    output: str | None,
    procedure: str | None,
    no_masks: bool,
    decode: str | None,
    relabel: bool,
    ids: tuple[str, ...],
    **masks: Any,
) -> DiffResult:
    """Say where and why two runs, rows, files or folders differ.

    A and B are paths, IDs, or ID:OUTPUT. Paths need no ledger. Exits 1 if they differ.

    Example: ledgerd diff dist-1/app.whl dist-2/app.whl
    """
    if len(operands) != (1 if to_input else 2):
        raise click.UsageError("name two runs, rows or files, or one run and --input.")
    if input_name and not to_input:
        raise click.UsageError("--from goes with --input.")
    reader, typed = Operands(options.ledger()), MaskOptions(**masks)
    declared = options.project().procedure(procedure) if procedure else None
    sides = reader.read_all(operands)
    run = next((side.run for side in sides if side.run), None)
    decoders, base = _decoder_set(run, declared), run.mask_set if run else MaskSet()
    if declared:
        declared = declared.read_with(decoders)
        base = declared.judging.mask_set
    if to_input:
        sides = pairing.with_input(reader, sides[0], base, input_name, output)
        a, b = pairing.named_alike(sides, declared, output)
    else:
        a, b = pairing.shaped_alike(reader, *pairing.named_alike(sides, declared, output))
    given = typed.masks, typed.patterns, typed.unordered
    added, _ = config_outputs.typed_masks(*given, _ANY_OUTPUT, decoders)
    wanted = structs.replace(base, masks={}, reference={}) if no_masks else base
    wanted = _with_decode(structs.replace(wanted, masks=wanted.masks | added), a, b, decode)
    mask_set = _completed(wanted, base, typed, decoders, decode)
    a, b = (_decoded(reader, side, mask_set, declared) for side in (a, b))
    id_paths = _id_paths(ids, declared, run) if relabel or ids else None
    with reader.ledger.progress.working("comparing"):
        pair = _Pair(a, b, mask_set, declared, reader)
        return _diff(pair, decoders, list(added), id_paths, to_input)


def _decoder_set(run: Run | None, procedure: Procedure | None) -> DecoderSet:
    """Return the set that the masks have in the ledger, or else would get there."""
    if not (run and run.mask_set.decoders):
        return SETS[-1]
    if procedure and (
        procedure.judging.names_its_set or procedure.judging.masks != run.mask_set.masks
    ):
        return SETS[-1]
    return named_by(run.mask_set.decoders)


def _with_decode(mask_set: MaskSet, a: Operand, b: Operand, decode: str | None) -> MaskSet:
    """Return the masks with the format of --decode. Without it, a path is compared by leaves."""
    chosen = mask_set.decode
    if not (a.run and b.run):
        chosen = dict.fromkeys(a.outputs, "auto") | chosen
    if not decode:
        return structs.replace(mask_set, decode=chosen)
    return structs.replace(mask_set, decode=chosen | dict.fromkeys(a.outputs, decode), commands={})


def _completed(
    wanted: MaskSet, base: MaskSet, typed: MaskOptions, decoders: DecoderSet, decode: str | None
) -> MaskSet:
    """Return the wanted masks with any typed tolerance, and with a decoder set that reads them."""
    near, _ = config_outputs.typed_tolerance(typed.rtol, typed.atol, wanted.masks)
    wanted = structs.replace(wanted, masks=wanted.masks | near)
    if wanted != base:  # The reference was judged under other masks, so the first side is it.
        wanted = without_reference(wanted)
    is_newer = near or (decode and decode not in decoders.choices)
    versions = SETS[-1].versions if is_newer else base.decoders or decoders.versions
    return structs.replace(wanted, decoders=versions) if wanted.decodes else wanted


def _decoded(
    operands: Operands, side: Operand, mask_set: MaskSet, procedure: Procedure | None
) -> Operand:
    """Return the side after its `decode` commands, which run only from the user's procedure."""
    outputs = dict(side.outputs)
    if side.run and not side.is_part:
        outputs = readable(side.run, mask_set)
    if procedure:
        fresh = {n: out for n, out in outputs.items() if side.is_part or not out.decoded}
        with suppress(NotKept):
            outputs |= outcome.with_decoded(
                fresh,
                mask_set,
                None,
                procedure.root,
                operands.fetch,
                keep=lambda _, d: operands.keep(d),
            )
    elif any(not outputs[name].decoded for name in mask_set.commands.keys() & outputs.keys()):
        raise Problem(
            "these masks have a decode command, and a command from the ledger is never run. "
            "Add --procedure NAME to run your own, or --decode auto to do without."
        )
    return side.having(outputs)


def _id_paths(typed: Sequence[str], procedure: Procedure | None, run: Run | None) -> Relabel:
    """Return which leaves are IDs, by --id or by the procedure. Raises Problem if none are."""
    if typed:
        table = ConfigTable({"ids": list(typed)}, "the command line", ["--id"])
        return config_outputs.read_relabel(table, _ANY_OUTPUT)
    project = options.project()
    if run and not procedure and config.locate(project.config):
        procedure = project.procedure(run.procedure)
    if not (procedure and procedure.relabel.ids):
        raise Problem(
            "--relabel needs the paths of the IDs. Give --id PATH, or give a --procedure "
            'that has relabel = { ids = ["/units/*/id"] }.'
        )
    return procedure.relabel


def _diff(
    pair: _Pair, decoders: DecoderSet, typed: list[str], id_paths: Relabel | None, to_input: bool
) -> DiffResult:
    """Compare the sides. `typed` are the keys of the command line's masks."""
    a, b, mask_set, fetch = pair.a, pair.b, pair.mask_set, pair.operands.fetch
    judge = judges(
        structs.replace(mask_set, decoders=mask_set.decoders or decoders.versions), fetch
    )
    walker, renamed = _walk(pair, judge(), id_paths)
    is_truncated = len(walker.found) >= MOST
    for name in sorted(a.outputs.keys() ^ b.outputs.keys()) if not is_truncated else ():
        walker.output, renamed = name, None
        ours, theirs = (said("an output") if name in side.outputs else None for side in (a, b))
        walker.add((), ours, theirs, "whole", "only one side has this output")
    same_bytes = a.outputs.keys() == b.outputs.keys() and all(
        is_raw_equal(output, b.outputs[name]) for name, output in a.outputs.items()
    )
    identical, groups = _is_identical(pair, walker), grouped(walker.found)
    notes = [*walker.notes, *_idle_masks(typed, judge(), a, b)]
    if a.run and b.run and not pair.procedure and a.run.masks != b.run.masks:
        notes.insert(0, f"their masks differ; these are those of {a.label}")
    if identical and mask_set.masks != mask_set.tolerances and not same_bytes:
        notes += _mostly_hidden(judge(), a)
    parted = parting(groups)
    result = DiffResult(
        code=exit_code(identical),
        identical=identical,
        same_bytes=same_bytes,
        exact=not mask_set.tolerances,
        first=groups[0].output if groups else None,
        groups=differences.group_infos(groups),
        truncated=is_truncated,
        relabelling=renamed,
        against=_against(pair) if to_input else None,
        notes=notes,
        parting=_parting_info(parted) if parted else None,
    )
    result.lines = list(_lines(result, pair, groups, parted, is_relabelled=bool(id_paths)))
    return result


def _walk(
    pair: _Pair, judge: Judge, id_paths: Relabel | None
) -> tuple[Walker, dict[str, str] | None]:
    """Return the differences, and the renaming of IDs that leaves none, if one was found."""
    a, b, mask_set = pair.a, pair.b, pair.mask_set
    if not id_paths:
        still_open = unsettled(a.outputs, a.run, b.run, mask_set) if a.run and b.run else a.outputs
        return compare(judge, still_open, b.outputs), None
    try:
        found = relabel(mask_set, pair.operands.fetch, id_paths, a.outputs, b.outputs)
    except NotKept:
        cause = "--relabel needs the bytes of both sides, and they are not kept here"
        raise Problem(cause) from None
    return found.walker, found.names


def _is_identical(pair: _Pair, walker: Walker) -> bool | None:
    """Return None if only bytes that are not kept differ, and no digest speaks for these masks."""
    if not walker.found:
        return True
    masks = masks_id(pair.mask_set)
    if not pair.mask_set.decodes or all(s.run and s.run.masks == masks for s in (pair.a, pair.b)):
        return False
    return None if all(found.note == NOT_KEPT for found in walker.found) else False


def _against(pair: _Pair) -> AgainstInfo | None:
    name = next(iter(pair.a.outputs))
    if name in pair.mask_set.against:
        with suppress(NotKept):
            sides = pair.a.outputs[name], pair.b.outputs[name]
            broken = against.check(pair.mask_set, name, *sides, pair.operands.fetch).complaints
            return AgainstInfo(not broken, broken)
    return None


def _idle_masks(idle: list[str], judge: Judge, *sides: Operand) -> list[str]:
    read = set()
    try:
        for name, output in (pair for side in sides for pair in side.outputs.items()):
            if idle:
                read.add(judge.output(name, output).decoder)
                idle = [key for key in idle if not judge.hits[key]]
    except NotKept:
        return []
    how = f" (read as {listed(sorted(read - {''}), 3)})" if any(read) else ""
    nearest = idle_masks.hints(idle, judge.mask_set, sides[0].outputs, judge.fetch)
    hints = {key: f"; {hint}" for key, hint in nearest.items()}
    return [f"mask {key} matched nothing{how}{hints.get(key, '')}" for key in idle]


def _mostly_hidden(judge: Judge, side: Operand) -> list[str]:
    try:
        judged = {name: judge.output(name, output) for name, output in side.outputs.items()}
    except NotKept:
        return []
    return [
        f"the masks hide {out.hidden} of {count(out.leaves, 'leaf')} in {name}"
        for name, out in judged.items()
        if out.hidden * 2 > out.leaves
    ]


def _lines(
    result: DiffResult,
    pair: _Pair,
    groups: list[Group],
    parted: Parting | None,
    is_relabelled: bool,
) -> Iterator[Line]:
    yield from (yellow(f"note: {text}") for text in result.notes)
    outputs, masks = list(pair.a.outputs), len(pair.mask_set.masks)
    between = f"{pair.a.label} and {pair.b.label}"
    if masks:
        between += f", under {count(masks, 'mask')}"
    if result.relabelling and result.identical:
        renamed = listed(differences.renamings(result.relabelling), _MOST_NAMES)
        yield green(f"identical modulo {renamed}: {between}")
    elif result.identical:
        near = "" if result.exact or result.same_bytes else " within tolerance"
        yield green(f"identical{near}: {between}")
        if is_relabelled and not result.same_bytes:
            yield "No ID had to be renamed."
        elif not (result.same_bytes or masks):
            yield 'Their data agrees and their bytes do not. In a run, that takes decode = "auto".'
    elif result.identical is None:
        yield yellow(f"cannot tell: {between}: the bytes are not kept here")
    else:
        least = "at least " if result.truncated else ""
        total = f"{least}{sum(found.count for found in groups):,}"
        where = f", first in output {result.first}" if len(outputs) > 1 else ""
        yield red(f"differ: {between}, in {total} {'place' if total == '1' else 'places'}{where}")
        yield from differences.parting_lines(parted, named=len(outputs) > 1)
        if is_relabelled:
            yield "No one renaming of the IDs makes them identical. With the nearest, this is left:"
    is_one = all([found.output] == outputs for found in groups)
    yield from differences.group_lines(groups, differences.MOST_IN_A_DIFF, named=not is_one)
    if result.truncated:
        yield f"The comparison stopped after {MOST:,} differences."
    if result.against:
        broken = [red(f"against: {text}") for text in result.against.broken]
        yield from paragraph(*broken or [green("against: each of these changes is as declared")])
    elif not is_relabelled:
        noise = [one for one in groups if not doubt_about(one) or one.cause is Cause.FLOAT]
        yield from paste.paste_lines(noise, pair.procedure, outputs)


def _parting_info(found: Parting) -> PartingInfo:
    growth = [PointInfo(point.item, point.leaves, point.absolute) for point in found.points]
    return PartingInfo(found.output, found.first, growth)
