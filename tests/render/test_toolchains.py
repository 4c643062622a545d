"""What a reader is told of one subject under several toolchains."""

import csv
import io
import json
from types import SimpleNamespace

import pytest
import sources
from freeze import thaw
from playwright.sync_api import expect
from reading import assert_readable

pytestmark = pytest.mark.xdist_group("toolchains")

UPGRADE = "python:dice 1.0 → 2.0"
MARKUP = "<b>3*0</b>|x"


def install(box, version, code):
    """Put the package `dice` in a folder outside the project, as pip would."""
    site = box.outside / "site-packages"
    box.sh("rm", "-rf", site)
    box.write(site / "dice.py", code)
    digest = box.sh("sha256sum", site / "dice.py").stdout[:64]
    info = site / "dice-0.dist-info"
    box.write(info / "METADATA", f"Metadata-Version: 2.1\nName: dice\nVersion: {version}\n")
    box.write(info / "RECORD", f"dice.py,sha256={digest},{len(code)}\n")
    info.rename(site / f"dice-{version.replace('/', '')}.dist-info")


def declare(box, name="roll", **keys):
    code = "import dice, sys; print(dice.roll(int(sys.argv[1])))"
    env = {"PYTHONPATH": str(box.outside / "site-packages"), "PYTHONDONTWRITEBYTECODE": "1"}
    outputs = {"stdout": {"from": "stdout"}, "eyes": {"from": "stdout", "pattern": "[0-9]+"}}
    command = ["python", "-S", "-c", code, "{seed}"]
    box.declare(command, name, env=env, outputs=outputs, params={"seed": "1"}, trace=True, **keys)


def swap(box, script):
    """Put another program called `tool` on PATH."""
    box.write(box.top / "bin/tool", f"#!/bin/sh\n{script}\n", 0o755)


@pytest.fixture(scope="module")
def lab(shared):
    shared.init()
    shared.ids = ids = SimpleNamespace()
    declare(shared)
    shared.declare("cat {eyes}", "use", inputs=["{eyes}"])
    shared.declare("tool", "steady", trace=True, trusts={"network": MARKUP})
    shared.declare("tool --strict", "breaks", trace=True)
    sources.commit(shared)
    install(shared, "1.0", "def roll(seed): return seed\n")
    ids.old, _ = (shared.certify("roll", f"seed={seed}") for seed in (1, 3))
    install(shared, "2.0", "def roll(seed): return seed * 10\n")
    ids.new, _ = (shared.certify("roll", f"seed={seed}") for seed in (1, 3))
    ids.use = shared.certify("use", f"eyes=@{ids.new['row']}:stdout")
    swap(shared, "echo same")
    ids.steady, ids.breaks = shared.certify("steady"), shared.certify("breaks")
    swap(shared, "echo same; test $# = 0")
    shared.certify("steady")
    shared.certify("breaks", code=1)
    shared.cli("report", "site")
    return shared


def told(changed, row):
    return f"differs elsewhere, with {changed}: that is row {row['row'][:12]}"


def test_a_yes_is_three_lines(box):
    box.declare("echo hello", trace=True)
    commit = sources.commit(box)
    first, row, source = (
        line
        for line in box.cli("certify", "p", "--gap=0").stdout.splitlines()
        if not line.startswith(("run ", "warning: these runs fell"))
    )
    assert (first, source) == ("certified: p via fresh", f"  source: {commit[:12]}")
    assert "2 processes" in row
    shown = box.cli("show", row.split()[1]).stdout
    assert "2 agreeing runs, if independent, miss an even split half the time" in shown
    assert "evidence, traced" in shown


def test_a_row_with_no_trace_says_why(box):
    box.declare("echo hello", trace=False)
    assert "not traced: " in box.cli("certify", "p", "--gap=0").stdout
    (row,) = box.json("status")["rows"]
    assert "trace = false" in row["untraced"]
    assert row["untraced"] in box.cli("show", row["id"]).stdout


def test_each_row_names_the_other_wherever_it_is_shown(lab):
    old, new = lab.ids.old, lab.ids.new
    for row, said in ((old, told(UPGRADE, new)), (new, told("python:dice 2.0 → 1.0", old))):
        commands = [["show", row["row"]], ["show", row["subject"]], ["lineage", row["row"]]]
        for words in (*commands, ["status"], ["table"], ["table", "--format", "csv"]):
            assert said in lab.cli(*words, code=None).stdout, words


