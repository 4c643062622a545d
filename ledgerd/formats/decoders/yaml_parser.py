"""A parser for YAML 1.2. It constructs nothing, expands no alias, and never goes back.

The libraries at hand read some valid files as other data, and a digest must not depend on their
versions. Like them, it takes flow collections and quoted strings that are indented too little.

Each function for a scalar returns it and where it ends, or raises ValueError at what is not YAML.
`indent` is that of the collection that holds it.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from ledgerd.formats.digest import tree_digest
from ledgerd.formats.nodes import Child, Node, indexed
from ledgerd.formats.sets import Limits

_MARKER = re.compile(r"(?<![^\n])(?:---|\.\.\.)(?![^ \t\n])")
"""What starts or ends a document."""

_NOT_PLAIN = {
    is_flow: re.compile(rf"[,\[\]{{}}#&*!|>'\"%@`]|[-?:](?![^ \t\n{ends}])")
    for is_flow, ends in ((False, ""), (True, r",\[\]{}"))
}
_BREAKS = re.compile(r"(?:[ \t]*+\n)++( *+)[ \t]*+")
_QUOTED = re.compile(r"""'(?:[^']++|'')*+'|"(?:[^"\\]++|\\.)*+\"""", re.DOTALL)
_WHITESPACE = re.compile(r"[ \t\n]+")
_SPACE_OR_ESCAPE = re.compile(r"(?:\\\n|[ \t\n])[ \t\n]*|\\(?:x..|u.{4}|U.{8}|.)")
_ESCAPES = dict(
    zip('0abt\tnvfre "/\\N_LP', '\0\a\b\t\t\n\v\f\r\x1b "/\\\x85\xa0\u2028\u2029', strict=True)
)
_HEX = re.compile("[0-9A-Fa-f]+")
_BLOCK_LINE = re.compile(r"( *+)([^\n]*+)\n?")

_LITERALS = ("", "~", "null", "true", "false")
_HANDLES = {"!": "!", "!!": "tag:yaml.org,2002:"}
_SPACE = re.compile(r"[ \t\n]*+((?<![^ \t\n])#[^\n]*+)?")
_INDENT = re.compile(r" *+")
_ITEM, _KEY, _COLON = (re.compile(rf"{mark}(?![^ \t\n])") for mark in ("-", r"\?", r"[ \t]*+:"))
_FLOW_COLON = re.compile(r":(?![^ \t\n,\[\]{}])")
_NAME = r"[^ \t\n,\[\]{}]"
_PROPERTY = re.compile(rf"(?:&({_NAME}++)|!<([^ \t\n>]++)>|(![0-9A-Za-z-]*!|!)({_NAME}*+))[ \t]*+")
_ALIAS = re.compile(rf"\*({_NAME}++)")
_HEADER = re.compile(r"([|>](?:[1-9][+-]?|[+-][1-9]?)?)(?:[ \t]++(#[^\n]*+)?)?(?:\n|\Z)")
_DIRECTIVE = re.compile(r"%[^ \t\n]++(?:[ \t]++[^ \t\n#][^ \t\n]*+)*+")


def _plain_line(ends: str) -> re.Pattern[str]:
    goes_on = rf"[^ \t\n:#{ends}]++|:(?=[^ \t\n{ends}])"
    return re.compile(rf"(?:[ \t]*+(?:{goes_on})|(?<=[^ \t\n])#)++")


_LINE = {False: _plain_line(""), True: _plain_line(r",\[\]{}")}


def _plain_scalar(text: str, at: int, indent: int, is_flow: bool) -> tuple[str, int]:
    if _NOT_PLAIN[is_flow].match(text, at):
        raise ValueError
    parts, gap, start = [], "", at
    while line := _LINE[is_flow].match(text, start):
        parts += [gap, line[0]]
        at = line.end()
        breaks = _BREAKS.match(text, at)
        if not breaks or _MARKER.match(text, breaks.end()):
            break
        if len(breaks[1]) <= indent and not is_flow:
            break
        gap, start = _folded(breaks), breaks.end()
    return "".join(parts), at


