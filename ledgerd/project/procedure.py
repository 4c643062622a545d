"""A procedure as the user declared it, before its parameters are filled in."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.outputs.decoders.sets import SET_1, DecoderSet, named_by
from ledgerd.project.table import Table
from ledgerd.records.model import (
    Against,
    Command,
    Instrument,
    Mask,
    MaskSet,
    Output,
    OutputSpec,
    Workdir,
)
from ledgerd.records.text import bounded

if TYPE_CHECKING:
    from ledgerd.project.export import Export

Value = str | list[str]


class InputSpec(NamedTuple):
    path: str
    link: bool = False


class Relabel(NamedTuple):
    ids: Sequence[str] = ()
    unordered: Sequence[str] = ()


WRITTEN = "written"
"""The output that `check --written` adds."""


class Procedure(Struct, frozen=True, kw_only=True):
    name: str
    root: Path
    origin: Table
    run: Value = ""
    route: str
    outputs: dict[str, OutputSpec]
    steps: list[str] = []
    inputs: list[InputSpec] = []
    stdin: str = ""
    params: dict[str, Value] = {}
    each: dict[str, list[str]] = {}
    require_params: list[str] = []
    env: dict[str, str] = {}
    pass_env: list[str] = []
    note_env: list[str] = []
    versions: list[Value] = []
    tools: list[str] = []
    exit: int | Literal["any"] = 0
    workdir: Workdir = "fresh"
    timeout: float | None = None
    trace: bool = False
    sandbox: bool = False
    reads: list[str] = []
    packages: list[str] = []
    fail_on: str = ""
    masks: dict[str, Mask] = {}
    reasons: dict[str, str] = {}
    decode: dict[str, str] = {}
    commands: dict[str, Command] = {}
    against: dict[str, Against] = {}
    decoder_set: DecoderSet = SET_1
    names_its_set: bool = False
    """Otherwise the ledger decides which decoder set its runs get."""
    decoders: dict[str, int] | None = None
    """Set for masks that come from a record, which keep that record's very words for its set."""
    reference: dict[str, Output] = {}
    """Likewise from a record."""
    relabel: Relabel = Relabel()
    instruments: dict[str, Instrument] = {}
    pinned_to: str | None = None
    """As typed, until a session has looked up the whole ID of the run."""
    not_kept: frozenset[str] = frozenset()
    facts: dict[str, str] = {}
    require_facts: list[str] = []
    reverify: float | None = None
    """In seconds."""
    on_contested: Value = ""
    ad_hoc: bool = False
    """Typed after `check --`: it inherits the environment, and its braces are only braces."""
    withheld: frozenset[str] = frozenset()
    """Secrets that a typed command does not inherit, and a recorded one gets only if told."""
    left_out: frozenset[str] = frozenset()
    """What an input folder of a typed command is copied without."""
    written: Literal["ignored", "hashed", "compared"] = "ignored"
    """What `check` does with the files that a run writes and does not declare."""
    recorded: bool = False
    """Read from a record, so that no file is at fault for it."""
    is_untried: bool = False
    """Only another host is known to run it, so a missing program or a timeout here is void."""
    export: "Export | None" = None
    """The commit that its root is in, if that is not the checkout."""

    @property
    def mask_set(self) -> MaskSet:
        is_decoded = self.masks or self.decode or self.commands or self.against
        current = self.decoder_set.versions if is_decoded else {}
        return MaskSet(
            masks=self.masks,
            fail_on=self.fail_on,
            decode=self.decode,
            commands=self.commands,
            against=self.against,
            decoders=current if self.decoders is None else self.decoders,
            reference=self.reference,
        )

    @property
    def later_key(self) -> str | None:
        """The first of its keys that format 1 cannot hold."""
        keys = (k for k in ("sandbox", "reads", "packages", "trace") if getattr(self, k))
        return next(keys, self.key_of_set_2)

    @property
    def key_of_set_2(self) -> str | None:
        """The first that decoder set 1 cannot serve."""
        if any(mask.action == "tolerance" for mask in self.masks.values()):
            return "rtol` or `atol"
        new = (f'decode = "{how}"' for how in self.decode.values() if how not in SET_1.choices)
        number = self.decoder_set.number
        return next(new, f"decoders = {number}" if self.names_its_set and number > 1 else None)

    def read_with(self, decoders: DecoderSet) -> "Procedure":
        """For the side that is held against a baseline."""
        return structs.replace(self, decoder_set=decoders, names_its_set=True)

    def held_to(self, mask_set: MaskSet) -> "Procedure":
        """With the decoder set and the reference of a record that has the same masks."""
        read = self.read_with(named_by(mask_set.decoders))
        return structs.replace(read, reference=mask_set.reference)

    def problem(self, key: str | None, cause: str) -> Problem:
        return Problem(cause) if self.ad_hoc or self.recorded else self.origin.problem(key, cause)


def bounded_value(value: Value) -> Value:
    return bounded(value) if isinstance(value, str) else [bounded(item) for item in value]
