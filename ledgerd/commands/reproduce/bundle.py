"""A bundle, verified and unpacked, with each step of its lineage ready to run again."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ledgerd.actions.replay import Replay, carry_out, replay_of
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.progress import Progress
from ledgerd.base.text import short
from ledgerd.formats import parts
from ledgerd.host import home
from ledgerd.ledger import LocalLedger
from ledgerd.project import config, params
from ledgerd.project.procedure import Procedure
from ledgerd.queries import lookup
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.lineage import Ancestor, ancestors, files_at_root
from ledgerd.records.model import CHECKOUT, Input, Row, Run
from ledgerd.render.installing import Software, is_essential, lacking, software_of, traced_run
from ledgerd.repo import audit, remote
from ledgerd.repo.git import Damaged
from ledgerd.rules import history
from ledgerd.runner import recorded, toolchain
from ledgerd.runner.checkout import top_above
from ledgerd.runner.recorded import InputFinder
from ledgerd.store import bundle_file
from ledgerd.store.kept import Kept, NotKept, write_listing
from ledgerd.system import disk, files
from ledgerd.system.files import BadFile

_BLOCK = 512
_ANOTHER_COPY = "trust nothing in it, and ask its sender for another"


class Bundle(Struct):
    file: Path
    rows: list[RowStatus]
    line: list[str]
    """The commits of its ledger, oldest first."""
    kept: Kept
    folder: Path
    given: set[str]
    """The hashes of the bytes that came in it."""
    places: Sequence[Path]
    timeout: float | None
    steps: list[tuple[Ancestor, Replay]] = []
    not_run: list[str] = []
    """Why some earlier steps cannot be run."""
    lacking: dict[str, None] = {}
    """The packages and programs that its runs used, and that are not on this host."""

    @property
    def software(self) -> Software:
        return software_of(step for step, _ in self.steps)

    @property
    def missing(self) -> list[Input]:
        """The inputs that are not here, but for those that an earlier step will make."""
        run = {step.run.subject for step, _ in self.steps}
        every = (
            item
            for step, replay in self.steps
            for item in replay.rebuilt.missing
            if self.has_run or step.made.get(item.name, [""])[0] not in run
        )
        return list(dict.fromkeys(every))

    @property
    def has_run(self) -> bool:
        return any(replay.runs for _, replay in self.steps)

    @property
    def obstacles(self) -> list[str]:
        software = self.software
        absent = [f"{name} is not here" for name in self.lacking if is_essential(name, software)]
        return [*dict.fromkeys(text for _, one in self.steps for text in one.obstacles), *absent]

    def carry_out(self, ledger: LocalLedger, number: int) -> None:
        """Run each step, recording nothing, until one does not give what its record says."""
        for place, (step, replay) in enumerate(self.steps):
            if replay.rebuilt.missing:  # An earlier step may have made it by now.
                replay = self.prepare(step, self.procedure_of(step.run))
            if not replay.rebuilt.missing:
                replay = carry_out(ledger, replay, number, self.kept)
            self.steps[place] = step, replay
            if not (replay.agrees and replay.runs[-1].run.outcome):
                return

    def procedure_of(self, run: Run) -> Procedure:
        """Return a step's procedure, with a new folder for its project. Raise Problem."""
        top = Path(tempfile.mkdtemp(prefix="project-", dir=self.folder))
        top.chmod(0o755)
        procedure = recorded.procedure_of(run, top / config.FILE_NAME)
        (top / run.definition.checkout).mkdir(parents=True, exist_ok=True)
        return structs.replace(procedure, root=procedure.root / run.definition.checkout)

    def prepare(self, step: Ancestor, procedure: Procedure) -> Replay:
        """Put what the bundle has of a step's inputs in the procedure's root, and plan it."""
        root, run = procedure.root, step.run
        manifest = None
        for item in run.definition.inputs:
            with suppress(NotKept):
                members = list(self._members(run, item))
                if item.name == CHECKOUT:
                    self.place(top_above(root, run.definition.checkout), members, has_links=True)
                    manifest = self.kept.fetch(item.sha256).read()
                else:
                    self.place(root, members)
        for name, digest in files_at_root(step).items():
            with suppress(NotKept):
                self.place(root, [parts.Member(name, "exec", digest)])
        for path in root.rglob("*"):
            disk.set_time(path, files.STEADY_TIME)
        # Such as a virtual environment, which the reviewer makes in the current folder.
        lent = []
        for name in (*params.paths_at_root(procedure, run.definition.params), *procedure.reads):
            top = name.partition("/")[0]
            if top not in ("", ".", "..") and os.path.exists(top) and not (root / top).exists():
                (root / top).symlink_to(Path(top).absolute())
                lent.append(Path(top).absolute())
        places = [root, *(place.resolve() for place in self.places)]
        search = InputFinder(places, lambda _: None, manifest)
        procedure = structs.replace(procedure, timeout=self.timeout)
        rebuilt = recorded.rebuild(procedure, run, search, [])
        plan = structs.replace(rebuilt.plan, lent=lent, secrets=[home.state_folder()])
        replay = replay_of(run, structs.replace(rebuilt, plan=plan), [], self.kept)
        traced = traced_run(step)
        self.lacking |= dict.fromkeys(lacking(traced, toolchain.today(plan, [traced], self.kept)))
        if not (step.row and step.row.standing.holds):
            remark = f"its row is {step.row.standing}" if step.row else "it has no row"
            replay = replay.with_remarks([remark])
        obstacles = [text.replace(f"{root}/", "./") for text in replay.obstacles]
        return structs.replace(replay, obstacles=obstacles)

    def _members(self, run: Run, item: Input) -> Iterator[parts.Member]:
        if item.type == "file":
            is_program = item.name in run.staged and run.staged[item.name].executable
            yield parts.Member(item.name, "exec" if is_program else "file", item.sha256)
            return
        top = "." if item.type == "files" else item.name
        try:
            members = parts.parse_manifest(self.kept.fetch(item.sha256).read())
        except ValueError:
            raise Problem(f"{self.file} is damaged: input {item.name!r} has no listing") from None
        yield parts.Member(top, "dir")
        yield from (member._replace(path=f"{top}/{member.path}") for member in members)

    def place(self, root: Path, members: list[parts.Member], has_links: bool = False) -> None:
        """Write inputs under `root`. Raise Problem if they would leave it, or fill the disk."""
        copies = Counter(member.sha256 for member in members if member.kind != "dir")
        sizes = {digest: self.kept.fetch(digest).size * times for digest, times in copies.items()}
        # A listing may name one file a million times. What a step made here is this host's own.
        size = sum(sizes[digest] for digest in sizes.keys() & self.given)
        bundle_file.require_room(self.file, size + _BLOCK * len(members), root)
        try:
            for name in (one.path for one in members if ".git" in one.path.lower().split("/")):
                raise BadFile(f"{name!r} is in a repository, whose settings Git would obey")
            links = [one for one in members if has_links and one.kind == "link"]
            others = [one for one in members if not (has_links and one.kind == "link")]
            write_listing(self.kept, others, root, as_inputs=True)
            write_listing(self.kept, links, root)
        except (BadFile, ValueError, FileExistsError, NotADirectoryError, RecursionError) as error:
            raise Problem(f"{self.file} is refused: among its inputs, {error}") from error


