"""Reads OpenSSH keys, and signs through ssh-agent. Private keys never live inside a ledger."""

import base64
import os
import re
import shlex
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired, run

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from ledgerd.base.errors import Problem
from ledgerd.base.text import as_saved, clip
from ledgerd.host import home
from ledgerd.records import sshsig
from ledgerd.records.codec import Malformed
from ledgerd.system import disk, machine

_LINE = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+)\s+(AAAA[A-Za-z0-9+/]+=*)")
_EXPORTED = re.compile(r"---- BEGIN SSH2 PUBLIC KEY ----\n(.*?)---- END", re.DOTALL)
_PRIVATE = re.compile(rb"-----BEGIN OPENSSH PRIVATE KEY-----(.*?)-----END", re.DOTALL)
_PRIVATE_MAGIC = b"openssh-key-v1\0"
_TRIES = 3
_LARGEST = 1 << 16
_ANSWER_SECONDS = 10
# An agent may ask its owner to confirm each use.
_SIGN_SECONDS = 120
_SIGN, _SIGNED, _RSA_SHA_256 = b"\x0d", b"\x0e", 2
_unlocked: dict[bytes, sshsig.PrivateKey] = {}

Ask = Callable[[str], str | None]
"""A prompt to a passphrase, or None if there is nobody to ask."""


def looks_like_public(text: str) -> bool:
    return _LINE.search(text) is not None


def parse_public(text: str) -> str:
    """Return the one spelling of a public key, in any form in which people pass one on.

    Raise Malformed. No message quotes the text, which may be a private key.
    """
    if "PRIVATE KEY-----" in text or text.startswith("PuTTY-User-Key-File"):
        raise Malformed("it is a private key, which is never shared. Name its .pub file")
    lines = re.sub(r"(?m)^\s*#.*", "", text)
    found = {f"{kind} {body}" for kind, body in _LINE.findall(lines)}
    for block in _EXPORTED.findall(text):
        body = re.sub(r"(?m)^.*:.*$", "", block.replace("\\\n", ""))
        with suppress(ValueError):
            found.add(_line_of(base64.b64decode(body)))
    if not found:
        raise Malformed("it holds no OpenSSH public key, which looks like `ssh-ed25519 AAAA...`")
    if len(found) > 1:
        raise Malformed(f"it holds {len(found)} keys, and a signer has one")
    line = found.pop()
    sshsig.load_public(line)
    return line


def _public_inside(private: bytes) -> str | None:
    """Return an OpenSSH key's public half, kept in the clear, or None. Raise Malformed if unfit."""
    armoured = _PRIVATE.search(private)
    try:
        data = base64.b64decode(armoured[1]) if armoured else b""
        at = len(_PRIVATE_MAGIC)
        for _ in ("cipher", "kdf", "kdf options"):
            at += 4 + int.from_bytes(data[at : at + 4])
        public = _line_of(_string(data[at + 4 :])) if data else None
    except ValueError:
        return None
    if public:
        sshsig.load_public(public)
    return public


def _string(data: bytes) -> bytes:
    return data[4 : 4 + int.from_bytes(data[:4])]


def _line_of(blob: bytes) -> str:
    return f"{_string(blob).decode('ascii')} {base64.b64encode(blob).decode()}"


def default_key(name: str) -> Path:
    """Return the path of this account's key for a signer's name, which is made on first use."""
    folder = home.state_folder() / "keys"
    path = folder / name
    if not path.exists():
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
    """Return a key that can sign. Raise Problem if there is none to be had from this file.

    A key with a passphrase, or a .pub file, signs through ssh-agent if that holds it.
    """
    data = _read(path)
    try:
        private = _open(data, None)
        if private:
            return sshsig.SigningKey.of(private)
        public = _stated_public(path, data)
        if public and _agent_holds(public):
            return sshsig.SigningKey(public, partial(_agent_sign, public))
        if b"PRIVATE KEY-----" not in data:
            cause = "ssh-agent does not hold its private half"
            raise Malformed(f"{cause}. Add that, or name it, without .pub")
        return sshsig.SigningKey.of(_unlock(path, data, ask))
    except Malformed as error:
        raise Problem(f"cannot use key {path}: {error}") from error


