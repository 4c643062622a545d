"""Reads a pickle as inert data. Nothing is imported, and nothing that it names is called."""

import io
import pickletools
import struct
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ledgerd.formats.nodes import FLOAT, HASH, META, Child, Node, Stream, Undecodable
from ledgerd.formats.sets import Budget
from ledgerd.records.ids import sha256
from ledgerd.store.blob import Blob

JOBLIB_ARRAY = "joblib.numpy_pickle.NumpyArrayWrapper"

_NO_DATA = ("PROTO", "FRAME", "STOP")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_LIST": "list", "EMPTY_DICT": "dict", "EMPTY_SET": "set", "EMPTY_TUPLE": "tuple"}
_GATHERED = {"LIST": "list", "DICT": "dict", "FROZENSET": "frozenset", "TUPLE": "tuple"}
_CALLS = {"REDUCE": 2, "NEWOBJ": 2, "NEWOBJ_EX": 3, "BINPERSID": 1}
_SHORT_BYTES = 64


class PickledName(NamedTuple):
    text: str


@dataclass(eq=False)
class PickledObject:
    """A container, or what a call would have returned."""

    kind: str
    call: list[Any] = field(default_factory=list)
    items: list[Any] = field(default_factory=list)
    pairs: list[Any] = field(default_factory=list)
    """Keys and values in turn."""
    states: list[Any] = field(default_factory=list)

    @property
    def callee(self) -> str:
        return self.call[0].text if self.call and isinstance(self.call[0], PickledName) else ""


class Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._outer)

    def step(self, name: str, argument: Any) -> None:
        if name == "MARK":
            self._outer.append(self.stack)
            self.stack = []
        elif name.endswith(("PUT", "MEMOIZE")):
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif name in ("APPEND", "APPENDS", "ADDITEMS", "SETITEM", "SETITEMS", "BUILD"):
            given = self._marked() if name[-1] == "S" else self._last(1 + (name == "SETITEM"))
            made = self.stack[-1]
            {"A": made.items, "S": made.pairs, "B": made.states}[name[0]].extend(given)
        elif name not in _NO_DATA:
            value = self._value(name, argument)
            self.stack.append(value)

    def _value(self, name: str, argument: Any) -> Any:
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name.endswith("GET"):
            return self._memo[argument]
        if name in _EMPTY:
            return PickledObject(_EMPTY[name])
        if name in _GATHERED or name.startswith("TUPLE"):
            given = self._marked() if name in _GATHERED else self._last(int(name[-1]))
            if name == "DICT":
                return PickledObject("dict", pairs=given)
            return PickledObject(_GATHERED.get(name, "tuple"), items=given)
        if name in _CALLS:
            return PickledObject(name.lower(), self._last(_CALLS[name]))
        if name.endswith("GLOBAL"):
            return PickledName(".".join(argument.split(" ") if argument else self._last(2)))
        if argument is None or name in ("INST", "PERSID") or name.startswith("EXT"):
            raise Undecodable(f"its pickle has the operation {name}, which is not read")
        return argument

    def _marked(self) -> list[Any]:
        given, self.stack = self.stack, self._outer.pop()
        return given

    def _last(self, number: int) -> list[Any]:
        return [self.stack.pop() for _ in range(number)][::-1]


def load(blob: Blob, budget: Budget) -> Any:
    """Return the pickle's one value, with a PickledObject for each container or call."""
    budget.limits.check_size(blob.size, "its pickle is over {}")
    machine, stream = Machine(), io.BytesIO(blob.read())
    value = next_value(stream, machine, budget)
    if stream.read(1) or machine.is_open:
        raise Undecodable("its pickle holds more than one value")
    return value


def next_value(stream: io.BytesIO, machine: Machine, budget: Budget) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            for number, (operation, argument, _) in enumerate(pickletools.genops(stream)):
                budget.limits.check_leaves(number)
                machine.step(operation.name, argument)
        (value,) = machine.stack
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        raise Undecodable("its pickle is damaged") from error
    return value


class PickleBuilder:
    """Makes nodes of what `load` returns. `special` may give a node of its own for a call."""

    def __init__(
        self, budget: Budget, special: Callable[[PickledObject], Node | None] = lambda _: None
    ) -> None:
        self._budget, self._special = budget, special
        self._open: list[PickledObject] = []
        self._count = 0

    def node(self, value: Any) -> Node:
        self._count += 1  # A value may be named many times over.
        self._budget.limits.check_leaves(self._count * 5)
        if not isinstance(value, PickledObject):
            self._budget.unpack(len(value) if isinstance(value, str | bytes | bytearray) else 0)
            return _leaf(value)
        if value in self._open:
            return Node("alias", f"{len(self._open) - self._open.index(value)} up")
        self._budget.limits.check_depth(len(self._open))
        self._open.append(value)
        made = self._special(value) or self._container(value)
        self._open.pop()
        return made

    def _container(self, made: PickledObject) -> Node:
        children = list(self._children(made))
        is_list = made.kind not in ("dict", *map(str.lower, _CALLS))
        is_streamed = any(isinstance(child.children, Stream) for _, child in children)
        kind = f"{'array' if is_list else 'object'} {made.kind} {made.callee}".strip()
        return Node(kind, "", Stream(lambda: children) if is_streamed else tuple(children))

    def _children(self, made: PickledObject) -> Iterator[Child]:
        if len(made.pairs) % 2:
            raise Undecodable("its pickle is damaged")
        yield from ((str(n), self.node(item)) for n, item in enumerate(made.items))
        for key, value in zip(made.pairs[::2], made.pairs[1::2], strict=True):
            name, child = self.node(key), self.node(value)
            if name.children:
                yield "#key", name
            trait = "" if self._is_plain_key(name, made) else f" (key: {name.kind})"
            yield name.text, child._replace(kind=child.kind + trait)
        given = made.call[1:] if made.callee else made.call
        if not all(map(_is_empty_tuple, given)):
            yield from (("#arguments", self.node(one)) for one in given)
        yield from (("#state", self.node(one)) for one in made.states)

    def _is_plain_key(self, key: Node, made: PickledObject) -> bool:
        return key.kind == "string"


def _is_empty_tuple(value: Any) -> bool:
    return isinstance(value, PickledObject) and value.kind == "tuple" and not value.items


def _leaf(value: Any) -> Node:
    if isinstance(value, PickledName):
        return Node(f"{META} name", value.text)
    if isinstance(value, bytes | bytearray):
        if len(value) <= _SHORT_BYTES:
            return Node(f"blob {type(value).__name__}", value.hex())
        return Node(f"{HASH} {type(value).__name__}", sha256(bytes(value)))
    if isinstance(value, float):
        text = repr(value) if value == value else f"nan {struct.pack('<d', value).hex()}"
        return Node(FLOAT, text)
    if type(value) is int:
        return Node("number", str(value) if value.bit_length() < 2000 else hex(value))
    return Node("string", value) if isinstance(value, str) else Node("literal", str(value))


def tree_of(blob: Blob, budget: Budget) -> Node:
    return PickleBuilder(budget).node(load(blob, budget))
