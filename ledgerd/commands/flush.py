"""`flush`: commits the spool. With `--from` it signs what a scratch ledger recorded.

That way no procedure has to run near the key.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.host.home import DEFAULT_NAME, Home
from ledgerd.host.spool import read_run
from ledgerd.ledger import LocalLedger
from ledgerd.records import codec, ids
from ledgerd.records.model import Rejudgement, Row, Run
from ledgerd.render.hub import renamed_lines
from ledgerd.render.result import Result
from ledgerd.repo import salvage
from ledgerd.repo.writer import Batch
from ledgerd.rules import standing
from ledgerd.rules.rows import derived_fields
from ledgerd.system import disk

_Taken = Run | Rejudgement | Row


class FlushResult(Result):
    committed: int
    pending: int
    parked: list[Path]
    renamed: dict[str, str]
    rows: list[str]
    refused: list[str]
    """Why, for each rejudgement or row that the rules of this ledger refuse."""


@options.repeated(
    "--adopt SIGNER",
    "Sign this signer's waiting runs as your own. They can then dissent, but not support.",
)
@options.value(
    "--from LEDGER", "Also sign the runs and rows of this scratch ledger.", options.FOLDER, "other"
)
def command(adopt: tuple[str, ...], other: Path | None) -> FlushResult:
    """Commit the runs that wait in the spool.

    Every command that writes does this first, as after a crash or a full disk.
    Exits 1 if a run still waits, or a row is refused.

    Example: ledgerd flush
    """
    ledger = options.ledger()
    writer, rows, refused = ledger.writer, [], []
    committed = writer.flush(set(adopt) - {writer.name})
    if other:
        records = _spool_runs_of(ledger, other)
        committed += writer.flush()
        for record in records:
            try:
                if isinstance(record, Rejudgement):
                    writer.append(partial(Batch.add_record, record=record))
                elif isinstance(record, Row):
                    rows.append(writer.append(partial(_offer, record)))
            except Refusal as refusal:
                refused.append(f"{record.summary}: {refusal.message}")
    disk.sweep_scratch(disk.scratch_root())
    parked, held, renamed = ledger.home.spool.parked_files(), writer.held, writer.renamed
    lines = [
        f"committed {count(committed, 'run')}",
        *renamed_lines(renamed),
        *(f"run {short(key)} still waits: {why}" for key, (_, why) in held.items()),
        *(f"parked: {path}; the reason is in {path}.why" for path in parked),
        *(f"certified, as row {short(key)}" for key in rows),
        *(f"refused: {why}" for why in refused),
    ]
    code = int(bool(held or refused))
    return FlushResult(committed, len(held), parked, renamed, rows, refused, code=code, lines=lines)


def _spool_runs_of(ledger: LocalLedger, path: Path) -> list[_Taken]:
    """Put a scratch ledger's new runs in this one's spool, and return all of its records."""
    other = Home(path / DEFAULT_NAME if (path / DEFAULT_NAME).is_dir() else path)
    if not (other.path / "objects").is_dir():
        raise Problem(f"--from {path}: this is not a ledger")
    records, name = _records_in(other), ledger.writer.name
    strangers = {record.signer for record in records.values()} - {name}
    if strangers:
        cause = f"--from {path}: its runs are {min(strangers)}'s, and not this key's"
        raise Problem(f"{cause}. Make that ledger with `ledgerd init --name {name}`.")
    ledger.require_newest_format()
    state = ledger.writer.state()
    for data, record in records.items():
        if isinstance(record, Run) and not state.holds(ids.sha256(data), record):
            ledger.home.spool.put(data, is_run=True)
    return list(records.values())


def _records_in(other: Home) -> dict[bytes, _Taken]:
    """Return its records by their bytes, oldest first, with the runs left in its spool.

    The procedures could write there, so it is read as plain objects, and nothing else is taken.
    """
    found: dict[bytes, _Taken] = {}
    for read in salvage.every_object(other.path / "objects"):
        if read is None:
            raise Problem(f"{other.path} is damaged, and a run that cannot be read may dissent")
        with suppress(codec.Malformed):
            record = codec.parse(read[1]) if read[0] == "blob" else None
            if isinstance(record, _Taken):
                found[read[1]] = record
    for path in other.spool.pending():
        with suppress(codec.Malformed):
            data, run = read_run(path)
            found[data] = run
    return dict(sorted(found.items(), key=lambda pair: pair[1].at))


def _offer(row: Row, batch: Batch) -> str:
    """Add the row under this ledger's policy and set-asides, of which the other knew nothing."""
    dossier, policy = batch.state.dossier(row.subject), batch.state.policy
    existing = standing.duplicated(dossier, row)
    if existing:
        return existing
    derived = derived_fields(dossier, row.masks, row.cited)
    if row.format < 3:
        del derived["old_traces"]
    here = structs.replace(
        row,
        min_processes=policy.min_processes,
        min_signers=policy.min_signers,
        require=policy.require,
        **derived,
    )
    return batch.add_record(here)
