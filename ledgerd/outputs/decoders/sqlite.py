"""SQLite, version 1: `/<table>/<row>/<column>`.

A copy is opened, because opening a database folds its WAL in and removes it. No view, trigger,
computed column or virtual table is ever evaluated.
"""

import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ledgerd.outputs.blob import Blob
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import HASH, LAYOUT, META, Child, Node, Stream, Undecodable, bytes_leaf
from ledgerd.records.ids import sha256

_COMPUTED = 2
_SHORT_BLOB = 64


def decode(blob: Blob, request: Request) -> Node:
    database = _Copy(blob, request)
    with _reading():
        schema = list(
            database.ask("SELECT name, type, sql, rootpage FROM sqlite_master ORDER BY 1, 2")
        )
        settings = [
            (f"#{name}", Node(META, str(value)))
            for name in ("user_version", "application_id")
            if (value := next(database.ask(f"PRAGMA {name}"))[0])
        ]
    children = [
        (name, Node("table", "", Stream(partial(database.rows, name))))
        for name, kind, _, page in schema
        if kind == "table" and page
    ]
    statements = tuple((name, Node(META, sql)) for name, _, sql, _ in schema if sql)
    children += [("#schema", Node(META, "", statements)), *settings]
    header = blob.read(0, 100)
    page_size, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    if pages and not request.sidecars:
        children += bytes_leaf(
            "#trailing", blob.part(pages * (65536 if page_size == 1 else page_size))
        )
    return Node("sqlite", "", Stream(lambda: children))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR,
        ):
            raise OSError(f"a copy of a database could not be read: {error}") from error
        raise Undecodable(f"SQLite cannot read it: {error}") from error


class _Copy:
    def __init__(self, blob: Blob, request: Request) -> None:
        folder = Path(tempfile.mkdtemp(prefix="ledgerd-sqlite-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        blob.save(folder / "db")
        for suffix in request.sidecars.keys() & {"-wal", "-journal"}:
            request.sidecars[suffix].save(folder / f"db{suffix}")
        # A journal may name another file, which SQLite would look for and remove.
        journal = request.sidecars.get("-journal")
        if journal and journal.read(max(0, journal.size - 8)) == bytes.fromhex("d9d505f920a163d7"):
            raise Undecodable("its journal belongs to a transaction over several databases")
        with _reading():
            self._connection = sqlite3.connect(folder / "db")
            weakref.finalize(self, self._connection.close)
            self._connection.text_factory = lambda data: data.decode("utf-8", "surrogateescape")
            self.ask("PRAGMA trusted_schema = OFF")

    def ask(self, sql: str) -> Iterator[Any]:
        return self._connection.execute(sql)

    def rows(self, table: str) -> Iterator[Child]:
        with _reading():
            columns = list(self.ask(f"PRAGMA table_xinfo({_quoted(table)})"))
            names = [column[1] for column in columns if column[6] != _COMPUTED]
            rowid = self._own_rowid(table, columns)
            wanted = ", ".join([*map(_quoted, names), rowid or "0"])
            last = 0
            found = self.ask(f"SELECT {wanted} FROM {_quoted(table)} NOT INDEXED")
            for number, (*values, this) in enumerate(found):
                leaves = map(_own_cell if table.startswith("sqlite_") else _cell, values)
                cells = list(zip(names, leaves, strict=True))
                if rowid and this != last + 1:
                    cells.append(("#rowid", Node(LAYOUT, str(this))))
                last = this
                yield str(number), Node("row", "", tuple(cells))

    def _own_rowid(self, table: str, columns: list[Any]) -> str | None:
        """A name for the row's number, unless it has none or a column already holds it."""
        keys = [column[2].upper() for column in columns if column[5]]
        taken = {column[1].lower() for column in columns}
        name = next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)
        try:
            self.ask(f"SELECT {name} FROM {_quoted(table)} LIMIT 0")
        except sqlite3.OperationalError:
            return None
        return None if keys == ["INTEGER"] else name


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _own_cell(value: object) -> Node:
    """SQLite's own tables are about the data."""
    kind, text, _ = _cell(value)
    return Node(f"{META} {kind}", text)


def _cell(value: object) -> Node:
    if isinstance(value, bytes):
        return Node("blob", value.hex()) if len(value) <= _SHORT_BLOB else Node(HASH, sha256(value))
    if isinstance(value, str):
        return Node("string", value)
    return Node("literal", "NULL") if value is None else Node("number", repr(value))
