"""The `history` rule for a whole update of a ref, as a hook sees it.

`admit` judges one commit against its parent. Only here is it seen that a push drops commits.
"""

from ledgerd.base.errors import Refusal, Rule
from ledgerd.rules import admission
from ledgerd.rules.state import Objects, State, commits_since

MAIN = "refs/heads/main"


def check_root(first: str, root: str, advice: str) -> None:
    """Raise Refusal unless the first commit's ID starts with `root`."""
    if not first.startswith(root):
        raise Refusal(Rule.HISTORY, f"this ledger's first commit is {first}, not {root}", advice)


def check_update(
    objects: Objects, ref: str, old: str | None, new: str | None, root: str | None = None
) -> None:
    """Judge a push that moves `ref` from `old` to `new`, and every commit that it brings.

    None stands for a ref that does not exist. `root` is the first commit that an empty hub needs.
    Raise as `admit` does.
    """
    if ref != MAIN:
        message = f"a ledger has only {MAIN}, and this push changes {ref}"
        raise Refusal(Rule.HISTORY, message, "push main alone: `git push origin HEAD:main`")
    check_branch(objects, "main", old, new, root)


def check_branch(
    objects: Objects, name: str, old: str | None, new: str | None, root: str | None
) -> None:
    """Judge a push as `check_update` does, to the branch that is known to hold the ledger."""
    if new is None:
        advice = "a ledger is never deleted by a push"
        raise Refusal(Rule.HISTORY, f"this push deletes {name}", advice)
    line = commits_since(objects, old, new)
    if line is None:
        message = f"{name} is at {old}, and {new} does not extend it"
        steps = f"`ledgerd sync`, or `git fetch` and make your commits again on top of {name}"
        refusal = Refusal(Rule.HISTORY, message, f"history is never rewritten: {steps}")
        refusal.commit = new
        raise refusal
    if root and not old:
        check_root(line[0], root, "this hub was made for another ledger: check the URL")
    state = State(objects, old) if old else None
    for oid in line:
        state = admission.admit(objects, state, oid)
