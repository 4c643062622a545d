"""The store of kept bytes: where it is, and holding it to a size."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.host.home import Home
from ledgerd.host.spool import read_run
from ledgerd.outputs import manifest
from ledgerd.outputs.masks.pieces import printed_index
from ledgerd.outputs.parts import TREES
from ledgerd.records.codec import Malformed
from ledgerd.records.model import Output, Run
from ledgerd.rules import ancestry, dissent
from ledgerd.rules.state import Dossier
from ledgerd.runner.capture.state import folder_of, open_captures
from ledgerd.runner.collect.trouble import why_unjudged
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import disk
from ledgerd.workflows.admin import litter
from ledgerd.workflows.session import Session


class Swept(Struct):
    before: int = 0
    removed: list[Path] = []
    freed: int = 0
    protected: int = 0
    """In bytes, as the others are."""
    foreign: int = 0
    """In a shared store, and of no run that this host knows."""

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
        root = ancestry.first_commit(session.git.objects, session.state().commit)
        target = disk.make_folder(folder.resolve() / root[:16])
        if not os.access(target, os.W_OK | os.X_OK):
            raise Problem(f"{target} cannot be written to by this account")
    old, new = home.kept, Kept(target or home.kept.own)
    if old.shared and not old.shared.is_dir():
        session.progress.note(f"{old.shared} is not there, so nothing was copied from it")
    moving = [path for path in old.files() if not path.is_relative_to(new.own)]
    with session.progress.working("copying kept bytes"):
        for path in moving:
            new.add(path.name, path)
        new.sync()
    home.set_shared_store(target)
    for path in moving:
        if path.is_relative_to(old.own) and new.has(path.name):
            path.unlink()
    return len(moving)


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
    known, needed = set(), {digest for run in unfinished for digest in _digests(run, kept)}
    for dossier in session.state().dossiers():
        protected = _protected(dossier)
        for key, run in dossier.runs.items():
            known |= (digests := set(_digests(run, kept)))
            needed |= digests if key in protected else set()
        for record in dossier.rejudgements.values():
            needed |= set(_of_outputs(record.outputs.values(), kept))
    done, spare = Swept(litter=litter.sweep(home, dry_run)), []
    for path, size, touched in _stored(kept):
        done.before += size
        # A run keeps its bytes before its record says that they are its own.
        if path.name in needed or touched >= since:
            done.protected += size
        elif path.name not in known and not path.is_relative_to(kept.own):
            done.foreign += size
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
    return done


def _stored(kept: Kept) -> Iterator[tuple[Path, int, float]]:
    for path in kept.files():
        with suppress(FileNotFoundError):
            found = path.stat()
            yield path, found.st_size, found.st_mtime


def _in_progress(home: Home) -> Iterator[Path]:
    """The runs that may be keeping bytes just now. A capture does so only as it ends."""
    if disk.is_locked(folder_of(home.path) / "lock"):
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


def _protected(dossier: Dossier) -> set[str]:
    """Dissent, what it dissents from, unjudged and rejudged runs, each row's first evidence,
    each reference, and each signer's last trace."""
    runs = dossier.runs
    keys = {key for key, run in runs.items() if run.end == "failed" or why_unjudged(run)}
    keys |= {record.run for record in dossier.rejudgements.values()}
    keys |= {row.evidence[0] for row in dossier.rows.values()}
    near = {run.masks: key for key, run in reversed(runs.items()) if run.mask_set.reference}
    keys.update(near.values())
    keys.update(
        {run.signer: key for key, run in runs.items() if run.trace and run.outcome}.values()
    )
    for row in dossier.rows.values():
        said = dissent.verdicts(dossier, row.masks, row.outcome)
        keys |= {key for key in said if said[key] is not dissent.Verdict.AGREES}
    complete = {key: (run.masks, run.outcome) for key, run in runs.items() if run.outcome}
    if not dossier.live_rows and len(set(complete.values())) > 1:
        keys |= complete.keys()
    return keys


def _digests(run: Run, kept: Kept) -> Iterator[str]:
    yield from run.logs.values()
    yield from filter(None, [run.trace and run.trace.listing])
    yield from (item.sha256 for item in run.definition.inputs)
    yield from _of_outputs(run.files.values(), kept)


def _of_outputs(outputs: Iterable[Output], kept: Kept) -> Iterator[str]:
    for output in outputs:
        yield from (output.raw, *output.sidecars.values(), output.decoded or "")
        with suppress(NotKept):
            if output.type in TREES:
                yield from (m.sha256 for m in manifest.parse(kept.fetch(output.raw).read()))
        with suppress(NotKept):
            if output.decoded:
                yield from (e.get("json", "") for e in printed_index(output, kept.fetch).values())
