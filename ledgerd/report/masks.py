"""Masks as they are pasted into ledgerd.toml or onto a command line, and as a row shows them."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ledgerd.outputs import against
from ledgerd.outputs.diff.groups import Group
from ledgerd.outputs.diff.suggestions import Suggestion, suggestions
from ledgerd.records.model import Judged, Mask, Run
from ledgerd.records.text import count, listed, visible
from ledgerd.report.differences import MOST_SHOWN
from ledgerd.report.lines import Line, Styled
from ledgerd.runner.procedure import Procedure

_ADVICE = "Mask only what is not state, such as a clock or a process ID."


def paste_lines(
    groups: list[Group], procedure: Procedure | None, outputs: Collection[str]
) -> Iterator[Line]:
    old = procedure.masks if procedure else {}
    if not (drafts := suggestions(groups[:MOST_SHOWN], old, outputs)):
        return
    widest = {found.key: found for found in drafts}
    yield ""
    if procedure is None or procedure.ad_hoc:
        yield from (Styled(f"{k}: {s.doubt}", "yellow") for k, s in widest.items() if s.doubt)
        yield f"{_ADVICE} To do so, add:"
        yield from (f"  {shlex.join(_flag(found))}" for found in widest.values())
        return
    yield f"{_ADVICE} To do so, {'make these its masks in' if old else 'add to'} ledgerd.toml:"
    yield ""
    yield from table_lines(procedure, list(widest.values()), [])


def table_lines(
    procedure: Procedure, taken: list[Suggestion], commented: list[Suggestion]
) -> Iterator[str]:
    """The whole table, since it replaces any that the procedure has or extends."""
    name = procedure.name
    yield f"[procedures.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _string(name)}.masks]"
    new = {found.key for found in taken}
    for key, mask in procedure.masks.items():
        if key not in new:
            yield _entry(key, mask, procedure.reasons[key])
    for found in taken:
        why = "; ".join(dict.fromkeys([procedure.reasons.get(found.key, found.why), found.why]))
        yield _entry(found.key, found.mask, why) + (f"  # {found.doubt}" if found.doubt else "")
    for found in commented:
        instead = ", in place of its line above" * (found.key in {*new, *procedure.masks})
        yield f"# {_entry(found.key, found.mask, found.why)}  # {found.doubt}{instead}"


def _entry(key: str, mask: Mask, why: str) -> str:
    how = f"pattern = {_string(mask.pattern, literal=True)}" if mask.pattern else "unordered = true"
    value = _string(why) if mask.action == "ignore" else f"{{ {how}, why = {_string(why)} }}"
    return f"{_string(key)} = {value}"


def _flag(found: Suggestion) -> list[str]:
    if found.mask.pattern:
        return ["--mask-pattern", found.key, found.mask.pattern]
    return ["--mask" if found.mask.action == "ignore" else "--unordered", found.key]


def _string(text: str, literal: bool = False) -> str:
    """As TOML."""
    if literal and "'" not in text and visible(text) == text:
        return f"'{text}'"
    return visible(json.dumps(text, ensure_ascii=False))


def accounts(record: Judged, runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Each mask and declared change, with its reason and the most leaves that it met in a run."""
    rules: Mapping[str, tuple[str, str]] = {
        **{key: (mask.action, mask.pattern) for key, mask in record.mask_set.masks.items()},
        **{key: ("against", against.describe(c)) for key, c in record.mask_set.changes.items()},
    }
    return [
        {
            "key": key,
            "action": action,
            "rule": rule or None,
            "why": record.reasons[key],
            "leaves": max((run.mask_hits.get(key, 0) for run in runs), default=None),
        }
        for key, (action, rule) in rules.items()
    ]


def account_line(account: Mapping[str, Any]) -> str:
    action, rule, leaves = account["action"], account["rule"], account["leaves"]
    how = {"pattern": f" matching {rule}", "unordered": " in any order", "against": f" ({rule})"}
    noun = "item" if action == "unordered" else "byte" if "/bytes" in account["key"] else "leaf"
    met = "" if leaves is None else f" ({count(leaves, noun) if leaves else 'matched nothing'})"
    return f"{account['key']}{how.get(action, '')}: {account['why']}{met}"


def warnings(runs: Sequence[Run]) -> Iterator[str]:
    """Masks that did nothing, which are usually misspelt or cannot see inside their output."""
    if not (complete := [run for run in runs if run.outcome]):
        return
    read = {
        f"{n} as {o.decoder}": None for run in complete for n, o in run.outputs.items() if o.decoder
    }
    for key in complete[0].mask_set.masks:
        if not any(run.mask_hits.get(key) for run in complete):
            yield f"mask {key} matched nothing" + (
                f" (read {listed(list(read), 3)})" if read else ""
            )
    unread = {
        (name, out.decoder): None
        for run in complete
        for name, out in run.outputs.items()
        if re.search(r"bytes \((?!it has decode)", out.decoder)
        and (out.type == "file" or re.search(r"bytes \((?!it is binary)", out.decoder))
    }
    for name, decoder in unread:
        yield f"masks cannot see inside output {name!r}, which is compared as {decoder}"
