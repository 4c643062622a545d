"""Says where a stopped thread is in its program's source."""

import codecs
import os
import re
import shlex

from ledgerd.system.steering.order import Frame, Site, Steering
from ledgerd.system.steering.python_hook import STACK_DESCRIPTOR, STACK_FILE, STACK_SIGNAL
from ledgerd.system.tracing import tracee

_PYTHON_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_BORROWED = re.compile(
    r"/(site|dist)-packages/|/lib/python3|^<frozen |^/usr/|^/rustc/|/\.cargo/|/\.rustup/|"
    r"/go/src/|/pkg/mod/|^(\./)?(\.\./)*(sysdeps|library)/"
)
_MOST_FRAMES = 24


def program_of(pid: int) -> str:
    return os.path.basename(os.readlink(f"/proc/{pid}/exe"))


class Sites:
    def __init__(self, order: Steering, found: dict[str, Site]) -> None:
        self._order, self._found = order, found
        self._dump = os.path.join(order.scratch, STACK_FILE)
        self._native = None
        if order.release:
            from ledgerd.system.steering.native_stack import NativeStacks

            self._native = NativeStacks()

    def forget(self, pid: int) -> None:
        if self._native:
            self._native.forget(pid)

    def at(self, pid: int, lineage: str, call: str) -> str:
        """Notes the site, and returns a key that is the same in each run."""
        assert self._native
        with open(f"/proc/{pid}/status", errors="replace") as file:
            status = dict(re.findall(r"^(Tgid|SigCgt):\s*(\w+)", file.read(), re.MULTILINE))
        process, stack = int(status["Tgid"]), []
        is_hooked = tracee.opened(pid, STACK_DESCRIPTOR) == self._dump
        if is_hooked and int(status["SigCgt"], 16) >> STACK_SIGNAL - 1 & 1:
            stack = self._python_stack(process, pid)
        if not stack and call != "AT_RANDOM":
            stack = self._native.frames(process, pid, _MOST_FRAMES)
        own = next((f for f in stack if self._is_own(f)), None)
        program = program_of(pid)
        # The run's folder has another name each time.
        key = repr((program, call, own[:2]) if own else (program, call, lineage, stack[:8]))
        key = key.replace(self._order.folder, "")
        if key not in self._found:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                command = shlex.join(os.fsdecode(file.read(300)).rstrip("\0").split("\0"))
            self._found[key] = Site(program, command, call, stack, own)
        return key

    def _is_own(self, frame: Frame) -> bool:
        if not frame.file or frame.library.startswith(("python", "libpython")):
            return False
        inside = frame.file.removeprefix(self._order.folder + "/")
        if re.match(r"(runtime|time|os|syscall|internal|crypto|math)[./]", frame.function):  # Go's.
            return False
        return not _BORROWED.search(inside if inside == frame.file else f"./{inside}")

    def _python_stack(self, process: int, pid: int) -> list[Frame]:
        """From faulthandler, which needs no lock and costs the program nothing in between."""
        os.truncate(self._dump, 0)
        tracee.handle_signal(process, pid, STACK_SIGNAL)
        with open(self._dump, errors="replace") as file:
            found = _PYTHON_FRAME.findall(file.read())
        frames = (
            Frame(self._real(_unescaped(path)), int(line), _unescaped(name))
            for path, line, name in found
        )
        return [one for one in frames if not (one.file or "").startswith(self._order.scratch)]

    def _real(self, path: str) -> str:
        """A program that was told of another folder finds its own source there."""
        release = self._order.release
        is_told = release and release.factor == "folder"
        return path.replace(release.value, self._order.folder) if release and is_told else path


def _unescaped(text: str) -> str:
    escape = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})"
    return re.sub(escape, lambda match: codecs.decode(match[0], "unicode_escape"), text)
