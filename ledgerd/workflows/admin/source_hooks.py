"""`hooks install --source`: the gate as a hook of the project's own repository."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.project import config, gate_settings, params
from ledgerd.project.at_commit import Committed
from ledgerd.project.gate_settings import GateSettings, Needs
from ledgerd.project.pipeline import Pipeline, Step
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import lookup
from ledgerd.repo import hooks
from ledgerd.repo.hooks import BranchLedger
from ledgerd.repo.remote import branch_named
from ledgerd.workflows.inspecting.gate.commit import file_in
from ledgerd.workflows.session import Session

USUAL_REFS = ("refs/tags/*", "refs/heads/main", "refs/heads/master")


class Installed(Struct):
    hooks: list[Path]
    notes: list[str]
    settings: GateSettings


def install(
    session: Session,
    refs: Sequence[str],
    procedures: Sequence[str],
    pin: bool,
    force: bool,
    branch: str | None,
    root: str | None,
) -> Installed:
    """The settings of other refs stay, and so do these refs' procedures unless some are named."""
    repository = SourceRepo.around(Path.cwd(), as_hook=True)
    old = gate_settings.read(repository)
    branch = old.branch if branch is None else _guest_branch(branch, repository)
    root = old.root if root is None else lookup.commit_prefix("--root", root)
    if root and not branch:
        raise Problem("--root goes with --branch")
    session = structs.replace(session, ledger=session.ledger or old.ledger)
    is_own = branch and not (session.ledger or repository.top)
    ledger = None if is_own else _ledger(session, repository)
    head = repository.find("HEAD")
    file = (
        file_in(head, old, session.config) if head else _file_before_any_commit(repository, session)
    )
    at = Committed(head, file) if head and file in head.entries else None
    named = [*map(gate_settings.parse_procedure, procedures)]
    rules = {}
    only_guards = bool(branch) and not (at or named or pin or refs or old.refs)
    for pattern in () if only_guards else refs or old.refs or USUAL_REFS:
        was = old.refs.get(pattern, Needs())
        rules[pattern] = _needs(Needs(named or was.procedures, was.pins), at, pin, file)
    unknown = [
        words[0] for words in named if at and words[0] not in config.names_in(at.declarations)
    ]
    notes = [f"HEAD has no procedure {name!r}, and a push needs one" for name in unknown]
    notes += [f"HEAD has no {file}, so no other ref is gated"] * only_guards
    if branch:
        BranchLedger(repository.common_dir, branch, root).adopt()
    shims = dict.fromkeys(hooks.NAMES if repository.top else ["pre-receive"], hooks.SOURCE)
    paths = hooks.write_shims(_hooks_folder(repository), shims, force, notes)
    gate_settings.write(repository, GateSettings(ledger, file, rules, branch, root))
    return Installed(paths, notes, gate_settings.read(repository))


def _guest_branch(text: str, repository: SourceRepo) -> str:
    name = branch_named(text)
    if name == "main" or repository.ask("symbolic-ref", "-q", "HEAD") == f"refs/heads/{name}":
        raise Problem(f"{name} is the project's own branch. Name the ledger's: `--branch ledger`.")
    return name


def _ledger(session: Session, repository: SourceRepo) -> Path:
    path = session.home.path.resolve()
    if path == repository.git_dir.resolve():
        cure = "Run this in the source's repository, with --ledger PATH or --branch NAME"
        raise Problem(f"the ledger and the source are one repository here. {cure}.")
    session.state()
    # Relative if it is in the checkout, so that they can move together.
    is_beside = repository.top and path.is_relative_to(repository.top)
    return Path(os.path.relpath(path, repository.common_dir)) if is_beside else path


def _file_before_any_commit(repository: SourceRepo, session: Session) -> str:
    file, top = config.locate(session.config), repository.top
    if top and file and file.resolve().is_relative_to(top):
        return str(file.resolve().relative_to(top))
    return os.path.normpath(session.config or config.FILE_NAME)


def _needs(wanted: Needs, at: Committed | None, pin: bool, file: str) -> Needs:
    if not at:
        if pin or not wanted.procedures:
            cure = "Commit it first" + ("" if pin else ", or name the procedures with --procedure")
            raise Problem(f"HEAD has no {file}. {cure}.")
        return wanted
    names = config.names_in(at.declarations)
    pipeline = Pipeline(at.procedure, names.__contains__)
    if wanted.procedures and not pin:
        return wanted
    procedures = wanted.procedures or [[n] for n in names if not pipeline.lacking(Step(n))]
    if not procedures:
        raise Problem("each procedure needs a parameter. Add --procedure 'NAME PARAMETER=VALUE'.")
    steps = (Step.of(words[0], params.parse(words[1:])) for words in procedures)
    every = {one.name for step in steps for one in pipeline.ordered(pipeline.cases(step))}
    pins = [(name, gate_settings.digest(pipeline.load(name))) for name in sorted(every)]
    return Needs(procedures, pins if pin else wanted.pins)


def _hooks_folder(repository: SourceRepo) -> Path:
    common = repository.common_dir
    if not (named := repository.ask("config", "--path", "core.hooksPath")):
        return common / "hooks"
    if (folder := ((repository.top or common) / named).resolve()).is_relative_to(common):
        return folder
    raise Problem(
        f"core.hooksPath is {named}, which other repositories or a commit may share. Run "
        f"`git config core.hooksPath {common}/hooks` first, or use the pre-commit hook."
    )
