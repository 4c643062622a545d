"""Bytes as text, in set 2: UTF-8, or what a byte order mark says. Nothing is guessed."""

import codecs

from ledgerd.outputs.decoders.limits import Budget
from ledgerd.outputs.decoders.textual.encoding import MARKS, Text, from_wide, scan
from ledgerd.outputs.node import LAYOUT, Node
from ledgerd.store.blob import Blob


def read(blob: Blob, budget: Budget) -> Text:
    saved = []
    if mark := next(filter(blob.read(0, 4).startswith, MARKS), None):
        saved.append(f"{MARKS[mark]} with a BOM")
        blob = blob.part(len(mark))
        blob = blob if mark == codecs.BOM_UTF8 else from_wide(blob, MARKS[mark])
    is_utf8, ends_in_cr = scan(blob, budget)
    if ends_in_cr:
        saved.append("lines end in CR")
        blob = Blob.gather(chunk.replace(b"\r", b"\n") for chunk in blob.chunks())
    layout = [("#encoding", Node(LAYOUT, ", ".join(saved)))] if saved else []
    note = "" if is_utf8 else "it is not UTF-8, so a mask needs * or . for each other byte"
    return Text(blob, layout, budget.limits, "surrogateescape", note)
