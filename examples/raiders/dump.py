"""Prints a save of game.c as JSON."""

import json
import struct
import sys
from pathlib import Path

FIELDS = ("turn", "status", "prestige", "gold", "colonies", "raiders", "first_fleet", "checksum")

_, *values = struct.unpack("<4s8i", Path(sys.argv[1]).read_bytes())
print(json.dumps(dict(zip(FIELDS, values, strict=True))))