def _quoted_scalar(text: str, at: int) -> tuple[str, int]:
    found = _QUOTED.match(text, at)
    if not found or _MARKER.search(text, at, found.end()):
        raise ValueError
    inner = found[0][1:-1]
    if text[at] != "'":
        return _SPACE_OR_ESCAPE.sub(_unescaped, inner), found.end()
    folded = _WHITESPACE.sub(_folded, inner) if "\n" in inner else inner
    return folded.replace("''", "'"), found.end()


def _folded(space: re.Match[str]) -> str:
    breaks = space[0].count("\n")
    return _fold(breaks) if breaks else space[0]


def _fold(breaks: int) -> str:
    return "\n" * (breaks - 1) if breaks > 1 else " "


def _unescaped(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] != "\\":
        return _folded(found)
    if text[1] == "\n":
        return "\n" * (text.count("\n") - 1)
    if text[1] in _ESCAPES:
        return _ESCAPES[text[1]]
    if not _HEX.fullmatch(text[2:]) or int(text[2:], 16) > 0x10FFFF:
        raise ValueError
    code = int(text[2:], 16)
    # A lone low surrogate is how a byte that is not UTF-8 is held.
    return f"\udbff\udfff{chr(code)}" if 0xDC80 <= code <= 0xDCFF else chr(code)


def _block_scalar(text: str, at: int, indent: int, header: str) -> tuple[str, int]:
    """Read a literal or folded scalar. `at` starts the line after its header, such as `|2-`."""
    given = header.strip("|>+-")
    width = indent + int(given) if given else None
    parts: list[str] = []
    breaks, was_foldable = 0, False
    while at < len(text) and not _MARKER.match(text, at):
        line = _BLOCK_LINE.match(text, at)
        assert line
        spaces, rest = line.groups()
        if rest and width is None:
            width = max(len(spaces), indent + 1)
        if rest and width is not None and len(spaces) < width:
            break
        content = "" if width is None else spaces[width:] + rest
        if content:
            is_foldable = header[0] == ">" and content[0] not in " \t"
            parts += [_fold(breaks) if is_foldable and was_foldable else "\n" * breaks, content]
            breaks, was_foldable = 0, is_foldable
        breaks += line[0].endswith("\n") or not rest
        at = line.end()
    kept = breaks if "+" in header else 0 if "-" in header or not parts else min(breaks, 1)
    return "".join(parts) + "\n" * kept, at


class _Properties(NamedTuple):
    anchor: str = ""
    tag: str = ""

    def plus(self, more: "_Properties") -> "_Properties":
        if (self.anchor and more.anchor) or (self.tag and more.tag):
            raise ValueError
        return _Properties(self.anchor or more.anchor, self.tag or more.tag)


_NONE, _EMPTY = _Properties(), Node("literal")


