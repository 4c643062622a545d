"""Writes a procedure to ledgerd.toml, and leaves all else in it as it was."""

import codecs
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Table

from ledgerd.base.errors import Problem
from ledgerd.project import config
from ledgerd.system import disk

_WIDTH = 100


def as_text(name: str, keys: dict[str, Any]) -> str:
    return _with_procedure("", name, keys)


class Editor:
    """Writes one procedure, as often as more is learnt of it."""

    def __init__(self, file: Path, name: str, is_new: bool) -> None:
        self._file, self._name, self._is_new = file.resolve(), name, is_new
        self._found, self._left = b"", b""

    def write(self, keys: dict[str, Any]) -> None:
        """Raise Problem if the file is not TOML in UTF-8, or has got that name meanwhile."""
        now = self._file.read_bytes() if self._file.exists() else b""
        if now != self._left:
            self._found, self._is_new = now, self._is_new and not self._left
        edit = _with_procedure if self._is_new else _with_changes
        self._left = _write(self._file, self._found, self._name, keys, edit)


def _write(
    file: Path, old: bytes, name: str, keys: dict[str, Any], edit: Callable[..., str]
) -> bytes:
    try:
        saved = old.decode("utf-8-sig")
        text = edit(re.sub(r"\r\n?", "\n", saved), name, keys)
    except (TOMLKitError, ValueError) as error:
        cure = f"so add this yourself:\n\n{as_text(name, keys)}"
        raise Problem(f"cannot add to {file} ({error}), {cure}") from error
    ending = re.search(r"\r\n?", saved)
    if ending:
        text = text.replace("\n", ending[0])
    data = text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8")
    if not file.exists():
        disk.write_atomically(file, data)
        return data
    mode = stat.S_IMODE(file.stat().st_mode)
    disk.write_atomically(file, data, mode)
    file.chmod(mode)  # Whatever the umask took.
    return data


def _with_changes(text: str, name: str, keys: dict[str, Any]) -> str:
    """Return the text with only those keys touched that have changed, so that comments stay."""
    document: Any = tomlkit.parse(text)
    if name not in document.get("procedures", {}):
        return _with_procedure(text, name, keys)
    inherited = config.keys_in(config.parse(text.encode(), config.FILE_NAME), name).values
    table = document["procedures"][name]
    for key in [key for key in table if key not in keys]:
        del table[key]
    for key, value in keys.items():
        if inherited.get(key) == value:
            continue
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _change_entries(table[key], value)
        elif key == "masks" and not isinstance(table, InlineTable):
            table[key] = _masks(value)
        else:
            table[key] = _inline(value)
    return tomlkit.dumps(document)


def _change_entries(table: Any, entries: dict[str, Any]) -> None:
    for key, value in entries.items():
        if table.get(key) != value:
            table[key] = _inline(value)
    for key in [key for key in table if key not in entries]:
        del table[key]


def _masks(masks: dict[str, Any]) -> Table:
    table = tomlkit.table()
    table.update({key: _inline(mask) for key, mask in masks.items()})
    return table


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
        if key == "masks":
            continue
        pairs = [([key], value)]
        # On one line, so that the line in a cure can take its place.
        if isinstance(value, dict) and key != "trusts":
            pairs = [([key, name], inner) for name, inner in value.items()]
        for path, inner in pairs:
            item = _inline(inner)
            if isinstance(inner, list) and len(".".join(path) + item.as_string()) > _WIDTH - 3:
                item.multiline(True)
            table.add(tomlkit.key(path) if path[1:] else key, item)
    return table.add("masks", _masks(keys["masks"])) if "masks" in keys else table


def _inline(value: object) -> Any:
    if isinstance(value, list):
        items = tomlkit.array()
        items.extend(map(_inline, value))
        return items
    if not isinstance(value, dict):
        return tomlkit.item(value)
    table = tomlkit.inline_table()
    table.update({key: _inline(inner) for key, inner in value.items()})
    return table
