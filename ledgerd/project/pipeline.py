"""Which procedures need which others' outputs, and the cases that a sweep stands for."""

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

    def _needs_of(self, step: Step) -> dict[str, Step]:
        return self.upstream(self.load(step.name), step.given)

    def upstream(self, procedure: Procedure, given: Given) -> dict[str, Step]:
        """Return the step behind each '@PROCEDURE:OUTPUT' among its file parameters."""
        values = {name: as_list(value) for name, value in {**procedure.params, **given}.items()}
        plain = {n: v for n, v in values.items() if not any(text.startswith("@") for text in v)}
        own, found = params.names_in(procedure), {}
        for text, name in self._references(procedure, values).items():
            other, output = self.load(name), text.partition(":")[2]
            if output not in other.outputs:
                hint = did_you_mean(output, other.outputs, "outputs")
                raise Problem(f"{text}: {name} has no output {output!r}; {hint}")
            # One name with a default on each side is two parameters, and not one that is shared.
            apart = (own & other.params.keys()) - other.each.keys()
            shared = (plain.keys() - apart) & self.takes(other) if plain else ()
            found[text] = Step.of(name, {key: plain[key] for key in shared})
        return found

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
        """Return `given` without what is only there to be passed upstream."""
        others = given.keys() - params.names_in(procedure)
        if others:
            others &= self.takes(procedure, given)
        return {name: value for name, value in given.items() if name not in others}

    def lacking(self, step: Step) -> list[str]:
        """Return the parameters that it, or a step upstream, has no value for."""
        every = self.ordered(self.cases(step)[:1])
        return [name for one in every for name in params.lacking(self.load(one.name), one.given)]

    def cases(self, step: Step, each: Given = _NONE) -> list[Step]:
        """Return a step for each combination of the swept parameters that have no value yet."""
        procedure = self.load(step.name)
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
