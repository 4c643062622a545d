"""The two ways to end without a yes. Any other exception is a bug."""

import difflib
from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct


class Rule(StrEnum):
    """The admission rules, in the order in which they are tried."""

    HISTORY = "history"
    SIGNATURE = "signature"
    APPEND_ONLY = "append-only"
    FORMAT = "format"
    MESSAGE = "message"
    POLICY = "policy"
    ROUTE = "route"
    MASKS = "masks"
    EVIDENCE = "evidence"
    DISSENT = "dissent"
    PROCESSES = "processes"
    REQUIRED = "required"
    DUPLICATE = "duplicate"


class Refusal(Exception):
    """The answer is no: a rule is broken. Exit code 1.

    `rule` names it, `message` says how, and `advice` what to do. `runs` are the IDs of the runs at
    fault, and `commit` is the refused commit, if one was ever written.
    """

    def __init__(self, rule: Rule, message: str, advice: str, runs: Sequence[str] = ()) -> None:
        super().__init__(f"{rule}: {message}")
        self.rule = rule
        self.message = message
        self.advice = advice
        self.runs = list(runs)
        self.commit: str | None = None


class Problem(Exception):
    """There is no answer: usage, configuration or the environment is at fault. Exit code 2."""


def did_you_mean(word: str, choices: Iterable[str], noun: str) -> str:
    """Return the end of a message about an unknown name: the nearest choice, or else all."""
    known = sorted(choices)
    near = difflib.get_close_matches(word, known, n=1)
    if near:
        return f"did you mean {near[0]!r}?"
    return f"the {noun} are: {', '.join(known)}" if known else f"there are no {noun}"


class ReasonKind(StrEnum):
    """docs/reference/relying.md describes each."""

    NO_ROW = "no-row"
    DISSENT = "dissent"
    UNJUDGED = "unjudged"
    UNSUPPORTED = "unsupported"
    WITHDRAWN = "withdrawn"
    POLICY = "policy"
    SENSITIVE = "sensitive"
    STALE = "stale"
    ELSEWHERE = "elsewhere"
    UNTRACED = "untraced"
    NOT_FRESH = "not-fresh"
    FILES = "files"
    DEFINITION = "definition"
    UPSTREAM = "upstream"
    SPOOL = "spool"
    CAPTURE = "capture"
    HUB = "hub"
    UNKNOWN = "unknown"


class Reason(Struct, frozen=True):
    """Why a result may not be relied on, and a step that helps."""

    kind: ReasonKind
    message: str
    next: str

    def about(self, step: object) -> "Reason":
        """Return the same with its message after the name of a step, as one of many."""
        return Reason(self.kind, f"{step}: {self.message}", self.next)
