"""Looks over the rows after the ledger changes: rejudges, raises the alarm, and schedules."""

import os
import sys
from collections import Counter
from collections.abc import Iterator

from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, short
from ledgerd.daemon import children
from ledgerd.daemon.chores import Reviewed
from ledgerd.daemon.logs import log
from ledgerd.daemon.schedule import Registered, Registry, enqueue_cosigning, enqueue_due
from ledgerd.host import state_files
from ledgerd.repo.queries.claims import RowStatus, SetStatus, rows_of, sets_of
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier
from ledgerd.runner.plan import environment
from ledgerd.system import disk, process_group, scratch, signals
from ledgerd.workflows.rejudge import rejudge_for_rows
from ledgerd.workflows.session import Session

_ALARM_SECONDS = 300


def main(session: Session, words: list[str]) -> None:
    done, registry = Reviewed(), Registry(session)
    try:
        standings, contested, registered = Counter[str](), [], []
        # Only these are held on to, since each holds every record of its subject.
        for claim in _claims(session):
            contested += [claim] if claim.standing is Standing.CONTESTED else []
            if isinstance(claim, RowStatus):
                standings[str(claim.standing)] += 1
                if (found := registry.find(claim)) and found.procedure.reverify:
                    registered.append(found)
        done.standings = dict(standings)
        _raise_alarms(session, contested, registry, done.errors)
        waits = [enqueue_due(session, registered)]
        waits += [enqueue_cosigning(session, registry)] if "cosign" in words else []
        done.next_due = min((wait for wait in waits if wait is not None), default=None)
        done.is_complete = True
    except (Problem, Refusal, OSError) as error:
        done.errors.append(str(error))
    done.files = sorted(registry.files)[:50]
    done.errors = [clip(error, 500) for error in (done.errors + registry.errors)[:3]]
    sys.stdout.buffer.write(state_files.encode(done))


def _claims(session: Session) -> Iterator[RowStatus | SetStatus]:
    """A run that the daemon committed has not yet been judged under other claims' masks."""
    for dossier in session.state().dossiers():
        found = _claims_of(dossier)
        live = [one for one in found if one.id in dossier.live_claims]
        unjudged = {key: dossier.runs[key] for one in live for key in one.unjudged}
        if unjudged and rejudge_for_rows(session, dossier.subject, unjudged).made:
            found = _claims_of(session.state().dossier(dossier.subject))
        yield from found


def _claims_of(dossier: Dossier) -> list[RowStatus | SetStatus]:
    return [*rows_of(dossier), *sets_of(dossier)]


def _raise_alarms(
    session: Session, claims: list[RowStatus | SetStatus], registry: Registry, errors: list[str]
) -> None:
    """Once each time that a claim becomes contested, and again if a crash leaves that in doubt."""
    folder = disk.make_folder(session.home.path / "daemon" / "contested")
    contested = {one.id: one for one in claims}
    for marker in disk.listing(folder):
        if not contested.pop(marker.name, None):
            marker.unlink()
    for key, one in contested.items():
        noun, name = "row" if isinstance(one, RowStatus) else "outcome set", one.record.procedure
        log.warning("%s %s of %s is contested by run %s", noun, key, name, one.dissent[0])
        found = registry.find(one)
        if found and found.procedure.on_contested and (error := _run_alarm(session, found)):
            errors.append(f"on_contested for {noun} {short(key)}: {error}")
        disk.write_atomically(folder / key, b"")


def _run_alarm(session: Session, found: Registered) -> str | None:
    procedure, status = found.procedure, found.status
    values = {"root": str(procedure.root)}
    words = environment.command_line(procedure, "on_contested", procedure.on_contested, values)
    env = os.environ | {
        "LEDGERD_LEDGER": str(session.home.path),
        "LEDGERD_PROCEDURE": procedure.name,
        "LEDGERD_SUBJECT": status.record.subject,
        "LEDGERD_ROW": status.id,
        "LEDGERD_RUN": status.dissent[0],
    }
    with scratch.folder() as folder, signals.deferred_stop() as stop:
        logs = {name: folder / name for name in ("stdout", "stderr")}
        try:
            ending = process_group.launch(
                words, procedure.root, env, None, logs, _ALARM_SECONDS, stop, lambda _: None, None
            )
        except OSError as error:
            return f"could not start {words[0]!r}: {error.strerror}"
        said = logs["stderr"].read_bytes()[-300:].decode(errors="replace").strip()
    if stop.signal:
        raise KeyboardInterrupt
    how = f"timed out after {_ALARM_SECONDS} s" if ending.timed_out else f"exit {ending.exit}"
    return f"{how}: {said}" if ending.status else None


if __name__ == "__main__":
    children.as_child(main)
