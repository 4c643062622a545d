"""`table` and `report`, the second in a real browser."""

import csv
import io
import json
import shutil
import tomllib
from xml.etree import ElementTree

import busy
import pytest
from busy import HOSTILE
from forge import Clone
from markdown_it import MarkdownIt
from reading import assert_readable

pytestmark = pytest.mark.xdist_group("reports")


@pytest.fixture(scope="module")
def full(shared):
    shared.ids = busy.fill(shared)
    shared.cli("report", "site")
    return shared


def test_the_table_has_what_is_certified_and_why_the_rest_is_not(full):
    table, ids = full.json("table"), full.ids
    assert table["tip"] == full.tip()
    good = table["rows"][0]
    assert (good["id"], good["route"], good["processes"]) == (ids["good"], "load", 2)
    assert (good["inputs"][0]["from"], good["facts"]) == ("start.json", {"goal": "iron"})
    assert [(mask["key"], mask["why"]) for mask in good["masks"]] == [("/pid", "a process ID")]
    causes = {one["id"]: one["cause"] for one in table["not_certified"]}
    assert list(causes) == [ids[name] for name in ("contested", "set", "noisy", "broken")]
    for name, cause in {
        "contested": "only host bob differs",
        "set": "2 outcomes, seen 2 and 2 times; heap order",
        "noisy": "runs differ in stdout",
        "broken": "1 run failed: exit 3",
    }.items():
        assert cause in causes[ids[name]]
    assert [one["id"] for one in table["findings"]] == [ids["finding"]]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["--procedure", "good", "--procedure", "noisy"], ["good", "noisy"]),
        (["--route", "load"], ["good"]),
        (["--standing", "did-not-repeat"], ["noisy"]),
        (["--standing", "failed"], ["broken"]),
        (["--host", "bob"], ["contested"]),
        (["--host", "bob", "--route", "load"], []),
        (["--at", "early"], ["good"]),
    ],
)
def test_filters_and_the_past(full, words, names):
    table = full.json("table", *(full.ids["early"][:9] if w == "early" else w for w in words))
    found = [one["id"] for one in table["rows"] + table["not_certified"]]
    assert (found, table["tip"]) == ([full.ids[name] for name in names], full.tip())


def test_another_clone_with_no_bytes_gives_the_same_bytes(full):
    clone = Clone(full, "auditor")
    elsewhere = {"TZ": "Asia/Tokyo", "PYTHONHASHSEED": "3", "COLUMNS": "20"}
    for form in ("markdown", "csv", "json"):
        theirs = full.cli("table", "--format", form, cwd=clone.path, env=elsewhere).stdout
        assert theirs == full.cli("table", "--format", form).stdout
    full.cli("report", full.outside / "theirs", cwd=clone.path, env=elsewhere)
    full.cli("report", full.outside / "ours", "--no-bytes")
    full.sh("diff", "-r", full.outside / "theirs", full.outside / "ours")
    assert "not one commit of main" in full.cli("table", "--at", "0000000", code=2).stderr


def test_text_stays_text_in_markdown_and_in_a_spreadsheet(full):
    text = full.cli("table").stdout
    assert "\x1b" not in text
    page = ElementTree.fromstring(f"<a>{MarkdownIt('js-default', {'html': True}).render(text)}</a>")
    cells = list(page.iter("td"))
    assert not [child for cell in cells for child in cell]
    assert [cell.text for cell in cells].count(HOSTILE) == 2
    full.cli("table", "-o", "table.csv")
    saved = (full.path / "table.csv").read_bytes().decode("utf-8-sig")
    lines = list(csv.DictReader(io.StringIO(saved, newline="")))
    assert not [cell for line in lines for cell in line.values() if cell[:1] in tuple("=+-@")]
    assert [line["route"] for line in lines].count(f"'{HOSTILE}") == 1
    assert len(lines) == 8


def test_nothing_is_written_for_a_ledger_that_does_not_verify(full):
    clone = Clone(full, "forged")
    record = full.record(full.ids["good"]) | {"nonce": "0" * 32}
    bad = clone.add(record, sign="--no-gpg-sign")
    theirs = (full.ledger / "verified").read_text()
    (clone.path / ".git/verified").write_text(theirs.replace(full.tip(), bad))
    for words in (["table", "-o", "out"], ["report", "out"], ["table", "--at", "main~1"]):
        said = full.cli(*words, cwd=clone.path, code=1)
        assert (said.stdout, bad in said.stderr, (clone.path / "out").exists()) == ("", True, False)


def test_a_clone_that_saw_dissent_cut_off_reports_nothing(box):
    box.declare(box.steer("one"))
    box.certify()
    clone, before = Clone(box), box.tip()
    box.cli("table", cwd=clone.path)
    box.steer("two")
    box.run()
    clone.git("fetch")
    box.git("update-ref", "refs/heads/main", before)
    clone.git("fetch")
    for command in ("table", "status", "doctor"):
        assert "main was rewritten" in box.cli(command, cwd=clone.path, code=1).text


def test_another_name_or_other_masks_hide_no_subject_that_did_not_repeat(box):
    box.declare("echo $$", "draft")
    box.declare("echo $$", "final", route="load")
    subject = box.run("draft")["subject"]
    box.run("final")
    box.declare(box.steer('{"a": 1, "t": 0}'))
    box.run()
    box.declare(box.steer('{"a": 2, "t": 0}'), masks={"/t": "a clock"})
    box.run()
    assert box.json("table", "--route", "load")["not_certified"][0]["id"] == subject
    assert "not judged" in box.json("table", "--procedure", "p")["not_certified"][0]["cause"]
    assert "None match the filter" in box.cli("table", "--standing", "certified").stdout
    box.cli("report", "site")
    assert "did not repeat" in (box.path / "site/badges/final.svg").read_text()


