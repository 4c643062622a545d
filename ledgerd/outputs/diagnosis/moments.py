"""A time of day with the date and the zone beside it, which all move together."""

import re

from ledgerd.outputs.decoders.named_patterns import NAMED

_DAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DATE = (
    rf"(?:{_DAY},? )?(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}"
    rf"|{_MONTH} +\d\d?(?:,? \d{{4}})?|\d\d?[- /]{_MONTH}[- /]\d{{2,4}})"
)
_CLOCK = r"\d\d?:\d\d:\d\d(?:\.\d+)?"
_ZONE = r"(?:(?:UTC|GMT)(?:[+-]\d{4})?|(?:[CEMP][SD]|A[CEW][SD]|[CEW]ES?|[BIJKH]S|NZ[SD])T)\b"
_OFFSET = r"[+-][01]\d:?[034][05]\b"
_AFTER = rf"(?: ?[AP]M\b)?(?: {_ZONE}| {_OFFSET}){{0,2}}"
MOMENT = (
    rf"(?=[\dADFJMNOSTW])(?:{_DATE}(?:,? | at |_){_CLOCK}(?![,.]\d|[-+Z:\d]){_AFTER}(?: 20\d\d\b)?"
    rf"|{_CLOCK}{_AFTER}(?:,? | on ){_DATE}\b|(?:{NAMED['time']}){_AFTER})"
)

_WHOLE, _TIME = re.compile(MOMENT), re.compile(NAMED["time"])
_SHAPES = {
    rf"{_DAY}|{_MONTH}": "[A-Z][a-z]+",
    rf"{_ZONE}|(?<= ){_OFFSET}": r"[A-Z+-][A-Z\d:+-]+",
    "[AP]M": "[AP]M",
    r"(?<=:)\d\d(?:\.\d+)?(?!:)": r"\d\d(?:\.\d+)?",
    r"\d+": r"\d+",
    " +": " +",
}
_PART = re.compile("|".join(f"({part})" for part in _SHAPES) + r"|(\W)")


def is_moment(text: str) -> bool:
    match = _WHOLE.match(text + " ")
    return match is not None and match.end() == len(text)


def shape(moment: str) -> str:
    """A pattern for the same form at any other moment."""
    shapes = [*_SHAPES.values()]

    def general(part: re.Match[str]) -> str:
        number = (part.lastindex or 0) - 1
        return shapes[number] if number < len(shapes) else part[0].replace(".", r"\.")

    # `{time}` knows some forms only as far as the zone, which summer changes.
    known = _TIME.match(moment + " ")
    end = known.end() if known else 0
    return "{time}" * bool(known) + _PART.sub(general, moment[end:])
