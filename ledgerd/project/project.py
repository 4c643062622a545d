"""The user's procedures, as the checkout has them or as one commit does."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import Struct

from ledgerd.base.progress import Progress
from ledgerd.project import at_commit, config
from ledgerd.project.commit_folder import CommitFolder, written_out
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import SourceCommit


class Project(Struct, frozen=True):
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
        """Return the procedure with this name. Raises Problem if it is missing or malformed."""
        if self.commit_folder:
            return at_commit.load(self.commit_folder, name, self._named)
        return config.load(name, self.config)

    def names(self) -> list[str]:
        """Return the names of all procedures. Raises Problem if there is no file of them."""
        if self.commit_folder:
            return config.names_in(at_commit.declarations(self.commit_folder, "", self._named))
        return config.names_in(config.read("", self.config))

    def lends(self, name: str) -> bool:
        """Return whether the checkout has this procedure, for a commit that may lack it."""
        if not (self.commit_folder and (self.commit_folder.project / config.FILE_NAME).exists()):
            return False
        return name in config.names_in(config.read(name, self.config))

    @contextmanager
    def at(self, rev: str | SourceCommit, progress: Progress) -> Iterator["Project"]:
        """Write a commit out, and yield the project as it has it. Raises Problem for a bad one."""
        commit = at_commit.repository_of(self.config).commit(rev) if isinstance(rev, str) else rev
        with ExitStack() as stack:
            with progress.working(f"exporting {commit}"):
                folder = at_commit.project_folder(commit, self.config)
                written = stack.enter_context(written_out(commit, folder))
            yield Project(self.config, written, self.is_named)

    @property
    def _named(self) -> Path | None:
        return self.config if self.is_named else None
