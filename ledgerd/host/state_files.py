"""This host's own small files, as JSON with a version, and two that it shares with its daemon.

The daemon's lock also says how the daemon is, and commands read it without importing Git.

An invocation is how this host's owner called a procedure, so that the daemon can call it the same
way. Only what was typed here is ever run again: a row supplies no command, parameter or path.
"""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.host.home import Home
from ledgerd.project.procedure import Procedure
from ledgerd.system import disk, programs

T = TypeVar("T")

# What of the caller's environment decides which programs a run finds, and where it works.
CARRIED_VARIABLES = ("PATH", "LEDGERD_SCRATCH", *programs.TEMPORARY_VARIABLES)

_VERSION = 1
# Always the same size and written in place, so that a full disk can still be reported.
_REPORT_SIZE = 16384
_PAUSE = 0.02
_CATCH_UP_SECONDS = 5


def encode(value: object) -> bytes:
    # The standard library's JSON, since it alone carries file names that are not UTF-8.
    return json.dumps({"format": _VERSION, "data": msgspec.to_builtins(value)}).encode()


def decode(data: bytes, kind: type[T]) -> T:
    """Return what `encode` was given. Raise ValueError if it is anything else."""
    whole = json.loads(data)
    if not isinstance(whole, dict) or whole.get("format") != _VERSION:
        raise ValueError("it is not of a format that this ledgerd knows")
    return msgspec.convert(whole.get("data"), kind)


def save(path: Path, value: object, mode: int = 0o644) -> None:
    disk.make_folder(path.parent)
    disk.write_atomically(path, encode(value), mode)


def load(path: Path, kind: type[T]) -> T | None:
    """Return what was saved, or None if there is no such file. Raise Problem if it is damaged."""
    try:
        return decode(path.read_bytes(), kind)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise Problem(f"{path} cannot be read: {error}") from error


class DaemonReport(Struct, kw_only=True):
    pid: int
    host: str
    signer: str
    since: str
    committed: int = 0
    held: int = 0
    syncs: bool = False
    trouble: str | None = None
    """Why the spool cannot be committed just now."""
    last_error: str | None = None
    last_error_at: str | None = None


class DaemonLock:
    def __init__(self, descriptor: int, report: DaemonReport) -> None:
        self._descriptor = descriptor
        self._published = b""
        self.report = report

    def moved_to(self, home: Home) -> Home | None:
        """Return where the ledger is now, or None if it is where it was."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.fstat(self._descriptor), _lock_file(home).stat()):
                return None
        place = disk.path_of(self._descriptor)
        return Home(place.parent) if place else home

    def publish(self) -> None:
        data = encode(self.report)
        if data != self._published:
            with suppress(OSError):
                disk.write_at(self._descriptor, data.ljust(_REPORT_SIZE), 0)
                self._published = data


@contextmanager
def daemon_lock(home: Home, report: DaemonReport) -> Iterator[DaemonLock]:
    """Hold the daemon's lock, and publish its report. Raise Problem if another daemon has it."""
    descriptor = disk.open_file(_lock_file(home), os.O_RDWR | os.O_CREAT)
    try:
        # A command that is only asking holds the lock too, for an instant.
        for _ in range(25):
            if disk.try_lock(descriptor):
                break
            time.sleep(_PAUSE)
        else:
            other = last_daemon(home)
            who = f"pid {other.pid} on {other.host}, since {other.since}" if other else "starting"
            raise Problem(f"another daemon ({who}) holds {_lock_file(home)}. One serves a ledger.")
        before = last_daemon(home)
        if before:
            report.last_error, report.last_error_at = before.last_error, before.last_error_at
        presence = DaemonLock(descriptor, report)
        presence.publish()
        yield presence
    finally:
        os.close(descriptor)


def running_daemon(home: Home) -> DaemonReport | None:
    """Return the report of the daemon that is up, or None."""
    return last_daemon(home) if disk.is_locked(_lock_file(home)) else None


def last_daemon(home: Home) -> DaemonReport | None:
    """Return the report of the daemon that is up, or that last was, or None."""
    for _ in range(3):
        try:
            return decode(_lock_file(home).read_bytes(), DaemonReport)
        except OSError:
            break
        except ValueError:  # Caught in the middle of a write.
            time.sleep(_PAUSE)
    return None


def let_daemon_catch_up(home: Home) -> None:
    """Wait a little for the spool, so that a command sees the runs of the command before it."""
    waiting, deadline = set(home.spool.waiting()), time.monotonic() + _CATCH_UP_SECONDS
    while waiting and time.monotonic() <= deadline:
        report = running_daemon(home)
        if not report or report.trouble or len(waiting) <= report.held:
            return
        time.sleep(_PAUSE)
        waiting &= set(home.spool.waiting())


def _lock_file(home: Home) -> Path:
    return home.path / "daemon.lock"


class Invocation(Struct, frozen=True, kw_only=True):
    config: str
    cwd: str
    words: list[str]
    env: dict[str, str] | None = None
    umask: int | None = None
    passed: list[str] = []
    """The `pass_env` names that had a value. The values are not stored."""


def invocation_of_caller(procedure: Procedure, words: Sequence[str]) -> Invocation:
    umask = os.umask(0o077)
    os.umask(umask)
    return Invocation(
        umask=umask,
        config=str(procedure.origin.file),
        cwd=os.getcwd(),
        words=list(words),
        env={name: os.environ[name] for name in CARRIED_VARIABLES if name in os.environ},
        passed=[name for name in procedure.pass_env if name in os.environ],
    )


def remember_invocation(
    home: Home, row: str, procedure: Procedure, words: Sequence[str], ran: bool
) -> None:
    """Note how a row's procedure was called, in place of an earlier note only if it `ran`.

    Only a command that made agreeing runs has shown that its environment is the right one.
    """
    if procedure.origin.commit_folder:  # The daemon repeats only what is in a checkout.
        return
    called = invocation_of_caller(procedure, words)
    if not ran:
        called = structs.replace(called, passed=procedure.pass_env)
    with suppress(OSError):  # The row stands without it.
        if ran or not _invocation_file(home, row).exists():
            save(_invocation_file(home, row), called)


def move_invocation(home: Home, old_row: str, row: str) -> None:
    """Hand an invocation on to another host's row that has taken the place of this one's."""
    with suppress(OSError):
        if not _invocation_file(home, row).exists():
            disk.replace(_invocation_file(home, old_row), _invocation_file(home, row))


def rows_with_invocations(home: Home) -> set[str]:
    return {name.removesuffix(".json") for name in disk.names(home.path / "invocations")}


def recall_invocation(home: Home, row: str) -> Invocation | None:
    """Return how a row's procedure was called here, or None. Raise Problem if not trusted."""
    file = _invocation_file(home, row)
    if file.exists():
        require_own(file)
    return load(file, Invocation)


def require_passed(names: Sequence[str], whose: str = "the job's") -> None:
    missing = [name for name in names if name not in os.environ]
    if missing:
        raise Problem(f"pass_env: {whose} environment has no {', '.join(missing)}")


def require_own(path: Path) -> None:
    """Raise Problem for another account's file, which could have this one run its commands."""
    if not disk.is_trusted(path):
        raise Problem(f"{path} belongs to another account, and the daemon serves only its own")


def _invocation_file(home: Home, row: str) -> Path:
    return home.path / "invocations" / f"{row}.json"
