"""`daemon`: runs the daemon's loop in the foreground."""

from typing import Any

from ledgerd.commands import options
from ledgerd.daemon.loop import DaemonSettings, serve
from ledgerd.render.result import Result


class DaemonResult(Result):
    committed: int
    last_error: str | None


@options.daemon_options
def command(**settings: Any) -> DaemonResult:
    """Commit runs, sync, work the queue and re-verify rows.

    Runs in the foreground until SIGTERM or Ctrl-C, and logs to stderr.

    Example: ledgerd daemon --jobs 2 --metrics-file ledgerd.prom
    """
    report = serve(options.ledger(), DaemonSettings(**settings))
    return DaemonResult(report.committed, report.last_error)
