"""What a run's toolchain is, and when two of them conflict."""

import re
from collections.abc import Iterable, Mapping

from ledgerd.records.model import Claim, Row, Run
from ledgerd.rules.state import Dossier

_HASH = re.compile(r" #[0-9a-f]{12}\Z")
# Format 2 also named an interpreter, which no later run notes under that name.
_OLD_PACKAGES = ("deb:", "python:")


def conflicts(one: Mapping[str, str], other: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Return each name to which they give two values, with those. Empty if they do not conflict.

    Against a version with no hash, as format 2 has them, only the version is compared.
    """
    unequal = sorted((name, a, other[name]) for name, a in one.items() if other.get(name, a) != a)
    return {n: (a, b) for n, a, b in unequal if _HASH.sub("", a) != b and _HASH.sub("", b) != a}


def of_run(run: Run) -> Mapping[str, str]:
    """Return the toolchain that a run's own record shows. In format 2, only a trace has one."""
    if run.format < 3 and run.trace:
        return {k: v for k, v in run.trace.packages.items() if k.startswith(_OLD_PACKAGES)}
    return run.toolchain


def old_traces(dossier: Dossier) -> list[str]:
    """Return the sorted IDs of the traced runs of format 2 that are not void, for a new claim."""
    runs = dossier.runs.items()
    return sorted(key for key, run in runs if run.format < 3 and run.trace and run.end != "void")


def of_old_runs(traced: Iterable[Run], trusted: Iterable[Run]) -> dict[str, str]:
    """Return the toolchain of the untraced runs of formats 1 and 2, given the traced ones.

    Where those disagree, nobody knows which version such a run had, so it has none. It takes names
    only from those that are still `trusted`, since a conflict excuses a run.
    """
    every = [of_run(run) for run in traced]
    pairs = {pair for run in trusted for pair in of_run(run).items()}
    return {k: v for k, v in pairs if all(other.get(k, v) == v for other in every)}


def can_excuse(dossier: Dossier, claim: Claim | None) -> bool:
    """Return whether a run may differ elsewhere from this claim, or from a new one if None."""
    own = claim.require if isinstance(claim, Row) else []
    is_portable = "portable" in (*own, *dossier.state.policy.require)
    return not is_portable and (claim is None or claim.format >= 3)


def is_within(one: Run, other: Run) -> bool:
    """Return whether all that conflicts with the toolchain of `one` conflicts with the other's."""
    return one.format >= 3 and one.toolchain.items() <= other.toolchain.items()
