"""Installs and checks the hook shims, and judges a ledger on a branch of a project's repository."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.repo import audit
from ledgerd.repo.git import Git
from ledgerd.rules import history
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import State, commits_since
from ledgerd.system import disk, installed, programs
from ledgerd.system.git import plain_environment

NAMES = ("pre-receive", "pre-push")
SOURCE = "source"
_MARK = b"\n# ledgerd hook:"
_KEPT = ".before-ledgerd"
NOT_EXECUTABLE = "nothing can be executed there: look for a noexec mount, or at your umask"


def install(git: Git, force: bool = False) -> tuple[list[Path], list[str]]:
    """Install the ledger's own hooks. Return their paths, and notes on whatever they displaced."""
    folder, notes = git.path / "hooks", []
    # Relative where Git allows it, so that a moved or copied ledger still runs its own hooks.
    wanted = str(folder) if git.work_tree else "hooks"
    local, inherited = git.setting("core.hooksPath"), git.setting("core.hooksPath", local=False)
    if local and local != wanted and not force:
        cause = f"{git.path}/config sets core.hooksPath to {local}, where other hooks may live"
        raise Problem(f"{cause}. `ledgerd hooks install --force` points it at {folder}.")
    if inherited and inherited != wanted:
        notes.append(f"the hooks in {inherited} (core.hooksPath) do not run in this repository")

    paths = write_shims(folder, {name: name for name in NAMES}, force, notes)
    git.configure("core.hooksPath", wanted)
    return paths, notes


def write_shims(folder: Path, shims: dict[str, str], force: bool, notes: list[str]) -> list[Path]:
    """Write each hook from the shipped file that `shims` names for it, and return their paths.

    Raise Problem if another's hook is in the way, unless `force` keeps it to run after ledgerd's.
    """
    paths = [folder / name for name in shims]
    foreign = {path: path.with_name(path.name + _KEPT) for path in paths if _is_foreign(path)}
    for path, kept in foreign.items():
        if os.path.lexists(kept):
            raise Problem(f"neither {path} nor {kept} is ledgerd's. Merge them into the second.")
        if not force:
            option = " --source" if SOURCE in shims.values() else ""
            raise Problem(
                f"{path} is someone else's hook. `ledgerd hooks install{option} --force` keeps it "
                f"as {kept.name}, and runs it after ledgerd's."
            )
    for path, kept in foreign.items():
        os.link(path, kept, follow_symlinks=os.link not in os.supports_follow_symlinks)
        notes.append(f"kept the earlier {path.name} as {kept}; it runs after ledgerd's")

    disk.make_folder(folder)
    python = f"\npython={shlex.quote(sys.executable)}\n"
    for path in paths:
        script = installed.shipped_file(f"hooks/{shims[path.name]}").replace("\npython=\n", python)
        disk.write_atomically(path, os.fsencode(script), 0o777)
    if not all(os.access(path, os.X_OK) for path in paths):
        notes.append(f"Git will pass them over, since {NOT_EXECUTABLE}")
    return paths


class HookFault(NamedTuple):
    message: str
    needs_force: bool = False
    """Whether mending it displaces something of the user's."""
    is_sure: bool = True


def faults(git: Git) -> Iterator[HookFault]:
    """Yield why a push might not be judged. Each hook is tried with a deletion of main."""
    folder = git.path / "hooks"
    if git.setting("core.hooksPath") not in ("hooks", str(folder)):
        yield HookFault("core.hooksPath does not name the ledger's own hooks", needs_force=True)
    gone, tip = "0" * 40, "1" * 40
    pushes = {"pre-receive": f"{tip} {gone} {MAIN}", "pre-push": f"(delete) {gone} {MAIN} {tip}"}
    for name, push in pushes.items():
        path = folder / name
        if _is_foreign(path):
            yield HookFault(f"{name} is someone else's", needs_force=True)
        elif not os.access(path, os.X_OK):
            yield HookFault(f"{name} is {'not executable' if path.exists() else 'missing'}")
        elif words := programs.for_script(path):
            env = plain_environment() | {"GIT_DIR": str(git.path)}
            done = subprocess.run(words, input=f"{push}\n".encode(), env=env, capture_output=True)
            if not (done.returncode and b"refused (history)" in done.stderr):
                yield HookFault(f"{name} cannot run ledgerd, as after its Python has moved")
        else:
            yield HookFault(f"{name} was not tried, since there is no `sh` on PATH", is_sure=False)


def _is_foreign(path: Path) -> bool:
    return os.path.lexists(path) and not (path.is_file() and _MARK in path.read_bytes())


class BranchLedger:
    """A ledger on one branch of a project's repository, as that repository's hooks see it."""

    def __init__(self, git_dir: Path, branch: str, root: str | None) -> None:
        self._git = Git.open(git_dir, heals=False)
        self.branch, self._root, self.ref = branch, root, f"refs/heads/{branch}"
        self._note = git_dir / "ledgerd-verified"

    def check_push(self, old: str | None, new: str | None) -> None:
        """Raise Refusal unless the push passes the rules, as a hub's hook does."""
        self._git.see_pushed_objects()
        history.check_branch(self._git.objects, self.branch, old, new, self._root)
        self._git.outwait_ref_locks([self.ref])

    def state(self) -> State:
        """Return the tip, after judging what is new: the branch may have moved past the hook."""
        tip = self._git.target(self.ref)
        known = self._note.read_text(errors="replace").strip() if self._note.exists() else ""
        if not tip:
            sync = shlex.join(["ledgerd", "sync", "origin", "--branch", self.branch])
            raise Problem(f"there is no ledger on branch {self.branch} yet. Run `{sync}`")
        if known == tip:
            return State(self._git.objects, tip)
        line = commits_since(self._git.objects, known or None, tip)
        if not line:
            cause = f"branch {self.branch} was at {known}, and {tip} does not extend it"
            advice = "`ledgerd sync` on a host restores it. To accept it, install the hook again"
            raise Refusal(Rule.HISTORY, cause, advice)
        return self._judged(known or None, line)

    def adopt(self) -> None:
        """Judge all that the branch holds now, whatever it held before."""
        line = audit.line_of(self._git, self._git.target(self.ref))
        if line:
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
        state = audit.replay_line(self._git.objects, known, line, iter, advise)
        with suppress(OSError):
            disk.write_atomically(self._note, state.commit.encode())
        return state
