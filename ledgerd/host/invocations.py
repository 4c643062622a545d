"""How this host's owner called a procedure, so that the daemon can call it the same way.

Only what was typed here is ever run again. A row in the ledger supplies no command, parameter or
path.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.host import state_files
from ledgerd.host.home import Home
from ledgerd.project.procedure import Procedure
from ledgerd.system import disk

# What of the caller's environment decides which programs a run finds, and where it works.
CARRIED = ("PATH", "LEDGERD_SCRATCH", "TMPDIR")


class Invocation(Struct, frozen=True, kw_only=True):
    config: str
    cwd: str
    words: list[str]
    env: dict[str, str] | None = None
    umask: int | None = None
    passed: list[str] = []
    """The `pass_env` names that had a value. The values are not stored."""


def of_caller(procedure: Procedure, words: Sequence[str]) -> Invocation:
    os.umask(umask := os.umask(0o077))
    return Invocation(
        umask=umask,
        config=str(procedure.origin.file),
        cwd=os.getcwd(),
        words=list(words),
        env={name: os.environ[name] for name in CARRIED if name in os.environ},
        passed=[name for name in procedure.pass_env if name in os.environ],
    )


def remember(home: Home, row: str, procedure: Procedure, words: Sequence[str], ran: bool) -> None:
    """Only a command that made agreeing runs has shown that its environment is the right one."""
    if procedure.export:  # The daemon repeats only what is in a checkout.
        return
    called = of_caller(procedure, words)
    if not ran:
        called = structs.replace(called, passed=procedure.pass_env)
    with suppress(OSError):  # The row stands without it.
        if ran or not _file(home, row).exists():
            state_files.save(_file(home, row), called)


def carry_over(home: Home, old_row: str, row: str) -> None:
    """Another host's row has taken the place of this one's."""
    with suppress(OSError):
        if not _file(home, row).exists():
            os.replace(_file(home, old_row), _file(home, row))


def remembered(home: Home) -> set[str]:
    """The rows that `recall` knows."""
    return {name.removesuffix(".json") for name in disk.names(home.path / "invocations")}


def recall(home: Home, row: str) -> Invocation | None:
    if (file := _file(home, row)).exists():
        require_own(file)
    return state_files.load(file, Invocation)


def require_passed(names: Sequence[str], whose: str = "the job's") -> None:
    if missing := [name for name in names if name not in os.environ]:
        raise Problem(f"pass_env: {whose} environment has no {', '.join(missing)}")


def require_own(path: Path) -> None:
    """In a shared folder, another account could otherwise have this one run its commands."""
    if path.stat().st_uid not in (0, os.geteuid()):
        raise Problem(f"{path} belongs to another account, and the daemon serves only its own")


def _file(home: Home, row: str) -> Path:
    return home.path / "invocations" / f"{row}.json"
