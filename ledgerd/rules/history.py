"""The `history` rule for a whole update of a ref."""

from ledgerd.errors import Refusal, Rule
from ledgerd.records.codec import Malformed
from ledgerd.rules.admission import admit
from ledgerd.rules.state import Objects, State

MAIN = "refs/heads/main"


def commits_since(objects: Objects, old: str | None, new: str) -> list[str] | None:
    """The first-parent line after `old` up to `new`, oldest first. None if `old` is not on it."""
    line: list[str] = []
    at: str | None = new
    while at != old:
        if at is None:
            return None
        line.append(at)
        try:
            at = next(iter(objects.commit(at).parents), None)
        except Malformed:
            break  # `admit` refuses it, and names it.
    return line[::-1]


def check_update(objects: Objects, ref: str, old: str | None, new: str | None) -> None:
    """Judge a push of one ref, and every commit that it brings."""
    if ref != MAIN:
        message = f"a ledger has only {MAIN}, and this push changes {ref}"
        raise Refusal(Rule.HISTORY, message, "push main alone: `git push origin HEAD:main`")
    if new is None:
        raise Refusal(Rule.HISTORY, "this push deletes main", "a ledger is never deleted by a push")
    if (line := commits_since(objects, old, new)) is None:
        refusal = Refusal(
            Rule.HISTORY,
            f"main is at {old}, and {new} does not extend it",
            "history is never rewritten: `git fetch`, then make your commits again on top of main",
        )
        refusal.commit = new
        raise refusal
    state = State(objects, old) if old else None
    for oid in line:
        state = admit(objects, state, oid)
