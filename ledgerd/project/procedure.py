"""A procedure as the user declared it, and the typed reading of the TOML table that declares it."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct, structs

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import clip
from ledgerd.formats.sets import SETS, DecoderSet, named_by
from ledgerd.project.commit_folder import CommitFolder
from ledgerd.records.ids import bounded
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
    is_label,
)
from ledgerd.system import CAN_TRACE

T = TypeVar("T")

_BARE_KEY = re.compile(r"[\w-]+")
_KINDS: dict[type, str] = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a table",
}

Value = str | list[str]

WRITTEN = "written"
"""The output that `check` adds, for every file that no other output has."""


class ConfigTable:
    """A user's TOML table. Each reader raises a Problem that names the file and the key."""

    def __init__(self, values: dict[str, Any], file: Path | str, keys: Sequence[str] = ()) -> None:
        self.values, self.file, self.keys = values, file, keys

    def problem(self, key: str | None, cause: str) -> Problem:
        keys = self.keys if key is None else [*self.keys, key]
        quoted = (k if _BARE_KEY.fullmatch(k) else json.dumps(k, ensure_ascii=False) for k in keys)
        return Problem(f"{self.file}: {'.'.join(quoted)}: {cause}")

    def allow(self, known: Collection[str]) -> None:
        for key in self.values:
            if key not in known:
                raise self.problem(key, f"unknown key; {did_you_mean(key, known, 'keys')}")

    def one_of(self, key: str, *kinds: type) -> Any:
        """Return the value if it is of one of these kinds, or None if the key is absent."""
        value = self.values.get(key)
        if value is not None and type(value) not in kinds:
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise self.problem(key, f"must be {wanted}, not {clip(repr(value), 60)}")
        if isinstance(value, str) and "\0" in value:
            raise self.problem(key, "holds a NUL character")
        return value

    def get(self, key: str, default: T) -> T:
        value: T | None = self.one_of(key, type(default))
        return default if value is None else value

    def table(self, key: str) -> "ConfigTable":
        return self.child(key, self.get(key, {}))

    def child(self, key: str, values: dict[str, Any]) -> "ConfigTable":
        return ConfigTable(values, self.file, [*self.keys, key])

    def items(self, key: str) -> list["ConfigTable"]:
        """Return each item of a list as a table of that one key, so that complaints name it."""
        value = self.one_of(key, list, str)
        items = [value] if isinstance(value, str) else value or []
        return [ConfigTable({key: item}, self.file, self.keys) for item in items]

    def strings(self, key: str) -> list[str]:
        """Return a list of strings. One string stands for a list of one."""
        return [item.get(key, "") for item in self.items(key)]

    def word(self, key: str) -> str:
        """Return a string, or a whole number as text. TOML forgets how others were spelt."""
        value = self.values[key]
        if isinstance(value, float | bool):
            raise self.problem(key, f'must be a string: write "{str(value).lower()}", in quotes')
        return str(self.one_of(key, str, int))

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """Return one of the choices. The first is the default."""
        value = self.get(key, choices[0])
        if value not in choices:
            hint = did_you_mean(value, choices, "choices")
            raise self.problem(key, f"cannot be {value!r}; {hint}")
        return value

    def regex(self, key: str) -> str:
        text = self.get(key, "")
        if key in self.values and not text:
            raise self.problem(key, "is empty")
        try:
            re.compile(text)
        except (re.error, OverflowError, RecursionError) as error:
            raise self.problem(key, f"is not a regular expression: {error}") from error
        return text

    def label(self, key: str | None, text: str) -> str:
        if not is_label(text):
            cause = "must be 1 to 200 characters, with no control character and no space at an end"
            raise self.problem(key, f"{clip(text, 40)!r} {cause}")
        return text


class InputSpec(NamedTuple):
    path: str
    link: bool = False
    empty: bool = False
    """It is a folder that the run gets with nothing in it."""


class Relabel(NamedTuple):
    ids: Sequence[str] = ()
    unordered: Sequence[str] = ()


class Origin(Struct, frozen=True):
    """Where a procedure comes from, and what follows from that for its runs."""

    table: ConfigTable
    """Its keys as they were written. It is empty unless the procedure was read from a file."""
    kind: Literal["file", "record", "command line"] = "file"
    commit_folder: CommitFolder | None = None
    """The commit that its root is in, if that is not the checkout."""
    is_untried: bool = False
    """Only another host is known to run it, so a missing program or a timeout here is void."""
    withheld: frozenset[str] = frozenset()
    """Secrets that a typed command does not inherit, and a recorded one gets only if told."""
    left_out: frozenset[str] = frozenset()
    """What an input folder of a typed command is copied without."""
    writes_elsewhere: frozenset[str] = frozenset()
    """The files of the project that a typed command was seen to write, past its copies."""

    @property
    def is_typed(self) -> bool:
        """Typed after `check --`: it inherits the environment, and its braces are only braces."""
        return self.kind == "command line"

    @property
    def file(self) -> Path | str:
        return self.table.file


