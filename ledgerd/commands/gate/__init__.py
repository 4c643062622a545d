"""`gate`: holds all the procedures that a commit needs against the ledger. It runs nothing."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import click
from msgspec import Struct

from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import listed, short
from ledgerd.commands import options
from ledgerd.commands.gate import fitting
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.project import config, gate_settings, params, project
from ledgerd.project.gate_settings import GateSettings, Needs, parse_pin
from ledgerd.project.pipeline import Pipeline, Step
from ledgerd.project.procedure import Procedure, Value
from ledgerd.project.project import Committed
from ledgerd.project.source_repo import NotFetched, SourceCommit, SourceRepo
from ledgerd.queries import lookup, reliance
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.planner import with_whole_pin
from ledgerd.queries.reliance import Answer, ProcedureCall, code_of
from ledgerd.queries.view import View, fetched_view
from ledgerd.records.model import Input, Run
from ledgerd.render.lines import Line, Styled, green, red, yellow
from ledgerd.render.masks import tolerance_remarks
from ledgerd.render.result import Result, with_summary
from ledgerd.repo.hooks import BranchLedger
from ledgerd.system.files import is_inside


class GateStep(Struct, frozen=True, kw_only=True):
    """How one case of one procedure stands at a commit."""

    name: str
    params: dict[str, Value]
    ok: bool
    certified: bool
    exact: bool
    row: str | None
    cause: str | None
    next: str | None
    definition: str | None
    changed: Sequence[str]
    """The keys of its definition that are not as in the earlier commit."""
    as_recorded: Sequence[str]
    warnings: Sequence[str]
    why_not: Sequence[Reason]


class GateResult(Result, kw_only=True):
    """The result of `gate`. It is true if every procedure may be relied on at the commit."""

    commit: str
    since: str | None
    procedures: tuple[GateStep, ...]
    notes: list[str]
    why_not: Sequence[Reason]


class _Judged(NamedTuple):
    answer: Answer
    definition: str | None = None
    changed: Sequence[str] = ()
    as_recorded: Sequence[str] = ()
    warnings: Sequence[str] = ()


@click.argument("rev")
@options.words("words", "[PROCEDURE [NAME=VALUE]...]...", options.procedures)
@options.value("--ref REF", "Ask for what the settings ask of this ref, such as refs/heads/main.")
@options.value("--since REV", "Say how the definitions differ from this commit's.")
@options.repeated("--pin PROCEDURE=DIGEST", "Refuse any other definition.", to="pins")
@options.offline_option
@options.summary_option
def command(
    rev: str,
    words: tuple[str, ...],
    pins: tuple[str, ...],
    offline: bool,
    summary: Path | None,
    **given: str | None,
) -> Result:
    """Say whether a commit's own files have rows that stand.

    It reads the commit, not the checkout, and executes nothing from it. `hooks install --source`
    makes it a hook, and says which refs need which procedures.

    Example: ledgerd gate v1.2 build
    """
    asked = Needs([], [*map(parse_pin, pins)])
    for word in words:
        if "=" not in word:
            asked.procedures.append([])
        elif not asked.procedures:
            raise click.UsageError(f"{word} must follow the name of its procedure.")
        asked.procedures[-1].append(word)
    gate = Gate(options.ledger(), SourceRepo.around(Path.cwd(), as_hook=True), offline)
    result = gate.judge(rev, asked, given["ref"], given["since"])
    return with_summary(result, summary, f"ledgerd gate {rev}")


class Gate:
    """Judges a repository's commits. It asks the hub once, however many there are."""

    def __init__(self, ledger: LocalLedger, repository: SourceRepo, offline: bool = False) -> None:
        self.repository = repository.offline() if offline else repository
        self.settings = gate_settings.read(self.repository)
        self.ledger = ledger.with_paths(ledger=ledger.paths.ledger or self.settings.ledger)
        self._offline = offline

    @cached_property
    def view(self) -> View:
        if self.guest and not (self.ledger.paths.ledger or self.repository.top):
            return View(self.guest.state())
        return fetched_view(self.ledger, self._offline)

    @cached_property
    def guest(self) -> BranchLedger | None:
        branch, root = self.settings.branch, self.settings.root
        return BranchLedger(self.repository.common_dir, branch, root) if branch else None

    @cached_property
    def subjects(self) -> dict[str, list[str]]:
        return fitting.subjects_by_outline(self.view.state)

    def judge(
        self,
        rev: str,
        asked: Needs,
        ref: str | None = None,
        since: str | None = None,
        title: str = "",
    ) -> GateResult:
        """Return whether a commit has rows that may be relied on.

        `ref` is where it is being pushed, and `since` what was there before.
        """
        commit = self.repository.commit(rev)
        full_name = ("rev-parse", "--symbolic-full-name", "--verify", "-q", rev)
        named = ref or self.repository.ask(*full_name)
        needs = self.settings.needs(named)
        title = title or rev
        if self.guest and named == self.guest.ref:
            return _result(title, commit, [f"{named} holds the ledger, which needs no rows"])
        if ref and self.settings.refs and not (needs.procedures or asked.procedures):
            return _result(title, commit, [f"the settings ask for no procedure at {ref}"])
        needs = needs if needs.procedures else self.settings.needs(None)
        file = file_in(commit, self.settings, self.ledger.paths.config)
        before = (self.repository.find(since) if since else None) or self._before(commit, named)
        if not self._offline:
            self._fetch_at_once(commit, before, file)
        one = _AtCommit(self, Committed(commit, file), before, [*asked.pins, *needs.pins])
        steps = one.judge_all(asked.procedures or needs.procedures)
        return _result(title, commit, [*self.view.notes, *one.notes], steps.items(), before)

    def _fetch_at_once(self, commit: SourceCommit, before: SourceCommit | None, file: str) -> None:
        """Fetch all that a partial clone lacks of the project, whose inputs are not known yet."""
        folder = os.path.dirname(file) or "."
        paths = (p for p in commit.entries if is_inside(p, folder) or p.endswith(".gitattributes"))
        self.repository.fetch(commit.lacking(paths) | (before.lacking([file]) if before else set()))

    def _before(self, commit: SourceCommit, ref: str | None) -> SourceCommit | None:
        """Return the last tag before a tag, and the parent of anything else."""
        parent = self.repository.find(f"{commit.id}^")
        if parent and ref and ref.startswith("refs/tags/"):
            tag = self.repository.ask("describe", "--tags", "--abbrev=0", parent.id)
            return (self.repository.find(f"refs/tags/{tag}") if tag else None) or parent
        return parent


