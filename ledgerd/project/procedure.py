"""A procedure as the user declared it, before its parameters are filled in."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.outputs.decoders.sets import SETS, DecoderSet, named_by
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
    as_list,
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
"""The output that `check` adds, for every file that no other output has."""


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
    not_secret: list[str] = []
    """The names of what only looks like a secret."""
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
    decoder_set: DecoderSet = SETS[-1]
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
    writes_elsewhere: frozenset[str] = frozenset()
    """The files of the project that a typed command was seen to write, past its copies."""
    notes_written: bool = False
    """For `check`: the files that a run writes and does not declare are looked for."""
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
    def compares_written(self) -> bool:
        return self.outputs.get(WRITTEN) == OutputSpec()

    @property
    def reaches_root(self) -> bool:
        """Whether it lets a run at files of the project that are not inputs."""
        texts = [*as_list(self.run), *self.env.values()]
        is_named = any("{root}" in text for text in texts) or bool(self.reads)
        return is_named or self.workdir == "in-place"

    def read_with(self, decoders: DecoderSet) -> "Procedure":
        """With this decoder set, whatever the ledger holds."""
        return structs.replace(self, decoder_set=decoders, names_its_set=True)

    def held_to(self, mask_set: MaskSet) -> "Procedure":
        """With the decoder set and the reference of a record that has the same masks."""
        read = self.read_with(named_by(mask_set.decoders))
        return structs.replace(read, reference=mask_set.reference)

    def problem(self, key: str | None, cause: str) -> Problem:
        return Problem(cause) if self.ad_hoc or self.recorded else self.origin.problem(key, cause)


def bounded_value(value: Value) -> Value:
    return bounded(value) if isinstance(value, str) else [bounded(item) for item in value]
