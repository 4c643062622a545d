"""Replays the rules over a whole ledger, trusting no earlier verdict.

MEND_ `verify --deep`: holds what was signed against the bytes that are kept.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

from msgspec import Struct, field, structs

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.explain.outcome import Judgement
from ledgerd.formats.decoders import foreign
from ledgerd.formats.nodes import TIMED_OUT
from ledgerd.ledger import LocalLedger
from ledgerd.queries import claims, lookup
from ledgerd.queries.contrast import recompute
from ledgerd.records import ids
from ledgerd.records.model import Output, Rejudgement, Run
from ledgerd.render.lines import Line, green, tally_text
from ledgerd.render.result import Json, RefusalJson, Reply, coloured_refusal, reply_of
from ledgerd.repo import audit
from ledgerd.repo.audit import SubjectWork
from ledgerd.repo.git import Git
from ledgerd.repo.hub import OWN_REFS, Hub
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import Dossier, State
from ledgerd.store.kept import Kept, NotKept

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


class Verified(Struct):
    root: str = ""
    tip: str = ""
    commits: int = 0
    """How many passed."""
    refusal: Refusal | None = None
    standings: dict[str, list[str]] = {}
    """Of the rows, of the outcome sets and of the findings."""
    deep: Recomputed = field(default_factory=Recomputed)


def verify(ledger: LocalLedger, root: str | None, extends: str | None, deep: bool) -> Verified:
    git, done = ledger.git, Verified()
    git.require_whole_history()
    root = Hub(git).root if root is None else root

    def track(line: list[str]) -> Iterator[str]:
        done.root, done.tip = line[0], line[-1]
        _check_pins(git, line, root, extends)
        for commit in ledger.progress.track(line):
            yield commit
            done.commits += 1

    try:
        audit.check_no_replacements(git)
        state = audit.replay_all(git, track, study := SubjectWork(_standings))
        if deep:
            with ledger.progress.working("recomputing outcomes from kept bytes"):
                done.deep = check_kept(state, ledger.kept)
    except Refusal as refusal:
        done.refusal = refusal
        return done
    parts: list[_Standings] = [study.of(dossier) for dossier in state.dossiers()]
    done.standings = {
        "rows": [standing for part in parts for standing in part.rows],
        "outcome sets": [standing for part in parts for standing in part.sets],
        "findings": [one[2] for one in sorted(one for part in parts for one in part.findings)],
    }
    refs = [] if git.work_tree else git.refs()
    if others := [ref for ref in refs if ref != MAIN and not ref.startswith(OWN_REFS)]:
        ledger.progress.note(f"only main is the ledger; these are not: {', '.join(others[:5])}")
    return done


class _Standings(NamedTuple):
    rows: list[str]
    sets: list[str]
    findings: list[tuple[str, str, str]]
    """Each after its time and its ID, which order them."""


def _standings(dossier: Dossier) -> _Standings:
    return _Standings(
        [str(row.standing) for row in claims.rows_of(dossier)],
        [str(one.standing) for one in claims.sets_of(dossier)],
        [(one.record.at, one.id, str(one.standing)) for one in claims.findings_of(dossier)],
    )


def _check_pins(git: Git, line: list[str], root: str | None, extends: str | None) -> None:
    if root is not None and not _is_among(git, "--root", root, line[:1]):
        message = f"this ledger's first commit is {line[0]}, not {root}"
        advice = "this is another ledger: check where the clone came from"
        raise Refusal(Rule.HISTORY, message, advice)
    if extends is not None and not _is_among(git, "--extends", extends, line):
        message = f"main is at {line[-1]}, and {extends} is not in its history"
        steps = "fetch, or compare with one that has it"
        raise Refusal(Rule.HISTORY, message, f"main was rewritten, or this copy is behind: {steps}")


def _is_among(git: Git, option: str, name: str, commits: Iterable[str]) -> bool:
    # Digits are never looked up as a name, or a tag could pose as the commit that was pinned.
    wanted = name.lower() if lookup.looks_like_id(name) else git.resolve(name)
    if not wanted or len(wanted) < 7:
        raise Problem(f"{option} {name!r}: give a commit, with at least 7 hex digits")
    return any(commit.startswith(wanted) for commit in commits)


class DeepJson(Json):
    recomputed: int
    not_kept: int
    timed_out: int


class VerifyJson(Json):
    ok: bool
    commits: int
    refusal: RefusalJson | None
    root: str | None
    tip: str | None
    standings: dict[str, int]
    deep: DeepJson | None


@options.value("--root COMMIT", "Require this first commit.")
@options.value("--extends COMMIT", "Require that main still holds this commit.")
@options.flag("--deep", "Also recompute outcomes from the bytes kept here.")
def command(root: str | None, extends: str | None, deep: bool) -> Reply:
    """Replay every rule over the whole history, in any clone.

    Example: ledgerd verify --ledger audit-clone --root 1f0c2d9
    """
    done = verify(options.session(), root, extends, deep)
    tally = Counter(done.standings.pop("rows", []))
    ends = {"root": done.root or None, "tip": done.tip or None}
    depth = done.deep if deep else None
    data = VerifyJson.of(
        done,
        ok=not done.refusal,
        standings=tally,
        deep=depth,
        **ends,
    )
    if done.refusal:
        return reply_of(1, data, coloured_refusal(done.refusal))
    lines: list[Line] = [
        green(f"verified: every rule holds in {count(done.commits, 'commit')}"),
        f"  root: {done.root}",
        f"  tip:  {done.tip}",
        f"  rows: {tally_text(tally) or 'none'}",
    ]
    others = {noun: Counter(found) for noun, found in done.standings.items() if found}
    lines += [f"  {noun}: {tally_text(counts)}" for noun, counts in others.items()]
    if deep:
        recomputed = count(done.deep.recomputed, "outcome")
        lines += [
            f"  deep: {recomputed} recomputed; {done.deep.not_kept} not kept here, so unchecked"
        ]
        if slow := done.deep.timed_out:
            lines += [f"  deep: {slow} checked only in part, since a pattern ran out of time"]
    return reply_of(0, data, lines)
