"""Finds and parses ledgerd.toml, and reads the keys of a procedure.

docs/reference/procedures.md describes them. KEYS is the one table of them.
"""

import codecs
import math
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.formats import decode_commands
from ledgerd.formats.sets import SETS
from ledgerd.project import trusts
from ledgerd.project.config_masks import check_pointer, read_against, read_masks, read_relabel
from ledgerd.project.config_outputs import DEFAULT_OUTPUTS, DeclaredOutputs, Pin, read_outputs
from ledgerd.project.params import NAME, OWN_NAMES
from ledgerd.project.procedure import (
    ConfigTable,
    InputSpec,
    Judging,
    Origin,
    Procedure,
    Value,
    check_tolerances,
)
from ledgerd.records.model import MAX_EXIT, Instrument, as_list

FILE_NAME = "ledgerd.toml"
WORKDIRS = ("fresh", "fixed", "in-place")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TAKEN = ", ".join(sorted(OWN_NAMES))
_MISREAD_QUOTES = "\u201c\u201d\u2018\u2019"


class Declaration(ConfigTable):
    """A procedure's table, with what the readers of several keys need."""

    def __init__(self, table: ConfigTable, root: Path, pin: Pin | None = None) -> None:
        super().__init__(table.values, table.file, table.keys)
        self.root, self.decoders = root, SETS[-1]
        self._pin = pin or partial(decode_commands.pin, root=root)

    @cached_property
    def declared(self) -> DeclaredOutputs:
        if "outputs" not in self.values:
            return DeclaredOutputs(DEFAULT_OUTPUTS, {}, {}, frozenset())
        return read_outputs(self, self._pin, self.decoders)


class ConfigKey(NamedTuple):
    read: Callable[[Declaration, str], Any] | None
    """Gives the Procedure's field of the same name. None for a key that is read with another."""
    needs_launch: bool = False
    """It means nothing for steps that a person carries out."""


def load(name: str, named_file: Path | None = None) -> Procedure:
    """Return a procedure of the named or nearest file. Raise Problem for any fault in it."""
    top = read(name, named_file)
    return procedure_in(top, name, Path(top.file).parent.resolve())


def procedure_in(top: ConfigTable, name: str, root: Path, pin: Pin | None = None) -> Procedure:
    return read_procedure(name, Declaration(keys_in(top, name), root, pin))


def names_in(top: ConfigTable) -> list[str]:
    """Return the procedures' names, but for those that are only there to be extended."""
    every = top.table("procedures")
    bases = {every.table(name).get("extends", "") for name in every.values}
    return [n for n in every.values if n not in bases or {"run", "steps"} & {*_merged(every, n)}]


def locate(named_file: Path | None) -> Path | None:
    """Return the named file, or the nearest ledgerd.toml, or None if there is none."""
    return named_file.absolute() if named_file else nearest(Path.cwd())


def nearest(here: Path) -> Path | None:
    candidates = (folder / FILE_NAME for folder in (here, *here.parents))
    return next((file for file in candidates if file.exists()), None)


def procedures(wanted: str, named_file: Path | None) -> ConfigTable:
    return read(wanted, named_file).table("procedures")


def read(wanted: str, named_file: Path | None) -> ConfigTable:
    """Parse the named or nearest file. If there is none, the Problem shows one for `wanted`."""
    file = locate(named_file)
    if file is None:
        raise Problem(
            f"there is no {FILE_NAME} here or above. `ledgerd add NAME -- COMMAND` writes one. "
            "The smallest one is:\n\n"
            f"[procedures.{wanted if re.fullmatch(NAME, wanted) else 'mine'}]\n"
            'run = "your command"\nroute = "fresh"'
        )
    if not file.is_file():
        raise Problem(f"{file}: there is no such regular file")
    return parse(file.read_bytes(), file)


@lru_cache(maxsize=8)
def parse(data: bytes, file: Path | str) -> ConfigTable:
    top = ConfigTable(_parse_bytes(data, file), file)
    top.allow(["procedures", "on_contested"])
    return top


def _parse_bytes(data: bytes, file: Path | str) -> dict[str, Any]:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Problem(f"{file}: line {line} is not UTF-8. Save the file as UTF-8.") from error
    try:
        return _with_sweeps_as_spelt(text.replace("\r\n", "\n").replace("\r", "\n"))
    except (ValueError, RecursionError) as error:
        raise Problem(f"{file}: {error}{_syntax_hint(text, str(error))}") from error


