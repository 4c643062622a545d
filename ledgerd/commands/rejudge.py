""" """

from ledgerd.actions.rejudge import rejudge_procedure
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.queries.claims import rows_of
from ledgerd.render import rows
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.rows import RowInfo


class RejudgeJson(Json):
    ids: list[str]
    unjudged: dict[str, str]
    rows: list[RowInfo]


@options.procedure_arguments
@options.rev_option
def command(procedure: str, params: tuple[str, ...]) -> Reply:
    """Judge earlier runs under today's masks, from their kept bytes.

    It runs nothing. Exits 1 if a run is left unjudged.

    Example: ledgerd rejudge one-turn save=t20.sav.xz
    """
    session = options.session()
    done, dossier = rejudge_procedure(session, procedure, list(params))
    touched = rows_of(dossier)
    lines: list[Line] = [f"{short(key)}  {record.summary}" for key, record in done.made.items()]
    lines += [yellow(f"run {short(k)} is left unjudged: {why}") for k, why in done.left.items()]
    data = RejudgeJson(list(done.made), done.left, rows.row_infos(touched))
    lines = [*(lines or ["nothing to rejudge"]), *rows.table_lines(touched)]
    return reply_of(int(bool(done.left)), data, lines)
