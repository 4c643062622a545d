"""A finding compares two rows, and is worth no more than they are."""

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import listed, short
from ledgerd.records.model import Finding, MaskSet, Rejudgement, Row, Run
from ledgerd.rules import rows, standing
from ledgerd.rules.standing import Assessment, Standing
from ledgerd.rules.state import Dossier

_REBUILD = "drop this commit; `ledgerd compare` runs both controls, and builds the finding"


def judges_alike(a: MaskSet, b: MaskSet) -> bool:
    """Whether equal outputs get equal digests. `fail_on` and `against` change no digest."""
    views = [(m.masks, m.decode, m.commands, m.decodes and m.decoders) for m in (a, b)]
    return views[0] == views[1]


def contrast(base: Run, other: Run | Rejudgement) -> tuple[list[str], list[str]]:
    """The outputs that both have, and those of them that differ, in the baseline's order."""
    shared = [name for name in base.outputs if name in other.outputs]
    seen = [{n: (out.type, out.digest) for n, out in run.outputs.items()} for run in (base, other)]
    return shared, [name for name in shared if seen[0][name] != seen[1][name]]


def sides(dossier: Dossier, finding: Finding) -> list[tuple[Dossier, str]]:
    """The baseline's dossier and row ID, then the other side's."""
    there = dossier.state.dossier(finding.other.subject)
    return [(dossier, finding.base), (there, finding.other.row)]


def finding_standing(dossier: Dossier, key: str, finding: Finding) -> Standing:
    """A finding is recorded for as long as both of its rows are certified."""
    found = {Assessment(d, row, d.rows[row]).standing for d, row in sides(dossier, finding)}
    is_weak = bool(found - {Standing.CERTIFIED, Standing.UNRESOLVED})
    is_weak |= has_lost_rejudgements(dossier, finding)
    return standing.precedence(dossier, key, finding, False, is_weak, Standing.UNRESOLVED in found)


def has_lost_rejudgements(dossier: Dossier, finding: Finding) -> bool:
    """One that contradicts it weighs as much now as it would have when the finding was admitted."""
    if not finding.rejudgements:
        return False
    there, base = sides(dossier, finding)[1][0], dossier.rows[finding.base]
    cited = [there.rejudgements[key] for key in finding.rejudgements]
    first, every = dossier.runs[base.evidence[0]], _rejudged(there, base, finding.other.row)
    return any(dossier.state.policy.revoked(one.signer) for one in cited) or any(
        bool(contrast(first, one)[1]) != bool(finding.differing) for one in every
    )


def recorded_finding(dossier: Dossier, base: str, other: str) -> str | None:
    """The ID of the finding that compares these two rows and holds."""
    for key, old in dossier.findings.items():
        same_rows = (old.base, old.other.row) == (base, other)
        if same_rows and finding_standing(dossier, key, old) is Standing.RECORDED:
            return key
    return None


def check_finding(dossier: Dossier, _: str, finding: Finding) -> None:
    """Raises Refusal unless both rows are certified, and show what the finding says."""
    if finding.subject == finding.other.subject:
        raise _unfounded("both sides are the same subject, so nothing was changed")
    (base, first), (other, second) = (_certified(*side) for side in sides(dossier, finding))
    if (finding.procedure, finding.other_procedure) != (base.procedure, other.procedure):
        raise _unfounded(f"its rows are of {base.procedure!r} and {other.procedure!r}")
    if not judges_alike(base.mask_set, other.mask_set):
        message = f"the rows have masks {base.masks} and {other.masks}, which hide other things"
        raise Refusal(Rule.MASKS, message, _REBUILD)
    judged = _against_the_reference(dossier, finding, base, other) or [second]
    shared, differing = contrast(first, judged[0])
    if any(bool(contrast(first, one)[1]) != bool(differing) for one in judged):
        raise _unfounded("the other row's runs disagree on whether they are within tolerance")
    if not differing:
        limit = dossier.state.policy.max_masked_percent
        rows.check_substance({name: first.outputs[name] for name in shared}, limit, "both sides")
    verdict = "effect" if differing else "no-effect"
    stated = (finding.verdict, sorted(finding.compared), sorted(finding.differing))
    if stated != (verdict, sorted(shared), sorted(differing)):
        raise _unfounded(
            f"it says {finding.verdict} in [{listed(finding.differing)}] of "
            f"[{listed(finding.compared)}], and its rows show {verdict} in "
            f"[{listed(differing)}] of [{listed(shared)}]"
        )
    if finding.leaves and not differing:
        raise _unfounded("it lists leaves that differ, and no output does")
    if existing := recorded_finding(dossier, finding.base, finding.other.row):
        message = f"finding {existing} already compares these rows"
        raise Refusal(Rule.DUPLICATE, message, "drop this commit; nothing more is needed")


def _against_the_reference(
    dossier: Dossier, finding: Finding, base: Row, other: Row
) -> list[Run | Rejudgement]:
    """The other row's evidence under the baseline's masks, where each has its own reference."""
    if not base.mask_set.tolerances or base.masks == other.masks:
        if finding.rejudgements:
            raise _unfounded("it cites rejudgements, and both rows are judged alike without them")
        return []
    there = dossier.state.dossier(other.subject)
    cited = [there.rejudgements.get(key) for key in finding.rejudgements]
    usable = [one for one in cited if one and one.outcome and one.masks == base.masks]
    usable = [one for one in usable if not dossier.state.policy.revoked(one.signer)]
    if len(usable) != len(cited) or [one.run for one in usable] != other.evidence:
        raise _unfounded(
            "it must cite each run of the other row, rejudged under the baseline's masks"
        )
    return [*usable, *_rejudged(there, base, finding.other.row)]


def _rejudged(there: Dossier, base: Row, row: str) -> list[Rejudgement]:
    """Every complete rejudgement of a row's evidence under the baseline's masks."""
    every, evidence = there.rejudgements.values(), there.rows[row].evidence
    return [one for one in every if one.outcome and one.masks == base.masks and one.run in evidence]


def _certified(dossier: Dossier, key: str) -> tuple[Row, Run]:
    if (row := dossier.get(Row, key)) is None:
        raise _unfounded(f"row {key} is not in the ledger under subject {dossier.subject}")
    found = Assessment(dossier, key, row)
    if found.standing is not Standing.CERTIFIED:
        message = f"row {short(key)} is {found.standing}, so a comparison with it is unreadable"
        advice = f"`ledgerd show {short(key)}` says why"
        raise Refusal(Rule.EVIDENCE, message, advice, found.dissent)
    return row, dossier.runs[row.evidence[0]]


def _unfounded(message: str) -> Refusal:
    return Refusal(Rule.EVIDENCE, message, _REBUILD)
