"""What the site's smaller templates show: a procedure, its badge, a finding, and the signers."""

import re
from collections.abc import Container, Sequence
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
from ledgerd.records.model import MAX_LEAVES, Policy
from ledgerd.render import claim_tables, toolchain
from ledgerd.repo.hub import CommittedRecord
from ledgerd.rules import findings
from ledgerd.rules.standing import Standing

_MOST_CASES = 1000
_COLOURS = {"green": "#1a7f37", "red": "#cf222e", "amber": "#9a6700", "grey": "#57606a"}
_DARK = "#3d444d"
_CELL, _MARGIN, _HEIGHT = 6.6, 7, 20
# As many as fit a phone without shrinking.
_MOST_CELLS = 44


def procedure_page(name: str, cases: list[columns.SubjectValues]) -> dict[str, Any]:
    """Return the values of `procedure.html` for its table of cases."""
    every = columns.lines_of(name, cases)
    lines = every[:_MOST_CASES]
    return {
        "name": name,
        "dimensions": [*dict.fromkeys(key for line, _ in lines for key in line.dimensions)],
        "outputs": [*dict.fromkeys(key for line, _ in lines for key in line.outputs)],
        "lines": lines,
        "more": len(every) - len(lines),
    }


def badge(procedure: str, items: Sequence[Item], doubted: Container[str]) -> dict[str, Any]:
    """Return the values of `badge.svg`, which is green only if all that is known is certified.

    The subjects in `doubted` descend from the work of a revoked key.
    """
    live = [item for item in items if item.standing != Standing.WITHDRAWN]
    counts = tally(item.standing for item in live)
    words = {Standing.RECORDED: "outcome set", UNREPEATED: "did not repeat", ONCE: "not repeated"}
    text = ", ".join(f"{n} {words.get(name, name)}" for name, n in counts.items())
    certified = [one for one in live if one.standing == Standing.CERTIFIED]
    inexact = sum(bool(one.record.mask_set.tolerances) for one in certified)
    differing = [one.status for one in certified if one.status and one.status.elsewhere]
    tainted = sum(one.record.subject in doubted for one in certified)
    numbers = {"within tolerance": inexact, "differs elsewhere": len(differing)}
    caveats = [
        f"{'' if number == len(certified) else f'{number} '}{caveat}"
        for caveat, number in (numbers | {"revoked key upstream": tainted}).items()
        if number
    ]
    if caveats:
        text = text.replace("certified", f"certified ({', '.join(caveats)})")
    if counts.keys() & {Standing.CONTESTED, UNREPEATED, FAILED}:
        colour = "red"
    elif tainted or counts.keys() - {Standing.CERTIFIED}:
        colour = "amber"
    else:
        colour = "green" if counts else "grey"
    note = toolchain.elsewhere_lines(differing[0])[0] if differing else ""
    # XML has no way to write these two.
    label, note = (re.sub("[\ufffe\uffff]", "?", clip(one, 200)) for one in (procedure, note))
    text = text or "not certified"
    text += f", {len(items) - len(live)} withdrawn" if len(live) < len(items) else ""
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
