"""Holds two rows against each other, and records the verdict as a finding."""

from typing import NamedTuple

from ledgerd.actions.attempt import Certified
from ledgerd.actions.rejudge import rejudge_against
from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import short
from ledgerd.explain.groups import Group
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.queries import kept_bytes
from ledgerd.queries.claims import FindingStatus, RowStatus, finding_status
from ledgerd.queries.contrast import explain, hold_against
from ledgerd.records.ids import bounded
from ledgerd.records.messages import one_line
from ledgerd.records.model import MAX_LEAVES, Cited, Finding, Leaves, Rejudgement
from ledgerd.repo.writer import Batch
from ledgerd.rules import findings


class Concluded(NamedTuple):
    finding: FindingStatus
    is_new: bool
    groups: list[Group]


def conclude(ledger: LocalLedger, base: Certified, other: Certified) -> Concluded:
    """Record whether two rows differ, unless that is recorded. Raise Refusal if it cannot be."""
    ours, theirs = base.row, other.row
    # A new run's bytes are surely here.
    first, second = (
        side.made.controls[0].run if side.made.controls else side.row.evidence[0]
        for side in (base, other)
    )
    cited: dict[str, Rejudgement] = {}
    if ours.record.mask_set.tolerances:
        first, cited = ours.evidence[0], _against_the_reference(ledger, ours, theirs)
    found = hold_against(first, [*cited.values()] or [second])
    if found.agrees is None:
        message = "some runs of the changed side are within tolerance of the baseline, and some not"
        advice = "the effect is no larger than the noise: make it larger, or the noise smaller"
        raise Refusal(Rule.EVIDENCE, message, advice)
    groups = [] if found.agrees else explain(first, [second], ours.record.mask_set, ledger.kept)
    is_private = any(
        kept_bytes.private_in(row.dossier, ledger.kept).digests for row in (ours, theirs)
    )
    record = Finding(
        **stamps.heading(ledger.writer.name, ours.record.procedure, ours.record.subject),
        rejudgements=[*cited],
        verdict="effect" if found.differing else "no-effect",
        base=ours.id,
        other=Cited(subject=theirs.record.subject, row=theirs.id),
        other_procedure=theirs.record.procedure,
        compared=[*found.shared],
        differing=[*found.differing],
        leaves=[_leaves(group, is_private) for group in groups[:MAX_LEAVES]],
    )

    def offer(batch: Batch) -> tuple[str, bool]:
        old = findings.recorded_finding(batch.state.dossier(record.subject), ours.id, theirs.id)
        return old or batch.add_record(record), old is None

    key, is_new = ledger.writer.append(offer)
    return Concluded(finding_status(ledger.writer.dossier(record.subject), key), is_new, groups)


def _against_the_reference(
    ledger: LocalLedger, base: RowStatus, other: RowStatus
) -> dict[str, Rejudgement]:
    """Return the rejudgements of the other row's evidence under the baseline's masks, in order."""
    if base.record.masks == other.record.masks:
        return {}
    left = rejudge_against(ledger, other.record, base.record).left
    dossier = ledger.writer.dossier(other.record.subject)
    of_run = {
        one.run: (key, one)
        for key, one in dossier.rejudgements.items()
        if one.masks == base.record.masks and not dossier.state.policy.revoked(one.signer)
    }
    evidence = [k for k in other.record.evidence if dossier.runs[k].masks != base.record.masks]
    for run in evidence:
        cause = of_run[run][1].cause if run in of_run else left.get(run, "it was not rejudged")
        if cause:
            message = f"run {short(run)} cannot be held against the baseline's reference: {cause}"
            raise Refusal(Rule.EVIDENCE, message, "mend that, and compare again", [run])
    return dict(of_run[run] for run in evidence)


def _leaves(group: Group, is_private: bool) -> Leaves:
    if is_private:  # Its path and values would be signed.
        return Leaves(output="***", path="", count=group.count, before="***", after="***")
    before, after = (text and one_line(text, 200) for text in group.example.shown())
    output, path = bounded(group.output, 200), bounded(group.path, 400)
    return Leaves(output=output, path=path, count=group.count, before=before, after=after)
