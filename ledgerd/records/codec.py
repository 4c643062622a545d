"""Records to bytes and back, and what a record must agree with itself about.

`parse` is the only reader, and it is strict.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import tomli_w

from ledgerd.base.text import clip
from ledgerd.records import ids, model
from ledgerd.records.model import Judged, OutcomeSet, Policy, Record, Rejudgement, Row, Run

MAX_RECORD = 1 << 20
MAX_EXTRA = 4096

_BY_KIND: dict[object, Any] = {kind.__struct_config__.tag: kind for kind in model.KINDS}
_TRACE_OF_FORMAT_2 = {
    *("listing", "gaps", "undeclared", "shadowed", "wrote", "network", "programs", "packages"),
    *("source_files", "omitted"),
}
# tomli-w escapes ASCII controls only, and `git show` would hand the others to the terminal.
_UNESCAPED = re.compile(rf"[{model.CONTROL}](?<![\t\n])")

# Only the escapes that mean the same in JSON.
_TEXT = r'[^"\\\x00-\x1f\x7f]*+'
_STRING = rf'"{_TEXT}(?:\\["\\nrt]{_TEXT})*+"'
_KEY = rf'[A-Za-z0-9_-]++|"{_TEXT}"'
_OTHER = rf"0|[1-9][0-9]{{0,17}}|true|false|{_STRING}|\[\n(?:    {_STRING},\n)++\]"
_PAIR = re.compile(rf'({_KEY}) = (?:"({_TEXT})"|({_OTHER}))\n|.++|\n')
_HEADER = re.compile(rf"(\[?)((?:{_KEY})(?:\.(?:{_KEY}))*+)(\]?)\]")
_KEYS = re.compile(_KEY)
_LONGEST_PLAIN = 1 << 14
_TOKEN = (
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'
    r"|'''.*?'{3,5}|'[^']*'|#[^\n]*|,[ \t]*\}|[][{}\n]"
)


class Malformed(Exception):
    """The bytes are not a valid record, commit, tree, key or signature."""


class TooNew(Malformed):
    """The record is of a format that this version does not know."""


def to_toml(table: dict[str, object]) -> str:
    """Return the table as TOML, with every control character escaped."""
    return _UNESCAPED.sub(lambda m: f"\\u{ord(m[0]):04x}", tomli_w.dumps(table))


def dump(record: Record) -> bytes:
    """Return the bytes that are committed. Their SHA-256 is the record's ID."""
    return to_toml(ids.plain(record)).encode()


@lru_cache(2)  # On its way in, a record is read by the spool, the batch and the rules in turn.
def parse(data: bytes) -> Record:
    """Return the record in these bytes. Raise Malformed, or TooNew for a later format."""
    if len(data) > MAX_RECORD:
        raise Malformed(f"it has {len(data)} bytes, and the limit is {MAX_RECORD}")

    table = _table_in(data)
    version, newest = table.get("format"), model.FORMAT
    if type(version) is int and version > newest:
        raise TooNew(f"it is of format {version}, and this ledgerd reads up to format {newest}")
    try:
        # Given the union, msgspec would work it out anew for each record.
        record: Record = msgspec.convert(table, _BY_KIND.get(str(table.get("kind")), Record))
    except msgspec.ValidationError as error:
        raise Malformed(clip(str(error), 300)) from error
    for later, keys_of in ((2, _keys_of_format_2), (3, _keys_of_format_3)):
        later_key = next(keys_of(table), None) if record.format < later else None
        if later_key:
            raise Malformed(f"format {record.format} has no key {later_key!r}")
    if record.extra and len(json.dumps(record.extra)) > MAX_EXTRA:
        raise Malformed(f"its [extra] table is over {MAX_EXTRA} bytes")
    return record


def _keys_of_format_2(table: dict[str, Any]) -> Iterator[str]:
    """Yield the keys that format 1 lacks. Even at its default, one stops a reader of that."""
    yield from table.keys() & {"require", "trace"}
    if table["kind"] == "run":
        yield from table.keys() & {"source"}
    yield from table.get("definition", {}).keys() & {"sandbox", "reads", "packages"}
    for output in (*table.get("outputs", {}).values(), *table.get("written", {}).values()):
        yield from output.keys() & {"members", "absolute", "relative"}
    yield from table.keys() & {"rejudgements"}
    mask_set = table.get("mask_set", {})
    yield from mask_set.keys() & {"reference"}
    for mask in mask_set.get("masks", {}).values():
        yield from {*mask, mask["action"]} & {"rtol", "atol", "tolerance"}


