"""Where PATH leads, also through a version manager's shim, and which programs only served one."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

from ledgerd.runner.plan import Plan
from ledgerd.runner.toolchain.stores import names_in, text_of
from ledgerd.runner.toolchain.stores.conda import CondaEnvironment
from ledgerd.system.programs import first_in

# What picks the version, for pyenv and those like it.
_MANAGERS = {"pyenv": ".python-version", "rbenv": ".ruby-version", "nodenv": ".node-version"}
_CONDA = ("conda", "mamba", "micromamba")


class SearchPath:
    """The PATH that a run of the plan would get."""

    def __init__(self, plan: Plan, env: Mapping[str, str]) -> None:
        self._plan, self._env = plan, env
        self._found: dict[str, str | None] = {}

    @cached_property
    def folders(self) -> list[str]:
        """With their links followed. A relative one is in the run's own folder."""
        procedure = self._plan.procedure
        given = self._env.get("PATH", os.defpath).split(os.pathsep)
        usable = (one for one in given if os.path.isabs(one) or procedure.workdir == "in-place")
        return [*dict.fromkeys(os.path.realpath(procedure.root / one) for one in usable)]

    def first(self, name: str) -> str | None:
        """Return the file that a run would start for this name, which may be a shim."""
        if name not in self._found:
            self._found[name] = first_in(self.folders, name, self._env)
        return self._found[name]

    def program(self, name: str) -> str | None:
        """Return the program that would then run."""
        found = self.first(name)
        return found and self.behind(found)

    def behind(self, path: str) -> str:
        """Return the program that a shim would start, or the path itself if that is not known."""
        if not is_shim(path):
            return path
        shims, name = os.path.split(path)
        top, script = os.path.dirname(shims), text_of(path)
        for manager in (one for one in _MANAGERS if f"{one.upper()}_ROOT=" in script):
            installed = (_installed(top, version) for version in self._versions(manager, top))
            others = [folder for folder in self.folders if folder != shims]
            own = (f"{one}/bin" for one in installed if one)
            return first_in([*own, *others], name, self._env) or path
        return path

    def _versions(self, manager: str, top: str) -> list[str]:
        chosen = self._env.get(f"{manager.upper()}_VERSION")
        if chosen:
            return chosen.split(":")
        name, procedure = _MANAGERS[manager], self._plan.procedure
        files = [self._plan.input_files[name].where] if name in self._plan.input_files else []
        if procedure.workdir == "in-place":
            files = [f"{folder}/{name}" for folder in (procedure.root, *procedure.root.parents)]
        texts = filter(None, map(text_of, [*files, f"{top}/version"]))
        lines = re.findall(r"^\s*([^#\s]\S*)", next(texts, ""), re.MULTILINE)
        return [*takewhile("system".__ne__, lines)]


def _installed(top: str, version: str) -> str | None:
    """Return a version's folder. `3.12` stands for the newest 3.12 that is there."""
    exact = os.path.join(top, "versions", version)
    if os.path.isdir(exact):
        return exact
    found = (name for name in names_in(f"{top}/versions") if name.startswith(f"{version}."))
    numbered = {f"{top}/versions/{one}": [*map(int, re.findall(r"\d+", one))] for one in found}
    return max(numbered, key=numbered.__getitem__, default=None)


def is_shim(path: str) -> bool:
    return os.path.dirname(path).endswith("/shims")


def handovers(ran: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each shim, or `conda run`, among the programs that ran, with what it then started."""
    for at, path in enumerate(ran):
        name, prefix = os.path.basename(path), prefix_of(path)
        later = (one for one in ran[at + 1 :] if not is_shim(one))
        with suppress(StopIteration):
            if is_shim(path):
                yield path, next(one for one in later if os.path.basename(one) == name)
            elif name in _CONDA:
                others = (one for one in later if prefix_of(one) != prefix)
                yield path, next(one for one in others if CondaEnvironment.is_at(prefix_of(one)))


def prefix_of(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))
