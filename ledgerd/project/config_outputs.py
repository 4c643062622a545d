"""Reads a procedure's `outputs`."""

from collections.abc import Callable
from typing import Literal, NamedTuple, cast

from ledgerd.formats.sets import DecoderSet
from ledgerd.project.procedure import ConfigTable
from ledgerd.records.model import (
    EXIT_OUTPUT,
    Command,
    OutputSpec,
)
from ledgerd.system.files import BadFile, has_wildcard

MAX_OUTPUTS = 100
DEFAULT_OUTPUTS = {"stdout": OutputSpec(stream="stdout")}
ALL_OUTPUTS = {
    "files": OutputSpec(all_in="folder"),
    "home": OutputSpec(all_in="home"),
    "stdout": OutputSpec(stream="stdout"),
    "stderr": OutputSpec(stream="stderr"),
}

Pin = Callable[[list[str]], Command]
"""Gives a `decode` command the hashes of its files. Raises BadFile."""


class DeclaredOutputs(NamedTuple):
    outputs: dict[str, OutputSpec]
    decode: dict[str, str]
    commands: dict[str, Command]
    not_kept: frozenset[str]


def from_globs(table: ConfigTable, globs: list[str]) -> dict[str, OutputSpec]:
    """Return outputs that were listed without names, each named by its path."""
    names = [table.label("outputs", glob.removeprefix("./").rstrip("/") or glob) for glob in globs]
    return {n: OutputSpec(globs=[n]) if has_wildcard(n) else OutputSpec(path=n) for n in names}


def read_outputs(procedure: ConfigTable, pin: Pin, decoders: DecoderSet) -> DeclaredOutputs:
    declared = procedure.one_of("outputs", dict, list, str)
    decode, commands, not_kept = {}, {}, set()
    if isinstance(declared, dict):
        outputs, table = {}, procedure.table("outputs")
        for name in declared:
            value = table.one_of(table.label(name, name), str, list, dict)
            entry = table.child(name, value if isinstance(value, dict) else {"path": value})
            outputs[name] = _output(entry)
            if isinstance(entry.one_of("decode", str, list), list):
                commands[name] = _decode_command(entry, pin)
            elif "decode" in entry.values:
                decode[name] = entry.choice("decode", decoders.choices)
            if not entry.get("keep", True):
                not_kept.add(name)
    elif declared == "all":
        outputs = ALL_OUTPUTS
    else:
        outputs = from_globs(procedure, procedure.strings("outputs"))
    if not 1 <= len(outputs) <= MAX_OUTPUTS:
        cause = f"must name 1 to {MAX_OUTPUTS} outputs; a folder or a glob counts as one"
        raise procedure.problem("outputs", cause)
    if EXIT_OUTPUT in outputs and procedure.values.get("exit") == "any":
        raise procedure.problem("outputs", 'with exit = "any", the name exit is taken')
    return DeclaredOutputs(outputs, decode, commands, frozenset(not_kept))


def _decode_command(entry: ConfigTable, pin: Pin) -> Command:
    words = entry.strings("decode")
    if not words or not words[0]:
        raise entry.problem("decode", 'is empty; write a command such as ["./dump", "{}"]')
    try:
        return pin(words)
    except BadFile as error:
        raise entry.problem("decode", str(error)) from error


def _output(entry: ConfigTable) -> OutputSpec:
    entry.allow(["path", "from", "pattern", "optional", "keep", "decode"])
    pattern, optional = entry.regex("pattern"), entry.get("optional", False)
    if ("path" in entry.values) == ("from" in entry.values):
        raise entry.problem(None, 'needs either a path or from = "stdout" or "stderr"')
    if "from" in entry.values:
        stream = cast(Literal["stdout", "stderr"], entry.choice("from", ["stdout", "stderr"]))
        return OutputSpec(stream=stream, pattern=pattern, optional=optional)
    globs = entry.strings("path")
    if not globs or not all(globs):
        raise entry.problem(None, "its path is empty")
    if isinstance(entry.values["path"], str):
        return OutputSpec(path=globs[0], pattern=pattern, optional=optional)
    if pattern:
        raise entry.problem("pattern", "a signal is read from one file, not from a list")
    return OutputSpec(globs=globs, optional=optional)
