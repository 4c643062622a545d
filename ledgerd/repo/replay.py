"""Judges a line of commits, on all cores if it is long.

A commit is judged by its parent alone, so stretches of the line can be judged at once. A stretch
counts only once all before it have passed, and the first refusal is always raised by `admit` here.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, repeat

from ledgerd import cores
from ledgerd.errors import Refusal
from ledgerd.rules.admission import admit
from ledgerd.rules.state import Objects, State

Track = Callable[[list[str]], Iterable[str]]
"""Wraps the list of commits, to show progress."""

_SHORTEST, _LONGEST = 200, 1250


def replay_line(
    objects: Objects,
    base: str | None,
    line: list[str],
    track: Track,
    advise: Callable[[str | None], str],
) -> State:
    """The state after `line`, which follows `base`. `advise` is given the last good commit."""
    parents = [base, *line]
    length = max(_SHORTEST, min(_LONGEST, -(-len(line) // cores.available())))

    def state_before(place: int) -> State | None:
        return State(objects, parent) if (parent := parents[place]) else None

    def screen(start: int) -> list[bool]:
        stretch, passed = line[start : start + length], 0
        with suppress(Exception):  # After a bad commit anything may go wrong.
            state = state_before(start)
            for oid in stretch:
                state = admit(objects, state, oid)
                passed += 1
        return [*repeat(True, passed), *repeat(False, len(stretch) - passed)]

    with cores.spread(screen, range(0, len(line), length)) as stretches:
        verdicts = chain.from_iterable(stretches)
        for place, oid in enumerate(track(line)):
            if not next(verdicts):
                try:
                    admit(objects, state_before(place), oid)
                except Refusal as refusal:
                    refusal.advice = advise(parents[place])
                    raise
    final = state_before(len(line))
    assert final is not None
    return final
