"""`signer`: the changes to the policy that say who may sign."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Literal, get_args

import click
from msgspec import structs

from ledgerd.actions import new_ledger
from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import as_saved
from ledgerd.commands import options
from ledgerd.commands.policy import AmendmentResult, PolicyResult, amend, show_policy
from ledgerd.host import keys
from ledgerd.records.codec import Malformed
from ledgerd.records.model import Policy, Role, Signer
from ledgerd.repo.writer import enrolled_name

_ROLES: tuple[Role, ...] = get_args(Role)
_DEFAULT_ROLES: list[Role] = ["run", "certify"]
_ROLE = click.Choice(_ROLES)
_VERBS = {"active": "set the roles of", "retired": "restore"}
_LARGEST_KEY_FILE = 1 << 16


@click.group("signer")
def command() -> None:
    """Add, retire, revoke and list the keys that may sign.

    Example: ledgerd signer add lab-2 lab-2.pub
    """


@command.command()
@click.argument("name")
@options.words("words", "PUBFILE", required=True)
@options.repeated("--role", "Repeat it for several. Default: run and certify.", _ROLE, to="roles")
@options.optional_why
def add(name: str, words: Sequence[str], roles: Sequence[str], why: str | None) -> AmendmentResult:
    """Enrol a key, or set the roles of one that is enrolled.

    PUBFILE is a public key's file, the key itself, or - for standard input.

    Example: ledgerd signer add spare spare.pub --role admin
    """
    ledger = options.ledger()
    name, public = new_ledger.signer_name(name, "the name"), _read_key(" ".join(words))

    def enrol(policy: Policy) -> tuple[Policy, str]:
        old, other = policy.signers.get(name), enrolled_name(policy, public)
        if old and old.key != public:
            raise Problem(
                f"{name} has another key, and a name keeps its key for good. Add this one under a "
                f"new name, then `{ledger.command('signer', 'retire', name)}`."
            )
        if other and other != name:
            raise Problem(f"this key is already enrolled as {other}, and a key has one name")
        if old and old.state == "revoked":
            raise Problem(f"{name} was revoked, for good. Enrol a new key under a new name.")
        chosen = [r for r in _ROLES if r in roles] or (old.roles if old else _DEFAULT_ROLES)
        signers = policy.signers | {name: Signer(key=public, roles=chosen)}
        verb = _VERBS[old.state] if old else "add"
        return structs.replace(policy, signers=signers), f"{verb} {name} ({', '.join(chosen)})"

    return amend(ledger, enrol, why)


def _read_key(word: str) -> str:
    try:
        if word == "-":
            source, data = "standard input", sys.stdin.buffer.read(_LARGEST_KEY_FILE)
        elif keys.looks_like_public(word) or "PRIVATE KEY-----" in word:
            source, data = "that key", word.encode(errors="replace")
        else:
            with open(word, "rb") as file:
                source, data = word, file.read(_LARGEST_KEY_FILE)
        return keys.parse_public(as_saved(data))
    except Malformed as error:
        raise Problem(f"cannot enrol {source}: {error}") from error


@command.command()
@click.argument("name")
@options.optional_why
def retire(name: str, why: str | None) -> AmendmentResult:
    """End a key's use. What it signed stands.

    Let its host sync first: what it has not sent can no longer land under its name.

    Example: ledgerd signer retire lab-2 --why "decommissioned"
    """
    return amend(options.ledger(), partial(_end, name, "retired"), why, "  what it signed stands")


@command.command()
@click.argument("name")
@options.optional_why
def revoke(name: str, why: str | None) -> AmendmentResult:
    """Distrust a key, for good.

    Nothing that it signed supports a row or excuses a run. Its dissent stays.

    Example: ledgerd signer revoke lab-2 --why "the laptop was stolen"
    """
    note = "  nothing that it signed supports a row; its dissent stays"
    return amend(options.ledger(), partial(_end, name, "revoked"), why, note)


def _end(name: str, how: Literal["retired", "revoked"], policy: Policy) -> tuple[Policy, str]:
    if name not in policy.signers:
        hint = did_you_mean(name, policy.signers, "signers")
        raise Problem(f"there is no signer {name!r}; {hint}")
    state = "revoked" if policy.revoked(name) else how
    signers = policy.signers | {name: structs.replace(policy.signers[name], state=state)}
    return structs.replace(policy, signers=signers), f"{state.removesuffix('d')} {name}"


@command.command("list")
def listing() -> PolicyResult:
    """List the signers, with their roles and keys.

    Example: ledgerd signer list
    """
    return show_policy(options.ledger())
