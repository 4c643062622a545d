"""Traces noise to its factors: pins them all, and lets one go at a time, the likeliest first."""

import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from msgspec import structs

from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.runner.plan import Variant
from ledgerd.runner.vary.bench import SIGHTINGS, TO_BE_SURE, Bench, Noisy, NotTested, joined, said
from ledgerd.runner.vary.escapes import from_every_factor, watched
from ledgerd.runner.vary.factors import PINS, Pinning

_LOOSE_TRIES, _FURTHER_TRIES = 8, 14
_COMMONEST = [
    "entropy",
    "clock",
    "hash-seed",
    "file-times",
    "folder",
    "aslr",
    "heap",
    "cpus",
    "readdir",
]
_UNSEEN = ("aslr", "folder", "heap")
_USUAL_COST = 20
_Pair = tuple[Run, Run]


class NoiseSearch:
    """The search for a command whose controls differ. It notes what it finds in the bench."""

    def __init__(
        self, bench: Bench, factors: Sequence[str], failure: str | None, likely: Sequence[str]
    ) -> None:
        """`failure` is how a control failed, which is then one of the program's own outcomes."""
        self._bench, self._found, self._failure = bench, bench.found, failure
        self._factors, self._likely = factors, likely
        self._pinnings: dict[str, Pinning] = {}
        self._doubts: dict[str, list[str]] = {factor: [] for factor in factors}
        self._agreeing = 1
        """How many runs have agreed with everything pinned."""
        self._enough = TO_BE_SURE + 1
        self._suspects: dict[str, _Pair] = {}

    def run(self) -> tuple[Run, Variant] | None:
        """Return a run under the pins that cure the noise, and those pins, or else None."""
        bench, found = self._bench, self._found
        found.was_pinned = True
        if self._factors:
            more = f" for one cause, and up to {3 * _USUAL_COST} if no pin cures it"
            bench.announce("tracing the noise", _USUAL_COST, more)
        try:
            self._steady = self._pin_all()
            time.sleep(bench.gap)
            self._require_steady(2)
            bench.pins = {factor: pinning.pin for factor, pinning in self._pinnings.items()}
            cured = self._release_in_turn()
            if cured:
                self._try_the_rest()
            else:  # Something else varies too, and these runs did not show what.
                self._require_steady(self._enough)
                found.unaffected.clear()
                bench.give_up([*self._pinnings], "the runs were inconclusive")
        except Noisy:
            found.sensitive, found.unaffected, found.cured_by = {}, [], []
            bench.give_up([*self._pinnings], "pinned, with the others, it still differs")
            return None
        return cured

    def _under(self, factors: Sequence[str]) -> Variant:
        names = [factor for factor in self._factors if factor in factors]
        whole = joined("pin:" + "+".join(names), [self._pinnings[name].pin for name in names])
        if not (whole.timeout and "cpus" in names):
            return whole
        # On one CPU, a run may take as many times longer as it had CPUs.
        slower = self._bench.setting.seconds * len(os.sched_getaffinity(0))
        return structs.replace(whole, timeout=whole.timeout + round(slower))

    def _pin_all(self) -> Run:
        ways = {}
        for factor in self._factors:
            try:
                self._bench.setting.require_reach(factor)
                ways[factor] = PINS[factor](self._bench.setting)
            except NotTested as why:
                self._found.not_tested[factor] = str(why)
        self._pinnings = {factor: each[0] for factor, each in ways.items()}
        if not ways:
            raise Noisy
        self._bench.step("pinning " + ", ".join(ways))
        run = self._run_under([*ways])
        # The stopped clock is the usual trouble. What hangs under it seldom ends with slow ticks.
        clocks = ways.get("clock", [])[1:]
        if why_ended(run) is Why.TIMEOUT:
            clocks.reverse()
        while clocks and not self._is_usable(run):
            self._pinnings["clock"] = clocks.pop(0)
            run = self._run_under([*ways])
        if self._is_usable(run):
            return run
        for factor, each in ways.items():
            self._choose_way(factor, each)
        if self._pinnings:
            run = self._run_under([*self._pinnings])
            if self._is_usable(run):
                return run
        cause = f"under the pins the run gave no answer: {run.cause}"
        self._bench.give_up([*self._pinnings], cause)
        raise Noisy

    def _choose_way(self, factor: str, ways: list[Pinning]) -> None:
        for way in ways:
            self._pinnings[factor] = way
            run = self._run_under([factor])
            if self._is_usable(run):
                return
        del self._pinnings[factor]
        self._found.not_tested[factor] = f"under its pin the run gave no answer: {run.cause}"

    def _run_under(self, factors: Sequence[str]) -> Run:
        return self._bench.run(self._under(factors))

    def _is_usable(self, run: Run) -> bool:
        return bool(run.outcome) or run.cause == self._failure

    def _require_steady(self, runs: int) -> None:
        while self._agreeing < runs:
            if said(self._run_under([*self._pinnings])) != said(self._steady):
                raise Noisy
            self._agreeing += 1

    def _likelihood(self, factor: str) -> tuple[bool, bool, int]:
        reads = self._bench.setting.reads
        is_read = factor in _UNSEEN or reads("threads" if factor == "cpus" else factor)
        return not is_read, factor not in self._likely, _COMMONEST.index(factor)

    def _release_in_turn(self) -> tuple[Run, Variant] | None:
        """Let each factor go until pinning some cures it. Each gets one try before a second."""
        order = sorted(self._pinnings, key=self._likelihood)
        queue = deque((factor, self._tries(factor)) for factor in order)
        while queue:
            factor, tries = queue.popleft()
            try:
                pair = next(tries)
            except StopIteration:
                continue
            except NotTested as why:
                self._found.not_tested[factor] = str(why)
                continue
            if not pair:
                queue.append((factor, tries))
                continue
            self._suspects[factor] = pair
            for cure in dict.fromkeys([(factor,), (*self._suspects,)]):
                run = self._cures(cure)
                if run:
                    self._found.cured_by = [one for one in self._factors if one in cure]
                    self._name_the_suspects()
                    return run, self._under(cure)
            # Noise that no pin touches would show as often with all of them on.
            self._require_steady(self._enough)
            self._name_the_suspects()
        return None

    def _name_the_suspects(self) -> None:
        cure = self._found.cured_by
        # Whatever changes how much memory is taken moves an address too.
        named = cure if "aslr" in cure else self._suspects
        self._found.sensitive = {f: self._suspects[f] for f in self._factors if f in named}

    def _cures(self, factors: Sequence[str]) -> Run | None:
        self._bench.step(f"does pinning {' and '.join(factors)} cure it?")
        first = self._run_under(factors)
        time.sleep(self._bench.gap)
        again = (said(self._run_under(factors)) == said(first) for _ in range(self._enough - 1))
        return first if self._is_usable(first) and all(again) else None

    def _with(self, factor: str, other: Variant, held: Sequence[str]) -> Variant:
        other = watched(self._bench.setting, factor, other, self._doubts[factor])
        return joined(f"pin:all-but:{factor}", [self._under(held), other])

    def _tries(self, factor: str) -> Iterator[_Pair | None]:
        """Yield after each try, and two runs that differ in this factor alone once it has them."""
        pinning = self._pinnings[factor]
        self._bench.step(f"releasing {factor}")
        for other in pinning.others:
            yield self._differs(self._with(factor, other, [*self._pinnings]))
        if pinning.loose:
            held = [one for one in self._pinnings if one != factor or pinning.keeps_pin]
            yield from self._wanders(self._with(factor, pinning.loose, held))

    def _differs(self, variant: Variant) -> _Pair | None:
        run = self._bench.answer(variant)
        if said(run) == said(self._steady):
            return None
        # All is pinned, so a real effect is the same each time.
        for _ in range(SIGHTINGS - 1):
            # A race on a busy host goes one way for a spell. No cure will test a second suspect.
            if self._suspects:
                self._require_steady(self._agreeing + 1)
            if said(self._bench.run(variant)) != said(run):
                raise Noisy
        return self._steady, run

    def _wanders(self, variant: Variant) -> Iterator[_Pair | None]:
        """Hold loose runs against each other, since the pin itself may move the heap."""
        runs = [self._bench.answer(variant) for _ in range(2)]
        while said(runs[-1]) == said(runs[0]):
            if len(runs) == _LOOSE_TRIES:
                return
            yield None
            runs.append(self._bench.answer(variant))
        pair = runs[0], runs[-1]
        for _ in range(_FURTHER_TRIES):
            runs.append(self._bench.answer(variant))
            if len(runs) - max(Counter(map(said, runs)).values()) >= SIGHTINGS:
                more = TO_BE_SURE if len(runs) > _LOOSE_TRIES else 0
                self._enough = max(self._enough, len(runs) + more)
                yield pair
                return
        raise NotTested("its runs differed too seldom to tell")

    def _try_the_rest(self) -> None:
        """Test the factors that the cure left loose, which may matter at a value further off."""
        bench, found = self._bench, self._found
        rest = [factor for factor in self._pinnings if not bench.is_decided(factor)]
        others = {f: self._pinnings[f].others[0] for f in rest if self._pinnings[f].others}
        bench.step("the other factors")
        together = joined("pin:all-moved", [self._under([*self._pinnings]), *others.values()])
        is_same = not others or said(bench.run(together)) == said(self._steady)
        observed = bench.setting.observed
        escape = from_every_factor(observed) if observed else None
        for factor in rest:
            pair = None
            try:
                if not is_same and factor in others:
                    pair = self._differs(self._with(factor, others[factor], [*self._pinnings]))
            except (NotTested, Noisy) as why:
                found.not_tested[factor] = str(why) or "the runs were inconclusive"
                continue
            doubt = next(iter(self._doubts[factor]), escape)
            if pair and "aslr" in found.cured_by:
                found.not_tested[factor] = "it may only move the addresses"
            elif pair:
                found.sensitive[factor] = pair
            elif doubt:
                found.not_tested[factor] = doubt
            else:
                found.unaffected.append(factor)
