"""`get`: kept bytes, by a record's ID and a name."""

import os
import tempfile
from pathlib import Path

import click

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.explain import changes
from ledgerd.formats import parts
from ledgerd.formats.parts import SIDECARS, TREES, unmasked
from ledgerd.queries import kept_outputs, lookup
from ledgerd.records.model import Output, Run
from ledgerd.render.result import Result
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept


class GetResult(Result):
    run: str
    name: str
    type: str
    sha256: str
    size: int
    path: Path | None


@click.argument("reference", metavar="ID:NAME")
@options.value("-o --to", "Default: standard output.", options.PATH, to="target")
@options.flag("--force", "Replace a file that exists.")
def command(reference: str, target: Path | None, force: bool) -> GetResult:
    """Write the kept bytes of a run, or of a row's first evidence.

    NAME is an output, a file in one (site/index.html), stdout, stderr or a kept input.

    Example: ledgerd get 3f9a1c:final -o t40.sav.xz
    """
    ledger, target = options.ledger(), None if target == Path("-") else target
    text, _, name = reference.removeprefix("@").partition(":")
    key, run, _ = lookup.named_run(ledger.state(), text)
    kept = ledger.kept
    if not name and len(run.files) == 1:
        name = next(iter(run.files))
    try:
        output = _require(key, run, name, kept)
        blob = Blob.of(output.value.encode()) if output.type == "exit" else kept.fetch(output.raw)
        if target:
            if output.type == "exit":
                kept.add(output.raw, blob.read())
            _save(kept, output, target, force)
    except NotKept:
        if kept.trouble:
            raise Problem(f"{name} of run {short(key)} is not here, and {kept.trouble}") from None
        raise Problem(
            f"{name} of run {short(key)} is not kept here: it has keep = false, `gc` removed it, "
            f"or it is on the host of {run.signer}. `ledgerd store` shares bytes among hosts."
        ) from None
    lines, raw = [], None
    if target:
        lines = [f"wrote {target}: {name} of run {short(key)}, {count(output.size, 'byte')}"]
    elif not options.wants_json():
        if output.type in TREES or output.sidecars:
            what = "a database with its WAL or journal" if output.sidecars else "several files"
            raise Problem(f"{name} is {what}: add -o PATH")
        raw = blob
    return GetResult(key, name, output.type, output.raw, output.size, target, lines=lines, raw=raw)


def _require(key: str, run: Run, name: str, kept: Kept) -> Output:
    output = _named(run, name, kept)
    if output and output.type != "absent":
        return output
    known = [n for n, out in run.files.items() if out.type != "absent"]
    known += [item.name for item in run.definition.inputs if kept.path_of(item.sha256)]
    hint = did_you_mean(name, {*known, *run.logs}, "names")
    what = f"nothing called {name!r}" if name else "several outputs, so write ID:NAME"
    raise Problem(f"run {short(key)} has {what}; {hint}")


def _named(run: Run, name: str, kept: Kept) -> Output | None:
    """Return the output, log, file in an output, or input with this name, or else None."""
    outputs = run.files
    if name in outputs:
        return outputs[name]
    for stream, digest in run.logs.items():
        if stream == name:
            return unmasked("file", digest, kept.fetch(digest).size)
    for top, output in outputs.items():
        inner = name.removeprefix(f"{top}/")
        if output.type == "files" or (output.type in TREES and inner != name):
            for member in parts.parse_manifest(kept.fetch(output.raw).read()):
                if member.path in (inner, name) and member.kind in ("file", "exec"):
                    is_program = member.kind == "exec"
                    return unmasked("file", member.sha256, member.size, executable=is_program)
    return changes.input_named(run.definition, name)


def _save(kept: Kept, output: Output, target: Path, force: bool) -> None:
    """Write all of the output or none of it. Raises Problem if something is in the way."""
    if target.is_dir():
        raise Problem(f"{target} is a folder that exists. Name a path that does not.")
    if not target.parent.is_dir():
        raise Problem(f"there is no folder {target.parent}")
    is_replaceable = target.is_file() and output.type not in TREES
    if os.path.lexists(target) and not (force and is_replaceable):
        hint = ", or add --force" if is_replaceable else ""
        raise Problem(f"{target} exists. Name another path{hint}.")
    beside = [f"{target}{end}" for end in SIDECARS if os.path.lexists(f"{target}{end}")]
    if beside:
        raise Problem(f"{beside[0]} exists, and SQLite would read it as a part of {target.name}.")
    with tempfile.TemporaryDirectory(prefix=".ledgerd-", dir=target.parent) as folder:
        top = Path(folder).resolve() / "kept"
        kept_outputs.write(kept, output, top)
        for suffix in (*output.sidecars, ""):
            os.replace(f"{top}{suffix}", f"{target}{suffix}")
