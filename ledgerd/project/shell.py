"""Puts values into shell text so that they stay data."""

import os
import re
import shlex

# Programs whose -c option takes a shell script.
SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh", "flock", "su", "runuser")
C_OPTION = r"-[A-Za-z]*c[A-Za-z]*"

# Means the same in every kind of quoting, so it can be written in as it is.
_PLAIN = re.compile(r"[\w@%+=:,./-]+")
# Bash runs what is in an array's subscript wherever it does arithmetic, even from a variable.
_SUBSCRIPT = re.compile(r"\[.*(?:\$[({]|`)", re.DOTALL)


class Unsafe(ValueError):
    """A value cannot be put in this place without the risk that it runs."""


class Script:
    """Values go into variables, whose content a shell does not parse, whatever the quoting."""

    def __init__(self) -> None:
        self.assignments: list[str] = []

    def word(self, value: str, before: str) -> str:
        """What stands for the value after the text `before`."""
        if _PLAIN.fullmatch(value):
            return value
        if _SUBSCRIPT.search(value):
            raise Unsafe("bash could run it as an array subscript")
        from ledgerd.project.shell_quotes import open_quote

        quote = open_quote(before)
        name = f"_ledgerd_{len(self.assignments)}"
        self.assignments.append(f"{name}={shlex.quote(value)}; ")
        return {"": f'"${{{name}}}"', '"': f"${{{name}}}", "'": f"'\"${{{name}}}\"'"}[quote]


def script_position(words: list[str]) -> int | None:
    """Which word a shell will read as code, as in ["timeout", "9", "bash", "-ec", SCRIPT]."""
    shell = option = False
    for at, word in enumerate(words):
        is_argument = re.fullmatch(r"[-+][A-Za-z]*[oO]", words[at - 1])
        if option and not (is_argument or re.fullmatch(r"[-+][\w-]*", word)):
            return at
        option = option or (shell and re.fullmatch(f"{C_OPTION}|--command", word) is not None)
        shell = shell or os.path.basename(word) in SHELLS
    return None
