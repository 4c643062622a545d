"""`export --bundle`: all that a reviewer needs to check a row, in one file."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.outputs import manifest
from ledgerd.outputs.parts import TREES
from ledgerd.project import placeholders
from ledgerd.records.model import Output
from ledgerd.repo import bundle
from ledgerd.repo.queries.claims import RowStatus
from ledgerd.rules import ancestry
from ledgerd.runner.plan.inputs import Source
from ledgerd.runner.plan.plan import Plan
from ledgerd.store import bundle_file
from ledgerd.store.blob import Blob
from ledgerd.store.kept import NotKept
from ledgerd.system import scratch
from ledgerd.workflows import recorded_inputs
from ledgerd.workflows.inspecting.ancestors import Ancestor, ancestors, files_at_root
from ledgerd.workflows.session import Session

ASKED = "it was named with --leave-out"


class Part(NamedTuple):
    procedure: str
    kind: str
    name: str
    sha256: str | None = None
    size: int = 0
    why: str | None = None
    """Why it is left out."""


class Packed(Struct):
    row: RowStatus
    root: str
    commits: int
    steps: list[Ancestor]
    parts: list[Part] = []

    @property
    def tip(self) -> str:
        return self.row.dossier.state.commit


def pack(
    session: Session,
    row: RowStatus,
    file: Path | None,
    places: Sequence[Path],
    leave_out: Sequence[str],
    page: Callable[[Packed], str],
) -> Packed:
    """With no file, it only says what that would hold."""
    state = row.dossier.state
    line = ancestry.commits_since(state.objects, None, state.commit) or []
    done = Packed(row, line[0], len(line), ancestors(row))
    with ExitStack() as stack:
        packer = _Packer(session, leave_out, done.parts)
        for step in done.steps:
            try:
                found = stack.enter_context(recorded_inputs.located(session, step.run, places))
            except Problem as error:
                done.parts.append(Part(step.run.procedure, "step", "its command", why=str(error)))
            else:
                packer.add_inputs(step, found)
            packer.add_outputs(step)
        for pattern in (one for one in leave_out if one not in packer.used):
            raise Problem(f"--leave-out {pattern!r} names nothing in it. Try --dry-run without it.")
        blobs = packer.finish()
        if file:
            with scratch.folder() as folder, session.progress.working(f"writing {file}"):
                bundle.write(session.git, done.tip, ledger := folder / bundle_file.LEDGER)
                index = bundle_file.Index(bundle_file.FORMAT, row.id, done.root, done.tip, [*blobs])
                bundle_file.write(file, index, page(done), ledger, blobs)
    return done


class _Packer:
    def __init__(self, session: Session, leave_out: Sequence[str], parts: list[Part]) -> None:
        self._kept, self._leave_out, self._parts = session.kept, leave_out, parts
        self._all: dict[str, Blob] = {}
        self._withheld: set[str] = set()
        self.used: set[str] = set()
        self._digests: dict[int, set[str]] = {}

    def finish(self) -> dict[str, Blob]:
        """What is left out under one name must not get in under another."""
        blobs: dict[str, Blob] = {}
        for place, digests in self._digests.items():
            part = self._parts[place]
            if part.why or not self._withheld.isdisjoint(digests):
                why = part.why or "it has bytes that were named with --leave-out"
                self._parts[place] = part._replace(why=why)
            else:
                blobs |= {digest: self._all[digest] for digest in sorted(digests)}
        return blobs

    def add_inputs(self, step: Ancestor, found: recorded_inputs.Located) -> None:
        plan, name = found.rebuilt.plan, step.run.procedure
        for source in plan.sources:
            item, origin = source.record(), step.run.sources.get(source.name, "")
            part = Part(name, "input", item.name, item.sha256, item.size)
            self._add(part, _blobs_of(source), [origin, source.param or ""])
        for item in found.rebuilt.missing:
            why = "an earlier step makes it" if item.name in step.made else "it was not found here"
            self._parts.append(Part(name, "input", item.name, item.sha256, item.size, why=why))
        self._add_files_at_root(step, plan)

    def _add_files_at_root(self, step: Ancestor, plan: Plan) -> None:
        name, wanted = step.run.procedure, files_at_root(step)
        for path, digest in wanted.items():
            blob = Blob.of(there) if (there := plan.procedure.root / path).is_file() else None
            if blob and blob.sha256 == digest:
                self._add(Part(name, "file", path, digest, blob.size), {digest: blob})
            else:
                self._parts.append(Part(name, "file", path, digest, why="it was not found here"))
        runs = step.row.dossier.runs.values() if step.row else ()
        read = [path for run in runs if run.trace for path in run.trace.undeclared]
        read += [*plan.procedure.reads, *placeholders.paths_at_root(plan.procedure, plan.values)]
        packed = {*wanted, *(n for source in plan.sources for n in source.found), "."}
        for path in dict.fromkeys(os.path.normpath(p).removeprefix("{root}/") for p in read):
            if path not in packed and not any(one.startswith(f"{path}/") for one in packed):
                self._parts.append(Part(name, "file", path, why="it is used, and is not an input"))

    def add_outputs(self, step: Ancestor) -> None:
        for name, output in step.run.outputs.items():
            if output.has_bytes:
                part = Part(step.run.procedure, "output", name, output.raw, output.size)
                try:
                    self._add(part, self._kept_blobs(output), [output.path])
                except NotKept:
                    self._parts.append(part._replace(why="its bytes are not kept on this host"))

    def _kept_blobs(self, output: Output) -> dict[str, Blob]:
        digests = [output.raw, *output.sidecars.values()]
        if output.type in TREES:
            members = manifest.parse(self._kept.fetch(output.raw).read())
            digests += [member.sha256 for member in members if member.kind != "dir"]
        blobs = {digest: self._kept.fetch(digest) for digest in digests}
        with suppress(NotKept):
            if output.decoded:
                printed = json.loads((index := self._kept.fetch(output.decoded)).read()).values()
                blobs |= {
                    one["json"]: self._kept.fetch(one["json"]) for one in printed if "json" in one
                }
                blobs[output.decoded] = index
        return blobs

    def _add(self, part: Part, blobs: dict[str, Blob], other_names: Iterable[str] = ()) -> None:
        names = [part.name, *filter(None, other_names)]
        asked = {one for one in self._leave_out if any(fnmatchcase(name, one) for name in names)}
        self.used |= asked
        self._all |= blobs
        self._withheld |= {key for key, blob in blobs.items() if asked and blob.size}
        self._parts.append(part._replace(why=ASKED if asked else None))
        self._digests[len(self._parts) - 1] = {*blobs}


def _blobs_of(source: Source) -> dict[str, Blob]:
    regular = ((name, found) for name, found in source.found.items() if not found.is_folder)
    blobs = {source.members[name].sha256: Blob.of(found.path) for name, found in regular}
    if source.shape != "file":
        listing = manifest.dump(member for member in source.members.values() if member.path)
        blobs[source.record().sha256] = Blob.of(listing)
    return blobs
