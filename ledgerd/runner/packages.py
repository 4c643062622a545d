"""Installed packages: the versions that a procedure declares, and which package owns a file."""

import csv
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ledgerd.base.text import clip
from ledgerd.project import params
from ledgerd.project.config import package_name
from ledgerd.project.params import Values
from ledgerd.project.procedure import Procedure
from ledgerd.records.ids import bounded
from ledgerd.records.model import as_list
from ledgerd.runner import environment
from ledgerd.system import disk
from ledgerd.system.installed import package_owners, package_versions

if TYPE_CHECKING:
    from importlib.metadata import Distribution


_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")
_ASK = """
import importlib.metadata as m, json, sys
del sys.path[0]
print(json.dumps([next((d.version for d in m.distributions(name=n)), "") for n in sys.argv[1:]]))
"""

_SITE = re.compile(r"(/.*?/(?:site|dist)-packages)/(.*)")
# Python reads these as it starts, or for every package at once, whatever the program uses.
_BOOKKEEPING = re.compile(r"[^/]*\.(pth|(dist|egg)-info(/.*)?)|_distutils_hack/.*|_virtualenv\.py")


def programs(procedure: Procedure, values: Values, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the command's first word, and each that names a Python, as they are found today."""
    words = as_list(procedure.run)
    words = words if os.sep in words[0] and isinstance(procedure.run, list) else []
    words = [*words, *params.loose_words(procedure.run)]
    for place, word in enumerate(words):
        if not place or _PYTHON.fullmatch(os.path.basename(word)):
            filled = params.fill(word, values)
            path = str(procedure.root / filled) if os.sep in filled else filled
            found = shutil.which(path, path=env.get("PATH"))
            if found:
                yield Path(found).absolute()


def pythons(procedure: Procedure, values: Values, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield Pythons, the likeliest first: one that is named, a script's, and those on PATH."""
    named = list(programs(procedure, values, env))
    yield from (path for path in named if _PYTHON.fullmatch(path.name))
    words = [word for path in named for word in _first_line(path)] + ["python3", "python"]
    words = [word for word in words if _PYTHON.fullmatch(Path(word).name)]
    yield from map(Path, filter(None, (shutil.which(w, path=env.get("PATH")) for w in words)))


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


class Owner(NamedTuple):
    name: str = ""
    """Empty for what an environment has of its own."""
    version: str = ""
    site: str = ""
    """The folder that a Python package is installed in."""


def owners_of(paths: Collection[str], system: Collection[str]) -> dict[str, Owner]:
    """Return each file's package, if any. Debian's lists are asked only about `system`."""
    by_site, prefixes = defaultdict(list), cache(_installation)
    for place in filter(None, map(_SITE.fullmatch, paths)):
        by_site[place[1]].append(place[2])
    found = dict(pair for site, inner in by_site.items() for pair in _owners_in(site, inner))
    debs = package_owners([path for path in system if not found.get(path, Owner()).name])
    versions = package_versions(set(debs.values()))
    found |= {p: Owner(f"deb:{n}", versions[n]) for p, n in debs.items() if n in versions}
    rest = ((path, prefixes(os.path.dirname(path))) for path in paths if path not in found)
    return found | {path: owner for path, owner in rest if owner is not None}


def installed(site: str) -> dict[str, "Distribution"]:
    """Return a site's packages, named by their folders so that none of their files is read."""
    from importlib.metadata import PathDistribution

    folders = (f for f in Path(site).glob("*-info") if f.suffix in (".dist-info", ".egg-info"))
    return {package_name("python", f.stem.partition("-")[0]): PathDistribution(f) for f in folders}


def is_bookkeeping(path: str) -> bool:
    place = _SITE.fullmatch(path)
    return bool(place and _BOOKKEEPING.fullmatch(place[2]))


def _owners_in(site: str, paths: list[str]) -> Iterator[tuple[str, Owner]]:
    """Yield each of these paths from a site's folder, made absolute, with its package."""
    packages = installed(site)
    listed: dict[str, str] = {}
    for name, package in packages.items():
        rows = csv.reader((package.read_text("RECORD") or "").splitlines())
        listed |= {row[0]: name for row in rows if row}
    owner_named = cache(lambda name: Owner(name, packages[name].version or "", site))
    for path in paths:
        name = listed.get(path, package_name("python", re.split("[./]", path)[0]))
        is_known = name in packages and not _BOOKKEEPING.fullmatch(path)
        yield f"{site}/{path}", owner_named(name) if is_known else Owner()


def _installation(folder: str) -> Owner | None:
    """Return the virtual environment, or the Python not of the system, that holds a folder."""
    for top in (Path(folder), *Path(folder).parents[:-1]):
        inner = Path(folder).relative_to(top).parts[:1]
        if inner in ((), ("bin",), ("lib",), ("lib64",)) and (top / "pyvenv.cfg").exists():
            return Owner()
        is_shared = str(top) in ("/usr", "/usr/local", os.path.expanduser("~"))
        if inner and inner[0] in ("bin", "lib", "share", "ssl") and not is_shared:
            library = next(top.glob("lib/python3*/os.py"), None)
            if library:
                return Owner("interpreter:python", _version(top, library.parent.name))
    return None


def _version(top: Path, name: str) -> str:
    with suppress(OSError):
        header = (top / "include" / name / "patchlevel.h").read_text()
        found = re.search(r'PY_VERSION\s+"(.*)"', header)
        if found:
            return found[1]
    return name.removeprefix("python")
