"""What a traced run did with the user's project and home.

A *name* is a path from the project's root, or from the home if it starts with `~/`.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from ledgerd.project import known_tools
from ledgerd.project.commit_folder import is_pythons
from ledgerd.project.config import FILE_NAME
from ledgerd.project.source_repo import SourceRepo
from ledgerd.runner.checkout import name_from
from ledgerd.runner.collector import EarlierFiles
from ledgerd.runner.here import OPENING
from ledgerd.runner.inputs import is_private
from ledgerd.runner.trace_listing import source_of
from ledgerd.system import files
from ledgerd.system.files import Found, above, is_inside
from ledgerd.system.tracing.events import Kind, Seen

# Many tools read these only to learn which files to pass over.
_NO_HISTORY = ("config", "info/exclude", "info/attributes", "commondir")
_LARGEST_SEARCHED, _MOST_SEARCHED = 2 << 20, 64 << 20


def seen_without_tracer(now: Iterable[Found], before: EarlierFiles) -> Seen:
    """Return what a run wrote, going by the files' stamps. Any that was there it may have read."""
    seen: Seen = defaultdict(list)
    for found in now:
        seen[Kind.READ] += [found.where] if found.name in before.stamps else []
        if before.is_new(found):
            seen[Kind.WRITE].append(found.where)
            seen[Kind.LOOK].append(os.path.dirname(found.where))  # It may have made that too.
    return seen


class Usage:
    """Every kind but `written` tells of what was there before the run."""

    def __init__(self, root: Path, seen: Seen, started_ns: int) -> None:
        self.root, self.seen, self._started_ns = root, seen, started_ns
        self.repo = SourceRepo.checkout_at(root)
        self.top = self.repo.work_tree if self.repo and self.repo.tracked else root
        self.home, self._folder = os.path.realpath(Path.home()), files.relative(root, self.top)
        self.tracked = {
            name_from(self._folder, p) for p in (self.repo.tracked if self.repo else ())
        }
        self.environment_of = cache(self._environment_of)
        self._behind_links: dict[str, str] = {}
        links = (path for path in seen[Kind.LINK] if os.path.isdir(path))
        self._behind_links = {
            os.path.realpath(path): name
            for path in links
            if (name := self.name_of(path)) and name not in self.tracked
        }
        changed = filter(self.is_new, seen[Kind.UPDATE])
        self.written = self.names([*seen[Kind.WRITE], *seen[Kind.REMOVE], *changed])
        self.opened = self.names(source_of(path) for kind in OPENING for path in seen[kind])
        self.looked = self.names([*seen[Kind.LOOK], *seen[Kind.LINK]]) - self.opened
        self.listed = self.names(seen[Kind.LIST])

    def names(self, paths: Iterable[str]) -> set[str]:
        every = filter(None, map(self.name_of, paths))
        return {
            name for name in every if name != FILE_NAME and not any(map(is_private, above(name)))
        }

    def name_of(self, path: str) -> str | None:
        if is_inside(path, str(self.top)):
            return name_from(self._folder, files.relative(path, self.top))
        # A folder of the project or the home may be a link to another disk.
        behind = (
            name + path[len(k) :] for k, name in self._behind_links.items() if is_inside(path, k)
        )
        return (
            f"~{path[len(self.home) :]}" if path.startswith(f"{self.home}/") else next(behind, None)
        )

    def path_of(self, name: str) -> Path:
        return Path(self.home, name[2:]) if name.startswith("~/") else self.root / name

    def is_new(self, path: str) -> bool:
        with suppress(OSError):
            return os.stat(path).st_mtime_ns >= self._started_ns
        return True

    def _environment_of(self, name: str) -> str | None:
        """Return the topmost folder on the way to a name that is a Python, or its manager."""
        holder = name.rpartition("/")[0]
        outer = self.environment_of(holder) if holder not in ("", "~") else None
        path = self.path_of(name)
        is_one = (
            outer is None
            and not name.endswith("..")
            and (is_pythons(path) or (path / "shims").is_dir())
        )
        return name if is_one else outer

    def store_of(self, name: str) -> str | None:
        """Return the store or the environment that holds a file, unless the run made that."""
        known = known_tools.find("stores", name)
        python = self.environment_of(name.rpartition("/")[0] or name)
        top = known.top if known and not (python and known.top == name) else python
        # What it has just downloaded to the home is as good as what was there.
        is_download = known and name.startswith("~/")
        is_made = top and not is_download and not self.written.isdisjoint(above(top))
        return None if is_made or name in self.tracked else top

    def is_cache(self, name: str) -> bool:
        """Whether it is a tool's earlier work."""
        known = known_tools.find("caches", name)
        store = self.store_of(name) or ""
        return bool(known and len(known.top) > len(store)) and not known_tools.is_upkeep(name)

    def is_loose(self, name: str) -> bool:
        """Whether it is a file that is the user's own, and neither Git's nor any tool's."""
        if name in self.tracked or self.store_of(name) or known_tools.is_cache_or_store(name):
            return False
        return known_tools.is_product(name) and self.path_of(name).is_file()

    @cached_property
    def caches(self) -> list[str]:
        """The earlier work that it read, as far as the names tell."""
        cache = os.environ.get("XDG_CACHE_HOME", "\0")
        paths = (path for kind in OPENING for path in self.seen[kind])
        elsewhere = [p for p in paths if is_inside(p, cache) and not self.name_of(p)]
        own = (name for name in self.opened - self.tracked if not self.store_of(name))
        built = {name for name in own if known_tools.find("built", name)}
        return sorted({*filter(self.is_cache, self.opened - self.tracked), *built, *elsewhere})

    @property
    def reads_bytecode(self) -> bool:
        paths = (path for path in self.seen[Kind.READ] if source_of(path) != path)
        return not self.tracked.isdisjoint(self.names(map(source_of, paths)))

    @property
    def reads_history(self) -> bool:
        if not (self.repo and self.repo.head):
            return False
        folders = {str(self.repo.git_dir), str(self.repo.common_dir)}
        read = ((path, top) for path in self.seen[Kind.READ] for top in folders)
        return any(is_inside(p, top) and p[len(top) + 1 :] not in _NO_HISTORY for p, top in read)

    @property
    def is_online(self) -> bool:
        """Whether it reached another host, or a server on this one, which may be a proxy."""
        return bool(self.seen[Kind.NETWORK] or self.seen[Kind.SERVER])

    @cached_property
    def programs(self) -> set[str]:
        return set(map(os.path.basename, self.seen[Kind.PROGRAM]))

    @cached_property
    def texts(self) -> dict[str, bytes]:
        """The project's own text files that it read, as many as are worth searching."""
        found, room = dict[str, bytes](), _MOST_SEARCHED
        for name in sorted(self.opened, key=lambda one: (one.count("/"), one)):
            if not name.startswith("~/") and (name in self.tracked or self.is_loose(name)):
                with suppress(OSError), self.path_of(name).open("rb") as file:
                    text = file.read(min(_LARGEST_SEARCHED, room))
                    room -= len(text)
                    found |= {} if b"\0" in text else {name: text}
        return found

    def naming(self, text: str) -> Iterator[str]:
        """Yield the project's files that it read, and that hold this as a whole word or path."""
        pattern = re.compile(rb"(?<![\w.-])%b(?![\w-])" % re.escape(os.fsencode(text)))
        wanted = os.fsencode(text)
        return (
            name for name, data in self.texts.items() if wanted in data and pattern.search(data)
        )
