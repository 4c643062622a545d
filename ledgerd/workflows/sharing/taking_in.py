"""`flush --from`: signs what a scratch ledger recorded, so that no procedure runs near the key."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Refusal
from ledgerd.host.home import DEFAULT_NAME, Home
from ledgerd.host.spool import read_run
from ledgerd.records import codec, ids
from ledgerd.records.model import Rejudgement, Row, Run
from ledgerd.repo import salvage
from ledgerd.repo.writer import Batch
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections
from ledgerd.workflows.session import Session


class TakenIn(Struct):
    runs: int = 0
    rows: list[str] = []
    refused: list[str] = []
    """Why, for each rejudgement or row that the rules of this ledger refuse."""


def take_in(session: Session, path: Path) -> TakenIn:
    """Spools and commits its runs, and then offers its rejudgements and rows to the rules.

    The procedures could write there, so it is read as plain objects, and nothing else is taken.
    """
    other = Home(path / DEFAULT_NAME if (path / DEFAULT_NAME).is_dir() else path)
    if not (other.path / "objects").is_dir():
        raise Problem(f"--from {path}: this is not a ledger")
    records, writer = _records_in(other), session.writer
    if strangers := {record.signer for record in records.values()} - {writer.name}:
        cure = f"Make that ledger with `ledgerd init --name {writer.name}`"
        raise Problem(
            f"--from {path}: its runs are {min(strangers)}'s, and not this key's. {cure}."
        )
    session.require_newest_format()
    done, state = TakenIn(), writer.state()
    for data, record in records.items():
        if isinstance(record, Run) and not state.holds(ids.sha256(data), record):
            session.home.spool.put(data, is_run=True)
    done.runs = writer.flush()
    for record in records.values():
        try:
            if isinstance(record, Rejudgement):
                writer.append(partial(Batch.add_record, record=record))
            elif isinstance(record, Row):
                done.rows.append(writer.append(partial(_offer, record)))
        except Refusal as refusal:
            done.refused.append(f"{record.summary}: {refusal.message}")
    return done


def _records_in(other: Home) -> dict[bytes, Run | Rejudgement | Row]:
    """Oldest first, with the runs that a cancelled job left in the spool."""
    found: dict[bytes, Run | Rejudgement | Row] = {}
    for read in salvage.every_object(other.path / "objects"):
        if read is None:
            raise Problem(f"{other.path} is damaged, and a run that cannot be read may dissent")
        with suppress(codec.Malformed):
            if read[0] == "blob" and isinstance(
                one := codec.parse(read[1]), Run | Rejudgement | Row
            ):
                found[read[1]] = one
    for path in other.spool.pending():
        with suppress(codec.Malformed):
            data, run = read_run(path)
            found[data] = run
    return dict(sorted(found.items(), key=lambda pair: pair[1].at))


def _offer(row: Row, batch: Batch) -> str:
    """Under this ledger's policy and set-asides, of which the other knew nothing."""
    dossier, policy = batch.state.dossier(row.subject), batch.state.policy
    if existing := standing.holder(dossier, Row, row.route, row.masks):
        return existing
    return batch.add_record(
        structs.replace(
            row,
            min_processes=policy.min_processes,
            min_signers=policy.min_signers,
            require=policy.require,
            set_aside=Objections(dossier, row.masks, row.cited).excused,
        )
    )
