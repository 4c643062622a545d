"""Fills in `{name}`, `{name...}` and `{root}`. A value is never code, nor a placeholder."""

import glob
import posixpath
import re
from collections.abc import Mapping

from ledgerd.project.procedure import Procedure, Value
from ledgerd.project.shell import Script, Unsafe, script_position
from ledgerd.records.model import as_list

NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
# ${name} is the shell's own.
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({NAME})(\.\.\.)?\}}")

Values = Mapping[str, Value]


def whole(text: str) -> re.Match[str] | None:
    return PLACEHOLDER.fullmatch(text)


def fill(text: str, values: Values, as_glob: bool = False) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        joined = " ".join(as_list(values[match[1]]))
        return glob.escape(joined) if as_glob else joined

    return PLACEHOLDER.sub(replace, text)


def fill_each(text: str, values: Values, as_glob: bool = False) -> list[str]:
    """One text for each item of the list that it names: `--in={save...}` repeats the option."""
    for match in PLACEHOLDER.finditer(text):
        if match[2] and match[1] in values:
            items = as_list(values[match[1]])
            return [fill(text, {**values, match[1]: item}, as_glob) for item in items]
    return [fill(text, values, as_glob)]


def command_line(command: Value, values: Values) -> list[str]:
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    script = script_position(words)
    return [
        filled
        for at, word in enumerate(words)
        for filled in ([_script(word, values)] if at == script else fill_each(word, values))
    ]


def _script(text: str, values: Values) -> str:
    script = Script()

    def replace(match: re.Match[str]) -> str:
        if (name := match[1]) not in values:
            return match[0]
        try:
            return " ".join(script.word(v, text[: match.start()]) for v in as_list(values[name]))
        except Unsafe as error:
            raise Unsafe(
                f"the value of {{{name}}} has characters that are special to a shell, and {error}. "
                f'Pass it through env instead: env = {{ VALUE = "{{{name}}}" }}'
            ) from error

    filled = PLACEHOLDER.sub(replace, text)
    return "".join(script.assignments) + filled


def loose_words(command: Value) -> list[str]:
    """Whatever in a command could be a path, also inside a shell's text."""
    return [word for text in as_list(command) for word in re.findall(r"""[^\s'";|&()<>=]+""", text)]


def named_at_root(text: str) -> list[str]:
    """The plain paths that follow `{root}/`."""
    return re.findall(r"\{root\}/([\w./+-]+)(?![{*?$])", text)


def paths_at_root(procedure: Procedure, values: Values) -> list[str]:
    """Those that its command and its variables name."""
    others = {name: value for name, value in values.items() if name != "root"}
    texts = (fill(text, others) for text in (*as_list(procedure.run), *procedure.env.values()))
    return [posixpath.normpath(name) for text in texts for name in named_at_root(text)]
