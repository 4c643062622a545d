"""Makes a plan from a record, with its inputs found by their hashes. It runs nothing."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.formats.sets import named_by
from ledgerd.project import config, params
from ledgerd.project.procedure import ConfigTable, InputSpec, Judging, Origin, Procedure, Value
from ledgerd.project.source_repo import SourceCommit, SourceRepo
from ledgerd.records.ids import bounded, is_digest
from ledgerd.records.model import CHECKOUT, MODES, Input, Run, Staged, as_list
from ledgerd.runner import checkout, inputs
from ledgerd.runner.inputs import Source
from ledgerd.runner.plan import Plan, filled_outputs, left_out_of
from ledgerd.runner.run_record import tools_of
from ledgerd.system import files


class Rebuilt(Struct, frozen=True):
    plan: Plan
    """It may be run only if nothing is missing, and the checks of readiness.py have passed."""
    missing: list[Input]
    found_at: dict[str, Path]


def procedure_of(
    run: Run, named_file: Path | None, trusts: Mapping[str, str] | None = None
) -> Procedure:
    """Return the procedure that a run records. Raise Problem if it cannot be run from that.

    `trusts` are its row's. With no row, they are those that ledgerd.toml gives the same command.
    """
    subject, mask_set = run.definition, run.mask_set
    file = config.locate(named_file) or Path.cwd() / config.FILE_NAME
    _require_whole(run)
    given = {item.name for item in subject.inputs}
    root, folder = file.parent.resolve(), subject.checkout
    repo = SourceRepo.checkout_at(root) if folder and not named_file else None
    procedure = Procedure(
        name=run.procedure,
        root=repo.work_tree / folder if repo else root,
        checkout=bool(folder),
        excepted=subject.excepted,
        git=bool(subject.git),
        origin=Origin(
            ConfigTable({}, file), "record", is_untried=True, withheld=secrets.BUCKET_CREDENTIALS
        ),
        judging=Judging(
            **structs.asdict(mask_set),
            reasons=run.reasons,
            decoder_set=named_by(mask_set.decoders),
            names_its_set=True,
        ),
        run=subject.run,
        route=run.route,
        outputs=subject.outputs,
        env=subject.env,
        pass_env=subject.pass_env,
        versions=[run.version_words.get(name, name) for name in subject.versions if name != MODES],
        # A tool that is an input is found as one, and need not be in the project.
        tools=[t for t in tools_of(run) if not (is_digest(t) or posixpath.normpath(t) in given)],
        exit=subject.exit,
        workdir=subject.workdir,
        pinned_to=subject.pinned_to,
        sandbox=subject.sandbox,
        reads=subject.reads,
        packages=list(subject.packages),
        trusts=dict(trusts or {}),
    )
    try:
        own = config.load(run.procedure, file)
    except Problem:  # A record needs no ledgerd.toml.
        return procedure
    if own.run == subject.run:
        # What a subject does not hold. A record's `note_env` would publish our values.
        procedure = structs.replace(procedure, note_env=own.note_env, timeout=own.timeout)
        if trusts is None:
            procedure = structs.replace(procedure, trusts=own.trusts)
        procedure = procedure.with_origin(withheld=secrets.BUCKET_CREDENTIALS - {*own.pass_env})
        not_kept = frozenset() if mask_set.tolerances else own.not_kept
        return structs.replace(procedure, not_kept=not_kept & procedure.outputs.keys())
    return procedure


def _require_whole(run: Run) -> None:
    subject = run.definition
    if subject.steps:
        raise Problem(
            f"a person carries out {run.procedure}. Follow the steps that `ledgerd show` lists, "
            f"after `ledgerd begin {run.procedure} --watch DIR --process NAME`."
        )
    values: list[Value] = [subject.run, *subject.params.values(), [*subject.env.values()]]
    values += [[item.name for item in subject.inputs], [*subject.versions], subject.stdin]
    values += [subject.reads, [*subject.packages]]
    values += run.version_words.values()
    texts = [text for value in values for text in as_list(value)]
    if any(map(is_digest, texts)):
        cause = "a part of this procedure was too long to record, and only its digest is here"
        raise Problem(f"{cause}. Get its ledgerd.toml, and use `ledgerd run {run.procedure}`.")
    # A record is another's word, and its names become paths.
    if bool(subject.checkout) != any(item.name == CHECKOUT for item in subject.inputs):
        raise Problem(f"the record has a checkout without its input, or an input named {CHECKOUT}")
    for name in (subject.checkout or ".", *(item.name for item in subject.inputs)):
        leaves = name.startswith("/") or ".." in name.split("/")
        if leaves or "\0" in name or posixpath.normpath(name) != name:
            raise Problem(f"the record names an input outside the run's folder: {name!r}")
    if any("\0" in text for text in (*texts, *subject.env)) or any("=" in n for n in subject.env):
        raise Problem("the record holds a command or variable that no process can be given")
    if subject.stdin and subject.stdin not in (item.name for item in subject.inputs):
        raise Problem(f"the record's standard input {subject.stdin!r} is not among its inputs")


class InputFinder:
    """Tries an input's own name in each place first, then whatever there has its size."""

    def __init__(
        self,
        places: Sequence[Path],
        from_store: Callable[[Input], Path | None],
        manifest: bytes | None = None,
    ) -> None:
        """`manifest` is that of a checkout whose files have been written out with no repository."""
        self._places, self._from_store, self._manifest = places, from_store, manifest

    def find_checkout(
        self, wanted: Input, procedure: Procedure, folder: str, skip: files.Skip
    ) -> Source | None:
        top = checkout.top_above(procedure.root, folder)
        written = self._manifest and checkout.of_manifest(self._manifest, top, folder)
        if written:
            return written
        repos = filter(None, map(SourceRepo.checkout_at, self._places))
        plain = procedure.with_origin(commit_folder=None)
        others = (structs.replace(plain, root=repo.work_tree / folder) for repo in repos)
        for one in chain([] if self._manifest else [procedure], others):
            with suppress(Problem):
                found = checkout.of_procedure(one, skip)
                if (found.record(), found.folder) == (wanted, folder):
                    return found
        return None

    def find_commit(self, oid: str, procedure: Procedure) -> SourceCommit:
        """Return the commit that a run's own repository was at. Raise Problem."""
        places = [*self._places[bool(self._manifest) :], procedure.project, Path.cwd()]
        commits = (repo.find(oid) for repo in filter(None, map(SourceRepo.checkout_at, places)))
        found = next(filter(None, commits), None)
        if not found:
            cause = f"{procedure.name} reads the history of commit {oid}, which is not here"
            raise Problem(f"{cause}. Run this in a clone of its repository.")
        return found

    def find(self, wanted: Input, skip: files.Skip) -> Source | None:
        for path in self._candidates(wanted):
            source = _match(wanted, path, skip)
            if source:
                return source
        return None

    def _candidates(self, wanted: Input) -> Iterator[Path]:
        if wanted.type == "files":  # A glob, so a candidate is the folder to expand it in.
            yield from self._places
            return
        yield from (place / wanted.name for place in self._places)
        yield from self._places
        sizes = self._sizes[wanted.type == "folder"]
        yield from (path for path, size in sizes.items() if size == wanted.size)
        # Last, since kept bytes have lost their times.
        kept = self._from_store(wanted)
        if kept:
            yield kept

    @cached_property
    def _sizes(self) -> tuple[dict[Path, int], dict[Path, int]]:
        """The size of every file, and of every folder with all that is in it."""
        single: dict[Path, int] = {}
        total: dict[Path, int] = {}
        for place in self._places:
            walked = []
            for top, folders, names in os.walk(place):
                folders[:] = sorted(name for name in folders if not inputs.is_private(name))
                walked.append((Path(top), folders, sorted(names)))
            for folder, folders, names in reversed(walked):
                for name in names:
                    with suppress(OSError):
                        single[folder / name] = (folder / name).stat().st_size
                total[folder] = sum(single.get(folder / name, 0) for name in names)
                total[folder] += sum(total.get(folder / name, 0) for name in folders)
        return single, total


