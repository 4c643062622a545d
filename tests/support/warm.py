"""Runs the real command in a fork of a process that has already imported it.

Imports are most of what a short command costs, and the tests run thousands.
`--cold` turns this off. Daemons, hooks, scripts, and whatever a test starts by itself,
always start cold.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

is_on = True

# Python reads these as it starts.
_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "FAKETIME")
_server = None


def suits(env):
    is_main = threading.current_thread() is threading.main_thread()
    at_start = {name: value for name, value in env.items() if name.startswith(_AT_START)}
    return is_on and is_main and at_start == {"LANG": "C.UTF-8"}


def run(words, cwd, env, text):
    os.umask(umask := os.umask(0))
    order = {
        "argv": [os.fspath(word) for word in words],
        "cwd": str(cwd),
        "env": env,
        "umask": umask,
    }
    with ExitStack() as stack:
        files = [stack.enter_context(open(os.memfd_create("stream"), "r+b")) for _ in range(4)]
        for file, content in ((files[0], text), (files[3], json.dumps(order))):
            file.write(content.encode(errors="surrogateescape"))
            file.seek(0)
        line = _connection()
        socket.send_fds(line, [b"!"], [file.fileno() for file in files])
        status = int(line.recv(16))
        said = [_text_of(file) for file in files[1:3]]
    return subprocess.CompletedProcess(words, status, *said)


def _text_of(file):
    """As subprocess reads text."""
    file.seek(0)
    return re.sub(r"\r\n?", "\n", file.read().decode(errors="surrogateescape"))


def _connection():
    global _server
    if _server is None:
        ours, theirs = socket.socketpair()
        with theirs:
            env = {"LANG": "C.UTF-8", "HOME": "/nonexistent"}
            process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env=env)
        ours.settimeout(600)
        atexit.register(lambda: (ours.close(), process.wait()))
        _server = ours
    return _server


def _serve():
    import rich.table  # noqa: F401

    import ledgerd

    for module in pkgutil.walk_packages(ledgerd.__path__, "ledgerd."):
        # numpy and pyarrow start threads, which a fork would lose.
        if not re.search(
            r"__main__|\.windows\.|\.(floats|measure|npy|hdf5|columns)(_3)?$", module.name
        ):
            importlib.import_module(module.name)
    gc.freeze()
    line = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(line, 1, 4)[1]:
        if not (child := os.fork()):
            line.close()
            _become_the_command(descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _become_the_command(descriptors):
    import pygit2

    from ledgerd.cli import main

    with open(descriptors.pop()) as file:
        order = json.load(file)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, 1 if number == 2 else -1, closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    os.chdir(order["cwd"])
    os.umask(order["umask"])
    os.environ.clear()
    os.environ.update(order["env"])
    # libgit2 looked for the user's configuration when it was imported.
    pygit2.settings.search_path[pygit2.enums.ConfigLevel.GLOBAL] = os.environ.get("HOME", "")
    sys.argv = order["argv"]
    try:
        main()
    except SystemExit as end:
        sys.stderr.flush()
        os._exit(end.code)


if __name__ == "__main__":
    _serve()
