"""What instruments showed, and what a count of runs excludes."""

from collections.abc import Iterator, Mapping

from ledgerd.base.text import count, listed, short
from ledgerd.queries import instruments
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.instruments import Reading
from ledgerd.records.messages import Why, why_ended
from ledgerd.render.result import Json
from ledgerd.rules.dissent import Verdict
from ledgerd.rules.state import Dossier
from ledgerd.runner.vary import FACTORS, FORWARDS

Said = Mapping[str, Verdict]

READINGS = {
    Reading.UNREADABLE: "unreadable: its controls have not been shown to agree",
    Reading.AGREES: "it agrees with its controls, and is counted apart from them",
    Reading.NOT_NEUTRAL: "it differs from its controls: the instrument is not neutral here",
    Reading.DISSENTS: "it differs from its controls, and must agree, so it is dissent",
}


class InstrumentJson(Json):
    name: str
    must_agree: bool
    neutral: bool
    agreeing: list[str]
    differing: list[str]


class VariationJson(Json):
    varied: list[str]
    sensitive_to: list[str]
    not_varied: list[str]


class StrengthJson(Json):
    processes: int
    misses_even_split: int | float
    rules_out: float | None


def tallies_json(dossier: Dossier, said: Said) -> list[InstrumentJson]:
    every = instruments.tallies(dossier, said)
    return [InstrumentJson.of(one, one.instrument, neutral=not one.differing) for one in every]


def variation(dossier: Dossier, said: Said) -> VariationJson:
    """What `check --vary` has recorded."""
    changed, unclear = _variations(dossier, said)
    shown = {factor: yes for factor, yes in changed.items() if yes or factor not in unclear}
    varied = [factor for factor in FACTORS if factor in shown]
    sensitive = [factor for factor in varied if shown[factor]]
    return VariationJson(varied, sensitive, [factor for factor in FACTORS if factor not in shown])


def _variations(dossier: Dossier, said: Said) -> tuple[dict[str, bool], dict[str, list[str]]]:
    """Whether each factor changed the outcome, and its runs that differed but not every time."""
    changed: dict[str, bool] = {}
    unclear: dict[str, list[str]] = {}
    every = instruments.tallies(dossier, said) if instruments.controls_agree(dossier, said) else []
    forwards = [tally for tally in every if tally.instrument.name == FORWARDS]
    moved = [key for tally in forwards for key in tally.agreeing + tally.differing]
    for used, agreeing, differing in every:
        if not (factor := used.varies):
            continue
        if factor == "file-order" and moved:
            usual, keys = {dossier.runs[key].outcome for key in moved}, agreeing + differing
            differing = [key for key in keys if dossier.runs[key].outcome not in usual]
            agreeing = [key for key in keys if key not in differing]
        answered = [k for k in differing if why_ended(dossier.runs[k]) is not Why.TIMEOUT]
        is_sensitive = len(answered) > 1 and not agreeing
        changed[factor] = changed.get(factor, False) or is_sensitive
        if differing and not is_sensitive:
            unclear.setdefault(factor, []).extend(answered)
    return changed, unclear


def remarks(dossier: Dossier, said: Said) -> Iterator[str]:
    if not instruments.controls_agree(dossier, said):
        return
    changed, unclear = _variations(dossier, said)
    if sensitive := [factor for factor in FACTORS if changed.get(factor)]:
        yield f"its outcome changes with {', '.join(sensitive)}"
    if stray := [short(key) for keys in unclear.values() for key in keys]:
        yield f"warning: under --vary, run {listed(stray, 3)} differed, and no factor explains that"
    for tally in instruments.tallies(dossier, said):
        if tally.differing and not tally.instrument.name.startswith(("vary:", "pin:")):
            runs = listed([short(key) for key in tally.differing], 3)
            if not dossier.runs[tally.differing[0]].trace:
                yield f"instrument {tally.instrument.name} is not neutral here: run {runs}"
            elif not tally.agreeing:
                verb = "is not" if len(tally.differing) > 1 else "may not be"
                yield f"the tracer {verb} neutral here: run {runs}"


def set_remarks(dossier: Dossier, said: Said) -> Iterator[str]:
    for tally in instruments.tallies(dossier, said):
        inside, outside = count(len(tally.agreeing), "run"), len(tally.differing)
        yield f"apart, under {tally.instrument.name}: {inside} inside the set, {outside} outside"


def strength_json(processes: int) -> StrengthJson:
    missed = round(min(1, instruments.missed(0.5, processes)), 9)
    return StrengthJson(processes, missed, instruments.ruled_out(processes))


def strength_of(status: RowStatus) -> str:
    text = strength(status.agreeing_processes)
    if excused := status.excused:
        return f"{text}, but that leaves out {count(len(excused), 'run')} set aside as dissent"
    return text


def strength(processes: int) -> str:
    runs = f"{count(processes, 'agreeing run')}, if independent,"
    if share := instruments.ruled_out(processes):
        return f"{runs} rule out a divergence of {share * 100:g}% or more, with 95% confidence"
    if processes < 2:
        return "too few of its runs still count to rule anything out"
    chance = "half the time" if processes == 2 else f"1 time in {2 ** (processes - 1)}"
    return f"{runs} miss an even split {chance}"
