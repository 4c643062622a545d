"""XML in set 2: an ampersand in a CDATA section or a comment is only text."""

import re
from dataclasses import replace

from ledgerd.outputs.decoders.textual import xml
from ledgerd.outputs.decoders.textual.encoding import Reading, Text
from ledgerd.store.blob import Blob

# An entity's value may hold what looks like the start of one, so a declaration is kept whole.
_UNPARSED = re.compile(
    rb"""(<!ENTITY(?:[^>"']|"[^"]*+"|'[^']*+')*+>?)"""
    rb"|<!\[CDATA\[.*?(?:]]>|\Z)|<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)",
    re.DOTALL,
)
_LATIN_1 = re.compile(rb"""<\?xml[^>]*encoding *= *["'](ISO-8859-1|latin-?1)["']""", re.IGNORECASE)


def read(text: Text, choice: str) -> list[Reading]:
    if _LATIN_1.match(text.blob.read(0, 200)) and not text.layout:
        text.check_fits("XML")
        text = replace(text, blob=Blob.of(text.blob.read().decode("latin-1").encode()))
    return xml.read(text, choice, _UNPARSED)
