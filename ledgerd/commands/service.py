"""`service install`: writes one of the units in systemd/ with this host's paths."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from ledgerd.base.errors import Problem
from ledgerd.base.text import visible
from ledgerd.commands import options
from ledgerd.daemon.loop import DaemonSettings, project_file
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import indented
from ledgerd.render.result import Result
from ledgerd.system import disk, installed

_MARK = "# ledgerd unit"


class ServiceResult(Result):
    path: Path
    unit: str
    commands: list[str]


@click.group("service")
def command() -> None:
    """Run the daemon under systemd.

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
    home, suffix = ledger.home.path.resolve(), "@.service" if system else ".service"
    search = _quoted(f"PATH={os.environ.get('PATH', os.defpath)}").replace("$$", "$")
    start = " ".join(map(_quoted, _daemon_line(ledger, settings)))
    text = installed.shipped_file(f"systemd/ledgerd{suffix}")
    text = text.replace("ExecStart=ledgerd daemon\n", f"ExecStart={start}\nEnvironment={search}\n")
    if not folder:
        own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        folder = Path("/etc/systemd/system") if system else own / "systemd/user"
    path = folder.absolute() / f"{name}{suffix}"
    if os.path.lexists(path) and not force:
        old = path.read_text(errors="replace")
        if not (old.startswith(_MARK) and f'"--ledger" {_quoted(str(home))} ' in old):
            cure = "Choose another --name, or add --force"
            raise Problem(f"{path} is not this ledger's unit. {cure}.")
    disk.make_folder(path.parent)
    disk.write_atomically(path, text.encode())
    if system:
        unit = f"{name}@{_owner(home)}.service"
        commands = ["systemctl daemon-reload", f"systemctl enable --now {unit}"]
    else:
        unit = path.name
        commands = ["systemctl --user daemon-reload", f"systemctl --user enable --now {unit}"]
        commands.append("loginctl enable-linger")
    lines = [f"wrote {path}", "next:", *indented(commands)]
    return ServiceResult(path, unit, commands, lines=lines)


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
    if re.search(r"""[$"'\\]""", sys.executable):  # systemd takes these only in an argument.
        return ["/bin/sh", "-c", 'exec "$0" "$@"', *words]
    return words


def _quoted(word: str) -> str:
    if visible(word) != word:
        raise Problem(f"a unit cannot hold the control characters of {word!r}")
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", re.sub(r"[%$]", r"\g<0>\g<0>", word)) + '"'


def _owner(path: Path) -> str:
    try:
        return path.owner()
    except KeyError:
        return str(path.stat().st_uid)
