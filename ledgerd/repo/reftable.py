"""Reads a repository whose refs are in a reftable, which libgit2 cannot open.

That is enough to audit a clone, and for a hook to judge a push.
"""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

import pygit2

from ledgerd.base.errors import Problem
from ledgerd.repo import stock_git
from ledgerd.repo.git import Git, Move


class ReftableGit(Git):
    def _open(self) -> pygit2.Odb:
        if (
            layout := self._ask("rev-parse", "--is-bare-repository", "--show-object-format")
        ) is None:
            cause = f"{self.path} keeps its refs in a reftable, and the `git` here cannot read it"
            raise Problem(f"{cause}. Use Git 2.45 or later, or clone it with --ref-format=files.")
        if not layout.endswith("sha1"):
            raise self._problem("open", ValueError("object format"))
        self._is_bare = layout.startswith("true")
        return pygit2.Odb(str(self.path / "objects"))

    @property
    def work_tree(self) -> Path | None:
        return None if self._is_bare else self.path.parent

    def require_writable(self) -> NoReturn:
        steps = stock_git.command(self.path, "refs", "migrate", "--ref-format=files")
        raise Problem(f"ledgerd only reads {self.path}, which has a reftable. Run `{steps}`.")

    def resolve(self, name: str) -> str | None:
        return self._ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def target(self, ref: str) -> str | None:
        return self._ask("show-ref", "--verify", "--hash", ref)

    def refs(self) -> list[str]:
        return (self._ask("for-each-ref", "--format=%(refname)") or "").split()

    def moves(self) -> list[Move]:
        log = self._ask(
            "reflog", "show", "--no-show-signature", "--format=%H %gs", self.shared_main
        )
        entries = [line.partition(" ") for line in (log or "").splitlines()]
        return [Move(old[0], new[2]) for new, old in pairwise(entries)]

    def setting(self, key: str, local: bool = True) -> str | None:
        return self._ask("config", *(["--local"] if local else []), "--get", key)

    def configure(self, key: str, value: str) -> None:
        if self._ask("config", "--local", key, value) is None:
            raise Problem(f"cannot set {key} in {self.path}/config")

    def outwait_ref_locks(self, refs: Iterable[str] = ()) -> None:
        """It has none of those files."""

    def _ask(self, *words: str) -> str | None:
        return stock_git.ask(self.path, *words)
