"""Installs the hook shims."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from ledgerd.base import shipped
from ledgerd.base.errors import Problem
from ledgerd.repo.git import Git
from ledgerd.repo.packs import plain_environment
from ledgerd.rules.history import MAIN
from ledgerd.system import disk

NAMES = ("pre-receive", "pre-push")
SOURCE = "source"
_MARK = b"\n# ledgerd hook:"
_KEPT = ".before-ledgerd"


NOT_EXECUTABLE = "nothing can be executed there: look for a noexec mount, or at your umask"


def install(git: Git, force: bool = False) -> tuple[list[Path], list[str]]:
    """The hooks that were written, and notes on whatever they displaced."""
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
    """`shims` names the shipped file for each hook."""
    paths = [folder / name for name in shims]
    foreign = {path: path.with_name(path.name + _KEPT) for path in paths if _is_foreign(path)}
    for path, kept in foreign.items():
        if os.path.lexists(kept):
            raise Problem(f"neither {path} nor {kept} is ledgerd's. Merge them into the second.")
        if not force:
            again = "ledgerd hooks install" + " --source" * (SOURCE in shims.values())
            raise Problem(
                f"{path} is someone else's hook. `{again} --force` keeps it as "
                f"{kept.name}, and runs it after ledgerd's."
            )
    for path, kept in foreign.items():
        os.link(path, kept, follow_symlinks=False)
        notes.append(f"kept the earlier {path.name} as {kept}; it runs after ledgerd's")

    disk.make_folder(folder)
    python = f"\npython={shlex.quote(sys.executable)}\n"
    for path in paths:
        script = shipped.read(f"hooks/{shims[path.name]}").replace("\npython=\n", python)
        disk.write_atomically(path, os.fsencode(script), 0o777)
    if not all(os.access(path, os.X_OK) for path in paths):
        notes.append(f"Git will pass them over, since {NOT_EXECUTABLE}")
    return paths


class Fault(NamedTuple):
    message: str
    needs_force: bool = False
    """Whether mending it displaces something of the user's."""


def faults(git: Git) -> list[Fault]:
    """Why a push might not be judged. Each hook must refuse a deletion of main."""
    found, folder = [], git.path / "hooks"
    if git.setting("core.hooksPath") not in ("hooks", str(folder)):
        found.append(Fault("core.hooksPath does not name the ledger's own hooks", needs_force=True))
    gone, tip = "0" * 40, "1" * 40
    pushes = {"pre-receive": f"{tip} {gone} {MAIN}", "pre-push": f"(delete) {gone} {MAIN} {tip}"}
    for name, push in pushes.items():
        if _is_foreign(path := folder / name):
            found.append(Fault(f"{name} is someone else's", needs_force=True))
        elif not os.access(path, os.X_OK):
            found.append(Fault(f"{name} is {'not executable' if path.exists() else 'missing'}"))
        else:
            env = plain_environment() | {"GIT_DIR": str(git.path)}
            done = subprocess.run([path], input=f"{push}\n".encode(), env=env, capture_output=True)
            if not (done.returncode and b"refused (history)" in done.stderr):
                found.append(Fault(f"{name} cannot run ledgerd, as after its Python has moved"))
    return found


def _is_foreign(path: Path) -> bool:
    return os.path.lexists(path) and not (path.is_file() and _MARK in path.read_bytes())
