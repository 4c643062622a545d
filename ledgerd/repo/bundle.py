"""A ledger's whole history as one file of Git's own, which `git clone` reads."""

import resource
import subprocess
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.repo.git import Git
from ledgerd.rules.history import MAIN
from ledgerd.system.git import NO_GIT, git_environment

_MOST_MEMORY = 1 << 30
_BYTES_A_SECOND, _LEAST_SECONDS = 100_000, 30


def write(git: Git, tip: str, file: Path) -> None:
    """Through a repository of its own, since main may have moved on from the tip."""
    own = Git.create(file.with_name("packing"))
    (own.path / "objects/info/alternates").write_text(f"{(git.path / 'objects').resolve()}\n")
    (own.path / MAIN).write_text(f"{tip}\n")
    if said := _git(own, "bundle", "create", "--quiet", str(file), "HEAD", "main"):
        raise Problem(f"Git cannot pack {git.path}: {said}")


def read(file: Path, place: Path) -> Git:
    """Its objects, in a new repository. Nothing is verified yet, and there is no main."""
    seconds = _LEAST_SECONDS + file.stat().st_size // _BYTES_A_SECOND
    limits = {resource.RLIMIT_DATA: _MOST_MEMORY, resource.RLIMIT_CPU: seconds}
    if said := _git(
        Git.create(place), "-c", "pack.threads=1", "bundle", "unbundle", str(file), limits=limits
    ):
        raise Problem(f"Git cannot read its ledger: {said}")
    return Git.open(place, heals=False)


def _git(git: Git, *words: str, limits: dict[int, int] | None = None) -> str:
    """What went wrong, if anything."""

    def limit() -> None:
        for kind, most in (limits or {}).items():
            soft, hard = resource.getrlimit(kind)
            resource.setrlimit(kind, (most if soft < 0 else min(most, soft), hard))

    line = ["git", f"--git-dir={git.path}", *words]
    try:
        done = subprocess.run(line, env=git_environment(), capture_output=True, preexec_fn=limit)
    except FileNotFoundError:
        raise Problem(NO_GIT) from None
    said = clip(" ".join(done.stderr.decode(errors="replace").split()), 300)
    return (said or f"it ended with {done.returncode}") if done.returncode else ""
