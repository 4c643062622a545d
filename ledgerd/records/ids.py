"""IDs and ledger paths. Nothing here may change while format 1 is read.

The reference in a mask set with tolerances. IDs depend on all that is here.

The text that a record can hold. Frozen: IDs and signed summaries are made with it.

Display text has helpers of its own, in `base.text`, so that a nicer line breaks no signature.
"""

import hashlib
import json
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any

from msgspec import NODEFAULT, Struct, msgpack, structs

from ledgerd.records.model import (
    FOLDERS,
    Filed,
    MaskSet,
    Observation,
    Output,
    Record,
    Run,
    Subject,
    is_unicode,
)

POLICY_FILE = "policy.toml"
SIGNERS_FILE = "allowed_signers"
README_FILE = "README.md"
OBSERVATIONS = "observations"
TOP_FILES = (README_FILE, SIGNERS_FILE, POLICY_FILE)

_MOST_KNOWN = 4096
_known: dict[tuple[str, bytes], str] = {}
_sorted_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def subject_id(subject: Subject) -> str:
    """The same for every run of one command on the same inputs."""
    return _identify("subject", subject)


def masks_id(mask_set: MaskSet) -> str:
    """The same wherever outputs are judged in the same way."""
    return _identify("masks", mask_set)


def outcome_id(outputs: Mapping[str, Output]) -> str:
    """The same for all runs whose outputs agree under their masks."""
    return _identify("outcome", {name: [out.type, out.digest] for name, out in outputs.items()})


def raw_digest(raw: str, sidecars: Mapping[str, str]) -> str:
    """What is compared without masks. A database is not whole without its WAL or journal."""
    return _identify("database", {"": raw, **sidecars}) if sidecars else raw


def subject_folder(subject: str) -> tuple[str, ...]:
    return ("subjects", subject[:2], subject)


def record_path(kind: type[Filed], subject: str, record_id: str) -> tuple[str, ...]:
    fan_out = (record_id[:2],) if kind is Run else ()
    return (*subject_folder(subject), FOLDERS[kind], *fan_out, f"{record_id}.toml")


def observation_path(record_id: str) -> tuple[str, ...]:
    return (OBSERVATIONS, record_id[:2], f"{record_id}.toml")


def path_of(record: Record, record_id: str) -> tuple[str, ...]:
    """The one place in the ledger's tree where this record may be."""
    if isinstance(record, Filed):
        return record_path(type(record), record.subject, record_id)
    return observation_path(record_id) if isinstance(record, Observation) else (POLICY_FILE,)


def plain(value: Any, numbers_as_text: bool = False) -> Any:
    """Dicts and lists for a record or a part of one, without the fields at their defaults."""
    if type(value) is str:
        return value
    if isinstance(value, Struct):
        tag = value.__struct_config__.tag
        fields = {"kind": tag} if tag else {}
        for name, default in _defaults(type(value)):
            # msgspec's own omit_defaults compares by identity, which would make IDs unstable.
            if (item := getattr(value, name)) != default:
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
    """Remembered, since a subject's records repeat its IDs. msgspec's form is quick to make."""
    if found := _known.get(key := (what, msgpack.encode(value))):
        return found
    if len(_known) >= _MOST_KNOWN or len(key[1]) > _MOST_KNOWN:
        _known.clear()
    found = _known[key] = sha256(f"ledgerd {what} 1\n".encode() + canonical(plain(value, True)))
    return found


def canonical(value: Any) -> bytes:
    """RFC 8785. For ASCII with no numbers, that is plain sorted JSON, which is far quicker."""
    if (text := _sorted_json(value)).isascii():
        return text.encode()
    import rfc8785

    return rfc8785.dumps(value)


def bound_text(number: Decimal) -> str:
    """The one text of a number that is not negative, such as '2.5e-6'."""
    return f"{number.normalize():e}".replace("e+", "e") if number else "0"


def reference_of(outputs: Mapping[str, Output]) -> dict[str, Output]:
    """Without what only describes them."""
    plain = {"path": "", "executable": False, "members": {}, "decoder": ""}
    return {name: structs.replace(output, **plain) for name, output in outputs.items()}


def without_reference(mask_set: MaskSet) -> MaskSet:
    """As a procedure declares it."""
    return structs.replace(mask_set, reference={}) if mask_set.reference else mask_set


MAX_VALUE = 8192

_DIGEST_MARK = "text-sha256:"


def bounded(text: str, limit: int = MAX_VALUE) -> str:
    """The text if a record can hold it, else its digest. Different texts stay different."""
    if len(text) <= limit and is_unicode(text) and not text.startswith(_DIGEST_MARK):
        return text
    return _DIGEST_MARK + hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def is_digest(text: str) -> bool:
    """Whether `bounded` put this in the place of a text."""
    return text.startswith(_DIGEST_MARK)
