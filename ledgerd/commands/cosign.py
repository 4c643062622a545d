"""The answer of `cosign`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ledgerd.actions import cosign
from ledgerd.actions.cosign import Cosigned
from ledgerd.actions.replay import Reproduction
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.certify import certification_reply
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import Waiting, waiting_in
from ledgerd.queries.view import delivery
from ledgerd.render import hub, runs
from ledgerd.render.claim_tables import WaitingInfo, waiting_info
from ledgerd.render.lines import Line, emit, red, yellow
from ledgerd.render.replay import preview_lines, reproduction_reply
from ledgerd.render.result import Json, RefusalJson, Reply, reply_of
from ledgerd.render.runs import call_of

_CODES = {"certified": 0, "signed": 0, "refused": 1, "not-run": 2}


class CosignedJson(Json):
    id: str
    subject: str
    procedure: str
    result: str
    row: str | None
    runs: list[runs.RunInfo]
    refusal: RefusalJson | None
    warnings: list[str]
    missing: list[str]
    problem: str | None


class CosignJson(Json):
    ok: bool
    cosigned: list[CosignedJson]
    waiting: list[WaitingInfo]


def result_of(one: Cosigned) -> str:
    made = one.certification
    if made and made.row:
        return "certified"
    return "signed" if one.still_needs else "refused" if made and made.refusal else "not-run"


def cosigned_lines(ledger: LocalLedger, one: Cosigned) -> Iterator[Line]:
    if one.problem:
        yield red(f"{call_of(one.waiting.record)} ({short(one.waiting.id)}): {one.problem}")
    elif one.still_needs:
        yield yellow(f"it agrees, and waits for {count(one.still_needs, 'more signer')}")
    elif made := one.certification:
        made.delivery = None  # It is said once, at the end.
        yield from certification_reply(made).lines
    elif one.shown:
        yield from reproduction_reply(ledger, one.shown).lines


def cosign_reply(ledger: LocalLedger, done: Sequence[Cosigned], left: Sequence[Waiting]) -> Reply:
    each = [*map(_json, done)]
    results = [one.result for one in each]
    code = 1 if "refused" in results else max((_CODES[said] for said in results), default=0)
    lines: list[Line] = []
    if done:
        rows = count(results.count("certified"), "row")
        lines.append(f"made {rows}; {len(left)} still waiting")
        if any(one.certification for one in done):
            lines += hub.sync_next(delivery(ledger), "other hosts do not count it")
    elif left:
        lines.append(f"{len(left)} waiting, but for another signer than {ledger.writer.name}")
    else:
        lines.append(f"nothing waits for a signer, as of the last `{ledger.command('sync')}`")
    return reply_of(code, CosignJson(not code, each, [*map(waiting_info, left)]), lines)


def _json(one: Cosigned) -> CosignedJson:
    made, shown, run = one.certification, one.shown, one.waiting.record
    refusal = made.refusal if made and not one.still_needs else None
    return CosignedJson(
        id=one.waiting.id,
        subject=run.subject,
        procedure=run.procedure,
        result=result_of(one),
        row=made.row.id if made and made.row else None,
        runs=runs.run_infos(made.new_runs if made else []),
        refusal=RefusalJson.of(refusal) if refusal else None,
        warnings=[text for _, text in shown.differences] if shown else [],
        missing=[item.name for item in shown.rebuilt.missing] if shown else [],
        problem=one.problem,
    )


@click.argument("names", nargs=-1, metavar="[PROCEDURE|ID]...")
@options.flag("--yes -y", "Run them without asking.")
@options.search_option
@options.value("--timeout SECONDS", "Give up on a run after this long.", click.IntRange(1))
@options.flag("--anyway", "Run them although this host lacks a file or a variable.")
@options.fact_option
def command(
    names: tuple[str, ...],
    yes: bool,
    places: tuple[Path, ...],
    timeout: int | None,
    anyway: bool,
    facts: tuple[str, ...],
) -> Reply:
    """Reproduce the runs that wait for another signer, and make their rows.

    Each command is shown first, and runs only if you agree. Exits 1 if a run differs or a row is
    refused, and otherwise 2 if one was not run.

    Example: ledgerd cosign --search ~/saves
    """
    session, done = options.session(), []

    def may_run(shown: Reproduction) -> bool:
        emit(preview_lines(shown), err=True)
        is_ready = not shown.rebuilt.missing and (anyway or not shown.obstacles)
        return is_ready and (yes or session.progress.confirm("Run it?"))

    for one in cosign.chosen(session, names):
        if one.is_open_to(session.writer.name):
            made = cosign.cosign(session, one, cosign.Options(places, timeout, facts), may_run)
            done.append(made)
            emit(cosigned_lines(session, made), err=True)
            if made.certification and made.certification.was_stopped:
                break
    return cosign_reply(session, done, waiting_in(session.state()))
