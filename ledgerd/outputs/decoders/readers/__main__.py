"""Takes a format and a limit in bytes, and the file on standard input."""

import errno
import os
import resource
import sys
from importlib import import_module

from ledgerd.outputs.decoders.readers.spill import Entry, Spill
from ledgerd.outputs.node import TooMuch, Undecodable
from ledgerd.system.machine import is_cramped

_SECONDS, _BYTES_A_SECOND = 60, 1 << 20


def _is_this_hosts(error: Exception) -> bool:
    """Such trouble must not become a digest. A seek to a wild place is EINVAL, and the file's."""
    is_lacking = any(
        words in str(error) for words in ("allocation failed", "lloc of size", "not built")
    )
    is_system = getattr(error, "errno", None) not in (None, errno.EINVAL)
    return isinstance(error, MemoryError | ImportError) or is_lacking or is_system


def main(name: str, most: int) -> None:
    os.environ["HDF5_PLUGIN_PRELOAD"] = "::"  # No filter is loaded from this host.
    seconds = _SECONDS + os.fstat(0).st_size // _BYTES_A_SECOND
    if resource.getrlimit(resource.RLIMIT_CPU)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    reader = import_module(f"{__package__}.{'hdf5' if name == 'hdf5' else 'columns'}")
    spill = Spill(sys.stdout.buffer, most)
    index: Entry
    try:
        index = reader.read(name, sys.stdin.buffer, spill)
    except Undecodable as error:
        index = {"error": str(error), "is_limit": isinstance(error, TooMuch)}
    except Exception as error:
        if _is_this_hosts(error):
            raise
        # HDF5 reports a buffer that it could not get as a filter that failed, as it does damage.
        index = {"error": f"it is damaged {name}", "is_limit": False, "is_unsure": is_cramped()}
    spill.finish(index)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # A library may trip over a damaged file once more as it closes it.
