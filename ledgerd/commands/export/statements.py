"""A row as an in-toto Statement, with ledgerd's own predicate or with SLSA provenance.

docs/reference/attestations.md describes both.
"""

import posixpath
from typing import Any

import msgspec

from ledgerd.base.errors import Problem
from ledgerd.base.text import short, visible
from ledgerd.formats.parts import EMPTY, TREES
from ledgerd.queries.artifacts import files_in
from ledgerd.queries.claims import RowStatus
from ledgerd.records.ids import is_digest, plain
from ledgerd.records.model import ABSENT, Revision, Run
from ledgerd.render import masks, rows, toolchain
from ledgerd.rules import requirements, toolchains
from ledgerd.rules.dissent import is_trusted
from ledgerd.store.kept import Kept

PREDICATE_TYPE = "urn:ledgerd:predicate:repeated-run:v1"
SLSA_TYPE = "https://slsa.dev/provenance/v1"
BUILD_TYPE = "urn:ledgerd:build-type:procedure:v1"

Json = dict[str, Any]


def repeated_run(status: RowStatus, root: str, kept: Kept) -> Json:
    """Return the statement of all that the row claims. `root` is the ledger's first commit."""
    row = status.record
    predicate = {
        **_claim(status, root),
        "procedure": row.procedure,
        "route": row.route,
        "subject": row.subject,
        "definition": plain(row.definition),
        "inputs": _inputs(status),
        "outcome": row.outcome,
        "laterProcesses": status.later_processes,
        "rulesOut": rows.strength_info(status.agreeing_processes).rules_out,
        "evidence": [
            {"run": key, "signer": run.signer, "grade": run.grade, "startedOn": run.at}
            for key, run in zip(row.evidence, status.evidence, strict=True)
        ],
        "maskSet": row.masks,
        "setAside": rows.set_aside_runs(status),
        "facts": row.facts,
    }
    ran = {
        "source": [plain(one) | {"clean": one.clean} for one in rows.sources_of(status)],
        "trace": msgspec.to_builtins(rows.row_trace_info(status)),
        "toolchain": toolchain.of_claim(status),
        "require": row.require,
        "tolerance": msgspec.to_builtins(masks.tolerance_info(status)),
    }
    predicate |= {key: value for key, value in ran.items() if value}
    # A statement must be about something. A record's ID is the SHA-256 of its file.
    itself = _descriptor(f"{status.id}.toml", status.id, type="row")
    return _statement(_subjects(status, kept) or [itself], PREDICATE_TYPE, predicate)


def provenance(status: RowStatus, root: str, kept: Kept) -> Json:
    """Return SLSA provenance v1 for the row's products. Raise Problem if it has none."""
    row, subjects = status.record, _subjects(status, kept)
    if not subjects:
        raise Problem(
            f"row {short(status.id)} has no product, and provenance is about products. A stream, a "
            "log, bytecode and an empty file are none. Have the command write a file, name it in "
            "`outputs`, and certify it again. Or export it without --slsa."
        )
    key = _build(status)
    run = status.dossier.runs[key]
    used = _toolchain(status, run)
    asked = {k: v for k, v in plain(row.definition).items() if k != "inputs"}
    predicate = {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": {"procedure": row.procedure, "route": row.route, **asked},
            "internalParameters": _claim(status, root),
            "resolvedDependencies": [
                *([_source(run.source)] if run.source else []),
                *(one | {"annotations": {"type": "input"}} for one in _inputs(status)),
                *(
                    {"name": name, "annotations": {"type": "toolchain", "value": value}}
                    for name, value in sorted(used.items())
                    if value != ABSENT
                ),
            ],
        },
        "runDetails": {
            "builder": {
                "id": f"urn:ledgerd:builder:{root}:{run.signer}",
                "version": {"ledgerd": str(run.conditions.get("ledgerd", ""))},
            },
            "metadata": {"invocationId": key, "startedOn": run.at}
            | ({"finishedOn": run.ended} if run.ended else {}),
        },
    }
    return _statement(subjects, SLSA_TYPE, predicate)


def names_a_commit(statement: Json) -> bool:
    """Whether this provenance says which commit was built."""
    every = statement["predicate"]["buildDefinition"]["resolvedDependencies"]
    return any("gitCommit" in one.get("digest", {}) for one in every)


