"""The site of a team's ledger, as an auditor reads it in Chromium."""

import csv
import io
import json
import unicodedata
from types import SimpleNamespace

import pytest
import sources
from box import need
from forge import new_key
from playwright.sync_api import expect
from reading import assert_readable

pytestmark = pytest.mark.xdist_group("site")

JAPANESE = "セーブデータを読み込んで次のターンまで進める手順の再現性を確認する"
LONG = "load-the-save-and-play-until-the-end-of-the-next-turn-with-every-option-on"
PHONE = {"viewport": {"width": 360, "height": 700}}


def _dissent(box, ids):
    def state(digit):
        return json.dumps({"a-long": digit * 500} | {f"k{chr(97 + n)}": digit for n in range(25)})

    box.declare(box.steer(state("1")), "outvoted")
    ids.outvoted = box.certify("outvoted")
    box.steer(state("2"))
    box.cli("run", "outvoted", "-n", "3", "--key", box.bob, code=1)


def _names(box, ids):
    command = "mkdir out; echo 1 > out/frame-7.txt; echo $$ > b.log; seq 9 >> b.log"
    outputs = {"frames": "out", "log": "b.log"}
    box.declare(command, "café", outputs=outputs, masks={"log:/0": "a process ID"})
    ids.cafe = box.certify("café")
    ids.later = box.run("café", "--key", box.carol)
    for name, route in (("first-name", "fresh"), ("second-name", "load")):
        box.declare("echo twice", name, route=route)
        setattr(ids, route, box.certify(name))


def _revoked(box, ids):
    leaked = new_key(box, "leaked")
    box.cli("signer", "add", "leaked", f"{leaked}.pub")
    box.declare("echo start", JAPANESE)
    ids.upstream = made = box.certify(JAPANESE, "--key", leaked)
    for name in (LONG, "last"):
        box.declare(f"cat {{save}}; echo {len(name)}", name, inputs=["{save}"])
        made = box.certify(name, f"save=@{made['row']}:stdout")
    ids.downstream = made
    box.declare("echo cited", "cites")
    box.run("cites", "--key", leaked)
    box.cli("run", "cites", "-n", "2")
    ids.cites = box.certify("cites", "--no-run")
    box.cli("signer", "revoke", "leaked", "--why", "a lost laptop")


def _sources_and_settings(box, ids):
    outputs = {"gold": {"from": "stdout", "pattern": "gold (.*)"}}
    box.declare("sh play.sh {seed}", "play", inputs=["play.sh"], outputs=outputs, sandbox=True)
    ids.commits = []
    for text in ("echo gold $1", "echo gold $1 # tidied", "echo gold 1$1"):
        box.write("play.sh", text)
        ids.commits.append(sources.commit(box))
        ids.play = box.certify("play", "seed=2")
    box.certify("play", "seed=10")
    box.declare("echo '[0.5]'", "floats", masks={"/*": {"rtol": 1e-6, "why": "summing order"}})
    ids.floats = box.certify("floats")
    outputs = {"out": {"path": "out", "decode": ["cut", "-c1-4", "{}"]}}
    box.declare("echo 1234$$ > out", "decoded", outputs=outputs, fail_on="^PANIC")
    ids.decoded = box.certify("decoded")
    box.declare("""echo '{"rate": '{rate}'}'""", "knob", params={"rate": "3"})
    ids.finding = box.json("compare", "knob", "--set", "rate=4", "--gap", "0")["finding"]
    ids.finding_commit = box.tip()


@pytest.fixture(scope="module")
def team(shared):
    need("bwrap")
    shared.init()
    shared.ids = ids = SimpleNamespace()
    for name in ("bob", "carol"):
        setattr(shared, name, key := new_key(shared, name))
        shared.cli("signer", "add", name, f"{key}.pub")
    _dissent(shared, ids)
    _names(shared, ids)
    _revoked(shared, ids)
    _sources_and_settings(shared, ids)
    shared.cli("policy", "set", "min_signers=2")
    shared.declare("echo alone", "alone")
    ids.alone = shared.run("alone")
    shared.cli("report", "site")
    return shared


def row_page(visit, made, **settings):
    return visit(f"subjects/{made['subject']}.html#{made['row']}", **settings)


def listed(page):
    expect(page.locator("#found")).to_contain_text(" of ")
    return page.locator("#rows .id").all_inner_texts()


