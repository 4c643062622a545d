"""Learns a procedure from the user's own run, repeats it in a clean copy, and records both."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from msgspec import Struct, structs

from ledgerd.actions import held_runs, own_run, runs
from ledgerd.actions.own_run import OwnRun
from ledgerd.actions.runs import NewRuns, Request
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.host import stamps
from ledgerd.learning import comparison, needs, noise, products, variable_search, variables
from ledgerd.learning.comparison import Comparison
from ledgerd.learning.draft import Draft
from ledgerd.ledger import LocalLedger
from ledgerd.project import config_edit, known_tools
from ledgerd.queries.planner import Planner, with_history
from ledgerd.records.messages import Why
from ledgerd.records.model import Run, as_list
from ledgerd.runner import freshness, run_record
from ledgerd.runner.execute import RunResult, execute
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.store.kept import Kept
from ledgerd.system import CAN_TRACE, disk
from ledgerd.system.process_control import StopRequest, deferred_stop

# Past this, every edit of the checkout should not cost a new pair of runs.
_LISTS_INPUTS_SECONDS = 600
_WORTH_SEARCHING_SECONDS = 10
_MOST_ATTEMPTS = 10
_SPARE_RUNS = 3
WANTS_INPUT = (
    "the command read its standard input, and a run gets none from a terminal or a pipe. Put the "
    "answers in a file of the project, and end the line with `< FILE`, or with `< /dev/null` if it "
    "needs none. Nothing was written."
)


class Learnt(Struct, kw_only=True):
    plan: Plan
    runs: list[RunResult] = []
    """As they are recorded. The first is the user's own."""
    keys: dict[str, Any] | None = None
    """As they are written. None if the command failed, for `failure`."""
    failure: str | None = None
    found: Comparison | None = None
    suspects: list[str] = []
    """Variables of which some matter, for a command that is too slow to find out which."""
    is_only_own: bool = False
    """The clean runs agree with each other."""
    absolute: list[str] = []
    """The files that name the checkout by its absolute path."""


