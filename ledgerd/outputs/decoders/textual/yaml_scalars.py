"""The five ways in which YAML 1.2 writes a scalar. Each function returns it and where it ends.

They raise ValueError at what is not YAML. `indent` is that of the collection that holds it.
"""

import re

MARKER = re.compile(r"(?<![^\n])(?:---|\.\.\.)(?![^ \t\n])")
"""What starts or ends a document."""


def _plain_line(ends: str) -> re.Pattern[str]:
    goes_on = rf"[^ \t\n:#{ends}]++|:(?=[^ \t\n{ends}])"
    return re.compile(rf"(?:[ \t]*+(?:{goes_on})|(?<=[^ \t\n])#)*+")


_LINE = {False: _plain_line(""), True: _plain_line(r",\[\]{}")}
_NOT_PLAIN = {
    is_flow: re.compile(rf"[,\[\]{{}}#&*!|>'\"%@`]|[-?:](?![^ \t\n{ends}])")
    for is_flow, ends in ((False, ""), (True, r",\[\]{}"))
}
_BREAKS = re.compile(r"(?:[ \t]*+\n)++( *+)[ \t]*+")
_QUOTED = re.compile(r"""'(?:[^']++|'')*+'|"(?:[^"\\]++|\\.)*+\"""", re.DOTALL)
_SPACE = re.compile(r"[ \t\n]+")
_SPACE_OR_ESCAPE = re.compile(r"(?:\\\n|[ \t\n])[ \t\n]*|\\(?:x..|u.{4}|U.{8}|.)")
_ESCAPES = dict(
    zip('0abt\tnvfre "/\\N_LP', '\0\a\b\t\t\n\v\f\r\x1b "/\\\x85\xa0\u2028\u2029', strict=True)
)
_HEX = re.compile("[0-9A-Fa-f]+")
_BLOCK_LINE = re.compile(r"( *+)([^\n]*+)\n?")


def plain(text: str, at: int, indent: int, is_flow: bool) -> tuple[str, int]:
    if _NOT_PLAIN[is_flow].match(text, at):
        raise ValueError
    parts, gap, start = [], "", at
    while (line := _LINE[is_flow].match(text, start)) and line[0]:
        parts += [gap, line[0]]
        breaks = _BREAKS.match(text, at := line.end())
        if not breaks or MARKER.match(text, start := breaks.end()):
            break
        if len(breaks[1]) <= indent and not is_flow:
            break
        gap = _folded(breaks)
    return "".join(parts), at


def quoted(text: str, at: int) -> tuple[str, int]:
    if not (found := _QUOTED.match(text, at)) or MARKER.search(text, at, found.end()):
        raise ValueError
    inner = found[0][1:-1]
    if text[at] == "'":
        return (_SPACE.sub(_folded, inner) if "\n" in inner else inner).replace(
            "''", "'"
        ), found.end()
    return _SPACE_OR_ESCAPE.sub(_unescaped, inner), found.end()


def _folded(space: re.Match[str]) -> str:
    breaks = space[0].count("\n")
    return "\n" * (breaks - 1) or " " if breaks else space[0]


def _unescaped(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] != "\\":
        return _folded(found)
    if text[1] == "\n":
        return "\n" * (text.count("\n") - 1)
    if text[1] in _ESCAPES:
        return _ESCAPES[text[1]]
    # A lone low surrogate is how a byte that is not UTF-8 is held.
    if not _HEX.fullmatch(text[2:]) or (code := int(text[2:], 16)) > 0x10FFFF:
        raise ValueError
    return f"\udbff\udfff{chr(code)}" if 0xDC80 <= code <= 0xDCFF else chr(code)


def block(text: str, at: int, indent: int, header: str) -> tuple[str, int]:
    """`at` is the start of the line after the header, such as `|2-`."""
    given = header.strip("|>+-")
    width = indent + int(given) if given else None
    parts: list[str] = []
    breaks, was_foldable = 0, False
    while at < len(text) and not MARKER.match(text, at):
        line = _BLOCK_LINE.match(text, at)
        assert line
        spaces, rest = line.groups()
        if rest and width is None:
            width = max(len(spaces), indent + 1)
        if rest and width is not None and len(spaces) < width:
            break
        if content := "" if width is None else spaces[width:] + rest:
            is_foldable = header[0] == ">" and content[0] not in " \t"
            parts += [
                "\n" * (breaks - 1) or " " if is_foldable and was_foldable else "\n" * breaks,
                content,
            ]
            breaks, was_foldable = 0, is_foldable
        breaks += line[0].endswith("\n") or not rest
        at = line.end()
    kept = breaks if "+" in header else 0 if "-" in header or not parts else min(breaks, 1)
    return "".join(parts) + "\n" * kept, at
