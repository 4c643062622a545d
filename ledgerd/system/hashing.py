"""The SHA-256 of files on disk, which may be very many or very large."""

import hashlib
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from threading import Event
from typing import NamedTuple

from ledgerd.system.signals import STOPS

LARGE = 4 << 20
"""Worth a thread."""

SMALL = 1 << 15

_BUFFER, _MOST_THREADS = 1 << 18, 8
_INTERRUPTIONS = (*STOPS, signal.SIGALRM)


class Hashed(NamedTuple):
    sha256: str
    size: int


def hash_file(path: str | os.PathLike[str], give_up: Event | None = None) -> Hashed:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        digest = hashlib.sha256(first := os.read(descriptor, SMALL))
        if not (more := os.read(descriptor, 1)):
            return Hashed(digest.hexdigest(), len(first))
        digest.update(more)
        size, buffer = len(first) + 1, memoryview(bytearray(_BUFFER))
        while length := os.readv(descriptor, [buffer]):
            if give_up and give_up.is_set():
                raise InterruptedError
            digest.update(buffer[:length])
            size += length
        return Hashed(digest.hexdigest(), size)
    finally:
        os.close(descriptor)


def read_exactly(path: str, size: int) -> bytes | None:
    """None if it has another size by now, or cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, size + 1)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if len(data) == size else None


def hash_together(paths: Sequence[str]) -> dict[str, Hashed]:
    """On several threads. What is missing from the answer, for any cause, is left to the caller."""
    done: dict[str, Hashed] = {}
    give_up = Event()

    def work(path: str) -> None:
        with suppress(OSError, MemoryError):
            done[path] = hash_file(path, give_up)

    if len(paths) > 1:
        from concurrent.futures import ThreadPoolExecutor, wait

        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
        try:
            with suppress(RuntimeError):  # A limit on threads must not fail a good run.
                # A stop that lands inside the pool's own locking is lost, or hangs it.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
                try:
                    futures = [pool.submit(work, path) for path in paths]
                    while wait(futures, 0.05).not_done:
                        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                        signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        finally:
            give_up.set()
            pool.shutdown(cancel_futures=True)
    return done
