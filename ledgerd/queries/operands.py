"""What `diff` is given: a run, a row, one output of either, a file or a folder."""

import os
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import short
from ledgerd.formats import parts
from ledgerd.formats.parts import SIDECARS, sidecars_of, unmasked
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup
from ledgerd.records.ids import sha256
from ledgerd.records.model import Output, OutputType, Row, Run
from ledgerd.store.blob import CHUNK, Blob
from ledgerd.store.kept import NotKept
from ledgerd.system import files


class Operand(Struct, frozen=True):
    """One side of a comparison. It has a run unless it is a path."""

    label: str
    outputs: dict[str, Output]
    run: Run | None = None
    is_part: bool = False
    """One output that was named, or a path: it is compared whatever its name."""

    @property
    def is_path(self) -> bool:
        return self.is_part and not self.run

    def having(self, outputs: dict[str, Output]) -> "Operand":
        return structs.replace(self, outputs=outputs)

    def called(self, name: str) -> "Operand":
        return self.having({name: next(iter(self.outputs.values()))})

    def only(self, name: str) -> "Operand":
        return structs.replace(self, outputs={name: self.outputs[name]}, is_part=True)


class Operands:
    """Reads operands, and finds their bytes again. It opens the ledger only for an ID."""

    def __init__(self, ledger: LocalLedger) -> None:
        self.ledger = ledger
        self.sources: dict[str, Path | Blob] = {}
        self._has_read_an_id = False

    def fetch(self, digest: str) -> Blob:
        """Return the bytes with this hash. Raises NotKept."""
        source = self.sources.get(digest)
        if isinstance(source, Path):
            return Blob.of(source)
        if source is None and not self._has_read_an_id:
            raise NotKept(digest)
        return source or self.ledger.kept.fetch(digest)

    def keep(self, data: bytes) -> str:
        """Remember these bytes for `fetch`, and return their hash."""
        digest = sha256(data)
        self.sources[digest] = Blob.gather([data])
        return digest

    def read_all(self, texts: Sequence[str]) -> list[Operand]:
        """Read each operand. Large files are hashed side by side."""
        if not all(os.path.isfile(text) and os.path.getsize(text) > 16 * CHUNK for text in texts):
            return [*map(self.read, texts)]
        with ThreadPoolExecutor() as pool:
            return [*pool.map(self.read, texts)]

    def read(self, text: str) -> Operand:
        """Return what a path, an ID or an ID:NAME stands for. Raises Problem if nothing."""
        key, _, name = text.removeprefix("@").partition(":")
        if os.path.lexists(text) or not lookup.looks_like_id(key):
            try:
                return Operand(text, {Path(text).name or text: self._path(Path(text))}, None, True)
            except files.BadFile as error:
                advice = "Name a file, a folder, or a run's or a row's ID."
                raise Problem(f"{error}. {advice}") from error
        self._has_read_an_id = True
        state = self.ledger.state()
        run_id, run, record = lookup.named_run(state, key)
        label, outputs = f"run {short(run_id)}", run.files
        if isinstance(record, Row):
            label += f" of row {short(lookup.find(state, key, [Row])[0])}"
        if not outputs:
            raise Problem(f"{label} is {run.end}, and has no outputs: {run.cause}")
        if not name:
            return Operand(label, outputs, run)
        part = {name: outputs[name]} if name in outputs else self._member_named(outputs, name)
        if not part:
            hint = did_you_mean(name, outputs, "outputs")
            raise Problem(f"{label} has no output {name!r}; {hint}")
        return Operand(label, part, run, is_part=True)

    def members(self, output: Output) -> list[parts.Member]:
        try:
            return parts.parse_manifest(self.fetch(output.raw).read())
        except NotKept:
            raise Problem("the list of that output's files is not kept on this host") from None

    def listing(self, members: list[parts.Member], shape: OutputType = "files") -> Output:
        """Return an output with these members: a glob's matches, or a folder."""
        manifest = self.keep(parts.dump_manifest(members))
        return unmasked(shape, manifest, sum(one.size for one in members))

    def _member_named(self, outputs: dict[str, Output], path: str) -> dict[str, Output] | None:
        for name, output in outputs.items():
            inner = self.members(output) if output.type == "files" else []
            found = with_sidecars(inner, path)
            if found:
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
        return self.listing([self._member(found, found.name) for found in inner], "folder")

    def _member(self, found: files.Found, path: str) -> parts.Member:
        member = parts.member_for(found, path)
        if member.kind == "link":
            self.keep(files.link_text(found.path))
        elif member.kind != "dir":
            self.sources[member.sha256] = found.path
        return member


def with_sidecars(members: list[parts.Member], path: str) -> list[parts.Member]:
    """Return the member at this path with what SQLite keeps beside it, or else nothing."""
    found = [one for one in members if one.path in (path, *(path + end for end in SIDECARS[:2]))]
    return found if any(one.path == path for one in found) else []
