"""`cosign`: adds this host's run to those that wait for another signer, and makes their rows."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from msgspec import Struct, structs

from ledgerd.actions.attempt import Attempted, Certified
from ledgerd.actions.replay import (
    Consent,
    cosign,
    differing_elsewhere,
    own_plan,
    own_replay,
    prepared,
    require_same_versions,
    still_waiting,
)
from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.certify import result_of
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.queries.claims import Waiting, waiting_in
from ledgerd.queries.lookup import looks_like_id
from ledgerd.queries.planner import Planner
from ledgerd.queries.view import delivery
from ledgerd.records.model import Run
from ledgerd.render.claim_tables import WaitingInfo, waiting_info
from ledgerd.render.hub import sync_next
from ledgerd.render.lines import Line, emit, red, yellow
from ledgerd.render.replay import not_run_lines, preview_lines
from ledgerd.render.result import RefusalInfo, Result
from ledgerd.render.runs import RunInfo, call_of
from ledgerd.render.toolchain import contrast_lines


class CosignedInfo(Struct, kw_only=True):
    id: str
    subject: str
    procedure: str
    result: str = "not-run"
    row: str | None = None
    runs: Sequence[RunInfo] = ()
    refusal: RefusalInfo | None = None
    warnings: Sequence[str] = ()
    missing: Sequence[str] = ()
    problem: str | None = None


class CosignResult(Result):
    cosigned: list[CosignedInfo]
    waiting: list[WaitingInfo]


@click.argument("names", nargs=-1, metavar="[PROCEDURE|ID]...")
@options.flag("--yes -y", "Run them without asking.")
@options.search_option
@options.value("--timeout SECONDS", "Give up on a run after this long.", click.IntRange(1))
@options.flag("--anyway", "Run them although this host lacks a file or a variable.")
@options.fact_option
def command(names: tuple[str, ...], yes: bool, anyway: bool, **given: Any) -> Result:
    """Reproduce the runs that wait for another signer, and make their rows.

    Each command is shown first, and runs only if you agree. Exits 1 if a run differs or a row is
    refused, and otherwise 2 if one was not run.

    Example: ledgerd cosign --search ~/saves
    """
    planner, each = options.planner(), list[CosignedInfo]()
    ledger = planner.ledger
    for one in _chosen(ledger, names):
        info = CosignedInfo(id=one.id, subject=one.record.subject, procedure=one.record.procedure)
        each.append(info)
        try:
            done = _ask_and_run(planner, one, info, Consent(yes, anyway), **given)
        except Problem as error:
            emit([red(f"{call_of(one.record)} ({short(one.id)}): {error}")], err=True)
            info.problem, done = str(error), None
        if done:
            emit(_report(ledger, one, done, info), err=True)
            if done.made.was_stopped:
                break
    left, results = waiting_in(ledger.state()), [one.result for one in each]
    if each:
        said = f"made {count(results.count('certified'), 'row')}; {len(left)} still waiting"
    elif left:
        said = f"{len(left)} waiting, but for another signer than {ledger.writer.name}"
    else:
        said = f"nothing waits for a signer, as of the last `{ledger.command('sync')}`"
    lines: list[Line] = [said]
    if any(one.runs or one.row for one in each):
        lines += sync_next(delivery(ledger), "other hosts do not count it")
    code = 1 if {"refused", "elsewhere"} & {*results} else 2 if "not-run" in results else 0
    return CosignResult(each, [*map(waiting_info, left)], code=code, lines=lines)


def _chosen(ledger: LocalLedger, names: Sequence[str]) -> list[Waiting]:
    """Return what waits for this signer, by a procedure's name or an ID. With no names, all."""
    ledger.writer.flush()
    ledger.writer.who.require_enrolled()
    every = waiting_in(ledger.state())
    for name in names:
        if not any(_is_called(one, name) for one in every):
            known = {one.record.procedure for one in every}
            hint = did_you_mean(name, known, "procedures that wait") if known else "nothing does"
            raise Problem(
                f"{name} does not wait for a signer; {hint}. "
                f"If its runs are new, `{ledger.command('sync')}` fetches them"
            )
    named = (one for one in every if not names or any(_is_called(one, name) for name in names))
    return [one for one in named if one.is_open_to(ledger.writer.name)]


def _is_called(one: Waiting, name: str) -> bool:
    keys = [one.record.subject, *one.runs] if looks_like_id(name) else []
    return name == one.record.procedure or any(key.startswith(name.lower()) for key in keys)


def _ask_and_run(
    planner: Planner,
    one: Waiting,
    info: CosignedInfo,
    consent: Consent,
    *,
    places: Sequence[Path],
    timeout: int | None,
    facts: Sequence[str],
) -> Attempted | None:
    """Show what would run, note its warnings in `info`, and run it only if that is agreed to."""
    ledger, run = planner.ledger, one.record
    with ExitStack() as stack:
        own = own_replay(planner, one, stack, timeout)
        replay, words = own or (
            stack.enter_context(prepared(ledger, run, places, timeout)),
            [run.procedure, *params.as_words(run.definition.params)],
        )
        emit(preview_lines(replay), err=True)
        info.warnings = replay.warnings
        info.missing = [item.name for item in replay.rebuilt.missing]
        if not consent.allows(ledger.progress, replay.rebuilt.missing, replay.obstacles):
            emit(not_run_lines(replay), err=True)
            return None
        # A plan of this host's own has what a record lacks: facts, and the source's commit.
        plan = replay.plan if own else own_plan(planner, run, words, stack, timeout)
        if not plan:
            _require_no_source(ledger, run, words)
            require_same_versions(replay.plan)
        return cosign(ledger, plan or replay.plan, words, facts)


def _require_no_source(ledger: LocalLedger, run: Run, words: Sequence[str]) -> None:
    if "committed" in ledger.state().policy.require:
        rev = short(run.source.commit) if run.source and run.source.commit else None
        cause = "the policy requires clean source, and this checkout does not yield that subject"
        certify = ledger.command("certify", *words, rev=rev)
        raise Problem(f"{cause}. Fetch its commit; then `{certify}`")


def _report(
    ledger: LocalLedger, one: Waiting, done: Attempted, info: CosignedInfo
) -> Sequence[Line]:
    """Note in `info` how it went, and return that as text."""
    if isinstance(done, Certified):  # How it reaches the hub is said once, at the end.
        done = structs.replace(done, delivery=None)
    result, waits = result_of(done), still_waiting(ledger, done)
    info.runs = result.runs
    others = differing_elsewhere(ledger, done, one)
    if others:
        info.result = "elsewhere"
        said = yellow("it ends otherwise here, which is no dissent, so those runs still wait")
        return [*contrast_lines(one.record, others), said]
    if waits:
        info.result = "signed"
        return [yellow(waits)]
    if result.row:
        info.result, info.row = "certified", result.row.id
    elif result.refusal:
        info.result, info.refusal = "refused", result.refusal
    return result.lines
