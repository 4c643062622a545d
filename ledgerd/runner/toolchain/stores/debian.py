"""Debian's packages, read from dpkg's own files, since `dpkg-query` takes too long."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from ledgerd.runner.toolchain.stores import Owned, Package, Store, names_in, text_of

# What container images and administrators leave out, and what npm and pip replace.
_NOT_NEEDED = re.compile(
    r"/(etc|var|run|boot|tmp|dev|proc|sys|home|root)(/|$)|.*(\.pyc|/EXTERNALLY-MANAGED)$|/usr/share"
    r"/(doc|doc-base|man|info|locale|lintian|linda|groff|help|gnome/help|omf|bug|menu)(/|$)"
    r"|.*/(node_modules|dist-packages)/"
)
_MERGED = re.compile(r"/usr(/(?:s?bin|lib\w*)(?:/.*)?)")


class Dpkg(Store):
    kind = "deb"

    def __init__(self, folder: str = "/var/lib/dpkg") -> None:
        super().__init__(folder)

    @property
    def index(self) -> str:
        return f"{self.folder}/status"

    def package(self, name: str) -> Package | None:
        fields = self._fields(name)
        if not fields:
            return None
        stem = f"{self.folder}/info/{fields['Package']}"
        qualified = f"{stem}:{fields.get('Architecture')}"
        stem = qualified if os.path.exists(f"{qualified}.list") else stem
        paths, sums = (text_of(f"{stem}.{end}").splitlines() for end in ("list", "md5sums"))
        needed = [path for path in paths if not _NOT_NEEDED.match(path)]
        sources = [f"{stem}.list", f"{stem}.md5sums"]
        return Package(fields.get("Version", ""), sorted(sums or paths), needed, sources)

    def owners(self, paths: Collection[str]) -> Iterator[tuple[str, Owned]]:
        # A package may list /bin/sh, which is /usr/bin/sh once links are followed.
        short = {found[1]: found[0] for found in map(_MERGED.fullmatch, paths) if found}
        spellings = short | {path: path for path in paths}
        wanted, by_list = set(spellings), defaultdict[str, set[str]](set)
        for name in names_in(f"{self.folder}/info") if paths else ():
            if name.endswith(".list"):
                found = wanted.intersection(text_of(f"{self.folder}/info/{name}").split("\n"))
                if found:
                    by_list[name.removesuffix(".list")] = found
                    wanted -= found
        for stem, found in by_list.items():
            name, _, architecture = stem.partition(":")
            name = name if architecture in ("", self._architecture) else stem
            lines = text_of(f"{self.folder}/info/{stem}.md5sums").split("\n")
            sums = {path: f"md5:{one[:32]}" for one in lines if (path := f"/{one[34:]}") in found}
            for path in found:
                digest = "" if path in self._diverted else sums.get(path, "")
                yield spellings[path], Owned(name, digest, None, f"{self.folder}/info/{stem}.list")

    @cached_property
    def _diverted(self) -> set[str]:
        return set(text_of(f"{self.folder}/diversions").split("\n"))

    @cached_property
    def _paragraphs(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for paragraph in text_of(self.index).split("\n\n"):
            found[paragraph.partition("\n")[0].removeprefix("Package: ")].append(paragraph)
        return found

    @cached_property
    def _architecture(self) -> str:
        return next(self._installed("dpkg"), {}).get("Architecture", "")

    def _installed(self, name: str) -> Iterator[dict[str, str]]:
        for paragraph in self._paragraphs.get(name, ()):
            fields = dict(re.findall(r"^(\S+): (.*)", paragraph, re.MULTILINE))
            if not fields.get("Status", "").endswith(("not-installed", "config-files")):
                yield fields

    def _fields(self, name: str) -> dict[str, str]:
        name, _, architecture = name.partition(":")
        wanted = (architecture,) if architecture else (self._architecture, "all")
        return next((one for one in self._installed(name) if one.get("Architecture") in wanted), {})
