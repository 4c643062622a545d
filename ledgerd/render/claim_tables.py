"""Outcome sets and findings.

MEND_ The runs that wait for another signer.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ledgerd.base.text import clip, count, listed, short
from ledgerd.queries.claims import FindingStatus, SetStatus, revoked_keys
from ledgerd.queries.waiting import Waiting
from ledgerd.records.ids import plain
from ledgerd.records.model import Subject, as_list
from ledgerd.render import strength
from ledgerd.render.lines import Grid, Line, Styled, paragraph
from ledgerd.render.names import call_of, claim_of, outcomes_seen
from ledgerd.render.result import Json
from ledgerd.render.strength import InstrumentJson
from ledgerd.rules import findings
from ledgerd.rules.standing import Assessment, Standing

_COLOURS = {"certified": "green", "recorded": "cyan", "contested": "red", "withdrawn": "white"}


class ClaimJson(Json):
    """What a row and an outcome set have in common."""

    id: str
    procedure: str
    params: dict[str, str | list[str]]
    route: str
    standing: str
    subject: str
    masks: str
    dissent: list[str]
    unjudged: list[str]
    instruments: list[InstrumentJson]
    facts: dict[str, str | dict[str, str]]


class CountJson(Json):
    outcome: str
    count: int


class MemberJson(CountJson):
    evidence: list[str]


class SetJson(ClaimJson):
    members: list[MemberJson]
    one_state: bool | None
    relabellings: dict[str, dict[str, str]]
    why: str | None
    successor: str | None


class FindingJson(Json):
    id: str
    verdict: str
    standing: str
    base: str
    other: str
    changed: list[str]
    compared: list[str]
    differing: list[str]
    first: str | None
    leaves: list[dict[str, Any]]
    exact: bool


def coloured(found: str, text: str | None = None) -> Styled:
    return Styled(text or str(found), _COLOURS.get(found, "yellow"))


class Printed(NamedTuple):
    """A line of a table, and what is said of it below."""

    id: str
    standing: str
    cells: list[str]
    remarks: Sequence[str] = ()


def table(header: list[str], every: Sequence[Printed]) -> list[Line]:
    rows: list[list[str | Styled]] = [
        [short(one.id), coloured(one.standing), *one.cells] for one in every
    ]
    said = (f"{short(one.id)}: {remark}" for one in every for remark in one.remarks)
    return [Grid(rows, header), *said] if every else []


def seen(status: SetStatus) -> str:
    return outcomes_seen(status.counts.values())


def set_json(status: SetStatus) -> SetJson:
    record = status.record
    members = [MemberJson(key, status.counts[key], runs) for key, runs in record.cited.items()]
    tallies = strength.tallies_json(status.dossier, status.verdicts)
    return SetJson.of(status, record, record.definition, members=members, instruments=tallies)


def one_state(answer: bool | None, relabellings: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    if answer is False:
        yield "the members are not one state: no renaming of the IDs makes them equal"
    elif answer:
        from ledgerd.render.differences import renamings  # It imports every decoder.

        each = [listed(renamings(names)) for names in relabellings.values()]
        shown = [*each[:3], "..."] if len(each) > 3 else each
        yield f"the members are one state, modulo {'; '.join(shown)}"


def set_remarks(status: SetStatus) -> Iterator[str]:
    dossier, record = status.dossier, status.record
    if withdrawal := dossier.withdrawals.get(dossier.withdrawn.get(status.id, "")):
        yield f"withdrawn by {withdrawal.signer}: {withdrawal.why}"
        return
    if record.why:
        yield record.why
    yield from one_state(record.one_state, record.relabellings)
    if status.against:
        yield f"outside the set: {status.described(3)}"
    if status.standing is Standing.UNSUPPORTED:
        yield status.pin_fault or "runs that it cites were set aside, or a key was revoked"
    elif revoked := listed(revoked_keys(status)):
        yield f"the key of {revoked} is revoked, so what it signed here no longer counts"
    if successor := status.successor:
        yield f"set {short(successor)} has taken its place"
    for run in status.excused:
        aside = dossier.set_asides[dossier.aside[run]]
        yield f"run {short(run)} is set aside by {aside.signer}: {aside.why}"
    yield from strength.set_remarks(dossier, status.verdicts)


def printed_set(one: SetStatus) -> Printed:
    return Printed(one.id, one.standing, [claim_of(one.record), seen(one)], [*set_remarks(one)])


def set_table(sets: list[SetStatus]) -> list[Line]:
    return table_of_sets([*map(printed_set, sets)])


def table_of_sets(every: Sequence[Printed]) -> list[Line]:
    return paragraph(*table(["outcome set", "standing", "not certified", ""], every))


def finding_json(status: FindingStatus) -> FindingJson:
    record = status.record
    other, leaves = record.other.row, plain(record.leaves)
    return FindingJson.of(
        status,
        record,
        exact=not status.rows[0].mask_set.tolerances,
        other=other,
        changed=changes(*(row.definition for row in status.rows)),
        first=first_to_part(status),
        leaves=leaves,
    )


def first_to_part(status: FindingStatus) -> str | None:
    """In the order that the baseline declares its outputs."""
    base = status.dossier.runs[status.rows[0].evidence[0]]
    return next((name for name in base.outputs if name in status.record.differing), None)


def changes(a: Subject, b: Subject) -> list[str]:
    """All that the two sides did differently, so that a reader sees more than one was changed."""
    found = [f"{name}: {clip(was, 60)} → {clip(now, 60)}" for name, was, now in changed(a, b)]
    return found or ["the order of the inputs, or where the outputs come from"]


def changed(a: Subject, b: Subject) -> list[tuple[str, str, str]]:
    """Each setting's name, and its two values."""
    before, after = _settings(a), _settings(b)
    names = (name for name in before | after if before.get(name) != after.get(name))
    return [(name, before.get(name, "(none)"), after.get(name, "(none)")) for name in names]


