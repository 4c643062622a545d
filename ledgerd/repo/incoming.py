"""Decides whether what a hub shows may be believed."""

import shlex

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import count
from ledgerd.repo.audit import Track, replay_line
from ledgerd.repo.git import Git, git_command
from ledgerd.repo.hub import Fork, Hub, HubAddress, find_fork
from ledgerd.rules.state import State


def _reset(hub: HubAddress, commit: str) -> str:
    return shlex.join(["git", "--git-dir=.", "update-ref", hub.ref, commit])


def replay(
    git: Git, hub: HubAddress, base: str | None, line: list[str], track: Track = iter
) -> State:
    """Judge the hub's commits after `base`, which this copy has verified."""

    def advise(last_good: str | None) -> str:
        if not last_good:
            return "check that this URL is a ledger's hub, or name its branch with --branch"
        install = ["ledgerd", "hooks", "install"]
        if hub.is_beside_project:
            install += ["--source", "--branch", hub.branch]
        return (
            "its hook was bypassed, or it has none. Nothing was taken from it. On the hub, run "
            f"`{_reset(hub, last_good)}` and `{shlex.join(install)}`; then sync each host"
        )

    try:
        return replay_line(git.objects, base, line, track, advise)
    except Refusal as refusal:
        refusal.message = f"the hub holds a commit that breaks the rules: {refusal.message}"
        raise


def believe(
    git: Git, hub: HubAddress, own: str, seen: str | None, accept: str | None, *, track: Track
) -> str | None:
    """Return the tip to build on: the hub's, or the remembered one if the hub has fallen behind.

    `own` is this copy's verified main, and `seen` what the hub shows. Raise Refusal if that breaks
    a rule, is another ledger, or was rewritten and `accept` names none of its new commits.
    """
    known = Hub(git).tip
    if seen in (None, known):
        return known
    fork = find_fork(git.objects, known or own, seen)
    if not fork.base:
        replay(git, hub, None, fork.theirs[:1])
        raise Refusal(
            Rule.HISTORY,
            f"the hub holds another ledger: its first commit is {fork.theirs[0]}, "
            f"and this one's is {fork.ours[0]}",
            "check the URL. To work on that ledger, `ledgerd clone` it in another folder",
        )
    if known and not fork.theirs:
        return known
    if fork.theirs:
        replay(git, hub, fork.base, fork.theirs, track)
    assert seen is not None
    if known and fork.ours:
        kept = Hub(git).keep(known), Hub(git).keep(seen)
        if not (accept and any(oid.startswith(accept) for oid in fork.theirs)):
            raise _diverged(git, hub, fork, kept)
    return seen


def _diverged(git: Git, hub: HubAddress, fork: Fork, kept: tuple[str, str]) -> Refusal:
    log = git_command(git.path, "log", "--left-right", "--oneline", "...".join(kept))
    return Refusal(
        Rule.HISTORY,
        f"the hub's history was rewritten: it was at {fork.ours[-1]}, and is now at "
        f"{fork.theirs[-1]}. They part after {fork.base}; the hub has lost "
        f"{count(len(fork.ours), 'commit')} and gained {len(fork.theirs)}",
        f"both heads are kept, and `{log}` shows them. To restore the old one, run "
        f"`{_reset(hub, str(fork.base))}` on the hub and sync again. To go on from the "
        f"new one, run `ledgerd sync --accept {fork.theirs[-1][:12]}`, which loses no record",
    )
