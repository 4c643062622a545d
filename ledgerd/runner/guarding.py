"""Which of the user's files a run can reach, and must not change."""

import os

from ledgerd.runner.plan import Plan
from ledgerd.runner.staging import Workspace


def protected_paths(plan: Plan, space: Workspace) -> frozenset[str]:
    """Return the user's own files that a run can reach, and that the tracer must guard."""
    if plan.is_here:
        return frozenset()
    procedure, paths = plan.procedure, [*map(str, plan.lent)]
    is_in_place = procedure.workdir == "in-place"
    for source in plan.sources:
        if source.link and (source.param or not is_in_place):
            paths += (found.where for found in source.linked)
            # A folder stands for its files, but not for where its links lead.
            paths += filter(os.path.islink, (found.where for found in source.found.values()))
    folder = procedure.origin.commit_folder
    if folder:
        paths += [str(folder.checkout), *folder.borrowed_links()]
    elif not is_in_place:
        paths += (str(path) for path in plan.reads if path.is_relative_to(plan.top))
    return frozenset(map(os.path.realpath, paths))


def checkout_of(plan: Plan) -> frozenset[str]:
    """Return the checkout that a run has a copy of, since a script may name it all the same.

    It is guarded only where the tracer works.
    """
    procedure = plan.procedure
    is_copied = procedure.checkout and procedure.is_traced and not plan.is_here
    return frozenset([os.path.realpath(plan.top)] if is_copied else [])
