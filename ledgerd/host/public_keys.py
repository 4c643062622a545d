"""Reads a public key in the forms in which people pass one on."""

import base64
import re
from contextlib import suppress

from ledgerd.records import sshsig
from ledgerd.records.codec import Malformed

_LINE = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+)\s+(AAAA[A-Za-z0-9+/]+=*)")
_EXPORTED = re.compile(r"---- BEGIN SSH2 PUBLIC KEY ----\n(.*?)---- END", re.DOTALL)
_PRIVATE = re.compile(rb"-----BEGIN OPENSSH PRIVATE KEY-----(.*?)-----END", re.DOTALL)
_PRIVATE_MAGIC = b"openssh-key-v1\0"


def looks_like_one(text: str) -> bool:
    return _LINE.search(text) is not None


def parse(text: str) -> str:
    """The key's one spelling. No message quotes the text, which may be a private key."""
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
    sshsig.load_public(line := found.pop())
    return line


def inside(private: bytes) -> str | None:
    """OpenSSH keeps the public half in the clear, so it needs no passphrase."""
    with suppress(ValueError):
        if data := unarmoured(private):
            at = len(_PRIVATE_MAGIC)
            for _ in ("cipher", "kdf", "kdf options"):
                at += 4 + int.from_bytes(data[at : at + 4])
            return _line_of(_string(data[at + 4 :]))
    return None


def unarmoured(private: bytes) -> bytes:
    """Raises ValueError."""
    return base64.b64decode(match[1]) if (match := _PRIVATE.search(private)) else b""


def _string(data: bytes) -> bytes:
    return data[4 : 4 + int.from_bytes(data[:4])]


def _line_of(blob: bytes) -> str:
    return f"{_string(blob).decode('ascii')} {base64.b64encode(blob).decode()}"
