"""`diff` and `suggest-masks`, as commands."""

import json
import random
import tomllib

import pytest
from box import PROJECT
from judging import fetcher, mask_set, raw, tarred

from ledgerd.base.errors import Problem
from ledgerd.cli import cli
from ledgerd.explain import relabel as bijection
from ledgerd.explain.relabel import relabel

SAMPLES = PROJECT / "tests/samples"
TIMESTAMPS, DURATION = "/event_cache/events/*/timestamp", "/game/last_turn_change_time"


def saves(*names):
    return [str(SAMPLES / f"{name}.sav.xz") for name in names]


def counted(answer):
    return {found["path"]: found["count"] for found in answer["groups"]}


def test_two_saves_need_no_ledger(empty):
    words = saves("t40-cont-1", "t40-cont-2")
    answer = empty.json("diff", *words, code=1)
    assert (answer["identical"], counted(answer)) == (False, {TIMESTAMPS: 15})
    assert answer["groups"][0]["cause"] == "clock"
    answer = empty.json("diff", *words, "--mask", TIMESTAMPS, "--mask", "/gaem/turn")
    assert (answer["identical"], answer["groups"], answer["relabelling"]) == (True, [], None)
    assert answer["notes"] == [
        "mask /gaem/turn matched nothing (read as xz+ini); did you mean /game/turn?"
    ]


def test_two_routes_differ_in_real_state(empty):
    words = [*saves("t40-cont-1", "t40-load-1"), "--mask", TIMESTAMPS, "--mask", DURATION]
    answer = empty.json("diff", *words, code=1)
    assert sum(counted(answer).values()) == 9
    (gold,) = (found for found in answer["groups"] if found["path"] == "/player3/gold")
    assert (gold["example"]["values"], gold["size"]["absolute"]) == (["14", "16"], 2)
    text = empty.cli("diff", *words, code=1).stdout
    assert "looks like real state  (absent) against (empty)" in text
    assert "--mask" not in text


def test_the_resave_is_twelve_inserted_rows(empty):
    found = empty.json("diff", *saves("t20-input", "t20-resave"), code=1)["groups"]
    rows = [g for g in found if g["path"].startswith("/event_cache/events")]
    assert [(g["path"], g["change"], g["count"]) for g in rows] == [
        ("/event_cache/events/*", "inserted", 12)
    ]
    assert sum(g["count"] for g in found) == 12 + 7


def test_folders_and_pipes(empty):
    for side, n in (("a", 1), ("b", 2)):
        empty.write(f"{side}/sub/r.json", f'{{"t": {n}}}')
        empty.write(f"{side}/only-{side}", "x")
        (empty.path / side / "link").symlink_to(str(n))
    assert counted(empty.json("diff", "a", "b", code=1)) == dict.fromkeys(
        ["/link", "/only-a", "/only-b", "/sub/r.json/t"], 1
    )
    assert (
        "identical" in empty.sh("bash", "-c", "ledgerd diff <(echo '[1]') <(echo '[ 1 ]')").stdout
    )


def test_runs_rows_and_files_mix(box):
    answer = box.steer('{"t": 1, "v": 1}')
    outputs = {"first": "1", "second": "2.json", "third": "3.txt"}
    box.declare(
        f"echo a > 1; {answer} > 2.json; cp 2.json 3.txt", outputs=outputs, masks={"/t": "a clock"}
    )
    row = box.certify()["row"]
    box.steer('{"t": 2, "v": 1}')
    same = box.run()["id"]
    box.steer('{"t": 3, "v": 2}')
    other = box.run()["id"]

    assert box.json("diff", row[:8], same)["identical"]
    assert counted(box.json("diff", row, same, "--no-masks", code=1)) == {"/t": 1}
    answer = box.json("diff", row, other, code=1)
    assert (answer["first"], [g["output"] for g in answer["groups"]]) == (
        "second",
        ["second", "third"],
    )
    assert "first in output second" in box.cli("diff", row, other, code=1).stdout
    assert box.json("diff", f"{other}:second", f"{other}:third")["identical"]
    box.write("mine.json", '{"t": 9, "v": 1}')
    assert box.json("diff", "mine.json", row)["identical"]
    assert counted(box.json("diff", "mine.json", f"{other}:third", code=1)) == {"/v": 1}

    for words, says in [
        (["nothing", row], "'nothing' does not exist"),
        ([row], "name two"),
        ([f"{row}:secnod", other], "did you mean 'second'"),
        ([row, other, "--relabel"], "--id PATH"),
        ([row, other, "--id", "/nothing"], "no leaf is at the ID paths"),
        ([row, other, "--mask", "t"], "a path starts with '/'"),
        ([row, "--input"], "which input"),
    ]:
        assert says in box.cli("diff", *words, code=2).stderr


