"""Which of a ledger's subjects today's checkout would give."""

from collections.abc import Iterable

from ledgerd.base.errors import Problem
from ledgerd.project import params
from ledgerd.project.pipeline import Step
from ledgerd.queries.planner import Planner
from ledgerd.records.model import Claim, Run, as_list


def current_subjects(planner: Planner, recorded: Iterable[Claim | Run]) -> set[str]:
    """Return those of each procedure's sweep, and of the parameters that were typed for a record.

    Raise Problem if there is no ledgerd.toml to go by.
    """
    steps, names = dict[Step, None](), set(planner.project.names())
    for record in (one for one in recorded if one.procedure in names):
        procedure = planner.pipeline.load(record.procedure)
        own = params.names_in(procedure) - {*params.file_params(procedure)}
        typed = {k: as_list(v) for k, v in record.definition.params.items() if k in own}
        steps |= dict.fromkeys([Step(procedure.name), Step.of(procedure.name, typed)])
    cases = dict.fromkeys(case for step in steps for case in planner.pipeline.cases(step))
    found = set()
    for case in cases:
        procedure = planner.pipeline.load(case.name)
        # It may lack an input or a parameter today, or wait for a step that is not certified.
        if not params.lacking(procedure, case.given):
            try:
                with planner.plan(procedure, case.words, will_run=False) as plan:
                    found.add(plan.subject_id)
            except Problem as error:
                call = " ".join([case.name, *case.words])
                planner.ledger.progress.note(f"{call} is left out: {error}")
    return found
