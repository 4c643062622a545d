"""Fills in `{name}`, `{name...}` and `{root}`. A value is never code, nor a placeholder."""

import glob
import os
import re
import shlex
from collections.abc import Mapping

from ledgerd.runner.procedure import Value

NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
# ${name} is the shell's own.
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({NAME})(\.\.\.)?\}}")

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
# Means the same in every kind of quoting, so it can be written in as it is.
_PLAIN = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")
# Where the shell parses text a second time, or where quotes are not quotes.
_SECOND_READING = re.compile(
    rf"<<|`|\(\(|\$\[|\[\[|\$'|\b(?:eval|trap|let|ssh)\s|\b(?:{'|'.join(_SHELLS)}|su)\s[^\n;|&]*-\w*c\b"
)
# What matters outside quotes, in double quotes and in single quotes.
_SHELL_TOKEN = {
    "": re.compile(r"""\\.|(?<![^\s;])#[^\n]*|["'()]""", re.DOTALL),
    '"': re.compile(r'\\.|\$\(|"', re.DOTALL),
    "'": re.compile("'"),
}

Values = Mapping[str, Value]


class Unsafe(ValueError):
    """A value cannot be put in this place without the risk that it runs."""


def whole(text: str) -> re.Match[str] | None:
    return PLACEHOLDER.fullmatch(text)


def fill(text: str, values: Values, as_glob: bool = False) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        joined = " ".join(_items(values[match[1]]))
        return glob.escape(joined) if as_glob else joined

    return PLACEHOLDER.sub(replace, text)


def fill_each(text: str, values: Values, as_glob: bool = False) -> list[str]:
    """One text for each item of the list that it names: `--in={save...}` repeats the option."""
    for match in PLACEHOLDER.finditer(text):
        if match[2] and match[1] in values:
            items = _items(values[match[1]])
            return [fill(text, {**values, match[1]: item}, as_glob) for item in items]
    return [fill(text, values, as_glob)]


def command_line(command: Value, values: Values) -> list[str]:
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    script = _script_position(words)
    return [
        filled
        for at, word in enumerate(words)
        for filled in ([_script(word, values)] if at == script else fill_each(word, values))
    ]


def _items(value: Value) -> list[str]:
    return [value] if isinstance(value, str) else value


def _script_position(words: list[str]) -> int | None:
    """Which word a shell will read as code, as in ["timeout", "9", "bash", "-ec", SCRIPT]."""
    shell = option = False
    for at, word in enumerate(words):
        if option and not word.startswith("-"):
            return at
        option = option or (shell and re.fullmatch(r"-[a-z]*c[a-z]*", word) is not None)
        shell = shell or os.path.basename(word) in _SHELLS
    return None


def _script(text: str, values: Values) -> str:
    """Values go into variables, whose content a shell never parses, whatever the quoting."""
    variables: list[str] = []

    def word(name: str, value: str, before: str) -> str:
        if _PLAIN.fullmatch(value):
            return value
        if risk := _SECOND_READING.search(before):
            raise Unsafe(
                f"the value of {{{name}}} has characters that are special to a shell, and after "
                f"`{risk[0].strip()}` it could run as code. Pass it through env instead: "
                f'env = {{ VALUE = "{{{name}}}" }}'
            )
        variables.append(f"_ledgerd_{len(variables)}={shlex.quote(value)}; ")
        use = f"${{_ledgerd_{len(variables) - 1}}}"
        return {"": f'"{use}"', '"': use, "'": f"'\"{use}\"'"}[_open_quote(before)]

    def replace(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        before = text[: match.start()]
        return " ".join(word(match[1], item, before) for item in _items(values[match[1]]))

    script = PLACEHOLDER.sub(replace, text)
    return "".join(variables) + script


def _open_quote(text: str) -> str:
    """The quote that is open at the end of some shell text. `$(` starts afresh."""
    stack, at = [""], 0
    while token := _SHELL_TOKEN[stack[-1]].search(text, at):
        mark, at = token[0], token.end()
        if mark in ("'", '"'):
            stack[-1] = "" if stack[-1] else mark
        elif mark in ("$(", "("):
            stack.append("")
        elif mark == ")" and len(stack) > 1:
            stack.pop()
    return stack[-1]
