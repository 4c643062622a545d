"""The Git repository of a project's source: its checkout and its history. Neither is changed."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count, short
from ledgerd.system import disk, files
from ledgerd.system.git import NO_GIT, git_environment

FOLDER, SUBMODULE, LINK, PROGRAM = "040000", "160000", "120000", "100755"
LFS_POINTER = b"version https://git-lfs"

# With these, an index of our own leaves no mark on the repository, and runs none of its hooks.
_APART = (
    *("core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false"),
    *("core.fsmonitor=false", "core.hooksPath=/dev/null", "submodule.recurse=false"),
    "lfs.skipDownloadErrors=true",
    # Line ends are as the commit's own attributes say, so that all hosts see the same bytes.
    *("core.autocrlf=false", "core.eol=lf", "core.symlinks=true", "core.attributesFile=/dev/null"),
)
_OF_A_PUSH = ("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH")


# The first is not known to every Git.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


class NotFetched(Problem):
    """A partial clone has not got a file, and cannot get it now."""


class SourceRepo:
    def __init__(self, git_dir: Path, top: Path | None, env: Mapping[str, str] = {}) -> None:
        """`top` is its checkout, unless it is bare."""
        self.git_dir, self.top, self._env = git_dir, top, git_environment() | dict(env)

    @classmethod
    def around(cls, folder: Path, as_hook: bool = False) -> "SourceRepo":
        """A hook is told which repository is meant, and where the pushed objects wait."""
        if not shutil.which("git"):
            raise Problem(NO_GIT)
        told = {k: os.environ[k] for k in ("GIT_DIR", *_OF_A_PUSH) if as_hook and k in os.environ}
        words = ["git", "rev-parse", "--absolute-git-dir", "--show-toplevel"]
        done = subprocess.run(words, cwd=folder, env=git_environment() | told, capture_output=True)
        if not (found := [*map(Path, os.fsdecode(done.stdout).splitlines())]):
            raise Problem(f"{folder} is not in a Git repository: {_said(done)}")
        told.pop("GIT_DIR", None)
        return cls(found[0], found[1] if found[1:] else None, told)

    def offline(self) -> "SourceRepo":
        """One that never fetches what a partial clone lacks."""
        return SourceRepo(self.git_dir, self.top, self._env | _OFFLINE)

    def inner(self, git_dir: Path, top: Path | None) -> "SourceRepo":
        """A submodule's. Its own setting may name a folder that is gone, which Git would enter."""
        offline = {name: self._env[name] for name in _OFFLINE.keys() & self._env.keys()}
        return SourceRepo(git_dir, top, {"GIT_WORK_TREE": str(git_dir), **offline})

    @cached_property
    def promisor(self) -> str | None:
        """The remote from which a partial clone gets what it lacks."""
        for key, value in self.settings(r"^(remote\..*\.promisor|extensions\.partialclone)$"):
            if key.startswith("extensions.") or value.lower() not in ("false", "no", "off", "0"):
                return value if key.startswith("extensions.") else key[7:-9]
        return None

    def fetch(self, oids: Collection[str]) -> None:
        """All at once, where Git would ask the remote for each in turn. Raises NotFetched."""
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

    def run(
        self, *words: str, stdin: bytes = b"", env: Mapping[str, str] = {}, cwd: Path | None = None
    ) -> "subprocess.CompletedProcess[bytes]":
        line = ["git", "--no-optional-locks", "--literal-pathspecs", f"--git-dir={self.git_dir}"]
        how = {**self._env, **env}
        return subprocess.run(
            [*line, *words], cwd=cwd or self.git_dir, env=how, input=stdin, capture_output=True
        )

    def ask(self, *words: str) -> str | None:
        """What it printed, or None if it failed."""
        done = self.run(*words)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def must(
        self, *words: str, stdin: bytes = b"", env: Mapping[str, str] = {}, cwd: Path | None = None
    ) -> bytes:
        if (done := self.run(*words, stdin=stdin, env=env, cwd=cwd)).returncode:
            if self.promisor:
                raise NotFetched(f"Git cannot read this partial clone: {_said(done)}")
            raise Problem(f"Git cannot read {self.top or self.git_dir}: {_said(done)}")
        return done.stdout

    @cached_property
    def common_dir(self) -> Path:
        """What its work trees share."""
        return (self.git_dir / (self.ask("rev-parse", "--git-common-dir") or "")).resolve()

    def find(self, name: str) -> "SourceCommit | None":
        found = self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        is_one = found and not found.startswith("^")
        found = self.ask("rev-parse", "--verify", "-q", f"{found}^{{commit}}") if is_one else None
        return SourceCommit(self, found) if found else None

    def commit(self, name: str) -> "SourceCommit":
        if found := self.find(name):
            return found
        is_shallow = self.ask("rev-parse", "--is-shallow-repository") == "true"
        cure = "It is a shallow clone: run `git fetch --unshallow`" * is_shallow
        cause = f"{self.top or self.git_dir} has no commit {name!r}"
        raise Problem(f"{cause}. {cure or 'Check the name, or run `git fetch`'}.")

    def settings(self, pattern: str, *where: str) -> list[tuple[str, str]]:
        found = self.ask("config", *where, "--null", "--get-regexp", pattern) or ""
        return [one.partition("\n")[::2] for one in found.split("\0")[:-1]]

    def blobs(self, oids: Iterable[str]) -> Iterator[tuple[int, Iterator[bytes]]]:
        """The size of each, and its bytes, which must be read before the next."""
        line = ["git", f"--git-dir={self.git_dir}", "cat-file", "--batch", "--buffer"]
        with open(os.memfd_create("oids"), "r+b") as asked:
            asked.write("".join(f"{oid}\n" for oid in oids).encode())
            asked.seek(0)
            with subprocess.Popen(line, env=self._env, stdin=asked, stdout=subprocess.PIPE) as git:
                out = git.stdout
                assert out
                for header in out:
                    oid, *_, size = header.decode().split()
                    if not size.isdigit():
                        raise Problem(f"{self.git_dir} has not got the object {oid}")
                    lengths = (min(left, 1 << 20) for left in range(int(size), 0, -(1 << 20)))
                    yield int(size), map(out.read, lengths)
                    out.read(1)
            if git.returncode:
                raise Problem(f"Git cannot read the files of {self.git_dir}")


