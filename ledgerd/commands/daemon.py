""" """

from typing import Any

from ledgerd.commands import options
from ledgerd.daemon.loop import Settings, serve
from ledgerd.render.result import Json, Reply, reply_of


class StoppedJson(Json):
    committed: int
    last_error: str | None


@options.daemon_options
def command(**settings: Any) -> Reply:
    """Commit runs, sync, work the queue and re-verify rows.

    Runs in the foreground until SIGTERM or Ctrl-C, and logs to stderr.

    Example: ledgerd daemon --jobs 2 --metrics-file ledgerd.prom
    """
    report = serve(options.session(), Settings(**settings))
    return reply_of(0, StoppedJson.of(report), [])
