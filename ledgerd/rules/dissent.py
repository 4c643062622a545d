"""Which runs speak against an outcome. Every rule and command asks here.

A run dissents if it is a control, or under an instrument that must agree, and failed or gave
another outcome. So does a traced run, once another has agreed: the tracer is then not to blame.
No number of agreeing runs outvotes it. Only a signed set-aside excuses it.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from enum import StrEnum

from ledgerd.base.text import listed, short
from ledgerd.records.ids import raw_digest
from ledgerd.records.model import Record, Rejudgement, Run
from ledgerd.rules.state import Dossier, State


class Verdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    FAILED = "failed"
    UNJUDGED = "unjudged"


# Of several outcomes, a run that one has not judged may yet be that one.
_PREFERRED = {Verdict.AGREES: 0, Verdict.UNJUDGED: 1, Verdict.DIFFERS: 2, Verdict.FAILED: 2}


class Objections:
    """What a subject's runs say against some outcomes, under the mask set with the ID `masks`.

    `against` lists the runs that count and do not agree, oldest first. Each is in `dissent`, or is
    `unjudged` because it was made under other masks. `excused` ones would be, but are set aside.
    """

    def __init__(self, dossier: Dossier, masks: str, outcomes: Iterable[str]) -> None:
        self.dossier, self._masks = dossier, masks
        self.verdicts: dict[str, Verdict] = {}
        self.member_of: dict[str, str] = {}
        """The outcome that each agreeing run has."""
        for outcome in outcomes:
            for key, said in verdicts(dossier, masks, outcome).items():
                if _PREFERRED[said] < _PREFERRED[self.verdicts.setdefault(key, said)]:
                    self.verdicts[key] = said
                if said is Verdict.AGREES:
                    self.member_of[key] = outcome
        outside = [k for k in self.verdicts if k not in self.member_of]
        self.tracer_is_neutral = tracer_is_neutral(dossier, self.member_of)
        outside = [key for key in outside if self.counts_against(dossier.runs[key])]
        self.excused = sorted(key for key in outside if key in dossier.aside)
        self.against = [key for key in outside if key not in dossier.aside]
        self.elsewhere: list[str] = []
        self.alone: list[str] = []
        self.unjudged = [key for key in self.against if self.verdicts[key] is Verdict.UNJUDGED]
        self.dissent = [key for key in self.against if self.verdicts[key] is not Verdict.UNJUDGED]

    def counts_against(self, run: Run) -> bool:
        """Return whether the run dissents if it does not agree."""
        return can_dissent(run) or (may_dissent(run) and self.tracer_is_neutral)

    @property
    def differing(self) -> list[Run]:
        """The dissenting runs that have outputs to compare."""
        return [self.dossier.runs[k] for k in self.dissent if self.verdicts[k] is Verdict.DIFFERS]

    def described(self, most: int, keys: list[str] | None = None) -> str:
        """Return 'run 3f9a1c failed (exit 1), ...', of these runs, or of all, dissent first."""
        return listed([*map(self._describe, keys or self.dissent + self.unjudged)], most)

    def _describe(self, key: str) -> str:
        run, verdict = self.dossier.runs[key], self.verdicts[key]
        if verdict is Verdict.FAILED:
            again = self.dossier.rejudgements.values()
            causes = (r.cause for r in again if (r.run, r.masks) == (key, self._masks) and r.cause)
            what = f"failed ({run.cause or next(causes)})"
        elif verdict is Verdict.UNJUDGED:
            what = "was made under other masks and is not judged under these"
        elif run.masks == self._masks:
            what = f"gave {short(run.outcome or '')}"
        else:
            what = "differs when rejudged under these masks"
        return f"run {short(key)} {what}"


def can_dissent(run: Run) -> bool:
    """Return False for a void run, and for one under an instrument that need not agree."""
    return run.end != "void" and (run.instrument is None or run.instrument.must_agree)


def may_dissent(run: Run) -> bool:
    """Return whether a run can dissent, or is traced, so that the subject's other runs decide."""
    return can_dissent(run) or (run.end != "void" and run.trace is not None)


