"""Which bytes of a shared folder each copy of a ledger still wants."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ledgerd.store.kept import Kept
from ledgerd.system import disk


def of_others(kept: Kept) -> set[str]:
    if not kept.hold:
        return set()
    files = (path for path in disk.listing(kept.hold.parent) if path.stem != kept.hold.name)
    return {digest for path in files for digest in _read(path)}


def release(kept: Kept, digests: Collection[str]) -> None:
    if not (kept.hold and kept.hold.exists() and digests):
        return
    # Moved aside and not rewritten, since a run may be adding to it. Others still count it there.
    aside = kept.hold.with_suffix(".old")
    if not aside.exists():
        kept.hold.rename(aside)
    kept.note_held(_read(aside).difference(digests))
    aside.unlink()


def _read(path: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return set(path.read_text(errors="replace").split())
    return set()
