"""Reads the keys of one procedure. docs/reference/procedures.md describes them."""

import math
import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ledgerd.outputs.decoders.sets import SETS
from ledgerd.project.config_masks import (
    check_pointer,
    check_tolerances,
    read_against,
    read_masks,
    read_relabel,
)
from ledgerd.project.config_outputs import Declared, Pin, read_outputs
from ledgerd.project.placeholders import NAME
from ledgerd.project.procedure import InputSpec, Procedure, Value
from ledgerd.project.table import Table
from ledgerd.records.model import Command, Instrument, as_list

WORKDIRS = ("fresh", "fixed", "in-place")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Declaration(Table):
    """A procedure's table, with what the readers of several keys need."""

    def __init__(self, table: Table, root: Path, pin: Pin | None = None) -> None:
        super().__init__(table.values, table.file, table.keys)
        self.root, self.decoders = root, SETS[-1]
        self._pin = pin or partial(_pin, root=root)

    @cached_property
    def declared(self) -> Declared:
        return read_outputs(self, self._pin, self.decoders)


def _pin(words: list[str], root: Path) -> Command:
    from ledgerd.outputs import decode_commands

    return decode_commands.pin(words, root)


class Key(NamedTuple):
    read: Callable[[Declaration, str], Any] | None
    """Gives the Procedure's field of the same name. None for a key that is read with another."""
    needs_launch: bool = False
    """It means nothing for steps that a person carries out."""


def read_procedure(name: str, table: Declaration) -> Procedure:
    """Raises Problem, naming the file and the key."""
    if "run" not in table.values and "steps" not in table.values:
        raise table.problem("run", "is missing; give a command, or steps for a person")
    if "route" not in table.values:
        cause = 'is missing; say how the state is reached, such as route = "fresh" or "load"'
        raise table.problem("route", cause)
    fields = table.declared._asdict()
    fields |= {k: read(table, k) for k, (read, _) in KEYS.items() if read and k in table.values}
    fields["masks"], reasons = fields.get("masks", ({}, {}))
    fields["against"], more = fields.get("against", ({}, {}))
    made = Procedure(name=name, root=table.root, origin=table, reasons=reasons | more, **fields)
    oldest_allowed = table.get("decoders", 1)
    if not 1 <= oldest_allowed <= len(SETS):
        raise table.problem("decoders", f"is the number of a decoder set, 1 to {len(SETS)}")
    if oldest_allowed == len(SETS):
        made = made.read_with(SETS[-1])
    check_tolerances(made)
    return made


def read_command(table: Table, key: str) -> Value:
    value = table.one_of(key, str, list)
    command = value if isinstance(value, str) else [item.word(key) for item in table.items(key)]
    if not command or not (command if isinstance(command, str) else command[0]).strip():
        raise table.problem(key, "is empty")
    return command


def _steps(table: Declaration, _: str) -> list[str]:
    for key in (key for key in table.values if KEYS[key].needs_launch):
        raise table.problem(key, "is for a command that ledgerd launches, and this has steps")
    if any(spec.stream for spec in table.declared.outputs.values()):
        raise table.problem("outputs", "a procedure with steps must name the files that it writes")
    if not (steps := table.strings("steps")) or not all(map(str.strip, steps)):
        raise table.problem("steps", "is empty, or has an empty step")
    return steps


def _instruments(table: Table, key: str) -> dict[str, Instrument]:
    every, found = table.table(key), {}
    for name in every.values:
        entry = every.table(every.label(name, name))
        entry.allow(["must_agree"] if "steps" in table.values else ["must_agree", "env", "run"])
        if name.startswith(("vary:", "pin:")):
            raise every.problem(name, "such names are those of `check --vary`")
        if "steps" not in table.values and not (entry.values.get("env") or "run" in entry.values):
            raise entry.problem(None, "needs an `env` or a `run`, or its runs would be controls")
        must_agree = entry.get("must_agree", False)
        run = read_command(entry, "run") if "run" in entry.values else ""
        found[name] = Instrument(name=name, must_agree=must_agree, run=run, env=_env(entry, "env"))
    return found


def _pinned_to(table: Table, key: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{4,64}", text := table.get(key, "")):
        raise table.problem(key, f"must be the ID of a run or a row, not {text!r}")
    return text


def _interval(table: Table, key: str) -> float:
    text = table.values[key]
    parts = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])|(\S)", str(text))
    if any(other for _, _, other in parts) or not any(float(number) for number, _, _ in parts):
        raise table.problem(key, f'must be a time such as "24h", "90m" or "1d 12h", not {text!r}')
    return sum(float(number) * _UNITS[unit] for number, unit, _ in parts)


def _inputs(table: Table, _: str) -> list[InputSpec]:
    specs = []
    for item in table.items("inputs"):
        value = item.one_of("inputs", str, dict)
        entry = item.child("inputs", {"path": value} if isinstance(value, str) else value)
        entry.allow(["path", "link"])
        if not entry.get("path", ""):
            raise table.problem("inputs", "an input has no path")
        specs.append(InputSpec(entry.get("path", ""), entry.get("link", False)))
    return specs


