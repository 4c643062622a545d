"""The Python API and the pytest plugin, as another project uses them."""

import json
import re
import sys

from box import BIN, PROJECT
from sources import change

import ledgerd

PAGE = (PROJECT / "docs/reference/python.md").read_text()


def example(number):
    return re.findall("```python\n(.*?)```", PAGE, re.DOTALL)[number]


def test_the_public_names_are_few_and_documented():
    assert all(getattr(ledgerd, name) and f"`{name}" in PAGE for name in ledgerd.__all__)
    assert not hasattr(ledgerd, "Session")


def test_the_documented_program_runs_and_is_typed(box):
    box.declare("echo {seed}", "train", params={"seed": "0"})
    box.write("use.py", example(0))
    assert re.fullmatch("certified [2-6]\neffect\n", box.sh(sys.executable, "use.py").stdout)
    box.write("misuse.py", "import ledgerd\nnumber: int = ledgerd.Ledger().certify('p').row\n")
    words = [
        BIN / "mypy",
        "--strict",
        "--cache-dir",
        PROJECT / ".mypy_cache",
        "use.py",
        "misuse.py",
    ]
    assert re.findall(r"(\w+).py:\d+: error", box.sh(*words, code=1).stdout) == ["misuse"]


def test_a_no_is_false_and_says_why_from_any_folder(empty):
    empty.declare("cat {files...}; echo $$", inputs=["{files...}"])
    script = f"""
import pathlib, pytest, ledgerd
with pytest.raises(ledgerd.Problem, match="no ledger"):
    ledgerd.Ledger({str(empty.path)!r})
ledger = ledgerd.Ledger.init({str(empty.path)!r}, name="alice")
(file := pathlib.Path("a b")).write_text("x\\n")
done = ledger.certify("p", {{"files": [file, file]}}, gap=0)
assert (bool(done), done.row, done.refused_by, len(done.runs)) == (False, None, "dissent", 2)
assert [(one.output, one.count) for one in done.differences] == [("stdout", 1)]
assert "refused (dissent)" in str(done)
assert not ledger.status("p", {{"files": [file, file]}})
assert ledger.run("p", {{"files": file}}, n=2).runs[1].end == "complete"
for slip in (
    lambda: ledgerd.check("true", n=1),
    lambda: ledgerd.check("true", cwd="nowhere"),
    lambda: ledger.run("p", {{"files": None}}),
    lambda: ledger.status(None, {{"files": file}}),
    lambda: ledger.status(""),
):
    pytest.raises(ledgerd.Problem, slip)
"""
    assert empty.sh(sys.executable, "-c", script, cwd=empty.outside).text == ""


def test_commits_are_certified_gated_and_bisected_from_any_folder(box):
    box.declare("cat data", inputs=["data"])
    commits = [change(box, {"data": text, "note": str(n)}) for n, text in enumerate("aabb")]
    box.declare("echo the checkout does not matter")
    script = f"""
import ledgerd
ledger, commits = ledgerd.Ledger({str(box.path)!r}), {commits!r}
refused = ledger.gate("HEAD", "p")
assert (bool(refused), [reason.kind for reason in refused.why_not]) == (False, ["no-row"])
row = ledger.certify("p", rev="HEAD", gap=0).row
assert [step.row for step in ledger.gate("HEAD").procedures] == [row.id]
assert ledger.status("p", rev="HEAD~1") and not ledger.status("p")
assert ledger.run("p", rev="HEAD").runs[0].outcome == row.outcome
assert ledger.bisect("p", commits[0], "HEAD", gap=0).commit == commits[2]
assert ledger.compare("p", base_rev=commits[0], rev="HEAD", gap=0).verdict == "effect"
"""
    assert box.sh(sys.executable, "-c", script, cwd=box.outside).text == ""


def test_a_sweep_and_each_result_is_its_commands_json(box):
    box.declare("echo {seed}", params={"seed": "0"}, trace=True)
    change(box, {})
    script = """
import json, ledgerd
ledger, each = ledgerd.Ledger(), {"seed": [0, 1]}
assert [reason.kind for reason in ledger.status_all(each=each).why_not] == ["no-row"] * 2
done = ledger.certify_all("p", each=each, gap=0)
assert [(step.params["seed"], step.new_runs) for step in done.procedures] == [("0", 2), ("1", 2)]
asked = ledger.status_all(each=each), ledger.status("p"), ledger.certify("p"), ledger.gate("HEAD")
print(json.dumps([result.data for result in asked]))
"""
    assert json.loads(box.sh(sys.executable, "-c", script).stdout) == [
        box.json("status", "--all", "--each=seed=0,1"),
        box.json("status", "p"),
        box.json("certify", "p"),
        box.json("gate", "HEAD"),
    ]


def test_a_lucky_run_does_not_match_after_an_edit_made_it_vary(box):
    box.write("p.sh", "echo one")
    box.declare("sh p.sh", inputs=["p.sh"])
    box.certify()
    box.write("p.sh", box.steer("two\n"))
    other = box.run()["id"]
    box.steer("one\n")
    script = "import ledgerd; done = ledgerd.Ledger().matches('p'); print(bool(done), done)"
    said = box.sh(sys.executable, "-c", script).stdout
    assert (said.split()[0], other[:12] in said) == ("False", True)


def test_the_plugin_shows_the_leaves(box):
    program = 'import json; json.dump({"gold": 5, "turn": 1}, open("out.json", "w"))'
    box.write("build.py", program)
    box.declare("python3 build.py {seed}", "build", inputs=["build.py"], outputs=["out.json"])
    box.certify("build", "seed=7")
    box.write("test_it.py", example(1).replace("gap=2", "gap=0"))

    def failures():
        said = box.sh(BIN / "pytest", "-q", "-p", "no:cacheprovider", code=None).stdout
        return re.findall(r"^FAILED \S+::(\w+)", said, re.MULTILINE), said

    assert "2 passed" in failures()[1]
    box.write("build.py", program.replace("5", "6"))
    failed, said = failures()
    assert failed == ["test_it_still_matches"]
    assert re.search("/gold .* 5 against 6", said)
    assert "since then, input build.py" in said
    box.write("build.py", "import os; " + program.replace("5", "os.getpid()"))
    failed, said = failures()
    assert (len(failed), "does not repeat" in said) == (2, True)
