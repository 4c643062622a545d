"""The procedures that a commit declares, whether it is written out or only read."""

import os
import stat
from functools import cached_property, partial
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
    """The checkout that holds the named file, or else the current folder."""
    try:
        found = SourceRepo.around(named_file.absolute().parent if named_file else Path.cwd())
    except (Problem, OSError):
        found = SourceRepo.around(Path.cwd())
    if not found.top:
        raise Problem(f"{found.git_dir} has no checkout. Run this in the project's folder.")
    return found


def project_folder(commit: SourceCommit, named_file: Path | None) -> Path:
    """In the checkout. A file of procedures that is kept outside serves the project here."""
    top, here = commit.repository.top, Path.cwd().resolve()
    assert top
    if named_file and (folder := named_file.absolute().parent.resolve()).is_relative_to(top):
        return folder
    above = [one for one in (here, *here.parents) if one.is_relative_to(top)]
    for file in (folder / config.FILE_NAME for folder in above):
        if file.exists() or str(file.relative_to(top)) in commit.entries:
            return file.parent
    return top


def label(commit: SourceCommit, path: str) -> str:
    """As `git show` takes it."""
    return f"{commit}:{path if '/' in path else f'./{path}'}"


def declarations(export: CommitFolder, name: str, named_file: Path | None) -> ConfigTable:
    """The commit's, unless a file is named, or the commit lacks the procedure."""
    file, own = export.root / config.FILE_NAME, export.project / config.FILE_NAME
    if file.is_file() and not named_file:
        top = config.parse(file.read_bytes(), label(export.commit, export.name_of(file) or ""))
        if not name or name in top.table("procedures").values or not own.exists():
            return top
    return config.read(name, named_file or (own if own.exists() else None))


def load(export: CommitFolder, name: str, named_file: Path | None) -> Procedure:
    top, pin = declarations(export, name, named_file), partial(_pin, export)
    return config.procedure_in(top, name, export.root, pin).with_origin(commit_folder=export)


def _pin(export: CommitFolder, words: list[str]) -> Command:
    export.borrow_programs(words)
    return decode_commands.pin(words, export.root)


class Committed:
    def __init__(self, commit: SourceCommit, file: str) -> None:
        """`file` is the path of ledgerd.toml in it."""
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
        return config.parse(data, label(self.commit, self.file))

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
