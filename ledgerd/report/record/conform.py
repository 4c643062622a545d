"""The answer of `conform`, and the same as JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from ledgerd.base.text import clip, count, excerpts, short, visible
from ledgerd.host import stamps
from ledgerd.records.model import as_list
from ledgerd.report.lines import Grid, Line, Styled, green, paragraph, red, yellow
from ledgerd.report.parts import names, runs
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.running.conform import Case, Conformance, Oracle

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
    runs: list[runs.RunJson]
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
        runs.runs_json(case.result for case in done.cases if case.result),
        done.notes,
    )
    return Reply(1 if False in said else 2 if None in said else 0, data, _lines(done, data))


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
        yield f"Since the last time: {names.tally_text(ordered)}."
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
