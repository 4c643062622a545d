"""Matches the K=V words of a command line with the placeholders of a procedure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.project.placeholders import NAME, PLACEHOLDER
from ledgerd.project.procedure import Procedure, Value
from ledgerd.records.model import as_list

# A bare word, or an option's value. Other braces are likely awk's or an f-string's.
_LOOKS_MEANT = re.compile(rf"(?<![^\s=]){PLACEHOLDER.pattern}(?!\S)")


def parse(words: Sequence[str]) -> dict[str, list[str]]:
    given = defaultdict(list)
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and re.fullmatch(NAME, name)):
            raise Problem(f"{word!r} is not a parameter. Write NAME=VALUE.")
        given[name].append(value)
    return dict(given)


def as_words(given: Mapping[str, Value]) -> list[str]:
    return [f"{name}={text}" for name, value in given.items() for text in as_list(value)]


def file_params(procedure: Procedure) -> list[str]:
    """Those that are a whole entry of `inputs`, or are `stdin`."""
    paths = [] if procedure.ad_hoc else [*(spec.path for spec in procedure.inputs), procedure.stdin]
    found = (match[1] for match in map(PLACEHOLDER.fullmatch, paths) if match)
    return [name for name in dict.fromkeys(found) if name != "root"]


def lacking(procedure: Procedure, given: Mapping[str, object]) -> list[str]:
    """The parameters that need a value, or look as if they do, and have none."""
    valued = dict.fromkeys([*procedure.params, *given], "")
    needed = {name for _, name in _required(procedure)} - valued.keys()
    return sorted(needed | {*unfilled(procedure, valued)})


def names_in(procedure: Procedure) -> set[str]:
    return {match[1] for match in _placeholders(procedure)} - {"root"}


def _placeholders(procedure: Procedure) -> list[re.Match[str]]:
    return [match for _, text in _texts(procedure) for match in PLACEHOLDER.finditer(text)]


def bind(procedure: Procedure, given: dict[str, list[str]]) -> dict[str, Value]:
    """The value of each parameter that the procedure uses."""
    if procedure.ad_hoc:
        return {}
    used = names_in(procedure)
    lists = {match[1] for match in _placeholders(procedure) if match[2]}
    for name in given.keys() - used:
        hint = did_you_mean(name, used, "parameters")
        raise procedure.problem(None, f"it has no parameter {name!r}; {hint}")
    for name in sorted((procedure.each.keys() & used) - given.keys() - procedure.params.keys()):
        cure = f"add {name}={procedure.each[name][0]}, or another of its values"
        raise procedure.problem("each", f"{name} is swept, and this takes one subject: {cure}")
    for key, name in _required(procedure):
        if name not in given and name not in procedure.params:
            raise procedure.problem(key, f"parameter {name!r} has no value; add {name}=VALUE")
    values: dict[str, Value] = {}
    for name, value in (procedure.params | given).items():
        items = as_list(value)
        if name in lists:
            values[name] = items
        elif name in used and len(items) == 1:
            values[name] = items[0]
        elif name in used:
            cause = (
                f"parameter {name!r} has {len(items)} values. Each is a subject of its own, so "
                f"give one to each command. To pass them all to one run, write {{{name}...}}"
            )
            raise procedure.problem(None, cause)
    return values


def unfilled(procedure: Procedure, values: Mapping[str, Value]) -> list[str]:
    """Names in braces that look like parameters, yet stay as they are for want of a value."""
    texts = [] if procedure.ad_hoc else [text for _, text in _texts(procedure)]
    names = {match[1] for text in texts for match in _LOOKS_MEANT.finditer(text)}
    return sorted(names - {"root", *values})


def _required(procedure: Procedure) -> Iterator[tuple[str, str]]:
    yield from (("require_params", name) for name in procedure.require_params)
    for key, text in _texts(procedure):
        for match in PLACEHOLDER.finditer(text):
            is_needed = key in ("inputs", "stdin", "outputs", "tools", "steps")
            if match[1] != "root" and (is_needed or match[2]):
                yield key, match[1]


def _texts(procedure: Procedure) -> Iterator[tuple[str, str]]:
    """Each text that may hold placeholders, with its key."""
    yield from (("inputs", spec.path) for spec in procedure.inputs)
    yield "stdin", procedure.stdin
    yield from (("steps", step) for step in procedure.steps)
    for spec in procedure.outputs.values():
        yield from (("outputs", path) for path in (spec.path, *spec.globs))
    yield from (("env", value) for value in procedure.env.values())
    yield from (("tools", tool) for tool in procedure.tools)
    for key, command in [("run", procedure.run), *(("versions", c) for c in procedure.versions)]:
        yield from ((key, word) for word in as_list(command))
