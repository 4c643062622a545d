"""`add`, step by step: watch trials, write the procedure, try it as written, and certify it.

MEND_ The answer of `add`.
"""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec import Struct, structs

from ledgerd.actions.certify import Certification, certify
from ledgerd.actions.evidence import Request
from ledgerd.actions.new_ledger import NewLedger, init
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.commands.add import learning
from ledgerd.commands.add.learning import Trial, Trials, is_environment
from ledgerd.commands.certify import certification_reply
from ledgerd.commands.check import check_reply
from ledgerd.commands.check.runs import Checked, unrecorded
from ledgerd.host import home
from ledgerd.project import config, config_edit
from ledgerd.project.config import Declaration, read_procedure
from ledgerd.project.procedure import ConfigTable, Procedure
from ledgerd.render import runs
from ledgerd.render.lines import Line, red
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.runner import environment, run_record
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.packages import declared_versions
from ledgerd.runner.trace_listing import ROOT, Places
from ledgerd.runner.vary import Asked
from ledgerd.system import disk


class Added(Struct):
    name: str
    file: Path
    trial: Trial
    declared: dict[str, Any] = {}
    """Empty if the command failed in its trial, so that nothing was written."""
    checked: Checked | None = None
    next_step: str = ""
    """What certifies it, once it repeats."""
    ledger: NewLedger | None = None
    certification: Certification | None = None


def add(
    session: Session,
    name: str,
    command: Sequence[str],
    gap: float,
    folder: Path,
    not_secret: Sequence[str] = (),
) -> Added:
    """Raises Problem before any run if the procedure could not be kept."""
    file = session.paths.config.absolute() if session.paths.config else config.nearest(folder)
    file = file or folder / config.FILE_NAME
    session = session.with_paths(config=file) if folder != Path.cwd() else session
    # One at a time: a trial copies the folder, in which another would be writing.
    on_wait = partial(session.progress.note, "waiting for another command to leave the folder")
    with disk.locked(folder, on_wait, os.O_RDONLY | os.O_DIRECTORY):
        done = _learn(
            session, name, _first_keys(name, command, file, folder, not_secret), file, gap
        )
    if done.checked and done.checked.repeats:
        done.certification = certify(session, Request([name], gap=gap))
    return done


def _learn(named: Session, name: str, declared: dict[str, Any], file: Path, gap: float) -> Added:
    """Writes the procedure and tries it. If it repeats, there is then a ledger."""
    # A ledger that is named but not yet made has nothing to say about the trials.
    is_to_make = named.paths.ledger is not None and not named.paths.ledger.exists()
    session = named.with_paths(ledger=None) if is_to_make else named
    needs_ledger = is_to_make or not home.search(session.paths.ledger)
    draft = _procedure(name, declared, file)
    _require_no_secret(draft)
    if not needs_ledger:
        session.require_newest_format()
    trials = Trials(session, draft)
    done = Added(name, file, trial := trials.last())
    if trial.result.run.end != "complete":
        return done

    declared |= {"inputs": learning.inputs(trial, trials), "outputs": learning.outputs(trial)}
    declared |= {"packages": _declarable(trial), "trace": True}
    done.declared = {key: value for key, value in declared.items() if value}
    config_edit.add_procedure(file, name, done.declared)
    session.progress.note(f"added to {file.name}:")
    session.progress.quote(config_edit.as_text(name, done.declared))

    # These runs are not recorded either, so that a first slip leaves no dissent behind.
    final = structs.replace(session.procedure(name), trace=False)
    done.checked = unrecorded(session, final, gap)
    if not done.checked.repeats:
        steps = [named.command("init")] * needs_ledger + [named.command("certify", name)]
        done.next_step = " && ".join(steps)
    elif needs_ledger:
        place = named.paths.ledger or file.parent / home.DEFAULT_NAME
        done.ledger = init(session.with_paths(ledger=place), None)
    return done


def _require_no_secret(draft: Procedure) -> None:
    if name := run_record.secret_in(draft, " ".join(draft.run)):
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
    env, passed = environment.influential_variables()
    words = [_program(command[0], root), *(_portable(word, root) for word in command[1:])]
    return {
        "run": words,
        "route": "fresh",
        "env": env,
        "pass_env": passed,
        "not_secret": [*not_secret],
    }


def _program(word: str, root: Path) -> str:
    """A program in an environment is not copied, so it is named where it is."""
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


def _procedure(name: str, declared: dict[str, Any], file: Path) -> Procedure:
    table = ConfigTable(declared, file, ("procedures", name))
    return read_procedure(name, Declaration(table, file.parent.resolve()))


def _declarable(trial: Trial) -> list[str]:
    """Those that the procedure's own interpreter reports. A script may have started another."""
    plan, used = trial.plan, learning.packages(trial)
    with suppress(Problem):
        found = declared_versions(structs.replace(plan.procedure, packages=list(used)), plan.values)
        return [name for name in used if found[name] == used[name]]
    return []


class AddJson(Json):
    name: str
    file: Path
    procedure: dict[str, Any] | None
    new_ledger: Path | None


class NoRowJson(Json):
    row: None = None


class TrialJson(Json):
    runs: list[runs.RunInfo]


def added_reply(done: Added) -> Reply:
    data = AddJson(
        done.name, done.file, done.declared or None, done.ledger.path if done.ledger else None
    )
    lines: list[Line] = []
    if new := done.ledger:
        lines += [f"new ledger at {new.path}, with its only admin key at {new.host.key}"]
    if done.certification:
        reply = certification_reply(done.certification)
        return reply_of(reply.code, [data, *reply.parts], [*lines, *reply.lines])
    if done.checked:
        reply = check_reply(done.checked, Asked(), is_trial=True)
        after = f"next: mend that or {done.file.name}, then run `{done.next_step}`"
        return reply_of(reply.code, [data, NoRowJson(), *reply.parts], [*reply.lines, after])
    plan, result = done.trial.plan, done.trial.result
    lines += runs.trouble_lines(plan, [result])
    lines += [red(f"its trial is {runs.ending(result.run)}, so nothing was written")]
    code = 1 if result.run.end == "failed" else 2
    return reply_of(code, [data, NoRowJson(), TrialJson(runs.run_infos([result]))], lines)


@click.argument("name")
@options.words("words", "-- COMMAND...", required=True)
@options.gap_option(DEFAULT_GAP)
@options.repeated("--not-secret NAME", "This flag or variable only looks like a secret.")
def command(name: str, words: tuple[str, ...], gap: float, not_secret: tuple[str, ...]) -> Reply:
    """Learn a procedure by watching a command, and certify it.

    It writes ledgerd.toml, and makes a ledger if there is none. The command runs several times,
    in copies of this folder. Exits 1 if it fails or does not repeat.

    Example: ledgerd add train -- python train.py
    """
    return added_reply(add(options.session(), name, words, gap, Path.cwd(), not_secret))
