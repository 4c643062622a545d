"""The main job on a real program, and every forgery against the ledger that it leaves."""

import re
import shutil
from types import SimpleNamespace

import pytest
from box import PROJECT, need
from forge import Clone, new_key

TIMESTAMPS = "/event_cache/events/*/timestamp"

pytestmark = pytest.mark.xdist_group("freeciv")


@pytest.fixture(scope="module")
def game(shared):
    need("/usr/games/freeciv-server", "ssh-keygen")
    box = shared
    shutil.copytree(PROJECT / "examples/freeciv", box.path, dirs_exist_ok=True)
    masked = (box.path / "ledgerd.toml").read_text()
    masked = masked.replace("timeout = 300", 'timeout = 300\npass_env = ["LANGUAGE"]')
    box.write("ledgerd.toml", masked[: masked.index("[procedures.continuation.masks]")])
    box.init()
    # Each -n keeps a fast machine from fitting more runs into the gap.
    unmasked = box.json("certify", "continuation", "-n", "2", code=1)
    unmasked_text = box.cli("certify", "continuation", "--no-run", code=1).stdout

    box.write("ledgerd.toml", masked)
    readme, _ = re.findall(r"```sh\n(.*?)```", (box.path / "README.md").read_text(), re.DOTALL)
    readme = re.sub("ledgerd certify .*", r"\g<0> -n 2", readme)
    box.sh("sh", "-ec", readme.replace("ledgerd init\n", ""))
    status = box.json("status")
    continuation, load = status["rows"]
    good_tip = box.tip()

    # The same subject once more, with a change that neither it nor the toolchain covers.
    dissent = box.run("load", f"save=@{continuation['id']}:turn20", env={"LANGUAGE": "de"})
    return SimpleNamespace(**locals())


def test_without_masks_it_is_refused_and_the_timestamps_are_named(game):
    assert game.unmasked["row"] is None
    assert game.unmasked["refusal"]["rule"] == "dissent"
    assert TIMESTAMPS in [group["path"] for group in game.unmasked["groups"]]
    assert f'"{TIMESTAMPS}" = ' in game.unmasked_text


def test_both_routes_certify_with_different_outcomes(game):
    rows = [(row["route"], row["standing"], row["processes"]) for row in game.status["rows"]]
    # The three runs that were refused count too, now that the masks explain them.
    assert rows == [("continuation", "certified", 4), ("load", "certified", 2)]
    finals = [game.box.record(r["evidence"][0])["outputs"]["final"] for r in game.status["rows"]]
    assert finals[0]["digest"] != finals[1]["digest"]
    assert game.load["facts"]["turn"] == "20"


def test_stock_git_shows_good_signatures_and_tells_the_story(game):
    assert set(game.box.git("log", "--format=%G?").split()) == {"G"}
    titles = game.box.git("log", "--reverse", "--format=%s").splitlines()
    assert [title.split()[0] for title in titles] == [
        *["policy:", *["run"] * 3, *["rejudged"] * 3, "run", "certified"],
        *["run", "run", "certified", "run"],
    ]
    outcome = game.continuation["outcome"][:12]
    assert titles[8] == (
        f"certified continuation via continuation: outcome {outcome}, 4 processes, 2 masks"
    )
    game.box.assert_sound()


def test_a_later_disagreeing_run_contests_its_row_alone(game):
    assert game.dissent["end"] == "complete"
    assert game.box.standings() == ["certified", "contested"]
    assert re.search(f"{game.load['id'][:12]} +contested", game.box.cli("status", code=1).stdout)
    assert f"Contests: {game.load['id']}" in game.box.git("log", "-1")


@pytest.fixture
def bench(game, request):
    """A copy of the ledger as it was before its last row, a clone of it, and that row."""
    box, name = game.box, re.sub(r"\W", "", request.node.name)
    origin = box.top / f"{name}.git"
    shutil.copytree(box.ledger, origin)
    box.git("update-ref", "refs/heads/main", f"{game.good_tip}~1", cwd=origin)
    box.forget_its_tips(origin)
    clone = Clone(box, name, origin)
    clone.row = box.record(game.load["id"])
    clone.run = box.record(game.load["evidence"][0])
    clone.game = game
    return clone


