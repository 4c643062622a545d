"""`export`: writes a row as a signed in-toto Statement, or as a bundle."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import field, structs
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, Signature, SSlibKey  # type: ignore[attr-defined]

from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import short
from ledgerd.commands import options
from ledgerd.commands.export import statements
from ledgerd.commands.export.bundle import BundleChoice, write_bundle
from ledgerd.host import keys
from ledgerd.ledger import LocalLedger
from ledgerd.project import config
from ledgerd.queries import lookup, reliance, steps
from ledgerd.queries.claims import RowStatus, row_status
from ledgerd.queries.planner import Planner
from ledgerd.queries.reliance import Unsure, require
from ledgerd.queries.view import View, current_view
from ledgerd.records import sshsig
from ledgerd.records.model import Row
from ledgerd.render.result import Result
from ledgerd.repo.audit import first_commit
from ledgerd.repo.writer import enrolled_name
from ledgerd.system import disk


class ExportResult(Result):
    payload: str
    payload_type: str = field(name="payloadType")
    signatures: list[dict[str, str]]
    statement: dict[str, Any]
    key: dict[str, Any]
    why_not: Sequence[Reason] = ()


@options.words("words", "ROW... | PROCEDURE [NAME=VALUE]...", options.claims, required=True)
@options.value("-o --output", "Write here.", options.FILE)
@options.flag("--slsa", "Write SLSA provenance v1 for its products.")
@options.value("--bundle", "Write one file from which a reviewer can reproduce it.", options.FILE)
@options.flag("--dry-run", "With --bundle: only list what it would hold.")
@options.repeated("--leave-out NAME", "With --bundle: an input, file or output not to pack.")
@options.repeated("--include NAME", "With --bundle: pack this input or file, which Git ignores.")
@options.search_option
def command(
    words: Sequence[str],
    *,
    output: Path | None,
    slsa: bool,
    bundle: Path | None,
    dry_run: bool,
    leave_out: Sequence[str],
    include: Sequence[str],
    places: Sequence[Path],
) -> Result:
    """Write a certified row as an attestation, or as a bundle.

    An attestation is an in-toto Statement v1 in a DSSE envelope, signed with this host's key. A
    bundle may hold several rows, or those of a procedure's whole sweep.

    Example: ledgerd export 3f9a1c -o row.intoto.json
    """
    if (output or slsa) if bundle else dry_run or leave_out or include or places:
        raise click.UsageError("-o and --slsa are for an attestation, and the rest for --bundle.")
    ledger = options.ledger()
    view = current_view(ledger, ledger.audited_state())
    row, *others = rows = [_reliable(ledger, view, key) for key in _row_ids(ledger, view, words)]
    if bundle:
        file = None if dry_run else bundle
        return write_bundle(ledger, rows, file, places, BundleChoice(leave_out, include))
    if others:
        raise click.UsageError(f"an attestation is of one row, and these are {len(rows)}.")
    tip = row.dossier.state.commit
    make = statements.provenance if slsa else statements.repeated_run
    said = make(row, first_commit(ledger.git.objects, tip), ledger.kept)
    if slsa and not statements.names_a_commit(said):
        again = ledger.command("certify", row.record.procedure, "--again")
        ledger.progress.note(
            "it names no commit, since no run made these bytes from a clean checkout. Commit "
            f"ledgerd.toml and the inputs, run `{again}`, and export it again"
        )
    envelope, key = _sealed(ledger, row, said)
    text = json.dumps(envelope)
    if output:
        disk.write_output(output, f"{text}\n".encode())
        text = f"wrote {output}, signed by {key['signer']}, verified up to {tip}"
    signed = envelope["payload"], envelope["payloadType"], envelope["signatures"]
    return ExportResult(*signed, said, key, lines=[text])


def _row_ids(ledger: LocalLedger, view: View, words: Sequence[str]) -> list[str]:
    """Return the rows that are named, or today's of each case of the procedures that are."""
    planner = Planner(ledger)
    are_ids = all(lookup.looks_like_id(one) and lookup.is_known(view.state, one) for one in words)
    has_names = not are_ids and config.locate(ledger.paths.config)
    names = planner.project.names() if has_names else []
    typed = [word for word in words if word not in names and "=" not in word]
    found = [lookup.find(view.state, word, [Row])[0] for word in typed]
    others = [word for word in words if word not in typed]
    selection = steps.select(planner, others, {}, every=True) if others else None
    for step in (one for one in selection.steps if one.name in others) if selection else ():
        answer = planner.assess(step, view).answer
        require([structs.replace(one, message=f"{step}: {one.message}") for one in answer.why_not])
        found += [answer.row.id] if answer.row else []
    if not found:
        raise click.UsageError("give a row's ID, or a procedure's name.")
    return list(dict.fromkeys(found))


def _reliable(ledger: LocalLedger, view: View, text: str) -> RowStatus:
    """Return the row with this ID. Raises unless it may be relied on, and any hub has it."""
    key, record = lookup.find(view.state, text, [Row])
    row = row_status(view.state.dossier(record.subject), key)
    require(reliance.of_row(view, row, ledger.paths).why_not, row.dissent)
    # An attestation travels alone, and cannot be called back.
    if view.hub and (row.id in view.hub.unpushed or view.hub.contact.stopped):
        message = f"the hub has not confirmed row {short(row.id)}"
        raise Unsure([Reason(ReasonKind.HUB, message, f"`{ledger.command('sync')}`")])
    return row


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
