"""Runs a procedure on each case of an oracle, and scores what it makes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from msgspec import Struct, field, structs

from ledgerd.actions.recorded_inputs import finder_for
from ledgerd.actions.rejudge import decoded_today
from ledgerd.actions.runs import Request, make_runs
from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count, excerpts, listed, short, visible
from ledgerd.explain.comparison import score
from ledgerd.explain.difference import LeafDifference
from ledgerd.formats.judge import Judge
from ledgerd.host import stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import claims, lookup
from ledgerd.queries.claims import RowStatus, SetStatus
from ledgerd.queries.contrast import hold_outputs_against, readable, with_decoders
from ledgerd.queries.planner import Planner
from ledgerd.queries.stretches import ChainInfo
from ledgerd.records import ids
from ledgerd.records.model import OutcomeSet, Output, Row, Run, as_list
from ledgerd.render.lines import (
    Grid,
    Line,
    Styled,
    green,
    paragraph,
    red,
    tally_text,
    warning_lines,
)
from ledgerd.render.result import Result
from ledgerd.render.runs import RunInfo, run_infos
from ledgerd.runner.execute import RunResult
from ledgerd.runner.inputs import is_private
from ledgerd.runner.recorded import InputFinder
from ledgerd.store.kept import NotKept
from ledgerd.system import disk

Oracle = RowStatus | SetStatus
_MOST_SHOWN = 50


class Mark(Struct, frozen=True):
    matches: bool
    leaves: int
    matched: int

    @property
    def share(self) -> float:
        return self.matched / self.leaves if self.leaves else float(self.matches)

    def __str__(self) -> str:
        """A percentage, rounded down so that only a match is 100%."""
        return f"{self.matched * 1000 // self.leaves / 10 if self.leaves else 100 * self.share:g}%"


class LeafInfo(Struct):
    output: str
    path: str
    values: list[str | None]


class Case(Struct, frozen=True, kw_only=True):
    """One oracle, by its ID, and how many of its leaves the procedure's run matched."""

    oracle: str
    name: str
    matches: bool | None = None
    """None if it could not be scored."""
    leaves: int = 0
    matched: int = 0
    leaf: LeafInfo | None = field(name="first", default=None)
    exact: bool
    run: str | None = None
    cause: str | None = None
    change: str | None = None
    before: Mark | None = None

    @property
    def first(self) -> str | None:
        """The output and the path of the first leaf that differs."""
        return f"{self.leaf.output}:{self.leaf.path}" if self.leaf else None

    @property
    def mark(self) -> Mark:
        return Mark(bool(self.matches), self.leaves, self.matched)


class Conformance(Result, kw_only=True):
    """The result of `conform`. It is true if every case matches."""

    cases: tuple[Case, ...]
    matches: bool
    leaves: int
    matched: int
    runs: tuple[RunInfo, ...]
    warnings: list[str]
    chains: Sequence[ChainInfo] = ()
    """For a spot check: all that is recorded of the run's stretches."""


def oracles(ledger: LocalLedger, text: str) -> tuple[list[Oracle], list[Oracle]]:
    """Return the oracles that stand, and those in doubt. Raise Problem if none stands."""
    state, every = ledger.state(), list[Oracle]()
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
    standing = [one for one in every if one.standing.holds]
    if not standing:
        others = listed([f"{short(one.id)} is {one.standing}" for one in every], 3)
        cure = others or f"make one with `{ledger.command('certify', text)}`"
        raise Problem(f"there is no case: no row or outcome set of {text} stands; {cure}")
    return standing, [one for one in every if one.standing.in_doubt]


def case_name(oracle: Oracle) -> str:
    """Return an oracle's parameters, with the names that its files had."""
    typed = oracle.dossier.runs[next(iter(oracle.record.cited.values()))[0]].sources
    given = sorted(oracle.record.definition.params.items())
    words = (
        f"{name}={','.join(clip(typed.get(v, v), 40) for v in as_list(value))}"
        for name, value in given
    )
    return " ".join(words) or oracle.record.procedure


