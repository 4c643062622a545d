"""The Git checkout that a project is in, read through the `git` command."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from ledgerd.system import files
from ledgerd.system.git import git_environment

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
