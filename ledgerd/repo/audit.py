"""Decides whether a repository's main may be believed.

The rules are replayed over all of it for `verify`, and over what is new for the other commands.
A main that has lost records breaks no rule, so it is also held against the tips that were seen.
"""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import listed
from ledgerd.host.home import NotedTip, VerifiedTip
from ledgerd.records.codec import Malformed
from ledgerd.records.ids import SIGNERS_FILE
from ledgerd.repo.git import SYNCED, Damaged, Git, git_command
from ledgerd.repo.hub import find_fork
from ledgerd.repo.index import IndexedState
from ledgerd.rules.admission import admit, allowed_signers
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import Dossier, Objects, State, back_from, changed_paths, commits_since
from ledgerd.system import cores, disk

Track = Callable[[list[str]], Iterable[str]]
"""Wraps the list of commits, to show progress."""

_SHORTEST, _LONGEST = 200, 2500
# Git reads a relative path from the caller's folder, so this one has to be absolute.
_SIGNERS_SETTING = "gpg.ssh.allowedSignersFile"


class RecordsLost(Refusal):
    """Main no longer holds all that it did at the commit `former`."""

    def __init__(self, git: Git, former: str, what: str) -> None:
        restore = git_command(git.path, "update-ref", MAIN, former)
        advice = f"restore it with `{restore}`" if git.work_tree else "`ledgerd mend` restores it"
        message = f"main was rewritten: it was once at {former}, and {what} is gone"
        super().__init__(Rule.HISTORY, message, advice)


class SubjectWork:
    """Work on each subject as it stands at the end, done while its records are still in memory."""

    def __init__(self, work: Callable[[Dossier], Any]) -> None:
        self.work = work
        self.found: dict[str, Any] = {}

    def of(self, dossier: Dossier) -> Any:
        """Return the result for a subject, which is worked out now if the replay did not."""
        return self.found[dossier.subject] if dossier.subject in self.found else self.work(dossier)

    def do_early(self, before: State | None, after: State, last: str) -> dict[str, Any]:
        """Return the results for the subjects that got their last record between two states."""
        objects, old = after.objects, before.tree if before else None
        try:
            end = State(objects, last)
            return {
                change.path[2]: self.work(end.dossier(change.path[2]))
                for change in changed_paths(objects, old, after.tree, depth=3)
                if change.path[0] == "subjects" and end.entry(change.path) == change.new
            }
        except (Refusal, Problem, Malformed, KeyError):
            return {}  # It reads the end of the line, which a later stretch may yet refuse.


def verified_state(git: Git, track: Track = iter) -> State:
    """Return the tip of main, once every commit that this copy has not yet checked has passed.

    Raise Refusal if one breaks a rule, or if records were lost.
    """
    git.require_whole_history()
    checked, noted = VerifiedTip(git.path).in_ledger(), noted_tips(git)
    known = checked.tip if checked and checked.mark == git.place else None
    # Read last, so that a writer at work cannot make a note the newer of the two.
    tip = git.tip()
    state = IndexedState(git, tip)
    if known != tip:
        line = commits_since(git.objects, known, tip) if known else None
        if not line:
            return IndexedState(git, replay_all(git, track).commit)
        replay_line(git.objects, known, line, track, partial(_advise, git))
    _check_noted(git, state, noted)
    remember(git, tip, is_new=known != tip)
    return state


def replay_all(git: Git, track: Track = iter, work: SubjectWork | None = None) -> State:
    """Return the tip of main as `verified_state` does, but trusting no earlier verdict."""
    noted = noted_tips(git)
    line = line_of(git, git.tip())
    try:
        state = replay_line(git.objects, None, line, track, partial(_advise, git), work=work)
        _check_noted(git, state, noted)
        check_reflog(git, state, line)
    except (Refusal, Damaged):
        # Its mark is spoilt, or other commands would go on believing it.
        checked = VerifiedTip(git.path).in_ledger()
        if checked:
            VerifiedTip(git.path).note_in_ledger(NotedTip(checked.tip, "-"))
        raise
    remember(git, state.commit)
    return state


def _advise(git: Git, last_good: str | None) -> str:
    if not last_good:
        return "check that this repository is the ledger that you mean"
    move = git_command(git.path, "update-ref", MAIN, last_good)
    mend = f"move main back with `{move}`, then commit the good records after it again"
    return f"trust nothing from this commit on. To mend the ledger, {mend}"


