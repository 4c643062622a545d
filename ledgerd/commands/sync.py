"""The answer of `sync`."""

from collections.abc import Iterator
from pathlib import Path

import click

from ledgerd.actions.sync import DEFAULT_WAIT, Synced, sync
from ledgerd.base.text import count, short
from ledgerd.commands import options, store
from ledgerd.records.model import kind_of
from ledgerd.render import claim_tables, hub, rows
from ledgerd.render.lines import Line, Styled, red, yellow
from ledgerd.render.result import (
    ErrorJson,
    Json,
    RefusalJson,
    Reply,
    coloured_refusal,
    refusal_lines,
    reply_of,
)
from ledgerd.render.rows import RowInfo


class RefusedJson(RefusalJson):
    id: str
    kind: str
    summary: str
    parked: Path


class DuplicateJson(Json):
    id: str
    row: str | None


class HeldJson(Json):
    id: str
    why: str


class SyncJson(Json):
    ok: bool
    pushed: int
    pending: int
    fetched: int
    restored: int
    refused: list[RefusedJson]
    duplicates: list[DuplicateJson]
    held: list[HeldJson]
    renamed: dict[str, str]
    rows: list[RowInfo]
    outcome_sets: list[claim_tables.SetInfo]
    url: str
    branch: str
    tip: str
    pushes: int
    batches: int
    refusal: RefusalJson | None
    error: ErrorJson | None
    upload: store.UploadJson | None


def sync_reply(done: Synced) -> Reply:
    code = 2 if done.problem else int(bool(done.refusal or done.refused or done.held))
    data = SyncJson.of(
        done,
        ok=code == 0,
        url=done.address.words[0],
        branch=done.address.branch,
        refused=[
            RefusedJson.of(refusal, record, id=key, kind=kind_of(record), parked=file)
            for key, record, refusal, file in done.refused
        ],
        duplicates=[DuplicateJson(*pair) for pair in done.duplicates.items()],
        held=[HeldJson(*pair) for pair in done.held.items()],
        rows=rows.row_infos(done.doubted),
        outcome_sets=[*map(claim_tables.set_info, done.doubted_sets)],
        upload=store.upload_json(done.upload),
        error=ErrorJson(done.problem) if done.problem else None,
    )
    return reply_of(code, data, _sync_lines(done))


def _sync_lines(done: Synced) -> Iterator[Line]:
    for one in done.refused:
        yield red(f"parked {short(one.id)}: {one.record.summary}")
        yield from (f"  {line.lstrip()}" for line in refusal_lines(one.refusal))
        yield f"  it is kept as {one.file}"
    for key, row in done.duplicates.items():
        theirs = f"row {short(row)} makes the same claim" if row else "the hub says the same"
        yield f"{short(key)} is not needed: {theirs}"
    yield from hub.renamed_lines(done.renamed)
    yield from hub.held_lines(done.held)
    yield from rows.table_lines(done.doubted)
    yield from claim_tables.set_table(done.doubted_sets)
    if done.restored:
        lost = count(done.restored, "commit")
        yield yellow(f"the hub had lost {lost}, which went back as they were")
    yield from store.upload_lines(done.upload)
    tally = f"pushed {done.pushed}, fetched {done.fetched}, pending {done.pending}"
    if done.refusal:
        yield from [*coloured_refusal(done.refusal), f"sync stopped: {tally}"]
    elif done.problem:
        yield red(done.problem)
        yield f"not synced: {tally}. Nothing is lost, and the next sync sends what waits."
    else:
        yield Styled(f"synced with {done.address}: {tally}", "yellow" if done.pending else "green")


@click.argument("url", required=False)
@options.branch_option
@options.value(
    "--accept COMMIT",
    "Go on from this head of a hub whose history was rewritten. No record is lost.",
)
@options.seconds_option("--wait", DEFAULT_WAIT, "How long to keep trying while the hub is busy.")
def command(url: str | None, branch: str | None, accept: str | None, wait: float) -> Reply:
    """Fetch and verify the hub's records, and send it this host's.

    URL is an ssh or https address, a path or a remote of the project, and is remembered. With
    --branch, it can be the project's own repository. Exits 1 if a record is refused or must wait,
    or if the hub's history is bad, and 2 if the hub cannot be reached.

    Example: ledgerd sync git@lab:/srv/ledger.git
    """
    return sync_reply(sync(options.session(), url, branch, accept, wait))
