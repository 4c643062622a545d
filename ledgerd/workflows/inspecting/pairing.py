"""Decides which output or input `diff` holds against which."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

from msgspec import structs

from ledgerd.base.errors import Problem, did_you_mean
from ledgerd.base.text import listed
from ledgerd.explain.outcome import input_named
from ledgerd.project import config
from ledgerd.project.procedure import Procedure
from ledgerd.records.model import MaskSet, Output, Run
from ledgerd.store.kept import NotKept
from ledgerd.system import files
from ledgerd.workflows.inspecting.operands import Operand, Operands


def named_alike(
    sides: list[Operand], procedure: Procedure | None, output: str | None
) -> list[Operand]:
    """A file takes the name of the output that it stands for, since masks go by that."""
    a, b = sides
    if not (a.is_part or b.is_part or output):
        if not a.outputs.keys() & b.outputs.keys():
            cause = f"{a.label} and {b.label} have no output in common"
            raise Problem(f"{cause}; write ID:NAME for each")
        return sides
    recorded = [name for side in sides if side.run and side.is_part for name in side.outputs]
    whole = [{n: out.path for n, out in s.outputs.items()} for s in sides if not s.is_part]
    declared = {name: spec.path for name, spec in procedure.outputs.items()} if procedure else {}
    choices = whole[0] if whole else {} if recorded else declared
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
    if not (run := side.run):
        raise Problem("--input takes a run or a row. For two files, name both.")
    ruled = [name for name in side.outputs if name in base.against and output in (None, name)]
    rule = base.against[ruled[0]].input if len(ruled) == 1 else None
    plain = [item.name for item in run.definition.inputs if item.type == "file"]
    given = [name for name in plain if name in run.sources] or plain
    name = input_name or rule or (given[0] if len(given) == 1 else None)
    if not (source := input_named(run.definition, name or "")):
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
    with suppress(NotKept):
        operands.fetch(source.raw)
        return
    file = config.locate(operands.session.config)
    for folder in (Path.cwd(), *([file.parent] if file else [])):
        for path in (folder / staged, folder / run.sources.get(staged, staged)):
            if path.is_file() and path.stat().st_size == source.size:
                operands.read(str(path))
    if source.raw not in operands.sources:
        cause = f"input {staged} ({source.raw[:12]}) is not kept, and is not here unchanged"
        raise Problem(f"{cause}. If you have the file, run `ledgerd diff FILE ID:OUTPUT`.")
