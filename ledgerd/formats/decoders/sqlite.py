"""SQLite: `/<table>/<row>/<column>`.

A copy is opened, because opening a database folds its WAL in and removes it. No view, trigger,
computed column or virtual table is ever evaluated. In set 2 a table's rowids are one value of the
table, so a deleted row moves no other.
"""

import hashlib
import marshal
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import compress, count, islice, repeat
from typing import Any, NamedTuple

from msgspec import Struct

from ledgerd.formats import nodes
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import HASH, LAYOUT, META, ROWIDS, Child, Node, Stream, Undecodable
from ledgerd.formats.short_cuts import Items, Rows
from ledgerd.records.ids import sha256
from ledgerd.store.blob import Blob
from ledgerd.system import cores, disk

_NOT_THE_FILES_FAULT = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_PRAGMAS = ("user_version", "application_id")
_COMPUTED = 2
_ROWID = "#rowid"
_SHORT_BLOB = 64
_SHORT_ROW = 2048
_BATCH = 10_000
_NULL = Node("literal", "NULL")


def decode(blob: Blob, request: DecodeRequest, version: int = 1) -> Node:
    database = _DatabaseCopy(blob, request)
    with _reading():
        schema = [
            *database.ask("SELECT name, type, sql, rootpage FROM sqlite_master ORDER BY 1, 2")
        ]
        pragmas = {f"#{name}": next(database.ask(f"PRAGMA {name}"))[0] for name in _PRAGMAS}
    settings = nodes.metadata({key: value for key, value in pragmas.items() if value})
    children = []
    for name, kind, _, page in schema:
        if kind == "table" and page:
            rows = _SqliteTable(database, name, has_rowids=version == 1)
            children.append((name, Node("table", "" if version == 1 else rows.rowids(), rows)))
    statements = tuple((name, Node(META, sql)) for name, _, sql, _ in schema if sql)
    children += [("#schema", Node(META, "", statements)), *settings]
    header = blob.read(0, 100)
    page_size, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    if pages and not request.sidecars:
        end = pages * (65536 if page_size == 1 else page_size)
        children += nodes.bytes_leaf("#trailing", blob.part(end))
    return Node("sqlite", "", Stream(lambda: children))


def decode_2(blob: Blob, request: DecodeRequest) -> Node:
    # A mask that names a rowid is for the leaves of set 1.
    is_named = any(_ROWID in rest for rest in request.ahead)
    return decode(blob, request, version=1 if is_named else 2)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_THE_FILES_FAULT:
            raise OSError(f"a copy of a database could not be read: {error}") from error
        raise Undecodable(f"SQLite cannot read it: {error}") from error


class _DatabaseCopy:
    def __init__(self, blob: Blob, request: DecodeRequest) -> None:
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        folder = stack.enter_context(disk.scratch_folder())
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
            self._connection.execute("PRAGMA trusted_schema = OFF")

    def ask(self, sql: str) -> Iterator[Any]:
        """Yield a query's rows. If a text is not UTF-8, go on with a slower way to decode it."""
        numbers = count(1)
        try:
            yield from compress(self._connection.execute(sql), numbers)
        except sqlite3.OperationalError as error:
            if hasattr(error, "sqlite_errorcode"):  # From SQLite itself, and not from decoding.
                raise
            self._connection.text_factory = lambda data: data.decode("utf-8", "surrogateescape")
            yield from islice(self._connection.execute(sql), next(numbers) - 1, None)


