"""This host's copy of a ledger, with the files and the key beside it. All of it opens lazily."""

import shlex
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.host import home, state_files
from ledgerd.records.model import FORMAT
from ledgerd.rules.state import State
from ledgerd.runner import RunProgress
from ledgerd.runner.conclusion import rescue
from ledgerd.store.bucket import Bucket, BucketPlace, KeptWithBucket
from ledgerd.store.kept import Kept

# These import pygit2, which commands such as `diff FILE FILE` do without.
if TYPE_CHECKING:
    from ledgerd.repo.git import Git
    from ledgerd.repo.writer import Writer


class Paths(NamedTuple):
    """What --ledger, --config and --key name. None stands for the default."""

    ledger: Path | None = None
    config: Path | None = None
    key: Path | None = None

    def command(self, *words: str, rev: str | None = None) -> str:
        """Return a command line with these paths, and with `--rev`, for the user to paste."""
        flags = [word for k, path in self._asdict().items() if path for word in (f"--{k}", path)]
        at = ["--rev", rev] if rev else []
        return shlex.join(["ledgerd", *map(str, flags), *words, *at])


class LocalLedger:
    """The ledger that `paths` name. What needs it raises Problem if there is none."""

    def __init__(self, paths: Paths, progress: RunProgress | None = None) -> None:
        self.paths, self.progress = paths, progress or RunProgress()
        self.command = paths.command

    def with_paths(self, **changes: Path | None) -> "LocalLedger":
        """Return a new one with some other paths, which remembers nothing of this one."""
        return LocalLedger(self.paths._replace(**changes), self.progress)

    def exists(self) -> bool:
        return home.search(self.paths.ledger) is not None

    @cached_property
    def home(self) -> home.Home:
        return home.find(self.paths.ledger)

    @cached_property
    def git(self) -> "Git":
        from ledgerd.repo.git import Git

        return Git.open(self.home.path)

    @cached_property
    def bucket(self) -> Bucket | None:
        try:
            place = state_files.load(self.home.bucket_file, BucketPlace)
        except Problem as error:  # No run is stopped for it.
            self.progress.note(f"{error}. `ledgerd store s3://BUCKET/PREFIX` writes it again")
            return None
        return Bucket(place, self.progress) if place else None

    @cached_property
    def kept(self) -> Kept:
        """The kept bytes. Unlike `home.kept`, it fetches what this host lacks from the bucket."""
        own = self.home.kept
        return KeptWithBucket(own, self.bucket) if self.bucket else own

    @cached_property
    def writer(self) -> "Writer":
        return self.writer_with(self.paths.key)

    def writer_with(self, key: Path | None) -> "Writer":
        from ledgerd.repo.writer import Writer

        return Writer(self.home, key, self.progress, self.rescue)

    def rescue(self, record: bytes, note: Path) -> AbstractContextManager[bytes]:
        """Keep what a killed run had written, and yield its record."""
        return rescue(self.home.kept, self.progress, record, note)

    def committed_state(self) -> State:
        """Return the verified ledger as it is now. Raises Refusal if it breaks a rule."""
        from ledgerd.repo import audit

        return audit.verified_state(self.git)

    def state(self) -> State:
        """Return the verified ledger, once a daemon has had a moment to commit the spool."""
        from ledgerd.repo import audit

        state_files.let_daemon_catch_up(self.home)
        state = self.committed_state()
        if self.git.work_tree:  # Stock Git moves a clone, back as readily as forward.
            audit.check_reflog(self.git, state)
        audit.mend_signers_path(self.git)
        return state

    def audited_state(self) -> State:
        """Return `state()` after the checks that walk the whole history, for what others see."""
        from ledgerd.repo import audit

        audit.check_no_replacements(self.git)
        state = self.state()
        audit.check_reflog(self.git, state)
        return state

    def key_files(self) -> list[Path]:
        """Return every key that may sign here: the named one, and the host's own."""
        named = [self.paths.key] if self.paths.key else []
        with suppress(Problem):  # A clone or a hub has no key of its own.
            own = self.home.host().key
            if own.exists() or not named:
                return [*named, own]
        return named

    def require_newest_format(self) -> None:
        """Raise an older ledger to the newest format, or raise Problem if that needs an admin."""
        if self.committed_state().policy.format < FORMAT:
            self.writer.raise_format()
