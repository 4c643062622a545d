"""Finds the factors that an outcome depends on, without being fooled by chance.

A program with two outcomes differs in half of all runs, whatever is varied. So no factor is named
on one differing run, and noise is traced from a run in which everything is pinned.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import structs

from ledgerd.records.endings import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.runner.vary import FACTORS, Asked
from ledgerd.runner.vary.bench import Bench, Noisy, UsesNetwork, Varied, said
from ledgerd.runner.vary.locate import locate
from ledgerd.runner.vary.noise import NoiseSearch
from ledgerd.runner.vary.pins import PINS
from ledgerd.runner.vary.provoke import provoke
from ledgerd.runner.vary.setting import unlisted


def search(
    bench: Bench, asked: Asked, controls: Sequence[Run], repeats: bool, likely: Sequence[str]
) -> Varied:
    """`likely` has the factors that the differing values suggest."""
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
            provoke(bench, asked.factors, controls[0])
            return
    except Noisy:
        _start_again(bench)
        failure = bench.found.controls[-1].run.cause
        _probe(bench, asked, None, failure)
    rest = [factor for factor in asked.factors if factor not in PINS]
    cured = NoiseSearch(bench, [f for f in asked.factors if f in PINS], failure, likely).run()
    if cured and "aslr" not in bench.found.cured_by:
        provoke(bench, rest, *cured)
    bench.give_up(rest, "the control does not repeat")


def _start_again(bench: Bench) -> None:
    old, bench.pins = bench.found, {}
    bench.found = Varied(controls=old.controls, runs=old.runs, cost=old.cost)


def _probe(bench: Bench, asked: Asked, control: Run | None, failure: str | None) -> None:
    """Learns what the program reads, and whether the tracer by itself changes the outcome."""
    bench.setting = setting = structs.replace(bench.setting, observed=None, blind={})
    bench.progress.step("watching what it reads")
    watched, blind = dict.fromkeys(f for f in asked.factors if f != "aslr"), dict[str, str]()
    # A program that asks the time in a tight loop is too slow if each read stops it.
    for left_out in ("", "clock")[: 1 + ("clock" in watched)]:
        watched.pop(left_out, None)
        probe = unlisted("probe", steering=setting.steering(watched), timeout=2 * setting.patience)
        began = time.monotonic()
        run = (result := bench.apart(probe)).run
        seconds = time.monotonic() - began
        if control and said(run) != control.outcome and why_ended(run) not in _NO_ANSWER:
            bench.require_steady(control)
            if said(run := (result := bench.apart(probe)).run) == control.outcome:
                bench.found.unsteady.append("")
        if run.outcome == control.outcome if control else (run.outcome or run.cause == failure):
            changes = {"observed": result.observed, "seconds": max(seconds, setting.seconds)}
            bench.setting = structs.replace(bench.setting, blind=blind, **changes)
            break
        why = run.cause if why_ended(run) is Why.UNTRACED else None
        why = why or f"the tracer changes the run by itself: {run.cause or 'it differs'}"
        blind = {"clock": why}
    else:
        bench.setting = structs.replace(bench.setting, blind=dict.fromkeys(FACTORS, why))
    if blind:
        what = "a factor" if bench.setting.observed is None else "the clock"
        bench.found.warnings.append(
            f"a program that escapes {what} may go unseen: {blind['clock']}"
        )


_NO_ANSWER = (Why.TIMEOUT, Why.UNTRACED)
