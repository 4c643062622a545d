"""Which runs made these bytes, and which used them.

MEND_ The answer of `which`.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import click
from msgspec import Struct, structs

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed, short
from ledgerd.commands import options
from ledgerd.formats import parts
from ledgerd.formats.parts import TREES
from ledgerd.queries import view
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.queries.operands import Operands
from ledgerd.records.model import Observation, Run
from ledgerd.render import rows
from ledgerd.render.fields import first_rows
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.runs import claim_of
from ledgerd.rules.dissent import Verdict, is_trusted
from ledgerd.rules.state import State
from ledgerd.store.kept import Kept, NotKept


class Made(NamedTuple):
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


class Used(NamedTuple):
    input: str
    run: Run
    """The first of the subject's."""
    runs: int
    rows: list[RowStatus]


class Whereabouts(Struct):
    sha256: str
    made: list[Made] = []
    used: list[Used] = []
    observed: list[tuple[str, Observation, str]] = []
    """Each observation's ID, its record, and the name that it gives."""
    doubt: str | None = None
    name: str = ""
    """The file's own, without its folder."""
    is_empty: bool = False

    @property
    def cited(self) -> list[tuple[Made, RowStatus]]:
        """Where a certified row's evidence wrote these bytes. A signal was never a file."""
        written = (one for one in self.made if one.run.files[one.output].type != "signal")
        pairs = ((one, row) for one in written for row in one.rows if row.standing.holds)
        return [
            (one, row)
            for one, row in pairs
            if one.id in row.record.evidence and is_trusted(row.dossier, one.id)
        ]

    @property
    def rows(self) -> list[RowStatus]:
        """Those that stand for this file. A broken build leaves an empty one, and any may match."""
        named = (row for one, row in self.cited if one.name == self.name and not self.is_empty)
        return list({row.id: row for row in named}.values())


def certified(session: Session, text: str, offline: bool) -> Whereabouts:
    """With the hub's records too, since an upload cannot be called back."""
    if not os.path.lexists(text):
        raise Problem(f"there is no file {text!r}. --certified needs the file itself.")
    newest = view.latest(session, offline)
    done = which(session, text, newest.state)
    for note in newest.notes:
        session.progress.note(note)
    for row in done.rows:
        claim = [row.record.subject], row.record.masks, row.record.cited
        doubts = [one for one in newest.waiting if one.could_overturn(*claim)]
        if not doubts:
            return structs.replace(done, doubt=None)
        done.doubt = view.why_unsure(session, doubts[0])
    return done


def which(session: Session, text: str, state: State | None = None) -> Whereabouts:
    state, kept = state or session.state(), session.home.kept
    done = _asked(session, text)
    inside: dict[str, list[str]] = {}
    for dossier in state.dossiers():
        runs = dossier.runs
        made = [(key, *at) for key in runs for at in _places(runs[key], done.sha256, kept, inside)]
        first = dossier.first_run
        used = [item.name for item in first.definition.inputs if item.sha256 == done.sha256]
        rows = rows_of(dossier) if made or used else []
        done.made += [Made(key, runs[key], output, member, rows) for key, output, member in made]
        done.used += [Used(name, first, len(runs), rows) for name in used]
    done.made.sort(key=lambda one: (one.run.at, one.id))
    done.used.sort(key=lambda one: one.run.at)
    for key, record in state.observations():
        done.observed += [(key, record, h.name) for h in record.hashes if h.sha256 == done.sha256]
    return done


def _asked(session: Session, text: str) -> Whereabouts:
    if os.path.lexists(text):
        (read,) = Operands(session).read(text).outputs.values()
        name = os.path.basename(os.path.abspath(text))
        return Whereabouts(read.raw, name=name, is_empty=not read.size)
    if re.fullmatch("[0-9a-fA-F]{64}", text):
        return Whereabouts(text.lower())
    raise Problem(f"there is no file {text!r}. Name a file, a folder, or a whole SHA-256.")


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


class RowUseJson(Json):
    id: str
    standing: str


class RowRoleJson(RowUseJson):
    counts_as: str


class MadeJson(Json):
    run: str
    procedure: str
    subject: str
    end: str
    output: str
    member: str | None
    rows: list[RowRoleJson]


