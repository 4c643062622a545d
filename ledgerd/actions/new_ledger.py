"""Starts a ledger or a copy of one: a new repository, and a name and key for this host."""

import getpass
import os
import re
import socket
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ledgerd.base.errors import Problem
from ledgerd.host import keys
from ledgerd.host.home import DEFAULT_NAME, Host, VerifiedTip
from ledgerd.records.model import SIGNER_NAME, is_unicode
from ledgerd.repo import hooks
from ledgerd.repo.git import Git
from ledgerd.system import disk, installed

THRESHOLDS = ("min_processes", "min_signers", "max_masked_percent")


def first_thresholds() -> dict[str, Any]:
    """Return the thresholds of a new ledger's policy."""
    return tomllib.loads(installed.shipped_file("ledger/policy.toml"))


def free_place(path: Path | None, instead: str = "For another, use --ledger PATH.") -> Path:
    """Return the absolute path for a new ledger. Raise Problem if something is there."""
    path = (path or Path(DEFAULT_NAME)).resolve()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise Problem(f"{path} already exists, and is left as it is. {instead}")
    if not is_unicode(str(path)):
        raise Problem(f"the path of a ledger must be UTF-8: {path}")
    return path


@contextmanager
def new_repository(path: Path) -> Iterator[Git]:
    """Yield an empty repository that moves to `path` at the end, so a failure leaves nothing."""
    with disk.scratch_folder(disk.make_folder(path.parent)) as beside:
        git = Git.create(beside / "ledger")
        hooks.install(git)
        disk.write_atomically(git.path / ".gitignore", b"*\n")
        yield git
        VerifiedTip(path).forget_for_account()
        free_place(path)  # Another command may have made one meanwhile.
        os.rename(git.path, path)
        disk.sync_path(path.parent)


def signer_name(name: str | None, what: str = "--name") -> str:
    """Return the name, or user@host for None. Raise Problem if no signer can be called that."""
    if name is None:
        user = "user"
        with suppress(KeyError, OSError):
            user = getpass.getuser()
        return _tidy(f"{user}@{socket.gethostname().partition('.')[0]}")
    if not re.match(SIGNER_NAME, name):
        raise Problem(f"{what} {name!r}: use letters, digits and . _ @ + -, as in {_tidy(name)}")
    return name


def new_host(name: str, key_file: Path | None) -> Host:
    host = Host(name, key_file.absolute() if key_file else keys.default_key(name))
    if not is_unicode(str(host.key)):
        raise Problem(f"the path of a key must be UTF-8: {host.key}")
    return host


def _tidy(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._@+-]+", "-", name)[:63].strip("._@+-") or "signer"
