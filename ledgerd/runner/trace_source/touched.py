"""Sums up what a run learnt of its inputs, so that two subjects can be seen to be one to it."""

from collections.abc import Mapping

from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_source.tree import fingerprint, parent
from ledgerd.system import files
from ledgerd.system.tracing.events import Kind

_BY_NAME = {Kind.LOOK, Kind.LINK, Kind.LIST, Kind.MISS}


def touched(plan: Plan, uses: Mapping[str, set[Kind]]) -> str | None:
    """Return a hash of the inputs' names that it met and bytes that it used, if it has inputs.

    `uses` says what it did with each path in its folder.
    """
    members = {name: one for source in plan.sources for name, one in source.members.items()}
    if not members:
        return None
    used = {key for key, kinds in uses.items() if kinds - _BY_NAME}
    # A parameter makes a case of its own, and stdin is opened for the run.
    used |= {plan.stdin, *(name for one in plan.sources if one.param for name in one.members)}
    moved = {key for key, kinds in uses.items() if Kind.REMOVE in kinds}
    listed = {key for key, kinds in uses.items() if Kind.LIST in kinds}
    met = {one for key in (*uses, *used) for one in files.above(key)}
    lines = []
    for name in sorted({one for key in members for one in files.above(key)} - {"."}):
        is_used = name in used or bool(moved and moved.intersection(files.above(name)))
        if is_used or name in met or parent(name) in listed:
            member = members.get(name)
            is_file = member and member.kind != "dir"
            kind = f"{member.kind} {bool(member.size)}" if member and is_file else "dir"
            lines += [name, kind, member.sha256 if member and is_file and is_used else ""]
    return fingerprint(lines)
