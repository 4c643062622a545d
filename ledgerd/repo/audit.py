"""Replays the rules over a repository: all of it for `verify`, and what is new for the rest."""

from functools import partial

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import listed
from ledgerd.host.seen import Noted, Seen
from ledgerd.repo import losses, stock_git
from ledgerd.repo.git import Damaged, Git
from ledgerd.repo.index import Indexed
from ledgerd.repo.replay import Study, Track, replay_line
from ledgerd.rules import ancestry, history
from ledgerd.rules.state import State


def verified_state(git: Git, track: Track = iter) -> State:
    """The tip of main, once every commit that this copy has not yet checked has passed."""
    git.require_whole_history()
    checked, noted = Seen(git.path).in_ledger(), losses.noted_tips(git)
    known = checked.tip if checked and checked.mark == git.place else None
    # Read last, so that a writer at work cannot make a note the newer of the two.
    state = Indexed(git, tip := git.tip())
    if known != tip:
        if known and (line := ancestry.commits_since(git.objects, known, tip)):
            replay_line(git.objects, known, line, track, partial(_advise, git))
        else:
            return Indexed(git, replay_all(git, track).commit)
    losses.check_noted(git, state, noted)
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
    Seen(git.path).note_in_ledger(Noted(tip, git.place))


def _remember_for_account(git: Git, tip: str) -> None:
    if not git.work_tree:
        Seen(git.path).note_for_account(tip, partial(ancestry.first_commit, git.objects, tip))


def line_of(git: Git, tip: str | None) -> list[str]:
    return (tip and ancestry.commits_since(git.objects, None, tip)) or []


def replay_all(git: Git, track: Track = iter, study: Study | None = None) -> State:
    noted = losses.noted_tips(git)
    line = line_of(git, git.tip())
    try:
        state = replay_line(git.objects, None, line, track, partial(_advise, git), study)
        losses.check_noted(git, state, noted)
        losses.check_reflog(git, state, line)
    except (Refusal, Damaged):
        if checked := Seen(git.path).in_ledger():  # Or other commands would go on believing it.
            Seen(git.path).note_in_ledger(Noted(checked.tip, "-"))
        raise
    remember(git, state.commit)
    return state


def check_no_replacements(git: Git) -> None:
    if found := [ref for ref in git.refs() if ref.startswith("refs/replace/")]:
        message = f"replace refs make `git log` show commits that are not in main: {listed(found)}"
        raise Refusal(Rule.HISTORY, message, f"delete each with `{_update_ref(git)} -d REF`")


def _update_ref(git: Git) -> str:
    return stock_git.command(git.path, "update-ref")


def _advise(git: Git, last_good: str | None) -> str:
    if not last_good:
        return "check that this repository is the ledger that you mean"
    move = f"`{_update_ref(git)} {history.MAIN} {last_good}`"
    mend = f"move main back with {move}, then commit the good records after it again"
    return f"trust nothing from this commit on. To mend the ledger, {mend}"
