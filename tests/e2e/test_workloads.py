"""Real programs: what varies in each is named, and the narrowest cure or mask mends it."""

import json
import re
import shutil
import sys
import tomllib

import pytest
from box import PROJECT, need

PYTHON = sys.executable
STEERED = {"pass_env": ["ANSWER"]}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@pytest.fixture
def box(box):
    """Traced, as a user's procedures are. So a fault comes from a variable, which no trace sees."""
    box.traces = True
    return box


def causes(answer):
    return {found["path"]: found["cause"] for found in answer["groups"]}


def script(box, text, **keys):
    box.write("make.py", text)
    box.declare([PYTHON, "make.py"], inputs=["make.py"], **keys)


def take_suggestions(box):
    """Returns the masks that were pasted."""
    text = box.cli("suggest-masks", "p").stdout
    box.write("ledgerd.toml", (box.path / "ledgerd.toml").read_text() + text)
    return tomllib.loads(text)["procedures"]["p"]["masks"]


def test_fleets_are_one_state_unless_there_is_a_bug(empty):
    need("cc")
    shutil.copytree(PROJECT / "examples/fleets", empty.path, dirs_exist_ok=True)
    (readme,) = re.findall(r"```sh\n(.*?)```", (empty.path / "README.md").read_text(), re.DOTALL)
    assert "identical modulo 1970↔1986" in empty.sh("sh", "-ec", readme).stdout
    words = ["diff", "save-aa", "save-ab", "--procedure", "fleets", "--relabel"]
    assert empty.json(*words)["relabelling"] == {"1970": "1986", "1986": "1970"}
    assert not empty.json(*words[:-1], code=1)["identical"]

    good = json.loads((empty.path / "save-ab").read_text())
    (order,) = good["orders"]
    swapped = {"orders": [{"fleet": order["escorts"], "escorts": order["fleet"]}]}
    for change in ({"gold": 1986}, swapped):
        empty.write("save-ab", json.dumps(good | change))
        assert empty.json(*words, code=1)["relabelling"] is None
    empty.sh("sh", "-ec", readme.replace("./fleets;", "./fleets bug;"), code=1)
    assert causes(empty.json(*words, code=1)) == {"/fleets/*/ships": "looks like real state"}


def test_a_printed_set(box):
    box.declare([PYTHON, "-c", 'print(*{"alpha", "beta"})'], pass_env=["PYTHONHASHSEED"])
    runs = {}
    for seed in map(str, range(20)):
        run = box.run(env={"PYTHONHASHSEED": seed})
        if len(runs := runs | {run["outcome"]: run["id"]}) == 2:
            break
    (found,) = box.json("diff", *runs.values(), code=1)["groups"]
    assert (found["cause"], "sort" in found["cures"][0]) == ("order only", True)
    assert "hide the words" in box.json("suggest-masks", "p")["masks"][0]["doubt"]


def test_tar_and_zip(box):
    need("zip", "zstd")
    packs = "tar czf a.tgz d; tar --zstd -cf a.tzst d; zip -qr a.zip d"
    box.env["ANSWER"] = "a"
    outputs = ["a.tgz", "a.tzst", "a.zip"]
    box.declare(f"mkdir d; echo $ANSWER > d/f; {packs}", outputs=outputs, **STEERED)
    refused = box.json("certify", "p", code=1)
    assert [(g["path"], g["count"], g["cause"]) for g in refused["groups"]] == [
        ("/*/mtime", 2, "clock")
    ] * 3
    assert "give tar `--mtime=" in refused["groups"][0]["cures"][0]
    assert list(take_suggestions(box)) == ["/*/mtime"]
    assert box.certify()["row"]
    box.env["ANSWER"] = "b"
    box.run()
    assert box.standings() == ["contested"]


def test_source_date_epoch_fixes_a_wheel_and_not_its_sdist(box):
    box.write("pyproject.toml", '[project]\nname = "tiny"\nversion = "1"\n')
    box.write("tiny.py", "X = 1\n")
    box.declare(
        [PYTHON, "-m", "build", "--no-isolation", "--skip-dependency-check", "--wheel", "--sdist"],
        inputs=["pyproject.toml", "tiny.py"],
        outputs={"wheel": "dist/*.whl", "sdist": "dist/*.tar.gz"},
        env={"SOURCE_DATE_EPOCH": "1700000000"},
    )
    found = box.certify(code=1)["groups"]
    assert [(g["output"], g["path"], g["cause"]) for g in found] == [("sdist", "/*/mtime", "clock")]
    assert list(take_suggestions(box)) == ["sdist:/*/mtime"]
    assert box.certify()["row"]


