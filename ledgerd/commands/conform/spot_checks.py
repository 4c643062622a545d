"""`conform --chain`: replays stretches of a long run, each from one of its files to the next."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ledgerd.actions import runs, slurm
from ledgerd.actions.recorded_inputs import finder_for
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import count, listed, short
from ledgerd.commands.conform.cases import Case, Conformance, first_leaf, junit, shared_params
from ledgerd.commands.conform.chain import Link, LinkFinder, links_of
from ledgerd.explain import outcome
from ledgerd.explain.causes import Cause
from ledgerd.explain.comparison import score
from ledgerd.explain.groups import Group
from ledgerd.formats.judge import Judge
from ledgerd.host import stamps
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import lookup, stretches
from ledgerd.queries.contrast import grouped, with_decoders
from ledgerd.queries.planner import Planner
from ledgerd.records import ids
from ledgerd.records.model import MAX_LISTED, Output, Run, Stretch
from ledgerd.render import toolchain
from ledgerd.render.differences import group_lines
from ledgerd.render.lines import Grid, Line, Styled, green, paragraph, red, yellow
from ledgerd.render.runs import call_of, run_infos, stderr_lines
from ledgerd.rules.rows import check_substance
from ledgerd.rules.state import State
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import TRACED, Plan
from ledgerd.store.kept import NotKept
from ledgerd.system import disk

_NUMBERS = ("stretch", "from", "to")
_NEXT = "next"
_MOST_SHOWN = 20
_TELLING_BYTES = 64
"""Some other file may hold the same few bytes by chance."""


class Asked(NamedTuple):
    chain: str
    sample: int | None = None
    places: Sequence[Path] = ()
    sbatch: Sequence[str] | None = None


class _Stretch(NamedTuple):
    number: int
    start: Link
    end: Link

    @property
    def answers(self) -> dict[str, int]:
        """The sizes of the end's new files by their hashes, but for those that are too short."""
        hashes = self.end.hashes - self.start.hashes
        new = sorted(
            (one for one in self.end.members if one.sha256 in hashes), key=lambda m: -m.size
        )
        telling = [one for one in new if not 0 < one.size < _TELLING_BYTES] or new[:1]
        return {one.sha256: one.size for one in telling[:MAX_LISTED]}

    def __str__(self) -> str:
        return f"{self.start.name} → {self.end.name}"


def spot_check(
    planner: Planner, text: str, step: str, asked: Asked, xml: Path | None = None
) -> Conformance:
    """Replay stretches of the run `text` with the procedure `step`. Raise Problem if none can."""
    ledger = planner.ledger
    ledger.writer.flush()
    key, run = _run_named(ledger.state(), text)
    with ExitStack() as stack:
        replayer = _Replayer(planner, planner.project.procedure(step), key, run, asked, stack)
        chosen = replayer.stretches
        if asked.sample and asked.sample < len(chosen):
            chosen = sorted(random.SystemRandom().sample(chosen, asked.sample))
        cases = replayer.replay(chosen)
    if xml:
        xml.write_bytes(junit(f"{run.procedure}.{step}", cases, replayer.made))
    state = ledger.state()
    every = stretches.by_subject(stretches.all_replays(ledger.git, state)).get(run.subject, [])
    chains = [one for one in every if one.run == key]
    said = {case.matches for case in cases} | {False for one in chains if one.differing}
    return Conformance(
        code=1 if False in said else 2 if None in said else 0,
        lines=list(_lines(replayer, [one.number for one in chosen], cases, chains)),
        cases=tuple(cases),
        matches=said == {True},
        leaves=sum(case.leaves for case in cases),
        matched=sum(case.matched for case in cases),
        runs=tuple(run_infos(replayer.made)),
        warnings=[],
        chains=chains,
    )


