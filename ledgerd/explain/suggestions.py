"""Drafts the narrowest masks that would hide each group, and words them as a procedure would.

It checks what else a draft would hide. Float noise gets the least round tolerance that covers it.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from decimal import Decimal
from functools import cache, lru_cache
from itertools import chain, islice
from typing import NamedTuple

from ledgerd.explain import causes, fields, ranges
from ledgerd.explain.causes import Cause
from ledgerd.explain.difference import LeafDifference, LeafOrigin, pointer_of
from ledgerd.explain.groups import Draft, Group, numbers_in
from ledgerd.formats import masking, patterns
from ledgerd.formats.nodes import ARCHIVES, Node, Undecodable
from ledgerd.formats.select import select
from ledgerd.formats.sets import NAMED
from ledgerd.records import ids
from ledgerd.records.model import UNCHECKED, Mask, is_unicode

_MOST_DRAFTS = 8
_MOST_MEMBERS = 5_000
_MOST_AGREEING = 100_000
_TreeOf = Callable[[LeafOrigin], Node]

TOO_LARGE = "too large to call noise"
_NOISE_IN_TEXT = 2e-5

# Each is true even if it is signed as it stands.
_REASONS = {
    Cause.REAL: "varies",
    Cause.UNKNOWN: "varies",
    Cause.UNICODE: "its Unicode form varies",
    Cause.HOST: "looks like the host's name",
    Cause.MODE: "looks like the umask",
    Cause.USER: "looks like the user's name",
    Cause.TEMPORARY: "looks like a temporary name",
    Cause.FLOAT: "varies in its last digits",
    Cause.IDS: "looks like a generated ID",
    Cause.ORDER: "its order varies",
    Cause.FOLDER: "looks like the run's folder",
    Cause.ADDRESS: "looks like an address",
    Cause.PID: "looks like a process ID",
    Cause.CLOCK: "looks like a clock",
    Cause.LAYOUT: "the file's layout varies",
}


def add_drafts(groups: Iterable[Group], everything: Iterable[LeafDifference]) -> None:
    """Give each group its drafts. `everything` tells the leaves that differ from the others."""
    differing = {(found.output, found.pointer) for found in everything}
    tree_of = lru_cache(1)(lambda origin: origin.file.open().tree)
    for found in groups:
        if is_unicode(found.path + found.output):
            origin = found.example.origin
            with origin.file.masks.watch.watching() if origin else nullcontext():
                _draft(found, _Agreeing(found, differing, tree_of))


class _Agreeing:
    """The leaves that the group's path also matches, in the example's file.

    They are read only as far as a question needs, and the first often settles it.
    """

    def __init__(self, found: Group, differing: set[tuple[str, str]], tree_of: _TreeOf) -> None:
        self._found, self._differing = found, differing
        origin = found.example.origin
        self._prefix = pointer_of(found.example.path[: origin.depth]) if origin else ""
        self._is_archive = bool(origin and origin.format in ARCHIVES)
        self._seen: list[tuple[str, str]] = []
        self._rest = self._read(origin, tree_of) if origin else iter(())

    def where(self, test: Callable[[str], object]) -> Iterator[str]:
        """Yield the places of those whose text passes the test."""
        if self._is_archive:  # What its members spend of its budget must not vary with the test.
            deque(self._rest, 0)
        every = chain(self._seen, self._rest)
        return (at for at, text in every if test(text) and not self._differs(at))

    def _read(self, origin: LeafOrigin, tree_of: _TreeOf) -> Iterator[tuple[str, str]]:
        inner = "".join("/" + part for part in self._found.path.split("/")[1 + origin.depth :])
        with suppress(Undecodable):
            leaves = islice(select(origin.tree or tree_of(origin), inner), _MOST_AGREEING)
            for at, leaf in leaves:
                self._seen.append((at, masking.shown_text(leaf)))
                yield self._seen[-1]

    def _differs(self, at: str) -> bool:
        # A row may be numbered otherwise on this side, or differ as a whole.
        while (self._found.output, self._prefix + at) not in self._differing:
            if not at:
                return False
            at = at.rpartition("/")[0]
        return True


def _draft(found: Group, agreeing: _Agreeing) -> None:
    first = found.example
    # Neither would last: the extent of such a field is unknown, and a longer path moves the rest.
    is_fleeting = found.follows or (first.form == "bytes" and found.cause is Cause.UNKNOWN)
    is_viewed = first.origin and any(one.is_viewed for one in first.origin.around)
    if is_fleeting or is_viewed or found.cause is Cause.UNICODE or found.is_metric:
        return
    if first.form == "order":
        is_leaf = found.path.endswith("/#order")
        found.drafts = [Draft(found.path or "/", is_unordered=not is_leaf)]
    elif first.form == "bytes" and first.note != ranges.MOVED:
        found.drafts = _byte_drafts(first)
    elif first.spread and any(member.leaves > 1 for member in found.members):
        found.drafts = [Draft(found.path)]
        found.also_hides = first.spread.total - max(member.leaves for member in found.members)
    elif first.form == "changed":
        is_line = first.is_line and first.b is not None
        parts = _pattern_drafts(found, agreeing) if is_line or _is_prose(found) else None
        # To ignore `/*` would hide the whole text.
        if parts or is_line:
            found.drafts = parts or []
        else:
            _draft_ignore(found, agreeing)


def _is_prose(found: Group) -> bool:
    """Return whether it is a message that holds a time or a path, and more."""
    texts = found.example.texts
    is_noise = found.cause not in (Cause.REAL, Cause.UNKNOWN, Cause.ORDER)
    if not (texts and is_noise) or found.path.endswith("/mtime"):
        return False
    if len(fields.words(texts[0])) > (2 if found.cause is Cause.IDS else 1):
        return True
    return found.cause is Cause.FOLDER and fields.patterns_for(*texts) == ["{folder}"]


def _draft_ignore(found: Group, agreeing: _Agreeing) -> None:
    places = list(dict.fromkeys(member.pointer for member in found.members))
    found.drafts = [Draft(found.path)]
    if places == [found.path]:
        return
    key = causes.key_of(found.example)
    is_noise = not found.cause.may_be_state
    others = agreeing.where(lambda text: not (is_noise and causes.is_like(found.cause, key, text)))
    if len(places) > _MOST_DRAFTS:
        found.also_hides = sum(1 for _ in others)
    elif next(others, None) is not None:
        found.drafts = [Draft(place) for place in places]


def _byte_drafts(found: LeafDifference) -> list[Draft]:
    if found.is_opaque:
        return [Draft(found.pointer)]
    # A range would cover only what moved this time, and a string is found by what it says.
    shapes = fields.patterns_for(*found.texts) if found.texts else None
    anchored = tuple(re.sub(r"^\^", "(?<![ -~])", shape) for shape in shapes or ())
    return [Draft(found.pointer.rpartition("/")[0], anchored)] if anchored else []


def _pattern_drafts(found: Group, agreeing: _Agreeing) -> list[Draft] | None:
    """Return drafts that hide the fields that vary, or else single leaves, or None."""
    drafts: dict[str, dict[str, None]] = defaultdict(dict)

    @cache
    def is_too_wide(pattern: str) -> bool:
        # The time that starts a log's lines may agree in some of them by luck.
        is_clock = pattern.startswith("^") and pattern.endswith("{time}")
        if is_clock and found.count > _MOST_DRAFTS:
            return False
        return any(True for _ in agreeing.where(re.compile(patterns.expand(pattern, NAMED)).search))

    for member in found.members[:_MOST_MEMBERS]:
        texts = member.texts
        shapes = fields.patterns_for(*texts) if texts else None
        if shapes == [] or (texts and texts[0] == texts[1]):
            return None
        for pattern in shapes or [""]:
            is_own = not pattern or is_too_wide(pattern)
            drafts[member.pointer if is_own else found.path][pattern] = None
        if sum(map(len, drafts.values())) > _MOST_DRAFTS:
            return None
    return [Draft(key, () if "" in each else tuple(each)) for key, each in drafts.items()]


def is_too_large(found: Group) -> bool:
    spread = found.example.spread
    return bool(spread and spread.element.is_float and found.cause is Cause.REAL)


def covering_tolerance(groups: Iterable[Group], old: Mask | None = None) -> Mask:
    """Return a tolerance for the groups: `atol` for noise near zero, and `rtol` for the rest."""
    rtol, atol = (float(old.rtol), float(old.atol)) if old else (0.0, 0.0)
    gaps = [
        (abs(gap), share, share > (one.spread.noise if one.spread else _NOISE_IN_TEXT))
        for found in groups
        for one in found.members
        for gap, share in numbers_in(one)
    ]
    atol = max(atol, _round(max((gap for gap, _, is_near_zero in gaps if is_near_zero), default=0)))
    share = max((share for gap, share, _ in gaps if gap > atol), default=0)
    rtol = max(rtol, _round(share / (1 - share)))  # Either side may be the reference.
    if not (rtol or atol):  # Zeros of other signs.
        rtol = 1e-16
    spelt = [ids.bound_text(Decimal(repr(bound))) for bound in (rtol, atol)]
    return Mask(action="tolerance", rtol=spelt[0], atol=spelt[1])


def _round(bound: float) -> float:
    """Return the least power of ten that is not below it, or zero for zero."""
    if not bound:
        return 0
    exponent = Decimal(repr(bound)).adjusted()
    power = float(f"1e{exponent}")
    return power if power >= bound else float(f"1e{exponent + 1}")


class Suggestion(NamedTuple):
    key: str
    path: str
    mask: Mask
    groups: list[Group]
    widens: bool = False

    @property
    def why(self) -> str:
        if self.mask.action == "tolerance":
            return _REASONS[Cause.FLOAT]
        reasons = dict.fromkeys(_REASONS[c] for found in self.groups for c in found.causes)
        return "; ".join([*reasons, UNCHECKED] if self.doubt else reasons)

    @property
    def doubt(self) -> str | None:
        if self.mask.action == "tolerance":
            return "it widens a tolerance, which may let a real change in" if self.widens else None
        return next(filter(None, map(doubt_about, self.groups)), None)


def doubt_about(found: Group) -> str | None:
    """Return why the group's drafts should not be taken without thought, or None."""
    if found.cause is Cause.REAL:
        return str(Cause.REAL)
    if found.cause is Cause.UNKNOWN:
        return "ledgerd cannot read these bytes, which may be state"
    if "entropy" in found.shown_by and found.cause is Cause.CLOCK:
        return "it only looks like a clock, and is random"
    if found.cause is Cause.FLOAT:
        return "float noise, but a mask would hide the whole number"
    if Cause.ORDER in found.causes and found.example.form == "changed":
        return "it would hide the words, and not only their order"
    # An ID that is so short was counted out, and not drawn at random.
    lengths = (len(text) for member in found.members[:100] for text in member.texts or ())
    if Cause.IDS in found.causes and any(length < 8 for length in lengths):
        return "an ID may say which one won; `ledgerd diff --relabel` can tell"
    if found.also_hides:
        return f"it would also hide {found.also_hides} that agreed"
    return None


