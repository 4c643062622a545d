"""What a record must agree with itself about, whatever else is in the ledger."""

from ledgerd.records import ids
from ledgerd.records.codec import Malformed
from ledgerd.records.model import (
    EXIT_OUTPUT,
    Judged,
    OutcomeSet,
    Policy,
    Record,
    Rejudgement,
    Row,
    Run,
)


def check(record: Record) -> None:
    """Raises Malformed if an ID does not recompute, or if two fields contradict each other."""
    if isinstance(record, Run | Row | OutcomeSet):
        _recomputes("subject", record.subject, ids.subject_id(record.definition))
        subject = record.definition
        _require(bool(subject.run) != bool(subject.steps), "its subject needs either run or steps")
        _require(
            subject.route == (record.route if subject.steps else ""),
            "a subject with steps holds the record's route, and any other subject none",
        )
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
    if source := run.source:
        _require(source.commit or not source.clean, "its source is clean, but names no commit")
    if trace := run.trace:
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
        all((mask.action == "pattern") == bool(mask.pattern) for mask in masks.values()),
        "a pattern mask must have a pattern, and any other mask none",
    )
    bounds = (
        (mask.action == "tolerance", {mask.rtol, mask.atol} != {"0"}) for mask in masks.values()
    )
    _require(all(a == b for a, b in bounds), "a tolerance needs a bound, and any other mask none")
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
    names = {*specs, EXIT_OUTPUT} if wanted == "any" else set(specs)
    _require(
        run.outputs.keys() == names,
        f"it has outputs {sorted(run.outputs)}, and its subject declares {sorted(names)}",
    )
    for name, spec in specs.items():
        _require(
            spec.optional or run.outputs[name].type != "absent",
            f"it is complete, but output {name!r} is absent",
        )
    _require(run.process or run.grade == "attested", f"it is {run.grade} but names no process")
    _require(
        run.grade != "launched" or wanted == "any" or run.exit == str(wanted),
        f"it is complete with exit {run.exit}, and its subject expects {wanted}",
    )
