"""Rows within tolerance, through the real commands."""

import base64
import json
import random
import shutil

import pytest
from msgspec import structs

from ledgerd.base.errors import Refusal
from ledgerd.host import keys, stamps
from ledgerd.records import codec, ids
from ledgerd.records.model import Cited, Finding
from ledgerd.repo import audit
from ledgerd.repo.git import Git
from ledgerd.repo.writer import Batch
from ledgerd.rules import findings, rows

NEAR = {"/**": {"rtol": 1e-6, "why": "the order of sums"}}


def queue(box, *values):
    """A command whose runs print these in turn. The last stays."""
    (file := box.outside / "queue").write_text("".join(f"loss {v!r} at step 3\n" for v in values))
    return f"head -n 1 {file}; [ $(wc -l < {file}) = 1 ] || sed -i 1d {file}"


def state(box):
    return audit.verified_state(Git.open(box.ledger))


@pytest.fixture
def near(box):
    box.declare(queue(box, 1.0, 1.0000005), masks=NEAR)
    box.done = box.certify()
    return box


def test_a_row_says_that_it_is_not_exact_everywhere(near):
    (row,) = near.json("status")["rows"]
    first = near.done["runs"][0]["id"]
    assert (row["exact"], row["decoders"], row["evidence"][0]) == (False, 3, first)
    bounds = [{"key": "/**", "rtol": 1e-6, "atol": 0}]
    assert row["tolerance"] == {
        "bounds": bounds,
        "reference": first,
        "absolute": 5e-7,
        "relative": 5e-7,
    }
    assert "within tolerance" in near.git("log", "-1", "--format=%s")
    assert near.record(row["id"])["mask_set"]["masks"]["/**"] == {
        "action": "tolerance",
        "rtol": "1e-6",
    }
    for words in (["status"], ["show", row["id"]], ["table"], ["certify", "p"]):
        assert "not exact: within tolerance (rtol 1e-6)" in near.cli(*words).stdout
    assert near.json("table")["rows"][0]["exact"] is False
    payload = base64.b64decode(json.loads(near.cli("export", row["id"]).stdout)["payload"])
    assert json.loads(payload)["predicate"]["exact"] is False
    assert "certified within tolerance" in near.cli("table", "--columns").stdout
    near.assert_sound()


def test_steps_that_are_each_small_contest_the_row_once_they_add_up(near):
    queue(near, 1.0000009, 1.0000014)
    near.run()
    assert near.standings() == ["certified"]
    near.run(code=None)
    assert near.standings() == ["contested"]
    near.assert_sound()


@pytest.mark.parametrize("seed", range(4))
def test_no_change_of_reference_or_tolerance_escapes_dissent(box, seed):
    rng = random.Random(seed)
    command = queue(box, 1.0, far := 1 + rng.uniform(3e-6, 9e-6))
    box.declare(command, masks=NEAR)
    assert box.certify(code=1)["refusal"]["rule"] == "dissent"
    for attempt in range(3):
        queue(box, rng.choice([1.0, far, (1 + far) / 2]))
        masks = {"/**": {"rtol": rng.uniform(1e-7, 1.4e-6), "why": "noise"}}
        box.declare(command, masks=masks, route=rng.choice(["fresh", f"other{attempt}"]))
        assert box.certify(code=1)["refusal"]["rule"] == "dissent"
    box.declare(command, masks={"/**": {"rtol": 1e-5, "why": "noise"}})
    assert box.certify()["row"]
    box.assert_sound()


def test_a_reference_that_is_set_aside_is_replaced(box):
    box.declare(queue(box, 2.0, 1.0, 1.0000001, 1.0000002), masks=NEAR)
    odd = box.certify(code=1)["runs"][0]["id"]
    box.cli("set-aside", odd, "--why", "a bad disk")
    assert box.record(box.certify()["row"])["evidence"][0] != odd
    box.assert_sound()


