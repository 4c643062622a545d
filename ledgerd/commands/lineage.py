"""`lineage`: the steps before and after one, as a tree."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, field

from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.queries import lookup
from ledgerd.queries.claims import RowStatus, findings_about
from ledgerd.queries.lineage import LineageStep, Link, graph_of
from ledgerd.render import claim_tables, rows, runs, toolchain
from ledgerd.render.lines import Line, indented, yellow
from ledgerd.render.result import Result
from ledgerd.render.rows import RowInfo

# A long chain of turns would otherwise walk off the screen.
_DEEPEST_INDENT = 12


class LinkInfo(Struct):
    source: str = field(name="from")
    target: str = field(name="to")
    output: str
    input: str
    sha256: str
    run: str
    certified: bool


class LineageStepInfo(Struct):
    id: str
    subject: str
    procedure: str
    params: dict[str, str | list[str]]
    route: str
    standing: str | None
    runs: int
    rows: list[RowInfo]
    outcome_sets: list[claim_tables.SetInfo]


class LineageResult(Result):
    id: str
    steps: list[LineageStepInfo]
    links: list[LinkInfo]
    findings: list[claim_tables.FindingInfo]


@options.id_argument("ID")
def command(identifier: str) -> LineageResult:
    """Show the steps whose outputs led to this one, and those that used its own.

    Each step stands alone: a certified input does not certify what is made from it.

    Example: ledgerd lineage 3f9a1c
    """
    state = options.ledger().state()
    start = asked = lookup.subject(state, identifier)
    if not (start and asked):
        asked, record = lookup.find(state, identifier)
        start = record.subject
    graph = graph_of(state)
    steps = graph.steps_around(start, asked)
    links = [link for subject in steps for link in graph.into[subject] if link.source in steps]
    findings = findings_about(state, set(steps))
    return LineageResult(
        id=steps[start].id,
        steps=[_step_info(step) for step in steps.values()],
        links=[_link_info(link, steps[link.source], steps[link.target]) for link in links],
        findings=[claim_tables.finding_info(one) for one in findings],
        lines=[*_tree(start, steps, links), *claim_tables.finding_table(findings)],
    )


def _step_info(step: LineageStep) -> LineageStepInfo:
    return LineageStepInfo(
        id=step.id,
        subject=step.record.subject,
        procedure=step.record.procedure,
        params=step.record.definition.params,
        route=step.record.route,
        standing=step.claim.standing if step.claim else None,
        runs=len(step.dossier.runs),
        rows=rows.row_infos(step.rows),
        outcome_sets=[claim_tables.set_info(one) for one in step.sets],
    )


def _link_info(link: Link, source: LineageStep, target: LineageStep) -> LinkInfo:
    certified = source.vouches_for(link.run)
    return LinkInfo(source.id, target.id, link.output, link.input, link.sha256, link.run, certified)


def _tree(start: str, steps: dict[str, LineageStep], links: list[Link]) -> Iterator[Line]:
    onward = defaultdict(list)
    for link in links:
        onward[link.source].append(link)
    made = {link.target for link in links}
    shown: set[str] = set()
    # Sources first. Whatever is left after them is in a circle.
    for top in sorted(steps, key=made.__contains__):
        waiting: list[tuple[str, Link | None, int]] = [] if top in shown else [(top, None, 0)]
        while waiting:
            subject, by, depth = waiting.pop()
            indent = "   " * min(depth, _DEEPEST_INDENT)
            if by:
                is_certified = steps[by.source].vouches_for(by.run)
                doubt = "" if is_certified else ", which no certified row vouches for"
                yield f"{indent[3:]}└─ {by.output} ({short(by.sha256)}{doubt}) as {by.input}"
            if subject in shown:
                yield _step_line(steps[subject], indent, "  (above)")
            else:
                yield _step_line(steps[subject], indent, "  ← this" if subject == start else "")
                claim = steps[subject].claim
                yield from indented(
                    toolchain.elsewhere_lines(claim) if claim else [], f"{indent}  "
                )
                shown.add(subject)
                waiting += [(link.target, link, depth + 1) for link in reversed(onward[subject])]
    if not links:
        yield "No recorded run made its inputs, or used its outputs."


def _step_line(step: LineageStep, indent: str, mark: str) -> Line:
    claim, text = step.claim, f"{indent}{short(step.id)}  {runs.claim_of(step.record)}"
    if isinstance(claim, RowStatus):
        said = f"{claim.standing}, {rows.processes_of(claim)} processes"
        return rows.coloured(claim.standing, f"{text}: {said}{mark}")
    said = claim_tables.members_seen(claim) if claim else count(len(step.dossier.runs), "run")
    return yellow(f"{text}: not certified, {said}{mark}")
