"""Which of a subject's runs speak for this host and checkout, as they are today."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.ledger import LocalLedger
from ledgerd.queries.changes import changed_tools, hash_on_this_host
from ledgerd.queries.claims import citable_runs
from ledgerd.records.model import ABSENT, Run, Trace
from ledgerd.repo.hub import Hub
from ledgerd.rules import standing, toolchains
from ledgerd.rules.dissent import Objections, counted_runs, is_trusted
from ledgerd.rules.state import Dossier
from ledgerd.runner import toolchain, trace_source
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Places, Stale
from ledgerd.system import machine
from ledgerd.system.files import hash_file

_OLD_TRACE = Stale("tracer", "format 2", "format 3")


class Staleness(NamedTuple):
    """What has changed since some runs were made. That is one host's view, and never a standing."""

    changed: Sequence[Stale] = ()
    doubt: str | None = None
    """Why that is not known."""
    is_risky: bool = False
    """Whether only files have changed that are in neither the subject nor the toolchain.

    A run that differed because of them would be dissent.
    """

    failure: str | None = None
    """How it has failed under today's toolchain, if it has."""

    def __bool__(self) -> bool:
        return bool(self.changed or self.doubt)

    def __str__(self) -> str:
        return listed([f"{one.name} {one.was} \u2192 {one.now}" for one in self.changed])


