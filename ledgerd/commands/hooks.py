"""`hooks install`: the rules as a ledger's hooks, or the gate as those of the project itself."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import click

from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.commands.gate import file_in
from ledgerd.ledger import LocalLedger
from ledgerd.project import config, gate_settings, params
from ledgerd.project.gate_settings import GateSettings, Needs
from ledgerd.project.pipeline import Pipeline, Step
from ledgerd.project.project import Committed
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import lookup
from ledgerd.render.result import Result
from ledgerd.repo import hooks
from ledgerd.repo.remote import branch_named
from ledgerd.system.files import normal

_USUAL_REFS = ("refs/tags/*", "refs/heads/main", "refs/heads/master")


class HooksResult(Result):
    hooks: list[Path]
    notes: list[str]


class SourceHooksResult(HooksResult):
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
) -> HooksResult:
    """Install pre-receive and pre-push in a ledger or a clone of one.

    With --source, they go in the project's own repository, and run `gate`. Run it again after
    ledgerd's Python moves.

    Example: ledgerd hooks install --ledger audit-clone
    """
    if source:
        named = [gate_settings.parse_procedure(text) for text in procedures]
        return _install_gate(refs, named, pin=pin, force=force, branch=branch, root=root)
    if refs or procedures or pin or branch or root:
        raise click.UsageError("--ref, --procedure, --pin, --branch and --root go with --source.")
    paths, notes = hooks.install(options.ledger().git, force)
    return HooksResult(paths, notes, lines=_installed_lines(paths, notes))


@command.command(hidden=True)
@click.argument("name", type=click.Choice(hooks.NAMES))
@options.flag("--source", "As the gate of the project's own repository.")
def run(name: str, source: bool) -> int:
    """What a shim calls if it was copied by hand, and so names no Python."""
    words = ["--source", name] if source else [name]
    return subprocess.call([sys.executable, "-P", "-m", "ledgerd.hook", *words])


def _install_gate(
    refs: tuple[str, ...],
    named: list[list[str]],
    *,
    pin: bool,
    force: bool,
    branch: str | None,
    root: str | None,
) -> SourceHooksResult:
    """Gate these refs. They keep their procedures unless some are named, and other refs stay."""
    ledger, repository = options.ledger(), SourceRepo.around(Path.cwd(), as_hook=True)
    old = gate_settings.read(repository)
    branch = old.branch if branch is None else _ledger_branch(branch, repository)
    root = old.root if root is None else lookup.commit_prefix("--root", root)
    if root and not branch:
        raise Problem("--root goes with --branch")
    ledger = ledger.with_paths(ledger=ledger.paths.ledger or old.ledger)
    is_inside = branch and not (ledger.paths.ledger or repository.top)
    place = None if is_inside else _ledger_path(ledger, repository)
    file, at = _declarations(repository, old, ledger.paths.config)
    known = config.names_in(at.declarations) if at else []
    unknown = [words[0] for words in named if at and words[0] not in known]
    notes = [f"HEAD has no procedure {name!r}, and a push needs one" for name in unknown]
    rules = {}
    if branch and not (at or named or pin or refs or old.refs):
        notes.append(f"HEAD has no {file}, so no other ref is gated")
    else:
        for pattern in refs or old.refs or _USUAL_REFS:
            was = old.refs.get(pattern, Needs())
            rules[pattern] = _needs(Needs(named or was.procedures, was.pins), at, pin, file)
    if branch:
        hooks.BranchLedger(repository.common_dir, branch, root).adopt()
    shims = dict.fromkeys(hooks.NAMES if repository.top else ["pre-receive"], hooks.SOURCE)
    paths = hooks.write_shims(_hooks_folder(repository), shims, force, notes)
    gate_settings.write(repository, GateSettings(place, file, rules, branch, root))
    return _source_result(paths, notes, gate_settings.read(repository))


def _installed_lines(paths: list[Path], notes: list[str]) -> list[str]:
    return [*(f"installed {path}" for path in paths), *(f"note: {note}" for note in notes)]


def _source_result(paths: list[Path], notes: list[str], now: GateSettings) -> SourceHooksResult:
    needs = {ref: [*map(shlex.join, one.procedures)] for ref, one in now.refs.items()}
    lines = _installed_lines(paths, notes)
    for ref, one in now.refs.items():
        lines.append(f"{ref} needs {', '.join(needs[ref])}{', as pinned' if one.pins else ''}")
    if now.branch:
        lines.append(f"refs/heads/{now.branch} takes only what passes the ledger's rules")
    return SourceHooksResult(paths, notes, needs, now.ledger, now.branch, lines=lines)


def _ledger_branch(text: str, repository: SourceRepo) -> str:
    name = branch_named(text)
    if name == "main" or repository.ask("symbolic-ref", "-q", "HEAD") == f"refs/heads/{name}":
        raise Problem(f"{name} is the project's own branch. Name the ledger's: `--branch ledger`.")
    return name


def _ledger_path(ledger: LocalLedger, repository: SourceRepo) -> Path:
    """Return the verified ledger's path, relative if it can move together with the checkout."""
    path = ledger.home.path.resolve()
    if path == repository.git_dir.resolve():
        cure = "Run this in the source's repository, with --ledger PATH or --branch NAME"
        raise Problem(f"the ledger and the source are one repository here. {cure}.")
    ledger.state()
    is_beside = repository.top and path.is_relative_to(repository.top)
    return Path(os.path.relpath(path, repository.common_dir)) if is_beside else path


def _declarations(
    repository: SourceRepo, settings: GateSettings, named: Path | None
) -> tuple[str, Committed | None]:
    """Return the path of `ledgerd.toml` in a commit, and that file as HEAD has it, if it does."""
    head = repository.find("HEAD")
    if head:
        file = file_in(head, settings, named)
        return file, Committed(head, file) if file in head.entries else None
    found, top = config.locate(named), repository.top
    if top and found and found.resolve().is_relative_to(top):
        return found.resolve().relative_to(top).as_posix(), None
    return normal(named or config.FILE_NAME), None


def _needs(wanted: Needs, at: Committed | None, pin: bool, file: str) -> Needs:
    """Return `wanted`, with every procedure if it names none, and with new pins if `pin`."""
    if not at:
        if pin or not wanted.procedures:
            cure = "Commit it first" + ("" if pin else ", or name the procedures with --procedure")
            raise Problem(f"HEAD has no {file}. {cure}.")
        return wanted
    if wanted.procedures and not pin:
        return wanted
    names = config.names_in(at.declarations)
    pipeline = Pipeline(at.procedure, names.__contains__)
    procedures = wanted.procedures or [[n] for n in names if not pipeline.lacking(Step(n))]
    if not procedures:
        raise Problem("each procedure needs a parameter. Add --procedure 'NAME PARAMETER=VALUE'.")
    steps = (Step.of(words[0], params.parse(words[1:])) for words in procedures)
    every = {one.name for step in steps for one in pipeline.ordered(pipeline.cases(step))}
    pins = [(name, gate_settings.digest(pipeline.load(name))) for name in sorted(every)]
    return Needs(procedures, pins if pin else wanted.pins)


def _hooks_folder(repository: SourceRepo) -> Path:
    common = repository.common_dir
    named = repository.ask("config", "--path", "core.hooksPath")
    if not named:
        return common / "hooks"
    folder = ((repository.top or common) / named).resolve()
    if folder.is_relative_to(common):
        return folder
    raise Problem(
        f"core.hooksPath is {named}, which other repositories or a commit may share. Run "
        f"`git config core.hooksPath {common}/hooks` first, or use the pre-commit hook."
    )
