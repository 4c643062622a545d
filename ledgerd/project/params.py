"""Binds K=V words to a procedure's `{name}` and `{name...}`, and fills those and `{root}` in.

A value is never read as code, nor as another placeholder.
"""

import glob
import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.project.procedure import Procedure, Value, path_patterns
from ledgerd.records.model import as_list
from ledgerd.system.programs import SHELL

Values = Mapping[str, Value]

NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
RUN_FOLDER, RUN_HOME = "run-folder", "run-home"
OWN_NAMES = frozenset({"root", RUN_FOLDER, RUN_HOME})
"""The placeholders that are no parameters."""
# ${name} is the shell's own.
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({NAME})(\.\.\.)?\}}")
# A bare word, or an option's value. Other braces are likely awk's or an f-string's.
_LOOKS_MEANT = re.compile(rf"(?<![^\s=]){PLACEHOLDER.pattern}(?!\S)")

# Programs whose -c option takes a shell script.
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh", "flock", "su", "runuser")
_C_OPTION = r"-[A-Za-z]*c[A-Za-z]*"

# Means the same in every kind of quoting, so it can be written in as it is.
_PLAIN = re.compile(r"[\w@%+=:,./-]+")
# Bash runs what is in an array's subscript wherever it does arithmetic, even from a variable.
_SUBSCRIPT = re.compile(r"\[.*(?:\$[({]|`)", re.DOTALL)

_HERE_DOCUMENT = re.compile(r"""<<-?\s*\\?(['"]?)(\w+)\1([^\n]*)\n(?:.*?\n)??\t*\2$""", re.M | re.S)
# In the command that holds the placeholder: what would parse it a second time.
_SECOND_READING = re.compile(
    rf"\b(?:eval|trap|ssh|watch)\s|\b(?:{'|'.join(_SHELLS)})\s(?:.*\s)?{_C_OPTION}\s|\$'", re.DOTALL
)
# What matters outside quotes, in double quotes and in single quotes.
_TOKEN = {
    "": re.compile(r"""\\.|(?<![^\s;])#[^\n]*|<<<?|[<>]&|["'`()\n;|&]""", re.DOTALL),
    '"': re.compile(r'\\.|\$\(|["`]', re.DOTALL),
    "'": re.compile("'"),
}


class UnsafeValue(ValueError):
    """A value cannot be put in this place without the risk that it runs."""


def parse(words: Sequence[str]) -> dict[str, list[str]]:
    """Return the values that NAME=VALUE words give each name. Raise Problem for another word."""
    given = defaultdict(list)
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and re.fullmatch(NAME, name)):
            raise Problem(f"{word!r} is not a parameter. Write NAME=VALUE.")
        given[name].append(value)
    return dict(given)


def as_words(given: Mapping[str, Value]) -> list[str]:
    return [f"{name}={text}" for name, value in given.items() for text in as_list(value)]


def names_in(procedure: Procedure) -> set[str]:
    return {match[1] for match in _placeholders(procedure)} - OWN_NAMES


def list_params(procedure: Procedure) -> set[str]:
    return {match[1] for match in _placeholders(procedure) if match[2]}


def file_params(procedure: Procedure) -> list[str]:
    """Return the parameters that are a whole entry of `inputs`, or are `stdin`."""
    paths = [*(spec.path for spec in procedure.inputs), procedure.stdin]
    return [*dict.fromkeys(filter(None, (file_param(procedure, path) for path in paths)))]


def file_param(procedure: Procedure, path: str) -> str | None:
    """Return the parameter that is the whole of an input's path, if one is."""
    match = None if procedure.origin.is_typed else whole_placeholder(path)
    return match[1] if match and match[1] != "root" else None


