"""What the page of one subject shows."""

from collections import Counter
from contextlib import suppress
from typing import Any

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import clip
from ledgerd.formats import paths, select
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.sets import named_by
from ledgerd.queries import kept_bytes
from ledgerd.queries.claims import RowStatus, Waiting, waiting_of
from ledgerd.queries.survey import Item
from ledgerd.records.model import Row, Run
from ledgerd.render import claim_tables, entries, fields, rows, runs
from ledgerd.render.masks import MaskInfo, bounds_text
from ledgerd.render.runs import claim_of
from ledgerd.render.site import dissent
from ledgerd.rules.dissent import is_trusted
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier
from ledgerd.store.kept import Kept, NotKept

_COLOURS = 6
_MOST_RUNS, _MOST_VALUES = 500, 3
# Looking inside an output is only for illustration, and must not make a report slow.
_LARGEST_SAMPLED = 4 << 20


def page(
    dossier: Dossier, items: list[Item], upstream: list[str], kept: Kept | None
) -> dict[str, Any]:
    kept = kept and kept_bytes.PublicKept(kept, kept_bytes.private_in(dossier, kept))
    first, judged = dossier.first_run, _outcomes(dossier, items)
    definition = fields.of_subject(first.definition, first.sources)
    outcomes = Counter(filter(None, judged.values()))
    # A is what a row claims, however many runs dissent.
    rows = (item.record for item in items[::-1] if item.standing != Standing.WITHDRAWN)
    claimed = [row.outcome for row in rows if isinstance(row, Row) and row.outcome in outcomes]
    ranked = dict.fromkeys([*claimed, *(outcome for outcome, _ in outcomes.most_common())])
    ranks = {outcome: rank for rank, outcome in enumerate(ranked)}
    labels = [*(item.record for item in items), *dossier.runs.values()]
    cited = {key for item in items if item.status for key in item.runs}
    runs = [_run(dossier, key, judged[key], ranks, key in cited) for key in dossier.runs]
    # However many there are, no run that is out of the ordinary is left off.
    odd = [run for run in runs if run["mark"] != "A"][:_MOST_RUNS]
    shown = {run["id"] for run in odd + runs[-(_MOST_RUNS - len(odd)) :][: _MOST_RUNS - len(odd)]}
    return {
        "subject": dossier.subject,
        "titles": [*dict.fromkeys(map(claim_of, labels))],
        "procedures": [*dict.fromkeys(one.procedure for one in labels)],
        "waiting": [*map(_waiting, waiting_of(dossier))],
        "upstream": upstream,
        "definition": [(name, text) for name, text in definition if text],
        "claims": [_claim(item, upstream, kept) for item in items],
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
    notes += ["its key is revoked"] if dossier.state.policy.revoked(run.signer) else []
    if aside := dossier.set_asides.get(dossier.aside.get(key, "")):
        notes.append(f"set aside by {aside.signer}: {aside.why}")
    look = {"mark": "!" if run.end == "failed" else "-", "tone": run.end}
    return {
        "id": key,
        "run": run,
        "host": run.conditions.get("node") or run.conditions.get("host", ""),
        "notes": notes,
        "source": runs.source_text(run.source, 8) if run.source else "",
        "is_apart": bool(run.instrument or aside),
        **(_look(ranks[outcome]) if outcome else look),
    }


def _waiting(one: Waiting) -> dict[str, Any]:
    return {"one": one, "title": claim_of(one.record), "needs": claim_tables.need_text(one)}


def _claim(item: Item, upstream: list[str], kept: Kept | None) -> dict[str, Any]:
    found, status = entries.entry(item, upstream), item.status
    first = item.dossier.runs[item.runs[0]]
    samples = {one.key: _hidden(one, first, kept) if kept else [] for one in found.masks}
    said = status.verdicts if isinstance(status, RowStatus) else None
    return structs.asdict(found) | {
        "masks": [structs.asdict(one) | {"samples": samples[one.key]} for one in found.masks],
        "outputs": entries.output_texts(found, 12),
        "facts": entries.fact_texts(found),
        "variation": rows.variation(item.dossier, said) if said else None,
        "title": claim_of(item.record),
        "judging": entries.judging_texts(found),
        "bounds": [*map(bounds_text, item.record.mask_set.tolerances.values())],
        "later": later_signers(item),
        **dissent.diffs(item, kept),
    }


def later_signers(item: Item) -> list[str]:
    """Those whose runs agree with a claim, and are not cited by it."""
    runs, keys = item.dossier.runs, item.status.member_of if item.status else ()
    agreeing = {runs[key].signer for key in keys if is_trusted(item.dossier, key)}
    return sorted(agreeing - {runs[key].signer for key in item.runs})


def _hidden(account: MaskInfo, run: Run, kept: Kept) -> list[str]:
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
