"""The drafts of many groups, as the masks that a procedure would declare."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ledgerd.outputs.diagnosis import noise
from ledgerd.outputs.diagnosis.causes import Cause
from ledgerd.outputs.diagnosis.groups import Draft, Group
from ledgerd.outputs.diff.difference import Difference
from ledgerd.records.model import UNCHECKED, Mask

# Each is true even if it is signed as it stands.
_REASONS = {
    Cause.REAL: "varies",
    Cause.UNKNOWN: "varies",
    Cause.UNICODE: "its Unicode form varies",
    Cause.HOST: "looks like the host's name",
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
    """Why its drafts should not be taken without thought."""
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
    if Cause.IDS in found.causes and any(_is_short(member) for member in found.members[:100]):
        return "an ID may say which one won; `ledgerd diff --relabel` can tell"
    if found.also_hides:
        return f"it would also hide {found.also_hides} that agreed"
    return None


def _is_short(found: Difference) -> bool:
    """Such an ID was counted out, and not drawn at random."""
    return any(len(text) < 8 for text in found.texts or ())


def tolerances(
    groups: Iterable[Group], old: Mapping[str, Mask], outputs: Collection[str]
) -> list[Suggestion]:
    """One for each output with float noise. The files of a glob share one."""
    noisy, made = noise.by_output(groups), []
    is_shared = len(outputs) == 1 or bool(noisy.keys() - set(outputs))
    each = {"": [one for some in noisy.values() for one in some]} if is_shared and noisy else noisy
    for output, found in each.items():
        path, name = "/**", f"{output}:" if output else ""
        while name + path in old and old[name + path].action != "tolerance":
            path += "/**"
        widens = any(
            mask.action == "tolerance" and key.partition("/")[0] in ("", name)
            for key, mask in old.items()
        )
        made.append(
            Suggestion(
                name + path, path, noise.covering(found, old.get(name + path)), found, widens
            )
        )
    return made


def with_tolerances(
    groups: list[Group], old: Mapping[str, Mask], outputs: Collection[str]
) -> list[Suggestion]:
    """In place of the masks that would hide floats."""
    rest = [one for one in groups if one.cause is not Cause.FLOAT and not noise.is_too_large(one)]
    return tolerances(groups, old, outputs) + suggestions(rest, old, outputs)


def suggestions(
    groups: Iterable[Group], old: Mapping[str, Mask], outputs: Collection[str]
) -> list[Suggestion]:
    """Each includes any old pattern under its key. A doubtful one follows the safe one that it
    would replace, and includes that."""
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
        for chosen in ([safe] if safe else []) + ([pairs] if safe != pairs else []):
            mask = _merged([draft for draft, _ in chosen], old.get(key))
            distinct = list({id(found): found for _, found in chosen}.values())
            made.append(Suggestion(key, chosen[0][0].path, mask, distinct))
    return made


def _merged(drafts: list[Draft], old: Mask | None) -> Mask:
    if all(draft.is_unordered for draft in drafts):
        return Mask(action="unordered")
    if not all(draft.patterns or draft.is_unordered for draft in drafts):
        return Mask(action="ignore")
    texts = [old.pattern if old else "", *(text for draft in drafts for text in draft.patterns)]
    return Mask(action="pattern", pattern="|".join(dict.fromkeys(filter(None, texts))))
