"""`diff`: two runs, rows or files, or a run and its input, leaf by leaf.

MEND_ The answer of `diff`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec import Struct, structs

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed
from ledgerd.commands import options
from ledgerd.commands.diff import pairing
from ledgerd.explain import against, idle_masks, outcome
from ledgerd.explain.against import AgainstCheck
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
from ledgerd.records import ids
from ledgerd.records.model import Mask, MaskSet, Output, OutputSpec, Run
from ledgerd.render import differences, paste
from ledgerd.render.lines import Line, green, paragraph, red, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.store.kept import NotKept

# Any name may stand before a typed path, since a glob's files have names of their own.
_ANY_OUTPUT = {"*": OutputSpec(globs=["*"])}
_Side = dict[str, Output]


class Request(Struct, frozen=True):
    operands: Sequence[str]
    to_input: bool = False
    input_name: str | None = None
    procedure: str | None = None
    output: str | None = None
    masks: Sequence[str] = ()
    patterns: Sequence[tuple[str, str]] = ()
    unordered: Sequence[str] = ()
    no_masks: bool = False
    decode: str | None = None
    relabel: bool = False
    ids: Sequence[str] = ()
    rtol: float = 0
    atol: float = 0


class Diffed(Struct):
    labels: list[str]
    outputs: list[str]
    mask_set: MaskSet
    procedure: Procedure | None
    identical: bool | None = None
    """None when the bytes that would tell are not here."""
    same_bytes: bool = False
    groups: list[Group] = []
    is_truncated: bool = False
    tried_relabelling: bool = False
    relabelling: dict[str, str] | None = None
    against: AgainstCheck | None = None
    notes: list[str] = []


def diff(session: Session, request: Request) -> Diffed:
    operands = Operands(session)
    procedure = session.procedure(request.procedure) if request.procedure else None
    sides = operands.read_all(request.operands)
    run = next((side.run for side in sides if side.run), None)
    decoders = _decoder_set(run, procedure)
    procedure = procedure and procedure.read_with(decoders)
    base = procedure.judging.mask_set if procedure else run.mask_set if run else MaskSet()
    if request.to_input:
        sides = pairing.with_input(operands, sides[0], base, request.input_name, request.output)
    a, b = pairing.named_alike(sides, procedure, request.output)
    a, b = (a, b) if request.to_input else pairing.shaped_alike(operands, a, b)
    given = (request.masks, request.patterns, request.unordered)
    typed = config_outputs.typed_masks(*given, _ANY_OUTPUT, decoders)[0]
    mask_set = _mask_set(
        base, request, typed, list(a.outputs), decoders, by_leaves=not (a.run and b.run)
    )
    done = Diffed([a.label, b.label], list(a.outputs), mask_set, procedure)
    first, second = (_decoded(operands, side, mask_set, procedure) for side in (a, b))
    same_names = first.keys() == second.keys()
    done.same_bytes = same_names and all(is_raw_equal(first[name], second[name]) for name in first)
    if a.run and b.run and not procedure and a.run.masks != b.run.masks:
        done.notes.append(f"their masks differ; these are those of {a.label}")
    judge = judges(
        structs.replace(mask_set, decoders=mask_set.decoders or decoders.versions), operands.fetch
    )
    with session.progress.working("comparing"):
        if request.relabel or request.ids:
            declared = _declared_ids(session, request, procedure, run)
            walker = _relabelled(done, operands, declared, first, second)
        else:
            still_open = unsettled(first, a.run, b.run, mask_set) if a.run and b.run else first
            walker = compare(judge(), still_open, second)
        _conclude(done, walker, a, b)
        done.notes += _idle_masks(list(typed), judge(), first, second)
        if done.identical and mask_set.masks != mask_set.tolerances and not done.same_bytes:
            done.notes += _mostly_hidden(judge(), first)
        if request.to_input and (name := done.outputs[0]) in mask_set.against:
            with suppress(NotKept):
                pair = first[name], second[name]
                done.against = against.check(mask_set, name, *pair, operands.fetch)
    return done


def _decoder_set(run: Run | None, procedure: Procedure | None) -> DecoderSet:
    """Masks are read with the set that they have in the ledger, or else would get there."""
    if not (run and run.mask_set.decoders):
        return SETS[-1]
    if procedure and (
        procedure.judging.names_its_set or procedure.judging.masks != run.mask_set.masks
    ):
        return SETS[-1]
    return named_by(run.mask_set.decoders)


def _conclude(done: Diffed, walker: Walker, a: Operand, b: Operand) -> None:
    done.is_truncated = len(walker.found) >= MOST
    for name in sorted(a.outputs.keys() ^ b.outputs.keys()) if not done.is_truncated else ():
        walker.output, done.relabelling = name, None
        ours, theirs = (said("an output") if name in side.outputs else None for side in (a, b))
        walker.add((), ours, theirs, "whole", "only one side has this output")
    done.groups, done.identical = grouped(walker.found), not walker.found
    done.notes += walker.notes
    masks = ids.masks_id(done.mask_set)
    is_settled = not done.mask_set.decodes or all(s.run and s.run.masks == masks for s in (a, b))
    if walker.found and not is_settled and all(found.note == NOT_KEPT for found in walker.found):
        done.identical = None


def _relabelled(done: Diffed, operands: Operands, declared: Relabel, *sides: _Side) -> Walker:
    try:
        found = relabel(done.mask_set, operands.fetch, declared, *sides)
    except NotKept:
        cause = "--relabel needs the bytes of both sides, and they are not kept here"
        raise Problem(cause) from None
    done.tried_relabelling, done.relabelling = True, found.names
    return found.walker


def _declared_ids(
    session: Session, request: Request, procedure: Procedure | None, run: Run | None
) -> Relabel:
    if request.ids:
        typed = ConfigTable({"ids": list(request.ids)}, "the command line", ["--id"])
        return config_outputs.read_relabel(typed, _ANY_OUTPUT)
    if run and not procedure and config.locate(session.paths.config):
        procedure = session.procedure(run.procedure)
    if not (procedure and procedure.relabel.ids):
        raise Problem(
            "--relabel needs the paths of the IDs. Give --id PATH, or give a --procedure "
            'that has relabel = { ids = ["/units/*/id"] }.'
        )
    return procedure.relabel


def _mask_set(
    base: MaskSet,
    request: Request,
    typed: dict[str, Mask],
    names: list[str],
    decoders: DecoderSet,
    by_leaves: bool,
) -> MaskSet:
    if request.no_masks:
        base = structs.replace(base, masks={}, reference={})
    decode = {name: "auto" for name in names if by_leaves} | base.decode
    decode |= dict.fromkeys(names, request.decode) if request.decode else {}
    changed = structs.replace(base, masks=base.masks | typed, decode=decode)
    if request.decode:
        changed = structs.replace(changed, commands={})
    if near := config_outputs.typed_tolerance(request.rtol, request.atol, changed.masks)[0]:
        changed, decoders = structs.replace(changed, masks=changed.masks | near), SETS[-1]
    if changed != base:  # The reference was judged under other masks, so the first side is it.
        changed = ids.without_reference(changed)
    is_newer = near or (request.decode and request.decode not in decoders.choices)
    versions = SETS[-1].versions if is_newer else base.decoders or decoders.versions
    return structs.replace(changed, decoders=versions) if changed.decodes else changed


def _idle_masks(idle: list[str], judge: Judge, *sides: _Side) -> list[str]:
    read = set()
    try:
        for name, output in (pair for side in sides for pair in side.items()):
            if idle:
                read.add(judge.output(name, output).decoder)
                idle = [key for key in idle if not judge.hits[key]]
    except NotKept:
        return []
    how = f" (read as {listed(sorted(read - {''}), 3)})" if any(read) else ""
    nearest = idle_masks.hints(idle, judge.mask_set, sides[0], judge.fetch)
    hints = {key: f"; {hint}" for key, hint in nearest.items()}
    return [f"mask {key} matched nothing{how}{hints.get(key, '')}" for key in idle]


def _mostly_hidden(judge: Judge, side: _Side) -> list[str]:
    try:
        judged = {name: judge.output(name, output) for name, output in side.items()}
    except NotKept:
        return []
    return [
        f"the masks hide {out.hidden} of {count(out.leaves, 'leaf')} in {name}"
        for name, out in judged.items()
        if out.hidden * 2 > out.leaves
    ]


def _decoded(
    operands: Operands, side: Operand, mask_set: MaskSet, procedure: Procedure | None
) -> _Side:
    """A `decode` command runs only if it is from the procedure that the user named."""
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
    return outputs


_MOST_NAMES = 12


class AgainstJson(Json):
    holds: bool
    broken: list[str]


class DiffJson(Json):
    identical: bool | None
    same_bytes: bool
    exact: bool
    first: str | None
    groups: list[differences.GroupInfo]
    truncated: bool
    relabelling: dict[str, str] | None
    against: AgainstJson | None
    notes: list[str]
    parting: differences.PartingInfo | None


def diff_reply(done: Diffed) -> Reply:
    groups, cut = differences.group_infos(done.groups), done.is_truncated
    first = done.groups[0].output if done.groups else None
    against = done.against and AgainstJson(not done.against.complaints, done.against.complaints)
    parted = parting(done.groups)
    data = DiffJson.of(
        done,
        parting=parted and differences.parting_info(parted),
        first=first,
        groups=groups,
        truncated=cut,
        exact=not done.mask_set.tolerances,
        against=against,
    )
    return reply_of({True: 0, False: 1, None: 2}[done.identical], data, _diff_lines(done, parted))


def _diff_lines(done: Diffed, parted: Parting | None) -> Iterator[Line]:
    yield from (yellow(f"note: {text}") for text in done.notes)
    number = len(done.mask_set.masks)
    between = " and ".join(done.labels) + (f", under {count(number, 'mask')}" if number else "")
    if done.identical:
        yield from _identical_lines(done, between)
    elif done.identical is None:
        yield yellow(f"cannot tell: {between}: the bytes are not kept here")
    else:
        least = "at least " if done.is_truncated else ""
        total = f"{least}{sum(found.count for found in done.groups):,}"
        where = f", first in output {done.groups[0].output}" if len(done.outputs) > 1 else ""
        yield red(f"differ: {between}, in {total} {'place' if total == '1' else 'places'}{where}")
        yield from differences.parting_lines(parted, named=len(done.outputs) > 1)
        if done.tried_relabelling:
            yield "No one renaming of the IDs makes them identical. With the nearest, this is left:"
    is_one = all([found.output] == done.outputs for found in done.groups)
    yield from differences.group_lines(done.groups, differences.MOST_IN_A_DIFF, named=not is_one)
    if done.is_truncated:
        yield f"The comparison stopped after {MOST:,} differences."
    if done.against:
        broken = [red(f"against: {text}") for text in done.against.complaints]
        yield from paragraph(*broken or [green("against: each of these changes is as declared")])
    elif not done.tried_relabelling:
        noise = [
            found for found in done.groups if not doubt_about(found) or found.cause is Cause.FLOAT
        ]
        yield from paste.paste_lines(noise, done.procedure, done.outputs)


def _identical_lines(done: Diffed, between: str) -> Iterator[Line]:
    if names := done.relabelling:
        renamed = listed(differences.renamings(names), _MOST_NAMES)
        yield green(f"identical modulo {renamed}: {between}")
        return
    is_near = done.mask_set.tolerances and not done.same_bytes
    yield green(f"identical{' within tolerance' if is_near else ''}: {between}")
    if done.tried_relabelling and not done.same_bytes:
        yield "No ID had to be renamed."
    elif not (done.same_bytes or done.mask_set.masks):
        yield 'Their data agrees and their bytes do not. In a run, that takes decode = "auto".'


_FORMATS = SETS[-1].choices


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
def command(**given: Any) -> Reply:
    """Say where and why two runs, rows, files or folders differ.

    A and B are paths, IDs, or ID:OUTPUT. Paths need no ledger. Exits 1 if they differ.

    Example: ledgerd diff dist-1/app.whl dist-2/app.whl
    """
    request = Request(**given)
    if len(request.operands) != (1 if request.to_input else 2):
        raise click.UsageError("name two runs, rows or files, or one run and --input.")
    if request.input_name and not request.to_input:
        raise click.UsageError("--from goes with --input.")
    return diff_reply(diff(options.session(), request))
