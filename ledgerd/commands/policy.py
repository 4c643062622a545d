"""`policy`, and what it shares with `signer`: showing the policy, and signing a change to it."""

import re
from collections.abc import Callable
from typing import Any, get_args

import click
from msgspec import Struct, field, structs

from ledgerd.actions.new_ledger import THRESHOLDS
from ledgerd.base.errors import Problem, Refusal, did_you_mean
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.commands.set_aside import require_no_secret
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.queries.view import delivery
from ledgerd.records import sshsig
from ledgerd.records.messages import one_line
from ledgerd.records.model import FORMAT, Policy, Requirement, Role
from ledgerd.render import hub, rows
from ledgerd.render.lines import Grid, Line, Styled, green, warning_lines
from ledgerd.render.result import INLINE, Result
from ledgerd.repo.uncommitted import uncommitted
from ledgerd.repo.writer import Batch, OlderFormat
from ledgerd.rules.admission import RoleMissing
from ledgerd.rules.state import State

_REQUIREMENTS: tuple[Requirement, ...] = get_args(Requirement)
_SETTINGS = (*THRESHOLDS, "format", "require")
_COLOURS = {"active": "green", "retired": "white", "revoked": "red"}


class SignerInfo(Struct):
    name: str
    roles: list[Role]
    state: str
    key: str
    fingerprint: str


class PolicyResult(Result):
    policy: str
    settings: dict[str, Any] = field(name=INLINE)
    signers: list[SignerInfo]
    warnings: list[str]


class AmendmentResult(Result):
    policy: PolicyResult = field(name=INLINE)
    changed: bool
    rows: list[rows.RowInfo]
    """Those whose standing it changed."""


