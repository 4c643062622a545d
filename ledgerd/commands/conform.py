"""`conform`: runs a procedure on each case of an oracle, and scores what it makes.

MEND_ The answer of `conform`, and the same as JUnit XML.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import click
from msgspec import Struct

from ledgerd.actions.recorded_inputs import from_store
from ledgerd.actions.rejudge import decoded_today
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.actions.tracing import void_at_commit
from ledgerd.base.errors import Problem
from ledgerd.base.text import clip, count, excerpts, listed, short, visible
from ledgerd.commands import options
from ledgerd.explain.comparison import Score, is_raw_equal, score
from ledgerd.formats.judge import Judge
from ledgerd.host import stamps, state_files
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import claims, lookup
from ledgerd.queries.claims import RowStatus, SetStatus
from ledgerd.queries.contrast import readable, with_decoders
from ledgerd.records import ids
from ledgerd.records.model import OutcomeSet, Output, Row, Run, as_list
from ledgerd.render import lines, runs
from ledgerd.render.lines import Grid, Line, Styled, green, paragraph, red, yellow
from ledgerd.render.markdown import with_summary
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.runner import inputs
from ledgerd.runner.execute import RunResult
from ledgerd.runner.plan import Plan
from ledgerd.runner.recorded import InputFinder
from ledgerd.store.kept import NotKept
from ledgerd.system import disk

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


def oracles(ledger: LocalLedger, text: str) -> tuple[list[Oracle], list[Oracle]]:
    """Those that stand, and those in doubt. Raises Problem if none stands."""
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
    if not (standing := [one for one in every if one.standing.holds]):
        others = listed([f"{short(one.id)} is {one.standing}" for one in every], 3)
        cure = others or f"make one with `{ledger.command('certify', text)}`"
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
    ledger: LocalLedger, oracle: Oracle, member: Run, ours: dict[str, Output]
) -> tuple[bool, Score]:
    judge = Judge(with_decoders(oracle.record.mask_set), ledger.kept.fetch)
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


_MOST_SHOWN = 50


class FirstJson(Json):
    output: str
    path: str
    values: list[str | None]


class MarkJson(Json):
    matches: bool
    leaves: int
    matched: int


class CaseJson(Json):
    oracle: str
    name: str
    matches: bool | None
    leaves: int
    matched: int
    first: FirstJson | None
    exact: bool
    run: str | None
    cause: str | None
    change: str | None
    before: MarkJson | None


class ConformJson(Json):
    cases: list[CaseJson]
    matches: bool
    leaves: int
    matched: int
    runs: list[runs.RunInfo]
    warnings: list[str]


def case_name(oracle: Oracle) -> str:
    """Its parameters, with the names that its files had."""
    typed = oracle.dossier.runs[next(iter(oracle.record.cited.values()))[0]].sources
    given = sorted(oracle.record.definition.params.items())
    words = (
        f"{name}={','.join(clip(typed.get(v, v), 40) for v in as_list(value))}"
        for name, value in given
    )
    return " ".join(words) or oracle.record.procedure


def _case_json(case: Case) -> CaseJson:
    first = None
    for found in case.score.found[:1] if case.score and not case.cause else ():
        a, b = found.shown()
        values = [
            text and part for text, part in zip((a, b), excerpts(a or "", b or "", 60), strict=True)
        ]
        first = FirstJson(found.output, found.pointer, values)
    return CaseJson.of(
        case,
        case.mark,
        oracle=case.oracle.id,
        name=case_name(case.oracle),
        first=first,
        exact=not case.oracle.record.mask_set.tolerances,
        run=case.result and case.result.id,
    )


def conform_reply(done: Conformance) -> Reply:
    cases = [*map(_case_json, done.cases)]
    said = {case.matches for case in cases}
    data = ConformJson(
        cases,
        said == {True},
        sum(case.leaves for case in cases),
        sum(case.matched for case in cases),
        runs.run_infos(case.result for case in done.cases if case.result),
        done.notes,
    )
    return reply_of(1 if False in said else 2 if None in said else 0, data, _lines(done, data))


def _percent(mark: CaseJson | MarkJson | ConformJson) -> str:
    """Rounded down, so that only a match is 100%."""
    return (
        f"{mark.matched * 1000 // mark.leaves / 10 if mark.leaves else 100 * bool(mark.matches):g}%"
    )


def _why(case: CaseJson) -> str:
    if case.cause or not case.first:
        return case.cause or ""
    wanted, found = ("(absent)" if text is None else text for text in case.first.values)
    return f"{case.first.output}{clip(case.first.path, 80)}: {found}, and the oracle has {wanted}"


def _lines(done: Conformance, data: ConformJson) -> Iterator[Line]:
    yield from (yellow(f"warning: {text}") for text in done.notes)
    passed = sum(bool(case.matches) for case in data.cases)
    tally = f"{passed} of {count(len(data.cases), 'case')}, "
    tally += f"{data.matched:,} of {data.leaves:,} leaves ({_percent(data)})"
    is_untold = all(case.matches is not False for case in data.cases)
    word = "conforms" if data.matches else "cannot tell" if is_untold else "does not conform"
    yield (green if data.matches else red)(
        f"{word}: {done.procedure} matches {done.oracle} in {tally}"
    )
    if changes := Counter(case.change for case in data.cases if case.change):
        ordered = {word: changes[word] for word in ("better", "worse", "same")}
        yield f"Since the last time: {lines.tally_text(ordered)}."
    ranked = sorted(data.cases, key=lambda case: (case.change != "worse", bool(case.matches)))
    rows = [_cells(case) for case in ranked[:_MOST_SHOWN]]
    yield from paragraph(Grid(rows, ["oracle", "case", "score", "first difference"], indent=2))
    if rest := ranked[_MOST_SHOWN:]:
        yield f"  and {count(len(rest), 'more case')}; --json lists them"
    if wrong := next((case for case in ranked if case.first and case.run), None):
        yield from paragraph(
            f"`ledgerd diff {short(wrong.oracle)} {short(wrong.run or '')}` shows all of that case."
        )


def _cells(case: CaseJson) -> list[str | Styled]:
    score = "?" if case.matches is None else _percent(case)
    score += " within tolerance" * bool(case.matches and not case.exact)
    if case.before and case.change in ("better", "worse"):
        score += f" ({case.change}, from {_percent(case.before)})"
    return [short(case.oracle), case.name, (green if case.matches else red)(score), _why(case)]


def junit(done: Conformance) -> bytes:
    def text(value: str) -> str:
        return re.sub("[\ufffe\uffff]", "?", visible(value))  # XML has no way to write these two.

    said = Counter(case.matches for case in done.cases)
    totals = {
        "tests": str(len(done.cases)),
        "failures": str(said[False]),
        "errors": str(said[None]),
    }
    root, name = ElementTree.Element("testsuites", totals), text(f"{done.oracle}.{done.procedure}")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    for case in done.cases:
        shown, run = _case_json(case), case.result and case.result.run
        seconds = stamps.seconds_between(run.at, run.ended or run.at) if run else 0
        title = text(f"{shown.name} ({short(shown.oracle)})")
        test = ElementTree.SubElement(
            suite, "testcase", classname=name, name=title, time=f"{seconds:.3f}"
        )
        if not case.matches:
            fault = ElementTree.SubElement(
                test, "error" if case.matches is None else "failure", message=text(_why(shown))
            )
            fault.text = f"{shown.matched} of {shown.leaves} leaves match"
    return ElementTree.tostring(root, "unicode", xml_declaration=False).encode() + b"\n"


@click.argument("oracle", shell_complete=options.procedures)
@click.argument("mine", shell_complete=options.procedures)
@options.value(
    "--junit", "Also write the cases to this file, as JUnit XML.", options.FILE, to="xml"
)
@options.search_option
@options.rev_option
@options.summary_option
def command(
    oracle: str, mine: str, xml: Path | None, places: tuple[Path, ...], summary: Path | None
) -> Reply:
    """Score your own program against certified results.

    ORACLE is a procedure's name, or the ID of one row or outcome set. The procedure MINE is run on
    the parameters of each, and judged under its masks. Exits 1 unless all match.

    Example: ledgerd conform original my-port --junit conform.xml
    """
    if xml and not xml.parent.is_dir():
        raise Problem(f"--junit: there is no folder {xml.parent}")
    done = conform(options.session(runs_shown=False), oracle, mine, places)
    if xml:
        xml.write_bytes(junit(done))
    return with_summary(conform_reply(done), summary, f"ledgerd conform {oracle} {mine}")
