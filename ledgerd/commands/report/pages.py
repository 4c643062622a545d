"""What the site's smaller templates show: a procedure, its badge, a finding, and the signers."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rich.cells import cell_len, chop_cells

from ledgerd.actions.new_ledger import THRESHOLDS
from ledgerd.base.text import clip
from ledgerd.commands.table import columns
from ledgerd.queries import changes
from ledgerd.queries.claims import FindingStatus, RowStatus
from ledgerd.queries.subjects import FAILED, ONCE, UNREPEATED
from ledgerd.queries.survey import Item, Survey, tally
from ledgerd.records import codec, sshsig
from ledgerd.records.gitobjects import LedgerCommit
from ledgerd.records.model import MAX_LEAVES, Policy, Run
from ledgerd.render import claim_tables, toolchain
from ledgerd.render.runs import source_text
from ledgerd.repo.hub import CommittedRecord
from ledgerd.rules import findings
from ledgerd.rules.standing import Standing

_MOST_CASES = 1000
_COLOURS = {"green": "#1a7f37", "red": "#cf222e", "amber": "#9a6700", "grey": "#57606a"}
_DARK = "#3d444d"
_CELL, _MARGIN, _HEIGHT = 6.6, 7, 20
# As many as fit a phone without shrinking.
_MOST_CELLS = 44


def procedure_page(
    name: str, cases: list[columns.SubjectValues], controls: Sequence[Run]
) -> dict[str, Any]:
    """Return the values of `procedure.html`: its cases as a table, and each over its commits."""
    every, by_case = columns.lines_of(name, cases), defaultdict(list)
    lines = every[:_MOST_CASES]
    for run in sorted(controls, key=lambda run: run.at):
        if run.source and run.source.commit:
            by_case[run.route, changes.case_of(run)].append(run)
    histories = ((made[-1], list(_steps(made))) for made in by_case.values())
    return {
        "name": name,
        "dimensions": [*dict.fromkeys(key for line, _ in lines for key in line.dimensions)],
        "outputs": [*dict.fromkeys(key for line, _ in lines for key in line.outputs)],
        "lines": lines,
        "more": len(every) - len(lines),
        "histories": [(last, steps) for last, steps in histories if len(steps) > 1],
    }


def _steps(runs: list[Run]) -> Iterator[tuple[list[Run], str]]:
    """Yield the runs of each commit, subject and mask set in turn, with what changed there."""
    groups = defaultdict(list)
    for run in runs:
        groups[source_text(run.source), run.subject, run.masks].append(run)
    before = None
    for group in (part for whole in groups.values() for part in _by_toolchain(whole)):
        if len({run.outcome for run in group}) > 1:
            yield group, "its runs disagree"
        elif not group[0].outcome:
            yield group, "failed"
        else:
            yield group, _change(before, group[0]) if before else ""
            before = group[0]


def _by_toolchain(runs: list[Run]) -> list[list[Run]]:
    """Return the runs by how they ended if their toolchains explain that, and else together."""
    endings = defaultdict(list)
    for run in runs:
        endings[run.outcome].append(run)
    return list(endings.values()) if toolchain.explains(endings.values()) else [runs]


def _change(before: Run, after: Run) -> str:
    # Under a tolerance, each subject has a reference of its own.
    has_other_reference = before.mask_set.tolerances and before.masks != after.masks
    if has_other_reference or not findings.judges_alike(before.mask_set, after.mask_set):
        return "judged in another way, so not compared"
    _, differing = findings.contrast(before, after)
    differing += sorted(before.outputs.keys() ^ after.outputs.keys())
    said = f"changed: {', '.join(differing)}" if differing else "the same"
    changed = toolchain.change_text(before, after)
    return f"with {changed}, {said}" if changed else said


def badge(procedure: str, items: Sequence[Item]) -> dict[str, Any]:
    """Return the values of `badge.svg`, which is green only if all that is known is certified."""
    live = [item for item in items if item.standing != Standing.WITHDRAWN]
    counts = tally(item.standing for item in live)
    words = {Standing.RECORDED: "outcome set", UNREPEATED: "did not repeat", ONCE: "not repeated"}
    text = ", ".join(f"{n} {words.get(name, name)}" for name, n in counts.items())
    certified = [one for one in live if one.standing == Standing.CERTIFIED]
    inexact = sum(bool(one.record.mask_set.tolerances) for one in certified)
    differing = [one.status for one in certified if one.status and one.status.elsewhere]
    caveats = [
        f"{'' if number == len(certified) else f'{number} '}{caveat}"
        for number, caveat in ((inexact, "within tolerance"), (len(differing), "differs elsewhere"))
        if number
    ]
    if caveats:
        text = text.replace("certified", f"certified ({', '.join(caveats)})")
    if counts.keys() & {Standing.CONTESTED, UNREPEATED, FAILED}:
        colour = "red"
    elif counts.keys() - {Standing.CERTIFIED}:
        colour = "amber"
    else:
        colour = "green" if counts else "grey"
    note = toolchain.elsewhere_lines(differing[0])[0] if differing else ""
    # XML has no way to write these two.
    label, note = (re.sub("[\ufffe\uffff]", "?", clip(one, 200)) for one in (procedure, note))
    text = text or "not certified"
    boxes = _laid_out([(label, _DARK), (text, _COLOURS[colour])])
    return {"label": label, "text": text, "note": note, **boxes}


def _laid_out(parts: list[tuple[str, str]]) -> dict[str, Any]:
    """Return boxes for the texts: side by side if they fit, and else one above the other."""
    is_stacked = sum(cell_len(text) for text, _ in parts) > _MOST_CELLS
    boxes: list[dict[str, Any]] = []
    x = y = 0
    for text, fill in parts:
        for line in chop_cells(text, _MOST_CELLS):
            length = round(cell_len(line.strip()) * _CELL)
            boxes.append({"text": line.strip(), "fill": fill, "x": x, "y": y, "length": length})
            x, y = (0, y + _HEIGHT) if is_stacked else (x + length + 2 * _MARGIN, 0)
    width = x or max(box["length"] for box in boxes) + 2 * _MARGIN
    return {"boxes": boxes, "width": width, "height": y or _HEIGHT, "margin": _MARGIN}


def finding_page(status: FindingStatus) -> dict[str, Any]:
    """Return the values of `finding.html`."""
    sides = findings.sides(status.dossier, status.record)
    return {
        "finding": status,
        "runs": [RowStatus(there, key, there.rows[key]).evidence[0] for there, key in sides],
        "changed": changes.between(*(row.definition for row in status.rows)),
        "remarks": claim_tables.finding_remarks(status),
        "is_cut": len(status.record.leaves) == MAX_LEAVES,
    }


def signers_page(found: Survey) -> dict[str, Any]:
    """Return the values of `signers.html`: the policy, and what each earlier one changed."""
    state, history = found.state, []
    before: dict[str, str] = {}
    for oid in found.line:
        logged = CommittedRecord(state.objects, oid)
        if logged.kind == "policy":
            policy = codec.parse(logged.read())
            assert isinstance(policy, Policy)
            # From the policies themselves: a title is free text, and could say anything.
            now = _facts(policy)
            new = [text for name, text in now.items() if before.get(name) != text]
            date, before = _date(state.objects.commit(oid)), now
            history.append({"commit": oid, "date": date, "policy": policy, "changes": new})
    keys = {name: sshsig.fingerprint(one.key) for name, one in state.policy.signers.items()}
    return {"policy": state.policy, "fingerprints": keys, "history": history[::-1]}


def _facts(policy: Policy) -> dict[str, str]:
    states = {name: f"{one.state} ({', '.join(one.roles)})" for name, one in policy.signers.items()}
    signers = {f"signer {name}": f"{name} is {state}" for name, state in states.items()}
    return signers | {key: f"{key} = {getattr(policy, key)}" for key in THRESHOLDS}


def _date(commit: LedgerCommit) -> str:
    """Return the commit's date as its signer's clock had it, or nothing if it is malformed."""
    with suppress(ValueError, OverflowError):
        found = re.search(rb"\ncommitter .*> (\d+) ", commit.signed_bytes)
        if found:
            return datetime.fromtimestamp(int(found[1]), UTC).strftime("%Y-%m-%d %H:%M")
    return ""
