"""What every command returns: one value that is its exit code, its text and its JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct, field

from ledgerd.base.errors import Refusal
from ledgerd.render.lines import Line, as_markdown, as_text, escaped, red
from ledgerd.store.blob import Blob

if TYPE_CHECKING:
    from ledgerd.render.differences import GroupInfo
    from ledgerd.render.runs import RunInfo

INLINE = "*"
"""At the start of a field's JSON name, it puts the keys of its struct in its place."""


class Result(Struct, kw_only=True):
    """A command's answer. The fields that a subclass adds are the keys of its JSON.

    It is true only where the command exits 0, so that `assert result` can fail.
    """

    code: int = 0
    lines: Sequence[Line] = ()
    raw: Blob | None = None
    """Bytes for standard output."""

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        """What the command prints."""
        return as_text(self.lines)

    @property
    def data(self) -> dict[str, Any]:
        """What the command prints with --json."""
        plain: dict[str, Any] = json.loads(self.as_json())
        return plain

    @property
    def runs(self) -> "Sequence[RunInfo]":
        """The runs that it made."""
        return ()

    @property
    def groups(self) -> "Sequence[GroupInfo]":
        return ()

    @property
    def differences(self) -> "tuple[GroupInfo, ...]":
        """The leaves that differ."""
        return tuple(self.groups)

    def as_json(self) -> str:
        return json.dumps({"ok": self.ok, **self._keys()}, indent=2)

    def _keys(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, key in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            value = getattr(self, name)
            if key.startswith(INLINE):
                found |= value._keys() if isinstance(value, Result) else _plain(value) or {}
            elif name not in Result.__struct_fields__:
                found[key] = _plain(value)
        return found

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: exit {self.code}>"


def _plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=str)


_R = TypeVar("_R", bound=Result)


def with_summary(result: _R, file: Path | None, title: str) -> _R:
    """Append the result's text to the file as Markdown, if there is one, and return the result."""
    if file:
        lines = [f"### {escaped(title)}", "", *as_markdown(result.lines), "", ""]
        with file.open("a", encoding="utf-8") as out:
            out.write("\n".join(lines))
    return result


def exit_code(answer: bool | None) -> int:
    """Return 0 for a yes, 1 for a no, and 2 for None, which is "cannot tell"."""
    return {True: 0, False: 1, None: 2}[answer]


class RefusalInfo(Struct):
    rule: str
    message: str
    advice: str = field(name="next")
    commit: str | None
    runs: list[str]


class ErrorInfo(Struct):
    message: str


def refusal_info(refusal: Refusal | None) -> RefusalInfo | None:
    if refusal is None:
        return None
    return RefusalInfo(
        str(refusal.rule), refusal.message, refusal.advice, refusal.commit, refusal.runs
    )


def refusal_lines(refusal: Refusal) -> list[str]:
    """Return a refusal as text, which reads the same from a command and from a hook."""
    commit = [f"  commit: {refusal.commit}"] if refusal.commit else []
    return [f"refused ({refusal.rule}): {refusal.message}", *commit, f"  next: {refusal.advice}"]


def coloured_refusal(refusal: Refusal) -> list[Line]:
    first, *rest = refusal_lines(refusal)
    return [red(first), *rest]
