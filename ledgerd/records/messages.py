"""The wording in a ledger: summaries, commit messages, and the first words of causes.

It is frozen, since the rules recompute it. Display text has helpers of its own, in `base.text`,
so that a nicer line breaks no signature.
"""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple, TypeVar

from msgspec import structs

from ledgerd.records import model
from ledgerd.records.ids import sha256
from ledgerd.records.model import Entry, Finding, Observation, OutcomeSet, Rejudgement, Row, Run

E = TypeVar("E", bound=Entry | Observation)

POLICY_PREFIX = "policy: "
SAME_BYTES = "the reference's own bytes"
"""In place of the decoder of an output that needed none."""
_CONTROL = re.compile(f"[{model.CONTROL}]")
_TRAILER = re.compile(r"^(\w+): (.*)$", re.MULTILINE)
_PLAIN_VALUE = re.compile(r"[A-Za-z0-9_.+/-]{1,24}")


class Why(StrEnum):
    """Why a run did not complete. A record holds only a sentence, which starts with these."""

    EXIT = "exit"
    KILLED = "killed by"
    TIMEOUT = "timed out"
    STOPPED = "stopped"
    INPUT = "input"
    OUTPUT = "output"
    AGAINST = "against"
    SHADOWED = "shadowed"
    UNLISTED = "unlisted"
    EXPORT = "the export"
    GUARDED = "it was kept"
    UNTRACED = "could not be traced"


def why_ended(run: Run) -> Why | None:
    """Return why a run did not complete, or None if it did, or for any other cause."""
    return next((why for why in Why if (run.cause or "").startswith(f"{why} ")), None)


def was_decoded(run: Run) -> bool:
    """Return False if the run's `mask_hits` leave out what the masks met in the reference."""
    return all(output.decoder != SAME_BYTES for output in run.outputs.values())


def summarised(record: E) -> E:
    """Return the record with the summary that its other fields give."""
    return structs.replace(record, summary=summary_of(record))


def summary_of(record: Entry | Observation) -> str:
    """Return the one line that a record must hold, which is also its commit's title."""
    if isinstance(record, Observation):
        return f"observed {_count(len(record.hashes), 'hash')} in {one_line(record.source, 80)}"
    if isinstance(record, Run):
        traced = f" under {one_line(record.instrument.name, 40)}" if record.instrument else ""
        return f"run {_claim_of(record)}{traced}: {_ending(record)}"
    if isinstance(record, Row):
        masks = _count(len(record.mask_set.masks), "mask")
        counts = f"{_count(record.processes, 'process')}, {masks}"
        how = " within tolerance" if record.mask_set.tolerances else ""
        return f"certified {_claim_of(record)}{how}: outcome {record.outcome[:12]}, {counts}"
    if isinstance(record, OutcomeSet):
        return f"not certified {_claim_of(record)}: {_seen(m.processes for m in record.members)}"
    name = one_line(record.procedure, 60)
    if isinstance(record, Finding):
        other = f"{one_line(record.other_procedure, 60)} row {record.other.row[:12]}"
        where = one_line(", ".join(record.differing or record.compared), 80)
        return f"{record.verdict} from {name} row {record.base[:12]} to {other}: {where}"
    if isinstance(record, Rejudgement):
        under = f"under masks {record.masks[:12]}"
        return f"rejudged {name} run {record.run[:12]} {under}: {_ending(record)}"
    why = one_line(record.why, 80)
    if isinstance(record, model.SetAside):
        return f'set aside {name} run {record.run[:12]}: "{why}"'
    return f'withdrew {name} {record.target_kind} {record.target[:12]}: "{why}"'


def _seen(counts: Iterable[int]) -> str:
    """'2 outcomes, seen 3 and 2 times'."""
    *rest, last = map(str, counts)
    times = f"{one_line(', '.join(rest), 60)} and {last}" if rest else last
    return f"{_count(len(rest) + 1, 'outcome')}, seen {times} times"


