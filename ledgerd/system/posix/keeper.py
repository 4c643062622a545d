"""The parent of a command, which adopts every process that the command leaves, and ends them.

It is run as a script, with only the standard library, and is given the command's PID and a folder.
Any byte on its standard input means "end them all", and it reports on its standard output. If the
input closes with no byte, ledgerd has died, and the folder is removed too.

Only Linux lets it adopt. Elsewhere it knows the command's group, and whatever descends from that.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

_PATIENCE = 5
_ORDERS, _REPORT = 0, 1


def _descendants(group: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in _listed_by_ps(group) if group else _listed_by_proc():
        children.setdefault(parent, []).append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _listed_by_ps(group: int) -> list[tuple[int, int]]:
    """Return each process with its parent, as if the group's members had been adopted."""
    import subprocess

    words = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="]
    said = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).stdout
    rows = (map(int, line.split()) for line in said.splitlines())
    return [(pid, os.getpid() if own == group else parent) for pid, parent, own in rows]


def _listed_by_proc() -> list[tuple[int, int]]:
    found = []
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    parent = int(file.read().rpartition(b")")[2].split()[1])
            except (OSError, IndexError):
                continue
            found.append((int(name), parent))
    return found


def _tell(line: str) -> None:
    with suppress(BrokenPipeError):
        os.write(_REPORT, f"{line}\n".encode())


def _reap(command: int, group: int) -> bool:
    """Collect the processes that have ended, and return whether any is left."""
    try:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return True
            if pid == command:
                _tell(f"status {os.waitstatus_to_exitcode(status)}")
    except ChildProcessError:
        with suppress(OSError):
            if group:
                os.killpg(group, 0)
                return True
        return False


def _end_all(command: int, group: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    while _reap(command, group):
        left = _descendants(group)
        if time.monotonic() > deadline:
            _tell(" ".join(["alive", *map(str, left[:20])]))
            return
        for pid in left:
            with suppress(OSError):  # It has gone, or it is another user's, as under sudo.
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def main(command: int, litter: str, adopts: bool) -> None:
    group, pause = (0, None) if adopts else (command, 0.05)
    woken, wake = os.pipe()
    for end in (woken, wake):
        os.set_blocking(end, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while _reap(command, group):
        if _ORDERS in select.select([_ORDERS, woken], [], [], pause)[0]:
            _end_all(command, group)
            if not os.read(_ORDERS, 1) and litter:
                os.execv("/bin/sh", ["sh", "-c", 'rm -rf -- "$1"', "sh", litter])
            break
        with suppress(BlockingIOError):
            os.read(woken, 4096)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], bool(sys.argv[3]))
