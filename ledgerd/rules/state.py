"""The ledger as it stands at one commit, what a commit changes, and which commits come before it.

The tree is the index, and is read only as needed.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, TypeVar

from ledgerd.base.errors import Problem
from ledgerd.records import codec, gitobjects, ids, model
from ledgerd.records.codec import Malformed
from ledgerd.records.gitobjects import EMPTY_TREE, TREE_MODE, GitTree, TreeEntry
from ledgerd.records.model import Entry, Filed, Observation, OutcomeSet, Policy, Record, Row, Run

E = TypeVar("E", bound=Entry)
R = TypeVar("R", bound=Record)

_MOST_TREES, _LATELY = 8192, 32
_RECORD_DEPTH = 6
_FIRST_PARENT = re.compile(rb"tree [0-9a-f]{40}\nparent ([0-9a-f]{40})\n")

Reader = Callable[[str, str], bytes]
"""(object type, object ID) to content. Raises Malformed for an object of another type."""


class Objects:
    """Parsed Git objects. They are addressed by content, so caching cannot change an answer."""

    def __init__(self, read: Reader) -> None:
        self.read = read
        self._trees: dict[str, GitTree] = {}
        self._replaced: deque[str] = deque()
        self._rejudged: dict[str, tuple[GitTree, dict[str, list[str]]]] = {}
        self.record: Callable[[str], tuple[str, Record]] = lru_cache(4096)(partial(_record, read))

    def commit(self, oid: str) -> gitobjects.LedgerCommit:
        return gitobjects.parse_commit(self.read("commit", oid))

    def tree(self, oid: str) -> GitTree:
        return self._trees.get(oid) or self._remember(oid, GitTree(self.read("tree", oid)))

    def compare(self, old: str | None, new: str | None) -> tuple[GitTree, GitTree, list[str]]:
        """Return the trees with these IDs, and the names at which they differ. None is empty."""
        before = self.tree(old) if old else EMPTY_TREE
        if not new:
            return before, *before.compare(b"")
        known = self._trees.get(new)
        after, names = before.compare(known.data if known else self.read("tree", new))
        # The rules soon stop asking for a tree that was replaced, and it may be large.
        self._replaced.append(old or "")
        if len(self._replaced) > _LATELY:
            self._trees.pop(self._replaced.popleft(), None)
        return before, self._remember(new, after), names

    def rejudgement_ids(self, dossier: "Dossier", folder: GitTree, run: str) -> list[str]:
        """Return at least the IDs of a run's rejudgements that are in this folder of the dossier.

        Each new one is held against these, so only what was added since the last call is read.
        """
        known, by_run = self._rejudged.pop(dossier.subject, (EMPTY_TREE, {}))
        for name in known.compare(folder.data)[1]:
            key = name.removesuffix(".toml")
            added = dossier.get(model.Rejudgement, key)
            if added:
                by_run.setdefault(added.run, []).append(key)
        if len(self._rejudged) >= _LATELY:
            self._rejudged.clear()
        self._rejudged[dossier.subject] = folder, by_run
        return by_run.get(run, [])

    def _remember(self, oid: str, tree: GitTree) -> GitTree:
        if len(self._trees) >= _MOST_TREES:
            self._trees.clear()
        self._trees[oid] = tree
        return tree


def _record(read: Reader, oid: str) -> tuple[str, Record]:
    data = read("blob", oid)
    return ids.sha256(data), codec.parse(data)


class State:
    """The records in the tree of one commit.

    It trusts that tree, so make one only of a commit that was admitted. Its reads raise Problem.
    """

    def __init__(self, objects: Objects, commit: str, tree: str | None = None) -> None:
        self.objects = objects
        self.commit = commit
        self.tree = tree or objects.commit(commit).tree

    @cached_property
    def policy_id(self) -> str:
        return self.load(Policy, (ids.POLICY_FILE,))[0]

    @cached_property
    def policy(self) -> Policy:
        return self.load(Policy, (ids.POLICY_FILE,))[1]

    def entry(self, path: Sequence[str]) -> TreeEntry | None:
        """Return what the tree has at a path, or None."""
        found = TreeEntry(TREE_MODE, self.tree)
        for name in path:
            below = self.objects.tree(found.oid).get(name) if found.mode == TREE_MODE else None
            if not below:
                return None
            found = below
        return found

    def holds(self, record_id: str, record: Record) -> bool:
        """Return whether the record is in the ledger. A policy is only while it is in force."""
        if isinstance(record, Policy):
            return record_id == self.policy_id
        return self.entry(ids.path_of(record, record_id)) is not None

    def names(self, *path: str) -> list[str]:
        found = self.entry(path)
        return list(self.objects.tree(found.oid)) if found else []

    def read(self, path: Sequence[str]) -> bytes:
        found = self.entry(path)
        if not found:
            raise self._damaged(path, "it is missing")
        return self.objects.read("blob", found.oid)

    def load(
        self, kind: type[R], path: Sequence[str], found: TreeEntry | None = None
    ) -> tuple[str, R]:
        """Return the ID and the record at a path. `found` is its entry, if that is known."""
        found = found or self.entry(path)
        if not found:
            raise self._damaged(path, "it is missing")
        try:
            record_id, record = self.objects.record(found.oid)
        except Malformed as error:
            raise self._damaged(path, str(error)) from error
        if not isinstance(record, kind) or path[-1] not in (ids.POLICY_FILE, f"{record_id}.toml"):
            raise self._damaged(path, "its content does not belong at this path")
        return record_id, record

    def dossier(self, subject: str) -> "Dossier":
        """Return the records of the subject with this ID. One that never ran has none."""
        return Dossier(self, subject)

    def subjects(self, prefix: str = "") -> Iterator[str]:
        for fan in self.names("subjects"):
            if fan.startswith(prefix[:2]):
                yield from (name for name in self.names("subjects", fan) if name.startswith(prefix))

    def dossiers(self, prefix: str = "") -> Iterator["Dossier"]:
        return map(self.dossier, self.subjects(prefix))

    def observations(self) -> Iterator[tuple[str, Observation]]:
        for fan in self.names(ids.OBSERVATIONS):
            for name in self.names(ids.OBSERVATIONS, fan):
                yield self.load(Observation, (ids.OBSERVATIONS, fan, name))

    def _damaged(self, path: Sequence[str], cause: str) -> Problem:
        fault = f"cannot read {'/'.join(path)} at commit {self.commit}: {cause}"
        return Problem(f"{fault}. `ledgerd verify` names the commit that broke the ledger.")


def _oldest_first(records: Iterable[tuple[str, E]]) -> dict[str, E]:
    return dict(sorted(records, key=lambda pair: (pair[1].at, pair[0])))


def _all_of(kind: type[E]) -> "cached_property[dict[str, E]]":
    """Return a property for a dossier's records of one kind, read when first asked for."""

    def read(dossier: "Dossier") -> dict[str, E]:
        return _oldest_first(dossier.each(kind))

    return cached_property(read)


