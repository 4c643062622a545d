"""Varies one factor at a time, of a command that repeats."""

from collections.abc import Sequence

from msgspec import structs

from ledgerd.base.text import count
from ledgerd.records.model import Run
from ledgerd.runner.plan.variants import Variant
from ledgerd.runner.vary.bench import SIGHTINGS, TO_BE_SURE, Bench, said
from ledgerd.runner.vary.escapes import watched
from ledgerd.runner.vary.setting import NotApplicable, NotTested, joined
from ledgerd.runner.vary.trials import TRIALS, Trial, draws_seeds


def provoke(
    bench: Bench, factors: Sequence[str], control: Run, cure: Variant | None = None
) -> None:
    """`cure` is what the control needed, to repeat."""
    trials = {}
    for factor in factors:
        try:
            bench.setting.require_reach(factor)
            trials[factor] = TRIALS[factor](bench.setting)
        except NotTested as why:
            bench.found.not_tested[factor] = str(why)
            if isinstance(why, NotApplicable):
                bench.found.not_applicable.append(factor)
    # The runs for the other factors each draw a seed of their own.
    if (
        len(trials) > TO_BE_SURE
        and (seeds := trials.get("hash-seed"))
        and draws_seeds(bench.setting)
    ):
        trials["hash-seed"] = seeds._replace(variants=seeds.variants[:1])
    runs = sum(len(trial.variants) + bool(trial.reference) for trial in trials.values())
    more = f", and {SIGHTINGS - 1 + TO_BE_SURE * (not cure)} more if one matters"
    if trials:
        bench.announce(f"varying {count(len(trials), 'factor')}", runs, more)
    for factor, trial in trials.items():
        bench.step(factor)
        try:
            _Provocation(bench, factor, control, cure).run(trial)
        except NotTested as why:
            bench.found.not_tested[factor] = str(why)


class _Provocation:
    def __init__(self, bench: Bench, factor: str, control: Run, cure: Variant | None) -> None:
        self._bench, self._factor, self._control, self._cure = bench, factor, control, cure

    def run(self, trial: Trial) -> None:
        bench, found, doubts = self._bench, self._bench.found, list(trial.doubts)
        variants, base = self._harmless(trial), self._control
        if trial.reference and not (base := bench.run(self._cured(trial.reference))).outcome:
            raise NotTested(f"the run to compare it with gave no answer: {base.cause}")
        for plain in variants:
            variant = self._cured(watched(bench.setting, self._factor, plain, doubts))
            if said(run := bench.answer(variant)) == base.outcome:
                continue
            self._require_steady()
            if trial.may_break and not run.outcome:
                raise NotTested(f"the run gave no answer: {run.cause}")
            # A factor that changes the outcome has reached enough of the program.
            self._confirm(structs.replace(variant, escape=None), trial.reference, base)
            found.sensitive[self._factor] = (base, run)
            return
        if doubts:
            raise NotTested(doubts[0])
        found.unaffected.append(self._factor)

    def _confirm(self, variant: Variant, reference: Variant | None, base: Run) -> None:
        answer, reference = self._bench.answer, self._cured(reference) if reference else self._cure
        is_steady = not reference or said(answer(reference)) == base.outcome
        again = (said(answer(variant)) != base.outcome for _ in range(SIGHTINGS - 1))
        if not (is_steady and all(again)):
            self._bench.found.unsteady.append(self._factor)
            raise NotTested("a run differed, and another under the same conditions did not")

    def _cured(self, variant: Variant) -> Variant:
        if not self._cure:
            return variant
        return joined(f"{self._cure.instrument.name}:{self._factor}", [self._cure, variant])

    def _require_steady(self) -> None:
        if not self._cure:
            self._bench.require_steady(self._control)

    def _harmless(self, trial: Trial) -> list[Variant]:
        if not trial.shams:
            return trial.variants
        for variant, sham in zip(trial.variants, trial.shams, strict=True):
            if (run := self._bench.run(sham)).outcome == self._control.outcome:
                return [variant]
            if run.outcome:
                self._require_steady()
        raise NotTested(f"libfaketime changes the run by itself: {run.cause or 'it differs'}")
