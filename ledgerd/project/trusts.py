"""`trusts`: the ways in which a procedure's runs need not be fresh, each with its reason.

A key is `network`, a server on this host, or a path, spelt as a trace spells it.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ledgerd.base import secrets
from ledgerd.base.text import clip, visible
from ledgerd.project import params
from ledgerd.project.procedure import ConfigTable, Procedure, Value
from ledgerd.records.model import MAX_LISTED, Subject, as_list
from ledgerd.system import machine
from ledgerd.system.files import is_inside, overlap

NETWORK = "network"
ANY_PORT = "localhost:*"
LONGEST_KEY = 200

_ROOT = "{root}"
_LONGEST_REASON = 500
_EXAMPLE = 'trusts = { "/scratch/cache" = "a download cache", network = "pip fetches it" }'
_PORT = re.compile(r"(localhost|[0-9.]+|\[?[0-9a-f]*:[0-9a-f:.]+\]?):([0-9]{1,5}|\*)")
_LOOPBACK = re.compile(r"localhost|(::ffff:)?127\.[0-9.]+|0\.0\.0\.0|::1?")
# What people type for a key, and what to tell them.
_SLIPS = {
    r"\s*": "is empty",
    r"(?i:net|networks?|networking|internet)": f"is spelt {NETWORK}",
    r"localhost|[0-9]+(\.[0-9]+){3}|:?[0-9]+": 'needs a host and a port, as in "localhost:8000"',
    r"\w+://.*|[\w.-]+:[0-9]+|\w[\w.-]*\.(com|org|net|io|co|dev|ai|edu|gov)": (
        f'is neither a path nor a server such as "localhost:8000". For other hosts, trust {NETWORK}'
    ),
    r"\$.*|~(?!other/)[^/].*": "is not expanded. Write the path out, or start it with ~/",
    r".*/\*+|.*\*\*.*|.*\*\.\w+": "is no glob. Name the folder, which covers all that is in it",
    r"(?!\{root\}(/|$))\{.*": "takes no parameter. Write the path out",
    r"/+": "would cover every file. Name the folder that needs it",
}
# These name a build's product as plainly as an argument does.
_PRODUCT_VARIABLES = ("DESTDIR", "CARGO_TARGET_DIR", "KBUILD_OUTPUT", "GOBIN")


def read(procedure: ConfigTable, name: str, root: Path) -> dict[str, str]:
    """Return the table with each key as a record has it. Raise Problem for a bad entry."""
    if not isinstance(procedure.values[name], dict):
        raise procedure.problem(name, f"must be a table with a reason for each, as in {_EXAMPLE}")
    table, found = procedure.table(name), dict[str, str]()
    if len(table.values) > MAX_LISTED:
        raise table.problem(None, f"has over {MAX_LISTED} entries. Name their folders")
    for text, why in table.values.items():
        if isinstance(why, dict):
            raise table.problem(text, f"a key with a dot needs quotes, as in {_EXAMPLE}")
        if not isinstance(why, str) or not why.strip():
            raise table.problem(text, "needs a reason, in quotes, which the row will show")
        if len(why) > _LONGEST_REASON:
            raise table.problem(text, f"its reason has over {_LONGEST_REASON} characters")
        key = _key(table, text, root)
        if key in found:
            raise table.problem(text, f"is {key!r} again; keep one of the two")
        found[key] = visible(_without_home(" ".join(why.split())))
    return found


def _key(table: ConfigTable, text: str, root: Path) -> str:
    if text == NETWORK or _PORT.fullmatch(text):
        return server_name(text)
    is_server = text.startswith(("@", "ipc:", "process:"))
    for slip, cause in () if is_server else _SLIPS.items():
        if re.fullmatch(slip, text):
            raise table.problem(None, f"{_without_password(text)!r} {cause}")
    key = _without_home(text) if is_server else path_name(text, root)
    if len(key) > LONGEST_KEY or visible(key) != key or key == "/":
        cause = f"must name a path of at most {LONGEST_KEY} characters, with no control character"
        raise table.problem(None, f"{clip(text, 40)!r} {cause}")
    return key


def _without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text)


def server_name(address: str) -> str:
    """Return the one spelling of a server. Every loopback address is `localhost`."""
    found = _PORT.fullmatch(address)
    is_loopback = found and _LOOPBACK.fullmatch(found[1].strip("[]"))
    return f"localhost:{found[2]}" if found and is_loopback else address


def path_name(text: str, root: Path | None) -> str:
    """Return a path as a record has it: from {root}, from ~, or absolute."""
    top, _, rest = text.partition("/")
    if top.startswith("~") or top == _ROOT:
        inner = posixpath.normpath(rest.lstrip("/"))
        text = top if inner == "." else f"{top}/{inner}"
        if not (root and top == "~"):
            return text
        text = os.path.expanduser(text)
    elif top:
        return path_name(f"{_ROOT}/{text}", root)
    path = posixpath.normpath("/" + text.lstrip("/"))
    if not root:
        return path
    if is_inside(path, str(root)):
        return _ROOT + path[len(str(root)) :]
    home = next((home for home in _homes() if is_inside(path, home)), None)
    return "~" + path[len(home) :] if home else re.sub("^/home/[^/]+", "~other", path)


def _homes() -> list[str]:
    homes = machine.account()[0]
    return [way(h) for h in homes if h.strip("/") for way in (os.path.normpath, os.path.realpath)]


def _without_home(text: str) -> str:
    for home in _homes():
        text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w-])", "~", text)
    return re.sub(r"(?<![\w.-])/home/[\w.-]+", "~other", text)


def is_path(key: str) -> bool:
    return key.startswith(("/", "~", _ROOT))


def on_disk(name: str, root: Path) -> str:
    """Return where the path that a record names really is on this host."""
    return os.path.realpath(os.path.expanduser(re.sub(r"^\{root\}", lambda _: str(root), name)))


def covers(trusts: Iterable[str], name: str) -> bool:
    """Whether one of these keys accepts a path or a server."""
    return any(
        is_inside(name, key) or (key == ANY_PORT and name.startswith("localhost:"))
        for key in trusts
    )


def named_paths(
    command: Procedure | Subject, values: Mapping[str, Value], root: Path | None = None
) -> list[str]:
    """Return the paths outside a run's own folder that its command names, as a record has them.

    With no `root`, it looks at nothing on this host.
    """
    given = {name: value for name, value in values.items() if name != "root"}
    variables = (command.env.get(name, "") for name in _PRODUCT_VARIABLES)
    texts = [t for one in (*as_list(command.run), *variables) for t in params.fill_each(one, given)]
    # Whole, for a path with a space in it, and then in pieces.
    words = [text.partition("=")[2] if text.startswith("-") else text for text in texts]
    words += [one[1] for text in texts for one in re.findall(r"""(['"])(.*?)\1""", text)]
    words += [v for one in given.values() for v in as_list(one) if any(v in t for t in texts)]
    for word in params.loose_words(texts):
        if not re.match(r"(?!file:)\w+://", word):
            words += re.split("[:,]", re.sub(r"^-\w+(?=[/~{])", "", word))
    is_in_place = command.workdir == "in-place"
    paths = (word for word in words if word.strip("/.") and (is_in_place or is_path(word)))
    return sorted({path_name(path, root) for path in paths})


def require_sound(procedure: Procedure, values: Mapping[str, Value]) -> None:
    """Raise Problem if it trusts a path that its command names, or an entry holds a secret."""
    if not procedure.trusts:
        return
    root, passed = procedure.root, set(procedure.pass_env) - set(procedure.not_secret)
    known = [one for one in secrets.of_variables(passed) if not one.value.startswith("/")]
    known += secrets.of_caller()
    named = {name: on_disk(name, root) for name in named_paths(procedure, values, root)}
    for key, why in procedure.trusts.items():
        secret = secrets.first_in(f"{key} {why}", known, procedure.not_secret)
        if secret:
            cause = f"an entry seems to hold a secret ({secret}), which the row would keep for good"
            cure = f"If it is no secret, add not_secret = [{json.dumps(secret)}]"
            raise procedure.problem("trusts", f"{cause}. {cure}")
        place = on_disk(key, root)
        if not is_path(key) or Path(place).is_socket() or Path(place).is_fifo():
            continue
        for name in (n for n, path in named.items() if overlap(path, place) or overlap(n, key)):
            raise procedure.problem(
                "trusts",
                f"{key} cannot be trusted, since the command itself names {name}, and a product "
                "there would never be compared. Send a product to the run's own folder, by a "
                "relative path. Name a mere cache in `env`, and not in the command",
            )


def as_toml(trusts: Mapping[str, str]) -> str:
    """Return the line of ledgerd.toml that declares these."""

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    pairs = (f"{k if k == NETWORK else quoted(k)} = {quoted(why)}" for k, why in trusts.items())
    return f"trusts = {{ {', '.join(pairs)} }}"
