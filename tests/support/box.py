"""A scratch project in which tests run the real command and real Git."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
import warm

PROJECT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
LEDGERD = str(BIN / "ledgerd")
KILL_LEDGERD = "kill -KILL $(cut -d' ' -f4 /proc/$PPID/stat)"
"""As a procedure's command, whose parent is the keeper."""
CRASH = [sys.executable, str(PROJECT / "tests/support/crash.py")]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def wait_for(condition, what, patience=60):
    """Polls. The deadline only stops a hang, and measures nothing."""
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def _heed_signals():
    """Tests that were started in the background, or under nohup, pass these on as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Box:
    traces = False
    """A trace sees through `steer`, and takes time, so tests of other things go without."""

    def __init__(self, top, name="alice"):
        self.top = top
        self.path = top / "project"
        self.ledger = self.path / ".ledger"
        self.key = top / "home/.local/state/ledgerd/keys" / name
        self.scratch = top / "scratch"
        self.outside = top / "outside"
        for folder in (self.path, top / "home", self.scratch, self.outside):
            folder.mkdir()
        self.name, self.daemons, self.others = name, [], []
        self.env = {
            # The first entry marks this box's processes, since a run keeps only PATH.
            "PATH": f"{top}/bin:{BIN}:{os.environ['PATH']}",
            "HOME": str(top / "home"),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/sh",
            "LEDGERD_SCRATCH": str(self.scratch),
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def another(self, name):
        """A host with its own project and HOME, and no ledger yet."""
        (self.top / name).mkdir()
        other = Box(self.top / name, name)
        own = ("HOME", "LEDGERD_SCRATCH")
        other.env = self.env | {key: other.env[key] for key in own}
        other.traces = self.traces
        self.others.append(other)
        return other

    def sh(self, *words, code=0, cwd=None, env=None, input=None):
        cwd, env, input = cwd or self.path, self.env | (env or {}), input or ""
        if words[0] == LEDGERD and warm.suits(env):
            done = warm.run(words, cwd, env, input)
        else:
            done = subprocess.run(
                words,
                cwd=cwd,
                env=env,
                input=input,
                capture_output=True,
                encoding="utf-8",
                errors="surrogateescape",
                timeout=600,
                check=False,
            )
        done.text = done.stdout + done.stderr
        assert "Traceback" not in done.text, done.text
        assert code is None or done.returncode == code, f"exit {done.returncode}: {done.text}"
        return done

    def start(self, *words):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [LEDGERD, *words],
            cwd=self.path,
            env=self.env,
            stdout=pipe,
            stderr=pipe,
            text=True,
            preexec_fn=_heed_signals,
        )

    def daemon(self, *words, env=None, program=(LEDGERD,), wait=True):
        log = self.top / "daemon.log"
        with log.open("a") as file:
            started = subprocess.Popen(
                [*program, "daemon", *words],
                cwd=self.path,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
            before = file.tell()
        self.daemons.append(started)
        if wait:
            wait_for(lambda: b"ready: " in log.read_bytes()[before:], "the daemon to be ready")
        return started

    def log(self):
        return (self.top / "daemon.log").read_text()

    def stop_daemons(self):
        for other in self.others:
            other.stop_daemons()
        for daemon in self.daemons:
            if daemon.poll() is None:
                daemon.terminate()
                assert daemon.wait(60) == 0, self.log()
        assert not self.daemons or "Traceback" not in self.log(), self.log()

    def jobs(self):
        return self.json("queue")["jobs"]

    def ended_jobs(self):
        def ended():
            jobs = self.jobs()
            return all(job["state"] not in ("queued", "running") for job in jobs) and jobs

        return wait_for(ended, "the jobs to end")

    def spool_copies(self, run_id, number):
        """Valid runs, as many clients would leave them. Returns their IDs."""
        text, made = tomli_w.dumps(self.record(run_id) | {"nonce": "NONCE"}), []
        for _ in range(number):
            data = text.replace("NONCE", os.urandom(16).hex()).encode()
            made.append(hashlib.sha256(data).hexdigest())
            # Renamed into place as a client's is. One that is met half written is parked.
            ready = self.ledger / "spool/ready"
            self.write(ready / ".copy", data).rename(ready / f"0-{made[-1]}.toml")
        return made

    def drained(self, patience=60):
        ready = self.ledger / "spool/ready"
        wait_for(lambda: not os.listdir(ready), "the spool to be committed", patience)

    def cli(self, *words, **options):
        return self.sh(LEDGERD, *words, **options)

    def json(self, command, *words, **options):
        return json.loads(self.cli(command, "--json", *words, **options).stdout)

    def certify(self, *words, **options):
        return self.json("certify", "--gap", "0", *(words or ["p"]), **options)

    def run(self, *words, **options):
        """The last run that was made. With no `code`, it is complete, and may dissent."""
        done = self.cli("run", "--json", *(words or ["p"]), **{"code": None} | options)
        said = json.loads(done.stdout)
        if "code" not in options:
            assert said.get("runs") and said["runs"][-1]["end"] == "complete", done.text
            assert done.returncode == bool(said["contests"]), done.text
        return said["runs"][-1]

    def git(self, *words, cwd=None, **options):
        bare = () if cwd else ("-c", "safe.bareRepository=all")
        return self.sh("git", *bare, *words, cwd=cwd or self.ledger, **options).stdout.strip()

    def init(self):
        return self.json("init", "--name", self.name)

    def write(self, name, content, mode=None):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode:
            path.chmod(mode)
        return path

    def declare(self, run, name="p", **keys):
        """Adds or replaces one procedure. It is traced if `self.traces` is, or `trace` says so."""
        if not self.traces and "steps" not in keys:
            keys.setdefault("trace", False)
        file = self.path / "ledgerd.toml"
        known = tomllib.loads(file.read_text())["procedures"] if file.exists() else {}
        known[name] = {"run": run, "route": "fresh", **keys}
        file.write_text(tomli_w.dumps({"procedures": known}))

    def steer(self, text):
        """A command that prints this, from a file that is not among its inputs."""
        (self.outside / "answer").write_text(text)
        return f"cat {self.outside}/answer"

    def tip(self):
        return self.git("rev-parse", "main")

    def forget_its_tips(self, ledger=None):
        """So that a test may cut off commits, as a dishonest signer would."""
        ledger = ledger or self.ledger
        shutil.rmtree(ledger / "logs")
        for note in (ledger / "verified", *self.top.glob("home/.local/state/ledgerd/tips/*")):
            note.unlink(missing_ok=True)

    def record(self, record_id):
        paths = self.git("ls-tree", "-r", "--name-only", "main").splitlines()
        (path,) = (path for path in paths if path.endswith(f"/{record_id}.toml"))
        return tomllib.loads(self.git("show", f"main:{path}"))

    def kept(self, run, name="stdout"):
        raw = run["outputs"][name]["raw"]
        return (self.ledger / "kept" / raw[:2] / raw).read_text(errors="surrogateescape")

    def records(self):
        return self.git("log", "--reverse", "--format=%(trailers:key=Record,valueonly)").split()

    def sync(self, *words, **options):
        return self.json("sync", *words, **options)

    def kinds(self):
        """Of every commit after the first, oldest first."""
        return self.git("log", "--reverse", "--format=%(trailers:key=Kind,valueonly)").split()[1:]

    def standings(self):
        return [row["standing"] for row in self.json("status", code=None)["rows"]]

    def assert_sound(self, printed=()):
        assert self.json("verify", "--deep")["ok"]
        self.git("fsck", "--strict")
        records = self.records()
        assert len(records) == len(set(records))
        assert set(printed) <= set(records)

    def processes(self):
        found = []
        # Not a glob, which raises for a process that ends just then.
        for path in (Path("/proc", n, "environ") for n in os.listdir("/proc") if n.isdigit()):
            with suppress(OSError):
                if f"PATH={self.top}/bin:".encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found
