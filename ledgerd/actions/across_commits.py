"""Plans whose subjects tell two commits apart, as `compare` and `bisect` need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import structs

from ledgerd.actions import sweep, tracing
from ledgerd.actions.evidence import Request
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.ledger import LocalLedger
from ledgerd.project.procedure import ConfigTable, InputSpec, Procedure
from ledgerd.runner import trace_listing
from ledgerd.runner.plan import Plan


@contextmanager
def planned(
    session: Session, procedure: Procedure, words: Sequence[str], request: Request
) -> Iterator[Plan]:
    """What is upstream is certified first.

    Two commits that differ in an undeclared file have one subject, so a change would look like
    dissent. Such a file is made an input.
    """
    sweep.certify_upstream(session, procedure, words, request)
    while True:
        with session.plan(procedure, list(words)) as plan:
            if not (changed := _undeclared_changes(session, plan)):
                yield plan
                return
        session.progress.note(f"it reads {listed(changed, 3)}, undeclared; that is now an input")
        procedure = _declaring(procedure, changed)


def _undeclared_changes(ledger: LocalLedger, plan: Plan) -> list[str]:
    ledger.writer.flush()
    dossier = ledger.writer.dossier(plan.subject_id)
    runs = {k: r for k, r in dossier.runs.items() if r.end != "void" and k not in dossier.aside}
    traces = [run.trace for run in runs.values() if run.trace]
    if not traces or tracing.fitting_traces(dossier, plan, runs):
        return []
    if not traces[-1].has_every_source_file:
        raise Problem(
            "it reads too many undeclared files to follow. Name their folders in `inputs`."
        )
    return trace_listing.changed_source_files(traces[-1], plan.procedure)


def _declaring(procedure: Procedure, names: list[str]) -> Procedure:
    for name in names:
        is_there = not name.startswith("../") and (procedure.root / name).is_file()
        if not is_there or InputSpec(name) in procedure.inputs:
            raise Problem(
                f"it reads {name}, which is not an input, and has changed or gone. Put it in the "
                'subject, as versions = ["sha256sum FILE"] does, and name that file with --config.'
            )
    old = procedure.origin.table
    table = ConfigTable(old.values | {"inputs": names}, old.file, old.keys)  # So it is not clean.
    inputs = [*procedure.inputs, *map(InputSpec, names)]
    return structs.replace(procedure, inputs=inputs).with_origin(table=table)
