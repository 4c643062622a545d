"""Changes what the kernel tells a tree of processes, and notes where they ask. Needs no privilege.

All but `order` and `python_*` runs in the tracer's process, which has only the standard library.
"""
