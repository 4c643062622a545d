"""What `diff` is given: a run, a row, one output of either, a file or a folder."""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import short
from ledgerd.formats import parts
from ledgerd.formats.parts import SIDECARS, sidecars_of, unmasked
from ledgerd.queries import lookup
from ledgerd.records.ids import sha256
from ledgerd.records.model import Output, Row, Run
from ledgerd.store.blob import CHUNK, Blob
from ledgerd.store.kept import NotKept
from ledgerd.system import files


@dataclass(frozen=True)
class Operand:
    label: str
    outputs: dict[str, Output]
    run: Run | None = None
    is_part: bool = False
    """One output that was named, or a path: it is compared whatever its name."""

    @property
    def is_path(self) -> bool:
        return self.is_part and not self.run

    def called(self, name: str) -> "Operand":
        return replace(self, outputs={name: next(iter(self.outputs.values()))})

    def only(self, name: str) -> "Operand":
        return replace(self, outputs={name: self.outputs[name]}, is_part=True)


@dataclass
class Operands:
    """Reads operands, and finds their bytes again."""

    session: Session
    sources: dict[str, Path | Blob] = field(default_factory=dict)
    has_ledger: bool = False

    def fetch(self, digest: str) -> Blob:
        if isinstance(source := self.sources.get(digest), Path):
            return Blob.of(source)
        if source is None and not self.has_ledger:
            raise NotKept(digest)
        return source or self.session.kept.fetch(digest)

    def keep(self, data: bytes) -> str:
        self.sources[digest := sha256(data)] = Blob.gather([data])
        return digest

    def read_all(self, texts: Sequence[str]) -> list[Operand]:
        """Large files are hashed side by side."""
        if not all(os.path.isfile(text) and os.path.getsize(text) > 16 * CHUNK for text in texts):
            return [*map(self.read, texts)]
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor() as pool:
            return [*pool.map(self.read, texts)]

    def read(self, text: str) -> Operand:
        key, _, name = text.removeprefix("@").partition(":")
        if os.path.lexists(text) or not lookup.looks_like_id(key):
            try:
                return Operand(text, {Path(text).name or text: self._path(Path(text))}, None, True)
            except files.BadFile as error:
                advice = "Name a file, a folder, or a run's or a row's ID."
                raise Problem(f"{error}. {advice}") from error
        self.has_ledger = True
        run_id, run, record = lookup.named_run(self.session.state(), key)
        label = f"run {short(run_id)}"
        label += (
            f" of row {short(lookup.find(self.session.state(), key, [Row])[0])}"
            if isinstance(record, Row)
            else ""
        )
        if not (outputs := run.files):
            raise Problem(f"{label} is {run.end}, and has no outputs: {run.cause}")
        if name and name not in outputs and (part := self._member_named(outputs, name)):
            return Operand(label, part, run, True)
        if name and name not in outputs:
            hint = did_you_mean(name, outputs, "outputs")
            raise Problem(f"{label} has no output {name!r}; {hint}")
        return Operand(label, {name: outputs[name]} if name else outputs, run, bool(name))

    def members(self, output: Output) -> list[parts.Member]:
        try:
            return parts.parse_manifest(self.fetch(output.raw).read())
        except NotKept:
            raise Problem("the list of that output's files is not kept on this host") from None

    def listing(self, members: list[parts.Member]) -> Output:
        """As a glob's matches."""
        return unmasked(
            "files", self.keep(parts.dump_manifest(members)), sum(m.size for m in members)
        )

    def _member_named(self, outputs: dict[str, Output], path: str) -> dict[str, Output] | None:
        for name, output in outputs.items():
            inner = self.members(output) if output.type == "files" else []
            if found := with_sidecars(inner, path):
                return {name: self.listing(found)}
        return None

    def _path(self, path: Path) -> Output:
        if path.exists() and stat.S_IFMT(path.stat().st_mode) in (stat.S_IFIFO, stat.S_IFCHR):
            with path.open("rb") as pipe:  # As from <(command).
                blob = Blob.gather(iter(partial(pipe.read, CHUNK), b""))
            self.sources[blob.sha256] = blob
            return unmasked("file", blob.sha256, blob.size)
        top = files.look(Path(os.path.realpath(path)), str(path))
        if not top.is_folder:
            member = self._member(top, "")
            beside = {key: self._member(f, "").sha256 for key, f in sidecars_of(top).items()}
            output = unmasked("file", member.sha256, member.size, path.name)
            return structs.replace(output, sidecars=beside)
        _, *inner = files.walk(top._replace(name="."), False, lambda _: False)
        members = [self._member(found, found.name) for found in inner]
        return unmasked(
            "folder", self.keep(parts.dump_manifest(members)), sum(m.size for m in members)
        )

    def _member(self, found: files.Found, path: str) -> parts.Member:
        member = parts.member_for(found, path)
        if member.kind == "link":
            self.keep(files.link_text(found.path))
        elif member.kind != "dir":
            self.sources[member.sha256] = found.path
        return member


def with_sidecars(members: list[parts.Member], path: str) -> list[parts.Member]:
    """The member at this path, and what SQLite keeps beside it."""
    found = [one for one in members if one.path in (path, *(path + end for end in SIDECARS[:2]))]
    return found if any(one.path == path for one in found) else []
