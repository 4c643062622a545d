"""A procedure with its parameters and today's inputs: everything that is known before a run."""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.project import params, trusts
from ledgerd.project.commit_folder import is_pythons
from ledgerd.project.procedure import (
    WRITTEN,
    InputSpec,
    Procedure,
    Value,
    bounded_value,
    path_patterns,
)
from ledgerd.project.source_repo import SourceCommit, SourceRepo
from ledgerd.records import ids
from ledgerd.records.codec import MAX_RECORD, to_toml
from ledgerd.records.ids import bounded
from ledgerd.records.model import (
    MODES,
    Instrument,
    MaskSet,
    Output,
    OutputSpec,
    Revision,
    Run,
    Staged,
    Stretch,
    Subject,
)
from ledgerd.runner import borrowing, checkout, environment, inputs, own_repository, packages
from ledgerd.runner.checkout import Checkout
from ledgerd.runner.inputs import Source
from ledgerd.runner.revision import revision_of
from ledgerd.system import CAN_TRACE, HAS_MODES, files
from ledgerd.system.files import Found

if TYPE_CHECKING:
    from ledgerd.system.tracing.interception import Interception, InterceptionReport


Hook = Callable[[], object]

# The other half of a record is left for what the run finds.
_MAX_DEFINITION = MAX_RECORD // 2
_MAX_CONDITION = 2500


class Variant(Struct, frozen=True):
    """How one run departs from its procedure. A run with a variant is never a control."""

    instrument: Instrument
    env: dict[str, str] = {}
    prepare: Sequence[Hook] = ()
    """Called in the child, just before the command starts."""
    restage: Callable[[Path], None] | None = None
    """Called with the folder of the staged inputs."""
    escape: "Callable[[Path, InterceptionReport | None], str | None] | None" = None
    """Called with the run's folder once the command has ended. Says what the factor missed."""
    steering: "Interception | None" = None
    is_fixed: bool = False
    folder_name: str = "work"
    scratch: Path | None = None
    backwards: bool = False
    timeout: float | None = None
    trace: Literal["", "outside", "everything"] = ""
    """`everything` also notes what the run looks for, and what it does in its own folder."""
    is_here: bool = False
    """It runs as the user would run it: in their folder, with their home and variables."""

    def record(self) -> Instrument:
        env = {name: bounded(text) for name, text in (self.instrument.env | self.env).items()}
        return structs.replace(self.instrument, run=bounded_value(self.instrument.run), env=env)

    def record_after(self, folder: Path, observed: "InterceptionReport | None") -> Instrument:
        """Return its record, which shows no factor as varied that did not reach the program."""
        record = self.record()
        if self.escape and self.escape(folder, observed) and record.varies:
            return structs.replace(record, name=f"{record.name}:in-part", varies=None)
        return record


TRACED = Variant(Instrument(name="trace"), trace="outside")
HERE = Variant(
    Instrument(name="here", must_agree=True), trace="everything" if CAN_TRACE else "", is_here=True
)


def declared_variant(procedure: Procedure, name: str) -> Variant:
    """Return the variant for an instrument's name. Raise Problem if there is none."""
    if name in procedure.instruments:
        return Variant(procedure.instruments[name])
    # What a person hooked in needs no declaration, unless this could be a slip for one that has.
    if procedure.steps and not procedure.instruments:
        return Variant(Instrument(name=procedure.origin.table.label("instruments", name)))
    hint = did_you_mean(name, procedure.instruments, "instruments")
    raise procedure.problem("instruments", f"there is no instrument {name!r}; {hint}")