class UsedJson(Json):
    procedure: str
    subject: str
    input: str
    runs: int
    rows: list[RowUseJson]


class ObservedJson(Json):
    id: str
    name: str
    source: str
    signer: str


class WhichJson(Json):
    sha256: str
    made_by: list[MadeJson]
    used_by: list[UsedJson]
    observed: list[ObservedJson]


class CertifiedJson(Json):
    certified: bool
    rows: list[rows.RowInfo]


def which_reply(done: Whereabouts) -> Reply:
    def roles(one: Made) -> list[RowRoleJson]:
        return [RowRoleJson(row.id, row.standing, _role(one, row)) for row in one.rows]

    made = [MadeJson.of(one, one.run, run=one.id, rows=roles(one)) for one in done.made]
    used = [UsedJson.of(one, one.run) for one in done.used]
    seen = [ObservedJson.of(record, id=key, name=name) for key, record, name in done.observed]
    data = WhichJson(done.sha256, made, used, seen)
    return reply_of(int(not (made or used or seen)), data, _lines(done))


def _role(one: Made, row: RowStatus) -> str:
    if one.id in row.dossier.aside:
        return "set aside"
    if one.id in row.record.evidence:
        return "evidence"
    return str(row.verdicts.get(one.id, Verdict.UNJUDGED))


def _made_cells(one: Made) -> list[str]:
    output = f"{one.output}/{one.member}" if one.member else one.output
    roles = ", ".join(f"{_role(one, r)}: {r.standing} row {short(r.id)}" for r in one.rows)
    rowless = "no row" if one.run.outcome else one.run.end
    return [f"run {short(one.id)}", claim_of(one.run), output, roles or rowless]


def _used_cells(one: Used) -> list[str]:
    named = ", ".join(f"{r.standing} row {short(r.id)}" for r in one.rows)
    return [claim_of(one.run), f"as {one.input}", named or f"{count(one.runs, 'run')}, no row"]


def _lines(done: Whereabouts) -> Iterator[Line]:
    yield f"sha256 {done.sha256}"
    made, used = [*map(_made_cells, done.made)], [*map(_used_cells, done.used)]
    seen = [[name, f"in {r.source}", f"by {r.signer}", short(k)] for k, r, name in done.observed]
    for title, table in [("made by", made), ("used by", used), ("observed, not certified", seen)]:
        if table:
            yield from (f"{title}:", *first_rows(table))
    if not (made or used or seen):
        yield "No recorded run made or used these bytes."


def certified_reply(done: Whereabouts) -> Reply:
    found, standing = which_reply(done), done.rows
    code = 1 if not standing else 2 if done.doubt else 0
    if code == 2:
        verdict = yellow(f"cannot tell: {done.doubt}")
    elif standing:
        verdict = green(f"certified: the evidence of row {short(standing[0].id)} made these bytes")
    elif done.is_empty:
        verdict = red("not certified: it is empty, as a build that broke may leave it")
    elif names := sorted({one.name for one, _ in done.cited}):
        verdict = red(
            f"not certified: these bytes were made as {listed(names)}, and not as {done.name}"
        )
    else:
        verdict = red("not certified: the evidence of no certified row made these bytes")
    lines = [*found.lines, verdict]
    made = [] if done.cited or done.is_empty else done.made
    agreeing = [(one, r) for one in made for r in one.rows if one.id in r.member_of]
    for _, row in [pair for pair in agreeing if code == 1 and pair[1].standing.holds][:1]:
        get = f"ledgerd get {short(row.id)}:{agreeing[0][0].output} -o FILE"
        lines.append(f"They agree with that row only under its masks. `{get}` writes its own.")
    return reply_of(code, [*found.parts, CertifiedJson(code == 0, rows.row_infos(standing))], lines)


@click.argument("file", type=click.Path())
@options.flag("--certified", "Exit 0 only if a certified row's evidence made them.", to="only")
@options.offline_option
def command(file: str, only: bool, offline: bool) -> Reply:
    """Say which runs made these bytes, and which rows used them.

    FILE may be a folder, or a SHA-256. Exits 1 if the ledger does not know it.

    Example: ledgerd which autosave.sav
    """
    if only:
        return certified_reply(certified(options.session(), file, offline))
    return which_reply(which(options.session(), file))
