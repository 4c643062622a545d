"""The rules for a finding. It compares two rows, and is worth no more than they are."""

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import listed, short
from ledgerd.records.model import Finding, MaskSet, Rejudgement, Row, Run
from ledgerd.rules import rows
from ledgerd.rules.standing import Assessment, Standing, as_judged, standing_given
from ledgerd.rules.state import Dossier

_REBUILD = "drop this commit; `ledgerd compare` runs both controls, and builds the finding"


def judges_alike(a: MaskSet, b: MaskSet) -> bool:
    """Return whether equal outputs get equal digests. `fail_on` and `against` change none."""
    same = (a.masks, a.decode, a.commands) == (b.masks, b.decode, b.commands)
    return same and (not a.decodes or a.decoders == b.decoders)


def contrast(base: Run, other: Run | Rejudgement) -> tuple[list[str], list[str]]:
    """Return the outputs that both have, and those that differ, in the baseline's order."""
    shared = [name for name in base.outputs if name in other.outputs]
    seen = [{n: (out.type, out.digest) for n, out in run.outputs.items()} for run in (base, other)]
    return shared, [name for name in shared if seen[0][name] != seen[1][name]]


def sides(dossier: Dossier, finding: Finding) -> list[tuple[Dossier, str]]:
    """Return the baseline's dossier and row ID, and then the other side's."""
    there = dossier.state.dossier(finding.other.subject)
    return [(dossier, finding.base), (there, finding.other.row)]


def finding_standing(dossier: Dossier, key: str, finding: Finding) -> Standing:
    """Return how a finding stands. It is recorded for as long as both rows are certified."""
    found = {Assessment(d, row, d.rows[row]).standing for d, row in sides(dossier, finding)}
    is_weak = bool(found - {Standing.CERTIFIED, Standing.UNRESOLVED})
    is_weak |= has_lost_rejudgements(dossier, finding)
    is_open = Standing.UNRESOLVED in found
    return standing_given(dossier, key, finding, contested=False, weak=is_weak, unresolved=is_open)


def has_lost_rejudgements(dossier: Dossier, finding: Finding) -> bool:
    """Return whether a rejudgement that it cites is by a revoked key, or any contradicts it.

    A later one weighs as much as it would have when the finding was admitted.
    """
    if not finding.rejudgements:
        return False
    there, base = dossier.state.dossier(finding.other.subject), dossier.rows[finding.base]
    cited = [there.rejudgements[key] for key in finding.rejudgements]
    first = as_judged(dossier, base.evidence[0], base.masks)
    every = _rejudged(there, base, finding.other.row)
    return any(dossier.state.policy.revoked(one.signer) for one in cited) or any(
        bool(contrast(first, one)[1]) != bool(finding.differing) for one in every
    )


def recorded_finding(dossier: Dossier, base: str, other: str) -> str | None:
    """Return the ID of the finding that compares these two rows and holds, or None."""
    for key, old in dossier.findings.items():
        same_rows = (old.base, old.other.row) == (base, other)
        if same_rows and finding_standing(dossier, key, old) is Standing.RECORDED:
            return key
    return None


def check_finding(dossier: Dossier, _: str, finding: Finding) -> None:
    """Raise Refusal unless both rows are certified, and show what the finding says."""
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
    existing = recorded_finding(dossier, finding.base, finding.other.row)
    if existing:
        message = f"finding {existing} already compares these rows"
        raise Refusal(Rule.DUPLICATE, message, "drop this commit; nothing more is needed")


def _against_the_reference(
    dossier: Dossier, finding: Finding, base: Row, other: Row
) -> list[Run | Rejudgement]:
    """Return the other row's evidence under the baseline's masks, if their references differ."""
    if not base.mask_set.tolerances or base.masks == other.masks:
        if finding.rejudgements:
            raise _unfounded("it cites rejudgements, and both rows are judged alike without them")
        return []
    there = dossier.state.dossier(other.subject)
    cited = [there.rejudgements.get(key) for key in finding.rejudgements]
    usable = [one for one in cited if one and one.outcome and one.masks == base.masks]
    usable = [one for one in usable if not dossier.state.policy.revoked(one.signer)]
    # Evidence that was rejudged for its own row may have been made under the baseline's masks.
    others = [key for key in other.evidence if there.runs[key].masks != base.masks]
    if len(usable) != len(cited) or [one.run for one in usable] != others:
        raise _unfounded(
            "it must cite each run of the other row, rejudged under the baseline's masks"
        )
    own = (there.runs[key] for key in other.evidence if key not in others)
    return [*usable, *own, *_rejudged(there, base, finding.other.row)]


def _rejudged(there: Dossier, base: Row, row: str) -> list[Rejudgement]:
    """Return every complete rejudgement of a row's evidence under the baseline's masks."""
    every, evidence = there.rejudgements.values(), there.rows[row].evidence
    return [one for one in every if one.outcome and one.masks == base.masks and one.run in evidence]


def _certified(dossier: Dossier, key: str) -> tuple[Row, Run]:
    row = dossier.get(Row, key)
    if row is None:
        raise _unfounded(f"row {key} is not in the ledger under subject {dossier.subject}")
    found = Assessment(dossier, key, row)
    if found.standing is not Standing.CERTIFIED:
        message = f"row {short(key)} is {found.standing}, so a comparison with it is unreadable"
        advice = f"`ledgerd show {short(key)}` says why"
        raise Refusal(Rule.EVIDENCE, message, advice, found.dissent)
    return row, as_judged(dossier, row.evidence[0], row.masks)


def _unfounded(message: str) -> Refusal:
    return Refusal(Rule.EVIDENCE, message, _REBUILD)
