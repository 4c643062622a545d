"""The answer of `export --bundle`, and the page that goes in the bundle."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ledgerd.base.text import count, listed, short
from ledgerd.commands.export.bundle import IGNORED, Packed, Part
from ledgerd.records.model import as_list
from ledgerd.render import runs
from ledgerd.render.lines import Grid, Line, green, paragraph, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.render.table import escaped, markdown_table

_PAGE = """\
# A ledgerd bundle

It holds one claim, and what you need to check it: **{claim}** gave the same outputs in
{processes} fresh processes, and no recorded run disagrees. Such a claim is called a row.

| | |
| --- | --- |
| row | `{row}` |
| the ledger's first commit | `{root}` |
| its last commit | `{tip}` |

Anyone can make a ledger that is valid in itself, so get the first commit's ID from its owner by
another channel. Runs that were recorded after the last commit are not here.

## With ledgerd

```sh
ledgerd reproduce BUNDLE --root {root}
```

It verifies the ledger and the files, shows every command, and asks before it runs them as you.

## With stock Git

Unpack the bundle with `unzip`, and work in that folder.

```sh
git clone --quiet ledger.bundle ledger
test "$(git -C ledger rev-list --max-parents=0 main)" = {root}
test "$(git -C ledger rev-parse main)" = {tip}
git -C ledger config gpg.ssh.allowedSignersFile allowed_signers
test "$(git -C ledger log --format=%G? | sort -u)" = G
test -z "$(find files -type f -exec sha256sum {{}} + | awk '"files/" $1 != $2')"
git -C ledger log --oneline --grep='^Subject: {subject}$'
```

Each `test` must pass. The last command lists every record of this claim's command and inputs.
`ledger/README.md` has more checks, and says what stock Git cannot check. To run a step by hand,
copy its inputs from `files/` to their names. A folder's file there lists its members' hashes.
"""


class PartJson(Json):
    procedure: str
    kind: str
    name: str
    sha256: str | None
    size: int
    why: str | None


class PackedJson(Json):
    bundle: Path | None
    row: str
    root: str
    tip: str
    commits: int
    steps: list[str]
    holds: list[PartJson]
    left_out: list[PartJson]


def _halves(done: Packed) -> tuple[list[Part], list[Part]]:
    return [p for p in done.parts if not p.why], [p for p in done.parts if p.why]


def packed_reply(done: Packed, file: Path | None) -> Reply:
    holds, left_out = ([*map(PartJson.of, half)] for half in _halves(done))
    steps = [step.row.id if step.row else step.id for step in done.steps]
    data = PackedJson(file, done.row.id, done.root, done.tip, done.commits, steps, holds, left_out)
    return reply_of(0, data, _lines(done, file))


def _lines(done: Packed, file: Path | None) -> Iterator[Line]:
    holds, left_out = _halves(done)
    every = sorted({one.first_run.procedure for one in done.row.dossier.state.dossiers()})
    yield f"It holds the whole ledger: {count(done.commits, 'commit')}, up to {done.tip}."
    yield f"That shows the commands, values, hosts and signers of: {listed(every, 12)}."
    if table := [[p.procedure, p.kind, p.name, f"{p.size:,}"] for p in holds]:
        yield from paragraph(Grid(table, ["procedure", "kind", "name", "bytes"], indent=2))
    if table := [[p.procedure, p.kind, p.name, p.why or ""] for p in left_out]:
        yield from paragraph(yellow("It leaves out:"), Grid(table, indent=2))
    if ignored := [part.name for part in left_out if part.why == IGNORED and part.kind != "output"]:
        yield yellow(
            f"A reviewer cannot rerun it without {listed(ignored, 3)}. Pack what is public with "
            "--include NAME. Take what is not needed out of the inputs, and certify again."
        )
    for step in (step for step in done.steps if not (step.row and step.row.standing.holds)):
        yield yellow(f"warning: {runs.claim_of(step.run)}, an earlier step, is not certified")
    if file:
        yield from paragraph(green(f"wrote {file}, of {file.stat().st_size:,} bytes"))
        line = shlex.join(["ledgerd", "reproduce", file.name, "--root", short(done.root)])
        yield f"A reviewer runs `{line}`."
    else:
        yield from paragraph("Nothing was written.")


def page(done: Packed) -> str:
    record, (holds, left_out) = done.row.record, _halves(done)
    lines = [
        _PAGE.format(
            claim=escaped(runs.claim_of(record)),
            processes=record.processes,
            row=done.row.id,
            subject=record.subject,
            root=done.root,
            tip=done.tip,
        )
    ]
    steps = []
    for step in done.steps:
        subject, row = step.run.definition, step.row
        command = subject.run if isinstance(subject.run, str) else shlex.join(subject.run)
        values = [f"{k}={','.join(as_list(v))}" for k, v in subject.params.items()]
        stands = f"{short(row.id)}, {row.standing}" if row else "none"
        steps.append([step.run.procedure, command or "by hand", " ".join(values), stands])
    lines += ["## Steps", "", *markdown_table(["procedure", "command", "parameters", "row"], steps)]
    table = [[p.procedure, p.kind, p.name, f"files/{p.sha256}"] for p in holds]
    lines += ["", "## Files", "", *markdown_table(["procedure", "kind", "name", "file"], table)]
    if table := [[p.procedure, p.kind, p.name, p.sha256 or "", p.why or ""] for p in left_out]:
        header = ["procedure", "kind", "name", "sha256", "why"]
        lines += ["", "## Left out", "", *markdown_table(header, table)]
    return "\n".join([*lines, ""])
