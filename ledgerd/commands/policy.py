"""The answers of `signer` and `policy`.

MEND_
"""

import click

from ledgerd.actions import policy
from ledgerd.actions import policy as signers
from ledgerd.actions.policy import THRESHOLDS, Amended
from ledgerd.commands import options
from ledgerd.ledger import LocalLedger
from ledgerd.queries.view import delivery
from ledgerd.records import sshsig
from ledgerd.render import hub, rows
from ledgerd.render.lines import Grid, Styled, green, warning_lines
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.rows import RowInfo
from ledgerd.rules.state import State

_COLOURS = {"active": "green", "retired": "white", "revoked": "red"}


class SignerJson(Json):
    name: str
    roles: list[str]
    state: str
    key: str
    fingerprint: str


class PolicyJson(Json):
    policy: str
    min_processes: int
    min_signers: int
    max_masked_percent: int
    format: int
    require: list[str]
    signers: list[SignerJson]
    warnings: list[str]


class AmendedJson(Json):
    changed: bool
    rows: list[RowInfo]


def policy_json(state: State) -> PolicyJson:
    policy, warnings = state.policy, signers.warnings(state.policy)
    every = [
        SignerJson.of(signer, name=name, fingerprint=sshsig.fingerprint(signer.key))
        for name, signer in policy.signers.items()
    ]
    return PolicyJson.of(policy, policy=state.policy_id, signers=every, warnings=warnings)


def listing_reply(ledger: LocalLedger) -> Reply:
    data = policy_json(state := ledger.state())
    data.warnings += signers.held_changes(ledger, state)
    table: list[list[str | Styled]] = [
        [s.name, Styled(s.state, _COLOURS[s.state]), ", ".join(s.roles), s.fingerprint]
        for s in data.signers
    ]
    thresholds = "  ".join(f"{key}={getattr(data, key)}" for key in (*THRESHOLDS, "format"))
    thresholds += f"  require={','.join(data.require)}" if data.require else ""
    grid = Grid(table, ["signer", "state", "roles", "key"])
    return reply_of(0, data, [grid, thresholds, *warning_lines(data.warnings)])


def amended_reply(ledger: LocalLedger, done: Amended, *remarks: str) -> Reply:
    data = policy_json(done.state)
    # An only admin is news just when this change has made one.
    is_news = len(done.admins_before) > 1
    warnings = warning_lines(t for t in data.warnings if is_news or signers.ONLY_ADMIN not in t)
    lines = [f"the policy already says this: {done.said}", *warnings]
    if done.is_new:
        until_then = "the hub and the other hosts go by the old policy"
        lines = [green(f"policy: {done.said}"), *remarks, *rows.table_lines(done.rows), *warnings]
        lines += hub.sync_next(delivery(ledger), until_then)
    return reply_of(0, [data, AmendedJson(done.is_new, rows.row_infos(done.rows))], lines)


@click.group("policy", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> Reply | None:
    """Show the thresholds, or set them.

    Example: ledgerd policy set min_signers=2
    """
    return None if context.invoked_subcommand else listing_reply(options.session())


@command.command("set")
@options.words("words", "NAME=VALUE...", required=True)
@options.optional_why
def set_thresholds(words: tuple[str, ...], why: str | None) -> Reply:
    """Set min_processes, min_signers, max_masked_percent, require or format.

    require is none, or any of traced,sandboxed,committed,exact.

    Example: ledgerd policy set min_signers=2
    """
    session = options.session()
    done = policy.set_thresholds(session, words, why)
    return amended_reply(session, done, "  earlier rows keep the thresholds that admitted them")
