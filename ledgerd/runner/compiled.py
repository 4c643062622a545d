"""The project's own compiled files that a run loads, and that may be older than their sources."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from ledgerd.project import known_tools
from ledgerd.records.ids import bounded
from ledgerd.records.model import MAX_LISTED, Revision, Run
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_listing import Places
from ledgerd.system.files import is_inside

_LIBRARY = re.compile(r".*\.(so(\.\d+)*|node)")
_SITE = re.compile(r"(.*/(?:site|dist)-packages)/(.*)")


def loaded(plan: Plan, folder: Path, read: Iterable[str]) -> dict[str, str]:
    """Return each by its name in a record, with the newest of any sources that are newer.

    `folder` is the run's own, as the paths that it `read` have it.
    """
    checkout, root = plan.checkout, plan.procedure.root
    if not checkout:
        return {}
    paths = [
        os.path.normpath(root / p[len(f"{folder}/") :]) if is_inside(p, str(folder)) else p
        for p in read
    ]
    libraries = [path for path in paths if _LIBRARY.fullmatch(path) and os.path.isfile(path)]
    ours = sorted({*_in_the_project(plan, libraries), *_of_editable_installs(plan, libraries)})
    sources = {name: one for name, one in checkout.found.items() if _is_compiled(name)}
    is_a_build = not {one.where for one in sources.values()}.isdisjoint(paths)
    newest = max(sources.values(), key=lambda one: one.stat.st_mtime_ns, default=None)
    places, found = Places(root, plan.procedure.origin.commit_folder), {}
    for path in ours[:MAX_LISTED]:
        is_older = newest and os.stat(path).st_mtime_ns < newest.stat.st_mtime_ns
        source = newest.name if newest and is_older and not is_a_build else ""
        found[bounded(places.shown(path), 200)] = bounded(source, 200)
    return found


def _is_compiled(name: str) -> bool:
    return bool(known_tools.find("compiled", os.path.basename(name)))


def _in_the_project(plan: Plan, libraries: list[str]) -> Iterator[str]:
    for path in libraries:
        is_installed = _SITE.match(path) or "/node_modules/" in path
        is_installed = is_installed or any(is_inside(path, one) for one in plan.environments)
        if is_inside(path, str(plan.top)) and not (is_installed or plan.tracks(Path(path))):
            yield path


def _of_editable_installs(plan: Plan, libraries: list[str]) -> Iterator[str]:
    inside = [found for found in map(_SITE.match, libraries) if found]
    export = plan.procedure.origin.commit_folder
    top = (export.checkout if export else plan.top).as_uri()
    for site in {found[1] for found in inside}:
        for origin in Path(site).glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                said = json.loads(origin.read_bytes())
                if said["dir_info"]["editable"] and is_inside(said["url"], top):
                    lines = origin.with_name("RECORD").read_text().splitlines()
                    own = {f"{site}/{line.partition(',')[0]}" for line in lines}
                    yield from own.intersection(libraries)


def outdated(run: Run) -> dict[str, str]:
    """Return those that a traced run loaded although a source is newer, each with that source."""
    return {k: v for k, v in run.trace.compiled.items() if v} if run.trace else {}


def source_of(plan: Plan, runs: Iterable[Run]) -> Revision | None:
    """Return the plan's source, which is not clean if the last of these traces had an old file."""
    traced = [run for run in runs if run.trace and run.trace.listing]
    is_outdated = traced and outdated(max(traced, key=lambda run: run.at))
    return (
        structs.replace(plan.revision, clean=False)
        if plan.revision and is_outdated
        else plan.revision
    )
