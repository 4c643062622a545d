"""Reads a procedure's `outputs` and `masks`."""

import re
from collections.abc import Mapping
from typing import Literal, cast

from ledgerd.errors import did_you_mean
from ledgerd.outputs import decoders, paths
from ledgerd.records.model import EXIT_OUTPUT, MAX_REASON, Mask, OutputSpec
from ledgerd.runner.files import has_wildcard
from ledgerd.runner.table import Table

MAX_OUTPUTS = 100
MAX_MASKS = 500
DEFAULT_OUTPUTS = {"stdout": OutputSpec(stream="stdout")}


def from_globs(table: Table, globs: list[str]) -> dict[str, OutputSpec]:
    """Outputs that were listed without names are named by their paths."""
    names = [table.label("outputs", glob.removeprefix("./").rstrip("/") or glob) for glob in globs]
    return {
        name: OutputSpec(globs=[name]) if has_wildcard(name) else OutputSpec(path=name)
        for name in names
    }


def read_outputs(procedure: Table) -> tuple[dict[str, OutputSpec], dict[str, str], frozenset[str]]:
    """The outputs, the decoders that were chosen for some, and those that are not kept."""
    declared = procedure.one_of("outputs", dict, list, str)
    if declared is None:
        return DEFAULT_OUTPUTS, {}, frozenset()
    decode, not_kept = {}, set()
    if isinstance(declared, dict):
        outputs, table = {}, procedure.table("outputs")
        for name in declared:
            value = table.one_of(table.label(name, name), str, list, dict)
            entry = table.child(name, value if isinstance(value, dict) else {"path": value})
            outputs[name] = _output(entry)
            if "decode" in entry.values:
                decode[name] = entry.choice("decode", decoders.CHOICES)
            if not entry.get("keep", True):
                not_kept.add(name)
    else:
        outputs = from_globs(procedure, procedure.strings("outputs"))
    if not 1 <= len(outputs) <= MAX_OUTPUTS:
        cause = f"must name 1 to {MAX_OUTPUTS} outputs; a folder or a glob counts as one"
        raise procedure.problem("outputs", cause)
    if EXIT_OUTPUT in outputs and procedure.values.get("exit") == "any":
        raise procedure.problem("outputs", 'with exit = "any", the name exit is taken')
    return outputs, decode, frozenset(not_kept)


def _output(entry: Table) -> OutputSpec:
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


def read_masks(
    table: Table, outputs: Mapping[str, OutputSpec]
) -> tuple[dict[str, Mask], dict[str, str]]:
    """The masks, and the reason for each."""
    if len(table.values) > MAX_MASKS:
        raise table.problem(None, f"has over {MAX_MASKS} masks; `*` and `**` can merge them")
    masks, reasons = {}, {}
    for key in table.values:
        _check_output_name(table, key, check_pointer(table, key, key), outputs)
        value = table.one_of(key, str, dict)
        entry = table.child(key, {"why": value} if isinstance(value, str) else value)
        entry.allow(["pattern", "why"])
        pattern, why = entry.regex("pattern"), entry.get("why", "")
        if not why.strip() or len(why) > MAX_REASON:
            raise table.problem(key, f"needs a reason (`why`) of 1 to {MAX_REASON} characters")
        masks[key] = Mask(action="pattern" if pattern else "ignore", pattern=pattern)
        reasons[key] = why
    return masks, reasons


def check_pointer(table: Table, key: str, text: str) -> str | None:
    """The name before the path, if there is one."""
    try:
        name, path = paths.split_key(text)
    except ValueError as error:
        raise table.problem(key, f'{error}, as in "/game/time" or "log:/*"') from error
    if re.search(r"~(?![012])", path):
        raise table.problem(key, "in a path, write ~0 for ~, ~1 for / and ~2 for *")
    return name


def _check_output_name(
    table: Table, key: str, name: str | None, outputs: Mapping[str, OutputSpec]
) -> None:
    # The files that a glob will match are not known yet, and a mask may name any of them.
    if name is None or name in outputs or any(spec.globs for spec in outputs.values()):
        return
    if not any(map(paths.wildcard(name).fullmatch, outputs)):
        raise table.problem(
            key, f"there is no output {name!r}; {did_you_mean(name, outputs, 'outputs')}"
        )
