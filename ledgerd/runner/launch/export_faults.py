"""What went wrong only because a run was made from an export, and so says nothing of its commit."""

import mmap
import os
from collections.abc import Iterable

from ledgerd.base.text import listed
from ledgerd.project.export import Export
from ledgerd.records.endings import Why
from ledgerd.records.model import Run
from ledgerd.runner.collect.collector import Collector
from ledgerd.system import files


def missed_file(export: Export, misses: Iterable[str]) -> str | None:
    """For a run that failed. The files that it looked for last come first."""
    found = []
    for path in misses:
        theirs = export.in_checkout(path)
        name = os.path.relpath(theirs, export.checkout.top)
        is_lacking = theirs != path and os.path.exists(theirs) and not os.path.exists(path)
        is_ours = "__pycache__" in name or name in export.checkout.tracked
        if is_lacking and (
            export.is_lacking(name) or not (is_ours or _holds_tracked(export, name))
        ):
            found.append(name)
    if not found:
        return None
    return (
        f"{Why.EXPORT} has not got {listed(found[::-1], 3)}, which the run looked for, and failed"
    )


def _holds_tracked(export: Export, folder: str) -> bool:
    return any(files.is_inside(name, folder) for name in export.checkout.tracked)


def leaked_path(export: Export, run: Run, collector: Collector) -> str | None:
    """No other run could ever have that path."""
    place = os.fsencode(export.top.parent)
    for name, output in run.outputs.items():
        blobs = [] if output.hidden else collector.blobs.get(name, {}).values()
        if place in os.fsencode(output.value) or any(_holds(blob, place) for blob in blobs):
            return f"{Why.EXPORT} has a temporary path, and output {name!r} holds it"
    return None


def _holds(blob: str | bytes, text: bytes) -> bool:
    if isinstance(blob, bytes) or not os.path.getsize(blob):
        return isinstance(blob, bytes) and text in blob
    with open(blob, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as whole:
        return whole.find(text) >= 0
