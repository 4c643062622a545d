"""What a subject's runs say of what really ran."""

from collections.abc import Container, Iterable

from ledgerd.base.text import listed
from ledgerd.records.model import Revision, Run
from ledgerd.rules.state import Dossier


def newest(dossier: Dossier, agreeing: Container[str]) -> str | None:
    """The traced run that speaks for the subject: one that agrees, if there is any."""
    traced = [key for key, run in dossier.runs.items() if run.trace and key not in dossier.aside]
    return next(reversed([key for key in traced if key in agreeing] or traced), None)


def shortfall(dossier: Dossier, key: str) -> str:
    """Why this traced run is not a complete trace that agrees."""
    run = dossier.runs[key]
    if run.end == "void":
        return f"the traced run is void: {run.cause}"
    if run.trace and run.trace.gaps:
        return f"the trace is not complete: {listed(run.trace.gaps, 3)}"
    return "the traced run does not agree with the controls"


def sources(runs: Iterable[Run]) -> list[Revision]:
    """Each once, and the clean ones first."""
    found = {(r.source.commit, r.source.clean): r.source for r in runs if r.source}
    return sorted(found.values(), key=lambda source: not source.clean)