def _with_sweeps_as_spelt(text: str) -> dict[str, Any]:
    """Parse TOML, but keep the floats in `each` as text: version 3.10 is not 3.1."""
    top = tomllib.loads(text)
    every = top["procedures"] if isinstance(top.get("procedures"), dict) else {}
    swept = [name for name, keys in every.items() if isinstance(keys, dict) and "each" in keys]
    if swept:
        spelt = tomllib.loads(text, parse_float=str)["procedures"]
        for name in swept:
            every[name]["each"] = spelt[name]["each"]
    return top


def _syntax_hint(text: str, error: str) -> str:
    lines = re.split(r"\r\n|\r|\n", text)
    place = re.search(r"line (\d+)", error)
    if not place:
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


def keys_in(top: ConfigTable, name: str) -> ConfigTable:
    every = top.table("procedures")
    if name not in every.values:
        hint = did_you_mean(name, every.values, "procedures")
        raise Problem(f"{every.file}: there is no procedure {name!r}; {hint}")
    every.label(name, name)
    shared = {key: _command(top, key) for key in top.values.keys() & {"on_contested"}}
    return every.child(name, shared | _merged(every, name))


# In these, "..." stands for the inherited entries.
_EXTENDED_LISTS = ("inputs", "except", "reads", "pass_env", "tools", "versions", "packages")


def _merged(procedures: ConfigTable, name: str, *children: str) -> dict[str, Any]:
    """Return a procedure's keys, on top of those of all that it extends."""
    table = procedures.table(name)
    table.allow(KEYS)
    base = table.get("extends", "")
    if not base:
        return table.values
    if base in (name, *children):
        raise table.problem("extends", f"goes in a circle through {base!r}")
    if base not in procedures.values:
        hint = did_you_mean(base, procedures.values, "procedures")
        raise table.problem("extends", f"there is no procedure {base!r}; {hint}")
    inherited, own = _merged(procedures, base, name, *children), dict(table.values)
    for key in (key for key in _EXTENDED_LISTS if isinstance(own.get(key), list)):
        theirs = inherited.get(key, [])
        theirs = theirs if isinstance(theirs, list) else [theirs]
        own[key] = [one for entry in own[key] for one in (theirs if entry == "..." else [entry])]
    return inherited | own


def read_procedure(name: str, table: Declaration) -> Procedure:
    """Return the procedure that a table declares. Raise Problem, naming the file and the key."""
    if "run" not in table.values and "steps" not in table.values:
        raise table.problem("run", "is missing; give a command, or steps for a person")
    if "route" not in table.values:
        cause = 'is missing; say how the state is reached, such as route = "fresh" or "load"'
        raise table.problem("route", cause)
    fields = table.declared._asdict()
    fields |= {k: read(table, k) for k, (read, _) in KEYS.items() if read and k in table.values}
    fields["excepted"] = fields.pop("except", [])
    fields["masks"], reasons = fields.get("masks", ({}, {}))
    fields["against"], more = fields.get("against", ({}, {}))
    judged = {key: fields.pop(key) for key in Judging.__struct_fields__ if key in fields}
    judging = Judging(reasons=reasons | more, **judged)
    made = Procedure(name=name, root=table.root, origin=Origin(table), judging=judging, **fields)
    oldest_allowed = table.get("decoders", 1)
    if not 1 <= oldest_allowed <= len(SETS):
        raise table.problem("decoders", f"is the number of a decoder set, 1 to {len(SETS)}")
    made = made.with_judging(oldest_set=oldest_allowed)
    if oldest_allowed == len(SETS):
        made = made.read_with(SETS[-1])
    check_tolerances(made)
    return made


def _command(table: ConfigTable, key: str) -> Value:
    value = table.one_of(key, str, list)
    command = value if isinstance(value, str) else [item.word(key) for item in table.items(key)]
    if not command or not (command if isinstance(command, str) else command[0]).strip():
        raise table.problem(key, "is empty")
    return command


def _steps(table: Declaration, _: str) -> list[str]:
    keys = [key for key in table.values if KEYS[key].needs_launch]
    if keys:
        raise table.problem(keys[0], "is for a command that ledgerd launches, and this has steps")
    if any(spec.stream for spec in table.declared.outputs.values()):
        raise table.problem("outputs", "a procedure with steps must name the files that it writes")
    steps = table.strings("steps")
    if not steps or not all(map(str.strip, steps)):
        raise table.problem("steps", "is empty, or has an empty step")
    return steps


