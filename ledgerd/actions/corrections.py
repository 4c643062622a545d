"""Set-asides and withdrawals."""

from collections.abc import Sequence

from msgspec import Struct

from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup
from ledgerd.queries.claims import RowStatus, rows_of
from ledgerd.records.model import (
    MAX_REASON,
    WITHDRAWABLE,
    Entry,
    Run,
    SetAside,
    Withdrawal,
    is_unicode,
)
from ledgerd.repo.writer import Batch


class Correction(Struct, frozen=True):
    id: str
    target: str
    subject: str
    is_new: bool


def set_aside(ledger: LocalLedger, runs: Sequence[str], why: str) -> list[Correction]:
    """All of the runs or none. One that is already set aside keeps its record."""
    return _correct(ledger, runs, [Run], why)


def withdraw(ledger: LocalLedger, target: str, why: str) -> list[Correction]:
    return _correct(ledger, [target], list(WITHDRAWABLE.values()), why)


def rows_touched(ledger: LocalLedger, corrections: list[Correction]) -> list[RowStatus]:
    state = ledger.writer.state()
    subjects = dict.fromkeys(correction.subject for correction in corrections)
    return [row for subject in subjects for row in rows_of(state.dossier(subject))]


def require_reason(why: str) -> None:
    if not why.strip() or len(why) > MAX_REASON or not is_unicode(why):
        raise Problem(f"--why needs a reason of 1 to {MAX_REASON} characters, in UTF-8")
    require_no_secret(why)


def require_no_secret(why: str) -> None:
    if name := secrets.first_in(why, secrets.of_caller()):
        cause = f"--why seems to hold a secret ({name}), and would be signed for good"
        raise Problem(f"{cause}. Put it in other words.")


def _correct(
    ledger: LocalLedger, texts: Sequence[str], kinds: list[type[Entry]], why: str
) -> list[Correction]:
    require_reason(why)

    def build(batch: Batch) -> list[Correction]:
        targets = dict(lookup.find(ledger.writer.state(), text, kinds) for text in texts)
        return [_add(batch, ledger.writer.name, *target, why) for target in targets.items()]

    return ledger.writer.append(build)


def _add(batch: Batch, signer: str, key: str, target: Entry, why: str) -> Correction:
    dossier = batch.state.dossier(target.subject)
    if existing := (dossier.aside if isinstance(target, Run) else dossier.withdrawn).get(key):
        return Correction(existing, key, target.subject, is_new=False)
    heading = stamps.heading(signer, target.procedure, target.subject)
    if isinstance(target, Run):
        made = batch.add_record(SetAside(**heading, why=why, run=key))
    else:
        noun = next(name for name, kind in WITHDRAWABLE.items() if isinstance(target, kind))
        made = batch.add_record(Withdrawal(**heading, why=why, target=key, target_kind=noun))
    return Correction(made, key, target.subject, is_new=True)