class Plan(Struct, frozen=True, dict=True):
    """A procedure with its parameters filled in, and its inputs hashed."""

    procedure: Procedure
    values: dict[str, Value]
    """The parameters and `root`. A file parameter's value is its staged name."""
    sources: list[Source]
    origins: dict[str, str]
    outputs: dict[str, OutputSpec]
    """With their parameters filled in, and every path a glob."""
    subject: Subject
    stdin: str
    variant: Variant | None = None
    secrets: list[Path] = []
    """The ledger and the keys, which a sandbox covers over."""
    lent: list[Path] = []
    """The user's own files and folders that were linked into its root."""
    reference: dict[str, Output] = {}
    """For its tolerances. If there is none yet, `after` takes it from the first control."""
    earlier: Sequence[Run] = ()
    """The subject's runs. A new one notes today's value of each name in their toolchains."""
    left_before: frozenset[str] = frozenset()
    """What recorded runs of the procedure, of any subject, left outside their folders."""
    history: SourceCommit | None = None
    """The commit that its own repository is made from."""
    stretch: Stretch | None = None

    @property
    def checkout(self) -> Checkout | None:
        return next((one for one in self.sources if isinstance(one, Checkout)), None)

    @property
    def top(self) -> Path:
        """The highest folder that it may get files from."""
        return checkout.top_above(self.procedure.root, self.subject.checkout)

    @cached_property
    def environments(self) -> list[str]:
        """The Python environments at the top of the project, which PATH leads into."""
        tops = {self.procedure.project, self.top}
        return [str(one) for top in tops for one in top.iterdir() if is_pythons(one)]

    def tracks(self, path: Path) -> bool:
        """Whether Git tracks this file of the project, or any in this folder."""
        name = files.relative(path, self.top)
        return name == "." or any(files.is_inside(one, name) for one in self._tracked)

    @cached_property
    def _tracked(self) -> list[str]:
        export = self.procedure.origin.commit_folder
        repo = None if export else SourceRepo.checkout_at(self.procedure.root)
        top = export.top if export else repo.work_tree if repo else self.top
        paths = export.commit.files if export else repo.tracked if repo else ()
        return [checkout.name_from(files.relative(self.top, top), path) for path in paths]

    @property
    def is_here(self) -> bool:
        return bool(self.variant and self.variant.is_here)

    @property
    def is_in_place(self) -> bool:
        """Whether this run's folder is the project's root."""
        return self.is_here or self.procedure.workdir == "in-place"

    @cached_property
    def revision(self) -> Revision | None:
        is_from_a_file = self.procedure.origin.kind == "file"
        return revision_of(self.procedure, self.sources) if is_from_a_file else None

    @cached_property
    def input_files(self) -> dict[str, Found]:
        """The files and folders of all its inputs, by their names in the run's folder."""
        return {name: found for source in self.sources for name, found in source.found.items()}

    @cached_property
    def reads(self) -> list[Path]:
        """The paths in `reads`. Raise Problem if one is missing."""
        root, found = self.procedure.root, []
        for text in self.procedure.reads:
            path = root / os.path.expanduser(params.fill(text, self.values))
            if not path.exists():
                raise self.procedure.problem("reads", f"there is no {path}")
            found.append(Path(os.path.normpath(path)))
        return found

    @property
    def mask_set(self) -> MaskSet:
        declared = self.procedure.judging.mask_set
        return structs.replace(declared, reference=self.reference or declared.reference)

    def after(self, runs: Iterable[Run]) -> "Plan":
        """Return the plan with the first complete run as its reference, if it lacked one."""
        if self.mask_set.lacks_reference:
            for run in runs:
                if run.outcome and (run.trace or not run.instrument) and run.mask_set.reference:
                    return structs.replace(self, reference=run.mask_set.reference)
        return self

    def held_to(self, mask_set: MaskSet) -> "Plan":
        return structs.replace(self, procedure=self.procedure.held_to(mask_set), reference={})

    def declares(self, mask_set: MaskSet) -> bool:
        """Whether these are its masks, but for what the ledger decides."""
        ours = self.procedure.judging.mask_set
        decoders = mask_set.decoders if self.procedure.judging.names_its_set else ours.decoders
        theirs = structs.replace(mask_set, decoders=decoders, reference=ours.reference)
        return ids.masks_id(theirs) == ids.masks_id(ours)

    @cached_property
    def staged(self) -> dict[str, Staged]:
        every = {
            bounded(one.name): Staged(param=one.param, executable=one.is_program, link=one.link)
            for one in self.sources
        }
        return {name: how for name, how in every.items() if how != Staged()}

    @cached_property
    def modes(self) -> dict[str, bool]:
        """Whether each input that is one file of the user's is executable. No hash says that."""
        own = (one for one in self.sources if not self.origins.get(one.name, "").startswith("@"))
        return {
            bounded(one.name): one.is_program for one in own if one.found and one.shape == "file"
        }

    def has_modes_of(self, run: Run) -> bool:
        return all(
            run.staged.get(name, Staged()).executable == mode for name, mode in self.modes.items()
        )

    def with_modes(self) -> "Plan":
        """Return the plan with a subject that no other modes have."""
        names = ", ".join(name for name, is_program in self.modes.items() if is_program)
        versions = self.subject.versions | {MODES: bounded(names or "none")}
        return structs.replace(self, subject=structs.replace(self.subject, versions=versions))

    @cached_property
    def version_words(self) -> dict[str, list[str]]:
        """The `versions` that are lists. A subject joins them, which a shell reads otherwise."""
        lists = (command for command in self.procedure.versions if isinstance(command, list))
        return {bounded(" ".join(words)): [*map(bounded, words)] for words in lists}

    @cached_property
    def subject_id(self) -> str:
        return ids.subject_id(self.subject)

    @property
    def masks_id(self) -> str:
        return ids.masks_id(self.mask_set)


