"""What a policy of format 3 means by `exact` and by `traced`."""

from collections.abc import Iterable

from ledgerd.records.ids import raw_digest
from ledgerd.records.model import MaskSet, OutputSpec, Run

NO_PRODUCTS = (".log", ".pyc", ".pyo")


def is_exact(evidence: Iterable[Run], mask_set: MaskSet) -> bool:
    """Return whether the runs' products are the same bytes, as is all that a tolerance reaches."""
    return not inexact_outputs(evidence, mask_set)


def inexact_outputs(evidence: Iterable[Run], mask_set: MaskSet) -> list[str]:
    """Return the names of the outputs that keep these runs of one subject from being exact."""
    runs = list(evidence)
    specs = runs[0].definition.outputs if runs else {}
    named = {"" if key.startswith("/") else key[: key.find(":/", 1)] for key in mask_set.tolerances}
    # A tolerance that names no output may name a file in any of them.
    reached = named if named <= specs.keys() else specs.keys()

    def differs(name: str) -> bool:
        outputs = [run.outputs.get(name) for run in runs]
        if name not in reached and all(out and out.products for out in outputs):
            return len({out and out.products for out in outputs}) > 1
        return len({out and (out.type, raw_digest(out.raw, out.sidecars)) for out in outputs}) > 1

    held = (name for name in specs if name in reached or is_product(runs[0], name))
    return [name for name in held if differs(name)]


def is_product(run: Run, name: str) -> bool:
    """Return False for an output that is a stream, a log or bytecode. A folder counts whole."""
    spec, out = run.definition.outputs.get(name, OutputSpec()), run.outputs.get(name)
    if spec.stream or not (spec.path or spec.globs):
        return not spec.stream and name in run.definition.outputs
    if out and out.type == "folder":
        return True
    return not all(path.endswith(NO_PRODUCTS) for path in spec.globs or [spec.path])


def has_complete_trace(run: Run) -> bool:
    """Return whether the run's trace saw everything. One of format 2 did not look at it all."""
    return bool(run.format >= 3 and run.trace and run.trace.complete)
