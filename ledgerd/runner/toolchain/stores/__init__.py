"""The places where packages are installed: what each has, and which package owns a file."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import ClassVar, NamedTuple

from ledgerd.records.ids import sha256
from ledgerd.records.model import DAMAGED
from ledgerd.runner.toolchain.memory import Worked

# Anything else may be a URL or a path, as npm's versions can be.
_VERSION = re.compile(r"[\w.+~:!-]{1,80}", re.ASCII)


class Package(NamedTuple):
    version: str
    listed: Iterable[str]
    """Its own list of files, less all that follows from where and how it was installed."""
    needed: Collection[str] = ()
    """The paths without which it is damaged."""
    sources: Collection[str] = ()
    """The files and folders from which all this was read."""


class Owned(NamedTuple):
    """What a package's list says of one file."""

    package: str
    digest: str = ""
    """As it was installed: a SHA-256, or `md5:` and an MD5."""
    size: int | None = None
    listed_in: str = ""


class Store(ABC):
    """One folder of packages of one kind."""

    kind: ClassVar[str]

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @property
    def place(self) -> str:
        """The folder as a name gives it."""
        return self.folder

    @property
    def index(self) -> str:
        """What changes when a package comes or goes."""
        return self.folder

    @abstractmethod
    def package(self, name: str) -> Package | None:
        """Return the package of this name, or None if there is none."""

    @abstractmethod
    def owners(self, paths: Collection[str]) -> Iterator[tuple[str, Owned]]:
        """Yield each of these absolute paths that is a package's."""

    def value(self, name: str) -> Worked:
        """Return a package's value in a toolchain, which is empty if the store has not got it."""
        package = self.package(name)
        if not package:
            return "", [self.index]
        # A folder's stamp changes when a file leaves it.
        folders = {path.rpartition("/")[0] for path in package.needed}
        sources = [self.index, *package.sources, *folders]
        if not all(map(os.path.lexists, package.needed)):
            return DAMAGED, sources
        version = package.version if _VERSION.fullmatch(package.version) else "unknown"
        return f"{version} #{sha256(os.fsencode(chr(10).join(package.listed)))[:12]}", sources


def text_of(path: str) -> str:
    """Return a file's text, which is empty if it cannot be read."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""


def names_in(folder: str) -> list[str]:
    with suppress(OSError, ValueError):
        return sorted(os.listdir(folder))
    return []
