"""The parent of a command, which adopts every process that the command leaves, and ends them.

It is run as a script, with only the standard library, and is given the command's PID and a folder.
Any byte on its standard input means "end them all", and it reports on its standard output. If the
input closes with no byte, ledgerd has died, and the folder is removed too.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

_PATIENCE = 5
_ORDERS, _REPORT = 0, 1


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    parent = int(file.read().rpartition(b")")[2].split()[1])
            except (OSError, IndexError):
                continue
            children.setdefault(parent, []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _tell(line: str) -> None:
    with suppress(BrokenPipeError):
        os.write(_REPORT, f"{line}\n".encode())


def _reap(command: int) -> bool:
    """Collect the processes that have ended, and return whether any is left."""
    try:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return True
            if pid == command:
                _tell(f"status {os.waitstatus_to_exitcode(status)}")
    except ChildProcessError:
        return False


def _end_all(command: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    while _reap(command):
        left = _descendants()
        if time.monotonic() > deadline:
            _tell(" ".join(["alive", *map(str, left[:20])]))
            return
        for pid in left:
            with suppress(OSError):  # It has gone, or it is another user's, as under sudo.
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def main(command: int, litter: str) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while _reap(command):
        if _ORDERS in select.select([_ORDERS, woken], [], [])[0]:
            _end_all(command)
            if not os.read(_ORDERS, 1) and litter:
                os.execv("/bin/sh", ["sh", "-c", 'rm -rf -- "$1"', "sh", litter])
            break
        os.read(woken, 4096)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
