"""Progress on stderr: a live line on a terminal, and plain lines anywhere else."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from getpass import getpass
from typing import TYPE_CHECKING, Any

import click

from ledgerd.base.text import clip, visible
from ledgerd.records.model import Run
from ledgerd.render.lines import Line, emit, yellow
from ledgerd.render.runs import run_line
from ledgerd.runner import RunProgress
from ledgerd.system import machine

if TYPE_CHECKING:
    import rich.progress

_WAIT_SECONDS = 0.15


class TerminalProgress(RunProgress):
    def __init__(self, runs_to_stderr: bool, runs_shown: bool = True) -> None:
        self._runs_to_stderr, self._runs_shown = runs_to_stderr, runs_shown
        self._live: _LiveLine | None = None

    @contextmanager
    def working(self, what: str, total: int | None = None) -> Iterator[None]:
        if self._live or not sys.stderr.isatty():
            yield
            return

        self._live = _LiveLine(visible(what), total)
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

    def echo(self, stream: str, chunk: bytes) -> None:
        out = sys.stderr if stream == "stderr" or self._runs_to_stderr else sys.stdout
        with suppress(OSError):
            out.buffer.write(chunk)
            out.buffer.flush()

    def output(self, stream: str, chunk: bytes) -> None:
        lines = chunk[-400:].decode(errors="replace").strip().splitlines()
        if self._live and lines:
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
        """Ask the terminal or SSH_ASKPASS, chosen as ssh chooses. Return None if neither can."""
        program, wish = os.environ.get("SSH_ASKPASS"), os.environ.get("SSH_ASKPASS_REQUIRE")
        at_terminal = False
        with suppress(OSError), open(machine.TERMINAL):
            at_terminal = True
        if program and wish != "never" and (wish in ("prefer", "force") or not at_terminal):
            done = subprocess.run([program, prompt], stdout=subprocess.PIPE, check=False)
            return None if done.returncode else os.fsdecode(done.stdout).rstrip("\r\n")
        if not at_terminal:
            return None
        with self._paused():
            return getpass(visible(prompt))

    def confirm(self, question: str) -> bool:
        with self._paused():
            return sys.stdin.isatty() and click.confirm(question, err=True)

    def _say(self, line: Line, err: bool) -> None:
        # A closed pipe must not come between a run and its record.
        with suppress(OSError), self._paused():
            emit([line], err)

    def _paused(self) -> AbstractContextManager[None]:
        return self._live.paused() if self._live else nullcontext()


class _LiveLine:
    """The line on a terminal. It waits a moment, so that quick work does not pay for rich."""

    def __init__(self, what: str, total: int | None) -> None:
        self._what, self._total = what, total
        self._fields: dict[str, Any] = {"said": ""}
        self._shown: rich.progress.Progress | None = None
        self._lock = threading.Lock()
        self._timer = threading.Timer(_WAIT_SECONDS, self._show)
        self._timer.start()

    def update(self, **fields: Any) -> None:
        with self._lock:
            self._fields |= fields
            if self._shown:
                self._shown.update(self._shown.task_ids[0], **fields)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            if self._shown:
                self._shown.stop()
            yield
            if self._shown:
                self._shown.start()

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._shown:
            self._shown.stop()

    def _show(self) -> None:
        display = _display(self._total is not None)
        with self._lock:
            display.add_task(self._what, total=self._total, **self._fields)
            display.start()
            self._shown = display


def _display(counted: bool) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    tail = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        *([progress.BarColumn(), progress.MofNCompleteColumn()] if counted else []),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[said]}", "dim", markup=False, table_column=tail),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
