"""The first page's list of rows, and all that they can be found by."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ledgerd.base.text import visible
from ledgerd.commands.report.subject import later_signers
from ledgerd.commands.table.entries import TableEntry
from ledgerd.queries.claims import RowStatus, waiting_of
from ledgerd.queries.lineage import LineageGraph
from ledgerd.queries.subjects import FAILED, UNREPEATED
from ledgerd.queries.survey import Item, Survey
from ledgerd.records.model import Run, as_list
from ledgerd.render import claim_tables, toolchain
from ledgerd.render.rows import source_cell, trace_cell
from ledgerd.render.runs import call_of
from ledgerd.repo.hub import CommittedRecord
from ledgerd.rules.state import Dossier

_Listed = dict[str, Any]

_FURTHEST, _MOST_UPSTREAM = 4, 12
_TRACED = {"complete": "traced", "partial": "traced in part", "format 2": "traced in format 2"}
_IN_DOUBT = ("contested", "unsupported", "unresolved", UNREPEATED, FAILED, "waiting")
_RANKS = {name: rank for rank, name in enumerate([*_IN_DOUBT, "", "unclaimed", "withdrawn"])}


def listing(
    found: Survey,
    entries: Mapping[str, TableEntry],
    dossiers: Mapping[str, Dossier],
    graph: LineageGraph,
) -> list[_Listed]:
    """Return the lines of the first page. What is in doubt comes first, and then the newest."""
    every = [(item.record.at, _claimed(entries[item.id], item)) for item in found.items]
    certified = {(r["subject"], r["route"]): r for _, r in every if r["standing"] == "certified"}
    for dossier in dossiers.values():
        for one in waiting_of(dossier):
            note = claim_tables.need_text(one)
            row = certified.get((dossier.subject, one.record.route))
            if row:
                # The policy has been raised since, and one line for both is clearer than two.
                row["notes"] = [*row["notes"], f"waiting: a row under today's policy {note}"]
            else:
                row = _bare(one.id, "waiting", one.record) | {"signers": one.signers}
                row |= {"counted": str(len(one.runs)), "notes": [f"its row {note}"]}
                every.append((one.record.at, row))
    for key in dossiers.keys() - {row["subject"] for _, row in every}:
        every.append((dossiers[key].first_run.at, _bare(key, "unclaimed", dossiers[key].first_run)))
    every.sort(key=lambda pair: (pair[0], pair[1]["id"]), reverse=True)
    every.sort(key=lambda pair: _RANKS.get(pair[1]["standing"], _RANKS[""]))
    for _, row in every:
        earlier = [dossiers[key].first_run for key in _upstream(graph, row["subject"])]
        swept = [call_of(run) for run in earlier if len(run.definition.params) > len(run.sources)]
        row["after"] = [f"after {name}" for name in swept[:1]]
        row["words"] = sorted({*_words(dossiers[row["subject"]]), *swept} - {""})
    return [{key: _visible(value) for key, value in row.items() if value} for _, row in every]


def _upstream(graph: LineageGraph, subject: str) -> list[str]:
    """Return the nearest subjects that it descends from."""
    found = {subject: None}
    for _ in range(_FURTHEST):
        for key in [*found][:_MOST_UPSTREAM]:
            found |= dict.fromkeys(graph.neighbours(key, upstream=True)[:_MOST_UPSTREAM])
    return [*found][1:_MOST_UPSTREAM]


def _bare(key: str, standing: str, run: Run) -> _Listed:
    about = {"id": key, "subject": run.subject, "standing": standing}
    return about | {"route": run.route, "procedure": call_of(run)}


def _claimed(one: TableEntry, item: Item) -> _Listed:
    ran = []
    if isinstance(item.status, RowStatus):
        ran += [f"commit {source_cell(item.status)}"] if one.source else []
        trace = trace_cell(item.status)
        ran.append(_TRACED.get(trace, trace))
    return {
        **{key: getattr(one, key) for key in ("id", "subject", "standing", "route", "counted")},
        "tag": "within tolerance" if item.record.mask_set.tolerances else "",
        "procedure": call_of(item.record),
        "inputs": one.input_texts(),
        "outputs": one.output_texts(),
        "signers": [*one.signers, *later_signers(item)],
        "masks": [f"{account.key} {account.why}" for account in one.masks],
        "judging": one.judging_texts(),
        "ran": [*ran, "sandbox"] if one.sandbox else ran,
        "notes": [one.cause] if one.cause else one.notes,
        "facts": one.fact_texts(),
    }


def _words(dossier: Dossier) -> Iterator[str]:
    """Yield the names that a subject can be found by, and that the list does not show."""
    subject = dossier.first_run.definition
    # The name has only a hash of a long value, or of a file.
    given = dossier.first_run.sources
    for name, value in subject.params.items():
        yield from (f"{name}={given.get(text, text)}" for text in as_list(value))
    yield from (item.name for item in subject.inputs)
    yield from (text for spec in subject.outputs.values() for text in (spec.path, *spec.globs))
    yield from subject.packages
    yield from (claim.signer for claim in (*dossier.rows.values(), *dossier.outcome_sets.values()))
    for run in dossier.runs.values():
        yield from (run.signer, run.procedure, run.route)
        yield from (str(run.conditions.get(name, "")) for name in ("host", "node"))
        yield from (text for n, out in run.files.items() for text in (n, out.path, *out.members))


def packages(
    found: Survey, every: Sequence[_Listed], dossiers: Mapping[str, Dossier]
) -> dict[str, list[int]]:
    """Return the places of the rows that used each set of packages. Many rows share one set."""
    agreeing = {item.id: item.status.member_of for item in found.items if item.status}
    places = defaultdict(list)
    for place, row in enumerate(every):
        runs = dossiers[row["subject"]].runs
        every_run = [runs[key] for key in agreeing.get(row["id"], runs)]
        own = toolchain.distinct([run for run in every_run if run.trace] or every_run)
        used = {" ".join(pair) for run in own for pair in toolchain.packages(run).items()}
        if used:
            places[" ".join(sorted(used))].append(place)
    return places


def _visible(value: str | list[str]) -> str | list[str]:
    return visible(value) if isinstance(value, str) else [visible(text) for text in value]


def hashes(
    found: Survey, every: Sequence[_Listed], dossiers: Mapping[str, Dossier]
) -> dict[str, dict[str, list[int]]]:
    """Return the places of the rows that each hash leads to, in one part for each first digit."""
    own = {row["id"]: place for place, row in enumerate(every) if row["standing"] != "waiting"}
    of_subject, leads = defaultdict(list), defaultdict(set)
    for place, row in enumerate(every):
        of_subject[row["subject"]].append(place)
    for key, place in own.items():
        leads[key].add(place)
    for subject, dossier in dossiers.items():
        for key in _hashes_of(dossier):
            leads[key].update(of_subject[subject])
        for key, finding in dossier.findings.items():
            leads[key] |= {own[finding.base], own[finding.other.row]}
    for oid in found.line:
        leads[oid] |= leads[CommittedRecord(found.state.objects, oid).id]
    parts: dict[str, dict[str, list[int]]] = {digit: {} for digit in "0123456789abcdef"}
    for key in sorted(key for key in leads if leads[key]):
        parts[key[0]][key] = sorted(leads[key])
    return parts


def _hashes_of(dossier: Dossier) -> Iterator[str]:
    yield from (dossier.subject, *dossier.runs, *dossier.set_asides, *dossier.withdrawals)
    yield from (item.sha256 for item in dossier.first_run.definition.inputs)
    for key, again in dossier.rejudgements.items():
        yield from (key, again.outcome or key, *(out.digest for out in again.outputs.values()))
    for run in dossier.runs.values():
        yield from filter(None, [run.outcome, run.source and run.source.commit])
        for out in run.files.values():
            yield from (out.raw, out.digest, *out.members.values())
