"""Reads how a procedure's outputs are judged: `masks`, `against` and `relabel`."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from decimal import Decimal

from ledgerd.base.errors import did_you_mean
from ledgerd.formats import paths, patterns
from ledgerd.formats.sets import DecoderSet
from ledgerd.project.procedure import ConfigTable, Relabel
from ledgerd.records import ids
from ledgerd.records.model import (
    MAX_REASON,
    Against,
    AllowedChange,
    Mask,
    OutputSpec,
    change_key,
    is_unicode,
)

MAX_MASKS = 500
_WHOLE = ("/", "/**")
_TYPED = "given on the command line"

Outputs = Mapping[str, OutputSpec]
MasksAndReasons = tuple[dict[str, Mask], dict[str, str]]


def read_masks(table: ConfigTable, outputs: Outputs, decoders: DecoderSet) -> MasksAndReasons:
    """Return the masks, and the reason for each."""
    _check_number(table)
    masks, reasons = {}, {}
    for key in table.values:
        _check_output_name(table, key, check_pointer(table, key, key), outputs)
        entry, reasons[key] = _explained(
            table, key, "pattern", "unordered", "rtol", "atol", "names"
        )
        if entry.values.keys() & {"rtol", "atol"}:
            masks[key] = _tolerance(entry)
            continue
        if "names" in entry.values:
            if len(entry.values) > 2 or paths.split_key(key)[1] not in _WHOLE:
                raise entry.problem("names", 'stands alone, and is for whole files, as in "out:/"')
            masks[key] = Mask(action="names", pattern=_pattern(entry, decoders.patterns, "names"))
            continue
        pattern, is_unordered = _pattern(entry, decoders.patterns), entry.get("unordered", False)
        if "unordered" in entry.values and (pattern or not is_unordered):
            raise entry.problem("unordered", "can only be true, and does not go with a pattern")
        span = paths.span_of(key.rpartition("/bytes/")[2])
        if span and span[0] >= span[1]:
            raise table.problem(key, "the range ends before it starts")
        if pattern:
            masks[key] = Mask(action="pattern", pattern=pattern)
        else:
            masks[key] = Mask(action="unordered" if is_unordered else "ignore")
    return masks, reasons


def _tolerance(entry: ConfigTable) -> Mask:
    others = entry.values.keys() & {"pattern", "unordered", "names"}
    if others:
        cause = 'does not go with a tolerance; give one of them the path "*:PATH"'
        raise entry.problem(min(others), cause)
    bounds = {key: entry.one_of(key, int, float) or 0 for key in ("rtol", "atol")}
    for key, bound in bounds.items():
        if not 0 <= bound < 2**53:
            raise entry.problem(key, f"must be a number such as 1e-6, not {bound}")
    if not any(bounds.values()):
        raise entry.problem(None, "a tolerance needs an rtol or an atol above 0")
    rtol, atol = (ids.bound_text(Decimal(repr(bound))) for bound in bounds.values())
    return Mask(action="tolerance", rtol=rtol, atol=atol)


def typed_tolerance(rtol: float, atol: float, taken: Mapping[str, Mask]) -> MasksAndReasons:
    """Return a command line's tolerance for every float. It replaces one of the same path."""
    if not (rtol or atol):
        return {}, {}
    key = "/**" if "/**" not in taken or taken["/**"].action == "tolerance" else "*:/**"
    entry = ConfigTable({"rtol": rtol, "atol": atol}, "the command line")
    return {key: _tolerance(entry)}, {key: _TYPED}


def typed_masks(
    ignored: Sequence[str],
    partial: Sequence[tuple[str, str]],
    unordered: Sequence[str],
    outputs: Outputs,
    decoders: DecoderSet,
) -> MasksAndReasons:
    """Return the masks of a command line, and their reasons. `partial` has (path, pattern)."""
    why = _TYPED
    joined = {path: "|".join(text for key, text in partial if key == path) for path, _ in partial}
    typed: dict[str, object] = {path: {"pattern": one, "why": why} for path, one in joined.items()}
    table = ConfigTable(typed, "the command line", ["--mask"])
    both = typed.keys() & set(unordered)
    if both:
        path = min(both)
        raise table.problem(path, f"has a pattern and is unordered; give the pattern {path}/**")
    typed |= {path: {"unordered": True, "why": why} for path in unordered}
    typed |= dict.fromkeys(ignored, why)
    text = shlex.join([*typed, *(pattern for _, pattern in partial)])
    if not is_unicode(text):
        raise table.problem(None, f"{text} is not UTF-8")
    return read_masks(table, outputs, decoders)


