"""`add`, step by step: watch trials, write the procedure, try it as written, and certify it."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.host import home
from ledgerd.project import config, config_edit
from ledgerd.project.config import Declaration, read_procedure
from ledgerd.project.procedure import ConfigTable, Procedure
from ledgerd.runner import environment, run_record
from ledgerd.runner.plan import package_versions
from ledgerd.runner.trace_listing import ROOT, Places
from ledgerd.system import disk
from ledgerd.workflows.admin.init import NewLedger, init
from ledgerd.workflows.running import check
from ledgerd.workflows.running.certify import Certification, certify
from ledgerd.workflows.running.evidence import Request
from ledgerd.workflows.running.learning import keys
from ledgerd.workflows.running.learning.trials import Trial, Trials, is_environment
from ledgerd.workflows.session import Session


class Added(Struct):
    name: str
    file: Path
    trial: Trial
    declared: dict[str, Any] = {}
    """Empty if the command failed in its trial, so that nothing was written."""
    checked: check.Checked | None = None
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
    file = session.config.absolute() if session.config else config.nearest(folder)
    file = file or folder / config.FILE_NAME
    session = structs.replace(session, config=file) if folder != Path.cwd() else session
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
    is_to_make = named.ledger is not None and not named.ledger.exists()
    session = structs.replace(named, ledger=None) if is_to_make else named
    needs_ledger = is_to_make or not home.search(session.ledger)
    draft = _procedure(name, declared, file)
    _require_no_secret(draft)
    if not needs_ledger:
        session.require_newest_format()
    trials = Trials(session, draft)
    done = Added(name, file, trial := trials.last())
    if trial.result.run.end != "complete":
        return done

    declared |= {"inputs": keys.inputs(trial, trials), "outputs": keys.outputs(trial)}
    declared |= {"packages": _declarable(trial), "trace": True}
    done.declared = {key: value for key, value in declared.items() if value}
    config_edit.add_procedure(file, name, done.declared)
    session.progress.note(f"added to {file.name}:")
    session.progress.quote(config_edit.as_text(name, done.declared))

    # These runs are not recorded either, so that a first slip leaves no dissent behind.
    final = structs.replace(session.procedure(name), trace=False)
    done.checked = check.unrecorded(session, final, gap)
    if not done.checked.repeats:
        steps = [named.command("init")] * needs_ledger + [named.command("certify", name)]
        done.next_step = " && ".join(steps)
    elif needs_ledger:
        place = named.ledger or file.parent / home.DEFAULT_NAME
        done.ledger = init(structs.replace(session, ledger=place), None)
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
    plan, used = trial.plan, keys.packages(trial)
    with suppress(Problem):
        found = package_versions(structs.replace(plan.procedure, packages=list(used)), plan.values)
        return [name for name in used if found[name] == used[name]]
    return []
