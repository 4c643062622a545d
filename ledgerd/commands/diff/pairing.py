"""Decides which output or input `diff` holds against which, and gives the two one shape."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from msgspec import structs

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import listed
from ledgerd.explain.changes import input_named
from ledgerd.formats.parts import TREES, Member
from ledgerd.project import config, params
from ledgerd.project.procedure import Procedure
from ledgerd.queries.operands import Operand, Operands, with_sidecars
from ledgerd.records.model import MaskSet, Output, Run
from ledgerd.store.kept import NotKept
from ledgerd.system import files

_MOST_TRIED = 20


def named_alike(
    sides: list[Operand], procedure: Procedure | None, output: str | None
) -> list[Operand]:
    """Return the sides under one output's name, since masks go by that."""
    a, b = sides
    if not (a.is_part or b.is_part or output):
        if not a.outputs.keys() & b.outputs.keys():
            cause = f"{a.label} and {b.label} have no output in common"
            raise Problem(f"{cause}; write ID:NAME for each")
        return sides
    recorded = [name for side in sides if side.run and side.is_part for name in side.outputs]
    whole = [{n: out.path for n, out in s.outputs.items()} for s in sides if not s.is_part]
    declared = {name: spec.path for name, spec in procedure.outputs.items()} if procedure else {}
    choices = next(iter(whole), {} if recorded else declared)
    name = output or next(iter(recorded), None) or _guess(choices, sides)
    for known in (*whole, choices):
        if known and name not in known:
            raise Problem(f"there is no output {name!r}; {did_you_mean(name, known, 'outputs')}")
    return [side.called(name) if side.is_part else side.only(name) for side in sides]


def _guess(choices: dict[str, str], sides: list[Operand]) -> str:
    typed = [name for side in sides if side.is_part for name in side.outputs]
    if len(choices) < 2:
        return next(iter(choices), typed[0])
    # A glob is its own name, and has no path.
    declared = {key: PurePosixPath(path or key) for key, path in choices.items()}
    for found in (
        [key for key, path in declared.items() if any(files.matches(n, path.name) for n in typed)],
        [key for key, path in declared.items() if path.suffix in {Path(n).suffix for n in typed}],
    ):
        if len(found) == 1:
            return found[0]
    raise Problem(f"say which output this is, with --output: {listed(list(choices))}")


def with_input(
    operands: Operands, side: Operand, base: MaskSet, input_name: str | None, output: str | None
) -> list[Operand]:
    """Return a run's input and its outputs as two sides. Raises Problem if it cannot."""
    run = side.run
    if not run:
        raise Problem("--input takes a run or a row. For two files, name both.")
    ruled = [name for name in side.outputs if name in base.against and output in (None, name)]
    rule = base.against[ruled[0]].input if len(ruled) == 1 else None
    plain = [item.name for item in run.definition.inputs if item.type == "file"]
    given = [name for name in plain if name in run.sources] or plain
    name = input_name or rule or (given[0] if len(given) == 1 else None)
    source = input_named(run.definition, name or "")
    if not source:
        hint = did_you_mean(name or "", plain, "input files")
        raise Problem(f"say which input of {side.label} to compare, with --from NAME; {hint}")
    staged = next(item.name for item in run.definition.inputs if item.sha256 == source.raw)
    _find_input(operands, run, staged, source)
    if len(ruled) == 1:
        side = side.only(ruled[0])
        source = structs.replace(source, decoded=side.outputs[ruled[0]].decoded)
    outputs = {staged: structs.replace(source, path=staged)}
    return [Operand(f"input {staged}", outputs, is_part=True), side]


def _find_input(operands: Operands, run: Run, staged: str, source: Output) -> None:
    """Make the input's bytes fetchable, from the project if need be, or raise Problem."""
    with suppress(NotKept):
        operands.fetch(source.raw)
        return
    file = config.locate(operands.ledger.paths.config)
    for folder in (Path.cwd(), *([file.parent] if file else [])):
        for path in (folder / staged, folder / run.sources.get(staged, staged)):
            if path.is_file() and path.stat().st_size == source.size:
                operands.read(str(path))
    if source.raw not in operands.sources:
        cause = f"input {staged} ({source.raw[:12]}) is not kept, and is not here unchanged"
        raise Problem(f"{cause}. If you have the file, run `ledgerd diff FILE ID:OUTPUT`.")


def shaped_alike(operands: Operands, a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """Return the sides, with a path in the shape of the recorded output that it is held against.

    A glob's output is a list of files, even if it matched one, and a folder's is a tree.
    """
    if a.run and b.is_path:
        return _fitted(operands, a, a.run, b)
    if b.run and a.is_path:
        return _fitted(operands, b, b.run, a)[::-1]
    return a, b


def _fitted(operands: Operands, side: Operand, run: Run, path: Operand) -> tuple[Operand, Operand]:
    ((name, recorded),), (given,) = side.outputs.items(), path.outputs.values()
    if recorded.type in TREES and given.type == "file":
        members = operands.members(recorded)
        chosen = _counterpart(members, path.label, given, f"{name} of {side.label}")
        files_of = [chosen._replace(sha256=given.raw, size=given.size)]
        files_of += [
            Member(chosen.path + end, "file", key, operands.fetch(key).size)
            for end, key in given.sidecars.items()
        ]
        recorded, given = (
            operands.listing(each, recorded.type)
            for each in (with_sidecars(members, chosen.path), files_of)
        )
    elif recorded.type == "files" and given.type == "folder":
        spec = run.definition.outputs[name]
        texts = filter(None, (spec.path, *spec.globs))
        globs = [p for t in texts for p in params.fill_each(t, run.definition.params, as_glob=True)]
        given = operands.listing(
            _matches(operands.members(given), operands.members(recorded), globs)
        )
    return side.having({name: recorded}), path.having({name: given})


def _counterpart(members: list[Member], typed: str, given: Output, what: str) -> Member:
    regular = [one for one in members if one.kind in ("file", "exec")]
    whole = os.path.abspath(typed)
    for found in (
        sorted(
            (one for one in regular if whole.endswith(f"/{one.path}")),
            key=lambda one: -len(one.path),
        )[:1],
        [one for one in regular if PurePosixPath(one.path).name == os.path.basename(whole)],
        [one for one in regular if one.sha256 == given.raw][:1],
        regular,
    ):
        if len(found) == 1:
            return found[0]
    names = listed([one.path for one in regular])
    raise Problem(f"{what} has several files, and {typed} is not named as one of them: {names}")


def _matches(given: list[Member], recorded: list[Member], globs: list[str]) -> list[Member]:
    """Return the outputs in a folder, which may stand for the run's own or for any inside it."""
    above = {parent for one in recorded for parent in PurePosixPath(one.path).parents}
    known = {one.path for one in recorded}

    def is_output(path: PurePosixPath) -> bool:
        names = map(str, (path, *path.parents[:-1]))
        return str(path) in known or any(
            files.matches(n, files.inside(g)) for n in names for g in globs
        )

    def under(folder: PurePosixPath) -> list[Member]:
        moved = (one._replace(path=str(folder / one.path)) for one in given if one.kind != "dir")
        return [one for one in moved if is_output(PurePosixPath(one.path))]

    tops = sorted(above | {PurePosixPath()}, key=lambda top: (len(top.parts), top))[:_MOST_TRIED]
    return max(map(under, tops), key=lambda found: len(known & {one.path for one in found}))
