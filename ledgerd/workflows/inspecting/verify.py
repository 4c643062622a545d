"""Replays the rules over a whole ledger, trusting no earlier verdict."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.queries import claims, lookup
from ledgerd.repo import audit
from ledgerd.repo.audit import SubjectWork
from ledgerd.repo.git import Git
from ledgerd.repo.hub import OWN_REFS, Hub
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import Dossier
from ledgerd.workflows.inspecting import recomputing
from ledgerd.workflows.session import Session


class Verified(Struct):
    root: str = ""
    tip: str = ""
    commits: int = 0
    """How many passed."""
    refusal: Refusal | None = None
    standings: dict[str, list[str]] = {}
    """Of the rows, of the outcome sets and of the findings."""
    deep: recomputing.Recomputed = field(default_factory=recomputing.Recomputed)


def verify(session: Session, root: str | None, extends: str | None, deep: bool) -> Verified:
    git, done = session.git, Verified()
    git.require_whole_history()
    root = Hub(git).root if root is None else root

    def track(line: list[str]) -> Iterator[str]:
        done.root, done.tip = line[0], line[-1]
        _check_pins(git, line, root, extends)
        for commit in session.progress.track(line):
            yield commit
            done.commits += 1

    try:
        audit.check_no_replacements(git)
        state = audit.replay_all(git, track, study := SubjectWork(_standings))
        if deep:
            with session.progress.working("recomputing outcomes from kept bytes"):
                done.deep = recomputing.check_kept(state, session.kept)
    except Refusal as refusal:
        done.refusal = refusal
        return done
    parts: list[_Standings] = [study.of(dossier) for dossier in state.dossiers()]
    done.standings = {
        "rows": [standing for part in parts for standing in part.rows],
        "outcome sets": [standing for part in parts for standing in part.sets],
        "findings": [one[2] for one in sorted(one for part in parts for one in part.findings)],
    }
    refs = [] if git.work_tree else git.refs()
    if others := [ref for ref in refs if ref != MAIN and not ref.startswith(OWN_REFS)]:
        session.progress.note(f"only main is the ledger; these are not: {', '.join(others[:5])}")
    return done


class _Standings(NamedTuple):
    rows: list[str]
    sets: list[str]
    findings: list[tuple[str, str, str]]
    """Each after its time and its ID, which order them."""


def _standings(dossier: Dossier) -> _Standings:
    return _Standings(
        [str(row.standing) for row in claims.rows_of(dossier)],
        [str(one.standing) for one in claims.sets_of(dossier)],
        [(one.record.at, one.id, str(one.standing)) for one in claims.findings_of(dossier)],
    )


def _check_pins(git: Git, line: list[str], root: str | None, extends: str | None) -> None:
    if root is not None and not _is_among(git, "--root", root, line[:1]):
        message = f"this ledger's first commit is {line[0]}, not {root}"
        advice = "this is another ledger: check where the clone came from"
        raise Refusal(Rule.HISTORY, message, advice)
    if extends is not None and not _is_among(git, "--extends", extends, line):
        message = f"main is at {line[-1]}, and {extends} is not in its history"
        steps = "fetch, or compare with one that has it"
        raise Refusal(Rule.HISTORY, message, f"main was rewritten, or this copy is behind: {steps}")


def _is_among(git: Git, option: str, name: str, commits: Iterable[str]) -> bool:
    # Digits are never looked up as a name, or a tag could pose as the commit that was pinned.
    wanted = name.lower() if lookup.looks_like_id(name) else git.resolve(name)
    if not wanted or len(wanted) < 7:
        raise Problem(f"{option} {name!r}: give a commit, with at least 7 hex digits")
    return any(commit.startswith(wanted) for commit in commits)