def test_gcc_writes_its_folder_and_a_build_id(empty):
    need("gcc")
    empty.write("a.c", "int main(void) { return 0; }\n")
    check = ["check", "--gap=0", "-o", "a"]
    command = ["--", "gcc", "-g", "-Wl,--build-id", "a.c", "-o", "a"]
    found = empty.json(*check, *command, code=1)["groups"]
    said = [(one["cause"], one["path"]) for one in found]
    assert said == [("folder", "/.debug_line_str/*"), ("folder", "/**")], "the ID follows from it"
    assert "-ffile-prefix-map" in found[0]["cures"][0]
    assert empty.json(*check, "--workdir=fixed", *command)["repeats"]
    assert empty.json(*check, "--", "sh", "-c", "gcc -g -ffile-prefix-map=$PWD=. a.c -o a")[
        "repeats"
    ]


def test_sqlite_is_compared_by_rows(box):
    need("sqlite3")
    sql = "CREATE TABLE t(a); INSERT INTO t VALUES (1), ($$);"
    sql += "PRAGMA secure_delete=0; DELETE FROM t WHERE rowid=2"
    box.declare(f'sqlite3 a.db "{sql}" >&2', outputs=["a.db"])
    assert 'decode = "auto"' in box.certify(code=1)["groups"][0]["note"]
    box.declare(f'sqlite3 a.db "{sql}" >&2', outputs={"a.db": {"path": "a.db", "decode": "auto"}})
    assert box.certify()["row"]


UNCLEAN = """
import os, sqlite3
os.mkdir("o")
db = sqlite3.connect("o/a.db", isolation_level=None)
db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t(a); PRAGMA wal_checkpoint(TRUNCATE)")
db.execute("INSERT INTO t VALUES (?)", [os.environ["ANSWER"]])
os._exit(0)
"""


def test_rows_that_are_only_in_the_wal_count(box):
    shapes = {"file": "o/a.db", "folder": "o", "glob": ["o/*.db"]}
    script(box, UNCLEAN, outputs=shapes, **STEERED)
    runs = []
    for answer in "ab":
        box.env["ANSWER"] = answer
        runs.append(box.run())
    a, b = (run["outputs"] for run in runs)
    assert a["file"]["raw"] == b["file"]["raw"]
    assert all(a[name]["digest"] != b[name]["digest"] for name in shapes)
    found = box.json("diff", *(run["id"] for run in runs), code=1)["groups"]
    assert [g["path"] for g in found] == ["/t/*/a", "/a.db/t/*/a", "/t/*/a"]

    decoded = {name: {"path": path, "decode": "auto"} for name, path in shapes.items()}
    script(box, UNCLEAN, outputs=decoded, **STEERED)
    refused = box.certify(code=1)
    assert refused["runs"][0]["outcome"] == refused["runs"][1]["outcome"]
    assert refused["refusal"]["runs"] == [runs[0]["id"]]
    box.assert_sound()

    for run, name in zip(runs, "ab", strict=True):
        box.cli("get", f"{run['id']}:file", "-o", name)
    before = {path.name: path.read_bytes() for path in box.path.glob("[ab]*")}
    assert box.json("diff", "a", "b", code=1)["groups"][0]["example"]["values"] == ['"a"', '"b"']
    assert {path.name: path.read_bytes() for path in box.path.glob("[ab]*")} == before
    assert before.keys() == {"a", "a-wal", "b", "b-wal"}


TRAIN = """
import json, pickle, sys, warnings
import numpy
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
warnings.simplefilter("ignore")
x, y = load_digits(return_X_y=True)
model = MLPClassifier((16,), max_iter=6 // int(sys.argv[1]), random_state=0, warm_start=True)
for _ in range(int(sys.argv[1])):
    model = pickle.loads(pickle.dumps(model.fit(x, y)))
numpy.save("weights.npy", model.coefs_[0])
print(json.dumps({"loss": model.loss_curve_}))
"""


