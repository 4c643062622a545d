"""Starts a ledger."""

import getpass
import os
import re
import shutil
import socket
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ledgerd import disk
from ledgerd.errors import Problem
from ledgerd.records import messages, sshsig
from ledgerd.records.model import Policy, Signer
from ledgerd.records.text import SIGNER_NAME, is_unicode
from ledgerd.repo import hooks, keys, shipped
from ledgerd.repo.batch import Batch
from ledgerd.repo.git import Git
from ledgerd.repo.home import DEFAULT_NAME, Home, Host
from ledgerd.repo.writer import publish_signers
from ledgerd.stamps import new_nonce


@dataclass(frozen=True)
class NewLedger:
    path: Path
    root: str
    host: Host
    fingerprint: str


def init(path: Path | None, name: str | None, key_file: Path | None) -> NewLedger:
    path = (path or Path(DEFAULT_NAME)).resolve()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise Problem(
            f"{path} already exists, and is left as it is. For another, use --ledger PATH."
        )
    if name is None:
        name = _default_name()
    elif not re.match(SIGNER_NAME, name):
        raise Problem(f"--name {name!r}: use letters, digits and . _ @ + -, as in {_tidy(name)}")
    host = Host(name, key_file.absolute() if key_file else keys.default_key(name))
    if not is_unicode(f"{path}{host.key}"):
        raise Problem(f"the paths of a ledger and its key must be UTF-8: {path}, {host.key}")
    key = keys.load(host.key)
    public = sshsig.public_line(key.public_key())
    policy = Policy(
        **first_thresholds(),
        summary=f"{messages.POLICY_PREFIX}new ledger, with {name} as its admin",
        signer=name,
        nonce=new_nonce(),
        signers={name: Signer(key=public, roles=["run", "certify", "admin"])},
    )
    # Built aside and renamed, so that a failure leaves no half of a ledger.
    draft = disk.make_folder(path.parent) / f"{path.name}.{new_nonce()[:8]}.tmp"
    try:
        git = Git.create(draft)
        batch = Batch(git.read, None, key)
        batch.add_policy(policy, shipped.read("ledger/README.md").encode())
        git.write(batch.new_objects.values())
        git.swap_main(None, batch.state.commit, "ledgerd init")
        hooks.install(git)
        publish_signers(git, batch.state, path)
        Home(draft).set_host(host)
        disk.write_atomically(draft / ".gitignore", b"*\n")
        os.rename(draft, path)
        disk.sync_folder(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return NewLedger(path, batch.state.commit, host, sshsig.fingerprint(public))


def first_thresholds() -> dict[str, Any]:
    return tomllib.loads(shipped.read("ledger/policy.toml"))


def _default_name() -> str:
    user = "user"
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    return _tidy(f"{user}@{socket.gethostname().partition('.')[0]}")


def _tidy(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._@+-]+", "-", name)[:63].strip("._@+-") or "signer"
