import re
from fractions import Fraction

import click
from rich.filesize import decimal

from ledgerd.base.text import count
from ledgerd.cli import options
from ledgerd.report.lines import Line, yellow
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.admin.store import sweep

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(i?))?(b?)", re.IGNORECASE)


class GcJson(Json):
    before: int
    after: int
    removed: int
    freed: int
    protected: int
    foreign: int
    litter: int
    dry_run: bool


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (match := _SIZE.fullmatch(text.strip())):
        raise click.BadParameter(f"{text!r} is not a size such as 500M, 2GiB, 1.5GB or 0")
    # As in coreutils: G and GiB count in 1024s, and GB in 1000s.
    base = 1000 if match[4] and not match[3] else 1024
    return int(Fraction(match[1]) * base ** " kmgt".index((match[2] or " ").lower()))


@options.value("--max-size SIZE", "Such as 10G. Without it, only litter goes.", callback=_size)
@options.flag("--dry-run", "Only say what would go.")
def command(max_size: int | None, dry_run: bool) -> Reply:
    """Hold the store of kept bytes to a size, removing the oldest first.

    It keeps the bytes of dissent, of rejudged runs and of each row's first evidence, and exits 1
    if those alone are over the size. The ledger itself loses nothing.

    Example: ledgerd gc --max-size 10G
    """
    done = sweep(options.session(), max_size, dry_run)
    is_over = max_size is not None and done.after > max_size
    data = GcJson.of(done, removed=len(done.removed), dry_run=dry_run)
    gone = f"{count(len(done.removed), 'file')}, {decimal(done.freed)}"
    verb = "would remove" if dry_run else "removed"
    lines: list[Line] = [] if max_size is None else [f"{verb} {gone}"]
    lines += [
        f"the store {'would hold' if dry_run else 'holds'} {decimal(done.after)}, of which "
        f"{decimal(done.protected)} is dissent, rejudged, a row's first evidence or in use"
    ]
    if done.litter:
        lines += [f"{verb} {decimal(done.litter)} that killed commands had left"]
    if done.foreign:
        lines += [f"{decimal(done.foreign)} is in the shared folder, and another host may need it"]
    if max_size is None:
        lines += ["No kept bytes were removed. --max-size SIZE removes the oldest of the rest."]
    elif is_over:
        lines += [yellow(f"still over {decimal(max_size)}: what is left is never removed")]
    if done.removed:
        lines += ["A run whose bytes are gone cannot be rejudged if its masks change."]
    return Reply(int(is_over), data, lines)
