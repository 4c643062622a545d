"""`export --bundle`: all that a reviewer needs to check some rows, in one file."""

import os
import posixpath
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ledgerd.actions import recorded_inputs
from ledgerd.base import secrets
from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed, short
from ledgerd.commands.export.contents import BundleContents, BundlePart, texts_of
from ledgerd.formats import parts, secret_search
from ledgerd.formats.masked_file import printed_index
from ledgerd.formats.parts import TREES
from ledgerd.ledger import LocalLedger
from ledgerd.project import params, source_repo
from ledgerd.queries import kept_bytes
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.lineage import Ancestor, ancestors, files_at_root
from ledgerd.records.model import Output, Run
from ledgerd.render import runs
from ledgerd.render.lines import Grid, Line, green, paragraph, yellow
from ledgerd.repo import remote
from ledgerd.rules.state import State, commits_since
from ledgerd.runner.inputs import Source
from ledgerd.runner.plan import Plan
from ledgerd.store import bundle_file
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import disk, files

ASKED = "it was named with --leave-out"
IGNORED = "Git ignores it, and --include does not name it"
SECRET = "it holds a value that pass_env gave a run"
CARRIER = "it holds a file that is left out, and --include does not name it"
NOT_FOUND = "it was not found here"
NOT_KEPT = "its bytes are not kept on this host"
HISTORY = "it reads the history, so a reviewer runs it in a clone"
UNDECLARED = "it is used, and is not an input"
_SEARCHED_SIZES, _MOST_SEARCHED = range(8, 1 << 16), 100


class BundleChoice(NamedTuple):
    """Names or globs, as the user typed them."""

    leave_out: Sequence[str] = ()
    include: Sequence[str] = ()


IsIgnored = Callable[[str, Path], bool]
"""Takes the name that a run knows a file by, and where the file is."""


def write_bundle(
    ledger: LocalLedger,
    rows: Sequence[RowStatus],
    file: Path | None,
    places: Sequence[Path],
    choice: BundleChoice,
) -> BundleContents:
    """Write the rows' bundle, or with no file only say what it would hold."""
    state, steps = rows[0].dossier.state, ancestors(rows)
    line = commits_since(state.objects, None, state.commit) or []
    with ExitStack() as stack:
        packer = _Packer(ledger.kept, choice, state, steps)
        for step in steps:
            try:
                found = stack.enter_context(recorded_inputs.located(ledger, step.run, places))
            except Problem as error:
                lost = BundlePart(step.run.procedure, "step", "its command", why=str(error))
                packer.parts.append(lost)
            else:
                packer.add_inputs(step, found)
            packer.add_outputs(step)
        blobs = packer.finish()
        done = BundleContents(
            bundle=file,
            row=rows[0].id,
            rows=[row.id for row in rows],
            root=line[0],
            tip=state.commit,
            commits=len(line),
            steps=[step.row.id if step.row else step.id for step in steps],
            holds=[part for part in dict.fromkeys(packer.parts) if not part.why],
            left_out=[part for part in dict.fromkeys(packer.parts) if part.why],
        )
        if file:
            index = bundle_file.BundleIndex(
                bundle_file.FORMAT, done.row, line[0], done.tip, [*blobs], done.rows
            )
            with disk.scratch_folder() as folder, ledger.progress.working(f"writing {file}"):
                history = folder / bundle_file.LEDGER
                remote.write_bundle(ledger.git, done.tip, history)
                bundle_file.write(file, index, texts_of(done, rows, steps), history, blobs)
    done.lines = list(_lines(done, state, steps))
    return done


def _lines(done: BundleContents, state: State, steps: list[Ancestor]) -> Iterator[Line]:
    holds, left_out, file = done.holds, done.left_out, done.bundle
    every = sorted({one.first_run.procedure for one in state.dossiers()})
    yield f"It holds the whole ledger: {count(done.commits, 'commit')}, up to {done.tip}."
    yield f"That shows the commands, values, hosts and signers of: {listed(every, 12)}."
    if holds:
        table = [[p.procedure, p.kind, p.name, f"{p.size:,}"] for p in holds if p.size]
        yield from paragraph(Grid(table, ["procedure", "kind", "name", "bytes"], indent=2))
    if left_out:
        table = [[p.procedure, p.kind, p.name, p.why or ""] for p in left_out]
        yield from paragraph(yellow("It leaves out:"), Grid(table, indent=2))
    ignored = [part.name for part in left_out if part.why == IGNORED and part.kind != "output"]
    if ignored:
        yield yellow(
            f"A reviewer cannot rerun it without {listed(ignored, 3)}. Pack what is public with "
            "--include NAME. Take what is not needed out of the inputs, and certify again."
        )
    for step in steps:
        if not (step.row and step.row.standing.holds):
            yield yellow(f"warning: {runs.claim_of(step.run)}, an earlier step, is not certified")
    if file:
        yield from paragraph(green(f"wrote {file}, of {file.stat().st_size:,} bytes"))
        line = shlex.join(["ledgerd", "reproduce", file.name, "--root", short(done.root)])
        yield f"A reviewer runs `{line}`."
    else:
        yield from paragraph("Nothing was written.")


