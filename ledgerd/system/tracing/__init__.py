"""Follows a tree of processes through ptrace, with no privilege.

It can note what they use (`recorder`), keep them from changing the user's files (`guard`), and
change what the kernel tells them (`interception`). `tracer` starts `follower`, in a process of its
own that has only the standard library. `python_hook` and `python_lines` are copied into a run.
"""

START = "/ledgerd-starts-here"
"""A sandbox opens this once it is set up, so that the tracer can leave out what came before."""


class Untraceable(Exception):
    """The tracer could not start, or did not last, so the run says nothing of the program."""


class NotAttached(Untraceable):
    """The command never started, so it may still be run without the tracer."""
