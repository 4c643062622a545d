"""The answer of `cosign`."""

from collections.abc import Iterator, Sequence

from ledgerd.base.text import count, short
from ledgerd.queries.waiting import Waiting
from ledgerd.report.lines import Line, red, yellow
from ledgerd.report.parts import hub, runs
from ledgerd.report.parts.names import call_of
from ledgerd.report.parts.waiting import WaitingJson, waiting_json
from ledgerd.report.record.reproduce import reproduction_reply
from ledgerd.report.refusals import RefusalJson
from ledgerd.report.reply import Json, Reply
from ledgerd.report.start.certify import certification_reply
from ledgerd.workflows.backlog import delivery
from ledgerd.workflows.running.cosign import Cosigned
from ledgerd.workflows.session import Session

_CODES = {"certified": 0, "signed": 0, "refused": 1, "not-run": 2}


class CosignedJson(Json):
    id: str
    subject: str
    procedure: str
    result: str
    row: str | None
    runs: list[runs.RunJson]
    refusal: RefusalJson | None
    warnings: list[str]
    missing: list[str]
    problem: str | None


class CosignJson(Json):
    ok: bool
    cosigned: list[CosignedJson]
    waiting: list[WaitingJson]


def result_of(one: Cosigned) -> str:
    made = one.certification
    if made and made.row:
        return "certified"
    return "signed" if one.still_needs else "refused" if made and made.refusal else "not-run"


def cosigned_lines(session: Session, one: Cosigned) -> Iterator[Line]:
    if one.problem:
        yield red(f"{call_of(one.waiting.record)} ({short(one.waiting.id)}): {one.problem}")
    elif one.still_needs:
        yield yellow(f"it agrees, and waits for {count(one.still_needs, 'more signer')}")
    elif made := one.certification:
        made.delivery = None  # It is said once, at the end.
        yield from certification_reply(made).lines
    elif one.shown:
        yield from reproduction_reply(session, one.shown).lines


def cosign_reply(session: Session, done: Sequence[Cosigned], left: Sequence[Waiting]) -> Reply:
    each = [*map(_json, done)]
    results = [one.result for one in each]
    code = 1 if "refused" in results else max((_CODES[said] for said in results), default=0)
    lines: list[Line] = []
    if done:
        rows = count(results.count("certified"), "row")
        lines.append(f"made {rows}; {len(left)} still waiting")
        if any(one.certification for one in done):
            lines += hub.sync_next(delivery(session), "other hosts do not count it")
    elif left:
        lines.append(f"{len(left)} waiting, but for another signer than {session.writer.name}")
    else:
        lines.append(f"nothing waits for a signer, as of the last `{session.command('sync')}`")
    return Reply(code, CosignJson(not code, each, [*map(waiting_json, left)]), lines)


def _json(one: Cosigned) -> CosignedJson:
    made, shown, run = one.certification, one.shown, one.waiting.record
    refusal = made.refusal if made and not one.still_needs else None
    return CosignedJson(
        id=one.waiting.id,
        subject=run.subject,
        procedure=run.procedure,
        result=result_of(one),
        row=made.row.id if made and made.row else None,
        runs=runs.runs_json(made.new_runs if made else []),
        refusal=RefusalJson.of(refusal) if refusal else None,
        warnings=[text for _, text in shown.differences] if shown else [],
        missing=[item.name for item in shown.rebuilt.missing] if shown else [],
        problem=one.problem,
    )