def make_plan(
    procedure: Procedure, given: dict[str, list[str]], lookup: inputs.Lookup, own: list[Path]
) -> Plan:
    """Bind the parameters, hash the inputs and ask for the versions. Raise Problem for a fault.

    `own` is what ledgerd itself writes to, which is never an input unless it is named.
    """
    files.require_utf8(spec.path for spec in procedure.inputs)
    bound, folder = params.bind(procedure, given), procedure.origin.commit_folder
    if folder:
        names = borrowing.input_names(procedure, bound, set(given))
        borrowing.borrow(folder, procedure, bound, names)
    on = files.DISK if HAS_MODES else checkout.with_modes_from_git(procedure.root)
    plan = outline(inputs.Resolver(procedure, bound, set(given), lookup, on), own)
    _check_names(plan)
    if folder:
        borrowing.require_content(folder, plan.sources)
    environment.command_line(procedure, "run", procedure.run, plan.values)
    trusts.require_sound(procedure, plan.values)
    versions = environment.printed_versions(procedure, plan.values)
    installed = packages.declared_versions(procedure, plan.values) if procedure.packages else {}
    subject = structs.replace(plan.subject, versions=versions, packages=installed)
    plan = structs.replace(plan, subject=subject)
    _check_size(plan)
    _check_against(plan)
    return plan


def _check_names(plan: Plan) -> None:
    written = (
        path for path in path_patterns(*plan.outputs.values()) if not files.has_wildcard(path)
    )
    try:
        files.require_holdable(chain(plan.input_files, written))
    except files.BadFile as error:
        raise Problem(f"{plan.procedure.name}: {error}. Rename it.") from error


def outline(resolver: inputs.Resolver, own: list[Path]) -> Plan:
    """Return all that is known without running anything: a plan with no versions or packages."""
    procedure = resolver.procedure
    # File parameters first: outputs may name them, and the other inputs must leave outputs out.
    for spec in [*procedure.inputs, InputSpec(procedure.stdin)]:
        if params.file_param(procedure, spec.path):
            resolver.add("inputs", spec, inputs.is_private)
    outputs = filled_outputs(procedure, resolver.values)
    left_out = left_out_of(procedure, outputs, own)
    ordered: list[Source] = []
    whole = history = None
    if procedure.checkout:
        whole = checkout.of_procedure(procedure, left_out(InputSpec(".")), resolver.on)
        history = own_repository.commit_of(procedure, resolver.on) if procedure.git else None
        ordered.append(resolver.sources.setdefault(whole.name, whole))
    for spec in procedure.inputs:
        ordered += resolver.add("inputs", spec, left_out(spec))
    piped = InputSpec(procedure.stdin)
    stdin = resolver.add("stdin", piped, left_out(piped)) if procedure.stdin else []
    if procedure.stdin and [source.shape for source in stdin] != ["file"]:
        raise procedure.problem("stdin", "must be one file")
    resolver.check_no_overlap()
    unique = [resolver.sources[name] for name in dict.fromkeys(s.name for s in ordered + stdin)]

    values = {} if procedure.origin.is_typed else {**resolver.values, "root": str(procedure.root)}
    stdin_name = stdin[0].name if stdin else ""
    subject = Subject(
        run=bounded_value(procedure.run),
        steps=[bounded(step) for step in procedure.steps],
        route=procedure.route if procedure.steps else "",
        outputs=procedure.outputs,
        params={name: bounded_value(value) for name, value in sorted(resolver.values.items())},
        inputs=[source.record() for source in unique],
        stdin=bounded(stdin_name),
        env={name: bounded(text) for name, text in procedure.env.items()},
        pass_env=procedure.pass_env,
        exit=procedure.exit,
        workdir=procedure.workdir,
        pinned_to=procedure.pinned_to,
        sandbox=procedure.sandbox,
        reads=procedure.reads,
        checkout=bounded(whole.folder) if whole else "",
        excepted=procedure.excepted,
        git=own_repository.state_of(history) if history else None,
    )
    origins = {bounded(name): bounded(text, 200) for name, text in resolver.origins.items()}
    return Plan(procedure, values, unique, origins, outputs, subject, stdin_name, history=history)