def bind(procedure: Procedure, given: dict[str, list[str]]) -> dict[str, Value]:
    """Return the value of each parameter that it uses. Raise Problem if they do not fit."""
    if procedure.origin.is_typed:
        return {}
    used = names_in(procedure)
    lists = list_params(procedure)
    unknown = given.keys() - used
    if unknown:
        name = min(unknown)
        hint = did_you_mean(name, used, "parameters")
        raise procedure.problem(None, f"it has no parameter {name!r}; {hint}")
    swept = (procedure.each.keys() & used) - given.keys() - procedure.params.keys()
    if swept:
        name = min(swept)
        cure = f"add {name}={procedure.each[name][0]}, or another of its values"
        raise procedure.problem("each", f"{name} is swept, and this takes one subject: {cure}")
    for key, name in _required(procedure):
        if name not in given and name not in procedure.params:
            raise procedure.problem(key, f"parameter {name!r} has no value; add {name}=VALUE")
    values: dict[str, Value] = {}
    for name, value in (procedure.params | given).items():
        items = as_list(value)
        if name in lists:
            values[name] = items
        elif name in used and len(items) == 1:
            values[name] = items[0]
        elif name in used:
            cause = (
                f"parameter {name!r} has {len(items)} values. Each is a subject of its own, so "
                f"give one to each command. To pass them all to one run, write {{{name}...}}"
            )
            raise procedure.problem(None, cause)
    return values


def lacking(procedure: Procedure, given: Mapping[str, object]) -> list[str]:
    """Return the parameters that need a value, or look as if they do, and have none."""
    valued = dict.fromkeys([*procedure.params, *given], "")
    needed = {name for _, name in _required(procedure)} - valued.keys()
    return sorted(needed | {*unfilled(procedure, valued)})


def unfilled(procedure: Procedure, values: Mapping[str, Value]) -> list[str]:
    """Return the names in braces that look like parameters, and stay for want of a value."""
    texts = [] if procedure.origin.is_typed else [text for _, text in _texts(procedure)]
    names = {match[1] for text in texts for match in _LOOKS_MEANT.finditer(text)}
    return sorted(names - {*OWN_NAMES, *values})


def whole_placeholder(text: str) -> re.Match[str] | None:
    return PLACEHOLDER.fullmatch(text)


