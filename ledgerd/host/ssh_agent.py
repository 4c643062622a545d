"""Signs through ssh-agent, with OpenSSH's own programs."""

import base64
import os
import socket
import tempfile
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired, run

from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.records import sshsig

_ANSWER_SECONDS = 10
# An agent may ask its owner to confirm each use.
_SIGN_SECONDS = 120
_SIGN, _SIGNED, _RSA_SHA_256 = b"\x0d", b"\x0e", 2
_LONGEST_ANSWER = 1 << 16


def holds(public: str) -> bool:
    try:
        done = run(["ssh-add", "-L"], stdin=DEVNULL, capture_output=True, timeout=_ANSWER_SECONDS)
    except (OSError, TimeoutExpired):
        return False
    return any(line.split()[:2] == public.encode().split() for line in done.stdout.splitlines())


def sign(public: str, message: bytes) -> str:
    with tempfile.TemporaryDirectory(prefix="ledgerd-") as folder:
        # Given only a public key, ssh-keygen turns to the agent.
        (file := Path(folder, "key.pub")).write_text(f"{public}\n")
        words: list[str | Path] = ["ssh-keygen", "-q", "-Y", "sign", "-n", "git", "-f", file]
        try:
            done = run(words, input=message, capture_output=True, timeout=_SIGN_SECONDS)
        except (OSError, TimeoutExpired) as error:
            raise Problem(f"ssh-agent could not be asked to sign: {error}") from error
    if done.returncode:
        said = clip(done.stderr.decode(errors="replace").strip(), 200)
        raise Problem(f"ssh-agent did not sign ({said}). Add the key again with `ssh-add`.")
    return done.stdout.decode().strip()


def sign_plainly(public: str, message: bytes) -> bytes:
    """A signature of the message itself, which ssh-keygen cannot ask for. RSA uses SHA-256."""
    kind, blob = public.split()
    flags = _RSA_SHA_256 * (kind == "ssh-rsa")
    asked = _SIGN + sshsig.pack(base64.b64decode(blob), message) + flags.to_bytes(4)
    try:
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_SIGN_SECONDS)
            line.connect(os.environ.get("SSH_AUTH_SOCK", ""))
            line.sendall(sshsig.pack(asked))
            with line.makefile("rb") as said:
                answer = said.read(min(int.from_bytes(said.read(4)), _LONGEST_ANSWER))
    except OSError as error:
        raise Problem(f"ssh-agent could not be asked to sign: {error}") from error
    if not answer.startswith(_SIGNED):
        raise Problem("ssh-agent did not sign. Add the key again with `ssh-add`.")
    raw = sshsig.unpack(sshsig.unpack(answer[1:], 1)[0], 2)[1]
    if kind.startswith("ecdsa"):
        return encode_dss_signature(*map(int.from_bytes, sshsig.unpack(raw, 2)))
    return raw
