"""Sends the bucket what this host owes it. That follows from the ledger, so none is forgotten."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.host import stamps, state_files
from ledgerd.host.home import Home
from ledgerd.ledger import LocalLedger
from ledgerd.queries import kept_bytes
from ledgerd.records.ids import sha256
from ledgerd.rules.state import Dossier, State, changed_paths
from ledgerd.runner.run_record import why_unjudged
from ledgerd.store.blob import Blob
from ledgerd.store.bucket import AT_ONCE, PART, Bucket, BucketTrouble
from ledgerd.store.kept import Kept
from ledgerd.system import disk


class UploadInfo(Struct):
    files: int = 0
    size: int = 0
    unsent: int = 0
    trouble: str | None = None


class LastUpload(UploadInfo):
    at: str | None = None
    tree: str | None = None
    """Nothing is owed for the ledger as it was with this tree."""


def upload(ledger: LocalLedger, is_thorough: bool = False) -> UploadInfo | None:
    """Send what is owed, and return how it went, trouble included. Return None without a bucket.

    A thorough upload believes only the bucket's own listing.
    """
    home, bucket, done = ledger.home, ledger.bucket, UploadInfo()
    if not bucket:
        return None
    on_wait = partial(ledger.progress.note, "waiting for an upload to end")
    with disk.locked(home.bucket_file.with_name("lock"), on_wait):
        state, began, tree = ledger.state(), stamps.now(), last(home).tree
        marks = owed(ledger, state, is_thorough)
        try:
            with ledger.progress.working(f"sharing bytes with {bucket.place}"):
                sizes = bucket.sizes() if is_thorough else None
                if is_thorough and sizes is None:
                    bucket.look(expected(state))
                for mark in list(marks):
                    _send(home.kept, bucket, marks[mark], sizes, done)
                    disk.make_folder(mark.parent)
                    mark.touch()
                    del marks[mark]
            tree = state.tree
        except (BucketTrouble, OSError) as error:
            done.trouble, done.unsent = str(error), len(set(chain(*marks.values())))
        noted = LastUpload(**structs.asdict(done), at=began, tree=tree)
        with suppress(OSError):
            state_files.save(_folder(home) / "last.json", noted)
    return done


def look(ledger: LocalLedger, bucket: Bucket) -> UploadInfo:
    """Return whether the bucket answers, and how much it is owed. Nothing is sent."""
    state = ledger.state()
    unsent = len(set(chain(*owed(ledger, state).values())))
    try:
        bucket.look(expected(state))
    except BucketTrouble as error:
        return UploadInfo(unsent=unsent, trouble=str(error))
    return UploadInfo(unsent=unsent)


def last(home: Home) -> LastUpload:
    with suppress(Problem):  # Only a short cut: without it, all is looked at again.
        return state_files.load(_folder(home) / "last.json", LastUpload) or LastUpload()
    return LastUpload()


def forget(home: Home) -> None:
    shutil.rmtree(_folder(home), ignore_errors=True)


def owed(ledger: LocalLedger, state: State, is_thorough: bool = False) -> dict[Path, list[Path]]:
    """Return each run's files that are still to be sent, by the mark that will say they were."""
    found, kept = {}, ledger.home.kept
    shares_all = ledger.bucket and ledger.bucket.place.share == "all"
    for dossier in _changed(state, None if is_thorough else last(ledger.home).tree):
        private = kept_bytes.private_in(dossier, kept)
        rejudged = {record.run for record in dossier.rejudgements.values()}
        for key in dossier.runs if shares_all else kept_bytes.worth_sharing(dossier):
            # Until it is judged, a run keeps even the outputs that have `keep = false`.
            if why_unjudged(dossier.runs[key]) and key not in rejudged:
                continue
            digests = set(kept_bytes.for_others(dossier.runs[key], kept)) - private.digests
            paths = [path for path in map(kept.path_of, sorted(digests)) if path]
            name = sha256("".join(path.name for path in paths).encode())
            mark = _folder(ledger.home) / name[:2] / name[2:32]
            if paths and (is_thorough or not mark.exists()):
                found[mark] = [path for path in paths if not private.is_in(Blob.of(path))]
    return found


def expected(state: State) -> Iterator[str]:
    """Yield the digests of files that a bucket of this ledger is likely to have."""
    for dossier in state.dossiers():
        for key in kept_bytes.worth_sharing(dossier):
            yield from (out.raw for out in dossier.runs[key].files.values() if out.has_bytes)


def _send(
    kept: Kept, bucket: Bucket, paths: list[Path], sizes: dict[str, int] | None, done: UploadInfo
) -> None:
    """Send those that the bucket lacks, going by `sizes` if there is such a listing of it."""

    def send(path: Path) -> int | None:
        there = bucket.size(path.name) if sizes is None else sizes.get(path.name)
        size = path.stat().st_size
        if there == size or not kept.has(path.name):
            return None
        bucket.upload(path)
        if sizes is not None:
            sizes[path.name] = size
        return size

    bucket.connect()
    # The first alone, so that an outage is met once. Large ones too, so that Ctrl-C stops them.
    small = [path for path in paths[1:] if path.stat().st_size < PART]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for each, some in ((map, sorted(set(paths) - set(small))), (pool.map, small)):
            for size in each(send, some):
                if size is not None:
                    done.files, done.size = done.files + 1, done.size + size


def _changed(state: State, since: str | None) -> Iterator[Dossier]:
    with suppress(Problem):  # That tree may have been pruned.
        if since:
            every = changed_paths(state.objects, since, state.tree, depth=3)
            return map(state.dossier, [one.path[2] for one in every if one.path[0] == "subjects"])
    return state.dossiers()


def _folder(home: Home) -> Path:
    return home.bucket_file.with_name("sent")
