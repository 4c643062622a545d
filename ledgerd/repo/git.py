"""A ledger's Git repository: raw objects in and out, and main moved by compare-and-swap."""

import errno
import os
import shlex
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, NoReturn

import pygit2
from pygit2.enums import ObjectType, RepositoryOpenFlag

from ledgerd.base.errors import Problem
from ledgerd.records.codec import MAX_RECORD, Malformed
from ledgerd.records.gitobjects import object_id
from ledgerd.repo import storage
from ledgerd.repo.storage import Journal, Written
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import Objects
from ledgerd.system import disk
from ledgerd.system.git import git_environment, has_git, run_git

OBJECT_TYPES = {"blob": ObjectType.BLOB, "tree": ObjectType.TREE, "commit": ObjectType.COMMIT}
GIT_ERRORS = (pygit2.GitError, KeyError, OSError, ValueError)
_NOT_DAMAGE = (errno.EACCES, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_NOT_WHOLE = "part of a history cannot be checked"
_WORTH_A_PACK = 40
_MAX_OBJECT = 64 * MAX_RECORD
# Git holds a ref's lock for milliseconds. One that lasts this long belongs to a killed process.
_STALE_LOCK_SECONDS = 5

SYNCED = "ledgerd sync"
"""The reason in the reflog for a move that leaves commits out, and has accounted for each."""
SHA_256 = (
    "a SHA-256 Git repository, and a ledger uses SHA-1. Make it with `ledgerd init`, "
    "`ledgerd hub`, `git clone` or `git init --bare --object-format=sha1`."
)
pygit2.settings.enable_fsync_gitdir(True)
# `Objects` keeps what is worth keeping, and libgit2 would hold 256 MB more.
pygit2.settings.enable_caching(False)


class Damaged(Problem):
    """A part of the repository is missing or makes no sense."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. `ledgerd mend` repairs a damaged ledger.")
        self.cause = cause


class ReflogEntry(NamedTuple):
    """One move of a ref: the commit that it left, and why."""

    left: str
    reason: str


class Git:
    """One repository. Its methods raise Damaged, or another Problem, where libgit2 fails.

    If it `heals`, an object that is missed is put back from the journal.
    """

    def __init__(self, path: Path, heals: bool = True) -> None:
        self.path, self.journal, self._heals = path, Journal(path), heals
        with self._trouble("open", Damaged):
            self._odb = self._open()
            # Ahead of the others, or every read would first look for a loose file.
            self._odb.add_backend(pygit2.OdbBackendPack(str(path / "objects")), 100)
        self.objects = Objects(self.read)

    @staticmethod
    def open(path: Path, heals: bool = True) -> "Git":
        """Open a repository, whichever way it keeps its refs."""
        kind = _ReftableGit if (path / "reftable").is_dir() else Git
        return kind(path, heals)

    def _open(self) -> pygit2.Odb:
        try:
            self._repo = pygit2.Repository(self.path, RepositoryOpenFlag.NO_SEARCH)
        except pygit2.GitError as error:
            if "not owned by" not in str(error):
                raise
            self._repo = self._open_another_accounts()
        if self.setting("core.repositoryformatversion") is None:
            raise Damaged(f"{self.path}/config has lost its settings")
        return self._repo.odb

    def _open_another_accounts(self) -> pygit2.Repository:
        """Open it if Git trusts it. libgit2 knows only some ways to set `safe.directory`."""
        top = self.path.parent if self.path.name == ".git" else self.path
        if ask_git(top, "rev-parse", "--git-dir") is None:
            trust = f"git config --global --add safe.directory {shlex.quote(str(top))}"
            raise Problem(f"{top} belongs to another account. If you trust it, run `{trust}`.")
        pygit2.settings.owner_validation = False
        try:
            return pygit2.Repository(self.path, RepositoryOpenFlag.NO_SEARCH)
        finally:
            pygit2.settings.owner_validation = True

    @classmethod
    def create(cls, path: Path) -> "Git":
        """Return a new, empty, bare repository."""
        try:
            pygit2.init_repository(path, bare=True, initial_head="main")
        except pygit2.GitError as error:
            raise Problem(f"cannot make a repository at {path}: {error}") from error
        git = cls(path)
        git.configure_as_ledger()
        return git

    def configure_as_ledger(self) -> None:
        if not self.setting("core.fsync"):
            self.configure("core.fsync", "committed,reference")
        # `verify` reads the reflog to notice records that a forced push removed.
        self.configure("core.logAllRefUpdates", "true")

    @property
    def work_tree(self) -> Path | None:
        return None if self._repo.is_bare else Path(self._repo.workdir)

    @property
    def place(self) -> str:
        """A mark for what is remembered here. What came with a copied folder is another's word."""
        return str(self.path.stat().st_ino)

    def require_writable(self) -> None:
        if self.work_tree:
            advice = "Name the bare ledger with --ledger, or make one with `ledgerd clone`."
            cause = f"{self.work_tree} is a checked-out clone, which ledgerd only reads"
            raise Problem(f"{cause}. {advice}")

    def require_whole_history(self) -> None:
        """Raise Problem if it is shallow, or has grafts."""
        shallow, grafts = self.path / "shallow", self.path / "info/grafts"
        if shallow.exists() and shallow.stat().st_size:
            cause = f"{self.path} is a shallow clone, and {_NOT_WHOLE}"
            raise Problem(f"{cause}. Run `{git_command(self.path, 'fetch', '--unshallow')}`.")
        if grafts.exists():
            raise Problem(f"{grafts} makes `git log` show another history. Remove it.")

    def see_pushed_objects(self) -> None:
        """Also read the objects of the push that a pre-receive hook is judging."""
        quarantine = os.environ.get("GIT_QUARANTINE_PATH")
        if quarantine:
            self._odb.add_disk_alternate(quarantine)

    def read(self, kind: str, oid: str) -> bytes:
        """Return the bytes of an object. Raise Malformed if it is of another kind, or too large."""
        try:
            found, size = self._odb.read_header(oid)
            if found != OBJECT_TYPES[kind] or size > _MAX_OBJECT:
                raise Malformed(f"object {oid} is not a {kind} of a size that a ledger holds")
            return self._odb.read(oid)[1]
        except GIT_ERRORS as error:
            if isinstance(error, KeyError):
                if self._heals and self.heal():
                    return self.read(kind, oid)
                if any(self.path.glob("objects/pack/*.promisor")):
                    cause = f"{self.path} is a partial clone, and {_NOT_WHOLE}"
                    raise Problem(f"{cause}. Clone it again without --filter.") from error
            raise self._problem(f"read object {oid} of", error, Damaged) from error

    def heal(self) -> int:
        """Put back what a prune took of the recent writes, and return how many objects that was."""
        return self._restore(self.journal.objects())

    def _restore(self, objects: Iterable[Written]) -> int:
        missed = {one for one in objects if object_id(*one) not in self._odb}
        self._store(missed)
        return sum(object_id(*one) in self._odb for one in missed)

    def write(self, objects: Collection[Written]) -> None:
        with self._trouble("write to"):
            self.journal.expire(self._restore)
            self.journal.add(objects)
        self._store(objects)

    def _store(self, objects: Collection[Written]) -> None:
        with self._trouble("write to"):
            if len(objects) >= _WORTH_A_PACK and has_git():
                storage.write_pack(self.path, objects)
                return
            for kind, data in objects:
                try:
                    self._odb.write(OBJECT_TYPES[kind], data)
                except (pygit2.GitError, OSError):
                    # A repack removes folders as they empty, perhaps this object's own.
                    self._odb.write(OBJECT_TYPES[kind], data)

    def tip(self) -> str:
        tip = self.target(MAIN)
        if tip:
            return tip
        if (self.path / "host.toml").exists() or (self.path / "logs" / MAIN).exists():
            raise Damaged(f"{self.path} has lost its branch main")
        cause = f"{self.path} has no branch main, so it is not a ledger"
        cure = "`git branch main origin/NAME` makes it, where NAME is the ledger's branch"
        raise Problem(f"{cause}. In a clone, {cure}.")

    def resolve(self, name: str) -> str | None:
        """Return the commit that a revision names, or None."""
        try:
            return str(self._repo.revparse_single(name).peel(pygit2.Commit).id)
        except (KeyError, ValueError, pygit2.GitError):
            return None

    def target(self, ref: str) -> str | None:
        with self._trouble(f"read {ref} in", Damaged):
            reference = self._repo.references.get(ref)
            return str(reference.resolve().target) if reference else None

    def point(self, ref: str, oid: str | None) -> None:
        """Set or delete a ref that only the holder of the sync lock writes."""
        (self.path / f"{ref}.lock").unlink(missing_ok=True)
        with self._trouble(f"write {ref} in"):
            if oid:
                self._repo.references.create(ref, oid, force=True)
            elif ref in self._repo.references:
                self._repo.references.delete(ref)

    def refs(self) -> list[str]:
        with self._trouble("read the refs of", Damaged):
            return sorted(self._repo.references)

    @property
    def shared_main(self) -> str:
        """The ref that only ever grows. A clone's own main is its user's to reset."""
        return "refs/remotes/origin/main" if self.work_tree else MAIN

    def moves(self) -> list[ReflogEntry]:
        """Return the moves of the shared main, newest first, as far as the reflog remembers."""
        with self._trouble("read the reflog of", Damaged):
            reference = self._repo.references.get(self.shared_main)
            log = reference.log() if reference else ()
            return [ReflogEntry(str(entry.oid_old), entry.message) for entry in log]

    def log_move(self, reason: str) -> None:
        """Add an entry to main's reflog, though main stays where it is."""
        tip = self.tip()
        line = f"{tip} {tip} ledgerd <ledgerd> {int(time.time())} +0000\t{reason}\n"
        with (disk.make_folder(self.path / "logs/refs/heads") / "main").open(
            "a", encoding="utf-8", newline=""
        ) as log:
            log.write(line)

    def swap_main(self, old: str | None, new: str, reason: str) -> bool:
        """Move main and return True, if it is still at `old`. The caller holds the lock."""
        self.outwait_ref_locks()
        with self._trouble("move main in"):
            if old is None:
                self._repo.references.create(MAIN, new)
                return True
            reference = self._repo.references[MAIN]
            if str(reference.target) != old:
                return False
            try:
                reference.set_target(new, reason)
            except (pygit2.GitError, OSError):
                if self.tip() != old or (self.path / f"{MAIN}.lock").exists() or self.heal():
                    return False
                raise
        return True

    def setting(self, key: str, local: bool = True) -> str | None:
        with self._trouble("read the settings of", Damaged):
            config = pygit2.Config(str(self.path / "config")) if local else self._repo.config
            return config[key] if key in config else None  # noqa: SIM401 (Config has no get)

    def configure(self, key: str, value: str) -> None:
        if self.setting(key) != value:
            with self._trouble("configure"):
                self._repo.config[key] = value

    def outwait_ref_locks(self, refs: Iterable[str] = (MAIN, "HEAD")) -> None:
        """Wait until the locks go, and delete stale ones. A push to main locks HEAD as well."""
        for lock in (self.path / f"{ref}.lock" for ref in refs):
            with suppress(FileNotFoundError):
                first, since = lock.stat(), time.monotonic()
                while _is_same_file(first, lock.stat()):
                    age = max(time.monotonic() - since, time.time() - first.st_mtime)
                    if age > _STALE_LOCK_SECONDS:
                        lock.unlink()
                    time.sleep(0.02)

    @contextmanager
    def _trouble(self, doing: str, kind: type[Problem] = Problem) -> Iterator[None]:
        try:
            yield
        except GIT_ERRORS as error:
            raise self._problem(doing, error, kind) from error

    def _problem(self, doing: str, error: Exception, kind: type[Problem] = Problem) -> Problem:
        if "object format" in str(error):
            return Problem(f"{self.path} is {SHA_256}")
        cause = "it is missing" if isinstance(error, KeyError) else str(error)
        # libgit2 gives only the words of the system's error.
        is_sound = any(os.strerror(number) in cause for number in _NOT_DAMAGE)
        return (Problem if is_sound else kind)(f"cannot {doing} {self.path}: {cause}")


class _ReftableGit(Git):
    """A repository whose refs are in a reftable, which libgit2 cannot open.

    It is only read. That is enough to audit a clone, and for a hook to judge a push.
    """

    def _open(self) -> pygit2.Odb:
        layout = self._ask("rev-parse", "--is-bare-repository", "--show-object-format")
        if layout is None:
            cause = f"{self.path} keeps its refs in a reftable, and the `git` here cannot read it"
            raise Problem(f"{cause}. Use Git 2.45 or later, or clone it with --ref-format=files.")
        if not layout.endswith("sha1"):
            raise Problem(f"{self.path} is {SHA_256}")
        self._is_bare = layout.startswith("true")
        return pygit2.Odb(str(self.path / "objects"))

    @property
    def work_tree(self) -> Path | None:
        return None if self._is_bare else self.path.parent

    def require_writable(self) -> NoReturn:
        steps = git_command(self.path, "refs", "migrate", "--ref-format=files")
        raise Problem(f"ledgerd only reads {self.path}, which has a reftable. Run `{steps}`.")

    def resolve(self, name: str) -> str | None:
        return self._ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def target(self, ref: str) -> str | None:
        return self._ask("show-ref", "--verify", "--hash", ref)

    def refs(self) -> list[str]:
        return (self._ask("for-each-ref", "--format=%(refname)") or "").split()

    def moves(self) -> list[ReflogEntry]:
        log = self._ask(
            "reflog", "show", "--no-show-signature", "--format=%H %gs", self.shared_main
        )
        entries = [line.partition(" ") for line in (log or "").splitlines()]
        return [ReflogEntry(old[0], new[2]) for new, old in pairwise(entries)]

    def setting(self, key: str, local: bool = True) -> str | None:
        scope = ["--local"] if local else []
        return self._ask("config", *scope, "--get", key)

    def configure(self, key: str, value: str) -> None:
        if self._ask("config", "--local", key, value) is None:
            raise Problem(f"cannot set {key} in {self.path}/config")

    def outwait_ref_locks(self, refs: Iterable[str] = ()) -> None:
        """It has none of those files."""

    def _ask(self, *words: str) -> str | None:
        return ask_git(self.path, *words)


def ask_git(repository: Path, *words: str, stdin: bytes | Path = b"") -> str | None:
    """Run `git` for what libgit2 cannot do, and return what it printed, or None if it failed."""
    env = git_environment() | {"GIT_CEILING_DIRECTORIES": str(repository.resolve().parent)}
    # With -C, Git applies `safe.directory` as it finds the path.
    there = ["-c", "safe.bareRepository=all", "-C", str(repository)]
    return run_git(*there, *words, env=env, stdin=stdin).answer


def git_command(repository: Path, *words: str) -> str:
    """Return a line to paste. `-C` would not do under `safe.bareRepository=explicit`."""
    return shlex.join(["git", f"--git-dir={repository}", *words])


def loose_objects(folder: Path) -> pygit2.Odb:
    """Open only the loose objects in an `objects` folder, whatever state the rest is in."""
    odb = pygit2.Odb()
    odb.add_backend(pygit2.OdbBackendLoose(str(folder), -1, False), 1)
    return odb


def is_branch_name(name: str) -> bool:
    is_usual = name not in ("HEAD", "@") and not name.startswith("-")
    return is_usual and pygit2.reference_is_valid_name(f"refs/heads/{name}")


def _is_same_file(one: os.stat_result, other: os.stat_result) -> bool:
    """Compare the times too: on a busy hub, a new lock gets the inode that the last one freed."""
    return os.path.samestat(one, other) and one.st_mtime_ns == other.st_mtime_ns