class _Packer:
    """Gathers the steps' files, and decides which of them stay out."""

    def __init__(
        self, kept: Kept, choice: BundleChoice, state: State, steps: list[Ancestor]
    ) -> None:
        self._kept, self._choice = kept, choice
        self.parts: list[BundlePart] = []
        self._private = kept_bytes.PrivateBytes()
        for step in steps:
            self._private |= kept_bytes.private_in(state.dossier(step.run.subject), kept)
        passed = {name for step in steps for name in step.run.definition.pass_env}
        self._secrets = secret_search.spellings(
            one.value for one in secrets.of_variables(filter(secrets.is_secret_name, passed))
        )
        self._all: dict[str, Blob] = {}
        self._withheld: dict[str, str] = {}
        """Each digest, and why."""
        self._public: set[str] = set()
        """Of the inputs that Git does not ignore."""
        self._used: set[str] = set()
        self._files: dict[int, dict[str, str]] = {}
        """For each part, the digest of each of its files."""

    def finish(self) -> dict[str, Blob]:
        """Return the bytes to pack, and mark each part that is left out under any of its names."""
        for option, patterns in zip(("--leave-out", "--include"), self._choice, strict=True):
            idle = [one for one in patterns if one not in self._used]
            if idle:
                cause = f"{option} {idle[0]!r} names nothing in it"
                raise Problem(f"{cause}. Try --dry-run without it.")
        every = self._withheld.items()
        withheld = {key: why for key, why in every if why != IGNORED or key not in self._public}
        for digest, blob in self._all.items():
            is_secret = digest in self._private.digests or self._private.is_in(blob)
            if is_secret or secret_search.holds(blob, self._secrets):
                withheld[digest] = SECRET
        withheld |= self._carriers(withheld)
        blobs: dict[str, Blob] = {}
        for place, named in self._files.items():
            part = self.parts[place]
            lacking = {name: digest for name, digest in named.items() if digest in withheld}
            if part.why:
                continue
            if lacking and (part.kind == "output" or lacking.keys() >= named.keys() - {""}):
                why = withheld[next(iter(lacking.values()))]
                self.parts[place] = structs.replace(part, why=why)
                continue
            blobs |= {key: self._all[key] for key in sorted(named.values()) if key not in withheld}
            self.parts += [
                BundlePart(part.procedure, "file", name, key, self._all[key].size, withheld[key])
                for name, key in lacking.items()
            ]
        return blobs

    def _carriers(self, withheld: dict[str, str]) -> dict[str, str]:
        """Return the outputs with a small withheld file inside, as an archive of the inputs has."""
        small = [key for key in withheld if self._all[key].size in _SEARCHED_SIZES]
        wanted = {self._all[key].read() for key in small[:_MOST_SEARCHED]}
        outputs = (named for at, named in self._files.items() if self.parts[at].kind == "output")
        keys = {key for named in outputs for key in named.values()} - withheld.keys() - self._public
        return {key: CARRIER for key in keys if secret_search.holds(self._all[key], wanted)}

    def add_inputs(self, step: Ancestor, found: recorded_inputs.Located) -> None:
        plan, name = found.rebuilt.plan, step.run.procedure
        is_ignored = _ignored_by(step.run, plan.procedure.root)
        for source in plan.sources:
            item, origin = source.record(), step.run.sources.get(source.name, "")
            part = BundlePart(name, "input", item.name, item.sha256, item.size)
            is_own = source.name not in step.made and source is not plan.checkout
            ignored = {k for k, one in source.found.items() if is_own and is_ignored(k, one.path)}
            self._add(part, _blobs_of(source), [origin, source.param or ""], ignored)
        for item in found.rebuilt.missing:
            why = "an earlier step makes it" if item.name in step.made else NOT_FOUND
            self.parts.append(BundlePart(name, "input", item.name, item.sha256, item.size, why=why))
        self._add_files_at_root(step, plan, is_ignored)
        if plan.subject.git:
            self.parts.append(BundlePart(name, "file", ".git", why=HISTORY))

    def _add_files_at_root(self, step: Ancestor, plan: Plan, is_ignored: IsIgnored) -> None:
        name, wanted = step.run.procedure, files_at_root(step)
        for path, digest in wanted.items():
            there = plan.procedure.root / path
            blob = Blob.of(there) if there.is_file() else None
            if blob and blob.sha256 == digest:
                part = BundlePart(name, "file", path, digest, blob.size)
                self._add(part, {path: blob}, [], [path] if is_ignored(path, there) else [])
            else:
                self.parts.append(BundlePart(name, "file", path, digest, why=NOT_FOUND))
        runs = step.row.dossier.runs.values() if step.row else ()
        read = [path for run in runs if run.trace for path in run.trace.undeclared]
        read += [*plan.procedure.reads, *params.paths_at_root(plan.procedure, plan.values)]
        packed = {*wanted, *(n for source in plan.sources for n in source.found), "."}
        for path in dict.fromkeys(os.path.normpath(p).removeprefix("{root}/") for p in read):
            if path not in packed and not any(one.startswith(f"{path}/") for one in packed):
                self.parts.append(BundlePart(name, "file", path, why=UNDECLARED))

    def add_outputs(self, step: Ancestor) -> None:
        """Add what the step made, and any other outputs that its tolerance is held against."""
        own = step.run.outputs
        reference = (step.row.record if step.row else step.run).mask_set.reference
        others = [(k, out) for k, out in reference.items() if k not in own or out.raw != own[k].raw]
        for name, output in (*own.items(), *others):
            if output.has_bytes:
                part = BundlePart(step.run.procedure, "output", name, output.raw, output.size)
                try:
                    self._add(part, self._kept_blobs(output), [output.path])
                except NotKept:
                    self.parts.append(structs.replace(part, why=NOT_KEPT))

    def _kept_blobs(self, output: Output) -> dict[str, Blob]:
        digests = [output.raw, *output.sidecars.values()]
        if output.type in TREES:
            members = parts.parse_manifest(self._kept.fetch(output.raw).read())
            digests += [member.sha256 for member in members if member.kind != "dir"]
        blobs = {digest: self._kept.fetch(digest) for digest in digests}
        with suppress(NotKept):
            if output.decoded:
                printed = printed_index(output, self._kept.fetch).values()
                digests = [output.decoded, *(one["json"] for one in printed if "json" in one)]
                blobs |= {digest: self._kept.fetch(digest) for digest in digests}
        return blobs

    def _add(
        self,
        part: BundlePart,
        blobs: dict[str, Blob],
        other_names: Iterable[str],
        ignored: Collection[str] = (),
    ) -> None:
        """Add a part with its files, by name. Some of those may be `ignored` by Git."""
        names = [part.name, *filter(None, other_names)]
        is_asked = self._is_named(self._choice.leave_out, names)
        for name, blob in blobs.items():
            digest = blob.sha256
            self._all[digest] = blob
            if is_asked or self._is_named(self._choice.leave_out, [name]):
                self._withheld |= {digest: ASKED} if blob.size else {}
            elif self._is_named(self._choice.include, [*names, *files.above(name)]):
                self._public.add(digest)
            elif name in ignored and blob.size:
                self._withheld.setdefault(digest, IGNORED)
            elif part.kind != "output" and name not in ignored:
                self._public.add(digest)
        self.parts.append(structs.replace(part, why=ASKED if is_asked else None))
        self._files[len(self.parts) - 1] = {name: blob.sha256 for name, blob in blobs.items()}

    def _is_named(self, patterns: Sequence[str], names: list[str]) -> bool:
        plain = {one: posixpath.normpath(one) for one in patterns}
        found = {one for one in patterns if any(fnmatchcase(name, plain[one]) for name in names)}
        self._used |= found
        return bool(found)


def _blobs_of(source: Source) -> dict[str, Blob]:
    regular = ((name, found) for name, found in source.found.items() if not found.is_folder)
    blobs = {
        name: Blob.of(
            files.link_text(one.path) if source.members[name].kind == "link" else one.path
        )
        for name, one in regular
    }
    if source.shape != "file":
        listing = parts.dump_manifest(member for member in source.members.values() if member.path)
        blobs[""] = Blob.of(listing)
    return blobs


def _ignored_by(run: Run, root: Path) -> IsIgnored:
    """Return a test of whether Git ignores a file here, or did when the run was made."""
    then, ignored_in = set(run.source.ignored if run.source else ()), cache(source_repo.ignored_in)

    @cache
    def tops_of(folder: Path) -> list[Path]:
        """Return the root, and each submodule on the way, which has rules of its own."""
        inner = (one for one in (folder, *folder.parents) if root in one.parents)
        return [root, *(one for one in inner if (one / ".git").exists())]

    def is_ignored(name: str, path: Path) -> bool:
        for place in (path, path.resolve()):
            for top in tops_of(place.parent):
                if not ignored_in(top).isdisjoint(files.above(files.relative(place, top))):
                    return True
        return not then.isdisjoint(files.above(name))

    return is_ignored
