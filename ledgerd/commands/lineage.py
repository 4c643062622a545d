"""A lineage, as a tree."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import field

from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.lineage import Lineage, Link, Step, lineage
from ledgerd.records.model import OutcomeSet, Row, Run
from ledgerd.render import claim_tables, rows, runs
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.rows import RowInfo

# A long chain of turns would otherwise walk off the screen.
_DEEPEST_INDENT = 12


class LinkJson(Json):
    source: str = field(name="from")
    target: str = field(name="to")
    output: str
    input: str
    sha256: str
    run: str
    certified: bool


class StepJson(Json):
    id: str
    subject: str
    procedure: str
    params: dict[str, str | list[str]]
    route: str
    standing: str | None
    runs: int
    rows: list[RowInfo]
    outcome_sets: list[claim_tables.SetInfo]


class LineageJson(Json):
    id: str
    steps: list[StepJson]
    links: list[LinkJson]
    findings: list[claim_tables.FindingInfo]


def lineage_reply(found: Lineage) -> Reply:
    ids = {subject: step.id for subject, step in found.steps.items()}
    links = [
        LinkJson.of(x, source=ids[x.source], target=ids[x.target], certified=found.is_certified(x))
        for x in found.links
    ]
    steps = [*map(_step_json, found.steps.values())]
    findings = [*map(claim_tables.finding_info, found.findings)]
    return reply_of(0, LineageJson(ids[found.start], steps, links, findings), _lines(found))


def _record(step: Step) -> Row | OutcomeSet | Run:
    return step.claim.record if step.claim else step.first


def _step_json(step: Step) -> StepJson:
    return StepJson.of(
        step,
        record := _record(step),
        params=record.definition.params,
        standing=step.claim and step.claim.standing,
        runs=len(step.dossier.runs),
        rows=rows.row_infos(step.rows),
        outcome_sets=[*map(claim_tables.set_info, step.sets)],
    )


def _lines(found: Lineage) -> Iterator[Line]:
    onward = defaultdict(list)
    for link in found.links:
        onward[link.source].append(link)
    made = {link.target for link in found.links}
    shown: set[str] = set()
    # Sources first. Whatever is left after them is in a circle.
    for top in sorted(found.steps, key=made.__contains__):
        waiting: list[tuple[str, Link | None, int]] = [] if top in shown else [(top, None, 0)]
        while waiting:
            subject, by, depth = waiting.pop()
            indent = "   " * min(depth, _DEEPEST_INDENT)
            if by:
                doubt = "" if found.is_certified(by) else ", which no certified row vouches for"
                yield f"{indent[3:]}└─ {by.output} ({short(by.sha256)}{doubt}) as {by.input}"
            mark = "  (above)" if subject in shown else "  ← this" if subject == found.start else ""
            yield _step_line(found.steps[subject], indent, mark)
            if subject not in shown:
                shown.add(subject)
                waiting += [(link.target, link, depth + 1) for link in reversed(onward[subject])]
    if not found.links:
        yield "No recorded run made its inputs, or used its outputs."
    yield from claim_tables.finding_table(found.findings)


def _step_line(step: Step, indent: str, mark: str) -> Line:
    claim, text = step.claim, f"{indent}{short(step.id)}  {runs.claim_of(_record(step))}"
    if isinstance(claim, RowStatus):
        said = f"{claim.standing}, {rows.processes_of(claim)} processes"
        return rows.coloured(claim.standing, f"{text}: {said}{mark}")
    said = claim_tables.members_seen(claim) if claim else count(len(step.dossier.runs), "run")
    return yellow(f"{text}: not certified, {said}{mark}")


@options.id_argument("ID")
def command(identifier: str) -> Reply:
    """Show the steps whose outputs led to this one, and those that used its own.

    Each step stands alone: a certified input does not certify what is made from it.

    Example: ledgerd lineage 3f9a1c
    """
    return lineage_reply(lineage(options.session().state(), identifier))
