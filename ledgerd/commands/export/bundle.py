"""`export --bundle`: all that a reviewer needs to check a row, in one file."""

import json
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledgerd.actions import recorded_inputs
from ledgerd.actions.session import Session
from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.formats import parts, secret_search
from ledgerd.formats.parts import TREES
from ledgerd.project import params, source_repo
from ledgerd.queries import kept_bytes
from ledgerd.queries.ancestors import Ancestor, ancestors, files_at_root
from ledgerd.queries.claims import RowStatus
from ledgerd.records.model import Output, Run
from ledgerd.repo import remote
from ledgerd.rules.state import commits_since
from ledgerd.runner.inputs import Source
from ledgerd.runner.plan import Plan
from ledgerd.store import bundle_file
from ledgerd.store.blob import Blob
from ledgerd.store.kept import NotKept
from ledgerd.system import disk, files

ASKED = "it was named with --leave-out"
IGNORED = "Git ignores it, and --include does not name it"
SECRET = "it holds a value that pass_env gave a run"
CARRIER = "it holds a file that is left out, and --include does not name it"
_SEARCHED_SIZES, _MOST_SEARCHED = range(8, 1 << 16), 100


class Choice(NamedTuple):
    """Names or globs, as the user typed them."""

    leave_out: Sequence[str] = ()
    include: Sequence[str] = ()


IsIgnored = Callable[[str, Path], bool]
"""Takes the name that a run knows a file by, and where the file is."""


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
    choice: Choice,
    page: Callable[[Packed], str],
) -> Packed:
    """With no file, it only says what that would hold."""
    state = row.dossier.state
    line = commits_since(state.objects, None, state.commit) or []
    done = Packed(row, line[0], len(line), ancestors(row))
    with ExitStack() as stack:
        packer = _Packer(session, choice, done)
        for step in done.steps:
            try:
                found = stack.enter_context(recorded_inputs.located(session, step.run, places))
            except Problem as error:
                done.parts.append(Part(step.run.procedure, "step", "its command", why=str(error)))
            else:
                packer.add_inputs(step, found)
            packer.add_outputs(step)
        for option, patterns in zip(("--leave-out", "--include"), choice, strict=True):
            if idle := [one for one in patterns if one not in packer.used]:
                raise Problem(
                    f"{option} {idle[0]!r} names nothing in it. Try --dry-run without it."
                )
        blobs = packer.finish()
        if file:
            with disk.scratch_folder() as folder, session.progress.working(f"writing {file}"):
                remote.write_bundle(session.git, done.tip, ledger := folder / bundle_file.LEDGER)
                index = bundle_file.BundleIndex(
                    bundle_file.FORMAT, row.id, done.root, done.tip, [*blobs]
                )
                bundle_file.write(file, index, page(done), ledger, blobs)
    return done


