"""OpenSSH signatures (SSHSIG), as Git makes them, for Ed25519, ECDSA and RSA keys."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

from ledgerd.records.codec import Malformed

PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
PublicKey = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey | rsa.RSAPublicKey

_MAGIC = b"SSHSIG"
_HEAD = _MAGIC + (1).to_bytes(4)
_NAMESPACE = b"git"
_BEGIN, _END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"
_ARMOUR = re.compile(rf"{_BEGIN}\n((?:[A-Za-z0-9+/=]++\n)++){_END}\n?".encode())
_CURVE_HASH = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}
_RSA_HASH = {b"rsa-sha2-256": hashes.SHA256(), b"rsa-sha2-512": hashes.SHA512()}


class SigningKey(NamedTuple):
    """A key that can sign, wherever its private half is."""

    public: str
    sign: Callable[[bytes], str]

    @classmethod
    def of(cls, private: PrivateKey) -> "SigningKey":
        return cls(public_line(private.public_key()), partial(sign, private))


def public_line(key: PublicKey) -> str:
    """Return the one spelling of a key, such as 'ssh-ed25519 AAAA...'."""
    encoding, form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_bytes(encoding, form).decode()


def fingerprint(line: str) -> str:
    """Return the fingerprint of a public key, as `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


@lru_cache(maxsize=256)
def load_public(line: str) -> PublicKey:
    """Return the key with this one spelling. Raise Malformed for any other, or a weak key."""
    if not line.startswith(("ssh-ed25519 ", "ssh-rsa ", "ecdsa-sha2-nistp")):
        raise Malformed("the key is not Ed25519, ECDSA or RSA")
    try:
        key = serialization.load_ssh_public_key(line.encode())
    except (ValueError, NotImplementedError, UnsupportedAlgorithm) as error:
        raise Malformed(f"the key cannot be read: {error}") from error
    # A second spelling would let one key count as two signers.
    if not isinstance(key, PublicKey) or public_line(key) != line:
        raise Malformed("the key is not just its type and its base64, as ssh-keygen writes them")
    if isinstance(key, rsa.RSAPublicKey) and not 2048 <= key.key_size <= 16384:
        raise Malformed(f"an RSA key needs 2048 to 16384 bits, and this has {key.key_size}")
    return key


def sign(key: PrivateKey, message: bytes) -> str:
    """Return an armoured signature of the message, in Git's namespace."""
    data = _signed_data(b"sha512", message)
    name, blob = public_line(key.public_key()).encode().split()
    if isinstance(key, ed25519.Ed25519PrivateKey):
        raw = key.sign(data)
    elif isinstance(key, rsa.RSAPrivateKey):
        name = b"rsa-sha2-512"
        raw = key.sign(data, padding.PKCS1v15(), _RSA_HASH[name])
    else:
        der = key.sign(data, ec.ECDSA(_CURVE_HASH[key.curve.key_size]))
        raw = pack(*map(_mpint, utils.decode_dss_signature(der)))
    body = _HEAD + pack(base64.b64decode(blob), _NAMESPACE, b"", b"sha512", pack(name, raw))
    lines = re.findall(".{1,70}", base64.b64encode(body).decode())
    return "\n".join([_BEGIN, *lines, _END])


def verify(armoured: bytes, message: bytes) -> str:
    """Return the public key that signed the message. Raise Malformed if it is not good."""
    match = _ARMOUR.fullmatch(armoured)
    if not match:
        raise Malformed("it is not one SSH signature")
    text = match[1].replace(b"\n", b"")
    try:
        body = base64.b64decode(text, validate=True)
    except ValueError as error:
        raise Malformed("its base64 is damaged") from error
    if not body.startswith(_HEAD) or base64.b64encode(body) != text:
        raise Malformed("it is not SSHSIG version 1")
    blob, namespace, reserved, hash_name, signature = unpack(body[len(_HEAD) :], 5)
    if namespace != _NAMESPACE or reserved or hash_name not in (b"sha256", b"sha512"):
        raise Malformed("it was not made for a Git commit")
    key_type = blob[4 : 4 + int.from_bytes(blob[:4])]
    line = f"{key_type.decode('ascii', 'replace')} {base64.b64encode(blob).decode()}"
    name, raw = unpack(signature, 2)
    try:
        _check(load_public(line), key_type, name, raw, _signed_data(hash_name, message))
    except InvalidSignature as error:
        raise Malformed("it does not match the commit") from error
    return line


def _check(key: PublicKey, key_type: bytes, name: bytes, raw: bytes, data: bytes) -> None:
    if isinstance(key, rsa.RSAPublicKey):
        if name not in _RSA_HASH:
            raise Malformed("an RSA signature must use SHA-256 or SHA-512")
        key.verify(raw, data, padding.PKCS1v15(), _RSA_HASH[name])
    elif name != key_type:
        raise Malformed("its algorithm is not its key's")
    elif isinstance(key, ed25519.Ed25519PublicKey):
        key.verify(raw, data)
    else:
        r, s = (int.from_bytes(part) for part in unpack(raw, 2))
        if raw != pack(_mpint(r), _mpint(s)):
            raise Malformed("its numbers are not in OpenSSH's form")
        algorithm = ec.ECDSA(_CURVE_HASH[key.curve.key_size])
        key.verify(utils.encode_dss_signature(r, s), data, algorithm)


def _signed_data(hash_name: bytes, message: bytes) -> bytes:
    digest = hashlib.new(hash_name.decode(), message).digest()
    return _MAGIC + pack(_NAMESPACE, b"", hash_name, digest)


def _mpint(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1)


def pack(*strings: bytes) -> bytes:
    """Return the strings in SSH's wire format, each after its length."""
    return b"".join(len(string).to_bytes(4) + string for string in strings)


def unpack(data: bytes, number: int) -> list[bytes]:
    """Return the strings that `pack` joined. Raise Malformed unless there are just `number`."""
    strings, at = [], 0
    for _ in range(number):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        strings.append(data[at + 4 : end])
        at = end
    if at != len(data):
        raise Malformed("it is cut short or has trailing bytes")
    return strings
