"""Puts the files that a run used down to their packages."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from ledgerd.records.ids import sha256
from ledgerd.runner.toolchain.host import IN, Host
from ledgerd.runner.toolchain.stores import Owned, Store
from ledgerd.runner.toolchain.stores.python import SITE, Site, is_bookkeeping
from ledgerd.runner.toolchain.stores.unpacked import MODULES, REGISTRY, Crates, NodeModules

_WORTH_SPARING = 1 << 18
_UNPACKING_NS = 600 * 10**9


class Owner(NamedTuple):
    names: tuple[str, ...]
    """In a toolchain. A Python's package may be Debian's or conda's too, and one may have none."""
    owned: Owned

    def listed_digest(self, path: str) -> str:
        """Return a large file's digest from its package's list, or "" if it must be hashed.

        Its size and its times must show that it has not been touched since it was installed.
        """
        _, digest, size, listed_in = self.owned
        try:
            found = os.stat(path)
            if not digest or found.st_size < _WORTH_SPARING:
                return ""
            installed = os.stat(listed_in)
        except OSError:
            return ""
        # conda and uv link their files, which moves the ctime. dpkg gives no size.
        is_as_then = found.st_ctime_ns <= installed.st_ctime_ns + _UNPACKING_NS
        is_whole = is_as_then if size is None else size == found.st_size
        return digest if is_whole and found.st_mtime_ns <= installed.st_mtime_ns else ""


def owners_of(host: Host, paths: Collection[str]) -> dict[str, Owner]:
    """Return the owner of each of these files and links that a package has."""
    found: dict[str, Owner] = {}
    name_of = cache(host.name_of)
    for store, inner in _by_store(host, [path for path in paths if not is_bookkeeping(path)]):
        unowned = inner if isinstance(store, Site) else [one for one in inner if one not in found]
        for path, owned in _owners_in(host, store, unowned):
            name, first = name_of(store, owned.package), found.get(path)
            names = [name] if name else []
            if first:  # conda and Debian change a library after pip has listed it.
                names = [*first.names, *(one for one in names if IN not in one)]
                owned = first.owned
            found[path] = Owner(tuple(names), owned)
    return found


def _owners_in(host: Host, store: Store, paths: list[str]) -> list[tuple[str, Owned]]:
    """Remember Debian's and conda's, which take a search of every package's list."""
    if not (paths and store.kind in ("deb", "conda")):
        return list(store.owners(paths))
    question = f"owners {store.folder} {sha256(ascii(paths).encode())}"
    text = host.memory.answer(question, lambda: (json.dumps([*store.owners(paths)]), [store.index]))
    return [(path, Owned(*about)) for path, about in json.loads(text)]


def _by_store(host: Host, paths: list[str]) -> Iterator[tuple[Store, list[str]]]:
    """Yield the stores that may hold some of these paths, with those. The outermost come first."""
    yield host.dpkg, [path for path in paths if host.places.is_system(path)]
    condas = defaultdict(list)
    for path in paths:
        condas[host.states.contents.conda_above(os.path.dirname(path))].append(path)
    yield from ((conda, inner) for conda, inner in condas.items() if conda)
    added = [one for one in host.stores("python", "") or () if not SITE.match(f"{one.folder}/")]
    for site in added:
        yield site, [path for path in paths if path.startswith(f"{site.folder}/")]
    for kind, pattern in ((Site, SITE), (NodeModules, MODULES), (Crates, REGISTRY)):
        folders = defaultdict(list)
        for place in filter(None, map(pattern.match, paths)):
            folders[place[1]].append(place.string)
        yield from ((kind(folder), inner) for folder, inner in folders.items())
