"""The user's own `decode` command. Only one from the user's own ledgerd.toml is ever run."""

import errno
import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.parts import OutputPart, member_for, parts_of, unmasked
from ledgerd.formats.sets import Limits
from ledgerd.records.messages import one_line
from ledgerd.records.model import Command, Output
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Fetch
from ledgerd.system import disk, files, programs
from ledgerd.system.machine import is_cramped
from ledgerd.system.process_control import (
    ProcessTree,
    crash_name,
    signal_name,
    started,
)

SECONDS = 600
_PATIENCE = 10
_MAGIC, _HAS_MAGIC_FROM = 8, 64
_OTHER_BYTES = bytes(byte ^ 1 for byte in range(256))
"""Each byte becomes its neighbour, so that digits stay digits and no length grows by much."""

Keep = Callable[[bytes], str]
"""Stores bytes where a Fetch will find them, and returns their hash."""


_BY_A_SHELL = {128 + n: n for n in (1, 2, 6, 9, 11, 15)}
"""SIGHUP, SIGINT, SIGABRT, SIGKILL, SIGSEGV and SIGTERM, as any shell numbers them."""


class _Failed(Exception):
    """The command failed on a file. This goes into a record, so it holds nothing it printed."""


def pin(words: list[str], root: Path) -> Command:
    """Return the command with the hash of each file that it names. Raise BadFile if it can't run.

    So an edited decoder makes other masks.
    """
    named = {word: root / _filled(word, root) for word in words if word != "{}"}
    found = {word: path for word, path in named.items() if os.path.isfile(path)}
    if "/" not in words[0]:
        found.pop(words[0], None)
    if words[0] not in found:
        program = programs.find(words[0], root, os.environ) if "/" not in words[0] else None
        if not program:
            raise files.BadFile(f"there is no program {words[0]!r}")
        # An interpreter differs from host to host, and its script says what is done.
        found = found or {words[0]: Path(program)}
    elif not os.access(found[words[0]], os.X_OK):
        raise files.BadFile(f"{words[0]!r} is not executable; run chmod +x on it")
    elif len(found) > 1 and not found[words[0]].resolve().is_relative_to(root):
        del found[words[0]]
    hashes = {word: member_for(files.look(path, word), "").sha256 for word, path in found.items()}
    return Command(run=words, files=hashes)


def decoded(
    command: Command,
    root: Path,
    output: Output,
    also: list[Output],
    fetch: Fetch,
    *,
    keep: Keep,
    must_read: bool,
) -> Output:
    """Return `output` with an index of what the command prints for its files and for `also`.

    With `must_read`, it has failed on a file if it prints the same for other bytes.
    """
    if not output.has_bytes:
        return output
    index: dict[str, dict[str, str]] = {}
    for part in (part for each in (output, *also) for part in parts_of(each, fetch)):
        if part.is_regular and part.raw not in index:
            suffix = "".join(PurePosixPath(part.member.path or output.path).suffixes[-2:])
            try:
                printed = _run(command, root, part, suffix, fetch, must_read)
                index[part.raw] = {"json": keep(printed)}
            except _Failed as error:
                index[part.raw] = {"error": f"its decode command {error}"}
    return structs.replace(output, decoded=keep(json.dumps(index, sort_keys=True).encode()))


def printed_for(command: Command, root: Path, file: Path) -> Blob:
    """Return what the command prints for one file. Raise Undecodable if it fails on that."""
    blob = Blob.of(file)
    part = next(iter(parts_of(unmasked("file", blob.sha256, blob.size), lambda _: blob)))
    try:
        return Blob.of(_run(command, root, part, "".join(file.suffixes[-2:]), lambda _: blob, True))
    except _Failed as error:
        raise Undecodable(f"the decode command {error}") from error


def _filled(word: str, root: Path) -> str:
    return word.replace("{root}", str(root))


