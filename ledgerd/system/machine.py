"""The conditions of this machine, as Linux tells them."""

import os
import re
from functools import cache
from pathlib import Path

from ledgerd.system.processes import read_proc

NO_RANDOMIZE = 0x0040000


@cache
def describe() -> dict[str, str]:
    system = os.uname()
    cpu = re.search(r"^(?:model name|CPU part)\s*: (.+)", read_proc("/proc/cpuinfo"), re.MULTILINE)
    cards = "".join(map(read_proc, sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))))
    aslr = read_proc("/proc/sys/kernel/randomize_va_space").strip()
    if int(read_proc("/proc/self/personality") or "0", 16) & NO_RANDOMIZE:
        aslr = "0"
    found = {
        "host": system.nodename,
        "kernel": f"{system.sysname} {system.release} {system.machine}",
        "cpu": cpu[1] if cpu else "",
        "gpu": ", ".join(re.findall(r"^Model:\s*(.+)", cards, re.MULTILINE)),
        "aslr": {"": "", "0": "off"}.get(aslr, "on"),
    }
    return {key: value for key, value in found.items() if value}


def is_cramped() -> bool:
    """Whether a limit on memory could be why a reader failed."""
    import mmap

    no_reserve, room = 0x4000, 8 << 30  # Twice HDF5's largest chunk. None of it is touched.
    try:
        mmap.mmap(-1, room, mmap.MAP_PRIVATE | no_reserve).close()
    except OSError:
        return True
    return False
