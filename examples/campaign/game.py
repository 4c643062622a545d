"""A toy strategy game, whose saves forget what its AI was in the middle of.

usage: game.py SAVE TURNS

It writes loaded.json on loading, and autosave-N.json after each turn, the last also as final.json.
"""

import json
import os
import sys
import zlib
from pathlib import Path

state = json.loads(Path(sys.argv[1]).read_text())
plans = {}  # Lives in the process, and is in no save.


def save(name):
    state["checksum"] = zlib.crc32(json.dumps(state["players"]).encode())
    Path(name).write_text(json.dumps(state, indent=1))


for player in state["players"]:
    player["status"] = 0
state["prestige"] += 5.0
save("loaded.json")

for number in range(1, int(sys.argv[2]) + 1):
    state["turn"] += 1
    for player in state["players"]:
        player["colonies"] += plans.pop(player["name"], 0)
        player["gold"] += 10 * player["colonies"]
        player["status"] = 4
        plans[player["name"]] = 1
        if "HOOKS" in os.environ:
            print(f"turn {state['turn']}: {player['name']} plans a colony", file=sys.stderr)
    save(f"autosave-{number}.json")
save("final.json")
