"""`which`: says which runs made some bytes, and which used them."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import click
from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import count, listed, short
from ledgerd.commands import options
from ledgerd.formats import parts
from ledgerd.formats.parts import TREES
from ledgerd.ledger import Paths
from ledgerd.queries import reliance
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.queries.operands import Operands
from ledgerd.queries.reliance import Answer
from ledgerd.queries.view import View, fetched_view
from ledgerd.records.model import Run
from ledgerd.render.fields import first_rows
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Result, exit_code
from ledgerd.render.rows import RowInfo, row_infos
from ledgerd.render.runs import claim_of
from ledgerd.rules.dissent import Verdict, is_trusted
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import State
from ledgerd.store.kept import Kept, NotKept


class RowUseInfo(Struct):
    id: str
    standing: Standing


class RowRoleInfo(RowUseInfo):
    counts_as: str


class MadeInfo(Struct):
    run: str
    procedure: str
    subject: str
    end: str
    output: str
    member: str | None
    rows: list[RowRoleInfo]


class UsedInfo(Struct):
    procedure: str
    subject: str
    input: str
    runs: int
    rows: list[RowUseInfo]


class ObservedInfo(Struct):
    id: str
    name: str
    source: str
    signer: str


class WhichResult(Result):
    sha256: str
    made_by: list[MadeInfo]
    used_by: list[UsedInfo]
    observed: list[ObservedInfo]


class CertifiedFileResult(WhichResult):
    certified: bool
    rows: list[RowInfo]
    why_not: list[Reason]


class _Made(NamedTuple):
    id: str
    run: Run
    output: str
    member: str | None
    """Its path inside a folder output."""
    rows: list[RowStatus]
    """Of the run's subject."""

    @property
    def name(self) -> str:
        """Of the file as the run wrote it. A stream has only its output's."""
        return posixpath.basename(self.member or self.run.files[self.output].path or self.output)


@click.argument("file", type=click.Path())
@options.flag("--certified", "Exit 0 only if a certified row's evidence made them.", to="only")
@options.offline_option
def command(file: str, only: bool, offline: bool) -> Result:
    """Say which runs made these bytes, and which rows used them.

    FILE may be a folder, or a SHA-256. Exits 1 if the ledger does not know it.

    Example: ledgerd which autosave.sav
    """
    ledger = options.ledger()
    if not os.path.lexists(file):
        if only:
            raise Problem(f"there is no file {file!r}. --certified needs the file itself.")
        if not re.fullmatch("[0-9a-fA-F]{64}", file):
            raise Problem(f"there is no file {file!r}. Name a file, a folder, or a whole SHA-256.")
        return _which(ledger.state(), ledger.home.kept, file.lower())[0]
    # With the hub's records too, since an upload cannot be called back.
    view = fetched_view(ledger, offline) if only else View(ledger.state())
    (read,) = Operands(ledger).read(file).outputs.values()
    result, made = _which(view.state, ledger.home.kept, read.raw)
    if not only:
        return result
    for note in view.notes:
        ledger.progress.note(note)
    found = _answer(view, ledger.paths, made, os.path.basename(os.path.abspath(file)), read.size)
    if found.row and not found.why_not:
        lines = [green(f"certified: the evidence of row {short(found.row.id)} made these bytes")]
    else:
        lead = red if found.code == 1 else yellow
        word = "not certified" if found.code == 1 else "cannot tell"
        lines = [lead(f"{word}: {reason.message}") for reason in found.why_not]
    return CertifiedFileResult(
        result.sha256,
        result.made_by,
        result.used_by,
        result.observed,
        certified=not found.why_not,
        rows=row_infos([found.row, *found.others] if found.row and found.code != 1 else []),
        why_not=found.why_not,
        code=found.code,
        lines=[*result.lines, *lines, *(f"next: {reason.next}" for reason in found.why_not)],
    )


