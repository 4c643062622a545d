"""The Python API. Each call does a command's work, and returns that command's result.

A "no" is a result that is false. Where the command would exit 2 with no answer, a call raises
Problem. Every call that reads a ledger raises Refusal if its history breaks a rule.
"""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from msgspec import structs

from ledgerd.actions import typed
from ledgerd.actions.certify import certify
from ledgerd.actions.runs import Request
from ledgerd.actions.typed import MaskOptions
from ledgerd.base.errors import Problem, Reason, Refusal
from ledgerd.base.text import short
from ledgerd.commands import init, status
from ledgerd.commands.add import Added, add
from ledgerd.commands.bisect import Bisection, bisect
from ledgerd.commands.certify import Certification, certify_all
from ledgerd.commands.certify import result_of as certify_result
from ledgerd.commands.check import Check
from ledgerd.commands.check import result_of as check_result
from ledgerd.commands.check.runs import check as check_runs
from ledgerd.commands.compare import Comparison, Experiment, compare
from ledgerd.commands.conform.cases import Case, Conformance, case_name, conform, oracles
from ledgerd.commands.conform.spot_checks import Asked as SpotCheck
from ledgerd.commands.conform.spot_checks import spot_check
from ledgerd.commands.gate import Gate, GateResult
from ledgerd.commands.matches import match
from ledgerd.commands.run import record
from ledgerd.commands.status import Status
from ledgerd.host import home
from ledgerd.learning.draft import Wishes
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.project import config as configs
from ledgerd.project.gate_settings import Needs
from ledgerd.project.project import Project
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries.planner import Planner
from ledgerd.queries.steps import Selection, select
from ledgerd.records.model import MAX_EXIT
from ledgerd.render.differences import GroupInfo
from ledgerd.render.result import Result
from ledgerd.render.rows import RowInfo
from ledgerd.render.runs import RunInfo
from ledgerd.render.steps import StepsResult
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.vary import asked_for
from ledgerd.system.programs import SHELL

__all__ = [
    "Added",
    "Bisection",
    "Case",
    "Certification",
    "Check",
    "Comparison",
    "Conformance",
    "Difference",
    "GateResult",
    "Ledger",
    "Problem",
    "Reason",
    "Refusal",
    "Result",
    "Row",
    "Run",
    "Status",
    "StepsResult",
    "check",
]
Difference = GroupInfo
Row = RowInfo
Run = RunInfo

AnyPath = str | os.PathLike[str]
Params = Mapping[str, AnyPath | float | Sequence[AnyPath | float]]


