"""The software that some runs used, as lists and commands that install it."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from ledgerd.base.text import listed
from ledgerd.queries.lineage import Ancestor
from ledgerd.records.model import ABSENT, Run
from ledgerd.render import toolchain
from ledgerd.rules import toolchains
from ledgerd.runner.toolchain.host import IN

# A record is a stranger's word, and none of it may become an installer's option.
_NAME, _VERSION = re.compile(r"\w[\w.+-]*", re.ASCII), re.compile(r"\d[\w.+!:~-]*", re.ASCII)
_PYTHON = re.compile(r"/versions/(3\.\d+\.\d+)/|python(3\.\d+)\b")


class Software(Struct):
    python: str | None
    packages: dict[str, dict[str, str]]
    """By their kind, such as `python` or `deb`, and then by name: each one's version."""
    clashes: list[str]
    """The packages of which the runs had several versions. The newest run's is given."""

    def pins(self, kind: str) -> list[str]:
        """Return what that kind's installer takes."""
        pairs = sorted(self.packages.get(kind, {}).items())
        if kind == "conda":  # Its version ends with the build.
            pins = [f"{name}={version.replace('-', '=', 1)}" for name, version in pairs]
            return [*pins, "pip"] if pins and self.pins("python") else pins
        condas = self.packages.get("conda", {})
        pairs = [(k, v) for k, v in pairs if not condas.get(k, "").startswith(f"{v}-")]
        return [f"{name}=={version}" if kind == "python" else name for name, version in pairs]

    @property
    def lists(self) -> dict[str, str]:
        """The text of each file that an installer reads."""
        every = {"requirements.txt": self.pins("python"), "conda.txt": self.pins("conda")}
        return {name: "".join(f"{one}\n" for one in pins) for name, pins in every.items() if pins}

    def commands(self, from_lists: bool = False) -> Iterator[str]:
        """Yield the commands that make an environment with its Python's packages."""
        conda, pip = (shlex.join(self.pins(kind)) for kind in ("conda", "python"))
        if conda:
            what = "--file conda.txt" if from_lists else conda
            yield f"conda create --yes --prefix ./env {what} && conda activate ./env"
        elif pip:
            version = ".".join((self.python or "3").split(".")[:2])
            yield f"python{version} -m venv .venv && . .venv/bin/activate"
        if pip:
            yield f"pip install {'-r requirements.txt' if from_lists else pip}"


def _kind_and_name(text: str) -> tuple[str, str]:
    """Split a name of a toolchain, and drop any place."""
    return text.partition(IN)[0].partition(":")[::2]


def traced_run(step: Ancestor) -> Run:
    return toolchain.main_run(step.row) if step.row else step.run


def software_of(steps: Iterable[Ancestor]) -> Software:
    found = Software(None, {}, [])
    for run in sorted(map(traced_run, steps), key=lambda run: run.at):
        for text, version in toolchain.packages(run).items():
            kind, name = _kind_and_name(text)
            if _NAME.fullmatch(name) and _VERSION.fullmatch(version):
                known = found.packages.setdefault(kind, {})
                found.clashes += [name] if known.get(name, version) != version else []
                known[name] = version
        found.python = _python_of(run) or found.python
    conda = found.packages.get("conda", {}).get("python", "").partition("-")[0]
    found.python = conda or found.python
    return found


def _python_of(run: Run) -> str | None:
    texts = (f"{k} {v}" for k, v in toolchains.of_run(run).items() if v != ABSENT)
    found = (match[1] or match[2] for text in texts for match in _PYTHON.finditer(text))
    return max(found, key=len, default=None)


def lacking(run: Run, now: Mapping[str, str]) -> list[str]:
    """Return the packages and programs that a traced run used, and that this host has not got."""
    used = toolchain.packages(run)
    programs = (k for k, v in toolchains.of_run(run).items() if k[:8] == "program:" and v != ABSENT)
    return [name for name in (*used, *programs) if now.get(name) == ABSENT]


def is_essential(name: str, software: Software) -> bool:
    """Whether no run could do without it. Another system may have a library by another name."""
    kind, package = _kind_and_name(name)
    is_pythons = kind == "conda" and "-py" in software.packages.get(kind, {}).get(package, "")
    return kind in ("python", "program", "npm") or is_pythons


def lacking_lines(names: list[str], software: Software) -> Iterator[str]:
    """Yield all that a host lacks, and the commands that install it."""
    kinds: dict[str, list[str]] = {}
    for text in names:
        kind, name = _kind_and_name(text)
        kinds.setdefault(kind, []).append(name)
    for kind, every in kinds.items():
        yield f"  {kind}: {listed(every, len(every))}"
    commands = [*software.commands()] if kinds.keys() & {"python", "conda"} else []
    debian = [name for name in software.pins("deb") if name in kinds.get("deb", ())]
    commands[:0] = [f"sudo apt-get install {shlex.join(debian)}"] if debian else []
    commands += ["npm ci"] if "npm" in kinds else []
    if commands:
        yield "To install that, in this folder:"
        yield from (f"  {one}" for one in commands)
