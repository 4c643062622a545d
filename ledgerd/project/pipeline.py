"""Which procedures need which others' outputs, and the cases that a sweep stands for."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import NamedTuple

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.project import params
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import as_list

MOST_CASES = 10_000
ALL = "..."
"""Ends a reference to the output of every case of a sweep."""

Given = Mapping[str, list[str]]
_NONE: Given = {}


class Step(NamedTuple):
    """A procedure with values for its parameters."""

    name: str
    words: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, given: Given) -> "Step":
        return cls(name, tuple(params.as_words(dict(sorted(given.items())))))

    @property
    def given(self) -> dict[str, list[str]]:
        return params.parse(self.words)

    @property
    def line(self) -> list[str]:
        return [self.name, *self.words]

    def __str__(self) -> str:
        return " ".join(self.line)


class Pipeline:
    def __init__(self, load: Callable[[str], Procedure], is_name: Callable[[str], bool]) -> None:
        """Take a loader of procedures, and a test that tells their names from records' IDs."""
        self.load, self._is_name = cache(load), cache(is_name)
        self.needs = cache(self._needs_of)
        self._gathering: list[str] = []

    def _needs_of(self, step: Step) -> dict[str, Step]:
        return self.upstream(self.load(step.name), step.given)

    def upstream(self, procedure: Procedure, given: Given) -> dict[str, Step]:
        """Return the step behind each '@PROCEDURE:OUTPUT' among its file parameters.

        '@PROCEDURE:OUTPUT...' is one for each case of a sweep, as '@PROCEDURE#N:OUTPUT'.
        """
        values = {name: as_list(value) for name, value in {**procedure.params, **given}.items()}
        plain = {n: v for n, v in values.items() if not any(text.startswith("@") for text in v)}
        own, found = params.names_in(procedure), dict[str, Step]()
        for text, name in self._references(procedure, values).items():
            other, output = self.load(name), text.partition(":")[2].removesuffix(ALL)
            if output not in other.outputs:
                hint = did_you_mean(output, other.outputs, "outputs")
                raise Problem(f"{text}: {name} has no output {output!r}; {hint}")
            # One name with a default on each side is two parameters, and not one that is shared.
            apart = (own & other.params.keys()) - other.each.keys()
            shared = (plain.keys() - apart) & self.takes(other) if plain else ()
            step = Step.of(name, {key: plain[key] for key in shared})
            found |= self._gathered(step, output) if text.endswith(ALL) else {text: step}
        return found

    def _gathered(self, step: Step, output: str) -> dict[str, Step]:
        if step.name in self._gathering:
            raise Problem(f"the procedures form a cycle: {step.name} needs all of its own sweep")
        self._gathering.append(step.name)
        try:
            return {f"@{step.name}#{n}:{output}": one for n, one in enumerate(self.cases(step), 1)}
        finally:
            self._gathering.pop()

    def require_used_as_inputs(self, procedure: Procedure, given: Given) -> None:
        """Raise Problem if a parameter names an output, and the run would get only that text."""
        plain = params.names_in(procedure) - {*params.file_params(procedure)}
        for name, value in {**procedure.each, **procedure.params, **given}.items():
            for text in as_list(value) if name in plain else ():
                maker, colon, _ = text.partition(":")
                is_id = re.fullmatch("@[0-9a-f]{8,64}", maker)
                if colon and maker[:1] == "@" and (is_id or self._is_name(maker[1:])):
                    whole = name + ALL * (name in params.list_params(procedure))
                    cause = f"{name}={text} refers to an output, but is not among the inputs"
                    raise procedure.problem("inputs", f'{cause}. Add "{{{whole}}}" to them')

    def takes(self, procedure: Procedure, given: Given = _NONE) -> set[str]:
        """Return its own parameters, and those of all that is upstream of it."""
        every, names = [procedure], {procedure.name}
        for one in every:
            values = {**one.params, **one.each, **(given if one is procedure else {})}
            new = {*self._references(one, values).values()} - names
            every += map(self.load, new)
            names |= new
        return {name for one in every for name in params.names_in(one)}

    def own(self, procedure: Procedure, given: Given) -> dict[str, list[str]]:
        """Return `given` less what is only passed upstream, with all the outputs of any sweep."""
        others = given.keys() - params.names_in(procedure)
        if others:
            others &= self.takes(procedure, given)
        own = {name: value for name, value in given.items() if name not in others}
        values = {**procedure.params, **own}
        sweeps = {k: v for k, v in self._references(procedure, values).items() if k.endswith(ALL)}
        needed = self.upstream(procedure, given) if sweeps else {}

        def each_of(text: str) -> list[str]:
            if text not in sweeps:
                return [text]
            start, end = f"@{sweeps[text]}#", f":{text.partition(':')[2].removesuffix(ALL)}"
            return [one for one in needed if one.startswith(start) and one.endswith(end)]

        for name, value in values.items():
            if not sweeps.keys().isdisjoint(as_list(value)):
                own[name] = [one for text in as_list(value) for one in each_of(text)]
        return own

    def lacking(self, step: Step) -> list[str]:
        """Return the parameters that it, or a step upstream, has no value for."""
        every = self.ordered(self.cases(step)[:1])
        return [name for one in every for name in params.lacking(self.load(one.name), one.given)]

    def cases(self, step: Step, each: Given = _NONE) -> list[Step]:
        """Return a step for each combination of the swept parameters that have no value yet."""
        procedure = self.load(step.name)
        self.require_used_as_inputs(procedure, {**step.given, **each})
        if procedure.each or each:
            taken = self.takes(procedure, {**step.given, **each})
            unknown = procedure.each.keys() - taken
            if unknown:
                name = min(unknown)
                hint = did_you_mean(name, taken, "parameters")
                raise procedure.problem("each", f"it has no parameter {name!r}; {hint}")
            each = {name: values for name, values in each.items() if name in taken}
        found = list(islice(self._cases(step, each), MOST_CASES + 1))
        if len(found) > MOST_CASES:
            raise Problem(f"{step.name} has over {MOST_CASES:,} combinations. Sweep fewer values.")
        return found

    def _cases(self, step: Step, each: Given) -> Iterator[Step]:
        given = step.given
        for name, values in self._dimensions(step, each):
            if name not in given:
                for value in values:
                    yield from self._cases(Step.of(step.name, given | {name: [value]}), each)
                return
        yield step

    def _dimensions(self, step: Step, each: Given) -> Iterator[tuple[str, list[str]]]:
        """Yield each swept parameter with its values. What is swept upstream is swept here too."""
        yield from each.items()
        every, seen = [step], {step}
        for one in every:
            given = one.given
            yield from (pair for pair in self.load(one.name).each.items() if pair[0] not in given)
            new = [needed for needed in self.needs(one).values() if needed not in seen]
            every += new
            seen.update(new)

    def ordered(self, steps: Iterable[Step], known: Container[Step] = ()) -> list[Step]:
        """Return the steps with all that they need, upstream first. Raise Problem for a cycle."""
        graph: dict[Step, list[Step]] = {}
        waiting = list(steps)
        for step in waiting:
            if step not in graph and step not in known:
                graph[step] = [one for one in self.needs(step).values() if one not in known]
                waiting += graph[step]
        depth: dict[Step, int] = {}
        try:
            for step in TopologicalSorter(graph).static_order():
                depth[step] = max((depth[one] + 1 for one in graph[step]), default=0)
        except CycleError as error:
            circle = " needs ".join(map(str, reversed(error.args[1])))
            cure = "Give one of those parameters a file, or another procedure's output"
            raise Problem(f"the procedures form a cycle: {circle}. {cure}.") from None
        return sorted(graph, key=depth.__getitem__)

    def _references(
        self, procedure: Procedure, values: Mapping[str, str | list[str]]
    ) -> dict[str, str]:
        texts = (t for name in params.file_params(procedure) for t in as_list(values.get(name, [])))
        named = {t: t[1:].partition(":")[0] for t in texts if t.startswith("@") and ":" in t}
        return {text: name for text, name in named.items() if self._is_name(name)}
