"""`flush --from`: signs what a scratch ledger recorded, so that no procedure runs near the key."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.host.home import DEFAULT_NAME, Home
from ledgerd.host.spool import read_run
from ledgerd.ledger import LocalLedger
from ledgerd.records import codec, ids
from ledgerd.records.model import Rejudgement, Row, Run
from ledgerd.render.hub import renamed_lines
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.repo import salvage
from ledgerd.repo.writer import Batch
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections
from ledgerd.system import disk


class TakenIn(Struct):
    runs: int = 0
    rows: list[str] = []
    refused: list[str] = []
    """Why, for each rejudgement or row that the rules of this ledger refuse."""


def take_in(ledger: LocalLedger, path: Path) -> TakenIn:
    """Spools and commits its runs, and then offers its rejudgements and rows to the rules.

    The procedures could write there, so it is read as plain objects, and nothing else is taken.
    """
    other = Home(path / DEFAULT_NAME if (path / DEFAULT_NAME).is_dir() else path)
    if not (other.path / "objects").is_dir():
        raise Problem(f"--from {path}: this is not a ledger")
    records, writer = _records_in(other), ledger.writer
    if strangers := {record.signer for record in records.values()} - {writer.name}:
        cure = f"Make that ledger with `ledgerd init --name {writer.name}`"
        raise Problem(
            f"--from {path}: its runs are {min(strangers)}'s, and not this key's. {cure}."
        )
    ledger.require_newest_format()
    done, state = TakenIn(), writer.state()
    for data, record in records.items():
        if isinstance(record, Run) and not state.holds(ids.sha256(data), record):
            ledger.home.spool.put(data, is_run=True)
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


class FlushJson(Json):
    committed: int
    pending: int
    parked: list[str]
    renamed: dict[str, str]
    rows: list[str]
    refused: list[str]


@options.repeated(
    "--adopt SIGNER",
    "Sign this signer's waiting runs as your own. They can then dissent, but not support.",
)
@options.value(
    "--from LEDGER",
    "Also sign the runs and rows of this scratch ledger.",
    options.FOLDER,
    to="other",
)
def command(adopt: tuple[str, ...], other: Path | None) -> Reply:
    """Commit the runs that wait in the spool.

    Every command that writes does this first, as after a crash or a full disk.
    Exits 1 if a run still waits, or a row is refused.

    Example: ledgerd flush
    """
    session = options.session()
    writer = session.writer
    committed = writer.flush(set(adopt) - {writer.name})
    taken = take_in(session, other) if other else TakenIn()
    committed, held = committed + taken.runs, writer.held
    disk.sweep_scratch(disk.scratch_root())
    parked = [str(path) for path in session.home.spool.parked_files()]
    lines = [
        f"committed {count(committed, 'run')}",
        *renamed_lines(writer.renamed),
        *(f"run {short(key)} still waits: {why}" for key, (_, why) in held.items()),
        *(f"parked: {path}; the reason is in {path}.why" for path in parked),
        *(f"certified, as row {short(key)}" for key in taken.rows),
        *(f"refused: {why}" for why in taken.refused),
    ]
    data = FlushJson(committed, len(held), parked, writer.renamed, taken.rows, taken.refused)
    return reply_of(int(bool(held or taken.refused)), data, lines)
