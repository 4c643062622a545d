"""Text, version 1: a leaf for each line. Line endings and bytes that are not UTF-8 stay visible."""

from ledgerd.outputs.node import Node, Undecodable, indexed


def decode(data: bytes) -> Node:
    lines = as_text(data).split("\n")
    unfinished = bool(lines[-1])
    nodes = [Node("line", line) for line in (lines if unfinished else lines[:-1])]
    return Node("text", "no final newline" if unfinished else "", indexed(nodes))


def as_text(data: bytes) -> str:
    if b"\0" in data:
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        raise Undecodable("it is UTF-16 text" if utf16 else "it is binary")
    return data.decode("utf-8", "surrogateescape")
