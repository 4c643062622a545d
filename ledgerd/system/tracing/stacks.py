"""Says where a stopped thread is in its program's source.

Machine code is unwound with elfutils' libdw. Without that, only one frame is known.
"""

import codecs
import ctypes
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_bool, c_char_p, c_int, c_uint64, c_void_p
from functools import cache
from itertools import islice

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.interception import Frame, Interception, Site
from ledgerd.system.tracing.python_hook import STACK_DESCRIPTOR, STACK_FILE, STACK_SIGNAL

_PYTHON_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_BORROWED = re.compile(
    r"/(site|dist)-packages/|/lib/python3|^<frozen |^/usr/|^/rustc/|/\.cargo/|/\.rustup/|"
    r"/go/src/|/pkg/mod/|^(\./)?(\.\./)*(sysdeps|library)/"
)
_MOST_FRAMES = 24

LIBDW = "libdw.so.1"
_MOST_OPEN = 16
_OnFrame = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
# No separate debug files: looking for them can mean asking a debuginfod server.
_NO_DEBUG_FILE = ctypes.CFUNCTYPE(c_int)(lambda: -1)
_SIGNATURES: dict[str, list[type]] = {
    "dwfl_begin": [c_void_p, c_void_p],
    "dwfl_end": [c_int, c_void_p],
    "dwfl_report_begin": [c_int, c_void_p],
    "dwfl_linux_proc_report": [c_int, c_void_p, c_int],
    "dwfl_report_end": [c_int, c_void_p, c_void_p, c_void_p],
    "dwfl_linux_proc_attach": [c_int, c_void_p, c_int, c_bool],
    "dwfl_getthread_frames": [c_int, c_void_p, c_int, _OnFrame, c_void_p],
    "dwfl_frame_pc": [c_bool, c_void_p, c_void_p, c_void_p],
    "dwfl_addrmodule": [c_void_p, c_void_p, c_uint64],
    "dwfl_module_info": [c_char_p, *[c_void_p] * 8],
    "dwfl_module_addrname": [c_char_p, c_void_p, c_uint64],
    "dwfl_module_nextcu": [c_void_p, c_void_p, c_void_p, c_void_p],
    "dwarf_haspc": [c_int, c_void_p, c_uint64],
    "dwarf_getsrc_die": [c_void_p, c_void_p, c_uint64],
    "dwarf_linesrc": [c_char_p, c_void_p, c_void_p, c_void_p],
    "dwarf_lineno": [c_int, c_void_p, c_void_p],
}


def program_of(pid: int) -> str:
    return os.path.basename(os.readlink(f"/proc/{pid}/exe"))


class Sites:
    def __init__(self, settings: Interception, found: dict[str, Site]) -> None:
        self._settings, self._found = settings, found
        self._dump = os.path.join(settings.scratch, STACK_FILE)
        self.native = NativeStacks()

    def at(self, pid: int, lineage: str, call: str) -> str:
        """Note the site, and return a key for it that is the same in each run."""
        with open(f"/proc/{pid}/status", errors="replace") as file:
            status = dict(re.findall(r"^(Tgid|SigCgt):\s*(\w+)", file.read(), re.MULTILINE))
        process, stack = int(status["Tgid"]), []
        is_hooked = tracee.opened(pid, STACK_DESCRIPTOR) == self._dump
        if is_hooked and int(status["SigCgt"], 16) >> STACK_SIGNAL - 1 & 1:
            stack = self._python_stack(process, pid)
        if not stack and call != "AT_RANDOM":
            stack = self.native.frames(process, pid)
        own = next((f for f in stack if self._is_own(f)), None)
        program = program_of(pid)
        # The run's folder has another name each time.
        key = repr((program, call, own[:2]) if own else (program, call, lineage, stack[:8]))
        key = key.replace(self._settings.folder, "")
        if key not in self._found:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                command = shlex.join(os.fsdecode(file.read(300)).rstrip("\0").split("\0"))
            self._found[key] = Site(program, command, call, stack, own)
        return key

    def _is_own(self, frame: Frame) -> bool:
        if not frame.file or frame.library.startswith(("python", "libpython")):
            return False
        inside = frame.file.removeprefix(self._settings.folder + "/")
        if re.match(r"(runtime|time|os|syscall|internal|crypto|math)[./]", frame.function):  # Go's.
            return False
        return not _BORROWED.search(inside if inside == frame.file else f"./{inside}")

    def _python_stack(self, process: int, pid: int) -> list[Frame]:
        """Ask faulthandler, which needs no lock and costs the program nothing in between."""
        os.truncate(self._dump, 0)
        tracee.handle_signal(process, pid, STACK_SIGNAL)
        with open(self._dump, errors="replace") as file:
            found = _PYTHON_FRAME.findall(file.read())
        frames = (
            Frame(self._real(_unescaped(path)), int(line), _unescaped(name))
            for path, line, name in found
        )
        return [one for one in frames if not (one.file or "").startswith(self._settings.scratch)]

    def _real(self, path: str) -> str:
        """Undo the other folder that a program was told of, where it finds its own source."""
        release = self._settings.release
        if release and release.factor == "folder":
            return path.replace(release.value, self._settings.folder)
        return path


