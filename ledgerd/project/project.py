"""The user's procedures: as the checkout has them, or a commit that is written out or only read."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.progress import Progress
from ledgerd.formats import decode_commands
from ledgerd.project import config
from ledgerd.project.commit_files import TOP, CommitFiles
from ledgerd.project.commit_folder import CommitFolder, written_out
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
        if file.exists() or file.relative_to(top).as_posix() in commit.entries:
            return file.parent
    return top


def _label(commit: SourceCommit, path: str) -> str:
    """Return a file's name as `git show` takes it."""
    return f"{commit}:{path}" if "/" in path else f"{commit}:./{path}"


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


class Project(Struct, frozen=True):
    """Where procedures are loaded from, to be run."""

    config: Path | None = None
    """The file of procedures, if one was named. Otherwise it is the nearest."""
    commit_folder: CommitFolder | None = None
    """The commit that stands in for the checkout."""
    is_named: bool = True
    """Whether `config` stands in for the file of a commit too, or only locates the project."""

    @property
    def rev(self) -> str | None:
        """What to give `--rev` for the same project."""
        return str(self.commit_folder.commit) if self.commit_folder else None

    def procedure(self, name: str) -> Procedure:
        """Return the procedure with this name. Raise Problem if it is missing or malformed."""
        folder = self.commit_folder
        if not folder:
            return config.load(name, self.config)

        def pin(words: list[str]) -> Command:
            folder.borrow_programs(words)
            return decode_commands.pin(words, folder.root)

        procedure = config.procedure_in(self._declarations(name), name, folder.root, pin)
        return procedure.with_origin(commit_folder=folder)

    def names(self) -> list[str]:
        """Return the names of all procedures. Raise Problem if there is no file of them."""
        return config.names_in(self._declarations(""))

    def lends(self, name: str) -> bool:
        """Return whether the checkout has this procedure, for a commit that may lack it."""
        if not (self.commit_folder and (self.commit_folder.project / config.FILE_NAME).exists()):
            return False
        return name in config.names_in(config.read(name, self.config))

    @contextmanager
    def at(self, rev: str | SourceCommit, progress: Progress) -> Iterator["Project"]:
        """Write a commit out, and yield the project as it has it. Raise Problem for a bad one."""
        commit = repository_of(self.config).commit(rev) if isinstance(rev, str) else rev
        with ExitStack() as stack:
            with progress.working(f"exporting {commit}"):
                folder = project_folder(commit, self.config)
                written = stack.enter_context(written_out(commit, folder))
            yield Project(self.config, written, self.is_named)

    def _declarations(self, name: str) -> ConfigTable:
        """Return the commit's ledgerd.toml, unless a file is named, or it lacks the procedure."""
        folder, named = self.commit_folder, self.config
        if not folder or (named and self.is_named):
            return config.read(name, named)
        file, own = folder.root / config.FILE_NAME, folder.project / config.FILE_NAME
        if file.is_file():
            label = _label(folder.commit, folder.name_of(file) or "")
            top = config.parse(file.read_bytes(), label)
            if not name or name in top.table("procedures").values or not own.exists():
                return top
        return config.read(name, own if own.exists() else None)
