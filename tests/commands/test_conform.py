"""`conform`, from the command line, Python and pytest."""

import shutil
from xml.etree import ElementTree

import pytest

PROGRAM = """
import json, os, sys
start = int(open(sys.argv[1]).read())
print(json.dumps({"pid": os.getpid(), "steps": [FORMULA for n in range(10)]}))
"""


def write(box, name, formula, **keys):
    box.write(f"{name}.py", PROGRAM.replace("FORMULA", formula))
    box.declare(f"python {name}.py {{save}}", name, inputs=[f"{name}.py", "{save}"], **keys)


@pytest.fixture
def oracles(box):
    write(box, "original", "start * n", masks={"/pid": "a process ID"})
    for name, start in (("one.sav", "1"), ("<five>.sav", "5")):
        (box.outside / name).write_text(start)
        box.certify("original", f"save={box.outside / name}")
        (box.outside / name).unlink()
    return box


def scores(done):
    return [
        (case["matches"], case["matched"], case["leaves"], case["change"]) for case in done["cases"]
    ]


def test_scores_and_what_changed_since_the_last_time(oracles):
    write(oracles, "port", "min(start * n, 30)")
    done = oracles.json("conform", "original", "port", "--junit", "out.xml", code=1)
    assert scores(done) == [(True, 10, 10, None), (False, 7, 10, None)]
    assert done["cases"][1]["first"] == {
        "output": "stdout",
        "path": "/steps/7",
        "values": ["35", "30"],
    }
    assert (done["matched"], done["leaves"]) == (17, 20)
    suite = ElementTree.parse(oracles.path / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite[1].get("name").startswith("save=<five>.sav")
    assert suite[1][0].get("message") == "stdout/steps/7: 30, and the oracle has 35"
    write(oracles, "port", "5 * n")
    text = oracles.cli("conform", "original", "port", code=1).stdout
    assert "1 better, 1 worse" in text
    assert "10% (worse, from 100%)" in text
    write(oracles, "port", "n * start")
    assert [case["change"] for case in oracles.json("conform", "original", "port")["cases"]] == [
        "better",
        "same",
    ]
    assert oracles.kinds().count("run") == 10
    oracles.assert_sound()


@pytest.mark.parametrize(
    ("command", "matched", "leaves"),
    [
        ("exit 3", 0, 10),
        ("true", 0, 10),
        ("echo '{{\"other\": 1}}'", 0, 11),
        ("echo '{{\"steps\": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}}'", 10, 11),
    ],
)
def test_a_wrong_program_never_gets_full_marks(oracles, command, matched, leaves):
    oracles.declare(
        f"{command.replace('{{', '{').replace('}}', '}')} # {{save}}", "port", inputs=["{save}"]
    )
    first = oracles.json("status")["rows"][0]["id"]
    assert scores(oracles.json("conform", first[:10], "port", code=1)) == [
        (False, matched, leaves, None)
    ]


def test_no_case_and_a_case_that_cannot_be_run(oracles):
    write(oracles, "port", "start * n")
    assert "there is no case" in oracles.cli("conform", "port", "port", code=2).text
    shutil.rmtree(oracles.ledger / "kept")
    assert "say where with --search" in oracles.cli("conform", "original", "port", code=2).stdout
    for start in "15":
        (oracles.outside / f"{start}.sav").write_text(start)
    assert oracles.json("conform", "original", "port", "--search", oracles.outside)["matches"]


def test_a_contested_row_is_no_oracle(box):
    box.declare(box.steer("one"))
    box.certify()
    box.steer("two")
    box.run(code=None)
    assert "is contested" in box.cli("conform", "p", "p", code=2).text


def test_a_set_matches_if_any_member_does(box):
    box.declare(box.steer("heads"))
    box.cli("run", "p", "-n", "2")
    box.steer("tails")
    box.cli("run", "p", "-n", "2", code=None)
    box.cli("outcomes", "p", "--no-run", code=None)
    for answer, code in (("heads", 0), ("tails", 0), ("edge", 1)):
        box.declare(f"printf {answer}", "mine")
        box.cli("conform", "p", "mine", code=code)


def test_an_oracle_within_tolerance(box):
    box.declare("echo 1.0 2.0", masks={"/**": {"rtol": 1e-6, "why": "noise"}})
    box.certify()
    box.declare("echo 1.0000009 2.0", "mine")
    assert box.json("conform", "p", "mine")["cases"][0]["exact"] is False
    box.declare("echo 1.0000011 2.0", "mine")
    box.cli("conform", "p", "mine", code=1)


TESTS = """
import ledgerd, pytest

@pytest.mark.ledgerd_oracle("original")
def test_port(assert_conforms):
    assert_conforms("port")

@pytest.mark.ledgerd_oracle("misspelt")
def test_none(assert_conforms):
    assert_conforms("port")

def test_api():
    done = ledgerd.Ledger().conform("original", "port")
    assert not done
    assert [(c.matched, c.first) for c in done.cases] == [(10, None), (7, "stdout:/steps/7")]
"""


def test_pytest_makes_one_test_for_each_oracle(oracles):
    write(oracles, "port", "min(start * n, 30)")
    oracles.write("test_port.py", TESTS)
    text = oracles.sh("pytest", "-v", "--strict-markers", "--tb=line", code=1).stdout
    for line in (
        "test_port[save=one.sav] PASSED",
        "test_port[save=<five>.sav] FAILED",
        "test_none[misspelt] FAILED",
        "test_api PASSED",
    ):
        assert line in text
