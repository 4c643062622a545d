"""`conform`: runs a procedure on each case of an oracle, and scores what it makes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.explain.comparison import Score, is_raw_equal, score
from ledgerd.formats.judge import Judge
from ledgerd.host import state_files
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import claims, lookup
from ledgerd.queries.claims import RowStatus, SetStatus
from ledgerd.records import ids
from ledgerd.records.model import OutcomeSet, Output, Row, Run, as_list
from ledgerd.runner import inputs
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.runner.recorded import InputFinder
from ledgerd.store.kept import NotKept
from ledgerd.system import disk
from ledgerd.workflows.explain import readable, with_decoders
from ledgerd.workflows.recorded_inputs import from_store
from ledgerd.workflows.rejudge import decoded_today
from ledgerd.workflows.running.runs import Recording
from ledgerd.workflows.running.tracing import void_at_commit
from ledgerd.workflows.session import Session

Oracle = RowStatus | SetStatus


class Mark(Struct, frozen=True):
    matches: bool
    leaves: int
    matched: int

    @property
    def share(self) -> float:
        return self.matched / self.leaves if self.leaves else float(self.matches)


class Case(Struct):
    oracle: Oracle
    matches: bool | None = None
    """None if it could not be scored."""
    score: Score | None = None
    result: RunResult | None = None
    cause: str | None = None
    before: Mark | None = None

    @property
    def mark(self) -> Mark:
        return Mark(bool(self.matches), *((s.leaves, s.matched) if (s := self.score) else (0, 0)))

    @property
    def change(self) -> str | None:
        if not self.before or self.matches is None:
            return None
        was, now = ((mark.matches, mark.share) for mark in (self.before, self.mark))
        return "same" if was == now else "better" if now > was else "worse"


class Conformance(Struct):
    procedure: str
    oracle: str
    cases: list[Case] = []
    notes: list[str] = []


def oracles(session: Session, text: str) -> tuple[list[Oracle], list[Oracle]]:
    """Those that stand, and those in doubt. Raises Problem if none stands."""
    state, every = session.state(), list[Oracle]()
    if lookup.looks_like_id(text) and lookup.is_known(state, text):
        key, record = lookup.find(state, text, [Row, OutcomeSet])
        assert isinstance(record, Row | OutcomeSet)
        status = claims.row_status if isinstance(record, Row) else claims.set_status
        every.append(status(state.dossier(record.subject), key))
    else:
        for dossier in state.dossiers():
            claimed: list[Oracle] = [*claims.rows_of(dossier), *claims.sets_of(dossier)]
            every += (one for one in claimed if one.record.procedure == text)
    every.sort(key=lambda one: (one.record.at, one.id))
    if not (standing := [one for one in every if one.standing.holds]):
        others = listed([f"{short(one.id)} is {one.standing}" for one in every], 3)
        cure = others or f"make one with `{session.command('certify', text)}`"
        raise Problem(f"there is no case: no row or outcome set of {text} stands; {cure}")
    return standing, [one for one in every if one.standing.in_doubt]


def conform(session: Session, oracle: str, name: str, places: Sequence[Path] = ()) -> Conformance:
    procedure, done = session.procedure(name), Conformance(name, oracle)
    session.writer.flush()
    standing, doubted = oracles(session, oracle)
    done.notes += [f"{short(one.id)} is {one.standing}, and is no case" for one in doubted]
    file = session.home.path / "conform" / f"{ids.sha256(name.encode())[:16]}.json"
    last: dict[str, Mark] = {}
    with suppress(Problem):
        last = state_files.load(file, dict[str, Mark]) or {}
    with disk.scratch_folder() as folder:
        searched = [*(place.resolve() for place in places), procedure.root]
        finder = InputFinder(searched, partial(from_store, session.kept, folder))
        for number, one in enumerate(standing, 1):
            done.cases.append(case := Case(one, before=last.get(one.id)))
            with session.progress.working(f"case {number} of {len(standing)}"):
                try:
                    _try(session, done, case, procedure, finder)
                except _Untold as error:
                    case.cause = str(error)
    marks = {case.oracle.id: case.mark for case in done.cases if case.matches is not None}
    state_files.save(file, last | marks)
    done.notes = [*dict.fromkeys(done.notes)]
    return done


class _Untold(Problem):
    """This case has no answer, and the others may."""


def _members(oracle: Oracle) -> list[Run]:
    return [oracle.dossier.runs[keys[0]] for keys in oracle.record.cited.values()]


def _try(
    session: Session, done: Conformance, case: Case, procedure: Procedure, finder: InputFinder
) -> None:
    members = _members(case.oracle)
    takes = session.pipeline.takes(procedure)
    for name in members[0].definition.params.keys() - takes:
        done.notes.append(f"{procedure.name} has no parameter {name!r}, which the oracle has")
    with session.plan(procedure, params.as_words(dict(_given(members[0], takes, finder)))) as plan:
        done.notes += _other_inputs(plan, members[0])
        result = void_at_commit(session, plan) or Recording(session).runs(plan, 1)[0]
    case.result, run = result, result.run
    if run.end == "void":
        raise _Untold(f"its run is void: {run.cause}")
    try:
        ours = _read(session, run, case.oracle, procedure) if run.outcome else {}
        scored = [_scored(session, case.oracle, member, ours) for member in members]
    except NotKept:
        raise _Untold(
            "the bytes of this run, or of the oracle's reference, are not kept here"
        ) from None
    case.matches, case.score = max(
        scored, key=lambda pair: (pair[0], pair[1].matched / (pair[1].leaves or 1))
    )
    case.cause = run.cause and f"it failed: {run.cause}"
    case.matches &= not run.cause


def _given(run: Run, takes: set[str], finder: InputFinder) -> Iterator[tuple[str, list[str]]]:
    """A file parameter gets the very bytes that the oracle had."""
    files = {item.name: item for item in run.definition.inputs if item.name in run.sources}

    def word(value: str) -> str:
        if value not in files:
            return value
        if source := finder.find(files[value], inputs.is_private):
            return str(source.top.path)
        raise _Untold(f"its input {run.sources[value]} is not here; say where with --search")

    for name, value in run.definition.params.items():
        if name in takes:
            yield name, [*map(word, as_list(value))]


def _other_inputs(plan: Plan, run: Run) -> Iterator[str]:
    """It may be the program itself, so the oracle's is never put in its place."""
    theirs = {item.name: item for item in run.definition.inputs}
    for item in plan.subject.inputs:
        if theirs.get(item.name, item) != item and plan.procedure.name != run.procedure:
            yield f"input {item.name} is not the oracle's; if it is data, make it a parameter"


def _read(session: Session, run: Run, oracle: Oracle, procedure: Procedure) -> dict[str, Output]:
    """A `decode` command runs only from the user's own file."""
    mask_set = oracle.record.mask_set
    if not mask_set.commands or run.mask_set.commands == mask_set.commands:
        return readable(run, mask_set)
    with suppress(Problem):
        if (
            own := session.procedure(oracle.record.procedure)
        ).judging.commands == mask_set.commands:
            return decoded_today(run, own, session.kept)
    raise _Untold(f"its masks have a decode command. Give {procedure.name} the same one")


def _scored(
    session: Session, oracle: Oracle, member: Run, ours: dict[str, Output]
) -> tuple[bool, Score]:
    judge = Judge(with_decoders(oracle.record.mask_set), session.kept.fetch)
    agreeing = set()
    for name in member.outputs.keys() & ours.keys():
        wanted, found = member.outputs[name], ours[name]
        if not is_raw_equal(wanted, found):
            found = judge.output(name, found)
        if is_raw_equal(wanted, found) or (wanted.type, wanted.digest) == (
            found.type,
            found.digest,
        ):
            agreeing.add(name)
    return agreeing == member.outputs.keys(), score(judge, member.outputs, ours, agreeing)
