"""What killed commands leave behind."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from ledgerd.host import spool
from ledgerd.host.home import Home
from ledgerd.runner.captures import captures_folder
from ledgerd.system import disk

# For files whose writers take no lock. Each is written in moments.
_DAY = 86400
_UNLOCKED = (".*.tmp", "spool/*/.*.tmp", "queue/*/.*.tmp", "objects/pack/tmp_*", "objects/??/tmp_*")


def sweep(home: Home, dry_run: bool) -> int:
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
