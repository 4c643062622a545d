"""YAML. Nothing is constructed, and no alias is expanded.

Set 1 reads libyaml's events. Set 2 is YAML 1.2 with the same paths, and `/#directives`.
"""

import re
from collections.abc import Iterator
from typing import Any

from ledgerd.base.errors import Problem
from ledgerd.formats.decoders.text import Text, TextReading
from ledgerd.formats.decoders.toml import GUESSED_BYTES
from ledgerd.formats.decoders.unicode_14 import as_in_14
from ledgerd.formats.decoders.yaml_parser import YamlParser, mapping_entry, plain_kind, traits_of
from ledgerd.formats.digest import tree_digest
from ledgerd.formats.nodes import Child, Node, Undecodable, extended, indexed, notes
from ledgerd.formats.sets import Limits

_START = re.compile(r"(\s*+#.*)*+\s*+(%YAML|---\s|- |[^\s:{[<][^:\n]*:\s)")
_NAME = re.compile(r"[^\W\d][\w./-]*")
_ENDS = ("MappingEndEvent", "SequenceEndEvent", "DocumentEndEvent", "StreamEndEvent")

_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f]")


def read(text: Text, choice: str) -> list[TextReading]:
    if choice == "auto" and not (_START.match(text.head) and text.blob.size <= GUESSED_BYTES):
        return []
    import yaml

    # PyYAML's own parser reads some files otherwise, and a digest must not depend on the host.
    if not yaml.__with_libyaml__:
        raise Problem("this PyYAML was built without libyaml. Install its wheel from PyPI.")
    whole = text.whole("YAML")
    builder = _EventBuilder(whole, yaml.parse(whole, yaml.CBaseLoader), text.limits)
    try:
        tree = builder.build()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise Undecodable(f"it is not YAML{where}") from error
    return [TextReading(tree, builder.has_structure and builder.is_tidy)]


class _EventBuilder:
    def __init__(self, text: str, events: Iterator[Any], limits: Limits) -> None:
        self._text, self._events, self._limits = text, events, limits
        self._comments: list[Node] = []
        self._anchors: dict[str, str] = {}
        self._at = self._count = 0
        self.has_structure = False
        self.is_tidy = True
        """A log passes for YAML, but with repeated or wordy keys and with folded lines."""

    def build(self) -> Node:
        self._next()
        documents = []
        while self._next():
            documents.append(self._node(self._next(), 0))
            self._next()
        return extended(_root(documents), notes("#", self._comments))

    def _next(self) -> Any:
        """Return the next event, or None at the end of a collection."""
        event = next(self._events)
        skipped = self._text[self._at : event.start_mark.index]
        if getattr(event, "style", None) in ("|", ">"):
            skipped += self._text[event.start_mark.index : event.end_mark.index].partition("\n")[0]
        kind = f"comment after {self._count}"
        self._comments += [Node(kind, text) for text in re.findall(r"#[^\r\n]*", skipped)]
        self._at = max(self._at, event.end_mark.index)
        self._count += 1
        self._limits.check_leaves(self._count // 2)
        return None if type(event).__name__ in _ENDS else event

    def _node(self, event: Any, depth: int) -> Node:
        self._limits.check_depth(depth)
        if type(event).__name__ == "AliasEvent":
            # With a hash of its target, or a mask on the anchor would hide this place too.
            return Node(f"alias {self._anchors.get(event.anchor, '')}", event.anchor)
        node = self._content(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = tree_digest(node)
        return node

    def _content(self, event: Any, depth: int) -> Node:
        name, traits = type(event).__name__, traits_of(event.anchor, event.tag)
        if name == "ScalarEvent":
            is_folded = event.start_mark.line != event.end_mark.line
            if is_folded and not event.style and depth <= 1:
                self.is_tidy = False
            return Node(
                ("string" if event.style else plain_kind(event.value)) + traits, event.value
            )
        if name == "SequenceStartEvent":
            items = [self._node(item, depth + 1) for item in iter(self._next, None)]
            return Node("array" + traits, "", indexed(items))
        children = [self._pair(key, depth + 1) for key in iter(self._next, None)]
        mapping = Node("object" + traits, "", tuple(children))
        self.has_structure = True
        if not (depth or _has_tidy_keys(mapping)):
            self.is_tidy = False
        return mapping

    def _pair(self, event: Any, depth: int) -> Child:
        key, line = self._node(event, depth), event.start_mark.line + 1
        if key.base in ("object", "array"):
            raise Undecodable(f"its YAML has a collection as a key, at line {line}")
        return mapping_entry(key, self._node(self._next(), depth))


def read_2(text: Text, choice: str) -> list[TextReading]:
    if choice == "auto" and not (_START.match(text.head) and text.blob.size <= GUESSED_BYTES):
        return []
    whole = text.whole("YAML", b",\n").replace("\r\n", "\n").replace("\r", "\n")
    parser = YamlParser(whole, text.limits)
    try:
        control = _CONTROL.search(whole)
        if control:
            parser.at = control.start()
            raise ValueError
        documents = parser.documents()
    except ValueError as error:
        line = whole.count("\n", 0, parser.at) + 1
        raise Undecodable(f"it is not YAML at line {line}") from error
    remarks = notes("#", parser.comments) + notes("#directives", parser.directives)
    tree = extended(_root(documents), remarks)
    is_tidy = not parser.has_folded_value and all(map(_has_tidy_keys, documents))
    return [TextReading(tree, parser.has_mapping and is_tidy)]


def _root(documents: list[Node]) -> Node:
    is_plain = len(documents) == 1 and documents[0].base in ("object", "array")
    return documents[0] if is_plain else Node("documents", "", indexed(documents))


def _has_tidy_keys(document: Node) -> bool:
    """Return False for repeated or wordy keys, which a log that passes for YAML has."""
    keys = [key for key, _ in document.children] if document.base == "object" else []
    return len({*keys}) == len(keys) and all(_NAME.fullmatch(as_in_14(key)) for key in keys)
