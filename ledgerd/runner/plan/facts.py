"""Facts for a row: read from its inputs, or stated by whoever certifies it."""

import json
from collections.abc import Sequence

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.outputs.masks import paths
from ledgerd.outputs.masks.select import select_in
from ledgerd.outputs.node import Undecodable
from ledgerd.project.procedure import Procedure
from ledgerd.records.text import bounded, is_label
from ledgerd.runner.plan import secrecy
from ledgerd.runner.plan.plan import Plan
from ledgerd.store.blob import Blob

_MAX_VALUE = 1000
_MAX_BYTES = 64 << 10

Facts = dict[str, str | dict[str, str]]


def stated_facts(procedure: Procedure, words: Sequence[str]) -> dict[str, str]:
    facts: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and is_label(name)):
            raise Problem(f"--fact {word!r}: write NAME=VALUE")
        if name in facts or name in procedure.facts:
            raise Problem(f"--fact {name}: that fact already has a value")
        secrecy.require_none(procedure, "--fact", word)
        facts[name] = bounded(value, _MAX_VALUE)
    for name in procedure.require_facts:
        if not (facts.get(name) or name in procedure.facts):
            raise procedure.problem("require_facts", f"add --fact {name}=VALUE to the command")
    return facts


def gather(plan: Plan, stated: list[str]) -> Facts:
    procedure = plan.procedure
    facts: Facts = {name: _read(plan, name, key) for name, key in procedure.facts.items()}
    facts |= stated_facts(procedure, stated)
    if len(json.dumps(facts)) > _MAX_BYTES:
        raise procedure.problem("facts", f"they take over {_MAX_BYTES >> 10} KiB; narrow the paths")
    return facts


def _read(plan: Plan, fact: str, key: str) -> str | dict[str, str]:
    table = plan.procedure.origin.table("facts")
    name, path = paths.split_key(key)
    inputs = {n: f for source in plan.sources for n, f in source.found.items() if not f.is_folder}
    inputs |= {p: inputs[v] for p, v in plan.values.items() if isinstance(v, str) and v in inputs}
    if name not in inputs:
        hint = did_you_mean(name or "", list(inputs)[:50], "input files")
        raise table.problem(fact, f"there is no input file {name!r}; {hint}")
    try:
        leaves, decoder = select_in(Blob.of(inputs[name].path), path, plan.procedure.decoder_set)
    except Undecodable as error:
        raise table.problem(fact, f"input {name!r} has no leaves to read: {error}") from error
    found = {bounded(at): bounded(leaf.text, _MAX_VALUE) for at, leaf in leaves}
    if not found:
        raise table.problem(fact, f"{path} matches nothing in input {name!r}, read as {decoder}")
    return found[path] if list(found) == [path] else found
