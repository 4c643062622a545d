"""From a run's raw outputs to its outcome, the same way when it ends and when it is rejudged.

MEND_ Reads an `against` table. Checking one is in against.py, which most commands never import.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import count
from ledgerd.formats import parts
from ledgerd.formats.node import TIMED_OUT
from ledgerd.formats.sets import named_by
from ledgerd.records.messages import one_line
from ledgerd.records.model import Change, MaskSet, Output, Subject
from ledgerd.store.kept import Fetch

if TYPE_CHECKING:
    from ledgerd.formats.judge import Judge


class Judgement(Struct):
    outputs: dict[str, Output]
    cause: str | None = None
    """Why the run fails under these masks."""
    hits: dict[str, int] = {}


class JudgedOutput(Struct):
    output: Output
    hits: dict[str, int]


class Memory(ABC):
    """Of outputs under one mask set. It is told only what every host would find."""

    @abstractmethod
    def recall(self, name: str, raw: Output) -> JudgedOutput | None: ...

    @abstractmethod
    def note(self, name: str, raw: Output, judged: JudgedOutput) -> None: ...


def with_decoded(
    raw: Mapping[str, Output],
    mask_set: MaskSet,
    subject: Subject | None,
    root: Path,
    fetch: Fetch,
    keep: Callable[[str, bytes], str],
) -> dict[str, Output]:
    """Runs the `decode` commands, so `mask_set` must come from the user's own file.

    `keep` takes an output's name and bytes that belong to it.
    """
    outputs = dict(raw)
    for name in mask_set.commands.keys() & raw.keys():
        from ledgerd.formats import decode_commands

        rule = mask_set.against.get(name)
        source = subject and rule and input_named(subject, rule.input)
        also = [source] if source else []
        outputs[name] = decode_commands.decoded(
            mask_set.commands[name], root, raw[name], also, fetch, partial(keep, name)
        )
    return outputs


def judge(
    raw: Mapping[str, Output],
    mask_set: MaskSet,
    subject: Subject,
    fetch: Fetch,
    rereads: bool = False,
    memory: Memory | None = None,
) -> Judgement:
    named_by(mask_set.decoders)  # A set that is not known here is refused, even with no masks.
    if not (mask_set.decodes or mask_set.against):
        return Judgement({name: parts.as_bytes(output, fetch) for name, output in raw.items()})

    @cache
    def the_judge() -> "Judge":
        from ledgerd.formats.judge import Judge

        return Judge(mask_set, fetch, rereads=rereads)

    outputs, hits = {}, Counter(dict.fromkeys(sorted(mask_set.masks), 0))
    for name, output in raw.items():
        if not (judged := memory and memory.recall(name, output)):
            before = (asked := the_judge()).hits.copy()
            judged = JudgedOutput(asked.output(name, output), dict(asked.hits - before))
            # A faster host would give another digest. Older records may hold such a one.
            if TIMED_OUT in judged.output.decoder and not rereads:
                raise Problem(f"output {name!r} could only be read as {judged.output.decoder}")
            if memory:
                memory.note(name, output, judged)
        outputs[name] = judged.output
        hits.update(judged.hits)
    if not mask_set.against:
        return Judgement(outputs, None, dict(hits))
    from ledgerd.explain.against import first_broken

    cause, bound = first_broken(mask_set, subject, outputs, fetch)
    return Judgement(outputs, cause and one_line(cause, 300), {**hits, **bound})


def input_named(subject: Subject, name: str) -> Output | None:
    """A file among the inputs, by its parameter or its staged name, in the shape of an output."""
    staged = subject.params.get(name, name)
    for item in subject.inputs:
        if item.name in (staged, name) and item.type == "file":
            sha = item.sha256
            return Output(type="file", raw=sha, size=item.size, digest=sha, leaves=0, hidden=0)
    return None


def describe_change(change: Change) -> str:
    words = [
        *([f"from {change.before}"] if change.before is not None else []),
        *([f"to {change.after}"] if change.after is not None else []),
        *([f"add {change.add}"] if change.add is not None else []),
        *([f"within {change.within}"] if change.within is not None else []),
    ]
    times = "" if change.count is None else f", exactly {count(change.count, 'leaf')}"
    return (" ".join(words) or "derived") + times
