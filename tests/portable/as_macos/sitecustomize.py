"""Has ledgerd take Linux for macOS, and takes away what macOS has not got."""

import os
import sys
import time
from importlib import import_module

platform, sys.platform = sys.platform, "darwin"
import_module("ledgerd.system")
sys.platform = platform
if "capture_watcher" in " ".join(sys.orig_argv) or {"daemon", "end"} & {*sys.orig_argv}:
    import_module("psutil")  # They stand in for their own macOS sides, with Linux's means.
    import_module("watchdog.observers")
del os.pipe2, os.memfd_create, os.sched_getaffinity, time.CLOCK_BOOTTIME
sys.modules["inotify_simple"] = None


def keep_out_of_proc(event, arguments):
    is_proc = event in ("open", "os.listdir", "os.scandir") and str(arguments[0])[:5] == "/proc"
    frame = sys._getframe(1) if is_proc else None
    while frame and "psutil" not in frame.f_code.co_filename:
        if "/ledgerd/" in frame.f_code.co_filename:
            raise RuntimeError(f"macOS has no {arguments[0]}")
        frame = frame.f_back


sys.addaudithook(keep_out_of_proc)
