"""Measures the daemon's latency, throughput, memory and idle CPU. Run it with `make costs`."""

import hashlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LEDGERD = [sys.executable, "-m", "ledgerd"]
RUNS, ROUNDS, IDLE_SECONDS = 20_000, 4, 30


def wait_until(condition) -> None:
    while not condition():
        time.sleep(0.002)


def resident_mb(pid: int) -> float:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cpu_seconds(pid: int) -> float:
    """Its own, and that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def wait_for_quiet(pid: int) -> None:
    """Until it has had no child, such as a repack, for half a minute."""
    quiet_since = time.monotonic()
    while time.monotonic() - quiet_since < 30:
        if subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout:
            quiet_since = time.monotonic()
        time.sleep(0.1)


def measure(project: Path, daemon: int) -> None:
    ledger = project / ".ledger"
    ready, git = ledger / "spool/ready", ["git", "-C", str(ledger)]
    path = subprocess.check_output([*git, "show", "--format=", "--name-only"], text=True).strip()
    template = subprocess.check_output([*git, "show", f"main:{path}"], text=True)

    def spool(number: int) -> float:
        """Seconds from the first record's arrival until the last is committed."""
        began = time.perf_counter()
        for _ in range(number):
            data = re.sub(r'nonce = "\w+"', f'nonce = "{os.urandom(16).hex()}"', template).encode()
            (ready / ".new").write_bytes(data)
            (ready / ".new").rename(ready / f"0-{hashlib.sha256(data).hexdigest()}.toml")
        while os.listdir(ready):
            time.sleep(0.002 if number == 1 else 0.05)
        return time.perf_counter() - began

    def latency(when: str) -> None:
        times = [spool(1) + (time.sleep(0.05) or 0) for _ in range(100)]
        middle, worst = statistics.median(times) * 1000, max(times) * 1000
        print(f"spool to commit, {when}: median {middle:.0f} ms, worst {worst:.0f} ms of 100")

    print(f"memory at the start: {resident_mb(daemon):.0f} MB")
    latency("new ledger")
    for done in range(1, ROUNDS + 1):
        rate = RUNS / ROUNDS / spool(RUNS // ROUNDS)
        print(
            f"after {done * RUNS // ROUNDS} runs: {rate:.0f} a second, {resident_mb(daemon):.0f} MB"
        )
    latency("straight afterwards, while it repacks")
    wait_for_quiet(daemon)
    before = cpu_seconds(daemon)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(daemon) - before) / IDLE_SECONDS
    print(f"idle for {IDLE_SECONDS} s: {share:.2%} of a core, {resident_mb(daemon):.0f} MB")
    size = sum(file.stat().st_blocks * 512 for file in (ledger / "objects").rglob("*"))
    print(f"objects on disk: {size / 1e6:.0f} MB")


def main() -> None:
    project = Path(tempfile.mkdtemp())
    os.environ |= {
        "XDG_STATE_HOME": str(project / "state"),
        "LEDGERD_LEDGER": str(project / ".ledger"),
    }
    os.chdir(project)
    Path("ledgerd.toml").write_text('[procedures.p]\nrun = "echo hello"\nroute = "fresh"\n')
    for words in (["init"], ["certify", "p", "--gap=0"], ["run", "p"]):
        subprocess.run([*LEDGERD, *words], check=True, stdout=subprocess.DEVNULL)
    with open("log", "w") as log:
        daemon = subprocess.Popen([*LEDGERD, "daemon"], stderr=log)
    try:
        wait_until(lambda: "ready" in Path("log").read_text())
        measure(project, daemon.pid)
    finally:
        daemon.terminate()
        daemon.wait()
        shutil.rmtree(project)


if __name__ == "__main__":
    main()
