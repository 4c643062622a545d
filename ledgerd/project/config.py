"""Finds and parses ledgerd.toml."""

import codecs
import re
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.project.config_keys import KEYS, Declaration, read_command, read_procedure
from ledgerd.project.config_outputs import Pin
from ledgerd.project.placeholders import NAME
from ledgerd.project.procedure import Procedure
from ledgerd.project.table import Table

FILE_NAME = "ledgerd.toml"

_MISREAD_QUOTES = "\u201c\u201d\u2018\u2019"


def load(name: str, named_file: Path | None = None) -> Procedure:
    top = read(name, named_file)
    return procedure_in(top, name, Path(top.file).parent.resolve())


def procedure_in(top: Table, name: str, root: Path, pin: Pin | None = None) -> Procedure:
    return read_procedure(name, Declaration(_keys(top, name), root, pin))


def names_in(top: Table) -> list[str]:
    """Without those that have no command, and are only there to be extended."""
    every = top.table("procedures")
    bases = {every.table(name).get("extends", "") for name in every.values}
    return [n for n in every.values if n not in bases or {"run", "steps"} & {*_merged(every, n)}]


def _keys(top: Table, name: str) -> Table:
    every = top.table("procedures")
    if name not in every.values:
        hint = did_you_mean(name, every.values, "procedures")
        raise Problem(f"{every.file}: there is no procedure {name!r}; {hint}")
    every.label(name, name)
    shared = {key: read_command(top, key) for key in top.values.keys() & {"on_contested"}}
    return every.child(name, shared | _merged(every, name))


def is_declared_in(data: bytes, procedure: Procedure) -> bool:
    """Whether another version of its file gives the procedure the very same keys."""
    try:
        there = _keys(parse(data, FILE_NAME), procedure.name)
    except Problem:
        return False
    alarm = {"on_contested": ""}
    return there.values | alarm == procedure.origin.values | alarm


def locate(named_file: Path | None) -> Path | None:
    return named_file.absolute() if named_file else nearest(Path.cwd())


def nearest(here: Path) -> Path | None:
    return next((f for folder in (here, *here.parents) if (f := folder / FILE_NAME).exists()), None)


def procedures(wanted: str, named_file: Path | None) -> Table:
    return read(wanted, named_file).table("procedures")


def read(wanted: str, named_file: Path | None) -> Table:
    if (file := locate(named_file)) is None:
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
def parse(data: bytes, file: Path | str) -> Table:
    top = Table(_parse_bytes(data, file), file)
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
    """A sweep is often over numbers, and version 3.10 is not 3.1."""
    top = tomllib.loads(text)
    every = top["procedures"] if isinstance(top.get("procedures"), dict) else {}
    if swept := [name for name, keys in every.items() if isinstance(keys, dict) and "each" in keys]:
        spelt = tomllib.loads(text, parse_float=str)["procedures"]
        for name in swept:
            every[name]["each"] = spelt[name]["each"]
    return top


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
