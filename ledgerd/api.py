"""The Python API: the command's own workflows, with their answers as objects.

A "no" is a result that is false. Where the command would exit 2 with no answer, a call raises
Problem. Every call that reads a ledger raises Refusal if its history breaks a rule.
"""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import structs

from ledgerd.actions import certify, new_ledger, typed
from ledgerd.actions.evidence import Request
from ledgerd.actions.runs import Recording
from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.commands import compare, conform, matches
from ledgerd.commands.add import add, added_reply
from ledgerd.commands.certify import certification_reply
from ledgerd.commands.check import check_reply
from ledgerd.commands.check.runs import check as check_runs
from ledgerd.commands.compare import comparison_reply
from ledgerd.commands.conform import case_name, conform_reply
from ledgerd.commands.matches import matched_reply
from ledgerd.commands.status.overview import overview_reply
from ledgerd.commands.status.text import status_reply
from ledgerd.host import home
from ledgerd.ledger import Paths
from ledgerd.project import config as configs
from ledgerd.queries import status
from ledgerd.render import rows, runs
from ledgerd.render.lines import as_text
from ledgerd.render.recorded import recorded_reply
from ledgerd.render.result import Reply
from ledgerd.results import (
    Case,
    Certification,
    Check,
    Comparison,
    Conformance,
    Difference,
    Result,
    Row,
    Run,
    Status,
)
from ledgerd.runner.execute import DEFAULT_GAP
from ledgerd.runner.vary import asked_for

T = TypeVar("T")

AnyPath = str | os.PathLike[str]
Params = Mapping[str, AnyPath | float | Sequence[AnyPath | float]]


class Ledger:
    """The ledger at or above the folder `path`. Raises Problem if there is none.

    `config` names the file of procedures, and defaults to the nearest ledgerd.toml. `key` names an
    OpenSSH private key to sign with, and defaults to this host's.
    """

    def __init__(
        self, path: AnyPath = ".", *, config: AnyPath | None = None, key: AnyPath | None = None
    ) -> None:
        start = Path(path).resolve()
        self._path = home.nearest(start).path
        self._config = Path(config).absolute() if config else configs.nearest(start)
        self._key = Path(key).absolute() if key else None

    @classmethod
    def init(
        cls,
        path: AnyPath = ".",
        *,
        name: str | None = None,
        key: AnyPath | None = None,
    ) -> "Ledger":
        """Starts a ledger in this folder, signed as `name`. Raises Problem if there is one."""
        new_ledger.init(
            Session(Paths(Path(path, home.DEFAULT_NAME), key=Path(key) if key else None)), name
        )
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
    ) -> Result:
        """Runs a procedure `n` times, stops at a failure, and records each run.

        The result is true if all completed, and none dissents. `instrument` names one of
        the procedure's. Raises Problem if a run cannot be set up or committed.
        """
        _require(n, 1)
        session = self._session()
        declared = session.procedure(procedure)
        with session.plan(declared, _words(params), instrument=instrument) as plan:
            recording = Recording(session)
            made = recording.runs(plan, n)
        lines = [*(runs.run_line(one.id, one.run) for one in made), *runs.trouble_lines(plan, made)]
        return Result(**_common(recorded_reply(made, recording, lines)))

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
    ) -> Certification:
        """Makes runs until `n` processes have run, and certifies a row if no recorded run dissents.

        `again` makes `n` more in any case. The last starts `gap` seconds after the first ended.
        The result has the row, or the rule that refused it. Raises Problem as `run` does.
        """
        _require(n, 1, gap)
        session, words = self._session(), [procedure, *_words(params)]
        request = Request(words, n, again, False, gap, _words(facts), trace=trace)
        done = certify.certify(session, request)
        return _certification(done, certification_reply(done))

    def add(
        self,
        name: str,
        command: str | Sequence[AnyPath],
        *,
        gap: float = DEFAULT_GAP,
        not_secret: Sequence[str] = (),
    ) -> Certification:
        """Learns a procedure from traced trials of a command, writes it down, and certifies it.

        The result has no row if the command fails or does not repeat. Raises Problem as `run` does.
        """
        _require(None, 1, gap)
        session = self._session()
        assert session.paths.config
        done = add(
            session, name, _command(command), gap, session.paths.config.parent, _texts(not_secret)
        )
        return _certification(done.certification, added_reply(done))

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
    ) -> Comparison:
        """Certifies `base`, then `other` or `base` with `changes`, and records whether they differ.

        `reuse` counts recorded runs. The result is false if a side does not repeat, or if the
        verdict is not `expect`. Raises Problem if the sides are the same, or share no output.
        """
        _require(n, 2, gap)
        if expect not in (None, "effect", "no-effect"):
            raise Problem(f'expect is "effect" or "no-effect", not {expect!r}')
        session, words = self._session(), (_words(params), _words(changes))
        question = compare.Question(
            base, other, *words, n, gap, reuse, (), _texts(masks), (), (), None, rtol, atol
        )
        done = compare.compare(session, question)
        reply = comparison_reply(done, expect)
        data = reply.data
        made = [run for side in ("base", "other") for run in (data[side] or {}).get("runs", ())]
        return Comparison(**_common(reply, made), verdict=done.verdict, finding=data["finding"])

    def matches(
        self, procedure: str, params: Params | None = None, *, row: str | None = None
    ) -> Result:
        """Records one more run. The result is true if it gives what a certified row says.

        `row` is an ID, and defaults to the procedure's newest row. Raises Problem if there is none.
        """
        done = matches.match(self._session(), [procedure, *_words(params)], row)
        return Result(**_common(matched_reply(done)))

    def conform(
        self, oracle: str, procedure: str, *, search: Sequence[AnyPath] = ()
    ) -> Conformance:
        """Runs `procedure` on each case of `oracle`. The result is true if all match.

        `oracle` is a procedure's name, or one ID. `search` names more places to look for inputs.
        Raises Problem if there is no case.
        """
        done = conform.conform(self._session(), oracle, procedure, [*map(Path, _texts(search))])
        reply = conform_reply(done)
        cases = (
            c | {"first": c["first"] and "{output}:{path}".format(**c["first"])}
            for c in reply.data["cases"]
        )
        return Conformance(**_common(reply), cases=tuple(_picked(Case, case) for case in cases))

    def oracles(self, oracle: str) -> dict[str, str]:
        """The ID of each case that `conform` would run, with its name. Raises Problem if none."""
        return {one.id: case_name(one) for one in conform.oracles(self._session(), oracle)[0]}

    def status(self, what: str | None = None, params: Params | None = None) -> Status:
        """How every row stands, or only the row or the procedure that `what` names.

        It runs and writes nothing. Raises Problem for an unknown name or ID.
        """
        if what is None and params:
            raise Problem("parameters go with the name of a procedure")
        session, words = self._session(), [] if what is None else [what, *_words(params)]
        if words:
            reply = status_reply(session, status.status(session, words), words)
        else:
            reply = overview_reply(session, with_json=True)
        listed = tuple(_picked(Row, row) for row in reply.data["rows"])
        return Status(**_common(reply), rows=listed)

    def _session(self) -> Session:
        """A new one for each call, so that it sees what others have written since."""
        nearest = self._config or configs.nearest(self._path.parent)
        return Session(
            Paths(self._path, nearest or self._path.parent / configs.FILE_NAME, self._key)
        )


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
    """Runs a command `n` times in fresh copies of `cwd`. The result is true if the outputs agree.

    It needs no ledger. A string goes to the shell. `inputs` defaults to the files that Git does not
    ignore, and `outputs` to standard output and every file that it writes. `written` adds those
    files to named outputs, and `exit` is the status to expect. `vary` also changes the clock, the
    locale and more, and `locate` finds the lines that read those that matter.
    Raises Problem if an input or an argument is bad.
    """
    _require(n, 2, gap)
    if exit != "any" and exit not in range(256):
        raise Problem(f'exit is 0 to 255 or "any", not {exit!r}')
    if not Path(cwd).is_dir():
        raise Problem(f"cwd: there is no folder {cwd}")
    base = typed.typed_procedure(_command(command), _texts(inputs), _texts(outputs), Path(cwd))
    base = structs.replace(base, trace=trace)
    base = typed.expecting(typed.comparing_written(base) if written or not outputs else base, exit)
    procedure = typed.adjusted(base, _texts(masks), (), (), None, rtol, atol)
    asked = asked_for(vary, (), locate)
    reply = check_reply(check_runs(Session(Paths()), procedure, [], n, gap, asked), asked)
    found = reply.data
    return Check(
        **_common(reply),
        repeats=found["repeats"],
        sensitive_to=(*found["sensitive_to"],),
        sites=tuple((site["factor"], site["file"], site["line"]) for site in found["sites"]),
    )


