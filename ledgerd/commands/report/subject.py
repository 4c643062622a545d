"""The page of one subject: its claims, its runs, and how those that dissent differ."""

import base64
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ledgerd.base.errors import Problem
from ledgerd.base.text import by_number, clip, short
from ledgerd.commands.table.columns import output_text
from ledgerd.commands.table.entries import TableEntry
from ledgerd.explain.comparison import NOT_KEPT
from ledgerd.explain.groups import Group
from ledgerd.explain.parting import parting
from ledgerd.formats import paths, select
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.parts import parts_of
from ledgerd.formats.sets import named_by
from ledgerd.queries import instruments, kept_bytes
from ledgerd.queries.claims import RowStatus, waiting_of
from ledgerd.queries.contrast import explain
from ledgerd.queries.instruments import verdicts_here
from ledgerd.queries.lineage import LineageGraph, Link
from ledgerd.queries.survey import Item
from ledgerd.records.model import Row, Run
from ledgerd.render import differences, fields, toolchain
from ledgerd.render.masks import MaskInfo
from ledgerd.render.runs import claim_of, instrument_text, kept_stderr_lines
from ledgerd.rules import toolchains
from ledgerd.rules.dissent import is_trusted
from ledgerd.rules.standing import Standing
from ledgerd.rules.state import Dossier
from ledgerd.store.kept import Kept, NotKept

_COLOURS = 6
# With none near red, for outcomes that differ only by their toolchains.
_CALM_COLOURS = (0, 3, 2, 5)
_ELSEWHERE = "differs elsewhere"
_REACH, _MOST_BOXES = 3, 24
_MOST_RUNS, _MOST_VALUES = 500, 3
# Looking inside an output is only for illustration, and must not make a report slow.
_LARGEST_SAMPLED = 4 << 20
_MOST_DIFFS, _WIDTH = 8, 120
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 590, 12, 150
_MOST_IMAGES, _LARGEST_IMAGE = 3, 1 << 20


def page(
    dossier: Dossier, items: list[Item], entries: Mapping[str, TableEntry], kept: Kept | None
) -> dict[str, Any]:
    """Return the values of `subject.html` that the subject alone decides."""
    if kept:
        kept = kept_bytes.PublicKept(kept, kept_bytes.private_in(dossier, kept))
    first, live = dossier.first_run, [one for one in items if one.standing != Standing.WITHDRAWN]
    judged = {key: run.outcome for key, run in dossier.runs.items()}
    # Under the last claim's masks, lest an older run seem to dissent.
    judged |= next((item.status.member_of for item in live[::-1] if item.status), {})
    outcomes = Counter(filter(None, judged.values()))
    # A is what a row claims, however many runs dissent.
    rows = (item.record for item in live[::-1])
    claimed = [row.outcome for row in rows if isinstance(row, Row) and row.outcome in outcomes]
    ranked = dict.fromkeys([*claimed, *(outcome for outcome, _ in outcomes.most_common())])
    labels = [*(item.record for item in items), *dossier.runs.values()]
    cited = {key for item in items if item.status for key in item.runs}
    statuses = [item.status for item in live if item.status]
    elsewhere = {key for one in statuses for key in one.elsewhere} - cited
    elsewhere -= {key for one in statuses for key in (*one.against, *one.member_of)}
    roles = dict.fromkeys(cited, "evidence") | dict.fromkeys(elsewhere, _ELSEWHERE)
    is_calm = any(one.elsewhere for one in statuses) and not any(one.against for one in statuses)
    looks = {outcome: _look(rank, is_calm) for rank, outcome in enumerate(ranked)}
    runs = [_run(dossier, key, judged[key], looks, roles.get(key)) for key in dossier.runs]
    # However many there are, no run that is out of the ordinary is left off.
    odd = [run for run in runs if run["mark"] != "A"][:_MOST_RUNS]
    shown = {run["id"] for run in odd + runs[::-1][: _MOST_RUNS - len(odd)]}
    listed = [run for run in runs if run["id"] in shown]
    return {
        "subject": dossier.subject,
        "titles": [*dict.fromkeys(map(claim_of, labels))],
        "procedures": [*dict.fromkeys(one.procedure for one in labels)],
        "waiting": list(waiting_of(dossier)),
        "definition": fields.of_subject(first.definition, first.sources),
        "claims": [_claim(item, entries[item.id], kept) for item in items],
        "runs": listed,
        **_toolchains({run["id"]: run["run"] for run in listed}),
        "total": len(runs),
        "outcomes": [{"id": key, "count": outcomes[key], **looks[key]} for key in looks],
    }


def _toolchains(runs: Mapping[str, Run]) -> dict[str, Any]:
    """Return each toolchain of these runs once, and the number of each run's own."""
    every = [run for run in toolchain.distinct(runs.values()) if toolchains.of_run(run)]
    numbers = {frozenset(toolchains.of_run(run).items()): n for n, run in enumerate(every, 1)}
    shown = [
        {
            "summary": toolchain.summary(run),
            "changes": toolchain.change_texts(toolchain.changes(before, run)),
            "lines": list(toolchain.listing(toolchains.of_run(run))),
        }
        for before, run in pairwise([*every[:1], *every])
    ]
    own = {key: numbers.get(frozenset(toolchains.of_run(run).items())) for key, run in runs.items()}
    return {"toolchains": shown, "toolchain_of": own}


