"""Finds how a shell will read the end of some text. Most values are plain, and never need it."""

import re

from ledgerd.project.shell import C_OPTION, SHELLS, Unsafe

_HERE_DOCUMENT = re.compile(r"""<<-?\s*\\?(['"]?)(\w+)\1([^\n]*)\n(?:.*?\n)??\t*\2$""", re.M | re.S)
# In the command that holds the placeholder: what would parse it a second time.
_SECOND_READING = re.compile(
    rf"\b(?:eval|trap|ssh|watch)\s|\b(?:{'|'.join(SHELLS)})\s(?:.*\s)?{C_OPTION}\s|\$'", re.DOTALL
)
# What matters outside quotes, in double quotes and in single quotes.
_TOKEN = {
    "": re.compile(r"""\\.|(?<![^\s;])#[^\n]*|<<<?|[<>]&|["'`()\n;|&]""", re.DOTALL),
    '"': re.compile(r'\\.|\$\(|["`]', re.DOTALL),
    "'": re.compile("'"),
}


def open_quote(text: str) -> str:
    """The quote that is open at the end of some shell text. `$(` starts afresh."""
    text = _HERE_DOCUMENT.sub(r"\3", text)
    quotes, at, command, backquotes, here_document = [""], 0, 0, 0, len(text)
    while token := _TOKEN[quotes[-1]].search(text, at):
        mark, at = token[0], token.end()
        backquotes += mark == "`"
        if mark in ("'", '"'):
            quotes[-1] = "" if quotes[-1] else mark
        elif mark in ("$(", "("):
            quotes.append("")
        elif mark == ")" and len(quotes) > 1:
            quotes.pop()
        elif mark in ("\n", ";", "|", "&") and len(quotes) == 1:
            command = at
        elif mark == "<<":
            here_document = min(here_document, at)
    if risk := _SECOND_READING.search(text, command):
        raise Unsafe(f"after `{risk[0].strip()}` it would be read as code")
    if backquotes % 2 or "\n" in text[here_document:]:
        raise Unsafe("it cannot be quoted in backquotes or a here-document")
    return quotes[-1]
