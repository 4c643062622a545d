"""Summaries and commit messages. Their wording is part of format 1: the rules recompute it."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import structs

from ledgerd.records.ids import sha256
from ledgerd.records.model import (
    Claim,
    Entry,
    Filed,
    Finding,
    Judged,
    Observation,
    OutcomeSet,
    Record,
    Rejudgement,
    Row,
    Run,
    SetAside,
    Subject,
    Withdrawal,
    kind_of,
)
from ledgerd.records.text import clip, count, short

E = TypeVar("E", bound=Entry | Observation)

POLICY_PREFIX = "policy: "
_PLAIN_VALUE = re.compile(r"[A-Za-z0-9_.+/-]{1,24}")


def summarised(record: E) -> E:
    return structs.replace(record, summary=summary_of(record))


def summary_of(record: Entry | Observation) -> str:
    if isinstance(record, Observation):
        return f"observed {count(len(record.hashes), 'hash')} in {clip(record.source, 80)}"
    if isinstance(record, Run):
        traced = f" under {clip(record.instrument.name, 40)}" if record.instrument else ""
        return f"run {claim_of(record)}{traced}: {_ending(record)}"
    if isinstance(record, Row):
        masks = count(len(record.mask_set.masks), "mask")
        counts = f"{count(record.processes, 'process')}, {masks}"
        return f"certified {claim_of(record)}: outcome {short(record.outcome)}, {counts}"
    if isinstance(record, OutcomeSet):
        return f"not certified {claim_of(record)}: {seen(m.processes for m in record.members)}"
    name = clip(record.procedure, 60)
    if isinstance(record, Finding):
        other = f"{clip(record.other_procedure, 60)} row {short(record.other.row)}"
        where = clip(", ".join(record.differing or record.compared), 80)
        return f"{record.verdict} from {name} row {short(record.base)} to {other}: {where}"
    if isinstance(record, Rejudgement):
        under = f"under masks {short(record.masks)}"
        return f"rejudged {name} run {short(record.run)} {under}: {_ending(record)}"
    why = clip(record.why, 80)
    if isinstance(record, SetAside):
        return f'set aside {name} run {short(record.run)}: "{why}"'
    return f'withdrew {name} {record.target_kind} {short(record.target)}: "{why}"'


def seen(counts: Iterable[int]) -> str:
    """'2 outcomes, seen 3 and 2 times'."""
    *rest, last = map(str, counts)
    times = f"{clip(', '.join(rest), 60)} and {last}" if rest else last
    return f"{count(len(rest) + 1, 'outcome')}, seen {times} times"


def claim_of(record: Run | Claim) -> str:
    """'one-turn save=#1a2b3c4d via load'."""
    words = [clip(record.procedure, 60), params_of(record.definition)]
    return " ".join([*filter(None, words), "via", clip(record.route, 40)])


def params_of(subject: Subject) -> str:
    """Files, and values that are not plain words, show as digests."""
    files = {item.name: item.sha256 for item in subject.inputs}

    def show(value: str) -> str:
        if value not in files and _PLAIN_VALUE.fullmatch(value):
            return value
        return "#" + files.get(value, sha256(value.encode()))[:8]

    pairs = (
        f"{name}={','.join(map(show, [value] if isinstance(value, str) else value))}"
        for name, value in sorted(subject.params.items())
    )
    return clip(" ".join(pairs), 80)


def message_of(record: Record, record_id: str, contests: Sequence[str]) -> str:
    trailers = [("Kind", kind_of(record)), ("Record", record_id)]
    if isinstance(record, Filed):
        trailers += [("Subject", record.subject), ("Procedure", record.procedure)]
    if isinstance(record, Run | Row | OutcomeSet):
        trailers.append(("Route", record.route))
    if isinstance(record, Judged):
        trailers.append(("Masks", record.masks))
    if isinstance(record, Run | Row | Rejudgement) and record.outcome:
        trailers.append(("Outcome", record.outcome))
    trailers += _citations(record)
    trailers += [("Contests", row) for row in contests]
    return f"{record.summary}\n\n" + "".join(f"{key}: {value}\n" for key, value in trailers)


def _citations(record: Record) -> list[tuple[str, str]]:
    if isinstance(record, Row):
        return [("Processes", str(record.processes)), *(("Evidence", r) for r in record.evidence)]
    if isinstance(record, OutcomeSet):
        outcomes = [("Outcome", member.outcome) for member in record.members]
        total = str(sum(member.processes for member in record.members))
        runs = [("Evidence", run) for member in record.members for run in member.evidence]
        return [*outcomes, ("Processes", total), *runs]
    if isinstance(record, Finding):
        rows = [("Evidence", record.base), ("Evidence", record.other.row)]
        return [("Compared", record.other.subject), ("Verdict", record.verdict), *rows]
    if isinstance(record, Rejudgement | SetAside):
        return [("Target", record.run)]
    return [("Target", record.target)] if isinstance(record, Withdrawal) else []


def _ending(record: Run | Rejudgement) -> str:
    if record.outcome:
        return f"outcome {short(record.outcome)}"
    return f"{record.end} ({clip(record.cause or '', 80)})"
