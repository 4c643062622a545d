"""What instruments showed, and what a count of runs excludes."""

from collections.abc import Iterator, Mapping
from typing import Any

from ledgerd import odds
from ledgerd.records.text import count, listed, short
from ledgerd.rules import instruments
from ledgerd.rules.instruments import Reading
from ledgerd.rules.standing import Verdict
from ledgerd.rules.state import Dossier
from ledgerd.vary import FACTORS

Said = Mapping[str, Verdict]

READINGS = {
    Reading.UNREADABLE: "unreadable: its controls have not been shown to agree",
    Reading.AGREES: "it agrees with its controls, and is counted apart from them",
    Reading.NOT_NEUTRAL: "it differs from its controls: the instrument is not neutral here",
    Reading.DISSENTS: "it differs from its controls, and must agree, so it is dissent",
}


def tallies_json(dossier: Dossier, said: Said) -> list[dict[str, Any]]:
    return [
        {
            "name": tally.instrument.name,
            "must_agree": tally.instrument.must_agree,
            "neutral": not tally.differing,
            "agreeing": tally.agreeing,
            "differing": tally.differing,
        }
        for tally in instruments.tallies(dossier, said)
    ]


def variation(dossier: Dossier, said: Said) -> dict[str, list[str]]:
    """What `check --vary` has recorded. A difference counts once it has been seen twice."""
    changed: dict[str, bool] = {}
    unclear = set()
    for tally in (
        instruments.tallies(dossier, said) if instruments.controls_agree(dossier, said) else ()
    ):
        causes = (dossier.runs[key].cause or "" for key in tally.differing)
        differing = sum(not cause.startswith("timed out") for cause in causes)
        if factor := tally.instrument.varies:
            changed[factor] = changed.get(factor, False) or (differing > 1 and not tally.agreeing)
            unclear |= {factor} if tally.differing else set()
    changed = {factor: yes for factor, yes in changed.items() if yes or factor not in unclear}
    return {
        "varied": [factor for factor in FACTORS if factor in changed],
        "sensitive_to": [factor for factor in FACTORS if changed.get(factor)],
        "not_varied": [factor for factor in FACTORS if factor not in changed],
    }


def remarks(dossier: Dossier, said: Said) -> Iterator[str]:
    if not instruments.controls_agree(dossier, said):
        return
    if sensitive := variation(dossier, said)["sensitive_to"]:
        yield f"its outcome changes with {', '.join(sensitive)}"
    for tally in instruments.tallies(dossier, said):
        if tally.differing and not tally.instrument.name.startswith(("vary:", "pin:")):
            runs = listed([short(key) for key in tally.differing], 3)
            yield f"instrument {tally.instrument.name} is not neutral here: run {runs}"


def set_remarks(dossier: Dossier, said: Said) -> Iterator[str]:
    for tally in instruments.tallies(dossier, said):
        inside, outside = count(len(tally.agreeing), "run"), len(tally.differing)
        yield f"apart, under {tally.instrument.name}: {inside} inside the set, {outside} outside"


def strength_json(processes: int) -> dict[str, Any]:
    return {
        "processes": processes,
        "misses_even_split": round(min(1, odds.missed(0.5, processes)), 9),
        "rules_out": odds.ruled_out(processes),
    }


def strength(processes: int) -> str:
    runs = f"{count(processes, 'agreeing run')}, if independent,"
    if share := odds.ruled_out(processes):
        return f"{runs} rule out a divergence of {share * 100:g}% or more, with 95% confidence"
    if processes < 2:
        return "too few of its runs still count to rule anything out"
    chance = "half the time" if processes == 2 else f"1 time in {2 ** (processes - 1)}"
    return f"{runs} miss an even split {chance}"