def private_or_agent(path: Path, ask: Ask | None) -> tuple[sshsig.PrivateKey | None, str]:
    """Return the private key, or None if it is ssh-agent that signs, and the public line."""
    public = load(path, ask).public
    return _open(_read(path), None), public


def public_of(path: Path, ask: Ask | None = None) -> str:
    """Return a key's public line. Ask for a passphrase only if it says nothing without one."""
    with suppress(Malformed):
        public = _stated_public(path, _read(path))
        if public:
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
        text = data.decode()
        if not (looks_like_public(text) or "PUBLIC KEY" in text):
            raise Malformed("it is not an OpenSSH private key")
        return parse_public(text)
    public = _public_inside(data)
    if public:
        return public
    with suppress(OSError):  # A PEM file hides its public half too.
        return parse_public(as_saved(Path(f"{path}.pub").read_bytes()))
    return None


def _open(data: bytes, passphrase: bytes | None) -> sshsig.PrivateKey | None:
    """Return the private key, or None if it needs another passphrase or is only a public key."""
    if data in _unlocked or b"PRIVATE KEY-----" not in data:
        return _unlocked.get(data)
    public = _public_inside(data)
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


def _unlock(path: Path, data: bytes, ask: Ask | None) -> sshsig.PrivateKey:
    for _ in range(_TRIES):
        typed = ask(f"Passphrase for {path}: ") if ask else None
        if not typed:
            advice = f"Run `ssh-add {shlex.quote(str(path))}` first"
            raise Malformed(f"it has a passphrase, and none was given. {advice}")
        key = _open(data, typed.encode(errors="surrogateescape"))
        if key:
            return _unlocked.setdefault(data, key)
    raise Malformed("the passphrase is wrong")


def _agent_holds(public: str) -> bool:
    try:
        done = run(["ssh-add", "-L"], stdin=DEVNULL, capture_output=True, timeout=_ANSWER_SECONDS)
    except (OSError, TimeoutExpired):
        return False
    return any(line.split()[:2] == public.encode().split() for line in done.stdout.splitlines())


def _agent_sign(public: str, message: bytes) -> str:
    with tempfile.TemporaryDirectory(prefix="ledgerd-") as folder:
        # Given only a public key, ssh-keygen turns to the agent.
        file = Path(folder, "key.pub")
        file.write_bytes(f"{public}\n".encode())
        words: list[str | Path] = ["ssh-keygen", "-q", "-Y", "sign", "-n", "git", "-f", file]
        try:
            done = run(words, input=message, capture_output=True, timeout=_SIGN_SECONDS)
        except (OSError, TimeoutExpired) as error:
            raise Problem(f"ssh-agent could not be asked to sign: {error}") from error
    if done.returncode:
        said = clip(done.stderr.decode(errors="replace").strip(), 200)
        raise Problem(f"ssh-agent did not sign ({said}). Add the key again with `ssh-add`.")
    return done.stdout.decode().strip()


def agent_sign_plainly(public: str, message: bytes) -> bytes:
    """Return ssh-agent's signature of the bare message, which ssh-keygen cannot ask for."""
    kind, blob = public.split()
    flags = _RSA_SHA_256 if kind == "ssh-rsa" else 0
    asked = _SIGN + sshsig.pack(base64.b64decode(blob), message) + flags.to_bytes(4)
    try:
        with machine.agent_socket() as line:
            line.settimeout(_SIGN_SECONDS)
            line.connect(os.environ.get("SSH_AUTH_SOCK", ""))
            line.sendall(sshsig.pack(asked))
            with line.makefile("rb") as said:
                answer = said.read(min(int.from_bytes(said.read(4)), _LARGEST))
    except OSError as error:
        raise Problem(f"ssh-agent could not be asked to sign: {error}") from error
    if not answer.startswith(_SIGNED):
        raise Problem("ssh-agent did not sign. Add the key again with `ssh-add`.")
    raw = sshsig.unpack(sshsig.unpack(answer[1:], 1)[0], 2)[1]
    if kind.startswith("ecdsa"):
        return encode_dss_signature(*map(int.from_bytes, sshsig.unpack(raw, 2)))
    return raw
