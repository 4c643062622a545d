"""A command's answer: its exit code, its JSON and its text."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Self

import msgspec
from msgspec import Struct

from ledgerd.report.lines import Line
from ledgerd.store.blob import Blob

_ABSENT = object()


class Json(Struct):
    """A part of an answer to --json. CHANGELOG.md names each documented field that goes."""

    @classmethod
    def of(cls, *sources: object, **given: object) -> Self:
        """A field that is not given is the attribute of that name in the first source that has it.

        Each value is checked against the field's type.
        """
        for name in set(cls.__struct_fields__) - given.keys():
            found = (getattr(source, name, _ABSENT) for source in sources)
            given[name] = next((value for value in found if value is not _ABSENT), _ABSENT)
        return msgspec.convert(SimpleNamespace(**given), cls, from_attributes=True)


class Reply(Struct, frozen=True):
    code: int
    data: Json | list[Json]
    """The fields of several parts go into one object."""
    lines: Iterable[Line]
    raw: Blob | None = None
    """Bytes for standard output."""

    @property
    def parts(self) -> list[Json]:
        return self.data if isinstance(self.data, list) else [self.data]

    def json(self) -> dict[str, Any]:
        plain = msgspec.to_builtins(self.parts, enc_hook=str)
        whole: dict[str, Any] = {}
        for key, value in (pair for part in plain for pair in part.items()):
            first = whole.setdefault(key, value)
            assert first == value, f"two parts of the answer disagree about {key!r}"
        return whole
