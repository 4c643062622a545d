"""Turns a procedure's `inputs` and `stdin` into hashed files, and tells when those change."""

import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.formats import parts
from ledgerd.project import params
from ledgerd.project.procedure import InputSpec, Procedure, Value
from ledgerd.records import ids
from ledgerd.records.ids import bounded
from ledgerd.records.model import Input, Shape, as_list
from ledgerd.system import files
from ledgerd.system.files import DISK, BadFile, FileSystem, Found, Hashed, Skip

# A file written this shortly before it was hashed could change again within one tick of its clock.
_RACY_NS = 2 * 10**9

_SUFFIX = re.compile(
    r"(?<=.)(\.[A-Za-z][A-Za-z0-9]{0,11})?\.(?:gz|xz|bz2|zst|lz4)$|(?<=.)\.[A-Za-z0-9]{1,12}$"
)
_PRIVATE = re.compile(r"\.git|\.ledger|__pycache__|slurm-[0-9]+(_[0-9]+)?\.out")

NO_FILES = ids.sha256(parts.dump_manifest([]))


class Source:
    """One hashed input. `found` and `members` go by the files' names in the run's folder."""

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
        self.shape: Shape = "files"
        if not is_glob:
            self.shape = "folder" if self.top.is_folder else "file"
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
            regular = [found for found in every if not found.is_folder]
            if regular:
                return regular
            raise BadFile(f"{pattern!r} matches no file")

        return cls(pattern, scan, is_glob=True, on=on)

    @property
    def top(self) -> Found:
        return self.found[self.name]

    @property
    def place(self) -> Path:
        """Where it is: the file or folder, or the folder that its files are named from."""
        first = next(iter(self.found.values()))
        path = self.members[first.name].path
        return first.path.parents[path.count("/")] if self.shape == "files" else first.path

    @property
    def linked(self) -> list[Found]:
        """What gets a link, if it is linked: each file of a glob, or else the file or folder."""
        return list(self.found.values()) if self.shape == "files" else [self.top]

    def record(self) -> Input:
        if self.shape == "file":
            members = [self.members[self.name]]
            digest = members[0].sha256
        else:
            members = [member for member in self.members.values() if member.path]
            digest = ids.sha256(parts.dump_manifest(members))
        size = sum(member.size for member in members)
        return Input(name=bounded(self.name), type=self.shape, sha256=digest, size=size)

    def changed(self, may_grow: bool = False) -> str | None:
        """Return the first file that is not as it was when it was hashed, or None."""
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

    def _member(self, found: Found, known: Hashed | None = None) -> parts.Member:
        if self.shape == "files":
            return parts.member_for(found, found.name, known)
        path = "" if found.name == self.name else files.below(found.name, self.name)
        return parts.member_for(found, path, known)


class Promised(Source):
    """An input that is known by its record alone. A plan that has one cannot be run."""

    def __init__(self, item: Input) -> None:
        super().__init__(item.name, list, is_glob=True)
        self.shape, self._item = item.type, item

    def record(self) -> Input:
        return self._item


class EmptyFolder(Promised):
    """An input that is a folder with nothing in it, whatever the project has there."""

    def __init__(self, name: str) -> None:
        super().__init__(Input(name=bounded(name), type="folder", sha256=NO_FILES, size=0))


class Fetched(NamedTuple):
    """An output of another run, as an input."""

    path: Path
    """A copy, under the file name that it was written with."""
    origin: str
    promised: Input | None = None
    """Its record, if no copy was made."""
    is_clean: Callable[[], bool] | None = None
    secrets: Sequence[str] = ()
    """The variables whose values it may hold."""


Lookup = Callable[[str], Fetched]
"""Takes '@ID:OUTPUT' or '@PROCEDURE:OUTPUT'."""


