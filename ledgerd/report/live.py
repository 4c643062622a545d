"""The live line on a terminal. It waits a moment, so that quick work does not pay for rich."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import rich.progress

_WAIT_SECONDS = 0.15


class Live:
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
