"""Whether one step has a row that stands for a commit."""

from collections.abc import Iterator

from msgspec import Struct

from ledgerd.base.errors import Refusal
from ledgerd.base.text import count, listed, short
from ledgerd.project import params
from ledgerd.project.commit_files import TOP
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.records.ids import bounded
from ledgerd.records.model import MODES, Rejudgement, Row, Run, Trace
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections, counted_runs, is_trusted
from ledgerd.rules.rows import check_substance
from ledgerd.rules.state import Dossier
from ledgerd.runner.recorded import tools_of
from ledgerd.workflows.inspecting.gate.fitting import Expected

DECLARE = "Name such files in `inputs`"


class Verdict(Struct):
    rows: list[RowStatus] = []
    """Those that stand for the commit, the newest last."""
    cause: str | None = None
    at_fault: str | None = None
    """A record that shows why."""
    is_near: bool = False
    """Whether `certify` would find a row, and so need --again."""


def judge(expected: Expected, dossiers: list[Dossier]) -> Verdict:
    """`dossiers` are all the subjects that fit."""
    for dossier in dossiers:
        if doubt := _dissent(expected, dossier):
            return doubt
    route = expected.plan.procedure.route
    live = [row for one in dossiers for row in rows_of(one) if row.id in one.live_rows]
    live.sort(key=lambda row: row.record.at)
    same = [r for r in live if r.record.route == route and expected.has_masks(r.record.mask_set)]
    faults = {row.id: next(_faults(expected, row), None) for row in same}
    if good := [row for row in same if not faults[row.id]]:
        return Verdict(good)
    if same:
        return Verdict([], f"row {short(same[-1].id)} {faults[same[-1].id]}", is_near=True)
    if live:
        return Verdict([], f"row {short(live[-1].id)} has other masks or another route")
    if absent := expected.absent:
        lacked = f"the commit has not got {listed(absent, 3)}"
        return Verdict(
            [], f"{lacked}, and no row for its other files says that Git ignores it", is_near=True
        )
    return Verdict([], "no row is for this commit's files and definition")


def _dissent(expected: Expected, dossier: Dossier) -> Verdict | None:
    """Under the commit's masks if anything was judged under them, since masks are a fair cure."""
    counted = counted_runs(dossier)
    judged: list[Row | Run | Rejudgement] = [run for run in counted.values() if run.outcome]
    judged += [one for one in dossier.rejudgements.values() if one.outcome and one.run in counted]
    claims: list[Row | Run | Rejudgement] = [
        row for row in dossier.live_rows.values() if expected.has_masks(row.mask_set)
    ]
    ours = claims or [one for one in judged if expected.has_masks(one.mask_set)] or judged[-1:]
    said = Objections(dossier, *((ours[0].masks, [ours[0].outcome or ""]) if ours else ("", [""])))
    if not said.against:
        return None
    whose = "its row is contested" if claims and said.dissent else "it has dissent"
    return Verdict([], f"{whose}: {said.described(2)}", said.against[0])


def _faults(expected: Expected, row: RowStatus) -> Iterator[str]:
    dossier = row.dossier
    if not row.standing.holds:
        yield f"is {row.standing}"
    yield from _short_of_policy(row)
    agreeing = [dossier.runs[key] for key in row.member_of if is_trusted(dossier, key)]
    if not (runs := [run for run in agreeing if expected.fits(run)]):
        yield "has no run whose source was like this commit"
    tools = {t: params.fill(t, expected.plan.values) for t in expected.plan.procedure.tools}
    hashes = expected.at.hashes([name for name in tools.values() if "/" in name])
    for tool, name in tools.items():
        known = {tools_of(run).get(bounded(tool, 200)) for run in runs} - {None}
        if known and hashes.get(name, next(iter(known))) not in known:
            yield f"ran another {name} than the commit has"
    if traced := [run.trace for run in agreeing if run.trace]:
        if all(causes := [_trace_fault(expected, trace) for trace in traced]):
            yield causes[-1]
    elif named := _undeclared_at_root(expected):
        yield f"is not traced, and its command names {listed(named, 3)}. {DECLARE}"


def _short_of_policy(row: RowStatus) -> Iterator[str]:
    dossier, record = row.dossier, row.record
    policy = dossier.state.policy
    if lacking := [name for name in policy.require if name not in record.require]:
        yield f"was made before the policy required {listed([*lacking])}"
    able = standing.supporters(dossier, record.route, record.masks)
    processes, signers = standing.strength(dossier, (key for key in able if key in row.member_of))
    if processes < policy.min_processes or signers < policy.min_signers:
        has = f"{count(processes, 'process')} and {count(signers, 'signer')}"
        yield f"has {has}, and today's policy needs {policy.min_processes} and {policy.min_signers}"
    try:
        for run in row.evidence:
            check_substance(run.outputs, policy.max_masked_percent, "its runs")
    except Refusal as refusal:
        yield f"is short of today's policy: {refusal.message}"


def _trace_fault(expected: Expected, trace: Trace) -> str:
    at, seen = expected.at, trace.source_files
    if not trace.has_every_source_file:
        return f"read too many undeclared files of the source to check. {DECLARE}"
    now = at.hashes(list(seen))
    if other := [name for name, digest in seen.items() if now.get(name) != digest]:
        how = "has with other bytes" if other[0] in now else "has not got"
        return f"read {listed(other, 3)}, undeclared, which the commit {how}"
    # A trace has the file that a link led to, and the commit's link may lead to another.
    inputs = (one.sha256 for source in expected.plan.sources for one in source.members.values())
    known = {*seen.values(), *inputs}
    for name, digest in at.hashes(_undeclared_at_root(expected)).items():
        if digest not in known and at.files.is_through_link(at.path(name)):
            return f"did not read the file that the link {name} leads to in the commit. {DECLARE}"
    return ""


def _undeclared_at_root(expected: Expected) -> list[str]:
    """The commit's files and folders that the command names, and that are not inputs."""
    plan, at = expected.plan, expected.at
    declared = {".", *(name for source in plan.sources for name in source.found)}
    named = (n for n in params.paths_at_root(plan.procedure, plan.values) if n not in declared)
    return [n for n in named if at.path(n).is_relative_to(TOP) and at.files.mode(at.path(n))]


def taken_as_recorded(expected: Expected, row: RowStatus) -> list[str]:
    subject = row.record.definition
    runs = (run for run in row.dossier.runs.values() if run.source and expected.fits(run))
    ignored = next((run.source.ignored for run in runs if run.source), [])
    versions = [f"what `{name}` prints" for name in subject.versions if name != MODES]
    return [*ignored, *versions, *(" ".join(pair) for pair in subject.packages.items())]