def filled_outputs(procedure: Procedure, values: dict[str, Value]) -> dict[str, OutputSpec]:
    """Return the outputs with their parameters filled in. Raise Problem for a bad path."""

    def filled(template: str) -> list[str]:
        if procedure.workdir == "in-place":
            template = template.removeprefix("{root}/")
        if "{root}" in template and not procedure.origin.is_typed:
            raise files.BadFile(f"{template!r} leaves the run's folder")
        return [files.inside(p) for p in params.fill_each(template, values, as_glob=True)]

    outputs = {}
    for name, spec in procedure.outputs.items():
        try:
            paths = [path for text in path_patterns(spec) for path in filled(text)]
        except files.BadFile as error:
            raise procedure.problem("outputs", f"output {error}") from error
        if not (
            paths or spec.stream or spec.all_in or (name == WRITTEN and procedure.compares_written)
        ):
            raise procedure.problem("outputs", f"output {name!r} is an empty list")
        if spec.path and len(paths) == 1:
            outputs[name] = structs.replace(spec, path=paths[0])
        elif spec.pattern and not spec.stream:
            raise procedure.problem("outputs", f"signal {name!r} is read from one file, not a list")
        else:
            outputs[name] = structs.replace(spec, path="", globs=paths)
    return outputs


def left_out_of(
    procedure: Procedure, outputs: dict[str, OutputSpec], own: list[Path]
) -> Callable[[InputSpec], files.Skip]:
    """Return, for an input that is a folder or a glob, a test of what it does not take in.

    Each of these would start a new subject when it changed, and so escape the old one's dissent.
    """
    root = procedure.project
    names = {str(path.relative_to(root)) for path in own if path.is_relative_to(root)}
    if not procedure.origin.is_typed:
        names.add(Path(procedure.origin.file).name)
    names |= procedure.origin.left_out
    written = set(path_patterns(*outputs.values()))

    def skip_for(spec: InputSpec) -> files.Skip:
        # The same glob on both sides means files that are changed where they are.
        patterns = written - {posixpath.normpath(spec.path)}
        return lambda name: (
            name in names
            or inputs.is_private(name)
            or any(files.matches(name, pattern) for pattern in patterns)
        )

    return skip_for


def _check_against(plan: Plan) -> None:
    single = [source for source in plan.sources if source.shape == "file"]
    by_param = {s.param for s in single if plan.values.get(s.param or "") == s.name}
    names = {s.name for s in single} | by_param
    for output, rule in plan.procedure.judging.against.items():
        if rule.input not in names:
            hint = did_you_mean(rule.input, filter(None, names), "input files")
            table = plan.procedure.origin.table.table("against").table(output)
            cause = f"{rule.input!r} is not declared as one input file"
            raise table.problem("input", f"{cause}; {hint}")


def _check_size(plan: Plan) -> None:
    """Raise Problem if a run could end with a record that is too large to admit."""
    procedure, reasons = plan.procedure, plan.procedure.judging.reasons
    parts = [plan.subject, plan.mask_set, reasons, list(reasons), plan.origins]
    parts += [plan.staged, plan.version_words, *procedure.instruments.values()]
    size = len(to_toml({str(n): ids.plain(part) for n, part in enumerate(parts)}).encode())
    size += _MAX_CONDITION * (len(procedure.tools) + len(procedure.note_env))
    if size > _MAX_DEFINITION:
        cause = f"its definition takes {size} bytes, and a record has room for {_MAX_DEFINITION}"
        raise procedure.problem(None, f"{cause}. Name many files as one folder or glob.")
