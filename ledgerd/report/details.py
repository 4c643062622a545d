"""One record or subject in full, for `show`."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ledgerd.records import messages
from ledgerd.records.ids import plain
from ledgerd.records.model import (
    Judged,
    Output,
    Rejudgement,
    Row,
    Run,
    SetAside,
    Subject,
    Withdrawal,
    kind_of,
)
from ledgerd.records.text import clip, count, listed, short
from ledgerd.report import differences, masks, rows, runs, splits
from ledgerd.report.lines import Grid, Line
from ledgerd.rules.state import Dossier
from ledgerd.workflows.show import Shown
from ledgerd.workflows.status import RowStatus

Pairs = Iterator[tuple[str, str]]

_MOST_LISTED = 20


def shown_json(shown: Shown) -> dict[str, Any]:
    data = {
        "id": shown.id,
        "kind": kind_of(shown.record) if shown.record else "subject",
        "record": plain(shown.record),
        "groups": differences.groups_json(shown.groups),
        "splits": splits.splits_json(shown.splits),
        "unrepeated_subjects": list(shown.unrepeated),
        **rows.status_json(shown.status),
    }
    if isinstance(shown.record, Row):
        return rows.row_json(shown.status.rows[0]) | data
    if isinstance(shown.record, Run):
        return runs.run_json(shown.id, shown.record) | data
    return data | {"runs": [runs.run_json(*pair) for pair in shown.dossier.runs.items()]}


def shown_lines(shown: Shown) -> Iterator[Line]:
    record = shown.record
    if isinstance(record, Row):
        yield from _row_lines(shown, shown.status.rows[0])
        return
    if record is None:
        yield f"subject {shown.id}"
        first = next(iter(shown.dossier.runs.values()))
        yield _grid(_subject(first.definition, first.sources))
        yield from _run_table(shown.dossier, list(shown.dossier.runs), {})
    else:
        yield f"{kind_of(record)} {shown.id}"
        yield _grid(_record(shown, record))
    if (log := shown.stderr) and log.size:
        yield from runs.stderr_lines(log.read(max(0, log.size - 8192)), log.size)
    yield from _difference_lines(shown, "It differs from")
    if shown.status.rows:
        yield ""
        yield from rows.table_lines(shown.status.rows)


def _grid(pairs: Pairs) -> Grid:
    return Grid([[name, value] for name, value in pairs if value], indent=2)


def _many(name: str, values: list[str]) -> Pairs:
    for index, value in enumerate(values[:_MOST_LISTED]):
        yield "" if index else name, value
    if len(values) > _MOST_LISTED:
        yield "", f"and {len(values) - _MOST_LISTED} more, which --json lists"


def _record(shown: Shown, record: Run | Rejudgement | SetAside | Withdrawal) -> Pairs:
    yield "summary", record.summary
    yield "signed", f"by {record.signer}, at {record.at}"
    yield "subject", record.subject
    if isinstance(record, Run):
        yield from _run(shown.dossier, shown.id, record)
    elif isinstance(record, Rejudgement):
        yield "run", record.run
        yield from _outputs(record.outputs)
        yield from _masks(record, [])
    else:
        yield "target", record.run if isinstance(record, SetAside) else record.target
        yield "why", record.why
    if withdrawal := shown.dossier.withdrawn.get(shown.id):
        yield "withdrawn", f"{short(withdrawal)}: {shown.dossier.withdrawals[withdrawal].why}"


def _run(dossier: Dossier, key: str, run: Run) -> Pairs:
    yield "end", f"{run.end}: {run.cause or run.outcome}"
    if aside := dossier.aside.get(key):
        yield "set aside", f"{short(aside)}: {dossier.set_asides[aside].why}"
    facts = {"pid": run.process and run.process.pid, "exit": run.exit, "ended": run.ended}
    yield "process", ", ".join([run.grade, *(f"{k} {v}" for k, v in facts.items() if v)])
    yield from _subject(run.definition, run.sources)
    yield from _outputs(run.outputs or run.written)
    yield from _masks(run, [run] if run.outcome else [])
    for name, value in run.conditions.items():
        listing = [value] if isinstance(value, str) else [f"{k}: {v}" for k, v in value.items()]
        yield from _many(name, listing)


def _subject(subject: Subject, sources: Mapping[str, str]) -> Pairs:
    command = subject.run if isinstance(subject.run, str) else shlex.join(subject.run)
    yield "command", clip(command, 500)
    yield from _many("steps", [clip(step, 200) for step in subject.steps])
    yield from _many("params", [f"{k} = {clip(str(v), 200)}" for k, v in subject.params.items()])
    inputs = [
        f"{item.name}  {short(item.sha256)}  {count(item.size, 'byte')}"
        + (f"  from {sources[item.name]}" if item.name in sources else "")
        for item in subject.inputs
    ]
    yield from _many("inputs", inputs)
    yield "stdin", subject.stdin
    yield from _many("env", [f"{k}={clip(v, 200)}" for k, v in subject.env.items()])
    yield "pass_env", ", ".join(subject.pass_env)
    yield from _many("versions", [f"{k}: {clip(v, 200)}" for k, v in subject.versions.items()])
    yield "workdir", "" if subject.steps else subject.workdir


def _outputs(outputs: Mapping[str, Output]) -> Pairs:
    def describe(name: str, out: Output) -> str:
        text = f"{name}  {short(out.digest)}  {out.value or count(out.size, 'byte')}"
        hidden = f", {out.hidden} of {count(out.leaves, 'leaf')} hidden" if out.decoder else ""
        return f"{name}  absent" if out.type == "absent" else f"{text}  {out.decoder}{hidden}"

    return _many("outputs", [describe(name, out) for name, out in outputs.items()])


def _masks(record: Judged, met: Sequence[Run]) -> Pairs:
    listing = [masks.account_line(account) for account in masks.accounts(record, met)]
    # All of them: a reader must see what was hidden.
    yield from (("" if n else "masks", text) for n, text in enumerate(listing or ["none"]))
    mask_set = record.mask_set
    yield from _many(
        "against", [f"{k} is held against {v.input}" for k, v in mask_set.against.items()]
    )
    commands = {name: shlex.join(command.run) for name, command in mask_set.commands.items()}
    yield from _many("decode", [f"{k}: {v}" for k, v in (mask_set.decode | commands).items()])
    yield "fail_on", mask_set.fail_on


def _row_lines(shown: Shown, status: RowStatus) -> Iterator[Line]:
    row, first = status.row, status.evidence[0]

    def pairs() -> Pairs:
        yield "claim", messages.claim_of(row)
        yield "outcome", row.outcome
        yield "processes", rows.processes_of(status)
        yield "signed", f"by {row.signer}, at {row.at}"
        yield "subject", row.subject
        yield from _subject(row.definition, first.sources)
        yield from _outputs(first.outputs)
        yield from _masks(row, status.evidence)
        for name, value in row.facts.items():
            values = [value] if isinstance(value, str) else [f"{k} = {v}" for k, v in value.items()]
            source = f"read from {row.fact_sources[name]}" if name in row.fact_sources else "stated"
            yield from _many("fact", [f"{name}: {text} ({source})" for text in values])

    yield rows.standing_of(status, f"row {status.id}: {status.found.standing}")
    yield from (f"  {remark}" for remark in rows.remarks(status))
    yield _grid(pairs())
    roles = {key: str(verdict) for key, verdict in status.found.verdicts.items()}
    roles |= dict.fromkeys(row.evidence, "evidence")
    keys = sorted(shown.dossier.runs, key=lambda key: key not in status.found.dissent)
    yield from _run_table(shown.dossier, keys, roles)
    yield from _difference_lines(shown, "Its evidence differs from")
    if shown.unrepeated:
        yield ""
        yield f"Other subjects of {row.procedure} that did not repeat:"
        yield from (f"  {short(k)}  {messages.claim_of(r)}" for k, r in shown.unrepeated.items())


def _run_table(dossier: Dossier, keys: list[str], roles: Mapping[str, str]) -> Iterator[Line]:
    table = []
    for key in keys[:_MOST_LISTED]:
        run = dossier.runs[key]
        role = "set aside" if key in dossier.aside else roles.get(key, run.end)
        role += ", attested" * (run.grade == "attested")
        table.append([short(key), role, run.at[:19] + "Z", run.signer, run.route, runs.ending(run)])
    yield ""
    yield Grid(table, ["run", "counts as", "started", "signer", "route", "end"], indent=2)
    if len(keys) > _MOST_LISTED:
        rest = len(keys) - _MOST_LISTED
        yield f"  and {rest} more, which `ledgerd show {short(dossier.subject)} --json` lists"


def _difference_lines(shown: Shown, lead: str) -> Iterator[Line]:
    if shown.splits:
        yield ""
        yield from splits.split_lines(shown.splits)
    if shown.groups:
        yield ""
        yield f"{lead} run {listed([short(key) for key in shown.compared_with])}:"
        yield from differences.group_lines(shown.groups)
