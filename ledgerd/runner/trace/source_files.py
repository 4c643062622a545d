"""The files that a run read from the source repository without declaring them as inputs."""

import filecmp
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from ledgerd.project.checkout import Checkout
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import Trace
from ledgerd.runner.plan.sources import is_private
from ledgerd.system import files
from ledgerd.system.hashing import hash_file

if TYPE_CHECKING:
    from ledgerd.project.export import Export


def among(procedure: Procedure, hashes: Mapping[str, str]) -> dict[str, str]:
    """Those that Git does not ignore, by their paths from the project's root."""
    export = procedure.export
    root = export.project if export else procedure.root
    if not (checkout := export.checkout if export else Checkout.around(root)):
        return {}
    found = {}
    for path, digest in hashes.items():
        where = export.in_checkout(path) if export else path
        name = os.path.relpath(where, checkout.top)
        if not (name.startswith("../") or any(map(is_private, files.above(name)))):
            is_committed = export and where != path and not export.is_borrowed(name)
            found[name] = (os.path.relpath(where, root), digest, is_committed)
    asked = [name for name, (_, _, known) in found.items() if not known]
    ignored = checkout.ignored(name for name in asked if name not in checkout.tracked)
    return {path: digest for name, (path, digest, _) in found.items() if name not in ignored}


def changed(trace: Trace, procedure: Procedure) -> list[str]:
    """Those that are not as the trace saw them."""
    paths = ((name, procedure.root / name) for name in trace.source_files)
    now = {name: hash_file(path).sha256 for name, path in paths if os.path.isfile(path)}
    return [name for name, digest in trace.source_files.items() if now.get(name) != digest]


def of_another_commit(export: "Export", read: Iterable[str]) -> Iterator[str]:
    """Those that were read from the checkout, and that the export has not got like that."""
    for path in read:
        name = export.name_of(path)
        if name and not files.is_inside(path, str(export.top)) and not export.is_borrowed(name):
            if os.path.isfile(ours := export.top / name):
                yield from () if filecmp.cmp(ours, path, shallow=False) else [path]
            elif name in export.checkout.tracked:
                yield path
