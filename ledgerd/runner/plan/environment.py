"""The environment that a command gets, and what `versions` print in it."""

import os
from pathlib import Path
from subprocess import DEVNULL

from ledgerd.base.text import clip
from ledgerd.project import placeholders
from ledgerd.project.placeholders import Values
from ledgerd.project.procedure import Procedure, Value
from ledgerd.project.shell import Unsafe
from ledgerd.records.text import bounded
from ledgerd.system import scratch, utf8
from ledgerd.system.process_tree import started

_VERSION_SECONDS = 120


def environment(procedure: Procedure, values: Values, home: Path) -> dict[str, str]:
    if procedure.ad_hoc:
        withheld = {"PWD", *procedure.withheld}
        return {name: value for name, value in os.environ.items() if name not in withheld}
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        **{name: os.environ[name] for name in procedure.pass_env if name in os.environ},
        **{name: placeholders.fill(text, values) for name, text in procedure.env.items()},
    }


def command_line(procedure: Procedure, key: str, command: Value, values: Values) -> list[str]:
    try:
        words = placeholders.command_line(command, values)
    except Unsafe as error:
        raise procedure.problem(key, str(error)) from error
    utf8.require(words)
    if not words:
        raise procedure.problem(key, "is empty once its parameters are filled in")
    return words


def versions(procedure: Procedure, values: Values) -> dict[str, str]:
    printed = {}
    for command in procedure.versions:
        name = command if isinstance(command, str) else " ".join(command)
        try:
            # The run's own environment: a version manager may pick another tool in the caller's.
            with scratch.folder() as top:
                (home := top / "home").mkdir()
                words = command_line(procedure, "versions", command, values)
                env = environment(procedure, values, home)
                with (top / "printed").open("a+b") as log:
                    how = {"stdin": DEVNULL, "stdout": log, "stderr": log}
                    with started(words, top, (), cwd=procedure.root, env=env, **how) as tree:
                        status = tree.wait(_VERSION_SECONDS)
                    log.seek(0)
                    output = log.read()
        except OSError as error:
            raise procedure.problem("versions", f"`{name}` could not run: {error}") from error
        text = os.fsdecode(output).strip()
        if status is None:
            raise procedure.problem("versions", f"`{name}` timed out after {_VERSION_SECONDS} s")
        if status or not text:
            said = f"printed {clip(text, 200)!r}" if text else "printed nothing"
            raise procedure.problem("versions", f"`{name}` exited {status} and {said}")
        printed[bounded(name)] = bounded(text)
    return printed
