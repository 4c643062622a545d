"""The records of formats 1 to 3. docs/reference/format.md describes each field.

A field at its default is left out of files and of IDs, so a field added later changes no old ID.
"""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

# Spelled out, since Unicode categories change between Python versions and rules must not.
CONTROL = r"\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
LABEL = rf"\A(?! )[^{CONTROL}]{{1,200}}(?<! )\Z"
SIGNER_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._@+-]{0,62}(?<!\.)\Z"

Format = Literal[1, 2, 3]
FORMAT: Format = 3
"""The newest."""
UNCHECKED = "may hide real state"
"""In the reason of a drafted mask that nobody has yet thought about."""

EXIT_OUTPUT = "exit"
MAX_EXIT = 0xFFFFFFFF
CHECKOUT = "(checkout)"
"""The name of the input that is every tracked file."""
SECRET_IN = "secret in"
"""Among the conditions of a run that was searched: each output and log that holds a secret."""
MODES = "executable inputs"
"""Among a subject's versions, if another subject has the same files with other modes."""
MAX_REASON = 2000
MAX_MEMBERS = 64
MAX_LEAVES = 100
MAX_LISTED = 100
MAX_SOURCE_FILES = 500
MAX_SOURCE_PATHS = 1000
MAX_TOOLCHAIN = 1000

