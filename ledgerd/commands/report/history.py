"""A procedure's outcomes over its commits, in the order of Git's ancestry."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, listed
from ledgerd.explain.groups import Group
from ledgerd.project import ancestry
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import kept_bytes
from ledgerd.queries.changes import Cases
from ledgerd.queries.claims import FindingStatus
from ledgerd.queries.contrast import explain, hold_against
from ledgerd.records.model import Run
from ledgerd.render import differences, toolchain
from ledgerd.render.runs import source_text
from ledgerd.rules import findings
from ledgerd.rules.state import State
from ledgerd.store.kept import Kept

_WIDTH = 30


class Step(NamedTuple):
    runs: list[Run]
    change: str
    finding: FindingStatus | None = None


class History(NamedTuple):
    steps: list[Step]
    is_by_ancestry: bool
    """Otherwise the project's repository is not here, and the order is that of the runs."""


class Historian:
    def __init__(
        self,
        state: State,
        repo: SourceRepo | None,
        kept: Kept | None,
        found: Iterable[FindingStatus],
    ) -> None:
        self._state, self._repo, self._kept, self._cases = state, repo, kept, Cases(state)
        self._findings = {tuple(row.subject for row in one.rows): one for one in found}

    def histories(self, controls: Sequence[Run]) -> list[History]:
        """Return one for each case that has several steps."""
        by_case = defaultdict(list)
        for run in sorted((run for run in controls if _commit(run)), key=lambda run: run.at):
            by_case[run.route, self._cases.of(run.definition, run.sources)].append(run)
        cases = [groups for runs in by_case.values() if len(groups := _grouped(runs)) > 1]
        commits = {_commit(group[0]) for groups in cases for group in groups}
        above = ancestry.nearest_among(self._repo, commits) if self._repo and commits else {}
        return [self._history(groups, above) for groups in cases]

    def _history(self, groups: list[list[Run]], above: Mapping[str, frozenset[str]]) -> History:
        is_known = all(_commit(group[0]) in above for group in groups)
        places = {commit: place for place, commit in enumerate(above)}
        if is_known:
            groups = sorted(groups, key=lambda group: places[_commit(group[0])])
        steps, settled, last = [], dict[str, Run](), None
        for group in groups:
            run = group[0]
            if len({one.outcome for one in group}) > 1 or not run.outcome:
                is_failed = not any(one.outcome for one in group)
                steps.append(Step(group, "failed" if is_failed else "its runs disagree"))
                continue
            if is_known:  # The line before may be of another branch.
                nearest = max(
                    _nearest(_commit(run), above, settled), key=places.__getitem__, default=""
                )
                last = settled.get(nearest)
            finding = self._findings.get((last.subject, run.subject)) if last else None
            steps.append(Step(group, self._change(last, run) if last else "", finding))
            last = settled[_commit(run)] = run
        return History(steps, is_known)

    def _change(self, before: Run, after: Run) -> str:
        # Under a tolerance, each subject has a reference of its own.
        if before.mask_set.tolerances and before.masks != after.masks:
            said = self._change_in_bytes(before, after)
        elif findings.judges_alike(before.mask_set, after.mask_set):
            names = findings.contrast(before, after)[1]
            names += sorted(before.outputs.keys() ^ after.outputs.keys())
            said = f"changed: {', '.join(names)}" if names else "the same"
        else:
            return "judged in another way, so not compared"
        changed = toolchain.change_text(before, after)
        return f"with {changed}, {said}" if changed else said

    def _change_in_bytes(self, before: Run, after: Run) -> str:
        kept = self._kept
        for run in (before, after):
            dossier = self._state.dossier(run.subject)
            kept = kept and kept_bytes.PublicKept(kept, kept_bytes.private_in(dossier, kept))
        with suppress(Problem):
            found = hold_against(before, [after], kept)
            lone = sorted(before.outputs.keys() ^ after.outputs.keys())
            if found.agrees and not lone:
                return "the same, within tolerance"
            if found.agrees is not None:
                groups = explain(before, [after], before.mask_set, kept) if kept else []
                shown = [_change_of(one) for one in groups if one.output in found.differing]
                return f"changed: {listed([*(shown or found.differing), *lone], 3)}"
        return "other bytes, which this report has not got, so not compared"


def _change_of(group: Group) -> str:
    values = " → ".join(differences.values(group, _WIDTH))
    return f"{group.output}{clip(group.path, 60)} {values}"


def _commit(run: Run) -> str:
    return (run.source and run.source.commit) or ""


def _grouped(runs: list[Run]) -> list[list[Run]]:
    """Return the runs of each commit, subject and mask set."""
    groups = defaultdict(list)
    for run in runs:
        groups[source_text(run.source), run.subject, run.masks].append(run)
    return [part for whole in groups.values() for part in _by_toolchain(whole)]


def _by_toolchain(runs: list[Run]) -> list[list[Run]]:
    """Return the runs by how they ended if their toolchains explain that, and else together."""
    endings = defaultdict(list)
    for run in runs:
        endings[run.outcome].append(run)
    return list(endings.values()) if toolchain.explains(endings.values()) else [runs]


def _nearest(
    commit: str, above: Mapping[str, frozenset[str]], settled: Mapping[str, Run]
) -> Iterator[str]:
    """Yield the commit itself if it is settled, or else the first such on each way up."""
    waiting, met = [commit], {commit}
    for one in waiting:
        if one in settled:
            yield one
        else:
            waiting += above[one] - met
            met |= above[one]
