"""Repairs a damaged ledger where it is: first the repository's own files, and then its history."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pygit2

from ledgerd.base.errors import Refusal
from ledgerd.records.codec import Malformed
from ledgerd.records.ids import README_FILE
from ledgerd.repo.git import GIT_ERRORS, OBJECT_TYPES, Damaged, Git, ask_git, loose_objects
from ledgerd.repo.storage import Written
from ledgerd.rules import admission
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import Objects, State, back_from
from ledgerd.system import disk

_REF = re.compile(rb"([0-9a-f]{40}|ref: refs/[!-~]+)\n?")
_PACKED_REF = re.compile(rb"(# pack-refs with:[ a-z-]*|[0-9a-f]{40} refs/[!-~]+|\^[0-9a-f]{40})\n")
_MOVE = re.compile(rb"[0-9a-f]{40} [0-9a-f]{40} [^\0\n]*\n")
_OWN_SETTING = re.compile(r"^\t(hub|root) = ([ -~]+)\n", re.MULTILINE)
_WORTH_WRITING = 5000


class FileRepair:
    """Makes a repository's files fit to open. What is damaged is moved aside, never deleted."""

    def __init__(self, path: Path, aside: Path) -> None:
        self._path, self._aside = path, aside

    def repair(self) -> Iterator[str]:
        """Repair each file, and yield a line for each thing that is done."""
        for folder in ("objects/pack", "refs/heads"):
            disk.make_folder(self._path / folder)
        if not _REF.fullmatch(self._read("HEAD")):
            yield self._rewrite("HEAD", f"ref: {MAIN}\n".encode())
        for name, form in (("packed-refs", _PACKED_REF), (f"logs/{MAIN}", _MOVE)):
            lines = self._read(name).splitlines(keepends=True)
            sound = [*filter(form.fullmatch, lines)]
            if sound != lines:
                yield self._rewrite(name, b"".join(sound))
        for ref in sorted(self._path.glob("refs/**/*")):
            if ref.is_file() and not _REF.fullmatch(ref.read_bytes()):
                yield self._put_aside(ref)
        yield from self._settings()
        yield from self._packs()
        yield from self._loose_objects()

    def _settings(self) -> Iterator[str]:
        with suppress(*GIT_ERRORS):
            if "core.repositoryformatversion" in pygit2.Config(str(self._path / "config")):
                return
        readable = _OWN_SETTING.findall(self._read("config").decode(errors="replace"))
        own = "".join(
            f"[ledgerd]\n\t{key} = {text}\n" for key, text in readable if text.count('"') % 2 == 0
        )
        core = "[core]\n\trepositoryformatversion = 0\n\tbare = true\n"
        yield self._rewrite("config", (core + own).encode())
        Git(self._path).configure_as_ledger()

    def _packs(self) -> Iterator[str]:
        folder = self._path / "objects/pack"
        for stem in sorted({file.stem for file in folder.glob("pack-*")}):
            pack = folder / f"{stem}.pack"
            if ask_git(self._path, "verify-pack", str(pack)) is not None:
                continue
            (folder / "multi-pack-index").unlink(missing_ok=True)
            parts = sorted(folder.glob(f"{stem}.*"))
            yield from map(self._put_aside, parts)
            # Perhaps only its index was at fault.
            if pack in parts:
                ask_git(self._path, "index-pack", "--stdin", stdin=self._place_of(pack))
                for leftover in folder.glob("tmp_pack_*"):
                    leftover.unlink()

    def _loose_objects(self) -> Iterator[str]:
        odb = loose_objects(self._path / "objects")
        for file in sorted(self._path.glob(f"objects/[0-9a-f][0-9a-f]/{'[0-9a-f]' * 38}")):
            try:
                odb.read(file.parent.name + file.name)
            except GIT_ERRORS:
                with suppress(FileNotFoundError):  # Packed since.
                    yield self._put_aside(file)

    def _read(self, name: str) -> bytes:
        file = self._path / name
        return file.read_bytes() if file.exists() else b""

    def _rewrite(self, name: str, data: bytes) -> str:
        file = self._path / name
        if file.exists():
            disk.write_atomically(self._place_of(file), file.read_bytes())
        disk.write_atomically(file, data)
        return f"wrote {name} again"

    def _put_aside(self, file: Path) -> str:
        file.rename(self._place_of(file))
        return f"moved the damaged {file.relative_to(self._path)} aside"

    def _place_of(self, file: Path) -> Path:
        place = self._aside / file.relative_to(self._path)
        disk.make_folder(place.parent)
        return place


class Reach(NamedTuple):
    """How far the line to a tip is whole and valid."""

    commits: int = 0
    last: str | None = None
    is_damaged: bool = False
    refusal: Refusal | None = None


class HistoryRepair:
    """Finds how much of a history can be had, from the ledger itself and from other copies of it.

    `donors` gives their `objects` folders, and is read only as far as needed. What has to be taken
    from one is written into the ledger.
    """

    def __init__(self, git: Git, donors: Callable[[], Iterator[Path]]) -> None:
        self.restored = 0
        self._git, self._objects = git, Objects(self._read)
        self._donors, self._open = donors, cache(pygit2.Odb)
        self._taken: dict[str, Written] = {}
        self._known: dict[str, Reach] = {}
        self._readme = ""

    def reach(self, tip: str) -> Reach:
        """Return how far the line to this commit is whole and valid, once it is restored."""
        line, found = self._new_part(tip)
        state = State(self._objects, found.last) if found.last else None
        for oid in line:
            if not (found.is_damaged or found.refusal):
                try:
                    state = admission.admit(self._objects, state, oid)
                    self._read_readme(state)
                    found = Reach(found.commits + 1, oid)
                except Damaged:
                    found = found._replace(is_damaged=True)
                except Refusal as refusal:
                    found = found._replace(refusal=refusal)
            self._known[oid] = found
        self._write()
        return found

    def _read_readme(self, state: State) -> None:
        """Restore the README too. No rule reads it, but Git cannot send a history without it."""
        entry = state.entry((README_FILE,))
        if entry and entry.oid != self._readme:
            self._read("blob", entry.oid)
            self._readme = entry.oid

    def _new_part(self, tip: str) -> tuple[list[str], Reach]:
        """Return the commits that have not been met yet, oldest first, and the reach before."""
        line: list[str] = []
        try:
            for oid, _ in back_from(self._objects, tip):
                if oid in self._known:
                    return line[::-1], self._known[oid]
                line.append(oid)
        except Damaged:
            return line, Reach(is_damaged=True)
        return line[::-1], Reach()

    def _read(self, kind: str, oid: str) -> bytes:
        if oid not in self._taken:
            try:
                return self._git.read(kind, oid)
            except Damaged:
                if not self._take(kind, oid):
                    raise
        return self._taken[oid][1]

    def _take(self, kind: str, oid: str) -> bool:
        """Take an object from the first donor that has it, and return whether any does."""
        for folder in self._donors():
            try:  # libgit2 checks what it reads against the ID, so a donor needs no trust.
                found, data = self._open(str(folder)).read(oid)
            except GIT_ERRORS:
                continue
            if found != OBJECT_TYPES[kind]:
                raise Malformed(f"object {oid} is not a {kind}")
            if len(self._taken) >= _WORTH_WRITING:
                self._write()
            self._taken[oid] = (kind, data)
            return True
        return False

    def _write(self) -> None:
        if self._taken:
            self._git.write(self._taken.values())
            self.restored += len(self._taken)
            self._taken = {}