def _look(rank: int, is_calm: bool) -> dict[str, str]:
    """Return a letter as well as a colour, for readers who cannot tell the colours apart."""
    colour = _CALM_COLOURS[rank % len(_CALM_COLOURS)] if is_calm else min(rank, _COLOURS)
    return {"mark": chr(ord("A") + rank) if rank < 26 else "+", "tone": f"o{colour}"}


def _run(
    dossier: Dossier,
    key: str,
    outcome: str | None,
    looks: dict[str, dict[str, str]],
    role: str | None,
) -> dict[str, Any]:
    run = dossier.runs[key]
    notes = [role] if role else []
    notes += ["attested"] if run.grade == "attested" else []
    notes += [instrument_text(run)] if run.instrument else []
    notes += ["made under other masks, and agrees under these"] if outcome != run.outcome else []
    notes += ["its key is revoked"] if dossier.state.policy.revoked(run.signer) else []
    aside = dossier.set_asides.get(dossier.aside.get(key, ""))
    if aside:
        notes.append(f"set aside by {aside.signer}: {aside.why}")
    look = {"mark": "!" if run.end == "failed" else "-", "tone": run.end}
    if role == _ELSEWHERE:
        look["tone"] = "elsewhere"
    return {
        "id": key,
        "run": run,
        "notes": notes,
        "is_apart": bool((run.instrument and not run.trace) or aside),
        **(looks[outcome] if outcome else look),
    }


def _claim(item: Item, entry: TableEntry, kept: Kept | None) -> dict[str, Any]:
    """Return an item's section, with a diff for each outcome that is not its first."""
    dossier, status = item.dossier, item.status
    is_row = isinstance(status, RowStatus)
    runs = {key: item.judged(key) for key in dossier.runs}
    first = next((key for key in item.runs if runs[key].outcome), None)
    against = [*status.dissent, *status.alone, *status.elsewhere] if status else []
    distinct: dict[str | None, str] = {}
    for key in against if is_row else against + item.runs:
        distinct.setdefault(runs[key].outcome or runs[key].cause, key)
    distinct.pop(runs[first].outcome if first else None, None)
    diffs = [_diff(item, first, key, kept) for key in list(distinct.values())[:_MOST_DIFFS]]
    said = verdicts_here(status) if status else {}
    return {
        "item": item,
        "entry": entry,
        "samples": {one.key: _hidden(one, runs[item.runs[0]], kept) for one in entry.masks},
        "variation": instruments.variation(dossier, said) if is_row else None,
        "diffs": diffs,
        "more_diffs": len(distinct) - len(diffs),
    }


def later_signers(item: Item) -> list[str]:
    """Return those whose runs agree with a claim, and are not cited by it."""
    runs, keys = item.dossier.runs, item.status.member_of if item.status else ()
    agreeing = {runs[key].signer for key in keys if is_trusted(item.dossier, key)}
    return sorted(agreeing - {runs[key].signer for key in item.runs})


def _hidden(account: MaskInfo, run: Run, kept: Kept | None) -> list[str]:
    """Return some values that a mask hid. Of a pattern, whole leaves would mislead."""
    if not (kept and account.action == "ignore" and account.leaves):
        return []
    found: list[str] = []
    with suppress(ValueError, NotKept, Undecodable, Problem):  # The page does without samples.
        name, path = paths.split_key(account.key)
        decoders = named_by(run.mask_set.decoders)
        for output, out in run.outputs.items():
            is_plain = out.type == "file" and not out.decoded and out.size <= _LARGEST_SAMPLED
            if is_plain and name in (None, output):
                leaves = select.select_in(kept.fetch(out.raw), path, decoders)[0][:_MOST_VALUES]
                found += [f"{clip(at, 80)} = {clip(leaf.text, 60)}" for at, leaf in leaves]
    return found[:_MOST_VALUES]


def _diff(item: Item, first: str | None, key: str, kept: Kept | None) -> dict[str, Any]:
    """Return the values of `diff.html`, for the run `key` against the item's `first`."""
    other, groups = item.judged(key), []
    status, base = item.status, item.judged(first) if first else None
    if status and key not in status.member_of:
        changes = toolchain.changes_at(status, key)
    else:
        changes = toolchain.changes(base, other) if base else []
    about = {
        "id": key,
        "run": other,
        "is_elsewhere": bool(status and key in status.elsewhere),
        "changes": toolchain.change_texts(changes),
    }
    if not (first and base and other.outcome):
        said = kept_stderr_lines(other, kept) if kept else ()
        return about | {"base": None, "stderr": [*map(str, said)]}
    if kept:
        with suppress(Problem):  # What the records say is shown instead.
            groups = explain(base, [other], item.record.mask_set, kept, item.dossier)
    groups = [group for group in groups if group.example.note != NOT_KEPT]
    shown, explained = groups[: differences.MOST_SHOWN], {group.output for group in groups}
    images, more_images = _images(base, other, groups, kept) if kept else ([], 0)
    return about | {
        "base": f"run {short(first)} of {base.signer}",
        "lines": [(group, differences.values(group, _WIDTH)) for group in shown],
        "more": len(groups) - len(shown),
        "is_cut": any(len(text or "") > _WIDTH for one in shown for text in one.example.shown()),
        "unseen": _unseen(base, other, explained),
        "plot": _plot(groups),
        "images": images,
        "more_images": more_images,
    }


