"""The numbered files that one run wrote, such as its checkpoints, in their order."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.formats import parts
from ledgerd.formats.parts import TREES, Member
from ledgerd.learning import products
from ledgerd.queries import kept_outputs
from ledgerd.records import ids
from ledgerd.records.model import MAX_LISTED, Input, Output, Run
from ledgerd.runner.conclusion import ROOM_FOR_MEMBERS
from ledgerd.runner.inputs import is_private
from ledgerd.runner.recorded import InputFinder
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import files


class Link(Struct, frozen=True):
    """One file or folder of a chain."""

    name: str
    number: str
    """As its name spells it."""
    members: list[Member]
    """A folder's by their paths within it. A file is one, with no path."""

    @property
    def is_folder(self) -> bool:
        return bool(self.members[0].path)

    @property
    def hashes(self) -> set[str]:
        """Of its files that are not empty."""
        return {one.sha256 for one in self.members} - {parts.EMPTY}

    @property
    def listing(self) -> bytes:
        return parts.dump_manifest(self.members)

    @property
    def output(self) -> Output:
        first, size = self.members[0], sum(one.size for one in self.members)
        if self.is_folder:
            return parts.unmasked("folder", ids.sha256(self.listing), size, self.name)
        return parts.unmasked("file", first.sha256, size, self.name)


def links_of(run: Run, glob: str, kept: Kept, places: Sequence[Path]) -> list[Link]:
    """Return what the glob matches of all that the run wrote. Raise Problem if that is no chain."""
    written = products.files_of(run, kept) or dict(_as_the_record_lists(run, places))
    inside = defaultdict[str, dict[str, Member]](dict)
    for path, member in written.items():
        top = next((one for one in files.above(path) if files.matches(one, glob)), None)
        if top:
            *folders, own = files.above(path[len(top) + 1 :])
            inside[top] |= {name: Member(name, "dir") for name in folders}
            inside[top][own] = member._replace(path=own)
    if len(inside) < 2:
        others = listed(sorted(written), 4) or "no file that is an output"
        cause = f"--chain {glob!r} matches {len(inside)} of the run's files, and a stretch needs 2"
        raise Problem(f"{cause}. It wrote {others}.")
    numbers = _numbers([*inside])
    every = (Link(name, numbers[name], [*members.values()]) for name, members in inside.items())
    return sorted(every, key=lambda one: int(one.number))


def _as_the_record_lists(run: Run, places: Sequence[Path]) -> Iterator[tuple[str, Member]]:
    """Yield its files on a host that has none of its kept bytes. The record has no sizes."""
    is_full = sum(len(output.members) for output in run.files.values()) >= ROOM_FOR_MEMBERS
    for name, output in run.files.items():
        if len(output.members) == MAX_LISTED or (is_full and output.type in TREES):
            cause = f"the list of the files in output {name!r} is not kept on this host"
            raise Problem(f"{cause}. Share the kept bytes, with `ledgerd store`.")
        top = output.path if output.type == "folder" else ""
        for inner, digest in output.members.items() if output.type in TREES else ():
            path = str(PurePosixPath(top, inner))
            there = (one for place in places for one in (place / path, place / Path(path).name))
            size = next((one.stat().st_size for one in there if one.is_file()), 0)
            yield path, Member(path, "file", digest, size)


def _numbers(names: list[str]) -> dict[str, str]:
    """Return the first number in each name at which the names differ."""
    every = {name: re.findall("[0-9]{1,18}", name) for name in names}
    for column in zip(*every.values(), strict=False):
        if len({*map(int, column)}) == len(names):
            return dict(zip(names, column, strict=True))
    fewest = min(names, key=lambda name: len(every[name]))
    cause = f"no number in their names puts {fewest} and the other files in an order"
    raise Problem(f"--chain: {cause}. Narrow the glob.")


class LinkFinder:
    """Finds a link's bytes among the kept ones, or else by their hashes in some places."""

    def __init__(self, kept: Kept, places: Sequence[Path]) -> None:
        self._kept, self._finder = kept, InputFinder(places, lambda _: None)
        self._found: dict[str, bytes | Path] = {}

    def fetch(self, digest: str) -> Blob:
        return Blob.of(self._found[digest]) if digest in self._found else self._kept.fetch(digest)

    def locate(self, link: Link) -> Path | None:
        """Let `fetch` give its bytes. Return where it is, unless it is kept. Raise NotKept."""
        output, regular = link.output, [one for one in link.members if one.kind != "dir"]
        self._found |= {output.raw: link.listing} if link.is_folder else {}
        self._kept.prefetch(one.sha256 for one in regular)
        if all(self._kept.has(one.sha256) for one in regular):
            return None
        kind: Literal["folder", "file"] = "folder" if link.is_folder else "file"
        wanted = Input(name=link.name, type=kind, sha256=output.raw, size=output.size)
        source = self._finder.find(wanted, is_private)
        if not source:
            raise NotKept
        self._found |= {one.sha256: source.top.path / one.path for one in regular}
        return source.top.path

    def as_file(self, link: Link, folder: Path) -> Path:
        """Return its path, which is in `folder` if it is kept. Raise NotKept."""
        path = self.locate(link)
        if not path:
            path = Path(tempfile.mkdtemp(dir=folder), PurePosixPath(link.name).name)
            self.keep(link)
            kept_outputs.write(self._kept, link.output, path)
        return path

    def keep(self, link: Link) -> None:
        """Add what was located to the kept bytes."""
        for digest in (link.output.raw, *(one.sha256 for one in link.members)):
            with suppress(KeyError):
                self._kept.add(digest, self._found[digest])
        self._kept.sync()