def one_run(clone):
    return clone.add(clone.row | {"evidence": clone.row["evidence"][:1], "processes": 1})


def one_run_cited_twice(clone):
    return clone.add(clone.row | {"evidence": clone.row["evidence"][:1] * 2})


def one_process_recorded_twice(clone):
    clone.add(clone.run | {"nonce": "0" * 32})
    twin = clone.git("log", "-1", "--format=%(trailers:key=Record,valueonly)")
    return clone.add(clone.row | {"evidence": [clone.row["evidence"][0], twin]})


def another_route(clone):
    return clone.add(clone.row | {"route": "continuation"})


def other_masks(clone):
    unmasked = clone.box.record(clone.game.unmasked["runs"][0]["id"])
    fields = {"masks": unmasked["masks"], "mask_set": unmasked["mask_set"], "reasons": {}}
    return clone.add(clone.row | fields)


def inflated_count(clone):
    return clone.add(clone.row | {"processes": 5})


def dissent_left_out(clone):
    clone.add(clone.box.record(clone.game.dissent["id"]))
    return clone.add(clone.row)


def runs_of_another_subject(clone):
    return clone.add(clone.row | {"evidence": clone.game.continuation["evidence"]})


def another_outcome(clone):
    return clone.add(clone.row | {"outcome": clone.game.continuation["outcome"]})


def edited_record(clone):
    file = next(clone.path.glob("subjects/*/*/runs/*/*.toml"))
    file.write_text(file.read_text().replace('signer = "alice"', 'signer = "alice" # edited'))
    return clone.commit("edit")


def deleted_record(clone):
    next(clone.path.glob("subjects/*/*/runs/*/*.toml")).unlink()
    return clone.commit("delete")


def lying_trailer(clone):
    return clone.add(clone.row, edit=lambda text: text.replace("Processes: 2", "Processes: 9"))


def lying_title(clone):
    return clone.add(clone.row, edit=lambda text: text.replace("2 processes", "9 processes"))


def lying_summary(clone):
    summary = clone.row["summary"].replace("2 processes", "9 processes")
    return clone.add(clone.row | {"summary": summary})


def contest_not_declared(clone):
    clone.add(clone.row)
    return clone.add(clone.box.record(clone.game.dissent["id"]))


def bad_commit_under_a_good_tip(clone):
    bad = inflated_count(clone)
    clone.add(clone.run | {"nonce": "0" * 32})
    return bad


def strangers_key(clone):
    clone.git("config", "user.signingKey", str(new_key(clone.box, f"{clone.path.name}.key")))
    return clone.add(clone.row)


def unsigned(clone):
    return clone.add(clone.row, sign="--no-gpg-sign")


@pytest.mark.parametrize(
    ("forgery", "rule"),
    [
        (one_run, "processes"),
        (one_run_cited_twice, "processes"),
        (one_process_recorded_twice, "processes"),
        (another_route, "route"),
        (other_masks, "masks"),
        (inflated_count, "processes"),
        (dissent_left_out, "dissent"),
        (runs_of_another_subject, "evidence"),
        (another_outcome, "evidence"),
        (edited_record, "append-only"),
        (deleted_record, "append-only"),
        (lying_trailer, "message"),
        (lying_title, "message"),
        (lying_summary, "message"),
        (contest_not_declared, "message"),
        (bad_commit_under_a_good_tip, "processes"),
        (strangers_key, "signature"),
        (unsigned, "signature"),
    ],
)
def test_a_forgery_is_refused_by_each_hook_and_found_by_verify(bench, forgery, rule):
    box, bad = bench.box, forgery(bench)
    received = bench.assert_refused(rule)
    assert "remote: ledgerd" in received
    assert bad in received

    box.cli("hooks", "install", cwd=bench.path)
    early = bench.assert_refused(rule)
    assert "remote:" not in early
    assert early.splitlines()[0] in received

    bench.force_past_the_hook()
    verdict = box.json("verify", "--ledger", str(bench.origin), code=1)
    assert (verdict["ok"], verdict["refusal"]["rule"]) == (False, rule)
    assert verdict["refusal"]["commit"] == bad
    assert box.json("status", "--ledger", str(bench.origin), code=1)["refusal"]["commit"] == bad


