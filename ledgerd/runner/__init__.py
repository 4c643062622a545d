"""From a procedure to a run's record: planning, staging, launching and collecting."""

from ledgerd.base.progress import Progress
from ledgerd.records.model import Run


class RunProgress(Progress):
    def output(self, stream: str, chunk: bytes) -> None:
        """The running command printed this, to "stdout" or "stderr"."""

    def echo(self, stream: str, chunk: bytes) -> None:
        """The same, of a run that is the user's own."""

    def quote(self, text: str) -> None:
        """Lines of a file that was written."""

    def step(self, text: str) -> None:
        """One of many steps has begun or ended."""

    def recorded(self, run_id: str | None, run: Run) -> None:
        """A run has ended. If it has an ID, its record is durable."""