class Resolver:
    """Hashes inputs. Then `values` has file parameters' staged names, and `origins` theirs."""

    def __init__(
        self,
        procedure: Procedure,
        values: dict[str, Value],
        typed: set[str],
        lookup: Lookup,
        on: FileSystem = DISK,
    ) -> None:
        self.procedure = procedure
        self.values = dict(values)
        self.origins: dict[str, str] = {}
        self.sources: dict[str, Source] = {}
        self._given, self._typed, self._lookup = values, typed, lookup
        self.on = on

    def add(self, key: str, spec: InputSpec, skip: Skip) -> list[Source]:
        """Hash one entry of `inputs` or `stdin`, and return its sources. Raise Problem."""
        param = params.file_param(self.procedure, spec.path)
        try:
            if param:
                known = [source for source in self.sources.values() if source.param == param]
                found = known or self._of_param(param)
            elif spec.empty:
                found = [EmptyFolder(files.inside(spec.path))]
            else:
                found = self._of_path(spec.path, skip)
        except BadFile as error:
            cause = f"input {error}"
            if error.name and not param and not os.path.normpath(spec.path).endswith(error.name):
                cause += ". Remove it, or name only the files that are needed"
            raise self.procedure.problem(key, cause) from error
        for source in found:
            source.link |= spec.link
            if self.sources.setdefault(source.name, source).members != source.members:
                cause = f"two different inputs would be staged as {source.name!r}"
                raise self.procedure.problem(key, cause)
        return found

    def check_no_overlap(self) -> None:
        staged: dict[str, str] = {}
        linked = [s.name for s in self.sources.values() if s.link and s.shape == "folder"]
        for source in self.sources.values():
            for name, found in source.found.items():
                first = staged.setdefault(name, found.where)
                if first != found.where and Path(first) != found.path:
                    cause = f"{staged[name]} and {found.path} would both be staged as {name!r}"
                    raise self.procedure.problem("inputs", cause)
                for folder in linked:
                    if folder != source.name and PurePosixPath(name).is_relative_to(folder):
                        cause = f"{name!r} is already inside the linked input {folder!r}"
                        raise self.procedure.problem("inputs", cause)

    def _of_path(self, template: str, skip: Skip) -> list[Source]:
        root, sources = self.procedure.root, []
        values = {} if self.procedure.origin.is_typed else {**self._given, "root": "."}
        literals = params.fill_each(template, values)
        globs = params.fill_each(template, values, as_glob=True)
        for literal, glob in zip(literals, globs, strict=True):
            try:
                name = files.inside(literal)
            except BadFile as error:
                if self.procedure.origin.is_typed:
                    raise
                raise BadFile(f"{error}. Pass a file from elsewhere as a parameter") from error
            if files.has_wildcard(template) and not self.on.mode(root / name):
                sources.append(self.of_glob(files.inside(glob), skip))
            else:
                sources.append(self.of_path(root / name, name, skip))
        return sources

    def of_glob(self, pattern: str, skip: Skip) -> Source:
        return Source.of_glob(self.procedure.root, pattern, skip, self.on)

    def of_path(self, path: Path, name: str, skip: Skip) -> Source:
        return Source.of_path(path, name, skip, self.on)

    def of_argument(self, path: Path, text: str, stem: str) -> Source:
        is_folder = files.look(path, text, on=self.on).is_folder
        return self.of_path(path, _staged_name(stem, path, is_folder), is_private)

    def _of_output(self, fetched: Fetched, stem: str) -> Source:
        item = fetched.promised
        if item:
            name = _staged_name(stem, fetched.path, item.type != "file")
            source: Source = Promised(structs.replace(item, name=name))
        else:
            source = self.of_argument(fetched.path, fetched.origin, stem)
        source.is_clean, source.secrets = fetched.is_clean, fetched.secrets
        return source

    def _place(self, param: str, text: str) -> Path:
        """Return a value's file: from the root for ledgerd.toml's, and from here if it is typed."""
        procedure, folder = self.procedure, self.procedure.origin.commit_folder
        swept = procedure.origin.table.table("each").values.get(param)
        if param not in self._typed:
            return procedure.root / text
        is_swept = text in (swept if isinstance(swept, list) else [swept])
        path = (procedure.project if is_swept else Path.cwd()) / text
        if not folder:
            return path
        folder.require(path)
        return Path(folder.in_folder(os.path.normpath(path)))

    def _of_param(self, param: str) -> list[Source]:
        value = self._given[param]
        texts = as_list(value)
        sources = []
        for number, text in enumerate(texts, 1):
            if not text:
                raise Problem(f"parameter {param!r} must name a file, and is empty")
            stem = param if isinstance(value, str) else f"{param}-{number}"
            if text.startswith("@"):
                fetched = self._lookup(text)
                source, origin = self._of_output(fetched, stem), fetched.origin
            else:
                path = self._place(param, text)
                source = self.of_argument(path, text, stem)
                # The builds of one program often have one name, each in its own folder.
                is_label = param in self.procedure.each and not text.startswith(("/", ".."))
                origin = text if is_label else path.name
            source.param, self.origins[source.name] = param, origin
            sources.append(source)
        names = [source.name for source in sources]
        self.values[param] = names[0] if isinstance(value, str) else names
        return sources


def _staged_name(stem: str, path: Path, is_folder: bool) -> str:
    suffix = None if is_folder else _SUFFIX.search(path.name)
    return stem + (suffix[0] if suffix else "")


def is_private(name: str) -> bool:
    """Whether a file changes by itself, so that a subject that held it would lose its dissent."""
    return _PRIVATE.fullmatch(name.rpartition("/")[2]) is not None


def before_wildcard(pattern: str) -> str:
    """Return the folders that a glob starts with, or all of a plain path."""
    return re.sub(r"[^/]*[*?[].*", "", pattern)
