"""Parquet, Arrow and HDF5, which their own libraries read in a process apart.

Those are large and written in C, and a stranger's file may crash them. The reader writes the values
in one plain form, whatever their chunking or compression, and then an index of them as JSON.
"""

import ast
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from subprocess import PIPE, Popen
from typing import Any

from ledgerd.base.errors import Problem
from ledgerd.formats.arrays import Texts
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.node import MissingExtra, Node, Stream, TooMuch, Undecodable
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import CHUNK, Blob

_LIBRARIES = {"parquet": "pyarrow", "arrow": "pyarrow", "hdf5": "h5py"}
_READERS = {"parquet": "columns", "arrow": "columns", "hdf5": "hdf5"}
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)
_IS_SAID_DAMAGED = ContextVar("is said damaged", default=False)
_latest: dict[tuple[str, str], Blob] = {}
"""A comparison opens each side more than once."""


def decode(blob: Blob, request: DecodeRequest) -> Node:
    name, limits = request.format, request.budget.limits
    if not find_spec(_LIBRARIES[name]):
        cure = "install it with `pip install 'ledgerd[formats]'`"
        raise MissingExtra(
            f'reading {name} takes the extra `formats`: {cure}, or use decode = "bytes"'
        )
    if (spilt := _latest.get(key := (name, blob.sha256))) is None:
        if len(_latest) > 1:
            del _latest[next(iter(_latest))]
        spilt = _latest[key] = _read(name, blob, limits.UNPACKED_BYTES + 100 * blob.size)
    size = int.from_bytes(spilt.read(spilt.size - 8))
    index = json.loads(spilt.read(spilt.size - 8 - size, size))
    if index.get("is_unsure"):
        del _latest[key]
        raise _unsure(name, "failed while memory was limited")
    if "error" in index:
        raise (TooMuch if index["is_limit"] else Undecodable)(index["error"])
    request.budget.unpack(spilt.size)
    return _node(index, spilt, request.budget)


@contextmanager
def taking_failure_for_damage() -> Iterator[None]:
    """To recompute a digest whose record says that the file is damaged."""
    token = _IS_SAID_DAMAGED.set(True)
    try:
        yield
    finally:
        _IS_SAID_DAMAGED.reset(token)


def _unsure(name: str, how: str) -> Exception:
    """A library that lacks memory or threads fails just as one that has met damage."""
    if _IS_SAID_DAMAGED.get():
        return Undecodable(f"it is damaged {name}")
    cure = 'Give it more memory or, if the file is damaged, use decode = "bytes"'
    return Problem(f"the reader of {name} {how}. {cure}")


def _read(name: str, blob: Blob, most: int) -> Blob:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.writelines(blob.chunks())
        given.seek(0)
        words = [sys.executable, "-P", "-m", f"{__package__}.{_READERS[name]}", name, str(most)]
        env = os.environ | {"HDF5_PLUGIN_PRELOAD": "::"}  # No filter is loaded from this host.
        with Popen(words, stdin=given, stdout=PIPE, stderr=errors, env=env) as reader:
            assert reader.stdout
            try:
                spilt = Blob.gather(iter(partial(reader.stdout.read, CHUNK), b""))
            except BaseException:
                reader.kill()
                raise
        if -reader.returncode in _CRASHES:
            raise _unsure(name, f"crashed with {signal.Signals(-reader.returncode).name}")
        if reader.returncode:
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Problem(f"the reader of {name} stopped: {said or 'it was out of time or memory'}")
    return spilt


def _node(entry: dict[str, Any], spilt: Blob, budget: Budget) -> Node:
    text = entry.get("text", "")
    if "dtype" in entry:
        from numpy.lib.format import descr_to_dtype

        from ledgerd.formats.decoders import numpy_data

        dtype = descr_to_dtype(ast.literal_eval(entry["dtype"]))
        node = numpy_data.node_of(dtype, entry["shape"], spilt.part(*entry["data"]), budget)
        if node.children or not node.text:
            return node._replace(text=text)
        return node._replace(kind=f"{node.kind} {text}".strip())
    if "lengths" in entry:
        texts = Texts(spilt.part(*entry["lengths"]), spilt.part(*entry["data"]))
        return Node(entry["kind"], text, texts if texts.count else ())
    children = [(key, _node(one, spilt, budget)) for key, one in entry.get("children", ())]
    return Node(entry["kind"], text, Stream(lambda: children) if children else ())