def file_in(commit: SourceCommit, settings: GateSettings, named: Path | None) -> str:
    """Return the path of ledgerd.toml in a commit. A named file only says where, unread."""
    top = commit.repository.top
    if not top:
        return os.path.normpath(named or settings.file or config.FILE_NAME)
    if settings.file and not named:
        return settings.file
    folder = project.project_folder(commit, named)
    return str((folder / (named.name if named else config.FILE_NAME)).relative_to(top))


class _AtCommit:
    def __init__(
        self, gate: Gate, at: Committed, before: SourceCommit | None, pins: list[tuple[str, str]]
    ) -> None:
        self._gate, self._at, self._pins, self._state = gate, at, pins, gate.view.state
        self._before = Committed(before, at.file) if before else None
        self._pipeline = Pipeline(at.procedure, self._is_procedure)
        self._done: dict[Step, _Judged] = {}
        self.notes: list[str] = []

    def judge_all(self, wanted: Sequence[Sequence[str]]) -> dict[Step, _Judged]:
        """Return each case of these procedures, or of all, after those that it needs."""
        for step in [Step.of(w[0], params.parse(w[1:])) for w in wanted] or self._declared():
            try:
                every = self._pipeline.ordered(self._pipeline.cases(step), self._done)
            except NotFetched:
                raise
            except Problem as error:
                self._done[step], every = _Judged(_unusable(error)), []
            for one in every:
                self._done[one] = self._judge(one)
        return self._done

    def _declared(self) -> list[Step]:
        names = config.names_in(self._at.declarations)
        steps = [Step(name) for name in names if not self._pipeline.lacking(Step(name))]
        if not steps:
            raise Problem(f"{self._at.declarations.file} has no procedure that needs no parameter")
        self.notes.append("no setting names the procedures, so the commit's own file chose them")
        return steps

    def _is_procedure(self, text: str) -> bool:
        is_id = lookup.looks_like_id(text) and lookup.is_known(self._state, text)
        return not is_id and text in self._at.declarations.table("procedures").values

    def _judge(self, step: Step) -> _Judged:
        definition, changed = None, []
        try:
            procedure = self._pipeline.load(step.name)
            definition, changed = gate_settings.digest(procedure), self._changed(procedure)
            barred = self._barred(step, definition)
            found = _Judged(Answer([barred])) if barred else self._ask(step, procedure)
        except Problem as error:
            found = _Judged(_unusable(error))
        return found._replace(definition=definition, changed=changed)

    def _barred(self, step: Step, definition: str) -> Reason | None:
        """Return why no row could do: it has another definition, or a step before it fails."""
        pinned = [digest for name, digest in self._pins if name == step.name]
        if pinned and definition not in pinned:
            message = f"its definition is not the pinned one, {listed(pinned, 2)}"
            cure = "if the change is meant, the gate's owner pins the new definition"
            return Reason(ReasonKind.DEFINITION, message, cure)
        for needed in self._pipeline.needs(step).values():
            why_not = self._done[needed].answer.why_not
            if why_not:
                return reliance.held_up(why_not, f"it needs {needed}", why_not[0].next)
        return None

    def _ask(self, step: Step, procedure: Procedure) -> _Judged:
        gate, needed = self._gate, self._pipeline.needs(step)

        def made(reference: str, item: Input, run: Run) -> bool:
            rows = self._done[needed[reference]].answer.rows if reference in needed else []
            return self._is_output(reference, rows, item, run)

        procedure = with_whole_pin(procedure, self._state)
        given = self._pipeline.own(procedure, step.given)
        expected = fitting.Expected(self._at, procedure, given, made)
        near = map(self._state.dossier, gate.subjects[fitting.outline_id(expected.plan.subject)])
        # A path from the settings may be a server's, and mean nothing to whoever pushed.
        paths = Paths() if gate.settings.ledger else gate.ledger.paths
        call = ProcedureCall(paths, step.line, str(self._at.commit), ["--all"] if needed else [])
        found = reliance.answer(gate.view, expected.question(near, call))
        if found.rows:
            row = found.rows[0]
            as_recorded, warnings = expected.taken_as_recorded(row), [*_warnings(gate.view, row)]
            return _Judged(found, as_recorded=as_recorded, warnings=warnings)
        if not gate.repository.top:  # A server has a copy of the ledger of its own.
            sync = ", and sync the ledger"
            found = Answer([Reason(r.kind, r.message, r.next + sync) for r in found.why_not])
        warnings = [
            f"{path} goes through the filter {name!r}, which the gate does not run"
            for path, name in self._at.files.filtered.items()
        ]
        return _Judged(found, warnings=warnings[:3])

    def _is_output(self, reference: str, rows: Sequence[RowStatus], item: Input, run: Run) -> bool:
        """Return whether an input is the output that these rows, or else an ID, stand for."""
        key, _, name = reference[1:].partition(":")
        makers = {k: one for row in rows for k, one in row.controls.items()}
        makers = makers or {key: lookup.named_run(self._state, key).run}
        outputs = {k: one.outputs[name] for k, one in makers.items() if name in one.outputs}
        # A folder's hash as an input is not always its hash as an output.
        cited = outputs.get(run.sources.get(item.name, "").removesuffix(f":{name}")[1:])
        is_copy = cited is not None and cited.type in ("folder", "files")
        return is_copy or any(output.raw == item.sha256 for output in outputs.values())

    def _changed(self, procedure: Procedure) -> list[str]:
        now, then = gate_settings.definition(procedure), {}
        if not self._before:
            return []
        try:
            then = gate_settings.definition(self._before.procedure(procedure.name))
        except NotFetched:
            return []
        except Problem:
            pass  # It is new, so every key has changed.
        return sorted(key for key in now | then if now.get(key) != then.get(key))


