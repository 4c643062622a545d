"""Bytes as text, in set 2: UTF-8, or what a byte order mark says. Nothing is guessed."""

import codecs

from ledgerd.outputs.decoders.limits import Budget
from ledgerd.outputs.decoders.textual.encoding import MARKS, Binary, Text, from_wide
from ledgerd.outputs.node import LAYOUT, Node
from ledgerd.store.blob import Blob

_SEPARATORS = b"\n,;\t|"


def read(blob: Blob, budget: Budget) -> Text:
    layout = []
    if mark := next(filter(blob.read(0, 4).startswith, MARKS), None):
        layout.append(("#encoding", Node(LAYOUT, f"{MARKS[mark]} with a BOM")))
        blob = blob.part(len(mark))
        blob = blob if mark == codecs.BOM_UTF8 else from_wide(blob, MARKS[mark])
    for chunk in blob.chunks():
        if b"\0" in chunk:
            raise Binary("it is binary")
        budget.expect_leaves(len(chunk) - len(chunk.translate(None, _SEPARATORS)))
    return Text(blob, layout, budget.limits, "surrogateescape")
