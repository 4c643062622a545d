"""The start of a port of Freeciv. It loads a save, and knows only how time passes to the end.

usage: port.py SAVE OUT
"""

import lzma
import re
import sys
from pathlib import Path

LAST_TURN, YEARS_A_TURN = 41, 50

save = lzma.decompress(Path(sys.argv[1]).read_bytes()).decode()
turns = LAST_TURN - int(re.findall(r"^turn=(\d+)$", save, re.MULTILINE)[0])


def advance(key, by, times=0):
    pattern = re.compile(rf"^{key}=(-?\d+)$", re.MULTILINE)
    return pattern.sub(lambda found: f"{key}={int(found[1]) + by}", save, times)


save = advance("turn", turns, 1)
save = advance("year", turns * YEARS_A_TURN)
save = advance("turns_alive", turns)
save = advance("idle_turns", turns)
Path(sys.argv[2]).write_bytes(lzma.compress(save.encode()))
