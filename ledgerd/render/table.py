"""The table as Markdown and as CSV. Text from records stays text in both."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import structs

from ledgerd.base.text import count, listed, short, visible
from ledgerd.render import entries, masks

_WIDTH = 12
_MOST_IN_A_CELL = 6
# Whatever could start emphasis, code, a link, HTML, an entity, maths or a new cell.
_MARKUP = re.compile(r"[][\\`*_<>|&~$!#@]|(?<=www)\.|:(?=//)", re.IGNORECASE)
_FORMULA = re.compile(r"""\s*[=+\-@\uff1d\uff0b\uff0d\uff20]""")


def render(table: entries.TableJson, form: str) -> str:
    if form == "json":
        return json.dumps(msgspec.to_builtins(table), indent=2) + "\n"
    return as_csv(table) if form == "csv" else "\n".join(_markdown(table)) + "\n"


def as_csv(table: entries.TableJson) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(_CSV_COLUMNS)
    writer.writerows(_csv_line(one, table) for one in table.rows + table.not_certified)
    return text.getvalue()


_CSV_COLUMNS = (
    *("id", "kind", "standing", "input", "procedure", "route", "outputs", "processes"),
    *("evidence", "signers", "masks", "facts", "notes", "cause", "subject", "at_commit", "tip"),
    *("ran", "judged_by"),
)


def _csv_line(one: entries.Entry, table: entries.TableJson) -> list[str]:
    lists = {
        "input": entries.input_texts(one, 64),
        "outputs": entries.output_texts(one, 64),
        "evidence": one.evidence,
        "signers": entries.signer_texts(one),
        "masks": map(masks.account_line, one.masks),
        "facts": entries.fact_texts(one),
        "notes": one.notes,
        "ran": _ran(one),
        "judged_by": entries.judging_texts(one),
    }
    cells = structs.asdict(one) | {key: "; ".join(texts) for key, texts in lists.items()}
    cells |= {"procedure": entries.procedure_text(one), "processes": one.counted}
    cells |= {"at_commit": table.at, "tip": table.tip}
    return [no_formula(cells[key] or "") for key in _CSV_COLUMNS]


def _ran(one: entries.Entry) -> list[str]:
    return one.ran + ["in a sandbox"] * one.sandbox


def no_formula(text: str) -> str:
    """A spreadsheet runs a cell that starts with one of these, quoted or not."""
    shown = visible(text)
    return f"'{shown}" if _FORMULA.match(shown) else shown


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text))


def _section(title: str, header: Sequence[str], lines: list[Any], empty: str = "") -> Iterator[str]:
    if lines or empty:
        yield from ("", f"## {title}", "", *(markdown_table(header, lines) if lines else [empty]))


def markdown_table(header: Sequence[str], lines: Sequence[Any]) -> Iterator[str]:
    yield f"| {' | '.join(map(escaped, header))} |"
    yield "| --- " * len(header) + "|"
    for line in lines:
        cells = (cell if isinstance(cell, str) else listed(cell, _MOST_IN_A_CELL) for cell in line)
        yield f"| {' | '.join(map(escaped, cells))} |"


def _columns(one: entries.Entry) -> list[str | list[str]]:
    inputs, outputs = entries.input_texts(one, _WIDTH), entries.output_texts(one, _WIDTH)
    return [short(one.id), inputs, entries.procedure_text(one), one.route, outputs, one.counted]


def _evidence(one: entries.Entry) -> str:
    return f"{', '.join(entries.signer_texts(one))}: {listed([*map(short, one.evidence)], 3)}"


def _markdown(table: entries.TableJson) -> Iterator[str]:
    certified, others = table.rows, table.not_certified
    every = certified + others
    yield from ("# Certified runs", "")
    yield f"Verified up to commit `{table.tip}`, in the ledger with root `{table.root}`."
    if table.at != table.tip:
        yield f"**This is the past**, at `{table.at}`. Later records may overturn any of it."
    if table.filters:
        chosen = (f"{key} {', '.join(values)}" for key, values in table.filters.items())
        yield f"Only {escaped('; '.join(chosen))}."
    yield from ("", "A row says that its runs agreed, and that no recorded run says otherwise.")
    none = "None match the filter." if table.filters else ""
    shared = ("input", "procedure", "route", "outputs", "processes")
    lines = [[*_columns(one), _evidence(one)] for one in certified]
    header: Sequence[str] = ("row", *shared, "evidence")
    yield from _section("Certified", header, lines, none or "Nothing is certified.")
    ran = [[short(one.id), "; ".join(_ran(one))] for one in certified]
    yield from _section("What ran", ("row", "source and trace"), ran)
    notes = [[short(one.id), note] for one in certified for note in one.notes]
    yield from _section("Notes", ("row", "note"), notes)
    yield from _section("Masks", ("mask", "rows"), _mask_lines(every))
    judging = [[short(one.id), text] for one in every for text in entries.judging_texts(one)]
    yield from _section("Decoders and checks", ("row", "setting"), judging)
    facts = [[short(one.id), text] for one in every for text in entries.fact_texts(one)]
    yield from _section("Facts", ("row", "fact"), facts)
    lines = [[*_columns(one), _standing(one), one.cause or ""] for one in others]
    header, empty = ("id", *shared, "standing", "cause"), "Nothing else has failed to repeat."
    yield from _section("Not certified", header, lines, none or empty)
    lines = [[short(f.id), f.verdict, *f.sides, f.differing, f.standing] for f in table.findings]
    header = ("finding", "verdict", "from", "to", "differing", "standing")
    yield from _section("Findings", header, lines)


def _standing(one: entries.Entry) -> str:
    return f"outcome set, {one.standing}" if one.kind == "outcome-set" else one.standing


def _mask_lines(every: list[entries.Entry]) -> list[list[str]]:
    """Each mask once, with its reason, and every row that it is on."""
    users = defaultdict(list)
    for one in every:
        for account in one.masks:
            met = "" if account.leaves is None else f" ({count(account.leaves, 'leaf')})"
            mask = masks.account_line(structs.replace(account, leaves=None))
            users[mask].append(short(one.id) + met)
    return [[mask, ", ".join(rows)] for mask, rows in users.items()]
