"""Toolchains, as text and as JSON: what one holds, how two conflict, and who differs elsewhere."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, groupby, product, starmap

from msgspec import Struct

from ledgerd.base.text import count, listed, short
from ledgerd.queries.claims import RowStatus, SetStatus
from ledgerd.records.model import ABSENT, DAMAGED, Run, as_list
from ledgerd.render.lines import Line, wrapped, yellow
from ledgerd.rules import toolchains
from ledgerd.rules.dissent import Verdict

OTHER_FILES = "other files that it read"
_REST, _NO_GPU = "trace", ("gpu", "none")
# What a user chose comes before what the system brought.
_KINDS = ("os", "gpu", "python", "conda", "npm", "crate", "program", "deb", "file", _REST)
_PACKAGES = ("python", "conda", "npm", "crate", "deb")
_HASH = re.compile(r" #[0-9a-f]{12,}\Z")
_LONG_HASH = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{52}\b")
_APART = " in "
"""In the name of a package that lies off the run's own path, such as one inside npm."""
_WORD = re.compile("[a-z]+")
_MOST_NAMED = 3


class ChangeInfo(Struct):
    """A name to which two toolchains give two values."""

    name: str
    before: str
    after: str


class ElsewhereInfo(Struct):
    """Runs that ended alike, and not as the claim says, under another toolchain."""

    runs: list[str]
    outcome: str | None
    """None if they failed, or have an outcome only under other masks."""
    cause: str | None
    changed: list[ChangeInfo]
    """For the one of them whose toolchain is nearest to the claim's."""
    row: str | None
    """The subject's row for what they gave, if it has one."""

    @property
    def change_text(self) -> str:
        return _brief(self.changed)


def _kind(name: str) -> str:
    return name.partition(":")[0]


def _order(name: str) -> tuple[int, bool, str]:
    kind = _kind(name)
    return _KINDS.index(kind if kind in _KINDS else "file"), ":lib" in name, name


def changes(one: Run, other: Run) -> list[ChangeInfo]:
    """Return each name on which the two runs' toolchains conflict, the most telling first."""
    return _ranked(toolchains.conflicts(toolchains.of_run(one), toolchains.of_run(other)))


def changes_at(status: RowStatus | SetStatus, run_id: str) -> list[ChangeInfo]:
    """Return the same for one of the subject's runs, against the nearest that agrees."""
    return _ranked(status.changed(run_id))


def _ranked(found: Mapping[str, tuple[str, str]]) -> list[ChangeInfo]:
    def order(change: ChangeInfo) -> tuple[bool, bool, tuple[int, bool, str]]:
        is_gone = change.after in (ABSENT, DAMAGED) and _kind(change.name) != _REST
        return change.name not in ("os", "gpu"), not is_gone, _order(change.name)

    return sorted((ChangeInfo(name, *values) for name, values in found.items()), key=order)


def change_texts(found: Iterable[ChangeInfo]) -> list[str]:
    """Return each change as 'python:numpy 2.1.0 → 2.3.5'.

    A trace's own name changes with almost any other, so it is given only where it is alone.
    """
    texts, has_rest = [], False
    for one in found:
        if _kind(one.name) == _REST:
            has_rest = True
            continue
        before, after = value_text(one.before), value_text(one.after)
        if before == after:
            before, after = one.before, one.after.removeprefix(f"{after} ")
        texts.append(f"{one.name} {before} → {after}")
    return texts or ([OTHER_FILES] if has_rest else [])


def change_text(one: Run, other: Run) -> str:
    """Return the first few changes from one run's toolchain to the other's, or '' if none."""
    return _brief(changes(one, other))


def _brief(found: Iterable[ChangeInfo]) -> str:
    return listed(change_texts(found), _MOST_NAMED)


def contrast_texts(pairs: Iterable[tuple[Run, Run]]) -> list[str]:
    """Return a sentence for each of the first few ways in which two runs' toolchains conflict."""
    return _sentences(starmap(changes, pairs))


def _sentences(every: Iterable[list[ChangeInfo]]) -> list[str]:
    texts = dict.fromkeys(map(_brief, filter(None, every)))
    return [f"the toolchains differ: {text}" for text in list(texts)[:_MOST_NAMED]]


def contrast_lines(base: Run, others: Iterable[Run]) -> list[Line]:
    """Return what to say first of runs that differ from `base`: how their toolchains conflict."""
    return [*map(yellow, contrast_texts((base, other) for other in others))]


