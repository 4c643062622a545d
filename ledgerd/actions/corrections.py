"""Set-asides and withdrawals, and the reasons that are signed with them."""

from collections.abc import Sequence
from typing import NamedTuple

from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.host import stamps
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup
from ledgerd.records import model
from ledgerd.records.model import MAX_REASON, WITHDRAWABLE, Entry, Run, SetAside, Withdrawal
from ledgerd.repo.writer import Batch


class Correction(NamedTuple):
    id: str
    target: str
    subject: str
    is_new: bool


def correct(
    ledger: LocalLedger, targets: Sequence[str], kinds: list[type[Entry]], why: str
) -> list[Correction]:
    """Set aside these runs or withdraw these claims, all or none. None is corrected twice."""
    require_reason(why)

    def build(batch: Batch) -> list[Correction]:
        found = dict(lookup.find(ledger.writer.state(), text, kinds) for text in targets)
        return [_add(batch, ledger.writer.name, *target, why) for target in found.items()]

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


def require_reason(why: str) -> None:
    """Raise Problem unless this can be signed as a record's reason."""
    if not why.strip() or len(why) > MAX_REASON or not model.is_unicode(why):
        raise Problem(f"--why needs a reason of 1 to {MAX_REASON} characters, in UTF-8")
    require_no_secret(why)


def require_no_secret(why: str) -> None:
    if name := secrets.first_in(why, secrets.of_caller()):
        cause = f"--why seems to hold a secret ({name}), and would be signed for good"
        raise Problem(f"{cause}. Put it in other words.")
