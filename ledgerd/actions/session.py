"""Which ledger, project file and key a command works with."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.host import home
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.project import config, params
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Run
from ledgerd.runner import RunProgress
from ledgerd.runner.inputs import Fetched
from ledgerd.runner.plan import Plan, declared_variant, make_plan
from ledgerd.system import disk

if TYPE_CHECKING:
    from ledgerd.project.commit_folder import CommitFolder
    from ledgerd.project.pipeline import Pipeline, Step
    from ledgerd.project.source_repo import SourceCommit
    from ledgerd.queries.status import Status
    from ledgerd.rules.state import State


_TAKE_REV = ("run", "certify", "status", "check", "outcomes", "rejudge", "suggest-masks")


class Session(LocalLedger):
    def __init__(
        self,
        paths: Paths,
        progress: RunProgress | None = None,
        export: "CommitFolder | None" = None,
    ) -> None:
        super().__init__(paths, progress)
        self.export = export
        self.command = self._command

    def with_paths(self, **changes: Path | None) -> "Session":
        return Session(self.paths._replace(**changes), self.progress, self.export)

    def _command(self, *words: str, rev: str | None = None) -> str:
        is_at = self.export and words[0] in _TAKE_REV and words[1:]
        return self.paths.command(
            *words, rev=str(self.export.commit) if self.export and is_at else rev
        )

    @contextmanager
    def at(self, rev: "str | SourceCommit | None") -> Iterator["Session"]:
        """The same session, with the project as that commit has it."""
        if rev is None:
            yield self
            return
        from ledgerd.project import at_commit, commit_folder

        commit = (
            at_commit.repository_of(self.paths.config).commit(rev) if isinstance(rev, str) else rev
        )
        with ExitStack() as stack:
            with self.progress.working(f"exporting {commit}"):
                folder = at_commit.project_folder(commit, self.paths.config)
                made = stack.enter_context(commit_folder.written_out(commit, folder))
            yield Session(self.paths, self.progress, made)

    def procedure(self, name: str) -> Procedure:
        if not self.export:
            return config.load(name, self.paths.config)
        from ledgerd.project import at_commit

        return at_commit.load(self.export, name, self.paths.config)

    def procedure_names(self) -> list[str]:
        if not self.export:
            return config.names_in(config.read("", self.paths.config))
        from ledgerd.project import at_commit

        return config.names_in(at_commit.declarations(self.export, "", self.paths.config))

    @cached_property
    def pipeline(self) -> "Pipeline":
        from ledgerd.project.pipeline import Pipeline

        return Pipeline(self.procedure, self._is_procedure)

    @cached_property
    def certified(self) -> "dict[Step, Status]":
        """The steps that have been found certified so far."""
        return {}

    @cached_property
    def remade(self) -> "set[Step]":
        """Those that were run once more, for their bytes."""
        return set()

    def _is_procedure(self, text: str) -> bool:
        """An ID wins over a name that looks like it."""
        from ledgerd.queries import lookup

        if lookup.looks_like_id(text) and lookup.is_known(self.state(), text):
            return False
        if text in self._known_names:
            return True
        is_own = self.export and (self.export.project / config.FILE_NAME).exists()
        return bool(is_own and text in config.names_in(config.read(text, self.paths.config)))

    @cached_property
    def _known_names(self) -> set[str]:
        return set(self.procedure_names())

    @contextmanager
    def plan(
        self,
        procedure: Procedure,
        words: list[str],
        lasting: Path | None = None,
        instrument: str | None = None,
        will_run: bool = True,
        asks_ledger: bool = True,
    ) -> Iterator[Plan]:
        """Kept outputs that parameters name last as long as the plan, or stay in `lasting`."""
        stack = ExitStack()

        def folder() -> Path:
            parent = lasting or stack.enter_context(disk.scratch_folder())
            return Path(tempfile.mkdtemp(prefix="ledgerd-", dir=parent))

        def lookup(reference: str) -> Fetched:
            from ledgerd.queries import kept_bytes, kept_outputs, upstream
            from ledgerd.queries.lookup import named_run

            if step := needed.get(reference):
                return upstream.fetch(self, step, reference, folder, will_run)
            copy = kept_outputs.copy_out(state := self.state(), self.kept, reference, folder())
            key, _, name = reference[1:].partition(":")
            run = named_run(state, key).run
            return Fetched(copy, reference, secrets=kept_bytes.variables_in(run, name))

        variant = declared_variant(procedure, instrument) if instrument is not None else None
        procedure = structs.replace(procedure, pinned_to=self.natural_run(procedure))
        if (
            procedure.origin.is_typed
            and (found := home.search(self.paths.ledger))
            and found.bucket_file.exists()
        ):
            procedure = procedure.with_origin(withheld=secrets.BUCKET_CREDENTIALS)
        given, needed = self._with_upstream(procedure, params.parse(words))
        with stack:
            with self.progress.working("hashing the inputs"):
                plan = make_plan(procedure, given, lookup, self.own_files())
            for name in params.unfilled(procedure, plan.values):
                hint = f"if it is a parameter, add {name}=VALUE"
                self.progress.note(f"{{{name}}} stays as it is; {hint}")
            plan = self.for_this_ledger(structs.replace(plan, variant=variant))
            yield self._with_judging(plan) if asks_ledger else plan

    def _with_judging(self, plan: Plan) -> Plan:
        procedure = plan.procedure
        if procedure.origin.is_typed or not home.search(self.paths.ledger):
            return plan
        from ledgerd.queries import judging

        if plan.modes:
            plan = judging.apart_from_other_modes(plan, self.committed_state())
        is_settled = procedure.judging.names_its_set and not plan.mask_set.lacks_reference
        if is_settled or not plan.mask_set.decoders:
            return plan
        # A run that the daemon is about to commit may be the tolerance's reference.
        state = self.state() if plan.mask_set.tolerances else self.committed_state()
        return judging.as_the_ledger_has_it(plan, state)

    def _with_upstream(
        self, procedure: Procedure, given: dict[str, list[str]]
    ) -> "tuple[dict[str, list[str]], dict[str, Step]]":
        """Its own parameters, and the certified steps whose outputs they name."""
        if not any("=@" in word for word in params.as_words({**procedure.params, **given})):
            return given, {}
        from ledgerd.project.pipeline import Step
        from ledgerd.queries import upstream

        needed = self.pipeline.upstream(procedure, given)
        upstream.require_certified(self, Step.of(procedure.name, given), list(needed.values()))
        return self.pipeline.own(procedure, given), needed

    def for_this_ledger(self, plan: Plan) -> Plan:
        if plan.procedure.origin.is_typed or not home.search(self.paths.ledger):
            secrets = [home.state_folder()] if plan.procedure.sandbox else []
            return structs.replace(plan, secrets=secrets)
        secrets = [self.home.path, home.state_folder()] if plan.procedure.sandbox else []
        secrets += self.key_files() if secrets else []
        return structs.replace(plan, secrets=secrets)

    def require_recordable(self, plan: Plan) -> None:
        """Asked before a run. Raises Problem if its record would sign a secret, or be too new."""
        from ledgerd.runner import run_record

        dossier = self.committed_state().dossier(plan.subject_id)
        if not dossier.ids(Run):
            run_record.require_no_secret_in_subject(plan)
        if plan.variant:
            run_record.require_no_secret_in_instrument(plan, plan.variant.instrument)
        self.require_newest_format()

    def natural_run(self, procedure: Procedure, state: "State | None" = None) -> str | None:
        if not procedure.pinned_to:
            return None
        from ledgerd.queries.lookup import named_run
        from ledgerd.rules import standing

        try:
            named = named_run(state := state or self.state(), procedure.pinned_to)
        except Problem as error:
            raise procedure.problem("pinned_to", str(error)) from error
        if named.run.end != "complete" or named.run.definition.pinned_to or named.run.instrument:
            cause = standing.natural_fault(state.dossier(named.run.subject), named.id)
            raise procedure.problem("pinned_to", str(cause))
        return named.id

    def own_files(self) -> list[Path]:
        logs = [Path(f"/proc/self/fd/{number}") for number in (1, 2)]
        ledger = [self.paths.ledger] if self.paths.ledger else []
        return [path.resolve() for path in (*logs, *ledger, disk.scratch_root())]
