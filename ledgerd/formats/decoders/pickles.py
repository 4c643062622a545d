"""A file of pickles, such as joblib writes. Nothing is unpickled.

A dict's entry is `/<key>`, an object's field `/#state/<name>`, and what it was made from
`/#arguments/<n>`. Several pickles in one file are `/<n>/...`.
"""

import io
import re
from collections.abc import Callable
from typing import Any

from ledgerd.formats import nodes
from ledgerd.formats.decoders import pickled
from ledgerd.formats.decoders.choice import DecodeRequest
from ledgerd.formats.decoders.pickled import JOBLIB_ARRAY, PickledObject
from ledgerd.formats.nodes import Bulk, Node, Stream, TooMuch, Undecodable
from ledgerd.formats.sets import STARTS_A_PICKLE, Budget
from ledgerd.store.blob import Blob

_START = re.compile(STARTS_A_PICKLE.encode(), re.DOTALL)
_OF_PYTHON_2 = ("STRING", "BINSTRING", "SHORT_BINSTRING")


class _Machine(pickled.Machine):
    def __init__(self, stream: io.BytesIO, budget: Budget, depth: int) -> None:
        super().__init__()
        self._stream, self._budget, self._depth = stream, budget, depth

    def step(self, name: str, argument: Any) -> None:
        super().step(name, argument.encode("latin-1") if name in _OF_PYTHON_2 else argument)
        if name == "BUILD" and self.stack[-1].callee == JOBLIB_ARRAY:
            from ledgerd.formats.decoders.pickled_arrays import joblib_data

            # joblib writes an array's bytes between two operations, and one of objects as a pickle.
            data = joblib_data(self.stack[-1], self._stream)
            if data is None:
                data = _value(self._stream, self._budget, self._depth + 1)
            self.stack[-1].items.append(data)


def _value(stream: io.BytesIO, budget: Budget, depth: int = 0) -> Any:
    budget.limits.check_depth(depth)
    machine = _Machine(stream, budget, depth)
    value = pickled.next_value(stream, machine, budget)
    if machine.is_open:
        raise Undecodable("its pickle is damaged")
    return value


class Builder(pickled.PickleBuilder):
    """Also knows NumPy's arrays, and dates."""

    def __init__(
        self, budget: Budget, special: Callable[[PickledObject], Node | None] = lambda _: None
    ) -> None:
        super().__init__(budget, lambda made: special(made) or self._known(made))

    def _known(self, made: PickledObject) -> Node | None:
        if made.callee == "datetime.datetime":
            return _moment(made)
        if not made.callee.startswith(("numpy.", JOBLIB_ARRAY)):
            return None
        from ledgerd.formats.decoders.pickled_arrays import array_of

        return array_of(made, self, self._budget)

    def _is_plain_key(self, key: Node, made: PickledObject) -> bool:
        # Or it could be taken for an item's number, or for `#state`.
        return key.kind == "string" and not (made.items or key.text.startswith("#"))


def _moment(made: PickledObject) -> Node | None:
    match made:
        case PickledObject("reduce", [_, PickledObject("tuple", items=[bytes(at)])], [], [], []):
            if len(at) == 10:
                day = f"{int.from_bytes(at[:2]):04}-{at[2]:02}-{at[3]:02}"
                clock = f"{at[4]:02}:{at[5]:02}:{at[6]:02}.{int.from_bytes(at[7:]):06}"
                return Node("string datetime", f"{day} {clock}")
    return None


def decode(blob: Blob, request: DecodeRequest) -> Node:
    budget = request.budget
    budget.limits.check_size(blob.size, "its pickle is over {}")
    stream, builder = io.BytesIO(blob.read()), Builder(budget)
    values, end = [builder.node(_value(stream, budget))], stream.tell()
    while _START.match(blob.read(end, 16)) and (more := _another(stream, budget)):
        values.append(builder.node(*more))
        end = stream.tell()
    top = values[0]
    if len(values) > 1:
        top = Node("documents", "", nodes.indexed(values))
    elif top.base not in ("object", "array") or isinstance(top.children, Bulk):
        top = Node("pickle", "", (("data", top),))
    children = [*top.children]
    if end < blob.size:
        children.append(("#trailing", nodes.packed_bytes(blob.part(end))))
    return top._replace(children=Stream(lambda: children))


def _another(stream: io.BytesIO, budget: Budget) -> list[Any]:
    """Return the next pickle's value, or none if these bytes only start like a pickle."""
    try:
        return [_value(stream, budget)]
    except TooMuch:
        raise
    except Undecodable:
        return []
