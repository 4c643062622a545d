"""What new runs mean for the claims on their subject. It takes the ledger to say."""

from ledgerd.base.text import short
from ledgerd.queries import pinning
from ledgerd.queries.claims import doubted_by
from ledgerd.queries.instruments import Reading, reading
from ledgerd.report.lines import Line, red, yellow
from ledgerd.report.parts import hub
from ledgerd.runner.execute import RunResult
from ledgerd.workflows.backlog import delivery
from ledgerd.workflows.running.effect import Effect
from ledgerd.workflows.session import Session


def lines_of(session: Session, effect: Effect, by_daemon: bool) -> tuple[list[Line], list[Line]]:
    """The lines to come before and after any warnings."""
    before: list[Line] = ["the daemon commits it"]
    if not by_daemon:
        before = [*hub.sync_next(delivery(session), "other hosts do not count it")]
    if not (effect.contested or effect.unjudged):
        return before, []
    from ledgerd.report.parts import claims, rows  # Most runs need no table, and start sooner.

    doubted, sets = doubted_by(session.state().dossier(effect.subject), effect.runs)
    after = rows.table_lines(doubted)
    for key in effect.contested:
        show = session.command("show", short(key))
        after.append(red(f"it dissents from {short(key)}: `{show}` says how"))
    for key in effect.unjudged:
        after.append(yellow(f"cannot tell whether it agrees with {short(key)}, whose masks differ"))
    return [*claims.set_table(sets), *before], after


def readings(session: Session, results: list[RunResult]) -> dict[str, tuple[Reading, str]]:
    """For runs that are no plain controls."""
    from ledgerd.report.parts.instruments import READINGS

    first = results[0].run
    dossier, found = session.state().dossier(first.subject), {}
    for result in (result for result in results if result.run.end != "void"):
        if fault := pinning.why_unreadable(dossier.state, result.run):
            found[result.id] = (Reading.UNREADABLE, f"unreadable: {fault}")
        elif first.instrument:
            said = reading(dossier, result.id) if result.id in dossier.runs else None
            said = said or Reading.UNREADABLE
            found[result.id] = (said, READINGS[said])
    return found
