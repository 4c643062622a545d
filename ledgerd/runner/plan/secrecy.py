"""Keeps secrets out of what a run's record will say."""

import json
from collections.abc import Iterator, Sequence

from msgspec import structs

from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.project import placeholders
from ledgerd.project.procedure import Procedure, Value
from ledgerd.records.model import Instrument, Trace, as_list
from ledgerd.runner.plan.plan import Plan

_CURE = (
    "A signed record can never be changed, so nothing was run. Have the command read it from a "
    "variable, and name that in `pass_env`"
)


def passed(procedure: Procedure) -> list[secrets.Secret]:
    """What `pass_env` gives a run, less what the procedure says is no secret."""
    return secrets.of_variables(n for n in procedure.pass_env if n not in procedure.not_secret)


def within_reach(plan: Plan) -> list[secrets.Secret]:
    """What a run could write: what it is passed, and what an earlier step left in its inputs."""
    found = passed(plan.procedure)
    for name in {name for source in plan.sources for name in source.secrets}:
        if name not in plan.procedure.not_secret:
            # The empty text is in every file, so with no value to look for, all are held back.
            found += secrets.of_variables([name]) or [secrets.Secret(name, "")]
    return found


def without(hidden: Sequence[secrets.Secret], trace: Trace) -> Trace:
    """For a run that put a secret in the name of a file or a server. A passed path is no secret."""
    values = [one.value for one in hidden if one.value and not one.value.startswith("/")]

    def plain(text: str) -> str:
        for value in values:
            text = text.replace(value, "***")
        return text

    return structs.replace(
        trace,
        undeclared={plain(path): digest for path, digest in trace.undeclared.items()},
        wrote=[*map(plain, trace.wrote)],
        network=[*map(plain, trace.network)],
        programs=[*map(plain, trace.programs)],
    )


def name_in(procedure: Procedure, text: str) -> str | None:
    """The name of a secret that the text holds."""
    # A passed path is often named in the command too, and gives nothing away.
    known = [one for one in passed(procedure) if not one.value.startswith("/")]
    return secrets.first_in(text, [*secrets.of_caller(), *known], procedure.not_secret)


def require_none_in_subject(plan: Plan) -> None:
    """Raises Problem if a part of the subject seems to hold a secret."""
    for key, text in _texts_of(plan):
        require_none(plan.procedure, key, text)


def require_none_in_instrument(plan: Plan, instrument: Instrument) -> None:
    settings = [f"{name}={value}" for name, value in instrument.env.items()]
    for text in (_filled(instrument.run, plan), *(_filled(one, plan) for one in settings)):
        require_none(plan.procedure, "instruments", text)


def require_none(procedure: Procedure, key: str, text: str) -> None:
    if name := name_in(procedure, text):
        way = f"not_secret = [{json.dumps(name)}] to {procedure.name}"
        cause = f"it seems to hold a secret ({name}). {_CURE}. If it is no secret, add {way}"
        raise Problem(f"{procedure.name}: {key}: {cause}.")


def _texts_of(plan: Plan) -> Iterator[tuple[str, str]]:
    procedure, subject = plan.procedure, plan.subject
    yield "run", _filled(procedure.run, plan)
    yield from (("steps", _filled(step, plan)) for step in procedure.steps)
    for name, value in subject.params.items():
        if plan.origins.keys().isdisjoint(as_list(value)):  # A file's is only its staged name.
            yield from (("params", f"{name}={text}") for text in as_list(value))
    yield from (("env", _filled(f"{name}={text}", plan)) for name, text in procedure.env.items())
    yield from (("versions", text) for pair in subject.versions.items() for text in pair)
    yield from (("reads", path) for path in subject.reads)
    yield from (("decode", " ".join(command.run)) for command in procedure.commands.values())


def _filled(command: Value, plan: Plan) -> str:
    values = {**plan.values, "root": "."}
    return " ".join(placeholders.fill(word, values) for word in as_list(command))
