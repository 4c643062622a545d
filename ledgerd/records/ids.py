"""IDs, ledger paths, and the forms that values take before they go into an ID.

All of it is frozen: a change here would give the records that exist other IDs.
"""

import hashlib
import json
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any

import rfc8785
from msgspec import NODEFAULT, Struct, structs

from ledgerd.records import model
from ledgerd.records.model import Filed, MaskSet, Observation, Output, Record, Run, Subject

POLICY_FILE = "policy.toml"
SIGNERS_FILE = "allowed_signers"
README_FILE = "README.md"
OBSERVATIONS = "observations"
TOP_FILES = (README_FILE, SIGNERS_FILE, POLICY_FILE)
MAX_VALUE = 8192

_DIGEST_MARK = "text-sha256:"
_sorted_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def subject_id(subject: Subject) -> str:
    """Return the ID that every run of one command on the same inputs shares."""
    return _identify("subject", subject)


def masks_id(mask_set: MaskSet) -> str:
    """Return the ID that is the same wherever outputs are judged in the same way."""
    return _identify("masks", mask_set)


def outcome_id(outputs: Mapping[str, Output]) -> str:
    """Return the ID that all runs share whose outputs agree under their masks."""
    return _identify("outcome", {name: [out.type, out.digest] for name, out in outputs.items()})


def raw_digest(raw: str, sidecars: Mapping[str, str]) -> str:
    """Return what is compared without masks. A database includes its WAL or journal."""
    return _identify("database", {"": raw, **sidecars}) if sidecars else raw


def subject_folder(subject: str) -> tuple[str, ...]:
    return ("subjects", subject[:2], subject)


def record_path(kind: type[Filed], subject: str, record_id: str) -> tuple[str, ...]:
    fan_out = (record_id[:2],) if kind is Run else ()
    return (*subject_folder(subject), model.FOLDERS[kind], *fan_out, f"{record_id}.toml")


def observation_path(record_id: str) -> tuple[str, ...]:
    return (OBSERVATIONS, record_id[:2], f"{record_id}.toml")


def path_of(record: Record, record_id: str) -> tuple[str, ...]:
    """Return the one place in the ledger's tree where this record may be."""
    if isinstance(record, Filed):
        return record_path(type(record), record.subject, record_id)
    return observation_path(record_id) if isinstance(record, Observation) else (POLICY_FILE,)


def plain(value: Any, numbers_as_text: bool = False) -> Any:
    """Return a record or a part of one as dicts and lists, without the fields at defaults."""
    if type(value) is str:
        return value
    if isinstance(value, Struct):
        tag = value.__struct_config__.tag
        fields = {"kind": tag} if tag else {}
        for name, default in _defaults(type(value)):
            # msgspec's own omit_defaults compares by identity, which would make IDs unstable.
            item = getattr(value, name)
            if item != default:
                fields[name] = plain(item, numbers_as_text)
        return fields
    if isinstance(value, dict):
        return {key: plain(item, numbers_as_text) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item, numbers_as_text) for item in value]
    return str(value) if numbers_as_text and type(value) is int else value


@cache
def _defaults(kind: type[Struct]) -> list[tuple[str, object]]:
    return [
        (f.name, f.default if f.default_factory is NODEFAULT else f.default_factory())
        for f in structs.fields(kind)
    ]


def _identify(what: str, value: object) -> str:
    return sha256(f"ledgerd {what} 1\n".encode() + canonical(plain(value, numbers_as_text=True)))


def canonical(value: Any) -> bytes:
    """Return the RFC 8785 form of a value that holds no numbers."""
    text = _sorted_json(value)
    # For ASCII the two are the same, and Python's own encoder is five times as quick.
    return text.encode() if text.isascii() else rfc8785.dumps(value)


def bound_text(number: Decimal) -> str:
    """Return the one spelling of a number that is not negative, such as '2.5e-6'."""
    return f"{number.normalize():e}".replace("e+", "e") if number else "0"


def reference_of(outputs: Mapping[str, Output]) -> dict[str, Output]:
    """Return outputs as a tolerance's reference holds them: without what only describes them."""
    blank = {"path": "", "executable": False, "members": {}, "decoder": ""}
    return {name: structs.replace(output, **blank) for name, output in outputs.items()}


def without_reference(mask_set: MaskSet) -> MaskSet:
    """Return the mask set as a procedure declares it."""
    return structs.replace(mask_set, reference={}) if mask_set.reference else mask_set


def bounded(text: str, limit: int = MAX_VALUE) -> str:
    """Return the text if a record can hold it, else its digest. Different texts stay apart."""
    if len(text) <= limit and model.is_unicode(text) and not text.startswith(_DIGEST_MARK):
        return text
    return _DIGEST_MARK + sha256(text.encode("utf-8", "surrogatepass"))


def is_digest(text: str) -> bool:
    """Return whether `bounded` put this in the place of a text."""
    return text.startswith(_DIGEST_MARK)
