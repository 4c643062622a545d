"""Many hosts sync at once over ssh, while the hub comes and goes and pushes are killed."""

import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from servers import Sshd

_RUNS_IN_A_BATCH = 20
_PATIENCE = 1200
# Only `make load` has so many. With a few, one outage decides the longest wait.
_A_CROWD = 16


def pushes_to(hub):
    """Both ends of each push that is under way."""
    for path in (one / "cmdline" for one in Path("/proc").iterdir() if one.name.isdigit()):
        with suppress(OSError):
            words = path.read_text(errors="replace").split("\0")
            is_push = "push" in words or "receive-pack" in words
            if is_push and any(word.endswith(str(hub)) for word in words):
                yield int(path.parent.name)


def make_trouble(lab, sshd, calm, tally):
    rng = random.Random(5)
    while not calm.is_set():
        if not (pushing := list(pushes_to(lab.hub))):
            calm.wait(0.01)
            continue
        with suppress(ProcessLookupError):
            time.sleep(rng.uniform(0, 0.3))
            os.kill(rng.choice(pushing), signal.SIGKILL)
            tally["kills"] += 1
        if tally["kills"] % 3 == 1:
            sshd.stop()
            tally["outages"] += 1
            time.sleep(rng.uniform(1, 2))
            sshd.start()
        calm.wait(rng.uniform(0.5, 1.5) * len(lab.alice.others) / 2)


def work(host, url, runs, deadline):
    """Returns the IDs of its runs, and the pushes and seconds that each batch took."""
    made, batches = [], []
    while left := runs - len(made):
        number = str(min(left, _RUNS_IN_A_BATCH, max(runs // 2, 1)))
        made += [run["id"] for run in host.json("run", "p", "-n", number)["runs"]]
        began, pushes = time.monotonic(), 0
        while True:
            said = host.sync(url, code=None)
            assert (said["refusal"], said["refused"]) == (None, [])
            pushes += said["pushes"]
            if said["ok"]:
                break
            assert time.monotonic() < deadline, f"{host.name} starves: {said}"
            time.sleep(random.uniform(0, 2))
        batches.append((pushes, time.monotonic() - began))
    return made, batches


def test_every_run_lands_exactly_once(lab, request):
    number, runs = map(request.config.getoption, ("--hosts", "--host-runs"))
    sshd, alice = Sshd(lab.alice), lab.alice
    alice.env |= sshd.env
    hosts = [lab.join(f"host-{index}") for index in range(number)]
    alice.sh("sh", "-ec", "\n".join([*(host.cloned["enrol"] for host in hosts), "ledgerd sync"]))
    before, moves = len(lab.records()), len(lab.git("reflog", "main").splitlines())
    calm, tally, began = threading.Event(), Counter(), time.monotonic()
    sshd.start()
    with ThreadPoolExecutor(number + 1) as pool:
        trouble = pool.submit(make_trouble, lab, sshd, calm, tally)
        try:
            order = (f"lab:{lab.hub}", runs, began + _PATIENCE)
            done = list(pool.map(lambda host: work(host, *order), hosts))
        finally:
            calm.set()
            trouble.result()
            sshd.stop()
    seconds = time.monotonic() - began
    made = [run for each, _ in done for run in each]
    assert len(made) == number * runs
    assert sorted(lab.records()[before:]) == sorted(made)
    assert tally["kills"]
    assert tally["outages"]
    for host in hosts:
        assert host.sync(lab.hub)["tip"] == lab.tip()
        assert host.json("verify")["tip"] == lab.tip()
    lab.git("fsck", "--strict")

    pushes, waits = zip(*(batch for _, each in done for batch in each), strict=True)
    landed = len(lab.git("reflog", "main").splitlines()) - moves
    figures = {
        "hosts": number,
        "runs": len(made),
        "seconds": round(seconds),
        **tally,
        "pushes": sum(pushes),
        "landed batches": landed,
        "pushes per landed batch": round(sum(pushes) / landed, 2),
        "most pushes for one batch": max(pushes),
        "median wait": round(sorted(waits)[len(waits) // 2], 1),
        "longest wait": round(max(waits), 1),
    }
    print(json.dumps(figures, indent=2))
    if number >= _A_CROWD:
        assert figures["longest wait"] <= 5 * figures["median wait"]
