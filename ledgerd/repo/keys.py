"""Private keys. They are OpenSSH files, and never live inside a ledger."""

from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledgerd import disk
from ledgerd.errors import Problem
from ledgerd.records import sshsig
from ledgerd.records.codec import Malformed
from ledgerd.repo.home import state_folder


def default_key(name: str) -> Path:
    """This account's key for a signer name, made on first use."""
    folder = state_folder() / "keys"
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


def load(path: Path) -> sshsig.PrivateKey:
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
        if not isinstance(key, sshsig.PrivateKey):
            raise Malformed("it is not an Ed25519, ECDSA or RSA key")
        sshsig.load_public(sshsig.public_line(key.public_key()))
    except OSError as error:
        cause = f"{error.strerror}. Restore it, or name an enrolled key with --key FILE"
    except TypeError:
        cause = "it has a passphrase, and ledgerd needs a key without one"
    except (ValueError, UnsupportedAlgorithm):
        hint = "name the private half, without .pub" if path.suffix == ".pub" else None
        cause = hint or "it is not an OpenSSH private key without a passphrase"
    except Malformed as error:
        cause = str(error)
    else:
        return key
    raise Problem(f"cannot use key {path}: {cause}")
