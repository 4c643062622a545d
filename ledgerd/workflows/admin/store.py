"""The store of kept bytes: where it is, and holding it to a size."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.host import state_files
from ledgerd.host.home import Home
from ledgerd.host.spool import read_run
from ledgerd.records.codec import Malformed
from ledgerd.records.model import Run
from ledgerd.repo import audit
from ledgerd.runner.captures import captures_folder, open_captures
from ledgerd.store import bucket
from ledgerd.store.kept import Kept, NotKept, stop_wanting, wanted_by_others
from ledgerd.system import disk
from ledgerd.workflows import needed_bytes, uploads
from ledgerd.workflows.admin import litter
from ledgerd.workflows.session import Session

_BLOCK = 4096
"""A sparse file counts for the room that it takes. A tiny one may seem to take none."""


class Swept(Struct):
    before: int = 0
    removed: list[Path] = []
    freed: int = 0
    protected: int = 0
    """In bytes, as the others are."""
    foreign: int = 0
    """In a shared folder, and perhaps needed by another host."""

    litter: int = 0
    """What killed commands had left, which is no part of the store."""

    @property
    def after(self) -> int:
        return self.before - self.freed


def share(session: Session, folder: Path | None) -> int:
    """Copies the store to `folder`, or back into the ledger. Returns how many files it copied."""
    home, target = session.home, None
    if folder:
        # Each ledger has its own part, so that one's `gc` never meets another's bytes.
        root = audit.first_commit(session.git.objects, session.state().commit)
        target = disk.make_folder(folder.resolve() / root[:16])
        if not os.access(target, os.W_OK | os.X_OK):
            raise Problem(f"{target} cannot be written to by this account")
    old, new = home.kept, Kept(home.kept.own) if not target else home.kept_in(target)
    if old.shared and not old.shared.is_dir():
        session.progress.note(f"{old.shared} is not there, so nothing was copied from it")
    moving = [path for path in old.files() if not path.is_relative_to(target or new.own)]
    with session.progress.working("copying kept bytes"):
        for path in moving:
            new.add(path.name, path)
        # A shared folder has no packs, since each host holds and releases its bytes one by one.
        packs, unpacked = old.packs() if target else [], 0
        for digest in (digest for pack in packs for digest in pack.places):
            with suppress(NotKept):
                new.add(digest, old.fetch(digest).read())
                unpacked += 1
        new.sync()
    home.set_shared_store(target)
    for pack in packs:
        pack.path.unlink(missing_ok=True)
    if old.hold and old.hold != new.hold:
        old.hold.unlink(missing_ok=True)
    for path in moving:
        if path.is_relative_to(old.own) and Kept(target or new.own).has(path.name):
            path.unlink()
    return len(moving) + unpacked


def use_bucket(session: Session, url: str | None, share: bucket.Share | None) -> None:
    """With no URL, only what is shared changes. Nothing changes unless the bucket answers."""
    home, old = session.home, session.bucket and session.bucket.place
    share = share or (old.share if old else "needed")
    if url:
        root = audit.first_commit(session.git.objects, (state := session.state()).commit)
        place = bucket.place_at(url, root, share)
        bucket.Bucket(place, session.progress).look(uploads.expected(state))
    elif old:
        place = structs.replace(old, share=share)
    else:
        raise Problem("--share is for a bucket. Name one: `ledgerd store s3://BUCKET/PREFIX`.")
    uploads.forget(home)
    state_files.save(home.bucket_file, place)


def leave_bucket(session: Session) -> None:
    uploads.forget(session.home)
    session.home.bucket_file.unlink(missing_ok=True)


def sweep(session: Session, most: int | None, dry_run: bool) -> Swept:
    """Removes the oldest bytes that nothing needs, until at most `most` are left."""
    home, kept, started = session.home, session.home.kept, time.time()
    # In this order, a run that ends meanwhile is met twice rather than never.
    dead = set(home.spool.pending())
    going = list(_runs_in(path for path in _in_progress(home) if path not in dead))
    unfinished = [*going, *_runs_in(_not_committed(home))]
    # File times are coarser than the clock.
    starts = [datetime.fromisoformat(run.at).timestamp() - 2 for run in going]
    since = min([started, *starts])
    known, needed, wanted_elsewhere = _weighed(session, unfinished)
    held, let_go = wanted_by_others(kept), set()
    done, spare = Swept(litter=litter.sweep(home, dry_run)), []
    for pack in kept.packs():
        known |= {pack.path.name} if not known.isdisjoint(pack.places) else set()
        needed |= {pack.path.name} if not needed.isdisjoint(pack.places) else set()
    for path, size, touched in _stored(kept):
        done.before += size
        # A run keeps its bytes before its record says that they are its own.
        if path.name in needed or touched >= since:
            done.protected += size
        elif path.is_relative_to(kept.own):
            spare.append((path.name in known, touched, path, size))
        elif path.name not in known or path.name in held or path.name in wanted_elsewhere:
            done.foreign += size
            let_go |= {path.name} & known
        else:
            spare.append((path.name in known, touched, path, size))
    for _, touched, path, size in sorted(spare):
        if most is None or done.after <= most:
            break
        with suppress(FileNotFoundError):
            if path.stat().st_mtime == touched:
                if not dry_run:
                    path.unlink()
                done.removed.append(path)
                done.freed += size
    if most is not None and done.before > most and not dry_run:
        stop_wanting(kept, let_go | {path.name for path in done.removed})
    return done


def _weighed(session: Session, unfinished: list[Run]) -> tuple[set[str], set[str], set[str]]:
    """The bytes of every known run, those that this host needs, and those that another may."""
    kept, state = session.home.kept, session.state()
    needed = {digest for run in unfinished for digest in needed_bytes.of_run(run, kept)}
    if session.bucket:
        needed |= {path.name for paths in uploads.owed(session, state).values() for path in paths}
    known, elsewhere = set[str](), set[str]()
    for dossier in state.dossiers():
        protected = needed_bytes.worth_keeping(dossier)
        firsts = needed_bytes.may_be_cited_first(dossier)
        for key, run in dossier.runs.items():
            known |= (digests := set(needed_bytes.of_run(run, kept)))
            needed |= digests if key in protected else set()
            elsewhere |= digests if key in firsts else set()
        for record in dossier.rejudgements.values():
            needed |= set(needed_bytes.of_outputs(record.outputs.values(), kept))
    return known, needed, elsewhere


def _stored(kept: Kept) -> Iterator[tuple[Path, int, float]]:
    for path in (*kept.files(), *(pack.path for pack in kept.packs())):
        with suppress(FileNotFoundError):
            found = path.stat()
            yield path, min(found.st_size, max(found.st_blocks * 512, _BLOCK)), found.st_mtime


def _in_progress(home: Home) -> Iterator[Path]:
    """The runs that may be keeping bytes just now. A capture does so only as it ends."""
    if disk.is_locked(captures_folder(home.path) / "lock"):
        yield from (capture.record_file for capture in open_captures(home.path))
    yield from disk.listing(home.spool.started)


def _not_committed(home: Home) -> Iterator[Path]:
    yield from (capture.record_file for capture in open_captures(home.path))
    yield from disk.listing(home.spool.started)
    yield from home.spool.waiting()
    yield from home.spool.parked_files()


def _runs_in(paths: Iterable[Path]) -> Iterator[Run]:
    for path in paths:
        with suppress(OSError, Malformed):
            yield read_run(path)[1]
