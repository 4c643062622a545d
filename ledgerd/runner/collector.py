"""Finds what a run wrote, and refuses whatever was there before it."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.secrets import Secret
from ledgerd.base.text import listed
from ledgerd.formats import parts
from ledgerd.formats.parts import Member, sidecars_of, unmasked
from ledgerd.formats.patterns import last_value
from ledgerd.project import known_tools
from ledgerd.project.procedure import WRITTEN, path_patterns
from ledgerd.records.ids import sha256
from ledgerd.records.messages import Why
from ledgerd.records.model import Output, OutputSpec, OutputType
from ledgerd.runner.all_written import ABOVE, Area, OwnPaths, products_id
from ledgerd.runner.inputs import is_private
from ledgerd.store.blob import Blob
from ledgerd.store.kept import MANY
from ledgerd.system import disk, files, wine
from ledgerd.system.files import SMALL, BadFile, Found, Hashed, is_inside, read_exactly

OUTSIDE = "(outside)"
"""Starts the name of a file that a typed command wrote by its absolute path."""

_SECOND = 10**9
# The steps of file times: at worst, and on Linux's own file systems.
_COARSEST, _TICK = 2 * _SECOND, 10**7

_ABSOLUTE = re.compile(r"""(?<![^\s=:'">])(?:/|~/|\$HOME/)[^\s'":;|&<>()]+""")
_TAIL_BYTES = 4096
# What ledgerd itself puts beside the run's folder.
_OWN_FILES = {"home", "stdout", "stderr", "passwd", "group", "hostname", "hosts", ".held-for"}
_OWN_FILES |= {wine.FOLDER}
_NO_FILES = ("/dev", "/proc", "/sys")
_MOST_HELD = 128 << 20
# Of the user's own folder, where a trace says what is written, and data may be millions of files.
_MOST_STAMPED = 200_000

Blobs = dict[str, str | bytes]
"""By hash: the bytes, or the path of a file that has them."""


class EarlierFiles(Struct, frozen=True):
    """What was already there, where the outputs will be."""

    stamps: dict[str, tuple[int, int, int]] = {}
    logs: dict[str, Member] = {}
    """The files that signals are read from."""
    since_ns: int = 0
    """Set for a capture, whose folder is full of older files. Those are passed over."""

    def is_new(self, found: Found) -> bool:
        stamps, since = self.stamps, self.since_ns
        if found.is_folder:
            return found.name not in stamps and not since
        if not since:
            return stamps.get(found.name) != found.written
        mtime, ctime = found.stat.st_mtime_ns, found.stat.st_ctime_ns
        since -= _COARSEST if mtime % _SECOND == 0 else _TICK
        # An old file that was moved or copied in has an old mtime and a new ctime. If both are
        # old, it is the clock that is behind.
        return stamps.get(found.name) != found.written and not mtime < since <= ctime

    def for_capture(self, own_clock: bool) -> "EarlierFiles":
        """Return these for a capture that begins now. `own_clock` is false for a network folder."""
        # Where times are whole seconds, a rewrite this soon after the last write would not show.
        coarse = [mtime for _, mtime, _ in self.stamps.values() if mtime % _SECOND == 0]
        if any(abs(time.time_ns() - mtime) < _COARSEST for mtime in coarse):
            time.sleep(_COARSEST / _SECOND)
        return structs.replace(self, since_ns=time.time_ns() if own_clock else 1)


class WrittenFiles:
    """The files that a run writes in its folder, and at paths elsewhere that `words` name.

    It is made before the run starts. `spare` is a folder for files of its own.
    """

    def __init__(self, folder: Path, spare: Path, words: Iterable[str] = ()) -> None:
        self._folder, self._spare, self._named = folder, spare, _named_in(words, folder)
        self._before = {found.name: found.written for found in self._every()}
        self._ends = {path: _end_of(path) for path in self._named if os.path.isfile(path)}

    def files(self) -> list[Found]:
        new = (found for found in self._every() if self._before.get(found.name) != found.written)
        return [*map(self._own_part, new)]

    def _every(self) -> Iterator[Found]:
        yield from regular_files(self._folder, ".")
        beside = os.listdir(self._spare) if self._folder.parent == self._spare else []
        for name in set(beside) - _OWN_FILES - {self._folder.name}:
            if not name.startswith(("added-", "log-")):
                for found in regular_files(self._spare, name):
                    yield Found(f"{ABOVE}/{found.name}", found.where, found.stat)
        for path in self._named:
            for found in regular_files(Path("/"), path):
                yield Found(f"{OUTSIDE}/{found.name}", found.where, found.stat)

    def _own_part(self, found: Found) -> Found:
        """Return what this run added to a file elsewhere, which holds earlier runs' too."""
        size, end = self._ends.get(found.where, (0, b""))
        if not (0 < size < found.stat.st_size and _end_of(found.where, size) == (size, end)):
            return found
        added = self._spare / f"added-{self._named.index(found.where)}"
        Blob.of(found.path).part(size).save(added)
        return Found(found.name, str(added), added.stat())


def _end_of(path: str, size: int | None = None) -> tuple[int, bytes]:
    """Return a file's size, and the bytes just before it."""
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size if size is None else size
        return size, disk.read_at(file.fileno(), min(size, _TAIL_BYTES), max(0, size - _TAIL_BYTES))
    return 0, b""


def regular_files(folder: Path, name: str) -> Iterator[Found]:
    """Yield the files and links at or below a path. `files.walk` would refuse a socket."""
    paths = [str(folder / name)]
    for top, folders, names in os.walk(folder / name):
        folders[:] = [one for one in folders if not is_private(one)]
        paths += (f"{top}/{one}" for one in (*names, *folders))
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            found = disk.status(path, follow_symlinks=False)
            if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                yield Found(files.relative(path, folder), path, found)


def _named_in(words: Iterable[str], folder: Path) -> list[str]:
    """Return the paths that words name, but none as wide as /tmp, where others write too."""
    texts = (text for word in words for text in (*_ABSOLUTE.findall(word), word))
    paths = (os.path.expanduser(re.sub(r"\A\$HOME/", "~/", text)) for text in texts)
    wide = [str(disk.scratch_root()), str(folder), os.path.expanduser("~"), "/tmp", "/var/tmp"]
    absolute = {os.path.normpath(path) for path in paths if os.path.isabs(path)}
    narrow = [path for path in absolute if not any(is_inside(one, path) for one in wide)]
    passed_over = (*_NO_FILES, str(folder))
    return sorted(path for path in narrow if not any(is_inside(path, one) for one in passed_over))


def snapshot(
    folder: Path,
    specs: Mapping[str, OutputSpec],
    areas: Mapping[str, Area] | None = None,
    is_traced: bool = False,
    is_compared_whole: bool = False,
) -> EarlierFiles:
    """Return what is there before a run, where its outputs will be. Raise BadFile."""
    looker = Collector(folder, specs, set(), EarlierFiles())
    looker.areas = areas or {}
    old = looker.present()
    stamps = {found.name: found.written for _, top in old for found in _walk(top)}
    if areas and (is_compared_whole or any(spec.all_in for spec in specs.values())):
        every = islice(areas["folder"].every_file(), _MOST_STAMPED if is_traced else None)
        stamps |= {found.name: found.written for found in every}
    logs = {top.name: parts.member_for(top, "") for spec, top in old if spec.pattern}
    return EarlierFiles(stamps, logs)


class Collector:
    """Reads and hashes a run's outputs from its folder."""

    def __init__(
        self, folder: Path, specs: Mapping[str, OutputSpec], inputs: set[str], before: EarlierFiles
    ) -> None:
        self.folder = folder
        self.blobs: dict[str, Blobs] = {}
        """For each output, its content by hash."""
        self.always_kept: Blobs = {}
        """Manifests and signals, which are small, and which explain a difference."""
        self.chosen: list[Found] = []
        """The files that were read."""
        self._specs, self._inputs = specs, inputs
        self.before, self._is_new = before, before.is_new
        self._large: dict[str, Hashed] = {}
        self._room = _MOST_HELD
        self.secrets: Sequence[Secret] = ()
        """The values that the run was given, and that must not leave this host."""
        self.areas: Mapping[str, Area] = {}
        """Its "folder" and its "home"."""
        self.traced: Mapping[str, list[Found]] = {}
        """What it wrote in each area that is the user's own, where only its trace can tell."""
        self.own_paths: OwnPaths | None = None
        self.written: WrittenFiles | None = None
        self.compares_written = False
        """The output WRITTEN is then `others`, whatever its spec says."""

    def others(self) -> list[Found]:
        """Return the files that the run wrote and that no output has taken, if they are noted."""
        compared = {files.with_slashes(found.where) for found in self.chosen}
        every = self.written.files() if self.written else []
        if any(spec.all_in for spec in self._specs.values()):
            top = self.areas["folder"].top
            every = [found for found in every if not is_inside(found.where, top)]
        return [found for found in every if files.with_slashes(found.where) not in compared]

    def present(self) -> list[tuple[OutputSpec, Found]]:
        return [(spec, top) for spec in self._specs.values() for top in self._tops(spec, True)]

    def new_files(self) -> list[Found]:
        """Return the outputs written so far. `collect` reports any that cannot be read."""
        try:
            every = [found for _, top in self.present() for found in _walk(top)]
        except BadFile:
            return []
        return [found for found in every if not found.is_folder and self._is_new(found)]

    def fetch(self, digest: str) -> Blob | None:
        for blobs in (self.always_kept, *self.blobs.values()):
            if digest in blobs:
                source = blobs[digest]
                if isinstance(source, bytes):
                    return Blob.of(source)
                blob = _opened(source)
                if blob.sha256 != digest:
                    raise BadFile("an output was still being written after the run had ended")
                return blob
        return None

    def add(self, name: str, data: bytes) -> str:
        """Add bytes that are kept if this output is, and return their hash."""
        digest = sha256(data)
        self.blobs[name][digest] = data
        return digest

    def hash_large_outputs(self) -> None:
        """Hash them all at once, before `collect` takes them in turn and reports any trouble."""
        with suppress(BadFile):
            tops = (top for spec, top in self.present() if not spec.pattern and self._is_new(top))
            self._large = files.DISK.hash_some(tops)

    def collect(self, name: str, logs: Mapping[str, Path]) -> Output:
        """Return the output as it is without masks. Raise BadFile if the run did not make it."""
        try:
            return self._collect(name, logs)
        except BadFile as error:
            raise BadFile(f"{Why.OUTPUT} {name}: {error}") from error

    def collect_unfinished(self, name: str) -> Output | None:
        """Return whatever the run wrote of an output, even if that is not all of it."""
        spec = self._specs[name]
        with suppress(BadFile):
            output = self._collect(name, {})
            return output if output.has_bytes and (output.size or not spec.all_in) else None
        self.blobs[name] = {}
        if spec.all_in:
            return None
        patterns = path_patterns(spec)
        tops = [n for p in patterns for n in files.expand(self.folder, p, False, _is_repository)]
        every = (found for top in tops for found in regular_files(self.folder, top))
        written = {found.name: found for found in every if self._is_new(found)}
        return self._listing(name, "files", written, "") if written else None

    def _collect(self, name: str, logs: Mapping[str, Path]) -> Output:
        spec = self._specs[name]
        self.blobs[name] = {}
        if self.compares_written and name == WRITTEN:
            return self._listing(name, "files", {found.name: found for found in self.others()}, "")
        if spec.all_in:
            return self._all_in(name, spec.all_in)
        tops = [self._log(logs[spec.stream], spec.stream)] if spec.stream else self._written(spec)
        if not tops:
            return unmasked("absent", parts.EMPTY, 0)
        if spec.globs:
            found = {f.name: f for f in self._contents(tops) if not f.is_folder}
            beside = [each for file in found.values() for each in sidecars_of(file).values()]
            return self._listing(name, "files", found | {f.name: f for f in beside}, "")
        if len(tops) > 1:
            names = listed([repr(top.name) for top in tops], 3)
            raise BadFile(f"{spec.path!r} matches {names}; for several files, write a list")
        top = tops[0]
        if spec.pattern:
            return self._signal(name, spec, top)
        if top.is_folder:
            inner = {files.below(f.name, top.name): f for f in self._contents(tops) if f is not top}
            return self._listing(name, "folder", inner, top.name)
        member = self._keep(name, top, "")
        path, is_program = "" if spec.stream else top.name, member.kind == "exec"
        output = unmasked("file", member.sha256, member.size, path, executable=is_program)
        sidecars = {key: self._keep(name, f, "").sha256 for key, f in sidecars_of(top).items()}
        return structs.replace(output, sidecars=sidecars)

    def _log(self, path: Path, name: str) -> Found:
        found = files.look(path, name, follow=False)
        return self.own_paths.out_of(found) if self.own_paths else found

    def _all_in(self, name: str, place: str) -> Output:
        every = self.traced.get(place)
        if every is None:
            every = list(self.areas[place].every_file())
        written = {one.name: one for one in every if self._is_new(one)}
        logs = [one for key, one in written.items() if known_tools.find("logs", key)]
        written |= {one.name: self._log(one.path, one.name) for one in logs}
        output = self._listing(name, "files", written, "")
        listing = self.fetch(output.raw)
        assert listing
        return structs.replace(output, products=products_id(parts.parse_manifest(listing.read())))

    def _tops(self, spec: OutputSpec, missing_ok: bool = False) -> list[Found]:
        tops = []
        for pattern in path_patterns(spec):
            start = "~/" if pattern.startswith("~/") and self.areas else ""
            base = Path(self.areas["home"].folder) if start else self.folder
            for name in files.expand(base, pattern.removeprefix(start), False, _is_repository):
                path = Path(os.path.realpath(base / name))
                if not path.is_relative_to(base):
                    raise BadFile(f"{start + name!r} leaves the run's folder through a link")
                if not missing_ok or os.path.lexists(path):
                    tops.append(files.look(path, start + name))
        return tops

    def _written(self, spec: OutputSpec) -> list[Found]:
        tops = self._tops(spec)
        written = [top for top in tops if any(map(self._is_new, _walk(top)))]
        for pattern in path_patterns(spec):
            if any(files.matches(top.name, pattern) or top.name == pattern for top in written):
                continue
            old = [top for top in tops if files.matches(top.name, pattern)]
            if old:
                raise _stale(old[0])
            if not spec.optional:
                raise BadFile(f"{pattern!r} was not written")
        # One file may be picked from among older ones. A set is new throughout, or is stale.
        if self.before.since_ns and not spec.globs:  # The last write wins.
            return sorted(written, key=lambda top: top.stat.st_mtime_ns)[-1:]
        return tops if spec.globs else written

    def _contents(self, tops: list[Found]) -> list[Found]:
        """Return all in these, with inputs left alone, so that it shows which a run deleted."""
        every = [found for top in tops for found in _walk(top)]
        if self.before.since_ns:
            every = [found for found in every if self._is_new(found)]
        could_be_old = every if self.before.stamps else ()
        old = [found for found in could_be_old if not (found.is_folder or self._is_new(found))]
        has_news = any(f.stat.st_size and not f.is_folder and self._is_new(f) for f in every)
        for found in old:
            if found.name not in self._inputs or not has_news:
                raise _stale(found)
        for found in every:
            if stat.S_ISLNK(found.stat.st_mode):
                self._check_link(found)
        return every

    def _check_link(self, link: Found) -> None:
        """Raise BadFile for a link to a written file that is no output: only its text counts."""
        target = Path(os.path.realpath(link.path))
        if not (target.is_relative_to(self.folder) and os.path.exists(target)):
            return
        name = target.relative_to(self.folder).as_posix()
        if name not in self._inputs and not any(map(target.is_relative_to, self._compared)):
            raise BadFile(f"{link.name!r} links to {name!r}, which is not among the outputs")

    @cached_property
    def _compared(self) -> list[Path]:
        whole = [spec for spec in self._specs.values() if not spec.pattern]
        return [top.path for spec in whole for top in self._tops(spec)]

    def _keep(self, name: str, found: Found, path: str) -> parts.Member:
        self.chosen.append(found)
        member = parts.member_for(found, path, self._large.get(found.where))
        if member.kind == "link":
            self.add(name, files.link_text(found.path))
        elif member.kind != "dir":
            self.blobs[name][member.sha256] = found.where
        return member

    def _hold(self, name: str, found: Found, path: str) -> parts.Member:
        """Read a small file once, for its hash, for whether it is blank, and to be kept."""
        mode, size = found.stat.st_mode, found.stat.st_size
        is_small = size <= SMALL and size <= self._room and stat.S_ISREG(mode)
        data = read_exactly(found.where, size) if is_small else None
        if data is None:
            return self._keep(name, found, path)
        self._room -= size
        self.chosen.append(found)
        return Member(path, "exec" if mode & stat.S_IXUSR else "file", self.add(name, data), size)

    def _listing(self, name: str, kind: OutputType, found: dict[str, Found], path: str) -> Output:
        self._large |= files.DISK.hash_some(f for f in found.values() if f.where not in self._large)
        keep = self._hold if len(found) > MANY else self._keep
        members = [keep(name, item, key) for key, item in found.items()]
        listing = parts.dump_manifest(members)
        digest = sha256(listing)
        self.always_kept[digest] = listing
        return unmasked(kind, digest, sum(member.size for member in members), path)

    def _signal(self, name: str, spec: OutputSpec, source: Found) -> Output:
        if source.is_folder:
            raise BadFile(f"{source.name!r} is a folder, and a signal is read from a file")
        self.chosen.append(source)
        before = None if spec.stream else self.before.logs.get(source.name)
        log = Blob.of(source.path)
        # If the file still starts with what it held before the run, only what was added counts.
        if before and log.size > before.size and log.part(0, before.size).sha256 == before.sha256:
            log = log.part(before.size)
        value = last_value(spec.pattern, log)
        if value is None and spec.optional:
            return unmasked("absent", parts.EMPTY, 0)
        if value is None:
            raise BadFile(f"its pattern matches nothing that the run wrote to {source.name}")
        data = value.encode("utf-8", "surrogateescape")
        self.always_kept[sha256(data)] = data
        is_secret = any(secret.value in value for secret in self.secrets)
        return unmasked("signal", sha256(data), len(data), value="***" if is_secret else value)


def _opened(source: str) -> Blob:
    """Return a file's bytes. A small one is read once, and not for each look at it."""
    with open(source, "rb", buffering=0) as file:
        is_small = os.fstat(file.fileno()).st_size <= SMALL
        return Blob.of(file.readall() if is_small else Path(source))


def _stale(found: Found) -> BadFile:
    return BadFile(f"{found.name!r} is stale: it was there before, and the run did not write it")


def _is_repository(name: str) -> bool:
    return name in (".git", ".ledger")


def _walk(top: Found) -> Iterator[Found]:
    return files.walk(top, False, lambda _: False)
