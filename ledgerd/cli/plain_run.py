"""`run` with no option but --json. Scripts call it in loops, and click is slow to import."""

import os
from pathlib import Path

from ledgerd.report.reply import Reply


def is_plain(words: list[str]) -> bool:
    """Whether click would have nothing to parse, check or complete."""
    plain = [word for word in words if word != "--json"]
    return plain[:1] == ["run"] and len(plain) > 1 and not any(w.startswith("-") for w in plain)


def plain_run(words: list[str]) -> Reply:
    plain = [word for word in words if word != "--json"]
    named = (os.environ.get(f"LEDGERD_{name}") for name in ("LEDGER", "CONFIG", "KEY"))
    ledger, config, key = (Path(text) if text else None for text in named)
    from ledgerd.report.progress import TerminalProgress
    from ledgerd.report.record.run import run_reply
    from ledgerd.workflows.session import Session

    session = Session(ledger, config, key, TerminalProgress(plain != words))
    return run_reply(session, plain[1], plain[2:])