class Dossier:
    """Every record of one subject, each kind by ID in the order of their `at` times."""

    runs = _all_of(Run)
    rows = _all_of(Row)
    outcome_sets = _all_of(OutcomeSet)
    findings = _all_of(model.Finding)
    rejudgements = _all_of(model.Rejudgement)
    set_asides = _all_of(model.SetAside)
    withdrawals = _all_of(model.Withdrawal)

    def __init__(self, state: State, subject: str) -> None:
        self.state = state
        self.subject = subject

    def ids(self, kind: type[Filed], prefix: str = "") -> list[str]:
        """Return the IDs of one kind that start with `prefix`, with no record read."""
        return [key for key, _ in self._files(kind, prefix)]

    def get(self, kind: type[E], record_id: str) -> E | None:
        path = ids.record_path(kind, self.subject, record_id)
        found = self.state.entry(path)
        return self.state.load(kind, path, found)[1] if found else None

    def each(self, kind: type[E]) -> Iterator[tuple[str, E]]:
        """Yield the records of one kind in the order of their IDs, reading one at a time."""
        for key, found in self._files(kind):
            yield self.state.load(kind, ids.record_path(kind, self.subject, key), found)

    def plus(self, record_id: str, record: Run | model.Rejudgement) -> "Dossier":
        """Return a dossier whose `runs` or `rejudgements` have this one too."""
        if isinstance(record, Run):
            return self.with_runs(self.runs | {record_id: record})
        other = self.with_runs(self.runs)
        other.rejudgements = self.rejudgements | {record_id: record}
        return other

    def with_runs(self, runs: dict[str, Run]) -> "Dossier":
        """Return a dossier that has these as its `runs`."""
        other = Dossier(self.state, self.subject)
        other.runs = runs
        return other

    @cached_property
    def opinions(self) -> dict[tuple[str, str], list[model.Rejudgement]]:
        """The rejudgements of each run under each mask set, in the order of their IDs."""
        found: dict[tuple[str, str], list[model.Rejudgement]] = {}
        for _, record in sorted(self.rejudgements.items()):
            found.setdefault((record.run, record.masks), []).append(record)
        return found

    def rejudgements_of(self, run: str) -> dict[str, model.Rejudgement]:
        """Return one run's rejudgements, without reading those of the others again."""
        found = self._folder.get(model.FOLDERS[model.Rejudgement])
        folder = self.state.objects.tree(found.oid) if found else EMPTY_TREE
        keys = self.state.objects.rejudgement_ids(self, folder, run)
        loaded = ((key, self.get(model.Rejudgement, key)) for key in keys)
        return _oldest_first((key, record) for key, record in loaded if record)

    @cached_property
    def withdrawn(self) -> dict[str, str]:
        """Target to withdrawal. One by a revoked key holds too: it supports and excuses nothing."""
        return {record.target: key for key, record in reversed(self.withdrawals.items())}

    @cached_property
    def live_rows(self) -> dict[str, Row]:
        return {key: row for key, row in self.rows.items() if key not in self.withdrawn}

    @cached_property
    def live_sets(self) -> dict[str, OutcomeSet]:
        return {key: one for key, one in self.outcome_sets.items() if key not in self.withdrawn}

    @property
    def live_claims(self) -> dict[str, Row | OutcomeSet]:
        return {**self.live_rows, **self.live_sets}

    @cached_property
    def aside(self) -> dict[str, str]:
        """Run to the set-aside that is in force for it."""
        return {
            record.run: key
            for key, record in reversed(self.set_asides.items())
            if key not in self.withdrawn and not self.state.policy.revoked(record.signer)
        }

    @property
    def first_run(self) -> Run:
        """The oldest run. Every subject in a ledger has one, and it holds the definition."""
        return next(iter(self.runs.values()))

    @cached_property
    def _folder(self) -> GitTree:
        found = self.state.entry(ids.subject_folder(self.subject))
        return self.state.objects.tree(found.oid) if found else EMPTY_TREE

    def _files(self, kind: type[Filed], prefix: str = "") -> Iterator[tuple[str, TreeEntry]]:
        top = self._folder.get(model.FOLDERS[kind])
        if not top:
            return iter(())
        tree = self.state.objects.tree
        folders = (fan for _, fan in tree(top.oid).entries(prefix[:2])) if kind is Run else [top]
        files = (file for folder in folders for file in tree(folder.oid).entries(prefix))
        return ((name.removesuffix(".toml"), entry) for name, entry in files)