class CommitEntry(NamedTuple):
    mode: str
    oid: str


class SourceCommit:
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
        lines = (line.partition("\t") for line in os.fsdecode(listing).split("\0")[:-1])
        return {path: CommitEntry(about[:6], about.rpartition(" ")[2]) for about, _, path in lines}

    def lacking(self, paths: Iterable[str]) -> set[str]:
        """The objects of these files that a partial clone has not got."""
        if not self.repository.promisor:
            return set()
        wanted = {self.entries[path].oid for path in paths if path in self.entries}
        listed = self.repository.must(
            "rev-list", "--objects", "--no-walk", "--missing=print", "--quiet", self.id
        )
        return wanted & {line[1:] for line in listed.decode().split() if line.startswith("?")}

    def fetch(self, paths: Iterable[str]) -> None:
        """Before these files are read. Raises NotFetched."""
        self.repository.fetch(self.lacking(paths))

    def submodule(self, path: str) -> "SourceCommit | None":
        """None if this host has not got it."""
        ours = self.repository
        named = ours.settings(r"^submodule\..*\.path$", f"--blob={self.id}:.gitmodules")
        names = [key[10:-5] for key, value in named if value == path and ".." not in key]
        folders = [
            top / "modules" / name for top in (ours.git_dir, ours.common_dir) for name in names
        ]
        top = ours.top / path if ours.top else None
        if top and (top / ".git").exists():
            folders.insert(0, SourceRepo.around(top).git_dir)
        others = (ours.inner(folder, top) for folder in folders if folder.is_dir())
        return next(filter(None, (one.find(self.entries[path].oid) for one in others)), None)

    def lacks_submodule(self, path: str) -> str:
        cause = f"the submodule {path} is not here as commit {self} has it"
        return f"{cause}. Run `git submodule update --init --recursive` there, or fetch in it"

    @contextmanager
    def index(self, folder: Path) -> Iterator["ScratchIndex"]:
        with disk.scratch_folder() as private:
            index = ScratchIndex(self.repository, private / "index", folder)
            index.git("read-tree", self.id)
            yield index


