"""Finds the factors that an outcome depends on, without being fooled by chance.

A program with two outcomes differs in half of all runs, whatever is varied. So no factor is named
on one differing run, and noise is traced from a run in which everything is pinned.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ledgerd.records.model import Run
from ledgerd.runner.execute import Result
from ledgerd.runner.rig import Rig
from ledgerd.vary import clock
from ledgerd.vary.factors import PINS, TRIALS, Pinning, Trial
from ledgerd.vary.setting import NotApplicable, Setting, joined
from ledgerd.workflows.runs import Series

# Six more runs miss an even split 1 time in 64.
_TO_BE_SURE = 6


@dataclass
class Varied:
    sensitive: dict[str, tuple[Run, Run]] = field(default_factory=dict)
    """Each factor, with two runs that differ in it alone."""
    unaffected: list[str] = field(default_factory=list)
    not_tested: dict[str, str] = field(default_factory=dict)
    cured_by: list[str] = field(default_factory=list)
    was_pinned: bool = False
    is_unsteady: bool = False
    """Runs under the same conditions differed, although the controls agreed."""
    controls: list[Result] = field(default_factory=list)
    runs: list[Result] = field(default_factory=list)


class _Noisy(Exception):
    """What was taken for steady is not."""


class Search:
    def __init__(
        self, setting: Setting, factors: Sequence[str], series: Series, gap: float
    ) -> None:
        self._setting, self._factors, self._series, self._gap = setting, factors, series, gap
        self.found = Varied()

    def from_agreeing(self, control: Run) -> Varied:
        try:
            for factor in self._factors:
                try:
                    self._vary(factor, TRIALS[factor](self._setting), control)
                except NotApplicable as why:
                    self.found.not_tested[factor] = str(why)
        except _Noisy:
            self.found = Varied(controls=self.found.controls, runs=self.found.runs)
            return self.from_noise()
        return self.found

    def _vary(self, factor: str, trial: Trial, control: Run) -> None:
        for rig in self._harmless(trial, control):
            if (run := self._one(rig)).outcome == control.outcome:
                continue
            if run.end == "void" or _timed_out(run) or (trial.is_fragile and not run.outcome):
                raise NotApplicable(f"the run gave no answer: {run.cause}")
            self._require_steady(control)
            if self._one(rig).outcome == control.outcome:
                self.found.is_unsteady = True
                raise NotApplicable(
                    "a run differed, and the next under the same conditions did not"
                )
            self.found.sensitive[factor] = (control, run)
            return
        if trial.too_weak:
            raise NotApplicable(trial.too_weak)
        self.found.unaffected.append(factor)

    def _harmless(self, trial: Trial, control: Run) -> list[Rig]:
        if not trial.shams:
            return trial.rigs
        for rig, sham in zip(trial.rigs, trial.shams, strict=True):
            if (run := self._one(sham)).outcome == control.outcome:
                return [rig]
            if run.outcome:
                self._require_steady(control)
        raise NotApplicable(f"libfaketime changes the run by itself: {run.cause or 'it differs'}")

    def _require_steady(self, control: Run) -> None:
        """The first pair may have been a lucky one."""
        while len(self.found.controls) < _TO_BE_SURE:
            self.found.controls += self._series(self._setting.plan, 1, 0)
            if self.found.controls[-1].stopped:
                raise KeyboardInterrupt
            if (
                run := self.found.controls[-1].run
            ).end != "void" and run.outcome != control.outcome:
                raise _Noisy

    def from_noise(self) -> Varied:
        found, pinnings = self.found, {}
        found.was_pinned = True
        for factor in self._factors:
            try:
                if factor not in PINS:
                    raise NotApplicable("the control does not repeat")
                pinnings[factor] = PINS[factor](self._setting)
            except NotApplicable as why:
                found.not_tested[factor] = str(why)
        pins = {f: way for f, pinning in pinnings.items() if (way := self._usable(f, pinning))}
        try:
            if not (pins and (steady := self._steady(pins))):
                raise _Noisy
            for factor in pins:
                self._release(factor, pinnings[factor], pins, steady)
        except _Noisy:
            found.sensitive, found.unaffected = {}, []
            found.not_tested |= dict.fromkeys(pins, "pinned, with the others, it still differs")
            return found
        needed = {factor: pins[factor] for factor in found.sensitive}
        is_enough = needed == pins or (needed and self._steady(needed))
        found.cured_by = list(needed if is_enough else pins)
        for factor in [] if is_enough else found.unaffected:
            found.not_tested[factor] = "it may matter in a way that these runs did not show"
        found.unaffected = found.unaffected if is_enough else []
        return found

    def _usable(self, factor: str, pinning: Pinning) -> Rig | None:
        for way in pinning.ways:
            if (run := self._one(joined(f"pin:{factor}", [way]))).outcome:
                return way
        self.found.not_tested[factor] = f"under its pin the run gave no answer: {run.cause}"
        return None

    def _steady(self, pins: dict[str, Rig]) -> Run | None:
        """One of several runs that agree under these pins."""
        rig = joined(f"pin:{'+'.join(pins)}", list(pins.values()))
        first, *others = self._many(rig, 2, self._gap)
        while others and others[-1].outcome == first.outcome and first.outcome:
            if len(others) == _TO_BE_SURE:
                return first
            others.append(self._one(rig))
        return None

    def _release(self, factor: str, pinning: Pinning, pins: dict[str, Rig], steady: Run) -> None:
        held = [rig for name, rig in pins.items() if name != factor or pinning.keeps_pin]
        for release in pinning.releases:
            run = self._one(joined(f"pin:all-but:{factor}", [*held, release]))
            if run.end == "void" or _timed_out(run):
                self.found.not_tested[factor] = f"the run gave no answer: {run.cause}"
                return
            if run.outcome != steady.outcome:
                again = joined(f"pin:{'+'.join(pins)}", list(pins.values()))
                if self._one(again).outcome != steady.outcome:
                    raise _Noisy
                self.found.sensitive[factor] = (steady, run)
                return
        self.found.unaffected.append(factor)

    def _one(self, rig: Rig) -> Run:
        return self._many(rig, 1, 0)[0]

    def _many(self, rig: Rig, number: int, gap: float) -> list[Run]:
        results = self._series(replace(self._setting.plan, rig=rig), number, gap)
        self.found.runs += results
        for result in results:
            if "FAKETIME" in rig.env and result.run.process:
                clock.tidy_up(result.run.process.pid)
            if result.stopped:
                raise KeyboardInterrupt
        return [result.run for result in results]


def _timed_out(run: Run) -> bool:
    return (run.cause or "").startswith("timed out")