def conform(
    planner: Planner, oracle: str, name: str, places: Sequence[Path], xml: Path | None = None
) -> Conformance:
    """Run the procedure `name` on each case, and score it. Raise Problem if there is no case."""
    ledger, procedure = planner.ledger, planner.project.procedure(name)
    ledger.writer.flush()
    standing, doubted = oracles(ledger, oracle)
    file = ledger.home.path / "conform" / f"{ids.sha256(name.encode())[:16]}.json"
    last: dict[str, Mark] = {}
    with suppress(Problem):  # It only says whether a score is better than the last.
        last = state_files.load(file, dict[str, Mark]) or {}
    with disk.scratch_folder() as folder:
        scorer = _Scorer(planner, procedure, finder_for(ledger, places, [procedure.root], folder))
        scorer.notes += [f"{short(one.id)} is {one.standing}, and is no case" for one in doubted]
        cases = []
        for number, one in enumerate(standing, 1):
            with ledger.progress.working(f"case {number} of {len(standing)}"):
                cases.append(_since(last.get(one.id), scorer.case(one)))
    marks = {case.oracle: case.mark for case in cases if case.matches is not None}
    state_files.save(file, last | marks)
    if xml:
        xml.write_bytes(junit(f"{oracle}.{name}", cases, scorer.made))
    said, notes = {case.matches for case in cases}, list(dict.fromkeys(scorer.notes))
    leaves, matched = sum(case.leaves for case in cases), sum(case.matched for case in cases)
    total = Mark(said == {True}, leaves, matched)
    return Conformance(
        code=1 if False in said else 2 if None in said else 0,
        lines=[*warning_lines(notes), *_lines(f"{name} matches {oracle}", cases, total)],
        cases=tuple(cases),
        **structs.asdict(total),
        runs=tuple(run_infos(scorer.made)),
        warnings=notes,
    )


def _since(before: Mark | None, case: Case) -> Case:
    change = None
    if before and case.matches is not None:
        was, now = ((mark.matches, mark.share) for mark in (before, case.mark))
        change = "same" if was == now else "better" if now > was else "worse"
    return structs.replace(case, before=before, change=change)


class _Untold(Problem):
    """This case has no answer, and the others may."""


class _Scorer(Struct):
    planner: Planner
    procedure: Procedure
    finder: InputFinder
    notes: list[str] = []
    made: list[RunResult] = []

    def case(self, oracle: Oracle) -> Case:
        """Run the procedure on an oracle's parameters, and return its best score."""
        is_exact = not oracle.record.mask_set.tolerances
        case = Case(oracle=oracle.id, name=case_name(oracle), exact=is_exact)
        members = [oracle.dossier.runs[keys[0]] for keys in oracle.record.cited.values()]
        try:
            new = self._run(members[0])
            case, run = structs.replace(case, run=new.id), new.run
            if run.end == "void":
                raise _Untold(f"its run is void: {run.cause}")
            ours = self._read(run, oracle) if run.outcome else {}
            scored = [self._scored(member, ours) for member in members]
        except _Untold as error:
            return structs.replace(case, cause=str(error))
        except NotKept:
            cause = "the bytes of this run, or of the oracle's reference, are not kept here"
            return structs.replace(case, cause=cause)
        mark, leaf = max(scored, key=lambda pair: (pair[0].matches, pair[0].share))
        case = structs.replace(case, **structs.asdict(mark))
        if run.cause:
            return structs.replace(case, matches=False, cause=f"it failed: {run.cause}")
        return structs.replace(case, leaf=leaf)

    def _run(self, theirs: Run) -> RunResult:
        name, takes = self.procedure.name, self.planner.pipeline.takes(self.procedure)
        for param in theirs.definition.params.keys() - takes:
            self.notes.append(f"{name} has no parameter {param!r}, which the oracle has")
        inputs = {item.name: item for item in theirs.definition.inputs}
        given = shared_params(theirs, takes, self.finder)
        with self.planner.plan(self.procedure, params.as_words(given)) as plan:
            for item in plan.subject.inputs:
                # It may be the program itself, so the oracle's is never put in its place.
                if inputs.get(item.name, item) != item and name != theirs.procedure:
                    cure = "if it is data, make it a parameter"
                    self.notes.append(f"input {item.name} is not the oracle's; {cure}")
            self.made += make_runs(self.planner.ledger, plan, Request(), 1).shown
        return self.made[-1]

    def _read(self, run: Run, oracle: Oracle) -> dict[str, Output]:
        """Return a run's outputs as the oracle decodes them, by no command but the user's own."""
        mask_set = oracle.record.mask_set
        if not mask_set.commands or run.mask_set.commands == mask_set.commands:
            return readable(run, mask_set)
        with suppress(Problem):  # That file may not have the oracle's procedure.
            own = self.planner.project.procedure(oracle.record.procedure)
            if own.judging.commands == mask_set.commands:
                return decoded_today(run, own, self.planner.ledger.kept)
        raise _Untold(f"its masks have a decode command. Give {self.procedure.name} the same one")

    def _scored(self, member: Run, ours: dict[str, Output]) -> tuple[Mark, LeafInfo | None]:
        """Return the score against one of the oracle's runs, and the first leaf that differs."""
        kept = self.planner.ledger.kept
        found = hold_outputs_against(member, ours, kept)
        if found.agrees is None:
            raise NotKept
        agreeing = {*found.shared} - {*found.differing}
        judge = Judge(with_decoders(member.mask_set), kept.fetch)
        scored = score(judge, member.outputs, ours, agreeing)
        mark = Mark(agreeing == member.outputs.keys(), scored.leaves, scored.matched)
        return mark, first_leaf(scored.found)


