"""Keeps what a run had written when ledgerd was killed. The next command that writes does it."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from ledgerd.base.progress import Progress
from ledgerd.base.secrets import Secret
from ledgerd.host.spool import Note, directions_of
from ledgerd.records import codec
from ledgerd.records.model import Run
from ledgerd.runner.collect.collector import Collector
from ledgerd.runner.collect.conclusion import Conclusion
from ledgerd.runner.collect.earlier_files import Before
from ledgerd.store.kept import Kept
from ledgerd.system import scratch


class _Directions(Struct):
    scratch: str
    folder: str
    stamps: dict[str, tuple[int, int, int]]
    not_kept: list[str]
    secrets: list[str]
    """Only their names."""


def prepare(note: Note, top: Path, collector: Collector, not_kept: Collection[str]) -> None:
    """`top` is the scratch folder that holds the run's folder and its logs."""
    folder, names = str(collector.folder.relative_to(top)), [s.name for s in collector.secrets]
    directions = _Directions(str(top.parent), folder, collector.before.stamps, [*not_kept], names)
    with suppress(OSError):
        # Unlike msgspec's, this encoder takes file names that are not UTF-8.
        note.leave_directions(json.dumps(structs.asdict(directions)).encode())
        scratch.hold(top, note.path)


@contextmanager
def rescue(kept: Kept, progress: Progress, record: bytes, note: Path) -> Iterator[bytes]:
    """Yields the record that is to stand for the run, and then removes the run's folder."""
    top = None
    with suppress(Exception):  # The record matters more than the bytes.
        told = msgspec.convert(json.loads(directions_of(note).read_bytes()), _Directions)
        run, top = codec.parse(record), scratch.held_for(Path(told.scratch), note)
        if top and isinstance(run, Run):
            conclusion = _conclusion(run, told, top, kept, progress)
            found = conclusion.unfinished(structs.replace(run, written={}))
            # A complete one already has the hashes of what has now been kept.
            record = record if run.outcome else codec.dump(found)
    yield record
    if top:
        scratch.remove(top)


def _conclusion(
    run: Run, told: _Directions, top: Path, kept: Kept, progress: Progress
) -> Conclusion:
    collector = Collector(top / told.folder, run.definition.outputs, set(), Before(told.stamps))
    # The values are gone with the process. Every file holds the empty one, and so is held back.
    collector.secrets = [Secret(name, "") for name in told.secrets]
    logs = {name: top / name for name in ("stdout", "stderr") if (top / name).exists()}
    return Conclusion(
        collector=collector,
        root=top,
        not_kept=told.not_kept,
        kept=kept,
        progress=progress,
        logs=logs,
    )