class Today:
    """A plan's subject as the ledger has it, beside the toolchain that a run would have now."""

    def __init__(self, ledger: LocalLedger, plan: Plan, dossier: Dossier) -> None:
        self.ledger, self.plan, self.dossier = ledger, plan, dossier
        self._staleness: dict[tuple[str, ...], Staleness] = {}

    def of(self, dossier: Dossier) -> "Today":
        """Return the same for a later state of the ledger."""
        later = Today(self.ledger, self.plan, dossier)
        if dossier.runs.keys() == self.dossier.runs.keys():
            later.toolchain = self.toolchain
        return later

    @cached_property
    def toolchain(self) -> dict[str, str]:
        return toolchain.today(self.plan, self.dossier.runs.values(), self.ledger.kept)

    def is_here(self, run: Run) -> bool:
        """Return whether the run's toolchain does not conflict with today's."""
        return not toolchains.conflicts(toolchains.of_run(run), self._toolchain_beside(run))

    def _toolchain_beside(self, run: Run) -> dict[str, str]:
        # The host that submits a job has not got the hardware of the node that runs it.
        hardware = ("gpu",) if "slurm_job" in run.conditions else ()
        return {name: value for name, value in self.toolchain.items() if name not in hardware}

    def _is_informed(self, run: Run) -> bool:
        """Return False for a run that does not conflict only because it lacks what has changed."""
        return self._changed_names <= toolchains.of_run(run).keys()

    @cached_property
    def _changed_names(self) -> set[str]:
        every = (toolchains.of_run(run) for run in self.dossier.runs.values())
        return {name for one in every for name in toolchains.conflicts(one, self.toolchain)}

    def judged(self, key: str) -> Run:
        """Return a run as the plan's masks have it."""
        return standing.as_judged(self.dossier, key, self.plan.masks_id)

    @cached_property
    def citable(self) -> list[str]:
        return citable_runs(self.dossier, self.plan.procedure.route, self.plan.masks_id)

    @cached_property
    def by_outcome(self) -> dict[str, list[str]]:
        """The runs that a claim could cite, for each outcome of today's toolchain, commonest first.

        If none has that toolchain, it is for each outcome of any. Ties go to the earliest.
        """
        found, runs = defaultdict(list), self.dossier.runs
        local = {key for key in self.citable if self.is_here(runs[key])}
        local = {key for key in local if self._is_informed(runs[key])} or local
        for key in self.citable:
            found[self.judged(key).outcome or ""].append(key)
        here = {one: [key for key in keys if key in local] for one, keys in found.items()}
        here = {one: keys for one, keys in here.items() if keys} or found

        def weight(outcome: str) -> tuple[bool, int]:
            # A traced run may differ because of the tracer, so controls decide.
            has_control = any(not runs[key].instrument for key in found[outcome])
            return not has_control, -len(here[outcome])

        if self.plan.mask_set.tolerances:  # The reference's outcome is first, however rare.
            return dict(found)
        return {outcome: found[outcome] for outcome in sorted(here, key=weight)}

    @property
    def borne_out(self) -> dict[str, list[str]]:
        """The same, less each outcome that no control gave: that may be the tracer's doing."""
        runs, every = self.dossier.runs, self.by_outcome.items()
        return {one: keys for one, keys in every if any(not runs[k].instrument for k in keys)}

    @property
    def commonest(self) -> tuple[str, list[str]]:
        """The outcome that a row would have, or "", and the runs that it could cite."""
        return next(iter(self.by_outcome.items()), ("", []))

    def has_control(self, keys: Iterable[str]) -> bool:
        """Return whether one was made under today's masks, and not only rejudged."""
        runs = (self.dossier.runs[key] for key in keys)
        return any(not run.instrument and run.masks == self.plan.masks_id for run in runs)

    @cached_property
    def objections(self) -> Objections:
        """What each run says of the outcome that a row would have."""
        return Objections(self.dossier, self.plan.masks_id, list(self.by_outcome)[:1])

    def traces(self, among: Iterable[str]) -> list[str]:
        """Return the traced runs that count, oldest first: this host's, if it has any."""
        runs = ((key, self.dossier.runs[key]) for key in among if is_trusted(self.dossier, key))
        traced = [key for key, run in runs if run.trace and run.trace.listing and run.end != "void"]
        return [key for key in traced if self.is_own(key)] or traced

    def is_own(self, key: str) -> bool:
        """Return whether this host has a traced run's listing, or should have."""
        run = self.dossier.runs[key]
        if self._has_listing(run) or run.signer == self._signer:
            return True
        # With a hub, another signer on this machine may have a copy of the ledger of their own.
        return run.conditions.get("host") == machine.host_name() and not Hub(self.ledger.git).url

    def _is_lost(self, key: str) -> bool:
        run = self.dossier.runs[key]
        return run.format > 2 and self.is_own(key) and not self._has_listing(run)

    def _has_listing(self, run: Run) -> bool:
        return self.ledger.home.kept.has((run.trace and run.trace.listing) or "")

    @cached_property
    def _signer(self) -> str | None:
        with suppress(Problem):  # A clone has no signer of its own.
            return self.ledger.home.host().name
        return None

    def staleness(self, agreeing: Iterable[str]) -> Staleness:
        """Return what has changed since the nearest of these runs, which is nothing if one fits."""
        keys = tuple(key for key in agreeing if is_trusted(self.dossier, key))
        if keys not in self._staleness:
            self._staleness[keys] = self._since(keys)
        return self._staleness[keys]

    def _since(self, keys: Sequence[str]) -> Staleness:
        runs = [self.dossier.runs[key] for key in keys]
        procedure, traces = self.plan.procedure, self.traces(keys)
        if traces and (
            procedure.is_traced or procedure.origin.commit_folder or all(map(self._is_lost, traces))
        ):
            each = [self._since_trace(key) for key in reversed(traces)]
        else:
            informed = [*filter(self._is_informed, runs)]
            each = [Staleness(self._since_run(run)) for run in reversed(informed or runs)]
        found = min(each, key=lambda one: (bool(one), len(one.changed)), default=Staleness())
        tools = changed_tools(self.plan, runs, partial(hash_on_this_host, self.plan))
        found = found or Staleness(tools, is_risky=bool(tools))
        return found._replace(failure=self._failure()) if found.changed else found

    def _failure(self) -> str | None:
        failed = (run for run in counted_runs(self.dossier).values() if run.end == "failed")
        return next((run.cause for run in failed if self.is_here(run)), None)

    def _since_run(self, run: Run) -> list[Stale]:
        if self.is_here(run):
            return []
        now = self._toolchain_beside(run)
        return toolchain.changes_since(self.plan, run, now, self.ledger.kept)

    def _since_trace(self, key: str) -> Staleness:
        run, kept = self.dossier.runs[key], self.ledger.home.kept
        assert run.trace
        if run.format < 3:
            return Staleness([_OLD_TRACE])
        if self._is_lost(key):
            lost = f"the list of what its trace read is not in {kept.shared or kept.own}"
            return Staleness(doubt=f"{lost}, so nothing shows that those files are as they were")
        tools = self._since_run(run)
        files = trace_source.changes_since(self.plan, run.trace)
        named = {one.name for one in tools}
        files = [one for one in files if f"{{root}}/{one.name}" not in named]
        is_risky = not tools and any(one.name in run.trace.source_files for one in files)
        if not (tools or files or self.is_own(key)):
            # No name here stands for these, so a run that differed for them would be dissent.
            return Staleness(list(self._other_data(run.trace)), is_risky=True)
        return Staleness([*tools, *files], is_risky=is_risky)

    def _other_data(self, trace: Trace) -> Iterator[Stale]:
        """Yield the files that another host's trace names, and that this host has otherwise."""
        procedure = self.plan.procedure
        places = Places(procedure.root, procedure.origin.commit_folder)
        for name, digest in trace.undeclared.items():
            path = places.actual(name)
            if name.startswith(("/", "~/", "{root}/")) and not ("***" in name or "$USER" in name):
                now = (
                    hash_file(path).sha256
                    if os.access(path, os.R_OK) and os.path.isfile(path)
                    else ABSENT
                )
                if now != digest:
                    yield Stale(name, short(digest), short(now))
