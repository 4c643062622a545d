"""Whose bytes must last, and which bytes a run has."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ledgerd.formats import parts
from ledgerd.formats.masked_file import printed_index
from ledgerd.formats.parts import TREES
from ledgerd.records.model import Output, Run
from ledgerd.rules import dissent
from ledgerd.rules.state import Dossier
from ledgerd.runner.run_record import why_unjudged
from ledgerd.store.kept import Kept, NotKept


def worth_sharing(dossier: Dossier) -> set[str]:
    """Dissent, what it dissents from, each claim's first evidence, and each reference."""
    runs = dossier.runs
    keys = {key for key, run in runs.items() if run.end == "failed"}
    keys |= {row.evidence[0] for row in dossier.rows.values()}
    near = {run.masks: key for key, run in reversed(runs.items()) if run.mask_set.reference}
    keys.update(near.values())
    for row in dossier.rows.values():
        said = dissent.verdicts(dossier, row.masks, row.outcome)
        keys |= {key for key in said if said[key] is not dissent.Verdict.AGREES}
    complete = {key: (run.masks, run.outcome) for key, run in runs.items() if run.outcome}
    if not dossier.live_rows and len(set(complete.values())) > 1:
        keys |= complete.keys()
    return keys


def worth_keeping(dossier: Dossier) -> set[str]:
    """Also unjudged and rejudged runs, and each signer's last trace."""
    runs = dossier.runs
    keys = worth_sharing(dossier) | {key for key, run in runs.items() if why_unjudged(run)}
    keys |= {record.run for record in dossier.rejudgements.values()}
    traced = {run.signer: key for key, run in runs.items() if run.trace and run.outcome}
    return keys | {*traced.values()}


def may_be_cited_first(dossier: Dossier) -> set[str]:
    """By a row that another host makes, or has made and not yet sent."""
    runs = reversed(dossier.runs.items())
    firsts = {(run.route, run.masks, run.outcome, run.signer): key for key, run in runs}
    return {key for key in firsts.values() if dossier.runs[key].outcome}


def for_others(run: Run, kept: Kept) -> Iterator[str]:
    """Inputs stay here, but for those without which the run cannot be judged."""
    yield from run.logs.values()
    yield from of_outputs(run.files.values(), kept)
    judged_by = {rule.input for rule in run.mask_set.against.values()}
    for item in run.definition.inputs:
        if judged_by & {
            item.name,
            run.staged[item.name].param if item.name in run.staged else None,
        }:
            yield item.sha256


def of_run(run: Run, kept: Kept) -> Iterator[str]:
    yield from run.logs.values()
    yield from filter(None, [run.trace and run.trace.listing])
    yield from (item.sha256 for item in run.definition.inputs)
    yield from of_outputs(run.files.values(), kept)


def of_outputs(outputs: Iterable[Output], kept: Kept) -> Iterator[str]:
    for output in outputs:
        yield from (output.raw, *output.sidecars.values(), output.decoded or "")
        with suppress(NotKept):
            if output.type in TREES:
                yield from (m.sha256 for m in parts.parse_manifest(kept.fetch(output.raw).read()))
        with suppress(NotKept):
            if output.decoded:
                yield from (e.get("json", "") for e in printed_index(output, kept.fetch).values())
