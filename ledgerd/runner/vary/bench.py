"""Makes the runs of a search, and holds what it has found so far."""

from collections.abc import Sequence

from msgspec import Struct, structs

from ledgerd.base.text import count
from ledgerd.records.endings import Why, why_ended
from ledgerd.records.model import Run
from ledgerd.runner.launch.execute import Result
from ledgerd.runner.launch.series import Series
from ledgerd.runner.plan.variants import Variant
from ledgerd.runner.progress import RunProgress
from ledgerd.runner.vary import faketime
from ledgerd.runner.vary.setting import NotTested, Setting
from ledgerd.system.steering.order import Site

# Six more runs miss an even split 1 time in 64.
TO_BE_SURE = 6
# A difference is believed when it has been seen this often, which rare noise seldom manages.
SIGHTINGS = 3


class Varied(Struct):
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
    controls: list[Result] = []
    runs: list[Result] = []
    cost: int = 0
    """How many runs it took, with those that no ledger hears of."""


class Noisy(Exception):
    """What was taken for steady is not."""


class UsesNetwork(Exception):
    """A run under pinned entropy was kept from the network, which the probe had not used."""


class Bench(Struct):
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

    def apart(self, variant: Variant) -> Result:
        return self._result(self.make_apart, variant, [])

    def answer(self, variant: Variant) -> Run:
        return answered(self.run(variant))

    def require_steady(self, control: Run) -> None:
        """The first pair may have been a lucky one."""
        while len(self.found.controls) < TO_BE_SURE:
            last = self._result(self.make, None, self.found.controls).run
            if last.end != "void" and last.outcome != control.outcome:
                raise Noisy

    def _result(self, make: Series, variant: Variant | None, kept: list[Result]) -> Result:
        (result,) = make(structs.replace(self.setting.plan, variant=variant), 1, 0)
        self.found.cost += 1
        kept.append(result)
        if variant and "FAKETIME" in variant.env and result.run.process:
            faketime.tidy_up(result.run.process.pid)
        if result.stopped:
            raise KeyboardInterrupt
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
    return run.outcome or run.cause


def answered(run: Run) -> Run:
    if run.end == "void" or why_ended(run) is Why.TIMEOUT:
        raise NotTested(f"the run gave no answer: {run.cause}")
    return run
