"""A project as one commit has it: where it is there, and its procedures."""

from functools import partial
from pathlib import Path

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.outputs import decode_commands
from ledgerd.project import config
from ledgerd.project.export import Export
from ledgerd.project.procedure import Procedure
from ledgerd.project.repository import Commit, Repository
from ledgerd.project.table import Table
from ledgerd.records.model import Command


def repository_of(named_file: Path | None) -> Repository:
    """The checkout that holds the named file, or else the current folder."""
    try:
        found = Repository.around(named_file.absolute().parent if named_file else Path.cwd())
    except (Problem, OSError):
        found = Repository.around(Path.cwd())
    if not found.top:
        raise Problem(f"{found.git_dir} has no checkout. Run this in the project's folder.")
    return found


def project_folder(commit: Commit, named_file: Path | None) -> Path:
    """In the checkout. A file of procedures that is kept outside serves the project here."""
    top, here = commit.repository.top, Path.cwd().resolve()
    assert top
    if named_file and (folder := named_file.absolute().parent.resolve()).is_relative_to(top):
        return folder
    above = [one for one in (here, *here.parents) if one.is_relative_to(top)]
    for file in (folder / config.FILE_NAME for folder in above):
        if file.exists() or str(file.relative_to(top)) in commit.entries:
            return file.parent
    return top


def label(commit: Commit, path: str) -> str:
    """As `git show` takes it."""
    return f"{commit}:{path if '/' in path else f'./{path}'}"


def declarations(export: Export, name: str, named_file: Path | None) -> Table:
    """The commit's, unless a file is named, or the commit lacks the procedure."""
    file, own = export.root / config.FILE_NAME, export.project / config.FILE_NAME
    if file.is_file() and not named_file:
        top = config.parse(file.read_bytes(), label(export.commit, export.name_of(file) or ""))
        if not name or name in top.table("procedures").values or not own.exists():
            return top
    return config.read(name, named_file or (own if own.exists() else None))


def load(export: Export, name: str, named_file: Path | None) -> Procedure:
    top, pin = declarations(export, name, named_file), partial(_pin, export)
    return structs.replace(config.procedure_in(top, name, export.root, pin), export=export)


def _pin(export: Export, words: list[str]) -> Command:
    export.borrow_programs(words)
    return decode_commands.pin(words, export.root)