def test_the_rules_want_the_reference_first(near):
    dossier = state(near).dossier(near.done["subject"])
    row = dossier.rows[near.done["row"]]
    with pytest.raises(Refusal, match="not the control that is the masks' reference"):
        rows.check_row(dossier, "0" * 64, structs.replace(row, evidence=row.evidence[::-1]))
    bare = ids.without_reference(row.mask_set)
    with pytest.raises(codec.Malformed, match="needs a reference"):
        codec.check_consistency(structs.replace(row, mask_set=bare, masks=ids.masks_id(bare)))


def test_a_tolerance_that_could_zero_the_values_hides_them(box):
    box.declare("echo 0.001 0.002 0.003", masks={"/**": {"atol": 1, "why": "noise"}})
    assert box.certify(code=1)["refusal"]["rule"] == "masks"


def test_a_host_without_the_reference_does_not_run(near):
    shutil.rmtree(near.ledger / "kept")
    tip = near.tip()
    assert "is not kept on this host" in near.cli("run", "p", code=2).text
    assert near.tip() == tip


def test_gc_keeps_a_reference_that_has_no_row_yet(box):
    box.declare(queue(box, 1.0, 1.0000001), masks=NEAR)
    box.run()
    box.cli("gc", "--max-size", "1", code=1)
    assert box.certify()["row"]


def test_a_bundle_carries_the_reference(near):
    near.cli("export", near.done["row"], "--bundle", file := near.outside / "p.zip")
    queue(near, 0.9999996)
    reviewer = near.another("reviewer")
    reviewer.cli("reproduce", file, "--yes")
    queue(near, 0.99999)
    reviewer.cli("reproduce", file, "--yes", code=1)


def test_a_traced_run_is_the_reference_and_one_of_two_processes(box):
    box.declare(
        "printf 'loss 1.%012d\\n' $$", masks={"/**": {"rtol": 1e-3, "why": "x"}}, trace=True
    )
    done = box.certify()
    row, traced = box.record(done["row"]), done["trace"]["run"]
    assert (len(done["runs"]), row["trace"], row["evidence"][0]) == (2, traced, traced)
    assert not done["exact"]
    box.cli("reproduce", done["row"], "--yes")
    box.assert_sound()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"masks": {"/**": {"rtol": -1, "why": "x"}}}, "must be a number such as 1e-6"),
        ({"masks": {"/**": {"rtol": float("nan"), "why": "x"}}}, "must be a number such as 1e-6"),
        ({"masks": {"/**": {"rtol": "1e-6", "why": "x"}}}, "must be a whole number or a number"),
        ({"masks": {"/**": {"rtol": 0, "why": "x"}}}, "above 0"),
        ({"masks": {"/**": {"rtol": 1e-6, "pattern": "a", "why": "x"}}}, "does not go with"),
        ({"decoders": 4}, "1 to 3"),
        ({"masks": NEAR, "outputs": {"o": {"from": "stdout", "keep": False}}}, "keep = false"),
    ],
)
def test_a_bad_declaration(box, keys, said):
    box.declare("echo 1.5", **keys)
    assert said in box.cli("run", "p", code=2).text


def test_what_refuses_a_tolerance(box):
    box.declare(queue(box, 1.0, 1.0000005), masks=NEAR)
    assert "counted exactly" in box.cli("outcomes", "p", code=2).text
    assert "run" not in box.kinds()
    box.cli("policy", "set", "require=exact")
    assert box.certify(code=1)["refusal"]["rule"] == "required"
    assert box.certify(code=1)["runs"] == []


def compared(box, *values, code=0):
    box.declare(queue(box, *values) + " # {x}", params={"x": "a"})
    return box.json("compare", "p", "--set", "x=b", "--gap", "0", "--rtol", "1e-6", code=code)


def test_compare_holds_the_other_side_against_the_baselines_reference(box):
    done = compared(box, 1.0, 1.0000009, 0.9999991, 0.9999995)
    assert (done["verdict"], done["first"], done["exact"]) == ("no-effect", None, False)
    box.assert_sound()
    record = box.record(done["finding"])
    assert len(record["rejudgements"]) == 2
    dossier = state(box).dossier(record["subject"])
    for cited in ([], record["rejudgements"][:1]):
        forged = structs.replace(dossier.get(Finding, done["finding"]), rejudgements=cited)
        with pytest.raises(Refusal, match="must cite each run"):
            findings.check_finding(dossier, "", forged)


