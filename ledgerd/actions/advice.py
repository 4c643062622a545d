"""What to do about dissent and refusals, as commands that can be pasted."""

from collections.abc import Sequence

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import short
from ledgerd.ledger import LocalLedger
from ledgerd.records.model import Finding, OutcomeSet, Policy, Record, Row
from ledgerd.rules.dissent import Objections, Verdict

_STEPS = {
    Verdict.DIFFERS: "cure the difference at its source, or mask it if it is not state "
    "(an admin can excuse a run with a known fault: `{set_aside}`)",
    Verdict.FAILED: "mend what failed; if that leaves the subject as it is, `{set_aside}`",
    Verdict.UNJUDGED: "run `{rejudge}` where the outputs are kept, or else `{set_aside}`",
}


def against_dissent(
    ledger: LocalLedger, words: Sequence[str], said: Objections, keys: list[str]
) -> str:
    """What to do about the runs with these IDs. `words` are the procedure's name and parameters."""
    return "; ".join(
        step.format(
            set_aside=ledger.command("set-aside", *runs, "--why", "the cause"),
            rejudge=ledger.command("rejudge", *words),
        )
        for verdict, step in _STEPS.items()
        if (runs := [short(key) for key in keys if said.verdicts[key] is verdict])
    )


def after_refusal_at_hub(ledger: LocalLedger, record: Record, refusal: Refusal) -> str:
    """The record passed here, so what has changed is the hub's doing."""
    if refusal.rule is Rule.SIGNATURE:
        return f"{record.signer} lost that right before this reached the hub; {refusal.advice}"
    if isinstance(record, Policy):
        return (
            "another policy change reached the hub first, and this one was NOT made. Look at "
            f"`{ledger.command('signer', 'list')}`, and make it again if it is still wanted"
        )
    if isinstance(record, Row) and refusal.rule is Rule.DISSENT and refusal.runs:
        show = ledger.command("show", short(refusal.runs[0]))
        return f"`{show}` shows that run, and certifying {record.procedure} again says what to do"
    if isinstance(record, Row):
        return f"certify {record.procedure} again: its runs are recorded, and still count"
    if isinstance(record, OutcomeSet):
        return f"run `ledgerd outcomes` on {record.procedure} again: its runs still count"
    if isinstance(record, Finding):
        return "a row that it cites did not land; `ledgerd compare --reuse` cites those that did"
    return "what it names has changed or is gone; make it again if it is still wanted"
