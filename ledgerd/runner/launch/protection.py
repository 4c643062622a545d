"""Which of the user's own files a run can reach, and must not change."""

import os
from typing import TYPE_CHECKING

from ledgerd.records.endings import Why
from ledgerd.runner.plan.inputs import Source
from ledgerd.runner.plan.plan import Plan

if TYPE_CHECKING:
    from ledgerd.system.tracing.guard import Refused


def protected_paths(plan: Plan) -> frozenset[str]:
    """Empty for a run that has only copies, and so needs no guard."""
    procedure, paths = plan.procedure, {*map(os.path.realpath, plan.lent)}
    for source in plan.sources:
        if source.link and (source.param or procedure.workdir != "in-place"):
            paths |= _real_paths(source)
    if procedure.workdir != "in-place" and not procedure.export:
        paths |= {os.path.realpath(one) for one in plan.reads if one.is_relative_to(procedure.root)}
    if export := procedure.export:
        paths |= {os.path.realpath(export.checkout.top), *export.borrowed_links()}
    return frozenset(paths)


def _real_paths(source: Source) -> set[str]:
    """A folder stands for its files, but not for where its links lead."""
    paths = [found.where for found in source.found.values()]
    if source.shape == "folder":
        paths = [source.top.where, *filter(os.path.islink, paths)]
    return {*map(os.path.realpath, paths)}


def cause_of(refused: "Refused", plan: Plan) -> str:
    """Why the run is void."""
    if not refused.path:
        return f"{Why.GUARDED} from the user's files by the tracer, so it cannot use ptrace itself"
    export = plan.procedure.export
    top = os.path.realpath(export.checkout.top if export else plan.procedure.root)
    name = os.path.relpath(refused.path, top)
    shown = os.path.basename(name) if name.startswith("..") else name
    return f"{Why.GUARDED} from changing {shown!r}, which is the user's own file and no copy"
