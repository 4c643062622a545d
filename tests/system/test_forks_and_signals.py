"""Forks change no answer, and no stop signal is lost."""

import os
import sys
import threading

import pytest

from ledgerd.system import cores

SPREAD = """
import os
from ledgerd.system import cores
cores.available, parent = lambda: 3, os.getpid()
def work(n):
    if n == 4 and os.getpid() != parent:
        os.kill(os.getpid(), 9)
    return 60 // (9 - n), os.getpid() == parent
try:
    with cores.spread(work, range(12)) as results:
        for result in results:
            print(*result)
except ZeroDivisionError:
    print("raised")
"""


def test_work_that_a_fork_does_not_deliver_is_done_by_its_parent(empty):
    lines = empty.sh(sys.executable, "-c", SPREAD).stdout.splitlines()
    # A later one may have waited behind the one that was killed.
    assert lines[:5] == [f"{60 // (9 - n)} {n == 4}" for n in range(5)]
    assert [line.split()[0] for line in lines[5:]] == ["15", "20", "30", "60", "raised"]
    assert sum(line.endswith("True") for line in lines[5:]) <= 1
    assert not empty.processes()


UNREAD = """
import os
from multiprocessing.connection import Connection
from ledgerd.system import cores
cores.available, parent, recv = lambda: 2, os.getpid(), Connection.recv
def fail_once(line):
    if os.getpid() != parent:
        return recv(line)
    Connection.recv = recv
    raise OSError
Connection.recv = fail_once
with cores.spread(lambda n: n, range(12)) as results:
    print(*results)
"""


def test_a_result_that_could_not_be_read_is_not_taken_for_the_next(empty):
    assert empty.sh(sys.executable, "-c", UNREAD).stdout.split() == [*map(str, range(12))]
    assert not empty.processes()


AHEAD = """
import os, sys
from ledgerd.system import cores
cores.available, parent = lambda: 2, os.getpid()
def items():
    for n in range(int(sys.argv[1])):
        yield 60 // (10 - n), os.getpid() == parent
try:
    for item in cores.read_ahead(items(), 3):
        print(*item)
except ZeroDivisionError:
    print("raised")
"""


@pytest.mark.parametrize("length", [0, 2, 3, 6, 7, 12])
def test_items_that_are_read_ahead_come_once_each_up_to_an_error(empty, length):
    lines = empty.sh(sys.executable, "-c", AHEAD, str(length)).stdout.splitlines()
    wanted = [f"{60 // (10 - n)} {n < 3 or n == 9}" for n in range(min(length, 10))]
    assert lines == wanted + ["raised"] * (length > 10)
    assert not empty.processes()


def test_nothing_is_forked_beside_another_thread(monkeypatch):
    monkeypatch.setattr(cores, "available", lambda: 3)
    thread = threading.Thread(target=(done := threading.Event()).wait)
    thread.start()
    try:
        with cores.spread(lambda _: os.getpid(), range(3)) as results:
            assert set(results) == {os.getpid()}
    finally:
        done.set()
        thread.join()


DROPPED = """
import time
from ledgerd.system import process_control
process_control.never_drop_interrupts()
class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt
import signal
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    Interrupted()
    time.sleep(60)
except KeyboardInterrupt:
    print("stopped")
"""


def test_an_interrupt_that_lands_in_a_finalizer_still_stops(empty):
    assert empty.sh(sys.executable, "-c", DROPPED).text == "stopped\n"
