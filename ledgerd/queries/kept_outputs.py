"""`ID:name`: a kept output of a run, or of a row's first evidence, as a file again."""

from pathlib import Path, PurePosixPath

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import short
from ledgerd.formats import parts
from ledgerd.formats.parts import TREES
from ledgerd.queries import kept_bytes, lookup
from ledgerd.records.model import Output, Run
from ledgerd.rules.state import State
from ledgerd.runner.inputs import Fetched
from ledgerd.store.kept import Kept, NotKept, write_listing
from ledgerd.system import disk
from ledgerd.system.files import STEADY_TIME, BadFile


class NotHere(Problem):
    """An output's bytes are not kept on this host."""


def fetch_named(state: State, kept: Kept, reference: str, folder: Path) -> Fetched:
    """Write '@ID:OUTPUT' into the folder. Raises Problem if there are no such bytes here."""
    text, colon, name = reference[1:].partition(":")
    if not (colon and lookup.looks_like_id(text)):
        unknown = f"there is no procedure {text!r}. Write" if colon else "write"
        forms = f"@ID:OUTPUT, @PROCEDURE:OUTPUT, or ./{reference} for a file of that name"
        raise Problem(f"{reference}: {unknown} {forms}")
    key, run, _ = lookup.named_run(state, text)
    copy = copy_of(kept, key, run, reference, folder)
    return Fetched(copy, reference, secrets=kept_bytes.variables_in(run, name))


def name_of(output: Output) -> str:
    """Return a file name with the output's ending. A name from a ledger is no safe path."""
    return "kept" + "".join(PurePosixPath(output.path).suffixes[-2:]).replace("\0", "")


def copy_of(kept: Kept, key: str, run: Run, reference: str, folder: Path) -> Path:
    """Write the output that `reference` names into the folder. Raises NotHere or Problem."""
    name = reference.partition(":")[2]
    if run.end != "complete":
        raise Problem(f"{reference}: run {short(key)} is {run.end}, so it has no outputs")
    output = run.outputs.get(name)
    if output is None or not output.has_bytes:
        hint = did_you_mean(name, run.outputs.keys() - {name}, "outputs")
        raise Problem(f"{reference}: run {short(key)} has no output {name!r} with bytes; {hint}")
    if output.sidecars:
        raise Problem(
            f"{reference}: some of this database's rows are in a WAL or journal beside it. "
            f"Run `ledgerd get {short(key)}:{name} -o FILE`, open and close it, and name that."
        )
    top = folder / name_of(output)
    try:
        write(kept, output, top)
    except NotKept:
        raise NotHere(
            f"{reference}: its bytes are not kept on this host. Run {run.procedure} here "
            "with keep = true, or name the file itself."
        ) from None
    for path in folder.rglob("*"):
        disk.set_time(path, STEADY_TIME)
    return top


def write(kept: Kept, output: Output, top: Path) -> None:
    """Write an output's bytes at `top`, which does not exist yet. Raises NotKept."""
    if output.type in TREES:
        members = [parts.Member("", "dir"), *parts.parse_manifest(kept.fetch(output.raw).read())]
    else:
        members = [parts.Member("", "exec" if output.executable else "file", output.raw)]
    try:
        write_listing(kept, members, top)
    except BadFile as error:
        raise Problem(f"the kept folder has a member outside itself: {error.name!r}") from error
    for suffix, digest in output.sidecars.items():
        kept.fetch(digest).save(top.with_name(top.name + suffix))
