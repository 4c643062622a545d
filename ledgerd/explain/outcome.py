"""From a run's raw outputs to its outcome, the same way when it ends and when it is rejudged.

It is here, and not in `formats`, because an `against` check walks differences.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.explain.changes import input_named
from ledgerd.formats import parts
from ledgerd.formats.nodes import TIMED_OUT
from ledgerd.formats.sets import named_by
from ledgerd.records.messages import one_line
from ledgerd.records.model import MaskSet, Output, Subject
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
    """Remembers outputs under one mask set. It is told only what every host would find."""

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
    *,
    keep: Callable[[str, bytes], str],
) -> dict[str, Output]:
    """Return the outputs with what their `decode` commands print.

    This runs them, so `mask_set` must come from the user's own file. `keep` takes an output's
    name and bytes that belong to it.
    """
    outputs = dict(raw)
    for name in mask_set.commands.keys() & raw.keys():
        from ledgerd.formats import decode_commands

        rule = mask_set.against.get(name)
        source = input_named(subject, rule.input) if subject and rule else None
        also = [source] if source else []
        outputs[name] = decode_commands.decoded(
            mask_set.commands[name],
            root,
            raw[name],
            also,
            fetch,
            keep=partial(keep, name),
            must_read=named_by(mask_set.decoders).number > 2,
        )
    return outputs


def judge(
    raw: Mapping[str, Output],
    mask_set: MaskSet,
    subject: Subject,
    fetch: Fetch,
    *,
    rereads: bool = False,
    memory: Memory | None = None,
) -> Judgement:
    """Return the outputs' digests under the masks. Raise Problem if this host cannot tell them."""
    named_by(mask_set.decoders)  # A set that is not known here is refused, even with no masks.
    if not (mask_set.decodes or mask_set.against):
        return Judgement({name: parts.as_bytes(output, fetch) for name, output in raw.items()})

    @cache
    def the_judge() -> "Judge":
        from ledgerd.formats.judge import Judge

        return Judge(mask_set, fetch, rereads=rereads)

    outputs, hits = {}, Counter(dict.fromkeys(sorted(mask_set.masks), 0))
    for name, output in raw.items():
        judged = memory.recall(name, output) if memory else None
        if not judged:
            asked = the_judge()
            before = asked.hits.copy()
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
    return Judgement(outputs, one_line(cause, 300) if cause else None, {**hits, **bound})
