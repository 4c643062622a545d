"""Finds the factors that an outcome depends on, without being fooled by chance.

A program with two outcomes differs in half of all runs, whatever is varied. So no factor is named
on one differing run, and noise is traced from a run in which everything is pinned.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import structs

from ledgerd.base.text import count
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.runner.plan import Variant
from ledgerd.runner.vary import FACTORS, Asked
from ledgerd.runner.vary.bench import (
    SIGHTINGS,
    TO_BE_SURE,
    Bench,
    Noisy,
    NotApplicable,
    NotTested,
    UsesNetwork,
    Varied,
    joined,
    said,
    unlisted,
)
from ledgerd.runner.vary.escapes import watched
from ledgerd.runner.vary.factors import PINS, SEEDS, TRIALS, FactorTrial
from ledgerd.runner.vary.locate import locate
from ledgerd.runner.vary.noise import NoiseSearch

_NO_ANSWER = (Why.TIMEOUT, Why.UNTRACED)


def search(
    bench: Bench, asked: Asked, controls: Sequence[Run], repeats: bool, likely: Sequence[str]
) -> Varied:
    """Return what the factors do to the outcome. The differing values suggest `likely`."""
    try:
        try:
            _search(bench, asked, controls, repeats, likely)
        except UsesNetwork:
            _start_again(bench)
            _search(bench, asked, controls, repeats, likely)
        if asked.locates:
            with suppress(UsesNetwork):
                locate(bench)
    except KeyboardInterrupt:
        bench.found.was_stopped = True
        bench.give_up(asked.factors, "the search was stopped")
    return bench.found


def _search(
    bench: Bench, asked: Asked, controls: Sequence[Run], repeats: bool, likely: Sequence[str]
) -> None:
    failure = controls[-1].cause
    try:
        _probe(bench, asked, controls[0] if repeats else None, failure)
        if repeats:
            _provoke(bench, asked.factors, controls[0])
            return
    except Noisy:
        _start_again(bench)
        failure = bench.found.controls[-1].run.cause
        _probe(bench, asked, None, failure)
    rest = [factor for factor in asked.factors if factor not in PINS]
    cured = NoiseSearch(bench, [f for f in asked.factors if f in PINS], failure, likely).run()
    if cured and "aslr" not in bench.found.cured_by:
        _provoke(bench, rest, *cured)
    bench.give_up(rest, "the control does not repeat")


def _start_again(bench: Bench) -> None:
    old, bench.pins = bench.found, {}
    bench.found = Varied(controls=old.controls, runs=old.runs, cost=old.cost)


def _probe(bench: Bench, asked: Asked, control: Run | None, failure: str | None) -> None:
    """Learn what the program reads, and whether the tracer by itself changes the outcome."""
    bench.setting = structs.replace(bench.setting, observed=None, blind={})
    bench.progress.step("watching what it reads")
    watched = [factor for factor in asked.factors if factor != "aslr"]
    why = _try_tracer(bench, watched, control, failure)
    if not why:
        return
    what, blind = "the clock", {"clock": why}
    if "clock" in watched:
        # A program that asks the time in a tight loop is too slow if each read stops it.
        why = _try_tracer(bench, [one for one in watched if one != "clock"], control, failure)
    if why:
        what, blind = "a factor", dict.fromkeys(FACTORS, why)
    bench.setting = structs.replace(bench.setting, blind=blind)
    bench.found.warnings.append(f"a program that escapes {what} may go unseen: {blind['clock']}")


def _try_tracer(
    bench: Bench, watched: list[str], control: Run | None, failure: str | None
) -> str | None:
    """Note what a run reads of these factors, or return why the tracer cannot watch them."""
    steering = bench.setting.steering(dict.fromkeys(watched))
    probe = unlisted("probe", steering=steering, timeout=2 * bench.setting.patience)
    began = time.monotonic()
    result = bench.apart(probe)
    seconds = max(time.monotonic() - began, bench.setting.seconds)
    if control and said(result.run) != control.outcome and why_ended(result.run) not in _NO_ANSWER:
        bench.require_steady(control)
        result = bench.apart(probe)
        if said(result.run) == control.outcome:
            bench.found.unsteady.append("")
    run = result.run
    is_usable = run.outcome or run.cause == failure
    is_unchanged = run.outcome == control.outcome if control else is_usable
    if is_unchanged:
        bench.setting = structs.replace(bench.setting, observed=result.observed, seconds=seconds)
        return None
    if why_ended(run) is Why.UNTRACED:
        return run.cause
    return f"the tracer changes the run by itself: {run.cause or 'it differs'}"


def _provoke(
    bench: Bench, factors: Sequence[str], control: Run, cure: Variant | None = None
) -> None:
    """Vary one factor at a time. `cure` is what the control needed, to repeat."""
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
    seeds = trials.get("hash-seed")
    if seeds and len(trials) > TO_BE_SURE and bench.setting.env.keys().isdisjoint(SEEDS):
        trials["hash-seed"] = seeds._replace(variants=seeds.variants[:1])
    runs = sum(len(trial.variants) + bool(trial.reference) for trial in trials.values())
    more = f", and {SIGHTINGS - 1 + (0 if cure else TO_BE_SURE)} more if one matters"
    if trials:
        bench.announce(f"varying {count(len(trials), 'factor')}", runs, more)
    for factor, trial in trials.items():
        bench.step(factor)
        try:
            pair = _provoked(bench, factor, trial, control, cure)
        except NotTested as why:
            bench.found.not_tested[factor] = str(why)
            continue
        if pair:
            bench.found.sensitive[factor] = pair
        else:
            bench.found.unaffected.append(factor)


def _provoked(
    bench: Bench, factor: str, trial: FactorTrial, control: Run, cure: Variant | None
) -> tuple[Run, Run] | None:
    """Return two runs that differ in this factor alone, or None if it passes. Raise NotTested."""

    def cured(variant: Variant) -> Variant:
        return joined(f"{cure.instrument.name}:{factor}", [cure, variant]) if cure else variant

    variants, doubts = _harmless(bench, trial, control), list(trial.doubts)
    reference = cured(trial.reference) if trial.reference else None
    base = bench.run(reference) if reference else control
    if reference and not base.outcome:
        raise NotTested(f"the run to compare it with gave no answer: {base.cause}")
    for plain in variants:
        variant = cured(watched(bench.setting, factor, plain, doubts))
        run = bench.answer(variant)
        if said(run) == base.outcome:
            continue
        if not cure:
            bench.require_steady(control)
        if trial.may_break and not run.outcome:
            raise NotTested(f"the run gave no answer: {run.cause}")
        # A factor that changes the outcome has reached enough of the program.
        unwatched = structs.replace(variant, escape=None)
        if not _differs_again(bench, unwatched, reference or cure, base):
            bench.found.unsteady.append(factor)
            raise NotTested("a run differed, and another under the same conditions did not")
        return base, run
    if doubts:
        raise NotTested(doubts[0])
    return None


def _differs_again(bench: Bench, variant: Variant, reference: Variant | None, base: Run) -> bool:
    if reference and said(bench.answer(reference)) != base.outcome:
        return False
    return all(said(bench.answer(variant)) != base.outcome for _ in range(SIGHTINGS - 1))


def _harmless(bench: Bench, trial: FactorTrial, control: Run) -> list[Variant]:
    """Return the trial's variants, or the first whose apparatus alone changes nothing."""
    if not trial.shams:
        return trial.variants
    for variant, sham in zip(trial.variants, trial.shams, strict=True):
        run = bench.run(sham)
        if run.outcome == control.outcome:
            return [variant]
        if run.outcome:
            bench.require_steady(control)
    raise NotTested(f"libfaketime changes the run by itself: {run.cause or 'it differs'}")