def _run_named(state: State, text: str) -> tuple[str, Run]:
    """Return the run with this ID, or the procedure's newest that wrote something."""
    if lookup.looks_like_id(text) and lookup.is_known(state, text):
        return lookup.named_run(state, text)[:2]
    every = (pair for dossier in state.dossiers() for pair in dossier.runs.items())
    own = [(key, run) for key, run in every if run.procedure == text and run.files]
    if not own:
        raise Problem(f"{text!r} is neither a run's ID, nor a procedure that has a recorded run")
    return max(own, key=lambda pair: (pair[1].end != "void", pair[1].at))


def _output_of(step: Procedure) -> str:
    """Return the name of the output that is to be the next file."""
    own = [name for name, spec in step.outputs.items() if spec.path and not spec.pattern]
    if _NEXT not in own and len(own) != 1:
        cure = f'Name it, as in outputs.{_NEXT} = "checkpoint-{{to}}.pt"'
        raise step.problem("outputs", f"one file or folder is held against the next. {cure}")
    return _NEXT if _NEXT in own else own[0]


def _parameter_of(step: Procedure, run: Run) -> str:
    """Return the file parameter that is to be the first file of a stretch."""
    every = params.file_params(step)
    free = [name for name in every if name not in (*step.params, *run.definition.params)] or every
    if len(free) != 1:
        cause = f"it needs one file parameter with no value, and has {listed(free) or 'none'}"
        raise step.problem("inputs", f'{cause}. Add "{{checkpoint}}", and use that in `run`')
    return free[0]


