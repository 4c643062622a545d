import shlex
from pathlib import Path

import click

from ledgerd import hook
from ledgerd.cli import options
from ledgerd.repo import hooks
from ledgerd.report.reply import Json, Reply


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
    from ledgerd.workflows.admin import source_hooks

    done = source_hooks.install(options.session(), refs, procedures, pin, force, branch, root)
    reply, rules = _installed(done.hooks, done.notes), done.settings.refs
    needs = {ref: [*map(shlex.join, one.procedures)] for ref, one in rules.items()}
    lines = [
        f"{ref} needs {', '.join(needs[ref])}{', as pinned' * bool(rules[ref].pins)}"
        for ref in rules
    ]
    ledger, guarded = done.settings.ledger, done.settings.branch
    lines += [f"refs/heads/{guarded} takes only what passes the ledger's rules"] * bool(guarded)
    return Reply(0, [*reply.parts, SourceJson(needs, ledger, guarded)], [*reply.lines, *lines])


def _installed(paths: list[Path], notes: list[str]) -> Reply:
    lines = [*(f"installed {path}" for path in paths), *(f"note: {note}" for note in notes)]
    return Reply(0, HooksJson(paths, notes), lines)


@command.command(hidden=True)
@click.argument("name", type=click.Choice(hooks.NAMES))
@options.flag("--source", "As the gate of the project's own repository.")
def run(name: str, source: bool) -> int:
    """What a shim calls if it was copied by hand, and so names no Python."""
    return hook.main(name, source)
