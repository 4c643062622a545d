"""Answers a query from what it was taught. Ties go to what was taught first.

usage: mind.py SEED QUERY PLANT DEPOSIT...

PLANT adds a fault: "clock" reads the date, "set" walks a set, and "trace" lets tracing leak.
"""

import datetime
import os
import random
import sys
from pathlib import Path

seed, query, plant, *deposits = sys.argv[1:]
is_traced = "TRACE" in os.environ

facts = [line for name in deposits for line in Path(name).read_text().splitlines()]
matches = [fact for fact in facts if query in fact.split()]
if plant == "set":
    matches = list(set(matches))

chance = random.Random(int(seed))
if is_traced:
    print(f"{len(matches)} candidates", file=sys.stderr)
    if plant == "trace":
        chance.random()

print(chance.randrange(10**6), *matches, sep="\n")
if plant == "clock":
    print("as of", datetime.datetime.now(datetime.UTC).year)
