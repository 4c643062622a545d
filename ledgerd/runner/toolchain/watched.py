"""The toolchain of a capture: the program that was watched, and what it loaded from its folder."""

import os
from pathlib import Path

from ledgerd.project.source_repo import SourceRepo
from ledgerd.runner.captures import CaptureSetup, Sighting
from ledgerd.runner.toolchain.host import program_value
from ledgerd.runner.toolchain.memory import Memory
from ledgerd.runner.toolchain.states import Contents
from ledgerd.runner.trace_listing import Places
from ledgerd.system import files, wine


def names(setup: CaptureSetup, writer: Sighting) -> dict[str, str]:
    """Return the names and values of the process that wrote a capture's outputs."""
    places, repo = Places(Path(setup.root)), SourceRepo.checkout_at(Path(setup.root))
    contents = Contents(places, Memory())

    def is_toolchain(path: str) -> bool:
        is_tracked = repo and files.relative(path, repo.work_tree) in repo.tracked
        return os.path.isfile(path) and not (is_tracked or path in setup.inputs)

    paths = filter(is_toolchain, {writer.executable, *writer.parts})
    values = {path: value for path in paths if (value := program_value(contents.state(path)))}
    found = {f"file:{places.portable(p)}": v for p, v in values.items() if places.can_name(p)}
    # This one conflicts with another build even if that lies in another folder.
    called = os.path.basename(setup.process or "")
    program = writer.program(called)
    if wine.is_windows_program(program):  # However its name was typed.
        called = os.path.basename(program).lower()
    return found | ({f"program:{called}": values[program]} if program in values else {})
