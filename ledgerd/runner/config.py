"""Finds and reads ledgerd.toml. docs/procedures.md describes its keys."""

import codecs
import math
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, cast

from ledgerd.errors import Problem, did_you_mean
from ledgerd.records.model import OutputSpec, Workdir
from ledgerd.runner.config_masks import check_pointer, read_against, read_masks, read_relabel
from ledgerd.runner.config_outputs import read_outputs
from ledgerd.runner.placeholders import NAME
from ledgerd.runner.procedure import InputSpec, Procedure, Value
from ledgerd.runner.table import Table

FILE_NAME = "ledgerd.toml"
WORKDIRS = ("fresh", "fixed", "in-place")

KEYS = (
    *("run", "route", "extends", "params", "require_params", "inputs", "stdin", "outputs"),
    *("env", "pass_env", "note_env", "versions", "tools", "exit", "workdir", "timeout"),
    *("fail_on", "masks", "against", "relabel", "facts", "require_facts"),
    *("steps", "reverify", "on_contested"),
)
_LAUNCH_KEYS = (
    "run",
    "stdin",
    "env",
    "pass_env",
    "exit",
    "workdir",
    "timeout",
    "fail_on",
    "reverify",
)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_MISREAD_QUOTES = "\u201c\u201d\u2018\u2019"


def load(name: str, named_file: Path | None = None) -> Procedure:
    top = _top(name, named_file)
    every = top.table("procedures")
    if name not in every.values:
        hint = did_you_mean(name, every.values, "procedures")
        raise Problem(f"{every.file}: there is no procedure {name!r}; {hint}")
    every.label(name, name)
    root = Path(every.file).parent.resolve()
    shared = {key: _command(top, key) for key in top.values.keys() & {"on_contested"}}
    return _procedure(name, root, every.child(name, shared | _merged(every, name)))


def locate(named_file: Path | None) -> Path | None:
    here = Path.cwd()
    nearest = (f for folder in (here, *here.parents) if (f := folder / FILE_NAME).exists())
    return named_file.absolute() if named_file else next(nearest, None)


def procedures(wanted: str, named_file: Path | None) -> Table:
    return _top(wanted, named_file).table("procedures")


def _top(wanted: str, named_file: Path | None) -> Table:
    if (file := locate(named_file)) is None:
        raise Problem(
            f"there is no {FILE_NAME} here or above. The smallest one is:\n\n"
            f"[procedures.{wanted if re.fullmatch(NAME, wanted) else 'mine'}]\n"
            'run = "your command"\nroute = "fresh"'
        )
    top = Table(_parse(file), file)
    top.allow(["procedures", "on_contested"])
    return top