def _unescaped(text: str) -> str:
    escape = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})"
    return re.sub(escape, lambda match: codecs.decode(match[0], "unicode_escape"), text)


@cache
def load_libdw() -> ctypes.CDLL | None:
    """Return elfutils' library with its signatures, or None if it is not installed."""
    with suppress(OSError):
        library = ctypes.CDLL(LIBDW)
        for name, (result, *arguments) in _SIGNATURES.items():
            getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
        return library
    return None


class NativeStacks:
    def __init__(self) -> None:
        self._sessions: dict[int, int] = {}
        self._mapped: dict[int, list[bytes]] = {}
        self._frames: dict[tuple[bytes, int], Frame] = {}
        self._callbacks = (c_void_p * 4)()

    def forget(self, process: int) -> None:
        """Drop what is known of a process, as when it has started another program."""
        session = self._sessions.pop(process, None)
        dw = load_libdw() if session else None
        if dw:
            dw.dwfl_end(session)

    def frames(self, process: int, pid: int) -> list[Frame]:
        """Return the stack of one thread of a process, from the innermost frame."""
        dw = load_libdw()
        if not dw:
            return _innermost(pid)
        is_new = process not in self._sessions
        if is_new:
            if len(self._sessions) >= _MOST_OPEN:
                self.forget(next(iter(self._sessions)))
            finders = dw.dwfl_linux_proc_find_elf, _NO_DEBUG_FILE
            self._callbacks[:2] = [ctypes.cast(one, c_void_p) for one in finders]
            self._sessions[process] = dw.dwfl_begin(self._callbacks)
        session, places = self._sessions[process], list[int]()
        with open(f"/proc/{process}/maps", "rb") as maps:
            code = [line for line in maps if b"xp " in line and b"/" in line]
        if is_new or code != self._mapped[process]:  # Libraries come and go.
            self._mapped[process] = code
            dw.dwfl_report_begin(session)
            dw.dwfl_linux_proc_report(session, process)
            dw.dwfl_report_end(session, None, None)
        if is_new:
            dw.dwfl_linux_proc_attach(session, process, True)

        def take(frame: int, _: int) -> bool:
            place = c_uint64()
            is_known = dw.dwfl_frame_pc(frame, byref(place), None)
            if is_known:
                places.append(place.value - 1)  # In the call, and not after it.
            return not is_known or len(places) >= _MOST_FRAMES

        dw.dwfl_getthread_frames(session, pid, _OnFrame(take), None)
        first = self._frame(dw, session, places[0]) if places else None
        if first and first.function.startswith(("runtime.", "time.")):
            # Go changes stacks to read the clock, and only its frame pointers lead back.
            places[1:] = islice(_by_frame_pointers(pid), _MOST_FRAMES)
        found = (self._frame(dw, session, place) for place in places)
        return [frame for frame in found if frame] or _innermost(pid)

    def _frame(self, dw: ctypes.CDLL, session: int, place: int) -> Frame | None:
        module, start = dw.dwfl_addrmodule(session, place), c_uint64()
        if not module:
            return None
        library = dw.dwfl_module_info(module, None, byref(start), *[None] * 5)
        key = library, place - start.value
        if key not in self._frames:
            self._frames[key] = _looked_up(dw, module, place, *key)
        return self._frames[key]


def _looked_up(dw: ctypes.CDLL, module: int, place: int, library: bytes, offset: int) -> Frame:
    function, file, line = dw.dwfl_module_addrname(module, place), None, c_int()
    # Unit by unit, since Go and Clang write no index of their addresses.
    unit, bias = None, c_uint64()
    while unit := dw.dwfl_module_nextcu(module, unit, byref(bias)):
        at = place - bias.value
        source = dw.dwarf_getsrc_die(unit, at) if dw.dwarf_haspc(unit, at) > 0 else None
        if source:
            file = dw.dwarf_linesrc(source, None, None)
            dw.dwarf_lineno(source, byref(line))
        if file:
            break
    return Frame(
        os.fsdecode(file) if file and line.value else None,
        line.value or None,
        os.fsdecode(function or b"").partition("@")[0],
        os.path.basename(os.fsdecode(library)),
        offset,
    )


def _by_frame_pointers(pid: int) -> Iterator[int]:
    frame = tracee.register(pid, tracee.FRAME)
    while frame:
        place = tracee.word(pid, frame + 8)
        if not place:
            return
        yield place - 1
        frame = tracee.word(pid, frame)


def _innermost(pid: int) -> list[Frame]:
    place = tracee.register(pid, tracee.COUNTER)
    with open(f"/proc/{pid}/maps", "rb") as maps:
        for line in maps:
            start, end = (int(edge, 16) for edge in line.split()[0].split(b"-"))
            if start <= place < end:
                library = os.path.basename(os.fsdecode(line.split(None, 5)[-1].strip()))
                return [Frame(None, None, "", library, place - start)]
    return []
