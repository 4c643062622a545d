"""The answer of `which`."""

from collections.abc import Iterator

from ledgerd.base.text import count, listed, short
from ledgerd.queries.claims import RowStatus
from ledgerd.report.lines import Line, green, red, yellow
from ledgerd.report.parts import rows
from ledgerd.report.parts.fields import first_rows
from ledgerd.report.parts.names import claim_of
from ledgerd.report.reply import Json, Reply
from ledgerd.rules.dissent import Verdict
from ledgerd.workflows.inspecting.which import Made, Used, Whereabouts


class RowUseJson(Json):
    id: str
    standing: str


class RowRoleJson(RowUseJson):
    counts_as: str


class MadeJson(Json):
    run: str
    procedure: str
    subject: str
    end: str
    output: str
    member: str | None
    rows: list[RowRoleJson]


class UsedJson(Json):
    procedure: str
    subject: str
    input: str
    runs: int
    rows: list[RowUseJson]


class ObservedJson(Json):
    id: str
    name: str
    source: str
    signer: str


class WhichJson(Json):
    sha256: str
    made_by: list[MadeJson]
    used_by: list[UsedJson]
    observed: list[ObservedJson]


class CertifiedJson(Json):
    certified: bool
    rows: list[rows.RowJson]


def which_reply(done: Whereabouts) -> Reply:
    def roles(one: Made) -> list[RowRoleJson]:
        return [RowRoleJson(row.id, row.standing, _role(one, row)) for row in one.rows]

    made = [MadeJson.of(one, one.run, run=one.id, rows=roles(one)) for one in done.made]
    used = [UsedJson.of(one, one.run) for one in done.used]
    seen = [ObservedJson.of(record, id=key, name=name) for key, record, name in done.observed]
    data = WhichJson(done.sha256, made, used, seen)
    return Reply(int(not (made or used or seen)), data, _lines(done))


def _role(one: Made, row: RowStatus) -> str:
    if one.id in row.dossier.aside:
        return "set aside"
    if one.id in row.record.evidence:
        return "evidence"
    return str(row.verdicts.get(one.id, Verdict.UNJUDGED))


def _made_cells(one: Made) -> list[str]:
    output = f"{one.output}/{one.member}" if one.member else one.output
    roles = ", ".join(f"{_role(one, r)}: {r.standing} row {short(r.id)}" for r in one.rows)
    rowless = "no row" if one.run.outcome else one.run.end
    return [f"run {short(one.id)}", claim_of(one.run), output, roles or rowless]


def _used_cells(one: Used) -> list[str]:
    named = ", ".join(f"{r.standing} row {short(r.id)}" for r in one.rows)
    return [claim_of(one.run), f"as {one.input}", named or f"{count(one.runs, 'run')}, no row"]


def _lines(done: Whereabouts) -> Iterator[Line]:
    yield f"sha256 {done.sha256}"
    made, used = [*map(_made_cells, done.made)], [*map(_used_cells, done.used)]
    seen = [[name, f"in {r.source}", f"by {r.signer}", short(k)] for k, r, name in done.observed]
    for title, table in [("made by", made), ("used by", used), ("observed, not certified", seen)]:
        if table:
            yield from (f"{title}:", *first_rows(table))
    if not (made or used or seen):
        yield "No recorded run made or used these bytes."


def certified_reply(done: Whereabouts) -> Reply:
    found, standing = which_reply(done), done.rows
    code = 1 if not standing else 2 if done.doubt else 0
    if code == 2:
        verdict = yellow(f"cannot tell: {done.doubt}")
    elif standing:
        verdict = green(f"certified: the evidence of row {short(standing[0].id)} made these bytes")
    elif done.is_empty:
        verdict = red("not certified: it is empty, as a build that broke may leave it")
    elif names := sorted({one.name for one, _ in done.cited}):
        verdict = red(
            f"not certified: these bytes were made as {listed(names)}, and not as {done.name}"
        )
    else:
        verdict = red("not certified: the evidence of no certified row made these bytes")
    lines = [*found.lines, verdict]
    made = [] if done.cited or done.is_empty else done.made
    agreeing = [(one, r) for one in made for r in one.rows if one.id in r.member_of]
    for _, row in [pair for pair in agreeing if code == 1 and pair[1].standing.holds][:1]:
        get = f"ledgerd get {short(row.id)}:{agreeing[0][0].output} -o FILE"
        lines.append(f"They agree with that row only under its masks. `{get}` writes its own.")
    return Reply(code, [*found.parts, CertifiedJson(code == 0, rows.rows_json(standing))], lines)