def _settings(subject: Subject) -> dict[str, str]:
    found = {name: " ".join(as_list(value)) for name, value in subject.params.items()}
    found |= {f"input {item.name}": short(item.sha256) for item in subject.inputs}
    found |= {f"env {name}": value for name, value in subject.env.items()}
    found |= {f"`{name}`": value for name, value in subject.versions.items()}
    found |= {f"package {name}": version for name, version in subject.packages.items()}
    rest = {
        "command": " ".join(as_list(subject.run or subject.steps)),
        "stdin": subject.stdin,
        "pass_env": " ".join(subject.pass_env),
        "exit": str(subject.exit),
        "workdir": subject.workdir,
        "sandbox": "yes" * subject.sandbox,
        "reads": " ".join(subject.reads),
        "pinned_to": short(subject.pinned_to or ""),
    }
    return found | {name: value for name, value in rest.items() if value}


def finding_remarks(status: FindingStatus) -> Iterator[str]:
    dossier = status.dossier
    if withdrawal := dossier.withdrawals.get(dossier.withdrawn.get(status.id, "")):
        yield f"withdrawn by {withdrawal.signer}: {withdrawal.why}"
        return
    for there, key in findings.sides(dossier, status.record):
        if (found := Assessment(there, key, there.rows[key]).standing) is not Standing.CERTIFIED:
            yield f"its row {short(key)} is {found}"
    if dossier.state.policy.revoked(status.record.signer):
        yield f"the key of {status.record.signer} is revoked"
    if findings.has_lost_rejudgements(dossier, status.record):
        yield "a rejudgement that it cites is contradicted, or its key is revoked"


def printed_finding(one: FindingStatus) -> Printed:
    cells = [one.record.verdict, *map(claim_of, one.rows), first_to_part(one) or ""]
    return Printed(one.id, one.standing, cells, [*finding_remarks(one)])


def finding_table(every: list[FindingStatus]) -> list[Line]:
    return table_of_findings([*map(printed_finding, every)])


def table_of_findings(every: Sequence[Printed]) -> list[Line]:
    header = ["finding", "standing", "verdict", "from", "to", "first parts at"]
    return paragraph(*table(header, every))


_MOST = 20


class WaitingJson(Json):
    id: str
    subject: str
    procedure: str
    route: str
    masks: str
    outcome: str | None
    runs: list[str]
    signers: list[str]
    needs: int


def waiting_json(one: Waiting) -> WaitingJson:
    return WaitingJson.of(one, one.record)


def need_of(one: Waiting) -> str:
    return count(one.needs, "more signer") if one.needs else "only its row"


def need_text(one: Waiting) -> str:
    return f"needs {need_of(one)}" if one.needs else "has its signers, and is still to be made"


def printed(one: Waiting) -> Printed:
    return Printed(one.id, "waiting", [call_of(one.record), listed(one.signers), need_of(one)])


def waiting_table(every: Sequence[Printed]) -> Iterator[Line]:
    yield from table(["run", "standing", "procedure", "signed by", "needs"], every[-_MOST:])
    if len(every) > _MOST:
        yield f"and {len(every) - _MOST} earlier, which --json lists"