class Ledger:
    """The ledger at or above the folder `path`. Raises Problem if there is none.

    `config` names the file of procedures, and defaults to the nearest ledgerd.toml. `key` names an
    OpenSSH private key to sign with, and defaults to this host's. Where a call takes `rev`, that
    commit stands in for the checkout.
    """

    def __init__(
        self, path: AnyPath = ".", *, config: AnyPath | None = None, key: AnyPath | None = None
    ) -> None:
        start = Path(path).resolve()
        self._path = home.nearest(start).path
        self._config = Path(config).absolute() if config else configs.nearest(start)
        self._is_named = config is not None
        self._key = Path(key).absolute() if key else None

    @classmethod
    def init(
        cls, path: AnyPath = ".", *, name: str | None = None, key: AnyPath | None = None
    ) -> "Ledger":
        """Start a ledger in this folder, signed as `name`. Raises Problem if there is one."""
        paths = Paths(Path(path, home.DEFAULT_NAME), key=Path(key) if key else None)
        init.start_ledger(LocalLedger(paths), name)
        return cls(path)

    @property
    def path(self) -> Path:
        return self._path

    def __repr__(self) -> str:
        return f"Ledger({str(self._path)!r})"

    def run(
        self,
        procedure: str,
        params: Params | None = None,
        *,
        n: int = 1,
        instrument: str | None = None,
        rev: str | None = None,
        here: bool = False,
    ) -> Result:
        """Run a procedure `n` times, stop at a failure, and record each run.

        The result is true if all completed, and none dissents. `instrument` names one of
        the procedure's. Raises Problem if a run cannot be set up or committed.
        """
        _require(n, 1)
        with self._planner(rev) as planner:
            result = record(planner, [procedure, *_words(params)], n, instrument, here)
        # The command prints these as the runs end.
        ends = [
            f"run {short(one.id or '')}  "
            + (f"outcome {short(one.outcome)}" if one.outcome else f"{one.end}: {one.cause}")
            for one in result.runs
        ]
        return structs.replace(result, lines=[*ends, *result.lines])

    def certify(
        self,
        procedure: str,
        params: Params | None = None,
        *,
        n: int | None = None,
        again: bool = False,
        gap: float = DEFAULT_GAP,
        facts: Mapping[str, str] | None = None,
        trace: bool = False,
        rev: str | None = None,
    ) -> Certification:
        """Make runs until `n` processes have run, and certify a row if no recorded run dissents.

        `again` makes `n` more in any case. The last starts `gap` seconds after the first ended.
        The result has the row, or the rule that refused it. Raises Problem as `run` does.
        """
        _require(n, 1, gap)
        request = Request(
            [procedure, *_words(params)], n, again, gap=gap, facts=_words(facts), trace=trace
        )
        with self._planner(rev) as planner:
            return certify_result(certify(planner, request))

    def certify_all(
        self,
        *procedures: str,
        params: Params | None = None,
        each: Params | None = None,
        n: int | None = None,
        again: bool = False,
        gap: float = DEFAULT_GAP,
        rev: str | None = None,
    ) -> StepsResult:
        """Certify these procedures, or all, with what they need and every case of their sweeps.

        `each` gives more parameters to sweep over. Raises Problem for an unknown name.
        """
        _require(n, 1, gap)
        words = [*procedures, *_words(params)]
        with self._planner(rev) as planner:
            return certify_all(
                planner, _selection(planner, words, each), Request(words, n, again, gap=gap), 1
            )

    def add(
        self,
        name: str,
        command: str | Sequence[AnyPath],
        *,
        gap: float = DEFAULT_GAP,
        not_secret: Sequence[str] = (),
        trusts: Mapping[str, str] | None = None,
        inputs: Sequence[AnyPath] = (),
        outputs: Sequence[AnyPath] = (),
        env: Sequence[str] = (),
        update: bool = False,
        once: bool = False,
    ) -> Added:
        """Run a command in the project, learn a procedure from that, and certify it.

        The result has no row if the command fails or does not repeat. Raises Problem as `run` does.
        """
        _require(None, 1, gap)
        folder, words = self._file().parent, _command(command)
        wishes = Wishes(
            inputs=_texts(inputs),
            outputs=_texts(outputs),
            env=_texts(env),
            trusts=trusts or {},
            not_secret=_texts(not_secret),
        )
        return add(
            self._ledger(), name, words, wishes, gap=gap, folder=folder, update=update, once=once
        )

    def compare(
        self,
        base: str,
        other: str | None = None,
        *,
        params: Params | None = None,
        changes: Params | None = None,
        expect: Literal["effect", "no-effect"] | None = None,
        n: int | None = None,
        reuse: bool = False,
        gap: float = DEFAULT_GAP,
        masks: Sequence[str] = (),
        rtol: float = 0,
        atol: float = 0,
        base_rev: str | None = None,
        rev: str | None = None,
    ) -> Comparison:
        """Certify `base`, then `other` or `base` with `changes`, and record whether they differ.

        `reuse` counts recorded runs. The result is false if a side does not repeat, or if the
        verdict is not `expect`. Raises Problem if the sides are the same, or share no output.
        """
        _require(n, 2, gap)
        if expect not in (None, "effect", "no-effect"):
            raise Problem(f'expect is "effect" or "no-effect", not {expect!r}')
        asked = Experiment(
            base=base,
            other=other,
            words=_words(params),
            changes=_words(changes),
            base_rev=base_rev,
            expect=expect,
            number=n,
            gap=gap,
            reuse=reuse,
            masks=MaskOptions(masks=_texts(masks), rtol=rtol, atol=atol),
        )
        with self._planner(rev) as planner:
            return compare(planner, asked)

    def bisect(
        self,
        procedure: str,
        good: str,
        bad: str,
        params: Params | None = None,
        *,
        repeats: bool = False,
        n: int | None = None,
        gap: float = DEFAULT_GAP,
    ) -> Bisection:
        """Find the first commit that changes the result or, with `repeats`, that stops repeating.

        The result is true if there is one. Raises Problem unless `good` is an ancestor of `bad`.
        """
        _require(n, 2, gap)
        request = Request([procedure, *_words(params)], n, gap=gap)
        with self._planner(None) as planner:
            return bisect(planner, request, good, bad, repeats)

    def gate(
        self,
        rev: str,
        *procedures: str,
        params: Params | None = None,
        offline: bool = False,
        artifacts: Sequence[AnyPath] = (),
    ) -> GateResult:
        """Say whether a commit's own files have rows that may be relied on. It runs nothing.

        With no `procedures`, the repository's settings name them. Those rows must also have made
        each of `artifacts`. Raises Problem for an unknown commit, or if a hub does not answer.
        """
        if params and not procedures:
            raise Problem("parameters go with the name of a procedure")
        needs = Needs([[name, *_words(params)] for name in procedures], [])
        return Gate(self._ledger(), SourceRepo.around(self._file().parent), offline).judge(
            rev, needs, files=[os.fspath(path) for path in artifacts]
        )

    def matches(
        self, procedure: str, params: Params | None = None, *, row: str | None = None
    ) -> Result:
        """Record one more run. The result is true if it gives what a certified row says.

        `row` is an ID, and defaults to the procedure's newest row. Raises Problem if there is none.
        """
        return match(Planner(self._ledger()), [procedure, *_words(params)], row)

    def conform(
        self,
        oracle: str,
        procedure: str,
        *,
        search: Sequence[AnyPath] = (),
        rev: str | None = None,
        chain: str | None = None,
        sample: int | None = None,
    ) -> Conformance:
        """Run `procedure` on each case of `oracle`. The result is true if all match.

        `oracle` is a procedure's name, or one ID. `search` names more places to look for inputs.
        With `chain`, it is a run, and its stretches are the cases. Raises Problem if there is none.
        """
        places = [*map(Path, _texts(search))]
        with self._planner(rev) as planner:
            if chain is None:
                return conform(planner, oracle, procedure, places)
            return spot_check(planner, oracle, procedure, SpotCheck(chain, sample, places))

    def oracles(self, oracle: str) -> dict[str, str]:
        """Return the ID and the name of each case of `conform`. Raises Problem if there is none."""
        return {one.id: case_name(one) for one in oracles(self._ledger(), oracle)[0]}

    def status(
        self, what: str | None = None, params: Params | None = None, *, rev: str | None = None
    ) -> Status:
        """Say how every row stands, or the row that `what` names, or whether its procedure does.

        It runs and writes nothing. Raises Problem for an unknown name or ID.
        """
        words = [] if what is None else [what, *_words(params)]
        with self._planner(rev) as planner:
            if status.names_procedure(planner.project, words):
                return status.of_procedure(planner, words)
        if params or rev:
            raise Problem("parameters and rev go with the name of a procedure")
        return status.of_claim(self._ledger(), what) if what else status.of_ledger(self._ledger())

    def status_all(
        self,
        *procedures: str,
        params: Params | None = None,
        each: Params | None = None,
        rev: str | None = None,
    ) -> StepsResult:
        """Say whether each step that `certify_all` would certify may be relied on."""
        words = [*procedures, *_words(params)]
        with self._planner(rev) as planner:
            return status.of_steps(planner, _selection(planner, words, each), words)

    def _file(self) -> Path:
        folder = self._path.parent
        return self._config or configs.nearest(folder) or folder / configs.FILE_NAME

    def _ledger(self) -> LocalLedger:
        """A new one for each call, so that it sees what others have written since."""
        return LocalLedger(Paths(self._path, self._file(), self._key))

    def _planner(self, rev: str | None) -> AbstractContextManager[Planner]:
        project = Project(self._file(), is_named=self._is_named)
        return Planner(self._ledger(), project).at(rev)


