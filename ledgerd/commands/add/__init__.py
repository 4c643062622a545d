"""`add`, step by step: watch trials, write the procedure, try it as written, and certify it."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec import field, structs

from ledgerd.actions.certify import certify
from ledgerd.actions.runs import Request
from ledgerd.base.errors import Problem, Reason
from ledgerd.commands import options
from ledgerd.commands.add import learning
from ledgerd.commands.add.learning import Trials, is_environment
from ledgerd.commands.certify import Certification
from ledgerd.commands.certify import result_of as certify_result
from ledgerd.commands.check import Check
from ledgerd.commands.check import result_of as check_result
from ledgerd.commands.check.runs import check_once
from ledgerd.commands.init import start_ledger
from ledgerd.host import home
from ledgerd.ledger import LocalLedger
from ledgerd.project import config, config_edit
from ledgerd.project.config import Declaration, read_procedure
from ledgerd.project.procedure import ConfigTable, Procedure
from ledgerd.queries.planner import Planner
from ledgerd.render.differences import GroupInfo
from ledgerd.render.lines import red, yellow
from ledgerd.render.result import INLINE, Result
from ledgerd.render.rows import RowInfo
from ledgerd.render.runs import RunInfo, ending, run_infos, trouble_lines
from ledgerd.runner import environment, freshness, run_record
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.freshness import Lapse
from ledgerd.runner.trace_listing import ROOT, Places
from ledgerd.runner.vary import Asked
from ledgerd.system import disk


class Added(Result, kw_only=True):
    """The result of `add`. It has the row, unless the command fails or does not repeat."""

    name: str
    file: Path
    procedure: dict[str, Any] | None = None
    """None if the command failed in its trial, so that nothing was written."""
    new_ledger: Path | None = None
    runs: Sequence[RunInfo]
    why_not: Sequence[Reason] = ()
    """How a trial was not fresh. In JSON, a later step's reasons take its place."""
    last: Certification | Check | None = field(name=INLINE, default=None)
    """The result of the last step that it got to."""

    @property
    def row(self) -> RowInfo | None:
        return self.last.row if isinstance(self.last, Certification) else None

    @property
    def refused_by(self) -> str | None:
        return self.last.refused_by if isinstance(self.last, Certification) else None

    @property
    def groups(self) -> Sequence[GroupInfo]:
        return self.last.groups if self.last is not None else ()

    def _keys(self) -> dict[str, Any]:
        return {"row": None} | super()._keys()


@click.argument("name")
@options.words("words", "-- COMMAND...", required=True)
@options.gap_option(DEFAULT_GAP)
@options.repeated("--not-secret NAME", "This flag or variable only looks like a secret.")
@options.repeated("--trust WHAT=WHY", "Accept a cache's path, a server or network, with a reason.")
def command(
    name: str, words: Sequence[str], gap: float, not_secret: Sequence[str], trust: Sequence[str]
) -> Result:
    """Learn a procedure by watching a command, and certify it.

    It writes ledgerd.toml, and makes a ledger if there is none. The command runs several times,
    in copies of this folder. Exits 1 if it fails or does not repeat, and 2 if it is not fresh.

    Example: ledgerd add train -- python train.py
    """
    pairs = [text.partition("=") for text in trust]
    if not all(what and why.strip() for what, _, why in pairs):
        raise click.UsageError("--trust needs a reason, as in --trust 'network=pip fetches it'.")
    ledger, trusts = options.ledger(), {what: why for what, _, why in pairs}
    return add(
        ledger, name, words, gap=gap, folder=Path.cwd(), not_secret=not_secret, trusts=trusts
    )


def add(
    ledger: LocalLedger,
    name: str,
    words: Sequence[str],
    *,
    gap: float,
    folder: Path,
    not_secret: Sequence[str],
    trusts: Mapping[str, str] | None = None,
) -> Added:
    """Learn a procedure from a command that runs in `folder`, write it down, and certify it.

    Raise Problem before any run if the procedure could not be kept.
    """
    named = ledger.paths.config
    file = (named.absolute() if named else config.nearest(folder)) or folder / config.FILE_NAME
    if folder != Path.cwd():
        ledger = ledger.with_paths(config=file)
    # One at a time: a trial copies the folder, in which another would be writing.
    on_wait = partial(ledger.progress.note, "waiting for another command to leave the folder")
    with disk.locked(folder, on_wait, os.O_RDONLY | os.O_DIRECTORY):
        keys = _first_keys(name, words, file, folder, not_secret)
        added = _learn(ledger, name, keys | {"trusts": dict(trusts or {})}, file, gap, words)
    if added.code:
        return added
    last = certify_result(certify(Planner(ledger), Request([name], gap=gap)))
    lines = [*added.lines, *last.lines]
    return structs.replace(added, code=last.code, lines=lines, runs=last.runs, last=last)


