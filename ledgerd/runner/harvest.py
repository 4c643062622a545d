"""A run's record as it opens and as it ends, whether the run was launched or captured."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from msgspec import structs

from ledgerd import stamps
from ledgerd.outputs.judge import Judge
from ledgerd.progress import Progress
from ledgerd.records import ids, messages
from ledgerd.records.model import EXIT_OUTPUT, End, Run
from ledgerd.records.text import clip
from ledgerd.repo.kept import Kept
from ledgerd.runner import files
from ledgerd.runner.collect import Blobs, Collector, unmasked
from ledgerd.runner.conditions import Conditions
from ledgerd.runner.files import BadFile
from ledgerd.runner.plan import Plan


def opening_record(plan: Plan, signer: str, conditions: Conditions, job: str | None = None) -> Run:
    """What stands for the run if ledgerd does not live to see it end."""
    run = Run(
        **stamps.heading(signer, plan.procedure.name, plan.subject_id),
        masks=plan.masks_id,
        mask_set=plan.mask_set,
        reasons=plan.procedure.reasons,
        route=plan.procedure.route,
        end="void",
        grade="attested" if plan.procedure.steps else "launched",
        definition=plan.subject,
        sources=plan.origins,
        conditions=conditions,
        extra={"job": job} if job else {},
    )
    return ended(run, "void", "ledgerd was killed during the run")


def ended(run: Run, end: End, cause: str) -> Run:
    return messages.summarised(structs.replace(run, end=end, cause=clip(cause, 300)))


def judged(
    run: Run, collector: Collector, logs: Mapping[str, Path], failure: Callable[[], str | None]
) -> Run:
    """Complete or failed. The process has ended, so nothing that goes wrong may read as void."""
    try:
        if cause := failure():
            return ended(run, "failed", cause)
        raw = {name: collector.collect(name, logs) for name in run.definition.outputs}
        if run.exit and run.definition.exit == "any":
            text = run.exit.encode()
            raw[EXIT_OUTPUT] = unmasked("exit", ids.sha256(text), len(text), value=run.exit)
        judge = Judge(run.mask_set, collector.fetch)
        outputs = {name: judge.output(name, output) for name, output in raw.items()}
    except BadFile as error:
        return ended(run, "failed", str(error))
    except Exception as error:
        return ended(run, "failed", f"its outputs could not be read: {error!r}")
    fields = {"outputs": outputs, "outcome": ids.outcome_id(outputs), "cause": None}
    hits = dict(judge.masker.hits)
    return messages.summarised(structs.replace(run, end="complete", mask_hits=hits, **fields))


def keep(
    run: Run,
    collector: Collector,
    logs: Mapping[str, Path],
    not_kept: Collection[str],
    kept: Kept,
    progress: Progress,
) -> Run:
    """Keep the outputs and logs if there is room. The record matters more."""
    blobs: Blobs = dict(collector.always_kept) if run.outcome else {}
    for name in run.outputs.keys() - set(not_kept):
        blobs |= collector.blobs.get(name, {})
    dropped, hashes = {run.definition.outputs[name].stream for name in not_kept}, {}
    try:
        for name, path in logs.items():
            hashes[name] = files.member(files.look(path, name), name).sha256
            blobs |= {} if name in dropped else {hashes[name]: path}
        for digest, source in blobs.items():
            kept.add(digest, source)
        kept.sync(set(blobs))
    except (OSError, BadFile) as error:
        progress.note(f"the run is recorded, but its bytes could not be kept: {error}")
    return structs.replace(run, logs=hashes)
