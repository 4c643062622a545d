"""Which runs speak against an outcome. Every rule and command asks here.

A run dissents if it is a control, or under an instrument that must agree, and failed or gave
another outcome. So does a traced run, once another has agreed: the tracer is then not to blame.
No number of agreeing runs outvotes it. Only a signed set-aside excuses it.

From format 3 on, such a run is no dissent if its toolchain conflicts with that of every run that
agrees, and all the runs under its own toolchain end as it did.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from functools import cached_property
from itertools import chain

from ledgerd.base.text import listed, short
from ledgerd.records.ids import raw_digest
from ledgerd.records.model import MaskSet, OutcomeSet, Record, Rejudgement, Row, Run
from ledgerd.rules import toolchains
from ledgerd.rules.state import Dossier

_Toolchain = frozenset[tuple[str, str]]


class Verdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    FAILED = "failed"
    UNJUDGED = "unjudged"


# Of several outcomes, a run that one has not judged may yet be that one.
_PREFERRED = {Verdict.AGREES: 0, Verdict.UNJUDGED: 1, Verdict.DIFFERS: 2, Verdict.FAILED: 2}


class Objections:
    """What a subject's runs say against some outcomes, under the mask set with the ID `masks`.

    They are judged for `claim`, or else for a new claim of the newest format.

    `against` lists the runs that count and do not agree, oldest first. Each is in `dissent`, is
    `unjudged` because it was made under other masks, or is `alone` under another toolchain.
    Those that differ `elsewhere` are not against. Nor are `excused` ones, which are set aside.
    """

    def __init__(
        self,
        dossier: Dossier,
        masks: str,
        outcomes: Iterable[str],
        claim: Row | OutcomeSet | None = None,
    ) -> None:
        self.dossier, self._masks, self._claim = dossier, masks, claim
        self._outcomes = list(outcomes)
        self.verdicts: dict[str, Verdict] = {}
        self.member_of: dict[str, str] = {}
        """The outcome that each agreeing run has."""
        for outcome in self._outcomes:
            for key, said in verdicts(dossier, masks, outcome).items():
                if _PREFERRED[said] < _PREFERRED[self.verdicts.setdefault(key, said)]:
                    self.verdicts[key] = said
                if said is Verdict.AGREES:
                    self.member_of[key] = outcome
        outside = [k for k in self.verdicts if k not in self.member_of]
        self.tracer_is_neutral = tracer_is_neutral(dossier, self.member_of)
        outside = [key for key in outside if self.counts_against(dossier.runs[key])]
        self.excused = sorted(key for key in outside if key in dossier.aside)
        outside = [key for key in outside if key not in dossier.aside]
        self.unjudged = [key for key in outside if self.verdicts[key] is Verdict.UNJUDGED]
        differing = [key for key in outside if self.verdicts[key] is not Verdict.UNJUDGED]
        self.contradicted_by: dict[str, str] = {}
        """For a run that dissents under another toolchain, one there that ended otherwise."""
        is_open = differing and toolchains.can_excuse(dossier, claim)
        apart = self._apart(differing) if is_open else {}
        self.dissent = [key for key in differing if key not in apart]
        self.elsewhere = [key for key in differing if apart.get(key)]
        self.alone = [key for key in differing if apart.get(key) is False]
        self.against = [key for key in outside if not apart.get(key)]

    def _apart(self, differing: list[str]) -> dict[str, bool]:
        """Return the runs that their toolchain keeps from dissent, and whether each is confirmed.

        Each test can only find more dissent as runs are added, so no run takes any away.
        """
        runs, counted = self.dossier.runs, set(differing)
        agreeing = [dict(one) for one in self._by_toolchain(self._agreeing)]
        # A traced run can confirm another, even while it cannot itself dissent.
        traced = (k for k in self.verdicts if runs[k].trace and k not in self.dossier.aside)
        traced = (k for k in traced if self.verdicts[k] in (Verdict.DIFFERS, Verdict.FAILED))
        groups = self._by_toolchain(sorted({*differing, *traced}))
        is_strict = len(self._outcomes) == 1 and not self._has_tolerance
        found, ended = {}, {}
        for toolchain, keys in groups.items():
            own = dict(toolchain)
            if not agreeing or not all(toolchains.conflicts(own, one) for one in agreeing):
                continue
            near = (ks for one, ks in groups.items() if not toolchains.conflicts(own, dict(one)))
            endings, witnesses = {}, defaultdict(set)
            for key in chain.from_iterable(near):
                for ending, can_confirm in self._endings(key, is_strict):
                    if key in counted:
                        endings[ending] = key
                    if can_confirm:
                        witnesses[ending].add(runs[key].process)
            for key in counted.intersection(keys):
                ending, *others = {ending for ending, _ in self._endings(key, is_strict)}
                otherwise = next((k for one, k in endings.items() if one != ending), None)
                if is_strict and otherwise:
                    self.contradicted_by[key] = otherwise
                elif not others:
                    found[key] = any(one != runs[key].process for one in witnesses[ending])
                    ended[key] = ending
        # One run that an upgrade left unchanged must not hold up the row of the next upgrade.
        confirmed = (pair for key in found if found[key] for pair in self._endings(key, is_strict))
        repeated = {one for one, can_confirm in confirmed if can_confirm and one[0] == "complete"}
        return {key: found[key] or ended[key] in repeated for key in found}

    @cached_property
    def _agreeing(self) -> list[str]:
        """The runs that a run must conflict with, if it is not to dissent.

        A rejudgement that convicts one of them does not take it out, or it would acquit others.
        """
        dossier, outcomes = self.dossier, self._outcomes
        runs, cited = dossier.runs, self._claim.evidence if self._claim else []
        cited = [key for key in cited if key in runs]
        found = [*cited, *self.member_of]
        others = [k for k in self.verdicts if runs[k].outcome and runs[k].masks != self._masks]
        for key in others:
            if any(one.outcome in outcomes for one in dossier.opinions.get((key, self._masks), ())):
                found.append(key)
        found = [key for key in found if key not in dossier.aside]
        seen = {raw_outputs(runs[key]) for key in found} if others else set()
        found += [k for k in others if k not in dossier.aside and raw_outputs(runs[k]) in seen]
        # With no evidence left, the next run that agrees must not be what excuses the others.
        return [*found, *(cited if all(key in dossier.aside for key in cited) else ())]

    def _endings(self, key: str, is_strict: bool) -> list[tuple[tuple[str, str | None], bool]]:
        """Return how each judgement says that a run ended, and whether that can confirm another."""
        dossier, run = self.dossier, self.dossier.runs[key]
        is_own = run.end == "failed" or run.masks == self._masks
        judged = [run] if is_own else dossier.opinions[key, self._masks]
        is_witness = run.grade != "attested" and is_trusted(dossier, key)
        return [
            (
                (one.end, (one.outcome or run.exit) if is_strict else None),
                is_witness and not dossier.state.policy.revoked(one.signer),
            )
            for one in judged
        ]

    def _by_toolchain(self, keys: Iterable[str]) -> dict[_Toolchain, list[str]]:
        found = defaultdict(list)
        for key in keys:
            found[frozenset(self.toolchain_of(key).items())].append(key)
        return found

    def toolchain_of(self, key: str) -> Mapping[str, str]:
        """Return a run's toolchain, which an untraced one of format 2 has from the old traces."""
        run = self.dossier.runs[key]
        return toolchains.of_run(run) if run.format >= 3 or run.trace else self._of_old_runs

    @cached_property
    def _of_old_runs(self) -> Mapping[str, str]:
        traces = self._claim.old_traces if self._claim else toolchains.old_traces(self.dossier)
        known = {key: self.dossier.runs[key] for key in traces if key in self.dossier.runs}
        trusted = [run for key, run in known.items() if is_trusted(self.dossier, key)]
        return toolchains.of_old_runs(known.values(), trusted)

    @property
    def _has_tolerance(self) -> bool:
        return bool(_mask_set(self.dossier, self._masks).tolerances)

    def changed(self, key: str) -> dict[str, tuple[str, str]]:
        """Return how a run's toolchain conflicts with the nearest that agrees: (there, its own)."""
        own, agreeing = self.toolchain_of(key), self._by_toolchain(self._agreeing)
        return min((toolchains.conflicts(dict(one), own) for one in agreeing), key=len, default={})

    def owed_to(self, keys: Collection[str]) -> list[str]:
        """Return the runs in `against` that are among these, or would not dissent without them."""
        if not self.against:
            return []
        new = {*keys, *set(self.dissent).difference(self.without(keys).dissent)}
        return [key for key in self.against if key in new]

    def without(self, keys: Collection[str]) -> "Objections":
        """Return what the other runs would say if these had not been made."""
        rest = {key: run for key, run in self.dossier.runs.items() if key not in keys}
        return Objections(self.dossier.with_runs(rest), self._masks, self._outcomes, self._claim)

    def counts_against(self, run: Run) -> bool:
        """Return whether the run dissents if it does not agree."""
        return can_dissent(run) or (may_dissent(run) and self.tracer_is_neutral)

    @property
    def differing(self) -> list[Run]:
        """The dissenting runs that have outputs to compare."""
        return [self.dossier.runs[k] for k in self.dissent if self.verdicts[k] is Verdict.DIFFERS]

    def described(self, most: int, keys: list[str] | None = None) -> str:
        """Return 'run 3f9a1c failed (exit 1), ...', of these runs, or of all, dissent first."""
        keys = keys or self.dissent + self.alone + self.unjudged
        return listed([*map(self._describe, keys)], most)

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
        return f"run {short(key)} {what}{self._where(key)}"

    def _where(self, key: str) -> str:
        """Return ' under another toolchain', if that is so, and what follows from it."""
        is_old = self._claim is not None and self._claim.format < 3
        if is_old or self.verdicts[key] is Verdict.UNJUDGED or not self.changed(key):
            return ""
        where = " under another toolchain"
        if key in self.contradicted_by:
            return f"{where}, where run {short(self.contradicted_by[key])} ended otherwise"
        if key in self.alone:
            return f"{where}, where no second process has confirmed it"
        if key in self.dissent and not toolchains.can_excuse(self.dossier, self._claim):
            return f"{where} (the result is required to be portable)"
        return where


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


