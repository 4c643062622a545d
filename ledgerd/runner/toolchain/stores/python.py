"""The packages of a Python, and the folders in which it looks for them. No Python is started."""

import base64
import csv
import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from ledgerd.project.config import package_name
from ledgerd.runner.toolchain.stores import Owned, Package, Store, names_in, text_of

SITE = re.compile(r"(/.*?/(?:site|dist)-packages)/")
_PREFIX = re.compile(r"(/.+)/lib/python3[^/]*/site-packages")
# Python reads these as it starts, or for every package at once, whatever the program uses.
_BOOKKEEPING = re.compile(
    r"[^/]*\.(pth|egg-link|(dist|egg)-info(/.*)?)|_distutils_hack/.*|_virtualenv\.py|__editable__.*"
)
# Scripts name their Python, and the rest is the installer's own.
_OF_THE_INSTALLATION = re.compile(r"\.\./|/|.*\.pyc$")
_NOT_NEEDED = re.compile(r"(.*/)?(tests?|docs?|examples?)/|[^/]*\.(md|rst|txt)$|[A-Z]+$")


class Site(Store):
    kind = "python"

    @classmethod
    def at(cls, place: str) -> list["Site"]:
        """Do the reverse of `place`."""
        found = glob.glob(f"{glob.escape(place)}/lib/python3*/site-packages")
        return [cls(folder) for folder in sorted(found) or [place]]

    @property
    def place(self) -> str:
        found = _PREFIX.fullmatch(self.folder)
        return found[1] if found else self.folder

    @property
    def names(self) -> list[str]:
        return [*self._infos]

    def package(self, name: str) -> Package | None:
        if name not in self._infos:
            return None
        info = self._infos[name]
        sources = [f"{info}/METADATA", f"{info}/PKG-INFO", info, f"{info}/RECORD"]
        about = next(filter(None, map(text_of, sources[:3])), "")
        version = re.search(r"^Version: *(\S+)", about, re.MULTILINE)
        rows = [
            row
            for row in _rows(text_of(f"{info}/RECORD").splitlines())
            if not (_OF_THE_INSTALLATION.match(row[0]) or _BOOKKEEPING.fullmatch(row[0]))
        ]
        needed = [f"{self.folder}/{row[0]}" for row in rows if not _NOT_NEEDED.match(row[0])]
        listed = sorted(",".join(row[:2]) for row in rows)
        return Package(version[1] if version else "", listed, needed, sources)

    def owners(self, paths: Collection[str]) -> Iterator[tuple[str, Owned]]:
        inner = (path[len(self.folder) + 1 :] for path in paths)
        wanted = {path for path in inner if not _BOOKKEEPING.fullmatch(path)}
        for name, info in self._infos.items() if wanted else ():
            lines = text_of(f"{info}/RECORD").splitlines()
            likely = (one for one in lines if one.partition(",")[0] in wanted or one[:1] == '"')
            for path, digest, size in _rows([*likely]):
                if path in wanted:
                    wanted.remove(path)
                    length = int(size) if size.isdecimal() else None
                    owned = Owned(name, _as_hex(digest), length, f"{info}/RECORD")
                    yield f"{self.folder}/{path}", owned
        for path in wanted:  # Debian's and conda's have no list of their own.
            name = _plain(re.split("[./]", path)[0])
            if name in self._infos:
                yield f"{self.folder}/{path}", Owned(name)

    @cached_property
    def _infos(self) -> dict[str, str]:
        names = (one for one in names_in(self.folder) if one.endswith((".dist-info", ".egg-info")))
        return {_plain(n.rpartition(".")[0].split("-")[0]): f"{self.folder}/{n}" for n in names}


def is_bookkeeping(path: str) -> bool:
    site = SITE.match(path)
    return bool(site and _BOOKKEEPING.fullmatch(path, site.end())) or path.endswith("/pyvenv.cfg")


def sites_of(python: str, env: Mapping[str, str], home: str | None) -> list[str] | None:
    """Return where a Python looks for packages, in its order, or None if that is not known."""
    added = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(path)]
    if python.lower().endswith(".exe"):
        return _sites_beside(python, added)
    prefix = os.path.dirname(os.path.dirname(python))
    settings = dict(re.findall(r"^(\S+) *= *(.*)", text_of(f"{prefix}/pyvenv.cfg"), re.MULTILINE))
    own = _libraries(prefix, os.path.realpath(python), "site-packages") if settings else []
    folders = [*added, *(f"{library}/site-packages" for library in own[:1])]
    if not settings or settings.get("include-system-site-packages") == "true":
        real = os.path.realpath(python)
        base = os.path.dirname(settings.get("home") or os.path.dirname(real))
        libraries = _libraries(base, real, "os.py")
        if not libraries:  # It is a wrapper, and only running it would tell.
            return None
        name = os.path.basename(libraries[0])
        if home and not env.get("PYTHONNOUSERSITE"):
            folders.append(f"{home}/.local/lib/{name}/site-packages")
        folders += [f"{base}/local/lib/{name}/dist-packages", f"{base}/lib/python3/dist-packages"]
        inner = ("local/lib64", "local/lib", "lib64", "lib")
        folders += [f"{base}/{one}/{name}/site-packages" for one in inner]
    return [*dict.fromkeys(map(os.path.realpath, filter(os.path.isdir, folders)))]


def _sites_beside(python: str, added: list[str]) -> list[str] | None:
    """Return those of a python.exe, which is beside its Lib, or in a virtual one's Scripts."""
    folder = os.path.dirname(python)
    text = text_of(f"{os.path.dirname(folder)}/pyvenv.cfg")
    settings = dict(re.findall(r"^(\S+) *= *(.*\S)", text, re.MULTILINE))
    tops = [os.path.dirname(folder) if settings else folder]
    tops += [settings["home"]] if settings.get("include-system-site-packages") == "true" else []
    own = [one for top in tops if os.path.isdir(one := f"{top}/Lib/site-packages")]
    return [*added, *own] if own else None


def _libraries(prefix: str, program: str, mark: str) -> list[str]:
    """Return the folders like lib/python3.12 that hold `mark`, the program's own first."""
    folders = [f"{prefix}/{lib}" for lib in ("lib", "lib64")]
    named = [f"{folder}/{os.path.basename(program)}" for folder in folders]
    found = [one for one in named if os.path.exists(f"{one}/{mark}")]
    every = (f"{one}/{name}" for one in folders for name in names_in(one) if name[:2] == "py")
    if not found and os.path.isfile(program) and not _is_script(program):
        found = [one for one in every if os.path.exists(f"{one}/{mark}")]
    return [*map(os.path.realpath, found)]


def _is_script(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"#!"
    return False


def _rows(lines: list[str]) -> list[list[str]]:
    with suppress(csv.Error):
        return [[*row, "", ""][:3] for row in csv.reader(lines) if row]
    return []


def _plain(name: str) -> str:
    return package_name("python", name).removeprefix("python:")


def _as_hex(digest: str) -> str:
    with suppress(ValueError):
        if digest.startswith("sha256=") and len(digest) == 50:
            return base64.urlsafe_b64decode(f"{digest[7:]}=").hex()
    return ""
