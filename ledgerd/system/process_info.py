"""What is known of one process, on any system."""

import hashlib
import socket
import time
from typing import NamedTuple

from msgspec import Struct

from ledgerd.system import NAME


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


class WallClock:
    """How a system names processes that has no ID for a boot: their start is a time of day."""

    @staticmethod
    def boot_and_namespace() -> tuple[str, int]:
        host = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]
        return f"{NAME.lower()} {host}", 0

    @staticmethod
    def now() -> int:
        return time.time_ns() // 1000

    @staticmethod
    def wall_time_ns(start: int) -> int:
        return start * 1000
