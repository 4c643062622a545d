"""A seeded simulation that, like most programs, also notes when and as whom it ran."""

import json
import os
import random
import sys
import time
from collections import Counter

dice = random.Random(int(sys.argv[1]))
totals = Counter(dice.randint(1, 6) + dice.randint(1, 6) for _ in range(10_000))
result = {"finished": time.ctime(), "pid": os.getpid(), "totals": dict(sorted(totals.items()))}
with open("result.json", "w") as file:
    json.dump(result, file, indent=2)