def _require(n: int | None, least: int, gap: float = 0) -> None:
    if n is not None and n < least:
        raise Problem(f"n must be {least} or more, not {n}")
    if not (math.isfinite(gap) and gap >= 0):
        raise Problem(f"gap must be a number of seconds, not {gap}")


def _command(command: str | Sequence[AnyPath]) -> list[str]:
    if not (words := ["/bin/sh", "-c", command] if isinstance(command, str) else _texts(command)):
        raise Problem("the command is empty")
    return words


def _certification(done: certify.Certification | None, reply: Reply) -> Certification:
    row = _picked(Row, structs.asdict(rows.row_info(done.row))) if done and done.row else None
    rule = str(done.refusal.rule) if done and done.refusal else None
    return Certification(**_common(reply), row=row, refused_by=rule)


def _texts(values: object) -> list[str]:
    """One value stands for a list of one, or a string would be taken letter by letter."""
    every = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
    for one in every:
        if not isinstance(one, str | int | float | os.PathLike) or "\0" in str(one):
            raise Problem(f"{one!r} is not a text, a number or a path that a command can be given")
    return [os.fspath(one) if isinstance(one, os.PathLike) else str(one) for one in every]


def _words(params: Params | None) -> list[str]:
    return [f"{name}={text}" for name, value in (params or {}).items() for text in _texts(value)]


def _picked(kind: type[T], data: Mapping[str, Any]) -> T:
    return kind(**{name: data[name] for name in kind.__annotations__})


def _common(reply: Reply, made: list[dict[str, Any]] | None = None) -> dict[str, Any]:
    data = reply.data
    groups = (g | {"values": tuple(g["example"]["values"])} for g in data.get("groups", ()))
    return {
        "ok": reply.code == 0,
        "runs": tuple(_picked(Run, run) for run in made or data.get("runs", ())),
        "differences": tuple(_picked(Difference, group) for group in groups),
        "text": as_text(reply.lines),
        "data": data,
    }
