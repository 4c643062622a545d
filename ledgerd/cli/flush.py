import click

from ledgerd.cli import options
from ledgerd.records.text import count, short
from ledgerd.report.lines import Reply


@click.command("flush")
@options.shared_options
def command() -> Reply:
    """Commit the runs that wait in the spool.

    Every command that writes does this first, as after a crash or a full disk.
    Exits 1 if a run still waits.
    """
    session = options.session()
    committed, held = session.writer.flush(), session.writer.held
    parked = [str(path) for path in session.home.spool.parked_files()]
    lines = [
        f"committed {count(committed, 'run')}",
        *(f"run {short(key)} still waits: {why}" for key, (_, why) in held.items()),
        *(f"parked: {path}; the reason is in {path}.why" for path in parked),
    ]
    return Reply(
        int(bool(held)), {"committed": committed, "pending": len(held), "parked": parked}, lines
    )