def _match(wanted: Input, path: Path, skip: files.Skip) -> Source | None:
    with suppress(files.BadFile):
        if wanted.type == "files":
            source = Source.of_glob(path, wanted.name, skip)
        else:
            found = files.look(path, wanted.name)
            may_fit = found.is_folder or found.stat.st_size == wanted.size
            if found.is_folder != (wanted.type == "folder") or not may_fit:
                return None
            source = Source.of_path(path, wanted.name, skip)
        if source.record() == wanted:
            return source
    return None


def rebuild(procedure: Procedure, run: Run, search: InputFinder, own: list[Path]) -> Rebuilt:
    """Return a plan of the run's subject, with those of its inputs that can be found."""
    subject = run.definition
    outputs = filled_outputs(procedure, subject.params)
    left_out = left_out_of(procedure, outputs, own)
    found, missing, found_at = [], [], {}
    origins: dict[str, str] = {}
    at_root = params.paths_at_root(procedure, subject.params)
    for item in subject.inputs:
        how = run.staged.get(item.name, Staged())
        param = how.param if how.param in subject.params else None
        skip = inputs.is_private if param else left_out(InputSpec(item.name))
        is_named = any(files.overlap(item.name, name) for name in at_root if name != ".")
        if item.name == CHECKOUT:
            source = search.find_checkout(
                item, procedure, subject.checkout, left_out(InputSpec("."))
            )
        elif (item.type, item.sha256) == ("folder", inputs.NO_FILES) and not param:
            source = inputs.EmptyFolder(item.name)
        elif (procedure.workdir == "in-place" or is_named) and not param:  # It is read in place.
            place = procedure.root / ("." if item.type == "files" else item.name)
            source = _match(item, place, skip)
        else:
            source = search.find(item, skip)
        if source is None:
            missing.append(item)
            continue
        is_copied = not how.link and (param or procedure.workdir != "in-place")
        if how.executable and not (is_copied or source.is_program):
            raise Problem(f"input {item.name!r} was executable. Run chmod +x on {source.top.path}.")
        source.param, source.link, source.is_program = param, how.link, how.executable
        found.append(source)
        if source.found:
            found_at[item.name] = source.place
        if param:
            origins[item.name] = bounded(source.top.path.name, 200)
    values = {**subject.params, "root": str(procedure.root)}
    history = search.find_commit(subject.git.commit, procedure) if subject.git else None
    plan = Plan(procedure, values, found, origins, outputs, subject, subject.stdin, history=history)
    return Rebuilt(plan, missing, found_at)