def test_without_the_bytes_only_digests_can_tell(box):
    outputs = {"stdout": {"from": "stdout", "keep": False}}
    box.declare('echo "$$"; echo a', outputs=outputs, masks={"/0": "a PID"})
    first, second = box.run()["id"], box.run()["id"]
    assert box.json("diff", first, second)["identical"]
    assert box.json("diff", first, second, "--mask", "/1", code=2)["identical"] is None


def names(a, b, ids=("/units/*/id", "/orders/*/*"), unordered=("/units",)):
    a, b = (side if isinstance(side, bytes) else json.dumps(side).encode() for side in (a, b))
    return relabel(mask_set(), fetcher(a, b), (ids, unordered), {"o": raw(a)}, {"o": raw(b)}).names


def state(ids, orders, gold=1):
    return {"gold": gold, "units": [{"id": i, "name": n} for n, i in ids.items()], "orders": orders}


def test_a_relabelling_is_one_bijection_on_the_declared_paths():
    base = state({"a": 1, "b": 2}, [[1, 2]])
    assert names(base, state({"b": 1, "a": 2}, [[2, 1]])) == {"1": "2", "2": "1"}
    assert names(base, state({"a": 7, "b": 2}, [[7, 2]])) == {"1": "7"}
    assert names(base, base) == {}
    assert names(base, state({"b": 1, "a": 2}, [[1, 2]])) is None, "swapped references"
    assert names(base, state({"b": 1, "a": 2}, [[2, 1]], gold=2)) is None, "gold is no ID"
    assert names(base, state({"a": 2, "b": 2}, [[2, 2]])) is None, "two became one"
    assert names(state({"a": 2, "b": 2}, [[2, 2]]), base) is None, "one became two"
    assert names(base, state({"a": "1", "b": "2"}, [["1", "2"]])) is None, "another type"
    assert names(state({"a": 1}, [[None]]), state({"a": 1}, [[5]])) is None, "null is no ID"
    assert names(b"fleet: null\n", b"fleet: 5\n", ["/fleet"], []) is None


def test_a_file_that_did_not_change_is_relabelled_too():
    a, b = (tarred({"units": units, "orders": b"[1]"}) for units in (b"[1, 2]", b"[2, 1]"))
    assert names(a, b, ["/*/data/*"], []) is None


def rings(*sizes, seed):
    rng = random.Random(seed)
    ids, edges = rng.sample(range(1000), sum(sizes)), []
    for size in sizes:
        ring, ids = ids[:size], ids[size:]
        edges += [[ring[n - 1], ring[n]] for n in range(size)]
    rng.shuffle(edges)
    return edges


def test_ids_that_only_their_links_tell_apart(monkeypatch):
    declared = ["/*/*"], ["/"]
    a, b = rings(3, 3, 6, seed=1), rings(6, 3, 3, seed=2)
    found = names(a, b, *declared)
    assert sorted([int(found.get(str(n), n)) for n in edge] for edge in a) == sorted(b)
    assert names(a, rings(6, 6, seed=2), *declared) is None
    monkeypatch.setattr(bijection, "MOST_VISITS", 100)
    with pytest.raises(Problem, match="gave up"):
        names(a, b, *declared)


