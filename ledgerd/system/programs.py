"""How this system finds a command's program, and what it needs to start one."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ledgerd.system import IS_WINDOWS
from ledgerd.system.windows import rules

SHELL = "/bin/sh"
"""What reads a command that is a string. Windows takes the `sh` on PATH for it."""

PYTHONS = ("python",) if IS_WINDOWS else ("python3", "python")
NEEDED_VARIABLES: Sequence[str] = rules.KEPT_VARIABLES if IS_WINDOWS else ()


def is_path(word: str) -> bool:
    return "/" in word or os.sep in word


def as_typed(words: Sequence[str]) -> str:
    """Return a command as a user of this system would type it."""
    return subprocess.list2cmdline(words) if IS_WINDOWS else shlex.join(words)


def find(word: str, folder: str | Path, env: Mapping[str, str]) -> str | None:
    """Return the file that a command's first word starts, in this folder, or None."""
    if not IS_WINDOWS:
        return shutil.which(Path(folder, word) if is_path(word) else word, path=env.get("PATH"))
    word = "sh" if word == SHELL else word
    on_path = [] if is_path(word) else env.get("PATH", "").split(os.pathsep)
    return first_in((os.path.join(folder, one.strip('"')) for one in ("", *on_path)), word, env)


def first_in(folders: Iterable[str], name: str, env: Mapping[str, str]) -> str | None:
    """Return the program of this name in the first folder that has one, or None."""
    names = rules.spellings(name, env) if IS_WINDOWS else [name]
    paths = (f"{folder}/{one}" for folder in folders for one in names)
    found = next((one for one in paths if os.access(one, os.X_OK) and os.path.isfile(one)), None)
    return os.path.normpath(found) if found and IS_WINDOWS else found


def for_script(path: Path) -> list[str] | None:
    """Return the words that start a shell script, or None if nothing here can."""
    shell = find(SHELL, path.parent, os.environ)
    return [str(path)] if not IS_WINDOWS else [shell, str(path)] if shell else None


def lacks_shell(words: Sequence[str]) -> bool:
    return IS_WINDOWS and words[0] == SHELL and not find(SHELL, ".", os.environ)


def parsed_again(words: Sequence[str], values: Iterable[str], folder: Path) -> str | None:
    """Return one of these values that the system's own shell would read as code, or None."""
    if not IS_WINDOWS:
        return None
    program = find(words[0], folder, os.environ) or words[0]
    return next(rules.parsed_again([program, *words[1:]], values), None)


def base_variables() -> dict[str, str]:
    """Return what no program can do without."""
    needed = {name: os.environ[name] for name in NEEDED_VARIABLES if name in os.environ}
    return {"PATH": os.environ.get("PATH", os.defpath), **needed}


def home_variables(home: Path) -> dict[str, str]:
    """Return those that give a program this home."""
    places = {"USERPROFILE": "", "APPDATA": "AppData/Roaming", "LOCALAPPDATA": "AppData/Local"}
    more = {name: str(home / place) for name, place in places.items()} if IS_WINDOWS else {}
    return {"HOME": str(home), **more}


def make_home(home: Path) -> None:
    for folder in home_variables(home).values():
        os.makedirs(folder, exist_ok=True)
    if IS_WINDOWS:  # It names no folder for saves unless that is there.
        (home / "Documents").mkdir(exist_ok=True)


TEMPORARY_VARIABLES = ("TMPDIR", "TEMP", "TMP") if IS_WINDOWS else ("TMPDIR",)
