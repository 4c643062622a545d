"""The entries of the whole table: one for each claim, and for each subject that did not repeat."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import attrgetter

from msgspec import Struct, field, structs

from ledgerd.base.text import clip, count, listed
from ledgerd.formats.parts import EMPTY
from ledgerd.queries import claims, stretches, subjects
from ledgerd.queries.claims import RowStatus, SetStatus
from ledgerd.queries.stretches import ChainInfo, Replayed
from ledgerd.queries.survey import Item, Survey, tally
from ledgerd.records.model import Claim, Revision, Run, as_list
from ledgerd.render import claim_tables, differences, fields, masks, rows, toolchain
from ledgerd.render.masks import MaskInfo, ToleranceInfo
from ledgerd.render.runs import TraceInfo, claim_of, what_ran
from ledgerd.render.toolchain import ElsewhereInfo
from ledgerd.repo.index import subject_shares
from ledgerd.rules import toolchains
from ledgerd.rules.standing import Standing
from ledgerd.system import cores

_MOST_MAKERS = 3


class MakerInfo(Struct, frozen=True):
    row: str
    output: str


class InputInfo(Struct):
    name: str
    source: str | None = field(name="from")
    sha256: str
    made_by: list[MakerInfo] = []
    """The first few certified rows of the table whose runs wrote these bytes."""


class OutputInfo(Struct):
    name: str
    digest: str
    value: str | None
    files: list[str]
    """The SHA-256 of the file, as each run wrote it. Under a decoder, that is not its digest."""


class TableEntry(Struct):
    """A row, an outcome set, or a subject that failed or did not repeat."""

    id: str
    kind: str
    standing: str
    subject: str
    procedure: str
    params: dict[str, str | list[str]]
    route: str
    inputs: list[InputInfo]
    outputs: list[OutputInfo]
    outcomes: dict[str, int]
    processes: int
    counted: str
    strength: str | None
    evidence: list[str]
    signers: dict[str, int]
    signed_by: str | None
    at: str
    masks: list[MaskInfo]
    facts: dict[str, str | dict[str, str]]
    notes: list[str]
    cause: str | None
    source: Revision | None
    trace: TraceInfo | None
    ran: list[str]
    toolchain: dict[str, str]
    elsewhere: list[ElsewhereInfo]
    trusts: dict[str, str]
    exact: bool
    tolerance: ToleranceInfo | None
    decode: dict[str, str]
    fail_on: str | None
    against: dict[str, str]
    sandbox: bool
    outcome_files: dict[str, dict[str, list[str]]]
    """For each member of an outcome set, the `files` of each output."""
    chains: list[ChainInfo] = []

    def input_texts(self, width: int = 12) -> list[str]:
        """Return each input with its hash, cut to `width`, as is the ID in an `@ID:OUTPUT`."""
        long_id = re.compile(rf"^(@\w{{{width}}})\w+:")
        texts = []
        for one in self.inputs:
            name = long_id.sub(r"\1:", one.source or one.name)
            makers = [f"{maker.output} of row {maker.row[:width]}" for maker in one.made_by]
            texts.append(f"{name} {one.sha256[:width]}" + _aside(makers))
        return texts

    def output_texts(self, width: int = 12) -> list[str]:
        def files(hashes: list[str]) -> str:
            return f"file{'s' * (len(hashes) > 1)} {listed([one[:width] for one in hashes], 3)}"

        texts = []
        for outcome, number in self.outcomes.items() if self.kind != "row" else ():
            each = self.outcome_files.get(outcome, {}).items()
            own = [f"{name} {files(hashes)}" for name, hashes in each]
            texts.append(f"{outcome[:width]} x{number}" + _aside(own))
        for out in self.outputs:
            own = [files(out.files)] if out.files not in ([], [out.digest]) else []
            said = f"= {out.value}" if out.value else out.digest[:width] + _aside(own)
            texts.append(f"{out.name} {said}")
        return texts

    def procedure_text(self) -> str:
        pairs = (f"{name}={clip(','.join(as_list(v)), 60)}" for name, v in self.params.items())
        return " ".join([self.procedure, *pairs])

    def judging_texts(self) -> list[str]:
        """Return what decides whether its runs agree, beside the masks."""
        return [
            *(f"decode {name}: {decoder}" for name, decoder in self.decode.items()),
            *([f"fail_on {self.fail_on}"] if self.fail_on else []),
            *(f"{name} is held against {source}" for name, source in self.against.items()),
        ]

    def signer_texts(self) -> list[str]:
        return [f"{name} x{number}" for name, number in self.signers.items()]

    def fact_texts(self) -> list[str]:
        return [
            f"{name} {path} = {text}" if path else f"{name} = {text}"
            for name, value in self.facts.items()
            for path, text in ({"": value} if isinstance(value, str) else value).items()
        ]


def _aside(texts: list[str]) -> str:
    return f" ({'; '.join(texts)})" if texts else ""


class FindingEntry(claim_tables.FindingInfo):
    sides: list[str]


class TableInfo(Struct):
    root: str
    tip: str
    at: str
    commits: int
    filters: dict[str, list[str]]
    standings: dict[str, int]
    rows: list[TableEntry]
    not_certified: list[TableEntry]
    findings: list[FindingEntry]


def table_info(found: Survey) -> TableInfo:
    """Return the whole table, oldest first, with the findings about what is in it."""
    # The notes are worked out here, and not once in each process.
    work = partial(_of_share, found, rows.upstream_notes(found.state))
    with cores.spread(work, subject_shares(found.state)) as made:
        shares = list(made)
    every = sorted((one for share, *_ in shares for one in share), key=attrgetter("at", "id"))
    chains = stretches.by_subject(one for *_, share in shares for one in share)
    for entry in (one for one in every if one.subject in chains):
        entry.chains = chains[entry.subject]
        if entry.cause is None:
            entry.notes += map(str, entry.chains)
        else:
            entry.cause = "; ".join([*map(str, entry.chains), entry.cause])
    _name_makers(every)
    shown = {one.id for one in every}
    findings = sorted(one for _, share, _ in shares for one in share)
    filters = {key: list(names) for key, names in structs.asdict(found.wanted).items() if names}
    return TableInfo(
        root=found.root,
        tip=found.tip,
        at=found.state.commit,
        commits=len(found.line),
        filters=filters | ({} if found.subjects is None else {"subjects": ["of today's checkout"]}),
        standings=tally(one.standing for one in every),
        rows=[one for one in every if one.standing == Standing.CERTIFIED],
        not_certified=[one for one in every if one.standing != Standing.CERTIFIED],
        findings=[one for _, _, one in findings if shown & {one.base, one.other}],
    )


def _name_makers(every: list[TableEntry]) -> None:
    makers = defaultdict[str, list[MakerInfo]](list)
    for entry in (one for one in every if one.standing == Standing.CERTIFIED):
        for out in entry.outputs:
            for digest in out.files:
                makers[digest].append(MakerInfo(entry.id, out.name))
    makers.pop(EMPTY, None)
    for entry in every:
        for one in entry.inputs:
            others = (maker for maker in makers.get(one.sha256, ()) if maker.row != entry.id)
            one.made_by = [*islice(others, _MOST_MAKERS)]


def _files(runs: Iterable[Run]) -> dict[str, list[str]]:
    """Return the hashes of each output that is one file."""
    found = defaultdict[str, list[str]](list)
    for run in runs:
        for name, out in run.outputs.items():
            if out.type == "file" and out.raw not in found[name]:
                found[name].append(out.raw)
    return dict(found)


def _of_share(
    found: Survey, upstream: dict[str, list[str]], share: str
) -> tuple[list[TableEntry], list[tuple[str, str, FindingEntry]], list[Replayed]]:
    """Return a share's entries, findings and replays. No subject's records need stay in memory."""
    every, findings, replays = list[TableEntry](), [], []
    for dossier in found.state.dossiers(share):
        replays += stretches.replays_in(dossier)
        every += (_entry(one, upstream.get(dossier.subject, [])) for one in found.items_of(dossier))
        for one in claims.findings_of(dossier):
            about = structs.asdict(claim_tables.finding_info(one))
            entry = FindingEntry(**about, sides=[claim_of(row) for row in one.rows])
            findings.append((one.record.at, one.id, entry))
    return every, findings, replays


def _entry(item: Item, upstream: list[str]) -> TableEntry:
    record, row = item.record, item.status if isinstance(item.status, RowStatus) else None
    runs = [item.judged(key) for key in item.runs]
    made = [item.dossier.runs[key] for key in item.runs]
    subject, staged = record.definition, runs[0].sources
    is_certified, said = item.standing == Standing.CERTIFIED, list(_remarks(item, runs))
    if item.standing != Standing.WITHDRAWN:
        said += upstream
    inputs = sorted(subject.inputs, key=lambda one: one.name not in staged)
    outputs = runs[0].outputs if row else {}
    sources = rows.sources_of(row) if row else claims.sources_of_runs(runs)
    lone = dict(toolchains.of_run(runs[0])) if item.standing == subjects.ONCE else {}
    files, members = _files(runs), item.status.counts if isinstance(item.status, SetStatus) else ()
    claim = "row" if row else "outcome-set"
    return TableEntry(
        id=item.id,
        kind=claim if item.status else "subject",
        standing=item.standing,
        subject=record.subject,
        procedure=record.procedure,
        route=record.route,
        at=record.at,
        params={k: v for k, v in subject.params.items() if not set(as_list(v)) & staged.keys()},
        inputs=[InputInfo(one.name, staged.get(one.name), one.sha256) for one in inputs],
        outputs=[
            OutputInfo(name, out.digest, out.value or None, files.get(name, []))
            for name, out in outputs.items()
        ],
        outcomes=_outcomes(item, runs),
        outcome_files={key: _files(run for run in runs if run.outcome == key) for key in members},
        processes=row.record.processes if row else len(runs),
        counted=rows.processes_of(row) if row else _counted(item, runs),
        strength=rows.strength_of(row) if row and is_certified else None,
        evidence=item.runs,
        signers=dict(Counter(run.signer for run in runs)),
        signed_by=record.signer if isinstance(record, Claim) else None,
        masks=masks.accounts(record, [run for run in made if run.masks == record.masks]),
        facts=record.facts if isinstance(record, Claim) else {},
        source=sources[0] if sources else None,
        trace=rows.row_trace_info(row) if row else None,
        ran=list(_ran(row)) if row else [],
        toolchain=toolchain.of_claim(item.status) if item.status else lone,
        elsewhere=toolchain.elsewhere_infos(item.status) if item.status else [],
        trusts=record.trusts if isinstance(record, Claim) else {},
        exact=is_exact(item),
        tolerance=masks.tolerance_info(row) if row else None,
        decode=fields.decoders_of(record),
        fail_on=record.mask_set.fail_on or None,
        against={name: one.input for name, one in record.mask_set.against.items()},
        sandbox=subject.sandbox,
        notes=said if is_certified else [],
        cause=None if is_certified else "; ".join(said),
    )


def _counted(item: Item, runs: list[Run]) -> str:
    controls = sum(1 for run in runs if run.trace or not run.instrument)
    inside = claims.instrumented(item.status) if item.status else 0
    return f"{controls} + {inside} instrumented" if inside else str(len(runs))


def is_exact(item: Item) -> bool:
    return bool(item.status and rows.is_exact(item.status))


def _ran(row: RowStatus) -> Iterator[str]:
    yield from rows.what_ran(row)
    run = toolchain.main_run(row)
    if toolchains.of_run(run):
        yield f"toolchain: {toolchain.summary(run)}"


def _outcomes(item: Item, runs: list[Run]) -> dict[str, int]:
    if isinstance(item.status, SetStatus):
        return item.status.counts
    return dict(Counter(run.outcome for run in runs if run.outcome).most_common())


def _remarks(item: Item, runs: list[Run]) -> Iterator[str]:
    status, dossier = item.status, item.dossier
    if isinstance(status, RowStatus):
        yield from rows.remarks(status)
        if status.dissent:
            yield from _where([runs[0], *(dossier.runs[key] for key in status.dissent)])
    elif status:
        yield claim_tables.members_seen(status)
        yield from claim_tables.set_remarks(status)
        yield from _where(runs)
    elif item.standing == subjects.ONCE:
        yield from filter(None, ["it has run once", what_ran(runs[0])])
    else:
        seen = _outcomes(item, runs)
        others = (run for run in runs if run.outcome != runs[0].outcome)
        yield from toolchain.contrast_texts((runs[0], run) for run in toolchain.distinct(others))
        if len(seen) > 1:
            yield claim_tables.outcomes_seen(seen.values())
        yield from _where(runs)
        unknown = subjects.unjudged(dossier, item.runs)
        if unknown:
            yield f"{count(len(unknown), 'run')} under other masks had other bytes: not judged"
        failures = Counter(clip(run.cause, 120) for run in runs if run.cause)
        yield from (f"{count(n, 'run')} failed: {why}" for why, n in failures.most_common(3))
        rejudged = dossier.rejudgements.values()
        failed = [one.cause for one in rejudged if one.cause and one.run in item.runs]
        if failed:
            yield f"under other masks, a run fails: {clip(failed[0], 120)}"
    if item.standing not in (Standing.CERTIFIED, Standing.WITHDRAWN):
        if isinstance(status, RowStatus):
            found = subjects.splits(dossier, status.record.masks, status.record.outcome)
        else:
            found = subjects.splits_of_subject(dossier)
        yield from differences.split_texts(found)


def _largest_difference(values: list[str]) -> str:
    with suppress(ValueError):
        first, *others = map(float, values)
        if any("." in one for one in values):
            return f", by up to {max(abs(one - first) for one in others):.3g}"
    return ""


def _where(runs: list[Run]) -> Iterator[str]:
    """Yield the outputs that differ, from the records alone, so that all clones say the same."""
    digests: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for run in runs:
        for name, out in run.outputs.items():
            digests[run.masks, name][out.digest] = out.value
    names = {}
    for (_, name), seen in digests.items():
        if len(seen) > 1:
            values = " against ".join([clip(one, 40) or "absent" for one in seen.values()][:4])
            values += _largest_difference([*seen.values()])
            names[name] = f"{name} ({values})" if any(seen.values()) else name
    if names:
        yield f"runs differ in {listed([*names.values()], 4)}"
