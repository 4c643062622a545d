"""Which ledger, project file and key a command works with."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field, structs

from ledgerd.base import credentials
from ledgerd.base.errors import Problem, Refusal
from ledgerd.host import home, presence, state_files
from ledgerd.outputs.decoders.sets import SETS
from ledgerd.project import config, params
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import FORMAT, Format
from ledgerd.runner.plan import variants
from ledgerd.runner.plan.plan import Plan, make_plan
from ledgerd.runner.plan.sources import Fetched
from ledgerd.runner.progress import RunProgress
from ledgerd.store.kept import Kept
from ledgerd.system import scratch

# Git is imported only when it is needed, which for a run that a daemon commits is never.
if TYPE_CHECKING:
    from ledgerd.project.export import Export
    from ledgerd.project.pipeline import Pipeline, Step
    from ledgerd.project.repository import Commit
    from ledgerd.repo.git import Git
    from ledgerd.repo.writer import Writer
    from ledgerd.rules.state import State
    from ledgerd.store.bucket import Bucket
    from ledgerd.workflows.inspecting.status import Status

_TAKE_REV = ("run", "certify", "status", "check", "outcomes", "rejudge", "suggest-masks")


class Session(Struct, dict=True):
    ledger: Path | None = None
    config: Path | None = None
    key: Path | None = None
    progress: RunProgress = field(default_factory=RunProgress)
    export: "Export | None" = None
    """The commit that stands in for the checkout."""

    @cached_property
    def home(self) -> home.Home:
        return home.find(self.ledger)

    @cached_property
    def git(self) -> "Git":
        from ledgerd.repo.git import Git

        return Git.open(self.home.path)

    @cached_property
    def bucket(self) -> "Bucket | None":
        if not self.home.bucket_file.exists():
            return None
        from ledgerd.store.bucket import Bucket, Place

        try:
            place = state_files.load(self.home.bucket_file, Place)
        except Problem as error:  # No run is stopped for it.
            self.progress.note(f"{error}. `ledgerd store s3://BUCKET/PREFIX` writes it again")
            return None
        return Bucket(place, self.progress) if place else None

    @cached_property
    def kept(self) -> Kept:
        """It fetches what this host lacks, which `home.kept` does not."""
        if not self.bucket:
            return self.home.kept
        from ledgerd.store.fetching import Fetching

        return Fetching(self.home.kept, self.bucket)

    @cached_property
    def writer(self) -> "Writer":
        from ledgerd.repo.writer import Writer

        return Writer(self.home, self.key, self.progress.secret)

    def state(self) -> "State":
        from ledgerd.repo import audit, losses, signers_file

        presence.let_it_catch_up(self.home)
        state = audit.verified_state(self.git)
        if self.git.work_tree:  # Stock Git moves a clone, back as readily as forward.
            losses.check_reflog(self.git, state)
        signers_file.follow_move(self.git)
        return state

    def audited_state(self) -> "State":
        """For what is shown to others, with the checks that take a walk of the whole history."""
        from ledgerd.repo import audit, losses

        audit.check_no_replacements(self.git)
        losses.check_reflog(self.git, state := self.state())
        return state

    def key_files(self) -> list[Path]:
        """Every key that may sign here."""
        named = [self.key] if self.key else []
        with suppress(Problem):
            if (own := self.home.host().key).exists() or not named:
                return [*named, own]
        return named

    @contextmanager
    def at(self, rev: "str | Commit | None") -> Iterator["Session"]:
        """The same session, with the project as that commit has it."""
        if rev is None:
            yield self
            return
        from ledgerd.project import at_commit, export

        commit = at_commit.repository_of(self.config).commit(rev) if isinstance(rev, str) else rev
        with ExitStack() as stack:
            with self.progress.working(f"exporting {commit}"):
                folder = at_commit.project_folder(commit, self.config)
                made = stack.enter_context(export.exported(commit, folder))
            yield structs.replace(self, export=made)

    def procedure(self, name: str) -> Procedure:
        if not self.export:
            return config.load(name, self.config)
        from ledgerd.project import at_commit

        return at_commit.load(self.export, name, self.config)

    def procedure_names(self) -> list[str]:
        if not self.export:
            return config.names_in(config.read("", self.config))
        from ledgerd.project import at_commit

        return config.names_in(at_commit.declarations(self.export, "", self.config))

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
        from ledgerd.repo.queries import lookup

        if lookup.looks_like_id(text) and lookup.is_known(self.state(), text):
            return False
        if text in self._known_names:
            return True
        is_own = self.export and (self.export.project / config.FILE_NAME).exists()
        return bool(is_own and text in config.names_in(config.read(text, self.config)))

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
        is_plain_run: bool = False,
    ) -> Iterator[Plan]:
        """Kept outputs that parameters name last as long as the plan, or stay in `lasting`."""
        stack = ExitStack()

        def folder() -> Path:
            parent = lasting or stack.enter_context(scratch.folder())
            return Path(tempfile.mkdtemp(prefix="ledgerd-", dir=parent))

        def lookup(reference: str) -> Fetched:
            from ledgerd.workflows import kept_outputs, upstream

            if step := needed.get(reference):
                return upstream.fetch(self, step, reference, folder, will_run)
            copy = kept_outputs.copy_out(self.state(), self.kept, reference, folder())
            return Fetched(copy, reference)

        variant = variants.declared(procedure, instrument) if instrument is not None else None
        if not procedure.ad_hoc:
            self.require_format(procedure.later_key and f"`{procedure.later_key}`")
        if self.export and will_run and not procedure.ad_hoc:
            self.require_format("the trace that a run of another commit starts with")
        procedure = structs.replace(procedure, pinned_to=self.natural_run(procedure))
        if procedure.ad_hoc and (found := home.search(self.ledger)) and found.bucket_file.exists():
            procedure = structs.replace(procedure, withheld=credentials.NAMES)
        given, needed = self._with_upstream(procedure, params.parse(words))
        with stack:
            with self.progress.working("hashing the inputs"):
                plan = make_plan(procedure, given, lookup, self.own_files())
            for name in params.unfilled(procedure, plan.values):
                hint = f"if it is a parameter, add {name}=VALUE"
                self.progress.note(f"{{{name}}} stays as it is; {hint}")
            plan = self.for_this_ledger(structs.replace(plan, variant=variant))
            yield self._with_judging(plan, is_plain_run)

    def _with_judging(self, plan: Plan, is_plain_run: bool) -> Plan:
        procedure = plan.procedure
        if plan.format > 1 and not procedure.names_its_set:
            plan = structs.replace(plan, procedure=structs.replace(procedure, decoder_set=SETS[-1]))
        is_settled = procedure.names_its_set and not plan.mask_set.lacks_reference
        is_open = plan.format > 1 and plan.mask_set.decoders and not is_settled
        if not is_open or procedure.ad_hoc or not home.search(self.ledger):
            return plan
        is_served = is_plain_run and presence.read(self.home)
        if is_served and self.home.began_at_format_2 and not plan.mask_set.tolerances:
            return plan
        from ledgerd.workflows.judging import as_the_ledger_has_it

        # A run is spooled whatever the ledger's state, and can be rejudged.
        with suppress(*(Problem, Refusal) if is_served else ()):
            return as_the_ledger_has_it(plan, self.state())
        return plan

    def _with_upstream(
        self, procedure: Procedure, given: dict[str, list[str]]
    ) -> "tuple[dict[str, list[str]], dict[str, Step]]":
        """Its own parameters, and the certified steps whose outputs they name."""
        if not any("=@" in word for word in params.as_words({**procedure.params, **given})):
            return given, {}
        from ledgerd.project.pipeline import Step
        from ledgerd.workflows import upstream

        needed = self.pipeline.upstream(procedure, given)
        upstream.require_certified(self, Step.of(procedure.name, given), list(needed.values()))
        return self.pipeline.own(procedure, given), needed

    def for_this_ledger(self, plan: Plan) -> Plan:
        if plan.procedure.ad_hoc or not home.search(self.ledger):
            secrets = [home.state_folder()] if plan.procedure.sandbox else []
            return structs.replace(plan, format=FORMAT, secrets=secrets)
        secrets = [self.home.path, home.state_folder()] if plan.procedure.sandbox else []
        secrets += self.key_files() if secrets else []
        return structs.replace(plan, format=self._format, secrets=secrets)

    @cached_property
    def _format(self) -> Format:
        return self.home.noted_format() or self.state().policy.format

    def require_format(self, what: str | None) -> None:
        """Raises Problem if there is something that needs format 2, and a ledger of format 1."""
        if what and home.search(self.ledger) and self._format < 2:
            self._format = self.state().policy.format  # A push may have raised it.
            if self._format < 2:
                raise Problem(needs_format_2(self, what))

    def command(self, *words: str) -> str:
        """A command line that reaches the same ledger, for the user to paste."""
        options = {"--ledger": self.ledger, "--config": self.config, "--key": self.key}
        flags = [word for flag, path in options.items() if path for word in (flag, str(path))]
        is_at_commit = self.export and words[0] in _TAKE_REV and words[1:]
        rev = ["--rev", str(self.export.commit)] if self.export and is_at_commit else []
        return shlex.join(["ledgerd", *flags, *words, *rev])

    def natural_run(self, procedure: Procedure, state: "State | None" = None) -> str | None:
        if not procedure.pinned_to:
            return None
        from ledgerd.rules import pins
        from ledgerd.workflows import kept_outputs

        try:
            named = kept_outputs.named_run(state := state or self.state(), procedure.pinned_to)
        except Problem as error:
            raise procedure.problem("pinned_to", str(error)) from error
        if named.run.end != "complete" or named.run.definition.pinned_to or named.run.instrument:
            cause = pins.natural_fault(state.dossier(named.run.subject), named.id)
            raise procedure.problem("pinned_to", str(cause))
        return named.id

    def own_files(self) -> list[Path]:
        logs = [Path(f"/proc/self/fd/{number}") for number in (1, 2)]
        ledger = [self.ledger] if self.ledger else []
        return [path.resolve() for path in (*logs, *ledger, scratch.root())]


def needs_format_2(session: Session, what: str) -> str:
    cure = f"an admin runs `{session.command('policy', 'set', 'format=2')}`"
    cause = f"this ledger is of format 1, which cannot hold {what}"
    return f"{cause}. Once every host is upgraded, {cure}."
