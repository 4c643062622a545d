"""The parts of a record, as pairs of a name and a text, for `show` and the site."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from ledgerd.base.text import clip, count, short
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Claim, Judged, Output, Revision, Run, Subject, Trace
from ledgerd.render import masks, rows, runs, toolchain
from ledgerd.render.lines import Grid, Line, wrapped
from ledgerd.rules import toolchains
from ledgerd.rules.state import Dossier
from ledgerd.runner.trace_source.advice import lines_to_add

Pairs = Iterator[tuple[str, str]]

MOST_LISTED = 20


def grid(pairs: Pairs) -> Grid:
    return Grid([[name, value] for name, value in pairs if value], indent=2)


def many(name: str, values: list[str]) -> Pairs:
    """Yield the first few values, with the name beside the first alone."""
    for index, value in enumerate(values[:MOST_LISTED]):
        yield "" if index else name, value
    if len(values) > MOST_LISTED:
        yield "", f"and {len(values) - MOST_LISTED} more, which --json lists"


def first_rows(lines: list[list[str]], *header: str, lister: str = "--json") -> Iterator[Line]:
    """Yield a table of the first lines, and how many more `lister` would show."""
    yield Grid(lines[:MOST_LISTED], header, indent=2)
    rest = lines[MOST_LISTED:]
    if rest:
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
    yield from many("except", subject.excepted)
    yield (
        "git",
        f"{short(subject.git.commit)} {subject.git.describe}".strip() if subject.git else "",
    )
    yield "stdin", subject.stdin
    yield from many("env", [f"{k}={clip(v, 200)}" for k, v in subject.env.items()])
    yield "pass_env", ", ".join(subject.pass_env)
    yield from many("versions", [f"{k}: {clip(v, 200)}" for k, v in subject.versions.items()])
    yield from many("packages", [f"{name} {version}" for name, version in subject.packages.items()])
    yield from many("reads", subject.reads)
    if not subject.steps:
        yield "workdir", "a sandbox" if subject.sandbox else subject.workdir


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
    number = masks.decoder_set(record)
    if number:
        yield "decoders", f"set {number}"
    yield "fail_on", mask_set.fail_on


def decoders_of(record: Judged) -> dict[str, str]:
    """Return the decoders that the record's procedure chose or brought, by output."""
    commands = {name: shlex.join(one.run) for name, one in record.mask_set.commands.items()}
    return record.mask_set.decode | commands


def of_facts(claim: Claim) -> Pairs:
    for name, value in claim.facts.items():
        values = [value] if isinstance(value, str) else [f"{k} = {v}" for k, v in value.items()]
        source = f"read from {claim.fact_sources[name]}" if name in claim.fact_sources else "stated"
        yield from many("fact", [f"{name}: {text} ({source})" for text in values])


def provenance_of_run(run: Run) -> Pairs:
    yield from _of_sources([run.source] if run.source else [])
    yield from _of_trace(run)
    yield from of_toolchain(toolchains.of_run(run))


def provenance_of_row(status: RowStatus) -> Pairs:
    yield "required", ", ".join(status.record.require)
    yield from _of_sources(rows.sources_of(status))
    key = rows.traced_run(status)
    if key and key in status.member_of:
        yield "trace", f"{rows.trace_cell(status)}, run {short(key)}"
        yield from _of_trace(status.dossier.runs[key])
    else:
        yield "trace", f"not traced: {rows.untraced_text(status)}"
    yield from many("traces differ", list(_between_old_traces(status.dossier)))
    yield from of_toolchain(toolchain.of_claim(status))


def of_toolchain(used: Mapping[str, str]) -> Pairs:
    return (("" if n else "toolchain", text) for n, text in enumerate(toolchain.listing(used)))


def _of_sources(sources: list[Revision]) -> Pairs:
    texts = [runs.source_text(s, 64) + (f", in {s.folder}" if s.folder else "") for s in sources]
    yield from many("source", texts)
    yield from many("Git ignores", sources[0].ignored if sources else [])


def _of_trace(run: Run) -> Pairs:
    trace = run.trace or Trace()
    yield from many("not seen", trace.gaps)
    yield from many("undeclared", [f"{path}  {short(h)}" for path, h in trace.undeclared.items()])
    for name in ("shadowed", "wrote", "left", "reused", "servers", "network"):
        yield from many(name, getattr(trace, name))
    yield from many("programs", [*wrapped(trace.programs)])
    others = trace.packages.keys() - toolchains.of_run(run).keys()
    yield from many("also used", [f"{name} {trace.packages[name]}" for name in sorted(others)])
    if trace.unlisted:
        yield "unlisted", lines_to_add(trace.unlisted)
    if trace.given:
        yield "also given", f"{count(trace.given, 'tracked file')} beyond its inputs"
    if trace.omitted:
        yield "left out", f"{count(trace.omitted, 'more path')}, which its record has no room for"


def _between_old_traces(dossier: Dossier) -> Iterator[str]:
    """Yield what changed between traces of format 2. A later one has all that in its toolchain."""
    used = {
        key: {path: short(h) for path, h in run.trace.undeclared.items()} | run.trace.packages
        for key, run in dossier.runs.items()
        if run.trace and run.trace.listing and run.format < 3
    }
    for (_, was), (key, now) in pairwise(used.items()):
        for name in was | now:
            if was.get(name) != now.get(name):
                before, after = was.get(name, "unused"), now.get(name, "unused")
                yield f"{name} {before} \u2192 {after}, from run {short(key)}"