def test_continuous_and_resumed_training_each_repeat_and_differ(box):
    box.write("train.py", TRAIN)
    outputs = {"losses": {"from": "stdout"}, "weights": {"path": "weights.npy"}}
    keys = {"inputs": ["train.py"], "outputs": outputs, "env": ONE_THREAD}
    box.declare([PYTHON, "train.py", "1"], "straight", route="continuation", **keys)
    box.declare([PYTHON, "train.py", "2"], "resumed", route="load", **keys)
    answer = box.json(
        "diff", *(box.certify(name)["row"] for name in ("straight", "resumed")), code=1
    )
    losses, weights = answer["groups"]
    assert (answer["first"], losses["example"]["path"], losses["count"]) == ("losses", "/loss/3", 3)
    assert (weights["path"], weights["cause"]) == ("/data/*/*", "looks like real state")
    assert weights["size"]["absolute"] > 1e-4


NOTEBOOK = """
import nbclient, nbformat
cells = ["import os; print('pid', os.getpid(), 'in', os.getcwd())", "object()"]
cells += ["print(os.environ['ANSWER'])"]
book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
manager = nbclient.NotebookClient(book).create_kernel_manager()
manager.transport = "ipc"
nbclient.execute(book, km=manager)
manager.shutdown_kernel(now=True)
nbformat.write(book, "book.ipynb")
"""


def test_a_notebook(box):
    box.env["ANSWER"] = "accuracy 0.9"
    script(box, NOTEBOOK, outputs=["book.ipynb"], **STEERED)
    found = box.certify(code=1)["groups"]
    assert {g["cause"] for g in found} == {
        "IDs only",
        "clock",
        "folder",
        "address",
    }
    assert "/cells/*/id" in take_suggestions(box)
    box.env["ANSWER"] = "accuracy 0.8"
    assert causes(box.certify(code=1)) == {"/cells/*/outputs/*/text/*": "looks like real state"}


TESTS = """
import csv, datetime, logging, os, time
def test_it():
    layout = "%(asctime)s pid=%(process)d %(message)s"
    logging.basicConfig(filename="run.log", force=True, format=layout)
    for step in ("start", os.getcwd(), "failures=0"):
        logging.error(step)
    with open("table.csv", "w", newline="") as file:
        csv.writer(file).writerows([["when", "loss"], [datetime.datetime.now(), 0.5]])
    assert os.environ["ANSWER"] == "pass"
"""


def test_junit_csv_and_logs(box):
    box.env["ANSWER"] = "pass"
    box.write("test_it.py", TESTS)
    command = f"{PYTHON} -m pytest -q --junitxml=junit.xml; true"
    keys = STEERED | {
        "inputs": ["test_it.py"],
        "outputs": {"junit": "junit.xml", "table": "table.csv", "log": "run.log"},
    }
    box.declare(command, **keys)
    box.certify(code=1)
    masks = take_suggestions(box)
    assert {"junit:/testsuites/testsuite/@timestamp", "table:/*/when"} <= masks.keys()
    assert masks["log:/*"]["pattern"] == r"^{time}|pid=\d+|{folder}"
    # A test's duration agrees in many pairs.
    masks = {key: masks[key] for key in masks if not key.endswith("@time")}
    box.declare(command, **keys, masks=masks | {"junit:/**/@time": "a duration"})
    assert box.certify()["row"]
    box.env["ANSWER"] = "fail"
    found = causes(box.certify("p", "--again", "-n", "2", code=1))
    assert found["/testsuites/testsuite/@failures"] == "looks like real state"


PLOT = """
import matplotlib.pyplot as plt
plt.plot([1, 3, 2], "o-")
for kind in ("png", "pdf", "svg"):
    plt.savefig("plot." + kind)
"""


def test_matplotlib(box):
    outputs = {kind: f"plot.{kind}" for kind in ("png", "pdf", "svg")}
    ids = ["svg:/**/@id", "svg:/**/@xlink:href", "svg:/**/@clip-path"]
    script(box, PLOT, outputs=outputs, relabel={"ids": ids})
    refused = box.json("certify", "p", code=1)
    found = {(g["output"], g["cause"]) for g in refused["groups"]}
    assert found == {("pdf", "clock"), ("svg", "clock"), ("svg", "IDs only")}
    assert any("svg.hashsalt" in cure for g in refused["groups"] for cure in g["cures"])
    masks = ["--mask", "svg:/**/dc:date", "--mask-pattern", "pdf:/bytes", r"/CreationDate \({time}"]
    _, *words = refused["refusal"]["next"].split("`")[1].split()
    answer = box.json(*words, *masks)
    assert (answer["identical"], len(answer["relabelling"]), answer["notes"]) == (True, 4, [])
