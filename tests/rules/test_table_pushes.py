"""Each line of the table of toolchains, pushed by stock Git to a ledger of all three formats."""

import hashlib
import re
import subprocess

import pytest
import tomli_w
from box import PROJECT
from forge import Clone
from freeze import thaw
from memory import SUBJECT_ID, Memory, outcome, outputs
from msgspec import structs

from ledgerd.host.home import Home
from ledgerd.records.ids import plain
from ledgerd.repo.writer import Writer
from ledgerd.rules.standing import Assessment

OLD, NEW = ({"deb:cc": f"{n} #{n * 12}"} for n in "12")
B, C = ({"out": outputs(one, one)} for one in "bc")
FAILS, CRASHES = ({"end": "failed", "exit": one} for one in "12")


class Forger:
    """Has a row that cites a run of format 1, a trace of format 2 and a run of format 3."""

    def __init__(self, box):
        thaw(box, "format-1")
        self.box, self.maker = box, Memory()
        self.maker.policy(format=3)
        self.writer, self.clone = Writer(Home(box.ledger), box.key), None
        box.cli("hooks", "install")
        self.clone = Clone(box)
        first = self.add(self.maker.run())
        self.raise_to(2)
        trace = self.add(self.maker.traced(packages={"deb:cc": "1"}))
        self.raise_to(3)
        self.evidence, self.old_traces = [first, trace, self.add(self.run(OLD))], [trace]
        self.row = self.add(self.new_row())

    def raise_to(self, version, **changes):
        def amend(batch):
            policy = structs.replace(batch.state.policy, format=version, **changes)
            batch.amend_policy(policy, "alice", "raise")

        self.clone.push()
        self.writer.append(amend)
        self.clone.git("pull", "--quiet", "--ff-only")

    def run(self, toolchain, **fields):
        return self.maker.run(**{"format": 3, "toolchain": toolchain} | fields)

    def new_row(self, **fields):
        return self.maker.row(self.evidence, **{"old_traces": self.old_traces} | fields)

    def add(self, record, contests=False, elsewhere=(), claim=None):
        """Commits it. `elsewhere` has runs, of which None is the record itself."""
        key = hashlib.sha256(tomli_w.dumps(plain(record)).encode()).hexdigest()
        claim = claim or (key if hasattr(record, "evidence") else getattr(self, "row", None))
        more = "".join(f"Elsewhere: {run or key} {claim}\n" for run in elsewhere)
        self.clone.add(plain(record), [claim] if contests else [], lambda text: text + more)
        return key

    def assert_refused(self, rule, record, **trailers):
        self.add(record, **trailers)
        self.clone.assert_refused(rule)
        self.clone.git("reset", "--quiet", "--hard", "HEAD~1")

    def standing(self, key):
        dossier = self.writer.dossier(SUBJECT_ID)
        return Assessment(dossier, key, dossier.rows[key]).standing


SAYS = {"": {}, "contests": {"contests": True}, "elsewhere": {"elsewhere": [None]}}
LINES = {
    "agrees": ([(NEW, {}, "")], "certified"),
    "differs here": ([(OLD, B, "contests")], "contested"),
    "differs in format 2": ([({}, B | {"format": 2}, "contests")], "contested"),
    "differs where one agrees": ([(NEW, {}, ""), (NEW, FAILS, "contests")], "contested"),
    "is alone": ([(NEW, B, "elsewhere")], "unresolved"),
    "is one process": ([(NEW, B | {"pid": 1}, "elsewhere")] * 2, "unresolved"),
    "differs elsewhere": ([(NEW, B, "elsewhere")] * 2, "certified"),
    "fails elsewhere": ([(NEW, FAILS, "elsewhere")] * 2, "certified"),
    "fails otherwise": ([(NEW, FAILS, "elsewhere"), (NEW, CRASHES, "contests")], "contested"),
    "ends otherwise": ([*[(NEW, B, "elsewhere")] * 2, (NEW, C, "contests")], "contested"),
    "agrees and contests": ([*[(NEW, B, "elsewhere")] * 2, (NEW, {}, "contests")], "contested"),
}


@pytest.fixture
def forger(empty):
    return Forger(empty)


@pytest.mark.parametrize("line", LINES)
def test_the_hook_holds_the_last_run_and_a_new_row_to_the_line(forger, line):
    steps, standing = LINES[line]
    *earlier, (toolchain, fields, says) = steps
    runs = [forger.add(forger.run(one, **more), **SAYS[said]) for one, more, said in earlier]
    last = forger.run(toolchain, **fields)
    forger.assert_refused("message", last, **SAYS["" if says == "contests" else "contests"])
    runs.append(forger.add(last, **SAYS[says]))
    row = forger.new_row(trusts={"network": "so that it is no duplicate"})
    if standing != "certified":
        forger.assert_refused("dissent", row)
    elif says == "elsewhere":
        forger.assert_refused("message", row)
        forger.add(row, elsewhere=sorted(runs))
    forger.clone.push()
    assert forger.standing(forger.row) == standing


def test_an_auditor_finds_both_rows_runs_with_git_alone_until_portable_is_required(forger):
    runs = [forger.add(forger.run(NEW, **B), elsewhere=[None]) for _ in range(2)]
    second = forger.maker.row(runs, outcome=outcome("b"), old_traces=forger.old_traces)
    old = [forger.evidence[0], forger.evidence[2]]
    forger.assert_refused("dissent", structs.replace(second, old_traces=[]), elsewhere=old[1:])
    key = forger.add(second, elsewhere=sorted(old))
    forger.clone.push()

    readme = (PROJECT / "ledger/README.md").read_text()
    (recipe,) = re.findall(r"^# Find runs that differ elsewhere.*?\n\n", readme, re.M | re.S)
    env = {"PATH": "/usr/bin:/bin", "HOME": str(forger.box.outside)}
    said = subprocess.check_output(["sh", "-ec", recipe], cwd=forger.clone.path, env=env, text=True)
    pairs = [(run, forger.row) for run in runs] + [(run, key) for run in old]
    assert sorted(said.splitlines()) == sorted(f"Elsewhere: {a} {b}" for a, b in pairs)

    changed = forger.box.json("policy", "set", "require=portable")["rows"]
    assert {row["id"]: row["standing"] for row in changed} == dict.fromkeys(
        (forger.row, key), "contested"
    )
    forger.clone.git("pull", "--quiet", "--ff-only")
    forger.assert_refused("dissent", forger.new_row(require=["portable"]))
    assert forger.box.json("verify")["commits"] == int(
        forger.box.git("rev-list", "--count", "main")
    )