class Learner:
    """`start_ledger` returns the ledger, once there is a run to put in it."""

    def __init__(
        self, ledger: LocalLedger, start_ledger: Callable[[], LocalLedger], draft: Draft, gap: float
    ) -> None:
        self.ledger, self._start_ledger, self._draft, self._gap = ledger, start_ledger, draft, gap
        self._stack, self._note = ExitStack(), ledger.progress.note
        self._editor = config_edit.Editor(draft.file, draft.name, is_new=not draft.old)
        self._recorded: list[RunResult] = []

    def learn(self, once: bool) -> Learnt:
        """Make the first run, and the clean one unless `once`. Raise Problem for bad input."""
        with self._stack:
            before = self._plan()
            self._own = own = OwnRun(held_runs.unmasked(before), self.ledger.progress, self._stack)
            self._learnt = learnt = Learnt(plan=before)
            with deferred_stop() as stop:
                ending = own.start(stop)
                if own.wanted_input:
                    raise Problem(WANTS_INPUT)
                learnt.failure = own.failure(ending) or self._take_in(before, stop, once)
            if learnt.failure:
                return learnt
            first = own.result.run
            is_over = once or stop.signal or self._has_left_files(first)
            self._finish(None if is_over else self._repeat())
        if learnt.found and (learnt.found.agrees or learnt.found.excuse):
            self._fill_the_gap()
        return learnt

    def _plan(self) -> Plan:
        return self._stack.enter_context(Planner(self.ledger).plan(self._draft.procedure(), []))

    def _take_in(self, before: Plan, stop: StopRequest, once: bool) -> str | None:
        """Learn from the first run, hold its record, and write the procedure, unless it failed."""
        own, draft, use = self._own, self._draft, self._own.use
        draft.learn_from(use, lists_inputs=own.seconds > _LISTS_INPUTS_SECONDS)
        if once:  # No clean run will show which of these it needs.
            draft.give(use, (n for n in needs.loose_files(use, ()) if not n.startswith("~/")))
        self.ledger = self._start_ledger()
        plan = self._plan()
        runs.require_recordable(self.ledger, plan)
        own.open_record(self.ledger, held_runs.unmasked(with_history(self.ledger, plan)))
        first = own.conclude(stop)
        if first.end == "failed":
            held_runs.discard(own.result)
            return first.cause
        changed = _changed_input(before, plan, use.written & use.opened)
        if changed and first.outcome:
            own.hold(own_run.voided(first, f"{Why.INPUT} {changed!r} was changed by the command"))
        draft.is_fixed = bool(comparison.holds_own_path(use, first, self.ledger.kept))
        self._learnt.absolute = list(use.naming(str(use.top)))
        self._settle([first])
        return None

    def _settle(self, seen: Sequence[Run] = ()) -> Plan:
        """Write the procedure as it is now, with masks for these runs, and refile the first."""
        draft, plan = self._draft, self._learnt.plan
        if seen and plan.procedure.compares_all:
            draft.masks = noise.masks_for(seen, self.ledger.kept, self._is_parallel())
        procedure, keys = draft.procedure(), draft.keys()
        same = {key: value for key, value in keys.items() if key != "masks"}
        if same == {k: v for k, v in (self._learnt.keys or {}).items() if k != "masks"}:
            plan = structs.replace(plan, procedure=procedure)
        else:
            plan = with_history(self.ledger, self._plan())
            run_record.require_no_secret_in_subject(plan)
            self._own.refile(held_runs.unmasked(plan))
        self._editor.write(keys)
        self._learnt.plan, self._learnt.keys = plan, keys
        return plan

    def _is_parallel(self) -> bool:
        has_jobs = any(
            word.startswith(("-j", "--parallel"))
            for text in as_list(self._draft.run)
            for word in text.split()
        )
        return has_jobs or any(known_tools.find("parallel", one) for one in self._own.use.programs)

    def _has_left_files(self, first: Run) -> bool:
        """Whether a clean run could write over what it left outside its folder."""
        trace = first.trace
        if not trace:
            return False
        left = [name for name in trace.left if not self._own.use.store_of(name)]
        trace = structs.replace(trace, left=left, network=[], servers=[])
        return bool(freshness.lapses(trace, self._learnt.plan.procedure.trusts, first.definition))

    def _repeat(self) -> RunResult:
        """Return the clean run, once it has all that it is found to need."""
        for _ in range(_MOST_ATTEMPTS):
            clean = self._clean_run()
            if clean.stopped or not self._has_learnt_from(clean):
                break
            if not clean.run.outcome:
                held_runs.discard(clean)
            else:
                self._recorded.append(self._record(clean))
            self._settle()
        else:
            clean = self._clean_run()
        return clean

    def _clean_run(self) -> RunResult:
        plan, use = self._learnt.plan, self._own.use
        # Only a trace shows whether it reads the first run's products.
        on_path = (
            one
            for one in os.get_exec_path()
            if one.startswith(f"{use.top}/") and os.path.isdir(one)
        )
        may_reach = self._learnt.absolute or any(
            not use.store_of(use.name_of(f"{one}/-") or "") for one in on_path
        )
        plan = structs.replace(plan, earlier=[*plan.earlier, self._own.result.run])
        if may_reach and CAN_TRACE:
            made = {f"{freshness.IN_PLACE}{name}" for name in use.written - use.tracked}
            plan = structs.replace(plan, variant=TRACED, left_before=plan.left_before | made)
        with self.ledger.progress.working(f"{plan.procedure.name}: repeating it in a clean copy"):
            return held_runs.make(self.ledger, plan, self._stack)

    def _has_learnt_from(self, clean: RunResult) -> bool:
        """Change the draft, if this run shows how, and return whether it did."""
        draft, run, kept = self._draft, clean.run, self.ledger.kept
        if run.end == "failed" or not run.process:
            return self._gives_more(clean) or self._declares_more(lambda one: bool(one.outcome))
        first = self._own.result.run
        if not run.outcome:
            return False
        plan = self._settle([first, run])
        own, run = (held_runs.under_masks(one, plan, kept) for one in (first, run))
        found = self._learnt.found = self._own.beside(own, run)
        if found.agrees:
            return False
        made = products.products_of(run, kept, run.mask_set).values()
        if not draft.is_fixed and products.holding_path(made, kept, [clean.scratch]):
            self._note("a product holds its folder's path, so each run gets the same folder")
            draft.is_fixed = True
            return True
        if found.excuse or not own.outcome:
            return False

        def is_alike(other: Run) -> bool:
            self._learnt.is_only_own = other.outcome == run.outcome
            return other.outcome == own.outcome

        return self._declares_more(is_alike)

    def _gives_more(self, failed: RunResult) -> bool:
        draft, use = self._draft, self._own.use
        made = products.files_of(failed.run, self.ledger.kept).keys()
        said = failed.stderr_tail.decode(errors="replace")
        named = needs.named_by_failure(use, said, made)
        # If the first run did without a file that this one wants, it read what was made from it.
        new = draft.give(use, named) if named.isdisjoint(use.opened) or not CAN_TRACE else []
        if not new:
            new = draft.give(use, named | needs.loose_files(use, made))
            new += draft.give_folders(use, even_if_sought=True) + draft.lend_environments(use)
        if new:
            self._note(f"it fails in a clean copy, so it is tried with {listed(new, 3)}")
        return bool(new)

    def _declares_more(self, is_alike: Callable[[Run], bool]) -> bool:
        draft = self._draft
        names = sorted(variables.candidates().keys() - draft.variables)
        if not (names and is_alike(self._trial(names, "trying it with all your variables"))):
            return False
        if self._own.seconds > _WORTH_SEARCHING_SECONDS:
            self._learnt.suspects = names
            return False
        doing = "finding the variables that matter"
        found = variable_search.those_that_matter(
            names, lambda some: is_alike(self._trial(some, doing))
        )
        self._learnt.is_only_own = False
        if found:
            self._note(f"the result depends on your {listed(found)}")
            draft.variables |= {*found}
            draft.lend_what_is_named(self._own.use)
        return bool(found)

    def _trial(self, names: Sequence[str], doing: str) -> Run:
        """Make a clean run with these of the user's variables too. It is not recorded."""
        plan = self._learnt.plan
        draft = structs.replace(self._draft, variables={*self._draft.variables, *names})
        draft.reads = set(draft.reads)
        draft.lend_what_is_named(self._own.use)
        tried = held_runs.unmasked(structs.replace(plan, procedure=draft.procedure()))
        with disk.scratch_folder() as folder, self.ledger.progress.working(doing):
            kept = Kept(folder / "kept")
            result = execute(tried, "check", kept, None, self.ledger.progress)
            if result.stopped:
                raise KeyboardInterrupt
            return held_runs.under_masks(result.run, plan, kept)

    def _record(self, result: RunResult) -> RunResult:
        run = held_runs.under_masks(result.run, self._learnt.plan, self.ledger.kept)
        return held_runs.record(self.ledger, result, run)

    def _finish(self, clean: RunResult | None) -> None:
        own, learnt = self._own, self._learnt
        learnt.found = learnt.found if clean and clean.run.outcome else None
        first = held_runs.under_masks(own.result.run, learnt.plan, self.ledger.kept)
        if not self._has_left_files(first):
            first = own_run.as_it_counts(own, first, learnt.found)
        assert learnt.keys
        self.ledger.progress.note(
            f"{'updated in' if self._draft.old else 'added to'} {self._draft.file.name}:"
        )
        self.ledger.progress.quote(config_edit.as_text(self._draft.name, learnt.keys))
        learnt.runs = [held_runs.record(self.ledger, own.result, first), *self._recorded]
        learnt.runs += [self._record(clean)] if clean else []

    def _fill_the_gap(self) -> None:
        """Run a quick command a few times more, until the clocks in its outputs have moved on."""
        learnt = self._learnt
        own, clean = learnt.runs[0].run, learnt.runs[-1].run
        seconds = stamps.seconds_between(clean.at, clean.ended or clean.at)
        if min(seconds, self._own.seconds if own.trace else seconds) < self._gap:
            made, request = NewRuns(learnt.plan, learnt.runs), Request(gap=self._gap)
            ended = own.ended if own.trace else clean.ended
            learnt.runs = runs.with_controls(self.ledger, made, request, 1, ended, _SPARE_RUNS).runs
            self._mask_later_noise([one.run for one in learnt.runs if one.run.outcome])

    def _mask_later_noise(self, complete: list[Run]) -> None:
        """Mask what the first two runs agreed in by chance, as the order of a log."""
        before = self._draft.masks
        if len({run.outcome for run in complete}) > 1:
            self._settle(complete)
        new = [key for key, mask in self._draft.masks.items() if before.get(key) != mask]
        if new:
            self._note(f"the later runs show more noise, so it also masks {listed(new)}")


def _changed_input(before: Plan, after: Plan, rewritten: set[str]) -> str | None:
    """Return an input that is not as the first run found it."""
    was, now = (
        {n: m for one in p.sources for n, m in one.members.items()} for p in (before, after)
    )
    changed = (
        name for name in now if was.get(name, None if name in rewritten else now[name]) != now[name]
    )
    return next(changed, None)
