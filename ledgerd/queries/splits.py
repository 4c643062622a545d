"""Whether the runs that differ are just those of one host, CPU or tool."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ledgerd.records.model import Run
from ledgerd.rules import dissent
from ledgerd.rules.state import Dossier

_MACHINE = ("node", "host", "cpu", "gpu", "kernel", "aslr", "executable", "scratch")


class Split(NamedTuple):
    """No value of the factor is on both sides, and each that differs differs in one way."""

    factor: str
    agreeing: dict[str, int]
    """Each value, and how many runs had it."""
    differing: dict[str, int]


def splits(dossier: Dossier, masks: str, outcome: str) -> list[Split]:
    said = dissent.verdicts(dossier, masks, outcome)
    judged = {key for key in said if said[key] is not dissent.Verdict.UNJUDGED}
    controls = {k: run for k, run in dossier.runs.items() if k in judged and not run.instrument}
    counted = {key: run for key, run in controls.items() if key not in dossier.aside}
    factors = {key: _factors(run) for key, run in counted.items()}
    found = []
    for factor in dict.fromkeys(name for each in factors.values() for name in each):
        sides: tuple[Counter[str], Counter[str]] = (Counter(), Counter())
        outcomes = defaultdict(set)
        for key, run in counted.items():
            value, differs = factors[key].get(factor, ""), said[key] is not dissent.Verdict.AGREES
            sides[differs][value] += 1
            outcomes[value].add((run.outcome if run.masks == masks else "") if differs else outcome)
        if all(sides) and "" not in outcomes and all(len(seen) == 1 for seen in outcomes.values()):
            found.append(Split(factor, dict(sides[0]), dict(sides[1])))
    return found


def of_subject(dossier: Dossier) -> list[Split]:
    """Against the latest row, however few runs agree with it, or else the commonest outcome."""
    if rows := sorted(dossier.live_rows.values(), key=lambda row: row.at):
        return splits(dossier, rows[-1].masks, rows[-1].outcome)
    runs = (run for key, run in dossier.runs.items() if key not in dossier.aside)
    seen = Counter((run.masks, run.outcome) for run in runs if run.outcome and not run.instrument)
    return next((splits(dossier, *pair) for pair, _ in seen.most_common(1)), [])


def _factors(run: Run) -> dict[str, str]:
    found, noted = {"signer": run.signer}, run.conditions
    found |= {name: value for name in _MACHINE if isinstance(value := noted.get(name), str)}
    for table, noun in (("tools", "tool"), ("env", "env")):
        if isinstance(values := noted.get(table), dict):
            found |= {f"{noun} {name}": value or "(unset)" for name, value in values.items()}
    return found
