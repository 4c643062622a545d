"""YAML in set 2: version 1.2, with the paths of set 1. Directives are under `/#directives`."""

import re

from ledgerd.outputs.decoders.textual.encoding import Reading, Text
from ledgerd.outputs.decoders.textual.toml import GUESSED_BYTES
from ledgerd.outputs.decoders.textual.yaml import NAME, START
from ledgerd.outputs.decoders.textual.yaml_parser import Parser
from ledgerd.outputs.decoders.unicode_14 import as_in_14
from ledgerd.outputs.node import Node, Undecodable, extended, indexed

_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f]")


def read(text: Text, choice: str) -> list[Reading]:
    if choice == "auto" and not (START.match(text.head) and text.blob.size <= GUESSED_BYTES):
        return []
    text.check_fits("YAML")
    text.check_marks(b",\n")
    whole = text.whole("YAML").replace("\r\n", "\n").replace("\r", "\n")
    parser = Parser(whole, text.limits)
    try:
        if control := _CONTROL.search(whole):
            parser.at = control.start()
            raise ValueError
        documents = parser.documents()
    except ValueError as error:
        line = whole.count("\n", 0, parser.at) + 1
        raise Undecodable(f"it is not YAML at line {line}") from error
    is_plain = len(documents) == 1 and documents[0].base in ("object", "array")
    root = documents[0] if is_plain else Node("documents", "", indexed(documents))
    notes = {"#": parser.comments, "#directives": parser.directives}
    tree = extended(
        root, ((key, Node("comments", "", indexed(of))) for key, of in notes.items() if of)
    )
    is_tidy = not parser.has_folded_value and all(map(_has_tidy_keys, documents))
    return [Reading(tree, parser.has_mapping and is_tidy)]


def _has_tidy_keys(document: Node) -> bool:
    """A log passes for YAML, but with repeated or wordy keys."""
    keys = [key for key, _ in document.children] if document.base == "object" else []
    return len({*keys}) == len(keys) and all(NAME.fullmatch(as_in_14(key)) for key in keys)
