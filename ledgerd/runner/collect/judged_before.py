"""What the masks made of the same bytes before, so that a large output is decoded only once.

It lies beside this account's keys, where no other account can write and no sandbox can look.
`verify --deep` and `rejudge` never read it.
"""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

from ledgerd.host.home import state_folder
from ledgerd.outputs.outcome import Judged, Memory
from ledgerd.records import ids
from ledgerd.records.model import MaskSet, Output
from ledgerd.system import disk, own_code

_WORTH_IT = 1 << 16
_SLOT_DIGITS = 3
"""So there are at most 4,096 files, and a newer entry takes an older one's place."""


class JudgedBefore(Memory):
    def __init__(self, mask_set: MaskSet) -> None:
        self._masks = ids.masks_id(mask_set)

    def recall(self, name: str, raw: Output) -> Judged | None:
        if raw.size >= _WORTH_IT:
            with suppress(OSError, RuntimeError):  # The second, for an account with no home.
                seal, _, body = _file(key := self._key(name, raw)).read_bytes().partition(b"\n")
                if seal == _seal(key, body):
                    return msgspec.convert(json.loads(body), Judged)
        return None

    def note(self, name: str, raw: Output, judged: Judged) -> None:
        if raw.size >= _WORTH_IT:
            key, body = self._key(name, raw), json.dumps(msgspec.to_builtins(judged)).encode()
            with suppress(OSError, RuntimeError):
                disk.make_folder((file := _file(key)).parent)
                disk.write_atomically(file, _seal(key, body) + b"\n" + body, 0o600)

    def _key(self, name: str, raw: Output) -> str:
        question = [own_code.fingerprint(), self._masks, name, ids.plain(raw)]
        return ids.sha256(json.dumps(question).encode())


def _file(key: str) -> Path:
    return state_folder() / "judged" / key[:_SLOT_DIGITS]


def _seal(key: str, body: bytes) -> bytes:
    return ids.sha256(key.encode() + body).encode()
