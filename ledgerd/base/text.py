"""Text for people to read. It may change freely: no ID, digest or summary depends on it."""

import codecs
import re
from itertools import takewhile

_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def visible(text: str) -> str:
    """Return the text as one line, with each control character written as its escape."""
    return _CONTROL.sub(lambda m: "\\n" if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text)


def clip(text: str, limit: int) -> str:
    """Return `visible(text)`, cut to at most `limit` characters."""
    shown = visible(text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def short(identifier: str) -> str:
    return identifier[:12]


def count(number: int, noun: str) -> str:
    """Return '1 run' or '2 runs'."""
    plural = {
        "process": "processes",
        "leaf": "leaves",
        "hash": "hashes",
        "stretch": "stretches",
    }.get(noun, noun + "s")
    return f"{number} {noun if number == 1 else plural}"


def listed(items: list[str], limit: int = 6) -> str:
    """Return the first few items, and how many more there are."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def as_saved(data: bytes) -> str:
    """Decode a text file as any editor saves it, to plain line ends. Bad bytes become escapes."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", "backslashreplace")
    return re.sub(r"\r\n?", "\n", text)


def excerpts(a: str, b: str, width: int) -> tuple[str, str]:
    """Return both texts, from shortly before the place where they part."""
    same = sum(takewhile(bool, map(str.__eq__, a, b)))
    skip = max(0, same - width // 3) if max(len(a), len(b)) > width else 0
    lead = "..." if skip else ""
    return lead + clip(a[skip:], width), lead + clip(b[skip:], width)


def by_number(name: str) -> list[tuple[int, str]]:
    """Return a key that sorts save2 before save10."""
    parts = enumerate(re.split("([0-9]+)", name))
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if at % 2 else (0, part) for at, part in parts
    ] + [(-1, name)]