class _Replayer:
    def __init__(
        self, planner: Planner, step: Procedure, key: str, run: Run, asked: Asked, stack: ExitStack
    ) -> None:
        self._planner, self.step, self.key, self.run, self._asked = planner, step, key, run, asked
        self.ledger = ledger = planner.ledger
        if step.workdir == "in-place":
            raise step.problem("workdir", "in place, a replay could write over the run's own files")
        self._output, self._parameter = _output_of(step), _parameter_of(step, run)
        places = [*(place.resolve() for place in asked.places), step.project]
        links = links_of(run, asked.chain.removeprefix("./"), ledger.kept, places)
        self.stretches = [_Stretch(at, *pair) for at, pair in enumerate(pairwise(links), 1)]
        self._finder, self._stack = LinkFinder(ledger.kept, places), stack
        finder = finder_for(ledger, places, [], stack.enter_context(self._folder()))
        takes = planner.pipeline.takes(step) - {self._parameter, *_NUMBERS}
        self._given = shared_params(run, takes, finder)
        self.made: list[RunResult] = []
        self.groups: dict[int, list[Group]] = {}

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        """Yield a folder for copies, which is in the ledger if other nodes must see it."""
        if self._asked.sbatch is None:
            with disk.scratch_folder() as folder:
                yield folder
            return
        folder = disk.make_folder(self.ledger.home.path / "slurm" / stamps.new_nonce()[:12])
        try:
            yield folder
        finally:
            disk.remove_tree(folder)

    def replay(self, chosen: list[_Stretch]) -> list[Case]:
        """Replay them one by one, or else all at once through Slurm."""
        if self._asked.sbatch is not None:
            return self._replay_together(chosen, self._stack)
        cases = []
        for place, one in enumerate(chosen, 1):
            doing = f"stretch {one.number}, which is {place} of {len(chosen)}"
            with self.ledger.progress.working(doing), ExitStack() as stack:
                cases += self._replay_together([one], stack)
        return cases

    def _replay_together(self, chosen: list[_Stretch], stack: ExitStack) -> list[Case]:
        planned, cases = {}, {}
        for one in chosen:
            try:
                planned[one.number] = self._plan(one, stack)
            except NotKept:
                cause = f"{one.start.name} or {one.end.name} is neither kept nor in the project"
                cases[one.number] = self._case(one, cause=f"{cause}; say where with --search")
        if self._asked.sbatch is None:
            made = [
                runs.make_series(self.ledger, p, runs.Request(), 1) for p, _ in planned.values()
            ]
        else:
            self.ledger.writer.require_role("run")
            for plan, _ in planned.values():
                runs.require_recordable(self.ledger, plan)
            options = self._asked.sbatch
            arrays = [(p, slurm.JobArray(w, options, 1, 0, None)) for p, w in planned.values()]
            made = slurm.submit_together(self.ledger, arrays)
        for number, (result,) in zip(planned, made, strict=True):
            self.made.append(result)
            if result.stopped:
                raise KeyboardInterrupt
            cases[number] = self._scored(self.stretches[number - 1], result)
        return [cases[one.number] for one in chosen]

    def _plan(self, one: _Stretch, stack: ExitStack) -> tuple[Plan, list[str]]:
        """Return a plan that knows what it is held to, and its words. Raise NotKept."""
        numbers = dict(
            zip(_NUMBERS, (str(one.number), one.start.number, one.end.number), strict=True)
        )
        given = {name: [numbers[name]] for name in numbers.keys() & params.names_in(self.step)}
        start = self._finder.as_file(one.start, stack.enter_context(self._folder()))
        words = params.as_words(self._given | given | {self._parameter: [str(start)]})
        plan = stack.enter_context(self._planner.plan(self.step, words))
        is_traced = self.step.is_traced or self.step.origin.commit_folder
        plan = structs.replace(plan, reference={}, variant=TRACED if is_traced else None)
        self._require_no_answer(plan, one)
        expected = self._expected(plan, one.end)
        try:
            most = self.ledger.state().policy.max_masked_percent
            check_substance({self._output: expected}, most, one.end.name)
        except Refusal as refusal:
            raise Problem(f"{refusal.message}, so a replay would show nothing") from None
        if plan.mask_set.tolerances:
            self._finder.keep(one.end)
            plan = structs.replace(plan, reference=ids.reference_of({self._output: expected}))
        stretch = Stretch(
            run=self.key,
            subject=self.run.subject,
            chain=ids.bounded(self._asked.chain.removeprefix("./"), 200),
            number=one.number,
            of=len(self.stretches),
            start=ids.bounded(one.start.name, 200),
            end=ids.bounded(one.end.name, 200),
            output=self._output,
            answers=one.answers,
            digest=expected.digest,
            trusts=sorted(self.step.trusts)[:MAX_LISTED],
        )
        return structs.replace(plan, stretch=stretch), [self.step.name, *words]

    def _require_no_answer(self, plan: Plan, one: _Stretch) -> None:
        others = (source for source in plan.sources if source.param != self._parameter)
        given = {member.sha256 for source in others for member in source.members.values()}
        if given & one.answers.keys():
            cause = f"it is given {one.end.name}, which it is meant to make"
            raise self.step.problem("inputs", f"{cause}. Leave that out")

    def _expected(self, plan: Plan, link: Link) -> Output:
        """Return the link as the replay's own output would be judged."""
        mask_set, kept = structs.replace(plan.mask_set, against={}), self.ledger.kept
        if not mask_set.decodes:
            return structs.replace(link.output, leaves=len(link.hashes))
        self._finder.locate(link)
        judging, fetch = (mask_set, plan.subject), self._finder.fetch
        raw = outcome.with_decoded(
            {self._output: link.output},
            *judging,
            self.step.root,
            fetch,
            keep=lambda _, data: kept.add_bytes(data),
        )
        return outcome.judge(raw, *judging, fetch).outputs[self._output]

    def _case(self, one: _Stretch, cause: str | None = None, run: str | None = None) -> Case:
        is_exact = not self.step.judging.mask_set.tolerances
        return Case(oracle=self.key, name=str(one), exact=is_exact, cause=cause, run=run)

    def _scored(self, one: _Stretch, result: RunResult) -> Case:
        run, name = result.run, self._output
        case = self._case(one, stretches.doubt_about(run), result.id)
        if case.cause:
            return case
        if run.cause:
            return structs.replace(case, matches=False, cause=f"it failed: {run.cause}")
        ours, matches = run.outputs[name], stretches.agrees(run)
        if matches:
            leaves = ours.leaves - ours.hidden
            return structs.replace(case, matches=True, leaves=leaves, matched=leaves)
        with suppress(NotKept):
            self._finder.locate(one.end)
        judge = Judge(with_decoders(run.mask_set), self._finder.fetch)
        theirs = run.mask_set.reference.get(name, one.end.output)
        scored = score(judge, {name: theirs}, {name: ours}, set())
        self.groups[one.number] = grouped(scored.found)
        case = structs.replace(case, matches=False, leaves=scored.leaves, matched=scored.matched)
        return structs.replace(case, leaf=first_leaf(scored.found))


