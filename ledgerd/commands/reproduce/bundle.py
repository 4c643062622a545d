"""A bundle, verified and unpacked, with each step of its lineage ready to run again."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.actions.replay import Replay, Replayed, carry_out, replay_of
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.progress import Progress
from ledgerd.base.text import short
from ledgerd.formats import parts
from ledgerd.host import home
from ledgerd.ledger import LocalLedger
from ledgerd.project import config, params
from ledgerd.queries import lookup
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.lineage import Ancestor, ancestors, files_at_root
from ledgerd.records.model import Input, Row
from ledgerd.repo import audit, remote
from ledgerd.repo.git import Damaged
from ledgerd.rules import history
from ledgerd.runner import recorded
from ledgerd.runner.recorded import InputFinder
from ledgerd.store import bundle_file
from ledgerd.store.kept import Kept, NotKept, write_listing
from ledgerd.system import disk, files
from ledgerd.system.files import BadFile

_BLOCK = 512
_ANOTHER_COPY = "trust nothing in it, and ask its sender for another"


class Bundle(Struct):
    file: Path
    row: RowStatus
    line: list[str]
    """The commits of its ledger, oldest first."""
    kept: Kept
    folder: Path
    given: set[str]
    """The hashes of the bytes that came in it."""
    places: Sequence[Path]
    timeout: float | None
    steps: list[tuple[Ancestor, Replayed]] = []
    not_run: list[str] = []
    """Why some earlier steps cannot be run."""

    @property
    def missing(self) -> list[Input]:
        """The inputs that are not here, but for those that an earlier step will make."""
        run = {step.run.subject for step, _ in self.steps}
        return [
            item
            for step, done in self.steps
            for item in done.replay.rebuilt.missing
            if self.has_run or step.made.get(item.name, [""])[0] not in run
        ]

    @property
    def has_run(self) -> bool:
        return any(done.runs for _, done in self.steps)

    @property
    def obstacles(self) -> list[str]:
        return [text for _, done in self.steps for text in done.replay.obstacles]

    def carry_out(self, ledger: LocalLedger, number: int) -> None:
        """Run each step, recording nothing, until one does not give what its record says."""
        for place, (step, done) in enumerate(self.steps):
            if done.replay.rebuilt.missing:  # An earlier step may have made it by now.
                done = Replayed(_prepared(self, step))
            if not done.replay.rebuilt.missing:
                done = carry_out(ledger, done.replay, number, self.kept)
            self.steps[place] = step, done
            if not (done.agrees and done.runs[-1].run.outcome):
                return


@contextmanager
def unpacked(
    progress: Progress, file: Path, places: Sequence[Path], timeout: float | None, root: str | None
) -> Iterator[Bundle]:
    """Verify a bundle. Raises Refusal if its ledger breaks a rule, and Problem if damaged."""
    with disk.scratch_folder() as folder:
        folder.chmod(0o711)
        with progress.working(f"verifying {file}"):
            index = bundle_file.unpack(file, folder / "history", folder / "kept")
            row, line = _verified(progress, file, index, folder)
        if root:
            history.check_root(line[0], lookup.commit_prefix("--root", root), _ANOTHER_COPY)
        kept, every = Kept(folder / "kept"), ancestors(row)
        done = Bundle(file, row, line, kept, folder, {*index.files}, places, timeout)
        for step in every:
            try:
                done.steps.append((step, Replayed(_prepared(done, step))))
            except _NotRunnable as error:
                if step is every[-1]:
                    raise
                done.not_run.append(f"{step.run.procedure} is not run again, since {error}")
        yield done


class _NotRunnable(Problem):
    pass


def _verified(
    progress: Progress, file: Path, index: bundle_file.BundleIndex, folder: Path
) -> tuple[RowStatus, list[str]]:
    try:
        git = remote.read_bundle(folder / "history", folder / "ledger")
        line = audit.line_of(git, git.resolve(index.tip))
        if line[-1:] != [index.tip]:
            raise Problem("its ledger has not got the tip that it names")
        state = audit.replay_line(git.objects, None, line, progress.track, lambda _: _ANOTHER_COPY)
        key, row = lookup.find(state, index.row, [Row])
    except Problem as error:
        cause = error.cause if isinstance(error, Damaged) else error
        raise Problem(f"{file} is damaged: {cause}. Ask its sender for another copy.") from error
    history.check_root(line[0], index.root, _ANOTHER_COPY)
    status = row_status(state.dossier(row.subject), key)
    if not status.standing.holds:
        message = f"by the bundle's own ledger, row {short(key)} is {status.standing}"
        raise Refusal(Rule.DISSENT if status.against else Rule.EVIDENCE, message, _ANOTHER_COPY)
    return status, line


def _prepared(done: Bundle, step: Ancestor) -> Replay:
    """Each step gets a project folder of its own, with its inputs in it."""
    root, run = Path(tempfile.mkdtemp(prefix="project-", dir=done.folder)), step.run
    root.chmod(0o755)
    try:
        procedure = recorded.procedure_of(run, root / config.FILE_NAME)
    except Problem as error:
        raise _NotRunnable(str(error)) from error
    procedure = structs.replace(procedure, timeout=done.timeout)
    for item in run.definition.inputs:
        with suppress(NotKept):
            _place(done, root, list(_members(done, step, item)))
    for name, digest in files_at_root(step).items():
        with suppress(NotKept):
            _place(done, root, [parts.Member(name, "exec", digest)])
    for path in root.rglob("*"):
        os.utime(path, (files.STEADY_TIME, files.STEADY_TIME))
    # Such as a virtual environment, which the reviewer makes in the current folder.
    lent = []
    for name in params.paths_at_root(procedure, run.definition.params):
        top = name.partition("/")[0]
        if top not in ("", ".", "..") and os.path.exists(top) and not (root / top).exists():
            (root / top).symlink_to(Path(top).absolute())
            lent.append(Path(top).absolute())
    search = InputFinder([root, *(place.resolve() for place in done.places)], lambda _: None)
    rebuilt = recorded.rebuild(procedure, run, search, [])
    plan = structs.replace(rebuilt.plan, lent=lent, secrets=[home.state_folder()])
    named = lookup.NamedRun(step.id, run, step.row.record if step.row else run)
    replay = replay_of(named, structs.replace(rebuilt, plan=plan))
    if not (step.row and step.row.standing.holds):
        replay.remarks.append(f"its row is {step.row.standing}" if step.row else "it has no row")
    obstacles = [text.replace(f"{root}/", "./") for text in replay.obstacles]
    return structs.replace(replay, obstacles=obstacles)


def _members(done: Bundle, step: Ancestor, item: Input) -> Iterator[parts.Member]:
    if item.type == "file":
        is_program = item.name in step.run.staged and step.run.staged[item.name].executable
        yield parts.Member(item.name, "exec" if is_program else "file", item.sha256)
        return
    top = "." if item.type == "files" else item.name
    try:
        members = parts.parse_manifest(done.kept.fetch(item.sha256).read())
    except ValueError:
        raise Problem(f"{done.file} is damaged: input {item.name!r} has no listing") from None
    yield parts.Member(top, "dir")
    yield from (member._replace(path=f"{top}/{member.path}") for member in members)


def _place(done: Bundle, root: Path, members: list[parts.Member]) -> None:
    """Write inputs under `root`. Raises Problem if they would leave it, or fill the disk."""
    blobs = {key: done.kept.fetch(key) for key in {m.sha256 for m in members if m.kind != "dir"}}
    # A listing may name one file a million times. What a step made here is this host's own.
    sizes = (
        blobs[m.sha256].size if m.sha256 in done.given else 0 for m in members if m.kind != "dir"
    )
    bundle_file.require_room(done.file, sum(sizes) + _BLOCK * len(members), root)
    try:
        write_listing(done.kept, members, root, as_inputs=True)
    except (BadFile, ValueError, FileExistsError, NotADirectoryError, RecursionError) as error:
        raise Problem(f"{done.file} is refused: among its inputs, {error}") from error
