"""Kept bytes, by a record's ID and a name."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.explain import changes
from ledgerd.formats import parts
from ledgerd.formats.parts import SIDECARS, TREES, unmasked
from ledgerd.ledger import LocalLedger
from ledgerd.queries import kept_outputs, lookup
from ledgerd.records.model import Output, Run
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept


class Got(NamedTuple):
    run: str
    name: str
    output: Output
    blob: Blob
    """For a folder, its listing."""


def get(ledger: LocalLedger, reference: str, target: Path | None, force: bool) -> Got:
    text, _, name = reference.removeprefix("@").partition(":")
    key, run, _ = lookup.named_run(ledger.state(), text)
    kept, outputs = ledger.kept, run.files
    if not name and len(outputs) == 1:
        name = next(iter(outputs))
    try:
        output = _named(run, name, kept)
        if output is None or output.type == "absent":
            known = [n for n, out in outputs.items() if out.type != "absent"]
            known += [item.name for item in run.definition.inputs if kept.path_of(item.sha256)]
            hint = did_you_mean(name, {*known, *run.logs}, "names")
            what = f"nothing called {name!r}" if name else "several outputs, so write ID:NAME"
            raise Problem(f"run {short(key)} has {what}; {hint}")
        blob = Blob.of(output.value.encode()) if output.type == "exit" else kept.fetch(output.raw)
        if target and output.type == "exit":
            kept.add(output.raw, blob.read())
        if target:
            _save(kept, output, target, force)
    except NotKept:
        if kept.trouble:
            raise Problem(f"{name} of run {short(key)} is not here, and {kept.trouble}") from None
        raise Problem(
            f"{name} of run {short(key)} is not kept here: it has keep = false, `gc` removed it, "
            f"or it is on the host of {run.signer}. `ledgerd store` shares bytes among hosts."
        ) from None
    return Got(key, name, output, blob)


def _named(run: Run, name: str, kept: Kept) -> Output | None:
    """An output, a log, a file in an output, or an input."""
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
    """All of it or none of it."""
    if target.is_dir():
        raise Problem(f"{target} is a folder that exists. Name a path that does not.")
    if not target.parent.is_dir():
        raise Problem(f"there is no folder {target.parent}")
    if os.path.lexists(target) and not (force and target.is_file() and output.type not in TREES):
        hint = ", or add --force" if target.is_file() and output.type not in TREES else ""
        raise Problem(f"{target} exists. Name another path{hint}.")
    for path in (Path(f"{target}{suffix}") for suffix in SIDECARS):
        if os.path.lexists(path):
            raise Problem(f"{path} exists, and SQLite would read it as a part of {target.name}.")
    with tempfile.TemporaryDirectory(prefix=".ledgerd-", dir=target.parent) as folder:
        top = Path(folder).resolve() / "kept"
        kept_outputs.write(kept, output, top)
        for suffix in (*output.sidecars, ""):
            os.replace(f"{top}{suffix}", f"{target}{suffix}")


class GetJson(Json):
    run: str
    name: str
    type: str
    sha256: str
    size: int
    path: Path | None


@click.argument("reference", metavar="ID:NAME")
@options.value("-o --to", "Default: standard output.", options.PATH, to="target")
@options.flag("--force", "Replace a file that exists.")
def command(reference: str, target: Path | None, force: bool) -> Reply:
    """Write the kept bytes of a run, or of a row's first evidence.

    NAME is an output, a file in one (site/index.html), stdout, stderr or a kept input.

    Example: ledgerd get 3f9a1c:final -o t40.sav.xz
    """
    target = None if target == Path("-") else target
    run, name, output, blob = get(options.session(), reference, target, force)
    data = GetJson(run, name, output.type, output.raw, output.size, target)
    if target:
        size = count(output.size, "byte")
        return reply_of(0, data, [f"wrote {target}: {name} of run {short(run)}, {size}"])
    if options.wants_json():
        return reply_of(0, data, [])
    if output.type in TREES or output.sidecars:
        what = "a database with its WAL or journal" if output.sidecars else "several files"
        raise Problem(f"{name} is {what}: add -o PATH")
    return reply_of(0, data, [], raw=blob)
