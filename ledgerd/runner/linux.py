"""What only Linux can tell: a process's identity, and the conditions of the machine."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from ledgerd.errors import Problem
from ledgerd.records.model import Process
from ledgerd.records.text import clip

_NO_RANDOMIZE = 0x0040000


def identify(pid: int) -> Process:
    """Of a child that has not been reaped. PIDs, start times and namespaces each repeat alone."""
    fields = _stat(Path(f"/proc/{pid}"))
    boot, namespace = boot_and_namespace()
    return Process(boot=boot, namespace=namespace, pid=pid, start=int(fields[19]))


def group_is_alive(group: int) -> bool:
    with suppress(PermissionError):
        try:
            os.killpg(group, 0)
        except ProcessLookupError:
            return False
    # Zombies answer too, and a container may have no init to reap them.
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, _, its_group = _stat(folder)[:3]
            if int(its_group) == group and state != b"Z":
                return True
    return False


def _stat(folder: Path) -> list[bytes]:
    """The fields after the process's name, which may hold anything."""
    return (folder / "stat").read_bytes().rpartition(b")")[2].split()


@cache
def boot_and_namespace() -> tuple[str, int]:
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return boot, os.stat("/proc/self/ns/pid").st_ino
    raise Problem("ledgerd tells processes apart through Linux's /proc, which is not usable here")


@cache
def machine() -> dict[str, str]:
    system = os.uname()
    cpu = re.search(r"^(?:model name|CPU part)\s*: (.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    cards = "".join(map(_read, sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))))
    aslr = _read("/proc/sys/kernel/randomize_va_space").strip()
    if int(_read("/proc/self/personality") or "0", 16) & _NO_RANDOMIZE:
        aslr = "0"
    found = {
        "host": system.nodename,
        "kernel": f"{system.sysname} {system.release} {system.machine}",
        "cpu": cpu[1] if cpu else "",
        "gpu": ", ".join(re.findall(r"^Model:\s*(.+)", cards, re.MULTILINE)),
        "aslr": {"": "", "0": "off"}.get(aslr, "on"),
    }
    return {key: clip(value, 300) for key, value in found.items() if value}


def _read(path: str | Path) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(8192)
    except OSError:
        return ""
