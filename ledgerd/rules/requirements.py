"""What a policy of format 2 may ask of each new row, beyond its thresholds."""

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import listed, short
from ledgerd.records.model import Row, Run
from ledgerd.rules import dissent
from ledgerd.rules.rows import REBUILD
from ledgerd.rules.state import Dossier

NOT_SANDBOXED = (
    "the policy requires a sandbox, and this subject has none",
    "add `sandbox = true` to the procedure",
)
NOT_EXACT = (
    "the policy requires exact rows, and these masks have a tolerance",
    "take the tolerance out, and cure the noise at its source",
)


def check_row(dossier: Dossier, _: str, row: Row) -> None:
    """Raises Refusal unless the row states the policy's requirements, and meets each."""
    wanted = dossier.state.policy.require
    if set(row.require) != set(wanted):
        said = f"the row states the requirements [{listed([*row.require])}]"
        raise Refusal(Rule.REQUIRED, f"{said}, and the policy's are [{listed([*wanted])}]", REBUILD)
    traces = agreeing_traces(dossier, row.masks, row.outcome)
    if row.trace and row.trace not in traces:
        message = f"the row cites {row.trace} as its trace, which is not a traced run that agrees"
        raise Refusal(Rule.EVIDENCE, message, REBUILD)
    if "traced" in wanted and not (row.trace and is_complete(dossier.runs[row.trace])):
        advice = "`ledgerd show` on the traced run says what it missed, or where it differs"
        message = "the policy requires a complete trace that agrees, and the row has none"
        raise Refusal(Rule.REQUIRED, message, advice if traces else "certify it with --trace")
    if "sandboxed" in wanted and not row.definition.sandbox:
        raise Refusal(Rule.REQUIRED, *NOT_SANDBOXED)
    if "exact" in wanted and row.mask_set.tolerances:
        raise Refusal(Rule.REQUIRED, *NOT_EXACT)
    if dirty := [key for key in row.evidence if not can_be_cited(dossier, key)]:
        message = (
            f"the policy requires clean source, and run {listed([*map(short, dirty)])} has none"
        )
        raise Refusal(Rule.REQUIRED, message, REBUILD, dirty)


def can_be_cited(dossier: Dossier, run_id: str) -> bool:
    """Whether the run meets the requirements that are on each run of a row's evidence."""
    source = dossier.runs[run_id].source
    return "committed" not in dossier.state.policy.require or bool(source and source.clean)


def agreeing_traces(dossier: Dossier, masks: str, outcome: str) -> list[str]:
    """The traced runs whose agreement counts, oldest first."""
    if not (traced := [key for key, run in dossier.runs.items() if run.trace]):
        return []
    said = dissent.verdicts(dossier, masks, outcome)
    agreeing = (key for key in traced if said.get(key) is dissent.Verdict.AGREES)
    return [key for key in agreeing if dissent.is_trusted(dossier, key)]


def is_complete(run: Run) -> bool:
    return bool(run.trace and run.trace.complete)