def test_compare_finds_an_effect(box):
    assert compared(box, 1.0, 1.0000009, 1.0000015, 1.0000016)["verdict"] == "effect"


def test_an_effect_at_the_edge_of_the_tolerance_is_unreadable(box):
    done = compared(box, 1.0, 1.0, 1.0000008, 1.0000012, code=2)
    assert (done["verdict"], done["finding"]) == ("unreadable", None)


def test_the_rules_refuse_a_finding_at_the_edge_of_the_tolerance(box):
    done = compared(box, 1.0, 1.0, 1.0000008, 1.0000012, code=2)
    ledger, (base, other) = state(box), (done["base"], done["other"])
    there = ledger.dossier(other["subject"])
    of_run = {one.run: key for key, one in there.rejudgements.items()}
    forged = Finding(
        **stamps.heading("alice", "p", base["subject"]),
        verdict="no-effect",
        base=base["row"],
        other=Cited(subject=other["subject"], row=other["row"]),
        other_procedure="p",
        compared=["stdout"],
        rejudgements=[of_run[run] for run in there.rows[other["row"]].evidence],
    )
    with pytest.raises(Refusal, match="disagree on whether they are within tolerance"):
        findings.check_finding(ledger.dossier(base["subject"]), "", forged)


def test_the_rules_refuse_a_tolerance_where_exact_rows_are_required(near):
    near.cli("policy", "set", "require=exact")
    dossier = state(near).dossier(near.done["subject"])
    row = structs.replace(dossier.rows[near.done["row"]], require=["exact"])
    with pytest.raises(Refusal, match="requires exact rows"):
        rows.check_requirements(dossier, "", row)


def test_a_record_of_format_1_cannot_hold_a_tolerance(near):
    row = state(near).dossier(near.done["subject"]).rows[near.done["row"]]
    with pytest.raises(codec.Malformed, match="format 1 has no key"):
        codec.parse(codec.dump(structs.replace(row, format=1)))


def test_a_pin_is_held_against_its_natural_runs_reference(near):
    command = queue(near, 0.9999992, 0.9999993)
    near.declare(f"{command} # pinned", "pinned", masks=NEAR, pinned_to=near.done["row"])
    assert near.certify("pinned")["row"]
    queue(near, 1.0000014)
    near.declare(f"{command} # far", "far", masks=NEAR, pinned_to=near.done["row"])
    assert near.certify("far", code=1)["refusal"]["rule"] == "evidence"
    near.assert_sound()


def append(box, record):
    key = keys.load(box.key)
    batch = Batch((git := Git.open(box.ledger)).read, tip := box.tip(), key)
    batch.add_record(structs.replace(record, nonce=stamps.new_nonce(), at=stamps.now()))
    git.write(batch.new_objects.values())
    assert git.swap_main(tip, batch.state.commit, "a test")


def contradict_a_rejudgement(box, subject):
    one = next(iter(state(box).dossier(subject).rejudgements.values()))
    outputs = {"stdout": structs.replace(one.outputs["stdout"], digest="f" * 64)}
    append(box, structs.replace(one, outputs=outputs, outcome=ids.outcome_id(outputs)))


def test_a_later_rejudgement_can_take_a_findings_support(box):
    done = compared(box, 1.0, 1.0000009, 0.9999991, 0.9999995)
    contradict_a_rejudgement(box, done["other"]["subject"])
    assert [one["standing"] for one in box.json("status", code=1)["findings"]] == ["unsupported"]
    assert "a rejudgement that it cites is contradicted" in box.cli("status", code=1).stdout


