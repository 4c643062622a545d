import click

from ledgerd.cli import options
from ledgerd.report import rows, runs
from ledgerd.report.lines import Reply
from ledgerd.workflows.runs import record_runs
from ledgerd.workflows.status import rows_in_doubt


@click.command("run")
@options.procedure_argument
@options.params_argument
@click.option("-n", "number", type=click.IntRange(1), default=1, metavar="N", help="How many runs.")
@options.shared_options
def command(procedure: str, params: tuple[str, ...], number: int) -> Reply:
    """Run a procedure, and record each run as a signed commit.

    Stops at the first run that fails. Exits 1 if one fails, or contests a row.

    Example: ledgerd run one-turn save=t20.sav.xz -n 3
    """
    session = options.session()
    with session.plan(session.procedure(procedure), list(params)) as plan:
        results = record_runs(session, plan, number)
    doubted = rows_in_doubt(session, plan.subject_id, [result.id for result in results])
    contested = [row.id for row in doubted if row.found.dissent]
    data = {"runs": [runs.run_json(r.id, r.run) for r in results], "contests": contested}
    lines = [*runs.trouble_lines(plan, results), *rows.table_lines(doubted)]
    return Reply(max(runs.exit_code(results), int(bool(contested))), data, lines)
