"""One declared input: its files, their hashes, and whether they have changed since."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ledgerd.outputs import manifest
from ledgerd.records import ids, text
from ledgerd.records.model import Input, Shape
from ledgerd.system import files
from ledgerd.system.files import DISK, BadFile, FileSystem, Found, Skip
from ledgerd.system.hashing import Hashed

# A file written this shortly before it was hashed could change again within one tick of its clock.
_RACY_NS = 2 * 10**9


class Source:
    """`found` and `members` are keyed by the names that the files get in the run's folder."""

    def __init__(
        self,
        name: str,
        scan: Callable[[], list[Found]],
        is_glob: bool = False,
        on: FileSystem = DISK,
    ) -> None:
        self.name = name
        self.link = False
        self.param: str | None = None
        self.is_clean: Callable[[], bool] | None = None
        """For another procedure's output: whether that one's source is."""
        self.secrets: Sequence[str] = ()
        """And the variables whose values it may hold."""
        self._scan = scan
        self._hashed_at = time.time_ns()
        self.found = {found.name: found for found in scan()}
        self.shape: Shape = "files" if is_glob else "folder" if self.top.is_folder else "file"
        large = on.hash_some(self.found.values())
        self.members = {key: self._member(f, large.get(f.where)) for key, f in self.found.items()}
        self.is_program = self.shape == "file" and self.members[name].kind == "exec"
        """What its copy is to be. One file's mode is not in its hash, as a folder's modes are."""

    @classmethod
    def of_path(cls, path: Path, name: str, skip: Skip, on: FileSystem = DISK) -> "Source":
        def scan() -> list[Found]:
            return list(files.walk(files.look(path, name, on=on), True, skip, on=on))

        return cls(name, scan, on=on)

    @classmethod
    def of_glob(cls, root: Path, pattern: str, skip: Skip, on: FileSystem = DISK) -> "Source":
        def scan() -> list[Found]:
            names = files.expand(root, pattern, True, skip, on)
            tops = [files.look(f"{root}/{name}", name, on=on) for name in names]
            every = [found for top in tops for found in files.walk(top, True, skip, on=on)]
            if regular := [found for found in every if not found.is_folder]:
                return regular
            raise BadFile(f"{pattern!r} matches no file")

        return cls(pattern, scan, is_glob=True, on=on)

    @property
    def top(self) -> Found:
        return self.found[self.name]

    def record(self) -> Input:
        members = [member for member in self.members.values() if member.path]
        digest = ids.sha256(manifest.dump(members))
        if self.shape == "file":
            members = [self.members[self.name]]
            digest = members[0].sha256
        size = sum(member.size for member in members)
        return Input(name=text.bounded(self.name), type=self.shape, sha256=digest, size=size)

    def changed(self, may_grow: bool = False) -> str | None:
        """The first file that is not as it was when it was hashed."""
        try:
            now = {found.name: found for found in self._scan()}
            for name in self.found if may_grow else self.found | now:
                if name not in now or name not in self.found or not self._same(now[name]):
                    return name
        except BadFile:
            return self.name
        return None

    def _same(self, found: Found) -> bool:
        before = self.found[found.name]
        changed_at = before.stat.st_ctime_ns
        untouched = (found.written, found.stat.st_ctime_ns) == (before.written, changed_at)
        if untouched and changed_at < self._hashed_at - _RACY_NS:
            return True
        return self._member(found) == self.members[found.name]

    def _member(self, found: Found, known: Hashed | None = None) -> manifest.Member:
        if self.shape == "files":
            return manifest.member_for(found, found.name, known)
        path = "" if found.name == self.name else files.below(found.name, self.name)
        return manifest.member_for(found, path, known)


class Promised(Source):
    """An input that is known by its record alone. A plan that has one cannot be run."""

    def __init__(self, item: Input) -> None:
        super().__init__(item.name, list, is_glob=True)
        self.shape, self._item = item.type, item

    def record(self) -> Input:
        return self._item
