"""Summaries and commit messages. Their wording is part of format 1: the rules recompute it."""

import re
from collections.abc import Sequence
from typing import TypeVar

from msgspec import structs

from ledgerd.records.ids import sha256
from ledgerd.records.model import (
    Entry,
    Filed,
    Judged,
    Record,
    Rejudgement,
    Row,
    Run,
    SetAside,
    Subject,
    kind_of,
)
from ledgerd.records.text import clip, count, short

E = TypeVar("E", bound=Entry)

POLICY_PREFIX = "policy: "
_PLAIN_VALUE = re.compile(r"[A-Za-z0-9_.+/-]{1,24}")


def summarised(record: E) -> E:
    return structs.replace(record, summary=summary_of(record))


def summary_of(record: Entry) -> str:
    if isinstance(record, Run):
        traced = f" under {clip(record.instrument.name, 40)}" if record.instrument else ""
        return f"run {claim_of(record)}{traced}: {_ending(record)}"
    if isinstance(record, Row):
        masks = count(len(record.mask_set.masks), "mask")
        counts = f"{count(record.processes, 'process')}, {masks}"
        return f"certified {claim_of(record)}: outcome {short(record.outcome)}, {counts}"
    name = clip(record.procedure, 60)
    if isinstance(record, Rejudgement):
        under = f"under masks {short(record.masks)}"
        return f"rejudged {name} run {short(record.run)} {under}: {_ending(record)}"
    why = clip(record.why, 80)
    if isinstance(record, SetAside):
        return f'set aside {name} run {short(record.run)}: "{why}"'
    return f'withdrew {name} {record.target_kind} {short(record.target)}: "{why}"'


def claim_of(record: Run | Row) -> str:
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
    if isinstance(record, Run | Row):
        trailers.append(("Route", record.route))
    if isinstance(record, Judged):
        trailers.append(("Masks", record.masks))
        if record.outcome:
            trailers.append(("Outcome", record.outcome))
    if isinstance(record, Row):
        trailers.append(("Processes", str(record.processes)))
        trailers += [("Evidence", run) for run in record.evidence]
    elif isinstance(record, Filed) and not isinstance(record, Run):
        target = record.run if isinstance(record, Rejudgement | SetAside) else record.target
        trailers.append(("Target", target))
    trailers += [("Contests", row) for row in contests]
    return f"{record.summary}\n\n" + "".join(f"{key}: {value}\n" for key, value in trailers)


def _ending(record: Run | Rejudgement) -> str:
    if record.outcome:
        return f"outcome {short(record.outcome)}"
    return f"{record.end} ({clip(record.cause or '', 80)})"
