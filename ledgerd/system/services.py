"""What has this system start the daemon: a systemd unit, a launchd agent or a scheduled task."""

import os
import plistlib
import re
import subprocess
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from ledgerd.base.errors import Problem
from ledgerd.base.text import visible
from ledgerd.system import IS_LINUX, IS_WINDOWS, NAME, installed, machine, programs

_TASK = """<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>ledgerd: record and re-verify runs</Description></RegistrationInfo>
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="Author">
      <UserId>{user}</UserId><LogonType>InteractiveToken</LogonType>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
    <RestartOnFailure><Interval>PT1M</Interval><Count>3</Count></RestartOnFailure>
  </Settings>
  <Actions Context="Author">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


class Service(NamedTuple):
    path: Path
    """Its file's usual place."""
    data: bytes
    mark: bytes
    """What any file for the same ledger holds."""
    unit: str


class Request(NamedTuple):
    name: str
    words: list[str]
    ledger: Path
    is_system: bool


def service_for(request: Request) -> Service:
    """Return the file that starts these words. Raise Problem if this system can have none."""
    for word in (word for word in request.words if visible(word) != word):
        raise Problem(f"a unit cannot hold the control characters of {word!r}")
    if request.is_system and not IS_LINUX:
        raise Problem(f"--system is for systemd, and {NAME} starts the daemon as you log in.")
    return (_unit if IS_LINUX else _task if IS_WINDOWS else _agent)(request)


def register(service: Service, request: Request, is_in_place: bool) -> list[list[str]]:
    """Make a written file known where its folder does not. Return the commands that start it."""
    unit = service.unit
    if IS_WINDOWS:
        create = ["schtasks", "/Create", "/F", "/TN", unit, "/XML", str(service.path)]
        if is_in_place:
            _must_run(create)
        return [*([] if is_in_place else [create]), ["schtasks", "/Run", "/TN", unit]]
    if not IS_LINUX:
        return [["launchctl", "bootstrap", f"gui/{os.getuid()}", str(service.path)]]
    control = ["systemctl"] if request.is_system else ["systemctl", "--user"]
    commands = [[*control, "daemon-reload"], [*control, "enable", "--now", unit]]
    return commands if request.is_system else [*commands, ["loginctl", "enable-linger"]]


def _must_run(words: list[str]) -> None:
    program = programs.find(words[0], os.environ.get("SYSTEMROOT", ""), os.environ) or words[0]
    done = subprocess.run([program, *words[1:]], capture_output=True, errors="replace")
    if done.returncode:
        said = done.stderr.strip() or f"exit {done.returncode}"
        raise Problem(f"`{subprocess.list2cmdline(words)}` failed: {said}")


def _search_path() -> str:
    return programs.base_variables()["PATH"]


def _unit(request: Request) -> Service:
    name, words, ledger, is_system = request
    if re.search(r"""[$"'\\]""", words[0]):  # systemd takes these only in an argument.
        words = [programs.SHELL, "-c", 'exec "$0" "$@"', *words]
    suffix = "@.service" if is_system else ".service"
    search = _quoted(f"PATH={_search_path()}").replace("$$", "$")
    start = f"ExecStart={' '.join(map(_quoted, words))}\nEnvironment={search}\n"
    text = installed.shipped_file(f"systemd/ledgerd{suffix}")
    data = text.replace("ExecStart=ledgerd daemon\n", start).encode()
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folder = Path("/etc/systemd/system") if is_system else own / "systemd/user"
    unit = f"{name}@{_owner(ledger)}.service" if is_system else f"{name}{suffix}"
    mark = f'"--ledger" {_quoted(str(ledger))} '.encode()
    return Service(folder / f"{name}{suffix}", data, mark, unit)


def _agent(request: Request) -> Service:
    name, words, ledger, _ = request
    library = Path.home() / "Library"
    agent = {
        "Label": name,
        "ProgramArguments": words,
        "EnvironmentVariables": {"PATH": _search_path()},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": 30,
        # Or macOS would slow its runs, and one could time out here alone.
        "ProcessType": "Interactive",
        "StandardErrorPath": str(library / f"Logs/{name}.log"),
    }
    mark = f"<string>{escape(str(ledger))}</string>".encode()
    return Service(library / f"LaunchAgents/{name}.plist", plistlib.dumps(agent), mark, name)


def _task(request: Request) -> Service:
    name, words, ledger, _ = request
    for word in (word for word in words if "%" in word):
        raise Problem(f"the Task Scheduler would take the % in {word!r} for a variable. Rename it.")
    user = "\\".join(filter(None, map(os.environ.get, ("USERDOMAIN", "USERNAME"))))
    parts = {"user": user, "program": words[0], "arguments": subprocess.list2cmdline(words[1:])}
    text = _TASK.format_map({key: escape(part) for key, part in parts.items()})
    mark = escape(subprocess.list2cmdline(["--ledger", str(ledger)]) + " ").encode("utf-16-le")
    path = machine.usual_state_folder() / "ledgerd/tasks" / f"{name}.xml"
    return Service(path, text.encode("utf-16"), mark, name)


def _quoted(word: str) -> str:
    if visible(word) != word:
        raise Problem(f"a unit cannot hold the control characters of {word!r}")
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", re.sub(r"[%$]", r"\g<0>\g<0>", word)) + '"'


def _owner(path: Path) -> str:
    try:
        return path.owner()
    except KeyError:
        return str(path.stat().st_uid)
