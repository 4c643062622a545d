"""SQLite in set 2. A table's rowids are one value of the table, so a deleted row moves no other."""

import hashlib
from functools import cached_property

from ledgerd.outputs.decoders.binary import sqlite
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import ROWIDS, Node
from ledgerd.store.blob import Blob


def decode(blob: Blob, request: Request) -> Node:
    # A mask that names one is for the leaves of set 1.
    is_named = any("#rowid" in rest for rest in request.ahead)
    return sqlite.decode(blob, request, None if is_named else _table)


def _table(database: sqlite.Copy, name: str) -> Node:
    rows = _Table(database, name)
    return Node("table", rows.rowids(), rows)


class _Table(sqlite.Table):
    @cached_property
    def _shape(self) -> sqlite.Shape:
        return self._read_shape()._replace(own_rowid=None)

    def rowids(self) -> str:
        """Nothing if they count from 1, or if a column holds them."""
        shape, digest, gaps = self._read_shape(), hashlib.sha256(), 0
        with sqlite.reading():
            # A key that is INTEGER and has an index of its own, as with DESC, is not the rowid.
            indexes = self._database.ask(f"PRAGMA index_list({self._name})")
            has_index = any(index[3] == "pk" for index in indexes) and shape.scan == "NOT INDEXED"
            taken = {name.lower() for name in shape.names}
            spare = next((n for n in ("rowid", "_rowid_", "oid") if n not in taken), None)
            rowid, last = shape.own_rowid or (spare if has_index else None), 0
            if not rowid or self._counts_from_1(rowid):
                return ""
            for number, (this,) in enumerate(self._select(rowid)):
                if this != last + 1:
                    digest.update(b"%d %d\n" % (number, this))
                    gaps += 1
                last = this
        return f"{ROWIDS}with gaps, {digest.hexdigest()}" if gaps else ""

    def _counts_from_1(self, rowid: str) -> bool:
        # With the plus, it reads the table and no index.
        ends = f"min(+{rowid}), max(+{rowid}) - count(+{rowid})"
        return next(self._select(ends)) in ((1, 0), (None, None))
