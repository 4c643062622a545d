"""`rejudge`: judges earlier runs under today's masks."""

from ledgerd.actions.rejudge import rejudge_for_plan
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.queries.claims import rows_of
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Result
from ledgerd.render.rows import RowInfo, row_infos, table_lines
from ledgerd.runner.run_record import keep_inputs


class RejudgeResult(Result):
    ids: list[str]
    unjudged: dict[str, str]
    rows: list[RowInfo]


@options.procedure_arguments
@options.rev_option
def command(procedure: str, params: tuple[str, ...]) -> Result:
    """Judge earlier runs under today's masks, from their kept bytes.

    It runs nothing. Exits 1 if a run is left unjudged.

    Example: ledgerd rejudge one-turn save=t20.sav.xz
    """
    planner, words = options.planner(), [procedure, *params]
    ledger = planner.ledger
    with planner.plan_named(words) as plan:
        keep_inputs(plan, ledger.kept)
        done = rejudge_for_plan(ledger, plan)
    if plan.mask_set.lacks_reference:
        certify = planner.call(words).command("certify")
        cure = f"`{certify}` makes one, and rejudges"
        ledger.progress.note(f"its tolerance has no reference yet: {cure}")
    touched = rows_of(ledger.writer.dossier(plan.subject_id))
    lines: list[Line] = [f"{short(key)}  {record.summary}" for key, record in done.made.items()]
    lines += [yellow(f"run {short(k)} is left unjudged: {why}") for k, why in done.left.items()]
    lines = [*(lines or ["nothing to rejudge"]), *table_lines(touched)]
    code = 1 if done.left else 0
    return RejudgeResult(list(done.made), done.left, row_infos(touched), code=code, lines=lines)
