"""Asks Git which files of a folder are ignored, for `check` without `-i`."""

import os
import subprocess
import tempfile
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.system.git import git_environment

_LIST = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]


def ignored(folder: Path) -> set[str]:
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
