"""The parent of a command, which adopts every process that the command leaves, and ends them.

It is a script that imports next to nothing, since each run starts one. It takes a descriptor on
which any byte means "end them all", one for its report, and a folder. If the first closes with no
byte, ledgerd has died, and the folder is removed too.
"""

import _signal  # type: ignore[import-not-found]
import posix
import select
import sys
import time

_PATIENCE = 5


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in posix.listdir("/proc"):
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    parent = int(file.read().rpartition(b")")[2].split()[1])
            except (OSError, IndexError):
                continue
            children.setdefault(parent, []).append(int(name))
    found = children.pop(posix.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _tell(report: int, line: str) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        posix.write(report, f"{line}\n".encode())
    except BrokenPipeError:
        pass


def _reap(command: int, report: int) -> bool:
    """Returns whether any process is left."""
    try:
        while (ended := posix.waitpid(-1, posix.WNOHANG))[0]:
            if ended[0] == command:
                _tell(report, f"status {posix.waitstatus_to_exitcode(ended[1])}")
    except ChildProcessError:
        return False
    return True


def _end_all(command: int, report: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    while _reap(command, report):
        left = _descendants()
        if time.monotonic() > deadline:
            _tell(report, " ".join(["alive", *map(str, left[:20])]))
            return
        for pid in left:
            try:
                posix.kill(pid, _signal.SIGKILL)
            except OSError:  # It has gone, or it is another user's, as under sudo.
                continue
        time.sleep(0.002)


def main(command: int, orders: int, report: int, litter: str) -> None:
    woken, wake = posix.pipe2(posix.O_NONBLOCK)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    while _reap(command, report):
        if orders in select.select([orders, woken], [], [])[0]:
            _end_all(command, report)
            if not posix.read(orders, 1) and litter:
                posix.execv("/bin/sh", ["sh", "-c", 'rm -rf -- "$1"', "sh", litter])
            break
        posix.read(woken, 4096)
    posix._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), 0, 1, sys.argv[2])