class Judging(Struct, frozen=True, kw_only=True):
    """How a procedure's outputs are judged."""

    masks: dict[str, Mask] = {}
    reasons: dict[str, str] = {}
    fail_on: str = ""
    decode: dict[str, str] = {}
    commands: dict[str, Command] = {}
    against: dict[str, Against] = {}
    decoder_set: DecoderSet = SETS[-1]
    oldest_set: int = 1
    """The key `decoders`."""
    names_its_set: bool = False
    """Otherwise the ledger decides which decoder set its runs get."""
    decoders: dict[str, int] | None = None
    """Set for masks that come from a record, which keep that record's very words for its set."""
    reference: dict[str, Output] = {}
    """Likewise from a record."""
    keeps_own_paths: bool = False
    """For `check --vary`, which looks for the run's folder in its logs too."""
    notes_written: bool = False
    """For `check`: the files that a run writes and does not declare are looked for."""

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


class Procedure(Struct, frozen=True, kw_only=True):
    """What was declared, before parameters are filled in. Most fields are keys of ledgerd.toml."""

    name: str
    root: Path
    origin: Origin
    judging: Judging = Judging()
    run: Value = ""
    route: str
    outputs: dict[str, OutputSpec]
    not_kept: frozenset[str] = frozenset()
    """The outputs that have `keep = false`."""
    steps: list[str] = []
    inputs: list[InputSpec] = []
    checkout: bool = False
    excepted: list[str] = []
    """The key `except`."""
    git: bool = False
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
    trace: bool = True
    trusts: dict[str, str] = {}
    """Its keys are spelt as a trace spells paths and servers."""
    sandbox: bool = False
    reads: list[str] = []
    packages: list[str] = []
    relabel: Relabel = Relabel()
    instruments: dict[str, Instrument] = {}
    pinned_to: str | None = None
    """As typed, until the whole ID of the run has been looked up."""
    facts: dict[str, str] = {}
    require_facts: list[str] = []
    reverify: float | None = None
    """In seconds."""
    on_contested: Value = ""

    @property
    def project(self) -> Path:
        """Its root in the checkout, even if it runs from a commit."""
        return self.origin.commit_folder.project if self.origin.commit_folder else self.root

    @property
    def is_traced(self) -> bool:
        """Whether a row of it needs a trace. What a person carries out has none."""
        return self.trace and CAN_TRACE and not self.steps

    @property
    def compares_written(self) -> bool:
        return self.outputs.get(WRITTEN) == OutputSpec()

    @property
    def compares_all(self) -> bool:
        return any(spec.all_in for spec in self.outputs.values())

    @property
    def borrows_everything(self) -> bool:
        """For `check`: its own home has links to all in the user's but caches. So have stores."""
        is_copied = self.workdir != "in-place"
        return CAN_TRACE and self.origin.is_typed and self.compares_all and is_copied

    @property
    def reaches_root(self) -> bool:
        """Whether it lets a run at files of the project that are not inputs."""
        texts = [*as_list(self.run), *self.env.values()]
        is_named = any("{root}" in text for text in texts) or bool(self.reads)
        return is_named or self.workdir == "in-place"

    def with_origin(self, **changes: Any) -> "Procedure":
        """Return a copy with these fields of its Origin replaced."""
        return structs.replace(self, origin=structs.replace(self.origin, **changes))

    def with_judging(self, **changes: Any) -> "Procedure":
        """Return a copy with these fields of its Judging replaced."""
        return structs.replace(self, judging=structs.replace(self.judging, **changes))

    def read_with(self, decoders: DecoderSet) -> "Procedure":
        """Return a copy that has this decoder set, whatever the ledger holds."""
        return self.with_judging(decoder_set=decoders, names_its_set=True)

    def held_to(self, mask_set: MaskSet) -> "Procedure":
        """Return a copy with the decoder set and the reference of a record of the same masks."""
        read = self.read_with(named_by(mask_set.decoders))
        return read.with_judging(reference=mask_set.reference)

    def problem(self, key: str | None, cause: str) -> Problem:
        """Return a Problem that names the file and the key, if the procedure is from a file."""
        if self.origin.kind == "file":
            return self.origin.table.problem(key, cause)
        return Problem(cause)


def bounded_value(value: Value) -> Value:
    return bounded(value) if isinstance(value, str) else [bounded(item) for item in value]


def check_tolerances(procedure: Procedure) -> None:
    """Raise Problem if it has a tolerance, and an output that is not kept."""
    if procedure.not_kept and procedure.judging.mask_set.tolerances:
        cause = f"{min(procedure.not_kept)!r} has keep = false"
        why = "and a tolerance needs the bytes of its reference. Take one of the two out"
        raise procedure.problem("outputs", f"{cause}, {why}")


def path_patterns(*specs: OutputSpec) -> list[str]:
    """Return the paths and globs that these outputs name."""
    return [pattern for spec in specs for pattern in (spec.path, *spec.globs) if pattern]
