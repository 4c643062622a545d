"""The Git repository of a project's source: its checkout and its history. Neither is changed."""

import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count, short
from ledgerd.system import CAN_LINK, disk, files
from ledgerd.system.git import GitExit, NoGit, git_environment, has_git, run_git, stream_git

FOLDER, SUBMODULE, LINK, PROGRAM = "040000", "160000", "120000", "100755"
LFS_POINTER = b"version https://git-lfs"

# With these, an index of our own leaves no mark on the repository, and runs none of its hooks.
_APART = (
    *("core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false"),
    *("core.fsmonitor=false", "core.hooksPath=/dev/null", "submodule.recurse=false"),
    "lfs.skipDownloadErrors=true",
    # Line ends are as the commit's own attributes say, so that all hosts see the same bytes.
    *(
        "core.autocrlf=false",
        "core.eol=lf",
        f"core.symlinks={CAN_LINK}",
        "core.attributesFile=/dev/null",
    ),
)
_OF_A_PUSH = ("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH")
# The first is not known to every Git.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# How many fields come before the path, in each kind of line of `git status --porcelain=v2`.
_FIELDS = {"1": 8, "u": 10}


class NotFetched(Problem):
    """A partial clone has not got a file, and cannot get it now."""


class SourceRepo:
    """A repository, whose paths are relative to `top`. That is its checkout, or None if it is bare.

    Questions about the checkout get an empty answer if Git fails, and never raise for that.
    """

    def __init__(self, git_dir: Path | None, top: Path | None, env: Mapping[str, str] = {}) -> None:
        self._git_dir, self.top, self._env = git_dir, top, git_environment() | dict(env)

    @classmethod
    def around(cls, folder: Path, as_hook: bool = False) -> "SourceRepo":
        """Return the repository that Git finds from a folder. Raise Problem if there is none.

        A hook is told which repository is meant, and where the pushed objects wait.
        """
        told = {k: os.environ[k] for k in ("GIT_DIR", *_OF_A_PUSH) if as_hook and k in os.environ}
        words = ["rev-parse", "--absolute-git-dir", "--show-toplevel"]
        done = run_git(*words, cwd=folder, env=git_environment() | told)
        found = [Path(line) for line in os.fsdecode(done.stdout).splitlines()]
        if not found:
            raise Problem(f"{folder} is not in a Git repository: {_said(done)}")
        told.pop("GIT_DIR", None)
        return cls(found[0], found[1] if found[1:] else None, told)

    @classmethod
    def checkout_at(cls, folder: Path) -> "SourceRepo | None":
        """Return the nearest checkout at or above a folder, even one that Git refuses to read."""
        top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)
        return cls(None, top) if top and has_git() else None

    def offline(self) -> "SourceRepo":
        """Return one that never fetches what a partial clone lacks."""
        return SourceRepo(self.git_dir, self.top, self._env | _OFFLINE)

    def inner(self, git_dir: Path, top: Path | None) -> "SourceRepo":
        """Return a submodule's repository."""
        offline = {name: self._env[name] for name in _OFFLINE.keys() & self._env.keys()}
        # Its own setting may name a folder that is gone, which Git would enter.
        return SourceRepo(git_dir, top, {"GIT_WORK_TREE": str(git_dir), **offline})

    @cached_property
    def git_dir(self) -> Path:
        return self._git_dir or SourceRepo.around(self.work_tree).git_dir

    @cached_property
    def common_dir(self) -> Path:
        """The folder that its work trees share."""
        return (self.git_dir / (self.ask("rev-parse", "--git-common-dir") or "")).resolve()

    @property
    def work_tree(self) -> Path:
        """Its `top`. Raise Problem if it is bare."""
        if not self.top:
            raise Problem(f"{self.git_dir} has no checkout. Run this in the project's folder.")
        return self.top

    def run(
        self, *words: str, stdin: bytes = b"", env: Mapping[str, str] = {}, cwd: Path | None = None
    ) -> GitExit:
        line = ["--no-optional-locks", "--literal-pathspecs", f"--git-dir={self.git_dir}", *words]
        return run_git(*line, cwd=cwd or self.git_dir, env={**self._env, **env}, stdin=stdin)

    def ask(self, *words: str) -> str | None:
        """Return what Git printed, or None if it failed."""
        return self.run(*words).answer

    def must(
        self, *words: str, stdin: bytes = b"", env: Mapping[str, str] = {}, cwd: Path | None = None
    ) -> bytes:
        """Return what Git printed. Raise Problem if it failed, or NotFetched in a partial clone."""
        done = self.run(*words, stdin=stdin, env=env, cwd=cwd)
        if done.returncode and self.promisor:
            raise NotFetched(f"Git cannot read this partial clone: {_said(done)}")
        if done.returncode:
            raise Problem(f"Git cannot read {self.top or self.git_dir}: {_said(done)}")
        return done.stdout

    def settings(self, pattern: str, *where: str) -> list[tuple[str, str]]:
        """Return the keys of Git's configuration that match, with their values."""
        found = self.ask("config", *where, "--null", "--get-regexp", pattern) or ""
        return [one.partition("\n")[::2] for one in found.split("\0")[:-1]]

    def find(self, name: str) -> "SourceCommit | None":
        """Return the commit of this name, or None."""
        found = self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        if not found or found.startswith("^"):
            return None
        oid = self.ask("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
        return SourceCommit(self, oid) if oid else None

    def commit(self, name: str) -> "SourceCommit":
        """Return the commit of this name. Raise Problem if there is none."""
        found = self.find(name)
        if found:
            return found
        cure = "Check the name, or run `git fetch`"
        if self.ask("rev-parse", "--is-shallow-repository") == "true":
            cure = "It is a shallow clone: run `git fetch --unshallow`"
        raise Problem(f"{self.top or self.git_dir} has no commit {name!r}. {cure}.")

    def streamed(self, *words: str, stdin: bytes) -> AbstractContextManager[IO[bytes]]:
        """Yield what Git prints as it comes. Raise Problem afterwards if it failed."""
        failure, place = f"Git cannot read the files of {self.git_dir}", f"--git-dir={self.git_dir}"
        return stream_git(place, *words, failure=failure, env=self._env, stdin=stdin)

    def blobs(self, oids: Iterable[str]) -> Iterator[tuple[int, Iterator[bytes]]]:
        """Yield the size of each blob, and its bytes, which must be read before the next."""
        asked = "".join(f"{oid}\n" for oid in oids).encode()
        with self.streamed("cat-file", "--batch", "--buffer", stdin=asked) as out:
            for header in out:
                oid, *_, size = header.decode().split()
                if not size.isdigit():
                    raise Problem(f"{self.git_dir} has not got the object {oid}")
                lengths = (min(left, 1 << 20) for left in range(int(size), 0, -(1 << 20)))
                yield int(size), map(out.read, lengths)
                out.read(1)

    @cached_property
    def promisor(self) -> str | None:
        """The remote from which a partial clone gets what it lacks."""
        for key, value in self.settings(r"^(remote\..*\.promisor|extensions\.partialclone)$"):
            if key.startswith("extensions."):
                return value
            if value.lower() not in ("false", "no", "off", "0"):
                return key.removeprefix("remote.").removesuffix(".promisor")
        return None

    def fetch(self, oids: Collection[str]) -> None:
        """Fetch these objects at once, where Git would ask for each in turn. Raise NotFetched."""
        if not oids:
            return
        lacks = f"this partial clone has not got {count(len(oids), 'file')} of that commit"
        if _OFFLINE.items() <= self._env.items():
            raise NotFetched(f"{lacks}, and --offline forbids fetching. Run it without that")
        options = ["--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--stdin"]
        words = ["fetch", *options, "--no-auto-gc", "--filter=blob:none", "--", self.promisor or ""]
        asked = "".join(f"{oid}\n" for oid in oids).encode()
        # A remote's path may be relative to the checkout.
        done = self.run("-c", "fetch.negotiationAlgorithm=noop", *words, stdin=asked, cwd=self.top)
        if done.returncode:
            raise NotFetched(f"{lacks}, and cannot fetch: {_said(done)}")

    @cached_property
    def status(self) -> list[str]:
        """The lines of `git status`, of which there are none only if Git cannot read it."""
        options = ["--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uno", "-z"]
        return _names(self._ask_checkout("status", *options, "--ignore-submodules=untracked"))

    @property
    def head(self) -> str | None:
        """The ID of the checkout's commit, or None on a branch that has none yet."""
        found = (re.fullmatch("# branch.oid ([0-9a-f]+)", line) for line in self.status)
        return next((match[1] for match in found if match), None)

    @cached_property
    def tracked(self) -> dict[str, bool]:
        """For each tracked file, whether Git looks for changes in it. It can be told not to."""
        lines = _names(self._ask_checkout("ls-files", "-v", "-z", "--recurse-submodules"))
        return {line[2:]: line[0] == "H" for line in lines}

    @cached_property
    def modes(self) -> dict[str, str]:
        """Each tracked file's mode, as the index has it."""
        lines = _names(self._ask_checkout("ls-files", "--stage", "-z", "--recurse-submodules"))
        return {line.partition("\t")[2]: line[:6] for line in lines}

    @property
    def refusal(self) -> str | None:
        """Why Git will not list the checkout's files, if it is a repository at all."""
        done = run_git("--no-optional-locks", "ls-files", "--", ".git", cwd=self.work_tree)
        return _said(done) if done.returncode and "not a git rep" not in done.complaint else None

    @cached_property
    def changed(self) -> set[str]:
        """The tracked paths that are not as HEAD has them. A submodule stands for its files."""
        lines = (line for line in self.status if line[0] in _FIELDS)
        return {line.split(" ", _FIELDS[line[0]])[-1] for line in lines}

    def is_committed(self, path: str) -> bool:
        """Whether Git says that this file, and any submodule that holds it, is unchanged."""
        return self.tracked.get(path, False) and self.changed.isdisjoint(files.above(path))

    def ignored_among(self, paths: Iterable[str], by_name_alone: bool = False) -> set[str]:
        """Return those that Git ignores. `by_name_alone` suits untracked paths of a submodule."""
        words = ["check-ignore", "-z", "--stdin", *(["--no-index"] if by_name_alone else [])]
        asked = b"".join(os.fsencode(f"./{path}\0") for path in paths)
        found = self._ask_checkout(*words, stdin=asked) if asked else b""
        return {path.removeprefix("./") for path in _names(found)}

    def untracked(self) -> list[str]:
        """Return the files that Git neither tracks nor ignores."""
        return _names(self._ask_checkout("ls-files", "-z", "--others", "--exclude-standard"))

    def changed_since(self, commit: str, until: str | None = None) -> list[str]:
        """Return the tracked paths that differ from a commit's, in another or in the checkout."""
        words = ["diff", "--name-only", "--no-renames", "-z", commit, *filter(None, [until]), "--"]
        return _names(self._ask_checkout(*words))

    def committed_bytes(self, path: str) -> bytes:
        return self._ask_checkout("cat-file", "--filters", f"HEAD:{path}")

    def first_commits(self) -> set[bytes]:
        return set(self._ask_checkout("rev-list", "--max-parents=0", "HEAD", "--").split())

    def _ask_checkout(self, *words: str, stdin: bytes = b"") -> bytes:
        # Git finds the repository by itself here, and so refuses one that another account owns.
        done = run_git("--no-optional-locks", *words, cwd=self.work_tree, stdin=stdin)
        return b"" if done.returncode else done.stdout


class CommitEntry(NamedTuple):
    mode: str
    oid: str


class SourceCommit:
    """A commit of a project's repository, which is read only when it is asked."""

    def __init__(self, repository: SourceRepo, oid: str) -> None:
        self.repository, self.id = repository, oid

    def __str__(self) -> str:
        return short(self.id)

    @cached_property
    def title(self) -> str:
        options = ["-1", "--no-show-signature", "--format=%s"]
        return clip(self.repository.ask("log", *options, self.id, "--") or "", 72)

    @cached_property
    def entries(self) -> dict[str, CommitEntry]:
        """Every file and folder, by its path."""
        listing = self.repository.must("ls-tree", "-r", "-t", "-z", "--full-tree", self.id)
        lines = (line.partition("\t") for line in _names(listing))
        return {path: CommitEntry(about[:6], about.rpartition(" ")[2]) for about, _, path in lines}

    @cached_property
    def files(self) -> dict[str, CommitEntry]:
        """Every file and link, with those of its submodules. A missing one stands for itself."""
        found: dict[str, CommitEntry] = {}
        for path, entry in self.entries.items():
            inner = self.submodule(path) if entry.mode == SUBMODULE else None
            if inner:
                found |= {f"{path}/{name}": one for name, one in inner.files.items()}
            elif entry.mode != FOLDER:
                found[path] = entry
        return found

    def lacking(self, paths: Iterable[str]) -> set[str]:
        """Return the objects of these files that a partial clone has not got."""
        if not self.repository.promisor:
            return set()
        wanted = {self.entries[path].oid for path in paths if path in self.entries}
        options = ["--objects", "--no-walk", "--missing=print", "--quiet"]
        listed = self.repository.must("rev-list", *options, self.id).decode().split()
        return wanted & {line[1:] for line in listed if line.startswith("?")}

    def fetch(self, paths: Iterable[str]) -> None:
        """Fetch these files, if a partial clone lacks them. Raise NotFetched."""
        self.repository.fetch(self.lacking(paths))

    def submodule(self, path: str) -> "SourceCommit | None":
        """Return the commit of a submodule, or None if this host has not got it."""
        ours = self.repository
        named = ours.settings(r"^submodule\..*\.path$", f"--blob={self.id}:.gitmodules")
        keys = [key for key, value in named if value == path and ".." not in key]
        names = [key.removeprefix("submodule.").removesuffix(".path") for key in keys]
        homes = (ours.git_dir, ours.common_dir)
        folders = [home / "modules" / name for home in homes for name in names]
        top = ours.top / path if ours.top else None
        if top and (top / ".git").exists():
            folders.insert(0, SourceRepo.around(top).git_dir)
        others = (ours.inner(folder, top) for folder in folders if folder.is_dir())
        return next(filter(None, (one.find(self.entries[path].oid) for one in others)), None)

    def lacks_submodule(self, path: str) -> Problem:
        cause = f"the submodule {path} is not here as commit {self} has it"
        cure = "Run `git submodule update --init --recursive` there, or fetch in it"
        return Problem(f"{cause}. {cure}")

    @contextmanager
    def index(self, folder: Path) -> Iterator[Callable[..., bytes]]:
        """Yield a function that runs Git with this commit in a private index, for `folder`.

        Its `paths` are given to Git's standard input.
        """
        settings = [word for setting in _APART for word in ("-c", setting)]
        with disk.scratch_folder() as private:
            env = {"GIT_INDEX_FILE": str(private / "index"), "GIT_WORK_TREE": str(folder)}

            def git(*words: str, paths: Iterable[str] = ()) -> bytes:
                asked = os.fsencode("".join(f"{path}\0" for path in paths))
                return self.repository.must(*settings, *words, stdin=asked, env=env, cwd=folder)

            git("read-tree", self.id)
            yield git


def ignored_in(folder: Path) -> set[str]:
    """Return the topmost paths that Git ignores in a folder. Raise Problem if it cannot tell."""
    words = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        done = run_git(*words, cwd=folder)
    except NoGit:
        raise Problem("git is not installed, so name the inputs with -i") from None
    if done.returncode:
        # Outside a repository, a .gitignore still says what its author thinks is clutter.
        with tempfile.TemporaryDirectory() as empty:
            run_git("init", "--quiet", "--bare", empty, cwd=folder)
            done = run_git(f"--git-dir={empty}", "--work-tree=.", *words, cwd=folder)
    if done.returncode:
        cure = "Name the inputs with -i."
        raise Problem(f"git cannot list the files of {folder}: {done.complaint}. {cure}")
    return {name.rstrip("/") for name in _names(done.stdout)}


def _names(printed: bytes) -> list[str]:
    return os.fsdecode(printed).split("\0")[:-1]


def _said(done: GitExit) -> str:
    return clip("; ".join(line.strip() for line in done.complaint.splitlines()[-4:] if line), 600)
