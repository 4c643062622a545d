"""A scratch host that needs nothing of one system, so that these tests run on all three.

On Linux it stands in for macOS: each ledgerd then starts without Linux's own parts.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import tomli_w

IS_WINDOWS = sys.platform == "win32"
SYSTEM = "Windows" if IS_WINDOWS else "macOS"
LEDGERD = [sys.executable, "-m", "ledgerd"]


def wait_for(condition, what):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.pid_exists(pid) and (IS_WINDOWS or psutil.Process(pid).status() != "zombie")
    return False


class Host:
    def __init__(self, top):
        self.top, self.path, self.started = top, top / "project", []
        for name in ("project", "home", "scratch"):
            (top / name).mkdir()
        kept = ("SYSTEMROOT", "COMSPEC", "PATHEXT", "PROCESSOR_ARCHITECTURE", "USERNAME", "TEMP")
        self.env = {name: os.environ[name] for name in kept if name in os.environ} | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(top / "home"),
            "USERPROFILE": str(top / "home"),
            "XDG_STATE_HOME": str(top / "home/state"),
            "LEDGERD_SCRATCH": str(top / "scratch"),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        if sys.platform == "linux":
            self.env["PYTHONPATH"] = str(Path(__file__).with_name("as_macos"))

    def sh(self, *words, code=0):
        how = {"cwd": self.path, "env": self.env, "encoding": "utf-8", "timeout": 300}
        done = subprocess.run(words, input="", capture_output=True, **how)
        done.text = done.stdout + done.stderr
        assert "Traceback" not in done.text, done.text
        assert code is None or done.returncode == code, f"exit {done.returncode}: {done.text}"
        return done

    def cli(self, *words, code=0):
        return self.sh(*LEDGERD, *words, code=code).text

    def json(self, command, *words, code=0):
        return json.loads(self.sh(*LEDGERD, command, "--json", *words, code=code).stdout)

    def doctor(self):
        return self.json("doctor", code=None)["checks"]

    def start(self, *words):
        """Its output goes to a pipe, which Wine needs, and must be little."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.started.append(subprocess.Popen(words, cwd=self.path, env=self.env, **pipes))
        return self.started[-1]

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def declare(self, program, **keys):
        """Declares `p`, which runs this Python text."""
        self.write("main.py", program)
        usual = {"run": ["python", "main.py"], "route": "fresh", "inputs": ["main.py"]}
        procedure = {key: value for key, value in (usual | keys).items() if value is not None}
        self.write("ledgerd.toml", tomli_w.dumps({"procedures": {"p": procedure}}))

    def sleeper(self, more=""):
        """Returns a program that starts a child and sleeps, and what waits for the child's PID."""
        file = self.top / "pid"
        child = (
            f"import os, time; open({str(file)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
        )
        program = (
            "import subprocess, sys, time\n"
            f"subprocess.Popen([sys.executable, '-c', {child!r}], creationflags={8 * IS_WINDOWS})\n"
            f"{more}\ntime.sleep(600)"
        )
        return program, lambda: int(wait_for(lambda: file.exists() and file.read_text(), "a PID"))
