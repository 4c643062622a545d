"""Time and peak memory of `ledgerd run` on a large masked output, at two sizes ten times apart.

Usage: python benchmarks/outputs.py [MEGABYTES]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from masking import CASES, Case, project_for, write
from projects import LEDGERD
from timing import peak_megabytes


def measure(case: Case, megabytes: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        os.environ.update(HOME=folder, XDG_STATE_HOME=folder, LEDGERD_SCRATCH=folder)
        write(case, top / "data", megabytes)
        project, started = project_for(top / "project", top / "data", case.masks), time.monotonic()
        memory = peak_megabytes([LEDGERD, "run", "p"], project)
        return time.monotonic() - started, memory


def main() -> None:
    large = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"| output | {large // 10} MB | {large} MB | ratio | peak memory |")
    print("| --- | --- | --- | --- | --- |")
    for name, case in CASES.items():
        (small, _), (seconds, memory) = (measure(case, size) for size in (large // 10, large))
        cells = [name, f"{small:.1f} s", f"{seconds:.1f} s", f"{seconds / small:.1f}"]
        print("|", " | ".join(cells), f"| {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