def test_runs_from_before_a_mask_are_not_shown_as_dissent(box):
    box.declare(command := """echo '{"pid": '$$', "gold": 5}'""")
    box.certify(code=1)
    box.declare(command, masks={"/pid": "a process ID"})
    subject = box.certify()["subject"]
    box.cli("report", "site")
    page = (box.path / f"site/subjects/{subject}.html").read_text()
    assert ("mark o1" in page, page.count("agrees under these")) == (False, 2)


def test_text_stays_text_in_a_diff_a_finding_and_a_lineage(box):
    text = HOSTILE + "\x1b[2J"
    box.declare(["echo", "{x}"], HOSTILE, route=HOSTILE, params={"x": "0"})
    finding = box.json("compare", HOSTILE, "--set", f"x={text}", "--gap", "0")["finding"]
    source = box.certify(HOSTILE, f"x={text}")["row"]
    box.declare(box.steer(json.dumps({text: 1})), "next", inputs=["{save}"])
    subject = box.certify("next", f"save=@{source}:stdout")["subject"]
    box.steer(json.dumps({text: text}))
    box.run("next", f"save=@{source}:stdout")
    box.cli("report", "site")
    site = box.path / "site"
    for name in (f"findings/{finding}.html", f"subjects/{subject}.html"):
        assert "&lt;img src=x" in (site / name).read_text()
    for file in (*site.rglob("*.html"), *site.rglob("*.svg")):
        page = file.read_text()
        assert ("<img src=x" in page, "\x1b" in page) == (False, False), file


def test_a_report_replaces_only_its_own_files(full):
    site = shutil.copytree(full.path / "site", full.outside / "again")
    for name in ("CNAME", "badges/coverage.svg"):
        (site / name).write_text("mine")
    (site / "table.md").unlink()
    (site / "table.md").symlink_to("CNAME")
    full.cli("report", site, "--at", full.ids["early"])
    assert (len(list(site.glob("subjects/*"))), (site / "CNAME").read_text()) == (1, "mine")
    assert sorted(file.name for file in site.glob("badges/*")) == ["coverage.svg", "good.svg"]
    assert "This is the past" in (site / "index.html").read_text()
    assert "is not a report" in full.cli("report", ".", code=2).stderr
    assert tomllib.loads((full.path / "ledgerd.toml").read_text())["procedures"]


def test_a_badge_for_each_procedure(full):
    labels = {}
    for file in (full.path / "site/badges").iterdir():
        labels[file.name] = ElementTree.parse(file).getroot().get("aria-label")
    assert len(labels) == 7
    assert labels["good.svg"] == "good: 1 certified"
    assert (labels["next.svg"], labels["noisy.svg"]) == (
        "next: 1 contested",
        "noisy: 1 did not repeat",
    )


def test_an_auditor_finds_the_dissent_and_its_diff(full, visit):
    page = visit()
    assert full.tip() in page.inner_text("header")
    assert page.locator("#rows tr").count() == 8
    page.click("button[data-standing=contested]")
    page.fill("#search", "ALICE next")
    assert page.inner_text("#found") == "1 of 8"
    page.click("#rows a")
    assert page.locator(".strip .mark").all_inner_texts() == ["A", "A", "B"]
    colours = page.locator(".strip .mark").evaluate_all(
        "marks => marks.map(mark => getComputedStyle(mark).backgroundColor)"
    )
    assert colours[0] == colours[1] != colours[2]
    assert page.locator(".diff td > code").all_inner_texts()[1:] == ["gold 5", "gold 6"]
    assert "via load" in page.text_content(".lineage")
    page.click(".lineage a.certified")
    assert "a process ID\t1\t\n/pid = " in page.inner_text(".claim")
    page.click("text=Signers")
    assert "bob is retired" in page.inner_text("main")


def test_text_stays_text_in_the_browser(full, visit):
    page = visit()
    page.fill("#search", "onerror")
    for link in ("#rows a", "text=Signers", "text=Rows"):
        assert HOSTILE in page.inner_text("main")
        assert (
            page.evaluate("[window.hacked, document.querySelector('img[onerror]')]") == [None] * 2
        )
        page.click(link)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_page_is_readable_and_fits(full, visit, scheme, width):
    page = visit(color_scheme=scheme, viewport={"width": width, "height": 700})
    assert_readable(page, full.path / "site", width)

    is_white = (
        page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    )
    assert is_white == (scheme == "light")


def test_of_ten_thousand_rows_only_a_page_is_drawn(full, visit):
    site = shutil.copytree(full.path / "site", full.outside / "large")
    prefix, _, rows = (site / "rows.js").read_text().partition(" = ")
    first = json.loads(rows.removesuffix(";\n"))[0]
    many = [first | {"procedure": f"case-{number}."} for number in range(10_000)]
    (site / "rows.js").write_text(f"{prefix} = {json.dumps(many)};")
    page = visit(site=site)
    assert page.locator("#rows tr").count() == 100
    page.click("#more")
    assert page.locator("#rows tr").count() == 200
    page.fill("#search", "case-9999.")
    assert page.locator("#rows a").all_inner_texts() == ["case-9999."]
