"""A row's facts: what is read from its inputs, and what its signer states."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.formats import paths
from ledgerd.formats.nodes import Undecodable
from ledgerd.project.procedure import Procedure
from ledgerd.records.ids import bounded
from ledgerd.records.model import is_label
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import require_no_secret
from ledgerd.store.blob import Blob

_MAX_FACT, _MAX_FACT_BYTES = 1000, 64 << 10

Facts = dict[str, str | dict[str, str]]


def stated_facts(procedure: Procedure, words: Sequence[str]) -> dict[str, str]:
    """Return the facts of `--fact` words. Raise Problem if one is bad or missing."""
    facts: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and is_label(name)):
            raise Problem(f"--fact {word!r}: write NAME=VALUE")
        if name in facts or name in procedure.facts:
            raise Problem(f"--fact {name}: that fact already has a value")
        require_no_secret(procedure, "--fact", word)
        facts[name] = bounded(value, _MAX_FACT)
    for name in procedure.require_facts:
        if not (facts.get(name) or name in procedure.facts):
            raise procedure.problem("require_facts", f"add --fact {name}=VALUE to the command")
    return facts


def gather_facts(plan: Plan, stated: list[str]) -> Facts:
    """Return a row's facts: those read from its inputs, and those stated."""
    procedure = plan.procedure
    facts: Facts = {name: _read_fact(plan, name, key) for name, key in procedure.facts.items()}
    facts |= stated_facts(procedure, stated)
    if len(json.dumps(facts)) > _MAX_FACT_BYTES:
        cause = f"they take over {_MAX_FACT_BYTES >> 10} KiB; narrow the paths"
        raise procedure.problem("facts", cause)
    return facts


def _read_fact(plan: Plan, fact: str, key: str) -> str | dict[str, str]:
    from ledgerd.formats.select import select_in  # It imports the masks.

    table, judging = plan.procedure.origin.table.table("facts"), plan.procedure.judging
    name, path = paths.split_key(key)
    inputs = {name: found for name, found in plan.input_files.items() if not found.is_folder}
    inputs |= {p: inputs[v] for p, v in plan.values.items() if isinstance(v, str) and v in inputs}
    if not name or name not in inputs:
        hint = did_you_mean(name or "", list(inputs)[:50], "input files")
        raise table.problem(fact, f"there is no input file {name!r}; {hint}")
    why = ""
    try:
        for blob in _readings(plan, name, inputs[name].path):
            try:
                leaves, decoder = select_in(blob, path, judging.decoder_set)
            except Undecodable as error:
                why = f"input {name!r} has no leaves to read: {error}"
                continue
            found = {bounded(at): bounded(leaf.text, _MAX_FACT) for at, leaf in leaves}
            if found:
                return found[path] if list(found) == [path] else found
            why = f"{path} matches nothing in input {name!r}, read as {decoder}"
    except Undecodable as error:
        why = f"input {name!r} has no leaves to read: {error}"
    raise table.problem(fact, why)


def _readings(plan: Plan, name: str, file: Path) -> Iterator[Blob]:
    """Yield an input as it is, and then as the procedure's own decoder prints it, if it has one.

    Of several, it takes that of an output which is held against it, or which has its suffix.
    """
    from ledgerd.formats.decode_commands import printed_for

    yield Blob.of(file)
    commands, against = plan.procedure.judging.commands, plan.mask_set.against
    held = [
        out
        for out in commands
        if out in against and against[out].input in (name, PurePosixPath(name).stem)
    ]
    alike = [out for out in commands if PurePosixPath(plan.outputs[out].path).suffix == file.suffix]
    chosen = [commands[out] for out in held or alike or commands]
    if any(one != chosen[0] for one in chosen):
        raise Undecodable("several `decode` commands could be its own. Give it one's suffix")
    if chosen:
        yield printed_for(chosen[0], plan.procedure.root, file)
