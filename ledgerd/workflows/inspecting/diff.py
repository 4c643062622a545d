"""`diff`: two runs, rows or files, or a run and its input, leaf by leaf."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed
from ledgerd.explain import against, idle_masks, outcome
from ledgerd.explain.against import AgainstCheck
from ledgerd.explain.comparison import NOT_KEPT, compare, is_raw_equal, judges
from ledgerd.explain.difference import said
from ledgerd.explain.groups import Group
from ledgerd.explain.relabel import relabel
from ledgerd.explain.walk import MOST, Walker
from ledgerd.formats.judge import Judge
from ledgerd.formats.sets import SETS, DecoderSet, named_by
from ledgerd.project import config, config_outputs
from ledgerd.project.procedure import ConfigTable, Procedure, Relabel
from ledgerd.records import ids
from ledgerd.records.model import Mask, MaskSet, Output, OutputSpec, Run
from ledgerd.store.kept import NotKept
from ledgerd.workflows.explain import grouped, readable, unsettled
from ledgerd.workflows.inspecting import pairing, shapes
from ledgerd.workflows.inspecting.operands import Operand, Operands
from ledgerd.workflows.session import Session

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
    a, b = (a, b) if request.to_input else shapes.shaped_alike(operands, a, b)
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
        found = relabel(done.mask_set, operands.fetch, *declared, *sides)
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
    if run and not procedure and config.locate(session.config):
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
                fresh, mask_set, None, procedure.root, operands.fetch, lambda _, d: operands.keep(d)
            )
    elif any(not outputs[name].decoded for name in mask_set.commands.keys() & outputs.keys()):
        raise Problem(
            "these masks have a decode command, and a command from the ledger is never run. "
            "Add --procedure NAME to run your own, or --decode auto to do without."
        )
    return outputs
