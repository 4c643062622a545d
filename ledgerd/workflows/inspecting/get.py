"""Kept bytes, by a record's ID and a name."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import short
from ledgerd.explain import outcome
from ledgerd.formats import parts
from ledgerd.formats.parts import SIDECARS, TREES, unmasked
from ledgerd.records.model import Output, Run
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept
from ledgerd.workflows import kept_outputs
from ledgerd.workflows.session import Session


class Got(NamedTuple):
    run: str
    name: str
    output: Output
    blob: Blob
    """For a folder, its listing."""


def get(session: Session, reference: str, target: Path | None, force: bool) -> Got:
    text, _, name = reference.removeprefix("@").partition(":")
    key, run, _ = kept_outputs.named_run(session.state(), text)
    kept, outputs = session.kept, run.files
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
    return outcome.input_named(run.definition, name)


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
