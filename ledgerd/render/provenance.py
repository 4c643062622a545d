"""What really ran: the source, the trace, and what has changed since."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ledgerd.base.text import count, listed, short
from ledgerd.queries import traces
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Revision, Run, Trace
from ledgerd.render.fields import Pairs, many
from ledgerd.render.result import Json
from ledgerd.render.runs import TraceJson, trace_json
from ledgerd.rules.state import Dossier

_IN_PROJECT = "{root}/"


class StaleJson(Json):
    name: str
    was: str
    now: str


def sources_of(status: RowStatus) -> list[Revision]:
    """Of its evidence, and of later controls that agree."""
    runs = (status.dossier.runs[key] for key in status.member_of)
    return traces.sources([*status.evidence, *(run for run in runs if not run.instrument)])


def source_text(source: Revision, width: int = 12) -> str:
    if not source.commit:
        return "a checkout with no commit"
    return source.commit[:width] + (
        "" if source.clean else " with uncommitted changes or missing files"
    )


def source_cell(status: RowStatus) -> str:
    first = sources_of(status)[:1]
    return "".join((s.commit or "none")[:8] + ("" if s.clean else "-dirty") for s in first) or "-"


def traced_run(status: RowStatus) -> str | None:
    return traces.newest(status.dossier, status.member_of)


def row_trace_json(status: RowStatus) -> TraceJson | None:
    return trace_json(key, status.dossier.runs[key]) if (key := traced_run(status)) else None


def trace_cell(status: RowStatus) -> str:
    key = traced_run(status)
    trace = status.dossier.runs[key].trace if key in status.member_of and key else None
    return "not traced" if not trace else "complete" if trace.complete else "partial"


def summary(status: RowStatus) -> Iterator[str]:
    if sources := sources_of(status):
        yield f"source: {listed([*map(source_text, sources)], 3)}"
    key = traced_run(status)
    if key and key in status.member_of and (trace := status.dossier.runs[key].trace):
        yield f"traced: {trace_text(trace)}"
    else:
        yield "not traced: it is tied only to the files that are declared"


def trace_text(trace: Trace) -> str:
    kinds = sorted(trace.packages, key=lambda name: name.startswith("deb:"))
    used = listed([f"{name} {trace.packages[name]}" for name in kinds], 4) or "no package"
    found = trace.undeclared or trace.wrote or trace.network or trace.shadowed
    if not trace.complete:
        return f"only in part; it used {used}"
    return f"{'' if found else 'nothing undeclared; '}it used {used}"


def row_warnings(status: RowStatus) -> Iterator[str]:
    dossier, key = status.dossier, traced_run(status)
    if key and key not in status.member_of and dossier.runs[key].end == "void":
        yield traces.shortfall(dossier, key)
    elif key and (trace := dossier.runs[key].trace):
        yield from trace_warnings(trace)
    ignored = [name for run in status.evidence[:1] if run.source for name in run.source.ignored]
    if ignored and not key:
        yield f"Git ignores {listed(ignored, 3)}, so its source has not got all of its inputs"


def trace_warnings(trace: Trace) -> Iterator[str]:
    """Each with the line that declares it, where one can."""
    own = [p.removeprefix(_IN_PROJECT) for p in trace.undeclared if p.startswith(_IN_PROJECT)]
    others = [path for path in trace.undeclared if not path.startswith(_IN_PROJECT)]
    for key, paths in (("inputs", own), ("reads", others)):
        if paths:
            line = f"{key} = {json.dumps(_gathered(paths), ensure_ascii=False)}"
            yield f"it read {listed(paths, 3)}, undeclared. Add to the procedure: {line}"
    if trace.wrote:
        yield f"it wrote outside its folder, where later runs may read: {listed(trace.wrote, 3)}"
    if trace.network:
        cure = "sandbox = true keeps it off"
        yield f"it used the network: {listed(trace.network, 3)}. {cure}"
    if trace.omitted:
        yield f"its trace leaves out {count(trace.omitted, 'more path')}"
    if trace.gaps:
        yield f"the trace is not complete: {listed(trace.gaps, 3)}"


def _gathered(paths: list[str]) -> list[str]:
    """Their folders, if they are too many for one line."""
    while len(paths) > 5 and (depth := max(path.count("/") for path in paths)) > 1:
        above = (posixpath.dirname(p) if p.count("/") == depth else p for p in paths)
        paths = list(dict.fromkeys(above))
    return paths


def kin_warnings(subjects: Sequence[str]) -> Iterator[str]:
    for key in map(short, subjects):
        said = f"subject {key} differs from this one only in packages, reads or sandbox"
        yield f"{said}, and did not repeat: `ledgerd show {key}`"


def of_run(run: Run) -> Pairs:
    yield from of_sources([run.source] if run.source else [])
    yield from of_trace(run.trace) if run.trace else ()


def of_row(status: RowStatus) -> Pairs:
    yield "required", ", ".join(status.record.require)
    yield from of_sources(sources_of(status))
    key = traced_run(status)
    yield "trace", f"{trace_cell(status)}" + (f", run {short(key)}" if key else "")
    if key and (trace := status.dossier.runs[key].trace):
        yield from of_trace(trace)
    yield from many("traces differ", list(_between_traces(status.dossier)))


def of_sources(sources: list[Revision]) -> Pairs:
    folders = (f", in {one.folder}" if one.folder else "" for one in sources)
    yield from many(
        "source", [source_text(s, 64) + f for s, f in zip(sources, folders, strict=True)]
    )
    yield from many("Git ignores", sources[0].ignored if sources else [])


def of_trace(trace: Trace) -> Pairs:
    yield from many("not seen", trace.gaps)
    yield from many(
        "undeclared", [f"{path}  {short(key)}" for path, key in trace.undeclared.items()]
    )
    for name in ("shadowed", "wrote", "network", "programs"):
        yield from many(name, getattr(trace, name))
    names = sorted(trace.packages, key=lambda name: name.startswith("deb:"))
    yield from many("used", [f"{name} {trace.packages[name]}" for name in names])


def _between_traces(dossier: Dossier) -> Iterator[str]:
    traced = [(k, r.trace) for k, r in dossier.runs.items() if r.trace and r.trace.listing]
    for (_, old), (key, new) in pairwise(traced):
        was, now = (
            {**{p: short(h) for p, h in t.undeclared.items()}, **t.packages} for t in (old, new)
        )
        for name in (name for name in was | now if was.get(name) != now.get(name)):
            before, after = (one.get(name, "unused") for one in (was, now))
            yield f"{name} {before} \u2192 {after}, from run {short(key)}"