def _parse(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise Problem(f"{file}: there is no such regular file")
    data = file.read_bytes()
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Problem(f"{file}: line {line} is not UTF-8. Save the file as UTF-8.") from error
    try:
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except (ValueError, RecursionError) as error:
        raise Problem(f"{file}: {error}{_syntax_hint(text, str(error))}") from error


def _syntax_hint(text: str, error: str) -> str:
    lines = re.split(r"\r\n|\r|\n", text)
    if not (place := re.search(r"line (\d+)", error)):
        return ""
    line = lines[int(place[1]) - 1]
    hint = ""
    if "\\" in line and '"' in line:
        hint = "\nIn TOML a backslash is literal only inside 'single quotes'."
    elif any(mark in line for mark in _MISREAD_QUOTES):
        hint = "\nTOML takes straight quotes only."
    elif "\xa0" in line:
        hint = "\nThat line has a no-break space."
    return f"\n  {line.strip()[:200]}{hint}"


def _merged(procedures: Table, name: str, *children: str) -> dict[str, Any]:
    table = procedures.table(name)
    table.allow(KEYS)
    if not (base := table.get("extends", "")):
        return table.values
    if base in (name, *children):
        raise table.problem("extends", f"goes in a circle through {base!r}")
    if base not in procedures.values:
        hint = did_you_mean(base, procedures.values, "procedures")
        raise table.problem("extends", f"there is no procedure {base!r}; {hint}")
    return _merged(procedures, base, name, *children) | table.values


def _procedure(name: str, root: Path, table: Table) -> Procedure:
    if "run" not in table.values and "steps" not in table.values:
        raise table.problem("run", "is missing; give a command, or steps for a person")
    if "route" not in table.values:
        cause = 'is missing; say how the state is reached, such as route = "fresh" or "load"'
        raise table.problem("route", cause)
    outputs, decode, commands, not_kept = read_outputs(table, root)
    masks, reasons = read_masks(table.table("masks"), outputs)
    against, more_reasons = read_against(table.table("against"), outputs)
    env, facts = table.table("env"), table.table("facts")
    pass_env = _variables(table, "pass_env", table.strings("pass_env"))
    note_env = _variables(table, "note_env", table.strings("note_env"))
    for both in set(pass_env) & set(env.values):
        raise table.problem("pass_env", f"{both} is also set in env; keep one of the two")
    for key in facts.values:
        if check_pointer(facts, facts.label(key, key), facts.get(key, "")) is None:
            raise facts.problem(key, 'must name its input, as in "save:/game/turn"')
    return Procedure(
        name=name,
        root=root,
        origin=table,
        run=_command(table, "run") if "run" in table.values else "",
        steps=_steps(table, outputs),
        route=table.label("route", table.get("route", "")),
        outputs=outputs,
        inputs=_inputs(table),
        stdin=table.get("stdin", ""),
        params=_params(table.table("params")),
        require_params=table.strings("require_params"),
        env={key: env.word(key) for key in _variables(table, "env", list(env.values))},
        pass_env=pass_env,
        note_env=note_env,
        versions=[_command(item, "versions") for item in _items(table, "versions")],
        tools=table.strings("tools"),
        exit=_exit(table),
        workdir=cast(Workdir, table.choice("workdir", WORKDIRS)),
        timeout=_timeout(table),
        fail_on=table.regex("fail_on"),
        masks=masks,
        reasons=reasons | more_reasons,
        decode=decode,
        commands=commands,
        against=against,
        relabel=read_relabel(table.table("relabel"), outputs),
        not_kept=not_kept,
        facts=facts.values,
        require_facts=table.strings("require_facts"),
        reverify=_interval(table, "reverify"),
        on_contested=_command(table, "on_contested") if "on_contested" in table.values else "",
    )


def _items(table: Table, key: str) -> list[Table]:
    """Each item of a list as a table of that one key, so that complaints name the key."""
    value = table.one_of(key, list, str)
    items = [value] if isinstance(value, str) else value or []
    return [Table({key: item}, table.file, table.keys) for item in items]


def _command(table: Table, key: str) -> Value:
    value = table.one_of(key, str, list)
    command = value if isinstance(value, str) else [item.word(key) for item in _items(table, key)]
    if not command or not (command if isinstance(command, str) else command[0]).strip():
        raise table.problem(key, "is empty")
    return command


def _steps(table: Table, outputs: dict[str, OutputSpec]) -> list[str]:
    if "steps" not in table.values:
        return []
    for key in table.values.keys() & set(_LAUNCH_KEYS):
        raise table.problem(key, "is for a command that ledgerd launches, and this has steps")
    if any(spec.stream for spec in outputs.values()):
        raise table.problem("outputs", "a procedure with steps must name the files that it writes")
    if not (steps := table.strings("steps")) or not all(map(str.strip, steps)):
        raise table.problem("steps", "is empty, or has an empty step")
    return steps


def _interval(table: Table, key: str) -> float | None:
    if (text := table.values.get(key)) is None:
        return None
    parts = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])|(\S)", str(text))
    if any(other for _, _, other in parts) or not any(float(number) for number, _, _ in parts):
        raise table.problem(key, f'must be a time such as "24h", "90m" or "1d 12h", not {text!r}')
    return sum(float(number) * _UNITS[unit] for number, unit, _ in parts)


def _inputs(table: Table) -> list[InputSpec]:
    specs = []
    for item in _items(table, "inputs"):
        value = item.one_of("inputs", str, dict)
        entry = item.child("inputs", {"path": value} if isinstance(value, str) else value)
        entry.allow(["path", "link"])
        if not entry.get("path", ""):
            raise table.problem("inputs", "an input has no path")
        specs.append(InputSpec(entry.get("path", ""), entry.get("link", False)))
    return specs


def _params(table: Table) -> dict[str, Value]:
    for key in table.values:
        if key == "root" or not re.fullmatch(NAME, key):
            raise table.problem(key, "a parameter's name is letters, digits, _ and -, and not root")
    return {
        key: [item.word(key) for item in _items(table, key)]
        if isinstance(value, list)
        else table.word(key)
        for key, value in table.values.items()
    }


def _variables(table: Table, key: str, names: list[str]) -> list[str]:
    for name in names:
        if not re.fullmatch(r"[^=\s\0]+", name):
            raise table.problem(key, f"{name!r} is not the name of an environment variable")
    return sorted(set(names))


def _exit(table: Table) -> int | Literal["any"]:
    value = table.values.get("exit", 0)
    if value == "any":
        return "any"
    if type(value) is not int or not 0 <= value <= 255:
        raise table.problem("exit", f'must be a number from 0 to 255, or "any", not {value!r}')
    return value


def _timeout(table: Table) -> float | None:
    seconds: float | None = table.values.get("timeout")
    if seconds is not None and (type(seconds) not in (int, float) or not 0 < seconds < math.inf):
        raise table.problem("timeout", f"must be a number of seconds above 0, not {seconds!r}")
    return seconds
