"""`re` tries `^a|b` in full at every place of a line. By itself, each half is far quicker."""

import re
from functools import cache

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\(\?.|.", re.DOTALL)
_LOOKS_BACK = re.compile(r"\^|\\[AbB0-9]|\(\?[^:=!>]")


@cache
def halves(pattern: re.Pattern[str]) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
    """What finds its match at the start, and what finds its others in the text after that.

    None unless some branches start with `^`, and the others never look at what is before them.
    """
    tokens = _TOKEN.findall(pattern.pattern)
    if pattern.flags != re.UNICODE or any(re.fullmatch(r"\(\?[^:=!<>i]|#", t) for t in tokens):
        return None
    branches: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += token.startswith("(") - (token == ")")
        if token == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(token)
    loose = [branch for branch in branches if branch[:1] != ["^"]]
    looks_back = any(_LOOKS_BACK.fullmatch(token) for branch in loose for token in branch)
    if looks_back or len(loose) in (0, len(branches)):
        return None
    return re.compile(rf"\A(?:{pattern.pattern})"), re.compile("|".join(map("".join, loose)))
