"""Who may sign, and with which keys."""

import pytest
from forge import new_key
from servers import ssh_agent
from terminal import at_a_terminal

from ledgerd.base.text import as_saved
from ledgerd.host import keys
from ledgerd.records.codec import Malformed


def test_one_host_cannot_certify_alone_and_revoking_the_other_undoes_the_row(lab):
    alice, bob = lab.alice, lab.bob
    alice.cli("policy", "set", "min_signers=2")
    refusal = alice.certify("p", "-n", "3", code=1)["refusal"]
    assert (refusal["rule"], "ledgerd cosign" in refusal["next"]) == ("processes", True)
    alice.sync()
    bob.sync()
    bob.cli("reproduce", refusal["runs"][0], "--yes")
    bob.sync()
    alice.sync()
    row = alice.certify()["row"]
    said = alice.json("signer", "revoke", "bob", "--why", "stolen\nKind: row")
    assert [(r["id"], r["standing"]) for r in said["rows"]] == [(row, "unsupported")]
    assert "min_signers is 2, and only 1 key" in said["warnings"][1]
    assert "revoked key of bob" in alice.cli("status", code=1).stdout
    assert alice.json("status", "p", code=1)["why_not"][0]["kind"] == "unsupported"
    assert alice.git("log", "-1", "--format=%s") == 'policy: revoke bob: "stolen\\nKind: row"'
    assert "for good" in alice.cli("signer", "add", "bob", f"{bob.key}.pub", code=2).stderr
    assert alice.json("signer", "retire", "bob")["changed"] is False


def test_a_revoked_keys_dissent_stays_and_no_date_gets_it_back_in(lab):
    alice, bob = lab.alice, lab.bob
    bob.write("answer", "two")
    dissent = bob.run()["id"]
    bob.sync()
    bob.declare("echo other", "q")
    bob.sh("faketime", "2001-01-01", "ledgerd", "certify", "q", "--gap", "0")
    alice.cli("signer", "revoke", "bob")
    alice.sync()
    said = bob.sync(code=1)
    assert (said["pushed"], said["pending"], said["fetched"]) == (0, 2, 1)
    assert [one["rule"] for one in said["refused"]] == ["signature"]
    assert "revoked" in bob.cli("run", "p", code=2).stderr
    assert alice.certify(code=1)["refusal"]["runs"] == [dissent]
    assert bob.sync(code=1)["tip"] == lab.tip()


def test_what_a_retired_key_signed_stands_and_it_can_return(lab):
    alice, bob = lab.alice, lab.bob
    bob.certify()
    bob.sync()
    waiting = bob.run()["id"]
    alice.cli("signer", "retire", "bob")
    alice.sync()
    assert alice.standings() == ["certified"]
    assert [s["state"] for s in alice.json("signer", "list")["signers"]] == ["active", "retired"]
    assert "retired" in bob.sync(code=1)["held"][0]["why"]
    alice.cli("signer", "add", "bob", "-", input=bob.key.with_suffix(".pub").read_text())
    alice.sync()
    assert bob.sync()["pushed"] == 1
    lab.assert_level([waiting])


def test_a_bad_change_of_policy_says_why_and_changes_nothing(lab):
    alice, bob, tip = lab.alice, lab.bob, lab.tip()
    weak = new_key(alice, "weak", "-t", "rsa", "-b", "1024")
    for host, words, code, complaint in [
        (bob, ["policy", "set", "min_signers=2"], 1, "needs the role 'admin'"),
        (alice, ["signer", "retire", "alice"], 1, "no active admin"),
        (alice, ["policy", "set", "min_processes=1"], 1, "below 2"),
        (alice, ["policy", "set", "min_signer=2"], 2, "did you mean 'min_signers'"),
        (alice, ["policy", "set", "min_signers=two"], 2, "whole number"),
        (alice, ["signer", "revoke", "bobb"], 2, "did you mean 'bob'"),
        (alice, ["signer", "add", "twin", f"{bob.key}.pub"], 2, "already enrolled as bob"),
        (alice, ["signer", "add", "bob", f"{alice.key}.pub"], 2, "has another key"),
        (alice, ["signer", "add", "x", alice.key], 2, "private key"),
        (alice, ["signer", "add", "x", f"{weak}.pub"], 2, "2048"),
        (alice, ["signer", "add", "a b", f"{weak}.pub"], 2, "as in a-b"),
    ]:
        assert complaint in host.cli(*words, code=code).stderr
        assert host.tip() == tip


def test_a_public_key_is_read_as_people_pass_it_on(empty):
    file = f"{new_key(empty, 'key')}.pub"
    line = empty.sh("cat", file).stdout
    key = " ".join(line.split()[:2])
    exported = empty.sh("ssh-keygen", "-e", "-f", file).stdout
    for text in (line, f"# mine\n\n{line}", f'from="10.0.0.1" {line}', exported, line + line):
        for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
            assert keys.parse_public(as_saved(data)) == key
    other = empty.sh("cat", f"{new_key(empty, 'other')}.pub").stdout
    for text in ("", line[:50], line + other):
        with pytest.raises(Malformed):
            keys.parse_public(text)


def locked_key(box, *options):
    return new_key(box, "locked", *(options or ("-t", "ed25519")), "-a", "2", "-N", "open sesame")


@pytest.mark.parametrize("options", [(), ("-t", "ecdsa", "-m", "PEM")], ids=["openssh", "pem"])
def test_a_passphrase_is_asked_for_once(empty, options):
    key, asked = locked_key(empty, *options), empty.outside / "asked"
    askpass = empty.write("askpass", f'#!/bin/sh\necho >> {asked}\necho "$SAID"\n', 0o755)
    env = {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", "SAID": "open sesame"}
    empty.cli("init", "--key", key, env=env)
    empty.declare("echo hello")
    asked.unlink()
    empty.certify(env=env)
    assert asked.read_text() == "\n"
    assert "is wrong" in empty.cli("run", "p", env=env | {"SAID": "barley"}, code=2).stderr
    assert "ssh-add" in empty.cli("daemon", env=env, code=2).stderr
    assert empty.git("log", "--format=%G?").split() == ["G"] * 4


def test_a_passphrase_is_typed_unseen(empty):
    words = ["init", "--key", locked_key(empty)]
    shown, code = at_a_terminal(empty, words, "Passphrase for", "open sesame")
    assert (code, "sesame" in shown) == (0, False)


def test_an_agent_signs_for_commands_sync_and_the_daemon(lab):
    key = locked_key(lab.alice, "-t", "rsa", "-b", "2048")
    carol = lab.join("carol", "--key", key)
    lab.enrol(carol)
    askpass = carol.write("askpass", "#!/bin/sh\necho open sesame\n", 0o755)
    with ssh_agent(lab.alice) as agent:
        carol.env |= agent
        carol.sh("ssh-add", key, env={"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"})
        made = [carol.run()["id"], carol.run("p", "--key", f"{key}.pub")["id"]]
        lab.alice.run()
        lab.alice.sync()
        assert carol.sync()["pushed"] == 2
        carol.daemon()
        made.append(carol.run()["id"])
        carol.drained()
        carol.stop_daemons()
        carol.sync()
    assert "ssh-agent does not hold" in carol.cli("run", "p", "--key", f"{key}.pub", code=2).stderr
    assert set(carol.git("log", "--format=%G?").split()) == {"G"}
    lab.assert_level(made, [carol])
