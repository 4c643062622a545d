"""Writes the systemd units of systemd/ with this host's paths."""

import os
import pwd
import re
import sys
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from ledgerd.actions.session import Session
from ledgerd.base.errors import Problem
from ledgerd.base.text import visible
from ledgerd.commands import options
from ledgerd.daemon.loop import Settings, project_file
from ledgerd.render.lines import indented
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.system import disk, installed

_MARK = "# ledgerd unit"


class Installed(Struct, frozen=True):
    path: Path
    unit: str
    commands: list[str]


def write_unit(
    session: Session, settings: Settings, name: str, system: bool, folder: Path | None, force: bool
) -> Installed:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise Problem(f"--name {name!r}: use letters, digits and . _ -")
    if settings.metrics_file and not settings.metrics_file.parent.is_dir():
        raise Problem(f"--metrics-file {settings.metrics_file}: there is no such folder")
    ledger, suffix = session.home.path.resolve(), "@.service" if system else ".service"
    chosen = f"{_quoted('--ledger')} {_quoted(str(ledger))} "
    words = [sys.executable, "-P", "-m", "ledgerd", "daemon", "--ledger", str(ledger)]
    words += ["--config", str(project_file(session)), *settings.words()]
    words += ["--key", str(session.paths.key.absolute())] if session.paths.key else []
    if re.search(r"""[$"'\\]""", sys.executable):  # systemd takes these only in an argument.
        words = ["/bin/sh", "-c", 'exec "$0" "$@"', *words]
    search = _quoted(f"PATH={os.environ.get('PATH', os.defpath)}").replace("$$", "$")
    start = f"ExecStart={' '.join(map(_quoted, words))}\nEnvironment={search}\n"
    text = installed.shipped_file(f"systemd/ledgerd{suffix}").replace(
        "ExecStart=ledgerd daemon\n", start
    )
    if not folder:
        own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        folder = Path("/etc/systemd/system") if system else own / "systemd/user"
    path = folder.absolute() / f"{name}{suffix}"
    old = path.read_text(errors="replace") if os.path.lexists(path) else None
    if old is not None and not (force or (old.startswith(_MARK) and chosen in old)):
        raise Problem(f"{path} is not this ledger's unit. Choose another --name, or add --force.")
    disk.make_folder(path.parent)
    disk.write_atomically(path, text.encode())
    if system:
        unit = f"{name}@{_owner(ledger)}.service"
        return Installed(path, unit, ["systemctl daemon-reload", f"systemctl enable --now {unit}"])
    commands = ["systemctl --user daemon-reload", f"systemctl --user enable --now {path.name}"]
    return Installed(path, path.name, [*commands, "loginctl enable-linger"])


def _quoted(word: str) -> str:
    if visible(word) != word:
        raise Problem(f"a unit cannot hold the control characters of {word!r}")
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", re.sub(r"[%$]", r"\g<0>\g<0>", word)) + '"'


def _owner(path: Path) -> str:
    uid = path.stat().st_uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class UnitJson(Json):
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
def install(system: bool, name: str, folder: Path | None, force: bool, **settings: Any) -> Reply:
    """Write a unit for this ledger, with this Python and today's PATH. It starts nothing.

    Example: ledgerd service install --jobs 2
    """
    made = write_unit(options.session(), Settings(**settings), name, system, folder, force)
    lines = [f"wrote {made.path}", "next:", *indented(made.commands)]
    return reply_of(0, UnitJson.of(made), lines)
