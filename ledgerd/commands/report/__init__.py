"""`report`: a static site of the ledger."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import jinja2

from ledgerd.base.errors import Problem
from ledgerd.base.text import count, listed, short, visible
from ledgerd.commands import options
from ledgerd.commands.report import pages, search, subject
from ledgerd.commands.report.history import Historian
from ledgerd.commands.table import columns, entries, forms
from ledgerd.project import config
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries import changes
from ledgerd.queries.claims import findings_about
from ledgerd.queries.lineage import LineageGraph
from ledgerd.queries.survey import Item, Survey, survey, tally
from ledgerd.records.ids import sha256
from ledgerd.render import claim_tables, differences, masks, runs, toolchain
from ledgerd.render.result import Result
from ledgerd.render.rows import upstream_notes
from ledgerd.rules.standing import Standing
from ledgerd.store.kept import Kept
from ledgerd.system import disk

_FILES = Path(__file__).parent / "files"
_MARK = ".ledgerd-report"
_FOLDERS = ("subjects", "procedures", "findings", "badges", "search")
_OWN_NAME = re.compile(rf"({'|'.join(_FOLDERS)})/[\w.-]+\.(html|svg)")
_FILTERS = (
    *(short, count, listed, runs.call_of, runs.claim_of, runs.source_text, masks.bounds_text),
    *(differences.cause_text, differences.remark, claim_tables.need_text, changes.described),
    *(columns.output_text, subject.later_signers, toolchain.elsewhere_lines),
)


class ReportResult(Result):
    index: Path
    files: int
    root: str
    tip: str
    at: str
    standings: dict[str, int]


@click.argument("folder", metavar="DIR", type=options.FOLDER)
@options.flag("--no-bytes", "Quote nothing from kept outputs, which may be private.")
@options.at_option
def command(folder: Path, no_bytes: bool, at: str | None) -> ReportResult:
    """Write a site of the ledger, which works from a file with no network.

    It verifies first, and writes nothing if that fails.

    Example: ledgerd report public
    """
    ledger = options.ledger()
    found = survey(ledger, at)
    with ledger.progress.working("writing the report"):
        file = config.locate(ledger.paths.config)
        repo = SourceRepo.checkout_at(file.absolute().parent if file else Path.cwd())
        files = _write_site(_Site(found, None if no_bytes else ledger.kept, repo), folder)
    index = (folder / "index.html").absolute()
    return ReportResult(
        index=index,
        files=files,
        root=found.root,
        tip=found.tip,
        at=found.state.commit,
        standings=tally(item.standing for item in found.items),
        lines=[f"verified up to {found.tip}", f"open {index.as_uri()}"],
    )


def _write_site(site: "_Site", folder: Path) -> int:
    """Write the files and return how many. The mark lists them, so that no other is removed."""
    mark = folder / _MARK
    taken = disk.listing(folder)
    if taken and not mark.exists():
        raise Problem(f"{folder} holds {taken[0].name}, and is not a report. Name an empty folder.")
    for name in _FOLDERS:
        (folder / name).mkdir(parents=True, exist_ok=True)
    # Until the last page is written, nothing says that the ones here belong together.
    (folder / "index.html").unlink(missing_ok=True)
    written = []
    with mark.open("a+") as listing:
        for name, text in site.files():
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
    """Makes the files. Each value goes through the templates' escaping, and none is marked safe."""

    def __init__(self, found: Survey, kept: Kept | None, repo: SourceRepo | None) -> None:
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
        self._jinja.filters |= {text.__name__: text for text in _FILTERS}
        self._jinja.filters |= {"file_name": _file_name, "leading_item": self._leading_item}
        self._jinja.filters["caveats"] = self._caveats
        self._jinja.globals |= {"root": found.root, "tip": found.tip, "at": found.state.commit}
        self._table = entries.table_info(found)
        self._entries = {one.id: one for one in self._table.rows + self._table.not_certified}
        self._dossiers = {one.subject: one for one in found.state.dossiers()}
        self._findings = findings_about(found.state)
        self._historian = Historian(found.state, repo, kept, self._findings)
        self._graph = LineageGraph(list(self._dossiers.values()))
        self._upstream = upstream_notes(found.state)
        self._by_subject: dict[str, list[Item]] = defaultdict(list)
        by_name = defaultdict(list)
        for item in found.items:
            self._by_subject[item.record.subject].append(item)
            for name in {one.procedure for one in item.labels}:
                by_name[name].append(item)
        names = {run.procedure for one in self._dossiers.values() for run in one.runs.values()}
        self._badges = {
            n: pages.badge(n, by_name[n], self._upstream) for n in sorted(names | by_name.keys())
        }

    def files(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the text of each file. The first page is the last."""
        found = self._found
        for name in ("style.css", "search.js", "title.js"):
            yield name, (_FILES / name).read_text("utf-8")
        for form in ("md", "csv", "json"):
            mark = "\ufeff" if form == "csv" else ""
            yield f"table.{form}", mark + forms.table_text(self._table, form)
        yield from self._subjects()
        yield from self._procedures()
        for one in self._findings:
            yield f"findings/{one.id}.html", self._render("finding.html", **pages.finding_page(one))
        yield "signers.html", self._render("signers.html", up="", **pages.signers_page(found))
        rows = search.listing(found, self._entries, self._dossiers, self._graph)
        yield "rows.js", f"window.ledgerRows = {json.dumps(rows)};\n"
        used = search.packages(found, rows, self._dossiers)
        yield "search/packages.js", f"window.ledgerPackages = {json.dumps(used)};\n"
        for digit, part in search.hashes(found, rows, self._dossiers).items():
            yield f"search/{digit}.js", f'window.ledgerHashes["{digit}"] = {json.dumps(part)};\n'
        counts = Counter(row["standing"] for row in rows)
        about = {"badges": self._badges, "findings": self._findings, "commits": len(found.line)}
        yield "index.html", self._render("index.html", up="", counts=counts, **about)

    def _render(self, template: str, up: str = "../", **values: Any) -> str:
        return self._jinja.get_template(template).render(values, up=up) + "\n"

    def _subjects(self) -> Iterator[tuple[str, str]]:
        graph, upstream, cited = self._graph, self._upstream, defaultdict(list)
        for finding in self._findings:
            for row in finding.rows:
                cited[row.subject].append(finding)
        for key, dossier in self._dossiers.items():
            about = subject.page(dossier, self._by_subject[key], self._entries, self._kept)
            about["picture"] = subject.nearby(graph, key)
            about |= {"upstream": upstream.get(key, []), "findings": cited[key]}
            yield f"subjects/{key}.html", self._render("subject.html", **about)

    def _leading_item(self, key: str) -> Item:
        """Return the item that says most of this subject today."""
        dossier = self._dossiers[key]
        live = [one for one in self._by_subject[key] if one.standing != Standing.WITHDRAWN]
        certified = [one for one in live if one.standing == Standing.CERTIFIED]
        unclaimed = Item(key, "unclaimed", dossier.first_run, dossier, [])
        return next(iter(certified or live[::-1]), unclaimed)

    def _caveats(self, key: str) -> list[str]:
        """Return what weakens the runs of a subject, for a line that has no standing of its own."""
        items, revoked = self._by_subject[key], self._found.state.policy.revoked
        signers = sorted({run.signer for run in self._dossiers[key].runs.values()})
        said = [
            f"its row is {one.standing}"
            for one in items
            if one.status and not one.status.standing.holds
        ]
        said += (f"the key of {name} is revoked" for name in signers if revoked(name))
        return [*dict.fromkeys(said), *self._upstream.get(key, ())]

    def _procedures(self) -> Iterator[tuple[str, str]]:
        """Yield a page and a badge for each name that a procedure has had."""
        cases, controls = defaultdict(list), defaultdict(list)
        for case in columns.subject_values(self._found):
            for name in {one.procedure for one in case.item.labels}:
                cases[name].append(case)
        for dossier in self._dossiers.values():
            items = self._by_subject[dossier.subject]
            agreeing = {key for item in items if item.status for key in item.status.member_of}
            for key, run in dossier.runs.items():
                counts = key in agreeing if run.trace else not run.instrument
                if counts and run.end != "void" and key not in dossier.aside:
                    controls[run.procedure].append(run)
        for name, drawn in self._badges.items():
            file = _file_name(name)
            yield f"badges/{file}.svg", self._render("badge.svg", **drawn)
            about = pages.procedure_page(name, cases[name])
            about["upstream"] = self._upstream
            about["histories"] = self._historian.histories(controls[name])
            yield f"procedures/{file}.html", self._render("procedure.html", badge=drawn, **about)


def _file_name(procedure: str) -> str:
    """Return a safe name. Capitals get a digest too, since some file systems ignore case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,60}", procedure):
        return procedure
    plain = re.sub(r"[^a-z0-9]+", "-", procedure.lower()).strip("-")[:40] or "procedure"
    return f"{plain}.{sha256(procedure.encode())[:8]}"