def dissent_remarks(status: RowStatus | SetStatus) -> list[str]:
    """Return how the toolchains of the runs against a claim conflict with all that agree."""
    keys = _one_of_each(status, [*status.dissent, *status.alone])
    return _sentences(changes_at(status, key) for key in keys)


def _one_of_each(status: RowStatus | SetStatus, keys: list[str]) -> list[str]:
    """Return one of these runs for each toolchain that they have."""
    return list({frozenset(status.toolchain_of(key).items()): key for key in keys}.values())


def distinct(runs: Iterable[Run]) -> list[Run]:
    """Return the first run that has each toolchain."""
    found: dict[frozenset[tuple[str, str]], Run] = {}
    for run in runs:
        found.setdefault(frozenset(toolchains.of_run(run).items()), run)
    return list(found.values())


def explains(groups: Iterable[Iterable[Run]]) -> bool:
    """Return whether each run's toolchain conflicts with that of each run of the other groups."""
    pairs = combinations(map(distinct, groups), 2)
    return all(changes(one, other) for pair in pairs for one, other in product(*pair))


def name_text(name: str) -> str:
    return OTHER_FILES if _kind(name) == _REST else name


def value_text(value: str) -> str:
    """Return a package's version without its hash, or the start of a file's hash."""
    return _LONG_HASH.sub(r"\1", _HASH.sub("", value))


def _used(toolchain: Mapping[str, str]) -> dict[str, str]:
    """Return the toolchain without what it has only so that another host's can conflict with it."""
    return {k: v for k, v in toolchain.items() if v != ABSENT and (k, v) != _NO_GPU}


def _names(toolchain: Mapping[str, str]) -> list[str]:
    """Return each name with its value, the most telling first, and without traces' own names."""
    named = sorted((name for name in toolchain if _kind(name) != _REST), key=_order)
    return [f"{name} {value_text(toolchain[name])}" for name in named]


def packages(run: Run) -> dict[str, str]:
    """Return the version of each package that the run's trace saw it use, or else that it noted."""
    if run.trace and run.trace.packages:
        return run.trace.packages
    used = _used(toolchains.of_run(run))
    return {k: value_text(used[k]) for k in sorted(used, key=_order) if _kind(k) in _PACKAGES}


def listing(toolchain: Mapping[str, str]) -> Iterator[str]:
    """Yield the whole toolchain as lines: each kind starts one, and what was absent comes last."""
    there = _names(_used(toolchain))
    for _, texts in groupby(there, key=_kind):
        yield from wrapped(texts)
    if any(_kind(name) == _REST for name in toolchain):
        yield f"and {OTHER_FILES}, by their hashes"
    absent = [name for name in sorted(toolchain, key=_order) if toolchain[name] == ABSENT]
    if absent:
        yield from wrapped([f"absent: {absent[0]}", *absent[1:]])


def summary(run: Run) -> str:
    """Return one short line, as 'debian 12, deb:gcc-12 12.2.0, deb:make 4.3 and 9 more'.

    It gives first the packages that are named like a program that ran, or in the command.
    """
    used = _used(toolchains.of_run(run))
    host = [used.pop(name) for name in ("os", "gpu") if name in used]
    programs = [*map(posixpath.basename, run.trace.programs)] if run.trace else []
    programs += [name.partition(":")[2] for name in used if _kind(name) == "program"]
    words = {*_WORD.findall(" ".join([*programs, *as_list(run.definition.run)]).lower())}

    seen = packages(run)

    def order(name: str) -> tuple[bool, bool, bool, tuple[int, bool, str]]:
        stem = _WORD.search(name.partition(":")[2].lower())
        return name not in seen, _APART in name, not (stem and stem[0] in words), _order(name)

    rest = [f"{k} {value_text(used[k])}" for k in sorted(used, key=order) if _kind(k) != _REST]
    return listed([*host, *rest], len(host) + _MOST_NAMED) or "not recorded"


def main_run(status: RowStatus | SetStatus) -> Run:
    """Return the run that knows most of a claim's own toolchain: its trace, if it has one."""
    runs, record = status.dossier.runs, status.record
    own = [status.record.trace] if isinstance(status, RowStatus) else []
    later = (key for key in status.member_of if key not in status.dossier.aside)
    traced = (runs[key] for key in (*own, *record.evidence, *later) if key and runs[key].trace)
    return next(traced, runs[record.evidence[0]])


