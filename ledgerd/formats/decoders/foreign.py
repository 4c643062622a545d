"""Parquet, Arrow and HDF5, which their own libraries read in a process apart.

Those are large and written in C, and a stranger's file may crash them. That process runs a module
such as `hdf5`, which calls `serve`. It writes the values in one plain form, whatever their chunking
or compression, and then an index of them as JSON.
"""

import ast
import errno
import json
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from subprocess import PIPE
from typing import IO, Any, NoReturn

from ledgerd.base.errors import Problem
from ledgerd.formats.arrays import DECIMAL, Element, Texts, array_node
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import (
    META,
    Bulk,
    MissingExtra,
    Node,
    Stream,
    TooMuch,
    Undecodable,
    packed_bytes,
)
from ledgerd.formats.sets import MIB, Budget, Limits
from ledgerd.store.blob import CHUNK, Blob
from ledgerd.system.machine import is_cramped
from ledgerd.system.process_control import crash_name, limited

_LIBRARIES = {"parquet": "pyarrow", "arrow": "pyarrow", "hdf5": "h5py"}
_READERS = {"parquet": "columns", "arrow": "columns", "hdf5": "hdf5"}
_IS_SAID_DAMAGED = ContextVar("is said damaged", default=False)
_latest: dict[tuple[str, str, str], Blob] = {}
"""A comparison opens each side more than once."""

IndexEntry = dict[str, Any]

_SECONDS, _BYTES_A_SECOND = 60, 1 << 20
_LACKING = ("allocation failed", "lloc of size", "not built")


def decode(blob: Blob, request: DecodeRequest, readers: str = "") -> Node:
    name = request.format
    if not find_spec(_LIBRARIES[name]):
        cure = "install it with `pip install 'ledgerd[formats]'`"
        cure += ', or use decode = "bytes"'
        raise MissingExtra(f"reading {name} takes the extra `formats`: {cure}")
    return read_apart(f"{__package__}.{_READERS[name]}{readers}", name, blob, request.budget)


decode_3 = partial(decode, readers="_3")


def read_apart(module: str, name: str, blob: Blob, budget: Budget) -> Node:
    """Return the tree that a module makes of the file, in a process of its own."""
    key = module, name, blob.sha256
    if key not in _latest:
        if len(_latest) > 1:
            del _latest[next(iter(_latest))]
        _latest[key] = _read(module, name, blob, budget.limits.UNPACKED_BYTES + 100 * blob.size)
    spilt = _latest[key]
    size = int.from_bytes(spilt.read(spilt.size - 8))
    index = json.loads(spilt.read(spilt.size - 8 - size, size))
    if index.get("is_unsure"):
        del _latest[key]
        raise _unsure(name, "failed while memory was limited")
    if "error" in index:
        raise (TooMuch if index["is_limit"] else Undecodable)(index["error"])
    budget.unpack(spilt.size)
    return _node(index, spilt, budget)


@contextmanager
def taking_failure_for_damage() -> Iterator[None]:
    """Take a reader's crash for a damaged file, to recompute a digest whose record says so."""
    token = _IS_SAID_DAMAGED.set(True)
    try:
        yield
    finally:
        _IS_SAID_DAMAGED.reset(token)


def _unsure(name: str, how: str) -> Exception:
    """Return the error for a failure that may be from damage, or from a lack of memory."""
    if _IS_SAID_DAMAGED.get():
        return Undecodable(f"it is damaged {name}")
    cure = 'Give it more memory or, if the file is damaged, use decode = "bytes"'
    return Problem(f"the reader of {name} {how}. {cure}")


def _read(module: str, name: str, blob: Blob, most: int) -> Blob:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.writelines(blob.chunks())
        given.seek(0)
        words = [sys.executable, "-P", "-m", module, name, str(most)]
        env = os.environ | {"HDF5_PLUGIN_PRELOAD": "::"}  # No filter is loaded from this host.
        seconds = _SECONDS + blob.size // _BYTES_A_SECOND
        with limited(words, seconds, env=env, stdin=given, stdout=PIPE, stderr=errors) as reader:
            assert reader.stdout
            try:
                spilt = Blob.gather(iter(partial(reader.stdout.read, CHUNK), b""))
            except BaseException:
                reader.kill()
                raise
            reader.wait()
        if crash := crash_name(reader.returncode):
            raise _unsure(name, f"crashed with {crash}")
        if reader.returncode:
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Problem(f"the reader of {name} stopped: {said or 'it was out of time or memory'}")
    return spilt


def _node(entry: IndexEntry, spilt: Blob, budget: Budget) -> Node:
    node = _plain_node(entry, spilt, budget)
    if "nulls" in entry and isinstance(node.children, Bulk):
        node.children.nulls = spilt.part(*entry["nulls"])
    return node._replace(kind=f"{node.kind} {entry['trait']}") if "trait" in entry else node


