"""All the procedures that a commit needs, each held against the ledger.

MEND_ The answer of `gate`.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import click
from msgspec import Struct, structs

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.commands import options
from ledgerd.commands.gate import fitting
from ledgerd.ledger import Paths
from ledgerd.project import at_commit, config, gate_settings, params
from ledgerd.project.at_commit import Committed
from ledgerd.project.gate_settings import GateSettings, Needs, parse_pin
from ledgerd.project.pipeline import Pipeline, Step
from ledgerd.project.procedure import Procedure
from ledgerd.project.source_repo import NotFetched, SourceCommit, SourceRepo
from ledgerd.queries import lookup, upstream, view
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Input, Run
from ledgerd.render import masks
from ledgerd.render.lines import Line, Styled, green, red, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.repo.hooks import BranchLedger
from ledgerd.system.files import is_inside


class Passage(Struct):
    step: Step
    code: int = 1
    rows: list[RowStatus] = []
    cause: str | None = None
    next: str | None = None
    definition: str | None = None
    changed: list[str] = []
    """The keys of its definition that are not as in the earlier commit."""
    as_recorded: list[str] = []
    warnings: list[str] = []


class Gated(Struct):
    commit: SourceCommit
    since: SourceCommit | None
    passages: list[Passage]
    notes: list[str]

    @property
    def code(self) -> int:
        codes = {one.code for one in self.passages}
        return 1 if 1 in codes else max(codes, default=0)


class Gate:
    """It asks the hub once, however many commits it judges."""

    def __init__(self, session: Session, repository: SourceRepo, offline: bool = False) -> None:
        self.repository = repository.offline() if offline else repository
        self.settings = gate_settings.read(self.repository)
        self.session = session.with_paths(ledger=session.paths.ledger or self.settings.ledger)
        self._offline = offline

    @cached_property
    def latest(self) -> view.Latest:
        if self.guest and not (self.session.paths.ledger or self.repository.top):
            return view.Latest(self.guest.state(), [])
        return view.latest(self.session, self._offline)

    @cached_property
    def guest(self) -> BranchLedger | None:
        branch, root = self.settings.branch, self.settings.root
        return BranchLedger(self.repository.common_dir, branch, root) if branch else None

    @cached_property
    def subjects(self) -> dict[str, list[str]]:
        return fitting.subjects_by_outline(self.latest.state)

    def judge(
        self, rev: str, asked: Needs, ref: str | None = None, since: str | None = None
    ) -> Gated:
        """`ref` is where it is being pushed, and `since` what was there before."""
        commit = self.repository.commit(rev)
        named = ref or self.repository.ask(
            "rev-parse", "--symbolic-full-name", "--verify", "-q", rev
        )
        needs = self.settings.needs(named)
        if self.guest and named == self.guest.ref:
            return Gated(commit, None, [], [f"{named} holds the ledger, which needs no rows"])
        if ref and self.settings.refs and not (needs.procedures or asked.procedures):
            return Gated(commit, None, [], [f"the settings ask for no procedure at {ref}"])
        needs = needs if needs.procedures else self.settings.needs(None)
        file = file_in(commit, self.settings, self.session.paths.config)
        before = (self.repository.find(since) if since else None) or self._before(commit, named)
        if not self._offline:
            self._fetch_at_once(commit, before, file)
        one = _AtCommit(self, Committed(commit, file), before, [*asked.pins, *needs.pins])
        passages = one.passages(asked.procedures or needs.procedures)
        return Gated(commit, before, passages, [*self.latest.notes, *one.notes])

    def _fetch_at_once(self, commit: SourceCommit, before: SourceCommit | None, file: str) -> None:
        """What a partial clone lacks of the project, since its inputs are not known yet."""
        folder = os.path.dirname(file) or "."
        paths = (p for p in commit.entries if is_inside(p, folder) or p.endswith(".gitattributes"))
        self.repository.fetch(commit.lacking(paths) | (before.lacking([file]) if before else set()))

    def _before(self, commit: SourceCommit, ref: str | None) -> SourceCommit | None:
        """A tag follows the last tag. Anything else follows its parent."""
        parent = self.repository.find(f"{commit.id}^")
        if parent and ref and ref.startswith("refs/tags/"):
            tag = self.repository.ask("describe", "--tags", "--abbrev=0", parent.id)
            return (self.repository.find(f"refs/tags/{tag}") if tag else None) or parent
        return parent


def file_in(commit: SourceCommit, settings: GateSettings, named: Path | None) -> str:
    """Where ledgerd.toml is in a commit. A named file says only where, and is not read."""
    if not (top := commit.repository.top):
        return os.path.normpath(named or settings.file or config.FILE_NAME)
    if settings.file and not named:
        return settings.file
    folder = at_commit.project_folder(commit, named)
    return str((folder / (named.name if named else config.FILE_NAME)).relative_to(top))


class _AtCommit:
    def __init__(
        self, gate: Gate, at: Committed, before: SourceCommit | None, pins: list[tuple[str, str]]
    ) -> None:
        self._gate, self._at, self._pins, self._session = gate, at, pins, gate.session
        self._before = Committed(before, at.file) if before else None
        self._state = gate.latest.state
        self._pipeline = Pipeline(at.procedure, self._is_procedure)
        self._done: dict[Step, Passage] = {}
        self.notes: list[str] = []

    def passages(self, wanted: Sequence[Sequence[str]]) -> list[Passage]:
        for step in [Step.of(w[0], params.parse(w[1:])) for w in wanted] or self._declared():
            try:
                every = self._pipeline.ordered(self._pipeline.cases(step), self._done)
            except NotFetched:
                raise
            except Problem as error:
                self._done[step], every = Passage(step, cause=str(error)), []
            for one in every:
                self._done[one] = passage = Passage(one)
                try:
                    self._judge(passage)
                except Problem as error:
                    passage.code = 2 if isinstance(error, NotFetched) else 1
                    passage.cause = str(error)
        return list(self._done.values())

    def _declared(self) -> list[Step]:
        names = config.names_in(self._at.declarations)
        if not (steps := [Step(n) for n in names if not self._pipeline.lacking(Step(n))]):
            raise Problem(f"{self._at.declarations.file} has no procedure that needs no parameter")
        self.notes.append("no setting names the procedures, so the commit's own file chose them")
        return steps

    def _is_procedure(self, text: str) -> bool:
        is_id = lookup.looks_like_id(text) and lookup.is_known(self._state, text)
        return not is_id and text in self._at.declarations.table("procedures").values

    def _judge(self, done: Passage) -> None:
        step, session = done.step, self._session
        procedure = self._pipeline.load(step.name)
        done.definition, done.changed = gate_settings.digest(procedure), self._changed(procedure)
        pinned = [digest for name, digest in self._pins if name == step.name]
        if pinned and done.definition not in pinned:
            done.cause = f"its definition is not the pinned one, {listed(pinned, 2)}"
            done.next = "if the change is meant, the gate's owner pins the new definition"
            return
        needed = self._pipeline.needs(step)
        if unmet := [one for one in needed.values() if self._done[one].code]:
            done.code, done.cause = self._done[unmet[0]].code, f"it needs {unmet[0]}"
            return

        def made(reference: str, item: Input, run: Run) -> bool:
            rows = self._done[needed[reference]].rows if reference in needed else []
            return self._is_output(reference, rows, item, run)

        procedure = structs.replace(
            procedure, pinned_to=session.natural_run(procedure, self._state)
        )
        given = self._pipeline.own(procedure, step.given)
        expected = fitting.Expected(self._at, procedure, given, made)
        near = map(
            self._state.dossier, self._gate.subjects[fitting.outline_id(expected.plan.subject)]
        )
        dossiers = [one for one in near if any(map(expected.fits, one.runs.values()))]
        said = fitting.judge(expected, dossiers)
        if said.rows:
            self._admit(done, expected, said.rows, {one.subject for one in dossiers})
            return
        done.cause = said.cause
        done.next = self._next_step(step, said, bool(needed))
        filtered = self._at.files.filtered
        done.warnings = [
            f"{path} goes through the filter {name!r}, which the gate does not run"
            for path, name in list(filtered.items())[:3]
        ]

    def _next_step(self, step: Step, said: fitting.Verdict, has_upstream: bool) -> str:
        # A path from the settings may be a server's, and mean nothing to whoever pushed.
        session = Session(Paths()) if self._gate.settings.ledger else self._session
        if said.at_fault:
            return f"`{session.command('show', short(said.at_fault))}` says why"
        if (said.cause or "").endswith(fitting.DECLARE):
            return "commit that, and certify it"
        words = ["certify", *["--all"] * has_upstream, *step.line, *["--again"] * said.is_near]
        sync = "" if self._gate.repository.top else ", and sync the ledger"
        return f"`{session.command(*words, '--rev', str(self._at.commit))}`{sync}"

    def _admit(
        self, done: Passage, expected: fitting.Expected, rows: list[RowStatus], subjects: set[str]
    ) -> None:
        row = rows[-1]
        done.code, done.rows = 0, rows
        done.as_recorded = fitting.taken_as_recorded(expected, row)
        for one in self._gate.latest.waiting:
            fits = isinstance(one.record, Run) and expected.fits(one.record)
            about = subjects | {one.subject} if fits else subjects
            if one.could_overturn(about, row.record.masks, row.record.cited):
                done.code, done.cause = 2, view.why_unsure(self._session, one)
        traces = [trace for key in row.member_of if (trace := row.dossier.runs[key].trace)]
        if not any(trace.complete for trace in traces):
            how = "only in part" if traces else "not"
            done.warnings.append(
                f"it is {how} traced, so a file that it does not declare may differ"
            )
        if row.id in self._gate.latest.unpushed:
            done.warnings.append("its row is not on the hub yet")

    def _is_output(self, reference: str, rows: list[RowStatus], item: Input, run: Run) -> bool:
        key, _, name = reference[1:].partition(":")
        makers = {k: one for row in rows for k, one in upstream.vouched_runs(row).items()}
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


class PassageJson(Json):
    name: str
    params: dict[str, str | list[str]]
    ok: bool
    certified: bool
    exact: bool
    row: str | None
    cause: str | None
    next: str | None
    definition: str | None
    changed: list[str]
    as_recorded: list[str]
    warnings: list[str]


class GateJson(Json):
    ok: bool
    commit: str
    since: str | None
    procedures: list[PassageJson]
    notes: list[str]


def gate_reply(done: Gated, name: str) -> Reply:
    since = done.since.id if done.since else None
    data = GateJson(not done.code, done.commit.id, since, [*map(_json, done.passages)], done.notes)
    return reply_of(done.code, data, _lines(done, name))


def _json(one: Passage) -> PassageJson:
    given = {name: v[0] if len(v) == 1 else v for name, v in one.step.given.items()}
    row, ok = one.rows[-1].id if one.rows else None, not one.code
    return PassageJson.of(
        one,
        name=one.step.name,
        params=given,
        ok=ok,
        certified=ok,
        row=row,
        exact=not any(each.record.mask_set.tolerances for each in one.rows),
    )


def _lines(done: Gated, name: str) -> Iterator[Line]:
    what = f"commit {done.commit}" if done.commit.id.startswith(name) else f"{name} ({done.commit})"
    yield [green(f"{what} passes"), red(f"{what} is refused"), yellow(f"cannot tell of {what}")][
        done.code
    ]
    shown: set[tuple[str, str | Styled]] = set()
    for one in done.passages:
        said = one.cause or f"row {short(one.rows[-1].id)}, definition {one.definition}"
        yield f"  {one.step}: {said}"
        # The cases of a sweep would all say the same.
        remarks = [(one.step.name, line) for line in _remarks(done, one)]
        yield from (pair[1] for pair in remarks if pair not in shown)
        shown.update(remarks)
        if one.next:
            yield f"    next: {one.next}"
    yield from (f"note: {text}" for text in done.notes)


def _remarks(done: Gated, one: Passage) -> Iterator[str | Styled]:
    if one.changed:
        yield yellow(f"    its definition changed since {done.since}: {listed(one.changed)}")
    yield from (f"    {text}" for row in one.rows[-1:] for text in masks.tolerance_remarks(row))
    if one.as_recorded:
        yield f"    taken as the row recorded them: {listed(one.as_recorded)}"
    yield from (yellow(f"    warning: {text}") for text in one.warnings)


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
    ref: str | None,
    since: str | None,
    pins: tuple[str, ...],
    offline: bool,
    summary: Path | None,
) -> Reply:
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
    gate = Gate(options.session(), SourceRepo.around(Path.cwd(), as_hook=True), offline)
    reply = gate_reply(gate.judge(rev, asked, ref, since), rev)
    if not summary:
        return reply
    from ledgerd.render.markdown import with_summary

    return with_summary(reply, summary, f"ledgerd gate {rev}")
