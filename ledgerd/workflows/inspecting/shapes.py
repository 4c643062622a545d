"""A path on disk, in the shape of the recorded output that `diff` holds it against.

A glob's output is a list of files, even if it matched one, and a folder's is a tree.
"""

import os
from dataclasses import replace
from pathlib import PurePosixPath

from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.formats.parts import TREES, Member
from ledgerd.project import params
from ledgerd.records.model import Output, Run
from ledgerd.system import files
from ledgerd.workflows.inspecting.operands import Operand, Operands, with_sidecars

_MOST_TRIED = 20


def shaped_alike(operands: Operands, a: Operand, b: Operand) -> tuple[Operand, Operand]:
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
            structs.replace(operands.listing(each), type=recorded.type)
            for each in (with_sidecars(members, chosen.path), files_of)
        )
    elif recorded.type == "files" and given.type == "folder":
        spec = run.definition.outputs[name]
        texts = filter(None, (spec.path, *spec.globs))
        globs = [p for t in texts for p in params.fill_each(t, run.definition.params, as_glob=True)]
        given = operands.listing(
            _matches(operands.members(given), operands.members(recorded), globs)
        )
    return replace(side, outputs={name: recorded}), replace(path, outputs={name: given})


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
    """The folder may stand for the run's own, or for any on the way to the files."""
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