def test_json_has_the_toolchain_and_what_changed(lab):
    old, new = (lab.json("show", one["row"])["rows"][0] for one in (lab.ids.old, lab.ids.new))
    (other,) = old["elsewhere"]
    assert (old["standing"], old["dissent"], new["standing"]) == ("certified", [], "certified")
    assert (other["row"], other["outcome"]) == (new["id"], new["outcome"])
    assert sorted(other["runs"]) == sorted(new["evidence"])
    values = [one["toolchain"]["python:dice"] for one in (old, new)]
    assert other["changed"][0] == {"name": "python:dice", "before": values[0], "after": values[1]}
    assert [value.split()[0] for value in values] == ["1.0", "2.0"]
    for key in new["evidence"]:
        assert lab.json("show", key)["toolchain"]["python:dice"] == values[1]
    entries = {one["id"]: one for one in lab.json("table")["rows"]}
    assert entries[old["id"]]["elsewhere"] == old["elsewhere"]


def test_show_has_the_whole_toolchain(lab):
    key = lab.ids.new["row"]
    shown = lab.cli("show", key).stdout
    used = lab.json("show", key)["rows"][0]["toolchain"]
    assert [
        name for name in used if name not in shown and not name.startswith(("trace:", "gpu"))
    ] == []
    assert "python:dice 2.0" in shown
    assert "may be chance" not in shown


def test_a_difference_starts_with_the_toolchains(lab):
    rows = lab.ids.old["row"], lab.ids.new["row"]
    lines = lab.cli("diff", *rows, code=1).stdout.splitlines()
    assert (lines[0], lines[1][:7]) == (f"the toolchains differ: {UPGRADE}", "differ:")
    assert lab.json("diff", *rows, code=1)["toolchain_changes"][0]["name"] == "python:dice"
    run = lab.record(rows[1])["evidence"][-1]
    assert lab.cli("show", run).stdout.splitlines()[1] == lines[0]
    same = lab.json("diff", *lab.record(rows[0])["evidence"])
    assert (same["identical"], same["toolchain_changes"]) == (True, [])


def test_a_row_says_that_it_held_under_another_program_and_what_it_trusts(lab):
    key = lab.ids.steady["row"]
    shown = lab.cli("show", key).stdout
    assert "unchanged across toolchains: program:tool " in shown
    assert f"trusts network: {MARKUP}" in shown
    assert lab.json("show", key)["rows"][0]["trusts"] == {"network": MARKUP}
    assert r"trusts network: \<b\>3\*0\</b\>\|x" in lab.cli("table").stdout


def test_a_failure_elsewhere_is_given_with_its_cause(lab):
    (row,) = lab.json("show", lab.ids.breaks["row"])["rows"]
    (other,) = row["elsewhere"]
    assert (row["standing"], other["row"], len(other["runs"])) == ("certified", None, 2)
    assert f"failed ({other['cause']})" in lab.cli("show", row["id"]).stdout
    assert "the toolchains differ: program:tool" in lab.cli("show", other["runs"][0]).stdout


def test_a_mean_never_mixes_two_toolchains(lab):
    table = lab.cli("table", "--procedure=roll", "--over=seed", "--format=csv").stdout
    lines = csv.DictReader(io.StringIO(table))
    found = {one["python:dice"]: (one["eyes mean"], one["differs elsewhere"]) for one in lines}
    assert found == {"1.0": ("2.0", UPGRADE), "2.0": ("20.0", "python:dice 2.0 → 1.0")}
    assert r"1.0 $\to$ 2.0" in lab.cli("table", "--format=latex").stdout


def test_lineage_shows_the_row_that_made_the_input(lab):
    steps = lab.json("lineage", lab.ids.use["row"])["steps"]
    assert [one["id"] for one in steps] == [lab.ids.new["row"], lab.ids.use["row"]]


def test_the_site_shows_two_rows_and_no_dissent(lab, visit):
    old, new = lab.ids.old, lab.ids.new
    page = visit(f"subjects/{old['subject']}.html")
    assert page.locator(".claim").count() == page.locator(".claim.certified").count() == 2
    assert UPGRADE in page.inner_text(f"[id='{old['row']}'] .toolchains")
    assert page.locator(f"[id='{old['row']}'] a[href='#{new['row']}']").count() == 1
    assert page.locator("td[data-name=Toolchain]").all_inner_texts() == list("1122")
    page.click("#toolchain-2 summary")
    assert "\npython:dice 2.0" in page.inner_text("#toolchain-2")
    page = visit(f"subjects/{lab.ids.breaks['subject']}.html")
    assert (page.locator(".strip .elsewhere").count(), page.locator(".strip .failed").count()) == (
        2,
        0,
    )
    assert MARKUP in visit(f"subjects/{lab.ids.steady['subject']}.html").inner_text(".claim")
    assert_readable(visit(viewport={"width": 360, "height": 700}), lab.path / "site", 360)