def _answer(view: View, paths: Paths, made: list[_Made], name: str, size: int) -> Answer:
    """Return whether a row that may be relied on has made a file of this name with these bytes."""

    def no(message: str, step: str) -> Answer:
        return Answer(None, [Reason(ReasonKind.FILES, message, step)])

    remake = "make it with `ledgerd certify`, and take the file that `ledgerd get` writes"
    if not size:  # Any row's empty output would match.
        return no("it is empty, as a build that broke may leave it", remake)
    written = [one for one in made if one.run.files[one.output].type != "signal"]
    cited = [(one, row) for one in written for row in one.rows if one.id in row.record.evidence]
    named = [(one, row) for one, row in cited if one.name == name]
    rows = {
        row.id: row
        for one, row in named
        if not row.standing.holds or is_trusted(row.dossier, one.id)
    }
    answers = [reliance.of_row(view, row, paths) for row in reversed(rows.values())]
    if answers:
        best, *rest = sorted(answers, key=lambda one: (0, 2, 1)[one.code])
        return structs.replace(best, others=[one.row for one in rest if one.row and not one.code])
    names = sorted({one.name for one, row in cited if row.standing.holds} - {name})
    if names:
        message = f"these bytes were made as {listed(names)}, and not as {name}"
        return no(message, f"check that it is the right file, and call it {names[0]}")
    message = "the evidence of no certified row made these bytes"
    for one, row in [(each, row) for each in made for row in each.rows]:
        if one.id in row.member_of and row.standing.holds:
            get = paths.command("get", f"{short(row.id)}:{one.output}", "-o", "FILE")
            return no(
                message,
                f"`{get}` writes that row's own, which these agree with only under its masks",
            )
    return Answer(None, [Reason(ReasonKind.NO_ROW, message, remake)])


def _which(state: State, kept: Kept, digest: str) -> tuple[WhichResult, list[_Made]]:
    made: list[_Made] = []
    used: list[tuple[Run, UsedInfo]] = []
    inside: dict[str, list[str]] = {}
    for dossier in state.dossiers():
        runs, first = dossier.runs, dossier.first_run
        places = [(key, *at) for key in runs for at in _places(runs[key], digest, kept, inside)]
        inputs = [item.name for item in first.definition.inputs if item.sha256 == digest]
        rows = rows_of(dossier) if places or inputs else []
        made += [_Made(key, runs[key], output, member, rows) for key, output, member in places]
        uses = [RowUseInfo(row.id, row.standing) for row in rows]
        used += [
            (first, UsedInfo(first.procedure, first.subject, name, len(runs), uses))
            for name in inputs
        ]
    made.sort(key=lambda one: (one.run.at, one.id))
    used.sort(key=lambda pair: pair[0].at)
    made_by = [*map(_made_info, made)]
    seen = [
        ObservedInfo(key, one.name, record.source, record.signer)
        for key, record in state.observations()
        for one in record.hashes
        if one.sha256 == digest
    ]
    tables = {
        "made by": [_made_cells(one.run, info) for one, info in zip(made, made_by, strict=True)],
        "used by": [_used_cells(*pair) for pair in used],
        "observed, not certified": [
            [o.name, f"in {o.source}", f"by {o.signer}", short(o.id)] for o in seen
        ],
    }
    lines: list[Line] = [f"sha256 {digest}"]
    lines += [
        line
        for title, table in tables.items()
        if table
        for line in (f"{title}:", *first_rows(table))
    ]
    is_known = any(tables.values())
    if not is_known:
        lines.append("No recorded run made or used these bytes.")
    used_by = [info for _, info in used]
    return WhichResult(digest, made_by, used_by, seen, code=exit_code(is_known), lines=lines), made


def _places(
    run: Run, digest: str, kept: Kept, inside: dict[str, list[str]]
) -> Iterator[tuple[str, str | None]]:
    """A record names at most the first files of a folder. The rest are known where it is kept."""
    for name, out in run.files.items():
        if out.has_bytes and out.raw == digest:
            yield name, None
        elif out.type in TREES:
            if out.raw not in inside:
                inside[out.raw] = [path for path, one in out.members.items() if one == digest]
                with suppress(NotKept):
                    members = parts.parse_manifest(kept.fetch(out.raw).read())
                    alike = (member for member in members if member.sha256 == digest)
                    inside[out.raw] = [member.path for member in alike if member.kind != "dir"]
            yield from ((name, path) for path in inside[out.raw])


def _made_info(one: _Made) -> MadeInfo:
    def role(row: RowStatus) -> str:
        if one.id in row.dossier.aside:
            return "set aside"
        if one.id in row.record.evidence:
            return "evidence"
        return str(row.verdicts.get(one.id, Verdict.UNJUDGED))

    run, roles = one.run, [RowRoleInfo(row.id, row.standing, role(row)) for row in one.rows]
    return MadeInfo(one.id, run.procedure, run.subject, run.end, one.output, one.member, roles)


def _made_cells(run: Run, info: MadeInfo) -> list[str]:
    output = f"{info.output}/{info.member}" if info.member else info.output
    roles = ", ".join(f"{row.counts_as}: {row.standing} row {short(row.id)}" for row in info.rows)
    return [
        f"run {short(info.run)}",
        claim_of(run),
        output,
        roles or ("no row" if run.outcome else run.end),
    ]


def _used_cells(run: Run, info: UsedInfo) -> list[str]:
    named = ", ".join(f"{row.standing} row {short(row.id)}" for row in info.rows)
    return [claim_of(run), f"as {info.input}", named or f"{count(info.runs, 'run')}, no row"]
