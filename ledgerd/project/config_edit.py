"""Adds a procedure to ledgerd.toml, and leaves all else in it as it was."""

import codecs
import re
import stat
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Table

from ledgerd.base.errors import Problem
from ledgerd.system import disk

_WIDTH = 100


def as_text(name: str, keys: dict[str, Any]) -> str:
    return _with_procedure("", name, keys)


def add_procedure(file: Path, name: str, keys: dict[str, Any]) -> None:
    """Add a procedure. Raise Problem if the file is not TOML in UTF-8, or has that name."""
    file = file.resolve()
    old = file.read_bytes() if file.exists() else b""
    try:
        saved = old.decode("utf-8-sig")
        text = _with_procedure(re.sub(r"\r\n?", "\n", saved), name, keys)
    except (TOMLKitError, ValueError) as error:
        cure = f"so add this yourself:\n\n{as_text(name, keys)}"
        raise Problem(f"cannot add to {file} ({error}), {cure}") from error
    ending = re.search(r"\r\n?", saved)
    if ending:
        text = text.replace("\n", ending[0])
    data = text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8")
    if not file.exists():
        disk.write_atomically(file, data)
        return
    mode = stat.S_IMODE(file.stat().st_mode)
    disk.write_atomically(file, data, mode)
    file.chmod(mode)  # Whatever the umask took.


def _with_procedure(text: str, name: str, keys: dict[str, Any]) -> str:
    document = tomlkit.parse(text)
    every = document.get("procedures", {})
    if name in every:
        raise ValueError(f"it has got a procedure {name!r} meanwhile")
    if isinstance(every, InlineTable):
        every[name] = _inline(keys)
        return tomlkit.dumps(document)
    # At the very end, where no comment loses its place.
    new = tomlkit.table(is_super_table=True).add(name, _table(keys))
    while text and not text.endswith("\n\n"):
        text += "\n"
    return text + tomlkit.dumps({"procedures": new})


def _table(keys: dict[str, Any]) -> Table:
    """Return a table as a person writes it: with dotted keys, and a list on one line if it fits."""
    table = tomlkit.table()
    for key, value in keys.items():
        pairs = [([key], value)]
        # On one line, so that the line in a cure can take its place.
        if isinstance(value, dict) and key != "trusts":
            pairs = [([key, name], inner) for name, inner in value.items()]
        for path, inner in pairs:
            item = _inline(inner)
            if isinstance(inner, list) and len(".".join(path) + item.as_string()) > _WIDTH - 3:
                item.multiline(True)
            table.add(tomlkit.key(path) if path[1:] else key, item)
    return table


def _inline(value: object) -> Any:
    if not isinstance(value, dict):
        return tomlkit.item(value)
    table = tomlkit.inline_table()
    table.update({key: _inline(inner) for key, inner in value.items()})
    return table