def test_a_later_rejudgement_can_take_a_pins_support(near):
    command = queue(near, 0.9999992, 0.9999993)
    near.declare(f"{command} # pinned", "pinned", masks=NEAR, pinned_to=near.done["row"])
    contradict_a_rejudgement(near, near.certify("pinned")["subject"])
    assert near.standings() == ["certified", "unsupported"]


def test_a_deep_check_does_not_take_the_references_word_for_its_digest(near):
    run = state(near).dossier(near.done["subject"]).first_run
    outputs = {"stdout": structs.replace(run.outputs["stdout"], digest="f" * 64)}
    masks = structs.replace(run.mask_set, reference=ids.reference_of(outputs))
    forged = {"mask_set": masks, "masks": ids.masks_id(masks), "outcome": ids.outcome_id(outputs)}
    append(near, structs.replace(run, outputs=outputs, **forged))
    near.cli("verify")
    assert "signed what the bytes do not show" in near.cli("verify", "--deep", code=1).text


def test_matches_after_an_edit(near):
    script = "import ledgerd; print(bool(ledgerd.Ledger().matches('p')))"
    for value, said in ((0.9999992, "True"), (1.0000014, "False")):
        near.declare(f"echo loss {value} at step 3", masks=NEAR)
        assert near.sh("python", "-c", script).stdout.strip() == said


def test_bisect_and_gate(box):
    box.sh("git", "init", "-q", "-b", "main")
    box.write(".gitignore", ".ledger\n")
    box.declare("cat value", inputs=["value"], masks=NEAR)
    for value in ("1.0", "1.0000004", "1.0000008", "1.0000012", "1.0000016"):
        box.write("value", f"loss {value}\n")
        box.sh("git", "add", ".")
        box.sh("git", "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-qm", value)
    found = box.json("bisect", "p", "HEAD~4", "HEAD", "--gap", "0")
    assert (found["title"], bool(found["finding"])) == ("1.0000012", True)
    assert "tolerance" in box.cli("gate", "HEAD").stdout
    box.assert_sound()


def test_check_and_diff_take_a_tolerance(empty):
    empty.write("go.sh", queue(empty, 1.0000001, 1.0000004))
    command = ["--gap", "0", "--", "sh", "go.sh"]
    assert "--rtol 1e-6" in empty.cli("check", *command, code=1).stdout
    queue(empty, 1.0000001, 1.0000004)
    assert "within tolerance" in empty.cli("check", "--rtol", "1e-6", *command).stdout
    empty.write("a", json.dumps([1.0, 1e-9]))
    empty.write("b", json.dumps([1.0000004, 2e-9]))
    assert [
        g["count"] for g in empty.json("diff", "a", "b", "--rtol", "1e-6", code=1)["groups"]
    ] == [1]
    assert empty.json("diff", "a", "b", "--rtol", "1e-6", "--atol", "1e-8")["exact"] is False
    assert "must be a number" in empty.cli("diff", "a", "b", "--rtol", "nan", code=2).text


WEIGHTS = """
import numpy, os, time
w = numpy.linspace(1, 2, 5000)
numpy.save("w.npy", w + w * numpy.random.default_rng().uniform(-SIZE, SIZE, 5000))
print(f"pid={os.getpid()} loss {1 + numpy.random.default_rng().uniform(0, 1e-9)!r}")
"""


def suggested(box, size):
    box.write("fit.py", WEIGHTS.replace("SIZE", size))
    box.declare(
        "python fit.py", inputs=["fit.py"], outputs={"w": "w.npy", "log": {"from": "stdout"}}
    )
    box.cli("run", "p", "-n", "3", code=None)
    return box.cli("suggest-masks", "p").stdout


def test_suggest_masks_offers_a_tolerance_that_certifies(box):
    text = suggested(box, "2e-8")
    assert '"w:/**" = { rtol = 1e-7,' in text
    assert "With these, the runs agree" in text
    file = box.path / "ledgerd.toml"
    file.write_text(
        file.read_text()
        + text.replace("e-10,", "e-8,").replace("e-9,", "e-8,").replace("e-11,", "e-8,")
    )
    assert box.certify()["row"]


