"""Progress on stderr: a live line on a terminal, and plain lines anywhere else."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from ledgerd.base.text import clip, visible
from ledgerd.records.model import Run
from ledgerd.report.lines import Line, emit, yellow
from ledgerd.report.parts.runs import run_line
from ledgerd.runner import RunProgress

if TYPE_CHECKING:
    from ledgerd.report.live import Live


class TerminalProgress(RunProgress):
    def __init__(self, runs_to_stderr: bool, runs_shown: bool = True) -> None:
        self._runs_to_stderr, self._runs_shown = runs_to_stderr, runs_shown
        self._live: Live | None = None

    @contextmanager
    def working(self, what: str, total: int | None = None) -> Iterator[None]:
        if self._live or not sys.stderr.isatty():
            yield
            return
        from ledgerd.report.live import Live

        self._live = Live(visible(what), total)
        try:
            yield
        finally:
            self._live.close()
            self._live = None

    def track(self, commits: list[str]) -> Iterable[str]:
        with self.working("verifying", len(commits)):
            for done, commit in enumerate(commits, 1):
                yield commit
                if self._live:
                    self._live.update(completed=done)

    def transfer(self, what: str, size: int) -> Callable[[int], None]:
        done, lock = 0, threading.Lock()

        def advance(more: int) -> None:
            nonlocal done
            with lock:
                before, done = done, done + more
                said = f"{what}: {done / 1e6:.0f} of {size / 1e6:.0f} MB"
                if self._live:
                    self._live.update(said=said)
                elif 4 * done // size > 4 * before // size:
                    self.step(said)

        return advance

    def output(self, chunk: bytes) -> None:
        if self._live and (lines := chunk[-400:].decode(errors="replace").strip().splitlines()):
            self._live.update(said=clip(lines[-1], 200))

    def recorded(self, run_id: str | None, run: Run) -> None:
        if self._runs_shown:
            self._say(run_line(run_id, run), err=self._runs_to_stderr)

    def step(self, text: str) -> None:
        self._say(text, err=True)

    def note(self, text: str) -> None:
        self._say(yellow(f"note: {text}"), err=True)

    def quote(self, text: str) -> None:
        for line in ("", *text.splitlines(), ""):
            self._say(f"  {line}".rstrip(), err=self._runs_to_stderr)

    def secret(self, prompt: str) -> str | None:
        """From the terminal or from SSH_ASKPASS, chosen as ssh chooses."""
        program, wish = os.environ.get("SSH_ASKPASS"), os.environ.get("SSH_ASKPASS_REQUIRE")
        at_terminal = False
        with suppress(OSError), open("/dev/tty"):
            at_terminal = True
        if program and wish != "never" and (wish in ("prefer", "force") or not at_terminal):
            done = subprocess.run([program, prompt], stdout=subprocess.PIPE, check=False)
            return None if done.returncode else os.fsdecode(done.stdout).rstrip("\r\n")
        if not at_terminal:
            return None
        from getpass import getpass

        with self._paused():
            return getpass(visible(prompt))

    def confirm(self, question: str) -> bool:
        import click

        with self._paused():
            return sys.stdin.isatty() and click.confirm(question, err=True)

    def _say(self, line: Line, err: bool) -> None:
        # A closed pipe must not come between a run and its record.
        with suppress(OSError), self._paused():
            emit([line], err)

    def _paused(self) -> AbstractContextManager[None]:
        return self._live.paused() if self._live else nullcontext()
