"""Which runs made these bytes, and which used them."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.formats import parts
from ledgerd.formats.parts import TREES
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.records.model import Observation, Run
from ledgerd.rules.dissent import is_trusted
from ledgerd.rules.state import State
from ledgerd.store.kept import Kept, NotKept
from ledgerd.workflows import latest
from ledgerd.workflows.inspecting.operands import Operands
from ledgerd.workflows.session import Session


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
    newest = latest.latest(session, offline)
    done = which(session, text, newest.state)
    for note in newest.notes:
        session.progress.note(note)
    for row in done.rows:
        claim = [row.record.subject], row.record.masks, row.record.cited
        doubts = [one for one in newest.waiting if one.could_overturn(*claim)]
        if not doubts:
            return structs.replace(done, doubt=None)
        done.doubt = latest.why_unsure(session, doubts[0])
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
