"""Which of the user's variables a procedure declares, and how."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ledgerd.base import secrets
from ledgerd.learning.usage import Usage
from ledgerd.project import known_tools, params
from ledgerd.records.model import is_unicode
from ledgerd.runner import environment
from ledgerd.system import files
from ledgerd.system.files import is_inside
from ledgerd.system.tracing.events import Kind

_OPAQUE = re.compile(r"(?=[A-Za-z0-9+_=-]*[0-9])(?=[A-Za-z0-9+_=-]*[A-Za-z])[A-Za-z0-9+_=-]{24}")
_LICENCE = re.compile("LICEN[SC]E")
_FINDER = re.compile(r"""['"]([\w.]+)['"]: ['"](/[^'"]+)['"]""")


def portable(text: str, root: Path) -> str:
    """Return the text with placeholders for the project's folder and the home."""
    for path, name in ((str(root), params.RUN_FOLDER), (str(Path.home()), params.RUN_HOME)):
        if path.strip("/"):
            whole = rf"(?:(?<![\w.}}-])|(?<=-[A-Za-z])){re.escape(path)}(?![\w.-])"
            text = re.sub(whole, f"{{{name}}}", text)
    return text


def candidates() -> dict[str, str]:
    """Return the caller's variables that a clean run lacks, and what it would take to lack one."""
    found = {"LANG": "C", "TZ": ":/etc/localtime"} if "LC_ALL" not in os.environ else {}
    found |= {name: value for name, value in os.environ.items() if re.fullmatch(r"\w+", name)}
    return {
        name: value
        for name, value in sorted(found.items())
        if _is_passed(name) or not known_tools.is_variable("ambient", name)
        if value != environment.DEFAULTS.get(name) and name not in secrets.BUCKET_CREDENTIALS
    }


def likely(use: Usage, words: Sequence[str], is_online: bool) -> list[str]:
    """Return those that are known to steer a program, or that the command or its files name."""

    def is_likely(name: str) -> bool:
        if name == "TZ" and name not in os.environ:
            return False
        if known_tools.is_variable("steering", name) or _is_needed(use, name, is_online):
            return True
        if known_tools.is_heeded(name, use.programs):
            return True
        is_in_command = any(re.search(rf"\b{name}\b", word) for word in words)
        return is_in_command or any(use.naming(name))

    return list(filter(is_likely, candidates()))


def _is_passed(name: str) -> bool:
    return known_tools.is_variable("passed", name)


def _is_needed(use: Usage, name: str, is_online: bool) -> bool:
    """Whether it says where something is that the run used: a folder, a GPU or the network."""
    value = os.environ.get(name, "")
    if not _is_passed(name):
        return False
    if "CERT" in name or name.endswith("CA_BUNDLE"):
        return is_online
    if value.startswith("/"):
        used = (*use.seen[Kind.READ], *use.seen[Kind.LIST])
        return any(is_inside(path, os.path.realpath(value)) for path in used)
    is_remote = "://" in value or name.lower().endswith("proxy") or name.startswith(("PIP", "UV"))
    return is_online or not is_remote


def declared(
    names: Iterable[str], root: Path, not_secret: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Return `env` and `pass_env` for these. No value that may be a secret is written down."""
    env, passed, values = {}, [], candidates() | dict(os.environ)
    for name in sorted(names):
        value = values[name]
        is_opaque = any(_OPAQUE.search(part) for part in value.split("/") if value[:1] != "/")
        is_secret = secrets.is_secret_name(name) or is_opaque or bool(_LICENCE.search(name))
        is_secret = is_secret or bool(secrets.first_in(f"{name}={value}", secrets.of_caller()))
        if _is_passed(name) or (is_secret and name not in not_secret) or not is_unicode(value):
            passed.append(name)
        else:
            env[name] = portable(value, root)
    return env, passed


def editable_folders(use: Usage) -> list[str]:
    """Return the project's folders that its Python imports from, through an editable install."""
    modules = [str(use.path_of(name).resolve()) for name in use.opened & use.tracked]
    found = {
        f"{{{params.RUN_FOLDER}}}/{files.relative(folder, use.root)}".removesuffix("/.")
        for folder in _editable(use)
        if is_inside(folder, str(use.top)) and any(is_inside(one, folder) for one in modules)
    }
    return sorted(found)


def _editable(use: Usage) -> Iterator[str]:
    for path in use.seen[Kind.READ]:
        with suppress(OSError, ValueError):
            if path.endswith(".pth"):
                lines = Path(path).read_text().splitlines()
                yield from (os.path.realpath(line) for line in lines if line.startswith("/"))
            elif found := re.fullmatch(
                r"(.*?)/(?:__pycache__/)?(__editable__\w+_finder)\..*", path
            ):
                for module, place in _FINDER.findall(Path(found[1], f"{found[2]}.py").read_text()):
                    if os.path.basename(place) == module:
                        yield os.path.dirname(place)