def _learn(
    named: LocalLedger,
    name: str,
    declared: dict[str, Any],
    file: Path,
    gap: float,
    words: Sequence[str],
) -> Added:
    """Write the procedure and try it. If it repeats, the result is true, and there is a ledger."""
    # A ledger that is named but not yet made has nothing to say about the trials.
    is_to_make = named.paths.ledger is not None and not named.paths.ledger.exists()
    ledger = named.with_paths(ledger=None) if is_to_make else named
    needs_ledger, planner = is_to_make or not ledger.exists(), Planner(ledger)
    table = ConfigTable(declared, file, ("procedures", name))
    draft = read_procedure(name, Declaration(table, file.parent.resolve()))
    _require_no_secret(draft)
    if not needs_ledger:
        ledger.require_newest_format()
    trials = Trials(planner, draft)
    trial = trials.last()
    run = trial.result.run
    why_not = _not_fresh(named, draft, trials.lapses, words)
    if run.end != "complete" or why_not:
        lines = list(trouble_lines(trial.plan, [trial.result]))
        for reason in why_not:
            lines += [yellow(reason.message), f"next: {reason.next}"]
        how = "not fresh" if run.outcome else ending(run)
        lines.append(red(f"its trial is {how}, so nothing was written"))
        code, runs = 1 if run.end == "failed" and not why_not else 2, run_infos([trial.result])
        return Added(code=code, lines=lines, name=name, file=file, runs=runs, why_not=why_not)
    declared |= {"inputs": learning.inputs(trial, trials), "outputs": learning.outputs(trial)}
    declared |= {"trusts": draft.trusts}
    declared = {key: value for key, value in declared.items() if value}
    config_edit.add_procedure(file, name, declared)
    ledger.progress.note(f"added to {file.name}:")
    ledger.progress.quote(config_edit.as_text(name, declared))
    # These runs are not recorded either, so that a first slip leaves no dissent behind.
    final = planner.project.procedure(name)
    last = check_result(check_once(planner, final, Request(gap=gap), Asked()), Asked())
    added = Added(name=name, file=file, procedure=declared, runs=last.runs, last=last)
    if not last.repeats:
        steps = [named.command("init")] if needs_ledger else []
        again = " && ".join([*steps, named.command("certify", name)])
        after = f"next: mend that or {file.name}, then run `{again}`"
        return structs.replace(added, code=last.code, lines=[*last.lines, after])
    if not needs_ledger:
        return added
    place = named.paths.ledger or file.parent / home.DEFAULT_NAME
    new = start_ledger(ledger.with_paths(ledger=place), None)
    said = f"new ledger at {new.ledger}, with its only admin key at {new.key}"
    return structs.replace(added, lines=[said], new_ledger=new.ledger)


def _not_fresh(
    ledger: LocalLedger, draft: Procedure, lapses: list[Lapse], words: Sequence[str]
) -> list[Reason]:
    """Return each lapse with its cure, which is an option, since there is no procedure yet."""
    trusts = draft.trusts | {key: freshness.WHY for one in lapses for key in one.keys}
    flags = [word for key, why in trusts.items() for word in ("--trust", f"{key}={why}")]
    flags += [f"--not-secret={name}" for name in draft.not_secret]
    accept = f"to accept that, run `{ledger.command('add', draft.name, *flags, '--', *words)}`"
    return [one._replace(accept=accept).reason for one in lapses]


def _require_no_secret(draft: Procedure) -> None:
    name = run_record.secret_in(draft, " ".join(draft.run))
    if name:
        raise Problem(
            f"the command seems to hold a secret ({name}), which the ledger would keep for good. "
            "Have it read a variable, and write the procedure by hand with that in `pass_env`. "
            f"If it is no secret, add {shlex.quote(f'--not-secret={name}')}."
        )


def _first_keys(
    name: str, command: Sequence[str], file: Path, folder: Path, not_secret: Sequence[str]
) -> dict[str, Any]:
    root = file.parent.resolve()
    if folder.resolve() != root:
        raise Problem(f"a procedure runs from its project's root. Give the command from {root}.")
    ConfigTable({}, "the command line").label("NAME", name)
    if file.exists() and name in config.procedures(name, file).values:
        cure = f"Choose another name, or run `ledgerd certify {name}`"
        raise Problem(f"{file} already has a procedure {name!r}. {cure}.")
    env, passed = {}, []
    words = [_program(command[0], root), *(_portable(word, root) for word in command[1:])]
    return {
        "run": words,
        "route": "fresh",
        "env": env,
        "pass_env": passed,
        "not_secret": [*not_secret],
    }


def _program(word: str, root: Path) -> str:
    """Return the command's first word. One in an environment is not copied, so it stays there."""
    path = Path(os.path.abspath(root / word))
    if os.sep in word and shutil.which(path.name) == str(path) and not path.is_relative_to(root):
        return path.name
    if os.sep in word and is_environment(path.parent.parent) and not os.path.isabs(word):
        return f"{ROOT}/{os.path.relpath(path, root)}"
    return _portable(word, root)


def _portable(word: str, root: Path) -> str:
    word = re.sub(rf"{re.escape(str(root))}(?![\w.-])", ROOT, word)
    for path in re.findall(r"/[^\s'\":;]+", word.replace(f"{ROOT}/", "")):
        if Places(root).shown(path).startswith("~"):
            raise Problem(
                f"the command names {path}, and a ledger should not hold a home folder's path. "
                "Put a program on PATH, and link a file into the project."
            )
    return word