def test_the_site_finds_rows_by_a_package(lab, visit):
    page = visit("index.html?q=python:dice")
    expect(page.locator("#found")).to_have_text("4 of 7")
    assert UPGRADE in page.inner_text("#rows")


def test_a_badge_stays_green_and_the_history_names_the_change(lab, visit):
    badge = (lab.path / "site/badges/roll.svg").read_text()
    assert all(text in badge for text in ("4 certified (differs elsewhere)", "#1a7f37", UPGRADE))
    results = visit("procedures/roll.html").locator("td[data-name=Result]").all_inner_texts()
    assert results == [f"with {UPGRADE}, changed: stdout, eyes", ""] * 2


def test_a_lone_run_under_another_toolchain_asks_for_one_more(box):
    box.declare("tool", trace=True)
    swap(box, "echo one")
    row = box.certify()["row"]
    swap(box, "echo two")
    box.cli("run", "p", code=None)
    box.git("update-ref", "refs/heads/main", "main~")
    box.forget_its_tips()
    shown = json.loads(box.cli("show", "--json", row, code=None).stdout)["rows"][0]
    assert (shown["standing"], len(shown["alone"])) == ("unresolved", 1)
    step = "ledgerd run p"
    assert f"`{step}`" in box.cli("show", row, code=None).stdout
    box.cli(*step.split()[1:], code=None)
    assert box.standings() == ["certified"]


def test_under_portable_the_dissent_starts_with_the_toolchains(box):
    box.cli("policy", "set", "require=portable")
    box.declare("tool", trace=True)
    swap(box, "echo one")
    row = box.certify()["row"]
    swap(box, "echo two")
    box.certify(code=1)
    first, second, *_ = box.cli("show", row, code=1).stdout.splitlines()
    assert first.endswith("contested")
    assert second.startswith("  the toolchains differ: program:tool ")


def test_the_site_explains_a_globs_output_once(box):
    box.declare("tool > a.txt", outputs=["*.txt"], trace=True)
    for word in ("one", "two"):
        swap(box, f"echo {word}")
        subject = box.certify()["subject"]
    box.cli("report", "site")
    page = (box.path / f"site/subjects/{subject}.html").read_text()
    assert ("<code>two</code>" in page, "no bytes to compare" in page) == (True, False)


def test_one_result_under_several_toolchains_takes_one_line(box):
    box.declare("tool", trace=True)
    swap(box, "echo one")
    row = box.certify()["row"]
    for script in ("echo two", "echo two # again"):
        swap(box, script)
        box.certify()
    assert box.cli("show", row).stdout.count("differs elsewhere, with") == 1
    ((other,),) = (one["elsewhere"] for one in box.json("show", row)["rows"])
    assert len(other["runs"]) > 2


def test_masked_bytes_are_not_exact_and_not_called_a_tolerance(box):
    box.declare("echo $$ > out; echo steady >> out", outputs=["out"], masks={"/0": "a process ID"})
    row = box.certify()["row"]
    assert box.json("show", row)["rows"][0]["exact"] is False
    assert box.json("table")["rows"][0]["exact"] is False
    assert box.json("table", "--columns")["lines"][0]["exact"] is False
    assert box.json("diff", *box.record(row)["evidence"])["exact"] is False
    box.cli("report", "site")
    for name in ("rows.js", "table.md", "procedures/p.html", "badges/p.svg"):
        assert "within tolerance" not in (box.path / "site" / name).read_text()


def test_a_trace_of_format_2_is_shown_whole_and_is_not_called_complete(empty):
    thaw(empty, "format-2")
    rows = {one["procedure"]: one for one in empty.json("status", code=None)["rows"]}
    shown = " ".join(empty.cli("show", rows["traced"]["id"], code=None).stdout.split())
    wanted = ("undeclared {root}/helper.txt", "wrote {root}/out.ignored", "network 127.0.0.1:9")
    assert [text for text in (*wanted, "trace format 2", "deb:dash") if text not in shown] == []
    # This one was traced only after it was made.
    assert "deb:dash" in rows["packaged"]["toolchain"]
