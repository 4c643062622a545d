"""The packages of a conda environment, from its `conda-meta` folder."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from msgspec import DecodeError, Struct, field, json

from ledgerd.runner.toolchain.stores import Owned, Package, Store, names_in

# What container images leave out, and what npm and pip replace.
_NOT_NEEDED = re.compile(
    r"(share/)?(doc|man|info|locale)/|(.*/)?(tests?|site-packages|node_modules)/|.*\.(pyc|a|js\.map)$"
)


class _File(Struct):
    path: str = field(name="_path")
    path_type: str = ""
    sha256: str | None = None
    sha256_in_prefix: str | None = None
    size_in_bytes: int | None = None


class _Files(Struct):
    paths: list[_File] = []


class _Record(Struct):
    """Its channel and its URL are never read."""

    version: str = ""
    build: str = ""
    files: list[str] = []
    paths_data: _Files = field(default_factory=_Files)


class CondaEnvironment(Store):
    kind = "conda"

    @staticmethod
    def is_at(folder: str) -> bool:
        return os.path.isdir(f"{folder}/conda-meta")

    @property
    def index(self) -> str:
        return f"{self.folder}/conda-meta"

    def package(self, name: str) -> Package | None:
        if name not in self._records:
            return None
        record = _read(self._records[name])
        sums = {one.path: one.sha256 for one in record.paths_data.paths}
        own = sorted(path for path in record.files if not path.endswith(".pyc"))
        return Package(
            # Only the build tells one BLAS from another.
            "-".join(filter(None, (record.version, record.build))),
            [f"{path} {sums.get(path)}" for path in own],
            [f"{self.folder}/{path}" for path in own if not _NOT_NEEDED.match(path)],
            [self._records[name]],
        )

    def owners(self, paths: Collection[str]) -> Iterator[tuple[str, Owned]]:
        wanted = {path[len(self.folder) + 1 :] for path in paths}
        for name, source in self._records.items():
            record = _read(source)
            found = wanted.intersection(record.files)
            about = {one.path: one for one in record.paths_data.paths} if found else {}
            for path in found:
                one = about.get(path) or _File(path)
                owned = Owned(name, one.sha256 or "", one.size_in_bytes, source)
                yield f"{self.folder}/{path}", owned

    @cached_property
    def as_packaged(self) -> dict[str, str]:
        """For each file that has this folder's path written into it, its digest before that."""
        every = (one for source in self._records.values() for one in _read(source).paths_data.paths)
        return {
            one.sha256_in_prefix: one.sha256
            for one in every
            if one.sha256 and one.sha256_in_prefix and one.sha256 != one.sha256_in_prefix
            if one.path_type != "softlink"
        }

    @cached_property
    def _records(self) -> dict[str, str]:
        names = (name for name in names_in(self.index) if name.endswith(".json"))
        return {name.rsplit("-", 2)[0]: f"{self.index}/{name}" for name in names}


def _read(path: str) -> _Record:
    with suppress(OSError, DecodeError), open(path, "rb") as file:
        return json.decode(file.read(), type=_Record)
    return _Record()
