"""Imports a list of hashes as observations, which say what bytes hashed to and certify nothing."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import as_saved, clip, count
from ledgerd.records import codec, ids
from ledgerd.records.model import Observation, Observed
from ledgerd.repo.writer import Batch
from ledgerd.workflows.session import Session

_HEX = "(?P<hash>[0-9A-Fa-f]+)"
_FORMS = (
    re.compile(rf"(?P<kind>[A-Za-z][\w/-]*) ?\((?P<name>.+)\) ?= ?{_HEX}\s*"),
    re.compile(rf"{_HEX}(?: [ *]|[ \t])(?P<name>.*\S.*)"),
)
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}
_OTHER_LENGTHS = {32: "MD5", 40: "SHA-1", 56: "SHA-224", 96: "SHA-384", 128: "SHA-512"}
_LONGEST_NAME = 4096
_MOST_NAMED = 10
# Characters of names and hashes in one record. An escaped one takes six bytes.
_PER_RECORD = codec.MAX_RECORD // 8


class Imported(Struct, frozen=True):
    hashes: int
    records: dict[str, bool]
    """Each ID, and whether it is new."""


def import_inventory(session: Session, source: str, data: bytes) -> Imported:
    hashes, writer = parse(source, data), session.writer
    writer.require_role("run")
    name = ids.bounded(source, 200)
    draft = partial(Observation, format=1, summary="", signer=writer.name, source=name)

    def add_all(batch: Batch) -> dict[str, bool]:
        before = batch.state
        keys = [batch.add_record(draft(hashes=part)) for part in _parts(hashes)]
        return {key: not before.entry(ids.observation_path(key)) for key in keys}

    return Imported(len(hashes), writer.append(add_all))


def parse(source: str, data: bytes) -> list[Observed]:
    found, faults = [], []
    for number, line in enumerate(re.split("[\n\0]", as_saved(data)), 1):
        # Lists that were joined have a byte-order mark in the middle.
        if (line := line.lstrip("\ufeff").lstrip()) and not line.startswith(("#", ";")):
            try:
                found.append(_entry(line))
            except ValueError as fault:
                faults.append(f"{source}:{number}: {fault}: {clip(line, 100)}")
    if faults:
        more = [f"and {len(faults) - _MOST_NAMED} more"] if len(faults) > _MOST_NAMED else []
        lead = f"nothing was imported. Mend {count(len(faults), 'line')}, or put # in front:"
        raise Problem("\n  ".join([lead, *faults[:_MOST_NAMED], *more]))
    if not found:
        raise Problem(f"{source} lists no hashes. `sha256sum FILE...` writes such a list.")
    return list(dict.fromkeys(found))


def _entry(line: str) -> Observed:
    # sha256sum starts a line with a backslash when it has escaped the name.
    bare = line.removeprefix("\\")
    if not (match := next(filter(None, (form.fullmatch(bare) for form in _FORMS)), None)):
        raise ValueError("it is neither `HASH  NAME` nor `SHA256 (NAME) = HASH`")
    digest, name, kind = match["hash"], match["name"], match.groupdict().get("kind", "SHA256")
    if kind.upper() not in ("SHA256", "SHA-256", "SHA2-256"):
        raise ValueError(f"it is {kind}, and only SHA-256 is taken")
    if len(digest) != 64:
        like = f", as {other} has" if (other := _OTHER_LENGTHS.get(len(digest))) else ""
        raise ValueError(f"its hash has {len(digest)} digits{like}, and SHA-256 has 64")
    if bare != line:
        name = re.sub(r"\\([nr\\])", lambda found: _ESCAPES[found[1]], name)
    return Observed(sha256=digest.lower(), name=ids.bounded(name, _LONGEST_NAME))


def _parts(hashes: list[Observed]) -> Iterator[list[Observed]]:
    part: list[Observed] = []
    size = 0
    for one in hashes:
        if (size := size + len(one.name) + 20) > _PER_RECORD:
            yield part
            part, size = [], len(one.name) + 20
        part.append(one)
    yield part
