"""`hooks install --source`: the gate as a hook of the project's own repository."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec import Struct

from ledgerd import hook
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.commands.gate import file_in
from ledgerd.ledger import LocalLedger
from ledgerd.project import config, gate_settings, params
from ledgerd.project.at_commit import Committed
from ledgerd.project.gate_settings import GateSettings, Needs
from ledgerd.project.pipeline import Pipeline, Step
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import lookup
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.repo import hooks
from ledgerd.repo.hooks import BranchLedger
from ledgerd.repo.remote import branch_named


class HooksJson(Json):
    hooks: list[Path]
    notes: list[str]


class SourceJson(Json):
    refs: dict[str, list[str]]
    ledger: Path | None
    branch: str | None


@click.group("hooks")
def command() -> None:
    """Put the enforcing Git hooks in a clone.

    Example: ledgerd hooks install
    """


@command.command()
@options.flag("--force", "Keep another's hook beside ledgerd's, and run both.")
@options.flag("--source", "Install `gate` in the project's own repository.")
@options.repeated(
    "--ref PATTERN", "With --source: gate these. Default: tags, main, master.", to="refs"
)
@options.repeated(
    "--procedure 'NAME K=V'", "With --source: they need this. Default: all.", to="procedures"
)
@options.flag("--pin", "With --source: refuse any other definition than HEAD's.")
@options.value("--branch NAME", "With --source: this branch holds the ledger. Guard it.")
@options.value("--root COMMIT", "With --branch: accept only this ledger.")
def install(
    force: bool,
    source: bool,
    refs: tuple[str, ...],
    procedures: tuple[str, ...],
    pin: bool,
    branch: str | None,
    root: str | None,
) -> Reply:
    """Install pre-receive and pre-push in a ledger or a clone of one.

    With --source, they go in the project's own repository, and run `gate`. Run it again after
    ledgerd's Python moves.

    Example: ledgerd hooks install --ledger audit-clone
    """
    if not source:
        if refs or procedures or pin or branch or root:
            raise click.UsageError(
                "--ref, --procedure, --pin, --branch and --root go with --source."
            )
        return _installed(*hooks.install(options.session().git, force))

    done = install_gate(options.session(), refs, procedures, pin, force, branch, root)
    reply, rules = _installed(done.hooks, done.notes), done.settings.refs
    needs = {ref: [*map(shlex.join, one.procedures)] for ref, one in rules.items()}
    lines = [
        f"{ref} needs {', '.join(needs[ref])}{', as pinned' * bool(rules[ref].pins)}"
        for ref in rules
    ]
    ledger, guarded = done.settings.ledger, done.settings.branch
    lines += [f"refs/heads/{guarded} takes only what passes the ledger's rules"] * bool(guarded)
    return reply_of(0, [*reply.parts, SourceJson(needs, ledger, guarded)], [*reply.lines, *lines])


def _installed(paths: list[Path], notes: list[str]) -> Reply:
    lines = [*(f"installed {path}" for path in paths), *(f"note: {note}" for note in notes)]
    return reply_of(0, HooksJson(paths, notes), lines)


@command.command(hidden=True)
@click.argument("name", type=click.Choice(hooks.NAMES))
@options.flag("--source", "As the gate of the project's own repository.")
def run(name: str, source: bool) -> int:
    """What a shim calls if it was copied by hand, and so names no Python."""
    return hook.main(name, source)


USUAL_REFS = ("refs/tags/*", "refs/heads/main", "refs/heads/master")


class Installed(Struct):
    hooks: list[Path]
    notes: list[str]
    settings: GateSettings


def install_gate(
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
    session = session.with_paths(ledger=session.paths.ledger or old.ledger)
    is_own = branch and not (session.paths.ledger or repository.top)
    ledger = None if is_own else _ledger(session, repository)
    head = repository.find("HEAD")
    file = (
        file_in(head, old, session.paths.config)
        if head
        else _file_before_any_commit(repository, session)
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


def _ledger(ledger: LocalLedger, repository: SourceRepo) -> Path:
    path = ledger.home.path.resolve()
    if path == repository.git_dir.resolve():
        cure = "Run this in the source's repository, with --ledger PATH or --branch NAME"
        raise Problem(f"the ledger and the source are one repository here. {cure}.")
    ledger.state()
    # Relative if it is in the checkout, so that they can move together.
    is_beside = repository.top and path.is_relative_to(repository.top)
    return Path(os.path.relpath(path, repository.common_dir)) if is_beside else path


def _file_before_any_commit(repository: SourceRepo, ledger: LocalLedger) -> str:
    file, top = config.locate(ledger.paths.config), repository.top
    if top and file and file.resolve().is_relative_to(top):
        return str(file.resolve().relative_to(top))
    return os.path.normpath(ledger.paths.config or config.FILE_NAME)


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