def _lines(
    done: _Replayer, numbers: list[int], cases: list[Case], chains: list[stretches.ChainInfo]
) -> Iterator[Line]:
    total, run = len(done.stretches), f"run {short(done.key)} ({call_of(done.run)})"
    pairs = list(zip(numbers, cases, strict=True))
    parting = [pair for pair in pairs if pair[1].matches is False]
    tally = f"{sum(bool(case.matches) for case in cases)} of {count(len(cases), 'replay')} agree"
    earlier = [key for one in chains for key in one.differing.values()]
    if parting:
        before = [number for number, case in pairs if case.matches and number < parting[0][0]]
        first = "first " if len(before) == parting[0][0] - 1 else ""
        yield red(f"differs: a load {first}parts from {run} at stretch {parting[0][0]}; {tally}")
    elif earlier:
        yield red(f"differs: {tally}, but an earlier one parted from {run}")
    elif all(case.matches for case in cases):
        how = max(stretches.leeway(one.run) for one in done.made)
        yield green(
            f"{len(cases)} of {count(total, 'stretch')} of {run} replayed, and agree {how}".strip()
        )
    else:
        yield yellow(f"cannot tell: {tally} with {run}")
    shown = sorted(pairs, key=lambda pair: bool(pair[1].matches))[:_MOST_SHOWN]
    words = {True: green("agrees"), False: red("differs"), None: yellow("?")}
    table: list[list[str | Styled]] = [
        [str(number), case.name, short(case.run or ""), words[case.matches]]
        for number, case in shown
    ]
    yield from paragraph(Grid(table, ["stretch", "files", "run", "verdict"], indent=2))
    if len(pairs) > len(shown):
        yield f"  and {len(pairs) - len(shown)} more; --json lists them"
    yield from dict.fromkeys(f"  stretch {n}: {case.cause}" for n, case in shown[:3] if case.cause)
    if parting:
        yield from _difference(done, *parting[0])
    elif all(case.matches for case in cases) and not earlier:
        yield from paragraph(_what_it_shows(len(cases), total))
    yield from paragraph(*(f"On its record: {one}." for one in chains))
    if earlier:
        aside = done.ledger.command("set-aside", *map(short, earlier[:8]), "--why", "the cause")
        yield f"That stays there. If {done.step.name} or its masks were at fault: `{aside}`"


def _difference(done: _Replayer, number: int, case: Case) -> Iterator[Line]:
    result = next(one for one in done.made if one.id == case.run)
    yield from paragraph(*map(yellow, toolchain.contrast_texts([(done.run, result.run)])))
    if not result.run.outcome:
        yield from stderr_lines(result.stderr_tail, result.stderr_size)
        return
    groups = done.groups[number]
    yield from paragraph(f"At stretch {number}, the run's own file against the replay's:")
    yield from group_lines(groups, is_noise=False)
    if all(one.cause is Cause.LAYOUT for one in groups):
        yield f'next: only its layout differs. Give that output of {done.step.name} decode = "auto"'
    elif not any(one.cause.may_be_state for one in groups):
        yield f"next: if that is only noise, give {done.step.name} a mask or a tolerance for it"
    else:
        yield "next: have each file hold all of the state, such as the random generator's"


def _what_it_shows(sample: int, total: int) -> str:
    shown = "Each file leads to the next."
    if sample < total:
        fewest = stretches.ruled_out(sample, total)
        shown = f"With 95% confidence, fewer than {fewest} of the {total} would differ."
    return f"{shown} That says nothing of the time before the first file, and is no row."
