"""What the factors work from, and how their variants are named and joined."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ledgerd.records.model import Instrument
from ledgerd.runner.plan import environment
from ledgerd.runner.plan.plan import Plan
from ledgerd.runner.plan.variants import Variant
from ledgerd.system.steering.order import Observed, Steering

# A little over a year, so that every field of a date and a time changes, and the weekday too.
SHIFT = ((397 * 24 + 3) * 60 + 7) * 60 + 11
NANO = 10**9
# A sandbox fixes these, or has not got the files that they need.
_KEPT_OUT = ("locale", "folder", "file-order", "hostname", "user", "file-times", "file-modes")


class NotTested(Exception):
    """Why a factor could not be varied here, although the outcome may depend on it."""


class NotApplicable(NotTested):
    """Why a factor cannot differ between runs of this subject, so there is nothing to test."""


class Setting(Struct, frozen=True):
    plan: Plan
    scratch: Path
    """A folder that lasts as long as the check."""
    seconds: float
    """How long a run takes."""
    since: int
    """When the search began."""
    factors: Sequence[str]
    """All that were asked for."""
    observed: Observed | None = None
    """What the tracer saw of a run that it left alone."""
    blind: dict[str, str] = {}
    """Why the tracer cannot be used, by factor."""
    network: str = ""
    """How a run was seen to use the network."""

    @property
    def patience(self) -> float:
        """Under another clock, some programs wait for ever."""
        return round(10 + 5 * self.seconds)

    def reads(self, factor: str) -> bool:
        return self.observed is None or self.observed.reads[factor] > 0

    def steering(self, values: Mapping[str, object]) -> Steering:
        if self.network and values.get("entropy") is not None:
            raise NotTested(f"{self.network}, and pinned entropy would make its keys guessable")
        for why in filter(None, map(self.blind.get, values)):
            raise NotTested(why)
        return Steering(values, str(self.folder("steering")), self.since)

    def if_traceable(self, factor: str, value: object) -> Steering | None:
        return None if factor in self.blind else self.steering({factor: value})

    def replacing(self, value: str, *names: str) -> dict[str, str]:
        """For those variables that a run inherits."""
        return dict.fromkeys((self.env.keys() - self.plan.procedure.env) & {*names}, value)

    @property
    def env(self) -> dict[str, str]:
        return environment.environment(self.plan.procedure, self.plan.values, self.scratch)

    def require_undeclared(self, *names: str) -> None:
        """What a procedure sets is a part of its subject, and varying it would make another."""
        for name in filter(self.plan.procedure.env.__contains__, names):
            raise NotApplicable(f"the procedure sets {name}")

    def require_reach(self, factor: str) -> None:
        if self.plan.procedure.sandbox and factor in _KEPT_OUT:
            raise NotApplicable("it cannot be varied in a sandbox")

    def require_staged(self) -> None:
        if self.plan.procedure.workdir == "in-place":
            raise NotTested("the procedure runs in place")

    def folder(self, name: str) -> Path:
        (path := self.scratch / name).mkdir(exist_ok=True)
        path.chmod(0o755)
        return path


def varied(factor: str, how: str = "", **fields: Any) -> Variant:
    name = f"vary:{factor}:{how}" if how else f"vary:{factor}"
    return Variant(Instrument(name=name, varies=factor), **fields)


def unlisted(name: str, **fields: Any) -> Variant:
    """A run that a row must not show as a test of any factor."""
    return Variant(Instrument(name=name), **fields)


def joined(name: str, variants: Sequence[Variant]) -> Variant:
    """Where they conflict, the last wins."""
    whole = unlisted(name)
    for variant in variants:
        steering = variant.steering or whole.steering
        if steering and whole.steering:
            steering = steering._replace(values={**whole.steering.values, **steering.values})
        whole = structs.replace(
            variant,
            instrument=whole.instrument,
            env=whole.env | variant.env,
            prepare=[*whole.prepare, *variant.prepare],
            restage=variant.restage or whole.restage,
            steering=steering,
            is_fixed=whole.is_fixed or variant.is_fixed,
            scratch=variant.scratch or whole.scratch,
            timeout=max(variant.timeout or 0, whole.timeout or 0) or None,
        )
    return whole
