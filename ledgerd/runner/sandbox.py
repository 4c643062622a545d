"""Runs a command under bubblewrap, where it sees only what its procedure declares."""

import marshal
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.project.commit_folder import paths_below
from ledgerd.runner import packages
from ledgerd.runner.plan import Hook, Plan
from ledgerd.runner.trace_listing import Places, is_volatile
from ledgerd.system import CAN_TRACE, NAME, disk
from ledgerd.system.files import STEADY_TIME
from ledgerd.system.process_control import GRACE, Ending
from ledgerd.system.tracing import START

TOP = Path("/ledgerd")
WORK, HOME, TMP = TOP / "work", TOP / "home", TOP / "tmp"
_set_umask = partial(os.umask, 0o022)

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "opt", "sys")
_OF_A_PYTHON = ("pyvenv.cfg", "bin/python*", "bin/pypy*", "lib*/python3*", "lib*/pypy3*")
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


class NotStarted(Problem):
    """This host cannot make such a run at all, so there is nothing to record."""


def folder_of(plan: Plan) -> Path:
    """Return the folder that a run starts in."""
    return WORK / plan.subject.checkout


def why_unavailable() -> tuple[str, str] | None:
    """Return why this host cannot make a sandbox and the cure, or None if it can."""
    if not CAN_TRACE:
        return f"there is none on {NAME}", "Run it on a Linux host, or drop `sandbox`"
    if not shutil.which("bwrap"):
        return "there is no `bwrap` on PATH", INSTALL
    words = ["bwrap", *_APART, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    done = subprocess.run([*words, "/bin/sh", "-c", ":"], capture_output=True, errors="replace")
    return (clip(done.stderr.strip(), 300) or "bwrap fails", CURE) if done.returncode else None


def _require_available() -> None:
    why = why_unavailable()
    if why:
        cause, cure = why
        raise NotStarted(f"this host cannot make a sandbox, so nothing was run: {cause}. {cure}.")


def _normalise(folder: Path) -> None:
    """Give the staged inputs times and modes that no checkout changes."""
    for path in [str(folder), *paths_below(folder)]:
        if not os.path.islink(path):
            os.chmod(path, 0o755 if os.path.isdir(path) or os.stat(path).st_mode & 0o100 else 0o644)
        disk.set_time(path, STEADY_TIME)


class Sandbox:
    """The sandbox of one run. `top` is the scratch folder that holds its `folder` and its home."""

    def __init__(self, plan: Plan, env: Mapping[str, str], top: Path, folder: Path) -> None:
        if not (CAN_TRACE and shutil.which("bwrap")):
            _require_available()
        self._plan, self._env, self._top, self._folder = plan, dict(env), top, folder
        if env["HOME"] == str(top / "home"):
            self._env["HOME"] = str(HOME)
        self._env.setdefault("TMPDIR", str(TMP))
        linked = [found.path.resolve() for one in plan.sources if one.link for found in one.linked]
        described = plan.procedure, plan.values, env
        programs = [p for p in packages.programs(*described) if not self._is_projects(p)]
        pythons = {*packages.pythons(*described), Path(sys.executable).resolve()}
        root = plan.procedure.root
        prefixes = {folder for python in pythons for folder in _installation(python)}
        around = set(filter(root.is_relative_to, prefixes))
        parts = [part for prefix in around if prefix != Path("/usr") for part in _parts_of(prefix)]
        installed = [*(prefixes - around), *parts]
        # A Python finds its libraries from where its link leads.
        self._links = {part for part in parts if part.is_symlink() and part.parent.name == "bin"}
        self._lent = [path for path in (*linked, *plan.reads) if not path.is_file()]
        self.unreached: list[str] = []
        """The sockets and addresses that it was kept from, as far as the tracer saw."""
        every = {*linked, *plan.reads, *programs, *installed}
        every = {path for path in every if self._is_projects(path) or not _is_system(path)}
        self.visible = sorted(path for path in every if every.isdisjoint(path.parents))
        """What it sees of this host, beside the system's folders."""
        _normalise(folder)

    def _is_projects(self, path: Path) -> bool:
        return path.is_relative_to(self._plan.procedure.root)

    def shows(self, path: Path) -> bool:
        is_open = _is_system(path) and not self._is_projects(path)
        return is_open or any(map(path.is_relative_to, self.visible))

    def guarded(self) -> frozenset[str]:
        """Return the places whose sockets the tracer must close, since a mount leaves them open.

        A server may start in a folder of the user's at any time, and under any name.
        """
        return frozenset(map(str, [*self.visible, *self._lent])) if self._lent else frozenset()

    def run(self, launch: Callable[..., Ending], words: list[str], prepare: list[Hook]) -> Ending:
        """Run a command inside. Raise OSError or NotStarted if it never starts."""
        _normalise(self._folder)  # Looking for earlier outputs has moved the access times.
        init = Path(__file__).with_name("sandbox_init.py").read_text()
        line = [shutil.which("bwrap") or "bwrap", *_APART, *map(str, self._mounts())]
        line += [str(Path(sys.executable).resolve()), "-I", "-S", "-X", "utf8", "-c", init]
        with (
            open(os.memfd_create("order"), "r+b") as order,
            open(os.memfd_create("report"), "r+b") as report,
        ):
            marshal.dump((words, self._env, START, GRACE), order)
            order.seek(0)
            passed, prepare = [order.fileno(), report.fileno()], [_set_umask, *prepare]
            line += map(str, passed)
            ending = launch(line, self._folder, {}, prepare=prepare, descriptors=passed)
            word, *rest = os.pread(report.fileno(), 100, 0).decode().split() or [""]
        if word == "status":
            ending.status, ending.strays, ending.timed_out = int(rest[0]), "strays" in rest, False
        elif word == "errno":
            raise OSError(int(rest[0]), f"{os.strerror(int(rest[0]))} in the sandbox")
        elif not (ending.timed_out or ending.stopped_by or ending.trouble):
            _require_available()  # Only now, since asking costs as much as a sandbox.
            tail = (self._top / "stderr").read_bytes()[-200:].decode(errors="replace")
            said = tail.strip().rpartition(": ")[2] or "no message"
            raise OSError(0, f"the sandbox ended with {ending.exit} ({said})")
        return ending

    def denied(self, misses: list[str]) -> list[str]:
        """Return what a run looked for in vain, and would have found outside."""
        root = self._plan.procedure.root
        places = Places(root, self._plan.procedure.origin.commit_folder)
        searched = set(self._env.get("PATH", "").split(os.pathsep))
        missed = [Path(path) for path in misses if not is_volatile(path)]
        paths = [
            self._plan.top / path.relative_to(WORK) if path.is_relative_to(WORK) else path
            for path in missed
            if path.is_relative_to(WORK) or not self.shows(path)
        ]
        there = [path for path in reversed(paths) if os.path.exists(path)]
        there.sort(key=lambda path: str(path.parent) in searched or places.is_system(str(path)))
        servers = [
            f"a server ({places.shown(one)})" if one.startswith("/") else f"the network ({one})"
            for one in self.unreached[:1]
        ]
        return [*servers, *(places.shown(str(path)) for path in there)]

    def _mounts(self) -> Iterator[str | Path]:
        top, folder, work = self._top, self._folder, folder_of(self._plan)
        system = [Path("/", name) for name in _SYSTEM if Path("/", name).exists()]
        for path in system:
            if path.is_symlink():
                yield from ("--symlink", path.readlink(), path)
            else:
                yield from ("--ro-bind", path, path)
        yield from ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp")
        for device in (path for name in _GPUS for path in Path("/dev").glob(name)):
            yield from ("--dev-bind", device, device)
        root, variant = self._plan.procedure.root, self._plan.variant
        if _is_system(root):
            yield from ("--tmpfs", root)
        for path in self.visible:
            yield from (
                ("--symlink", path.readlink()) if path in self._links else ("--ro-bind", path)
            )
            yield path
        if variant and variant.steering:
            yield from ("--bind", variant.steering.scratch, variant.steering.scratch)
        for name, text in _OWN_FILES.items():
            if Path("/etc", name).is_file():
                (top / name).write_text(text)
                yield from ("--ro-bind", top / name, Path("/etc", name))
        yield from ("--bind", folder, WORK, "--bind", top / "home", HOME, "--chdir", work)
        yield from ("--bind", top / "tmp", TMP)
        for path in filter(self.shows, _sockets_in_use()):
            if not any(map(path.is_relative_to, self._lent)):
                yield from ("--ro-bind", os.devnull, path)
        yield from self._covers([*system, *self.visible])
        yield from ("--remount-ro", "/")

    def _covers(self, mounted: list[Path]) -> Iterator[str | Path]:
        """Yield the options that hide the ledger and the keys, wherever a mount shows them."""
        secrets = {path.resolve() for path in self._plan.secrets if path.exists()}
        for secret in (path for path in secrets if secrets.isdisjoint(path.parents)):
            for path, real in ((path, path.resolve()) for path in mounted):
                if secret.is_relative_to(real) or real.is_relative_to(secret):
                    place = path / secret.relative_to(real) if secret.is_relative_to(real) else path
                    yield from ["--tmpfs"] if place.is_dir() else ["--ro-bind", os.devnull]
                    yield place


def _is_system(path: Path) -> bool:
    return len(path.parts) > 1 and path.parts[1] in _SYSTEM


def _sockets_in_use() -> set[Path]:
    """Return the files of this host's Unix sockets, as the kernel lists them."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        names = {name for line in table for name in line.rstrip(b"\n").split(None, 7)[7:]}
        paths = (os.fsdecode(name) for name in names if name.startswith(b"/"))
        return {Path(path).resolve() for path in paths if _is_socket(path)}
    return set()


def _is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.stat(path).st_mode)
    return False


def _parts_of(prefix: Path) -> list[Path]:
    """Return only what is Python's, of an environment that has the project in it."""
    libraries = () if (prefix / "pyvenv.cfg").exists() else ("lib*/*.so*",)
    parts = [path for pattern in (*_OF_A_PYTHON, *libraries) for path in prefix.glob(pattern)]
    for record in prefix.glob("lib/py*/site-packages/*.dist-info/RECORD"):
        # What a package has put outside that folder, such as its commands.
        names = re.findall(r"(?m)^\.\./[^,]+", record.read_text(errors="replace"))
        parts += (Path(os.path.normpath(record.parents[1] / name)) for name in names)
    return [path for path in parts if path.is_relative_to(prefix) and path.exists()]


def _installation(python: Path) -> Iterator[Path]:
    """Yield its virtual environment, its version manager, and the Python that those lead to."""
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
