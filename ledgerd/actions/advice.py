"""What to do about a record that the rules refuse on top of the hub's tip."""

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import short
from ledgerd.ledger import LocalLedger
from ledgerd.records.model import Finding, OutcomeSet, Policy, Record, Row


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
