"""Git's delta of a tree against one that differs from it in a single place."""

from bisect import bisect_left

_MOST_COPIED, _MOST_INSERTED = 0xFFFFFF, 127


def delta(base: bytes, data: bytes) -> bytes | None:
    """None unless they are nearly the same."""
    most = range(min(len(base), len(data)) + 1)
    head = bisect_left(most, True, key=lambda n: not data.startswith(base[:n])) - 1
    rest = most[: len(most) - head]
    tail = bisect_left(rest, True, key=lambda n: not data.endswith(base[len(base) - n :])) - 1
    new = data[head : len(data) - tail]
    if len(new) > _MOST_INSERTED or len(base) > _MOST_COPIED:
        return None
    insertion = bytes([len(new)]) + new if new else b""
    steps = _copy(0, head) + insertion + _copy(len(base) - tail, tail)
    return _number(len(base)) + _number(len(data)) + steps


def _copy(start: int, size: int) -> bytes:
    return b"\xff" + start.to_bytes(4, "little") + size.to_bytes(3, "little") if size else b""


def _number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)