def check(
    command: str | Sequence[AnyPath],
    *,
    cwd: AnyPath = ".",
    inputs: Sequence[AnyPath] = (),
    outputs: Sequence[AnyPath] = (),
    masks: Sequence[str] = (),
    written: bool = False,
    trace: bool = False,
    exit: int | Literal["any"] = 0,
    vary: bool = False,
    locate: bool = False,
    n: int = 2,
    gap: float = DEFAULT_GAP,
    rtol: float = 0,
    atol: float = 0,
) -> Check:
    """Run a command `n` times in fresh copies of `cwd`. The result is true if the outputs agree.

    It needs no ledger. A string goes to the shell. `inputs` defaults to the files that Git does not
    ignore, and `outputs` to standard output and every file that it writes. `written` adds those
    files to named outputs, and `exit` is the status to expect. `vary` also changes the clock, the
    locale and more, and `locate` finds the lines that read those that matter.
    Raises Problem if an input or an argument is bad.
    """
    _require(n, 2, gap)
    if exit != "any" and exit not in range(MAX_EXIT + 1):
        raise Problem(f'exit is 0 to {MAX_EXIT} or "any", not {exit!r}')
    if not Path(cwd).is_dir():
        raise Problem(f"cwd: there is no folder {cwd}")
    base = typed.typed_procedure(_command(command), _texts(inputs), _texts(outputs), Path(cwd))
    base = typed.expecting(typed.comparing_written(base) if written or not outputs else base, exit)
    procedure = MaskOptions(masks=_texts(masks), rtol=rtol, atol=atol).added_to(base)
    planner, asked = Planner(LocalLedger(Paths())), asked_for(vary, (), locate)
    return check_result(
        check_runs(planner, procedure, Request((), n, gap=gap, trace=trace), asked), asked
    )


def _selection(planner: Planner, words: list[str], each: Params | None) -> Selection:
    swept = {name: _texts(values) for name, values in (each or {}).items()}
    selection = select(planner, words, swept, every=True)
    assert selection
    return selection


def _require(n: int | None, least: int, gap: float = 0) -> None:
    if n is not None and n < least:
        raise Problem(f"n must be {least} or more, not {n}")
    if not (math.isfinite(gap) and gap >= 0):
        raise Problem(f"gap must be a number of seconds, not {gap}")


def _command(command: str | Sequence[AnyPath]) -> list[str]:
    words = [SHELL, "-c", command] if isinstance(command, str) else _texts(command)
    if not words:
        raise Problem("the command is empty")
    return words


def _texts(values: object) -> list[str]:
    """One value stands for a list of one, or a string would be taken letter by letter."""
    every = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
    for one in every:
        if not isinstance(one, str | int | float | os.PathLike) or "\0" in str(one):
            raise Problem(f"{one!r} is not a text, a number or a path that a command can be given")
    return [os.fspath(one) if isinstance(one, os.PathLike) else str(one) for one in every]


def _words(params: Params | None) -> list[str]:
    return [f"{name}={text}" for name, value in (params or {}).items() for text in _texts(value)]
