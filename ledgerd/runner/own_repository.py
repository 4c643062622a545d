"""`git = true`: a repository for the run, with history and tags, and no remote, hook or setting."""

import os
import shutil
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.project.commit_files import CommitFiles
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import SUBMODULE, SourceCommit, SourceRepo
from ledgerd.records.ids import bounded
from ledgerd.records.model import GitState
from ledgerd.runner.checkout import Checkout
from ledgerd.system.files import FileSystem, above
from ledgerd.system.git import plain_environment, run_git

_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_MOST_LATER_TAGS = 50


def commit_of(procedure: Procedure, on: FileSystem) -> SourceCommit:
    """Return the commit that a run's repository is at. Raise Problem if there is none."""
    if isinstance(on, CommitFiles):
        return on.commit
    if procedure.origin.commit_folder:
        return procedure.origin.commit_folder.commit
    repo = SourceRepo.checkout_at(procedure.root)
    if not (repo and repo.head):
        raise procedure.problem("git", "there is no commit yet. Make one")
    return SourceCommit(repo, repo.head)


def state_of(commit: SourceCommit) -> GitState:
    """Return the commit, and what `git describe` says of it with all tags and with annotated."""
    ways: list[list[str]] = [["--tags"], []]
    said = (commit.repository.ask("describe", "--abbrev=12", *way, commit.id) for way in ways)
    return GitState(commit=commit.id, describe=bounded(" ".join(dict.fromkeys(filter(None, said)))))


def give(commit: SourceCommit, state: GitState, top: Path, files: Checkout) -> None:
    """Make the repository around a run's copy of the checkout. Raise Problem."""
    ours = commit.repository
    changed = set() if files.is_committed or ours.head != commit.id else ours.changed
    _make(commit, top, changed)
    made = SourceCommit(SourceRepo(top / ".git", top), commit.id)
    # A tag that came after a recorded run would change its version.
    for _ in range(_MOST_LATER_TAGS):
        if state_of(made) == state:
            return
        nearest = (made.repository.ask("describe", "--abbrev=0", *way) for way in (["--tags"], []))
        later = [tag for tag in nearest if tag and not _describes(tag, state)]
        if not later:
            break
        _git(top, "tag", "--delete", later[0])
    cause = f"Git described commit {commit} as {state.describe!r}, and does not here"
    raise Problem(f"{cause}. Run `git fetch --tags`, with --unshallow in a shallow clone.")


def _describes(tag: str, state: GitState) -> bool:
    return any(tag in (text, text.rsplit("-", 2)[0]) for text in state.describe.split())


def _make(commit: SourceCommit, top: Path, changed: set[str]) -> None:
    ours, is_long = commit.repository, len(commit.id) > 40
    _git(top, "init", "--quiet", "--template=", *(["--object-format=sha256"] if is_long else []))
    listing = ["for-each-ref", f"--merged={commit.id}", "--format=%(objectname) %(refname)"]
    tags = ours.must(*listing, "refs/tags")
    wanted = b"\n".join([commit.id.encode(), *(line.split()[0] for line in tags.splitlines()), b""])
    # Through a file of Git's own making, which must be on the file system of its repository.
    pack = ["pack-objects", "--revs", "--quiet", "--missing=allow-any", "--stdout"]
    with ours.streamed(*pack, stdin=wanted) as source, (top / ".git/history").open("wb") as file:
        shutil.copyfileobj(source, file)
    _git(top, "index-pack", "--stdin", stdin=top / ".git/history")
    (top / ".git/history").unlink()
    if (ours.common_dir / "shallow").exists():
        shutil.copy(ours.common_dir / "shallow", top / ".git")
    (top / ".git/packed-refs").write_bytes(tags)
    (top / ".git/HEAD").write_bytes(f"{commit.id}\n".encode())
    _git(top, "read-tree", "HEAD")
    new = [path for path in changed - commit.entries.keys() if os.path.lexists(top / path)]
    _git(top, "update-index", "--add", "-z", "--stdin", stdin=_joined(new))
    _git(top, "update-index", "-q", "--refresh")
    # What is left out, or is in LFS, must not make the run's version dirty.
    unlike = os.fsdecode(_git(top, "diff-files", "--name-only", "-z")).split("\0")[:-1]
    same = [path for path in unlike if changed.isdisjoint(above(path))]
    _git(top, "update-index", "--skip-worktree", "-z", "--stdin", stdin=_joined(same))
    for path in (path for path, entry in commit.entries.items() if entry.mode == SUBMODULE):
        inner = commit.submodule(path)
        if inner and (top / path).is_dir() and any((top / path).iterdir()):
            _make(inner, top / path, inner.repository.changed if path in changed else set())


def _joined(paths: list[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def _git(top: Path, *words: str, stdin: bytes | Path = b"") -> bytes:
    done = run_git(*words, cwd=top, env=plain_environment() | _NO_SETTINGS, stdin=stdin)
    if done.returncode:
        raise Problem(f"Git could not make the run's repository: {done.complaint}")
    return done.stdout
