"""What the gate says, as text and as JSON."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Reason, ReasonKind
from ledgerd.base.text import listed, short
from ledgerd.project.pipeline import Step
from ledgerd.project.procedure import Value
from ledgerd.project.source_repo import SourceCommit
from ledgerd.queries.artifacts import Artifact
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.reliance import Answer, code_of
from ledgerd.records.model import Run
from ledgerd.render import masks, toolchain
from ledgerd.render.lines import Line, Styled, green, red, yellow
from ledgerd.render.result import Result
from ledgerd.render.rows import toolchain_remarks
from ledgerd.render.toolchain import ElsewhereInfo
from ledgerd.rules.requirements import inexact_outputs, is_exact


class GateStep(Struct, frozen=True, kw_only=True):
    """How one case of one procedure stands at a commit."""

    name: str
    params: dict[str, Value]
    ok: bool
    certified: bool
    exact: bool
    row: str | None
    cause: str | None
    next: str | None
    definition: str | None
    changed: Sequence[str]
    """The keys of its definition that are not as in the earlier commit."""
    as_recorded: Sequence[str]
    toolchain: Mapping[str, str]
    trusts: Mapping[str, str]
    elsewhere: Sequence[ElsewhereInfo]
    warnings: Sequence[str]
    why_not: Sequence[Reason]


class GateArtifact(Struct, frozen=True):
    """A file that is to be published, and the rows of the commit that made it."""

    name: str
    sha256: str
    rows: Sequence[str]


class GateResult(Result, kw_only=True):
    """The result of `gate`. It is true if every procedure may be relied on at the commit."""

    commit: str
    since: str | None
    procedures: tuple[GateStep, ...]
    artifacts: tuple[GateArtifact, ...]
    notes: list[str]
    why_not: Sequence[Reason]


class Judged(NamedTuple):
    answer: Answer
    definition: str | None = None
    changed: Sequence[str] = ()
    as_recorded: Sequence[str] = ()
    warnings: Sequence[str] = ()
    traced: Run | None = None
    """The run that ties its row to the commit. A capture's has none."""

    @property
    def row(self) -> RowStatus | None:
        return self.answer.rows[0] if self.answer.rows else None


class Checked(NamedTuple):
    """A file that was given with `--artifact`: the rows that made it, or why none did."""

    artifact: Artifact
    rows: Sequence[RowStatus] = ()
    why_not: Sequence[Reason] = ()


def result_of(
    title: str,
    commit: SourceCommit,
    notes: list[str],
    steps: Collection[tuple[Step, Judged]] = (),
    since: SourceCommit | None = None,
    artifacts: Sequence[Checked] = (),
) -> GateResult:
    why_not = [reason.about(step) for step, one in steps for reason in one.answer.why_not]
    why_not += [reason.about(one.artifact.name) for one in artifacts for reason in one.why_not]
    what = f"commit {commit}" if commit.id.startswith(title) else f"{title} ({commit})"
    verdicts = green(f"{what} passes"), red(f"{what} is refused"), yellow(f"cannot tell of {what}")
    lines: list[Line] = [verdicts[code_of(why_not)]]
    shown: set[tuple[str, str | Styled]] = set()
    for step, one in steps:
        reasons = one.answer.why_not
        said = "; ".join(reason.message for reason in reasons)
        said = said or f"row {short(one.answer.rows[0].id)}, definition {one.definition}"
        lines.append(f"  {step}: {said}")
        # The cases of a sweep would all say the same.
        remarks = [(step.name, line) for line in _remarks(one, since)]
        lines += [line for name, line in remarks if (name, line) not in shown]
        shown.update(remarks)
        if reasons and reasons[0].kind is not ReasonKind.UPSTREAM:
            lines.append(f"    next: {reasons[0].next}")
    for made in artifacts:
        lines += _artifact_lines(made)
    return GateResult(
        code=code_of(why_not),
        lines=[*lines, *(f"note: {text}" for text in notes)],
        commit=commit.id,
        since=since.id if since else None,
        procedures=tuple(_step_info(step, one) for step, one in steps),
        artifacts=tuple(
            GateArtifact(one.artifact.name, one.artifact.sha256, [row.id for row in one.rows])
            for one in artifacts
        ),
        notes=notes,
        why_not=why_not,
    )


def _step_info(step: Step, one: Judged) -> GateStep:
    why_not, row = one.answer.why_not, one.row
    return GateStep(
        name=step.name,
        params={name: v[0] if len(v) == 1 else v for name, v in step.given.items()},
        ok=not why_not,
        certified=not why_not,
        exact=not row or is_exact(row.evidence, row.record.mask_set),
        row=row.id if row else None,
        cause=why_not[0].message if why_not else None,
        next=why_not[0].next if why_not else None,
        definition=one.definition,
        changed=one.changed,
        as_recorded=one.as_recorded,
        toolchain=one.traced.toolchain if one.traced else toolchain.of_claim(row) if row else {},
        trusts=row.record.trusts if row else {},
        elsewhere=toolchain.elsewhere_infos(row) if row else [],
        warnings=one.warnings,
        why_not=why_not,
    )


def _remarks(one: Judged, since: SourceCommit | None) -> Iterator[str | Styled]:
    if one.changed:
        yield yellow(f"    its definition changed since {since}: {listed([*one.changed])}")
    if one.row:
        yield f"    toolchain: {toolchain.summary(one.traced or one.row.evidence[0])}"
        yield from (f"    {text}" for text in (*toolchain_remarks(one.row), *_inexact(one.row)))
    if one.as_recorded:
        yield f"    taken as the row recorded them: {listed([*one.as_recorded])}"
    yield from (yellow(f"    warning: {text}") for text in one.warnings)


def _inexact(row: RowStatus) -> Iterator[str]:
    """Yield why a new build may not give the same bytes."""
    yield from masks.tolerance_remarks(row)
    outputs = inexact_outputs(row.evidence, row.record.mask_set)
    if outputs and not row.record.mask_set.tolerances:
        yield f"not exact: its runs wrote {listed(outputs, 3)} with other bytes, which masks hide"
    yield from masks.summary(row.record) if outputs else ()


def _artifact_lines(made: Checked) -> Iterator[str]:
    name = f"{made.artifact.name} ({short(made.artifact.sha256)})"
    if made.rows:
        yield f"  {name}: made by row {listed([short(row.id) for row in made.rows], 3)}"
    for reason in made.why_not:
        yield from (f"  {name}: {reason.message}", f"    next: {reason.next}")
