"""`verify --deep`: holds what was signed against the bytes that are kept."""

from contextlib import nullcontext

from msgspec import Struct, structs

from ledgerd.base.errors import Refusal, Rule
from ledgerd.base.text import short
from ledgerd.explain.outcome import Judgement
from ledgerd.formats.decoders import foreign
from ledgerd.formats.node import TIMED_OUT
from ledgerd.records import ids
from ledgerd.records.model import Output, Rejudgement, Run
from ledgerd.rules.state import Dossier, State
from ledgerd.store.kept import Kept, NotKept
from ledgerd.workflows.rejudge import recompute

_Meanings = dict[tuple[str, str, str], str]
"""From a mask set, an output's name and a signed digest, to the digest that the bytes give."""


class Recomputed(Struct):
    recomputed: int = 0
    not_kept: int = 0
    timed_out: int = 0
    """Checked only in part, since how far a pattern gets in its time depends on the host."""


def check_kept(state: State, kept: Kept) -> Recomputed:
    done = Recomputed()
    for dossier in state.dossiers():
        _check_subject(done, dossier, kept)
    return done


def _check_subject(done: Recomputed, dossier: Dossier, kept: Kept) -> None:
    records: dict[str, Run | Rejudgement] = {**dossier.runs, **dossier.rejudgements}
    meanings: _Meanings = {
        (record.masks, name, out.digest): out.digest
        for record in records.values()
        for name, out in record.outputs.items()
        if not _timed_out(out)
    }
    for key, record in records.items():
        run = record if isinstance(record, Run) else dossier.runs[record.run]
        if run.end != "complete":
            continue
        try:
            judged = _judged(run, record, kept)
        except NotKept:
            done.not_kept += 1
            continue
        if not _shows(judged, record, meanings):
            raise _refusal(key, record, judged)
        if any(map(_timed_out, (*judged.outputs.values(), *record.outputs.values()))):
            done.timed_out += 1
        else:
            done.recomputed += 1


def _judged(run: Run, record: Run | Rejudgement, kept: Kept) -> Judgement:
    if not all(kept.has(out.raw) for out in run.outputs.values() if out.has_bytes):
        raise NotKept
    decoded = {name: out.decoded for name, out in record.outputs.items()}
    raw = {n: structs.replace(out, decoded=decoded.get(n)) for n, out in run.outputs.items()}
    is_said_damaged = any("it is damaged " in out.decoder for out in record.outputs.values())
    with foreign.taking_failure_for_damage() if is_said_damaged else nullcontext():
        return recompute(run, raw, record.mask_set, kept, rereads=True)


def _shows(judged: Judgement, record: Run | Rejudgement, meanings: _Meanings) -> bool:
    if judged.outputs.keys() != record.outputs.keys():
        return False
    for name, signed in record.outputs.items():
        here = judged.outputs[name]
        if signed.type != here.type:
            return False
        if _said(signed) == _said(here):
            continue
        if _timed_out(signed) and signed.type == "file":  # It is then compared as bytes.
            fits = (signed.digest, signed.hidden) == (ids.raw_digest(here.raw, here.sidecars), 0)
        elif _timed_out(here):
            fits = True
        elif _timed_out(signed):
            # Which of its files were compared as bytes is not known. But equal digests must still
            # come from equal data, or a signer's note would pass any dissent off as agreement.
            fits = (
                meanings.setdefault((record.masks, name, signed.digest), here.digest) == here.digest
            )
        else:
            fits = False
        if not fits:
            return False
    return True


def _said(output: Output) -> tuple[object, ...]:
    return output.digest, output.hidden, output.absolute, output.relative


def _timed_out(output: Output) -> bool:
    return TIMED_OUT in output.decoder


def _refusal(key: str, record: Run | Rejudgement, judged: Judgement) -> Refusal:
    signed, here = ({n: out.hidden for n, out in one.outputs.items()} for one in (record, judged))
    return Refusal(
        Rule.FORMAT,
        f"record {key} has outcome {record.outcome} and hidden leaves {signed}, "
        f"but the kept bytes give {judged.cause or ids.outcome_id(judged.outputs)} and {here}",
        f"{record.signer} signed what the bytes do not show: trust no row that rests on it, "
        f"and start from `ledgerd show {short(key)}`",
    )
