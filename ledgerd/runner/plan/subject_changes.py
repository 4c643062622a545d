"""Says how two subjects differ."""

from collections.abc import Iterator, Mapping

from ledgerd.base.text import change
from ledgerd.records.model import MODES, Subject, as_list
from ledgerd.records.text import MAX_VALUE, is_digest

_NAMED_ONLY = (
    *("steps", "route", "outputs", "stdin", "pass_env", "exit", "workdir", "pinned_to"),
    *("sandbox", "reads"),
)


def of_text(before: str, after: str) -> str:
    if is_digest(before) or is_digest(after):
        return f"another text, of which only a hash is recorded past {MAX_VALUE} characters"
    return change(before, after)


def between(old: Subject, new: Subject) -> Iterator[tuple[str, str]]:
    """The name of each input, key or package that differs, and how."""
    for key in _keys(old.packages, new.packages):
        was, now = (one.packages.get(key, "undeclared") for one in (old, new))
        yield key, f"{key} {was} \u2192 {now}"
    if old.run != new.run:
        yield "run", f"run: {of_text(*(' '.join(as_list(one.run)) for one in (old, new)))}"
    for noun, a, b in (("versions", old.versions, new.versions), ("env", old.env, new.env)):
        for key in _keys(a, b):
            how = of_text(a.get(key, ""), b.get(key, ""))
            if key == MODES:
                yield "modes", f"{MODES}: {b.get(key) or 'not ' + a[key]}"
            else:
                yield noun, f"{noun.removesuffix('s')} `{key}`: {how}"
    for key in _keys(old.params, new.params):
        values = (",".join(as_list(one.params.get(key, ""))) for one in (old, new))
        yield key, f"{key}: {of_text(*values)}"
    inputs = ({item.name: item for item in one.inputs} for one in (old, new))
    yield from ((name, f"input {name}") for name in _keys(*inputs))
    yield from ((key, key) for key in _NAMED_ONLY if getattr(old, key) != getattr(new, key))


def _keys(a: Mapping[str, object], b: Mapping[str, object]) -> list[str]:
    return [key for key in {**a, **b} if a.get(key) != b.get(key)]
