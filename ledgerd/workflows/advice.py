"""What to do about dissent, as commands that can be pasted."""

from collections.abc import Mapping, Sequence

from ledgerd.records.text import short
from ledgerd.rules.standing import Verdict
from ledgerd.workflows.session import Session

_STEPS = {
    Verdict.DIFFERS: "cure the difference at its source, or mask it if it is not state "
    "(an admin can excuse a run with a known fault: `{set_aside}`)",
    Verdict.FAILED: "mend what failed; if that leaves the subject as it is, `{set_aside}`",
    Verdict.UNJUDGED: "run `{rejudge}` where the outputs are kept, or else `{set_aside}`",
}


def against_dissent(session: Session, words: Sequence[str], said: Mapping[str, Verdict]) -> str:
    """`words` are the procedure's name and its parameters."""
    return "; ".join(
        step.format(
            set_aside=session.command("set-aside", *runs, "--why", "the cause"),
            rejudge=session.command("rejudge", *words),
        )
        for verdict, step in _STEPS.items()
        if (runs := [short(key) for key in said if said[key] is verdict])
    )
