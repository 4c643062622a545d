"""All that differs between Linux, macOS and Windows: files, processes, signals, locks and watching.

Each module here is the one interface to its job. `posix/` and `windows/` hold the two sides.
Other packages ask what the system can do, and never which it is.
"""

import sys

NAME = {"linux": "Linux", "darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
IS_LINUX, IS_WINDOWS = NAME == "Linux", NAME == "Windows"

CAN_TRACE = IS_LINUX
"""And so guard the user's files, steer a factor, and make a sandbox."""
CAN_FORK = CAN_LINK = HAS_MODES = RUNS_HOOKS = KEEPS_READ_TIMES = not IS_WINDOWS

NO_TRACER = f"there is no tracer on {NAME}"
