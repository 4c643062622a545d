"""What the system tells of this machine and this account, and what systemd is told."""

import mmap
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

from ledgerd.system import IS_LINUX, IS_WINDOWS, NAME

NO_RANDOMIZE = 0x0040000
TERMINAL = "CONIN$" if IS_WINDOWS else "/dev/tty"
_NVIDIA = Path("/proc/driver/nvidia/gpus")


def host_name() -> str:
    return socket.gethostname()


def is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def account() -> tuple[list[str], set[str]]:
    """Return this account's homes and its names. The variables may differ from the system's."""
    if sys.platform == "win32":
        return [os.environ.get("USERPROFILE", "")], {os.environ.get("USERNAME", "")}
    import pwd

    homes, names = [os.environ.get("HOME", "")], {os.environ.get("USER", "")}
    with suppress(KeyError):
        found = pwd.getpwuid(os.getuid())
        homes.append(found.pw_dir)
        names.add(found.pw_name)
    return homes, names


def usual_state_folder() -> Path:
    if sys.platform == "win32":
        import platformdirs

        return platformdirs.user_state_path()
    return Path.home() / ".local/state"


def agent_socket() -> socket.socket:
    """Return a socket to connect to ssh-agent with. Raise OSError if it takes none."""
    if sys.platform == "win32":
        raise OSError("on Windows this takes the private key's own file")
    return socket.socket(socket.AF_UNIX)


def release_memory() -> None:
    """Hand back what glibc would keep of all that has been freed."""
    import ctypes

    if IS_LINUX:
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def _kernel() -> tuple[str, str, str]:
    """Return its name, its release and the architecture, which is spelt as Linux does."""
    if sys.platform == "win32":
        major, minor, build = sys.getwindowsversion()[:3]
        own = os.environ.get("PROCESSOR_ARCHITECTURE", "").lower()
        return NAME, f"{major}.{minor}.{build}", {"amd64": "x86_64"}.get(own, own)
    system = os.uname()
    return system.sysname, system.release, system.machine


def read_proc(path: str | Path) -> str:
    with suppress(OSError), open(path if IS_LINUX else os.devnull, errors="replace") as file:
        return file.read(8192)
    return ""


@cache
def conditions() -> dict[str, str]:
    """Return this machine's name, kernel, CPU, GPU and ASLR, as far as they are known."""
    cpu = re.search(r"^(?:model name|CPU part)\s*: (.+)", read_proc("/proc/cpuinfo"), re.MULTILINE)
    cards = "".join(map(read_proc, sorted(_NVIDIA.glob("*/information"))))
    aslr = read_proc("/proc/sys/kernel/randomize_va_space").strip()
    if int(read_proc("/proc/self/personality") or "0", 16) & NO_RANDOMIZE:
        aslr = "0"
    found = {
        "host": host_name(),
        "kernel": " ".join(_kernel()),
        "cpu": cpu[1] if cpu else "",
        "gpu": ", ".join(re.findall(r"^Model:\s*(.+)", cards, re.MULTILINE)),
        "aslr": {"": "", "0": "off"}.get(aslr, "on"),
    }
    return {key: value for key, value in found.items() if value}


@cache
def operating_system() -> str:
    """Return the distribution, its release and the architecture, as `debian 12 x86_64`."""
    _, release, architecture = _kernel()
    if not IS_LINUX:
        # What a monthly update leaves as it is: Windows's build, or the major release of Darwin.
        return f"{NAME.lower()} {release.split('.')[-1 if IS_WINDOWS else 0]} {architecture}"
    text = read_proc("/etc/os-release") or read_proc("/usr/lib/os-release")
    fields = dict(re.findall(r"""^(\w+)=["']?([\w.+-]{1,40})""", text, re.MULTILINE | re.ASCII))
    words = (fields.get("ID", "linux"), fields.get("VERSION_ID"), architecture)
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
    texts = map(read_proc, sorted(_NVIDIA.glob("*/information")))
    fields = (dict(re.findall(r"^([^:\n]+):\s*(.*\S)", text, re.MULTILINE)) for text in texts)
    found = [(one.get("Model", "unknown GPU"), one.get("GPU UUID", "")) for one in fields]
    if found or not (IS_WINDOWS or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))):
        return found
    with suppress(OSError, subprocess.SubprocessError):  # Windows, WSL and gVisor have no list.
        words = ["nvidia-smi", "--list-gpus"]
        said = subprocess.run(words, capture_output=True, errors="replace", timeout=20).stdout
        return re.findall(r"^GPU \d+: (.+) \(UUID: (.+)\)", said, re.MULTILINE)
    return []


def is_cramped() -> bool:
    """Return whether a limit on memory could be why a reader failed."""
    if not IS_LINUX:
        return False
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
