"""When two toolchains conflict."""

from collections.abc import Mapping

from ledgerd.records.model import Run


def conflicts(one: Mapping[str, str], other: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Return each name to which they give two values, with those. Empty if they do not conflict."""
    return {k: (value, other[k]) for k, value in one.items() if other.get(k, value) != value}


def of_run(run: Run) -> Mapping[str, str]:
    return run.toolchain
