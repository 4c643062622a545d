"""A run's record as it opens and as it ends, whether the run was launched or captured."""

from contextlib import suppress

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.host import stamps
from ledgerd.outputs.parts import parts
from ledgerd.records import messages
from ledgerd.records.model import Conditions, End, Run, Trace
from ledgerd.records.text import one_line
from ledgerd.runner.plan.plan import Plan
from ledgerd.store.kept import Kept, NotKept

_SMALL_INPUT = 16 << 20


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
        staged=plan.staged,
        version_words=plan.version_words,
        conditions=conditions,
        instrument=plan.variant.record() if plan.variant else None,
        source=plan.revision,
        trace=Trace(gaps=["it did not end"]) if plan.variant and plan.variant.trace else None,
        extra={"job": job} if job else {},
    )
    return ended(run, "void", "ledgerd was killed during the run")


def ended(run: Run, end: End, cause: str) -> Run:
    return messages.summarised(structs.replace(run, end=end, cause=one_line(cause, 300)))


def require_reference(plan: Plan, kept: Kept) -> None:
    """Without its bytes, a run could not be judged."""
    for name, output in plan.mask_set.reference.items():
        with suppress(NotKept):
            files = parts(output, kept.fetch) if output.has_bytes else []
            kept.prefetch(part.member.sha256 for part in files if part.is_regular)
            if all(kept.has(part.member.sha256) for part in files if part.is_regular):
                continue
        if kept.trouble:  # An outage stops no run. It is recorded, and judged later.
            return
        raise Problem(
            f"its tolerance is held against a reference whose output {name!r} is not kept on this "
            "host. Share the kept bytes, with `ledgerd store FOLDER` or `ledgerd store "
            "s3://BUCKET/PREFIX` on both hosts, or run it from "
            "the row's bundle (`ledgerd export ROW --bundle FILE`, then `ledgerd reproduce FILE`)."
        )


def keep_inputs(plan: Plan, kept: Kept) -> None:
    """What `against` and `diff --input` will read. The run may write over the files themselves."""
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
