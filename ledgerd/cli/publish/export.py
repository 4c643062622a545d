import json
from pathlib import Path
from typing import Any

import click
from msgspec import field

from ledgerd.cli import options
from ledgerd.repo import audit
from ledgerd.report.publish.export import statement
from ledgerd.report.reply import Json, Reply
from ledgerd.system import disk
from ledgerd.workflows.sharing.export import certified, sealed


class ExportJson(Json):
    payload: str
    payload_type: str = field(name="payloadType")
    signatures: list[dict[str, str]]
    statement: dict[str, Any]
    key: dict[str, Any]


@options.id_argument("ROW")
@options.value("-o --output", "Write here.", options.FILE)
@options.value("--bundle", "Write one file from which a reviewer can reproduce it.", options.FILE)
@options.flag("--dry-run", "With --bundle: only list what it would hold.")
@options.repeated("--leave-out NAME", "With --bundle: an input, file or output not to pack.")
@options.repeated("--include NAME", "With --bundle: pack this input or file, which Git ignores.")
@options.search_option
def command(
    identifier: str,
    output: Path | None,
    bundle: Path | None,
    dry_run: bool,
    leave_out: tuple[str, ...],
    include: tuple[str, ...],
    places: tuple[Path, ...],
) -> Reply:
    """Write a certified row as an attestation, or as a bundle.

    An attestation is an in-toto Statement v1 in a DSSE envelope, signed with this host's key.

    Example: ledgerd export 3f9a1c -o row.intoto.json
    """
    if output if bundle else dry_run or leave_out or include or places:
        raise click.UsageError("-o is for an attestation, and the other options go with --bundle.")
    session = options.session()
    row = certified(session, identifier)
    if bundle:
        from ledgerd.report.publish.bundle import packed_reply, page
        from ledgerd.workflows.sharing.bundle import Choice, pack

        file = None if dry_run else bundle
        return packed_reply(
            pack(session, row, file, places, Choice(leave_out, include), page), file
        )
    tip = row.dossier.state.commit
    said = statement(row, audit.first_commit(session.git.objects, tip))
    envelope, key = sealed(session, row, said)
    text = json.dumps(envelope)
    if output:
        disk.write_output(output, f"{text}\n".encode())
        text = f"wrote {output}, signed by {key['signer']}, verified up to {tip}"
    signed = envelope["payload"], envelope["payloadType"], envelope["signatures"]
    return Reply(0, ExportJson(*signed, said, key), [text])
