"""Before a new row of decoder set 1: does the newest set tell its controls apart?

Set 1 is frozen with its faults, and some of them give different data one digest.
"""

from msgspec import structs

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import short
from ledgerd.outputs.decoders.sets import SET_1, SETS, named_by
from ledgerd.outputs.diagnosis.groups import Group
from ledgerd.records import ids
from ledgerd.records.model import Row
from ledgerd.rules import standing
from ledgerd.rules.dissent import Objections, counted_runs, raw_outputs
from ledgerd.runner.plan.plan import Plan
from ledgerd.store.kept import NotKept
from ledgerd.workflows.explain import explain, readable
from ledgerd.workflows.rejudge import recompute
from ledgerd.workflows.running import evidence
from ledgerd.workflows.session import Session

_UNCHECKED = "could not check that decoder set 2 also finds these runs alike"


class ToldApart(Refusal):
    groups: list[Group]


def ask(session: Session, plan: Plan) -> str | None:
    """Raises ToldApart, or says why it could not check."""
    if not plan.mask_set.decodes or named_by(plan.mask_set.decoders) is not SET_1:
        return None
    dossier, kept = session.writer.dossier(plan.subject_id), session.kept
    agreeing = evidence.commonest(dossier, plan)
    if not agreeing or standing.holder(dossier, Row, plan.procedure.route, plan.masks_id):
        return None
    first = dossier.runs[agreeing[0]]
    distinct = {raw_outputs(run): key for key, run in counted_runs(dossier).items() if run.outcome}
    keys = [agreeing[0], *(key for raw, key in distinct.items() if raw != raw_outputs(first))]
    if not keys[1:] or Objections(dossier, plan.masks_id, [first.outcome or ""]).against:
        return None
    newer = structs.replace(plan.mask_set, decoders=SETS[-1].versions, against={})
    outcomes: dict[str, str] = {}
    unchecked = None
    for key in keys:
        run = dossier.runs[key]
        try:
            with session.progress.working(f"reading run {short(key)} with decoder set 2"):
                judged = recompute(run, readable(run, newer, dossier), newer, kept)
        except NotKept:
            unchecked = f"{_UNCHECKED}: the bytes of run {short(key)} are not kept here"
            continue
        except Problem as error:
            return f"{_UNCHECKED}: {error}"
        if idle := [
            mask for mask, hits in judged.hits.items() if run.mask_hits.get(mask) and not hits
        ]:
            return f"{_UNCHECKED}: it reads them otherwise, and mask {idle[0]} finds nothing there"
        outcomes.setdefault(ids.outcome_id(judged.outputs), key)
    if len(outcomes) < 2:
        return unchecked
    a, b, *_ = outcomes.values()
    refusal = ToldApart(
        Rule.DISSENT,
        f"runs {short(a)} and {short(b)} differ where decoder set 1 is blind, and set 2 is not",
        "cure that difference, or mask it if it is not state",
        [b],
    )
    refusal.groups = explain(dossier.runs[a], [dossier.runs[b]], newer, kept, dossier)
    raise refusal