def test_suggestions_come_from_every_run_and_are_never_applied(box):
    box.declare(box.steer(""))
    assert "-n 5" in box.cli("suggest-masks", "p", code=2).stderr
    for time, took, gold in [(1, 5, 14), (2, 5, 14), (3, 6, 14)]:
        box.steer(json.dumps({"time": time, "took": took, "gold": gold, "turn": 1}))
        box.run()
    before = box.tip(), (box.path / "ledgerd.toml").read_text()
    answer = box.json("suggest-masks", "p")
    assert ([m["path"] for m in answer["masks"]], answer["outcomes"]) == (["/time", "/took"], 1)

    box.steer(json.dumps({"time": 4, "took": 5, "gold": 16, "turn": 1}))
    dissent = box.run()["id"]
    answer = box.json("suggest-masks", "p")
    assert {m["path"]: m["real_state"] for m in answer["masks"]} == {
        "/gold": True,
        "/time": False,
        "/took": False,
    }
    text = box.cli("suggest-masks", "p").stdout
    assert list(tomllib.loads(text)["procedures"]["p"]["masks"]) == ["/time", "/took"]
    assert '# "/gold" = ' in text and "still have 2 outcomes" in text
    assert (box.git("rev-parse", "main~"), (box.path / "ledgerd.toml").read_text()) == before

    box.write("ledgerd.toml", before[1] + text)
    box.cli("set-aside", dissent, "--why", "a bad disk")
    box.steer(json.dumps({"time": 5, "took": 7, "gold": 14, "turn": 1}))
    assert box.certify()["row"]
    assert "no mask is missing" in box.cli("suggest-masks", "p").stdout


def test_a_pasted_mask_for_what_may_be_state_is_warned_of(box):
    box.declare("""echo '{"gold": '$$', "winner_id": '$$', "turn": 1}'""")
    text = box.cli("certify", "p", "--gap=0", code=1).stdout
    assert all(found["doubt"] for found in box.json("suggest-masks", "p")["masks"])
    table = text[text.index("[procedures") : text.index("next:")]
    box.write("ledgerd.toml", (box.path / "ledgerd.toml").read_text() + table)
    warning = "mask /gold may hide real state, by its own reason"
    assert warning in box.certify()["warnings"]
    assert warning in box.cli("status").stdout


def test_identical_says_when_little_was_compared(empty):
    empty.write("a", "1\n2\n")
    empty.write("b", "3\n4\n")
    assert empty.json("diff", "a", "b", "--mask", "/*")["notes"] == [
        "the masks hide 2 of 2 leaves in a"
    ]


def test_a_row_accounts_for_each_mask(box):
    masks = {
        "/t/*": "a clock",
        "/s": {"unordered": True, "why": "a set"},
        "/log": {"pattern": "{pid}", "why": "a PID"},
        "/tiem": "misspelt",
    }
    box.declare("""echo '{"t": [1, 2], "s": [1, 2, 3], "log": "pid='$$'"}'""", masks=masks)
    row = box.certify()["row"]
    text = box.cli("show", row).stdout
    for line in (
        "/t/*: a clock (2 leaves)",
        "/s in any order: a set (3 items)",
        "/log matching {pid}: a PID (1 leaf)",
        "/tiem: misspelt (matched nothing)",
    ):
        assert line in text
    assert "warning: mask /tiem matched nothing (read stdout as json)" in box.cli("status").stdout
    listed = box.json("status")["rows"][0]["mask_list"]
    assert {m["key"]: m["leaves"] for m in listed} == {"/t/*": 2, "/s": 3, "/log": 1, "/tiem": 0}


def test_an_output_that_only_one_side_has_may_be_past_the_limit(box, monkeypatch):
    box.declare("touch a b c", outputs=["a", "b", "c"])
    first = box.run()["id"]
    box.declare("touch a b c", outputs=["a"])
    second = box.run()["id"]
    for name in ("ledgerd.explain.walk.MOST", "ledgerd.commands.diff.MOST"):
        monkeypatch.setattr(name, 1)
    monkeypatch.setenv("HOME", box.env["HOME"])
    monkeypatch.chdir(box.path)
    result = cli.main(["diff", first, second], standalone_mode=False, obj={})
    assert (result.code, result.truncated, result.first) == (1, True, "b")
