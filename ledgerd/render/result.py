"""What every command returns: one value that is its exit code, its text and its JSON."""

import json
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from ledgerd.base.errors import Refusal
from ledgerd.render.lines import Line, as_text, red
from ledgerd.store.blob import Blob

INLINE = "*"
"""As the JSON name of a field, it puts the keys of that field's struct in its place."""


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

    def as_json(self) -> str:
        return json.dumps({"ok": self.ok, **self._keys()}, indent=2)

    def _keys(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, key in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            value = getattr(self, name)
            if key == INLINE:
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


def exit_code(answer: bool | None) -> int:
    """Return 0 for a yes, 1 for a no, and 2 for None, which is "cannot tell"."""
    return {True: 0, False: 1, None: 2}[answer]


class Json(Struct):
    @classmethod
    def of(cls, *sources: object, **given: object) -> Self:
        for name in set(cls.__struct_fields__) - given.keys():
            found = (getattr(source, name, ...) for source in sources)
            given[name] = next((value for value in found if value is not ...), ...)
        return msgspec.convert(SimpleNamespace(**given), cls, from_attributes=True)


class Reply(Result):
    parts: list[Json] = []

    def _keys(self) -> dict[str, Any]:
        return {key: value for part in _plain(self.parts) for key, value in part.items()}


def reply_of(
    code: int, data: Json | list[Json], lines: Iterable[Line], raw: Blob | None = None
) -> Reply:
    return Reply(data if isinstance(data, list) else [data], code=code, lines=[*lines], raw=raw)


class RefusalJson(Json):
    rule: str
    message: str
    advice: str = field(name="next")
    commit: str | None
    runs: list[str]


class ErrorJson(Json):
    message: str


def refusal_json(refusal: Refusal | None) -> RefusalJson | None:
    if refusal is None:
        return None
    return RefusalJson(
        str(refusal.rule), refusal.message, refusal.advice, refusal.commit, refusal.runs
    )


def refusal_lines(refusal: Refusal) -> list[str]:
    """Return a refusal as text, which reads the same from a command and from a hook."""
    commit = [f"  commit: {refusal.commit}"] if refusal.commit else []
    return [f"refused ({refusal.rule}): {refusal.message}", *commit, f"  next: {refusal.advice}"]


def coloured_refusal(refusal: Refusal) -> list[Line]:
    first, *rest = refusal_lines(refusal)
    return [red(first), *rest]
