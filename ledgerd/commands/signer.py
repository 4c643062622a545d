""" """

import click

from ledgerd.actions import policy
from ledgerd.commands import options
from ledgerd.commands.policy import amended_reply, listing_reply
from ledgerd.render.result import Reply

_ROLE = click.Choice(policy.ROLES)


@click.group("signer")
def command() -> None:
    """Add, retire, revoke and list the keys that may sign.

    Example: ledgerd signer add lab-2 lab-2.pub
    """


@command.command()
@click.argument("name")
@options.words("public", "PUBFILE", required=True)
@options.repeated("--role", "Repeat it for several. Default: run and certify.", _ROLE, to="roles")
@options.optional_why
def add(name: str, public: tuple[str, ...], roles: tuple[str, ...], why: str | None) -> Reply:
    """Enrol a key, or set the roles of one that is enrolled.

    PUBFILE is a public key's file, the key itself, or - for standard input.

    Example: ledgerd signer add spare spare.pub --role admin
    """
    session = options.session()
    return amended_reply(session, policy.add(session, name, " ".join(public), roles, why))


@command.command()
@click.argument("name")
@options.optional_why
def retire(name: str, why: str | None) -> Reply:
    """End a key's use. What it signed stands.

    Let its host sync first: what it has not sent can no longer land under its name.

    Example: ledgerd signer retire lab-2 --why "decommissioned"
    """
    session = options.session()
    done = policy.end(session, name, "retired", why)
    return amended_reply(session, done, "  what it signed stands")


@command.command()
@click.argument("name")
@options.optional_why
def revoke(name: str, why: str | None) -> Reply:
    """Distrust a key, for good.

    Nothing that it signed supports a row or excuses a run. Its dissent stays.

    Example: ledgerd signer revoke lab-2 --why "the laptop was stolen"
    """
    session = options.session()
    done = policy.end(session, name, "revoked", why)
    remark = "  nothing that it signed supports a row; its dissent stays"
    return amended_reply(session, done, remark)


@command.command("list")
def listing() -> Reply:
    """List the signers, with their roles and keys.

    Example: ledgerd signer list
    """
    return listing_reply(options.session())