def tracer_is_neutral(dossier: Dossier, agreeing: Iterable[str]) -> bool:
    """Return whether a traced run is among those that agree, and is not set aside."""
    return any(dossier.runs[key].trace and key not in dossier.aside for key in agreeing)


def counted_runs(dossier: Dossier) -> dict[str, Run]:
    """Return the runs that would dissent if they differed, by ID."""
    runs = dossier.runs.items()
    return {key: run for key, run in runs if can_dissent(run) and key not in dossier.aside}


def agrees(record: Record, masks: str, outcomes: Container[str | None]) -> bool:
    """Return whether it is a run that gave one of the outcomes under these very masks.

    A traced one is never taken on sight, since its agreement can turn another into dissent.
    """
    return (
        isinstance(record, Run)
        and not record.trace
        and record.masks == masks
        and record.outcome in outcomes
    )


def is_trusted(dossier: Dossier, run_id: str) -> bool:
    """Return whether a run's agreement counts: it is not set aside, and its key not revoked."""
    signer = dossier.runs[run_id].signer
    return run_id not in dossier.aside and not dossier.state.policy.revoked(signer)


def verdicts(dossier: Dossier, masks: str, outcome: str) -> dict[str, Verdict]:
    """Return what each run that is not void says of an outcome under a mask set, by its ID."""
    opinions = defaultdict(list)
    for record in dossier.rejudgements.values():
        if record.masks == masks:
            opinions[record.run].append(record)

    def judge(run_id: str, run: Run) -> Verdict:
        if run.end == "failed":
            return Verdict.FAILED
        if run.masks == masks:
            return Verdict.AGREES if run.outcome == outcome else Verdict.DIFFERS
        # Any rejudgement can convict, so that their order never matters.
        against = [record for record in opinions[run_id] if record.outcome != outcome]
        if against:
            return Verdict.DIFFERS if all(r.outcome for r in against) else Verdict.FAILED
        if any(not dossier.state.policy.revoked(record.signer) for record in opinions[run_id]):
            return Verdict.AGREES
        return Verdict.UNJUDGED

    runs = {key: run for key, run in dossier.runs.items() if run.end != "void"}
    found = {key: judge(key, run) for key, run in runs.items()}
    # A run that was never judged under these masks agrees if it has the bytes of one that does.
    twins = defaultdict(list)
    for key, run in runs.items():
        if found[key] is Verdict.AGREES and is_trusted(dossier, key):
            twins[raw_outputs(run)].append(run)
    judged = [*runs.values(), *(record for each in opinions.values() for record in each)]
    fail_on = next((record.mask_set.fail_on for record in judged if record.masks == masks), "")
    for key, run in runs.items():
        # Equal outputs say nothing of logs that were never searched for this fail_on.
        searched = fail_on in ("", run.mask_set.fail_on)
        if found[key] is Verdict.UNJUDGED and any(
            searched or (run.logs and run.logs == twin.logs) for twin in twins[raw_outputs(run)]
        ):
            found[key] = Verdict.AGREES
    return found


def raw_outputs(record: Run | Rejudgement) -> frozenset[tuple[str, str, str, int]]:
    """Return a value that is equal for two records just if their outputs are the same bytes."""
    outputs = record.outputs.items()
    return frozenset((name, o.type, raw_digest(o.raw, o.sidecars), o.size) for name, o in outputs)


def contested_by(state: State, record: Record) -> list[str]:
    """Return the claims that a new record speaks against, for its `Contests` trailers."""
    if not isinstance(record, Run | Rejudgement):
        return []
    dossier = state.dossier(record.subject)
    if isinstance(record, Run):
        run: Run | None = record
    else:
        run = None if record.run in dossier.aside else dossier.get(Run, record.run)
    if run is None or not may_dissent(run):
        return []
    contested = []
    for key, claim in dossier.live_claims.items():
        differs = claim.masks == record.masks and record.outcome not in claim.cited
        if run.end != "failed" and not differs:
            continue
        if can_dissent(run) or Objections(dossier, claim.masks, claim.cited).tracer_is_neutral:
            contested.append(key)
    return sorted(contested)
