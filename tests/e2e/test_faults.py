"""Seeded histories of runs, damage and shortages.

After each fault, no row stands that should not, and every printed ID lands once.
"""

import random
import re
import shutil
import signal
import time

import damage
from box import CRASH, LEDGERD

STEPS = 4


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--faults")))


class History:
    """`steady` always repeats. `flaky` gets a new row, and then one run that contests it."""

    def __init__(self, lab, seed):
        self.lab, self.host, self.dice = lab, lab.bob, random.Random(seed)
        self.printed, self.round = [], 0
        self.host.declare("echo $$; seq 30000", "steady", masks={"/0": "the process ID"})
        self.host.declare("echo {round}; cat {root}/answer", "flaky")
        self.note(self.host.cli("certify", "steady", "--gap=0", "--json").stdout)

    def note(self, said):
        self.printed += re.findall(r'"(?:id|row)": ?"([0-9a-f]{64})"', said)
        self.printed += re.findall(r"^run ([0-9a-f]{12})", said, re.MULTILINE)

    def contest_a_new_row(self):
        self.round += 1
        for answer, words in (("one", ["certify", "--gap=0"]), ("two", ["run"])):
            self.host.write("answer", answer)
            self.note(
                self.host.cli(*words, *self.flaky, "--json", code=int(answer == "two")).stdout
            )
        self.host.write("answer", "one")

    @property
    def flaky(self):
        return ["flaky", f"round={self.round}"]

    def damaged(self):
        if self.dice.random() < 0.5:
            self.host.sync()
            shutil.rmtree(self.host.ledger / "recent")
        self.dice.choice(damage.EVERY)(self.host)

    def limited(self):
        option, size = self.dice.choice([("-v", 9000), ("-f", 2), ("-n", 1)])
        script = f'ulimit {option} {size * self.dice.randint(8, 40)}; exec "$@" 2> /dev/null'
        self.note(self.host.sh("sh", "-c", script, "-", LEDGERD, "run", "steady", code=None).text)

    def crashed(self):
        step = str(self.dice.randint(1, 12))
        self.note(self.host.sh(*CRASH, step, "run", "steady", "-n", "2", code=None).text)

    def signalled(self):
        client = self.host.start("run", "steady", "-n", "9")
        time.sleep(0.3 + self.dice.random())
        client.send_signal(self.dice.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
        self.note("".join(client.communicate()))

    def pruned(self):
        client = self.host.start("run", "steady", "-n", "5")
        while client.poll() is None:
            self.host.git("gc", "--quiet", "--prune=now", code=None)
        self.note("".join(client.communicate()))

    def check(self):
        host = self.host
        assert host.cli("status", *self.flaky, code=None).returncode != 0
        if host.json("mend")["steps"]:
            host.sync(self.lab.hub)
        host.cli("flush")
        host.cli("rejudge", "steady")
        standings = [
            (row["procedure"], row["standing"]) for row in host.json("status", code=1)["rows"]
        ]
        assert sorted(standings) == [("flaky", "contested")] * self.round + [
            ("steady", "certified")
        ]
        host.assert_sound()
        records = host.records()
        assert [key for key in self.printed if sum(r.startswith(key) for r in records) != 1] == []


def test_a_history_with_faults(lab, seed):
    history = History(lab, seed)
    faults = [history.limited, history.crashed, history.signalled, history.pruned]
    for _ in range(STEPS):
        history.contest_a_new_row()
        history.dice.choice([history.damaged] * 3 + faults)()
        history.check()
    lab.bob.sync()
    lab.assert_level()
