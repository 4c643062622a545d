"""Progress on stderr: a live line on a terminal, and plain lines anywhere else."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from ledgerd.progress import Progress
from ledgerd.records.model import Run
from ledgerd.records.text import clip, visible
from ledgerd.report.lines import Line, Styled, emit
from ledgerd.report.runs import run_line

if TYPE_CHECKING:
    import rich.progress


class Watcher(Progress):
    def __init__(self, runs_to_stderr: bool) -> None:
        self._runs_to_stderr = runs_to_stderr
        self._live: rich.progress.Progress | None = None

    @contextmanager
    def working(self, what: str, total: int | None = None) -> Iterator[None]:
        if self._live or not sys.stderr.isatty():
            yield
            return
        self._live = _display(total is not None)
        self._live.add_task(visible(what), total=total, said="")
        try:
            with self._live:
                yield
        finally:
            self._live = None

    def track(self, commits: list[str]) -> Iterable[str]:
        with self.working("verifying", len(commits)):
            for commit in commits:
                yield commit
                if self._live:
                    self._live.advance(self._live.task_ids[0])

    def output(self, chunk: bytes) -> None:
        if self._live and (lines := chunk[-400:].decode(errors="replace").strip().splitlines()):
            self._live.update(self._live.task_ids[0], said=clip(lines[-1], 200))

    def recorded(self, run_id: str | None, run: Run) -> None:
        self._say(run_line(run_id, run), err=self._runs_to_stderr)

    def note(self, text: str) -> None:
        self._say(Styled(f"note: {text}", "yellow"), err=True)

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
        with self._paused():
            return sys.stdin.isatty() and click.confirm(question, err=True)

    def _say(self, line: Line, err: bool) -> None:
        # A closed pipe must not come between a run and its record.
        with suppress(OSError), self._paused():
            emit([line], err)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        if self._live:
            self._live.stop()
        yield
        if self._live:
            self._live.start()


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