class PathChange(NamedTuple):
    path: tuple[str, ...]
    old: TreeEntry | None
    new: TreeEntry | None

    def __str__(self) -> str:
        path = "/".join(self.path)
        if self.old is None:
            return f"adds {path}"
        return f"deletes {path}" if self.new is None else f"edits {path}"


def changed_paths(
    objects: Objects, before: str | None, after: str | None, *above: str, depth: int = _RECORD_DEPTH
) -> Iterator[PathChange]:
    """Yield what differs between the trees with these IDs, down to `depth` names.

    Only subtrees whose IDs differ are opened, whatever the ledger's size.
    """
    was, now, names = objects.compare(before, after)
    # An empty folder has no files to report, yet adding one is a change.
    if above and not (was.data or now.data):
        sides = (TreeEntry(TREE_MODE, oid) if oid else None for oid in (before, after))
        yield PathChange(above, *sides)
    for name in names:
        old, new = was.get(name), now.get(name)
        are_folders = (not old or old.mode == TREE_MODE) and (not new or new.mode == TREE_MODE)
        if are_folders and len(above) + 1 < depth:
            below = (old.oid if old else None, new.oid if new else None)
            yield from changed_paths(objects, *below, *above, name, depth=depth)
        else:
            yield PathChange((*above, name), old, new)


def back_from(objects: Objects, tip: str) -> Iterator[tuple[str, bytes]]:
    """Yield each commit and its bytes along first parents, newest first."""
    at: str | None = tip
    while at:
        try:
            data = objects.read("commit", at)
        except Malformed:
            data = b""  # `admit` refuses it, and names it.
        yield at, data
        at = first_parent(data)


def first_parent(commit: bytes) -> str | None:
    found = _FIRST_PARENT.match(commit)
    return found[1].decode() if found else None


def commits_since(objects: Objects, old: str | None, new: str) -> list[str] | None:
    """Return the commits after `old` up to `new`, oldest first, or None if `old` is not before."""
    line: list[str] = []
    for oid, _ in back_from(objects, new):
        if oid == old:
            return line[::-1]
        line.append(oid)
    with suppress(Malformed):  # The line ends at a commit that `admit` refuses, and names.
        if old and not objects.commit(line[-1]).parents:
            return None
    return line[::-1]