class YamlParser:
    """Reads documents, or raises ValueError with `at` where the text stops being YAML."""

    def __init__(self, text: str, limits: Limits) -> None:
        self._text, self._limits = text, limits
        self.at = self._count = self._depth = self._line = self._seen = 0
        self._is_first = True
        self._anchors: dict[str, str] = {}
        self._handles = _HANDLES
        self.comments: list[Node] = []
        self.directives: list[Node] = []
        self.has_folded_value = self.has_mapping = False

    def documents(self) -> list[Node]:
        found: list[Node] = []
        may_be_bare = True
        while self._skip():
            self._handles, has_directives = _HANDLES, False
            while may_be_bare and self.at == self._line:
                line = self._take(_DIRECTIVE)
                if not line:
                    break
                self._directive(line[0].split(), len(found))
                has_directives = True
                self._skip()
            marker = self._take(_MARKER)
            word = marker[0] if marker else ""
            if (has_directives and word != "---") or not (word or (may_be_bare and self._is_first)):
                raise ValueError
            may_be_bare = word == "..."
            if not may_be_bare:
                found.append(self._block(-1))
        return found

    def _directive(self, words: list[str], document: int) -> None:
        self.directives.append(Node(f"comment before document {document}", " ".join(words)))
        self._count_one()
        if words[0] == "%TAG":
            _, handle, prefix = words
            self._handles = dict(_HANDLES) if self._handles is _HANDLES else self._handles
            self._handles[handle] = prefix

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._text, self.at)
        if found:
            self.at = found.end()
        return found

    def _skip(self) -> str:
        """Pass spaces and comments, and return the next character."""
        text, space = self._text, self._take(_SPACE)
        while space and space[1]:
            self._comment(space[1])
            space = self._take(_SPACE)
        if self.at != self._seen:
            newline = text.rfind("\n", self._seen, self.at)
            self._line = newline + 1 if newline >= 0 else self._line
            is_new = newline >= 0 or (self._is_first and not self._seen)
            self._is_first = is_new and not text[self._line : self.at].strip(" \t")
            self._seen = self.at
        return text[self.at : self.at + 1]

    def _comment(self, text: str) -> None:
        self.comments.append(Node(f"comment after {self._count}", text))
        self._limits.check_leaves(len(self.comments))

    def _count_one(self) -> None:
        self._count += 1
        self._limits.check_leaves(self._count // 2)

    def _indent(self) -> int:
        """Return the next thing's indent: -1 at a document's end, and huge within a line."""
        if not self._skip() or _MARKER.match(self._text, self.at):
            return -1
        if not self._is_first:
            return len(self._text)
        spaces = _INDENT.match(self._text, self._line)
        return len(spaces[0]) if spaces else 0

    def _block(self, parent: int, is_compact: bool = False, is_value: bool = False) -> Node:
        """Read a node. A compact one starts on its parent's line. A value's `-` needs no indent."""
        text, outer, gap = self._text, _NONE, self.at
        while True:
            indent = self._indent()
            start, column, is_item = self.at, self.at - self._line, _ITEM.match(text, self.at)
            if indent < 0 or indent < parent + (not (is_value and is_item)):
                return self._with(_EMPTY, outer)
            is_inline = is_compact and "\t" not in text[gap:start]
            may_open = indent == column if self._is_first else is_inline
            if may_open and is_item:
                return self._with(self._nested(partial(self._sequence, column)), outer)
            if may_open and _KEY.match(text, start):
                return self._with(self._nested(partial(self._mapping, column, None)), outer)
            inner = self._properties()
            if inner == _NONE or text[self.at : self.at + 1] not in "#\n":
                break
            outer, is_compact = outer.plus(inner), False
        header = self._take(_HEADER)
        if header:
            if header[2]:
                self._comment(header[2])
            value, self.at = _block_scalar(text, self.at, parent, header[1])
            return self._with(Node("string", value), outer.plus(inner))
        node = _EMPTY if _COLON.match(text, self.at) else self._content(parent, False)
        is_folded = "\n" in text[start : self.at]
        if not self._take(_COLON):
            self.has_folded_value |= is_folded and self._depth < 2 and node.kind == "value"
            return self._with(node, outer.plus(inner))
        if is_folded or not may_open:
            raise ValueError
        mapping = self._nested(lambda: self._mapping(column, self._with(node, inner)))
        return self._with(mapping, outer)

    def _nested(self, read: Callable[[], Node]) -> Node:
        self._depth += 1
        self._limits.check_depth(self._depth)
        node = read()
        self._depth -= 1
        return node

    def _goes_on(self, column: int) -> bool:
        indent = self._indent()
        if indent > column or (indent == column and self.at - self._line != column):
            raise ValueError
        return indent == column

    def _sequence(self, column: int) -> Node:
        items: list[Node] = []
        while (not items or self._goes_on(column)) and self._take(_ITEM):
            items.append(self._block(column, is_compact=True))
        return Node("array", "", indexed(items))

    def _mapping(self, column: int, first: Node | None) -> Node:
        pairs = [mapping_entry(first, self._block(column, is_value=True))] if first else []
        while not pairs or self._goes_on(column):
            if self._take(_KEY):
                key = self._block(column, True, True)
                has_value = self._goes_on(column) and self._take(_COLON)
                pairs.append(
                    mapping_entry(key, self._block(column, True, True) if has_value else _EMPTY)
                )
                continue
            start, properties = self.at, self._properties()
            key = _EMPTY if _COLON.match(self._text, self.at) else self._content(column, False)
            if not self._take(_COLON) or "\n" in self._text[start : self.at]:
                raise ValueError
            pairs.append(
                mapping_entry(self._with(key, properties), self._block(column, is_value=True))
            )
        self.has_mapping = True
        return Node("object", "", tuple(pairs))

    def _properties(self) -> _Properties:
        found = _NONE
        while one := self._take(_PROPERTY):
            anchor, tag, handle, suffix = one.groups("")
            if handle and handle not in self._handles:
                raise ValueError
            if handle:
                name = unquote(suffix, errors="surrogateescape")
                tag = self._handles[handle] + name if suffix else handle
            found = found.plus(_Properties(anchor, tag))
        return found

    def _with(self, node: Node, properties: _Properties) -> Node:
        self._count_one()
        if properties == _NONE:
            return node
        if node.base == "alias":
            raise ValueError
        anchor, tag = properties
        node = node._replace(kind=node.kind + traits_of(anchor, tag))
        if anchor:
            self._anchors[anchor] = tree_digest(node)
        return node

    def _content(self, indent: int, is_flow: bool) -> Node:
        first = self._text[self.at : self.at + 1]
        if first in ("[", "{"):
            return self._nested(lambda: self._collection("]" if first == "[" else "}"))
        if first in ("'", '"'):
            value, self.at = _quoted_scalar(self._text, self.at)
            return Node("string", value)
        alias = self._take(_ALIAS)
        if alias:
            # With a hash of its target, or a mask on the anchor would hide this place too.
            return Node(f"alias {self._anchors.get(alias[1], '')}", alias[1])
        value, self.at = _plain_scalar(self._text, self.at, indent, is_flow)
        return Node(plain_kind(value), value)

    def _next_in_flow(self) -> str:
        found = self._skip()
        if not found or _MARKER.match(self._text, self.at):
            raise ValueError
        return found

    def _collection(self, closer: str) -> Node:
        self.at += 1
        children: list[Child] = []
        for first in iter(self._next_in_flow, closer):
            if first == ",":
                raise ValueError
            is_pair, key, value = bool(self._take(_KEY)), self._flow_node(), _EMPTY
            # After a quote or a bracket, as in JSON, the value may touch the colon.
            may_touch = key.base in ("string", "array", "object")
            has_colon = self._next_in_flow() == ":"
            if has_colon and (may_touch or _FLOW_COLON.match(self._text, self.at)):
                self.at += 1
                is_pair, value = True, self._flow_node()
            if closer == "}":
                children.append(mapping_entry(key, value))
            else:
                item = Node("object", "", (mapping_entry(key, value),)) if is_pair else key
                children.append((str(len(children)), item))
            self.has_mapping |= is_pair
            after = self._next_in_flow()
            if after == ",":
                self.at += 1
            elif after != closer:
                raise ValueError
        self.at += 1
        return Node("object" if closer == "}" else "array", "", tuple(children))

    def _flow_node(self) -> Node:
        properties, first = _NONE, self._next_in_flow()
        for more in iter(self._properties, _NONE):
            properties, first = properties.plus(more), self._next_in_flow()
        is_empty = first in ",]}" or _FLOW_COLON.match(self._text, self.at)
        return self._with(_EMPTY if is_empty else self._content(-1, True), properties)


def mapping_entry(key: Node, value: Node) -> Child:
    """Return the child for a key and its value. `1:` and `"1":` are different keys."""
    if key.base in ("object", "array"):
        return "?", Node("pair", "", (("key", key), ("value", value)))
    if key.kind in ("value", "literal"):
        return key.text, value
    return key.text, value._replace(kind=f"{value.kind} (key: {key.kind})")


def plain_kind(scalar: str) -> str:
    return "literal" if scalar.lower() in _LITERALS else "value"


def traits_of(anchor: str | None, tag: str | None) -> str:
    return (f" &{anchor}" if anchor else "") + (f" <{tag}>" if tag else "")