def _instruments(table: ConfigTable, key: str) -> dict[str, Instrument]:
    every, found = table.table(key), {}
    for name in every.values:
        entry = every.table(every.label(name, name))
        entry.allow(["must_agree"] if "steps" in table.values else ["must_agree", "env", "run"])
        if name.startswith(("vary:", "pin:")):
            raise every.problem(name, "such names are those of `check --vary`")
        if "steps" not in table.values and not (entry.values.get("env") or "run" in entry.values):
            raise entry.problem(None, "needs an `env` or a `run`, or its runs would be controls")
        must_agree = entry.get("must_agree", False)
        run = _command(entry, "run") if "run" in entry.values else ""
        found[name] = Instrument(name=name, must_agree=must_agree, run=run, env=_env(entry, "env"))
    return found


def _pinned_to(table: ConfigTable, key: str) -> str:
    text = table.get(key, "")
    if not re.fullmatch("[0-9a-fA-F]{4,64}", text):
        raise table.problem(key, f"must be the ID of a run or a row, not {text!r}")
    return text


def _interval(table: ConfigTable, key: str) -> float:
    text = table.values[key]
    parts = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])|(\S)", str(text))
    if any(other for _, _, other in parts) or not any(float(number) for number, _, _ in parts):
        raise table.problem(key, f'must be a time such as "24h", "90m" or "1d 12h", not {text!r}')
    return sum(float(number) * _UNITS[unit] for number, unit, _ in parts)


def _inputs(table: ConfigTable, _: str) -> list[InputSpec]:
    specs = []
    for item in table.items("inputs"):
        value = item.one_of("inputs", str, dict)
        entry = item.child("inputs", {"path": value} if isinstance(value, str) else value)
        entry.allow(InputSpec._fields)
        if not entry.get("path", ""):
            raise table.problem("inputs", "an input has no path")
        spec = InputSpec(entry.get("path", ""), entry.get("link", False), entry.get("empty", False))
        if posixpath.normpath(spec.path) == ".git":
            cause = "with only .git, files would look deleted. Use checkout = true and git = true"
            raise table.problem("inputs", cause)
        specs.append(spec)
    return specs


def _params(procedure: ConfigTable, name: str) -> dict[str, Value]:
    table, found = procedure.table(name), dict[str, Value]()
    for key, value in table.values.items():
        if key in OWN_NAMES or not re.fullmatch(NAME, key):
            raise table.problem(key, f"a name is letters, digits, _ and -, and not {_TAKEN}")
        is_list = isinstance(value, list)
        found[key] = [item.word(key) for item in table.items(key)] if is_list else table.word(key)
    return found


def _each(procedure: ConfigTable, name: str) -> dict[str, list[str]]:
    found = {key: [*dict.fromkeys(as_list(v))] for key, v in _params(procedure, name).items()}
    empty = [key for key, values in found.items() if not values]
    if empty:
        raise procedure.table(name).problem(empty[0], "has no values")
    return found


def _variables(table: ConfigTable, key: str, names: Iterable[str] | None = None) -> list[str]:
    names = table.strings(key) if names is None else names
    for name in names:
        if not re.fullmatch(r"[^=\s\0]+", name):
            raise table.problem(key, f"{name!r} is not the name of an environment variable")
    return sorted(set(names))


def _env(table: ConfigTable, key: str) -> dict[str, str]:
    env = table.table(key)
    return {name: env.word(name) for name in _variables(table, key, env.values)}


def _pass_env(table: ConfigTable, key: str) -> list[str]:
    names = _variables(table, key)
    both = table.table("env").values.keys() & names
    if both:
        raise table.problem(key, f"{min(both)} is also set in env; keep one of the two")
    return names


def _facts(table: ConfigTable, key: str) -> dict[str, str]:
    facts = table.table(key)
    for name in facts.values:
        if check_pointer(facts, facts.label(name, name), facts.get(name, "")) is None:
            raise facts.problem(name, 'must name its input, as in "save:/game/turn"')
    return facts.values


def _exit(table: ConfigTable, key: str) -> object:
    value = table.values[key]
    if value != "any" and (type(value) is not int or not 0 <= value <= MAX_EXIT):
        raise table.problem(key, f'must be a number from 0 to {MAX_EXIT}, or "any", not {value!r}')
    return value


def _timeout(table: ConfigTable, key: str) -> object:
    seconds = table.values[key]
    if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
        raise table.problem(key, f"must be a number of seconds above 0, not {seconds!r}")
    return seconds