def test_suggest_masks_says_when_it_is_too_large_to_call_noise(box):
    text = suggested(box, "0.01")
    assert "too large to call noise); no mask is offered" in text
    assert '"w:' not in text


def test_a_run_with_the_references_bytes_warns_of_nothing(near):
    queue(near, 1.0)
    assert "matched nothing" not in near.cli("run", "p").text


def test_the_hub_takes_the_row_and_a_second_host_needs_the_bytes(lab):
    for host, value in ((lab.alice, "loss 1.0"), (lab.bob, "loss 1.0000003")):
        host.declare("cat {root}/answer", masks=NEAR)
        host.write("answer", value)
    lab.alice.cli("store", lab.alice.outside)
    lab.alice.certify()
    lab.alice.sync()
    lab.bob.sync()
    assert "ledgerd store FOLDER" in lab.bob.cli("run", "p", code=2).text
    lab.bob.cli("store", lab.alice.outside)
    lab.bob.run()
    lab.bob.sync()
    lab.alice.sync()
    (row,) = lab.alice.json("status")["rows"]
    assert (row["later_processes"], row["tolerance"]["absolute"]) == (1, 3e-7)


def test_two_hosts_that_each_made_a_reference_settle_on_one(lab):
    for host, value in ((lab.alice, "loss 1.0"), (lab.bob, "loss 1.0000003")):
        host.declare("cat {root}/answer", masks=NEAR)
        host.write("answer", value)
        host.cli("store", lab.alice.outside)
        host.run()
    for host in (lab.alice, lab.bob):
        host.sync()
    done = lab.bob.certify()
    assert (done["runs"], done["processes"], len(done["rejudged"])) == ([], 2, 1)
    lab.bob.sync()
    lab.bob.assert_sound()


def test_runs_that_a_daemon_commits_share_the_reference(box):
    box.declare(queue(box, 1.0, 1.0000002, 1.0000004), masks=NEAR)
    box.daemon()
    assert len({box.run()["outcome"] for _ in range(3)}) == 1
    assert box.certify("p", "--no-run")["processes"] == 3


def test_a_signal_has_a_tolerance_too(box):
    command = queue(box, 1.0000001, 1.0000005, 1.0000002, 1.0000004, 1.0000003, 1.00001)
    outputs = {"loss": {"from": "stdout", "pattern": r"loss (\S+)"}}
    box.declare(command, outputs=outputs)
    assert '"/**" = { rtol = 1e-6,' in box.cli("certify", "p", "--gap", "0", code=1).stdout
    box.declare(command, outputs=outputs, masks=NEAR)
    done = box.certify()
    assert (done["tolerance"]["absolute"], done["warnings"][:-1]) == (3e-7, [])
    box.run()
    assert box.standings() == ["certified"]
    box.run()
    assert box.standings() == ["contested"]
    box.assert_sound()


def test_runs_that_agreed_within_tolerance_dissent_once_it_is_gone(box):
    command = queue(box, 1.0000001, 1.0000005)
    outputs = {"loss": {"from": "stdout", "pattern": r"loss (\S+)"}}
    box.declare(command, outputs=outputs, masks=NEAR)
    box.certify()
    queue(box, 1.0000001)
    box.declare(command, outputs=outputs)
    assert box.certify(code=1)["refusal"]["rule"] == "dissent"
    box.assert_sound()


def test_rejudge_says_that_there_is_no_reference_yet(box):
    box.declare("echo 1.5")
    box.run()
    box.declare("echo 1.5", masks=NEAR)
    assert "no reference yet: `ledgerd certify p`" in box.cli("rejudge", "p").text
    assert len(box.certify()["rejudged"]) == 1


def test_a_tolerance_that_reaches_no_float_says_so(box):
    box.declare("""echo '{"steps": 3}'""", masks=NEAR)
    assert "tolerance /** reached no float" in box.cli("certify", "p", "--gap", "0").text
    box.declare("""echo '{"loss": 0.5}'""", masks=NEAR)
    assert "reached no float" not in box.cli("certify", "p", "--gap", "0").text