def unpack(progress: Progress, file: Path, folder: Path, root: str | None, **search: Any) -> Bundle:
    """Verify a bundle. Raise Refusal if its ledger breaks a rule, and Problem if it is damaged."""
    with progress.working(f"verifying {file}"):
        index = bundle_file.unpack(file, folder / "history", folder / "kept")
        rows, line = _verified(progress, file, index, folder)
    if root:
        history.check_root(line[0], lookup.commit_prefix("--root", root), _ANOTHER_COPY)
    bundle = Bundle(file, rows, line, Kept(folder / "kept"), folder, {*index.files}, **search)
    claimed = {row.id for row in rows}
    for step in ancestors(rows):
        try:
            procedure = bundle.procedure_of(step.run)
        except Problem as error:
            if step.row and step.row.id in claimed:
                raise
            bundle.not_run.append(f"{step.run.procedure} is not run again, since {error}")
        else:
            bundle.steps.append((step, bundle.prepare(step, procedure)))
    return bundle


def _verified(
    progress: Progress, file: Path, index: bundle_file.BundleIndex, folder: Path
) -> tuple[list[RowStatus], list[str]]:
    try:
        git = remote.read_bundle(folder / "history", folder / "ledger")
        line = audit.line_of(git, git.resolve(index.tip))
        if line[-1:] != [index.tip]:
            raise Problem("its ledger has not got the tip that it names")
        state = audit.replay_line(git.objects, None, line, progress.track, lambda _: _ANOTHER_COPY)
        found = [lookup.find(state, key, [Row]) for key in dict.fromkeys([index.row, *index.rows])]
    except Problem as error:
        cause = error.cause if isinstance(error, Damaged) else error
        raise Problem(f"{file} is damaged: {cause}. Ask its sender for another copy.") from error
    history.check_root(line[0], index.root, _ANOTHER_COPY)
    rows = [row_status(state.dossier(row.subject), key) for key, row in found]
    for status in (one for one in rows if not one.standing.holds):
        message = f"by the bundle's own ledger, row {short(status.id)} is {status.standing}"
        raise Refusal(Rule.DISSENT if status.against else Rule.EVIDENCE, message, _ANOTHER_COPY)
    return rows, line