def tolerances(
    groups: Iterable[Group], old: Mapping[str, Mask], outputs: Collection[str]
) -> list[Suggestion]:
    """Return a tolerance for each output with float noise. The files of a glob share one."""
    noisy = [found for found in groups if found.cause is Cause.FLOAT]
    is_shared = len(outputs) == 1 or any(found.output not in outputs for found in noisy)
    made = []
    for output in dict.fromkeys("" if is_shared else found.output for found in noisy):
        found = [one for one in noisy if output in ("", one.output)]
        path, name = "/**", f"{output}:" if output else ""
        while name + path in old and old[name + path].action != "tolerance":
            path += "/**"
        widens = any(
            mask.action == "tolerance" and key.partition("/")[0] in ("", name)
            for key, mask in old.items()
        )
        mask = covering_tolerance(found, old.get(name + path))
        made.append(Suggestion(name + path, path, mask, found, widens))
    return made


def suggestions(
    groups: Iterable[Group], old: Mapping[str, Mask], outputs: Collection[str]
) -> list[Suggestion]:
    """Return the drafts as masks, each of which includes any old pattern under its key.

    A doubtful one follows the safe one that it would replace, and includes that.
    """
    needed_by: dict[Draft, list[Group]] = defaultdict(list)
    for found in groups:
        for draft in found.drafts:
            needed_by[draft].append(found)
    by_key: dict[str, list[tuple[Draft, Group]]] = defaultdict(list)
    for draft, each in needed_by.items():
        is_everywhere = {found.output for found in each} == set(outputs)
        is_everywhere &= len({bool(doubt_about(found)) for found in each}) == 1
        for found in each:
            key = draft.path if is_everywhere else f"{found.output}:{draft.path}"
            by_key[key].append((draft, found))
    made = []
    for key, pairs in by_key.items():
        safe = [pair for pair in pairs if not doubt_about(pair[1])]
        for chosen in [safe, pairs] if 0 < len(safe) < len(pairs) else [pairs]:
            mask = _merged([draft for draft, _ in chosen], old.get(key))
            distinct = list(dict.fromkeys(found for _, found in chosen))
            made.append(Suggestion(key, chosen[0][0].path, mask, distinct))
    return made


def _merged(drafts: list[Draft], old: Mask | None) -> Mask:
    if all(draft.is_unordered for draft in drafts):
        return Mask(action="unordered")
    if not all(draft.patterns or draft.is_unordered for draft in drafts):
        return Mask(action="ignore")
    texts = [old.pattern if old else "", *(text for draft in drafts for text in draft.patterns)]
    return Mask(action="pattern", pattern="|".join(dict.fromkeys(filter(None, texts))))
