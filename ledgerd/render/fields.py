"""The parts of a record, as named lines."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from ledgerd.base.text import clip, count, short
from ledgerd.records.model import Claim, Judged, Output, Run, Subject
from ledgerd.render import masks
from ledgerd.render.lines import Grid, Line

Pairs = Iterator[tuple[str, str]]

MOST_LISTED = 20


def grid(pairs: Pairs) -> Grid:
    return Grid([[name, value] for name, value in pairs if value], indent=2)


def many(name: str, values: list[str]) -> Pairs:
    for index, value in enumerate(values[:MOST_LISTED]):
        yield "" if index else name, value
    if len(values) > MOST_LISTED:
        yield "", f"and {len(values) - MOST_LISTED} more, which --json lists"


def first_rows(rows: list[list[str]], *header: str, lister: str = "--json") -> Iterator[Line]:
    yield Grid(rows[:MOST_LISTED], header, indent=2)
    if rest := rows[MOST_LISTED:]:
        yield f"  and {len(rest)} more, which {lister} lists"


def command_text(command: str | list[str]) -> str:
    return clip(command if isinstance(command, str) else shlex.join(command), 500)


def of_subject(subject: Subject, sources: Mapping[str, str]) -> Pairs:
    yield "command", command_text(subject.run)
    yield "pinned to", subject.pinned_to or ""
    yield from many("steps", [clip(step, 200) for step in subject.steps])
    yield from many("params", [f"{k} = {clip(str(v), 200)}" for k, v in subject.params.items()])
    inputs = [
        f"{item.name}  {short(item.sha256)}  {count(item.size, 'byte')}"
        + (f"  from {sources[item.name]}" if item.name in sources else "")
        for item in subject.inputs
    ]
    yield from many("inputs", inputs)
    yield "stdin", subject.stdin
    yield from many("env", [f"{k}={clip(v, 200)}" for k, v in subject.env.items()])
    yield "pass_env", ", ".join(subject.pass_env)
    yield from many("versions", [f"{k}: {clip(v, 200)}" for k, v in subject.versions.items()])
    yield from many("packages", [f"{name} {version}" for name, version in subject.packages.items()])
    yield from many("reads", subject.reads)
    yield "workdir", "" if subject.steps else "a sandbox" if subject.sandbox else subject.workdir


def of_outputs(outputs: Mapping[str, Output]) -> Pairs:
    def describe(name: str, out: Output) -> str:
        text = f"{name}  {short(out.digest)}  {out.value or count(out.size, 'byte')}"
        hidden = f", {out.hidden} of {count(out.leaves, 'leaf')} hidden" if out.decoder else ""
        return f"{name}  absent" if out.type == "absent" else f"{text}  {out.decoder}{hidden}"

    return many("outputs", [describe(name, out) for name, out in outputs.items()])


def of_masks(record: Judged, met: Sequence[Run]) -> Pairs:
    listing = [masks.account_line(account) for account in masks.accounts(record, met)]
    # All of them: a reader must see what was hidden.
    yield from (("" if n else "masks", text) for n, text in enumerate(listing or ["none"]))
    mask_set = record.mask_set
    against = [f"{k} is held against {v.input}" for k, v in mask_set.against.items()]
    yield from many("against", against)
    yield from many("decode", [f"{k}: {v}" for k, v in decoders_of(record).items()])
    if number := masks.decoder_set(record):
        yield "decoders", f"set {number}"
    yield "fail_on", mask_set.fail_on


def decoders_of(record: Judged) -> dict[str, str]:
    """Those that its procedure chose, or brought."""
    commands = {name: shlex.join(one.run) for name, one in record.mask_set.commands.items()}
    return record.mask_set.decode | commands


def of_facts(claim: Claim) -> Pairs:
    for name, value in claim.facts.items():
        values = [value] if isinstance(value, str) else [f"{k} = {v}" for k, v in value.items()]
        source = f"read from {claim.fact_sources[name]}" if name in claim.fact_sources else "stated"
        yield from many("fact", [f"{name}: {text} ({source})" for text in values])