def _claim_of(record: Run | model.Claim) -> str:
    """'one-turn save=#1a2b3c4d via load'."""
    words = [one_line(record.procedure, 60), _params_of(record.definition)]
    return " ".join([*filter(None, words), "via", one_line(record.route, 40)])


def _params_of(subject: model.Subject) -> str:
    """Return 'name=value ...', with a digest for a file or a value that is no plain word."""
    files = {item.name: item.sha256 for item in subject.inputs}

    def show(value: str) -> str:
        if value not in files and _PLAIN_VALUE.fullmatch(value):
            return value
        return "#" + files.get(value, sha256(value.encode()))[:8]

    pairs = (
        f"{name}={','.join(map(show, model.as_list(value)))}"
        for name, value in sorted(subject.params.items())
    )
    return one_line(" ".join(pairs), 80)


class Effects(NamedTuple):
    """What a record changes for the claims of its subject."""

    contests: list[str]
    elsewhere: list[tuple[str, str]]
    """A run that differs under another toolchain, and the claim that it differs from."""


def message_of(record: model.Record, record_id: str, effects: Effects | None = None) -> str:
    """Return the commit message."""
    trailers = [("Kind", model.kind_of(record)), ("Record", record_id)]
    if isinstance(record, model.Filed):
        trailers += [("Subject", record.subject), ("Procedure", record.procedure)]
    if isinstance(record, Run | Row | OutcomeSet):
        trailers.append(("Route", record.route))
    if isinstance(record, model.Judged):
        trailers.append(("Masks", record.masks))
    if isinstance(record, Run | Row | Rejudgement) and record.outcome:
        trailers.append(("Outcome", record.outcome))
    if isinstance(record, Run) and record.source and record.source.commit:
        suffix = "" if record.source.clean else "-dirty"
        trailers.append(("Source", record.source.commit + suffix))
    trailers += _citations(record)
    if effects:
        trailers += [("Contests", claim) for claim in effects.contests]
        trailers += [("Elsewhere", f"{run} {claim}") for run, claim in effects.elsewhere]
    return f"{record.summary}\n\n" + "".join(f"{key}: {value}\n" for key, value in trailers)


def trailers_of(commit: bytes) -> dict[str, str]:
    """Return the trailers of a raw commit, or of its message. Of a repeated key, the last is kept.

    They are true only of a commit that has passed the rules.
    """
    last_paragraph = commit.rpartition(b"\n\n")[2]
    return dict(_TRAILER.findall(last_paragraph.decode(errors="replace")))


def _citations(record: model.Record) -> list[tuple[str, str]]:
    if isinstance(record, Row):
        return [("Processes", str(record.processes)), *(("Evidence", r) for r in record.evidence)]
    if isinstance(record, OutcomeSet):
        outcomes = [("Outcome", outcome) for outcome in record.cited]
        total = str(sum(member.processes for member in record.members))
        return [*outcomes, ("Processes", total), *(("Evidence", run) for run in record.evidence)]
    if isinstance(record, Finding):
        rows = [("Evidence", record.base), ("Evidence", record.other.row)]
        return [("Compared", record.other.subject), ("Verdict", record.verdict), *rows]
    if isinstance(record, Rejudgement | model.SetAside):
        return [("Target", record.run)]
    return [("Target", record.target)] if isinstance(record, model.Withdrawal) else []


def _ending(record: Run | Rejudgement) -> str:
    if record.outcome:
        return f"outcome {record.outcome[:12]}"
    return f"{record.end} ({one_line(record.cause or '', 80)})"


def _count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "h")) else "s")
    return f"{number} {noun if number == 1 else plural}"


def one_line(text: str, limit: int) -> str:
    """Return the text with its control characters escaped, cut to at most `limit` characters."""
    text = _CONTROL.sub(lambda m: f"\\u{ord(m[0]):04x}", text[: limit + 1].replace("\n", "\\n"))
    return text if len(text) <= limit else text[: limit - 3] + "..."