def _unseen(first: Run, other: Run, seen: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the outputs that differ and are not `seen`, of which the records alone must speak."""
    is_alike = first.masks == other.masks
    for name, ours in first.outputs.items():
        theirs = other.outputs.get(name, ours)
        # A difference in a glob's output is known by the name of its file.
        is_seen = name in seen or (ours.type == "files" and not seen.isdisjoint(ours.members))
        if not is_seen and len({o.digest if is_alike else o.raw for o in (ours, theirs)}) > 1:
            yield name, [output_text(out, is_alike) for out in (ours, theirs)]


def _plot(groups: list[Group]) -> dict[str, Any] | None:
    """Return a plot of how two runs part, on a logarithmic scale, since noise grows by factors."""
    found = parting(groups)
    if not found:
        return None
    every = ((p, p.absolute if found.has_numbers else p.leaves) for p in found.points)
    sized = [(point, size) for point, size in every if size]
    if len(sized) < 2:
        return None
    low, high = min(size for _, size in sized), max(size for _, size in sized)
    first, last, span = sized[0][0], sized[-1][0], math.log(high) - math.log(low)
    places = []
    for point, size in sized:
        across = (point.number - first.number) / (last.number - first.number)
        up = (math.log(size) - math.log(low)) / span if span else 1
        x, y = _LEFT + across * (_RIGHT - _LEFT), _BOTTOM - up * (_BOTTOM - _TOP)
        places.append((round(x, 1), round(y, 1)))
    labels = [f"{size:,.0f}" if 100 <= size < 1e6 else f"{size:.2g}" for size in (low, high)]
    return {
        "points": places,
        "items": [clip(first.item, 30), clip(last.item, 30)],
        "sizes": labels if span else ["", labels[1]],
        "caption": " ".join(differences.parting_lines(found, named=True)),
    }


def _images(
    first: Run, other: Run, groups: list[Group], kept: Kept
) -> tuple[list[dict[str, Any]], int]:
    """Return the first few PNG files whose pixels differ, and how many more there are."""
    files = {
        "/".join(filter(None, [m.output, *(s.key for s in m.path[: m.origin.depth])]))
        for one in groups
        for m in one.members
        if m.spread and m.origin and m.origin.format == "png"
    }
    shown = []
    with suppress(NotKept):
        sides = [dict(_files(run, kept)) for run in (first, other)] if files else []
        for name in sorted(files.intersection(*sides), key=by_number)[:_MOST_IMAGES]:
            blobs = [kept.fetch(side[name]) for side in sides]
            if all(blob.size <= _LARGEST_IMAGE and blob.read(1, 3) == b"PNG" for blob in blobs):
                data = [base64.b64encode(blob.read()).decode() for blob in blobs]
                shown.append({"name": name, "data": data})
    return shown, len(files) - len(shown)


def _files(run: Run, kept: Kept) -> Iterator[tuple[str, str]]:
    for name, output in run.outputs.items():
        for part in parts_of(output, kept.fetch) if output.has_bytes else ():
            inner = part.member.path
            path = inner if output.type == "files" else f"{name}/{inner}".rstrip("/")
            yield path, part.member.sha256


def nearby(graph: LineageGraph, subject: str) -> dict[str, Any] | None:
    """Return the nearest steps in layers from the top down, or None if there are none."""
    layers, is_cut = {subject: 0}, False
    for step in (-1, 1):
        edge = [subject]
        while edge:
            here = edge.pop(0)
            for there in graph.neighbours(here, upstream=step < 0):
                if there in layers:
                    continue
                if abs(layers[here]) == _REACH or len(layers) >= _MOST_BOXES:
                    is_cut = True
                    break
                layers[there] = layers[here] + step
                edge.append(there)
    if len(layers) == 1:
        return None
    levels: dict[int, dict[str, list[Link]]] = defaultdict(dict)
    for key, layer in layers.items():
        levels[layer][key] = [link for link in graph.into[key] if link.source in layers]
    more = [
        (
            title,
            [key for key in dict.fromkeys(graph.neighbours(subject, is_up)) if key not in layers],
        )
        for title, is_up in (("that made its inputs", True), ("that took its outputs", False))
    ]
    return {"layers": [levels[n] for n in sorted(levels)], "is_cut": is_cut, "more": more}
