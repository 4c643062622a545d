"""`verify`: replays the rules over a whole ledger, trusting no earlier verdict.

With `--deep` it also holds what was signed against the bytes that are kept.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.explain.outcome import Judgement
from ledgerd.formats.nodes import TIMED_OUT
from ledgerd.queries import claims, lookup
from ledgerd.records import ids
from ledgerd.records.model import Output, Rejudgement, Run
from ledgerd.render.lines import Line, green, tally_text
from ledgerd.render.result import RefusalInfo, Result, coloured_refusal, refusal_info
from ledgerd.repo import audit
from ledgerd.repo.git import Git
from ledgerd.repo.hub import OWN_REFS, Hub
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import Dossier
from ledgerd.store.kept import Kept, NotKept


class DeepInfo(Struct):
    recomputed: int = 0
    not_kept: int = 0
    timed_out: int = 0
    """Checked only in part, since how far a pattern gets in its time depends on the host."""


class VerifyResult(Result):
    commits: int
    """How many passed."""
    refusal: RefusalInfo | None
    root: str | None
    tip: str | None
    standings: dict[str, int]
    deep: DeepInfo | None


@options.value("--root COMMIT", "Require this first commit.")
@options.value("--extends COMMIT", "Require that main still holds this commit.")
@options.flag("--deep", "Also recompute outcomes from the bytes kept here.")
def command(root: str | None, extends: str | None, deep: bool) -> VerifyResult:
    """Replay every rule over the whole history, in any clone.

    Example: ledgerd verify --ledger audit-clone --root 1f0c2d9
    """
    ledger = options.ledger()
    git, study, checked = ledger.git, audit.SubjectWork(_standings), DeepInfo() if deep else None
    git.require_whole_history()
    first, tip, passed = None, None, 0

    def track(line: list[str]) -> Iterator[str]:
        nonlocal first, tip, passed
        first, tip = line[0], line[-1]
        _check_pins(git, line, Hub(git).root if root is None else root, extends)
        for commit in ledger.progress.track(line):
            yield commit
            passed += 1

    try:
        audit.check_no_replacements(git)
        state = audit.replay_all(git, track, study)
        if checked:
            with ledger.progress.working("recomputing outcomes from kept bytes"):
                for dossier in state.dossiers():
                    _check_kept(dossier, ledger.kept, checked)
    except Refusal as refusal:
        why, said = refusal_info(refusal), coloured_refusal(refusal)
        return VerifyResult(passed, why, first, tip, {}, checked, code=1, lines=said)

    tallies = {noun: Counter[str]() for noun in ("rows", "outcome sets", "findings")}
    for dossier in state.dossiers():
        for tally, standings in zip(tallies.values(), study.of(dossier), strict=True):
            tally.update(standings)
    others = [ref for ref in git.refs() if ref != MAIN and not ref.startswith(OWN_REFS)]
    if others and not git.work_tree:
        ledger.progress.note(f"only main is the ledger; these are not: {', '.join(others[:5])}")
    rows = dict(tallies.pop("rows"))
    lines: list[Line] = [
        green(f"verified: every rule holds in {count(passed, 'commit')}"),
        f"  root: {first}",
        f"  tip:  {tip}",
        f"  rows: {tally_text(rows) or 'none'}",
        *(f"  {noun}: {tally_text(tally)}" for noun, tally in tallies.items() if tally),
    ]
    if checked:
        made = count(checked.recomputed, "outcome")
        lines += [f"  deep: {made} recomputed; {checked.not_kept} not kept here, so unchecked"]
        slow = checked.timed_out
        if slow:
            lines += [f"  deep: {slow} checked only in part, since a pattern ran out of time"]
    return VerifyResult(passed, None, first, tip, rows, checked, lines=lines)


def _standings(dossier: Dossier) -> list[list[str]]:
    kinds = (claims.rows_of(dossier), claims.sets_of(dossier), claims.findings_of(dossier))
    return [[str(one.standing) for one in kind] for kind in kinds]


def _check_pins(git: Git, line: list[str], root: str | None, extends: str | None) -> None:
    if root is not None and not line[0].startswith(_pinned(git, "--root", root)):
        message = f"this ledger's first commit is {line[0]}, not {root}"
        advice = "this is another ledger: check where the clone came from"
        raise Refusal(Rule.HISTORY, message, advice)
    wanted = "" if extends is None else _pinned(git, "--extends", extends)
    if not any(commit.startswith(wanted) for commit in line):
        message = f"main is at {line[-1]}, and {extends} is not in its history"
        steps = "fetch, or compare with one that has it"
        raise Refusal(Rule.HISTORY, message, f"main was rewritten, or this copy is behind: {steps}")


def _pinned(git: Git, option: str, name: str) -> str:
    # Digits are never looked up as a name, or a tag could pose as the commit that was pinned.
    wanted = name.lower() if lookup.looks_like_id(name) else git.resolve(name)
    if not wanted or len(wanted) < 7:
        raise Problem(f"{option} {name!r}: give a commit, with at least 7 hex digits")
    return wanted


def _check_kept(dossier: Dossier, kept: Kept, checked: DeepInfo) -> None:
    """Recompute and count a subject's outcomes. Raise Refusal if the bytes do not give one."""
    records: dict[str, Run | Rejudgement] = {**dossier.runs, **dossier.rejudgements}
    meanings = {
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
            judged = _judge_again(run, record, kept)
        except NotKept:
            checked.not_kept += 1
            continue
        if not _bears_out(judged, record, meanings):
            signed, here = ({n: o.hidden for n, o in x.outputs.items()} for x in (record, judged))
            outcome = judged.cause or ids.outcome_id(judged.outputs)
            raise Refusal(
                Rule.FORMAT,
                f"record {key} has outcome {record.outcome} and hidden leaves {signed}, "
                f"but the kept bytes give {outcome} and {here}",
                f"{record.signer} signed what the bytes do not show: trust no row that rests on "
                f"it, and start from `ledgerd show {short(key)}`",
            )
        if any(map(_timed_out, (*judged.outputs.values(), *record.outputs.values()))):
            checked.timed_out += 1
        else:
            checked.recomputed += 1


def _judge_again(run: Run, record: Run | Rejudgement, kept: Kept) -> Judgement:
    # Only --deep needs the decoders.
    from ledgerd.formats.decoders import foreign
    from ledgerd.queries.contrast import recompute

    if not all(kept.has(out.raw) for out in run.outputs.values() if out.has_bytes):
        raise NotKept
    decoded = {name: out.decoded for name, out in record.outputs.items()}
    raw = {n: structs.replace(out, decoded=decoded.get(n)) for n, out in run.outputs.items()}
    # These words are signed in the record, and so are frozen with its decoder set.
    is_said_damaged = any("it is damaged " in out.decoder for out in record.outputs.values())
    with foreign.taking_failure_for_damage() if is_said_damaged else nullcontext():
        return recompute(run, raw, record.mask_set, kept, rereads=True)


def _bears_out(
    judged: Judgement, record: Run | Rejudgement, meanings: dict[tuple[str, str, str], str]
) -> bool:
    """Return whether the bytes show what was signed.

    `meanings` maps masks, an output's name and a signed digest to the digest that the bytes give.
    """
    if judged.outputs.keys() != record.outputs.keys():
        return False
    for name, signed in record.outputs.items():
        here = judged.outputs[name]
        if signed.type != here.type:
            fits = False
        elif _claimed(signed) == _claimed(here):
            fits = True
        elif _timed_out(signed) and signed.type == "file":  # It is then compared as bytes.
            fits = (signed.digest, signed.hidden) == (ids.raw_digest(here.raw, here.sidecars), 0)
        elif _timed_out(signed) and not _timed_out(here):
            # Which of its files were compared as bytes is not known. But equal digests must still
            # come from equal data, or a signer's note would pass any dissent off as agreement.
            meant = meanings.setdefault((record.masks, name, signed.digest), here.digest)
            fits = meant == here.digest
        else:
            fits = _timed_out(here)
        if not fits:
            return False
    return True


def _claimed(output: Output) -> tuple[object, ...]:
    return output.digest, output.hidden, output.absolute, output.relative


def _timed_out(output: Output) -> bool:
    return TIMED_OUT in output.decoder
