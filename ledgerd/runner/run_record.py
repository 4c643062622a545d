"""What a run's record says beside its outputs: conditions, and never a secret."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from ledgerd.base import __version__, secrets
from ledgerd.base.errors import Problem
from ledgerd.formats.parts import member_for, parts_of
from ledgerd.host import stamps
from ledgerd.project import params
from ledgerd.project.procedure import Procedure, Value
from ledgerd.records import messages
from ledgerd.records.ids import bounded
from ledgerd.records.messages import one_line
from ledgerd.records.model import Conditions, End, Instrument, Output, Run, Trace, as_list
from ledgerd.runner import compiled, environment
from ledgerd.runner.plan import Plan
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import files, machine, programs

_SMALL_INPUT = 16 << 20
_UNJUDGED = "unjudged"
_SECRET_CURE = (
    "A signed record can never be changed, so nothing was run. Have the command read it from a "
    "variable, and name that in `pass_env`"
)


def opening_record(plan: Plan, signer: str, conditions: Conditions, job: str | None = None) -> Run:
    """Return what stands for the run if ledgerd does not live to see it end."""
    run = Run(
        **stamps.heading(signer, plan.procedure.name, plan.subject_id),
        masks=plan.masks_id,
        mask_set=plan.mask_set,
        reasons=plan.procedure.judging.reasons,
        route=plan.procedure.route,
        end="void",
        grade="attested" if plan.procedure.steps else "launched",
        definition=plan.subject,
        sources=plan.origins,
        staged=plan.staged,
        version_words=plan.version_words,
        conditions=conditions,
        instrument=plan.variant.record() if plan.variant else None,
        source=compiled.source_of(plan, plan.earlier),
        trace=Trace(gaps=["it did not end"]) if plan.variant and plan.variant.trace else None,
        stretch=plan.stretch,
        extra={"job": job} if job else {},
    )
    return ended(run, "void", "ledgerd was killed during the run")


def ended(run: Run, end: End, cause: str) -> Run:
    """Return the run as void or failed, for this cause."""
    return messages.summarised(structs.replace(run, end=end, cause=one_line(cause, 300)))


def require_reference(plan: Plan, kept: Kept) -> None:
    """Raise Problem if the bytes of the tolerance's reference are missing, so no run is judged."""
    for name, output in plan.mask_set.reference.items():
        if output.has_bytes and not _is_kept(output, kept):
            if kept.trouble:  # An outage stops no run. It is recorded, and judged later.
                return
            raise Problem(
                f"its tolerance is held against a reference whose output {name!r} is not kept on "
                "this host. Share the kept bytes, with `ledgerd store FOLDER` or `ledgerd store "
                "s3://BUCKET/PREFIX` on both hosts, or run it from the row's bundle "
                "(`ledgerd export ROW --bundle FILE`, then `ledgerd reproduce FILE`)."
            )


def _is_kept(output: Output, kept: Kept) -> bool:
    try:
        digests = [part.member.sha256 for part in parts_of(output, kept.fetch) if part.is_regular]
        kept.prefetch(digests)
        return all(map(kept.has, digests))
    except NotKept:
        return False


def keep_inputs(plan: Plan, kept: Kept) -> None:
    """Keep what `against` and `diff --input` will read, since the run may write over it."""
    needed = {rule.input for rule in plan.mask_set.against.values()}
    for source in plan.sources:
        if source.shape != "file":
            continue
        member = source.members[source.name]
        if needed & {source.param, source.name}:
            kept.add(member.sha256, source.top.path)
        elif source.param and member.size <= _SMALL_INPUT and not plan.procedure.not_kept:
            with suppress(OSError):
                kept.add(member.sha256, source.top.path)
    kept.sync()


def _passed_secrets(procedure: Procedure) -> list[secrets.Secret]:
    """Return what `pass_env` gives a run, less what the procedure says is no secret."""
    return secrets.of_variables(n for n in procedure.pass_env if n not in procedure.not_secret)


def secrets_within_reach(plan: Plan) -> list[secrets.Secret]:
    """Return what a run is passed, and what an earlier step left in its inputs."""
    found = _passed_secrets(plan.procedure)
    if plan.is_here:
        found += (one for one in secrets.of_caller() if one.name not in plan.procedure.not_secret)
    for name in {name for source in plan.sources for name in source.secrets}:
        if name not in plan.procedure.not_secret:
            # The empty text is in every file, so with no value to look for, all are held back.
            found += secrets.of_variables([name]) or [secrets.Secret(name, "")]
    return found


