"""Moves or stops a run's clock, through libfaketime, where the tracer cannot."""

import glob
import mmap
import os
import re
import shutil
import stat
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ledgerd.project import params
from ledgerd.records.model import as_list
from ledgerd.runner import environment
from ledgerd.runner.vary.bench import SHIFT, NotTested, Setting

REAL_MONOTONIC = {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}

_PLACES = ("/usr/lib/*", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_INTERPRETER = 3
_ESCAPES = re.compile(
    r"\benv (-i|-|--ignore-environment)(?= )|(?<![\w./-])(docker|podman|ssh)(?= )"
)


def preload(setting: Setting) -> dict[str, str]:
    """Return the variables that load the library. Raise NotTested unless it is seen to work."""
    setting.require_undeclared("FAKETIME")
    if setting.plan.procedure.sandbox:
        raise NotTested(setting.blind["clock"])
    env = setting.env
    # Beside the faketime command first, as in a conda environment.
    own = shutil.which("faketime", path=env.get("PATH"))
    places = [*([glob.escape(f"{Path(own).parent.parent}/lib")] if own else []), *_PLACES]
    found = [path for place in places for path in glob.glob(f"{place}/faketime/libfaketimeMT.so.1")]
    deaf = next(filter(_ignores_preload, _programs(setting)), None)
    if deaf:
        raise NotTested(f"{deaf} is static, setuid or Go, so libfaketime cannot reach it")
    for library in found:
        loads = {"LD_PRELOAD": " ".join(filter(None, (env.get("LD_PRELOAD"), library)))}
        if _works(loads):
            return loads
    why = "does not work here" if found else "is not installed (faketime)"
    raise NotTested(f"libfaketime {why}")


def escape(setting: Setting, folder: Path) -> str | None:
    """Return why the library may have missed a program, from the command and a run's folder."""
    run = setting.plan.procedure.run
    found = _ESCAPES.search(" ".join(as_list(run)))
    if found:
        return f"`{found[0]}` starts a program that libfaketime cannot reach"
    given = setting.plan.input_files
    made = (path for path in folder.rglob("*") if str(path.relative_to(folder)) not in given)
    deaf = next(filter(_ignores_preload, made), None)
    if deaf:
        return f"it has a static or Go program, {deaf.name}, that libfaketime cannot reach"
    return None


def stopped_at(seconds: float) -> dict[str, str]:
    return {"FAKETIME": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))}


def moved_by(seconds: int) -> dict[str, str]:
    """Return an offset as long as a date, since the size of the environment moves the stack."""
    return {"FAKETIME": f"{seconds:+019}"}


def _works(loads: dict[str, str]) -> bool:
    env = {"PATH": os.defpath, **loads, **moved_by(SHIFT)}
    with suppress(OSError, ValueError):
        said = subprocess.run(["date", "+%s"], env=env, capture_output=True).stdout
        return int(said) - time.time() > SHIFT / 2
    return False


def _programs(setting: Setting) -> Iterator[Path]:
    """Yield those that the procedure names. What they start cannot be seen from here."""
    plan, procedure = setting.plan, setting.plan.procedure
    staged = {name: found.path for name, found in plan.input_files.items()}
    words = environment.command_line(procedure, "run", procedure.run, plan.values)
    words += [params.fill(tool, plan.values) for tool in procedure.tools]
    for word in {*words, *re.split(r"""[\s;&|()<>"'`]+""", " ".join(words))} - {""}:
        on_path = None if "/" in word else shutil.which(word, path=setting.env.get("PATH"))
        yield staged.get(os.path.normpath(word)) or procedure.root / (on_path or word)
    if not procedure.origin.is_typed:
        yield from staged.values()


def _ignores_preload(path: Path) -> bool:
    with suppress(OSError, ValueError, struct.error):
        mode = path.stat().st_mode
        if not (stat.S_ISREG(mode) and mode & 0o111) or ".so" in path.suffixes:
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if data[:4] != b"\x7fELF":
                return False
            order, is_64 = "<" if data[5] == 1 else ">", data[4] == 2
            form = f"{order}32xQ14xHH" if is_64 else f"{order}28xI10xHH"
            start, size, number = struct.unpack_from(form, data)
            headers = (start + n * size for n in range(number))
            kinds = [struct.unpack_from(f"{order}I", data, at)[0] for at in headers]
            is_go = data.find(b"\xff Go buildinf:") >= 0
            return _INTERPRETER not in kinds or is_go or bool(mode & stat.S_ISUID)
    return False
