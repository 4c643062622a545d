"""XML: `/suite/case[2]/@time`, and `#text` for what an element holds.

Nothing is fetched. Names keep their prefixes, and all before the root element is one leaf.
"""

import re
from dataclasses import replace
from pyexpat import ExpatError, ParserCreate, errors

from ledgerd.formats.decoders.text import Text, TextReading
from ledgerd.formats.decoders.unicode_14 import as_in_14
from ledgerd.formats.nodes import LAYOUT, META, Child, Node, TooMuch, Undecodable
from ledgerd.formats.sets import MIB
from ledgerd.store.blob import Blob

_START = re.compile(r"\s*<([?!]|[^\W\d])")
# Below the size at which expat's own guard, which varies with its version, starts to look.
_MOST_EXPANDED = 4 * MIB
_REFERENCE = re.compile(rb"&(?!#|(?:amp|lt|gt|quot|apos);)")

# An entity's value may hold what looks like the start of one, so a declaration is kept whole.
_UNPARSED = re.compile(
    rb"""(<!ENTITY(?:[^>"']|"[^"]*+"|'[^']*+')*+>?)"""
    rb"|<!\[CDATA\[.*?(?:]]>|\Z)|<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)",
    re.DOTALL,
)
_LATIN_1 = re.compile(rb"""<\?xml[^>]*encoding *= *["'](ISO-8859-1|latin-?1)["']""", re.IGNORECASE)


def read(text: Text, choice: str, unparsed: re.Pattern[bytes] | None = None) -> list[TextReading]:
    """Return the reading. In what `unparsed` matches, an ampersand is not taken for an entity."""
    if choice == "auto" and not _START.match(as_in_14(text.head)):
        return []
    text.check_fits("XML")
    try:
        if text.blob.size > min(MIB, text.limits.WHOLE_LEAVES):
            _XmlBuilder(text, unparsed).check()
        return [TextReading(_XmlBuilder(text, unparsed).build())]
    except ExpatError as error:
        if error.code == errors.codes[errors.XML_ERROR_NO_MEMORY]:
            raise MemoryError from error
        raise Undecodable(f"it is not XML at line {error.lineno}") from error


def _undeclared(*_: object) -> None:
    raise Undecodable("it uses an XML entity that it does not declare")


class _XmlBuilder:
    def __init__(self, text: Text, unparsed: re.Pattern[bytes] | None) -> None:
        self._unparsed = unparsed
        self._blob, self._limits = text.blob, text.limits
        self._open: list[list[Child]] = [[]]
        self._text: list[str] = []
        self._leaves = 0
        self._references = 0
        self._parser = parser = ParserCreate("utf-8")
        parser.ordered_attributes = parser.specified_attributes = parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text.append
        parser.CommentHandler = lambda text: self._add("#comment", Node("comment", text))
        parser.ProcessingInstructionHandler = self._instruction
        parser.EntityDeclHandler = self._entity
        parser.SkippedEntityHandler = _undeclared
        parser.StartDoctypeDeclHandler = self._doctype

    def check(self) -> None:
        """Raise what `build` would, before a tree of 40 times the file's size is in memory."""
        parser, limits = self._parser, self._limits
        ends: list[str] = []
        others: list[str] = []
        at = leaves = depth = 0

        def start(name: str, attributes: list[str]) -> None:
            nonlocal leaves, depth
            leaves, depth = leaves + len(attributes) // 2, depth + 1
            if depth - len(ends) > limits.DEPTH:
                limits.check_depth(depth - len(ends))

        parser.StartElementHandler, parser.EndElementHandler = start, ends.append
        parser.CharacterDataHandler, parser.CommentHandler = None, others.append
        parser.ProcessingInstructionHandler = lambda name, _: others.append(name)
        del self._parser
        while at < self._blob.size:
            step = max(MIB, at - parser.CurrentByteIndex)
            parser.Parse(self._blob.read(at, step), at + step >= self._blob.size)
            at, depth, leaves = at + step, depth - len(ends), leaves + len(ends) + len(others)
            ends.clear()
            others.clear()
            limits.check_leaves(leaves)

    def build(self) -> Node:
        # Expat starts a long token again with each chunk, so it gets few of them.
        step = 16 * MIB
        try:
            for at in range(0, self._blob.size, step):
                self._parser.Parse(self._blob.read(at, step), False)
            self._parser.Parse(b"", True)
        finally:
            del self._parser  # Its handlers refer back here, which would keep the tree alive.
        return Node("xml", "", tuple(self._open[0]))

    def _start(self, name: str, attributes: list[str]) -> None:
        self._limits.check_depth(len(self._open))
        self._flush()
        if len(self._open) == 1:
            prolog = self._blob.read(0, self._parser.CurrentByteIndex).decode()
            self._open[0][:] = [("#prolog", Node(META, prolog))] if prolog else []
        pairs = zip(attributes[::2], attributes[1::2], strict=True)
        self._open.append([(f"@{key}", Node("attribute", value)) for key, value in pairs])
        self._leaves += len(attributes) // 2

    def _end(self, name: str) -> None:
        self._flush()
        self._add(name, Node("element", "", tuple(self._open.pop())))

    def _instruction(self, name: str, text: str) -> None:
        self._add(f"?{name}", Node("instruction", text))

    def _add(self, key: str, node: Node) -> None:
        self._flush()
        self._open[-1].append((key, node))
        self._leaves += 1
        self._limits.check_leaves(self._leaves)

    def _flush(self) -> None:
        text = "".join(self._text)
        if text:
            self._open[-1].append(("#text", Node("content" if text.strip() else LAYOUT, text)))
            self._text.clear()

    def _doctype(self, name: str, system: str | None, public: str | None, inner: int) -> None:
        # Expat drops, without a word, an entity that a DTD elsewhere might have declared.
        data = self._blob.read()
        data = self._unparsed.sub(rb"\1", data) if self._unparsed else data
        declared = set(re.findall(rb"<!ENTITY\s+([^\s%]+)", data))
        used = [data[m.end() : m.end() + 200].partition(b";")[0] for m in _REFERENCE.finditer(data)]
        self._references = len(used)
        if (system or inner) and any(re.fullmatch(rb"\S+", n) for n in set(used) - declared):
            _undeclared()

    def _entity(self, name: str, is_parameter: int, value: str | None, *_: object) -> None:
        if value is None or is_parameter:
            raise Undecodable("it declares an external or parameter XML entity, which is not read")
        if _REFERENCE.search(value.encode()):
            raise TooMuch("it declares an XML entity in terms of another")
        if len(value) * self._references > _MOST_EXPANDED:
            raise TooMuch(f"its XML entities may expand to over {_MOST_EXPANDED >> 20} MiB")


def read_2(text: Text, choice: str) -> list[TextReading]:
    """Read as set 2 does: Latin-1 if declared, and `&` as text in a CDATA section or a comment."""
    if _LATIN_1.match(text.blob.read(0, 200)) and not text.layout:
        text.check_fits("XML")
        text = replace(text, blob=Blob.of(text.blob.read().decode("latin-1").encode()))
    return read(text, choice, _UNPARSED)
