"""Large masked outputs, beside `sed`, and beside the same run with no masks."""

import json
import os
import random
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from projects import LEDGERD, new_project, sh
from timing import Task, interleave, share

_CLOCK = "[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2},[0-9]{3}"


class Case(NamedTuple):
    head: str
    line: Callable[..., str]
    masks: dict[str, object]
    sed: str
    must: int


CASES = {
    "log": Case(
        "",
        "2026-12-25 {},123 pid=4242 INFO step {} of the run went as planned, loss {}\n".format,
        {"/*": {"pattern": r"^{time}|pid=\d+", "why": "a clock and a process ID"}},
        f"s/^{_CLOCK}|pid=[0-9]+//g",
        2,
    ),
    "CSV": Case(
        "time,step,loss,note\n",
        "2026-12-25T{}.123456,{},{},this step of the run went as it was planned\n".format,
        {"/*/time": "a clock"},
        "s/^[^,]*//",
        3,
    ),
    "JSON Lines": Case(
        "",
        '{{"time": "2026-12-25T{}", "step": {}, "loss": {}, "note": "as planned"}}\n'.format,
        {"/*/time": "a clock"},
        's/"time": "[^"]*"//',
        3,
    ),
}


def write(case: Case, path: Path, megabytes: int) -> int:
    """Returns the number of rows."""
    dice, rows = random.Random(1), 0
    with path.open("w") as file:
        size = file.write(case.head)
        while size < megabytes * 10**6:
            clock = f"{rows // 3600 % 24:02}:{rows // 60 % 60:02}:{rows % 60:02}"
            size += file.write(case.line(clock, rows := rows + 1, round(dice.random(), 6)))
    return rows


def project_for(folder: Path, data: Path, masks: dict[str, object]) -> Path:
    """`p` has the masks, and `bare` has none. A link is made, so the command takes no time."""
    bare: dict[str, object] = {"outputs": {"out": {"path": "out", "keep": False}}}
    masked = {"run": ["ln", str(data), "out"], "masks": masks, **bare}
    return new_project(folder, p=masked, bare={"run": ["ln", "-f", str(data), "out"], **bare})


def forget() -> None:
    shutil.rmtree(Path(os.environ["HOME"], ".local/state/ledgerd/judged"), ignore_errors=True)


def masked(top: Path) -> None:
    for number, (name, case) in enumerate(CASES.items()):
        rows = write(case, data := top / f"data-{number}", 100)
        project = project_for(top / str(number), data, case.masks)
        run, bare = (partial(sh, project, LEDGERD, "run", one) for one in ("p", "bare"))
        assert json.loads(run("--json"))["runs"][0]["outputs"]["out"]["leaves"] >= rows
        pipe = 'LC_ALL=$0 sed -E "$1" "$2" | sha256sum'
        seds = (partial(sh, top, "sh", "-c", pipe, one, case.sed, data) for one in ("C", "C.UTF-8"))
        ours, in_c, in_utf_8 = interleave(7, Task(run, forget), *map(Task, seds))
        work = f"a masked {name}, 100 MB" if name == "log" else f"masked {name}, 100 MB"
        share(work, ours, "`sed`, with `LC_ALL=C`", in_c, case.must, 1)
        share(work, ours, "`sed`, in UTF-8", in_utf_8)
        if name == "log":
            again, plain = interleave(15, Task(run), Task(bare))
            share("that log, judged before", again, "itself with no mask", plain, 1.2, 1.05)
        data.unlink()