def _statement(subjects: list[Json], kind: str, predicate: Json) -> Json:
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": kind,
        "predicate": predicate,
    }


def _claim(status: RowStatus, root: str) -> Json:
    """Return what both predicates say of the row, with all that weakens it."""
    row = status.record
    return {
        "ledger": {"root": root, "tip": status.dossier.state.commit},
        "row": status.id,
        "standing": str(status.standing),
        "certifiedBy": row.signer,
        "processes": row.processes,
        "exact": requirements.is_exact(status.evidence, row.mask_set),
        "masks": msgspec.to_builtins(masks.accounts(row, status.evidence)),
        "trusts": row.trusts,
        "notes": list(rows.remarks(status)),
    }


def _descriptor(name: str, sha256: str, **annotations: object) -> Json:
    return {"name": name, "digest": {"sha256": sha256}, "annotations": annotations}


def _inputs(status: RowStatus) -> list[Json]:
    return [
        {"name": i.name, "digest": {"sha256": i.sha256}} for i in status.record.definition.inputs
    ]


def _subjects(status: RowStatus, kept: Kept) -> list[Json]:
    """Return the products that `get` writes for the row: those of the first run that it cites."""
    first, *others = (_products(run, kept) for run in status.evidence)
    return [
        _descriptor(name, digest, type=kind, exact=all(o.get(name) == first[name] for o in others))
        for name, (digest, kind) in sorted(first.items())
    ]


def _products(run: Run, kept: Kept) -> dict[str, tuple[str, str]]:
    """Return the hash and the type of each product, by its path."""
    found = {}
    for name, out in run.outputs.items():
        if not (out.size and out.type in ("file", *TREES) and requirements.is_product(run, name)):
            continue
        top = name if is_digest(out.path) else out.path
        inside = files_in(out, kept) if out.type in TREES else {}
        # Its own hash stands for the files that this host cannot name.
        if out.type == "file" or not kept.has(out.raw):
            found[visible(top or name)] = out.raw, str(out.type)
        for path, digest in inside.items():
            # An empty one would vouch for any file that was cut short.
            if not (path.endswith(requirements.NO_PRODUCTS) or digest == EMPTY or is_digest(path)):
                found[visible(posixpath.normpath(posixpath.join(top, path)))] = digest, "file"
    return found


def _build(status: RowStatus) -> str:
    """Return the run to describe: one that made the subjects' bytes, at a commit if any did."""
    dossier, first = status.dossier, status.evidence[0]
    names = [name for name in first.outputs if requirements.is_product(first, name)]

    def made_them(run: Run) -> bool:
        return all(
            name in run.outputs and run.outputs[name].raw == first.outputs[name].raw
            for name in names
        )

    def worth(key: str) -> tuple[bool, bool]:
        run = dossier.runs[key]
        return bool(run.source and run.source.clean), bool(run.trace)

    later = (key for key in status.member_of if is_trusted(dossier, key))
    runs = {key: dossier.runs[key] for key in (*status.record.evidence, *later)}
    # Another instrument runs another command than the one that is stated.
    usual = (key for key, run in runs.items() if run.trace or not run.instrument)
    return max((key for key in usual if made_them(runs[key])), key=worth)


def _toolchain(status: RowStatus, run: Run) -> dict[str, str]:
    """Return a run's toolchain. One that was not traced gets the names of a trace that fits it."""
    own = toolchains.of_run(run)
    agreeing = (status.dossier.runs[k] for k in status.member_of if is_trusted(status.dossier, k))
    traced = (toolchains.of_run(one) for one in agreeing if one.trace and not run.trace)
    return {**next((one for one in traced if not toolchains.conflicts(one, own)), {}), **own}


def _source(source: Revision) -> Json:
    """Name the commit only if it is what was built."""
    about: Json = {"type": "source", "clean": source.clean}
    if source.folder:
        about["folder"] = source.folder
    if source.clean and source.commit:
        return {"name": "source", "digest": {"gitCommit": source.commit}, "annotations": about}
    return {"name": "source", "annotations": about | {"changedFrom": source.commit or ""}}