def replay_line(
    objects: Objects,
    base: str | None,
    line: list[str],
    track: Track,
    advise: Callable[[str | None], str],
    *,
    work: SubjectWork | None = None,
) -> State:
    """Judge `line`, which follows `base`, and return the state after it.

    A Refusal has the advice that `advise` gives for the last good commit. A commit is judged by its
    parent alone, so stretches of a long line are judged at once, on all cores. One counts only once
    all before it have passed, and the first refusal is always raised by `admit` in this process.
    """
    parents = [base, *line]
    length = max(_SHORTEST, min(_LONGEST, len(line) // (8 * cores.available())))

    def state_before(place: int) -> State | None:
        parent = parents[place]
        return State(objects, parent) if parent else None

    def screen(start: int) -> tuple[int, dict[str, Any]]:
        """Return how many commits of the stretch passed, and the results of the work."""
        passed = 0
        first = state = state_before(start)
        try:
            for oid in line[start : start + length]:
                state = admit(objects, state, oid)
                passed += 1
        except Refusal:
            return passed, {}
        return passed, work.do_early(first, state, line[-1]) if work and state else {}

    with cores.spread(screen, range(0, len(line), length)) as stretches:
        for place, oid in enumerate(track(line)):
            if place % length == 0:
                passed, found = next(stretches)
                if work:
                    work.found |= found
            if place % length >= passed:
                try:
                    admit(objects, state_before(place), oid)
                except Refusal as refusal:
                    refusal.advice = advise(parents[place])
                    raise
    return State(objects, line[-1])


def line_of(git: Git, tip: str | None) -> list[str]:
    """Return every commit up to `tip`, oldest first."""
    return [oid for oid, _ in back_from(git.objects, tip)][::-1] if tip else []


def first_commit(objects: Objects, tip: str) -> str:
    return deque(back_from(objects, tip), 1)[0][0]


def check_no_replacements(git: Git) -> None:
    """Raise Refusal if stock Git would show another history than the one that is checked."""
    found = [ref for ref in git.refs() if ref.startswith("refs/replace/")]
    if found:
        message = f"replace refs make `git log` show commits that are not in main: {listed(found)}"
        delete = git_command(git.path, "update-ref", "-d", "REF")
        raise Refusal(Rule.HISTORY, message, f"delete each with `{delete}`")


def remember(git: Git, tip: str, is_new: bool = True) -> None:
    """Note that all up to `tip` has passed, and that main must go on holding it."""
    seen = VerifiedTip(git.path)
    if is_new:  # Or else only this account may not know of it.
        seen.note_in_ledger(NotedTip(tip, git.place))
    if not git.work_tree:
        seen.note_for_account(tip, partial(first_commit, git.objects, tip))


def noted_tips(git: Git) -> dict[str, str | None]:
    """Return the tips that main must hold, each with the first commit that it needs to apply."""
    if git.work_tree:  # A clone's main is its user's to reset.
        return {}
    seen = VerifiedTip(git.path)
    own, shared = seen.by_account(), seen.in_ledger()
    noted: dict[str, str | None] = {own.tip: own.mark} if own else {}
    if shared:
        noted[shared.tip] = None
    return noted


def _former_tips(git: Git) -> list[str]:
    """Return the tips in the reflog since the last `sync`, which accounted for those before."""
    recent = takewhile(lambda move: move.reason != SYNCED, git.moves())
    return [move.left for move in recent if move.left.strip("0")]


def _check_noted(git: Git, state: State, noted: dict[str, str | None]) -> None:
    """Raise RecordsLost unless main has the records of each tip, noted before main was read."""
    for former, root in noted.items():
        with suppress(Damaged):  # If the damage is in main, `line_of` raises it again.
            if former == state.commit or not find_fork(git.objects, state.commit, former).theirs:
                continue
        line = line_of(git, state.commit)
        if root not in (None, line[0]):
            VerifiedTip(git.path).forget_for_account()
        elif former not in line and not was_made_again(git, former):
            try:
                _check_nothing_lost(git, state, set(line), former)
            except Damaged:
                raise RecordsLost(git, former, "a part of that history") from None


def check_reflog(git: Git, state: State, line: list[str] | None = None) -> None:
    """Raise RecordsLost unless main has the records of each former tip in its reflog."""
    dropped, kept = set(_former_tips(git)), set()
    for oid in line or (oid for oid, _ in back_from(git.objects, state.commit)):
        kept.add(oid)
        dropped.discard(oid)
        if not dropped:
            break
    if not dropped:
        return
    # Both are read again, in case a writer or a `sync` came between.
    dropped -= set(line_of(git, git.resolve(git.shared_main)))
    for old in _former_tips(git):
        if old in dropped:
            with suppress(Problem):  # Pruned since, so there is nothing left to compare.
                _check_nothing_lost(git, state, kept, old)


def was_made_again(git: Git, former: str) -> bool:
    """Return whether a `sync` has since accounted for the records of that tip."""
    return any(m.left == former for m in dropwhile(lambda m: m.reason != SYNCED, git.moves()))


def _check_nothing_lost(git: Git, state: State, line: set[str], former: str) -> None:
    objects, parent = git.objects, None
    for oid in line_of(git, former):
        if oid in line:
            parent = State(objects, oid)
            continue
        before = parent.tree if parent else None
        try:
            parent = admit(objects, parent, oid)
        except Refusal:
            return  # Dropping a bad commit is how a ledger is mended.
        for change in changed_paths(objects, before, parent.tree):
            if state.entry(change.path) != change.new:
                lost = RecordsLost(git, former, "/".join(change.path))
                lost.commit = oid
                raise lost


def publish_signers(git: Git, state: State, final_path: Path) -> None:
    """Let stock `git log` check signatures in the bare ledger, with no options."""
    file, content = git.path / SIGNERS_FILE, allowed_signers(state.policy)
    if not file.exists() or file.read_bytes() != content:
        disk.write_atomically(file, content)
    git.configure(_SIGNERS_SETTING, str(final_path / SIGNERS_FILE))


def signers_path_is_stale(git: Git) -> bool:
    """Return whether Git is sent to the file of the place that this ledger came from."""
    own, named = git.path / SIGNERS_FILE, git.setting(_SIGNERS_SETTING)
    return bool(named and own.exists() and Path(named).resolve() != own.resolve())


def mend_signers_path(git: Git) -> None:
    """Send Git to this ledger's own file of signers, if it has been moved or copied."""
    with suppress(Problem):  # A copy that cannot be written to is still read.
        if signers_path_is_stale(git):
            git.configure(_SIGNERS_SETTING, str(git.path / SIGNERS_FILE))
