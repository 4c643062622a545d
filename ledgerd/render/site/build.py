"""Writes the pages. Each value goes through the templates' escaping, and none is marked safe."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from ledgerd.base.errors import Problem
from ledgerd.base.progress import Progress
from ledgerd.base.text import count, short, visible
from ledgerd.queries import dimensions, lineage
from ledgerd.queries.claims import findings_about
from ledgerd.queries.survey import Item, Survey
from ledgerd.records.ids import sha256
from ledgerd.records.model import Run
from ledgerd.render import entries, table
from ledgerd.render.runs import call_of
from ledgerd.render.site import findings, index, procedures, signers, subject
from ledgerd.render.site.badges import badge
from ledgerd.render.site.graph import Graph
from ledgerd.rules.dissent import counted_runs
from ledgerd.rules.standing import Standing
from ledgerd.store.kept import Kept
from ledgerd.system import disk

_FILES = Path(__file__).parent / "files"
_MARK = ".ledgerd-report"
_FOLDERS = ("subjects", "procedures", "findings", "badges", "search")
_OWN_NAME = re.compile(rf"({'|'.join(_FOLDERS)})/[\w.-]+\.(html|svg)")
_MOST_FINDINGS = 200


def write_site(found: Survey, folder: Path, kept: Kept | None, progress: Progress) -> int:
    """Returns how many files it wrote. The mark lists them, so that no other is ever removed."""
    mark = folder / _MARK
    if (taken := disk.listing(folder)) and not mark.exists():
        raise Problem(f"{folder} holds {taken[0].name}, and is not a report. Name an empty folder.")
    for name in _FOLDERS:
        (folder / name).mkdir(parents=True, exist_ok=True)
    # Until the last page is written, nothing says that the ones here belong together.
    (folder / "index.html").unlink(missing_ok=True)
    written = []
    with progress.working("writing the report"), mark.open("a+") as listing:
        for name, text in _Site(found, kept).files():
            print(name, file=listing, flush=True)
            (folder / name).unlink(missing_ok=True)  # It may be a link to something else.
            (folder / name).write_text(text, "utf-8", newline="")
            written.append(name)
        listing.seek(0)
        for stale in filter(_OWN_NAME.fullmatch, set(listing.read().split()) - set(written)):
            (folder / stale).unlink(missing_ok=True)
    disk.write_atomically(mark, "".join(f"{name}\n" for name in written).encode())
    return len(written)


class _Site:
    def __init__(self, found: Survey, kept: Kept | None) -> None:
        self._found, self._kept = found, kept
        self._jinja = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_FILES),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=lambda value: visible(value) if type(value) is str else value,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._jinja.filters |= {"short": short, "count": count, "file_name": _file_name}
        self._jinja.globals |= {"root": found.root, "tip": found.tip, "at": found.state.commit}
        self._table = entries.table_json(found)
        self._dossiers = {one.subject: one for one in found.state.dossiers()}
        self._findings = findings_about(found.state)
        self._by_subject: dict[str, list[Item]] = defaultdict(list)
        for item in found.items:
            self._by_subject[item.record.subject].append(item)

    def files(self) -> Iterator[tuple[str, str]]:
        for name in ("style.css", "search.js", "title.js"):
            yield name, (_FILES / name).read_text("utf-8")
        for form in ("md", "csv", "json"):
            mark = "\ufeff" if form == "csv" else ""
            yield f"table.{form}", mark + table.render(self._table, form)
        yield from self._subjects()
        yield from self._procedures()
        for one in self._findings:
            yield f"findings/{one.id}.html", self._render("finding.html", **findings.page(one))
        yield "signers.html", self._render("signers.html", up="", **signers.page(self._found))
        yield from self._index()

    def _render(self, template: str, up: str = "../", **values: Any) -> str:
        return self._jinja.get_template(template).render(values, up=up) + "\n"

    def _subjects(self) -> Iterator[tuple[str, str]]:
        graph = Graph(lineage.links([*self._dossiers.values()]))
        upstream, cited = entries.upstream_notes(self._found), defaultdict(list)
        for summary in map(findings.summary, self._findings):
            for side in summary["sides"]:
                cited[side["subject"]].append(summary)
        for key, dossier in self._dossiers.items():
            items, picture = self._by_subject.get(key, []), graph.around(key)
            steps = {k: self._step(k) for layer in (picture or {}).get("layers", ()) for k in layer}
            about = subject.page(dossier, items, upstream.get(key, []), self._kept)
            about |= {"picture": picture, "steps": steps, "findings": cited.get(key, [])}
            yield f"subjects/{key}.html", self._render("subject.html", **about)

    def _step(self, key: str) -> dict[str, str]:
        live = [one for one in self._by_subject.get(key, []) if one.standing != Standing.WITHDRAWN]
        certified = [one for one in live if one.standing == Standing.CERTIFIED]
        best = certified[0] if certified else live[-1] if live else None
        record = best.record if best else self._dossiers[key].first_run
        about = {"id": best.id if best else key, "standing": best.standing if best else "unclaimed"}
        return about | {"name": call_of(record), "route": record.route}

    @cached_property
    def _runs(self) -> dict[str, list[Run]]:
        """The controls that count, for each name that a procedure has had."""
        found: dict[str, list[Run]] = {item.record.procedure: [] for item in self._found.items}
        for dossier in self._dossiers.values():
            counted = counted_runs(dossier)
            for key, run in dossier.runs.items():
                runs = found.setdefault(run.procedure, [])
                runs += [run] if key in counted and not run.instrument else []
        return dict(sorted(found.items()))

    @cached_property
    def _badges(self) -> dict[str, dict[str, Any]]:
        by_name = defaultdict(list)
        for item in self._found.items:
            for name in {one.procedure for one in item.labels}:
                by_name[name].append(item)
        return {name: badge(name, by_name[name]) for name in self._runs}

    def _procedures(self) -> Iterator[tuple[str, str]]:
        cases = defaultdict(list)
        for case in dimensions.cases(self._found):
            for name in {one.procedure for one in case.item.labels}:
                cases[name].append(case)
        for name, runs in self._runs.items():
            file, drawn = _file_name(name), self._badges[name]
            yield f"badges/{file}.svg", self._render("badge.svg", **drawn)
            about = procedures.page(name, cases[name], runs)
            yield f"procedures/{file}.html", self._render("procedure.html", badge=drawn, **about)

    def _index(self) -> Iterator[tuple[str, str]]:
        rows = index.rows(self._found, self._table, self._dossiers)
        yield "rows.js", f"window.ledgerRows = {json.dumps(rows)};\n"
        for digit, part in index.hashes(self._found, rows, self._dossiers).items():
            yield f"search/{digit}.js", f'window.ledgerHashes["{digit}"] = {json.dumps(part)};\n'
        about = {
            "counts": Counter(row["standing"] for row in rows),
            "badges": self._badges,
            "findings": [*map(findings.summary, self._findings[-_MOST_FINDINGS:])],
            "more_findings": max(len(self._findings) - _MOST_FINDINGS, 0),
            "commits": len(self._found.line),
        }
        yield "index.html", self._render("index.html", up="", **about)


def _file_name(procedure: str) -> str:
    """Capitals get a digest too, since some file systems ignore case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,60}", procedure):
        return procedure
    plain = re.sub(r"[^a-z0-9]+", "-", procedure.lower()).strip("-")[:40] or "procedure"
    return f"{plain}.{sha256(procedure.encode())[:8]}"
