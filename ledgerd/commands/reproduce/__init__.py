""" """

from pathlib import Path
from typing import Any

import click

from ledgerd.actions.replay import carry_out, prepared
from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.queries.lookup import looks_like_id
from ledgerd.render.lines import emit
from ledgerd.render.replay import preview_lines, reproduction_reply
from ledgerd.render.result import Reply


@options.id_argument("ROW")
@options.flag("--yes -y", "Run it without asking.")
@options.search_option
@options.number(1, "How many runs.", 1)
@options.value("--timeout SECONDS", "Give up after this long.", click.IntRange(1))
@options.flag("--anyway", "Run it although this host lacks a file or a variable.")
@options.value("--root COMMIT", "For a bundle: the first commit that its ledger must have.")
def command(
    identifier: str, yes: bool, anyway: bool, number: int, root: str | None, **given: Any
) -> Reply:
    """Run a row's procedure here, to add to its count or contest it.

    The command comes from the ledger, so it is shown first, and runs only if you agree. Inputs are
    found by their hashes. A run's ID works too. So does a bundle's file, which needs no ledger
    and no key: it is verified, its lineage is run, and nothing is recorded.

    Example: ledgerd reproduce 3f9a1c --search ~/saves
    """
    session = options.session()

    def may_run(is_whole: bool, obstacles: list[str]) -> bool:
        return (
            is_whole and (anyway or not obstacles) and (yes or session.progress.confirm("Run it?"))
        )

    if not looks_like_id(identifier):
        from ledgerd.commands.reproduce import bundle as from_bundle
        from ledgerd.commands.reproduce import bundle_text

        if not (file := Path(identifier)).is_file():
            raise Problem(
                f"{identifier!r} is not an ID of 4 or more hex digits, nor a bundle's file"
            )
        with from_bundle.unpacked(session, file, root=root, **given) as bundle:
            emit(bundle_text.preview_lines(bundle), err=True)
            if may_run(not bundle.missing, bundle.obstacles):
                from_bundle.carry_out(session, bundle, number)
            return bundle_text.bundle_reply(bundle)
    if root:
        raise click.UsageError("--root goes with a bundle.")
    with prepared(session, identifier, **given) as done:
        emit(preview_lines(done), err=True)
        if may_run(not done.rebuilt.missing, done.obstacles):
            carry_out(session, done, number)
    return reproduction_reply(session, done)
