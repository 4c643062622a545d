"""Which decoder set a subject gets."""

import shutil

import pytest

CLOCK = {"/at": "a clock"}
JSON = """printf '{"at": %s, "x": 1}' $$"""
BLIND = r"printf 'at: %s\nbase: &b  # seed %s\n  k: v\n' $$ $$"


def sets(box):
    return [row["decoders"] for row in box.json("status", code=None)["rows"]]


@pytest.fixture
def old(empty):
    empty.cli("init", "--format", "1", "--name", "alice")
    return empty


def test_a_live_claim_keeps_set_1_after_the_format_is_raised(old):
    old.declare(JSON, masks=CLOCK)
    row = old.certify()["row"]
    old.cli("policy", "set", "format=2")
    assert old.certify("p", "--again")["row"] == row
    old.declare(JSON, masks=CLOCK | {"/y": "another"})
    old.certify()
    assert sets(old) == [1, 2]
    old.assert_sound()


def test_a_procedure_can_name_its_set(box):
    box.declare(JSON, masks=CLOCK, decoders=1)
    assert "set 1" in box.cli("show", box.certify()["row"]).stdout


@pytest.mark.parametrize(
    "keys", [{"decoders": 2}, {"outputs": {"o": {"path": "o", "decode": "elf"}}}]
)
def test_format_1_cannot_hold_set_2(old, keys):
    old.declare(JSON, **keys)
    assert "policy set format=2" in old.cli("run", "p", code=2).text


def test_the_other_side_is_read_with_the_baselines_set(box):
    box.declare(JSON, masks=CLOCK, decoders=1)
    box.declare(f"{JSON}; true", "q", masks=CLOCK)
    assert box.json("compare", "p", "q", "--gap", "0")["verdict"] == "no-effect"
    assert sets(box) == [1, 1]


def test_no_new_row_rests_on_a_fault_of_set_1(old):
    old.declare(BLIND, masks=CLOCK)
    done = old.certify(code=1)
    assert "decoder set 1 is blind" in done["refusal"]["message"]
    assert [group["path"] for group in done["groups"]] == ["/#/*"]
    old.declare(BLIND, masks=CLOCK | {"/#/*": "a process ID"})
    assert old.certify()["row"]


def test_certify_says_when_it_could_not_check(old):
    old.declare(BLIND, masks=CLOCK)
    old.cli("run", "p", "-n", "2")
    shutil.rmtree(old.ledger / "kept")
    assert any("could not check" in text for text in old.certify()["warnings"])
