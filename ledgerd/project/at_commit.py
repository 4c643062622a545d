"""The procedures that a commit declares, whether it is written out or only read."""

import os
import stat
from functools import cached_property
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.formats import decode_commands
from ledgerd.project import config
from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.commit_folder import CommitFolder
from ledgerd.project.procedure import ConfigTable, Procedure
from ledgerd.project.source_repo import SourceCommit, SourceRepo
from ledgerd.records.model import Command


def repository_of(named_file: Path | None) -> SourceRepo:
    """Return the repository of the named file, or else of this folder. Raise Problem if bare."""
    try:
        found = SourceRepo.around(named_file.absolute().parent if named_file else Path.cwd())
    except (Problem, OSError):
        found = SourceRepo.around(Path.cwd())
    _ = found.work_tree
    return found


def project_folder(commit: SourceCommit, named_file: Path | None) -> Path:
    """Return the project's root in the checkout. A file kept outside serves the project here."""
    top, here = commit.repository.work_tree, Path.cwd().resolve()
    named = named_file.absolute().parent.resolve() if named_file else None
    if named and named.is_relative_to(top):
        return named
    above = [one for one in (here, *here.parents) if one.is_relative_to(top)]
    for file in (folder / config.FILE_NAME for folder in above):
        if file.exists() or str(file.relative_to(top)) in commit.entries:
            return file.parent
    return top


def _label(commit: SourceCommit, path: str) -> str:
    """Return a file's name as `git show` takes it."""
    return f"{commit}:{path}" if "/" in path else f"{commit}:./{path}"


def declarations(folder: CommitFolder, name: str, named_file: Path | None) -> ConfigTable:
    """Return the commit's ledgerd.toml, unless a file is named, or it lacks the procedure."""
    file, own = folder.root / config.FILE_NAME, folder.project / config.FILE_NAME
    if file.is_file() and not named_file:
        top = config.parse(file.read_bytes(), _label(folder.commit, folder.name_of(file) or ""))
        if not name or name in top.table("procedures").values or not own.exists():
            return top
    return config.read(name, named_file or (own if own.exists() else None))


def load(folder: CommitFolder, name: str, named_file: Path | None) -> Procedure:
    """Return a procedure that is to run from a written-out commit."""

    def pin(words: list[str]) -> Command:
        folder.borrow_programs(words)
        return decode_commands.pin(words, folder.root)

    procedure = config.procedure_in(declarations(folder, name, named_file), name, folder.root, pin)
    return procedure.with_origin(commit_folder=folder)


class Committed:
    """A commit's project, read with nothing written out or run. `file` is its ledgerd.toml."""

    def __init__(self, commit: SourceCommit, file: str) -> None:
        self.commit, self.file = commit, file
        self.root = (TOP / file).parent

    @cached_property
    def files(self) -> CommitFiles:
        return CommitFiles(self.commit)

    @cached_property
    def declarations(self) -> ConfigTable:
        if not stat.S_ISREG(self.files.mode(TOP / self.file)):
            raise Problem(f"commit {self.commit} has no {self.file}")
        data = self.files.read(TOP / self.file)
        return config.parse(data, _label(self.commit, self.file))

    def procedure(self, name: str) -> Procedure:
        return config.procedure_in(self.declarations, name, self.root, self._pin)

    def hashes(self, names: list[str]) -> dict[str, str]:
        """Return the hash of each of these paths from the root that is a file here."""
        paths = {name: self.path(name) for name in names}
        found = self.files.hashes(path for path in paths.values() if path.is_relative_to(TOP))
        return {name: found[path] for name, path in paths.items() if path in found}

    def path(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name.replace("{root}", ".")))

    def _pin(self, words: list[str]) -> Command:
        # A program on PATH is the host's, and so has no hash here.
        return Command(run=words, files=self.hashes(words if "/" in words[0] else words[1:]))