def _sandbox(table: ConfigTable, key: str) -> bool:
    wanted = table.get(key, False)
    if wanted and table.values.get("workdir") == "in-place":
        raise table.problem(key, 'needs a folder of its own, so it cannot go with "in-place"')
    return wanted


def _checkout(table: ConfigTable, key: str) -> bool:
    wanted = table.get(key, False)
    if wanted and table.values.get("workdir") == "in-place":
        raise table.problem(key, 'gives each run a copy, so it cannot go with "in-place"')
    return wanted


def _with_checkout(table: ConfigTable, key: str) -> object:
    value = table.get(key, False) if key == "git" else _reads(table, key)
    if value and not table.get("checkout", False):
        raise table.problem(key, "needs checkout = true")
    return value


def _reads(table: ConfigTable, key: str) -> list[str]:
    paths = table.strings(key)
    for path in paths:
        if not path.strip() or "\0" in path or len(path) > 1000:
            raise table.problem(key, f"{path[:80]!r} is not a path")
    return sorted({posixpath.normpath(path) for path in paths})


def _packages(table: ConfigTable, key: str) -> list[str]:
    names = set()
    for text in table.strings(key):
        found = re.fullmatch(r"(python|deb) ?: ?([a-z0-9][a-z0-9_.+-]{0,99})", text.strip().lower())
        if not found:
            cause = f'{text!r} is not a name such as "python:numpy" or "deb:gcc-12"'
            raise table.problem(key, f"{cause}. Give no version: the installed one is taken")
        names.add(package_name(*found.groups()))
    return sorted(names)


def package_name(kind: str, name: str) -> str:
    """Return the one spelling that a subject holds. For Python, that is PEP 503's."""
    return f"{kind}:{re.sub('[-_.]+', '-', name).lower() if kind == 'python' else name}"


KEYS = {
    "extends": ConfigKey(None),
    "outputs": ConfigKey(None),
    "decoders": ConfigKey(None),
    "masks": ConfigKey(lambda t, key: read_masks(t.table(key), t.declared.outputs, t.decoders)),
    "against": ConfigKey(lambda t, key: read_against(t.table(key), t.declared.outputs)),
    "relabel": ConfigKey(lambda t, key: read_relabel(t.table(key), t.declared.outputs)),
    "route": ConfigKey(lambda t, key: t.label(key, t.get(key, ""))),
    "run": ConfigKey(_command, needs_launch=True),
    "steps": ConfigKey(_steps),
    "inputs": ConfigKey(_inputs),
    "checkout": ConfigKey(_checkout, needs_launch=True),
    "except": ConfigKey(_with_checkout, needs_launch=True),
    "git": ConfigKey(_with_checkout, needs_launch=True),
    "stdin": ConfigKey(lambda t, key: t.get(key, ""), needs_launch=True),
    "params": ConfigKey(_params),
    "each": ConfigKey(_each),
    "require_params": ConfigKey(ConfigTable.strings),
    "env": ConfigKey(_env, needs_launch=True),
    "pass_env": ConfigKey(_pass_env, needs_launch=True),
    "not_secret": ConfigKey(ConfigTable.strings),
    "note_env": ConfigKey(_variables),
    "versions": ConfigKey(lambda t, key: [_command(item, key) for item in t.items(key)]),
    "tools": ConfigKey(ConfigTable.strings),
    "exit": ConfigKey(_exit, needs_launch=True),
    "workdir": ConfigKey(lambda t, key: t.choice(key, WORKDIRS), needs_launch=True),
    "timeout": ConfigKey(_timeout, needs_launch=True),
    "trace": ConfigKey(lambda t, key: t.get(key, True), needs_launch=True),
    "trusts": ConfigKey(lambda t, key: trusts.read(t, key, t.root), needs_launch=True),
    "sandbox": ConfigKey(_sandbox, needs_launch=True),
    "reads": ConfigKey(_reads, needs_launch=True),
    "packages": ConfigKey(_packages),
    "fail_on": ConfigKey(ConfigTable.regex, needs_launch=True),
    "instruments": ConfigKey(_instruments),
    "pinned_to": ConfigKey(_pinned_to),
    "facts": ConfigKey(_facts),
    "require_facts": ConfigKey(ConfigTable.strings),
    "reverify": ConfigKey(_interval, needs_launch=True),
    "on_contested": ConfigKey(_command),
}
"""Every key that a procedure may have. One that is absent keeps the Procedure's default."""
