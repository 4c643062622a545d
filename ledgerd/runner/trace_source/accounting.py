"""Turns what the tracer saw into a trace's account of the source."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from getpass import getuser
from pathlib import Path

from msgspec import structs

from ledgerd.project import params
from ledgerd.records.model import ABSENT, MAX_LISTED, Trace, is_label
from ledgerd.runner import run_record
from ledgerd.runner.checkout import name_from, top_above
from ledgerd.runner.inputs import is_private
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import source_of
from ledgerd.runner.trace_source.advice import NO_REPOSITORY, entries_for, unlisted_cause
from ledgerd.runner.trace_source.folding import SourceNotes
from ledgerd.runner.trace_source.staging import Given
from ledgerd.runner.trace_source.touched import touched
from ledgerd.runner.trace_source.tree import (
    HISTORY,
    LISTING,
    DiskTree,
    commit_state,
    joined,
    kind_at,
)
from ledgerd.runner.trace_source.untracked import set_apart
from ledgerd.system import files
from ledgerd.system.tracing.events import Kind, Seen

# Many tools read these two only to learn which files to pass over.
_OF_HISTORY = re.compile(r"\.git(/(?!config$|info/exclude$).*)?")
_OPENING = (Kind.READ, Kind.UPDATE, Kind.PROGRAM)
_SEEKING = (Kind.LOOK, Kind.LINK, Kind.LIST, Kind.MISS)


def account(
    trace: Trace, plan: Plan, folder: Path, given: Given | None, seen: Seen
) -> tuple[Trace, str | None]:
    """Return the trace with its account of the source, and why the run is void, if it is.

    `folder` is the run's, as the tracer's paths have it.
    """
    if not given:
        return trace, None
    use = _Use(plan, str(folder), given, seen)
    source_files, source_paths = use.notes.for_record()
    unlisted = entries_for(given.tree, use.unlisted, use.is_safe) if use.unlisted else []
    trace = structs.replace(
        trace,
        gaps=[*trace.gaps, *use.gaps][:MAX_LISTED],
        source_files=source_files,
        source_paths=source_paths,
        given=len(given.copies),
        unlisted=unlisted,
        touched=touched(plan, use.of_inputs),
    )
    if unlisted:
        return trace, unlisted_cause(plan.procedure, unlisted)
    return trace, NO_REPOSITORY if use.missed_the_repository() else None


class _Use:
    """One run's use of the source: in its own folder, and in the checkout or the export."""

    def __init__(self, plan: Plan, folder: str, given: Given, seen: Seen) -> None:
        self._plan, self._given, self._seen, self._tree = plan, given, seen, given.tree
        self._in_place = plan.procedure.workdir == "in-place"
        # In place, its file parameters are all that is staged.
        self._own = str(given.folder) if self._in_place else folder
        self._copies = str(top_above(Path(self._own), plan.subject.checkout))
        self._scratch = os.path.dirname(self._copies)
        self._is_checked = plan.procedure.origin.kind == "file"
        export = plan.procedure.origin.commit_folder
        self._tops = [self._tree.top, *([os.path.realpath(export.checkout)] if export else [])]
        self._real_folder, self._is_output = cache(os.path.realpath), cache(self._tree.is_output)
        self._secrets = [one.value for one in run_record.secrets_within_reach(plan) if one.value]

        self.notes = SourceNotes(self._tree, self.is_safe)
        self.unlisted: set[str] = set()
        """The keys of the tracked files that it opened, and had not declared."""
        self.gaps: list[str] = []
        self.of_inputs: dict[str, set[Kind]] = defaultdict(set)
        """What it did with each path of its folder, or with an input where that lies."""
        for kind in (*_OPENING, *_SEEKING, Kind.WRITE, Kind.REMOVE):
            for key in self._own_keys(kind):
                self.of_inputs[key].add(kind)
        if not self._in_place:
            self._note_own_paths()
            self.unlisted.update(self._opened_copies())
        self._note_checkout()

    def is_safe(self, key: str) -> bool:
        """Whether a record may hold a key. A run may make up a name from anything that it knows."""
        if not is_label(key) or len(key.encode()) > 200 or any(s in key for s in self._secrets):
            return False
        name = self._tree.name_of(key)
        is_gits = name in self._tree.tracked or self._tree.has_folder(name)
        return is_gits or not (self._user and self._user.search(key))

    def missed_the_repository(self) -> bool:
        """Whether its `git` searched past the top of its files, where the user's has a `.git`."""
        programs = map(os.path.basename, self._seen[Kind.PROGRAM])
        if not (self._is_checked and self._tree.tracked and "git" in programs):
            return False
        misses, made = set(self._seen[Kind.MISS]), set(self._seen[Kind.WRITE])
        tops = (self._copies, self._tree.top)
        return any({f"{t}/.git", f"{t}/HEAD"} <= misses and f"{t}/.git" not in made for t in tops)

    @cached_property
    def _user(self) -> re.Pattern[str] | None:
        with suppress(OSError, KeyError):
            return re.compile(rf"(?<![^\W_]){re.escape(getuser())}(?![^\W_])")
        return None

    def _paths(self, *kinds: Kind) -> Iterator[str]:
        for kind in kinds:
            yield from map(source_of, self._seen[kind]) if kind in _OPENING else self._seen[kind]

    def _own_keys(self, *kinds: Kind) -> Iterator[str]:
        inside = (path for path in self._paths(*kinds) if files.is_inside(path, self._copies))
        folder = self._plan.subject.checkout or "."
        return (name_from(folder, files.below(path, self._copies) or ".") for path in inside)

    def _note_own_paths(self) -> None:
        tree = self._tree if self._is_checked else DiskTree(self._plan, is_bare=True)
        staged = {one for name in self._plan.input_files for one in files.above(name)} | {"."}
        made = {tree.name_of(key) for key in self._own_keys(Kind.WRITE)}
        for kind in _SEEKING:
            for key in self._own_keys(kind):
                way = files.above(tree.name_of(key))
                if (key in staged and kind is not Kind.LIST) or any(map(self._is_output, way)):
                    continue
                # Of a folder that it made, all that matters is that the source has none.
                new = next((n for n in way if n in made and tree.state(n) == ABSENT), None)
                self._note_path(tree, new or way[-1], Kind.MISS if new else kind)

    def _note_path(self, tree: DiskTree, name: str, kind: Kind) -> None:
        if tree.is_declaration(name) or any(map(is_private, files.above(name))):
            return
        links, end = tree.resolve(name)
        for link in links:
            self.notes.saw(tree, link)
        if end:  # Nothing is below a file.
            end = next(filter(tree.is_file, files.above(end)), end)
        if end and kind is Kind.LIST:
            self.notes.saw(tree, end, LISTING)
        if end and end not in (".", tree.folder) and end not in tree.inputs:
            self.notes.saw(tree, end)

    def _opened_copies(self) -> Iterator[str]:
        """Yield the keys of what it was given and used, which no control would have."""
        copies, folder = self._given.copies, os.path.realpath(self._given.folder)
        if not copies:
            return
        yield from copies.intersection(self._own_keys(*_OPENING))
        # One that it made a link to is as good as opened, and must not become an output.
        for key in self._own_keys(Kind.WRITE):
            if os.path.islink(f"{folder}/{key}"):
                target = os.path.relpath(os.path.realpath(f"{folder}/{key}"), folder)
                yield from copies & {target}
        # A file is noted where its links led.
        used = list(self._paths(*_OPENING))
        for link in copies.intersection(self._own_keys(Kind.LINK)):
            target = os.path.realpath(f"{folder}/{link}")
            target = (
                self._own + target[len(folder) :] if files.is_inside(target, folder) else target
            )
            for path in (one for one in used if files.is_inside(one, target)):
                yield link + path[len(target) :]

    def _names(self, *kinds: Kind) -> dict[str, str]:
        """Return the paths of these kinds that are in the checkout or the export, by name."""
        found = {}
        for path in self._paths(*kinds):
            if path.startswith(("/proc/", f"{self._scratch}/")) or path == self._scratch:
                continue
            real = posixpath.join(self._real_folder(os.path.dirname(path)), os.path.basename(path))
            top = next((top for top in self._tops if files.is_inside(real, top)), None)
            if top:
                found[files.below(real, top.rstrip("/")) or "."] = real
        return found

    def _note_checkout(self) -> None:
        tree, inputs = self._tree, self._input_keys
        named = {k: self._names(k) for k in (*_OPENING, *_SEEKING, Kind.WRITE, Kind.REMOVE)}
        for kind, names in named.items():
            for key in (key for name in names for key in inputs.get(name, ())):
                self.of_inputs[key].add(kind)
        if tree.repo and any(map(_OF_HISTORY.fullmatch, named[Kind.READ])):
            self.notes.saw_commit(HISTORY, commit_state(tree.repo.head))
        # In place, it may build on an output that Git tracks. A commit must have it as it was left.
        reread = (name for kind in _OPENING for name in named[kind] if name in tree.tracked)
        self.notes.read([name for name in reread if not (self._counts(name) or name in inputs)])
        named = {k: {n: p for n, p in some.items() if self._counts(n)} for k, some in named.items()}
        opened = {n: p for kind in _OPENING for n, p in named[kind].items() if n not in tree.inputs}
        self._note_tracked({name: path for name, path in opened.items() if name in tree.tracked})

        every = {*opened, *(name for kind in _SEEKING for name in named[kind])}
        untracked = {name for name in every if name not in tree.tracked and name not in inputs}
        installed, ignored = set_apart(tree, self._tops, untracked)
        for kind in _SEEKING:
            for name in named[kind].keys() - installed.keys() - ignored.keys():
                if name not in inputs or kind in (Kind.LIST, Kind.LINK):
                    self._note_path(tree, name, kind)
        found = named[Kind.LOOK] | named[Kind.LINK] | opened
        made = {*named[Kind.WRITE], *named[Kind.REMOVE]}
        used = (untracked & found.keys()).difference(installed, ignored.keys() - opened.keys())
        for name in sorted(used, key=lambda name: (name in ignored, name not in opened, name)):
            is_read, path = name in opened, found[name]
            is_theirs = made.isdisjoint(files.above(name)) and kind_at(path) != ABSENT
            counts = is_theirs and (is_read or not tree.is_declaration(name))
            if counts and self.notes.used_untracked(name, path, is_read, name in ignored):
                ignored.pop(name, None)
        for top in {*installed.values(), *ignored.values()}:
            self.notes.saw(tree, top)

    def _counts(self, name: str) -> bool:
        way = files.above(name)
        is_ours = name not in self._tree.tracked and any(map(is_private, way))
        return not (is_ours or (self._in_place and any(map(self._is_output, way))))

    def _note_tracked(self, opened: dict[str, str]) -> None:
        tree = self._tree
        for name, path in opened.items():
            if tree.is_link(name):  # A program is noted as it was named.
                self._note_path(tree, name, Kind.LINK)
                continue
            self.notes.read([name])
            if self._is_checked and name not in self._input_keys and not self._is_declared(name):
                self.unlisted.add(tree.key_of(name))
            elif not self.gaps and self._has_changed(path):
                self.gaps.append("a tracked file that it read changed during the run")

    def _has_changed(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime_ns > self._given.since_ns
        except OSError:
            return True

    @cached_property
    def _input_keys(self) -> dict[str, list[str]]:
        """For each name that holds an input's own bytes, or is its folder: that input's keys."""
        tree, found = self._tree, dict[str, list[str]]()
        for source in self._plan.sources:
            for key, one in source.found.items():
                where = os.path.abspath(one.where)
                real = joined(self._real_folder(os.path.dirname(where)), os.path.basename(where))
                for path in {real, os.path.realpath(real) if os.path.islink(real) else real}:
                    for top in (top for top in self._tops if files.is_inside(path, top)):
                        found.setdefault(files.below(path, top) or ".", []).append(key)
        plain = (name for one in self._plan.sources if not one.param for name in one.found)
        for key in {one for name in plain for one in files.above(name)} | {"."}:
            found.setdefault(tree.name_of(key), []).append(key)
        return found

    def _is_declared(self, name: str) -> bool:
        return any(files.is_inside(self._tree.path(name), path) for path in self._declared)

    @cached_property
    def _declared(self) -> list[str]:
        """The paths in `reads` and `tools`. A tool with no folder is one that PATH led to."""
        plan = self._plan
        tools = [params.fill(tool, plan.values) for tool in plan.procedure.tools]
        ran = [path for path in self._seen[Kind.PROGRAM] if os.path.basename(path) in tools]
        paths = [*plan.reads, *(plan.procedure.root / tool for tool in tools if "/" in tool)]
        return [os.path.realpath(path) for path in (*map(str, paths), *ran)]