def agrees(dossier: Dossier, record: Record, masks: str, outcomes: Collection[str | None]) -> bool:
    """Return whether it is a run that gave one of the outcomes, and makes no other run dissent.

    It must have these very masks, and may be in the dossier or still on its way. A traced one is
    never taken on sight, since it shows that the tracer is not to blame for another.
    """
    if not isinstance(record, Run) or record.trace:
        return False
    if record.masks != masks or record.outcome not in outcomes:
        return False
    # Most runs have the toolchain of one that is cited, and then no other need be read.
    claims = (one for one in dossier.live_claims.values() if one.masks == masks)
    cited = (key for one in claims for key in one.cited.get(record.outcome or "", ()))
    first = dossier.get(Run, next((key for key in cited if key not in dossier.aside), ""))
    if first and toolchains.is_within(first, record) and not dossier.ids(Rejudgement):
        return True
    said = Objections(dossier, masks, filter(None, outcomes))
    return all(
        toolchains.conflicts(record.toolchain, toolchains.of_run(other))
        and raw_outputs(record) != raw_outputs(other)
        for other in (dossier.runs[key] for key in (*said.dissent, *said.alone, *said.elsewhere))
    )


def is_trusted(dossier: Dossier, run_id: str) -> bool:
    """Return whether a run's agreement counts: it is not set aside, and its key not revoked."""
    signer = dossier.runs[run_id].signer
    return run_id not in dossier.aside and not dossier.state.policy.revoked(signer)


