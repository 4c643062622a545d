"""What a search works from, the runs that it makes, and what it has found so far."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ledgerd.base.text import count
from ledgerd.records.messages import Why, why_ended
from ledgerd.records.model import Instrument, Run
from ledgerd.runner import RunProgress, environment
from ledgerd.runner.execute import RunResult, Series
from ledgerd.runner.plan import Plan, Variant
from ledgerd.system.tracing.interception import Interception, InterceptionReport, Site

# A little over a year, so that every field of a date and a time changes, and the weekday too.
SHIFT = ((397 * 24 + 3) * 60 + 7) * 60 + 11
NANO = 10**9
TUNABLES = "GLIBC_TUNABLES"
# A sandbox fixes these, or has not got the files that they need.
_KEPT_OUT = ("locale", "folder", "file-order", "hostname", "user", "file-times", "file-modes")

# Six more runs miss an even split 1 time in 64.
TO_BE_SURE = 6
# A difference is believed when it has been seen this often, which rare noise seldom manages.
SIGHTINGS = 3


class NotTested(Exception):
    """Why a factor could not be varied here, although the outcome may depend on it."""


class NotApplicable(NotTested):
    """Why a factor cannot differ between runs of this subject, so there is nothing to test."""


class Setting(Struct, frozen=True):
    """What the factors work from."""

    plan: Plan
    scratch: Path
    """A folder that lasts as long as the check."""
    seconds: float
    """How long a run takes."""
    since: int
    """When the search began."""
    factors: Sequence[str]
    """All that were asked for."""
    observed: InterceptionReport | None = None
    """What the tracer saw of a run that it left alone."""
    blind: dict[str, str] = {}
    """Why the tracer cannot be used, by factor."""
    network: str = ""
    """How a run was seen to use the network."""

    @property
    def patience(self) -> float:
        """How long a run may take, since under another clock some programs wait for ever."""
        return round(10 + 5 * self.seconds)

    def reads(self, factor: str) -> bool:
        return self.observed is None or self.observed.reads[factor] > 0

    def steering(self, values: Mapping[str, object]) -> Interception:
        """Return the order to give factors these values. Raise NotTested if it cannot be given."""
        if self.network and values.get("entropy") is not None:
            raise NotTested(f"{self.network}, and pinned entropy would make its keys guessable")
        for factor in values:
            if factor in self.blind:
                raise NotTested(self.blind[factor])
        return Interception(values, str(self.folder("steering")), self.since)

    def if_traceable(self, factor: str, value: object) -> Interception | None:
        return None if factor in self.blind else self.steering({factor: value})

    def replacing(self, value: str, *names: str) -> dict[str, str]:
        """Return this value for each of the variables that a run inherits."""
        return dict.fromkeys((self.env.keys() - self.plan.procedure.env) & {*names}, value)

    @property
    def env(self) -> dict[str, str]:
        return environment.for_run(self.plan.procedure, self.plan.values, self.scratch)

    def require_undeclared(self, *names: str) -> None:
        """Raise NotApplicable if the procedure sets one: varying it would make another subject."""
        for name in names:
            if name in self.plan.procedure.env:
                raise NotApplicable(f"the procedure sets {name}")

    def require_reach(self, factor: str) -> None:
        if self.plan.procedure.sandbox and factor in _KEPT_OUT:
            raise NotApplicable("it cannot be varied in a sandbox")

    def require_staged(self) -> None:
        if self.plan.procedure.workdir == "in-place":
            raise NotTested("the procedure runs in place")

    def folder(self, name: str) -> Path:
        path = self.scratch / name
        path.mkdir(exist_ok=True)
        path.chmod(0o755)
        return path


def varied(factor: str, how: str = "", **fields: Any) -> Variant:
    """Return a variant that a row shows as a test of this factor."""
    name = f"vary:{factor}:{how}" if how else f"vary:{factor}"
    return Variant(Instrument(name=name, varies=factor), **fields)


def unlisted(name: str, **fields: Any) -> Variant:
    """Return a variant that a row must not show as a test of any factor."""
    return Variant(Instrument(name=name), **fields)


def joined(name: str, variants: Sequence[Variant]) -> Variant:
    """Return one variant that does all that these do. Where they conflict, the last wins."""
    whole = unlisted(name)
    for variant in variants:
        steering = variant.steering or whole.steering
        if steering and whole.steering:
            steering = steering._replace(values={**whole.steering.values, **steering.values})
        env = whole.env | variant.env
        if TUNABLES in whole.env and TUNABLES in variant.env:
            env[TUNABLES] = f"{whole.env[TUNABLES]}:{variant.env[TUNABLES]}"
        whole = structs.replace(
            variant,
            instrument=whole.instrument,
            env=env,
            prepare=[*whole.prepare, *variant.prepare],
            restage=variant.restage or whole.restage,
            steering=steering,
            is_fixed=whole.is_fixed or variant.is_fixed,
            scratch=variant.scratch or whole.scratch,
            timeout=max(variant.timeout or 0, whole.timeout or 0) or None,
        )
    return whole


class Varied(Struct):
    """What a search has found."""

    sensitive: dict[str, tuple[Run, Run]] = {}
    """Each factor, with two runs that differ in it alone."""
    unaffected: list[str] = []
    not_tested: dict[str, str] = {}
    not_applicable: list[str] = []
    """Those of `not_tested` that leave nothing open."""
    cured_by: list[str] = []
    was_pinned: bool = False
    was_stopped: bool = False
    unsteady: list[str] = []
    """Under these, two runs differed although the controls agreed. The tracer alone is ""."""
    sites: dict[str, list[Site]] = {}
    not_located: dict[str, str] = {}
    warnings: list[str] = []
    controls: list[RunResult] = []
    runs: list[RunResult] = []
    ran: set[str] = set()
    """The programs that its runs started, and the Python packages that they imported."""
    cost: int = 0
    """How many runs it took, with those that no ledger hears of."""


class Noisy(Exception):
    """What was taken for steady is not."""


class UsesNetwork(Exception):
    """A run under pinned entropy was kept from the network, which the probe had not used."""


class Bench(Struct):
    """Makes the runs of a search. Those of `make_apart` are not recorded."""

    setting: Setting
    make: Series
    make_apart: Series
    progress: RunProgress
    gap: float
    found: Varied
    pins: dict[str, Variant] = {}
    """Under which runs agree, if the controls do not."""
    expected: int = 0

    def announce(self, what: str, runs: int, more: str) -> None:
        self.expected = self.found.cost + runs
        seconds = round(runs * self.setting.seconds)
        time = f"{seconds // 60} min" if seconds > 120 else f"{max(1, seconds)} s"
        cost = f"about {count(runs, 'run')} ({time}){more}"
        self.progress.step(f"{what}: {cost}. Ctrl-C stops, and keeps what is known.")

    def step(self, text: str) -> None:
        self.progress.step(f"[{self.found.cost} of about {self.expected} runs] {text}")

    def run(self, variant: Variant) -> Run:
        return self._result(self.make, variant, self.found.runs).run

    def apart(self, variant: Variant) -> RunResult:
        return self._result(self.make_apart, variant, [])

    def answer(self, variant: Variant) -> Run:
        """Make a run. Raise NotTested if it is void or timed out."""
        return answered(self.run(variant))

    def require_steady(self, control: Run) -> None:
        """Make more controls, since the first pair may have been lucky. Raise Noisy."""
        while len(self.found.controls) < TO_BE_SURE:
            last = self._result(self.make, None, self.found.controls).run
            if last.end != "void" and last.outcome != control.outcome:
                raise Noisy

    def _result(self, make: Series, variant: Variant | None, kept: list[RunResult]) -> RunResult:
        (result,) = make(structs.replace(self.setting.plan, variant=variant), 1, 0)
        self.found.cost += 1
        kept.append(result)
        if variant and "FAKETIME" in variant.env and result.run.process:
            # The library leaves these if a process skips its exit handlers, as shells do.
            for name in ("faketime_shm", "sem.faketime_sem"):
                with suppress(OSError):
                    os.unlink(f"/dev/shm/{name}_{result.run.process.pid}")
        if result.stopped:
            raise KeyboardInterrupt
        self.found.ran |= result.observed.ran if result.observed else set()
        if result.observed and result.observed.network and not self.setting.network:
            self.setting = structs.replace(self.setting, network=result.observed.network)
        if result.observed and result.observed.was_kept_offline:
            raise UsesNetwork
        return result

    def is_decided(self, factor: str) -> bool:
        found = self.found
        return factor in (*found.sensitive, *found.unaffected, *found.not_tested)

    def give_up(self, factors: Sequence[str], why: str) -> None:
        self.found.not_tested |= {factor: why for factor in factors if not self.is_decided(factor)}


def said(run: Run) -> str | None:
    """Return what runs are compared by: the outcome, or why there is none."""
    return run.outcome or run.cause


def answered(run: Run) -> Run:
    """Return the run, or raise NotTested if it is void or timed out."""
    if run.end == "void" or why_ended(run) is Why.TIMEOUT:
        raise NotTested(f"the run gave no answer: {run.cause}")
    return run
