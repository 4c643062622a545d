"""What is listed beside rows: outcome sets, findings, and runs that wait for another signer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

from ledgerd.base.text import clip, count, listed, short
from ledgerd.queries import changes, instruments
from ledgerd.queries.claims import FindingStatus, SetStatus, Waiting, revoked_keys
from ledgerd.queries.instruments import verdicts_here
from ledgerd.records.ids import plain
from ledgerd.render.lines import Line, paragraph
from ledgerd.render.rows import (
    ClaimInfo,
    ClaimLine,
    claim_info,
    claim_table,
    revoked_dissent,
    toolchain_remarks,
    withdrawal_of,
)
from ledgerd.render.runs import call_of, claim_of
from ledgerd.render.toolchain import dissent_remarks
from ledgerd.rules import findings, requirements
from ledgerd.rules.standing import Assessment, Standing

_MOST_WAITING = 20


class CountInfo(Struct):
    outcome: str
    count: int


class MemberInfo(CountInfo):
    evidence: list[str]


class SetInfo(ClaimInfo):
    members: list[MemberInfo]
    one_state: bool | None
    relabellings: dict[str, dict[str, str]]
    why: str | None
    successor: str | None


def set_info(status: SetStatus) -> SetInfo:
    record = status.record
    return SetInfo(
        **structs.asdict(claim_info(status)),
        members=[MemberInfo(key, status.counts[key], runs) for key, runs in record.cited.items()],
        one_state=record.one_state,
        relabellings=record.relabellings,
        why=record.why,
        successor=status.successor,
    )


def outcomes_seen(counts: Iterable[int]) -> str:
    """Return a text such as '2 outcomes, seen 3 and 2 times'."""
    *rest, last = map(str, counts)
    times = f"{clip(', '.join(rest), 60)} and {last}" if rest else last
    return f"{count(len(rest) + 1, 'outcome')}, seen {times} times"


def members_seen(status: SetStatus) -> str:
    """Return how often each was seen. Where a revoked key leaves one at 0, name that key."""
    revoked = listed(revoked_keys(status))
    if revoked and not all(status.counts.values()):
        cited = outcomes_seen(map(len, status.record.cited.values()))
        return f"{cited}, counting the runs under the revoked key of {revoked}"
    return outcomes_seen(status.counts.values())


def renamings(names: Mapping[str, str]) -> list[str]:
    """Return each renaming of an ID as text, with a swap shown once."""
    shown: dict[str, str] = {}
    for old, new in sorted(names.items(), key=lambda pair: (len(pair[0]), pair)):
        if names.get(new) != old:
            shown[old] = f"{old}→{new}"
        elif new not in shown:
            shown[old] = f"{old}↔{new}"
    return list(shown.values())


def one_state(answer: bool | None, relabellings: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Yield whether a set's members are one state, or nothing if that was not asked."""
    if answer is False:
        yield "the members are not one state: no renaming of the IDs makes them equal"
    elif answer:
        each = [listed(renamings(names)) for names in relabellings.values()]
        shown = [*each[:3], "..."] if len(each) > 3 else each
        yield f"the members are one state, modulo {'; '.join(shown)}"


def set_remarks(status: SetStatus) -> Iterator[str]:
    """Yield whatever a reader must know before relying on the outcome set."""
    dossier, record = status.dossier, status.record
    withdrawal = withdrawal_of(dossier, status.id)
    if withdrawal:
        yield withdrawal
        return
    if record.why:
        yield record.why
    yield from one_state(record.one_state, record.relabellings)
    yield from dissent_remarks(status)
    if status.against:
        yield f"outside the set: {status.described(3)}"
    yield from revoked_dissent(status)
    yield from toolchain_remarks(status)
    revoked = listed(revoked_keys(status))
    if status.standing is Standing.UNSUPPORTED:
        fault = status.pin_fault or "runs that it cites were set aside"
        yield f"it rests on the revoked key of {revoked}" if revoked else fault
    elif revoked:
        yield f"the key of {revoked} is revoked, so what it signed here no longer counts"
    successor = status.successor
    if successor:
        yield f"set {short(successor)} has taken its place"
    for run in status.excused:
        aside = dossier.set_asides[dossier.aside[run]]
        yield f"run {short(run)} is set aside by {aside.signer}: {aside.why}"
    for tally in instruments.tallies(dossier, verdicts_here(status)):
        inside, outside = count(len(tally.agreeing), "run"), len(tally.differing)
        yield f"apart, under {tally.instrument.name}: {inside} inside the set, {outside} outside"


