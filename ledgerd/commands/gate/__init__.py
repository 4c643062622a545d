"""`gate`: holds all the procedures that a commit needs against the ledger. It runs nothing."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import click

from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import listed, short
from ledgerd.commands import options
from ledgerd.commands.gate import fitting
from ledgerd.commands.gate.verdict import Checked, Judged, result_of
from ledgerd.commands.gate.verdict import GateResult as GateResult
from ledgerd.formats.parts import TREES
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.project import config, gate_settings, params, project
from ledgerd.project.gate_settings import GateSettings, Needs, parse_pin
from ledgerd.project.pipeline import Pipeline, Step
from ledgerd.project.procedure import Procedure
from ledgerd.project.project import Committed
from ledgerd.project.source_repo import NotFetched, SourceCommit, SourceRepo
from ledgerd.queries import artifacts, lookup, reliance
from ledgerd.queries.artifacts import Artifact
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.planner import with_whole_pin
from ledgerd.queries.reliance import Answer, ProcedureCall
from ledgerd.queries.view import View, fetched_view
from ledgerd.records.model import Input, Run
from ledgerd.render.result import Result, with_summary
from ledgerd.repo.hooks import BranchLedger
from ledgerd.system import files
from ledgerd.system.files import is_inside


@click.argument("rev")
@options.words("words", "[PROCEDURE [NAME=VALUE]...]...", options.procedures)
@options.value("--ref REF", "Ask for what the settings ask of this ref, such as refs/heads/main.")
@options.value("--since REV", "Say how the definitions differ from this commit's.")
@options.repeated("--pin PROCEDURE=DIGEST", "Refuse any other definition.", to="pins")
@options.repeated(
    "--artifact FILE", "Refuse unless a row of the commit made this file.", to="files"
)
@options.offline_option
@options.summary_option
def command(
    rev: str,
    words: tuple[str, ...],
    pins: tuple[str, ...],
    files: tuple[str, ...],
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
    result = gate.judge(rev, asked, given["ref"], given["since"], files=files)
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
        files: Sequence[str] = (),
    ) -> GateResult:
        """Return whether a commit has rows that may be relied on.

        `ref` is where it is being pushed, and `since` what was there before. `files` are the
        artifacts, which those rows must have made.
        """
        shipped = [artifacts.read(self.ledger, path) for path in files]
        commit = self.repository.commit(rev)
        full_name = ("rev-parse", "--symbolic-full-name", "--verify", "-q", rev)
        named = ref or self.repository.ask(*full_name)
        needs = self.settings.needs(named)
        title = title or rev
        if self.guest and named == self.guest.ref and not files:
            return result_of(title, commit, [f"{named} holds the ledger, which needs no rows"])
        if ref and self.settings.refs and not (needs.procedures or asked.procedures or files):
            return result_of(title, commit, [f"the settings ask for no procedure at {ref}"])
        needs = needs if needs.procedures else self.settings.needs(None)
        file = file_in(commit, self.settings, self.ledger.paths.config)
        before = (self.repository.find(since) if since else None) or self._before(commit, named)
        if not self._offline:
            self._fetch_at_once(commit, before, file)
        one = _AtCommit(self, Committed(commit, file), before, [*asked.pins, *needs.pins])
        known = self.repository.find(ref) if ref else None
        if ref and ref.startswith("refs/tags/") and not (known and known.id == commit.id):
            one.new_tag = ref.removeprefix("refs/tags/")
        steps = one.judge_all(asked.procedures or needs.procedures)
        checked = [one.check(artifact) for artifact in shipped]
        notes = [*self.view.notes, *one.notes]
        return result_of(title, commit, notes, steps.items(), before, checked)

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
        return files.normal(named or settings.file or config.FILE_NAME)
    if settings.file and not named:
        return settings.file
    folder = project.project_folder(commit, named)
    return (folder / (named.name if named else config.FILE_NAME)).relative_to(top).as_posix()


class _AtCommit:
    def __init__(
        self, gate: Gate, at: Committed, before: SourceCommit | None, pins: list[tuple[str, str]]
    ) -> None:
        self._gate, self._at, self._pins, self._state = gate, at, pins, gate.view.state
        self._before = Committed(before, at.file) if before else None
        self._pipeline = Pipeline(at.procedure, self._is_procedure)
        self._done: dict[Step, Judged] = {}
        self._asked: dict[Step, tuple[fitting.Expected, reliance.Question]] = {}
        self.notes: list[str] = []
        self.new_tag = ""

    def judge_all(self, wanted: Sequence[Sequence[str]]) -> dict[Step, Judged]:
        """Return each case of these procedures, or of all, after those that it needs."""
        for step in [Step.of(w[0], params.parse(w[1:])) for w in wanted] or self._declared():
            try:
                every = self._pipeline.ordered(self._pipeline.cases(step), self._done)
            except NotFetched:
                raise
            except Problem as error:
                self._done[step], every = Judged(_unusable(error)), []
            for one in every:
                self._done[one] = self._judge(one)
        return self._done

    def check(self, artifact: Artifact) -> Checked:
        """Return which of the rows that were found made a file. Their steps then show those."""
        rows = {row: step for step, one in self._done.items() for row in one.answer.rows}
        made = artifacts.makers(self._gate.ledger, artifact, list(rows))
        if isinstance(made, Reason):
            # A step that has no row has said so, and its row might have made the file.
            is_open = artifact.size and not all(one.row for one in self._done.values())
            if made.kind is ReasonKind.NO_ROW:
                made = Reason(
                    made.kind, "no row of this commit made these bytes", self._get(artifact)
                )
            return Checked(artifact, why_not=[] if is_open else [made])
        step = rows[made[0]]
        if self._done[step].row is made[0]:
            return Checked(artifact, made)
        # It is the step's other row, which has yet to be asked about by itself.
        expected, question = self._asked[step]
        found = reliance.answer(self._gate.view, question, made[0].id)
        if not (found.why_not or self._done[step].answer.why_not):
            others = [row for row in self._done[step].answer.rows if row is not made[0]]
            answer = Answer([], made[0], [made[0], *others])
            definition, changed = self._done[step].definition, self._done[step].changed
            judged = self._with_row(expected, answer)
            self._done[step] = judged._replace(definition=definition, changed=changed)
        return Checked(artifact, made, found.why_not)

    def _get(self, artifact: Artifact) -> str:
        """Return where the commit's own bytes are to be had."""
        kept, step = self._gate.ledger.home.kept, "build it from this commit"
        for row in filter(None, (one.row for one in self._done.values())):
            for name, out in row.evidence[0].outputs.items():
                inside = artifacts.files_in(out, kept) if out.type in TREES else ()
                if artifact.name in map(os.path.basename, (out.path or name, *inside)):
                    get = self._gate.ledger.paths.command(
                        "get", f"{short(row.id)}:{name}", "-o", "PATH"
                    )
                    return f"{step}, or take the row's own: `{get}`"
        return f"no row has an output named {artifact.name}: check the name, or add it to `outputs`"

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

    def _judge(self, step: Step) -> Judged:
        definition, changed = None, []
        try:
            procedure = self._pipeline.load(step.name)
            definition, changed = gate_settings.digest(procedure), self._changed(procedure)
            barred = self._barred(step, definition)
            found = Judged(Answer([barred])) if barred else self._ask(step, procedure)
        except Problem as error:
            found = Judged(_unusable(error))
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

    def _ask(self, step: Step, procedure: Procedure) -> Judged:
        gate, needed = self._gate, self._pipeline.needs(step)

        def made(reference: str, item: Input, run: Run) -> bool:
            rows = self._done[needed[reference]].answer.rows if reference in needed else []
            return self._is_output(reference, rows, item, run)

        procedure = with_whole_pin(procedure, self._state)
        given = self._pipeline.own(procedure, step.given)
        expected = fitting.Expected(self._at, procedure, given, made, self.new_tag)
        near = map(self._state.dossier, gate.subjects[fitting.outline_id(expected.plan.subject)])
        # A path from the settings may be a server's, and mean nothing to whoever pushed.
        paths = Paths() if gate.settings.ledger else gate.ledger.paths
        call = ProcedureCall(paths, step.line, str(self._at.commit), ["--all"] if needed else [])
        question = expected.question(near, call)
        found, self._asked[step] = reliance.answer(gate.view, question), (expected, question)
        if found.rows:
            return self._with_row(expected, found)
        if not gate.repository.top:  # A server has a copy of the ledger of its own.
            sync = ", and sync the ledger"
            found = Answer([Reason(r.kind, r.message, r.next + sync) for r in found.why_not])
        warnings = [
            f"{path} goes through the filter {name!r}, which the gate does not run"
            for path, name in self._at.files.filtered.items()
        ]
        return Judged(found, warnings=warnings[:3])

    def _with_row(self, expected: fitting.Expected, found: Answer) -> Judged:
        row = found.rows[0]
        warnings = ["its row is not on the hub yet"] if self._gate.view.is_unpushed(row.id) else []
        as_recorded, traced = expected.taken_as_recorded(row), expected.fitting_trace(row)
        return Judged(found, as_recorded=as_recorded, warnings=warnings, traced=traced)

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
