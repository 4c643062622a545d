"""npm's packages and crates. Each is a folder, and has no list of files but the folder itself."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from ledgerd.runner.toolchain.stores import Owned, Package, Store, text_of

MODULES = re.compile(r"(/.*/node_modules)/((?:@[^/]+/)?[^/.@][^/]*)/")
REGISTRY = re.compile(r"(/.*/registry/src/[^/]+)/([\w-]+?)-(\d+\.\d+\.\d+[^/]*)/")
_NOT_ITS_OWN = ("node_modules", "__pycache__", ".cargo-ok", ".cache")


class NodeModules(Store):
    kind = "npm"

    @property
    def place(self) -> str:
        return os.path.dirname(self.folder)

    def value(self, name: str) -> tuple[str, list[str]]:
        value, sources = super().value(name)
        return value, [*sources, f"{self.folder}/{name}/package.json"]

    def package(self, name: str) -> Package | None:
        with suppress(ValueError, AttributeError, RecursionError):
            version = json.loads(text_of(f"{self.folder}/{name}/package.json")).get("version")
            return _unpacked(f"{self.folder}/{name}", str(version or ""))
        return None

    def owners(self, paths: Collection[str]) -> Iterator[tuple[str, Owned]]:
        yield from ((m.string, Owned(m[2])) for m in map(MODULES.match, paths) if m)


class Crates(Store):
    """What cargo has unpacked from one registry. Its names are NAME@VERSION."""

    kind = "crate"

    def package(self, name: str) -> Package | None:
        folder = f"{self.folder}/{name.replace('@', '-')}"
        return _unpacked(folder, name.partition("@")[2]) if os.path.isdir(folder) else None

    def owners(self, paths: Collection[str]) -> Iterator[tuple[str, Owned]]:
        yield from ((m.string, Owned(f"{m[2]}@{m[3]}")) for m in map(REGISTRY.match, paths) if m)


def locked_crates(lock: str) -> dict[str, str]:
    """Return the version of each crate of which a Cargo.lock has only one."""
    every = re.findall(r'^name = "(.*)"\nversion = "(.*)"\nsource = ', text_of(lock), re.MULTILINE)
    last = dict(every)
    several = {name for name, version in every if last[name] != version}
    return {name: version for name, version in last.items() if name not in several}


def _unpacked(top: str, version: str) -> Package:
    names, sources = [], []
    for folder, inner, files in os.walk(top):
        inner[:] = [name for name in inner if name not in _NOT_ITS_OWN]
        sources.append(folder)
        names += [f"{folder[len(top) :]}/{name}" for name in files if name not in _NOT_ITS_OWN]
    return Package(version, sorted(names), (), sources)