def set_line(one: SetStatus) -> ClaimLine:
    cells = [claim_of(one.record), members_seen(one)]
    return ClaimLine(one.id, one.standing, cells, list(set_remarks(one)))


def set_table(sets: list[SetStatus]) -> list[Line]:
    return table_of_sets([set_line(one) for one in sets])


def table_of_sets(every: Sequence[ClaimLine]) -> list[Line]:
    return paragraph(*claim_table(["outcome set", "standing", "not certified", ""], every))


class FindingInfo(Struct):
    id: str
    verdict: str
    standing: Standing
    base: str
    other: str
    changed: list[str]
    compared: list[str]
    differing: list[str]
    first: str | None
    leaves: list[dict[str, Any]]
    exact: bool


def finding_info(status: FindingStatus) -> FindingInfo:
    record, (base, other) = status.record, status.rows
    return FindingInfo(
        id=status.id,
        verdict=record.verdict,
        standing=status.standing,
        base=record.base,
        other=record.other.row,
        changed=changes.described(base.definition, other.definition),
        compared=record.compared,
        differing=record.differing,
        first=first_to_part(status),
        leaves=plain(record.leaves),
        exact=_is_exact(status),
    )


def _is_exact(status: FindingStatus) -> bool:
    """Return whether both rows are exact and, where it found no effect, made the same products."""
    sides = [
        [there.runs[run] for run in there.rows[key].evidence]
        for there, key in findings.sides(status.dossier, status.record)
    ]
    mask_set = status.rows[0].mask_set
    agreeing = set(status.record.compared) - set(status.record.differing)
    across = requirements.inexact_outputs([runs[0] for runs in sides], mask_set)
    return agreeing.isdisjoint(across) and all(
        requirements.is_exact(runs, mask_set) for runs in sides
    )


def first_to_part(status: FindingStatus) -> str | None:
    """Return the first output that differs, in the order that the baseline declares them."""
    base = status.dossier.runs[status.rows[0].evidence[0]]
    return next((name for name in base.outputs if name in status.record.differing), None)


def finding_remarks(status: FindingStatus) -> Iterator[str]:
    """Yield each reason why the finding does not hold."""
    dossier = status.dossier
    withdrawal = withdrawal_of(dossier, status.id)
    if withdrawal:
        yield withdrawal
        return
    for there, key in findings.sides(dossier, status.record):
        standing = Assessment(there, key, there.rows[key]).standing
        if standing is not Standing.CERTIFIED:
            yield f"its row {short(key)} is {standing}"
    if dossier.state.policy.revoked(status.record.signer):
        yield f"the key of {status.record.signer} is revoked"
    if findings.has_lost_rejudgements(dossier, status.record):
        yield "a rejudgement that it cites is contradicted, or its key is revoked"


def finding_line(one: FindingStatus) -> ClaimLine:
    cells = [one.record.verdict, *map(claim_of, one.rows), first_to_part(one) or ""]
    return ClaimLine(one.id, one.standing, cells, [*finding_remarks(one)])


def finding_table(every: list[FindingStatus]) -> list[Line]:
    return table_of_findings([*map(finding_line, every)])


def table_of_findings(every: Sequence[ClaimLine]) -> list[Line]:
    header = ["finding", "standing", "verdict", "from", "to", "first parts at"]
    return paragraph(*claim_table(header, every))


class WaitingInfo(Struct):
    id: str
    subject: str
    procedure: str
    route: str
    masks: str
    outcome: str | None
    runs: list[str]
    signers: list[str]
    needs: int


def waiting_info(one: Waiting) -> WaitingInfo:
    run = one.record
    return WaitingInfo(
        id=one.id,
        subject=run.subject,
        procedure=run.procedure,
        route=run.route,
        masks=run.masks,
        outcome=run.outcome,
        runs=one.runs,
        signers=one.signers,
        needs=one.needs,
    )


def need_text(one: Waiting) -> str:
    if one.needs:
        return f"needs {count(one.needs, 'more signer')}"
    return "has its signers, and is still to be made"


def waiting_line(one: Waiting) -> ClaimLine:
    needs = count(one.needs, "more signer") if one.needs else "only its row"
    return ClaimLine(one.id, "waiting", [call_of(one.record), listed(one.signers), needs])


def waiting_table(every: Sequence[ClaimLine]) -> Iterator[Line]:
    header = ["run", "standing", "procedure", "signed by", "needs"]
    yield from claim_table(header, every[-_MOST_WAITING:])
    if len(every) > _MOST_WAITING:
        yield f"and {len(every) - _MOST_WAITING} earlier, which --json lists"
