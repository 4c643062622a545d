"""From a sweep to a summary step, a paper's table and a reviewer's bundle."""

import json
import zipfile

import pytest
from sources import change, commit

from ledgerd.render.installing import Software, is_essential, lacking_lines

FIT = """mkdir -p m; echo '{"acc": 0.'{rate}{seed}', "pid": '$$', "all": [1, 2]}' > m/metrics.json
cat fit.txt > /dev/null; echo {rate}{seed} > model"""
ACC = "acc=m:/metrics.json/acc"


@pytest.fixture
def sweep(box):
    change(box, {"fit.txt": "1\n"})
    each, outputs = {"rate": [1, 5], "seed": [1, 3]}, {"m": "m", "model": "model"}
    masks = {"m:/metrics.json/pid": "a process ID"}
    box.declare(FIT, "fit", inputs=["fit.txt"], each=each, outputs=outputs, masks=masks)
    keys = {"inputs": ["{models...}"], "params": {"models": "@fit:model..."}}
    box.declare("cat {models...}", "sum", **keys)
    return box


def printed(box, *words):
    return box.kept(box.run("sum", *words)).split()


def test_one_step_takes_all_of_a_sweeps_outputs_in_its_order(sweep):
    assert "--all sum" in sweep.cli("run", "sum", code=2).text
    assert len(sweep.json("certify", "--all", "--gap=0")["procedures"]) == 5
    assert (printed(sweep), printed(sweep, "rate=5")) == (["11", "13", "51", "53"], ["51", "53"])
    assert printed(sweep, "seed=3", "models=@fit:model...", "models=fit.txt") == ["13", "53", "1"]
    assert "4 outputs" in sweep.cli("table", "--columns").stdout
    sweep.write("fit.txt", "2\n")
    sweep.cli("status", "sum", code=1)


def test_the_gate_needs_every_case_that_such_a_step_takes(sweep):
    commit(sweep)
    sweep.cli("certify", "--all", "--gap=0", "--rev", "HEAD")
    done = sweep.json("gate", "HEAD", "sum")
    sweep.cli("withdraw", done["procedures"][0]["row"], "--why", "a test")
    sweep.cli("gate", "HEAD", "sum", code=1)


def test_a_sweep_that_takes_its_own_outputs_is_a_cycle(box):
    keys = {"inputs": ["{a...}"], "params": {"a": "@p:stdout..."}, "each": {"n": [1, 2]}}
    box.declare("cat {a...}; echo {n}", **keys)
    assert "cycle" in box.cli("certify", "p", code=2).stderr


@pytest.mark.parametrize("command", [["certify"], ["run"], ["certify", "--all"]])
def test_a_parameter_that_names_an_output_and_is_no_input_is_refused(box, command):
    box.declare("echo 1", "first")
    box.declare("echo {data} {mail}", params={"data": "@first:stdout", "mail": "@home:x"})
    assert 'Add "{data}"' in box.cli(*command, "p", code=2).stderr
    assert box.kinds() == []
    assert box.kept(box.run("p", "data=1")) == "1 @home:x\n"


def test_extends_can_add_an_input(box):
    box.write("a", "a"), box.write("b", "b")
    box.declare("cat a", "base", inputs="a")
    box.declare("cat *", extends="base", inputs=["...", "b"])
    assert box.kept(box.run()) == "ab"


def test_the_table_of_a_paper_has_todays_code_and_no_hash(sweep):
    sweep.cli("certify", "fit", "--gap=0")
    sweep.write("fit.txt", "2\n")
    sweep.cli("certify", "fit", "rate=1", "--gap=0")
    sweep.run("fit", "rate=5", "seed=1")
    assert "fit.txt" in sweep.cli("table", "--column", ACC).stdout
    assert sweep.cli("table", "--current", "--column", ACC, "--format=csv").stdout.split() == [
        "procedure,rate,seed,acc,standing",
        "fit,1,1,0.11,certified",
        "fit,1,3,0.13,certified",
        *["fit,5,1,0.51,not", "repeated"],
    ]
    said = sweep.cli("table", "--current", "--column", ACC, "--over", "seed").stdout
    assert "| fit | 1 | 0.120 ± 0.014 | certified | 2 |" in said
    assert "| fit | 5 | 0.51 | 1 not repeated | 1 |" in said
    assert len(sweep.json("table", "--current")["rows"]) == 2