def test_the_true_row_made_by_stock_git_is_accepted(bench):
    bench.box.cli("hooks", "install", cwd=bench.path)
    commit = bench.add(bench.row | {"extra": {"made": "by hand"}})
    bench.push()
    assert bench.box.json("verify", "--ledger", str(bench.origin))["tip"] == commit
    rows = bench.box.json("status", "--ledger", str(bench.origin))["rows"]
    assert [row["standing"] for row in rows] == ["certified", "certified"]


def test_a_force_push_is_refused_and_found(bench):
    box, seen = bench.box, bench.git("rev-parse", "HEAD")
    bench.git("reset", "--hard", "HEAD~1")
    bench.assert_refused("history", "--force", "origin", "main")
    box.cli("hooks", "install", cwd=bench.path)
    assert "remote:" not in bench.assert_refused("history", "--force", "origin", "main")

    bench.force_past_the_hook()
    refusal = box.json("verify", "--ledger", str(bench.origin), code=1)["refusal"]
    assert (refusal["rule"], refusal["commit"]) == ("history", seen)
    fresh = Clone(box, "after-the-rewrite", bench.origin).path
    assert box.json("verify", cwd=fresh)["ok"]
    assert box.json("verify", "--extends", seen, cwd=fresh, code=1)["refusal"]["rule"] == "history"


def test_its_rulesets_are_reported_as_their_debian_package(game):
    box = game.box.another("traced")
    shutil.copytree(PROJECT / "examples/freeciv", box.path, dirs_exist_ok=True)
    box.init()
    trace = box.certify("continuation")["trace"]
    assert {"deb:freeciv-data", "deb:freeciv-server"} <= {one["name"] for one in trace["packages"]}
    assert (trace["complete"], trace["undeclared"]) == (True, [])
    # It listens on loopback, which is no lapse.
    assert trace["servers"] == trace["network"] == trace["left"] == []


def test_the_first_turn_at_which_a_load_parts_is_named(box):
    need("/usr/games/freeciv-server")
    shutil.copytree(PROJECT / "examples/freeciv", box.path, dirs_exist_ok=True)
    _, readme = re.findall(r"```sh\n(.*?)```", (box.path / "README.md").read_text(), re.DOTALL)
    said = box.sh("sh", "-ec", readme).stdout
    assert re.search("a load first parts from .* at stretch 1; 0 of 2", said)
    assert ("/map/random_seed" in said, "rates.tax" in said, "/settings" in said) == (
        True,
        True,
        False,
    )


def test_a_port_is_scored_against_certified_saves(box):
    need("/usr/games/freeciv-server")
    shutil.copytree(PROJECT / "examples/freeciv", box.path, dirs_exist_ok=True)
    for name in ("t20-input", "t20-resave"):
        box.certify("load", f"save={PROJECT}/tests/samples/{name}.sav.xz")
    whole = (box.path / "port.py").read_text()
    box.write("port.py", re.sub(r"(?m)^save = advance.*", "", whole))
    before = box.json("conform", "load", "port", code=1)["cases"]
    box.write("port.py", whole)
    after = box.json("conform", "load", "port", code=1)["cases"]
    assert [case["change"] for case in after] == ["better", "better"]
    for old, new in zip(before, after, strict=True):
        assert new["leaves"] / 2 < new["matched"] == old["matched"] + 10 < new["leaves"]
        assert new["first"]["output"] == "final"
