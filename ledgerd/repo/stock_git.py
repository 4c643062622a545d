"""The `git` command on a local repository, for what libgit2 cannot do."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.system.git import NO_GIT, git_environment


def ask(repository: Path, *words: str, stdin: Path = Path(os.devnull)) -> str | None:
    """What it printed, or None if it failed. Git applies `safe.directory` as it finds the path."""
    line = ["git", "-c", "safe.bareRepository=all", "-C", str(repository), *words]
    env = git_environment() | {"GIT_CEILING_DIRECTORIES": str(repository.resolve().parent)}
    if not shutil.which("git"):
        raise Problem(NO_GIT)
    with stdin.open("rb") as source:
        done = subprocess.run(line, env=env, stdin=source, capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def command(repository: Path, *words: str) -> str:
    """A line to paste. `-C` would not do under `safe.bareRepository=explicit`."""
    return shlex.join(["git", f"--git-dir={repository}", *words])