class _Packer:
    def __init__(self, session: Session, choice: Choice, done: Packed) -> None:
        self._kept, self._choice, self._parts = session.kept, choice, done.parts
        self._private = kept_bytes.PrivateBytes()
        for step in done.steps:
            dossier = done.row.dossier.state.dossier(step.run.subject)
            self._private |= kept_bytes.private_in(dossier, self._kept)
        passed = {name for step in done.steps for name in step.run.definition.pass_env}
        self._secrets = secret_search.spellings(
            one.value for one in secrets.of_variables(filter(secrets.is_secret_name, passed))
        )
        self._all: dict[str, Blob] = {}
        self._withheld: dict[str, str] = {}
        """Each digest, and why."""
        self._public: set[str] = set()
        """Of the inputs that Git does not ignore."""
        self.used: set[str] = set()
        self._files: dict[int, dict[str, str]] = {}
        """For each part, the digest of each of its files."""

    def finish(self) -> dict[str, Blob]:
        """What is left out under one name must not get in under another."""
        withheld = {
            k: why
            for k, why in self._withheld.items()
            if not (why == IGNORED and k in self._public)
        }
        for digest, blob in self._all.items():
            is_secret = digest in self._private.digests or self._private.is_in(blob)
            if is_secret or secret_search.holds(blob, self._secrets):
                withheld[digest] = SECRET
        withheld |= self._carriers(withheld)
        blobs: dict[str, Blob] = {}
        for place, named in self._files.items():
            part = self._parts[place]
            lacking = {name: digest for name, digest in named.items() if digest in withheld}
            if part.why:
                continue
            if lacking and (part.kind == "output" or lacking.keys() >= named.keys() - {""}):
                self._parts[place] = part._replace(why=withheld[next(iter(lacking.values()))])
                continue
            blobs |= {key: self._all[key] for key in sorted(named.values()) if key not in withheld}
            self._parts += [
                Part(part.procedure, "file", name, key, self._all[key].size, withheld[key])
                for name, key in lacking.items()
            ]
        return blobs

    def _carriers(self, withheld: dict[str, str]) -> dict[str, str]:
        """The outputs that have a small withheld file inside, as an archive of the inputs does."""
        small = [key for key in withheld if self._all[key].size in _SEARCHED_SIZES]
        wanted = {self._all[key].read() for key in small[:_MOST_SEARCHED]}
        outputs = (named for at, named in self._files.items() if self._parts[at].kind == "output")
        keys = {key for named in outputs for key in named.values()} - withheld.keys() - self._public
        return {key: CARRIER for key in keys if secret_search.holds(self._all[key], wanted)}

    def add_inputs(self, step: Ancestor, found: recorded_inputs.Located) -> None:
        plan, name = found.rebuilt.plan, step.run.procedure
        is_ignored = _ignored_by(step.run, plan.procedure.root)
        for source in plan.sources:
            item, origin = source.record(), step.run.sources.get(source.name, "")
            part = Part(name, "input", item.name, item.sha256, item.size)
            is_own = source.name not in step.made
            ignored = {k for k, one in source.found.items() if is_own and is_ignored(k, one.path)}
            self._add(part, _blobs_of(source), [origin, source.param or ""], ignored)
        for item in found.rebuilt.missing:
            why = "an earlier step makes it" if item.name in step.made else "it was not found here"
            self._parts.append(Part(name, "input", item.name, item.sha256, item.size, why=why))
        self._add_files_at_root(step, plan, is_ignored)

    def _add_files_at_root(self, step: Ancestor, plan: Plan, is_ignored: IsIgnored) -> None:
        name, wanted = step.run.procedure, files_at_root(step)
        for path, digest in wanted.items():
            blob = Blob.of(there) if (there := plan.procedure.root / path).is_file() else None
            if blob and blob.sha256 == digest:
                ignored = {path} if is_ignored(path, there) else set()
                self._add(Part(name, "file", path, digest, blob.size), {path: blob}, [], ignored)
            else:
                self._parts.append(Part(name, "file", path, digest, why="it was not found here"))
        runs = step.row.dossier.runs.values() if step.row else ()
        read = [path for run in runs if run.trace for path in run.trace.undeclared]
        read += [*plan.procedure.reads, *params.paths_at_root(plan.procedure, plan.values)]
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
            members = parts.parse_manifest(self._kept.fetch(output.raw).read())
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

    def _add(
        self,
        part: Part,
        blobs: dict[str, Blob],
        other_names: Iterable[str],
        ignored: Collection[str] = (),
    ) -> None:
        """`blobs` are by their names, of which some may be `ignored` by Git."""
        names = [part.name, *filter(None, other_names)]
        is_asked = self._is_named(self._choice.leave_out, names)
        for name, blob in blobs.items():
            self._all[digest := blob.sha256] = blob
            if is_asked or self._is_named(self._choice.leave_out, [name]):
                self._withheld |= {digest: ASKED} if blob.size else {}
            elif self._is_named(self._choice.include, [*names, *files.above(name)]):
                self._public.add(digest)
            elif name in ignored and blob.size:
                self._withheld.setdefault(digest, IGNORED)
            elif part.kind != "output" and name not in ignored:
                self._public.add(digest)
        self._parts.append(part._replace(why=ASKED if is_asked else None))
        self._files[len(self._parts) - 1] = {name: blob.sha256 for name, blob in blobs.items()}

    def _is_named(self, patterns: Sequence[str], names: list[str]) -> bool:
        plain = {one: posixpath.normpath(one) for one in patterns}
        found = {one for one in patterns if any(fnmatchcase(name, plain[one]) for name in names)}
        self.used |= found
        return bool(found)


def _blobs_of(source: Source) -> dict[str, Blob]:
    regular = ((name, found) for name, found in source.found.items() if not found.is_folder)
    blobs = {name: Blob.of(found.path) for name, found in regular}
    if source.shape != "file":
        listing = parts.dump_manifest(member for member in source.members.values() if member.path)
        blobs[""] = Blob.of(listing)
    return blobs


def _ignored_by(run: Run, root: Path) -> IsIgnored:
    """By what Git says here, or said when the run was made."""
    then, ignored_in = set(run.source.ignored if run.source else ()), cache(source_repo.ignored_in)

    @cache
    def tops_of(folder: Path) -> list[Path]:
        """The root, and each submodule on the way, which has rules of its own."""
        inner = (one for one in (folder, *folder.parents) if root in one.parents)
        return [root, *(one for one in inner if (one / ".git").exists())]

    def is_ignored(name: str, path: Path) -> bool:
        for place in (path, path.resolve()):
            for top in tops_of(place.parent):
                if not ignored_in(top).isdisjoint(files.above(os.path.relpath(place, top))):
                    return True
        return not then.isdisjoint(files.above(name))

    return is_ignored
