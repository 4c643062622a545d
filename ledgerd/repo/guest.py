"""A ledger on one branch of a project's repository, as that repository's hooks see it."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.repo import audit
from ledgerd.repo.git import Git
from ledgerd.repo.replay import replay_line
from ledgerd.rules import ancestry, history
from ledgerd.rules.state import State
from ledgerd.system import disk


class Guest:
    def __init__(self, git_dir: Path, branch: str, root: str | None) -> None:
        self._git = Git.open(git_dir, heals=False)
        self.branch, self._root, self.ref = branch, root, f"refs/heads/{branch}"
        self._note = git_dir / "ledgerd-verified"

    def check_push(self, old: str | None, new: str | None) -> None:
        """Raises Refusal, as a hub's hook does."""
        if quarantine := os.environ.get("GIT_QUARANTINE_PATH"):
            self._git.see_also(quarantine)
        history.check_branch(self._git.objects, self.branch, old, new, self._root)
        self._git.outwait_ref_locks([self.ref])

    def state(self) -> State:
        """The branch may have been moved past the hook, so what is new on it is judged."""
        tip = self._git.target(self.ref)
        known = self._note.read_text(errors="replace").strip() if self._note.exists() else ""
        if not tip:
            sync = shlex.join(["ledgerd", "sync", "origin", "--branch", self.branch])
            raise Problem(f"there is no ledger on branch {self.branch} yet. Run `{sync}`")
        if known == tip:
            return State(self._git.objects, tip)
        if not known:
            return self._judged(None, audit.line_of(self._git, tip))
        if not (line := ancestry.commits_since(self._git.objects, known, tip)):
            cause = f"branch {self.branch} was at {known}, and {tip} does not extend it"
            advice = "`ledgerd sync` on a host restores it. To accept it, install the hook again"
            raise Refusal(Rule.HISTORY, cause, advice)
        return self._judged(known, line)

    def adopt(self) -> None:
        """Judges all that the branch holds now, whatever it held before."""
        if line := audit.line_of(self._git, self._git.target(self.ref)):
            self._judged(None, line)
        else:
            self._note.unlink(missing_ok=True)

    def _judged(self, known: str | None, line: list[str]) -> State:
        def advise(last_good: str | None) -> str:
            if not last_good:
                return f"branch {self.branch} holds no ledger. Name one that nothing else uses"
            move = shlex.join(["git", "update-ref", self.ref, last_good])
            return f"on the server, run `{move}`; then sync each host"

        if self._root and not known:
            history.check_root(line[0], self._root, "this is another ledger: check --root")
        state = replay_line(self._git.objects, known, line, iter, advise)
        with suppress(OSError):
            disk.write_atomically(self._note, state.commit.encode())
        return state
