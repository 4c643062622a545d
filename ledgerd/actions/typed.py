"""Procedures as a command line gives or changes them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.project import config_masks, config_outputs, source_repo, trusts
from ledgerd.project.procedure import (
    WRITTEN,
    ConfigTable,
    InputSpec,
    Origin,
    Procedure,
    check_tolerances,
)
from ledgerd.records.model import EXIT_OUTPUT, OutputSpec
from ledgerd.runner.inputs import is_private
from ledgerd.system import files


class MaskOptions(Struct, frozen=True, kw_only=True):
    """The masks and the tolerance of a command line."""

    masks: Sequence[str] = ()
    patterns: Sequence[tuple[str, str]] = ()
    unordered: Sequence[str] = ()
    rtol: float = 0
    atol: float = 0

    def added_to(self, procedure: Procedure) -> Procedure:
        """Return the procedure with these masks too. Raise Problem if one is bad."""
        outputs, judging = procedure.outputs, procedure.judging
        if procedure.compares_written:  # A mask may then name any file.
            outputs = outputs | {WRITTEN: OutputSpec(globs=["*"])}
        typed = self.masks, self.patterns, self.unordered
        extra, reasons = config_masks.typed_masks(*typed, outputs, judging.decoder_set)
        masks = judging.masks | extra
        near, why = config_masks.typed_tolerance(self.rtol, self.atol, masks)
        made = procedure.with_judging(masks=masks | near, reasons=judging.reasons | reasons | why)
        check_tolerances(made)
        return made


def typed_procedure(
    command: Sequence[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    folder: Path | None = None,
    also: Sequence[str] = (),
) -> Procedure:
    """Return the procedure for `check -- COMMAND`. `also` names inputs beside the usual ones."""
    root, table = (folder or Path.cwd()).resolve(), ConfigTable({}, "the command line")

    def relative(path: str) -> str:
        return files.with_slashes(
            Path(path).relative_to(root) if Path(path).is_relative_to(root) else path
        )

    named = config_outputs.from_globs(table, [relative(path) for path in outputs])
    if len(named) > config_outputs.MAX_OUTPUTS:
        raise table.problem("-o", "too many outputs; name their folder, or a quoted glob")
    paths = [relative(path) for path in inputs or ["."]]
    ignored = source_repo.ignored_in(root) if paths == ["."] else set()
    return Procedure(
        name="check",
        root=root,
        origin=Origin(table, "command line", left_out=frozenset(ignored)),
        run=list(command),
        route="fresh",
        outputs=named or config_outputs.ALL_OUTPUTS,
        inputs=[InputSpec(path) for path in (*paths, *map(relative, also))],
    )


def without_unusable(procedure: Procedure, note: Callable[[str], None]) -> Procedure:
    """Return it without the broken links and sockets that any folder has somewhere."""

    def skip(name: str) -> bool:
        return name in procedure.origin.left_out or is_private(name)

    bad: dict[str, str] = {}
    for path in (spec.path for spec in procedure.inputs):
        if (procedure.root / path).is_dir() and not path.startswith(("/", "..")):
            top = files.look(procedure.root / path, Path(path).as_posix())
            bad |= {str(error.name): str(error) for error in files.unusable(top, skip)}
    if bad:
        note(f"left out of the inputs: {listed([*bad.values()], 3)}")
    return procedure.with_origin(left_out=procedure.origin.left_out.union(bad))


def comparing_written(procedure: Procedure) -> Procedure:
    if WRITTEN in procedure.outputs:
        raise Problem(f"--written adds an output named {WRITTEN!r}, and there already is one")
    return structs.replace(procedure, outputs=procedure.outputs | {WRITTEN: OutputSpec()})


def trusting(procedure: Procedure, more: Mapping[str, str]) -> Procedure:
    table = ConfigTable({"trusts": dict(more)}, "the command line")
    return structs.replace(
        procedure, trusts=procedure.trusts | trusts.read(table, "trusts", procedure.root)
    )


def expecting(procedure: Procedure, status: int | Literal["any"]) -> Procedure:
    if status == "any" and EXIT_OUTPUT in procedure.outputs:
        raise Problem(f"--exit any adds an output named {EXIT_OUTPUT!r}, and there already is one")
    return structs.replace(procedure, exit=status)