def of_claim(status: RowStatus | SetStatus) -> dict[str, str]:
    """Return the toolchain of the runs that a claim cites. Of two values, its trace's."""
    cited = [main_run(status), *(status.dossier.runs[key] for key in status.record.evidence)]
    found = {k: value for run in reversed(cited) for k, value in toolchains.of_run(run).items()}
    return {name: found[name] for name in sorted(found, key=_order)}


def nearest(status: RowStatus | SetStatus, run: Run) -> Run:
    """Return the agreeing run whose toolchain is most like this run's."""
    return min(_agreeing(status), key=lambda one: len(changes(one, run)))


def _agreeing(status: RowStatus | SetStatus) -> list[Run]:
    """Return one run for each toolchain under which the claim holds, its evidence first."""
    later = (key for key in status.member_of if key not in status.dossier.aside)
    return distinct(status.dossier.runs[key] for key in (*status.record.evidence, *later))


def agreeing_remarks(status: RowStatus | SetStatus) -> Iterator[str]:
    """Yield how the toolchains of runs that agree conflict, if they do."""
    seen: list[Run] = []
    texts: dict[str, None] = {}
    for run in _agreeing(status):
        found = [change_text(earlier, run) for earlier in seen]
        if any(found):
            texts.setdefault(next(filter(None, found)))
        seen.append(run)
    if texts:
        *first, last = texts
        more = f" (and {count(len(first), 'earlier change')})" if first else ""
        yield f"unchanged across toolchains: {last}{more}"


def elsewhere_infos(status: RowStatus | SetStatus) -> list[ElsewhereInfo]:
    """Return the runs that differ elsewhere, by how they ended, oldest first."""
    dossier, masks = status.dossier, status.record.masks
    again = {one.run: one for one in dossier.rejudgements.values() if one.masks == masks}
    endings: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for key in status.elsewhere:
        judged = again.get(key, dossier.runs[key])
        endings[judged.outcome if judged.masks == masks else None, judged.cause].append(key)
    found = []
    for (outcome, cause), keys in endings.items():
        # Two failures with one exit code may have nothing else in common.
        for alike in [keys] if outcome else _by_toolchain(status, keys):
            rows = (
                key
                for key, row in dossier.live_rows.items()
                if key != status.id and (row.outcome == outcome or {*alike} & {*row.evidence})
            )
            changed = min((changes_at(status, key) for key in _one_of_each(status, alike)), key=len)
            found.append(ElsewhereInfo(alike, outcome, cause, changed, next(rows, None)))
    return found


def _by_toolchain(status: RowStatus | SetStatus, keys: list[str]) -> list[list[str]]:
    """Return the runs in groups, of which none conflicts with its group's first."""
    runs = status.dossier.runs
    groups: list[list[str]] = []
    for key in keys:
        home = next((one for one in groups if not changes(runs[one[0]], runs[key])), None)
        if home:
            home.append(key)
        else:
            groups.append([key])
    return groups


def elsewhere_lines(status: RowStatus | SetStatus) -> list[str]:
    """Return a line for each of the last few ways in which it ended under another toolchain."""
    lines, every = [], elsewhere_infos(status)
    for one in every[-_MOST_NAMED:]:
        runs = f"run {listed([*map(short, one.runs)], 2)}"
        if status.verdicts[one.runs[0]] is Verdict.FAILED:
            ending = f"{runs} failed ({one.cause})"
        elif one.row:
            ending = f"that is row {short(one.row)}"
        else:
            ending = f"{runs} gave {short(one.outcome) if one.outcome else 'another outcome'}"
        lines.append(f"differs elsewhere, with {one.change_text}: {ending}")
    earlier = every[:-_MOST_NAMED]
    if earlier:
        lines.append(f"and in {count(len(earlier), 'earlier way')}, which --json lists")
    return lines


def alone_remarks(status: RowStatus | SetStatus) -> Iterator[str]:
    """Yield what to do about each run that differs under a toolchain where no other was made."""
    for key in status.alone[:_MOST_NAMED]:
        run = status.dossier.runs[key]
        words = ["run", run.procedure, *_param_words(run)]
        if run.definition.steps:
            words = ["begin", *words[1:], "--watch", "DIR", "--process", "NAME"]
        step = shlex.join(["ledgerd", *words])
        yield (
            f"to settle run {short(key)}, make one more under its toolchain: "
            f"`{step}`, on the host of {run.signer}"
        )


def _param_words(run: Run) -> Iterator[str]:
    """Yield the parameters as they were typed: a file by its own name, and not its copy's."""
    for name, value in run.definition.params.items():
        yield from (f"{name}={run.sources.get(text, text)}" for text in as_list(value))
