"""Finds the few of the user's variables without which a clean run is not like their own."""

from collections.abc import Callable, Sequence

# A program that goes either way by chance passes this many pairs 1 time in 256.
_PAIRS = 4

IsAlike = Callable[[Sequence[str]], bool]
"""Makes a clean run with these variables too, and says whether it is like the user's."""


def those_that_matter(names: Sequence[str], is_alike: IsAlike) -> list[str]:
    """Return them, given that all of `names` together are enough, or none if it was chance."""
    found = _needed(list(names), [], is_alike)
    is_shown = all(is_alike(found) and not is_alike([]) for _ in range(_PAIRS))
    return found if is_shown else []


def _needed(names: list[str], given: list[str], is_alike: IsAlike) -> list[str]:
    if len(names) <= 1:
        return names
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    for half in (first, second):
        if is_alike([*given, *half]):
            return _needed(half, given, is_alike)
    some = _needed(first, [*given, *second], is_alike)
    return some + _needed(second, [*given, *some], is_alike)
