"""Which stretches of a long run have been replayed, and how each went, from the records alone."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal

from msgspec import Struct

from ledgerd.base.text import count, listed, short
from ledgerd.queries.instruments import DOUBT
from ledgerd.records.model import Run, Stretch
from ledgerd.repo.git import Git
from ledgerd.repo.index import summaries
from ledgerd.rules.dissent import is_trusted
from ledgerd.rules.state import Dossier, State
from ledgerd.runner import freshness
from ledgerd.runner.run_record import why_unjudged


class Replayed(Struct, frozen=True):
    id: str
    stretch: Stretch
    verdict: Literal["agrees", "differs", "set aside"]
    leeway: str = ""


class ChainInfo(Struct):
    """How the stretches between one run's numbered files stand."""

    run: str
    chain: str
    stretches: int
    replayed: list[int]
    differing: dict[int, str]
    """Each stretch that has ever differed, with the first replay that showed it."""
    set_aside: list[int]
    leeway: list[str]
    """What some of those that agree were allowed."""

    def __str__(self) -> str:
        text = f"{len(self.replayed)} of {count(self.stretches, 'stretch')} replayed ({self.chain})"
        text += "".join(f", {one}" for one in self.leeway)
        if self.differing:
            named = [f"{number} (run {short(key)})" for number, key in self.differing.items()]
            text += f", and {len(named)} differed: {listed(named, 3)}"
        if self.set_aside:
            text += (
                f"; a replay that differed is set aside at {listed([*map(str, self.set_aside)])}"
            )
        return text


def doubt_about(run: Run) -> str | None:
    """Return why a replay says nothing of its stretch, if it does not."""
    stretch = run.stretch
    assert stretch
    if run.end == "void":
        return f"its run is void: {run.cause}"
    if why_unjudged(run):
        return f"its run is not judged: {why_unjudged(run)}"
    if not agrees(run):
        return None
    lapses = freshness.of_run(run, dict.fromkeys(stretch.trusts, ""))
    return f"{lapses[0].reason.message}. Next, {lapses[0].cure}" if lapses else None


def agrees(run: Run) -> bool:
    output = run.outputs.get(run.stretch.output) if run.stretch else None
    return bool(run.stretch and output and output.digest == run.stretch.digest)


def leeway(run: Run) -> str:
    masks = run.mask_set
    allowed = "within tolerance" if masks.tolerances else "under masks" if masks.masks else ""
    unseen = "" if run.trace and run.trace.complete else "without a complete trace"
    return " and ".join(filter(None, (allowed, unseen)))


def replays_in(dossier: Dossier) -> list[Replayed]:
    """Return those of a subject's runs that say something of a stretch."""
    found = []
    for key, run in dossier.runs.items():
        if not run.stretch or doubt_about(run):
            continue
        if not agrees(run):
            is_aside = key in dossier.aside
            found.append(Replayed(key, run.stretch, "set aside" if is_aside else "differs"))
        elif is_trusted(dossier, key):
            found.append(Replayed(key, run.stretch, "agrees", leeway(run)))
    return found


def all_replays(git: Git, state: State) -> Iterator[Replayed]:
    return chain(*summaries(git, state, "stretches", list[Replayed], replays_in).values())


def by_subject(replays: Iterable[Replayed]) -> dict[str, list[ChainInfo]]:
    """Return the chains of each subject whose runs have been replayed."""
    chains = defaultdict(list)
    for one in sorted(replays, key=lambda one: (one.stretch.number, one.id)):
        chains[one.stretch.subject, one.stretch.run, one.stretch.chain, one.stretch.of].append(one)
    found = defaultdict(list)
    for (subject, run, glob, total), every in sorted(chains.items()):
        replayed = {one.stretch.number for one in every if one.verdict != "set aside"}
        aside = {one.stretch.number for one in every if one.verdict == "set aside"}
        differing: dict[int, str] = {}
        for one in (one for one in every if one.verdict == "differs"):
            differing.setdefault(one.stretch.number, one.id)
        allowed = sorted({one.leeway for one in every} - {""})
        info = ChainInfo(run, glob, total, sorted(replayed), differing, sorted(aside), allowed)
        found[subject].append(info)
    return dict(found)


def ruled_out(sample: int, total: int) -> int:
    """Return the fewest differing stretches that a random sample would hardly have missed."""
    samples = math.comb(total, sample)
    unlikely = (
        bad for bad in range(total + 1) if math.comb(total - bad, sample) / samples <= DOUBT
    )
    return next(unlikely)
