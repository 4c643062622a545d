"""What Windows does with names, times, commands and exit codes, by Microsoft's documentation."""

import ntpath
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence

LOCKED_BYTE = 1 << 62

KEPT_VARIABLES = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "PROGRAMDATA"),
    *("PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "PROCESSOR_ARCHITECTURE"),
)
"""Programs find Windows's own parts through these, and many cannot start without them."""

CRASHES = {
    0x80000003: "BREAKPOINT",
    0xC0000005: "ACCESS_VIOLATION",
    0xC0000006: "IN_PAGE_ERROR",
    0xC000001D: "ILLEGAL_INSTRUCTION",
    0xC000007B: "INVALID_IMAGE_FORMAT",
    0xC000008E: "FLOAT_DIVIDE_BY_ZERO",
    0xC0000094: "INTEGER_DIVIDE_BY_ZERO",
    0xC0000096: "PRIVILEGED_INSTRUCTION",
    0xC00000FD: "STACK_OVERFLOW",
    0xC0000135: "DLL_NOT_FOUND",
    0xC0000139: "ENTRYPOINT_NOT_FOUND",
    0xC000013A: "CONTROL_C_EXIT",
    0xC0000142: "DLL_INIT_FAILED",
    0xC0000374: "HEAP_CORRUPTION",
    0xC0000409: "STACK_BUFFER_OVERRUN",
}

_UNIX_EPOCH = 116_444_736_000_000_000
_UNHOLDABLE = re.compile(
    r'[<>:"\\|?*\x00-\x1f]|[^/.][. ]+(/|\Z)|(\A|/)(CON|PRN|AUX|NUL|(COM|LPT)[0-9¹²³]) *([./]|\Z)',
    re.IGNORECASE,
)
_SPECIAL_TO_CMD = re.compile(r'[&|<>^%!"()\r\n]')
_STARTED = (".com", ".exe", ".bat", ".cmd")


def unix_ns(file_time: int) -> int:
    return (file_time - _UNIX_EPOCH) * 100


def as_posix_status(found: os.stat_result, change_time: int) -> os.stat_result:
    """Return it with the time of the last change as `st_ctime`, and with no executable bit.

    Python gives the time of creation there, and guesses the bit from the name. FAT has no time of
    change, which is then 0, and its time of writing must do.
    """
    changed = unix_ns(change_time) if change_time else found.st_mtime_ns
    mode = found.st_mode if stat.S_ISDIR(found.st_mode) else found.st_mode & ~0o111
    return _status(found, mode, changed)


def as_program(found: os.stat_result) -> os.stat_result:
    return _status(found, found.st_mode | 0o111, found.st_ctime_ns)


def _status(found: os.stat_result, mode: int, changed: int) -> os.stat_result:
    times = {"st_atime": found.st_atime_ns, "st_mtime": found.st_mtime_ns, "st_ctime": changed}
    exact = {f"{name}_ns": ns for name, ns in times.items()}
    seconds = {name: ns / 1e9 for name, ns in times.items()}
    return os.stat_result((mode, *found[1:9], changed // 10**9), exact | seconds)


def cannot_hold(name: str) -> bool:
    return _UNHOLDABLE.search(name) is not None


def spellings(program: str, env: Mapping[str, str]) -> list[str]:
    """Return the file names that a command's first word may mean, in the order of the search."""
    if program.lower().endswith(_STARTED):
        return [program]
    endings = (env.get("PATHEXT") or ";".join(_STARTED)).lower().split(";")
    return [program + ending for ending in endings if ending in _STARTED]


def parsed_again(words: Sequence[str], values: Iterable[str]) -> Iterator[str]:
    """Yield the values in a command that cmd.exe would read as code. No quoting stops that."""
    shells = (ntpath.basename(word).lower() in ("cmd", "cmd.exe") for word in words)
    if words[0].lower().endswith((".bat", ".cmd")) or any(shells):
        special = filter(_SPECIAL_TO_CMD.search, values)
        yield from (value for value in special if any(value in word for word in words[1:]))
