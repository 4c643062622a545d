"""What killed commands leave behind.

MEND_ The store of kept bytes: where it is, and holding it to a size.
"""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from stat import S_ISREG

import click
from msgspec import Struct
from rich.filesize import decimal

from ledgerd.actions import uploads
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.host import spool
from ledgerd.host.home import Home
from ledgerd.host.spool import read_run
from ledgerd.ledger import LocalLedger
from ledgerd.queries import kept_bytes
from ledgerd.records.codec import Malformed
from ledgerd.records.model import Run
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.runner.captures import captures_folder, open_captures
from ledgerd.store.kept import Kept, stop_wanting, wanted_by_others
from ledgerd.system import disk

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


def sweep(ledger: LocalLedger, most: int | None, dry_run: bool) -> Swept:
    """Removes the oldest bytes that nothing needs, until at most `most` are left."""
    home, kept, started = ledger.home, ledger.home.kept, time.time()
    # In this order, a run that ends meanwhile is met twice rather than never.
    dead = set(home.spool.pending())
    going = list(_runs_in(path for path in _in_progress(home) if path not in dead))
    unfinished = [*going, *_runs_in(_not_committed(home))]
    # File times are coarser than the clock.
    starts = [datetime.fromisoformat(run.at).timestamp() - 2 for run in going]
    since = min([started, *starts])
    known, needed, wanted_elsewhere = _weighed(ledger, unfinished)
    held, let_go = wanted_by_others(kept), set()
    done, spare = Swept(litter=remove_litter(home, dry_run)), []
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


def _weighed(ledger: LocalLedger, unfinished: list[Run]) -> tuple[set[str], set[str], set[str]]:
    """The bytes of every known run, those that this host needs, and those that another may."""
    kept, state = ledger.home.kept, ledger.state()
    needed = {digest for run in unfinished for digest in kept_bytes.of_run(run, kept)}
    if ledger.bucket:
        needed |= {path.name for paths in uploads.owed(ledger, state).values() for path in paths}
    known, elsewhere = set[str](), set[str]()
    for dossier in state.dossiers():
        protected = kept_bytes.worth_keeping(dossier)
        firsts = kept_bytes.may_be_cited_first(dossier)
        for key, run in dossier.runs.items():
            known |= (digests := set(kept_bytes.of_run(run, kept)))
            needed |= digests if key in protected else set()
            elsewhere |= digests if key in firsts else set()
        for record in dossier.rejudgements.values():
            needed |= set(kept_bytes.of_outputs(record.outputs.values(), kept))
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


_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(i?))?(b?)", re.IGNORECASE)


class GcJson(Json):
    before: int
    after: int
    removed: int
    freed: int
    protected: int
    foreign: int
    litter: int
    dry_run: bool


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (match := _SIZE.fullmatch(text.strip())):
        raise click.BadParameter(f"{text!r} is not a size such as 500M, 2GiB, 1.5GB or 0")
    # As in coreutils: G and GiB count in 1024s, and GB in 1000s.
    base = 1000 if match[4] and not match[3] else 1024
    return int(Fraction(match[1]) * base ** " kmgt".index((match[2] or " ").lower()))


@options.value("--max-size SIZE", "Such as 10G. Without it, only litter goes.", callback=_size)
@options.flag("--dry-run", "Only say what would go.")
def command(max_size: int | None, dry_run: bool) -> Reply:
    """Hold the store of kept bytes to a size, removing the oldest first.

    It keeps the bytes of dissent, of rejudged runs and of each row's first evidence, and exits 1
    if those alone are over the size. The ledger itself loses nothing.

    Example: ledgerd gc --max-size 10G
    """
    done = sweep(options.session(), max_size, dry_run)
    is_over = max_size is not None and done.after > max_size
    data = GcJson.of(done, removed=len(done.removed), dry_run=dry_run)
    gone = f"{count(len(done.removed), 'file')}, {decimal(done.freed)}"
    verb = "would remove" if dry_run else "removed"
    lines: list[Line] = [] if max_size is None else [f"{verb} {gone}"]
    lines += [
        f"the store {'would hold' if dry_run else 'holds'} {decimal(done.after)}, of which "
        f"{decimal(done.protected)} is dissent, rejudged, a row's first evidence or in use"
    ]
    if done.litter:
        lines += [f"{verb} {decimal(done.litter)} that killed commands had left"]
    if done.foreign:
        lines += [f"{decimal(done.foreign)} is in the shared folder, and another host may need it"]
    if max_size is None:
        lines += ["No kept bytes were removed. --max-size SIZE removes the oldest of the rest."]
    elif is_over:
        lines += [yellow(f"still over {decimal(max_size)}: what is left is never removed")]
    if done.removed:
        lines += ["A run whose bytes are gone cannot be rejudged if its masks change."]
    return reply_of(int(is_over), data, lines)


# For files whose writers take no lock. Each is written in moments.
_DAY = 86400
_UNLOCKED = (".*.tmp", "spool/*/.*.tmp", "queue/*/.*.tmp", "objects/pack/tmp_*", "objects/??/tmp_*")


def remove_litter(home: Home, dry_run: bool) -> int:
    """Returns the bytes that it held in the ledger and the store."""
    freed = 0
    for path, least_age in _suspects(home):
        with suppress(OSError):
            found = path.lstat()
            # An empty one may be about to be locked.
            age = time.time() - found.st_mtime - (0 if found.st_size else 60)
            if S_ISREG(found.st_mode) and age >= least_age and not disk.is_locked(path):
                if not dry_run:
                    path.unlink()
                freed += found.st_size
    if not dry_run:
        disk.sweep_scratch(disk.scratch_root())
        _sweep_captures(captures_folder(home.path))
    return freed


def _suspects(home: Home) -> Iterator[tuple[Path, float]]:
    """Each with the seconds for which it must have been left alone."""
    yield from ((path, 0) for path in home.kept.drafts())
    yield from ((path, _DAY) for pattern in _UNLOCKED for path in home.path.glob(pattern))
    needed = {*map(spool.directions_of, disk.listing(home.spool.started))}
    for path in set(home.spool.started.glob(".*")) - needed:
        yield path, 0 if path.name.startswith(f".{spool.this_host()}.") else spool.LONGEST_RUN


def _sweep_captures(captures: Path) -> None:
    """A `begin` or an `end` that is at work holds the lock."""
    with suppress(OSError), (captures / "lock").open("r+b") as lock:
        for folder in captures.glob("*/") if disk.try_lock(lock.fileno()) else ():
            if folder.is_dir() and not (folder / "record.toml").exists():
                disk.remove_tree(folder)
