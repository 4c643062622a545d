"""What Linux tells of this machine and of its processes, and what systemd is told."""

import mmap
import os
import re
import socket
import stat
import subprocess
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ledgerd.base.errors import Problem

NO_RANDOMIZE = 0x0040000
_FORKED_WITHOUT_EXEC = 0x40
_NVIDIA = Path("/proc/driver/nvidia/gpus")
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")


class ProcessId(Struct, frozen=True):
    """Which process it is. PIDs, start times and namespaces each repeat, so it takes all."""

    boot: str
    namespace: int
    pid: int
    start: int


class ProcessInfo(NamedTuple):
    process: ProcessId
    name: str
    words: list[str]
    executable: str
    cwd: str
    is_fork: bool
    is_zombie: bool


def identify_process(pid: int) -> ProcessId:
    """Return the identity of a process that has not been reaped. Otherwise raise OSError."""
    boot, namespace = boot_and_namespace()
    return ProcessId(boot=boot, namespace=namespace, pid=pid, start=int(_stat(pid)[19]))


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def describe_process(pid: int) -> ProcessInfo:
    """Return what a process runs. Another user's executable and folder are left empty."""
    fields = _stat(pid)
    return ProcessInfo(
        process=identify_process(pid),
        name=_read_proc(f"/proc/{pid}/comm").strip(),
        words=_read_proc(f"/proc/{pid}/cmdline").split("\0"),
        executable=_link(f"/proc/{pid}/exe"),
        cwd=_link(f"/proc/{pid}/cwd"),
        is_fork=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        is_zombie=fields[0] == b"Z",
    )


def files_being_written(pid: int) -> set[Path]:
    """Return the files that a process has open for writing, as far as this account may see."""
    found = set()
    with suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                # The link's own mode says how the file was opened.
                if entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    found.add(Path(os.readlink(entry)))
    return found


def ticks_since_boot() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // _TICK_NS


def wall_time_ns(ticks: int) -> int:
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + ticks * _TICK_NS


def _stat(pid: int) -> list[bytes]:
    """Return the fields after the process's name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


@cache
def boot_and_namespace() -> tuple[str, int]:
    """Return this boot's ID and this PID namespace. Raise Problem if /proc is not usable."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return boot, os.stat("/proc/self/ns/pid").st_ino
    raise Problem("ledgerd tells processes apart through Linux's /proc, which is not usable here")


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _read_proc(path: str | Path) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(8192)
    except OSError:
        return ""


@cache
def conditions() -> dict[str, str]:
    """Return this machine's name, kernel, CPU, GPU and ASLR, as far as they are known."""
    system = os.uname()
    cpu = re.search(r"^(?:model name|CPU part)\s*: (.+)", _read_proc("/proc/cpuinfo"), re.MULTILINE)
    cards = "".join(map(_read_proc, sorted(_NVIDIA.glob("*/information"))))
    aslr = _read_proc("/proc/sys/kernel/randomize_va_space").strip()
    if int(_read_proc("/proc/self/personality") or "0", 16) & NO_RANDOMIZE:
        aslr = "0"
    found = {
        "host": system.nodename,
        "kernel": f"{system.sysname} {system.release} {system.machine}",
        "cpu": cpu[1] if cpu else "",
        "gpu": ", ".join(re.findall(r"^Model:\s*(.+)", cards, re.MULTILINE)),
        "aslr": {"": "", "0": "off"}.get(aslr, "on"),
    }
    return {key: value for key, value in found.items() if value}


@cache
def operating_system() -> str:
    """Return the distribution, its release and the architecture, as `debian 12 x86_64`."""
    text = _read_proc("/etc/os-release") or _read_proc("/usr/lib/os-release")
    fields = dict(re.findall(r"""^(\w+)=["']?([\w.+-]{1,40})""", text, re.MULTILINE | re.ASCII))
    words = (fields.get("ID", "linux"), fields.get("VERSION_ID"), os.uname().machine)
    return " ".join(filter(None, words))


def gpus(visible: str | None) -> str:
    """Return the model and number of the GPUs that this CUDA_VISIBLE_DEVICES lets a run use."""
    cards = _cards()
    models = [model for model, _ in cards] if visible is None else []
    for word in (word.strip() for word in (visible or "").split(",")):
        fits = [m for n, (m, uuid) in enumerate(cards) if word == str(n) or uuid.startswith(word)]
        is_device = word.isdecimal() or word.startswith(("GPU-", "MIG-"))
        # A part of a card has a name of its own, and a container may hide the driver's list.
        is_unlisted = not cards or word.startswith("MIG-")
        if not (is_device and (fits or is_unlisted)):
            break  # CUDA stops at the first that it does not know.
        models.append(fits[0] if fits else "unknown GPU")
    counts = sorted(Counter(models).items())
    return ", ".join(f"{number} x {model}" for model, number in counts)[:200].strip() or "none"


@cache
def _cards() -> list[tuple[str, str]]:
    """Return the model and the UUID of each of NVIDIA's cards, in the order of the bus."""
    texts = map(_read_proc, sorted(_NVIDIA.glob("*/information")))
    fields = (dict(re.findall(r"^([^:\n]+):\s*(.*\S)", text, re.MULTILINE)) for text in texts)
    found = [(one.get("Model", "unknown GPU"), one.get("GPU UUID", "")) for one in fields]
    if found or not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        return found
    with suppress(OSError, subprocess.SubprocessError):  # WSL and gVisor have no such list.
        words = ["nvidia-smi", "--list-gpus"]
        said = subprocess.run(words, capture_output=True, errors="replace", timeout=20).stdout
        return re.findall(r"^GPU \d+: (.+) \(UUID: (.+)\)", said, re.MULTILINE)
    return []


def mapped_files(pid: int) -> set[str]:
    """Return the files that a process has mapped to run, as far as this account may see."""
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        rows = (line.rstrip(b"\n").split(None, 5) for line in maps)
        paths = {os.fsdecode(row[5]) for row in rows if row[5:] and b"x" in row[1]}
        return {path for path in paths if path[0] == "/" and not path.endswith(" (deleted)")}
    return set()


def is_cramped() -> bool:
    """Return whether a limit on memory could be why a reader failed."""
    no_reserve, room = 0x4000, 8 << 30  # Twice HDF5's largest chunk. None of it is touched.
    try:
        mmap.mmap(-1, room, mmap.MAP_PRIVATE | no_reserve).close()
    except OSError:
        return True
    return False


class SystemdNotifier:
    """systemd's readiness and watchdog protocol: one datagram for each message."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child can speak for the daemon.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        self.interval = int(microseconds) / 4e6 if microseconds.isdigit() else float("inf")
        self._pinged = 0.0

    def say(self, message: str) -> None:
        if self._address:
            address = re.sub(r"\A@", "\0", self._address)  # An abstract socket.
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, address)

    def still_alive(self) -> None:
        if time.monotonic() - self._pinged >= self.interval / 2:
            self._pinged = time.monotonic()
            self.say("WATCHDOG=1")


def last_pid() -> int:
    """Return the ID of the newest process or thread."""
    return int(Path("/proc/loadavg").read_text().split()[-1])
