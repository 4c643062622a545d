"""Scratch projects, and the daemon that serves one."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import tomli_w
from timing import family

LEDGERD = str(Path(sys.executable).absolute().with_name("ledgerd"))


def sh(cwd: Path, *words: object, codes: tuple[int, ...] = (0,), text: str = "") -> str:
    """A command that fails would be quick, so none may."""
    done = subprocess.run(
        [*map(str, words)], cwd=cwd, input=text, capture_output=True, text=True, check=False
    )
    if done.returncode not in codes:
        sys.exit(f"{words} exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def new_project(folder: Path, **procedures: dict[str, object]) -> Path:
    folder.mkdir(parents=True)
    declared = {name: {"route": "fresh", **keys} for name, keys in procedures.items()}
    (folder / "ledgerd.toml").write_text(tomli_w.dumps({"procedures": declared}))
    sh(folder, LEDGERD, "init", "--name", "bench")
    return folder


def signing_repository(folder: Path) -> Path:
    """Plain Git, which signs with an Ed25519 key and is as durable as a ledger."""
    folder.mkdir()
    key = folder / ".git/key"
    sh(folder, "git", "init", "--quiet")
    sh(folder, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    settings = {"gpg.format": "ssh", "user.signingKey": key, "core.fsync": "committed,reference"}
    for name, value in settings.items():
        sh(folder, "git", "config", name, value)
    return folder


def wait_until(condition: Callable[[], object], pause: float = 0.005) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def is_drained(project: Path) -> bool:
    with os.scandir(project / ".ledger/spool/ready") as waiting:
        return next(waiting, None) is None


@contextmanager
def daemon(project: Path) -> Iterator[Callable[[], None]]:
    """Yields a function that waits until it is idle, so that its work slows no peer."""
    log = project / "daemon.log"

    def settle() -> None:
        wait_until(lambda: is_drained(project))
        time.sleep(0.05)
        wait_until(lambda: len(family(child.pid)) == 1)

    with log.open("w") as file:
        child = subprocess.Popen([LEDGERD, "daemon"], cwd=project, stderr=file)
    try:
        wait_until(lambda: "ready" in log.read_text())
        yield settle
    finally:
        child.terminate()
        child.wait()
