"""The table of a sweep."""

import csv
import io

import pytest

SCORE = {"score": {"from": "stdout", "pattern": r"score (\S+)"}}


def cells(text):
    return [
        [cell.strip() for cell in line[1:-1].split(" | ")]
        for line in text.splitlines()
        if line[:1] == "|"
    ]


@pytest.fixture
def swept(box):
    box.write("go", "echo score $(($1 * $2 - 3))")
    box.declare(
        "sh go {size} {seed}",
        inputs=["go"],
        outputs=SCORE,
        each={"size": [10, 2], "seed": [1, 2, 3]},
    )
    box.certify()
    return box


def test_a_column_for_each_parameter_and_the_spread_over_one(swept):
    header, _, *lines = cells(swept.cli("table", "--columns").stdout)
    assert header == ["procedure", "seed", "size", "score", "standing", "row"]
    assert [line[1:4] for line in lines[:3]] == [
        ["1", "2", "-1"],
        ["1", "10", "7"],
        ["2", "2", "1"],
    ]
    assert [line[1:] for line in cells(swept.cli("table", "--over", "seed").stdout)[2:]] == [
        ["2", "1.0 \u00b1 2.0", "certified", "3"],
        ["10", "17 \u00b1 10", "certified", "3"],
    ]
    first, _ = csv.DictReader(io.StringIO(swept.cli("table", "--over=seed", "--format=csv").stdout))
    assert [float(first[f"score {n}"]) for n in ("mean", "sd", "min", "max")] == [1, 2, -1, 3]
    swept.cli("table", "--over=seed", "-o", "t.tex")
    assert "p & 10 & 17 $\\pm$ 10 & certified & 3 \\\\\n" in (swept.path / "t.tex").read_text()
    assert (
        swept.json("table", "--over=seed", "--over=size")["lines"][0]["outputs"]["score"]["mean"]
        == 9
    )
    assert "did you mean 'seed'" in swept.cli("table", "--over=sed", code=2).text


def test_other_code_is_not_averaged_in_and_what_did_not_repeat_is_counted(swept):
    swept.write("go", "[ $2 = 3 ] && echo score $$ || echo score $2")
    swept.certify("p", "size=2", code=1)
    header, _, *lines = cells(swept.cli("table", "--over=seed").stdout)
    assert (header[1:3], len(lines)) == (["size", "go"], 3)
    assert ["1.50 \u00b1 0.71", "1 not certified", "2 of 3"] in [line[3:] for line in lines]


def test_six_builds_are_one_table_also_where_two_are_the_same_bytes(box):
    box.declare("echo echo score $(({opt} / 2))", "build", each={"opt": [*range(6)]})
    box.declare("sh {emu}", inputs=["{emu}"], params={"emu": "@build:stdout"}, outputs=SCORE)
    box.certify()
    lines = box.json("table", "--procedure=p", "--columns")["lines"]
    assert [(one["dimensions"], one["outputs"]["score"]) for one in lines] == [
        ({"opt": str(n)}, str(n // 2)) for n in range(6)
    ]


def test_files_and_versions_are_dimensions(box):
    for name in ("1.10", "1.9"):
        box.write(f"builds/v{name}/emu", f"echo score {name}")
    box.declare("sh {emu}", inputs=["{emu}"], outputs=SCORE, versions=[box.steer("sh 1")])
    box.certify("p", "--each", "emu=builds/v1.10/emu,builds/v1.9/emu")
    box.steer("sh 2")
    box.certify("p", "--each", "emu=builds/v1.9/emu")
    found = [[*one["dimensions"].values()] for one in box.json("table", "--columns")["lines"]]
    assert found == [
        ["builds/v1.9/emu", "sh 1"],
        ["builds/v1.9/emu", "sh 2"],
        ["builds/v1.10/emu", "sh 1"],
    ]


def test_text_stays_text(box):
    box.declare("echo {v}")
    box.certify("p", r"v==\input{x}%&_#$^~|<b>[*")
    latex = box.cli("table", "--format=latex").stdout
    assert (
        r"=\textbackslash{}input\{x\}\%\&\_\#\$\textasciicircum{}\textasciitilde{}\textbar{}"
        in latex
    )
    assert ",'=" in box.cli("table", "--columns", "--format=csv").stdout
    assert r"\|\<b\>\[\*" in box.cli("table", "--columns").stdout
