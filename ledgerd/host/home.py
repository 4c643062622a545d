"""Finds a ledger, and what this host notes beside its history. Imports nothing of Git."""

import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.host.spool import Spool
from ledgerd.records.codec import to_toml
from ledgerd.records.ids import POLICY_FILE, SIGNERS_FILE, sha256
from ledgerd.store.kept import Kept
from ledgerd.system import disk, machine

DEFAULT_NAME = ".ledger"


class Host(Struct, frozen=True):
    """Whom this host signs as."""

    name: str
    key: Path


class Home(Struct, frozen=True):
    path: Path
    """The Git directory."""

    @property
    def spool(self) -> Spool:
        return Spool(self.path / "spool")

    @property
    def kept(self) -> Kept:
        """Return this host's kept bytes, without any bucket."""
        return self.kept_in(self.shared_store())

    def kept_in(self, shared: Path | None) -> Kept:
        return Kept(self.path / "kept", shared, shared and shared / "held" / self._copy_name())

    def _copy_name(self) -> str:
        """Return what tells this copy from others. Hosts often share a path, but not a name."""
        try:
            name = self.host().name
        except Problem:  # A copy that only reads has no key.
            name = ""
        return sha256(os.fsencode(f"{name} {self.path.resolve()}"))[:16]

    @property
    def bucket_file(self) -> Path:
        return self.path / "bucket" / "place.json"

    def shared_store(self) -> Path | None:
        """Return the folder that store.toml names, or None. Raise Problem if it is malformed."""
        file = self.path / "store.toml"
        try:
            folder = tomllib.loads(file.read_text("utf-8-sig")).get("folder")
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise Problem(f"{file}: {error}. `ledgerd store FOLDER` writes it again.") from error
        if not isinstance(folder, str):
            raise Problem(f"{file}: it needs a `folder`. `ledgerd store FOLDER` writes it again.")
        return self.path / Path(folder).expanduser()

    def set_shared_store(self, folder: Path | None) -> None:
        file = self.path / "store.toml"
        if folder:
            disk.write_atomically(file, to_toml({"folder": str(folder)}).encode())
        else:
            file.unlink(missing_ok=True)

    def host(self) -> Host:
        """Return whom this host signs as. Raise Problem if host.toml is missing or malformed."""
        file = self.path / "host.toml"
        try:
            table = tomllib.loads(file.read_text("utf-8-sig"))
            name, key = table.get("name"), table.get("key")
        except FileNotFoundError:
            cause = f"{self.path} has no key for this host"
            raise Problem(f"{cause}. Name an enrolled one with --key FILE.") from None
        except ValueError as error:
            raise Problem(f"{file}: {error}") from error
        if not (isinstance(name, str) and isinstance(key, str)):
            raise Problem(f"{file}: it needs a signer's `name` and the path of their `key`")
        return Host(name, Path(key).expanduser())

    def set_host(self, host: Host) -> None:
        table: dict[str, object] = {"name": host.name, "key": str(host.key)}
        disk.write_atomically(self.path / "host.toml", to_toml(table).encode())


def state_folder() -> Path:
    """Return the folder for this account's secrets, which never go inside a ledger."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else machine.usual_state_folder()) / "ledgerd"


def search(named: Path | None) -> Home | None:
    """Return the nearest ledger or None, or else the named one. Raise Problem if that is none."""
    if named:
        folder = named.absolute()
        found = _at(folder, named=True)
        if found:
            return found
        raise Problem(f"there is no ledger at {folder}. `ledgerd init` makes one.")
    return _above(Path.cwd())


def _above(here: Path) -> Home | None:
    return next(filter(None, (_at(folder, False) for folder in (here, *here.parents))), None)


def nearest(folder: Path) -> Home:
    """Return the ledger at or above a folder. Raise Problem if there is none."""
    found = _above(folder) if folder.is_dir() else None
    if found:
        return found
    raise Problem(f"there is no ledger at or above {folder}. `ledgerd init` makes one.")


def find(named: Path | None) -> Home:
    """Return what `search` finds. Raise Problem if that is nothing."""
    found = search(named)
    if found:
        return found
    cause = f"there is no {DEFAULT_NAME} here or above"
    raise Problem(f"{cause}. Make one with `ledgerd init`, or name one with --ledger.")


def repository_at(folder: Path) -> Path | None:
    """Return the Git directory of a bare repository, clone, submodule or work tree, or None."""
    dot_git = folder / ".git"
    if dot_git.is_file():
        folder /= os.fsdecode(dot_git.read_bytes()).removeprefix("gitdir:").strip()
    elif dot_git.is_dir():
        folder = dot_git
    common = folder / "commondir"
    if common.is_file():
        folder /= os.fsdecode(common.read_bytes()).strip()
    is_repository = (folder / "HEAD").is_file() and (folder / "objects").is_dir()
    return folder.resolve() if is_repository else None


def _at(folder: Path, named: bool) -> Home | None:
    if (folder / DEFAULT_NAME).exists():
        return Home(folder / DEFAULT_NAME)
    # The repository of the user's own project is not a ledger.
    if named and (folder / "host.toml").exists():  # It may be too damaged to look like one.
        return Home(folder.resolve())
    is_ledger = all((folder / name).exists() for name in (POLICY_FILE, SIGNERS_FILE))
    if named or is_ledger or not (folder.name == ".git" or (folder / ".git").exists()):
        found = repository_at(folder)
        return Home(found) if found else None
    return None


class NotedTip(NamedTuple):
    tip: str
    mark: str


class VerifiedTip:
    """The newest tip that this host has verified, so that its loss does not go unnoticed.

    It is noted twice. The note in the ledger serves every account. The one in this account's state
    folder outlasts a ledger that is put back from a backup. A disk that takes neither does no harm.
    """

    def __init__(self, ledger: Path) -> None:
        self._inside = ledger / "verified"
        self._name = sha256(os.fsencode(ledger.resolve()))[:32]

    def in_ledger(self) -> NotedTip | None:
        """Return the ledger's note, whose mark says which copy verified the tip, or None."""
        return _read_tip(self._inside)

    def by_account(self) -> NotedTip | None:
        """Return the account's note, or None. As paths are reused, its mark is the first commit."""
        with suppress(RuntimeError):  # An account with no home.
            return _read_tip(self._outside)
        return None

    def note_in_ledger(self, noted: NotedTip) -> None:
        with suppress(OSError):
            disk.write_atomically(self._inside, f"{noted.tip} {noted.mark}\n".encode())

    def note_for_account(self, tip: str, find_root: Callable[[], str]) -> None:
        old = self.by_account()
        if old and old.tip == tip:
            return
        with suppress(OSError, RuntimeError):
            self._outside.parent.mkdir(parents=True, exist_ok=True)
            with disk.replacing(self._outside) as file:
                file.write(f"{tip} {old.mark if old else find_root()}\n".encode())

    def forget_for_account(self) -> None:
        with suppress(OSError, RuntimeError):
            self._outside.unlink()

    @property
    def _outside(self) -> Path:
        return state_folder() / "tips" / self._name


def _read_tip(file: Path) -> NotedTip | None:
    with suppress(OSError):
        found = re.fullmatch(rb"([0-9a-f]{40}) ([\w-]+)\s*", file.read_bytes())
        if found:
            return NotedTip(found[1].decode(), found[2].decode())
    return None
