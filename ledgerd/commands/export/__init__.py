"""`export`: writes a row as a signed in-toto Statement, or as a bundle."""

import json
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import field
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, Signature, SSlibKey  # type: ignore[attr-defined]

from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.commands.export.bundle import BundleChoice, write_bundle
from ledgerd.host import keys
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup, reliance
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.reliance import Unsure, require
from ledgerd.queries.view import current_view
from ledgerd.records import sshsig
from ledgerd.records.ids import plain
from ledgerd.records.model import Row
from ledgerd.render import masks, rows
from ledgerd.render.result import Result
from ledgerd.repo.audit import first_commit
from ledgerd.repo.writer import enrolled_name
from ledgerd.system import disk

PREDICATE_TYPE = "urn:ledgerd:predicate:repeated-run:v1"


class ExportResult(Result):
    payload: str
    payload_type: str = field(name="payloadType")
    signatures: list[dict[str, str]]
    statement: dict[str, Any]
    key: dict[str, Any]
    why_not: Sequence[Reason] = ()


@options.id_argument("ROW")
@options.value("-o --output", "Write here.", options.FILE)
@options.value("--bundle", "Write one file from which a reviewer can reproduce it.", options.FILE)
@options.flag("--dry-run", "With --bundle: only list what it would hold.")
@options.repeated("--leave-out NAME", "With --bundle: an input, file or output not to pack.")
@options.repeated("--include NAME", "With --bundle: pack this input or file, which Git ignores.")
@options.search_option
def command(
    identifier: str,
    *,
    output: Path | None,
    bundle: Path | None,
    dry_run: bool,
    leave_out: Sequence[str],
    include: Sequence[str],
    places: Sequence[Path],
) -> Result:
    """Write a certified row as an attestation, or as a bundle.

    An attestation is an in-toto Statement v1 in a DSSE envelope, signed with this host's key.

    Example: ledgerd export 3f9a1c -o row.intoto.json
    """
    if output if bundle else dry_run or leave_out or include or places:
        raise click.UsageError("-o is for an attestation, and the other options go with --bundle.")
    ledger = options.ledger()
    row = _reliable(ledger, identifier)
    if bundle:
        file = None if dry_run else bundle
        return write_bundle(ledger, row, file, places, BundleChoice(leave_out, include))
    tip = row.dossier.state.commit
    said = _statement(row, first_commit(ledger.git.objects, tip))
    envelope, key = _sealed(ledger, row, said)
    text = json.dumps(envelope)
    if output:
        disk.write_output(output, f"{text}\n".encode())
        text = f"wrote {output}, signed by {key['signer']}, verified up to {tip}"
    signed = envelope["payload"], envelope["payloadType"], envelope["signatures"]
    return ExportResult(*signed, said, key, lines=[text])


def _reliable(ledger: LocalLedger, text: str) -> RowStatus:
    """Return the row with this ID. Raises unless it may be relied on, and any hub has it."""
    view = current_view(ledger, ledger.audited_state())
    key, record = lookup.find(view.state, text, [Row])
    row = row_status(view.state.dossier(record.subject), key)
    require(reliance.of_row(view, row, ledger.paths).why_not, row.dissent)
    # An attestation travels alone, and cannot be called back.
    if view.hub and (row.id in view.hub.unpushed or view.hub.contact.stopped):
        message = f"the hub has not confirmed row {short(row.id)}"
        raise Unsure([Reason(ReasonKind.HUB, message, f"`{ledger.command('sync')}`")])
    return row


def _statement(status: RowStatus, root: str) -> dict[str, Any]:
    row, state = status.record, status.dossier.state
    # Under masks, runs that agree have different bytes, and the row speaks for each of them.
    outputs = [pair for run in status.evidence for pair in run.outputs.items()]
    written = {(name, out.raw): out.type for name, out in outputs if out.type != "absent"}
    for _, out in outputs:
        for name, digest in out.members.items():
            written[posixpath.join(out.path, name), digest] = "file"
    predicate = {
        "ledger": {"root": root, "tip": state.commit},
        "row": status.id,
        "standing": str(status.standing),
        "certifiedBy": row.signer,
        "procedure": row.procedure,
        "route": row.route,
        "subject": row.subject,
        "definition": plain(row.definition),
        "inputs": [{"name": i.name, "digest": {"sha256": i.sha256}} for i in row.definition.inputs],
        "outcome": row.outcome,
        "processes": row.processes,
        "laterProcesses": status.later_processes,
        "rulesOut": rows.strength_info(status.agreeing_processes).rules_out,
        "evidence": [
            {"run": key, "signer": run.signer, "grade": run.grade, "startedOn": run.at}
            for key, run in zip(row.evidence, status.evidence, strict=True)
        ],
        "maskSet": row.masks,
        "masks": msgspec.to_builtins(masks.accounts(row, status.evidence)),
        "setAside": rows.set_aside_runs(status),
        "facts": row.facts,
        "notes": list(rows.remarks(status)),
    }
    ran = {
        "source": [plain(one) | {"clean": one.clean} for one in rows.sources_of(status)],
        "trace": msgspec.to_builtins(rows.row_trace_info(status)),
        "require": row.require,
        "tolerance": msgspec.to_builtins(masks.tolerance_info(status)),
    }
    predicate |= {key: value for key, value in ran.items() if value}
    predicate["exact"] = not row.mask_set.tolerances
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [
            {"name": name, "digest": {"sha256": raw}, "annotations": {"type": kind}}
            for (name, raw), kind in written.items()
        ],
        "predicateType": PREDICATE_TYPE,
        "predicate": predicate,
    }


def _sealed(
    ledger: LocalLedger, row: RowStatus, statement: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the DSSE envelope, and the key that verifies it."""
    key_file = ledger.paths.key or ledger.home.host().key
    private, public = keys.private_or_agent(key_file, ledger.progress.secret)
    policy = row.dossier.state.policy
    name = enrolled_name(policy, public)
    if name not in policy.active("certify"):
        raise Problem("an attestation is signed by an active key with the role certify: use --key")
    payload = json.dumps(statement, sort_keys=True).encode()
    envelope = Envelope(payload, "application/vnd.in-toto+json", {})
    if private:
        signer = CryptoSigner(private)
        key = signer.public_key
        envelope.sign(signer)
    else:
        # An agent cannot make RSA-PSS.
        scheme = "rsa-pkcs1v15-sha256" if public.startswith("ssh-rsa") else None
        key = SSlibKey.from_crypto(sshsig.load_public(public), None, scheme)
        signature = Signature(key.keyid, keys.agent_sign_plainly(public, envelope.pae()).hex())
        key.verify_signature(signature, envelope.pae())
        envelope.signatures[key.keyid] = signature
    return envelope.to_dict(), {"keyid": key.keyid, **key.to_dict(), "signer": name}
