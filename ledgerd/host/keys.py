"""Private keys. They are OpenSSH files, and never live inside a ledger."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledgerd.base.errors import Problem
from ledgerd.base.text import as_saved
from ledgerd.host import home, public_keys
from ledgerd.records import sshsig
from ledgerd.records.codec import Malformed
from ledgerd.system import disk

Ask = Callable[[str], str | None]
"""A prompt to a passphrase, or None if there is nobody to ask."""

_TRIES = 3
_SEED_AT = 161
_LARGEST = 1 << 16
_unlocked: dict[bytes, sshsig.PrivateKey] = {}


def default_key(name: str) -> Path:
    """This account's key for a signer name, made on first use."""
    folder = home.state_folder() / "keys"
    path = folder / name
    if not path.exists():
        from cryptography.hazmat.primitives import serialization

        disk.make_folder(folder).chmod(0o700)
        key = Ed25519PrivateKey.generate()
        form = serialization.PrivateFormat.OpenSSH
        private = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
        with suppress(FileExistsError):
            disk.write_atomically(path, private, 0o600, replace=False)
            public = f"{sshsig.public_line(key.public_key())} {name}\n"
            disk.write_atomically(folder / f"{name}.pub", public.encode())
    return path


def load(path: Path, ask: Ask | None = None) -> sshsig.SigningKey:
    """A key with a passphrase, or a .pub file, signs through ssh-agent if that holds it."""
    data = _read(path)
    try:
        if private := _unlocked.get(data) or _open(data, None):
            return sshsig.SigningKey.of(private)
        from ledgerd.host import ssh_agent

        if (public := _stated_public(path, data)) and ssh_agent.holds(public):
            return sshsig.SigningKey(public, partial(ssh_agent.sign, public))
        if b"PRIVATE KEY-----" not in data:
            cause = "ssh-agent does not hold its private half"
            raise Malformed(f"{cause}. Add that, or name it, without .pub")
        advice = f"Run `ssh-add {shlex.quote(str(path))}` first"
        return sshsig.SigningKey.of(_unlock(path, data, ask, advice))
    except Malformed as error:
        raise Problem(f"cannot use key {path}: {error}") from error


def private_or_agent(path: Path, ask: Ask | None) -> tuple[sshsig.PrivateKey | None, str]:
    """With its public line. None if it is ssh-agent that signs."""
    public, data = load(path, ask).public, _read(path)
    return _unlocked.get(data) or _open(data, None), public


def public_of(path: Path, ask: Ask | None = None) -> str:
    """It asks for a passphrase only if the file says nothing without one."""
    with suppress(Malformed):
        if public := _stated_public(path, _read(path)):
            return public
    return load(path, ask).public


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return as_saved(file.read(_LARGEST)).encode()
    except OSError as error:
        cause = f"cannot use key {path}: {error.strerror}"
        raise Problem(f"{cause}. Restore it, or name an enrolled key with --key FILE") from error


def _stated_public(path: Path, data: bytes) -> str | None:
    if b"PRIVATE KEY-----" not in data:
        if not (public_keys.looks_like_one(text := data.decode()) or "PUBLIC KEY" in text):
            raise Malformed("it is not an OpenSSH private key")
        return public_keys.parse(text)
    if public := public_keys.inside(data):
        sshsig.load_public(public)
        return public
    with suppress(OSError):  # A PEM file hides its public half too.
        return public_keys.parse(as_saved(Path(f"{path}.pub").read_bytes()))
    return None


def _open(data: bytes, passphrase: bytes | None) -> sshsig.PrivateKey | None:
    """None if it needs another passphrase, or is only a public key."""
    if b"PRIVATE KEY-----" not in data:
        return None
    if public := public_keys.inside(data):
        sshsig.load_public(public)
        if usual := _bare_ed25519(data, public):
            return usual
    from cryptography.hazmat.primitives import serialization

    loader = serialization.load_ssh_private_key if public else serialization.load_pem_private_key
    try:
        private = loader(data, passphrase)
    except TypeError:
        return None
    except UnsupportedAlgorithm as error:
        if passphrase is None:
            return None
        raise Malformed(f"ledgerd cannot unlock it ({error}). Add it with `ssh-add`") from error
    except ValueError as error:
        if passphrase is None and "password" not in str(error):
            raise Malformed("it is not an OpenSSH private key, or is damaged") from error
        return None
    if not isinstance(private, sshsig.PrivateKey):
        raise Malformed("it is not an Ed25519, ECDSA or RSA key")
    sshsig.load_public(sshsig.public_line(private.public_key()))
    return private


def _bare_ed25519(data: bytes, public: str) -> Ed25519PrivateKey | None:
    """The usual key, without the library's loader, whose import is a tenth of a short run."""
    if len(seed := public_keys.unarmoured(data)[_SEED_AT : _SEED_AT + 32]) < 32:
        return None
    key = Ed25519PrivateKey.from_private_bytes(seed)
    return key if sshsig.public_line(key.public_key()) == public else None


def _unlock(path: Path, data: bytes, ask: Ask | None, advice: str) -> sshsig.PrivateKey:
    for _ in range(_TRIES):
        if not (typed := ask and ask(f"Passphrase for {path}: ")):
            raise Malformed(f"it has a passphrase, and none was given. {advice}")
        if key := _open(data, typed.encode(errors="surrogateescape")):
            return _unlocked.setdefault(data, key)
    raise Malformed("the passphrase is wrong")
