"""A run's products, and what they hold that no other run's would."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

from ledgerd.formats import parts, secret_search
from ledgerd.formats.judge import Judge
from ledgerd.formats.masking import GAP
from ledgerd.formats.parts import Member
from ledgerd.project import known_tools
from ledgerd.project.source_repo import SourceRepo
from ledgerd.records.model import MaskSet, Run
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept

_DATES = (
    *("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m/%d/%y"),
    *("%b %e %Y", "%b %d, %Y", "%b %-d, %Y", "%B %d, %Y", "%B %-d, %Y", "%-d %b %Y", "%-d %B %Y"),
    "%a %b %e ",
)


def _spelt(day: date, form: str) -> str:
    return day.strftime(form.replace("%-d", str(day.day)))  # Not every C library has that one.


def files_of(run: Run, kept: Kept) -> dict[str, Member]:
    """Return the files in a run's outputs, by their paths from its folder, or from `~/`."""
    found: dict[str, Member] = {}
    for name, output in run.files.items():
        spec = run.definition.outputs.get(name)
        if not spec or spec.stream or spec.pattern or not output.has_bytes:
            continue
        start = "~" if spec.all_in == "home" else output.path
        with suppress(NotKept):
            for member, _ in parts.parts_of(output, kept.fetch):
                path = "/".join(filter(None, (start, member.path)))
                found |= {} if member.kind == "dir" else {path: member._replace(path=path)}
    return found


def products_of(run: Run, kept: Kept, masks: MaskSet) -> dict[str, Member]:
    """Return its products by their names under the masks. Each member has its true path."""
    judge, found = Judge(masks, kept.fetch), dict[str, Member]()
    for path, member in files_of(run, kept).items():
        output, inner = ("home", path[2:]) if path.startswith("~/") else ("files", path)
        is_hidden = judge.masks.at(judge.masks.start(inner)).ignore
        if known_tools.is_product(path) and not is_hidden:
            name = path.removesuffix(inner) + judge.masks.file_name(output, inner)
            while name in found:
                name += GAP
            found[name] = member
    return found


def is_alike(a: Member | None, b: Member | None) -> bool:
    return bool(a and b and (a.kind, a.sha256) == (b.kind, b.sha256))


def holds_path(name: str, blob: Blob, folders: Collection[str]) -> bool:
    """Whether a file has one of these folders' paths in its bytes, or spelt out in its name."""
    spelt = (re.sub(r"\W+", ".", folder.strip("/")) for folder in folders if folder.count("/") > 1)
    if any(re.search(pattern, name) for pattern in spelt):
        return True
    return secret_search.holds(blob, [os.fsencode(one) for one in folders if one.strip("/")])


def holding_path(products: Iterable[Member], kept: Kept, folders: Collection[str]) -> list[str]:
    found = []
    for one in products:
        with suppress(NotKept):
            found += [one.path] if holds_path(one.path, kept.fetch(one.sha256), folders) else []
    return found


def days_of(run: Run) -> set[date]:
    """Return the dates of a run, in UTC and in this host's zone."""
    times = [datetime.fromisoformat(stamp) for stamp in (run.at, run.ended or run.at)]
    return {time.astimezone(zone).date() for time in times for zone in (UTC, None)}


def _times_of_commit(run: Run, project: Path) -> list[bytes]:
    repo = SourceRepo.checkout_at(project)
    if not (repo and run.definition.git):
        return []
    said = repo.ask("log", "-1", "--no-show-signature", "--format=%cI", run.definition.git.commit)
    times = [datetime.fromisoformat(said)] if said else []
    forms = ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y%m%d%H%M%S")
    return [
        t.strftime(f).encode() for one in times for t in (one, one.astimezone(UTC)) for f in forms
    ]


def dated(run: Run, kept: Kept, project: Path) -> dict[str, Member]:
    """Return the products that hold the date of their run, other than in the time of its commit."""
    fixed = _times_of_commit(run, project)
    wanted = {_spelt(day, form).encode() for day in days_of(run) for form in _DATES}
    found: dict[str, Member] = {}
    for name, member in products_of(run, kept, run.mask_set).items():
        with suppress(NotKept):
            if secret_search.holds(kept.fetch(member.sha256), wanted, fixed):
                found[name] = member
    return found
