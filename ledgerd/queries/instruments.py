"""What instrumented runs, and a count of agreeing runs, may be taken to show."""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Instrument, Run
from ledgerd.rules import dissent, standing
from ledgerd.rules.dissent import Objections, Verdict
from ledgerd.rules.state import Dossier
from ledgerd.rules.toolchains import conflicts
from ledgerd.runner.plan import HERE
from ledgerd.runner.vary import FACTORS, FORWARDS

DATE_CHECK = "vary:clock:date"
"""Its one run is enough, since it is recorded only if it agrees, or moved the date in a product."""


def is_date_check(run: Run) -> bool:
    return bool(run.instrument and run.instrument.name == DATE_CHECK)


def is_own_run(run: Run) -> bool:
    """Whether it was made in the user's own folder, by `add` or `run --here`."""
    return bool(run.instrument and run.instrument.name == HERE.instrument.name)


class Reading(StrEnum):
    UNREADABLE = "unreadable"
    AGREES = "agrees"
    NOT_NEUTRAL = "not-neutral"
    DISSENTS = "dissents"


class Tally(NamedTuple):
    instrument: Instrument
    agreeing: list[str]
    differing: list[str]


def tallies(dossier: Dossier, said: Mapping[str, Verdict]) -> list[Tally]:
    """Return, for each instrument, its runs that count for or against a claim."""
    found: dict[tuple[str, bool], Tally] = {}
    for key, verdict in said.items():
        run, used = dossier.runs[key], dossier.runs[key].instrument
        if used and verdict is not Verdict.UNJUDGED and key not in dossier.aside:
            tally = found.setdefault((used.name, bool(run.trace)), Tally(used, [], []))
            if verdict is not Verdict.AGREES:
                tally.differing.append(key)
            elif dissent.is_trusted(dossier, key):
                tally.agreeing.append(key)
    return [tally for tally in found.values() if tally.agreeing or tally.differing]


def verdicts_here(said: Objections) -> dict[str, Verdict]:
    """Return the verdicts, less those that another toolchain may explain, and no instrument."""
    is_near = {*said.member_of, *said.against}.__contains__
    return {key: one for key, one in said.verdicts.items() if is_near(key) or not said.changed(key)}


def controls_agree(dossier: Dossier, said: Mapping[str, Verdict]) -> bool:
    """Return whether all do. Against controls that do not, every instrument seems to matter."""
    controls = (k for k in said if not (dossier.runs[k].instrument or k in dossier.aside))
    return all(said[key] is Verdict.AGREES for key in controls)


def reading(dossier: Dossier, key: str) -> Reading | None:
    """Return what an instrumented run shows, or None for a control or a void run."""
    run = dossier.runs[key]
    if not run.instrument or run.end == "void":
        return None
    said = _by_the_controls(dossier, run)
    if said is None:
        return Reading.UNREADABLE
    if said[key] is Verdict.AGREES:
        return Reading.AGREES
    agreeing = (k for k in said if said[k] is Verdict.AGREES)
    is_neutral = run.trace and dissent.tracer_is_neutral(dossier, agreeing)
    return Reading.DISSENTS if run.instrument.must_agree or is_neutral else Reading.NOT_NEUTRAL


def _by_the_controls(dossier: Dossier, run: Run) -> dict[str, Verdict] | None:
    """Return each run's verdict, or None unless the controls agree, or fit an outcome set."""
    route, masks = run.route, run.masks
    for key, record in dossier.live_sets.items():
        if (record.route, record.masks) == (route, masks):
            found = standing.Assessment(dossier, key, record)
            is_sound = found.standing is not standing.Standing.UNSUPPORTED
            if is_sound and controls_agree(dossier, verdicts_here(found)):
                return found.verdicts
    able = ((key, dossier.runs[key]) for key in standing.supporters(dossier, route, masks))
    controls = [key for key, one in able if not conflicts(one.toolchain, run.toolchain)]
    controls.sort(key=lambda key: bool(dossier.runs[key].instrument))
    if standing.strength(dossier, controls)[0] < dossier.state.policy.min_processes:
        return None
    said = Objections(
        dossier, masks, [standing.as_judged(dossier, controls[0], masks).outcome or ""]
    )
    return said.verdicts if controls_agree(dossier, verdicts_here(said)) else None


DOUBT = 0.05


def missed(share: float, runs: int) -> float:
    """Return the chance that all runs agree, although a second outcome has this share."""
    return (1 - share) ** runs + share**runs


def runs_to_rule_out(share: float) -> int:
    """Return how many agreeing runs exclude a second outcome with this share."""
    runs = max(2, math.floor(math.log(DOUBT) / math.log1p(-share)))
    while missed(share, runs) > DOUBT:
        runs += 1
    return runs


def ruled_out(runs: int) -> float | None:
    """Return the least share that is excluded with 95% confidence, rounded up to two digits."""
    if missed(0.5, runs) > DOUBT:
        return None
    low, high = 0.0, 0.5
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if missed(middle, runs) > DOUBT else (low, middle)
    scale: int = 10 ** (1 - math.floor(math.log10(high)))
    return math.ceil(high * scale) / scale


class Variation(NamedTuple):
    """What the runs of `check --vary` have recorded. Each list is of factors, but the last."""

    varied: list[str]
    sensitive_to: list[str]
    not_varied: list[str]
    unexplained: list[str]
    """The runs that differed under a factor, though not every time."""


def variation(dossier: Dossier, said: Mapping[str, Verdict]) -> Variation:
    """Return which factors were varied, and which changed the outcome that `said` is about."""
    changed: dict[str, bool] = {}
    unclear: dict[str, list[str]] = {}
    every = tallies(dossier, said) if controls_agree(dossier, said) else []
    forwards = [tally for tally in every if tally.instrument.name == FORWARDS]
    moved = [key for tally in forwards for key in tally.agreeing + tally.differing]
    for used, agreeing, differing in every:
        if not used.varies:
            continue
        if used.varies == "file-order" and moved:
            usual, keys = {dossier.runs[key].outcome for key in moved}, agreeing + differing
            differing = [key for key in keys if dossier.runs[key].outcome not in usual]
            agreeing = [key for key in keys if key not in differing]
        answered = [k for k in differing if why_ended(dossier.runs[k]) is not Why.TIMEOUT]
        is_sensitive = len(answered) > (used.name != DATE_CHECK) and not agreeing
        changed[used.varies] = changed.get(used.varies, False) or is_sensitive
        if differing and not is_sensitive:
            unclear.setdefault(used.varies, []).extend(answered)
    varied = [f for f in FACTORS if changed.get(f) or (f in changed and f not in unclear)]
    return Variation(
        varied,
        [factor for factor in varied if changed[factor]],
        [factor for factor in FACTORS if factor not in varied],
        [key for keys in unclear.values() for key in keys],
    )
