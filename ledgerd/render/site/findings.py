"""What the page of one finding shows."""

from typing import Any

from ledgerd.queries.claims import FindingStatus
from ledgerd.records.model import MAX_LEAVES
from ledgerd.render import claim_tables
from ledgerd.render.runs import claim_of
from ledgerd.render.site.dissent import output_text
from ledgerd.rules import findings


def summary(status: FindingStatus) -> dict[str, Any]:
    record, rows = status.record, status.rows
    keys = (record.base, record.other.row)
    return {
        "id": status.id,
        "record": record,
        "standing": str(status.standing),
        "sides": [
            {"id": key, "subject": row.subject, "name": claim_of(row)}
            for key, row in zip(keys, rows, strict=True)
        ],
        "changes": claim_tables.changes(*(row.definition for row in rows)),
    }


def page(status: FindingStatus) -> dict[str, Any]:
    record, sides = status.record, findings.sides(status.dossier, status.record)
    runs = [there.runs[there.rows[key].evidence[0]] for there, key in sides]
    return summary(status) | {
        "changed": claim_tables.changed(*(row.definition for row in status.rows)),
        "outputs": {n: [output_text(run.outputs[n]) for run in runs] for n in record.compared},
        "remarks": [*claim_tables.finding_remarks(status)],
        "is_exact": not status.rows[0].mask_set.tolerances,
        "is_cut": len(record.leaves) == MAX_LEAVES,
    }