def _plain_node(entry: IndexEntry, spilt: Blob, budget: Budget) -> Node:
    text = entry.get("text", "")
    if "bytes" in entry:
        return packed_bytes(spilt.part(*entry["bytes"]))
    if "scale" in entry:
        element = Element(DECIMAL, entry["width"], scale=entry["scale"])
        return array_node(element, entry["shape"], spilt.part(*entry["data"]))._replace(text=text)
    if "dtype" in entry:
        from numpy.lib.format import descr_to_dtype

        from ledgerd.formats.decoders import npy

        dtype = descr_to_dtype(ast.literal_eval(entry["dtype"]))
        node = npy.node_of(dtype, entry["shape"], spilt.part(*entry["data"]), budget)
        if node.children or not node.text:
            return node._replace(text=text)
        return node._replace(kind=f"{node.kind} {text}".strip())
    if "lengths" in entry:
        texts = Texts(spilt.part(*entry["lengths"]), spilt.part(*entry["data"]))
        return Node(entry["kind"], text, texts if texts.count else ())
    children = [(key, _node(one, spilt, budget)) for key, one in entry.get("children", ())]
    return Node(entry["kind"], text, Stream(lambda: children) if children else ())


class Spill:
    """What a reader writes: runs of bytes, and then entries that say what they are."""

    def __init__(self, out: IO[bytes], most: int) -> None:
        self._out, self._at, self._most, self._left = out, 0, most, most
        self.limits = Limits()

    def expect(self, size: int) -> None:
        """Raise TooMuch if so many bytes more would pass the limit, before they are in memory."""
        if size > self._left:
            raise TooMuch(f"it unpacks to over {self._most // MIB:,} MiB")

    def spend(self, size: int) -> None:
        self.expect(size)
        self._left -= size

    def take(self, file: IO[bytes]) -> tuple[int, int]:
        """Write out a file and close it. Return where it went, and its size."""
        start, size = self._at, file.tell()
        with file:
            file.seek(0)
            shutil.copyfileobj(file, self._out)
        self._at += size
        return start, size

    def finish(self, index: IndexEntry) -> None:
        data = json.dumps(index).encode()
        self._out.write(data + len(data).to_bytes(8))
        self._out.flush()


class SpilledBytes:
    """One run, which may grow beside others."""

    def __init__(self, spill: Spill) -> None:
        self._spill, self._file = spill, tempfile.SpooledTemporaryFile(MIB)  # noqa: SIM115

    def add(self, data: bytes) -> None:
        self._spill.spend(len(data))
        self._file.write(data)

    def place(self) -> tuple[int, int]:
        return self._spill.take(self._file)


def as_bytes(data: Iterable[bytes], spill: Spill) -> IndexEntry:
    """Return an entry for bytes that a reader has no meaning for."""
    run = SpilledBytes(spill)
    for chunk in data:
        run.add(chunk)
    return {"bytes": run.place()}


def mapped(file: IO[bytes]) -> Blob:
    view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return Blob(lambda at, size: view[at : at + size], len(view))


def note(text: str | bytes) -> IndexEntry:
    return {"kind": META, "text": as_text(text)}


def as_text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")


def _is_this_hosts(error: Exception) -> bool:
    """Return whether the trouble is this host's, and so must not become a digest."""
    is_lacking = any(words in str(error) for words in _LACKING)
    # A seek to a wild place is EINVAL, and the file's.
    is_system = getattr(error, "errno", None) not in (None, errno.EINVAL)
    return isinstance(error, MemoryError | ImportError) or is_lacking or is_system


def serve(read: Callable[[str, IO[bytes], Spill], IndexEntry], doubt: str = "") -> NoReturn:
    """Write what `read` makes of standard input, or why it cannot be read, and exit.

    The process's arguments are the format and a limit in bytes. `doubt` says what else than damage
    may make the library fail.
    """
    name, most = sys.argv[1], int(sys.argv[2])
    spill = Spill(sys.stdout.buffer, most)
    index: IndexEntry
    try:
        index = read(name, sys.stdin.buffer, spill)
    except Undecodable as error:
        index = {"error": str(error), "is_limit": isinstance(error, TooMuch)}
    except Exception as error:
        if _is_this_hosts(error):
            raise
        # HDF5 reports a buffer that it could not get as a filter that failed, as it does damage.
        said = f"it is damaged {name}{doubt}"
        index = {"error": said, "is_limit": False, "is_unsure": is_cramped()}
    spill.finish(index)
    os._exit(0)  # A library may trip over a damaged file once more as it closes it.
