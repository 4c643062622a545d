"""Turns a traced run's calls into notes.

What only reads is worked out as it starts, by following its path here, and only once for each name.
What changes something is noted when it has, by its real result.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from stat import S_ISDIR, S_ISFIFO, S_ISLNK, S_ISREG

from ledgerd.system.tracing import tracee
from ledgerd.system.tracing.calls import QUICK, SENDING, WRITING, Arguments, Call, Steps
from ledgerd.system.tracing.contacts import Contacts
from ledgerd.system.tracing.events import Kind, Notes
from ledgerd.system.tracing.programs import interpreter_of
from ledgerd.system.tracing.resolver import Found, Resolver, absolute, can_exist

_MOST_REMEMBERED, _LONGEST_REMEMBERED, _MOST_INTERPRETERS = 50_000, 400, 6
_NOT_READING = os.O_PATH | os.O_DIRECTORY
_EXCHANGE, _IN_ROOT = 2, 0x10


class Recorder:
    needs_parents = False

    def __init__(self, resolver: Resolver, private: str) -> None:
        self._resolver, self._notes = resolver, Notes(private)
        self._contacts = contacts = Contacts(self._notes, resolver, self._at_socket)
        self.watches = contacts.watches
        self._done: dict[tuple[str, str, bool], str] = {}
        """Each name and use that is noted already, with the path that was missing, if one was."""
        self._first_names: dict[tuple[int, int], str] = {}
        """For each file of another's to which the run gave a second name."""
        self._steps: dict[str, Callable[[int, Call, Arguments], Steps]] = {
            **dict.fromkeys(("open", "open2", "creat"), self._open),
            **dict.fromkeys(("make", "symlink", "remove", "change", "chmod"), self._change),
            **dict.fromkeys(("move", "link"), self._rename),
            **dict.fromkeys(("bind", "listen"), contacts.bind),
            **dict.fromkeys(SENDING, contacts.send),
            **dict.fromkeys(("ipc", "ipc_get"), contacts.ipc),
            "gap": self._hide,
        }

    def enter(self, pid: int, call: Call, arguments: Arguments) -> Steps | None:
        is_writing = call.action == "open" and tracee.open_flags(pid, call, arguments) & WRITING
        if call.action in QUICK and not is_writing:
            self.glance(pid, call, arguments)
        elif not (call.paths and self._notes.is_closed):
            steps = self._steps[call.action](pid, call, arguments)
            with suppress(StopIteration):
                next(steps)
                return steps
        return None

    def leave(self, pid: int, entered: Steps, result: int) -> None:
        with suppress(StopIteration):
            entered.send(result)

    def glance(self, pid: int, call: Call, arguments: Arguments) -> None:
        """Note a quick call. Most of a trace's time goes here, on names that it has seen before."""
        action, _, _, paths, _, follows, (flags_at, bit), _, _, _ = call
        if not paths:
            return self._contacts.process(pid, call, arguments)
        descriptor, place = paths[0]
        name = "" if place is None else tracee.text(pid, arguments[place])
        flags = arguments[flags_at]
        if flags & bit:
            follows = not follows
        if name[:1] != "/":
            if not name and (descriptor is None or action in ("look", "open")):
                return None  # It asks after a file that is open already.
            follows = follows and bool(name)
            name = absolute(pid, None if descriptor is None else arguments[descriptor], name)
        if action == "open" and flags & _NOT_READING:
            action = "look"
        missing = self._done.get(key := (name, action, follows))
        if missing is None or (missing and os.access(missing, os.F_OK, follow_symlinks=False)):
            self._first_glance(pid, key)
        return None

    def _first_glance(self, pid: int, key: tuple[str, str, bool]) -> None:
        name, action, follows = key
        if not name or self._notes.is_closed:
            return
        found = self._resolver.find(pid, name, follows)
        self._on_the_way(found)
        if action == "exec" and found.mode:
            self._start(pid, name, found)
            return  # It is not remembered, since its `#!` line may change.
        if action == "open":
            self._read(found)
        elif action == "list" and S_ISDIR(found.mode):
            self._notes.add(Kind.LIST, found.path)
        elif action == "readlink" and S_ISLNK(found.mode):
            self._notes.add(Kind.LINK, found.path)
        else:
            self._look(found)
        if len(self._done) >= _MOST_REMEMBERED:
            self._done.clear()
        if len(name) <= _LONGEST_REMEMBERED and not found.is_personal:
            self._done[key] = "" if found.mode else self._resolver.root + found.path

    def _on_the_way(self, found: Found) -> None:
        for link in found.links:
            self._notes.add(Kind.LINK, link)
        for folder in found.left:
            self._notes.add(Kind.LOOK, folder)

    def _look(self, found: Found) -> None:
        if found.mode:
            self._notes.add(Kind.LOOK, found.path)
        elif can_exist(found.path):
            self._notes.add(Kind.MISS, found.path)

    def _may(self, found: Found, right: int) -> bool:
        return os.access(self._resolver.root + found.path, right)

    def _read(self, found: Found) -> None:
        is_file = found.mode and not (S_ISDIR(found.mode) or S_ISLNK(found.mode))
        if not (is_file and self._may(found, os.R_OK)):
            self._look(found)
        elif S_ISFIFO(found.mode):
            self._at_fifo(found)
        else:
            self._notes.add(Kind.READ, found.path)

    def _at_fifo(self, found: Found) -> None:
        if found.path not in self._notes.own:
            self._notes.add(Kind.SERVER, found.path)

    def _at_socket(self, found: Found, is_reached: bool) -> None:
        self._on_the_way(found)
        if not is_reached:
            self._look(found)

    def _start(self, pid: int, name: str, found: Found) -> None:
        is_program = True
        for _ in range(_MOST_INTERPRETERS):
            if not (S_ISREG(found.mode) and self._may(found, os.X_OK)):
                return self._look(found)
            if is_program:
                called = self._resolver.find(pid, name, follows=False)
                self._notes.add(Kind.PROGRAM, (found if called.is_personal else called).path)
            self._notes.add(Kind.READ, found.path)
            name, is_program = interpreter_of(self._resolver.root + found.path)
            if not (name := name and absolute(pid, None, name)):
                break
            self._on_the_way(found := self._resolver.find(pid, name))
        return None

    def executed(self, pid: int) -> None:
        """Note what the kernel has loaded, which it may have chosen itself, as by binfmt_misc."""
        with open(f"/proc/{pid}/maps", "rb") as maps:
            names = {os.fsdecode(line.split(None, 5)[-1][:-1]) for line in maps}
        for name in sorted(names):
            if name.startswith("/") and os.path.isfile(self._resolver.root + name):
                self._notes.add(Kind.READ, name)

    def _open(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        flags = tracee.open_flags(pid, call, arguments)
        if call.action == "open2":
            call = call._replace(follows=not flags & os.O_NOFOLLOW)
            if tracee.word(pid, arguments[2] + 16) & _IN_ROOT:
                self.gap("it opened a file under another root")
        (found,) = self._resolver.targets(pid, call, arguments)
        if not found:
            return
        self._on_the_way(found)
        if flags & _NOT_READING:  # O_TMPFILE is among them. Its file is noted if it gets a name.
            self._look(found)
        elif not flags & WRITING or (found.mode and not flags & (WRITING & ~os.O_CREAT)):
            self._read(found)
        elif S_ISFIFO(found.mode):
            self._at_fifo(found)
        elif (yield) < 0:
            self._look(found)
        else:
            self._opened_to_write(found, flags)

    def _opened_to_write(self, found: Found, flags: int) -> None:
        if found.path == "/dev/fuse":  # To look into its files would be to wait for the run.
            self._notes.close("it served a file system of its own")
        if not (found.mode or flags & (os.O_TRUNC | os.O_EXCL)):
            self._look(found)  # It would have kept what it found.
        if not found.mode or (flags & os.O_TRUNC and S_ISREG(found.mode)):
            self._notes.take(Kind.WRITE, found.path)
        else:
            self._notes.add(Kind.UPDATE if flags & os.O_RDWR else Kind.WRITE, found.path)
        self._through_other_name(found)

    def _through_other_name(self, found: Found) -> None:
        first = self._first_names and self._first_names.get(self._identity(found.path))
        if first:
            self._notes.add(Kind.WRITE, first)

    def _identity(self, path: str) -> tuple[int, int]:
        status = os.lstat(self._resolver.root + path)
        return status.st_dev, status.st_ino

    def _change(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        (found,) = self._resolver.targets(pid, call, arguments)
        if not found:
            return
        self._on_the_way(found)
        is_link = call.action == "symlink" or S_ISLNK(found.mode)
        if found.path in self._notes.own and found.mode and not (is_link or self._first_names):
            return  # Whatever comes of it, there is nothing new to note.
        if (yield) < 0:
            return self._look(found)
        if call.action in ("change", "chmod"):
            self._notes.add(Kind.WRITE, found.path)
            self._through_other_name(found)
            self._done.clear()  # A file that could not be read may now be.
            return
        self._notes.take(Kind.REMOVE if call.action == "remove" else Kind.WRITE, found.path)
        if is_link:
            self._forget()

    def _rename(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        old, new = self._resolver.targets(pid, call, arguments)
        result = yield
        for found in filter(None, (old, new)):
            self._on_the_way(found)
            if result < 0:
                self._look(found)
        if result < 0 or not new:
            return
        if not (old and old.mode):  # It had no name until now.
            return self._notes.take(Kind.WRITE, new.path)
        moved = [*self._carried(old.path, new.path, old.mode)]
        if isinstance(call.detail, int) and arguments[call.detail] & _EXCHANGE:
            moved += self._carried(new.path, old.path, new.mode)
        for was, _, mode in moved:
            kind = Kind.READ if S_ISREG(mode) else Kind.LINK if S_ISLNK(mode) else Kind.LOOK
            self._notes.add(
                Kind.LIST if S_ISDIR(mode) and was not in self._notes.own else kind, was
            )
            if call.action == "move":
                self._notes.take(Kind.REMOVE, was)
        for _, now, _ in moved:
            self._notes.take(Kind.WRITE, now)
        if call.action == "link" and not (old.path in self._notes.own or self._notes.is_closed):
            self._first_names.setdefault(self._identity(new.path), old.path)
        if not S_ISREG(old.mode) or S_ISLNK(new.mode) or len(moved) > 1:
            self._forget()

    def _carried(self, was: str, now: str, mode: int) -> Iterator[tuple[str, str, int]]:
        """Yield the old path, the new path and the mode of what was renamed, and of all in it."""
        ahead = [(was, now, mode)]
        while ahead:
            was, now, mode = ahead.pop()
            yield was, now, mode
            if S_ISDIR(mode):
                with suppress(FileNotFoundError), os.scandir(self._resolver.root + now) as entries:
                    for entry in entries:
                        mode = entry.stat(follow_symlinks=False).st_mode
                        ahead.append((f"{was}/{entry.name}", f"{now}/{entry.name}", mode))

    def _forget(self) -> None:
        self._done.clear()
        self._resolver.forget()

    def _hide(self, pid: int, call: Call, arguments: Arguments) -> Steps:
        if (yield) >= 0:
            self.gap(str(call.detail))
            self._forget()

    def forked(self, parent: int, child: int) -> None:
        pass

    def gap(self, why: str) -> None:
        self._notes.add(Kind.GAP, why)

    def report(self) -> bytes:
        self._contacts.finish()
        return self._notes.report()
