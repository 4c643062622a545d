"""What runs that no ledger records have left on this host, for each project.

A trial of `add` can fill a cache. The next command must know that, with or without a ledger.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.host.home import state_folder
from ledgerd.records.ids import sha256
from ledgerd.system import disk


def _folder(project: Path) -> Path:
    return state_folder() / "left" / sha256(os.fsencode(project))[:16]


def remember(project: Path, names: Iterable[str]) -> None:
    """Note these paths, spelt as a trace has them. Raise Problem if they cannot be kept."""
    new = sorted(set(names) - remembered(project))
    if not new:
        return
    # A file for each time, so that two commands at once need no lock.
    data, folder = json.dumps(new).encode(), _folder(project)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        disk.write_atomically(folder / f"{sha256(data)[:16]}.json", data)
    except OSError as error:
        raise Problem(
            f"it left {new[0]}, which later runs may read, and that cannot be noted in {folder}: "
            f"{error.strerror}. Delete what it left, and set XDG_STATE_HOME to a folder of yours."
        ) from error


def remembered(project: Path) -> set[str]:
    folder = _folder(project)
    notes = folder.glob("*.json") if os.path.isdir(folder) else ()
    return {name for note in notes for name in json.loads(note.read_bytes())}
