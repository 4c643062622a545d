"""ledgerd writes only its newest format, and makes no new claim under an older decoder set."""

import re
import shutil

import pytest
from forge import new_key
from freeze import thaw
from memory import KEYS
from msgspec import structs

from ledgerd.host.home import Home
from ledgerd.records import sshsig
from ledgerd.records.model import FORMAT, Signer
from ledgerd.repo.writer import Writer

CURE = f"policy set format={FORMAT}"


both = pytest.mark.parametrize("old", [1, 2], indirect=True)


@pytest.fixture
def old(empty, request):
    empty.format = getattr(request, "param", 1)
    thaw(empty, f"format-{empty.format}")
    shutil.rmtree(empty.ledger / "queue")
    return empty


def format_of(box):
    return box.json("policy")["format"]


def row_of(box, name):
    return box.json("status", name)["rows"][-1]


def writing_commands(box):
    row = row_of(box, "turn")
    public = f"{new_key(box, 'new')}.pub"
    return [
        ["run", "natural"],
        ["check", "natural", "--gap=0"],
        ["certify", "turn", "--again", "--gap=0"],
        ["submit", "natural"],
        ["add", "new", "--gap=0", "--", "echo", "new"],
        ["signer", "add", "new", public],
        ["set-aside", row["evidence"][0], "--why", "a test"],
        ["withdraw", row["id"], "--why", "a test"],
    ]


@pytest.mark.parametrize(
    ("old", "number"), [*((1, n) for n in range(8)), (2, 0), (2, 6)], indirect=["old"]
)
def test_a_ledger_with_no_hub_is_raised_before_a_new_record(old, number):
    words = writing_commands(old)[number]
    old.cli("flush", code=None)
    known = set(old.records())
    assert (
        f"raised this ledger from format {old.format} to {FORMAT}"
        in old.cli(*words, code=None).text
    )
    assert format_of(old) == FORMAT
    policy, *new = (key for key in old.records() if key not in known)
    assert old.json("policy")["policy"] == policy or words[0] == "signer"
    assert {old.record(key)["format"] for key in new if words[0] != "signer"} <= {FORMAT}
    old.assert_sound()


@both
def test_reading_and_committing_the_spool_raise_nothing(old):
    assert old.json("flush", code=None)["committed"] == 1
    for words in (["certify", "turn", "--no-run"], ["status", "turn"]):
        old.cli(*words, code=None)
    for words in (["verify"], ["table"], ["report", "site"]):
        old.cli(*words)
    assert format_of(old) == old.format


@pytest.mark.parametrize(("old", "has_daemon"), [(1, True), (2, False)], indirect=["old"])
def test_with_a_hub_nothing_runs_until_an_admin_raises_it(old, has_daemon):
    old.cli("hub", hub := old.outside / "hub.git")
    old.sync(hub, code=None)
    if has_daemon:
        old.daemon("--sync-every", "0")
    tip, procedures = old.tip(), (old.path / "ledgerd.toml").read_text()
    for words in writing_commands(old):
        assert CURE in old.cli(*words, code=2).text
    assert (old.tip(), (old.path / "ledgerd.toml").read_text()) == (tip, procedures)
    assert old.git("rev-parse", "main", cwd=hub) == tip
    old.cli(*CURE.split())
    assert old.run("natural")["end"] == "complete"


def test_a_key_that_is_no_admins_does_not_raise_it(old):
    def hand_over(batch):
        policy = batch.state.policy
        alice = structs.replace(policy.signers["alice"], roles=["run", "certify"])
        dave = Signer(key=sshsig.public_line(KEYS["dave"].public_key()), roles=["admin"])
        signers = policy.signers | {"alice": alice, "dave": dave}
        batch.amend_policy(structs.replace(policy, signers=signers), "alice", "hand over")

    Writer(Home(old.ledger), old.key).append(hand_over)
    assert CURE in old.cli("run", "natural", code=2).text
    assert format_of(old) == 1


@pytest.mark.parametrize("has_daemon", [False, True])
def test_a_subject_stays_on_the_decoder_set_of_its_row(old, has_daemon):
    row = row_of(old, "turn")
    if has_daemon:
        old.daemon()
    assert (row["decoders"], old.run("turn")["masks"]) == (1, row["masks"])
    assert old.certify("turn", "--again")["row"] == row["id"]


def test_a_new_row_for_it_gets_the_newest_set(old):
    old.cli("policy", "set", "min_processes=3")
    new = old.certify("turn")["row"]
    assert (row_of(old, "turn")["id"], row_of(old, "turn")["decoders"]) == (new, 3)
    old.assert_sound()


def test_a_procedure_can_move_on_to_the_newest_set(old):
    file = old.path / "ledgerd.toml"
    file.write_text(re.sub(r"(?m)^\[procedures\.turn]$", r"\g<0>\ndecoders = 2", file.read_text()))
    assert old.certify("turn")["new_row"]
    assert row_of(old, "turn")["decoders"] == 3


def test_no_setting_asks_for_a_new_row_under_set_1(box):
    box.declare("echo 1; echo $$", masks={"/1": "a process ID"}, decoders=1)
    box.certify()
    assert row_of(box, "p")["decoders"] == 3
