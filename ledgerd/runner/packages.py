"""The programs that a command names, and the versions of the packages that it declares."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ledgerd.base.text import clip
from ledgerd.project import params
from ledgerd.project.params import Values
from ledgerd.project.procedure import Procedure
from ledgerd.records.ids import bounded
from ledgerd.records.model import as_list
from ledgerd.runner import environment
from ledgerd.system import disk
from ledgerd.system.installed import package_versions
from ledgerd.system.programs import PYTHONS, find, is_path

_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?(\.?exe)?")
_ASK = """
import importlib.metadata as m, json, sys
del sys.path[0]
print(json.dumps([next((d.version for d in m.distributions(name=n)), "") for n in sys.argv[1:]]))
"""


def programs(procedure: Procedure, values: Values, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the command's first word, and each that names a Python, as they are found today."""
    words = as_list(procedure.run)
    words = words if is_path(words[0]) and isinstance(procedure.run, list) else []
    words = [*words, *params.loose_words(procedure.run)]
    for place, word in enumerate(words):
        if not place or _PYTHON.fullmatch(os.path.basename(word)):
            found = find(params.fill(word, values), procedure.root, env)
            if found:
                yield Path(found).absolute()


def pythons(procedure: Procedure, values: Values, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield Pythons, the likeliest first: one that is named, a script's, and those on PATH."""
    named = list(programs(procedure, values, env))
    yield from (path for path in named if _PYTHON.fullmatch(path.name))
    words = [word for path in named for word in _first_line(path)] + [*PYTHONS]
    words = [word for word in words if _PYTHON.fullmatch(Path(word).name)]
    yield from map(Path, filter(None, (find(w, procedure.root, env) for w in words)))


def starts_python(procedure: Procedure, values: Values, env: Mapping[str, str]) -> bool:
    """Whether the command names a Python, or starts with a script that one has installed."""
    named = list(programs(procedure, values, env))
    words = (word for path in named for word in (path.name, *_first_line(path)))
    is_launcher = any(path.parent.name == "Scripts" for path in named)
    return is_launcher or any(_PYTHON.fullmatch(Path(word).name) for word in words)


def _first_line(program: Path) -> list[str]:
    with suppress(OSError), program.open("rb") as file:
        if file.read(2) == b"#!":
            return os.fsdecode(file.readline(500)).split()
    return []


def declared_versions(procedure: Procedure, values: Values) -> dict[str, str]:
    """Return the version of each of its `packages`. Raise Problem if one is not installed."""
    kinds = [name.partition(":") for name in procedure.packages]
    debs = package_versions([name for kind, _, name in kinds if kind == "deb"])
    found, python = {f"deb:{name}": version for name, version in debs.items()}, None
    wanted = [name for kind, _, name in kinds if kind == "python"]
    if wanted:
        python, versions = _ask_python(procedure, values, wanted)
        found |= {f"python:{name}": one for name, one in zip(wanted, versions, strict=True)}
    missing = [name for name in procedure.packages if not found.get(name)]
    if missing:
        where = f"for {python}" if missing[0].startswith("python:") else "on this host"
        cure = "Install it, or take it out of the list"
        raise procedure.problem("packages", f"{missing[0]} is not installed {where}. {cure}")
    return {name: bounded(found[name], 200) for name in procedure.packages}


def _ask_python(procedure: Procedure, values: Values, names: list[str]) -> tuple[Path, list[str]]:
    with disk.scratch_folder() as home:
        env = environment.for_run(procedure, values, home)
        python = next(pythons(procedure, values, env), None)
        if not python:
            raise procedure.problem("packages", "the command names no Python, and PATH has none")
        words = [str(python), "-c", _ASK, *names]
        done = subprocess.run(
            words, cwd=procedure.root, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    if done.returncode or not done.stdout:
        said = clip(done.stderr.decode(errors="replace").strip()[-200:], 200)
        raise procedure.problem("packages", f"{python} cannot list its packages: {said}")
    return python, json.loads(done.stdout.splitlines()[-1])
