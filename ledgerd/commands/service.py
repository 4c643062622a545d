"""`service install`: has this system start the daemon, with this host's paths."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.daemon.loop import DaemonSettings, project_file
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import indented
from ledgerd.render.result import Result
from ledgerd.system import disk, programs, services


class ServiceResult(Result):
    path: Path
    unit: str
    commands: list[str]


@click.group("service")
def command() -> None:
    """Run the daemon under systemd, launchd or the Task Scheduler.

    Example: ledgerd service install
    """


@command.command()
@options.value("--system/--user", "A system template for one account, or a user unit (default).")
@options.value("--name", "The unit's name, for a host with several ledgers.", default="ledgerd")
@options.value("--dir", "Write the unit here.", options.PATH, to="folder")
@options.flag("--force", "Replace a unit that is not this ledger's.")
@options.daemon_options
def install(
    system: bool, name: str, folder: Path | None, force: bool, **more: Any
) -> ServiceResult:
    """Write a unit for this ledger, with this Python and today's PATH. It starts nothing.

    Example: ledgerd service install --jobs 2
    """
    ledger, settings = options.ledger(), DaemonSettings(**more)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise Problem(f"--name {name!r}: use letters, digits and . _ -")
    if settings.metrics_file and not settings.metrics_file.parent.is_dir():
        raise Problem(f"--metrics-file {settings.metrics_file}: there is no such folder")
    words = _daemon_line(ledger, settings)
    request = services.Request(name, words, ledger.home.path.resolve(), system)
    service = services.service_for(request)
    path = folder.absolute() / service.path.name if folder else service.path
    if os.path.lexists(path) and not force and service.mark not in path.read_bytes():
        raise Problem(f"{path} is not this ledger's unit. Choose another --name, or add --force.")
    disk.make_folder(path.parent)
    disk.write_atomically(path, service.data)
    steps = services.register(service._replace(path=path), request, is_in_place=not folder)
    commands = [*map(programs.as_typed, steps)]
    lines = [f"wrote {path}", "next:", *indented(commands)]
    return ServiceResult(path, service.unit, commands, lines=lines)


def _daemon_line(ledger: LocalLedger, settings: DaemonSettings) -> list[str]:
    is_usual = settings.sync_every == DaemonSettings.sync_every
    given = {
        "--ledger": ledger.home.path.resolve(),
        "--config": project_file(ledger),
        "--jobs": settings.jobs,
        "--metrics-file": settings.metrics_file and settings.metrics_file.absolute(),
        "--metrics-port": settings.metrics_port,
        "--sync-every": None if is_usual else f"{settings.sync_every:g}",
        "--poll": settings.poll,
        "--no-cosign": settings.no_cosign,
        "--key": ledger.paths.key and ledger.paths.key.absolute(),
    }
    words = [sys.executable, "-P", "-m", "ledgerd", "daemon"]
    for option, value in given.items():
        if value:
            words += [option] if value is True else [option, str(value)]
    return words
