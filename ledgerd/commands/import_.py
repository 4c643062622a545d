"""`import`: records a list of hashes as observations, which certify nothing."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from ledgerd.base.errors import Problem
from ledgerd.base.text import as_saved, clip, count, listed, short
from ledgerd.commands import options
from ledgerd.queries.view import delivery
from ledgerd.records import codec, ids
from ledgerd.records.model import Observation, Observed
from ledgerd.render import hub
from ledgerd.render.lines import Line
from ledgerd.render.result import Result
from ledgerd.repo.writer import Batch

_HEX = "(?P<hash>[0-9A-Fa-f]+)"
_TAGGED = re.compile(rf"(?P<kind>[A-Za-z][\w/-]*) ?\((?P<name>.+)\) ?= ?{_HEX}\s*")
_PLAIN = re.compile(rf"{_HEX}(?: [ *]|[ \t])(?P<name>.*\S.*)")
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}
_OTHER_LENGTHS = {32: "MD5", 40: "SHA-1", 56: "SHA-224", 96: "SHA-384", 128: "SHA-512"}
_LONGEST_NAME = 4096
_MOST_NAMED = 10
# Characters of names and hashes in one record. An escaped one takes six bytes.
_PER_RECORD = codec.MAX_RECORD // 8


class ImportResult(Result):
    ids: list[str]
    hashes: int
    new: bool


@click.argument("sums", type=click.Path(path_type=Path, dir_okay=False, allow_dash=True))
def command(sums: Path) -> ImportResult:
    """Record an existing list of SHA-256 hashes, as observations.

    `which` finds them. They never certify anything. SUMS is what sha256sum or BSD's sha256
    writes, or - for standard input.

    Example: ledgerd import determinism-hashes.txt
    """
    ledger, is_piped = options.ledger(), str(sums) == "-"
    source = "standard input" if is_piped else sums.name
    hashes = parse(source, sys.stdin.buffer.read() if is_piped else sums.read_bytes())
    ledger.writer.require_role("run")
    # Always format 1, so that a list that was imported before keeps its IDs.
    draft = partial(Observation, format=1, summary="", source=ids.bounded(source, 200))

    def add_all(batch: Batch) -> tuple[list[str], bool]:
        before, signer = batch.state, ledger.writer.name
        keys = [batch.add_record(draft(signer=signer, hashes=part)) for part in _parts(hashes)]
        return keys, not all(before.entry(ids.observation_path(key)) for key in keys)

    keys, is_new = ledger.writer.append(add_all)
    verb = "imported" if is_new else "already imported:"
    lines: list[Line] = [
        f"{verb} {count(len(hashes), 'hash')}, as observation {listed([*map(short, keys)], 3)}",
        "They say what bytes hashed to, not what made them, so they certify nothing.",
    ]
    if is_new:
        lines += hub.sync_next(delivery(ledger), "other hosts do not see them")
    return ImportResult(keys, len(hashes), is_new, lines=lines)


def parse(source: str, data: bytes) -> list[Observed]:
    """Return each entry of a list of hashes, once. Raise Problem with its faulty lines."""
    found, faults = [], []
    for number, line in enumerate(re.split("[\n\0]", as_saved(data)), 1):
        # Lists that were joined have a byte-order mark in the middle.
        line = line.lstrip("\ufeff").lstrip()
        if line and not line.startswith(("#", ";")):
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
    match = _TAGGED.fullmatch(bare) or _PLAIN.fullmatch(bare)
    if not match:
        raise ValueError("it is neither `HASH  NAME` nor `SHA256 (NAME) = HASH`")
    digest, name, kind = match["hash"], match["name"], match.groupdict().get("kind", "SHA256")
    if kind.upper() not in ("SHA256", "SHA-256", "SHA2-256"):
        raise ValueError(f"it is {kind}, and only SHA-256 is taken")
    if len(digest) != 64:
        like = f", as {_OTHER_LENGTHS[len(digest)]} has" if len(digest) in _OTHER_LENGTHS else ""
        raise ValueError(f"its hash has {len(digest)} digits{like}, and SHA-256 has 64")
    if bare != line:
        name = re.sub(r"\\([nr\\])", lambda found: _ESCAPES[found[1]], name)
    return Observed(sha256=digest.lower(), name=ids.bounded(name, _LONGEST_NAME))


def _parts(hashes: list[Observed]) -> Iterator[list[Observed]]:
    part: list[Observed] = []
    size = 0
    for one in hashes:
        cost = len(one.name) + 20
        if size + cost > _PER_RECORD:
            yield part
            part, size = [], 0
        part.append(one)
        size += cost
    yield part
