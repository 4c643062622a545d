"""`which`: says which runs made some bytes, and which used them."""

import os
import re
from typing import NamedTuple

import click
from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Reason
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.ledger import LocalLedger
from ledgerd.queries import artifacts, reliance
from ledgerd.queries.artifacts import Artifact
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.queries.reliance import Answer
from ledgerd.queries.view import View, fetched_view
from ledgerd.records.model import Run
from ledgerd.render.fields import first_rows
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Result, exit_code
from ledgerd.render.rows import RowInfo, remarks, row_infos
from ledgerd.render.runs import claim_of
from ledgerd.rules.dissent import Verdict
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import State
from ledgerd.store.kept import Kept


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

    def role_in(self, row: RowStatus) -> str:
        if self.id in row.dossier.aside:
            return "set aside"
        if self.id in row.record.evidence:
            return "evidence"
        if self.id in row.elsewhere:
            return "differs elsewhere"
        if self.run.end == "void":
            return "void"
        return str(row.verdicts.get(self.id, Verdict.UNJUDGED))

    def info(self) -> MadeInfo:
        key, run, output, member, rows = self
        roles = [RowRoleInfo(row.id, row.standing, self.role_in(row)) for row in rows]
        return MadeInfo(key, run.procedure, run.subject, run.end, output, member, roles)

    def cells(self) -> list[str]:
        key, run, output, member, rows = self
        roles = ", ".join(f"{self.role_in(r)}: {r.standing} row {short(r.id)}" for r in rows)
        rowless = "no row" if run.outcome else run.end
        place = f"{output}/{member}" if member else output
        return [f"run {short(key)}", claim_of(run), place, roles or rowless]


@click.argument("file", type=click.Path())
@options.flag("--certified", "Exit 0 only if a certified row's evidence made them.", to="only")
@options.offline_option
def command(file: str, only: bool, offline: bool) -> Result:
    """Say which runs made these bytes, and which rows used them.

    FILE may be a folder, or a SHA-256. Exits 1 if the ledger does not know it.

    Example: ledgerd which autosave.sav
    """
    ledger, is_file = options.ledger(), os.path.lexists(file)
    if only and not is_file:
        raise Problem(f"there is no file {file!r}. --certified needs the file itself.")
    if not is_file:
        if not re.fullmatch("[0-9a-fA-F]{64}", file):
            raise Problem(f"there is no file {file!r}. Name a file, a folder, or a whole SHA-256.")
        return _which(ledger.state(), ledger.home.kept, file.lower())[0]
    # With the hub's records too, since an upload cannot be called back.
    view = fetched_view(ledger, offline) if only else View(ledger.state())
    artifact = artifacts.read(ledger, file)
    result, made = _which(view.state, ledger.home.kept, artifact.sha256)
    if not only:
        return result
    for note in view.notes:
        ledger.progress.note(note)
    found = _answer(view, ledger, artifact, made)
    lines = list(result.lines)
    if not found.why_not:
        row = short(found.rows[0].id)
        lines.append(green(f"certified: the evidence of row {row} made these bytes"))
        lines += [f"  {remark}" for remark in remarks(found.rows[0])]
    colour, word = (red, "not certified") if found.code == 1 else (yellow, "cannot tell")
    for reason in found.why_not:
        lines += [colour(f"{word}: {reason.message}"), f"next: {reason.next}"]
    return CertifiedFileResult(
        **structs.asdict(structs.replace(result, code=found.code, lines=lines)),
        certified=not found.why_not,
        rows=row_infos(list(found.rows)),
        why_not=found.why_not,
    )


def _answer(view: View, ledger: LocalLedger, artifact: Artifact, made: list[_Made]) -> Answer:
    """Return whether a row that may be relied on has made the artifact."""
    rows = {row.id: row for one in made for row in one.rows}
    found = artifacts.makers(ledger, artifact, list(rows.values()))
    if isinstance(found, Reason):
        return Answer([found])
    answers = [reliance.of_row(view, row, ledger.paths) for row in reversed(found)]
    best = min(answers, key=lambda one: (one.code == 1, one.code))
    equal = [row for one in answers if one.code == best.code for row in one.rows]
    return structs.replace(best, rows=equal)


def _which(state: State, kept: Kept, digest: str) -> tuple[WhichResult, list[_Made]]:
    """Return all that the ledger knows of these bytes, and where runs made them."""
    made: list[_Made] = []
    used: list[tuple[Run, UsedInfo]] = []
    search = artifacts.Search(digest, kept)
    for dossier in state.dossiers():
        runs, first = dossier.runs, dossier.first_run
        places = [(key, *at) for key in runs for at in search.places(runs[key])]
        inputs = [item.name for item in first.definition.inputs if item.sha256 == digest]
        rows = rows_of(dossier) if places or inputs else []
        made += [_Made(key, runs[key], output, member, rows) for key, output, member in places]
        uses = [RowUseInfo(row.id, row.standing) for row in rows]
        for name in inputs:
            used.append((first, UsedInfo(first.procedure, first.subject, name, len(runs), uses)))
    made.sort(key=lambda one: (one.run.at, one.id))
    used.sort(key=lambda pair: pair[0].at)
    seen = [
        ObservedInfo(key, one.name, record.source, record.signer)
        for key, record in state.observations()
        for one in record.hashes
        if one.sha256 == digest
    ]
    lines: list[Line] = [f"sha256 {digest}"]
    if made:
        lines += ["made by:", *first_rows([one.cells() for one in made])]
    if used:
        lines += ["used by:", *first_rows([_used_cells(*pair) for pair in used])]
    if seen:
        table = [[one.name, f"in {one.source}", f"by {one.signer}", short(one.id)] for one in seen]
        lines += ["observed, not certified:", *first_rows(table)]
    is_known = bool(made or used or seen)
    if not is_known:
        lines.append("No recorded run made or used these bytes.")
    made_by, used_by = [one.info() for one in made], [info for _, info in used]
    return WhichResult(digest, made_by, used_by, seen, code=exit_code(is_known), lines=lines), made


def _used_cells(run: Run, info: UsedInfo) -> list[str]:
    named = ", ".join(f"{row.standing} row {short(row.id)}" for row in info.rows)
    return [claim_of(run), f"as {info.input}", named or f"{count(info.runs, 'run')}, no row"]