def _unusable(error: Problem) -> Answer:
    if isinstance(error, NotFetched):
        kind, step = ReasonKind.UNKNOWN, "fetch the commit's files, and ask again"
    else:
        kind, step = ReasonKind.DEFINITION, "mend that, commit it, and certify it"
    return Answer([Reason(kind, str(error), step)])


def _warnings(view: View, row: RowStatus) -> Iterator[str]:
    runs = (row.dossier.runs[key] for key in row.member_of)
    traces = [run.trace for run in runs if run.trace]
    if not any(trace.complete for trace in traces):
        how = "only in part" if traces else "not"
        yield f"it is {how} traced, so a file that it does not declare may differ"
    if view.is_unpushed(row.id):
        yield "its row is not on the hub yet"


def _result(
    title: str,
    commit: SourceCommit,
    notes: list[str],
    steps: Collection[tuple[Step, _Judged]] = (),
    since: SourceCommit | None = None,
) -> GateResult:
    why_not = [reason.about(step) for step, one in steps for reason in one.answer.why_not]
    what = f"commit {commit}" if commit.id.startswith(title) else f"{title} ({commit})"
    verdicts = green(f"{what} passes"), red(f"{what} is refused"), yellow(f"cannot tell of {what}")
    lines: list[Line] = [verdicts[code_of(why_not)]]
    shown: set[tuple[str, str | Styled]] = set()
    for step, one in steps:
        reasons = one.answer.why_not
        said = "; ".join(reason.message for reason in reasons)
        said = said or f"row {short(one.answer.rows[0].id)}, definition {one.definition}"
        lines.append(f"  {step}: {said}")
        # The cases of a sweep would all say the same.
        remarks = [(step.name, line) for line in _remarks(one, since)]
        lines += [line for name, line in remarks if (name, line) not in shown]
        shown.update(remarks)
        if reasons and reasons[0].kind is not ReasonKind.UPSTREAM:
            lines.append(f"    next: {reasons[0].next}")
    return GateResult(
        code=code_of(why_not),
        lines=[*lines, *(f"note: {text}" for text in notes)],
        commit=commit.id,
        since=since.id if since else None,
        procedures=tuple(_step_info(step, one) for step, one in steps),
        notes=notes,
        why_not=why_not,
    )


def _step_info(step: Step, one: _Judged) -> GateStep:
    why_not, rows = one.answer.why_not, one.answer.rows
    return GateStep(
        name=step.name,
        params={name: v[0] if len(v) == 1 else v for name, v in step.given.items()},
        ok=not why_not,
        certified=not why_not,
        exact=not any(row.record.mask_set.tolerances for row in rows),
        row=rows[0].id if rows else None,
        cause=why_not[0].message if why_not else None,
        next=why_not[0].next if why_not else None,
        definition=one.definition,
        changed=one.changed,
        as_recorded=one.as_recorded,
        warnings=one.warnings,
        why_not=why_not,
    )


def _remarks(one: _Judged, since: SourceCommit | None) -> Iterator[str | Styled]:
    if one.changed:
        yield yellow(f"    its definition changed since {since}: {listed([*one.changed])}")
    if one.answer.rows:
        yield from (f"    {text}" for text in tolerance_remarks(one.answer.rows[0]))
    if one.as_recorded:
        yield f"    taken as the row recorded them: {listed([*one.as_recorded])}"
    yield from (yellow(f"    warning: {text}") for text in one.warnings)
