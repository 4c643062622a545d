"""`set-aside`, and what it shares with `withdraw`: a correction, and its signed reason."""

from collections.abc import Sequence

from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.host import stamps
from ledgerd.queries import lookup
from ledgerd.queries.claims import rows_of
from ledgerd.records import model
from ledgerd.records.model import MAX_REASON, WITHDRAWABLE, Entry, Run, SetAside, Withdrawal
from ledgerd.render import rows
from ledgerd.render.result import Result
from ledgerd.repo.writer import Batch


class CorrectionResult(Result):
    ids: list[str]
    rows: list[rows.RowInfo]


@options.words("runs", "RUN...", options.claims, required=True)
@options.why_option
def command(runs: tuple[str, ...], why: str) -> CorrectionResult:
    """Stop counting runs, for a signed reason that every row shows.

    A failed run needs the role certify, and a complete one the role admin.

    Example: ledgerd set-aside 3f9a1c --why "the disk was full"
    """
    return correct(runs, [Run], why, "set aside")


def correct(
    names: Sequence[str], kinds: list[type[Entry]], why: str, verb: str
) -> CorrectionResult:
    """Set aside these runs or withdraw these claims, all or none. None is corrected twice."""
    require_reason(why)
    writer = options.ledger().writer

    def build(batch: Batch) -> CorrectionResult:
        targets = dict(lookup.find(writer.state(), text, kinds) for text in names)
        ids, news = [], []
        for key, target in targets.items():
            dossier = batch.state.dossier(target.subject)
            old = (dossier.aside if isinstance(target, Run) else dossier.withdrawn).get(key)
            made = old or batch.add_record(_correction(writer.name, key, target, why))
            ids.append(made)
            news.append(f"{short(key)} {'was already' if old else 'is'} {verb}, by {short(made)}")
        subjects = dict.fromkeys(target.subject for target in targets.values())
        touched = [row for subject in subjects for row in rows_of(batch.state.dossier(subject))]
        lines = [*news, *rows.table_lines(touched)]
        return CorrectionResult(ids, rows.row_infos(touched), lines=lines)

    return writer.append(build)


def _correction(signer: str, key: str, target: Entry, why: str) -> SetAside | Withdrawal:
    heading = stamps.heading(signer, target.procedure, target.subject)
    if isinstance(target, Run):
        return SetAside(**heading, why=why, run=key)
    noun = next(name for name, kind in WITHDRAWABLE.items() if isinstance(target, kind))
    return Withdrawal(**heading, why=why, target=key, target_kind=noun)


def require_reason(why: str) -> None:
    """Raise Problem unless this can be signed as a record's reason."""
    if not why.strip() or len(why) > MAX_REASON or not model.is_unicode(why):
        raise Problem(f"--why needs a reason of 1 to {MAX_REASON} characters, in UTF-8")
    require_no_secret(why)


def require_no_secret(why: str) -> None:
    name = secrets.first_in(why, secrets.of_caller())
    if name:
        cause = f"--why seems to hold a secret ({name}), and would be signed for good"
        raise Problem(f"{cause}. Put it in other words.")
