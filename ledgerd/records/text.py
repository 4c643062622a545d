"""Keeps users' text as text in records, commit messages and terminals."""

import hashlib
import re

# Spelled out, since Unicode categories change between Python versions and rules must not.
CONTROL = r"\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
LABEL = rf"\A(?! )[^{CONTROL}]{{1,200}}(?<! )\Z"
SIGNER_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._@+-]{0,62}(?<!\.)\Z"
MAX_VALUE = 8192
UNCHECKED = "may hide real state"
"""In the reason of a drafted mask that nobody has yet thought about."""

# Slow to compile, and ASCII needs neither.
_CONTROL, _SURROGATE = f"[{CONTROL}]", r"[\ud800-\udfff]"
_DIGEST_MARK = "text-sha256:"


def is_label(text: str) -> bool:
    return re.match(LABEL, text) is not None


def is_unicode(text: str) -> bool:
    """False for an argument or file name whose bytes are not UTF-8."""
    return text.isascii() or re.search(_SURROGATE, text) is None


def visible(text: str) -> str:
    """One line, with each control character written as its escape."""
    if text.isascii() and text.isprintable():
        return text
    return re.sub(_CONTROL, lambda m: "\\n" if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text)


def clip(text: str, limit: int) -> str:
    """`visible`, cut to at most `limit` characters."""
    shown = visible(text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def bounded(text: str, limit: int = MAX_VALUE) -> str:
    """The text if a record can hold it, else its digest. Different texts stay different."""
    if len(text) <= limit and is_unicode(text) and not text.startswith(_DIGEST_MARK):
        return text
    return _DIGEST_MARK + hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def is_digest(text: str) -> bool:
    """Whether `bounded` put this in the place of a text."""
    return text.startswith(_DIGEST_MARK)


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