def first_leaf(found: Sequence[LeafDifference]) -> LeafInfo | None:
    if not found:
        return None
    a, b = found[0].shown()
    cut = excerpts(a or "", b or "", 60)
    return LeafInfo(found[0].output, found[0].pointer, [a and cut[0], b and cut[1]])


def shared_params(theirs: Run, takes: set[str], finder: InputFinder) -> dict[str, list[str]]:
    """Return those of a run's parameters that are taken. Raise Problem if a file is not found."""
    inputs = {item.name: item for item in theirs.definition.inputs}

    def word(value: str) -> str:
        """Return the value or, for a file, a path to the very bytes that the run had."""
        if value not in inputs or value not in theirs.sources:
            return value
        source = finder.find(inputs[value], is_private)
        if not source:
            lacking = theirs.sources[value]
            raise _Untold(f"its input {lacking} is not here; say where with --search")
        return str(source.top.path)

    every = theirs.definition.params.items()
    return {param: [*map(word, as_list(value))] for param, value in every if param in takes}


def _why(case: Case) -> str:
    if case.cause or not case.leaf:
        return case.cause or ""
    wanted, found = ("(absent)" if text is None else text for text in case.leaf.values)
    return f"{case.leaf.output}{clip(case.leaf.path, 80)}: {found}, and the oracle has {wanted}"


def _lines(claim: str, cases: list[Case], total: Mark) -> Iterator[Line]:
    tally = f"{sum(bool(case.matches) for case in cases)} of {count(len(cases), 'case')}, "
    tally += f"{total.matched:,} of {total.leaves:,} leaves ({total})"
    if total.matches:
        yield green(f"conforms: {claim} in {tally}")
    else:
        is_untold = all(case.matches is not False for case in cases)
        yield red(f"{'cannot tell' if is_untold else 'does not conform'}: {claim} in {tally}")
    changes = Counter(case.change for case in cases if case.change)
    if changes:
        since = {word: changes[word] for word in ("better", "worse", "same")}
        yield f"Since the last time: {tally_text(since)}."
    ranked = sorted(cases, key=lambda case: (case.change != "worse", bool(case.matches)))
    table = [_cells(case) for case in ranked[:_MOST_SHOWN]]
    yield from paragraph(Grid(table, ["oracle", "case", "score", "first difference"], indent=2))
    if len(ranked) > _MOST_SHOWN:
        yield f"  and {count(len(ranked) - _MOST_SHOWN, 'more case')}; --json lists them"
    wrong = next((case for case in ranked if case.leaf), None)
    if wrong:
        diff = f"ledgerd diff {short(wrong.oracle)} {short(wrong.run or '')}"
        yield from paragraph(f"`{diff}` shows all of that case.")


def _cells(case: Case) -> list[str | Styled]:
    score = "?" if case.matches is None else str(case.mark)
    if case.matches and not case.exact:
        score += " within tolerance"
    if case.change in ("better", "worse"):
        score += f" ({case.change}, from {case.before})"
    return [short(case.oracle), case.name, (green if case.matches else red)(score), _why(case)]


def junit(name: str, cases: list[Case], made: list[RunResult]) -> bytes:
    def text(value: str) -> str:
        return re.sub("[\ufffe\uffff]", "?", visible(value))  # XML has no way to write these two.

    name, said = text(name), Counter(case.matches for case in cases)
    totals = {"tests": str(len(cases)), "failures": str(said[False]), "errors": str(said[None])}
    runs = {one.id: one.run for one in made}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    for case in cases:
        run = runs.get(case.run or "")
        seconds = stamps.seconds_between(run.at, run.ended or run.at) if run else 0
        title, time = text(f"{case.name} ({short(case.oracle)})"), f"{seconds:.3f}"
        test = ElementTree.SubElement(suite, "testcase", classname=name, name=title, time=time)
        if not case.matches:
            tag = "error" if case.matches is None else "failure"
            fault = ElementTree.SubElement(test, tag, message=text(_why(case)))
            fault.text = f"{case.matched} of {case.leaves} leaves match"
    return ElementTree.tostring(root, "unicode", xml_declaration=False).encode() + b"\n"
