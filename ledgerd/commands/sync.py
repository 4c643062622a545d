"""`sync`: one exchange with the hub, and the upload and the repack that follow it."""

from collections.abc import Iterator

import click
from msgspec import Struct, field

from ledgerd.actions import uploads
from ledgerd.actions.rebase import RefusedRecord
from ledgerd.actions.sync import DEFAULT_WAIT, Exchange, Traffic, sync
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.store import upload_lines
from ledgerd.host import state_files
from ledgerd.queries import lookup
from ledgerd.queries.claims import rows_of, sets_of
from ledgerd.records.model import kind_of
from ledgerd.render import claim_tables, hub, result, rows
from ledgerd.render.lines import Line, Styled, red, yellow
from ledgerd.render.result import INLINE, ErrorInfo, RefusalInfo, Result
from ledgerd.repo import storage


class RefusedInfo(RefusalInfo):
    id: str
    kind: str
    summary: str
    parked: str


class DuplicateInfo(Struct):
    id: str
    row: str | None


class HeldInfo(Struct):
    id: str
    why: str


class SyncResult(Result):
    traffic: Traffic = field(name=INLINE)
    refused: list[RefusedInfo]
    duplicates: list[DuplicateInfo]
    held: list[HeldInfo]
    renamed: dict[str, str]
    rows: list[rows.RowInfo]
    outcome_sets: list[claim_tables.SetInfo]
    url: str
    branch: str
    tip: str
    refusal: RefusalInfo | None
    error: ErrorInfo | None
    upload: uploads.UploadInfo | None


@click.argument("url", required=False)
@options.branch_option
@options.value(
    "--accept COMMIT",
    "Go on from this head of a hub whose history was rewritten. No record is lost.",
)
@options.seconds_option("--wait", DEFAULT_WAIT, "How long to keep trying while the hub is busy.")
def command(url: str | None, branch: str | None, accept: str | None, wait: float) -> SyncResult:
    """Fetch and verify the hub's records, and send it this host's.

    URL is an ssh or https address, a path or a remote of the project, and is remembered. With
    --branch, it can be the project's own repository. Exits 1 if a record is refused or must wait,
    or if the hub's history is bad, and 2 if the hub cannot be reached.

    Example: ledgerd sync git@lab:/srv/ledger.git
    """
    ledger = options.ledger()
    accept = None if accept is None else lookup.commit_prefix("--accept", accept)
    done = sync(ledger, url, branch, accept=accept, wait=wait)
    state = done.state
    news = list(state.dossiers() if "" in done.news else map(state.dossier, sorted(done.news)))
    doubted = [row for dossier in news for row in rows_of(dossier) if row.in_doubt]
    doubted_sets = [one for dossier in news for one in sets_of(dossier) if one.in_doubt]
    sent = uploads.upload(ledger)
    if not state_files.running_daemon(ledger.home):
        storage.repack(ledger.home.path, ledger.progress)  # Each fetch adds a pack.

    lines = [*_record_lines(done), *rows.table_lines(doubted)]
    lines += claim_tables.set_table(doubted_sets)
    if done.traffic.restored:
        lost = count(done.traffic.restored, "commit")
        lines.append(yellow(f"the hub had lost {lost}, which went back as they were"))
    return SyncResult(
        traffic=done.traffic,
        refused=[_refused_info(one) for one in done.rebaser.refused],
        duplicates=[DuplicateInfo(*pair) for pair in done.rebaser.duplicates.items()],
        held=[HeldInfo(*pair) for pair in done.held.items()],
        renamed=done.rebaser.renamed,
        rows=rows.row_infos(doubted),
        outcome_sets=[claim_tables.set_info(one) for one in doubted_sets],
        url=done.address.words[0],
        branch=done.address.branch,
        tip=state.commit,
        refusal=result.refusal_info(done.refusal),
        error=ErrorInfo(done.problem) if done.problem else None,
        upload=sent,
        code=2 if done.problem else int(bool(done.refusal or done.rebaser.refused or done.held)),
        lines=[*lines, *upload_lines(sent), *_verdict_lines(done)],
    )


def _refused_info(one: RefusedRecord) -> RefusedInfo:
    why = one.refusal
    refusal = (str(why.rule), why.message, why.advice, why.commit, why.runs)
    return RefusedInfo(*refusal, one.id, kind_of(one.record), one.record.summary, str(one.file))


def _record_lines(done: Exchange) -> Iterator[Line]:
    for one in done.rebaser.refused:
        yield red(f"parked {short(one.id)}: {one.record.summary}")
        yield from (f"  {line.lstrip()}" for line in result.refusal_lines(one.refusal))
        yield f"  it is kept as {one.file}"
    for key, row in done.rebaser.duplicates.items():
        theirs = f"row {short(row)} makes the same claim" if row else "the hub says the same"
        yield f"{short(key)} is not needed: {theirs}"
    yield from hub.renamed_lines(done.rebaser.renamed)
    yield from hub.held_lines(done.held)


def _verdict_lines(done: Exchange) -> list[Line]:
    pending = done.traffic.pending
    tally = f"pushed {done.traffic.pushed}, fetched {done.traffic.fetched}, pending {pending}"
    if done.refusal:
        return [*result.coloured_refusal(done.refusal), f"sync stopped: {tally}"]
    if done.problem:
        comfort = "Nothing is lost, and the next sync sends what waits."
        return [red(done.problem), f"not synced: {tally}. {comfort}"]
    return [Styled(f"synced with {done.address}: {tally}", "yellow" if pending else "green")]
