"""Whether a replay read the very files that it is meant to make."""

import os
import stat
from contextlib import suppress

from ledgerd.records.model import Stretch
from ledgerd.runner.trace_listing import is_volatile
from ledgerd.system import files
from ledgerd.system.tracing.events import Kind, Seen


def read_by(seen: Seen, stretch: Stretch) -> str | None:
    """Return the name of a file that the run read, and that holds a part of the stretch's end."""
    sizes = set(stretch.answers.values())
    for path in sorted({*seen[Kind.READ]} - {*seen[Kind.WRITE], *seen[Kind.UPDATE]}):
        with suppress(OSError, files.BadFile):
            found = os.stat(path)
            may_be = stat.S_ISREG(found.st_mode) and sizes & {found.st_size, 0}
            if may_be and not is_volatile(path):
                digest, _ = files.hashed(files.look(os.path.realpath(path), path))
                if digest in stretch.answers:
                    return os.path.basename(path)
    return None
