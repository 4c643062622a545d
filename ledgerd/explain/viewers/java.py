"""Java classes: their fields, their methods' instructions, and the texts among their constants."""

from typing import Any

import javatools
from javatools import opcodes

from ledgerd.explain.viewers.plain import show


def view(data: bytes) -> object:
    found = javatools.unpack_class(data)
    texts = (value for kind, value in found.cpool.consts if kind == javatools.CONST_Utf8)
    return {
        "class": found.get_this(),
        "version": ".".join(map(str, found.version)),
        "flags": found.access_flags,
        "interfaces": [*found.get_interfaces()],
        "fields": {one.get_name(): _field(one) for one in found.fields},
        "methods": {one.get_name() + one.get_descriptor(): _method(one) for one in found.methods},
        # Their numbers follow from the order of all else.
        "texts": sorted(texts),
    }


def _field(field: Any) -> dict[str, object]:
    value = field.deref_constantvalue()
    return {"type": field.get_descriptor(), "flags": field.access_flags, "value": value}


def _method(method: Any) -> dict[str, object]:
    code = method.get_code()
    steps = [_instruction(method.cpool, *step[1:]) for step in code.disassemble()] if code else []
    return {"flags": method.access_flags, "code": steps}


def _instruction(pool: Any, code: int, arguments: tuple[object, ...]) -> str:
    name = opcodes.get_opname_by_code(code)
    if opcodes.has_const_arg(code) and name != "invokedynamic":
        return f"{name} {pool.pretty_deref_const(arguments[0])}"
    return " ".join([name, *map(str, arguments if name != "invokedynamic" else ())])


if __name__ == "__main__":
    show(view)