def _params(procedure: Table, name: str) -> dict[str, Value]:
    table = procedure.table(name)
    for key in table.values:
        if key == "root" or not re.fullmatch(NAME, key):
            raise table.problem(key, "a parameter's name is letters, digits, _ and -, and not root")
    return {
        key: [item.word(key) for item in table.items(key)]
        if isinstance(value, list)
        else table.word(key)
        for key, value in table.values.items()
    }


def _each(procedure: Table, name: str) -> dict[str, list[str]]:
    found = {key: [*dict.fromkeys(as_list(v))] for key, v in _params(procedure, name).items()}
    for key in (key for key, values in found.items() if not values):
        raise procedure.table(name).problem(key, "has no values")
    return found


def _variables(table: Table, key: str, names: Iterable[str] | None = None) -> list[str]:
    for name in (names := table.strings(key) if names is None else names):
        if not re.fullmatch(r"[^=\s\0]+", name):
            raise table.problem(key, f"{name!r} is not the name of an environment variable")
    return sorted(set(names))


def _env(table: Table, key: str) -> dict[str, str]:
    env = table.table(key)
    return {name: env.word(name) for name in _variables(table, key, env.values)}


def _pass_env(table: Table, key: str) -> list[str]:
    for both in set(names := _variables(table, key)) & table.table("env").values.keys():
        raise table.problem(key, f"{both} is also set in env; keep one of the two")
    return names


def _facts(table: Table, key: str) -> dict[str, str]:
    facts = table.table(key)
    for name in facts.values:
        if check_pointer(facts, facts.label(name, name), facts.get(name, "")) is None:
            raise facts.problem(name, 'must name its input, as in "save:/game/turn"')
    return facts.values


def _exit(table: Table, key: str) -> object:
    if (value := table.values[key]) != "any" and (type(value) is not int or not 0 <= value <= 255):
        raise table.problem(key, f'must be a number from 0 to 255, or "any", not {value!r}')
    return value


def _timeout(table: Table, key: str) -> object:
    if type(seconds := table.values[key]) not in (int, float) or not 0 < seconds < math.inf:
        raise table.problem(key, f"must be a number of seconds above 0, not {seconds!r}")
    return seconds


def _sandbox(table: Table, key: str) -> bool:
    if (wanted := table.get(key, False)) and table.values.get("workdir") == "in-place":
        raise table.problem(key, 'needs a folder of its own, so it cannot go with "in-place"')
    return wanted


def _reads(table: Table, key: str) -> list[str]:
    for path in (paths := table.strings(key)):
        if not path.strip() or "\0" in path or len(path) > 1000:
            raise table.problem(key, f"{path[:80]!r} is not a path")
    return sorted({posixpath.normpath(path) for path in paths})


def _packages(table: Table, key: str) -> list[str]:
    names = set()
    for text in table.strings(key):
        found = re.fullmatch(r"(python|deb) ?: ?([a-z0-9][a-z0-9_.+-]{0,99})", text.strip().lower())
        if not found:
            cause = f'{text!r} is not a name such as "python:numpy" or "deb:gcc-12"'
            raise table.problem(key, f"{cause}. Give no version: the installed one is taken")
        names.add(package_name(*found.groups()))
    return sorted(names)


def package_name(kind: str, name: str) -> str:
    """In the one spelling that a subject holds. For Python, that is PEP 503's."""
    return f"{kind}:{re.sub('[-_.]+', '-', name).lower() if kind == 'python' else name}"


KEYS = {
    "extends": Key(None),
    "outputs": Key(None),
    "decoders": Key(None),
    "masks": Key(lambda t, key: read_masks(t.table(key), t.declared.outputs, t.decoders)),
    "against": Key(lambda t, key: read_against(t.table(key), t.declared.outputs)),
    "relabel": Key(lambda t, key: read_relabel(t.table(key), t.declared.outputs)),
    "route": Key(lambda t, key: t.label(key, t.get(key, ""))),
    "run": Key(read_command, needs_launch=True),
    "steps": Key(_steps),
    "inputs": Key(_inputs),
    "stdin": Key(lambda t, key: t.get(key, ""), needs_launch=True),
    "params": Key(_params),
    "each": Key(_each),
    "require_params": Key(Table.strings),
    "env": Key(_env, needs_launch=True),
    "pass_env": Key(_pass_env, needs_launch=True),
    "not_secret": Key(Table.strings),
    "note_env": Key(_variables),
    "versions": Key(lambda t, key: [read_command(item, key) for item in t.items(key)]),
    "tools": Key(Table.strings),
    "exit": Key(_exit, needs_launch=True),
    "workdir": Key(lambda t, key: t.choice(key, WORKDIRS), needs_launch=True),
    "timeout": Key(_timeout, needs_launch=True),
    "trace": Key(lambda t, key: t.get(key, False), needs_launch=True),
    "sandbox": Key(_sandbox, needs_launch=True),
    "reads": Key(_reads, needs_launch=True),
    "packages": Key(_packages),
    "fail_on": Key(Table.regex, needs_launch=True),
    "instruments": Key(_instruments),
    "pinned_to": Key(_pinned_to),
    "facts": Key(_facts),
    "require_facts": Key(Table.strings),
    "reverify": Key(_interval, needs_launch=True),
    "on_contested": Key(read_command),
}
"""Every key that a procedure may have. One that is absent keeps the Procedure's default."""
