"""Replays the rules over a repository: all of it for `verify`, and what is new for the rest.

Judges a line of commits, on all cores if it is long.

A commit is judged by its parent alone, so stretches of the line can be judged at once. A stretch
counts only once all before it have passed, and the first refusal is always raised by `admit` here.

Notices records that main has lost. What is left is valid, so only a memory gives that away.

Lets stock `git log` check signatures in the bare ledger, with no options.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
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
from ledgerd.repo import hub
from ledgerd.repo.git import SYNCED, Damaged, Git, git_command
from ledgerd.repo.index import IndexedState
from ledgerd.rules import admission, history
from ledgerd.rules.admission import admit, allowed_signers
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import Dossier, Objects, State, back_from, changed_paths, commits_since
from ledgerd.system import cores, disk


class RecordsLost(Refusal):
    """Main no longer holds all that it did at the commit `former`."""

    def __init__(self, git: Git, former: str, what: str) -> None:
        restore = git_command(git.path, "update-ref", MAIN, former)
        advice = f"restore it with `{restore}`" if git.work_tree else "`ledgerd mend` restores it"
        message = f"main was rewritten: it was once at {former}, and {what} is gone"
        super().__init__(Rule.HISTORY, message, advice)
        self.former = former


def noted_tips(git: Git) -> dict[str, str | None]:
    """Each with the first commit that it needs to apply. A clone's main is its user's to reset."""
    if git.work_tree:
        return {}
    seen = VerifiedTip(git.path)
    own, shared = seen.by_account(), seen.in_ledger()
    return ({own.tip: own.mark} if own else {}) | ({shared.tip: None} if shared else {})


def former_tips(git: Git) -> list[str]:
    """From the reflog, newest first. What `sync` leaves out it has parked, or found at the hub."""
    recent = takewhile(lambda move: move.reason != SYNCED, git.moves())
    return [move.left for move in recent if move.left.strip("0")]


def check_noted(git: Git, state: State, noted: dict[str, str | None]) -> None:
    """`noted` was read before main was, so that a writer at work cannot make it the newer."""
    for former, root in noted.items():
        try:
            if (
                former == state.commit
                or not hub.find_fork(git.objects, state.commit, former).theirs
            ):
                continue
        except Damaged:
            pass  # If the damage is in main, the next line raises it again.
        line = commits_since(git.objects, None, state.commit) or []
        if root not in (None, line[0]):
            VerifiedTip(git.path).forget_for_account()
        elif former not in line and not was_made_again(git, former):
            try:
                _check_nothing_lost(git, state, set(line), former)
            except Damaged:
                raise RecordsLost(git, former, "a part of that history") from None


def check_reflog(git: Git, state: State, line: list[str] | None = None) -> None:
    dropped, kept = set(former_tips(git)), set()
    for oid in line or (oid for oid, _ in back_from(git.objects, state.commit)):
        kept.add(oid)
        dropped.discard(oid)
        if not dropped:
            break
    if dropped:
        # Both are read again, in case a writer or a `sync` came between.
        tip = git.resolve(git.shared_main)
        dropped -= set((tip and commits_since(git.objects, None, tip)) or ())
        for old in filter(dropped.__contains__, former_tips(git)):
            with suppress(Problem):  # Pruned since, so there is nothing left to compare.
                _check_nothing_lost(git, state, kept, old)


def was_made_again(git: Git, former: str) -> bool:
    """Whether a `sync` has since accounted for the records of that tip."""
    return any(m.left == former for m in dropwhile(lambda m: m.reason != SYNCED, git.moves()))


def _check_nothing_lost(git: Git, state: State, line: set[str], former: str) -> None:
    objects, parent = git.objects, None
    for oid in commits_since(objects, None, former) or []:
        if oid in line:
            parent = State(objects, oid)
            continue
        before = parent.tree if parent else None
        try:
            parent = admission.admit(objects, parent, oid)
        except Refusal:
            return  # Dropping a bad commit is how a ledger is mended.
        for change in changed_paths(objects, before, parent.tree):
            if state.entry(change.path) != change.new:
                lost = RecordsLost(git, former, "/".join(change.path))
                lost.commit = oid
                raise lost


Track = Callable[[list[str]], Iterable[str]]
"""Wraps the list of commits, to show progress."""

_SHORTEST, _LONGEST = 200, 2500


class SubjectWork:
    """Work on each subject as it stands at the end, done while its records are still in memory."""

    def __init__(self, work: Callable[[Dossier], Any]) -> None:
        self.work = work
        self.found: dict[str, Any] = {}

    def of(self, dossier: Dossier) -> Any:
        return self.found[key] if (key := dossier.subject) in self.found else self.work(dossier)


def replay_line(
    objects: Objects,
    base: str | None,
    line: list[str],
    track: Track,
    advise: Callable[[str | None], str],
    study: SubjectWork | None = None,
) -> State:
    """The state after `line`, which follows `base`. `advise` is given the last good commit."""
    parents = [base, *line]
    length = max(_SHORTEST, min(_LONGEST, len(line) // (8 * cores.available())))

    def state_before(place: int) -> State | None:
        return State(objects, parent) if (parent := parents[place]) else None

    def screen(start: int) -> tuple[int, dict[str, Any]]:
        """How many of the stretch passed, and what the study found."""
        passed, found = 0, {}
        with suppress(Refusal):
            first = state = state_before(start)
            for oid in line[start : start + length]:
                state = admit(objects, state, oid)
                passed += 1
            if study and state:
                # It reads the end of the line, which a later stretch may yet refuse.
                with suppress(Problem, Malformed, KeyError):
                    settled = _settled(first, state, State(objects, line[-1]))
                    found = {dossier.subject: study.work(dossier) for dossier in settled}
        return passed, found

    with cores.spread(screen, range(0, len(line), length)) as stretches:
        for place, oid in enumerate(track(line)):
            if place % length == 0:
                passed, found = next(stretches)
                if study:
                    study.found |= found
            if place % length >= passed:
                try:
                    admit(objects, state_before(place), oid)
                except Refusal as refusal:
                    refusal.advice = advise(parents[place])
                    raise
    return State(objects, line[-1])


def _settled(before: State | None, after: State, end: State) -> Iterator[Dossier]:
    """The subjects that got their last record between the two."""
    for change in changed_paths(end.objects, before.tree if before else None, after.tree, depth=3):
        if change.path[0] == "subjects" and end.entry(change.path) == change.new:
            yield end.dossier(change.path[2])


def verified_state(git: Git, track: Track = iter) -> State:
    """The tip of main, once every commit that this copy has not yet checked has passed."""
    git.require_whole_history()
    checked, noted = VerifiedTip(git.path).in_ledger(), noted_tips(git)
    known = checked.tip if checked and checked.mark == git.place else None
    # Read last, so that a writer at work cannot make a note the newer of the two.
    state = IndexedState(git, tip := git.tip())
    if known != tip:
        if known and (line := commits_since(git.objects, known, tip)):
            replay_line(git.objects, known, line, track, partial(_advise, git))
        else:
            return IndexedState(git, replay_all(git, track).commit)
    check_noted(git, state, noted)
    if known != tip:
        remember(git, tip)
    else:
        _remember_for_account(git, tip)
    return state


def remember(git: Git, tip: str) -> None:
    """That all up to `tip` has passed, and that main must go on holding it."""
    note_checked(git, tip)
    _remember_for_account(git, tip)


def note_checked(git: Git, tip: str) -> None:
    VerifiedTip(git.path).note_in_ledger(NotedTip(tip, git.place))


def _remember_for_account(git: Git, tip: str) -> None:
    if not git.work_tree:
        VerifiedTip(git.path).note_for_account(tip, partial(first_commit, git.objects, tip))


def line_of(git: Git, tip: str | None) -> list[str]:
    return (tip and commits_since(git.objects, None, tip)) or []


def replay_all(git: Git, track: Track = iter, study: SubjectWork | None = None) -> State:
    noted = noted_tips(git)
    line = line_of(git, git.tip())
    try:
        state = replay_line(git.objects, None, line, track, partial(_advise, git), study)
        check_noted(git, state, noted)
        check_reflog(git, state, line)
    except (Refusal, Damaged):
        if checked := VerifiedTip(
            git.path
        ).in_ledger():  # Or other commands would go on believing it.
            VerifiedTip(git.path).note_in_ledger(NotedTip(checked.tip, "-"))
        raise
    remember(git, state.commit)
    return state


def check_no_replacements(git: Git) -> None:
    if found := [ref for ref in git.refs() if ref.startswith("refs/replace/")]:
        message = f"replace refs make `git log` show commits that are not in main: {listed(found)}"
        raise Refusal(Rule.HISTORY, message, f"delete each with `{_update_ref(git)} -d REF`")


def _update_ref(git: Git) -> str:
    return git_command(git.path, "update-ref")


def _advise(git: Git, last_good: str | None) -> str:
    if not last_good:
        return "check that this repository is the ledger that you mean"
    move = f"`{_update_ref(git)} {history.MAIN} {last_good}`"
    mend = f"move main back with {move}, then commit the good records after it again"
    return f"trust nothing from this commit on. To mend the ledger, {mend}"


def first_commit(objects: Objects, tip: str) -> str:
    return deque(back_from(objects, tip), 1)[0][0]


# Git reads a relative path from the caller's folder, so this one has to be absolute.
_SIGNERS_SETTING = "gpg.ssh.allowedSignersFile"


def publish_signers(git: Git, state: State, final_path: Path) -> None:
    file, content = git.path / SIGNERS_FILE, allowed_signers(state.policy)
    if not file.exists() or file.read_bytes() != content:
        disk.write_atomically(file, content)
    git.configure(_SIGNERS_SETTING, str(final_path / SIGNERS_FILE))


def signers_path_is_stale(git: Git) -> bool:
    """Whether Git is sent to the file of the place that this ledger was moved or copied from."""
    own, named = git.path / SIGNERS_FILE, git.setting(_SIGNERS_SETTING)
    return bool(named and own.exists() and Path(named).resolve() != own.resolve())


def mend_signers_path(git: Git) -> None:
    with suppress(Problem):  # A copy that cannot be written to is still read.
        if signers_path_is_stale(git):
            git.configure(_SIGNERS_SETTING, str(git.path / SIGNERS_FILE))
