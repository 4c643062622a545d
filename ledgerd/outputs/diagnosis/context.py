"""What a group's cause owes to more than its own values: other groups, the tool, a search."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from unicodedata import normalize

from ledgerd.outputs.diagnosis import fields, tools
from ledgerd.outputs.diagnosis.causes import Cause
from ledgerd.outputs.diagnosis.groups import Group
from ledgerd.outputs.diff.difference import Difference, Path

_MOST_WITH_TOOLS = 100
_RANDOM_LOOKING = (Cause.REAL, Cause.IDS, Cause.TEMPORARY)


def in_context(groups: list[Group]) -> list[Group]:
    _pair_spellings(groups)
    groups, known = _with_offsets_merged(groups), dict[int, str]()
    for one in groups[:_MOST_WITH_TOOLS]:
        one.tool = tools.tool_of(one.example, known)
    return groups


def _pair_spellings(groups: list[Group]) -> None:
    """A key or a file that vanished, and appeared in another Unicode form."""
    alike = defaultdict(list)
    for one in groups:
        if not (one.example.a and one.example.b) and not one.path.isascii():
            alike[one.output, normalize("NFC", one.path)].append(one)
    for pair in (each for each in alike.values() if len({one.path for one in each}) > 1):
        for one in pair:
            one.causes = [Cause.UNICODE]
            one.members[0] = one.example._replace(note=f"spelt {one.path!a}")


def _with_offsets_merged(groups: list[Group]) -> list[Group]:
    """Tables point into a program's strings, so one other path changes hundreds of their bytes."""
    named = {
        (one.output, one.example.path[: origin.depth]): one.cause
        for one in groups
        if one.cause in (Cause.FOLDER, Cause.TEMPORARY)
        and (origin := one.example.origin)
        and origin.format == "elf"
    }
    kept, offsets = [], defaultdict[tuple[str, Path], list[Difference]](list)
    for one in groups:
        path = one.example.path
        files = ((one.output, path[:depth]) for depth in range(len(path)))
        file = next(filter(named.__contains__, files), None)
        one.follows = file is not None
        is_debug = file and ".debug" in path[len(file[1])].key and one.example.is_opaque
        if file and (is_debug or one.cause is Cause.LAYOUT):
            offsets[file] += one.members
        else:
            kept.append(one)
    for (output, outer), (first, *rest) in offsets.items():
        members = [first._replace(note="offsets, which follow the strings"), *rest]
        where = "".join(f"/{segment.text}" for segment in outer) + "/**"
        last = max(at for at, one in enumerate(kept) if one.output == output)
        kept.insert(last + 1, Group(output, where, members, [named[output, outer]], follows=True))
    return kept


def stirred_in(effects: Mapping[str, list[Group]]) -> list[str]:
    """The factors that change just what entropy does, and leave no address or time there.

    OpenSSL, for one, mixes both into its seed. A program that seeds itself is rid of all three.
    """

    def changed(factor: str) -> set[object]:
        return {
            (one.output, found.pointer, one.cause, *(field.label for field in _fields(found)))
            for one in effects.get(factor, ())
            for found in one.members[:100]
        }

    is_plain = all(one.cause in _RANDOM_LOOKING for one in effects.get("entropy", ()))
    random = changed("entropy") if is_plain else None
    return [factor for factor in ("aslr", "clock") if random and changed(factor) == random]


def _fields(found: Difference) -> list[fields.Field]:
    return (fields.changed(*found.texts) if found.texts else None) or []


def credit(groups: list[Group], effects: Mapping[str, list[Group]], cure: Sequence[str]) -> None:
    """`effects` is what each factor changed. Pinning those in `cure` made all of `groups` go."""
    for factor, each in effects.items():
        for one in each:
            one.shown_by = [factor]
    cure = [factor for factor in cure if factor in effects]
    places = {factor: {(one.output, one.path) for one in effects[factor]} for factor in cure}
    for one in groups:
        one.shown_by = [f for f in cure if (one.output, one.path) in places[f]] or [*cure]