def _mask_set(dossier: Dossier, masks: str) -> MaskSet:
    """Return the mask set with this ID, or an empty one if no run was judged under it."""
    judged = chain[Run | Rejudgement](dossier.runs.values(), dossier.rejudgements.values())
    return next((one.mask_set for one in judged if one.masks == masks), MaskSet())


def verdicts(dossier: Dossier, masks: str, outcome: str) -> dict[str, Verdict]:
    """Return what each run that is not void says of an outcome under a mask set, by its ID."""

    def judge(run_id: str, run: Run) -> Verdict:
        if run.end == "failed":
            return Verdict.FAILED
        if run.masks == masks:
            return Verdict.AGREES if run.outcome == outcome else Verdict.DIFFERS
        # Any rejudgement can convict, so that their order never matters.
        opinions = dossier.opinions.get((run_id, masks), ())
        against = [record for record in opinions if record.outcome != outcome]
        if against:
            return Verdict.DIFFERS if all(r.outcome for r in against) else Verdict.FAILED
        if any(not dossier.state.policy.revoked(record.signer) for record in opinions):
            return Verdict.AGREES
        return Verdict.UNJUDGED

    runs = {key: run for key, run in dossier.runs.items() if run.end != "void"}
    found = {key: judge(key, run) for key, run in runs.items()}
    if Verdict.UNJUDGED not in found.values():
        return found
    # A run that was never judged under these masks agrees if it has the bytes of one that does.
    twins = defaultdict(list)
    for key, run in runs.items():
        if found[key] is Verdict.AGREES and is_trusted(dossier, key):
            twins[raw_outputs(run)].append(run)
    fail_on = _mask_set(dossier, masks).fail_on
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
