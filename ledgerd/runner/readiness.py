"""Whether this host can run a record again without contesting its row, and what differs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ledgerd.base.errors import Problem
from ledgerd.base.text import change, listed
from ledgerd.formats import decode_commands
from ledgerd.project import params
from ledgerd.records.ids import MAX_VALUE, bounded, is_digest
from ledgerd.records.model import MODES, Run, Subject, as_list
from ledgerd.runner import environment
from ledgerd.runner.packages import declared_versions
from ledgerd.runner.plan import Plan
from ledgerd.runner.run_record import hash_program, tools_of
from ledgerd.system import disk
from ledgerd.system.files import BadFile

_NAMED_ONLY = (
    *("steps", "route", "outputs", "stdin", "pass_env", "exit", "workdir", "pinned_to"),
    *("sandbox", "reads"),
)


def _text_change(before: str, after: str) -> str:
    if is_digest(before) or is_digest(after):
        return f"another text, of which only a hash is recorded past {MAX_VALUE} characters"
    return change(before, after)


def subject_changes(old: Subject, new: Subject) -> Iterator[tuple[str, str]]:
    """The name of each input, key or package that differs, and how."""
    for key in _keys(old.packages, new.packages):
        was, now = (one.packages.get(key, "undeclared") for one in (old, new))
        yield key, f"{key} {was} \u2192 {now}"
    if old.run != new.run:
        yield "run", f"run: {_text_change(*(' '.join(as_list(one.run)) for one in (old, new)))}"
    for noun, a, b in (("versions", old.versions, new.versions), ("env", old.env, new.env)):
        for key in _keys(a, b):
            how = _text_change(a.get(key, ""), b.get(key, ""))
            if key == MODES:
                yield "modes", f"{MODES}: {b.get(key) or 'not ' + a[key]}"
            else:
                yield noun, f"{noun.removesuffix('s')} `{key}`: {how}"
    for key in _keys(old.params, new.params):
        values = (",".join(as_list(one.params.get(key, ""))) for one in (old, new))
        yield key, f"{key}: {_text_change(*values)}"
    inputs = ({item.name: item for item in one.inputs} for one in (old, new))
    yield from ((name, f"input {name}") for name in _keys(*inputs))
    yield from ((key, key) for key in _NAMED_ONLY if getattr(old, key) != getattr(new, key))


def _keys(a: Mapping[str, object], b: Mapping[str, object]) -> list[str]:
    return [key for key in {**a, **b} if a.get(key) != b.get(key)]


def differences(plan: Plan, run: Run) -> Iterator[tuple[bool, str]]:
    """How this host differs from the run's, and whether that may well contest it for nothing."""
    procedure, command = plan.procedure, plan.procedure.run
    for word in as_list(command):
        for name in params.named_at_root(word):
            if not os.path.lexists(procedure.root / name):
                yield True, f"the command names {procedure.root / name}, which is not there"
    for name in str(run.conditions.get("passed", "")).split():
        if name in procedure.pass_env and name not in os.environ:
            yield True, f"{name} was set for the recorded run, and is not set here"
    for name in sorted(procedure.origin.withheld & {*procedure.pass_env} & os.environ.keys()):
        yield True, f"the record asks for your {name}, which your ledgerd.toml does not pass to it"
    if (there := run.conditions.get("scratch")) and there != bounded(str(disk.scratch_root()), 500):
        yield True, f"its folder is fixed, and was elsewhere: set LEDGERD_SCRATCH={there}"
    env = environment.for_run(procedure, plan.values, procedure.root)
    for tool in procedure.tools:
        here = hash_program(params.fill(tool, plan.values), procedure.root, env)
        if here and here != tools_of(run).get(tool):
            yield False, f"{tool} is another build here than in the recorded run"


def require_programs(plan: Plan) -> None:
    """A run that fails only for want of a program would contest a good row."""
    procedure = plan.procedure
    env = environment.for_run(procedure, plan.values, procedure.root)
    tools = [params.fill(tool, plan.values) for tool in procedure.tools]
    if absent := [tool for tool in tools if not hash_program(tool, procedure.root, env)]:
        raise Problem(f"this host has not got {listed(absent)}, which the procedure uses")
    for name, command in procedure.judging.commands.items():
        with suppress(BadFile):
            if decode_commands.pin(command.run, procedure.root) == command:
                continue
        raise Problem(
            f"output {name!r} is decoded by {listed(list(command.files))}, "
            f"and {procedure.root} has not got those same files. Copy them there."
        )


def require_same_versions(plan: Plan) -> None:
    for cause in other_versions(plan):
        raise Problem(f"{cause}. That would be another subject: install that version.")


def other_versions(plan: Plan) -> Iterator[str]:
    """This runs the record's `versions` commands."""
    here = environment.printed_versions(plan.procedure, plan.values)
    for name, recorded in ((name, plan.subject.versions[name]) for name in here):
        if here.get(name) != recorded:
            how = _text_change(recorded, here.get(name, ""))
            yield f"`{name}` prints otherwise here than in the record: {how}"
    installed = declared_versions(plan.procedure, plan.values)
    for name, recorded in plan.subject.packages.items():
        if installed[name] != recorded:
            yield f"{name} is {installed[name]} here, and {recorded} in the record"