def fill(text: str, values: Values, as_glob: bool = False) -> str:
    """Return the text with these values put in. Any other placeholder stays as it is."""

    def replace(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        joined = " ".join(as_list(values[match[1]]))
        return glob.escape(joined) if as_glob else joined

    return PLACEHOLDER.sub(replace, text)


def fill_each(text: str, values: Values, as_glob: bool = False) -> list[str]:
    """Return one text for each item of the list that it names, as `--in={save...}` needs."""
    for match in PLACEHOLDER.finditer(text):
        if match[2] and match[1] in values:
            items = as_list(values[match[1]])
            return [fill(text, {**values, match[1]: item}, as_glob) for item in items]
    return [fill(text, values, as_glob)]


def command_line(command: Value, values: Values) -> list[str]:
    """Return a command's words, filled in. Raise UnsafeValue if a shell could run a value."""
    words = [SHELL, "-c", command] if isinstance(command, str) else command
    script = _script_position(words)
    return [
        filled
        for at, word in enumerate(words)
        for filled in ([_script(word, values)] if at == script else fill_each(word, values))
    ]


def loose_words(command: Value) -> list[str]:
    """Return whatever in a command could be a path, also inside a shell's text."""
    return [word for text in as_list(command) for word in re.findall(r"""[^\s'";|&()<>=]+""", text)]


def named_at_root(text: str) -> list[str]:
    """Return the plain paths that follow `{root}/`."""
    return re.findall(r"\{root\}/([\w./+-]+)(?![{*?$])", text)


def paths_at_root(procedure: Procedure, values: Values) -> list[str]:
    """Return the paths from the root that its command and its variables name."""
    others = {name: value for name, value in values.items() if name != "root"}
    texts = (fill(text, others) for text in (*as_list(procedure.run), *procedure.env.values()))
    return [posixpath.normpath(name) for text in texts for name in named_at_root(text)]


def _script_position(words: list[str]) -> int | None:
    """Return which word a shell will read as code, as in ["env", "bash", "-ec", SCRIPT]."""
    shell = option = False
    for at, word in enumerate(words):
        is_argument = re.fullmatch(r"[-+][A-Za-z]*[oO]", words[at - 1])
        if option and not (is_argument or re.fullmatch(r"[-+][\w-]*", word)):
            return at
        option = option or (shell and re.fullmatch(f"{_C_OPTION}|--command", word) is not None)
        shell = shell or os.path.basename(word).removesuffix(".exe") in _SHELLS
    return None


def _script(text: str, values: Values) -> str:
    """Fill in a shell's text. Values go into variables, whose content a shell does not parse."""
    assignments: list[str] = []

    def word(value: str, before: str) -> str:
        if _PLAIN.fullmatch(value):
            return value
        if _SUBSCRIPT.search(value):
            raise UnsafeValue("bash could run it as an array subscript")
        quote, name = _open_quote(before), f"_ledgerd_{len(assignments)}"
        assignments.append(f"{name}={shlex.quote(value)}; ")
        return {"": f'"${{{name}}}"', '"': f"${{{name}}}", "'": f"'\"${{{name}}}\"'"}[quote]

    def replace(match: re.Match[str]) -> str:
        name = match[1]
        if name not in values:
            return match[0]
        try:
            return " ".join(word(value, text[: match.start()]) for value in as_list(values[name]))
        except UnsafeValue as error:
            raise UnsafeValue(
                f"the value of {{{name}}} has characters that are special to a shell, and {error}. "
                f'Pass it through env instead: env = {{ VALUE = "{{{name}}}" }}'
            ) from error

    filled = PLACEHOLDER.sub(replace, text)
    return "".join(assignments) + filled


def _placeholders(procedure: Procedure) -> list[re.Match[str]]:
    return [match for _, text in _texts(procedure) for match in PLACEHOLDER.finditer(text)]


def _required(procedure: Procedure) -> Iterator[tuple[str, str]]:
    yield from (("require_params", name) for name in procedure.require_params)
    for key, text in _texts(procedure):
        for match in PLACEHOLDER.finditer(text):
            is_needed = key in ("inputs", "stdin", "outputs", "tools", "steps")
            if match[1] not in OWN_NAMES and (is_needed or match[2]):
                yield key, match[1]


def _texts(procedure: Procedure) -> Iterator[tuple[str, str]]:
    """Yield each text that may hold placeholders, with its key."""
    yield from (("inputs", spec.path) for spec in procedure.inputs)
    yield "stdin", procedure.stdin
    yield from (("steps", step) for step in procedure.steps)
    yield from (("outputs", path) for path in path_patterns(*procedure.outputs.values()))
    yield from (("env", value) for value in procedure.env.values())
    yield from (("tools", tool) for tool in procedure.tools)
    for key, command in [("run", procedure.run), *(("versions", c) for c in procedure.versions)]:
        yield from ((key, word) for word in as_list(command))


def _open_quote(text: str) -> str:
    """Return the quote that is open at the end of some shell text. `$(` starts afresh."""
    text = _HERE_DOCUMENT.sub(r"\3", text)
    quotes, at, command, backquotes, here_document = [""], 0, 0, 0, len(text)
    while True:
        token = _TOKEN[quotes[-1]].search(text, at)
        if not token:
            break
        mark, at = token[0], token.end()
        if mark == "`":
            backquotes += 1
        elif mark in ("'", '"'):
            quotes[-1] = "" if quotes[-1] else mark
        elif mark in ("$(", "("):
            quotes.append("")
        elif mark == ")" and len(quotes) > 1:
            quotes.pop()
        elif mark in ("\n", ";", "|", "&") and len(quotes) == 1:
            command = at
        elif mark == "<<":
            here_document = min(here_document, at)
    risk = _SECOND_READING.search(text, command)
    if risk:
        raise UnsafeValue(f"after `{risk[0].strip()}` it would be read as code")
    if backquotes % 2 or "\n" in text[here_document:]:
        raise UnsafeValue("it cannot be quoted in backquotes or a here-document")
    return quotes[-1]
