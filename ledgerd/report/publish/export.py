"""A certified row as an in-toto Statement. See docs/reference/attestations.md."""

import posixpath
from typing import Any

import msgspec

from ledgerd.queries.claims import RowStatus
from ledgerd.records.ids import plain
from ledgerd.records.model import Output
from ledgerd.report.parts import instruments, masks, provenance, rows, tolerances

PREDICATE_TYPE = "urn:ledgerd:predicate:repeated-run:v1"


def statement(status: RowStatus, root: str) -> dict[str, Any]:
    row, state = status.record, status.dossier.state
    # Under masks, runs that agree have different bytes, and the row speaks for each of them.
    outputs = (pair for run in status.evidence for pair in run.outputs.items())
    written = {(name, out.raw): out.type for name, out in outputs if out.type != "absent"}
    members = [
        pair for run in status.evidence for out in run.outputs.values() for pair in _files(out)
    ]
    written |= dict.fromkeys(members, "file")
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
        "rulesOut": instruments.strength_json(status.agreeing_processes).rules_out,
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
        "source": [plain(one) | {"clean": one.clean} for one in provenance.sources_of(status)],
        "trace": msgspec.to_builtins(provenance.row_trace_json(status)),
        "require": row.require,
        "tolerance": msgspec.to_builtins(tolerances.tolerance_json(status)),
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


def _files(out: Output) -> list[tuple[str, str]]:
    return [(posixpath.join(out.path, name), digest) for name, digest in out.members.items()]