def _run(
    command: Command, root: Path, part: OutputPart, suffix: str, fetch: Fetch, must_read: bool
) -> bytes:
    try:
        is_unchanged = pin(command.run, root) == command
    except files.BadFile:
        is_unchanged = False
    if not is_unchanged:
        raise Problem(f"the decode command {command.run[0]!r} changed during the run")
    with disk.scratch_folder() as top:
        copy = top / "decode" / f"file{suffix.replace(chr(0), '')[:40]}"
        copy.parent.mkdir()
        every = {"": part.member.sha256, **part.sidecars}
        copies = {copy.with_name(copy.name + ending): fetch(one) for ending, one in every.items()}
        for path, blob in copies.items():
            blob.save(path)
        began = time.monotonic()
        printed = _checked(_output(command.run, root, copy, SECONDS))
        if must_read and part.member.size:
            patience = _PATIENCE + 5 * math.ceil(time.monotonic() - began)
            for path, blob in copies.items():
                path.unlink(missing_ok=True)
                _altered(blob).save(path)
            # To fail on these bytes, in any way, is to have read them.
            with suppress(_Failed, Problem):
                is_same = _output(command.run, root, copy, patience).read() == printed
                printed = b"" if is_same else printed
        if not printed:
            raise _Failed("printed the same for other bytes, so it has read nothing")
        return printed


def _altered(blob: Blob) -> Blob:
    """Return other bytes of the same size. To check a file's magic number is not to read it."""
    kept = _MAGIC if blob.size >= _HAS_MAGIC_FROM else 0
    rest = (chunk.translate(_OTHER_BYTES) for chunk in blob.part(kept).chunks())
    return Blob.gather(chain([blob.read(0, kept)], rest))


def _output(run: list[str], root: Path, copy: Path, seconds: int) -> Blob:
    words = [str(copy) if word == "{}" else _filled(word, root) for word in run]
    env = programs.base_variables() | programs.home_variables(copy.parent)
    env |= {"LANG": "C.UTF-8", "TZ": "UTC", "PYTHONDONTWRITEBYTECODE": "1"}
    printed, it = copy.with_name("printed"), f"the decode command {run[0]!r}"
    if programs.parsed_again(words, [copy.name], root):
        raise Problem(f"{it} would have cmd.exe read the name {copy.name!r} as code")
    with copy.open("rb") as stdin, printed.open("wb") as stdout:
        try:
            with started(words, None, (), cwd=root, env=env, stdin=stdin, stdout=stdout) as child:
                status = _wait(child, printed, seconds)
        except OSError as error:
            raise Problem(f"{it} could not run: {error.strerror}") from error
    # These say how this host is, and nothing of the file.
    number = -status if status < 0 else _BY_A_SHELL.get(status)
    if number or crash_name(status):
        raise Problem(f"{it} was ended by {signal_name(number) if number else crash_name(status)}")
    if status in (126, 127):
        raise Problem(f"{it} exited {status}: a program could not be run")
    if status and is_cramped():
        raise Problem(f"{it} exited {status} while memory was limited")
    if disk.has_no_room(printed.parent):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(printed.parent))
    if status:
        raise _Failed(f"exited {status}")
    return Blob.of(printed)


def _wait(child: ProcessTree, printed: Path, seconds: int) -> int:
    for _ in range(seconds * 4):
        status = child.wait(0.25)
        if printed.stat().st_size > Limits.WHOLE_BYTES:
            raise _Failed(f"printed over {Limits.WHOLE_BYTES >> 20} MiB")
        if status is not None:
            return status
    raise Problem(f"a decode command took over {seconds} s on this host")


def _checked(printed: Blob) -> bytes:
    """Return what was printed. Raise _Failed if it is no data, which would make all files equal."""
    data = printed.read()
    if len(data) < 100 and b"".join(data.split()) in (b"", b"{}", b"[]", b"null", b'""'):
        raise _Failed(f"printed no data: {one_line(data.decode().strip(), 10)!r}")
    return data
