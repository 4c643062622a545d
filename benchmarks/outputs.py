"""Time and peak memory of `ledgerd run` on a large masked output, at two sizes ten times apart.

Usage: python benchmarks/outputs.py [MEGABYTES]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w

LEDGERD = str(Path(sys.executable).with_name("ledgerd"))
LOG = "2026-12-25 10:00:01,123 pid=4242 INFO step %9d of the run went as planned, loss 0.123456\n"
LOG_MASK = {"pattern": r"^{time}|pid=\d+", "why": "a clock and a process ID"}
# The first line, each later one, how it is packed, and the masks.
CASES = {
    "log": ("", LOG, "mv data out", {"/*": LOG_MASK}),
    "CSV": (
        "time,step,loss,note\n",
        "2026-12-25T10:00:01.123456,%9d,0.12345678,this step of the run went as it was planned\n",
        "mv data out",
        {"/*/time": "a clock"},
    ),
    "JSON Lines": (
        "",
        '{"time": "2026-12-25T10:00:01", "step": %9d, "loss": 0.123456, "note": "as planned"}\n',
        "mv data out",
        {"/*/time": "a clock"},
    ),
    "log in a tar.gz": ("", LOG, "tar c data | gzip -1 > out; rm data", {"/data/data": LOG_MASK}),
}


def measure(case, megabytes):
    head, line, pack, masks = CASES[case]
    rows = megabytes * 10**6 // len(line % 0)
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        with (top / "data").open("w") as file:
            file.write(head)
            file.writelines(line % number for number in range(rows))
        subprocess.run(pack, shell=True, cwd=top, check=True)
        procedure = {
            "run": ["ln", str(top / "out"), "out"],
            "route": "fresh",
            "outputs": {"out": {"path": "out", "keep": False}},
            "masks": masks,
        }
        (top / "ledgerd.toml").write_text(tomli_w.dumps({"procedures": {"p": procedure}}))
        env = {"PATH": os.environ["PATH"], "HOME": folder, "LEDGERD_SCRATCH": folder}
        options = {"cwd": top, "env": env, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        subprocess.run([LEDGERD, "init", "--name", "bench"], check=True, **options)
        started = time.monotonic()
        with subprocess.Popen([LEDGERD, "run", "p", "--json"], **options) as child:
            printed, usage = child.stdout.read(), os.wait4(child.pid, 0)[2]
        seconds = time.monotonic() - started
    output = json.loads(printed)["runs"][0]["outputs"]["out"]
    if output["leaves"] < rows:
        sys.exit(f"{case} was not decoded: {output['decoder']}")
    return seconds, usage.ru_maxrss * 1024 / 10**6


def main():
    large = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"| output | {large // 10} MB | {large} MB | ratio | peak memory |")
    print("| --- | --- | --- | --- | --- |")
    for case in CASES:
        (small, _), (seconds, memory) = (measure(case, size) for size in (large // 10, large))
        cells = [case, f"{small:.1f} s", f"{seconds:.1f} s", f"{seconds / small:.1f}"]
        print("|", " | ".join(cells), f"| {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
