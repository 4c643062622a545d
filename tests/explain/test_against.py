"""An output that must equal its input, but for what is declared."""

import json
from functools import partial

import pytest
from box import PROJECT
from judging import UNORDERED, fetcher, mask_set, pattern, raw

from ledgerd.base.errors import Problem
from ledgerd.explain import against
from ledgerd.formats.sets import SET_1
from ledgerd.project.config_masks import read_against, read_masks, read_relabel
from ledgerd.project.procedure import ConfigTable
from ledgerd.records.model import OutputSpec

masks_of = partial(read_masks, decoders=SET_1)

OUTPUTS = {"o": OutputSpec(path="o")}
RULES = {
    "input": "save",
    "/Player/*/Status": {"from": 4, "to": 0, "count": 4, "why": "reset on load"},
    "/CD[1]/NPrvVa": {"add": 5.0, "why": "advances across a load"},
    "/Summary/Checksum": "derived",
}


def save(status=(4, 4, 4, 4, 1), value="12.34", checksum=1, gold=7):
    players = json.dumps([{"Status": each} for each in status])
    return (
        f'{{"Player": {players}, "CD[1]": {{"NPrvVa": {value}}}, '
        f'"Summary": {{"Checksum": {checksum}, "Gold": {gold}}}}}'
    ).encode()


def resave(**changes):
    return save(**{"status": (0, 0, 0, 0, 1), "value": "17.34", "checksum": 2} | changes)


def complaints(a, b, rules=RULES, masks=()):
    declared, _ = read_against(ConfigTable({"o": rules}, "file"), OUTPUTS)
    judged = mask_set(masks, None, against=declared)
    return against.check(judged, "o", raw(a), raw(b), fetcher(a, b)).complaints


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({}, None),
        ({"checksum": 1}, None),
        ({"value": "17.340"}, None),
        ({"status": (0, 0, 0, 4, 1)}, "(from 4 to 0) holds for 3 leaves, and must for 4"),
        ({"status": (0, 0, 0, 0, 0)}, "/Player/4/Status went from 1 to 0, not from 4 to 0"),
        ({"status": (0, 0, 0, 2, 1)}, "/Player/3/Status went from 4 to 2"),
        ({"status": (0, 0, 0, "0", 1)}, '/Player/3/Status went from 4 to "0"'),
        ({"status": (0, 0, 0, 0)}, "/Player/4 went from object(1) to (absent)"),
        ({"value": "17.35"}, "went from 12.34 to 17.35, not add 5"),
        ({"value": "7.34"}, "not add 5"),
        ({"value": "12.34"}, "(add 5) holds for 0 leaves, and must for at least 1"),
        ({"gold": 8}, "/Summary/Gold went from 7 to 8, which is not declared"),
    ],
)
def test_each_form_is_checked(changes, says):
    found = complaints(save(), resave(**changes))
    assert says in found[0] if says else not found


def test_a_freeciv_resave():
    a, b = ((PROJECT / f"tests/samples/t20-{n}.sav.xz").read_bytes() for n in ("input", "resave"))
    free = ["/savefile/reason", "/game/phase_seconds", "/*/random_seed", "/script/code"]
    rules = {
        "input": "save",
        **dict.fromkeys([*free, "/game/last_turn_change_time"], "derived"),
        "/event_cache/count": {"add": 12, "why": "the load's messages"},
        "/event_cache/events/*": {"count": 12, "why": "the load's messages"},
    }
    assert not complaints(a, b, rules)
    assert "not add 12" in complaints(b, a, rules)[0]


def test_five_leaves_are_not_four():
    assert "holds for 5 leaves" in complaints(save([4] * 5), resave(status=[0] * 5))[0]


@pytest.mark.parametrize(
    ("a", "b", "path", "rule", "holds"),
    [
        (b"[0.1]", b"[0.30000000000000004]", "/0", {"add": 0.2}, True),
        (b"[1e22]", b"[10000000000000000000001]", "/0", {"add": 5}, False),
        (b"[1]", b"[6.004]", "/0", {"add": 5, "within": 0.005}, True),
        (b"[1]", b"[6.006]", "/0", {"add": 5, "within": 0.005}, False),
        (b"a;b\n1;2,50\n", b"a;b\n1;7,50\n", "/*/b", {"add": 5}, True),
        (b"a;b\n1;2,500\n", b"a;b\n1;7,500\n", "/*/b", {"add": 5}, False),
        (b"[s]\nk=TRUE\n", b"[s]\nk=FALSE\n", "/s/k", {"from": True, "to": False}, True),
        (b'["new"]', b'["old"]', "/0", {"to": "old"}, True),
        (b"[7, 8]", b"[1, 2, 7, 8]", "/*", {"count": 2}, True),
        (b"[7, 8]", b"[1, 2, 7, 9]", "/*", {"count": 2}, False),
        (b"<a><b>1</b><b>1</b></a>", b"<a><b>1</b><b>6</b></a>", "/a/b[1]", {"add": 5}, True),
        (b"<a><b>1</b><b>1</b></a>", b"<a><b>6</b><b>1</b></a>", "/a/b[1]", {"add": 5}, False),
        (b"[true]", b'["false"]', "/0", {"from": True, "to": False}, False),
        (b"[null]", b'["0"]', "/0", {"to": 0}, False),
        (b"[null]", b'["a"]', "/0", {"to": "a"}, True),
        (b"\0ab", b"\0ac", "/x", {}, False),
        (b"\0abcdefgh", b"\0aXXdefgh", "/bytes/1-4", {}, True),
        (b"\0abcdefgh", b"\0aXXdXfgh", "/bytes/1-4", {}, False),
    ],
)
def test_values(a, b, path, rule, holds):
    assert holds == (not complaints(a, b, {"input": "i", path: rule | {"why": "x"}}))


