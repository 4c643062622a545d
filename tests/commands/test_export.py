"""Attestations, checked with in-toto's and securesystemslib's own libraries."""

import base64
import json
import shutil

import pytest
from box import PROJECT
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from forge import new_key
from google.protobuf import json_format
from in_toto.models.metadata import Metadata
from in_toto_attestation.predicates.provenance.v1 import provenance_pb2
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.resource_descriptor import ResourceDescriptor
from in_toto_attestation.v1.statement import Statement
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey
from servers import ssh_agent
from sources import commit, git

from ledgerd.records.ids import sha256


def checked(said):
    """The signed statement, once in-toto's own types have taken it."""
    payload = base64.b64decode(said["payload"])
    Statement.copy_from_pb(json_format.Parse(payload, statement_pb2.Statement())).validate()
    statement = json.loads(payload)
    if statement["predicateType"] == "https://slsa.dev/provenance/v1":
        read = json_format.ParseDict(statement["predicate"], provenance_pb2.Provenance())
        assert read.build_definition.build_type and read.run_details.builder.id
        assert read.build_definition.external_parameters
        for one in read.build_definition.resolved_dependencies:
            ResourceDescriptor.copy_from_pb(one).validate()
    return statement


def names_in(statement):
    found = {one["name"]: one["digest"]["sha256"] for one in statement["subject"]}
    assert len(found) == len(statement["subject"])
    return found


def dependencies(statement):
    every = statement["predicate"]["buildDefinition"]["resolvedDependencies"]
    return {one["name"]: one for one in every}


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "ecdsa -b 384", "ecdsa -b 521", "rsa"])
def test_the_envelope_verifies_with_the_key_in_the_policy(empty, kind):
    empty.cli("init", "--name", "alice", "--key", new_key(empty, "key", "-t", *kind.split()))
    command = """echo '{"pid": '$$', "gold": 5}' > save.json"""
    empty.declare(command, outputs=["save.json"], masks={"/pid": "a process ID"})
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
    empty.cli("get", f"{done['row']}:save.json", "-o", "got")
    assert names_in(statement) == {"save.json": sha256((empty.path / "got").read_bytes())}
    assert not (statement["predicate"]["exact"] or statement["subject"][0]["annotations"]["exact"])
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


def test_provenance_has_the_commit_the_products_and_the_toolchain(box):
    box.write("in", "x\n")
    box.declare("cat in > out; echo done", inputs=["in"], outputs=["out"], trace=True)
    head = commit(box)
    git(box, "remote", "add", "origin", "https://me:hunter2@forge.invalid/app.git")
    row = box.certify()["row"]
    statement = checked(box.json("export", row, "--slsa"))
    assert names_in(statement) == {"out": sha256(b"x\n")}
    used = dependencies(statement)
    assert used["source"]["digest"] == {"gitCommit": head}
    assert used["in"]["digest"] == {"sha256": sha256(b"x\n")}
    run = box.record(statement["predicate"]["runDetails"]["metadata"]["invocationId"])
    assert {"os", "deb:coreutils"} <= used.keys()
    assert used["deb:coreutils"]["annotations"]["value"] == run["toolchain"]["deb:coreutils"]
    claim = statement["predicate"]["buildDefinition"]["internalParameters"]
    assert (claim["row"], claim["exact"]) == (row, True)
    assert not any(text in json.dumps(statement) for text in ("forge.invalid", str(box.top)))
    page = (PROJECT / "docs/reference/attestations.md").read_text()
    assert all(f"`{name}`" in page for name in claim)


def test_provenance_names_no_commit_that_was_not_built(box):
    box.declare("cat in > out", inputs=["in"], outputs=["out"])
    box.write("in", "committed")
    commit(box)
    box.write("in", "edited")
    row = box.certify()["row"]
    done = box.cli("export", row, "--slsa")
    assert "digest" not in dependencies(checked(json.loads(done.stdout)))["source"]
    head = commit(box)
    box.sh("sh", "-c", done.stderr.split("`")[1] + " --gap=0")
    source = dependencies(checked(box.json("export", row, "--slsa")))["source"]
    assert source["digest"] == {"gitCommit": head}


@pytest.mark.parametrize("options", [(), ("--slsa",)])
def test_subjects_are_products_each_named_once(box, options):
    made = "dist/a dist/b.log dist/c.pyc \"dist/$(printf 'd\\377')\" top.log"
    outputs = {
        "folder": "dist",
        "again": "dist/a",
        "glob": ["dist/a*"],
        "log": "top.log",
        "said": {"from": "stdout"},
        "signal": {"path": "dist/a", "pattern": "x"},
    }
    command = f"mkdir dist; echo x | tee {made}; : > dist/stamp; ln -s a dist/link"
    box.declare(command, outputs=outputs)
    row = box.certify()["row"]
    found = names_in(checked(box.json("export", row, *options)))
    assert found == dict.fromkeys(["dist/a", "dist/d\\udcff"], sha256(b"x\n"))
    shutil.rmtree(box.ledger / "kept")
    assert names_in(checked(box.json("export", row, *options))).keys() == {"dist", "dist/a", "glob"}


def test_a_row_with_no_product_has_no_provenance_and_is_its_own_subject(box):
    box.declare("echo a")
    row = box.certify()["row"]
    assert "has no product" in box.cli("export", row, "--slsa", "-o", "x", code=2).stderr
    assert not (box.path / "x").exists()
    ((name, digest),) = names_in(checked(box.json("export", row))).items()
    (path,) = (p for p in box.git("ls-tree", "-r", "--name-only", "main").split() if name in p)
    assert digest == sha256(box.git("show", f"main:{path}").encode() + b"\n")


def test_a_masked_log_leaves_it_exact_and_a_masked_archive_does_not(box):
    outputs = {"a": "a", "said": {"from": "stdout"}}
    box.declare("echo hi > a; echo $$; echo ok", outputs=outputs, masks={"said:/0": "a PID"})
    assert checked(box.json("export", box.certify()["row"]))["predicate"]["exact"]
    command = "echo hi > a; tar cf app.tar --mtime=@$$ a"
    box.declare(command, outputs=["app.tar"], masks={"/*/mtime": "a clock"})
    statement = checked(box.json("export", box.certify()["row"], "--slsa"))
    assert not statement["predicate"]["buildDefinition"]["internalParameters"]["exact"]
    run = box.record(statement["predicate"]["runDetails"]["metadata"]["invocationId"])
    assert names_in(statement) == {"app.tar": run["outputs"]["app.tar"]["raw"]}


@pytest.mark.parametrize("trace", [False, True])
def test_a_bundle_of_a_row_whose_evidence_was_rejudged(box, trace):
    command = """echo '{"pid": '$$', "gold": 5, "loss": 0.5000000'$$'}' > save.json"""
    box.declare(command, outputs=["save.json"], trace=trace)
    box.certify(code=1)
    masks = {"/pid": "a process ID", "/loss": {"rtol": 1e-3, "why": "noise"}}
    box.declare(command, outputs=["save.json"], trace=trace, masks=masks)
    box.cli("export", box.certify()["row"], "--bundle", file := box.outside / "row.zip")
    assert box.another("reviewer").json("reproduce", file, "--yes")["ok"]
