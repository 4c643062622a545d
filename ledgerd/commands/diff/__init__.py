"""`diff`: two runs, rows or files, or a run and its input, leaf by leaf."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec import Struct, structs

from ledgerd.actions.typed import MaskOptions
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed
from ledgerd.commands import options
from ledgerd.commands.diff import pairing
from ledgerd.explain import against, idle_masks, outcome, tools
from ledgerd.explain.causes import Cause
from ledgerd.explain.comparison import NOT_KEPT, compare, is_raw_equal, judges
from ledgerd.explain.groups import Group
from ledgerd.explain.parting import Parting, parting
from ledgerd.explain.relabel import Relabelled, relabel
from ledgerd.explain.suggestions import doubt_about
from ledgerd.explain.walk import MOST, Enough, Walker
from ledgerd.formats.sets import SETS, DecoderSet, named_by
from ledgerd.project import config, config_masks
from ledgerd.project.procedure import ConfigTable, Procedure, Relabel
from ledgerd.queries.contrast import grouped, readable, unsettled
from ledgerd.queries.operands import Operand, Operands
from ledgerd.records.ids import masks_id, without_reference
from ledgerd.records.model import MaskSet, OutputSpec, Run
from ledgerd.render import claim_tables, differences, paste, toolchain
from ledgerd.render import masks as masks_text
from ledgerd.render.lines import Line, green, paragraph, red, yellow
from ledgerd.render.result import Result, exit_code
from ledgerd.rules.requirements import inexact_outputs
from ledgerd.store.kept import NotKept

# Any name may stand before a typed path, since a glob's files have names of their own.
_ANY_OUTPUT = {"*": OutputSpec(globs=["*"])}
_FORMATS = SETS[-1].choices
_MOST_NAMES = 12
_SAME_DATA = 'Their data agrees and their bytes do not. In a run, that takes decode = "auto".'
_NO_RENAMING = "No one renaming of the IDs makes them identical. With the nearest, this is left:"
_AS_DECLARED = "against: each of these changes is as declared"


class AgainstInfo(Struct):
    holds: bool
    broken: list[str]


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
    parting: Parting | None
    toolchain_changes: list[toolchain.ChangeInfo]
    """Where the toolchains of two runs conflict."""


class _DiffOptions(MaskOptions, frozen=True, kw_only=True):
    operands: Sequence[str]
    to_input: bool
    input_name: str | None
    output: str | None
    procedure: str | None
    no_masks: bool
    decode: str | None
    relabel: bool
    ids: Sequence[str]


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
def command(**values: Any) -> DiffResult:
    """Say where and why two runs, rows, files or folders differ.

    A and B are paths, IDs, or ID:OUTPUT. Paths need no ledger. Exits 1 if they differ.

    Example: ledgerd diff dist-1/app.whl dist-2/app.whl
    """
    given, ledger = _DiffOptions(**values), options.ledger()
    if len(given.operands) != (1 if given.to_input else 2):
        raise click.UsageError("name two runs, rows or files, or one run and --input.")
    if given.input_name and not given.to_input:
        raise click.UsageError("--from goes with --input.")
    diff = _Diff(given, Operands(ledger))
    with ledger.progress.working("comparing"):
        return diff.result()


class _Diff:
    """The two sides of a command line, decoded, and the masks that they are compared under."""

    def __init__(self, given: _DiffOptions, reader: Operands) -> None:
        procedure = options.project().procedure(given.procedure) if given.procedure else None
        sides = reader.read_all(given.operands)
        run = next((side.run for side in sides if side.run), None)
        decoders, base = _decoder_set(run, procedure), run.mask_set if run else MaskSet()
        if procedure:
            procedure = procedure.read_with(decoders)
            base = procedure.judging.mask_set
        if given.to_input:
            sides = pairing.with_input(reader, sides[0], base, given.input_name, given.output)
        a, b = pairing.named_alike(sides, procedure, given.output)
        if not given.to_input:
            a, b = pairing.shaped_alike(reader, a, b)
        self._given, self._reader, self._procedure = given, reader, procedure
        paths = given.masks, given.patterns, given.unordered
        self._typed, _ = config_masks.typed_masks(*paths, _ANY_OUTPUT, decoders)
        self._masks = self._changed(base, decoders, a, b)
        self._a, self._b = self._decoded(a), self._decoded(b)
        self._id_paths = self._find_id_paths(run) if given.relabel or given.ids else None
        versions = self._masks.decoders or decoders.versions
        self._judge = judges(structs.replace(self._masks, decoders=versions), reader.fetch)

    def _changed(self, base: MaskSet, decoders: DecoderSet, a: Operand, b: Operand) -> MaskSet:
        """Return the masks as the options change them. A path is always compared by leaves."""
        given = self._given
        masks = self._typed if given.no_masks else base.masks | self._typed
        near, _ = config_masks.typed_tolerance(given.rtol, given.atol, masks)
        self._near = list(near)
        decode = base.decode if a.run and b.run else dict.fromkeys(a.outputs, "auto") | base.decode
        wanted = structs.replace(base, masks=masks | near, decode=decode)
        if given.decode:
            decode = decode | dict.fromkeys(a.outputs, given.decode)
            wanted = structs.replace(wanted, decode=decode, commands={})
        # The reference was judged under other masks, so the first side is it.
        if given.no_masks or wanted != base:
            wanted = without_reference(wanted)
        is_newer = near or (given.decode and given.decode not in decoders.choices)
        versions = SETS[-1].versions if is_newer else base.decoders or decoders.versions
        return structs.replace(wanted, decoders=versions) if wanted.decodes else wanted

    def _decoded(self, side: Operand) -> Operand:
        """Return the side after its `decode` commands, which run only from the user's procedure."""
        masks, reader = self._masks, self._reader
        outputs = readable(side.run, masks) if side.run and not side.is_part else dict(side.outputs)
        if self._procedure:
            fresh = {n: out for n, out in outputs.items() if side.is_part or not out.decoded}
            with suppress(NotKept):
                root, keep = self._procedure.root, lambda _, data: reader.keep(data)
                outputs |= outcome.with_decoded(fresh, masks, None, root, reader.fetch, keep=keep)
        elif any(not outputs[name].decoded for name in masks.commands.keys() & outputs.keys()):
            raise Problem(
                "these masks have a decode command, and a command from the ledger is never run. "
                "Add --procedure NAME to run your own, or --decode auto to do without."
            )
        return side.having(outputs)

    def _find_id_paths(self, run: Run | None) -> Relabel:
        """Return which leaves are IDs, by --id or by the procedure. Raise Problem if none are."""
        if self._given.ids:
            table = ConfigTable({"ids": list(self._given.ids)}, "the command line", ["--id"])
            return config_masks.read_relabel(table, _ANY_OUTPUT)
        project, procedure = options.project(), self._procedure
        if run and not procedure and config.locate(project.config):
            procedure = project.procedure(run.procedure)
        if not (procedure and procedure.relabel.ids):
            raise Problem(
                "--relabel needs the paths of the IDs. Give --id PATH, or give a --procedure "
                'that has relabel = { ids = ["/units/*/id"] }.'
            )
        return procedure.relabel

    def result(self) -> DiffResult:
        a, b, masks = self._a, self._b, self._masks
        walker, renamed = self._walk()
        for name in sorted(a.outputs.keys() ^ b.outputs.keys()):
            walker.output, renamed = name, None
            ours, theirs = ("an output" if name in side.outputs else None for side in (a, b))
            with suppress(Enough):
                walker.add((), ours, theirs, "whole", "only one side has this output")
        same_bytes = a.outputs.keys() == b.outputs.keys() and all(
            is_raw_equal(output, b.outputs[name]) for name, output in a.outputs.items()
        )
        ran = tools.ran_in([a.run, b.run])
        identical, groups = self._is_identical(walker), grouped(walker.found, ran=ran)
        notes = list(walker.notes)
        if a.run and b.run and not self._procedure and a.run.masks != b.run.masks:
            notes.insert(0, f"their masks differ; these are those of {a.label}")
        with suppress(NotKept):  # These notes are about bytes.
            notes += self._idle_masks()
            if identical and masks.masks != masks.tolerances and not same_bytes:
                notes += self._mostly_hidden()
        result = DiffResult(
            code=exit_code(identical),
            identical=identical,
            same_bytes=same_bytes,
            exact=self._is_exact(groups),
            first=groups[0].output if groups else None,
            groups=differences.group_infos(groups),
            truncated=len(walker.found) >= MOST,
            relabelling=renamed,
            against=self._against() if self._given.to_input else None,
            notes=notes,
            parting=parting(groups),
            toolchain_changes=toolchain.changes(a.run, b.run) if a.run and b.run else [],
        )
        result.lines = list(self._lines(result, groups))
        return result

    def _is_exact(self, groups: list[Group]) -> bool:
        """Return False if a product was found to agree, and is not the same bytes."""
        a, b, differing = self._a, self._b, {found.output for found in groups}
        shared = (a.outputs.keys() & b.outputs.keys()) - differing
        unequal = [name for name in shared if not is_raw_equal(a.outputs[name], b.outputs[name])]
        if a.run and b.run and not (a.is_part or b.is_part):
            return {*unequal}.isdisjoint(inexact_outputs([a.run, b.run], self._masks))
        return not unequal

    def _walk(self) -> Relabelled:
        a, b, masks = self._a, self._b, self._masks
        if not self._id_paths:
            still_open = unsettled(a.outputs, a.run, b.run, masks) if a.run and b.run else a.outputs
            return Relabelled(compare(self._judge(), still_open, b.outputs), None)
        try:
            return relabel(masks, self._reader.fetch, self._id_paths, a.outputs, b.outputs)
        except NotKept:
            cause = "--relabel needs the bytes of both sides, and they are not kept here"
            raise Problem(cause) from None

    def _is_identical(self, walker: Walker) -> bool | None:
        """Return None if only bytes that are not kept differ, and no digest is of these masks."""
        if not walker.found:
            return True
        key = masks_id(self._masks)
        if not self._masks.decodes or all(s.run and s.run.masks == key for s in (self._a, self._b)):
            return False
        return None if all(found.note == NOT_KEPT for found in walker.found) else False

    def _against(self) -> AgainstInfo | None:
        name = next(iter(self._a.outputs))
        if name in self._masks.against:
            with suppress(NotKept):
                sides = self._a.outputs[name], self._b.outputs[name]
                broken = against.check(self._masks, name, *sides, self._reader.fetch).complaints
                return AgainstInfo(not broken, broken)
        return None

    def _idle_masks(self) -> Iterator[str]:
        """Yield a note of each of the command line's masks that matched nothing on either side."""
        judge, idle, read = self._judge(), [*self._typed, *self._near], set()
        for name, output in (*self._a.outputs.items(), *self._b.outputs.items()):
            if idle:
                read.add(judge.output(name, output).decoder)
                idle = [key for key in idle if not judge.hits[key]]
        how = f" (read as {listed(sorted(read - {''}), 3)})" if any(read) else ""
        hints = idle_masks.hints(idle, judge.mask_set, self._a.outputs, judge.fetch)
        for key in idle:
            yield masks_text.idle(key, judge.mask_set, how, hints)

    def _mostly_hidden(self) -> Iterator[str]:
        judge = self._judge()
        for name, output in self._a.outputs.items():
            judged = judge.output(name, output)
            if judged.hidden * 2 > judged.leaves:
                yield f"the masks hide {judged.hidden} of {count(judged.leaves, 'leaf')} in {name}"

    def _lines(self, result: DiffResult, groups: list[Group]) -> Iterator[Line]:
        if self._a.run and self._b.run and not result.identical:
            yield from toolchain.contrast_lines(self._a.run, [self._b.run])
        yield from (yellow(f"note: {text}") for text in result.notes)
        outputs, masks = list(self._a.outputs), len(self._masks.masks)
        between = f"{self._a.label} and {self._b.label}"
        if masks:
            between += f", under {count(masks, 'mask')}"
        if result.relabelling and result.identical:
            renamed = listed(claim_tables.renamings(result.relabelling), _MOST_NAMES)
            yield green(f"identical modulo {renamed}: {between}")
        elif result.identical:
            near = " within tolerance" if self._masks.tolerances and not result.same_bytes else ""
            yield green(f"identical{near}: {between}")
            if self._id_paths and not result.same_bytes:
                yield "No ID had to be renamed."
            elif not (result.same_bytes or masks):
                yield _SAME_DATA
        elif result.identical is None:
            yield yellow(f"cannot tell: {between}: the bytes are not kept here")
        else:
            total = sum(found.count for found in groups)
            places = "1 place" if total == 1 else f"{total:,} places"
            least = "at least " if result.truncated else ""
            where = f", first in output {result.first}" if len(outputs) > 1 else ""
            yield red(f"differ: {between}, in {least}{places}{where}")
            yield from differences.parting_lines(result.parting, named=len(outputs) > 1)
            if self._id_paths:
                yield _NO_RENAMING
        # What another toolchain has changed is no noise, to be cured or masked.
        is_one = all([found.output] == outputs for found in groups)
        yield from differences.group_lines(
            groups,
            differences.MOST_IN_A_DIFF,
            named=not is_one,
            is_noise=not result.toolchain_changes,
        )
        if result.truncated:
            yield f"The comparison stopped after {MOST:,} differences."
        if result.against:
            broken = [red(f"against: {text}") for text in result.against.broken]
            yield from paragraph(*broken or [green(_AS_DECLARED)])
        elif not (self._id_paths or result.toolchain_changes):
            noise = [one for one in groups if not doubt_about(one) or one.cause is Cause.FLOAT]
            yield from paste.paste_lines(noise, self._procedure, outputs)


def _decoder_set(run: Run | None, procedure: Procedure | None) -> DecoderSet:
    """Return the set that the masks have in the ledger, or else would get there."""
    if not (run and run.mask_set.decoders):
        return SETS[-1]
    judging = procedure.judging if procedure else None
    is_other = judging and (judging.names_its_set or judging.masks != run.mask_set.masks)
    return SETS[-1] if is_other else named_by(run.mask_set.decoders)
