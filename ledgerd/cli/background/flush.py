from pathlib import Path

from ledgerd.base.text import count, short
from ledgerd.cli import options
from ledgerd.report.parts.hub import renamed_lines
from ledgerd.report.reply import Json, Reply
from ledgerd.system import disk
from ledgerd.workflows.sharing.taking_in import TakenIn, take_in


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
    return Reply(int(bool(held or taken.refused)), data, lines)
