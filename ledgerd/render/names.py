"""What a subject is called on the screen. Signed summaries have their own, frozen, wording."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ledgerd.base.text import clip, count
from ledgerd.records.ids import sha256
from ledgerd.records.model import Claim, Run, as_list


def claim_of(record: Run | Claim) -> str:
    """'one-turn save=#1a2b3c4d via load'."""
    return f"{clip(record.procedure, 60)}{_params(record)} via {clip(record.route, 40)}"


def call_of(record: Run | Claim) -> str:
    """'one-turn save=#1a2b3c4d'."""
    return record.procedure + _params(record)


def outcomes_seen(counts: Iterable[int]) -> str:
    """'2 outcomes, seen 3 and 2 times'."""
    *rest, last = map(str, counts)
    times = f"{clip(', '.join(rest), 60)} and {last}" if rest else last
    return f"{count(len(rest) + 1, 'outcome')}, seen {times} times"


def tally_text(counts: Mapping[Any, int]) -> str:
    """'2 certified, 1 contested'."""
    return ", ".join(f"{number} {name}" for name, number in counts.items() if number)


def _params(record: Run | Claim) -> str:
    files = {item.name: item.sha256 for item in record.definition.inputs}

    def shown(value: str) -> str:
        is_word = value not in files and re.fullmatch(r"[A-Za-z0-9_.+/-]{1,24}", value)
        return value if is_word else "#" + files.get(value, sha256(value.encode()))[:8]

    params = sorted(record.definition.params.items())
    return clip("".join(f" {name}={','.join(map(shown, as_list(v)))}" for name, v in params), 81)
