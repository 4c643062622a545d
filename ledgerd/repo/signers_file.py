"""Lets stock `git log` check signatures in the bare ledger, with no options."""

from contextlib import suppress
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.records.ids import SIGNERS_FILE
from ledgerd.repo.git import Git
from ledgerd.rules.policy import allowed_signers
from ledgerd.rules.state import State
from ledgerd.system import disk

# Git reads a relative path from the caller's folder, so this one has to be absolute.
_SETTING = "gpg.ssh.allowedSignersFile"


def publish(git: Git, state: State, final_path: Path) -> None:
    file, content = git.path / SIGNERS_FILE, allowed_signers(state.policy)
    if not file.exists() or file.read_bytes() != content:
        disk.write_atomically(file, content)
    git.configure(_SETTING, str(final_path / SIGNERS_FILE))


def is_stale(git: Git) -> bool:
    """Whether Git is sent to the file of the place that this ledger was moved or copied from."""
    own, named = git.path / SIGNERS_FILE, git.setting(_SETTING)
    return bool(named and own.exists() and Path(named).resolve() != own.resolve())


def follow_move(git: Git) -> None:
    with suppress(Problem):  # A copy that cannot be written to is still read.
        if is_stale(git):
            git.configure(_SETTING, str(git.path / SIGNERS_FILE))
