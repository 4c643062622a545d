"""What the caller's own run of a learnt procedure would have, and a clean run has not."""

import os
import posixpath
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from ledgerd.base.errors import Reason, ReasonKind
from ledgerd.base.text import listed
from ledgerd.formats import parts
from ledgerd.project import known_tools, params
from ledgerd.project.source_repo import SourceRepo
from ledgerd.queries.instruments import is_own_run
from ledgerd.records.model import ABSENT, Run
from ledgerd.runner.checkout import is_excepted, name_from
from ledgerd.runner.plan import Plan
from ledgerd.runner.trace_source.tree import ALL_NAMES, LISTING, parent
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import disk, files


def other_variables(plan: Plan) -> list[Reason]:
    """Return a reason if the caller sets a variable in `env` otherwise, so means another run."""
    procedure = plan.procedure
    if not (procedure.checkout or procedure.compares_all) or procedure.origin.kind != "file":
        return []
    own = {params.RUN_FOLDER: str(procedure.project), params.RUN_HOME: os.path.expanduser("~")}
    names = []
    for name, text in procedure.env.items():
        is_free = any(known_tools.is_variable(kind, name) for kind in ("pinned", "ambient"))
        is_parameter = params.fill(text, plan.values) != text
        # `add` puts an editable install after the caller's own PYTHONPATH.
        declared, theirs = params.fill(text, own) + ":", os.environ.get(name)
        if theirs and not (is_free or is_parameter or declared.startswith(f"{theirs}:")):
            names.append(name)
    if not names:
        return []
    message = f"your {listed(names)} is not what {procedure.name} declares in `env`"
    step = f"unset it, or change `env` in {os.path.basename(procedure.origin.file)} to your value"
    return [Reason(ReasonKind.UNKNOWN, message, step)]


def untracked_sources(plan: Plan, agreeing: list[Run], kept: Kept) -> list[Reason]:
    """Return a reason if a new file that Git does not track is where the runs looked for one."""
    is_of_checkout = plan.checkout and not plan.procedure.origin.commit_folder
    repo = SourceRepo.checkout_at(plan.procedure.root) if is_of_checkout else None
    looked = {k: v for run in agreeing if run.trace for k, v in run.trace.source_paths.items()}
    if not (repo and looked):
        return []
    # The user's own run had all that was there before it, and agreed.
    own = filter(is_own_run, agreeing)
    since = max((datetime.fromisoformat(run.ended or run.at).timestamp() for run in own), default=0)
    kinds = set(map(_kind_of, plan.input_files))
    modules = {name.partition(":")[2] for run in agreeing for name in run.toolchain}

    def is_source(name: str) -> bool:
        stem, extension = posixpath.splitext(name)
        if "/" in name:
            return known_tools.is_source(posixpath.basename(name)) or _kind_of(name) in kinds
        # Python lists a script's folder only to find what is imported.
        is_imported = stem in sys.stdlib_module_names or stem in modules or "test" in stem
        return known_tools.is_source(name) and (extension != ".py" or is_imported)

    written, new = _written_by(agreeing, kept), []
    for name in (name_from(plan.subject.checkout, path) for path in repo.untracked()):
        is_known = name in plan.input_files or not written.isdisjoint(files.above(name))
        is_new = not (is_known or is_excepted(name, plan.subject.excepted))
        if is_new and _is_sought(name, looked, is_source):
            with suppress(OSError):
                new += (
                    [name]
                    if disk.status(plan.procedure.root / name, follow_symlinks=False).st_ctime
                    > since
                    else []
                )
    if not new:
        return []
    message = (
        f"Git does not track {listed(new, 3)}, which a run here would find, and none was given"
    )
    return [
        Reason(
            ReasonKind.FILES,
            message,
            f"`{shlex.join(['git', 'add', *new[:10]])}`, or have Git ignore it",
        )
    ]


def _kind_of(name: str) -> tuple[str, str]:
    return parent(name), posixpath.splitext(name)[1]


def _is_sought(name: str, looked: dict[str, str], is_source: Callable[[str], bool]) -> bool:
    if looked.get(name) == ABSENT:
        return True
    folders = [".", *files.above(name)[:-1]]
    is_listed = any(one + ALL_NAMES in looked for one in folders) or any(
        one + LISTING in looked for one in (folders[1:] or [parent(name)])
    )
    return is_listed and is_source(name)


def _written_by(runs: list[Run], kept: Kept) -> set[str]:
    names = set()
    for output in {out.raw: out for run in runs for out in run.outputs.values()}.values():
        names |= {output.path, *output.members}
        with suppress(NotKept):
            if output.type == "files":
                names |= {one.path for one in parts.parse_manifest(kept.fetch(output.raw).read())}
    return names
