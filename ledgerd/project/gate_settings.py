"""Which refs need which procedures. It is in the repository's own config, which no push changes."""

import json
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import SourceRepo
from ledgerd.records.ids import sha256

SECTION = "ledgerd-gate"
_KEYS, _KEYS_OF_A_REF = ("ledger", "file", "branch", "root"), ("procedure", "pin")


class Needs(Struct):
    procedures: list[list[str]] = []
    """Each as a name and its K=V words."""
    pins: list[tuple[str, str]] = []
    """A name, and the digest of a definition that it may have."""


class GateSettings(Struct):
    ledger: Path | None = None
    file: str | None = None
    """The path of ledgerd.toml in a commit."""
    refs: dict[str, Needs] = {}
    branch: str | None = None
    """The branch of this repository that holds the ledger."""
    root: str | None = None
    """That ledger's first commit."""

    def needs(self, ref: str | None) -> Needs:
        """Return what a ref needs, or with None, all that any ref needs."""
        rules = [one for pattern, one in self.refs.items() if not ref or matches(ref, pattern)]
        procedures = [words for one in rules for words in one.procedures]
        return Needs(procedures, [pin for one in rules for pin in one.pins])


def matches(ref: str, pattern: str) -> bool:
    """Whether a ref fits a pattern, where 'main' stands for a branch or a tag of that name."""
    prefixes = [""] if pattern.startswith("refs/") else ["refs/heads/", "refs/tags/"]
    return any(fnmatchcase(ref, prefix + pattern) for prefix in prefixes)


def definition(procedure: Procedure) -> dict[str, object]:
    keys = procedure.origin.table.values.items()
    return {key: value for key, value in keys if key not in ("extends", "on_contested")}


def digest(procedure: Procedure) -> str:
    """Return what a pin holds for this definition."""
    text = json.dumps(definition(procedure), sort_keys=True, default=str)
    return sha256(text.encode())[:32]


def parse_pin(text: str) -> tuple[str, str]:
    name, _, pinned = text.rpartition("=")
    if not name.strip() or len(pinned.strip()) != 32:
        raise Problem(f"{text!r} is not a pin. Write PROCEDURE=DIGEST, as `gate` prints it.")
    return name.strip(), pinned.strip().lower()


def parse_procedure(text: str) -> list[str]:
    with suppress(ValueError):
        words = shlex.split(text)
        if words:
            return words
    raise Problem(f"{text!r} is not a procedure's name, with any NAME=VALUE after it")


def read(repository: SourceRepo) -> GateSettings:
    """Return the repository's settings. Raise Problem for a slip, which would open the gate."""
    found = GateSettings()
    for key, value in repository.settings(rf"^{SECTION}\."):
        pattern, _, name = key.removeprefix(f"{SECTION}.").rpartition(".")
        known = _KEYS_OF_A_REF if pattern else _KEYS
        if name not in known:
            hint = did_you_mean(name, known, "keys")
            raise Problem(f"{repository.common_dir}/config: {key} is an unknown key; {hint}")
        if name == "ledger":
            found.ledger = Path(os.path.normpath(repository.common_dir / os.path.expanduser(value)))
        elif not pattern:
            setattr(found, name, value)
        elif name == "pin":
            found.refs.setdefault(pattern, Needs()).pins.append(parse_pin(value))
        else:
            found.refs.setdefault(pattern, Needs()).procedures.append(parse_procedure(value))
    return found


def write(repository: SourceRepo, settings: GateSettings) -> None:
    def put(key: str, values: Sequence[str]) -> None:
        repository.run("config", "--local", "--unset-all", f"{SECTION}.{key}")
        for value in values:
            repository.must("config", "--local", "--add", f"{SECTION}.{key}", value)

    for key in _KEYS:
        value = getattr(settings, key)
        put(key, [str(value)] if value else [])
    for pattern, needs in settings.refs.items():
        put(f"{pattern}.procedure", [*map(shlex.join, needs.procedures)])
        put(f"{pattern}.pin", ["=".join(pin) for pin in needs.pins])