def without_secrets(hidden: Sequence[secrets.Secret], run: Run) -> Run:
    """Return the run with no secret in its trace or its toolchain. A passed path is none.

    A name that a later run or the gate looks up is left out, since a starred one means another.
    The listing still has its files. `trace_source` and `freshness` choose their own names so.
    """
    every = [one for one in hidden if one.value and not os.path.isabs(one.value)]
    # What is passed is often no secret, such as a version that a package's value holds too.
    surely = [one for one in (*every, *secrets.of_caller()) if secrets.is_secret_name(one.name)]

    def plain(text: str, among: Sequence[secrets.Secret] = (*every, *surely)) -> str:
        for one in among:
            text = text.replace(one.value, "***")
        return text

    def is_safe(name: str, value: str) -> bool:
        has_path = name.startswith("file:") or "/" in name
        return plain(value, surely) == value and name == (
            plain(name) if has_path else plain(name, surely)
        )

    toolchain = {name: value for name, value in run.toolchain.items() if is_safe(name, value)}
    trace = run.trace
    if trace:
        texts = ("gaps", "shadowed", "wrote", "network", "programs", "left", "reused", "servers")
        trace = structs.replace(
            trace,
            **{field: [*map(plain, getattr(trace, field))] for field in texts},
            packages={name: one for name, one in trace.packages.items() if is_safe(name, one)},
            undeclared={plain(path): digest for path, digest in trace.undeclared.items()},
        )
    return structs.replace(run, trace=trace, toolchain=toolchain)


def secret_in(procedure: Procedure, text: str) -> str | None:
    """Return the name of a secret that the text holds, or None."""
    # A passed path is often named in the command too, and gives nothing away.
    known = [one for one in _passed_secrets(procedure) if not os.path.isabs(one.value)]
    return secrets.first_in(text, [*secrets.of_caller(), *known], procedure.not_secret)


def require_no_secret_in_subject(plan: Plan) -> None:
    """Raise Problem if a part of the subject seems to hold a secret."""
    procedure, subject = plan.procedure, plan.subject
    # A file parameter's value is only its staged name.
    plain = {k: v for k, v in subject.params.items() if plan.origins.keys().isdisjoint(as_list(v))}
    texts = {
        "run": [_filled(procedure.run, plan)],
        "steps": [_filled(step, plan) for step in procedure.steps],
        "params": params.as_words(plain),
        "env": [_filled(f"{name}={text}", plan) for name, text in procedure.env.items()],
        "versions": [text for pair in subject.versions.items() for text in pair],
        "reads": subject.reads,
        "decode": [" ".join(one.run) for one in procedure.judging.commands.values()],
    }
    for key, every in texts.items():
        for text in every:
            require_no_secret(procedure, key, text)


def require_no_secret_in_instrument(plan: Plan, instrument: Instrument) -> None:
    settings = [f"{name}={value}" for name, value in instrument.env.items()]
    for text in (instrument.run, *settings):
        require_no_secret(plan.procedure, "instruments", _filled(text, plan))


def require_no_secret(procedure: Procedure, key: str, text: str) -> None:
    """Raise Problem, naming `key`, if the text seems to hold a secret."""
    name = secret_in(procedure, text)
    if name:
        way = f"not_secret = [{json.dumps(name)}] to {procedure.name}"
        cause = f"it seems to hold a secret ({name}). {_SECRET_CURE}. If it is no secret, add {way}"
        raise Problem(f"{procedure.name}: {key}: {cause}.")


def _filled(command: Value, plan: Plan) -> str:
    values = {**plan.values, "root": "."}
    return " ".join(params.fill(word, values) for word in as_list(command))


def conditions(
    procedure: Procedure, values: params.Values, env: Mapping[str, str], executable: str
) -> Conditions:
    """Return what is noted about a run without defining it. Raise Problem for a missing tool."""
    tools = {}
    for tool in procedure.tools:
        name = params.fill(tool, values)
        digest = hash_program(name, procedure.root, env)
        if not digest:
            raise procedure.problem("tools", f"{name!r} is not a file that can be read")
        tools[bounded(tool, 200)] = digest
    noted = {name: env.get(name, os.environ.get(name, "")) for name in procedure.note_env}
    for name, value in noted.items():
        is_credential = name in secrets.BUCKET_CREDENTIALS
        if value and (is_credential or secret_in(procedure, f"{name}={value}")):
            noted[name] = "set"
    found: Conditions = {
        **{key: one_line(value, 300) for key, value in machine.conditions().items()},
        **environment.slurm_conditions(),
        "ledgerd": __version__,
        "executable": executable,
        "tools": tools,
        "passed": bounded(" ".join(n for n in procedure.pass_env if n in os.environ), 2000),
        "env": {bounded(name, 200): bounded(value, 200) for name, value in noted.items()},
    }
    return {key: value for key, value in found.items() if value}


def hash_program(name: str, folder: Path, env: Mapping[str, str]) -> str:
    """Return the SHA-256 of a program, or "" if there is none of that name."""
    on_path = programs.find(name, folder, env)
    try:
        found = files.look(folder / (on_path or name), name)
        return "" if found.is_folder else member_for(found, name).sha256
    except files.BadFile:
        return ""


def left_unjudged(run: Run, why: str) -> Run:
    """Return a run that is complete under no masks, with a note of why it has none."""
    return structs.replace(run, conditions=run.conditions | {_UNJUDGED: one_line(why, 300)})


def why_unjudged(run: Run) -> str | None:
    return str(run.conditions.get(_UNJUDGED, "")) or None


def tools_of(run: Run) -> dict[str, str]:
    noted = run.conditions.get("tools")
    return noted if isinstance(noted, dict) else {}
