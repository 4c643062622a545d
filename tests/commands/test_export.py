"""Attestations, checked with in-toto's and securesystemslib's own libraries."""

import json

import pytest
from box import PROJECT
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from forge import new_key
from google.protobuf import json_format
from in_toto.models.metadata import Metadata
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey
from servers import ssh_agent


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "ecdsa -b 384", "ecdsa -b 521", "rsa"])
def test_the_envelope_verifies_with_the_key_in_the_policy(empty, kind):
    empty.cli("init", "--name", "alice", "--key", new_key(empty, "key", "-t", *kind.split()))
    empty.declare("""echo '{"pid": '$$', "gold": 5}'""", masks={"/pid": "a process ID"})
    done = empty.certify()
    said = empty.json("export", done["row"], "-o", "row.json")
    (signer,) = empty.json("signer", "list")["signers"]
    key = SSlibKey.from_crypto(load_ssh_public_key(signer["key"].encode()))
    envelope = Envelope.from_dict(json.loads((empty.path / "row.json").read_text()))
    assert list(envelope.verify([key], 1)) == [said["key"]["keyid"]]
    Metadata.load(empty.path / "row.json").verify_signature({"keyid": key.keyid, **key.to_dict()})
    Statement.copy_from_pb(
        json_format.Parse(envelope.payload, statement_pb2.Statement())
    ).validate()

    statement = json.loads(envelope.payload)
    written = [run["outputs"]["stdout"]["raw"] for run in done["runs"]]
    assert [one["digest"]["sha256"] for one in statement["subject"]] == written
    predicate, page = (
        statement["predicate"],
        (PROJECT / "docs/reference/attestations.md").read_text(),
    )
    assert (predicate["row"], predicate["ledger"]["tip"]) == (done["row"], empty.tip())
    assert all(f"`{name}`" in page for name in [statement["predicateType"], *predicate])
    envelope.payload = envelope.payload.replace(b"certified", b"contested")
    with pytest.raises(VerificationError):
        envelope.verify([key], 1)


def test_only_a_row_that_stands_at_the_hub_is_exported(lab):
    alice = lab.alice
    row = alice.certify()["row"]
    (reason,) = alice.json("export", row, code=2)["why_not"]
    assert reason["kind"] == "hub" and "hub has not confirmed" in reason["message"]
    alice.sync()
    assert json.loads(alice.cli("export", row).stdout).keys() == {
        "payload",
        "payloadType",
        "signatures",
    }
    assert "role certify" in alice.cli("export", row, "--key", new_key(alice, "x"), code=2).stderr
    alice.write("answer", "two")
    run = alice.run()["id"]
    refusal = alice.json("export", row, "-o", "row.json", code=1)["refusal"]
    assert (refusal["rule"], refusal["runs"]) == ("dissent", [run])
    assert not (alice.path / "row.json").exists()


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "ecdsa -b 521", "rsa"])
def test_an_agent_signs_it(empty, kind):
    private = new_key(empty, "key", "-t", *kind.split())
    with ssh_agent(empty) as agent:
        empty.env |= agent
        empty.sh("ssh-add", private)
        private.unlink()
        empty.cli("init", "--name", "alice", "--key", f"{private}.pub")
        empty.declare("echo a")
        said = empty.json("export", empty.certify()["row"], "-o", "row.json")
    public = load_ssh_public_key(private.with_suffix(".pub").read_bytes())
    key = SSlibKey.from_crypto(public, scheme=said["key"]["scheme"])
    assert Envelope.from_dict(json.loads((empty.path / "row.json").read_text())).verify([key], 1)
