"""Finds what a run wrote, and refuses whatever was there before it."""

import os
import stat
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.outputs import manifest
from ledgerd.outputs.blob import Blob
from ledgerd.outputs.manifest import EMPTY, Member
from ledgerd.outputs.patterns import TooSlow
from ledgerd.records.ids import sha256
from ledgerd.records.model import Output, OutputSpec, OutputType
from ledgerd.records.text import bounded, listed
from ledgerd.runner import files, signals
from ledgerd.runner.files import BadFile, Found

_MAX_NOTED = 200
_SECOND = 10**9
# The steps of file times: at worst, and on Linux's own file systems.
_COARSEST, _TICK = 2 * _SECOND, 10**7

Blobs = dict[str, Path | bytes]


class Before(Struct, frozen=True):
    """What was already there, where the outputs will be."""

    stamps: dict[str, tuple[int, int, int]] = {}
    logs: dict[str, Member] = {}
    """The files that signals are read from."""
    since_ns: int = 0
    """Set for a capture, whose folder is full of older files. Those are passed over."""


def snapshot(folder: Path, specs: Mapping[str, OutputSpec]) -> Before:
    old = Collector(folder, specs, set(), Before()).present()
    stamps = {found.name: found.written for _, top in old for found in _walk(top)}
    return Before(stamps, {top.name: files.member(top, "") for spec, top in old if spec.pattern})


def snapshot_for_capture(folder: Path, specs: Mapping[str, OutputSpec], own_clock: bool) -> Before:
    before, now = snapshot(folder, specs), time.time_ns()
    # Where times are whole seconds, a rewrite this soon after the last write would not show.
    coarse = [mtime for _, mtime, _ in before.stamps.values() if mtime % _SECOND == 0]
    if any(abs(now - mtime) < _COARSEST for mtime in coarse):
        time.sleep(_COARSEST / _SECOND)
    return structs.replace(before, since_ns=time.time_ns() if own_clock else 1)


