"""Which ledger, project file and key a command works with."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ledgerd.progress import Progress
from ledgerd.repo import audit, home
from ledgerd.repo.git import Git
from ledgerd.repo.home import Home
from ledgerd.repo.writer import Writer
from ledgerd.rules.state import State
from ledgerd.runner import config, params, workdir
from ledgerd.runner.plan import Plan, make_plan
from ledgerd.runner.procedure import Procedure
from ledgerd.workflows import kept_outputs


@dataclass
class Session:
    ledger: Path | None = None
    config: Path | None = None
    key: Path | None = None
    progress: Progress = field(default_factory=Progress)

    @cached_property
    def home(self) -> Home:
        return home.find(self.ledger)

    @cached_property
    def git(self) -> Git:
        return Git(self.home.path)

    @cached_property
    def writer(self) -> Writer:
        return Writer(self.home, self.key)

    def state(self) -> State:
        return audit.verified_state(self.git)

    def procedure(self, name: str) -> Procedure:
        return config.load(name, self.config)

    @contextmanager
    def plan(self, procedure: Procedure, words: list[str]) -> Iterator[Plan]:
        """Kept outputs that parameters name are on disk for as long as the plan is in use."""
        folders: list[Path] = []

        def lookup(reference: str) -> Path:
            folders.append(Path(tempfile.mkdtemp(prefix="ledgerd-", dir=workdir.scratch_root())))
            return kept_outputs.copy_out(self.state(), self.home.kept, reference, folders[-1])

        try:
            with self.progress.working("hashing the inputs"):
                plan = make_plan(procedure, params.parse(words), lookup, self._own_files())
            for name in params.unfilled(procedure, plan.values):
                self.progress.note(
                    f"{{{name}}} stays as it is; if it is a parameter, add {name}=VALUE"
                )
            yield plan
        finally:
            for folder in folders:
                workdir.remove(folder)

    def command(self, *words: str) -> str:
        """A command line that reaches the same ledger, for the user to paste."""
        options = {"--ledger": self.ledger, "--config": self.config, "--key": self.key}
        flags = [word for flag, path in options.items() if path for word in (flag, str(path))]
        return shlex.join(["ledgerd", *flags, *words])

    def _own_files(self) -> list[Path]:
        logs = [Path(f"/proc/self/fd/{number}") for number in (1, 2)]
        ledger = [self.ledger] if self.ledger else []
        return [path.resolve() for path in (*logs, *ledger, workdir.scratch_root())]
