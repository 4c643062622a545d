"""`gc`: removes what killed commands left, and holds the store of kept bytes to a size."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from stat import S_ISREG

import click
from msgspec import Struct, field
from rich.filesize import decimal

from ledgerd.actions import uploads
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.host import spool
from ledgerd.host.home import Home
from ledgerd.ledger import LocalLedger
from ledgerd.queries import kept_bytes
from ledgerd.records.codec import Malformed
from ledgerd.records.model import Run
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import INLINE, Result
from ledgerd.runner.captures import captures_folder, open_captures
from ledgerd.store.kept import Kept, stop_wanting, wanted_by_others
from ledgerd.system import disk

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(i?))?(b?)", re.IGNORECASE)
_BLOCK = 4096
_DAY = 86400
# Files whose writers take no lock. Each is written in moments.
_UNLOCKED = (".*.tmp", "spool/*/.*.tmp", "queue/*/.*.tmp")
_OF_GIT = ("objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/??/tmp_*")


class StoreSizes(Struct):
    """In bytes, but for the number of files that were `removed`."""

    before: int = 0
    removed: int = 0
    freed: int = 0
    protected: int = 0
    foreign: int = 0
    """In a shared folder, and perhaps needed by another host."""


class GcResult(Result):
    sizes: StoreSizes = field(name=INLINE)
    after: int
    litter: int
    dry_run: bool


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 500M, 2GiB, 1.5GB or 0")
    # As in coreutils: G and GiB count in 1024s, and GB in 1000s.
    base = 1000 if match[4] and not match[3] else 1024
    return int(Fraction(match[1]) * base ** " kmgt".index((match[2] or " ").lower()))


@options.value("--max-size SIZE", "Such as 10G. Without it, only litter goes.", callback=_size)
@options.flag("--dry-run", "Only say what would go.")
def command(max_size: int | None, dry_run: bool) -> GcResult:
    """Hold the store of kept bytes to a size, removing the oldest first.

    It keeps the bytes of dissent, of rejudged runs and of each row's first evidence, and exits 1
    if those alone are over the size. The ledger itself loses nothing.

    Example: ledgerd gc --max-size 10G
    """
    ledger = options.ledger()
    sizes, litter = _trim(ledger, max_size, dry_run), _remove_litter(ledger.home, dry_run)
    verb, holds = ("would remove", "would hold") if dry_run else ("removed", "holds")
    after, code = sizes.before - sizes.freed, 0
    lines: list[Line] = [
        f"the store {holds} {decimal(after)}, of which {decimal(sizes.protected)} is dissent, "
        "rejudged, a row's first evidence or in use"
    ]
    if litter:
        lines += [f"{verb} {decimal(litter)} that killed commands had left"]
    if sizes.foreign:
        lines += [f"{decimal(sizes.foreign)} is in the shared folder, and another host may need it"]
    if max_size is None:
        lines += ["No kept bytes were removed. --max-size SIZE removes the oldest of the rest."]
    else:
        lines.insert(0, f"{verb} {count(sizes.removed, 'file')}, {decimal(sizes.freed)}")
        if after > max_size:
            lines += [yellow(f"still over {decimal(max_size)}: what is left is never removed")]
            code = 1
    if sizes.removed:
        lines += ["A run whose bytes are gone cannot be rejudged if its masks change."]
    return GcResult(sizes, after, litter, dry_run, code=code, lines=lines)


def _trim(ledger: LocalLedger, most: int | None, dry_run: bool) -> StoreSizes:
    """Remove the oldest bytes that nothing needs, until at most `most` are left."""
    kept = ledger.home.kept
    since, unfinished = _unfinished_runs(ledger.home)
    known, needed, elsewhere = _weigh(ledger, unfinished)
    elsewhere |= wanted_by_others(kept)
    sizes, spare, let_go = StoreSizes(), [], set()
    for path, size, touched in _stored(kept):
        sizes.before += size
        # A run keeps its bytes before its record says that they are its own.
        if path.name in needed or touched >= since:
            sizes.protected += size
        elif path.is_relative_to(kept.own) or (path.name in known and path.name not in elsewhere):
            spare.append((path.name in known, touched, path, size))
        else:
            sizes.foreign += size
            let_go |= {path.name} & known
    if most is None or sizes.before <= most:
        return sizes
    for _, touched, path, size in sorted(spare):
        with suppress(FileNotFoundError):
            if sizes.before - sizes.freed > most and path.stat().st_mtime == touched:
                if not dry_run:
                    path.unlink()
                let_go.add(path.name)
                sizes.removed, sizes.freed = sizes.removed + 1, sizes.freed + size
    if not dry_run:
        stop_wanting(kept, let_go)
    return sizes


def _unfinished_runs(home: Home) -> tuple[float, list[Run]]:
    """Return since when runs may have been keeping bytes, and all that are not yet committed."""
    # In this order, a run that ends meanwhile is met twice rather than never.
    now, dead = time.time(), set(home.spool.pending())
    is_ending = disk.is_locked(captures_folder(home.path) / "lock")  # A capture keeps bytes then.
    captures = [capture.record_file for capture in open_captures(home.path)]
    started = [path for path in disk.listing(home.spool.started) if path not in dead]
    going = list(_runs_in([*captures, *started] if is_ending else started))
    others = list(_runs_in([*captures, *disk.listing(home.spool.started)]))
    others += _runs_in(home.spool.waiting())
    others += _runs_in(home.spool.parked_files())
    # File times are coarser than the clock.
    starts = [datetime.fromisoformat(run.at).timestamp() - 2 for run in going]
    return min([now, *starts]), going + others


def _runs_in(paths: Iterable[Path]) -> Iterator[Run]:
    for path in paths:
        with suppress(OSError, Malformed):
            yield spool.read_run(path)[1]


def _weigh(ledger: LocalLedger, unfinished: list[Run]) -> tuple[set[str], set[str], set[str]]:
    """Return the files of every known run, those that this host needs, and those another may."""
    kept, state = ledger.home.kept, ledger.state()
    needed = {digest for run in unfinished for digest in kept_bytes.of_run(run, kept)}
    if ledger.bucket:
        needed |= {path.name for paths in uploads.owed(ledger, state).values() for path in paths}
    known, elsewhere = set[str](), set[str]()
    for dossier in state.dossiers():
        digests = {key: set(kept_bytes.of_run(run, kept)) for key, run in dossier.runs.items()}
        known.update(*digests.values())
        needed.update(*(digests[key] for key in kept_bytes.worth_keeping(dossier) & {*digests}))
        needed |= kept_bytes.listings(dossier)
        elsewhere.update(*(digests[key] for key in kept_bytes.may_be_cited_first(dossier)))
        for record in dossier.rejudgements.values():
            needed.update(kept_bytes.of_outputs(record.outputs.values(), kept))
    for names in (known, needed):
        names |= {pack.path.name for pack in kept.packs() if not names.isdisjoint(pack.places)}
    return known, needed, elsewhere


def _stored(kept: Kept) -> Iterator[tuple[Path, int, float]]:
    for path in (*kept.files(), *(pack.path for pack in kept.packs())):
        with suppress(FileNotFoundError):
            found = path.stat()
            # A sparse file counts for the room that it takes. A tiny one may seem to take none.
            yield path, min(found.st_size, max(disk.room_taken(found), _BLOCK)), found.st_mtime


def _remove_litter(home: Home, dry_run: bool) -> int:
    """Remove what killed commands left, and return its bytes in the ledger and the store."""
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
        captures = captures_folder(home.path)
        with suppress(OSError), (captures / "lock").open("r+b") as lock:
            if disk.try_lock(lock.fileno()):  # Or a `begin` or an `end` is at work.
                for folder in captures.glob("*/"):
                    if folder.is_dir() and not (folder / "record.toml").exists():
                        disk.remove_tree(folder)
    return freed


def _suspects(home: Home) -> Iterator[tuple[Path, float]]:
    """Yield each file that may be litter, with the seconds that it must have been left alone."""
    yield from ((path, 0) for path in home.kept.drafts())
    yield from ((path, _DAY) for pattern in _UNLOCKED + _OF_GIT for path in home.path.glob(pattern))
    needed = {*map(spool.directions_of, disk.listing(home.spool.started))}
    for path in set(home.spool.started.glob(".*")) - needed:
        yield path, 0 if path.name.startswith(f".{spool.this_host()}.") else spool.LONGEST_RUN
