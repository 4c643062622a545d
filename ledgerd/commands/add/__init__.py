"""`add`: runs a command as the user would, learns a procedure from that, and certifies it."""

import os
import shlex
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from ledgerd.actions.attempt import Void
from ledgerd.actions.certify import certify
from ledgerd.actions.learn import Learner
from ledgerd.actions.runs import Recorder, Request
from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.commands.add.verdict import Added as Added
from ledgerd.commands.add.verdict import Adding, advised_if_not_fresh, result_of
from ledgerd.commands.init import start_ledger
from ledgerd.commands.submit import submit
from ledgerd.host import home
from ledgerd.host.state_files import running_daemon
from ledgerd.learning import variables
from ledgerd.learning.draft import Draft, Wishes, require_set
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.project.procedure import ConfigTable
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries.planner import Planner
from ledgerd.records.model import as_list
from ledgerd.render.result import Result
from ledgerd.runner import checkout, run_record
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.system import disk


@click.argument("name")
@options.words("words", "-- COMMAND...")
@options.repeated(
    "-o --output PATH", "Compare only this. Default: all that it writes.", to="outputs"
)
@options.repeated("-i --input PATH", "Give every run this too, such as ignored data.", to="inputs")
@options.repeated("--env NAME", "Declare this variable of yours too.")
@options.repeated("--trust WHAT=WHY", "Accept a cache's path, a server or network, with a reason.")
@options.repeated("--not-secret NAME", "This flag or variable only looks like a secret.")
@options.flag("--update", "Learn an existing procedure again. The command may be left out.")
@options.flag("--once", "Stop after the first run. `certify` repeats it later.")
@options.gap_option(DEFAULT_GAP)
def command(
    name: str,
    words: Sequence[str],
    trust: Sequence[str],
    update: bool,
    once: bool,
    gap: float,
    **wished: Sequence[str],
) -> Result:
    """Run a command as you always do, then repeat it in a clean copy, and certify it.

    It writes what it learns to ledgerd.toml, and makes a ledger if there is none. Exits 0 if there
    is a row and your own files are that row's, 1 if it fails or does not repeat, and 2 if it cannot
    tell.

    Example: ledgerd add build -- make
    """
    if not (words or update):
        raise click.UsageError("give the command after --, as in `ledgerd add build -- make`.")
    wishes = Wishes(trusts=options.trusts_of(trust), **wished)
    how: dict[str, Any] = {"update": update, "once": once, "stdin": _redirected_file()}
    return add(options.ledger(), name, words, wishes, gap=gap, folder=Path.cwd(), **how)


def add(
    ledger: LocalLedger,
    name: str,
    words: Sequence[str],
    wishes: Wishes,
    *,
    gap: float,
    folder: Path,
    update: bool = False,
    once: bool = False,
    stdin: Path | None = None,
) -> Added:
    """Learn a procedure from a command that runs in `folder`, write it down, and certify it.

    Raise Problem before any run if the procedure could not be kept.
    """
    named = ledger.paths.config
    file = (named.absolute() if named else config.nearest(folder)) or folder / config.FILE_NAME
    if folder != Path.cwd():
        ledger = ledger.with_paths(config=file)
    adding = Adding(name, file, ledger.paths)
    # A ledger that is named but not yet made has nothing to say about the first run.
    place = ledger.paths.ledger
    before = ledger if not place or place.exists() else ledger.with_paths(ledger=None)

    def with_a_ledger() -> LocalLedger:
        if not (place.exists() if place else ledger.exists()):
            where = ledger.with_paths(ledger=place or file.parent / home.DEFAULT_NAME)
            new = start_ledger(where, None)
            ledger.progress.note(
                f"new ledger at {new.ledger}, with its only admin key at {new.key}"
            )
            adding.new_ledger = new.ledger
        return ledger.with_paths()

    # One at a time, or each would take the other's files for its own.
    on_wait = partial(ledger.progress.note, "waiting for another command to leave the folder")
    with disk.locked_folder(folder, on_wait):
        draft = _first_draft(adding, words, wishes, folder, update)
        if stdin and stdin.is_relative_to(draft.root):
            draft.stdin = stdin.relative_to(draft.root).as_posix()
        if before is ledger and ledger.exists():
            ledger.require_newest_format()
            Recorder(ledger)
        learner = Learner(before, with_a_ledger, draft, gap)
        learnt = learner.learn(once)
    ledger, last = learner.ledger, learnt.runs[-1] if learnt.runs else None
    if last and last.stopped:
        ledger.progress.note(
            f"stopped, and nothing is lost: `{ledger.command('certify', name)}` goes on"
        )
        raise KeyboardInterrupt
    if once and last and running_daemon(ledger.home):
        adding.job = submit(Planner(ledger), [name], certify=True, gap=gap).job
    if not last or once or (len(learnt.runs) > 1 and last.run.end == "void"):
        return result_of(adding, learnt, None, ledger)
    found = learnt.found
    is_settled = not (found and (found.agrees or found.excuse or learnt.runs[0].run.end == "void"))
    done = certify(Planner(ledger), Request([name], gap=gap, no_run=is_settled))
    if isinstance(done, Void):
        done = advised_if_not_fresh(adding, learnt, done)
    return result_of(adding, learnt, done, ledger)


def _redirected_file() -> Path | None:
    """Return the file that standard input comes from, if it is one."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode) and (path := disk.path_of(0)):
            return path.resolve(strict=True)
    return None


def _first_draft(
    adding: Adding, words: Sequence[str], wishes: Wishes, folder: Path, update: bool
) -> Draft:
    name, file, root = adding.name, adding.file, adding.file.parent.resolve()
    if folder.resolve() != root:
        raise Problem(
            f"a procedure runs from its project's root, which is {root}. Give the command from "
            "there, or start a project here with --config ledgerd.toml."
        )
    ConfigTable({}, "the command line").label("NAME", name)
    is_there = file.exists() and name in config.procedures(name, file).values
    if is_there and not update:
        cure = f"Add --update to learn it again, or run `{adding.paths.command('certify', name)}`"
        raise Problem(f"{file} already has a procedure {name!r}. {cure}.")
    old = config.load(name, file).origin.table.values if is_there or not words else {}
    run = [variables.portable(word, root) for word in words] or old.get("run", "")
    require_set(wishes.env, os.environ)
    repo = SourceRepo.checkout_at(root)
    draft = Draft(name=name, file=file, run=run, wishes=wishes, old=old)
    draft.variables = {*wishes.env, *(old.get("env", {}).keys() & variables.candidates().keys())}
    draft.checkout = bool(repo and repo.tracked)
    draft.keep_untracked_inputs(repo)
    _require_no_secret(draft)
    if draft.checkout:
        _require_room(draft)
    return draft


def _require_room(draft: Draft) -> None:
    """Raise Problem if the checkout is too large to copy, unless inputs are named in its place."""
    try:
        checkout.require_room(draft.root)
    except checkout.TooLarge as error:
        if not draft.wishes.inputs:
            cure = (
                "Name any one input, as with --input Makefile, and it lists what the command reads"
            )
            raise Problem(f"{error}. Nothing was run. {cure}.") from None
        draft.checkout = False


def _require_no_secret(draft: Draft) -> None:
    name = run_record.secret_in(draft.procedure(), " ".join(as_list(draft.run)))
    if name:
        raise Problem(
            f"the command seems to hold a secret ({name}), which the ledger would keep for good. "
            "Have it read a variable, which `add` puts in `pass_env`, and never records. "
            f"If it is no secret, add {shlex.quote(f'--not-secret={name}')}."
        )