@click.group("policy", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> PolicyResult | None:
    """Show the thresholds, or set them.

    Example: ledgerd policy set min_signers=2
    """
    return None if context.invoked_subcommand else show_policy(options.ledger())


@command.command("set")
@options.words("words", "NAME=VALUE...", required=True)
@options.optional_why
def set_thresholds(words: tuple[str, ...], why: str | None) -> AmendmentResult:
    """Set min_processes, min_signers, max_masked_percent, require or format.

    require is none, or any of traced,sandboxed,committed,exact,portable.

    Example: ledgerd policy set min_signers=2
    """
    values: dict[str, Any] = {}
    for word in words:
        key, _, text = word.partition("=")
        value = _parse_setting(key, text)
        if values.setdefault(key, value) != value:
            raise Problem(f"{word!r}: give {key} one whole number, as in {key}=2")
    said = "set " + ", ".join(_setting_text(key, value) for key, value in values.items())
    remark = "  earlier rows keep the thresholds that admitted them"
    return amend(options.ledger(), lambda old: (structs.replace(old, **values), said), why, remark)


def _parse_setting(key: str, text: str) -> int | list[str]:
    if key not in _SETTINGS:
        raise Problem(f"there is no setting {key!r}; {did_you_mean(key, _SETTINGS, 'settings')}")
    if key == "require":
        names = set(re.findall(r"[^\s,;]+", text.lower())) - {"none"}
        unknown = sorted(names - set(_REQUIREMENTS))
        if unknown:
            hint = did_you_mean(unknown[0], _REQUIREMENTS, "requirements")
            raise Problem(f"there is no requirement {unknown[0]!r}; {hint}")
        return [name for name in _REQUIREMENTS if name in names]
    if not re.fullmatch("[0-9]{1,9}", text):
        raise Problem(f"{f'{key}={text}'!r}: give {key} one whole number, as in {key}=2")
    if key == "format" and int(text) != FORMAT:
        raise Problem(f"this ledgerd writes only format {FORMAT}")
    return int(text)


def _setting_text(key: str, value: int | list[str]) -> str:
    return f"{key}={value}" if isinstance(value, int) else f"{key}={','.join(value) or 'none'}"


def show_policy(ledger: LocalLedger) -> PolicyResult:
    state = ledger.state()
    return _policy_result(state, _held_changes(ledger, state))


def _policy_result(state: State, held: list[str]) -> PolicyResult:
    settings = {key: getattr(state.policy, key) for key in _SETTINGS}
    signers = [
        SignerInfo(name, one.roles, one.state, one.key, sshsig.fingerprint(one.key))
        for name, one in state.policy.signers.items()
    ]
    table: list[list[str | Styled]] = [
        [one.name, Styled(one.state, _COLOURS[one.state]), ", ".join(one.roles), one.fingerprint]
        for one in signers
    ]
    shown = "  ".join(_setting_text(key, value) for key, value in settings.items() if value != [])
    warnings = policy_warnings(state.policy) + held
    lines = [Grid(table, ["signer", "state", "roles", "key"]), shown, *warning_lines(warnings)]
    return PolicyResult(state.policy_id, settings, signers, warnings, lines=lines)


def policy_warnings(policy: Policy, of_only_admin: bool = True) -> list[str]:
    """Return what this policy makes risky or impossible."""
    found, admins, able = [], policy.active("admin"), len(policy.active("run"))
    if of_only_admin and len(admins) == 1:
        found.append(
            f"{admins[0]} is the only admin: without that key, no signer can ever be added or "
            "revoked. Add a spare with `ledgerd signer add NAME PUBFILE --role admin`"
        )
    if able < policy.min_signers:
        keys = count(able, "key")
        found.append(f"min_signers is {policy.min_signers}, and only {keys} can sign runs")
    if not policy.active("certify"):
        found.append("no active key has the role certify, so no row can be made")
    return found


def amend(
    ledger: LocalLedger, edit: Callable[[Policy], tuple[Policy, str]], why: str | None, *notes: str
) -> AmendmentResult:
    """Sign the policy that `edit` returns with its title, unless that is in force already.

    `notes` are shown if it is new. Raise Refusal if the rules do not admit it.
    """
    require_no_secret(why or "")
    writer = ledger.writer
    reason = f': "{one_line(why.strip(), 500)}"' if why and why.strip() else ""

    def build(batch: Batch) -> tuple[State, str, bool]:
        before = batch.state
        held = _held_changes(ledger, before)
        if held:  # This one would overtake it, and so void it.
            raise Problem(held[0])
        new, said = edit(before.policy)
        if new != before.policy:
            if new.format < FORMAT:
                raise OlderFormat
            batch.amend_policy(new, writer.name, said + reason)
        return before, said, new != before.policy

    try:
        before, said, is_new = writer.append(build)
    except RoleMissing as refusal:
        advice = "an admin's key does this (--key), and one admin must always remain"
        raise Refusal(refusal.rule, refusal.message, advice) from refusal
    except Refusal as refusal:
        raise Refusal(refusal.rule, refusal.message, "give a value within that limit") from refusal
    after = writer.state()
    changed = _changed_rows(before, after)
    # An only admin is news just when this change has made one.
    warnings = warning_lines(policy_warnings(after.policy, len(before.policy.active("admin")) > 1))
    lines: list[Line] = [f"the policy already says this: {said}", *warnings]
    if is_new:
        lines = [green(f"policy: {said}"), *notes, *rows.table_lines(changed), *warnings]
        lines += hub.sync_next(delivery(ledger), "the hub and the other hosts go by the old policy")
    return AmendmentResult(_policy_result(after, []), is_new, rows.row_infos(changed), lines=lines)


def _held_changes(ledger: LocalLedger, state: State) -> list[str]:
    return [
        f"an earlier change ({record.summary}) is NOT in force: it needs `ledgerd sync --key` with "
        f"the key of {record.signer}. To give it up, delete {path}"
        for path, record in uncommitted(ledger.home.spool, state)
        if isinstance(record, Policy)
    ]


def _changed_rows(before: State, after: State) -> list[RowStatus]:
    old, new = before.policy, after.policy
    same_keys = all(old.revoked(name) == new.revoked(name) for name in old.signers)
    if same_keys and ("portable" in old.require) == ("portable" in new.require):
        return []
    was = {row.id: row.standing for dossier in before.dossiers() for row in rows_of(dossier)}
    now = [row for dossier in after.dossiers() for row in rows_of(dossier)]
    return [row for row in now if row.standing is not was.get(row.id)]
