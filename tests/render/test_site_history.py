"""A site tells a procedure's history as Git has it, and leads a reader to each row."""

import pytest
import sources
from forge import new_key
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("site history")

PHONE = {"viewport": {"width": 360, "height": 700}}
LOSS = {"loss": {"from": "stdout", "pattern": "loss (.*)"}}


@pytest.fixture
def report(box, visit):
    def opened(name, **settings):
        box.cli("report", str(box.outside / "site"))
        return visit(name, site=box.outside / "site", **settings)

    return opened


def results(page):
    """Oldest first."""
    return page.locator(".history td:last-child").all_inner_texts()[::-1]


def commit_each(box, texts):
    made = []
    for number, text in enumerate(texts):
        box.write("main.sh", f"echo loss {text} # {number}")
        made.append(sources.commit(box))
    return made


def test_a_bisected_history_changes_at_the_commit_that_changed_it(box, report):
    box.declare("sh main.sh", inputs=["main.sh"], outputs=LOSS)
    commits = commit_each(box, "11122222")
    box.cli("bisect", "p", commits[0], commits[-1], "--gap", "0")
    page = report("procedures/p.html")
    shown = page.locator(".history td:first-child").all_inner_texts()[::-1]
    assert shown == [one[:12] for one in commits if one[:12] in shown] and len(shown) > 3
    changed = [key for key, text in zip(shown, results(page), strict=True) if "changed" in text]
    assert changed == [commits[3][:12]]
    page.click(".history a[href*=findings]")
    expect(page.locator("h1")).to_contain_text("An effect")


def test_a_commit_is_held_against_its_ancestor_and_not_another_branch(box, report):
    box.declare("sh main.sh", inputs=["main.sh"], outputs=LOSS)
    (base,) = commit_each(box, "1")
    box.certify()
    for text in ("2", "1 "):
        sources.git(box, "checkout", "--detach", base)
        commit_each(box, [text])
        box.certify()
    assert sorted(results(report("procedures/p.html"))) == ["", "changed: loss", "the same"]


def test_under_a_tolerance_a_change_has_its_values(box, report):
    masks = {"loss:/**": {"rtol": 1e-3, "why": "summing order"}}
    box.declare("sh main.sh", inputs=["main.sh"], outputs=LOSS, masks=masks)
    for number, text in enumerate(("0.5", "0.50001", "0.9", "0.9")):
        commit_each(box, [f"{text} # {number}"])
        box.certify()
    first, near, changed, same = results(report("procedures/p.html"))
    assert (first, near, same) == ("", "the same, within tolerance", "the same")
    assert changed.startswith("changed: loss") and changed.endswith("0.50001 → 0.9")


def test_seeds_of_a_later_step_and_turns_of_a_chain_are_no_changes(box, report):
    box.declare("echo {seed}", "train")
    box.declare("cat {model}; echo more", "later", inputs=["{model}"])
    sources.commit(box)
    made = [box.certify("train", f"seed={seed}") for seed in (2, 29)]
    for _ in range(4):
        said = box.cli("certify", "later", f"model=@{made[-2]['row']}:stdout", "--gap", "0").text
        assert "changed" not in said
        made.append(box.certify("later", f"model=@{made[-2]['row']}:stdout"))
    assert not results(report("procedures/later.html"))
    page = report("index.html")

    def found(words):
        page.fill("#search", words)
        expect(page.locator("#found")).to_contain_text(" of ")
        return page.locator("#rows .id").all_inner_texts()

    assert found("train seed=2 via fresh")[0] == found("seed=2")[0] == made[0]["row"][:12]
    assert made[2]["row"][:12] in found("later seed=2")[:2]
    assert not found("traced") and len(found("not traced")) == 6


def test_each_of_many_successors_can_be_reached(box, report):
    box.declare("echo start", "first")
    box.declare("cat {save}; echo {n}", "next", inputs=["{save}"])
    first = box.certify("first")
    for number in range(30):
        box.run("next", f"save=@{first['row']}:stdout", f"n={number}")
    page = report(f"subjects/{first['subject']}.html")
    assert page.locator(".lineage a, .steps a").count() == 31


