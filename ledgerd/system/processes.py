"""This host's processes: which there are, what each runs, and what it writes."""

import sys

from ledgerd.system import IS_LINUX

if sys.platform == "win32":
    from ledgerd.system.windows import processes as side
elif IS_LINUX:
    from ledgerd.system.posix import with_proc as side
else:
    from ledgerd.system.posix import without_proc as side  # type: ignore[no-redef]

boot_and_namespace = side.boot_and_namespace
"""Return the first two parts of a ProcessId. Raise Problem if processes cannot be told apart."""
now, wall_time_ns = side.now, side.wall_time_ns
"""The `start` that a process would have now, and the time of day for a `start`."""
pids = side.pids
describe_process = side.describe_process
"""Raise OSError if it has gone. Another user's executable and folder may be left empty."""
files_being_written = side.files_being_written
"""Return those that a process is known to have open for writing."""
writers = side.writers
"""Yield who may be writing each file that is at or below these paths."""
mapped_files = side.mapped_files
"""Return the programs and libraries that a process is known to have loaded."""
last_pid = side.last_pid
"""Return the newest ID, or None if IDs are not counted up."""