class _SqliteTable(Rows):
    def __init__(self, database: _DatabaseCopy, name: str, has_rowids: bool) -> None:
        """With `has_rowids`, a row whose rowid is not the next one has a leaf for it."""
        self._database, self._name, self._has_rowids = database, _quoted(name), has_rowids
        self._cell = _own_cell if name.startswith("sqlite_") else _cell
        self._is_sound = False
        """Whether every row was read once. One column alone would not meet damage in another."""

    def __iter__(self) -> Iterator[Child]:
        return zip(map(str, count()), map(self._row.of, self._values()), strict=False)

    def items(self) -> Items:
        def tokens() -> Iterator[bytes | Node]:
            # The two sides of a comparison are then read at once. Nothing writes to the copy.
            yield from cores.read_ahead(self._tokens(), _BATCH)
            self._is_sound = True

        return Items(tokens(), self._row)

    def _tokens(self) -> Iterator[bytes | Node]:
        """Yield rows marshalled, since Python holds 1 equal to 1.0. Version 2 has one form each."""
        names = ", ".join(map(_quoted, self._shape.names))
        rows = self._select(names) if names and not self._shape.own_rowid else self._values()
        with _reading():
            for data in map(marshal.dumps, rows, repeat(2)):
                # A window of tokens is held in memory, and a node has only a long blob's hash.
                yield data if len(data) <= _SHORT_ROW else self._row(data)

    @cached_property
    def _row(self) -> "_RowMaker":
        return _RowMaker(self._shape.names, bool(self._shape.own_rowid), self._cell)

    def _values(self) -> Iterator[tuple[Any, ...]]:
        names, rowid, last = self._shape.names, self._shape.own_rowid, 0
        with _reading():
            for values in self._select(", ".join([*map(_quoted, names), rowid or "0"])):
                if rowid:
                    follows, last = values[-1] == last + 1, values[-1]
                    values = values[:-1] if follows else values
                yield values
        self._is_sound = True

    def column(self, key: str) -> Iterator[tuple[int, Node]] | None:
        if not self._is_sound or _ROWID in self._shape.names:
            return None
        return self._cells(key)

    def _cells(self, key: str) -> Iterator[tuple[int, Node]]:
        with _reading():
            if key in self._shape.names:
                yield from enumerate(self._cell(value) for (value,) in self._select(_quoted(key)))
            elif key == _ROWID and self._shape.own_rowid:
                for number, rowid in self._gaps(self._shape.own_rowid):
                    yield number, Node(LAYOUT, str(rowid))

    def _gaps(self, rowid: str) -> Iterator[tuple[int, int]]:
        """Yield the number and the rowid of each row whose rowid is not the next one."""
        last = 0
        for number, (this,) in enumerate(self._select(rowid)):
            if this != last + 1:
                yield number, this
            last = this

    def rowids(self) -> str:
        """Return a text that stands for them, or none if they count from 1 or are in a column."""
        shape, digest, has_gaps = self._read_shape(), hashlib.sha256(), False
        with _reading():
            # A key that is INTEGER and has an index of its own, as with DESC, is not the rowid.
            indexes = self._database.ask(f"PRAGMA index_list({self._name})")
            has_index = any(index[3] == "pk" for index in indexes) and shape.scan == "NOT INDEXED"
            rowid = shape.own_rowid or (_rowid_name(shape.names) if has_index else None)
            # With the plus, it reads the table and no index.
            ends = f"min(+{rowid}), max(+{rowid}) - count(+{rowid})"
            if not rowid or next(self._select(ends)) in ((1, 0), (None, None)):
                return ""
            for gap in self._gaps(rowid):
                digest.update(b"%d %d\n" % gap)
                has_gaps = True
        return f"{ROWIDS}with gaps, {digest.hexdigest()}" if has_gaps else ""

    def _select(self, wanted: str) -> Iterator[Any]:
        return self._database.ask(f"SELECT {wanted} FROM {self._name} {self._shape.scan}")

    def _own_index(self) -> str:
        """Return the scan of a table WITHOUT ROWID, which NOT INDEXED does not bind."""
        ask = self._database.ask
        listed = {name for (name,) in ask("SELECT name FROM sqlite_master WHERE type = 'index'")}
        indexes = ask(f"PRAGMA index_list({self._name})")
        own = [index[1] for index in indexes if index[1] not in listed]  # Only its own is unlisted.
        return f"INDEXED BY {_quoted(own[0])}" if own else "NOT INDEXED"

    @cached_property
    def _shape(self) -> "_TableLayout":
        shape = self._read_shape()
        return shape if self._has_rowids else shape._replace(own_rowid=None)

    def _read_shape(self) -> "_TableLayout":
        with _reading():
            columns = list(self._database.ask(f"PRAGMA table_xinfo({self._name})"))
            rowid = _rowid_name(column[1] for column in columns)
            try:
                list(self._database.ask(f"SELECT {rowid} FROM {self._name} LIMIT 0"))
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_THE_FILES_FAULT:
                    raise
                rowid = None
            scan = "NOT INDEXED" if rowid else self._own_index()
        keys = [column[2].upper() for column in columns if column[5]]
        names = tuple(column[1] for column in columns if column[6] != _COMPUTED)
        return _TableLayout(names, scan, None if keys == ["INTEGER"] else rowid)


class _TableLayout(NamedTuple):
    names: tuple[str, ...]
    scan: str
    """Keeps SQLite from reading the rows out of another index, in that one's order."""
    own_rowid: str | None
    """A name for the row's number, unless it has none or a column already holds it."""


class _RowMaker(Struct, frozen=True):
    """Makes a row's node from its token. A rowid is there only if it is not the next one."""

    names: tuple[str, ...]
    has_rowid: bool
    cell: Callable[[object], Node]

    def __call__(self, token: bytes | Node) -> Node:
        return self.of(marshal.loads(token)) if isinstance(token, bytes) else token

    def of(self, values: tuple[object, ...]) -> Node:
        cells = tuple(zip(self.names, map(self.cell, values), strict=False))
        if self.has_rowid and len(values) > len(self.names):
            cells += ((_ROWID, Node(LAYOUT, str(values[-1]))),)
        return nodes.new_node(("row", "", cells))


def _rowid_name(columns: Iterable[str]) -> str | None:
    taken = {name.lower() for name in columns}
    return next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _own_cell(value: object) -> Node:
    """Return a cell of one of SQLite's own tables, which are about the data."""
    kind, text, _ = _cell(value)
    return Node(f"{META} {kind}", text)


def _cell(value: object) -> Node:
    if isinstance(value, str):
        return nodes.new_node(("string", value, ()))
    if isinstance(value, bytes):
        return Node("blob", value.hex()) if len(value) <= _SHORT_BLOB else Node(HASH, sha256(value))
    return _NULL if value is None else nodes.new_node(("number", repr(value), ()))
