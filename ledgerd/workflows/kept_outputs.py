"""`@ID:name`: a kept output of a run, or of a row's first evidence, as a file again."""

import os
import shutil
from pathlib import Path, PurePosixPath

from ledgerd.errors import Problem, did_you_mean
from ledgerd.outputs import manifest
from ledgerd.outputs.judge import NotKept
from ledgerd.outputs.manifest import Member
from ledgerd.records.model import Output, Row, Run
from ledgerd.records.text import short
from ledgerd.repo.kept import Kept
from ledgerd.rules.state import State
from ledgerd.workflows import lookup

# Kept bytes have no time of their own, and a program may read its input's. Zip needs 1980 or later.
_FILE_TIME = 946_684_800


def copy_out(state: State, kept: Kept, reference: str, folder: Path) -> Path:
    key, colon, name = reference.partition(":")
    if not (colon and lookup.looks_like_id(key)):
        raise Problem(f"@{reference}: write @ID:OUTPUT, or ./@{reference} for a file of that name")
    key, record = lookup.find(state, key, [Run, Row])
    if isinstance(record, Row):
        key = record.evidence[0]
    run = state.dossier(record.subject).get(Run, key)
    assert run is not None, "a verified row cites runs that are there"
    if run.end != "complete":
        raise Problem(f"@{reference}: run {short(key)} is {run.end}, so it has no outputs")
    if (output := run.outputs.get(name)) is None or output.type in ("absent", "exit"):
        hint = did_you_mean(name, run.outputs.keys() - {name}, "outputs")
        raise Problem(f"@{reference}: run {short(key)} has no output {name!r} with bytes; {hint}")
    try:
        return _write(kept, output, folder)
    except NotKept:
        raise Problem(
            f"@{reference}: its bytes are not kept on this host. Run {run.procedure} here "
            "with keep = true, or name the file itself."
        ) from None


def _write(kept: Kept, output: Output, folder: Path) -> Path:
    # Only the ending of the name matters, and a name from a ledger is not trusted as a path.
    top = folder / ("kept" + "".join(PurePosixPath(output.path).suffixes[-2:]).replace("\0", ""))
    if output.type in ("folder", "files"):
        members = [Member("", "dir"), *manifest.parse(kept.read(output.raw))]
    else:
        members = [Member("", "exec" if output.executable else "file", output.raw)]
    for member in members:
        path = top / member.path
        if not Path(os.path.realpath(path)).is_relative_to(top):
            raise Problem(f"the kept folder has a member outside itself: {member.path!r}")
        (path if member.kind == "dir" else path.parent).mkdir(parents=True, exist_ok=True)
        if member.kind == "link":
            os.symlink(kept.read(member.sha256), os.fsencode(path))
        elif member.kind != "dir":
            with kept.open(member.sha256) as source, path.open("xb") as target:
                shutil.copyfileobj(source, target)
            path.chmod(0o755 if member.kind == "exec" else 0o644)
    for path in folder.rglob("*"):
        os.utime(path, (_FILE_TIME, _FILE_TIME), follow_symlinks=False)
    return top
