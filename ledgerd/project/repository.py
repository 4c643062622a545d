"""The history of a project's source, read through the `git` command. It is never changed."""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count, short
from ledgerd.system import scratch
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


class Repository:
    def __init__(self, git_dir: Path, top: Path | None, env: Mapping[str, str] = {}) -> None:
        """`top` is its checkout, unless it is bare."""
        self.git_dir, self.top, self._env = git_dir, top, git_environment() | dict(env)

    @classmethod
    def around(cls, folder: Path, as_hook: bool = False) -> "Repository":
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

    def offline(self) -> "Repository":
        """One that never fetches what a partial clone lacks."""
        return Repository(self.git_dir, self.top, self._env | _OFFLINE)

    def inner(self, git_dir: Path, top: Path | None) -> "Repository":
        """A submodule's. Its own setting may name a folder that is gone, which Git would enter."""
        offline = {name: self._env[name] for name in _OFFLINE.keys() & self._env.keys()}
        return Repository(git_dir, top, {"GIT_WORK_TREE": str(git_dir), **offline})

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

    def find(self, name: str) -> "Commit | None":
        found = self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        is_one = found and not found.startswith("^")
        found = self.ask("rev-parse", "--verify", "-q", f"{found}^{{commit}}") if is_one else None
        return Commit(self, found) if found else None

    def commit(self, name: str) -> "Commit":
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


class Entry(NamedTuple):
    mode: str
    oid: str


class Commit:
    def __init__(self, repository: Repository, oid: str) -> None:
        self.repository, self.id = repository, oid

    def __str__(self) -> str:
        return short(self.id)

    @cached_property
    def title(self) -> str:
        options = ["-1", "--no-show-signature", "--format=%s"]
        return clip(self.repository.ask("log", *options, self.id, "--") or "", 72)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """Every file and folder, by its path."""
        listing = self.repository.must("ls-tree", "-r", "-t", "-z", "--full-tree", self.id)
        lines = (line.partition("\t") for line in os.fsdecode(listing).split("\0")[:-1])
        return {path: Entry(about[:6], about.rpartition(" ")[2]) for about, _, path in lines}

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

    def submodule(self, path: str) -> "Commit | None":
        """None if this host has not got it."""
        ours = self.repository
        named = ours.settings(r"^submodule\..*\.path$", f"--blob={self.id}:.gitmodules")
        names = [key[10:-5] for key, value in named if value == path and ".." not in key]
        folders = [
            top / "modules" / name for top in (ours.git_dir, ours.common_dir) for name in names
        ]
        top = ours.top / path if ours.top else None
        if top and (top / ".git").exists():
            folders.insert(0, Repository.around(top).git_dir)
        others = (ours.inner(folder, top) for folder in folders if folder.is_dir())
        return next(filter(None, (one.find(self.entries[path].oid) for one in others)), None)

    def lacks_submodule(self, path: str) -> str:
        cause = f"the submodule {path} is not here as commit {self} has it"
        return f"{cause}. Run `git submodule update --init --recursive` there, or fetch in it"

    @contextmanager
    def index(self, folder: Path) -> Iterator["Index"]:
        with scratch.folder() as private:
            index = Index(self.repository, private / "index", folder)
            index.git("read-tree", self.id)
            yield index


class Index(NamedTuple):
    """One of our own, for a work tree of our own."""

    repository: Repository
    file: Path
    folder: Path

    def git(self, *words: str, paths: Iterable[str] = ()) -> bytes:
        settings = [word for setting in _APART for word in ("-c", setting)]
        env = {"GIT_INDEX_FILE": str(self.file), "GIT_WORK_TREE": str(self.folder)}
        asked = os.fsencode("".join(f"{path}\0" for path in paths))
        return self.repository.must(*settings, *words, stdin=asked, env=env, cwd=self.folder)


def _said(done: "subprocess.CompletedProcess[bytes]") -> str:
    return clip("; ".join(done.stderr.decode(errors="replace").strip().splitlines()[-4:]), 600)
