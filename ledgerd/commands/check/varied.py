"""What `check --vary` and `--locate` found."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from msgspec import Struct

from ledgerd.base.text import clip, count, listed
from ledgerd.commands.check.runs import Again, Checked
from ledgerd.explain.cures import cures_of_factor
from ledgerd.explain.tools import plain_names
from ledgerd.render import differences, runs
from ledgerd.render.lines import Grid, Line, Styled, green, red, yellow
from ledgerd.render.runs import RunInfo
from ledgerd.runner.vary import Asked

if TYPE_CHECKING:
    from ledgerd.runner.vary.bench import Varied
    from ledgerd.system.tracing.interception import Frame, Site


_NO_CONTROL = (
    "Nothing was varied, since there is no control to read. If it fails only now and then, make "
    "its status an output, with --exit any."
)
_LEFT_OPEN = "next: mend what the table says, or name only the factors that you need, with --factor"
_NO_CURE = (
    "No pin was shown to cure it. Look for a process ID, a race, a variable that is never set, or "
    "an input that is not declared."
)


class FrameInfo(Struct):
    file: str | None
    line: int | None
    function: str | None
    library: str | None


class SiteInfo(Struct):
    factor: str
    file: str | None
    line: int | None
    program: str
    library: str | None
    call: str
    command: str
    basis: str
    stack: list[FrameInfo]


class VariedInfo(Struct, kw_only=True):
    varied: list[str] = []
    sensitive_to: list[str] = []
    not_tested: dict[str, str]
    not_applicable: list[str] = []
    cured_by: list[str] = []
    effects: dict[str, list[differences.GroupInfo]] = {}
    cures: dict[str, list[str]] = {}
    sites: list[SiteInfo] = []
    not_located: dict[str, str] = {}
    stopped: bool = False
    cost: int
    instrumented: list[RunInfo] = []


def exit_status(found: "Varied") -> int:
    """Return the exit code for a command that repeats."""
    if found.sensitive or found.unsteady:
        return 1
    return 2 if _left_open(found) or found.was_stopped or not found.unaffected else 0


def _left_open(found: "Varied") -> list[str]:
    return [factor for factor in found.not_tested if factor not in found.not_applicable]


def varied_info(done: Checked, asked: Asked) -> VariedInfo:
    found, factors = done.varied, asked.factors
    if not found:
        untested = dict.fromkeys(factors, "there is no control to read")
        return VariedInfo(not_tested=untested, cost=len(done.runs))
    sensitive = [factor for factor in factors if factor in done.effects]
    return VariedInfo(
        varied=[factor for factor in factors if factor in (*sensitive, *found.unaffected)],
        sensitive_to=sensitive,
        not_applicable=found.not_applicable,
        not_tested={name: found.not_tested[name] for name in factors if name in found.not_tested},
        cured_by=found.cured_by,
        effects={factor: differences.group_infos(each) for factor, each in done.effects.items()},
        cures={factor: _cures(done, found, factor) for factor in sensitive},
        sites=[_site_info(factor, site) for factor, each in found.sites.items() for site in each],
        not_located=found.not_located,
        stopped=found.was_stopped,
        cost=len(done.runs) + found.cost - len(found.controls),
        instrumented=runs.run_infos(found.runs),
    )


def _cures(done: Checked, found: "Varied", factor: str) -> list[str]:
    symptoms = [symptom for one in done.effects[factor] for symptom in one.symptoms]
    return cures_of_factor(factor, symptoms, plain_names(found.ran))


def _site_info(factor: str, site: "Site") -> SiteInfo:
    frames = [site.own, *(one for one in site.stack if one != site.own)]
    stack = [FrameInfo(f.file, f.line, f.function or None, f.library or None) for f in frames if f]
    file, line = site.own[:2] if site.own else (None, None)
    library = next((frame.library for frame in site.stack), "") or None
    basis = "shown" if site.is_shown else "guessed"
    return SiteInfo(
        factor, file, line, site.program, library, site.call, site.command, basis, stack
    )


def _site_text(site: "Site") -> str:
    if not site.own:
        inner = next((frame for frame in site.stack if frame.file or frame.library), None)
        where = f" in {inner.library or _place(inner)}" if inner else ""
        return f"{site.program} calls {site.call}{where}, as `{clip(site.command, 60)}`"
    if site.call == "line":
        place = _place(site.own)
        return f"read at {place}" if site.is_shown else f"two runs first part at {place} (guessed)"
    below = site.stack[: site.stack.index(site.own)]
    through = f", through {_callee(below[-1])}" if below else ""
    return f"read at {_place(site.own)}{through} ({site.call})"


def _callee(frame: "Frame") -> str:
    if frame.library:
        return frame.function or frame.library
    path = PurePosixPath((frame.file or "").removeprefix("<frozen ").removesuffix(">"))
    module = path.parent.name if path.stem == "__init__" else path.stem
    return module if frame.function in ("__init__", "<module>") else f"{module}.{frame.function}"


def _place(frame: "Frame") -> str:
    return f"{frame.file}:{frame.line}"


def varied_lines(done: Checked, said: VariedInfo, asked: Asked, again: Again) -> Iterator[Line]:
    found = done.varied
    if not found:
        if asked.factors:
            yield _NO_CONTROL
        return
    yield from ("", Grid([_row(done, found, factor) for factor in asked.factors], indent=2), "")
    if found.cured_by:
        yield yellow(f"it repeats once this is pinned: {', '.join(found.cured_by)}")
    elif found.was_pinned and not found.was_stopped:
        yield _NO_CURE
    if said.sensitive_to:
        yield red(f"sensitive to: {', '.join(said.sensitive_to)}")
    for factor in said.sensitive_to:
        yield from (f"  {factor}: {cure}" for cure in said.cures[factor])
        yield from dict.fromkeys(f"    {_site_text(site)}" for site in found.sites.get(factor, ()))
        if factor in found.not_located:
            yield f"    not located: {found.not_located[factor]}"
    if found.was_stopped:
        yield yellow(f"stopped after {count(said.cost, 'run')}, with what was known by then")
    elif found.sensitive and not asked.locates:
        yield f"next: `{again('--locate')}` says where it reads that"
    elif found.unsteady and not found.sensitive:
        yield red("two runs under the same conditions differed: try a larger -n")
    elif not (found.was_pinned or found.sensitive):
        yield from _nothing_found(found, asked)


def _nothing_found(found: "Varied", asked: Asked) -> Iterator[Line]:
    tested = f"{len(found.unaffected)} of {count(len(asked.factors), 'factor')} tested"
    left = _left_open(found)
    if not exit_status(found):
        yield green(f"none changes the outcome: {tested}")
    elif not left:
        yield yellow(f"cannot tell: {tested}, since none applies")
    else:
        yield yellow(f"cannot tell: {tested}, and {listed(left)} may still change the outcome")
        yield _LEFT_OPEN


def _row(done: Checked, found: "Varied", factor: str) -> list[str | Styled]:
    if factor in found.sensitive:
        endings = " against ".join(map(runs.ending, found.sensitive[factor]))
        what = differences.brief(done.effects[factor], done.plan.outputs, 1) or endings
        return [factor, red("changes it"), what]
    if factor in found.unaffected:
        return [factor, green("no change"), ""]
    if factor in found.not_applicable:
        return [factor, "does not apply", found.not_tested[factor]]
    return [factor, yellow("not tested"), found.not_tested[factor]]
