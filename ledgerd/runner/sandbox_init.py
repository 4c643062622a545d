"""The first process in a sandbox, since bubblewrap reports a signal and `exit 139` alike.

Python gets this file's text, with -I -S, so it imports nothing of ledgerd. It reads the command
from the first descriptor that is named, and reports on the second.
"""

import marshal
import posix  # `os` takes a tenth of the start-up.
import sys
import time

_SIGPIPE, _SIGXFSZ = 13, 25


def _start(words: list[str], env: dict[str, str], mark: str) -> int:
    try:  # noqa: SIM105 (contextlib is slow to import)
        posix.open(mark, posix.O_RDONLY | posix.O_NOCTTY)
    except FileNotFoundError:
        pass
    posix.putenv("PATH", env.get("PATH", "/bin:/usr/bin"))
    return posix.posix_spawnp(words[0], words, env, setsigdef=(_SIGPIPE, _SIGXFSZ))


def _outlasts(seconds: float) -> bool:
    """Whether any process is left after so long. They all end when this one does."""
    deadline = time.monotonic() + seconds
    try:
        while time.monotonic() < deadline:
            if not posix.waitpid(-1, posix.WNOHANG)[0]:
                time.sleep(0.01)
    except ChildProcessError:
        return False
    return True


def main(order: int, report: int) -> None:
    posix.set_inheritable(report, False)
    with open(order, "rb") as file:
        words, env, mark, grace = marshal.load(file)
    try:
        command = _start(words, env, mark)
    except OSError as error:
        posix.write(report, b"errno %d" % (error.errno or 0))
        return
    pid, status = posix.wait()
    while pid != command:
        pid, status = posix.wait()
    posix.write(report, b"status %d" % posix.waitstatus_to_exitcode(status))
    if _outlasts(grace):
        posix.write(report, b" strays")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
