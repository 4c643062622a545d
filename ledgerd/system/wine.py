"""Windows programs under Wine: a prefix for each run, and the sign of a crash.

A prefix is Wine's Windows: a registry, and a drive C of some 700 MB that takes seconds to build.
"""

import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.system import IS_WINDOWS, disk
from ledgerd.system.process_control import started

CRASH = r"^wine: (Unhandled|Unimplemented) "
"""What Wine prints of one. Its debugger may then exit 0."""
DOCUMENTS, FOLDER = "Documents", "wine"

_WINE = re.compile(r"wine(64)?(-stable|-development|-staging)?")
_NO_DEBUGGER = "winedbg.exe,winemenubuilder.exe=d"
_BUILD_SECONDS = 300
_READY = ".ready"


def named_in(words: Iterable[str]) -> str | None:
    """Return the word of a command that starts Wine, or None."""
    found = (word for word in words if _WINE.fullmatch(os.path.basename(word)))
    return None if IS_WINDOWS else next(found, None)


def is_windows_program(name: str) -> bool:
    return name.lower().endswith((".exe", ".dll"))


def variables(
    wine: str, env: Mapping[str, str], scratch: Path, saves: bool, note: Callable[[str], None]
) -> dict[str, str]:
    """Return what a run of this Wine needs beside `env`, with a prefix made in `scratch`.

    A prefix of the user's is used as it is, unless the run `saves` in its home's Documents.
    """
    overrides = ";".join(filter(None, (_NO_DEBUGGER, env.get("WINEDLLOVERRIDES"))))
    home, own = Path(env.get("HOME", scratch)), {"WINEDLLOVERRIDES": overrides}
    given = Path(env.get("WINEPREFIX") or home / ".wine")
    if given.is_dir() and saves:
        model = given
    elif given.is_dir() or "WINEPREFIX" in env:
        return own
    else:
        model = _built(wine, env, note)
    _mirror(model, scratch / FOLDER, home / DOCUMENTS if home.is_relative_to(scratch) else None)
    return own | _apart(scratch) | {"WINEPREFIX": str(scratch / FOLDER)}


def _apart(scratch: Path) -> dict[str, str]:
    """Keep Wine from this host's printers and disks, which it would ask two servers for."""
    nothing = scratch / "no-server"
    return {"CUPS_SERVER": str(nothing), "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={nothing}"}


def _built(wine: str, env: Mapping[str, str], note: Callable[[str], None]) -> Path:
    """Return a new prefix of this Wine, which is built once for each account."""
    env = {name: env[name] for name in ("PATH", "WINEARCH") if name in env}
    version = subprocess.run([wine, "--version"], env=env, capture_output=True).stdout
    key = hashlib.sha256(repr((os.path.realpath(wine), version, env.get("WINEARCH"))).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ledgerd/wine"
    prefix = disk.make_folder(cache) / key.hexdigest()[:16]
    with disk.locked(cache / "lock"):
        if not (prefix / _READY).exists():
            note(f"building a Wine prefix in {prefix}, once. Each run gets a copy")
            disk.remove_tree(prefix)
            _build(wine, prefix, env)
            disk.sync_everything()
            (prefix / _READY).touch()
    return prefix


def _build(wine: str, prefix: Path, env: Mapping[str, str]) -> None:
    with disk.scratch_folder() as home:
        env = {**env, **_apart(home), "HOME": str(home), "TMPDIR": str(home), "LANG": "C.UTF-8"}
        # Without these two, it would offer to download .NET and a browser.
        env |= {"WINEPREFIX": str(prefix), "WINEDLLOVERRIDES": f"{_NO_DEBUGGER};mscoree,mshtml=d"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        deadline, said = time.monotonic() + _BUILD_SECONDS, b""
        with started([wine, "wineboot", "--init"], None, (), cwd=home, env=env, **pipes) as tree:
            for printed in tree.output():  # To the last process, which saves the registry.
                said = b"".join([said, *(chunk for _, chunk in printed)])[-300:]
                if time.monotonic() > deadline:
                    break
            is_built = tree.is_over and tree.status == 0
    if not is_built:
        cure = "Make one yourself, and name WINEPREFIX in pass_env"
        raise Problem(f"Wine could not build a prefix: {os.fsdecode(said).strip()}. {cure}.")


def _mirror(model: Path, prefix: Path, documents: Path | None) -> None:
    """Copy the registry and the users' files, and link to the others, which programs only read."""

    def place(source: str, target: str) -> None:
        inner = Path(source).relative_to(model).parts
        is_own = len(inner) == 1 or inner[1] in ("users", "ProgramData") or source.endswith(".ini")
        (disk.copy_file if is_own else os.symlink)(source, target)

    def left_out(folder: str, _: list[str]) -> list[str]:
        return [DOCUMENTS] if Path(folder).parent == model / "drive_c/users" else []

    shutil.copytree(model, prefix, symlinks=True, ignore=left_out, copy_function=place)
    # Debian's Wine notes there where its server is, and the copy needs one of its own.
    (prefix / "wineserver").unlink(missing_ok=True)
    for user in (prefix / "drive_c/users").iterdir():
        if documents and user.name != "Public":
            documents.mkdir(exist_ok=True)
            (user / DOCUMENTS).symlink_to(documents)
        else:
            (user / DOCUMENTS).mkdir()