def test_masks_do_not_move_what_a_rule_names():
    rules, xml = {"input": "i", "/r/v[1]": "derived"}, b"<r><v>%d</v><v>%d</v><v>%d</v></r>"
    assert not complaints(xml % (1, 1, 1), xml % (2, 2, 1), rules, ["/r/v[0]"])
    assert "/r/v[2]" in complaints(xml % (1, 1, 1), xml % (2, 1, 2), rules, ["/r/v[0]"])[0]
    assert complaints(b"[1, 2]", b"[1, 9]", {"input": "i", "/0": "derived"}, {"/": UNORDERED})
    rules, masks = {"input": "i", "/bytes/1-1": "derived"}, {"/bytes": pattern("{time}")}
    assert complaints(b"\0a......score=99", b"\0b......10:00:01", rules, masks)


def test_what_a_mask_hides_is_not_held_against_the_input():
    assert not complaints(save(), resave(gold=8), masks=["/Summary/Gold"])


@pytest.mark.parametrize(
    ("read", "table", "says"),
    [
        (read_against, {"p": {}}, "there is no output 'p'"),
        (read_against, {"o": {"/a": "x"}}, "input: is missing"),
        (read_against, {"o": {"input": "i", "a": "x"}}, "a path starts with '/'"),
        (read_against, {"o": {"input": "i", "/a": {"add": 1}}}, "needs a reason"),
        (read_against, {"o": {"input": "i", "/a": {"add": "1", "why": "x"}}}, "must be a whole"),
        (read_against, {"o": {"input": "i", "/a": {"add": 1, "to": 1, "why": "x"}}}, "not go with"),
        (read_against, {"o": {"input": "i", "/a": {"count": -1, "why": "x"}}}, "0 or more"),
        (masks_of, {"/a": {"pattern": "{tiem}", "why": "x"}}, "did you mean 'time'"),
        (masks_of, {"/a": {"pattern": "(?<={time})x", "why": "x"}}, "not a regular expression"),
        (masks_of, {"/a": {"unordered": False, "why": "x"}}, "can only be true"),
        (masks_of, {"/bytes/9-1": "x"}, "ends before it starts"),
        (read_relabel, {"unordered": ["/a"]}, "ids: is missing"),
    ],
)
def test_a_bad_declaration_names_its_key(read, table, says):
    with pytest.raises(Problem, match=says):
        read(ConfigTable(table, "file"), OUTPUTS)


def test_a_row_rests_on_it_and_a_broken_one_fails_the_run(box):
    box.write("my save.json", save())
    answer = box.steer(resave().decode())
    keys = {"inputs": ["{save}"], "outputs": {"final": "out.json"}, "against": {"final": RULES}}
    box.declare(f"{answer} > out.json", **keys)
    row = box.certify("p", "save=my save.json")["row"]
    text = box.cli("show", row).stdout
    assert "/Player/*/Status (from 4 to 0, exactly 4 leaves): reset on load (4 leaves)" in text
    assert box.json("diff", row, "--input", code=1)["against"] == {"holds": True, "broken": []}

    box.steer(resave(gold=8).decode())
    run = box.run("p", "save=my save.json", code=1)
    assert run["cause"] == "against final: /Summary/Gold went from 7 to 8, which is not declared"
    assert box.standings() == ["contested"]
    (box.path / "my save.json").unlink()
    answer = box.json("diff", run["id"], "--input", code=1)
    assert not answer["against"]["holds"]
    assert "/Summary/Gold" in [found["path"] for found in answer["groups"]]
    box.assert_sound()


def test_earlier_runs_are_held_to_a_new_rule(box):
    box.write("in.json", save())
    command, keys = (
        f"{box.steer(resave(gold=8).decode())} > in.json",
        {"inputs": ["in.json"], "outputs": ["in.json"]},
    )
    box.declare(command, **keys)
    old = box.run()["id"]
    box.steer(resave().decode())
    box.declare(command, **keys, against={"in.json": RULES | {"input": "in.jsno"}})
    assert "did you mean 'in.json'" in box.cli("run", "p", code=2).stderr
    box.declare(command, **keys, against={"in.json": RULES | {"input": "in.json"}})
    refusal = box.certify(code=1)["refusal"]
    assert (refusal["rule"], old[:12] in refusal["message"]) == ("dissent", True)
    box.assert_sound()
