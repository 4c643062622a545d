"""What the page of one procedure shows: its cases as a table, and each over its commits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ledgerd.queries import changes, history
from ledgerd.queries.dimensions import Case
from ledgerd.records.model import Run
from ledgerd.render import columns, runs
from ledgerd.render.runs import claim_of

_MOST_CASES, _MOST_HISTORIES, _MOST_STEPS = 1000, 100, 100


def page(name: str, cases: list[Case], controls: Sequence[Run]) -> dict[str, Any]:
    every = columns.lines_of(name, cases)
    lines = every[:_MOST_CASES]
    histories = list(_histories(controls))
    return {
        "name": name,
        "dimensions": [*dict.fromkeys(key for line, _ in lines for key in line.dimensions)],
        "outputs": [*dict.fromkeys(key for line, _ in lines for key in line.outputs)],
        "lines": [
            {"line": line, "item": item, "source": _source(item.dossier.runs[item.runs[0]])}
            for line, item in lines
        ],
        "more": len(every) - len(lines),
        "histories": histories[-_MOST_HISTORIES:],
        "more_histories": max(len(histories) - _MOST_HISTORIES, 0),
    }


def _source(run: Run) -> str:
    return runs.source_text(run.source) if run.source else ""


def _histories(controls: Sequence[Run]) -> Iterator[dict[str, Any]]:
    by_case = defaultdict(list)
    for run in sorted(controls, key=lambda run: run.at):
        if run.source and run.source.commit:
            by_case[run.route, changes.case_of(run)].append(run)
    for made in by_case.values():
        if len(steps := list(_steps(made))) > 1:
            more = max(len(steps) - _MOST_STEPS, 0)
            yield {"name": claim_of(made[-1]), "steps": steps[more:][::-1], "more": more}


def _steps(runs: list[Run]) -> Iterator[dict[str, Any]]:
    """One for each commit, subject and mask set, in the order that they were first run."""
    groups = defaultdict(list)
    for run in runs:
        groups[_source(run), run.subject, run.masks].append(run)
    before = None
    for (source, subject, _), group in groups.items():
        outcomes = [*dict.fromkeys(run.outcome for run in group)]
        if outcomes == [None]:
            change = "failed"
        elif outcomes[1:]:
            change = "its runs disagree"
        else:
            change, before = _change(before, group[0]), group[0]
        about = {"source": source, "subject": subject, "at": group[0].at, "runs": len(group)}
        yield about | {"outcomes": [*filter(None, outcomes)], "change": change}


def _change(before: Run | None, after: Run) -> str:
    if not before:
        return ""
    if (differing := history.differing_outputs(before, after)) is None:
        return "judged in another way, so not compared"
    differing += sorted(before.outputs.keys() ^ after.outputs.keys())
    return f"changed: {', '.join(differing)}" if differing else "the same"
