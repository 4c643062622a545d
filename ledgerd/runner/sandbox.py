"""Runs a command under bubblewrap, where it sees only what its procedure declares."""

import marshal
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.runner import packages
from ledgerd.runner.plan import Plan
from ledgerd.system.files import STEADY_TIME
from ledgerd.system.process_control import GRACE, Ending
from ledgerd.system.tracing import START

TOP = Path("/ledgerd")
WORK, HOME = TOP / "work", TOP / "home"
UMASK = 0o022

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "opt", "sys")
_GPUS = ("nvidia*", "dri", "kfd", "dxg")
_OWN_FILES = {
    "passwd": f"user:x:1000:1000::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "user:x:1000:\nnogroup:x:65534:\n",
    "hostname": "sandbox\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_APART = [
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--uid", "1000", "--gid", "1000", "--hostname", "sandbox", "--cap-drop", "ALL"),
    *("--die-with-parent", "--as-pid-1"),
]
CURE = (
    "On Ubuntu 24.04, AppArmor must allow user namespaces: `sudo sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0`. In a container, start it with "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`"
)
INSTALL = "Install bubblewrap: `sudo apt install bubblewrap`, or from conda-forge"


def why_unavailable() -> tuple[str, str] | None:
    """The cause and its cure."""
    if not shutil.which("bwrap"):
        return "there is no `bwrap` on PATH", INSTALL
    words = ["bwrap", *_APART, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    done = subprocess.run([*words, "/bin/sh", "-c", ":"], capture_output=True, errors="replace")
    return (clip(done.stderr.strip(), 300) or "bwrap fails", CURE) if done.returncode else None


def _require_available() -> None:
    if why := why_unavailable():
        raise NotStarted(
            f"this host cannot make a sandbox, so nothing was run: {why[0]}. {why[1]}."
        )


def normalise(folder: Path) -> None:
    """Gives the staged inputs times and modes that no checkout changes."""
    for top, folders, names in os.walk(folder):
        for path in (top, *(os.path.join(top, name) for name in (*folders, *names))):
            if not os.path.islink(path):
                os.chmod(
                    path, 0o755 if os.path.isdir(path) or os.stat(path).st_mode & 0o100 else 0o644
                )
            os.utime(path, (STEADY_TIME, STEADY_TIME), follow_symlinks=False)


class Started(NamedTuple):
    words: list[str]
    descriptors: tuple[int, int]

    def amend(self, ending: Ending, stderr: Path) -> None:
        """Puts in how the command ended. Raises OSError or NotStarted if it never started."""
        word, *rest = os.pread(self.descriptors[1], 100, 0).decode().split() or [""]
        if word == "status":
            ending.status, ending.strays = int(rest[0]), "strays" in rest
            ending.timed_out = False
        elif word == "errno":
            raise OSError(int(rest[0]), f"{os.strerror(int(rest[0]))} in the sandbox")
        elif not (ending.timed_out or ending.stopped_by or ending.trouble):
            _require_available()  # Only now, since asking costs as much as a sandbox.
            said = stderr.read_bytes()[-200:].decode(errors="replace").strip().rpartition(": ")[2]
            raise OSError(0, f"the sandbox ended with {ending.exit} ({said or 'no message'})")


class Sandbox:
    def __init__(self, plan: Plan, env: Mapping[str, str]) -> None:
        if not shutil.which("bwrap"):
            _require_available()
        self._plan = plan
        linked = [
            found.path.resolve()
            for source in plan.sources
            if source.link
            for found in (source.found.values() if source.shape == "files" else [source.top])
        ]
        described = plan.procedure, plan.values, env
        programs = [p for p in packages.programs(*described) if not self._is_projects(p)]
        pythons = {*packages.pythons(*described), Path(sys.executable).resolve()}
        installed = [folder for python in pythons for folder in _installation(python)]
        every = {*linked, *plan.reads, *programs, *installed}
        every = {path for path in every if self._is_projects(path) or not _is_system(path)}
        self.visible = sorted(path for path in every if every.isdisjoint(path.parents))
        """What it sees of this host, beside the system's folders."""

    def _is_projects(self, path: Path) -> bool:
        return path.is_relative_to(self._plan.procedure.root)

    def shows(self, path: Path) -> bool:
        is_open = _is_system(path) and not self._is_projects(path)
        return is_open or any(map(path.is_relative_to, self.visible))

    @contextmanager
    def around(
        self, words: list[str], env: Mapping[str, str], top: Path, folder: Path
    ) -> Iterator[Started]:
        """The command line that runs `words` in `folder`. `top` holds that and the run's home."""
        with ExitStack() as stack:
            order, report = (
                stack.enter_context(open(os.memfd_create("sandbox"), "r+b")) for _ in "ab"
            )
            marshal.dump((words, dict(env), START, GRACE), order)
            order.seek(0)
            init = Path(__file__).with_name("sandbox_init.py").read_text()
            line = [shutil.which("bwrap") or "bwrap", *_APART, *map(str, self._mounts(top, folder))]
            line += [str(Path(sys.executable).resolve()), "-I", "-S", "-X", "utf8", "-c", init]
            descriptors = order.fileno(), report.fileno()
            yield Started([*line, *map(str, descriptors)], descriptors)

    def _mounts(self, top: Path, folder: Path) -> Iterator[str | Path]:
        system = [Path("/", name) for name in _SYSTEM if Path("/", name).exists()]
        for path in system:
            yield from (
                ("--symlink", path.readlink(), path)
                if path.is_symlink()
                else ("--ro-bind", path, path)
            )
        yield from ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp")
        for device in (path for name in _GPUS for path in Path("/dev").glob(name)):
            yield from ("--dev-bind", device, device)
        if _is_system(root := self._plan.procedure.root):
            yield from ("--tmpfs", root)
        for path in self.visible:
            yield from ("--ro-bind", path, path)
        if (variant := self._plan.variant) and variant.steering:
            yield from ("--bind", variant.steering.scratch, variant.steering.scratch)
        for name, text in _OWN_FILES.items():
            if Path("/etc", name).is_file():
                (top / name).write_text(text)
                yield from ("--ro-bind", top / name, Path("/etc", name))
        yield from ("--bind", folder, WORK, "--bind", top / "home", HOME, "--chdir", WORK)
        yield from self._covers([*system, *self.visible])
        yield from ("--remount-ro", "/")

    def _covers(self, mounted: list[Path]) -> Iterator[str | Path]:
        secrets = {path.resolve() for path in self._plan.secrets if path.exists()}
        for secret in (path for path in secrets if secrets.isdisjoint(path.parents)):
            for path, real in ((path, path.resolve()) for path in mounted):
                if secret.is_relative_to(real) or real.is_relative_to(secret):
                    place = path / secret.relative_to(real) if secret.is_relative_to(real) else path
                    yield from (
                        ("--tmpfs", place) if place.is_dir() else ("--ro-bind", os.devnull, place)
                    )


def _is_system(path: Path) -> bool:
    return len(path.parts) > 1 and path.parts[1] in _SYSTEM


def _installation(python: Path) -> Iterator[Path]:
    """Its virtual environment, its version manager, and the Python that those lead to."""
    while True:
        prefix = python.parent.parent
        is_whole = (prefix / "pyvenv.cfg").exists() or any(prefix.glob("lib*/py*3*/os.py"))
        if (is_whole and prefix.parent != prefix) or python.parent.name == "shims":
            yield prefix
        else:
            yield python
        if not python.is_symlink():
            return
        python = Path(os.path.normpath(python.parent / python.readlink()))


class NotStarted(Problem):
    """This host cannot make such a run at all, so there is nothing to record."""
