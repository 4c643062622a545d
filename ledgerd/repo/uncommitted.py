"""Records that this host has outside its history, and that could overturn what is inside."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ledgerd.host.spool import Spool, read_record
from ledgerd.records import ids
from ledgerd.records.codec import Malformed, parse
from ledgerd.records.model import Filed, Policy, Record, Rejudgement, Run, Withdrawal
from ledgerd.repo import audit, hub
from ledgerd.repo.git import Git
from ledgerd.repo.hub import CommittedRecord
from ledgerd.rules.state import State
from ledgerd.system import disk

EVERY_SUBJECT = ""


class Uncommitted(NamedTuple):
    """A record that is not in the history, and where it waits."""

    path: Path
    record: Record

    @property
    def subject(self) -> str:
        return subject_of(self.record)


def subject_of(record: Record) -> str:
    return record.subject if isinstance(record, Filed) else EVERY_SUBJECT


def may_overturn(record: Record) -> bool:
    """Return whether a record of this sort can ever unsettle a claim."""
    if isinstance(record, Run):
        return record.end != "void"  # Under any instrument, one that agrees can convict another.
    return isinstance(record, Policy | Withdrawal | Rejudgement)


def uncommitted(
    spool: Spool, state: State, matters: Callable[[Record], bool] = may_overturn
) -> Iterator[Uncommitted]:
    """Yield the records in the spool that `state` has not got, and that may overturn a claim."""
    for path in (*spool.pending(), *disk.listing(spool.held), *spool.parked_runs()):
        with suppress(OSError, Malformed):
            data, record = read_record(path)
            is_stray = path.parent != spool.held and not isinstance(record, Run)
            if matters(record) and not (is_stray or state.holds(ids.sha256(data), record)):
                yield Uncommitted(path, record)


def committed_since(git: Git, spool: Spool, state: State) -> Iterator[Uncommitted]:
    """Yield the same of what was committed after `state` was read, and has left the spool."""
    if git.tip() == state.commit:
        return
    for oid in hub.find_fork(git.objects, state.commit, audit.verified_state(git).commit).theirs:
        record = parse(CommittedRecord(git.objects, oid).read())
        if may_overturn(record):
            yield Uncommitted(spool.ready, record)
