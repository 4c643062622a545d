"""What a bundle holds, and the pages that tell a reviewer so."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from ledgerd.base.text import count, listed, short
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.lineage import Ancestor
from ledgerd.records.model import as_list
from ledgerd.render import runs
from ledgerd.render.installing import Software, software_of, traced_run
from ledgerd.render.lines import escaped, markdown_table
from ledgerd.render.result import Result
from ledgerd.rules import toolchains
from ledgerd.store.bundle_file import PAGE

_PAGE = """\
# A ledgerd bundle

It holds {number}, and what you need to check that. Each says that a command gave the same
outputs in fresh processes, and that no recorded run disagrees. Such a claim is called a row.

{claims}

| | |
| --- | --- |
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

Each `test` must pass. The last command lists every record of the first claim's command and inputs.
`ledger/README.md` has more checks, and says what stock Git cannot check. To run a step by hand,
copy its inputs from `files/` to their names. A folder's file there lists its members' hashes.
"""


class BundlePart(Struct, frozen=True):
    procedure: str
    kind: str
    name: str
    sha256: str | None = None
    size: int = 0
    why: str | None = None
    """Why it is left out."""


class BundleContents(Result):
    bundle: Path | None
    row: str
    """The first of `rows`."""
    rows: list[str]
    root: str
    tip: str
    commits: int
    steps: list[str]
    holds: list[BundlePart]
    left_out: list[BundlePart]


def texts_of(
    done: BundleContents, rows: Sequence[RowStatus], steps: list[Ancestor]
) -> dict[str, str]:
    """Return the page, the lists to install from, and the whole toolchain, by their names."""
    claims = [[runs.claim_of(one.record), str(one.record.processes), one.id] for one in rows]
    page = _PAGE.format(
        number=count(len(rows), "claim"),
        claims="\n".join(markdown_table(["claim", "processes", "row"], claims)),
        subject=rows[0].record.subject,
        root=done.root,
        tip=done.tip,
    )
    software = software_of(steps)
    lines = [page, *_software(software, steps), *_steps(steps), *_files(done), ""]
    used = (pair for step in steps for pair in toolchains.of_run(traced_run(step)).items())
    whole = "".join(f"{name} = {value}\n" for name, value in sorted(set(used)))
    return {PAGE: "\n".join(lines), **software.lists, "toolchain.txt": whole}


def _software(software: Software, steps: list[Ancestor]) -> Iterator[str]:
    systems = {toolchains.of_run(traced_run(step)).get("os") for step in steps}
    used = [
        *sorted(filter(None, systems)),
        *filter(None, [software.python and f"Python {software.python}"]),
    ]
    yield from (
        "## Software",
        "",
        f"The runs used {escaped(' and '.join(used) or 'what is below')}.",
    )
    yield "`toolchain.txt` has every package, program and library."
    commands = [*software.commands(from_lists=True)]
    if commands:
        yield from ("To make the same environment, unpack the bundle and run:", "")
        yield from ("```text", *commands, "```")
    if software.clashes:
        several = escaped(listed(sorted(set(software.clashes))))
        yield from (
            "",
            f"The steps had several versions of {several}. These are the newest step's.",
        )
    every = software.packages.items()
    table = [[kind, *pair] for kind, versions in every for pair in sorted(versions.items())]
    yield from ("", *markdown_table(["from", "package", "version"], table), "") if table else [""]


def _steps(steps: list[Ancestor]) -> Iterator[str]:
    table = []
    for step in steps:
        subject, row = step.run.definition, step.row
        command = subject.run if isinstance(subject.run, str) else shlex.join(subject.run)
        values = [f"{k}={','.join(as_list(v))}" for k, v in subject.params.items()]
        stands = f"{short(row.id)}, {row.standing}" if row else "none"
        table.append([step.run.procedure, command or "by hand", " ".join(values), stands])
    yield from (
        "## Steps",
        "",
        *markdown_table(["procedure", "command", "parameters", "row"], table),
    )


def _files(done: BundleContents) -> Iterator[str]:
    table = [[p.procedure, p.kind, p.name, f"files/{p.sha256}"] for p in done.holds]
    yield from ("", "## Files", "", *markdown_table(["procedure", "kind", "name", "file"], table))
    if done.left_out:
        table = [[p.procedure, p.kind, p.name, p.sha256 or "", p.why or ""] for p in done.left_out]
        header = ["procedure", "kind", "name", "sha256", "why"]
        yield from ("", "## Left out", "", *markdown_table(header, table))