class Collector:
    def __init__(
        self, folder: Path, specs: Mapping[str, OutputSpec], inputs: set[str], before: Before
    ) -> None:
        self.folder = folder
        self.blobs: dict[str, Blobs] = {}
        """For each output, its content by hash."""
        self.always_kept: Blobs = {}
        """Manifests and signals, which are small, and which explain a difference."""
        self.chosen: list[Found] = []
        """The files that were read."""
        self._specs = specs
        self._inputs = inputs
        self._before = before

    def present(self) -> list[tuple[OutputSpec, Found]]:
        return [(spec, top) for spec in self._specs.values() for top in self._tops(spec, True)]

    def new_files(self) -> list[Found]:
        """The outputs that have been written so far. `collect` reports any that cannot be read."""
        try:
            every = [found for _, top in self.present() for found in _walk(top)]
        except BadFile:
            return []
        return [found for found in every if not found.is_folder and self._is_new(found)]

    def fetch(self, digest: str) -> Blob | None:
        for blobs in (self.always_kept, *self.blobs.values()):
            if digest in blobs:
                if (blob := Blob.of(blobs[digest])).sha256 != digest:
                    raise BadFile("an output was still being written after the run had ended")
                return blob
        return None

    def add(self, name: str, data: bytes) -> str:
        """Bytes that are kept if this output is."""
        self.blobs[name][digest := sha256(data)] = data
        return digest

    def collect(self, name: str, logs: Mapping[str, Path]) -> Output:
        """The output as it is without masks. Raises BadFile if the run did not make it."""
        try:
            return self._collect(name, logs)
        except (BadFile, TooSlow) as error:
            raise BadFile(f"output {name}: {error}") from error

    def _collect(self, name: str, logs: Mapping[str, Path]) -> Output:
        spec = self._specs[name]
        self.blobs[name] = {}
        if spec.stream:
            tops = [files.look(logs[spec.stream], spec.stream)]
        elif not (tops := self._written(spec)):
            return unmasked("absent", EMPTY, 0)
        if spec.globs:
            found = {f.name: f for f in self._contents(tops) if not f.is_folder}
            beside = [each for file in found.values() for each in files.sidecars(file).values()]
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
        path = "" if spec.stream else top.name
        output = unmasked(
            "file", member.sha256, member.size, path, executable=member.kind == "exec"
        )
        sidecars = {key: self._keep(name, f, "").sha256 for key, f in files.sidecars(top).items()}
        return structs.replace(output, sidecars=sidecars)

    def _tops(self, spec: OutputSpec, missing_ok: bool = False) -> list[Found]:
        tops = []
        for pattern in filter(None, (spec.path, *spec.globs)):
            for name in files.expand(self.folder, pattern, False, _is_repository):
                path = Path(os.path.realpath(self.folder / name))
                if not path.is_relative_to(self.folder):
                    raise BadFile(f"{name!r} leaves the run's folder through a link")
                if not missing_ok or os.path.lexists(path):
                    tops.append(files.look(path, name))
        return tops

    def _written(self, spec: OutputSpec) -> list[Found]:
        tops = self._tops(spec)
        written = [top for top in tops if any(map(self._is_new, _walk(top)))]
        for pattern in filter(None, (spec.path, *spec.globs)):
            if any(files.matches(top.name, pattern) or top.name == pattern for top in written):
                continue
            if old := [top for top in tops if files.matches(top.name, pattern)]:
                raise _stale(old[0])
            if not spec.optional:
                raise BadFile(f"{pattern!r} was not written")
        # One file may be picked from among older ones. A set is new throughout, or is stale.
        if self._before.since_ns and not spec.globs:  # The last write wins.
            return sorted(written, key=lambda top: top.stat.st_mtime_ns)[-1:]
        return tops if spec.globs else written

    def _is_new(self, found: Found) -> bool:
        stamps, since = self._before.stamps, self._before.since_ns
        if found.is_folder:
            return found.name not in stamps and not since
        if not since:
            return stamps.get(found.name) != found.written
        mtime, ctime = found.stat.st_mtime_ns, found.stat.st_ctime_ns
        since -= _COARSEST if mtime % _SECOND == 0 else _TICK
        # An old file that was moved or copied in has an old mtime and a new ctime. If both are
        # old, it is the clock that is behind.
        return stamps.get(found.name) != found.written and not mtime < since <= ctime

    def _contents(self, tops: list[Found]) -> list[Found]:
        """Inputs that the run left alone are compared too, so that it shows which it deleted."""
        every = [found for top in tops for found in _walk(top)]
        if self._before.since_ns:
            every = [found for found in every if self._is_new(found)]
        old = [found for found in every if not (found.is_folder or self._is_new(found))]
        has_news = any(f.stat.st_size and not f.is_folder and self._is_new(f) for f in every)
        for found in old:
            if found.name not in self._inputs or not has_news:
                raise _stale(found)
        for found in every:
            if stat.S_ISLNK(found.stat.st_mode):
                self._check_link(found)
        return every

    def _check_link(self, link: Found) -> None:
        """A link is compared by its text, which says nothing of a file that the run wrote."""
        target = Path(os.path.realpath(link.path))
        if not (target.is_relative_to(self.folder) and os.path.exists(target)):
            return
        name = str(target.relative_to(self.folder))
        if name not in self._inputs and not any(map(target.is_relative_to, self._compared)):
            raise BadFile(f"{link.name!r} links to {name!r}, which is not among the outputs")

    @cached_property
    def _compared(self) -> list[Path]:
        whole = [spec for spec in self._specs.values() if not spec.pattern]
        return [top.path for spec in whole for top in self._tops(spec)]

    def _keep(self, name: str, found: Found, path: str) -> Member:
        member = files.member(found, path)
        self.chosen.append(found)
        if not found.is_folder:
            is_link = stat.S_ISLNK(found.stat.st_mode)
            self.blobs[name][member.sha256] = files.link_text(found.path) if is_link else found.path
        return member

    def _listing(self, name: str, kind: OutputType, found: dict[str, Found], path: str) -> Output:
        members = [self._keep(name, item, key) for key, item in found.items()]
        listing = manifest.dump(members)
        self.always_kept[sha256(listing)] = listing
        return unmasked(kind, sha256(listing), sum(member.size for member in members), path)

    def _signal(self, name: str, spec: OutputSpec, source: Found) -> Output:
        if source.is_folder:
            raise BadFile(f"{source.name!r} is a folder, and a signal is read from a file")
        self.chosen.append(source)
        before = None if spec.stream else self._before.logs.get(source.name)
        value = signals.read(spec.pattern, source.path, before)
        if value is None and spec.optional:
            return unmasked("absent", EMPTY, 0)
        if value is None:
            raise BadFile(f"its pattern matches nothing that the run wrote to {source.name}")
        data = value.encode("utf-8", "surrogateescape")
        self.always_kept[sha256(data)] = data
        return unmasked("signal", sha256(data), len(data), value=value)


def unmasked(
    kind: OutputType, raw: str, size: int, path: str = "", value: str = "", executable: bool = False
) -> Output:
    return Output(
        type=kind,
        raw=raw,
        size=size,
        digest=raw,
        leaves=int(size > 0),
        hidden=0,
        path=bounded(path, _MAX_NOTED),
        executable=executable,
        value=bounded(value, _MAX_NOTED),
    )


def _stale(found: Found) -> BadFile:
    return BadFile(f"{found.name!r} is stale: it was there before, and the run did not write it")


def _is_repository(name: str) -> bool:
    return name in (".git", ".ledger")


def _walk(top: Found) -> list[Found]:
    return list(files.walk(top, False, lambda _: False))
