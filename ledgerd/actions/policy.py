"""Changes to the policy: who may sign, and the thresholds."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec import Struct, structs

from ledgerd.actions import new_ledger
from ledgerd.actions.corrections import require_no_secret
from ledgerd.base.errors import Problem, Refusal, did_you_mean
from ledgerd.base.text import as_saved, count
from ledgerd.host import keys
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.records.codec import Malformed
from ledgerd.records.messages import one_line
from ledgerd.records.model import FORMAT, Policy, Requirement, Role, Signer
from ledgerd.repo.uncommitted import uncommitted
from ledgerd.repo.writer import Batch, OlderFormat, signer_name
from ledgerd.rules.admission import RoleMissing
from ledgerd.rules.state import State

ROLES: tuple[Role, ...] = get_args(Role)
REQUIREMENTS: tuple[Requirement, ...] = get_args(Requirement)
DEFAULT_ROLES: list[Role] = ["run", "certify"]
THRESHOLDS = ("min_processes", "min_signers", "max_masked_percent")

ONLY_ADMIN = "is the only admin"
_LARGEST_KEY_FILE = 1 << 16
_Change = Callable[[Policy], tuple[Policy, str]]
_Ended = Literal["retired", "revoked"]


class Amended(Struct, frozen=True):
    state: State
    said: str
    is_new: bool
    rows: list[RowStatus]
    """Those whose standing it changed."""

    admins_before: list[str]


def add(ledger: LocalLedger, name: str, key: str, roles: Sequence[str], why: str | None) -> Amended:
    """For a signer that exists, it sets the roles and ends a retirement."""
    name, public = new_ledger.signer_name(name, "the name"), _public_key(key)

    def change(policy: Policy) -> tuple[Policy, str]:
        old, other = policy.signers.get(name), signer_name(policy, public)
        if old and old.key != public:
            raise Problem(
                f"{name} has another key, and a name keeps its key for good. Add this one under a "
                f"new name, then `{ledger.command('signer', 'retire', name)}`."
            )
        if other and other != name:
            raise Problem(f"this key is already enrolled as {other}, and a key has one name")
        if old and old.state == "revoked":
            raise Problem(f"{name} was revoked, for good. Enrol a new key under a new name.")
        chosen = [r for r in ROLES if r in roles] or (old.roles if old else DEFAULT_ROLES)
        signers = policy.signers | {name: Signer(key=public, roles=chosen)}
        verb = "add" if not old else "set the roles of" if old.state == "active" else "restore"
        return structs.replace(policy, signers=signers), f"{verb} {name} ({', '.join(chosen)})"

    return _amend(ledger, change, why)


def end(ledger: LocalLedger, name: str, how: _Ended, why: str | None) -> Amended:
    def change(policy: Policy) -> tuple[Policy, str]:
        if not (old := policy.signers.get(name)):
            hint = did_you_mean(name, policy.signers, "signers")
            raise Problem(f"there is no signer {name!r}; {hint}")
        state = "revoked" if old.state == "revoked" else how
        signers = policy.signers | {name: structs.replace(old, state=state)}
        return structs.replace(policy, signers=signers), f"{state.removesuffix('d')} {name}"

    return _amend(ledger, change, why)


def set_thresholds(ledger: LocalLedger, words: Sequence[str], why: str | None) -> Amended:
    values: dict[str, Any] = {}
    for word in words:
        key, _, text = word.partition("=")
        if values.setdefault(key, value := _setting(key, text)) != value:
            raise Problem(f"{word!r}: give {key} one whole number, as in {key}=2")
    shown = {k: ",".join(v) or "none" if isinstance(v, list) else v for k, v in values.items()}
    said = "set " + ", ".join(f"{key}={value}" for key, value in shown.items())

    return _amend(ledger, lambda policy: (structs.replace(policy, **values), said), why)


def _setting(key: str, text: str) -> int | list[str]:
    if key not in (keys := (*THRESHOLDS, "format", "require")):
        raise Problem(f"there is no setting {key!r}; {did_you_mean(key, keys, 'settings')}")
    if key == "require":
        names = set(re.findall(r"[^\s,;]+", text.lower())) - {"none"}
        for name in names - set(REQUIREMENTS):
            hint = did_you_mean(name, REQUIREMENTS, "requirements")
            raise Problem(f"there is no requirement {name!r}; {hint}")
        return [name for name in REQUIREMENTS if name in names]
    if not re.fullmatch("[0-9]{1,9}", text):
        raise Problem(f"{f'{key}={text}'!r}: give {key} one whole number, as in {key}=2")
    if key == "format" and int(text) != FORMAT:
        raise Problem(f"this ledgerd writes only format {FORMAT}")
    return int(text)


def warnings(policy: Policy) -> list[str]:
    found = []
    if len(admins := policy.active("admin")) == 1:
        found.append(
            f"{admins[0]} {ONLY_ADMIN}: without that key, no signer can ever be added or "
            "revoked. Add a spare with `ledgerd signer add NAME PUBFILE --role admin`"
        )
    if (able := len(policy.active("run"))) < policy.min_signers:
        keys = count(able, "key")
        found.append(f"min_signers is {policy.min_signers}, and only {keys} can sign runs")
    if not policy.active("certify"):
        found.append("no active key has the role certify, so no row can be made")
    return found


def held_changes(ledger: LocalLedger, state: State) -> list[str]:
    """One made now would overtake them, and they would then be refused."""
    return [
        f"an earlier change ({record.summary}) is NOT in force: it needs `ledgerd sync --key` with "
        f"the key of {record.signer}. To give it up, delete {path}"
        for path, record in uncommitted(ledger.home.spool, state)
        if isinstance(record, Policy)
    ]


def _public_key(word: str) -> str:
    """A file, `-` for standard input, or the key itself."""
    try:
        if word == "-":
            source, data = "standard input", sys.stdin.buffer.read(_LARGEST_KEY_FILE)
        elif keys.looks_like_public(word) or "PRIVATE KEY-----" in word:
            source, data = "that key", word.encode(errors="replace")
        else:
            with Path(source := word).open("rb") as file:
                data = file.read(_LARGEST_KEY_FILE)
        return keys.parse_public(as_saved(data))
    except Malformed as error:
        raise Problem(f"cannot enrol {source}: {error}") from error


def _amend(ledger: LocalLedger, change: _Change, why: str | None) -> Amended:
    require_no_secret(why or "")
    writer = ledger.writer

    def build(batch: Batch) -> tuple[State, str, bool]:
        before = batch.state
        if waiting := held_changes(ledger, before):
            raise Problem(waiting[0])
        new, said = change(before.policy)
        if is_new := new != before.policy:
            reason = f': "{one_line(why.strip(), 500)}"' if why and why.strip() else ""
            if new.format < FORMAT:
                raise OlderFormat
            batch.amend_policy(new, writer.name, said + reason)
        return before, said, is_new

    try:
        before, said, is_new = writer.append(build)
    except Refusal as refusal:
        if isinstance(refusal, RoleMissing):
            refusal.advice = "an admin's key does this (--key), and one admin must always remain"
        else:
            refusal.advice = "give a value within that limit"
        raise
    after = writer.state()
    return Amended(after, said, is_new, _changed_rows(before, after), before.policy.active("admin"))


def _changed_rows(before: State, after: State) -> list[RowStatus]:
    if all(before.policy.revoked(n) == after.policy.revoked(n) for n in before.policy.signers):
        return []
    was = {row.id: row.standing for d in before.dossiers() for row in rows_of(d)}
    now = [row for dossier in after.dossiers() for row in rows_of(dossier)]
    return [row for row in now if row.standing is not was.get(row.id)]