def read_against(table: ConfigTable, outputs: Outputs) -> tuple[dict[str, Against], dict[str, str]]:
    """Return what each output is held against, and the reason for each change."""
    every, reasons = {}, {}
    for name in table.values:
        if name not in outputs:
            hint = did_you_mean(name, outputs, "outputs")
            raise table.problem(name, f"there is no output {name!r}; {hint}")
        if outputs[name].is_listing:
            raise table.problem(name, "this output is a list of files, and `against` takes one")
        own = table.table(name)
        _check_number(own)
        if not own.get("input", ""):
            raise own.problem("input", "is missing; name the input file, or its parameter")
        changes = {}
        for key in (key for key in own.values if key != "input"):
            if check_pointer(own, key, key) is not None:
                raise own.problem(key, "a path here starts with '/'")
            entry, why = _explained(own, key, "from", "to", "add", "within", "count")
            changes[key], reasons[change_key(name, key)] = _change(entry), why
        every[name] = Against(input=own.get("input", ""), changes=changes)
    return every, reasons


def read_relabel(table: ConfigTable, outputs: Outputs) -> Relabel:
    table.allow(Relabel._fields)
    for field in Relabel._fields:
        for key in table.strings(field):
            _check_output_name(table, field, check_pointer(table, field, key), outputs)
    if table.values and not table.strings("ids"):
        raise table.problem("ids", 'is missing; list the paths of the IDs, as in ["/units/*/id"]')
    return Relabel(table.strings("ids"), table.strings("unordered"))


def _check_number(table: ConfigTable) -> None:
    if len(table.values) > MAX_MASKS:
        raise table.problem(None, f"has over {MAX_MASKS} masks; `*` and `**` can merge them")


def _explained(table: ConfigTable, key: str, *allowed: str) -> tuple[ConfigTable, str]:
    """Return an entry and its reason. A string alone is the reason."""
    value = table.one_of(key, str, dict)
    entry = table.child(key, {"why": value} if isinstance(value, str) else value)
    entry.allow([*allowed, "why"])
    why = entry.get("why", "")
    if not why.strip() or len(why) > MAX_REASON:
        raise table.problem(key, f"needs a reason (`why`) of 1 to {MAX_REASON} characters")
    return entry, why


def _pattern(entry: ConfigTable, named: Mapping[str, str], key: str = "pattern") -> str:
    pattern = entry.regex(key)
    unknown = set(patterns.names_in(pattern)) - named.keys()
    if unknown:
        name = min(unknown)
        hint = did_you_mean(name, named, "named patterns")
        cause = f"{{{name}}} is not a named pattern (\\{{ is a brace)"
        raise entry.problem(key, f"{cause}; {hint}")
    entry.child(key, {"expanded": patterns.expand(pattern, named) or "."}).regex("expanded")
    return pattern


def _change(entry: ConfigTable) -> AllowedChange:
    given = entry.values.keys()
    if "add" in given and given & {"from", "to"}:
        raise entry.problem("add", "does not go with `from` or `to`")
    if "within" in given and "add" not in given:
        raise entry.problem("within", "goes with `add`")
    count = entry.get("count", 0)
    if not 0 <= count < 2**63:
        raise entry.problem("count", "must be 0 or more")
    return AllowedChange(
        before=_value(entry, "from", str, bool),
        after=_value(entry, "to", str, bool),
        add=_value(entry, "add"),
        within=_value(entry, "within"),
        count=count if "count" in given else None,
    )


def _value(entry: ConfigTable, key: str, *kinds: type) -> str | None:
    value: object = entry.one_of(key, int, float, *kinds)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise entry.problem(key, "must be a finite number")
        return format(Decimal(repr(value)).normalize(), "f")  # 5.0 and 5 are one mask.
    return str(value).lower()


def check_pointer(table: ConfigTable, key: str, text: str) -> str | None:
    """Return the name before a path, if there is one. Raise Problem if it is no path."""
    try:
        name, path = paths.split_key(text)
    except ValueError as error:
        raise table.problem(key, f'{error}, as in "/game/time" or "log:/*"') from error
    if re.search(r"~(?![012])", path):
        raise table.problem(key, "in a path, write ~0 for ~, ~1 for / and ~2 for *")
    return name


def _check_output_name(table: ConfigTable, key: str, name: str | None, outputs: Outputs) -> None:
    # The files that a glob will match are not known yet, and a mask may name any of them.
    if name is None or name in outputs or any(spec.is_listing for spec in outputs.values()):
        return
    if not any(map(paths.wildcard(name).fullmatch, outputs)):
        hint = did_you_mean(name, outputs, "outputs")
        raise table.problem(key, f"there is no output {name!r}; {hint}")