class ScratchIndex(NamedTuple):
    """One of our own, for a work tree of our own."""

    repository: SourceRepo
    file: Path
    folder: Path

    def git(self, *words: str, paths: Iterable[str] = ()) -> bytes:
        settings = [word for setting in _APART for word in ("-c", setting)]
        env = {"GIT_INDEX_FILE": str(self.file), "GIT_WORK_TREE": str(self.folder)}
        asked = os.fsencode("".join(f"{path}\0" for path in paths))
        return self.repository.must(*settings, *words, stdin=asked, env=env, cwd=self.folder)


def _said(done: "subprocess.CompletedProcess[bytes]") -> str:
    return clip("; ".join(done.stderr.decode(errors="replace").strip().splitlines()[-4:]), 600)


# How many fields come before the path, in each kind of line of `git status --porcelain=v2`.
_FIELDS = {"1": 8, "u": 10}


class Checkout:
    """Its paths are relative to `top`."""

    def __init__(self, top: Path) -> None:
        self.top = top

    @classmethod
    def around(cls, folder: Path) -> "Checkout | None":
        top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)
        return cls(top) if top and shutil.which("git") else None

    @cached_property
    def _status(self) -> list[str]:
        options = ["--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uno", "-z"]
        return self._names("status", *options, "--ignore-submodules=untracked")

    @property
    def is_readable(self) -> bool:
        return bool(self._status)

    @property
    def commit(self) -> str | None:
        """None on a branch that has no commit yet."""
        found = (re.fullmatch("# branch.oid ([0-9a-f]+)", line) for line in self._status)
        return next((match[1] for match in found if match), None)

    @cached_property
    def changed(self) -> set[str]:
        """The tracked files, and the submodules, that are not as the commit has them."""
        lines = (line for line in self._status if line[0] in _FIELDS)
        return {line.split(" ", _FIELDS[line[0]])[-1] for line in lines}

    @cached_property
    def tracked(self) -> dict[str, bool]:
        """For each file, whether Git looks for changes in it. It can be told not to."""
        lines = self._names("ls-files", "-v", "-z", "--recurse-submodules")
        return {line[2:]: line[0] == "H" for line in lines}

    def is_committed(self, path: str) -> bool:
        is_changed = self.changed and not self.changed.isdisjoint(files.above(path))
        return self.tracked.get(path, False) and not is_changed

    def ignored(self, paths: Iterable[str]) -> set[str]:
        asked = b"".join(os.fsencode(f"./{path}\0") for path in paths)
        found = self._names("check-ignore", "-z", "--stdin", stdin=asked) if asked else []
        return {path.removeprefix("./") for path in found}

    def committed_bytes(self, path: str) -> bytes:
        return self._ask("cat-file", "--filters", f"HEAD:{path}")

    def first_commits(self) -> set[bytes]:
        return set(self._ask("rev-list", "--max-parents=0", "HEAD", "--").split())

    def _names(self, *words: str, stdin: bytes = b"") -> list[str]:
        return os.fsdecode(self._ask(*words, stdin=stdin)).split("\0")[:-1]

    def _ask(self, *words: str, stdin: bytes = b"") -> bytes:
        """Nothing if it fails."""
        line, env = ["git", "--no-optional-locks", *words], git_environment()
        done = subprocess.run(line, cwd=self.top, env=env, input=stdin, capture_output=True)
        return b"" if done.returncode else done.stdout


_LIST = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]


def ignored_in(folder: Path) -> set[str]:
    listing = _git(folder, *_LIST)
    if listing.returncode:
        # Outside a repository, a .gitignore still says what its author thinks is clutter.
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "--quiet", "--bare", empty)
            listing = _git(folder, f"--git-dir={empty}", "--work-tree=.", *_LIST)
    if listing.returncode:
        cause = os.fsdecode(listing.stderr).strip()
        raise Problem(f"git cannot list the files of {folder}: {cause}. Name the inputs with -i.")
    return {name.rstrip("/") for name in os.fsdecode(listing.stdout).split("\0") if name}


def _git(folder: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["git", *words], cwd=folder, env=git_environment(), capture_output=True
        )
    except FileNotFoundError:
        raise Problem("git is not installed, so name the inputs with -i") from None
