"""Runs the real command, and kills it just before its Nth rename, unlink or write to Git.

usage: crash.py N COMMAND...
"""

import os
import signal
import sys

from ledgerd.cli import main
from ledgerd.repo.git import Git

left = int(sys.argv.pop(1))


def fatal(function):
    def step(*args, **keys):
        global left
        if "scratch" not in str(args[0]) and "dir_fd" not in keys:
            left -= 1
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **keys)

    return step


os.replace, os.unlink = fatal(os.replace), fatal(os.unlink)
Git.write, Git.swap_main = fatal(Git.write), fatal(Git.swap_main)
main()
