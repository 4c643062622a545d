"""Python's bytecode files, from 3.8 on: `/source/mtime` and `/code/consts/0/name`.

Python's own `marshal` reads only its own version, and can crash on a bad file.
"""

import struct

from ledgerd.formats import nodes
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.nodes import HASH, META, Child, Node, TooMuch, Undecodable
from ledgerd.formats.sets import Limits
from ledgerd.records.ids import sha256
from ledgerd.store.blob import Blob

_PYTHON_3_8, _PYTHON_3_11 = 3413, 3495
_START = "#argcount #posonlyargcount #kwonlyargcount"
_BEFORE_3_11 = (
    f"{_START} #nlocals #stacksize #flags bytecode consts names varnames freevars cellvars "
    "filename name #firstlineno linetable"
)
_SINCE_3_11 = (
    f"{_START} #stacksize #flags bytecode consts names localnames localkinds filename name "
    "qualname #firstlineno linetable exceptiontable"
)
_CONSTANTS = {"N": "None", "F": "False", "T": "True", ".": "Ellipsis", "S": "StopIteration"}
_SEQUENCES = {"(": "tuple", ")": "tuple", "[": "list", "<": "set", ">": "frozenset", ":": "slice"}
_SHORT = 32


def decode(blob: Blob, request: DecodeRequest) -> Node:
    limits = request.budget.limits
    limits.check_size(blob.size, "over {} is not read as bytecode")
    try:
        magic, ending, flags, first, second = struct.unpack("<H2sIII", blob.read(0, 16))
        if magic < _PYTHON_3_8 or ending != b"\r\n":
            raise ValueError
        fields = _SINCE_3_11 if magic >= _PYTHON_3_11 else _BEFORE_3_11
        reader = _MarshalReader(blob.read(16), fields, limits)
        code = reader.value(0)
    except (ValueError, LookupError, struct.error) as error:
        raise Undecodable("it is not the bytecode of a Python that is known") from error
    source = {"hash": blob.read(8, 8).hex()} if flags & 1 else {"mtime": first, "size": second}
    children = nodes.metadata({"#magic": magic, "#flags": flags})
    children += [("source", nodes.object_node(nodes.metadata(source))), ("code", code)]
    return Node("pyc", "", (*children, *nodes.bytes_leaf("#trailing", blob.part(16 + reader.at))))


class _MarshalReader:
    def __init__(self, data: bytes, fields: str, limits: Limits) -> None:
        self._data, self._fields, self._limits = data, fields.split(), limits
        self._shared: list[tuple[Node, int, int] | None] = []
        self.at = self._size = self._deepest = 0

    def value(self, depth: int) -> Node:
        """Read a value. A shared one is there each time, since Python's sharing varies."""
        is_shared, kind = divmod(self._take(1)[0], 128)
        if chr(kind) == "r":
            known = self._shared[self._number("<I")]
            if not known:
                raise ValueError
            self._grow(known[1], depth + known[2])
            return known[0]
        place, size, deepest = len(self._shared), self._size, self._deepest
        if is_shared:
            self._shared.append(None)
        self._deepest = 0
        self._grow(1, depth)
        node = self._content(chr(kind), depth + 1)
        self._grow(len(node.text) // 32, depth)
        if is_shared:
            self._shared[place] = node, self._size - size, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _grow(self, size: int, depth: int) -> None:
        self._size, self._deepest = self._size + size, max(self._deepest, depth)
        most = self._limits.WHOLE_LEAVES // 10
        if self._size > most:
            raise TooMuch(f"it has over {most:,} values")
        self._limits.check_depth(depth)

    def _content(self, kind: str, depth: int) -> Node:
        if kind in _CONSTANTS:
            return Node("literal", _CONSTANTS[kind])
        if kind in _SEQUENCES:
            count = 3 if kind == ":" else self._number("<B" if kind == ")" else "<I")
            items = nodes.indexed(self.value(depth) for _ in range(count))
            return Node(f"array {_SEQUENCES[kind]}", "", items)
        if kind == "c":
            return nodes.object_node(self._field(name, depth) for name in self._fields)
        if kind in "aAzZut":
            data = self._take(self._number("<B" if kind in "zZ" else "<I"))
            codec = "utf-8" if kind in "ut" else "latin-1"
            return Node("string", data.decode(codec, "surrogatepass"))
        if kind == "s":
            data = self._take(self._number("<I"))
            return Node("blob", data.hex()) if len(data) <= _SHORT else Node(HASH, sha256(data))
        if kind == "l":
            count = self._number("<i")
            digits = self._take(2 * abs(count)).hex()
            return Node("hex integer", f"-{digits}" if count < 0 else digits)
        if kind == "i":
            return Node("number", str(self._number("<i")))
        return Node("hex float", self._take({"g": 8, "y": 16}[kind]).hex())

    def _field(self, name: str, depth: int) -> Child:
        if name.startswith("#"):
            return name[1:], Node(META, str(self._number("<i")))
        return name, self.value(depth)

    def _number(self, form: str) -> int:
        return int(struct.unpack(form, self._take(struct.calcsize(form)))[0])

    def _take(self, size: int) -> bytes:
        end = self.at + size
        if end > len(self._data):
            raise ValueError
        data, self.at = self._data[self.at : end], end
        return data
