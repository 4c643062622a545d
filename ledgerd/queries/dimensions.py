"""What sets each subject of a procedure apart from the others: the columns of a sweep's table."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

from msgspec import structs

from ledgerd.base.text import clip
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.survey import Item, Survey, items_of
from ledgerd.records import ids
from ledgerd.records.model import Input, Run, as_list
from ledgerd.rules.standing import Standing


class Value(NamedTuple):
    text: str
    digest: str = ""
    """It tells apart two files with one name, or two versions with one first line."""
    is_param: bool = False


class Case(NamedTuple):
    item: Item
    values: dict[str, Value]
    own: set[str]
    """The procedure's own parameters."""


def cases(found: Survey) -> list[Case]:
    """Oldest first. A subject is several cases if several builds gave it the very same bytes."""
    reader = _Reader(found)
    every = []
    for item in _one_for_each_subject(found.items):
        for values in reader.values_of(item, (item.record.procedure,)):
            every.append(Case(item, values, values.keys() & item.record.definition.params.keys()))
    return every


def _one_for_each_subject(items: list[Item]) -> list[Item]:
    live = [item for item in items if item.standing != Standing.WITHDRAWN]
    ranked = sorted(live, key=lambda item: item.standing == Standing.CERTIFIED)
    chosen = {item.dossier.subject: item.id for item in ranked}
    return [item for item in live if chosen[item.dossier.subject] == item.id]


class _Reader:
    def __init__(self, found: Survey) -> None:
        self._state = found.state

    @cached_property
    def _makers(self) -> dict[str, list[Item]]:
        """By the hash of each output, and by the ID of each run."""
        found = defaultdict(list)
        every = (item for dossier in self._state.dossiers() for item in items_of(dossier))
        for item in sorted(every, key=lambda one: one.record.at):
            keys = item.status.member_of if isinstance(item.status, RowStatus) else {}
            hashes = {out.raw for key in keys for out in item.dossier.runs[key].outputs.values()}
            for key in (*keys, *hashes):
                found[key].append(item)
        return found

    def values_of(self, item: Item, chain: tuple[str, ...]) -> Iterator[dict[str, Value]]:
        run = item.dossier.runs[item.runs[0]]
        subject, own, upstream = run.definition, {}, []
        given = {one.name: one for one in subject.inputs if one.name in run.sources}
        for name, value in subject.params.items():
            inputs = [given[text] for text in as_list(value) if text in given]
            makers = self._makers_of(run, inputs[0], chain) if len(inputs) == 1 else []
            if makers:
                upstream.append([one for maker in makers for one in self._inherited(maker, chain)])
            else:
                texts = [run.sources[one.name] for one in inputs] or as_list(value)
                texts = [text[:13] if text.startswith("@") and inputs else text for text in texts]
                own[name] = Value(",".join(texts), _digest([one.sha256 for one in inputs]), True)
        rest = {one.name: Value(one.sha256[:8]) for one in subject.inputs if one.name not in given}
        for name, text in (*subject.versions.items(), *subject.packages.items()):
            rest[name] = Value(clip(text.partition("\n")[0], 60), _digest([text]))
        bare = structs.replace(subject, params={}, inputs=[], stdin="", versions={}, packages={})
        rest["definition"] = Value(ids.subject_id(bare)[:8])
        for chosen in product(*(_fitting(options, own) for options in upstream)):
            yield own | {k: v for one in (*chosen, rest) for k, v in one.items() if k not in own}

    def _makers_of(self, run: Run, item: Input, chain: tuple[str, ...]) -> list[Item]:
        if not (origin := run.sources[item.name]).startswith("@"):
            return []
        named = self._makers.get(origin[1:].partition(":")[0], [])
        alike = [*named, *self._makers.get(item.sha256, [])]
        alike = [one for one in alike if one.record.procedure == alike[0].record.procedure]
        return sorted((one for one in alike if one.record.procedure not in chain), key=_age)

    def _inherited(self, maker: Item, chain: tuple[str, ...]) -> Iterator[dict[str, Value]]:
        name = maker.record.procedure
        for values in self.values_of(maker, (*chain, name)):
            yield {key if one.is_param else f"{name}: {key}": one for key, one in values.items()}


def _fitting(options: list[dict[str, Value]], own: dict[str, Value]) -> list[dict[str, Value]]:
    """The newest for each set of parameters, and those that share the step's own if any do."""
    distinct = {repr([(k, v) for k, v in one.items() if v.is_param]): one for one in options}
    every = list(distinct.values())
    return [one for one in every if all(own.get(k, v) == v for k, v in one.items())] or every


def _age(item: Item) -> str:
    return item.record.at


def _digest(texts: list[str]) -> str:
    return (
        texts[0] if len(texts) == 1 and len(texts[0]) == 64 else ids.sha256(repr(texts).encode())
    )[:8]
