"""Did this subject fail to repeat, where do its outcomes split, and did any near it fail to?"""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import product

from msgspec import Struct, structs

from ledgerd.queries import lookup
from ledgerd.queries.instruments import is_own_run
from ledgerd.records import ids
from ledgerd.records.model import MaskSet, Rejudgement, Row, Run, Subject
from ledgerd.rules import dissent, standing
from ledgerd.rules.dissent import Objections, Verdict
from ledgerd.rules.state import Dossier, State

UNREPEATED, FAILED, ONCE = "did-not-repeat", "failed", "not-repeated"


def objections(dossier: Dossier, has_masks: Callable[[MaskSet], bool]) -> Objections:
    """Return what a subject's runs say against its outcome. It repeats if none is `against`.

    That is the outcome of its row, or else the commonest. Runs are judged under the asker's masks
    if any has been, since masks are a fair cure, and otherwise under the latest.
    """
    ours = [row for row in dossier.live_rows.values() if has_masks(row.mask_set)]
    if ours:  # An older row, under a coarser decoder set, does not outvote the newest.
        rows = {key: row for key, row in dossier.live_rows.items() if row.masks == ours[-1].masks}
        holding = (row for key, row in rows.items() if standing.is_certified(dossier, key))
        row = next(holding, ours[-1])
        return Objections(dossier, row.masks, [row.outcome], row)
    counted = dissent.counted_runs(dossier)
    judged: list[Run | Rejudgement] = [run for run in counted.values() if run.outcome]
    judged += [one for one in dossier.rejudgements.values() if one.outcome and one.run in counted]
    if not judged:
        return Objections(dossier, "", [""])
    masks = next((one for one in judged if has_masks(one.mask_set)), judged[-1]).masks
    outcomes = [one.outcome or "" for one in judged if one.masks == masks]
    return Objections(dossier, masks, [Counter(outcomes).most_common(1)[0][0]])


def unrepeated(dossier: Dossier) -> str | None:
    """Return UNREPEATED or FAILED if the subject's runs did so under any masks, and else None."""
    counted, outcomes = dissent.counted_runs(dossier), defaultdict(set)
    if not any(run.outcome for run in counted.values()):
        return FAILED if counted else None
    rejudged = [one for one in dossier.rejudgements.values() if one.run in counted]
    judged: list[Run | Rejudgement] = [*counted.values(), *rejudged]
    for one in judged:
        outcomes[one.masks].add(one.outcome)
    # Under two toolchains, two outcomes are no sign that it does not repeat.
    is_split = any(
        Objections(dossier, masks, [outcome]).dissent
        for masks, seen in outcomes.items()
        for outcome in [*filter(None, seen)][:1]
    )
    if is_split or unjudged(dossier, list(counted)):
        return UNREPEATED
    return FAILED if {None} in outcomes.values() else None


def lone_run(dossier: Dossier) -> str | None:
    """Return the subject's only run with a result, as after `add --once`."""
    done = [key for key, run in dossier.runs.items() if run.outcome and key not in dossier.aside]
    run = dossier.runs[done[0]] if len(done) == 1 else None
    # A replay belongs on another run's record, and the tables of older ledgers stay as they were.
    is_listed = run and run.format > 2 and (run.trace or not run.instrument or is_own_run(run))
    return done[0] if run and is_listed and not run.stretch else None


def unjudged(dossier: Dossier, keys: list[str]) -> list[str]:
    """Return the runs with other bytes than the latest, which nobody has judged under its masks."""
    latest = next((dossier.runs[key] for key in reversed(keys) if dossier.runs[key].outcome), None)
    said = dissent.verdicts(dossier, latest.masks, latest.outcome or "") if latest else {}
    return [key for key in keys if said.get(key) is Verdict.UNJUDGED]


def unrepeated_twins(state: State, row: Row) -> list[str]:
    """Return the subjects with dissent that differ from the row's only in what they declare.

    That is `packages`, `reads` and `sandbox`, which must not be a way out of dissent.
    """

    def bare(subject: Subject) -> Subject:
        return structs.replace(subject, packages={}, reads=[], sandbox=False)

    own = row.definition
    near = {
        ids.subject_id(structs.replace(own, packages=packages, reads=reads, sandbox=sandbox))
        for packages, reads, sandbox in product((own.packages, {}), (own.reads, []), (True, False))
    }
    for subject, key in lookup.recent_subjects(state, row.procedure).items():
        run = state.dossier(subject).get(Run, key)
        if run and bare(run.definition) == bare(own):
            near.add(subject)
    others = sorted(near - {row.subject})
    said = (objections(state.dossier(one), row.mask_set.__eq__) for one in others)
    return [one.dossier.subject for one in said if one.dissent and one.member_of]


_MACHINE = ("node", "host", "cpu", "gpu", "kernel", "aslr", "executable", "scratch")


class Split(Struct, frozen=True):
    """No value of the factor is on both sides, and each that differs differs in one way."""

    factor: str
    agreeing: dict[str, int]
    """Each value, and how many runs had it."""
    differing: dict[str, int]


def splits(dossier: Dossier, masks: str, outcome: str) -> list[Split]:
    """Return each condition, such as the host, that parts the runs with an outcome from others."""
    said = dissent.verdicts(dossier, masks, outcome)
    judged = (key for key in said if said[key] is not Verdict.UNJUDGED and key not in dossier.aside)
    counted = {key: dossier.runs[key] for key in judged if not dossier.runs[key].instrument}
    factors = {key: _factors(run) for key, run in counted.items()}
    found = []
    for factor in dict.fromkeys(name for each in factors.values() for name in each):
        sides: tuple[Counter[str], Counter[str]] = (Counter(), Counter())
        outcomes = defaultdict(set)
        for key, run in counted.items():
            value, differs = factors[key].get(factor, ""), said[key] is not Verdict.AGREES
            sides[differs][value] += 1
            outcomes[value].add((run.outcome if run.masks == masks else "") if differs else outcome)
        if all(sides) and "" not in outcomes and all(len(seen) == 1 for seen in outcomes.values()):
            found.append(Split(factor, dict(sides[0]), dict(sides[1])))
    return found


def splits_of_subject(dossier: Dossier) -> list[Split]:
    """Return the splits against the latest row, or else against the commonest outcome."""
    if dossier.live_rows:
        row = list(dossier.live_rows.values())[-1]
        return splits(dossier, row.masks, row.outcome)
    runs = (run for key, run in dossier.runs.items() if key not in dossier.aside)
    seen = Counter((run.masks, run.outcome) for run in runs if run.outcome and not run.instrument)
    return splits(dossier, *seen.most_common(1)[0][0]) if seen else []


def _factors(run: Run) -> dict[str, str]:
    found, noted = {"signer": run.signer}, run.conditions
    found |= {name: str(noted[name]) for name in _MACHINE if name in noted}
    for table, noun in (("tools", "tool"), ("env", "env")):
        values = noted.get(table)
        if isinstance(values, dict):
            found |= {f"{noun} {name}": value or "(unset)" for name, value in values.items()}
    return found
