"""What `{time}`, `{pid}` and the like stand for in a mask's pattern."""

# Each stops short of what could be the next field: a comma and digits may be a CSV's next cell.
_FRACTION = r"(?:\.\d+|,\d{3}(?=[] :|-])|,\d{9}(?=[-+Z]))?"
_CLOCK = rf"\d\d?:\d\d:\d\d{_FRACTION}"
_DAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TIMES = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d(?::\d\d{_FRACTION})?(?:Z\b|[+-][01]\d:?[034][05]\b)?",
    rf"{_DAY} {_MONTH} +\d\d? {_CLOCK}(?: [AP]M)?(?: UTC| [A-Z]{{2,3}}T)? 20\d\d\b",
    rf"(?:{_DAY} )?{_MONTH} +\d\d? (?:20\d\d )?{_CLOCK}",
    rf"(?:{_DAY}, )?\d\d?[ /]{_MONTH}[ /]\d{{4}}[ :]{_CLOCK}",
    r"D:\d{14}",
    rf"(?<![\d:]){_CLOCK}(?!\d|:\d)",
)
_AFTER_PID = "|".join(rf"(?<=(?<![a-z])pid{gap}.)" for gap in ("[ =:]", ": ", " = "))
NAMED = {
    # Those that can start with a digit do, since `re` then skips quickly to each one.
    "time": rf"(?=[\dADFJMNOSTW])(?:{'|'.join(_TIMES)})",
    "epoch": r"1(?<![\d.]1)[4-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)",
    "duration": r"\d(?<![\w.]\d)\d*(?:\.\d+)? ?(?:[nuµm]?s|secs?|seconds?)\b",
    "pid": rf"\d(?i:{_AFTER_PID}|(?<=\w\[.)(?=\d*\]:))\d*",
    "address": r"\b0x(?:0000)?[0-9a-fA-F]{9,12}\b",
    "folder": r"(?:/[\w.+@~-]{1,255}){0,30}/ledgerd-(?:[a-z0-9_]{8}|fixed)\b",
    "uuid": r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b",
}

# The same times, with the first character taken out in front, where `re` can skip to it.
_IS_DAY, _IS_MONTH = (f"..(?<={names[3:-1]})" for names in (_DAY, _MONTH))
_AFTER_A_DIGIT = (
    _TIMES[0].replace("{4}", "{3}", 1),
    rf"\d?[ /]{_MONTH}[ /]\d{{4}}[ :]{_CLOCK}",
    rf"(?<![\d:].)\d?:\d\d:\d\d{_FRACTION}(?!\d|:\d)",
)
_AFTER_A_LETTER = (
    _TIMES[1].replace(_DAY, _IS_DAY, 1),
    rf"(?:{_IS_DAY} {_MONTH}|{_IS_MONTH}) +\d\d? (?:20\d\d )?{_CLOCK}",
    rf"{_IS_DAY}, \d\d?[ /]{_MONTH}[ /]\d{{4}}[ :]{_CLOCK}",
    r"(?<=D):\d{14}",
)
NAMED_2 = NAMED | {
    "time": r"[\dADFJMNOSTW]"
    rf"(?:(?=\d?[ /:]|\d\d\d[-/])(?<=\d)(?:{'|'.join(_AFTER_A_DIGIT)})"
    rf"|(?=[a-z:])(?:{'|'.join(_AFTER_A_LETTER)}))"
}
