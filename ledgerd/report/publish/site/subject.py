"""What the page of one subject shows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.outputs.decoders.sets import named_by
from ledgerd.outputs.diff.outputs import NOT_KEPT
from ledgerd.outputs.masks import paths, select
from ledgerd.outputs.node import Undecodable
from ledgerd.records.model import Run
from ledgerd.repo.queries.claims import RowStatus
from ledgerd.report.parts import differences, fields, instruments, names
from ledgerd.report.parts.masks import MaskJson
from ledgerd.report.publish import entries
from ledgerd.report.publish.site import figures
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier
from ledgerd.store.kept import Kept, NotKept
from ledgerd.workflows.explain import explain
from ledgerd.workflows.inspecting.survey import Item

_COLOURS = 6
_MOST_RUNS, _MOST_DIFFS, _MOST_VALUES = 500, 8, 3
# Looking inside an output is only for illustration, and must not make a report slow.
_LARGEST_SAMPLED = 4 << 20


def page(dossier: Dossier, items: list[Item], kept: Kept | None) -> dict[str, Any]:
    first, judged = dossier.first_run, _outcomes(dossier, items)
    definition = fields.of_subject(first.definition, first.sources)
    outcomes = Counter(filter(None, judged.values()))
    ranks = {outcome: rank for rank, (outcome, _) in enumerate(outcomes.most_common())}
    cited = {key for item in items if item.status for key in item.runs}
    runs = [_run(dossier, key, judged[key], ranks, key in cited) for key in dossier.runs]
    # However many there are, no run that is out of the ordinary is left off.
    odd = [run for run in runs if run["mark"] != "A"][:_MOST_RUNS]
    shown = {run["id"] for run in odd + runs[-(_MOST_RUNS - len(odd)) :][: _MOST_RUNS - len(odd)]}
    return {
        "subject": dossier.subject,
        "title": names.claim_of(items[-1].record if items else first),
        "definition": [(name, text) for name, text in definition if text],
        "claims": [_claim(item, kept) for item in items],
        "runs": [run for run in runs if run["id"] in shown],
        "total": len(runs),
        "outcomes": [{"id": key, "count": outcomes[key], **_look(ranks[key])} for key in ranks],
    }


def _outcomes(dossier: Dossier, items: list[Item]) -> dict[str, str | None]:
    """A run from before the masks has its own outcome, which would look like dissent."""
    found = {key: run.outcome for key, run in dossier.runs.items()}
    live = [item.status for item in items if item.standing != Standing.WITHDRAWN and item.status]
    for status in live[-1:]:
        found |= status.member_of
    return found


def _look(rank: int) -> dict[str, str]:
    """A letter as well as a colour, for readers who cannot tell the colours apart."""
    return {"mark": chr(ord("A") + rank) if rank < 26 else "+", "tone": f"o{min(rank, _COLOURS)}"}


def _run(
    dossier: Dossier, key: str, outcome: str | None, ranks: dict[str, int], is_cited: bool
) -> dict[str, Any]:
    run = dossier.runs[key]
    notes = ["evidence"] if is_cited else []
    notes += ["attested"] if run.grade == "attested" else []
    notes += [f"under {run.instrument.name}"] if run.instrument else []
    notes += ["made under other masks, and agrees under these"] if outcome != run.outcome else []
    if aside := dossier.set_asides.get(dossier.aside.get(key, "")):
        notes.append(f"set aside by {aside.signer}: {aside.why}")
    look = {"mark": "!" if run.end == "failed" else "-", "tone": run.end}
    return {
        "id": key,
        "run": run,
        "host": run.conditions.get("node") or run.conditions.get("host", ""),
        "notes": notes,
        "is_apart": bool(run.instrument or aside),
        **(_look(ranks[outcome]) if outcome else look),
    }


def _claim(item: Item, kept: Kept | None) -> dict[str, Any]:
    found, status = entries.entry(item), item.status
    first = item.dossier.runs[item.runs[0]]
    samples = {one.key: _hidden(one, first, kept) if kept else [] for one in found.masks}
    said = status.verdicts if isinstance(status, RowStatus) else None
    return structs.asdict(found) | {
        "masks": [structs.asdict(one) | {"samples": samples[one.key]} for one in found.masks],
        "outputs": entries.output_texts(found, 12),
        "facts": entries.fact_texts(found),
        "variation": instruments.variation(item.dossier, said) if said else None,
        "diffs": list(_diffs(item, kept)),
    }


def _hidden(account: MaskJson, run: Run, kept: Kept) -> list[str]:
    """Some of the values. A pattern hides only a part of a leaf, so whole ones would mislead."""
    if account.action != "ignore" or not account.leaves:
        return []
    found: list[str] = []
    with suppress(ValueError, NotKept, Undecodable, Problem):
        name, path = paths.split_key(account.key)
        decoders = named_by(run.mask_set.decoders)
        for output, out in run.outputs.items():
            is_plain = out.type == "file" and not out.decoded and out.size <= _LARGEST_SAMPLED
            if is_plain and name in (None, output):
                leaves = select.select_in(kept.fetch(out.raw), path, decoders)[0][:_MOST_VALUES]
                found += [f"{clip(at, 80)} = {clip(leaf.text, 60)}" for at, leaf in leaves]
    return found[:_MOST_VALUES]


def _diffs(item: Item, kept: Kept | None) -> Iterator[dict[str, Any]]:
    """One for each outcome that differs from the first."""
    runs, status = item.dossier.runs, item.status
    against = status.dissent if status else []
    others = against + item.runs if not isinstance(status, RowStatus) else against
    first = next((runs[key] for key in item.runs if runs[key].outcome), None)
    distinct = {runs[k].outcome or runs[k].cause: k for k in reversed(others)}
    distinct.pop(first.outcome if first else None, None)
    for key in sorted(distinct.values(), key=others.index)[:_MOST_DIFFS]:
        groups = []
        if kept and first:
            with suppress(Problem):
                groups = explain(first, [runs[key]], item.record.mask_set, kept, item.dossier)
        groups = [group for group in groups if group.example.note != NOT_KEPT]
        shown = [*map(differences.cells, groups[: differences.MOST_SHOWN])]
        images = [*figures.images(first, runs[key], groups, kept)] if kept and first else []
        drawn = {"plot": figures.plot(groups), "images": images}
        yield {
            "id": key,
            "run": runs[key],
            "groups": shown,
            "more": len(groups) - len(shown),
            **drawn,
        }
