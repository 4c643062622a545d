"""Recording a run, beside the other tools that do."""

import hashlib
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import nan
from pathlib import Path

from projects import LEDGERD, daemon, new_project, sh, signing_repository
from timing import Task, interleave, share, size, speedup

_COMMAND = "echo hello > out"
_SCRIPT = f"""
sh -c '{_COMMAND}'
sha256sum out >> hashes
git add hashes
git commit --quiet -S -m run
"""


def _in_toto(folder: Path, products: list[str], command: str) -> Task:
    if not (key := folder / "key.pem").exists():
        sh(folder, "openssl", "genpkey", "-algorithm", "ed25519", "-out", key)
    words = ["in-toto-run", "-n", "step", "--signing-key", key, "-p", *products]
    return Task(partial(sh, folder, *words, "--", "sh", "-c", command))


def _run(project: Path, procedure: str = "p") -> Task:
    return Task(partial(sh, project, LEDGERD, "run", procedure))


def trivial(top: Path) -> None:
    procedure: dict[str, object] = {"run": _COMMAND, "outputs": ["out"]}
    served, alone = (new_project(top / name, p=procedure) for name in ("served", "alone"))
    script, dvc = (signing_repository(top / name) for name in ("script", "dvc"))
    sh(dvc, "dvc", "init", "--quiet")
    sh(dvc, "dvc", "config", "core.check_update", "false")
    sh(dvc, "dvc", "stage", "add", "-n", "p", "-o", "out", _COMMAND)
    sh(top, "datalad", "create", "datalad")
    peers = {
        "`in-toto-run`": _in_toto(top, ["out"], _COMMAND),
        "`datalad run`": Task(
            partial(sh, top / "datalad", "datalad", "run", "-o", "out", _COMMAND)
        ),
        "`dvc repro`": Task(partial(sh, dvc, "dvc", "repro", "--force")),
        "a `git commit -S` script": Task(partial(sh, script, "sh", "-ec", _SCRIPT)),
    }
    with daemon(served) as settle:
        with_daemon = Task(_run(served).action, after=settle)
        up, down, *theirs = interleave(30, with_daemon, _run(alone), *peers.values())
    for project in (served, alone):
        assert sh(project / ".ledger", "git", "log", "--format=%s").count("run p") == len(up) + 1
    for work, ours, goals in [("daemon up", up, (0.45, 0.25)), ("no daemon", down, (0.85, 0.6))]:
        for place, (name, seconds) in enumerate(zip(peers, theirs, strict=True)):
            share(f"trivial `run`, {work}", ours, name, seconds, *(() if place else goals))


def large(top: Path) -> None:
    sources = [top / "a.bin", top / "b.bin"]
    for source in sources:
        with source.open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(1024))
    os.sync()
    # Links, so that the command itself takes no time.
    command = f"ln -f {sources[0]} a; ln -f {sources[1]} b"
    outputs = {name: {"path": name, "keep": False} for name in "ab"}
    project = new_project(top / "project", p={"run": command, "outputs": outputs})

    def digest(path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            hashlib.file_digest(file, "sha256")

    def hash_both() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(digest, sources))

    with daemon(project) as settle:
        run = Task(_run(project).action, after=settle)
        ours, theirs, limit = interleave(9, run, _in_toto(top, [*"ab"], command), Task(hash_both))
    speedup(work := "two 1 GiB outputs, `keep = false`", ours, "`in-toto-run`", theirs, 2.5)
    share(work, ours, "SHA-256 on two threads", limit, nan, 1.15)


def folder(top: Path) -> None:
    in_place: dict[str, object] = {
        "run": "mv waiting out",
        "workdir": "in-place",
        "outputs": {"out": {"path": "out", "keep": False}},
    }
    copy = f"cp -al {top}/project/waiting out"
    project = new_project(top / "project", p=in_place, kept={"run": copy, "outputs": ["out"]})
    dice = random.Random(1)
    for number in range(50_000):
        (inner := project / f"waiting/part-{number % 100}").mkdir(parents=True, exist_ok=True)
        (inner / f"frame-{number}.dat").write_bytes(dice.randbytes(dice.randrange(100, 2000)))
    os.sync()
    with daemon(project) as settle:

        def move_back() -> None:
            settle()
            (project / "out").rename(project / "waiting")

        def forget() -> None:
            settle()
            shutil.rmtree(project / ".ledger/kept")
            os.sync()

        tasks = [
            Task(_run(project).action, after=move_back),
            Task(_in_toto(project, ["out"], "mv waiting out").action, after=move_back),
            Task(_run(project, "kept").action, after=forget),
            Task(_in_toto(top, ["out"], copy).action, after=lambda: shutil.rmtree(top / "out")),
        ]
        ours, theirs, kept, copied = interleave(5, *tasks)
        made = json.loads(sh(project, LEDGERD, "run", "p", "--json"))["runs"][0]["id"]
        settle()
    work = "a folder of 50,000 small files"
    speedup(f"{work}, in place, `keep = false`", ours, "`in-toto-run`", theirs, 2, 4)
    share(f"{work}, made in a fresh folder and kept", kept, "`in-toto-run`", copied, 1, 0.5)
    listed = sh(project, "git", "-C", ".ledger", "ls-tree", "-rl", "main").splitlines()
    (length,) = (int(line.split()[3]) for line in listed if made in line)
    size(f"the record of {work}", length / 1000, "kB", 10)