@pytest.mark.parametrize(("value", "name"), [("Zürich", "Zürich"), ("New York", "'New York'")])
def test_a_row_has_one_name_everywhere_and_on_a_phones_first_screen(box, report, value, name):
    box.declare(["echo", "{city}"])
    assert f"p city={name} via fresh" in box.cli("certify", "p", f"city={value}", "--gap", "0").text
    page = report("index.html", **PHONE)
    expect(page.locator(".check")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name=f"p city={name}").click()
    expect(page.locator(".claim h2")).to_contain_text(f"p city={name} via fresh")
    expect(page.locator(".claim h2")).to_be_in_viewport()


def test_a_long_value_leaves_a_sweeps_results_on_a_phones_screen(box, report):
    box.declare(["sh", "-c", "echo loss 1", "{x}"], outputs=LOSS)
    box.certify("p", f"x={'long-' * 12}")
    expect(report("procedures/p.html", **PHONE).locator("#sweep td").nth(1)).to_be_in_viewport(
        ratio=1
    )


def test_a_revoked_key_upstream_and_a_withdrawn_row_are_told(box, report):
    key = new_key(box, "leaked")
    box.cli("signer", "add", "leaked", f"{key}.pub")
    box.declare("echo start", "first")
    first = box.certify("first", "--key", key)
    box.declare("cat {save}; sh main.sh", inputs=["{save}", "main.sh"])
    rows = []
    for text in "12":
        commit_each(box, [text])
        rows.append(box.certify("p", f"save=@{first['row']}:stdout")["row"])
    box.cli("withdraw", rows[0], "--why", "a mistake")
    box.cli("signer", "revoke", "leaked", "--why", "a lost laptop")
    page = report("procedures/p.html")
    said = "p: 1 certified (revoked key upstream), 1 withdrawn"
    expect(page.locator(".badges img")).to_have_attribute("alt", said)
    expect(page.locator("#sweep")).to_contain_text("revoked key upstream")
    old, new = results(page)
    assert "its row is withdrawn" in old and "revoked key of leaked" in new
    for words in (["status"], ["status", rows[1]], ["show", rows[1]]):
        assert "rests on the revoked key of leaked" in box.cli(*words, code=None).text


def test_dissent_shows_the_rows_value_first_and_a_failure_its_stderr(box, report):
    masks = {"loss:/**": {"rtol": 1e-3, "why": "summing order"}}
    box.declare(f"sh {box.outside}/answer", outputs=LOSS, masks=masks)
    box.steer("echo loss 0.95")
    made, key = box.certify(), new_key(box, "bob")
    box.cli("signer", "add", "bob", f"{key}.pub")
    for text in ("echo loss 0.41", "echo out of memory >&2; exit 3"):
        box.steer(text)
        box.cli("run", "p", "--key", key, code=1)
    box.cli("signer", "revoke", "bob", "--why", "gone")
    text = report(f"subjects/{made['subject']}.html").locator(".claim").inner_text()
    assert "0.95 against 0.41, by up to 0.54" in text and "difference seen is 0" not in text
    assert "out of memory" in text and "signed by bob)" in text
    assert "the key of bob is revoked, and its dissent counts" in text


def test_an_outcome_set_names_its_revoked_signer(box):
    key = new_key(box, "bob")
    box.cli("signer", "add", "bob", f"{key}.pub")
    box.declare(f"echo >> {box.outside}/n; echo $(($(wc -l < {box.outside}/n) % 2))")
    box.cli("outcomes", "p", "-n", "4", "--gap", "0", "--key", key)
    box.cli("signer", "revoke", "bob", "--why", "gone")
    said = box.cli("table").text
    assert "seen 2 and 2 times, counting the runs under the revoked key of bob" in said
