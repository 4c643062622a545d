from pathlib import Path

import click

from ledgerd.base.errors import Problem
from ledgerd.base.text import count, short
from ledgerd.cli import options
from ledgerd.formats.parts import TREES
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.inspecting.get import get


class GetJson(Json):
    run: str
    name: str
    type: str
    sha256: str
    size: int
    path: Path | None


@click.argument("reference", metavar="ID:NAME")
@options.value("-o --to", "Default: standard output.", options.PATH, to="target")
@options.flag("--force", "Replace a file that exists.")
def command(reference: str, target: Path | None, force: bool) -> Reply:
    """Write the kept bytes of a run, or of a row's first evidence.

    NAME is an output, a file in one (site/index.html), stdout, stderr or a kept input.

    Example: ledgerd get 3f9a1c:final -o t40.sav.xz
    """
    target = None if target == Path("-") else target
    run, name, output, blob = get(options.session(), reference, target, force)
    data = GetJson(run, name, output.type, output.raw, output.size, target)
    if target:
        size = count(output.size, "byte")
        return Reply(0, data, [f"wrote {target}: {name} of run {short(run)}, {size}"])
    if options.wants_json():
        return Reply(0, data, [])
    if output.type in TREES or output.sidecars:
        what = "a database with its WAL or journal" if output.sidecars else "several files"
        raise Problem(f"{name} is {what}: add -o PATH")
    return Reply(0, data, [], raw=blob)
