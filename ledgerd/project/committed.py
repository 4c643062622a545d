"""The procedures that a commit declares, read with nothing written out and nothing run."""

import os
import stat
from functools import cached_property
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.project import at_commit, config
from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.procedure import Procedure
from ledgerd.project.repository import Commit
from ledgerd.project.table import Table
from ledgerd.records.model import Command


class Committed:
    def __init__(self, commit: Commit, file: str) -> None:
        """`file` is the path of ledgerd.toml in it."""
        self.commit, self.file = commit, file
        self.root = (TOP / file).parent

    @cached_property
    def files(self) -> CommitFiles:
        return CommitFiles(self.commit)

    @cached_property
    def declarations(self) -> Table:
        if not stat.S_ISREG(self.files.mode(TOP / self.file)):
            raise Problem(f"commit {self.commit} has no {self.file}")
        data = self.files.read(TOP / self.file)
        return config.parse(data, at_commit.label(self.commit, self.file))

    def procedure(self, name: str) -> Procedure:
        return config.procedure_in(self.declarations, name, self.root, self._pin)

    def hashes(self, names: list[str]) -> dict[str, str]:
        """Of those that are files here, by their paths from the root."""
        paths = {name: self.path(name) for name in names}
        found = self.files.hashes(path for path in paths.values() if path.is_relative_to(TOP))
        return {name: found[path] for name, path in paths.items() if path in found}

    def path(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name.replace("{root}", ".")))

    def _pin(self, words: list[str]) -> Command:
        """A program on PATH is the host's, and so has no hash here."""
        return Command(run=words, files=self.hashes(words[int("/" not in words[0]) :]))