def _keys_of_format_3(table: dict[str, Any]) -> Iterator[str]:
    """Yield the keys, and the requirement, that formats 1 and 2 lack."""
    yield from table.keys() & {"toolchain", "trusts", "untraced", "old_traces", "stretch"}
    yield from {*table.get("require", ())} & {"portable"}
    if table["kind"] == "run":
        yield from table.get("trace", {}).keys() - _TRACE_OF_FORMAT_2
    subject, mask_set = table.get("definition", {}), table.get("mask_set", {})
    yield from subject.keys() & {"checkout", "excepted", "git"}
    for holder, key in ((subject, "outputs"), (table, "outputs"), (table, "written")):
        for output in holder.get(key, {}).values():
            yield from output.keys() & {"all_in", "products"}
    for output in mask_set.get("reference", {}).values():
        yield from output.keys() & {"products"}
    yield from {mask["action"] for mask in mask_set.get("masks", {}).values()} & {"names"}


def _table_in(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode()
        table = read_plain_toml(text)
        if table:
            return table
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"it is not TOML: {clip(str(error), 200)}") from error
    if uses_toml_1_1(text):
        raise Malformed("it uses TOML 1.1 syntax, and records are TOML 1.0")
    return table


class _OtherForm(Exception):
    """The text has a form of TOML that ledgerd does not write."""


def read_plain_toml(text: str) -> dict[str, Any] | None:
    """Return the table that `tomllib` would, or None unless the text has the forms ledgerd writes.

    This short cut never refuses: where it gives up, `tomllib` decides. The faster libraries accept
    TOML 1.1 in part, so with them a verdict would depend on the version that a host has installed.
    """
    if len(text) > _LONGEST_PLAIN or not text.endswith("\n"):
        return None
    first, *sections = text[:-1].split("\n\n[")
    try:
        root = _pairs(first + "\n")
        for section in sections:
            _place(root, *_section(section))
    except _OtherForm:
        return None
    return root


def _place(
    table: dict[str, Any], path: list[str], name: str, in_list: bool, pairs: dict[str, Any]
) -> None:
    for key in path:
        table = table.setdefault(key, {})
        if type(table) is not dict:
            raise _OtherForm
    if name not in table:
        table[name] = [pairs.copy()] if in_list else pairs.copy()
    elif in_list and type(table[name]) is list and type(table[name][0]) is dict:
        table[name].append(pairs.copy())
    else:
        raise _OtherForm


@lru_cache(512)  # Most tables, such as a host's conditions, are the same in many records.
def _section(text: str) -> tuple[list[str], str, bool, dict[str, Any]]:
    header, _, body = (text + "\n").partition("\n")
    return *_header(header), _pairs(body)


@lru_cache(128)
def _header(text: str) -> tuple[list[str], str, bool]:
    match = _HEADER.fullmatch(text)
    if not match or bool(match[1]) != bool(match[3]):
        raise _OtherForm
    *path, name = (key.strip('"') for key in _KEYS.findall(match[2]))
    return path, name, bool(match[1])


def _pairs(text: str) -> dict[str, Any]:
    found = _PAIR.findall(text)
    table = {key.strip('"'): _value(other) if other else plain for key, plain, other in found}
    # A line of another form has no key.
    if len(table) != len(found) or "" in table:
        raise _OtherForm
    return table


def _value(text: str) -> object:
    return int(text) if text.isdigit() else json.loads(text.replace(",\n]", "]"))


def uses_toml_1_1(text: str) -> bool:
    """Return whether text that has been parsed needs TOML 1.1, which only some Pythons accept.

    Times without seconds need no check, since no field of a record takes a TOML time.
    """
    brackets: list[str] = []
    for token in re.findall(_TOKEN, text, re.DOTALL):
        if token in ("[", "{"):
            brackets.append(token)
        elif token in ("]", "}"):
            brackets.pop()
        new_table_form = token[0] == "," or (token == "\n" and brackets[-1:] == ["{"])
        new_escape = token[0] == '"' and re.search(r"\\[ex]", token.replace("\\\\", ""))
        if new_table_form or new_escape:
            return True
    return False


