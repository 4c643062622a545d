"""The one place that starts the `git` command, and the environments that it is given.

Each function that starts it raises NoGit if it is not installed. Unless `env` is given, which is
then the whole environment, Git gets `git_environment()`.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import IO, Any, NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.system import IS_LINUX, process_control

NO_GIT = "there is no `git` on PATH. Install Git."

# A hook that calls ledgerd passes these on, and they would name its repository and not ours.
_LOCATING = re.compile(
    "GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|NAMESPACE|QUARANTINE_PATH|SHALLOW_FILE|GRAFT_FILE"
    "|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)
_MOST_SAID = 1 << 16


class NoGit(Problem):
    """The `git` command is not installed."""


class GitExit(NamedTuple):
    """How Git ended, and what it printed."""

    returncode: int
    stdout: bytes
    stderr: bytes

    @property
    def answer(self) -> str | None:
        """Return the output without its last newline, or None if Git failed."""
        return None if self.returncode else os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def complaint(self) -> str:
        """Return what Git wrote to stderr, or else how it ended."""
        return self.stderr.decode(errors="replace").strip() or f"git ended with {self.returncode}"


def has_git() -> bool:
    """Return whether the `git` command is installed."""
    return shutil.which("git") is not None


def git_environment() -> dict[str, str]:
    """Return the user's environment, with their settings for Git and with messages in English."""
    env = {key: value for key, value in os.environ.items() if not _LOCATING.fullmatch(key)}
    return env | {"LC_ALL": "C", "GIT_NO_REPLACE_OBJECTS": "1"}


def plain_environment() -> dict[str, str]:
    """Return the environment with no variable of Git's, for work on the ledger's own objects."""
    return {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}


def run_git(
    *words: str,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | Path = b"",
    limits: tuple[int, int] | None = None,
) -> GitExit:
    """Run Git to its end, with these bytes or this file as its input. A failure is not raised.

    `limits` are the seconds of CPU time and the bytes of memory that it may take.
    """
    with ExitStack() as stack:
        source = stack.enter_context(stdin.open("rb")) if isinstance(stdin, Path) else PIPE
        streams = {"stdin": source, "stdout": PIPE, "stderr": PIPE}
        child = stack.enter_context(_start(words, env, limits, cwd=cwd, **streams))
        stack.callback(child.kill)  # It is still running only after an interrupt.
        stdout, stderr = child.communicate(None if isinstance(stdin, Path) else stdin)
    return GitExit(child.returncode, stdout, stderr)


@contextmanager
def stream_git(
    *words: str, failure: str, env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> Iterator[IO[bytes]]:
    """Yield Git's output as it comes. Raise Problem(failure) afterwards if Git failed."""
    # From a file, so that neither side waits for the other to empty a pipe.
    with open(os.memfd_create("stdin"), "r+b") if IS_LINUX else tempfile.TemporaryFile() as source:
        source.write(stdin)
        source.seek(0)
        with _start(words, env, stdin=source, stdout=PIPE) as child:
            assert child.stdout
            yield child.stdout
    if child.returncode:
        raise Problem(failure)


def run_git_remote(*words: str, unattended_seconds: int | None) -> GitExit:
    """Run a Git command that talks to a remote. All that it prints is returned as `stderr`.

    With None it may ask for a password, and take any time. With a number it has no terminal, and
    after that long is ended along with its ssh, and fails with "no answer in N s".
    """
    unattended = unattended_seconds is not None
    env = git_environment()
    if unattended:
        env["GIT_TERMINAL_PROMPT"] = "0"
    # A file, since an ssh that stays on as a control master would hold a pipe open.
    with tempfile.TemporaryFile() as log, ExitStack() as stack:
        streams = {"stdin": DEVNULL, "stdout": log, "stderr": log}
        apart = process_control.APART if unattended else {}
        child = stack.enter_context(_start(words, env, None, cwd="/", **apart, **streams))
        try:
            child.wait(unattended_seconds)
        except TimeoutExpired:
            return GitExit(1, b"", f"no answer in {unattended_seconds} s".encode())
        finally:
            if unattended:
                process_control.end_apart(child)
            else:
                child.terminate()
        log.seek(0)
        return GitExit(child.returncode, b"", log.read(_MOST_SAID))


@contextmanager
def _start(
    words: Sequence[str],
    env: Mapping[str, str] | None,
    limits: tuple[int, int] | None = None,
    **how: Any,
) -> Iterator[Popen[bytes]]:
    line, how["env"] = ["git", *words], git_environment() if env is None else env
    with ExitStack() as stack:
        try:
            start = process_control.limited(line, *limits, **how) if limits else Popen(line, **how)
            child = stack.enter_context(start)
        except FileNotFoundError as error:
            if error.filename not in ("git", None):  # It is the working folder that is missing.
                raise
            raise NoGit(NO_GIT) from None
        yield child
