"""The rules for rejudgements, set-asides and withdrawals."""

from ledgerd.base.errors import Refusal, Rule
from ledgerd.records.model import WITHDRAWABLE, Filed, Rejudgement, Run, SetAside, Withdrawal
from ledgerd.rules.dissent import raw_outputs
from ledgerd.rules.state import Dossier

Correction = Rejudgement | SetAside | Withdrawal


def check_correction(dossier: Dossier, _: str, record: Correction) -> None:
    """Raise Refusal unless its target is here, and no other record already says the same."""
    if isinstance(record, Withdrawal):
        kind = WITHDRAWABLE[record.target_kind]
        _check_target(record, record.target_kind, record.target, dossier.get(kind, record.target))
        _not_twice(dossier.withdrawn.get(record.target))
        return
    run = dossier.get(Run, record.run)
    _check_target(record, "run", record.run, run)
    assert run is not None
    if isinstance(record, Rejudgement):
        _check_rejudgement(dossier, record, run)
    elif run.end == "void":
        raise _unfounded(f"run {record.run} is void, so it already counts for nothing")
    else:
        _not_twice(dossier.aside.get(record.run))


def _check_target(record: Correction, noun: str, key: str, target: Filed | None) -> None:
    if target is None:
        raise _unfounded(f"{noun} {key} is not in the ledger under subject {record.subject}")
    if target.procedure != record.procedure:
        raise _unfounded(f"{noun} {key} is of {target.procedure!r}, not of {record.procedure!r}")


def _check_rejudgement(dossier: Dossier, record: Rejudgement, run: Run) -> None:
    if run.end != "complete":
        raise _unfounded(f"run {record.run} is {run.end}, and other masks cannot change that")
    if run.masks == record.masks:
        raise _unfounded(f"run {record.run} was already judged under masks {record.masks}")
    if record.end == "complete" and raw_outputs(record) != raw_outputs(run):
        raise _unfounded(f"the rejudged outputs are not the bytes that run {record.run} recorded")
    for key, old in dossier.rejudgements_of(record.run).items():
        same = (old.run, old.masks, old.outcome) == (record.run, record.masks, record.outcome)
        if same and not dossier.state.policy.revoked(old.signer):
            _not_twice(key)


def _unfounded(message: str) -> Refusal:
    return Refusal(Rule.EVIDENCE, message, "look the record up with `ledgerd show`")


def _not_twice(existing: str | None) -> None:
    if existing:
        message = f"record {existing} already says this"
        raise Refusal(Rule.DUPLICATE, message, "drop this commit; nothing more is needed")