ABSENT, DAMAGED = "absent", "damaged"
"""The values of a name in a toolchain that is not there, or has lost a file that is needed."""

Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Nonce = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Time = Annotated[str, Meta(pattern=r"\A[0-9]{4}(-[0-9]{2}){2}T([0-9]{2}[:.]){3}[0-9]{6}Z\Z")]
Label = Annotated[str, Meta(pattern=LABEL)]
Line = Annotated[str, Meta(pattern=rf"\A[^{CONTROL}]{{1,1000}}\Z")]
SignerName = Annotated[str, Meta(pattern=SIGNER_NAME)]
Reason = Annotated[str, Meta(pattern=r"[^ \t\r\n]", max_length=MAX_REASON)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Sidecar = Annotated[str, Meta(pattern=r"\A-(wal|journal)\Z")]
CommitId = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
Names = Annotated[list[str], Meta(max_length=MAX_LISTED)]
Bound = Annotated[str, Meta(pattern=r"\A(0|[1-9](\.[0-9]{1,20})?e(0|-?[1-9][0-9]{0,2}))\Z")]
Scalar = str | int | float | bool
Conditions = dict[str, str | dict[str, str]]
Toolchain = Annotated[dict[Label, Label], Meta(max_length=MAX_TOOLCHAIN)]

Role = Literal["run", "certify", "admin"]
End = Literal["complete", "failed", "void"]
Workdir = Literal["fresh", "fixed", "in-place"]
TargetKind = Literal["row", "set-aside", "outcome-set", "finding"]
Requirement = Literal["traced", "sandboxed", "committed", "exact", "portable"]
Shape = Literal["file", "folder", "files"]
OutputType = Literal["file", "folder", "files", "signal", "exit", "absent"]


class RecordPart(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table inside a record."""


class Input(RecordPart, frozen=True, kw_only=True):
    name: str
    type: Shape
    sha256: Id
    size: Count


class OutputSpec(RecordPart, frozen=True, kw_only=True):
    """Where an output comes from: one `path`, several `globs`, a `stream`, or `all_in` a place."""

    path: str = ""
    globs: list[str] = []
    stream: Literal["", "stdout", "stderr"] = ""
    pattern: str = ""
    optional: bool = False
    all_in: Literal["", "folder", "home"] = ""
    """It is every file that the run creates or writes there."""

    @property
    def is_listing(self) -> bool:
        """Whether it is any number of files, which masks know by their own names."""
        return bool(self.globs or self.all_in)


class GitState(RecordPart, frozen=True, kw_only=True):
    """What a run's own repository is at, and what `git describe` says of that."""

    commit: CommitId
    describe: str = ""


class Subject(RecordPart, frozen=True, kw_only=True):
    """What was done: a command to `run`, or `steps` for a person and the `route` they take."""

    run: str | list[str] = ""
    steps: list[str] = []
    route: str = ""
    outputs: Annotated[dict[Label, OutputSpec], Meta(min_length=1)]
    params: dict[Label, str | list[str]] = {}
    inputs: list[Input] = []
    stdin: str = ""
    env: dict[str, str] = {}
    pass_env: list[str] = []
    versions: dict[str, str] = {}
    exit: Annotated[int, Meta(ge=0, le=MAX_EXIT)] | Literal["any"] = 0
    workdir: Workdir = "fresh"
    pinned_to: Id | None = None
    sandbox: bool = False
    reads: list[str] = []
    packages: dict[str, str] = {}
    checkout: str = ""
    """If every tracked file is an input, but for the `excepted`: the project's folder in Git."""
    excepted: list[str] = []
    git: GitState | None = None


class Mask(RecordPart, frozen=True, kw_only=True):
    action: Literal["ignore", "pattern", "unordered", "tolerance", "names"]
    pattern: str = ""
    rtol: Bound = "0"
    atol: Bound = "0"


class AllowedChange(RecordPart, frozen=True, kw_only=True):
    """What may become of a leaf between an input and an output. Values are held as text."""

    before: str | None = None
    after: str | None = None
    add: str | None = None
    within: str | None = None
    count: Count | None = None


class Against(RecordPart, frozen=True, kw_only=True):
    """An output must equal this input, but for the changes, which are keyed by path."""

    input: str
    changes: dict[str, AllowedChange] = {}


class Command(RecordPart, frozen=True, kw_only=True):
    """A user's own decoder, and the hashes of the files that its words name."""

    run: list[str]
    files: dict[str, Id] = {}


class MaskSet(RecordPart, frozen=True, kw_only=True):
    """How outputs are judged. `decoders` names the decoder set that reads them."""

    masks: dict[str, Mask] = {}
    fail_on: str = ""
    decode: dict[Label, Label] = {}
    commands: dict[Label, Command] = {}
    against: dict[Label, Against] = {}
    decoders: dict[Label, Count] = {}
    reference: "dict[Label, Output]" = {}
    """What the tolerances are held against: the outputs of one control, as it judged them."""

    @property
    def tolerances(self) -> dict[str, Mask]:
        return {key: mask for key, mask in self.masks.items() if mask.action == "tolerance"}

    @property
    def lacks_reference(self) -> bool:
        """Whether it has a tolerance with no reference yet. The next control will be that."""
        return not self.reference and bool(self.tolerances)

    @property
    def decodes(self) -> bool:
        """Whether any digest may be other than that of the raw bytes."""
        return bool(self.masks or self.decode or self.commands)

    @property
    def changes(self) -> dict[str, AllowedChange]:
        """Every change under `against`, by the key that its reason has."""
        return {
            change_key(name, path): change
            for name, against in self.against.items()
            for path, change in against.changes.items()
        }


def change_key(output: str, path: str) -> str:
    return f"against {output} {path}"


class Output(RecordPart, frozen=True, kw_only=True):
    """`raw` is the hash of its bytes, and `digest` that of what the masks leave."""

    type: OutputType
    raw: Id
    size: Count
    digest: Id
    leaves: Count
    hidden: Count
    path: str = ""
    executable: bool = False
    value: str = ""
    decoder: str = ""
    sidecars: dict[Sidecar, Id] = {}
    decoded: Id | None = None
    members: Annotated[dict[str, Id], Meta(max_length=MAX_LISTED)] = {}
    absolute: Bound = "0"
    relative: Bound = "0"
    """The largest differences of its floats from the reference's."""
    products: Id | None = None
    """For all that a run wrote in one place: a hash of the bytes of the products among that."""

    @property
    def has_bytes(self) -> bool:
        return self.type not in ("exit", "absent")


class Process(RecordPart, frozen=True, kw_only=True):
    boot: Label
    namespace: Count
    pid: Count
    start: Count


class Staged(RecordPart, frozen=True, kw_only=True):
    """How an input got into the run's folder. Not in the subject, but `reproduce` needs it."""

    param: Label | None = None
    executable: bool = False
    link: bool = False


class Instrument(RecordPart, frozen=True, kw_only=True):
    """What was added to a run: a command in place of its own, variables, or a varied factor."""

    name: Label
    must_agree: bool = False
    run: str | list[str] = ""
    env: dict[str, str] = {}
    varies: Label | None = None


class Revision(RecordPart, frozen=True, kw_only=True):
    """The source of a run. It is `clean` if the commit has its unignored inputs."""

    commit: CommitId | None = None
    folder: str = ""
    clean: bool = False
    ignored: Names = []


class Trace(RecordPart, frozen=True, kw_only=True):
    """What a run did outside its folder. `listing` is the hash of the whole account."""

    listing: Id | None = None
    gaps: Names = []
    undeclared: Annotated[dict[str, str], Meta(max_length=MAX_LISTED)] = {}
    shadowed: Names = []
    wrote: Names = []
    network: Names = []
    programs: Names = []
    packages: dict[str, str] = {}
    source_files: Annotated[dict[str, Id], Meta(max_length=MAX_SOURCE_FILES)] = {}
    omitted: Count = 0
    source_paths: Annotated[dict[str, str], Meta(max_length=MAX_SOURCE_PATHS)] = {}
    """What it found at each path of the source that it listed, followed or looked for."""
    given: Count = 0
    """How many tracked files it got beyond its inputs."""
    unlisted: Names = []
    """What to declare for the tracked files that it opened and had not declared."""
    touched: Id | None = None
    """A hash of all that it learnt of its inputs: the bytes that it read, and the names it saw."""
    left: Names = []
    """What it wrote outside its own folders, and that was still there at its end."""
    reused: Names = []
    """What it read, of all that earlier runs of the procedure had left."""
    servers: Names = []
    """The servers on its host that it reached, and had not started."""
    compiled: Annotated[dict[str, str], Meta(max_length=MAX_LISTED)] = {}
    """The project's compiled files that it loaded and did not build, each with any newer source."""

    @property
    def complete(self) -> bool:
        return bool(self.listing) and not self.gaps


class Stretch(RecordPart, frozen=True, kw_only=True):
    """What a replay is held to: the next of the numbered files that another run wrote."""

    run: Id
    subject: Id
    chain: Label
    """The glob of those files."""
    number: Count
    of: Count
    start: Label
    end: Label
    output: Label
    answers: Annotated[dict[Id, Count], Meta(max_length=MAX_LISTED)] = {}
    """The hashes and sizes of the files of `end` that the replay may not read. 0 is any size."""
    digest: Id
    """Of the file `end`, as the replay's output under the replay's masks."""
    trusts: Names = []


class Cited(RecordPart, frozen=True, kw_only=True):
    """A row, which may be of another subject."""

    subject: Id
    row: Id


class Pin(RecordPart, frozen=True, kw_only=True):
    """Where a pin's natural run is, and the row that reproduced it, unless that is this one."""

    subject: Id
    reproduced_by: Cited | None = None


class SetMember(RecordPart, frozen=True, kw_only=True):
    outcome: Id
    processes: Count
    evidence: list[Id]


class Leaves(RecordPart, frozen=True, kw_only=True):
    """The leaves that differ at one path, and the values of the first."""

    output: str
    path: str
    count: Count
    before: str | None = None
    after: str | None = None


class Signer(RecordPart, frozen=True, kw_only=True):
    key: str
    roles: list[Role]
    state: Literal["active", "retired", "revoked"] = "active"


class Signed(RecordPart, frozen=True, kw_only=True, tag_field="kind"):
    """What every record has."""

    format: Format
    summary: Line
    signer: SignerName
    extra: dict[str, Scalar | list[Scalar] | dict[str, Scalar]] = {}


class Policy(Signed, frozen=True, kw_only=True, tag="policy"):
    """Who may sign, and what a row needs. Its format decides how the next commit is judged."""

    nonce: Nonce | None = None
    replaces: Id | None = None
    min_processes: Count
    min_signers: Count
    max_masked_percent: Count
    require: list[Requirement] = []
    signers: dict[SignerName, Signer]

    def active(self, role: Role) -> list[str]:
        return [n for n, s in self.signers.items() if s.state == "active" and role in s.roles]

    def revoked(self, name: str) -> bool:
        return name not in self.signers or self.signers[name].state == "revoked"


class Observed(RecordPart, frozen=True, kw_only=True):
    sha256: Id
    name: str


class Observation(Signed, frozen=True, kw_only=True, tag="observation"):
    """Hashes with no procedure. It has no time or nonce, so importing them again adds nothing."""

    source: str
    hashes: Annotated[list[Observed], Meta(min_length=1)]


class Filed(Signed, frozen=True, kw_only=True):
    """A record that is filed under a subject."""

    procedure: Label
    subject: Id
    at: Time
    nonce: Nonce


class Judged(Filed, frozen=True, kw_only=True):
    """A record that speaks of outputs under one mask set."""

    masks: Id
    mask_set: MaskSet = MaskSet()
    reasons: dict[str, Reason] = {}


class Run(Judged, frozen=True, kw_only=True, tag="run"):
    """One execution of a subject: how it ended, and the hashes of what it wrote."""

    route: Label
    end: End
    cause: Line | None = None
    outcome: Id | None = None
    grade: Literal["launched", "observed", "attested"]
    ended: Time | None = None
    exit: Label | None = None
    definition: Subject
    sources: dict[str, str] = {}
    staged: dict[str, Staged] = {}
    version_words: dict[str, list[str]] = {}
    instrument: Instrument | None = None
    process: Process | None = None
    outputs: dict[Label, Output] = {}
    written: dict[Label, Output] = {}
    mask_hits: dict[str, Count] = {}
    logs: dict[Literal["stdout", "stderr"], Id] = {}
    conditions: Conditions = {}
    source: Revision | None = None
    trace: Trace | None = None
    toolchain: Toolchain = {}
    stretch: Stretch | None = None

    @property
    def files(self) -> dict[str, Output]:
        """Its outputs, or what a failed or void run wrote of them."""
        return self.outputs or self.written

    @property
    def private(self) -> dict[str, str]:
        """The outputs and logs that hold a secret, each with its variable."""
        found = self.conditions.get(SECRET_IN)
        return found if isinstance(found, dict) else {}


class Claim(Judged, frozen=True, kw_only=True):
    """What a row and an outcome set have in common."""

    route: Label
    set_aside: list[Id] = []
    min_processes: Count
    min_signers: Count
    definition: Subject
    facts: dict[Label, str | dict[str, str]] = {}
    fact_sources: dict[Label, str] = {}
    pin: Pin | None = None
    trusts: dict[str, Reason] = {}
    """The ways in which its runs need not be fresh, each with its reason."""
    old_traces: list[Id] = []
    """The subject's traces of format 2 when it was admitted. A later one cannot excuse a run."""


class Row(Claim, frozen=True, kw_only=True, tag="row"):
    """The claim that fresh processes agreed on one outcome, and that no run dissents."""

    outcome: Id
    processes: Count
    evidence: list[Id]
    require: list[Requirement] = []
    trace: Id | None = None
    untraced: Line | None = None
    """Why no run was traced for it."""

    @property
    def cited(self) -> dict[str, list[str]]:
        """Each outcome that is claimed, with the IDs of the runs that are cited for it."""
        return {self.outcome: self.evidence}


class OutcomeSet(Claim, frozen=True, kw_only=True, tag="outcome-set"):
    """The claim that every run gave one of a few outcomes, each of which repeated."""

    members: Annotated[list[SetMember], Meta(min_length=2, max_length=MAX_MEMBERS)]
    why: Reason | None = None
    one_state: bool | None = None
    relabellings: dict[Id, dict[str, str]] = {}

    @property
    def cited(self) -> dict[str, list[str]]:
        return {member.outcome: member.evidence for member in self.members}

    @property
    def evidence(self) -> list[str]:
        return [run for member in self.members for run in member.evidence]


class Finding(Filed, frozen=True, kw_only=True, tag="finding"):
    """Whether two rows differ. It is filed under its baseline's subject."""

    verdict: Literal["effect", "no-effect"]
    base: Id
    other: Cited
    other_procedure: Label
    compared: list[Label]
    differing: list[Label] = []
    leaves: Annotated[list[Leaves], Meta(max_length=MAX_LEAVES)] = []
    rejudgements: list[Id] = []
    """Under a tolerance: the other row's evidence, held against the baseline's reference."""


class Rejudgement(Judged, frozen=True, kw_only=True, tag="rejudge"):
    """An earlier run's kept bytes, judged under other masks."""

    run: Id
    end: Literal["complete", "failed"]
    cause: Line | None = None
    outcome: Id | None = None
    outputs: dict[Label, Output] = {}


class SetAside(Filed, frozen=True, kw_only=True, tag="set-aside"):
    """A signed reason to stop counting a run."""

    run: Id
    why: Reason


class Withdrawal(Filed, frozen=True, kw_only=True, tag="withdraw"):
    """A signed end to a claim, a finding or a set-aside."""

    target: Id
    target_kind: TargetKind
    why: Reason


Entry = Run | Row | OutcomeSet | Finding | Rejudgement | SetAside | Withdrawal
Record = Policy | Observation | Entry

KINDS: tuple[type[Entry], ...] = (Run, Row, OutcomeSet, Finding, Rejudgement, SetAside, Withdrawal)
FOLDERS: dict[type[Filed], str] = {
    Run: "runs",
    Row: "rows",
    OutcomeSet: "outcome-sets",
    Finding: "findings",
    Rejudgement: "rejudgements",
    SetAside: "set-asides",
    Withdrawal: "withdrawals",
}
WITHDRAWABLE: dict[TargetKind, type[Entry]] = {
    "row": Row,
    "set-aside": SetAside,
    "outcome-set": OutcomeSet,
    "finding": Finding,
}


def subjects_of(record: Record) -> set[str]:
    """Return the subject of a record and those that it cites. A policy has the empty one."""
    if isinstance(record, Policy):
        return {""}
    if isinstance(record, Observation):
        return set()
    found = {record.subject}
    if isinstance(record, Finding):
        found.add(record.other.subject)
    elif isinstance(record, Claim) and record.pin:
        found.add(record.pin.subject)
        if record.pin.reproduced_by:
            found.add(record.pin.reproduced_by.subject)
    return found


def kind_of(record: Record) -> str:
    return str(record.__struct_config__.tag)


def as_list(value: str | list[str]) -> list[str]:
    """Return a parameter's values, or a command's words, as a list."""
    return [value] if isinstance(value, str) else value


def is_label(text: str) -> bool:
    """Return whether the text can be the name of a procedure, a route or an output."""
    return re.match(LABEL, text) is not None


def is_unicode(text: str) -> bool:
    """Return False for an argument or file name whose bytes are not UTF-8."""
    return text.isascii() or re.search(r"[\ud800-\udfff]", text) is None