@pytest.mark.parametrize(
    ("column", "said"),
    [
        ("acc", "a name of its own"),
        ("a=n:/x", "has an output 'n'"),
        ("a=m:/metrics.json/pid", "that no mask hides"),
        ("a=m:/*/all", "not one leaf"),
    ],
)
def test_a_column_that_is_not_one_certified_value_is_refused(sweep, column, said):
    sweep.cli("certify", "fit", "rate=1", "seed=1", "--gap=0")
    assert said in sweep.cli("table", "--column", column, code=2).stderr


def test_a_bundle_holds_a_whole_sweep_with_each_file_once(sweep):
    file = sweep.outside / "paper.zip"
    sweep.cli("certify", "fit", "rate=1", "--gap=0")
    assert "rate=5" in sweep.cli("export", "fit", "--bundle", file, code=1).text
    sweep.cli("certify", "--all", "--gap=0")
    assert len(sweep.json("export", "fit", "rate=5", "--bundle", file)["rows"]) == 2
    done = sweep.json("export", "fit", "sum", "--bundle", file)
    assert (len(done["rows"]), [one["name"] for one in done["holds"]].count("fit.txt")) == (5, 1)
    assert sweep.json("export", *done["rows"], "--bundle", file)["steps"] == done["steps"]
    sweep.cli("export", "fit", code=2)
    reviewed = sweep.another("reviewer").json("reproduce", file, "--yes")
    assert (reviewed["claimed"], len(reviewed["runs"])) == (done["rows"], 5)
    assert "5 claims" in zipfile.ZipFile(file).read("README.md").decode()


def test_a_bundle_of_format_1_is_still_read(box):
    box.declare("echo a")
    new, old = box.outside / "new.zip", box.outside / "old.zip"
    box.cli("export", box.certify()["row"], "--bundle", new)
    with zipfile.ZipFile(new) as source, zipfile.ZipFile(old, "w") as target:
        index = json.loads(source.read("bundle.json")) | {"format": 1}
        del index["rows"]
        target.writestr("bundle.json", json.dumps(index))
        for name in {*source.namelist()} - {"bundle.json", "toolchain.txt"}:
            target.writestr(name, source.read(name))
    assert box.another("reviewer").json("reproduce", old, "--yes")["claimed"] == [index["row"]]


def test_conda_and_debian_get_their_own_commands():
    packages = {"conda": {"numpy": "2.1.0-py312h58c_0"}, "deb": {"gcc": "12", "make": "4"}}
    software = Software("3.12.1", packages, [])
    assert software.lists == {"conda.txt": "numpy=2.1.0=py312h58c_0\n"}
    assert not is_essential("conda:numpy", Software(None, {}, []))  # Its version was unknown.
    both = Software(None, packages | {"python": {"numpy": "2.1.0", "som": "1"}}, [])
    assert (both.pins("conda")[-1], both.pins("python")) == ("pip", ["som==1"])
    assert list(lacking_lines(["deb:gcc", "conda:numpy in ~/env"], software))[-2:] == [
        "  sudo apt-get install gcc",
        "  conda create --yes --prefix ./env numpy=2.1.0=py312h58c_0 && conda activate ./env",
    ]


@pytest.mark.parametrize("text", ["epoch,Acc\n1,0.5\n2, 0.93\n", "epoch;Acc\n1;0,5\n2;0,93\n"])
def test_a_column_of_a_table_as_a_spreadsheet_saves_it(box, text):
    box.write("in", text)
    box.declare("cp in m.csv", inputs=["in"], outputs={"m": "m.csv"})
    box.run()
    assert box.json("table", "--column", "a=m:/1/Acc")["lines"][0]["outputs"] == {"a": "0.93"}
    assert "'/1/Acc'" in box.cli("table", "--column", "a=m:/1/acc", code=2).stderr