def cells(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{table} tbody tr").all()]


def test_the_host_that_differs_from_the_row_is_named_however_many_runs_it_has(team, visit):
    made, said = team.ids.outvoted, "only host bob differs; the runs of alice agree"
    page = row_page(visit, made)
    assert said in page.inner_text(".claim")
    assert page.locator(".strip .mark").all_inner_texts() == list("AABBB")
    assert said in team.cli("table").stdout
    for key in (made["subject"], made["row"]):
        assert said in team.cli("show", key, code=None).stdout


def test_a_view_survives_back_a_reload_and_being_shared(team, visit):
    page = visit()
    page.fill("#search", "play gold")
    page.click("button[data-standing=certified]")
    view = listed(page)
    assert len(view) == 4
    page.click("#rows a")
    for move in (page.go_back, page.reload):
        move()
        assert listed(page) == view
    other = visit(page.url.rpartition("/")[2])
    assert (listed(other), other.input_value("#search")) == (view, "play gold")
    assert other.locator("[aria-pressed=true]").get_attribute("data-standing") == "certified"


def test_a_row_is_found_by_whatever_a_reader_has(team, visit):
    page, later = visit(), team.ids.later
    raw = later["outputs"]["log"]["raw"]
    commit = team.git("log", "--format=%H", f"--grep=^Record: {later['id']}")
    member = team.sh("sh", "-c", "echo 1 | sha256sum").stdout[:64]
    names = ("carol", "b.log", "frame-7.txt", unicodedata.normalize("NFD", "CAFÉ"))
    for text in (*names, raw, f"sha256:{raw.upper()}", member, later["id"][:12], commit[:7]):
        page.fill("#search", text)
        assert listed(page) == [team.ids.cafe["row"][:12]], text
    for text in (team.ids.finding, team.ids.finding_commit):
        page.fill("#search", text)
        assert len(listed(page)) == 2
        assert page.locator("#rows a").all_inner_texts() == ["knob rate=4", "knob rate=3"]
    page.fill("#search", team.ids.commits[0])
    assert len(listed(page)) == 1


def test_a_hash_that_is_wrong_further_on_finds_nothing(team, visit):
    page, made = visit(), team.ids.cafe
    for key in (made["row"], made["subject"], team.ids.later["outputs"]["frames"]["digest"]):
        for wrong in (key[:20] + "0" * 44, key[:-1] + "01"[key[-1] == "0"], key + "0"):
            page.fill("#search", wrong)
            assert listed(page) == []


def test_what_is_in_doubt_comes_first(team, visit):
    page, ids = visit(), team.ids
    first = [ids.outvoted["row"], ids.upstream["row"], ids.alone["id"]]
    assert listed(page)[:3] == [key[:12] for key in first]
    assert "needs 1 more signer" in page.inner_text("#rows tr:nth-child(3)")
    page.click("#rows tr:nth-child(3) a")
    assert f"ledgerd cosign {ids.alone['id'][:12]}" in page.inner_text(".claim.waiting")


def test_a_decoder_and_fail_on_are_shown(team, visit):
    places = [
        visit("index.html?q=decoded").inner_text("#rows [data-name=Masks]"),
        row_page(visit, team.ids.decoded).inner_text(".claim"),
        team.cli("table").stdout.replace("\\", ""),
        str([*csv.reader(io.StringIO(team.cli("table", "--format", "csv").stdout))]),
    ]
    for text in places:
        assert "decode out: cut -c1-4 '{}'" in text
        assert "fail_on ^PANIC" in text
    assert "none" not in places[0]


def test_a_revocation_shows_on_every_row_that_it_touches(team, visit):
    ids = team.ids
    assert "the key of leaked is revoked" in row_page(visit, ids.cites).inner_text(
        ".claim.certified"
    )
    said = row_page(visit, ids.downstream).inner_text(".claim.certified")
    assert f"({ids.upstream['row'][:12]}), which rests on the revoked key of leaked" in said
    assert len(listed(visit("index.html?q=revoked"))) == 4
    notes = {row["id"]: row["notes"] for row in team.json("table")["rows"]}
    assert "revoked" in notes[ids.downstream["row"]][-1]


def test_a_diff_labels_its_sides_and_marks_its_cuts(team, visit):
    page = row_page(visit, team.ids.outvoted)
    _, ours, theirs, _ = page.locator(".diff th").all_inner_texts()
    assert (ours[:8], ours[-8:], theirs[-6:]) == ("The row:", "of alice", "of bob")
    _, ours, theirs, _ = cells(page, ".diff")[0]
    assert (ours[-6:], theirs[-6:]) == ("111...", "222...")
    cuts = page.locator(".cut").all_inner_texts()
    assert ("values are cut" in cuts[0], "6 more paths" in cuts[1]) == (True, True)
    team.cli(*page.inner_text(".cut code").split()[1:], code=1)


def test_without_bytes_a_diff_has_the_digests(team, visit):
    team.cli("report", site := team.outside / "bare", "--no-bytes")
    ((output, ours, theirs, why),) = cells(row_page(visit, team.ids.outvoted, site=site), ".diff")
    assert (output, len(ours), ours != theirs, "no bytes" in why) == ("stdout", 13, True, True)


def test_a_finding_says_what_changed_and_in_which_leaves(team, visit):
    page = visit()
    page.click(f"a[href='findings/{team.ids.finding}.html']")
    assert cells(page, "#changed") == [["rate", "3", "4"]]
    assert cells(page, "#leaves") == [["stdout", "/rate", "1", "3", "4"]]
    page.click(".claim a >> nth=1")
    assert page.inner_text("h1") == "knob rate=4 via fresh"


@pytest.mark.parametrize("title", ["first-name via fresh", "second-name via load"])
def test_the_title_names_the_procedure_that_was_opened(team, visit, title):
    page = visit()
    page.click(f"#rows a:text-is('{title.split()[0]}')")
    expect(page.locator("h1")).to_have_text(title)
    assert page.title().startswith(f"{title} ·")


def test_long_and_japanese_names_are_whole_on_a_phone(team, visit):
    page = row_page(visit, team.ids.downstream, **PHONE)
    assert all(name in page.inner_text(".lineage") for name in (JAPANESE, LONG))
    boxes = [box.bounding_box() for box in page.locator(".lineage a").all()]
    assert max(box["x"] + box["width"] for box in boxes) <= 360
    page = visit(**PHONE)
    for name in (JAPANESE, LONG):
        image = page.locator(f".badges img[alt^='{name}:']")
        assert image.bounding_box()["width"] == int(image.get_attribute("width"))
        badge = visit(image.get_attribute("src"))
        assert name in "".join(badge.locator("text").all_text_contents())
        room = badge.locator("text").evaluate_all(
            "all => all.map(text => text.textLength.baseVal.value / text.textContent.length)"
        )
        assert room[0] >= (11 if name == JAPANESE else 6.5)
    assert_readable(page, team.path / "site", 360)


def test_a_stranger_is_told_what_the_words_mean(team, visit):
    page = visit()
    assert page.locator("main > p b").all_inner_texts() == [
        "subject",
        "row",
        "route",
        "masks",
        "standing",
    ]
    page.click("button[data-standing=unsupported]")
    assert "a key is revoked" in page.inner_text("[data-means]:visible")
    page.click("#rows a")
    assert "a key is revoked" in page.inner_text(".claim .quiet")
    page.click("summary")
    terms = page.locator(".terms dt").all_inner_texts()
    assert {"subject", "route", "mask", "certified", "contested", "unresolved"} <= {*terms}


def test_the_list_says_what_ran_and_what_is_not_exact(team, visit):
    ids = team.ids
    page = visit(f"index.html?q={ids.play['row']}")
    listed(page)
    ran = page.inner_text("[data-name='What ran']").split("\n")
    assert ran == [f"commit {ids.commits[-1][:8]}", "not traced", "sandbox"]
    assert listed(visit("index.html?q=within+tolerance")) == [ids.floats["row"][:12]]
    assert "rtol 1e-6, held against run" in row_page(visit, ids.floats).inner_text(".claim")
    assert "within tolerance" in (team.path / "site/badges/floats.svg").read_text()


def test_a_procedure_has_a_table_and_its_outcomes_over_commits(team, visit):
    page = row_page(visit, team.ids.play)
    page.click("a[href='../procedures/play.html']")
    assert page.locator("#sweep th").all_inner_texts()[:3] == ["seed", "play.sh", "gold"]
    sweep = [(line[0], line[2]) for line in cells(page, "#sweep")]
    assert (sorted(sweep[:3]), sweep[3]) == ([("2", "12"), ("2", "2"), ("2", "2")], ("10", "110"))
    commits = [key[:12] for key in team.ids.commits[::-1]]
    history = [(line[0], line[-1]) for line in cells(page, ".history")]
    assert history == [*zip(commits, ["changed: gold", "the same", ""], strict=True)]
