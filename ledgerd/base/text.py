"""Text for people to read. It may change freely: no ID, digest or summary depends on it."""

import codecs
import re
from itertools import filterfalse, takewhile, zip_longest

# Slow to compile, and ASCII does not need it.
_CONTROL = r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def visible(text: str) -> str:
    """One line, with each control character written as its escape."""
    if text.isascii() and text.isprintable():
        return text
    return re.sub(_CONTROL, lambda m: "\\n" if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text)


def clip(text: str, limit: int) -> str:
    """`visible`, cut to at most `limit` characters."""
    shown = visible(text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def short(identifier: str) -> str:
    return identifier[:12]


def count(number: int, noun: str) -> str:
    """'1 run', '2 runs'."""
    plural = {"process": "processes", "leaf": "leaves", "hash": "hashes"}.get(noun, noun + "s")
    return f"{number} {noun if number == 1 else plural}"


def listed(items: list[str], limit: int = 6) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def as_saved(data: bytes) -> str:
    """A text file as any editor saves it, with plain line ends. Other bytes become escapes."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", "backslashreplace")
    return re.sub(r"\r\n?", "\n", text)


def excerpts(a: str, b: str, width: int) -> tuple[str, str]:
    """Both texts, from shortly before the place where they part."""
    same = sum(takewhile(bool, map(str.__eq__, a, b)))
    skip = max(0, same - width // 3) if max(len(a), len(b)) > width else 0
    lead = "..." if skip else ""
    return lead + clip(a[skip:], width), lead + clip(b[skip:], width)


def change(before: str, after: str) -> str:
    """'torch==2.13 -> torch==2.14', of the lines that are not in both."""
    old, new = before.splitlines(), after.splitlines()
    gone, come = ([*filterfalse(set(b).__contains__, a)] for a, b in ((old, new), (new, old)))
    pairs = zip_longest(gone, come, fillvalue="(nothing)") if gone or come else [(before, after)]
    return listed([" -> ".join(excerpts(a, b, 80)) for a, b in pairs], 4)


def by_number(name: str) -> list[tuple[int, str]]:
    """A key that sorts save2 before save10."""
    parts = enumerate(re.split("([0-9]+)", name))
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if at % 2 else (0, part) for at, part in parts
    ] + [(-1, name)]