def check_consistency(record: Record) -> None:
    """Raise Malformed if an ID does not recompute, or if two fields contradict each other."""
    if isinstance(record, Run | Row | OutcomeSet):
        _recomputes("subject", record.subject, ids.subject_id(record.definition))
        subject = record.definition
        _require(bool(subject.run) != bool(subject.steps), "its subject needs either run or steps")
        _require(
            subject.route == (record.route if subject.steps else ""),
            "a subject with steps holds the record's route, and any other subject none",
        )
        is_wide = subject.exit != "any" and subject.exit > 255
        _require(record.format > 2 or not is_wide, f"format {record.format} has no exit over 255")
        is_in_place = subject.workdir == "in-place"
        _require(not (subject.sandbox and (subject.steps or is_in_place)), "it cannot be sandboxed")
    if isinstance(record, Policy | Row):
        _require(len(set(record.require)) == len(record.require), "it lists a requirement twice")
    if isinstance(record, Run):
        _check_what_ran(record)
    if isinstance(record, OutcomeSet):
        outcomes = [member.outcome for member in record.members]
        _require(len(set(outcomes)) == len(outcomes), "it lists an outcome twice")
        _require(
            record.relabellings.keys() == set(outcomes[1:] if record.one_state else ()),
            "a set that is one state has a relabelling for each later member, and any other none",
        )
    if isinstance(record, Judged):
        _check_masks(record)
    if isinstance(record, Run | Rejudgement):
        _check_ending(record)
    if isinstance(record, Run) and record.end == "complete":
        _check_complete_run(record)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise Malformed(complaint)


def _recomputes(field: str, stated: str | None, computed: str) -> None:
    _require(stated == computed, f"its {field} ID is {stated}, but its fields give {computed}")


def _check_what_ran(run: Run) -> None:
    if run.source and run.source.clean:
        _require(run.source.commit, "its source is clean, but names no commit")
    trace = run.trace
    if trace:
        _require(run.instrument and run.grade == "launched", "a traced run is an instrument")
        _require(run.end == "void" or not trace.shadowed, "a run with a shadowed input is void")


def _check_masks(record: Judged) -> None:
    masks = record.mask_set.masks
    _recomputes("mask-set", record.masks, ids.masks_id(record.mask_set))
    _require(all(key[:1] == "/" or ":/" in key[1:] for key in masks), "a mask has no path")
    paths = (path for rule in record.mask_set.against.values() for path in rule.changes)
    _require(all(path[:1] == "/" for path in paths), "a change under `against` has no path")
    explained = {*masks, *record.mask_set.changes}
    _require(record.reasons.keys() == explained, "it must give one reason for each mask")
    _require(
        all((m.action in ("pattern", "names")) == bool(m.pattern) for m in masks.values()),
        "a pattern mask must have a pattern, and any other mask none",
    )
    _require(
        all((m.action == "tolerance") == ({m.rtol, m.atol} != {"0"}) for m in masks.values()),
        "a tolerance needs a bound, and any other mask none",
    )
    has_tolerance = bool(record.mask_set.tolerances)
    _require(has_tolerance or not record.mask_set.reference, "it has a reference but no tolerance")
    _require(not (has_tolerance and isinstance(record, OutcomeSet)), "a set takes no tolerance")
    is_judged = not isinstance(record, Run) or record.end == "complete"
    _require(not (is_judged and record.mask_set.lacks_reference), "a tolerance needs a reference")


def _check_ending(record: Run | Rejudgement) -> None:
    if record.end != "complete":
        _require(record.cause, f"it is {record.end} but gives no cause")
        _require(not (record.outcome or record.outputs), f"it is {record.end} but has an outcome")
        return
    _require(record.outputs and not record.cause, "it is complete, so needs outputs and no cause")
    _recomputes("outcome", record.outcome, ids.outcome_id(record.outputs))
    for name, out in record.outputs.items():
        _require(out.hidden <= out.leaves, f"output {name!r} hides more leaves than it has")
        is_tree = out.type in ("folder", "files")
        _require(is_tree or not out.members, f"output {name!r} has members, but is no folder")
        _require(out.size or not out.leaves, f"output {name!r} has leaves but no bytes")
        _require(
            record.mask_set.decodes
            or (out.digest == ids.raw_digest(out.raw, out.sidecars) and not out.hidden),
            f"there are no masks, so the digest of output {name!r} must be its raw hash",
        )


def _check_complete_run(run: Run) -> None:
    _require(not run.written, "it is complete, so what it wrote belongs in its outputs")
    specs, wanted = run.definition.outputs, run.definition.exit
    names = {*specs, model.EXIT_OUTPUT} if wanted == "any" else set(specs)
    _require(
        run.outputs.keys() == names,
        f"it has outputs {sorted(run.outputs)}, and its subject declares {sorted(names)}",
    )
    for name, spec in specs.items():
        _require(
            spec.optional or run.outputs[name].type != "absent",
            f"it is complete, but output {name!r} is absent",
        )
        _require(
            bool(spec.all_in) == bool(run.outputs[name].products),
            f"output {name!r} has a hash of products just if it is all that was written",
        )
    _require(run.process or run.grade == "attested", f"it is {run.grade} but names no process")
    _require(
        run.grade != "launched" or wanted == "any" or run.exit == str(wanted),
        f"it is complete with exit {run.exit}, and its subject expects {wanted}",
    )
