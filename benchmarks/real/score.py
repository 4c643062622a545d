"""Runs `ledgerd add` on public projects, with each one's usual command and no option.

projects.toml lists them. It exits 1 if an answer is not true, or a planted fault gets a yes.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import fetch

LEDGERD = str(Path(sys.executable).with_name("ledgerd"))
# Each has a few files that the caller's toolchain needs, whatever the home.
LINKED = (".rustup", ".npmrc")
PREPARED = (".venv", "node_modules")


class Answer(NamedTuple):
    code: int
    runs: int
    seconds: float
    own_result: str | None

    @property
    def verdict(self):
        words = {0: "row", 1: "no", 2: "cannot tell"}
        return words.get(self.code, "crash") + (" (folder)" if self.own_result == "folder" else "")


class Project:
    """A checkout, with a home of its own."""

    def __init__(self, name, keys, top):
        self.name, self.keys, self.top = name, keys, top
        self.folder, self.home, self.log = (top / name / one for one in (name, "home", "log"))
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "PYTHONDONT"))}
        self.env |= {
            "HOME": str(self.home),
            "PATH": f"{self.folder}/.venv/bin:{os.environ['PATH']}",
        }

    def prepare(self):
        fetch.install(self.keys.get("packages", []))
        recipe, done = (
            json.dumps([self.keys["source"], self.keys.get("prepare")]),
            self.top / self.name / "prepared",
        )
        if not (done.exists() and done.read_text() == recipe):
            shutil.rmtree(self.top / self.name, ignore_errors=True)
            self.home.mkdir(parents=True)
            for name in (name for name in LINKED if (Path.home() / name).exists()):
                (self.home / name).symlink_to(Path.home() / name)
            fetch.checkout(self.keys["source"], self.top, self.folder)
            (self.folder / ".git/info/exclude").write_text("\n".join(PREPARED))
            env = self.env | {"PYTHON": sys.executable, "PIP_CACHE_DIR": str(self.top / "pip")}
            fetch.must("sh", "-ec", self.keys.get("prepare", ":"), cwd=self.folder, env=env)
            shutil.copytree(self.home, self.home.with_name("first-home"), symlinks=True)
            done.write_text(recipe)
        self.log.write_text("")

    @property
    def _kept(self):
        return [f"--exclude=/{name}" for name in (*PREPARED, *self.keys.get("keep", ()))]

    def reset(self):
        """Make it a clean checkout, with the home that it had at first."""
        fetch.must("git", "reset", "-q", "--hard", "v1.0", cwd=self.folder)
        fetch.must("git", "clean", "-qffdx", *self._kept, cwd=self.folder)
        shutil.rmtree(self.home)
        shutil.copytree(self.home.with_name("first-home"), self.home, symlinks=True)

    def run(self, *words, env=None):
        """Return how a command ended, and how long it took."""
        with self.log.open("a") as log:
            print(f"$ {shlex.join(words)}", file=log, flush=True)
            began = time.monotonic()
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
            done = subprocess.run(words, cwd=self.folder, env=self.env | (env or {}), **streams)
            log.write(done.stdout.decode(errors="replace")[-3000:])
        return done, time.monotonic() - began

    def words(self, command=None):
        command = command or self.keys["command"]
        return ["sh", "-c", command] if "&&" in command else shlex.split(command)

    def add(self, *options, command=None, env=None):
        done, seconds = self.run(
            LEDGERD, "add", "it", *options, "--", *self.words(command), env=env
        )
        runs = self.run("git", "--git-dir=.ledger", "log", "--format=%h", "--grep=^Kind: run$")[0]
        own_result = "folder" if b"so it is not the row's bytes" in done.stdout else None
        return Answer(done.returncode, len(runs.stdout.split()), seconds, own_result)

    def is_yes(self, env=None):
        return (
            self.run(LEDGERD, "status", "it", env=self.cure.get("env", {}) | (env or {}))[
                0
            ].returncode
            == 0
        )

    @property
    def cure(self):
        return self.keys.get("cure", {})

    def add_cured(self, after=""):
        """Do as the answer said, in a clean checkout."""
        command = self.cure.get("command", self.keys["command"]) + after
        return self.add(*self.cure.get("options", ()), command=command, env=self.cure.get("env"))

    def starts_over(self):
        """Do as the answer says to an own run that built on old files. Return whether it helps."""
        said = re.findall("`ledgerd (set-aside.*?)`", self.log.read_text(errors="replace"))
        self.run("git", "clean", "-qffdx", *self._kept, "-e/.ledger", "-e/ledgerd.toml")
        steps = [*map(shlex.split, said), ["add", "it", "--update"]]
        return bool(said) and not any(self.run(LEDGERD, *one)[0].returncode for one in steps)

    def missed_faults(self):
        """Plant each fault where there is a row, and return those that still get a yes."""
        missed = []
        (self.folder / self.keys["new_source"]).parent.mkdir(exist_ok=True)
        with _added_to(self.folder / self.keys["new_source"]):
            if self.keys.get("finds_new_source"):
                missed += ["an untracked source"] * self.is_yes()
            self.run("git", "add", "-f", self.keys["new_source"])
            missed += ["a new source"] * self.is_yes()
            self.run("git", "rm", "-qf", "--cached", self.keys["new_source"])
        missed += ["the row was lost"] * (not self.is_yes())
        missed += ["a changed dependency"] * self._is_yes_with_another_dependency()
        self.reset()
        product = self.keys["product"]
        noise = f' && for f in {product}; do od -N8 -An /dev/urandom >> "$f"; done'
        return missed + ["random bytes"] * (self.add_cured(noise).code == 0)

    def _is_yes_with_another_dependency(self):
        kind, _, name = self.keys["dependency"].partition(":")
        if kind == "file":
            with _added_to(next(self.folder.glob(name))):
                return self.is_yes()
        # The system's own files are left alone, so another build of the program is first on PATH.
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_text(f'#!/bin/sh\nexec {shutil.which(name)} "$@"\n')
            Path(folder, name).chmod(0o755)
            return self.is_yes({"PATH": f"{folder}:{self.env['PATH']}"})


@contextmanager
def _added_to(file):
    was = file.read_bytes() if file.exists() else None
    file.write_bytes((was or b"") + b"\n\n")
    try:
        yield
    finally:
        file.unlink() if was is None else file.write_bytes(was)


def measure(project, plants):
    """Return its cells, and what is wrong."""
    project.prepare()
    project.reset()
    done, bare = project.run(*project.words())
    if done.returncode:
        return [project.name], [f"its own command fails: see {project.log}"]
    built, faults = project.add(), []
    is_excused = "built_differs" in project.keys and project.starts_over()
    project.reset()
    clean, cured = project.add(), None
    if clean.code and project.cure:
        project.reset()
        cured = project.add_cured()
    faults += ["no row, even after the cure"] * bool((cured or clean).code)
    faults += ["a row, though it does not repeat"] * (bool(project.cure) and not clean.code)
    faults += ["built, it gets another answer"] * (built.code != clean.code and not is_excused)
    if plants and not (cured or clean).code:
        faults += [f"a yes after {one}" for one in project.missed_faults()]
    cells = [project.name, project.keys["kind"], f"{bare:.1f}"]
    for one in (clean, built):
        cells += [one.verdict, str(one.runs), f"{one.seconds / bare:.1f}"]
    after = f"{cured.verdict}, {cured.runs} runs, {cured.seconds / bare:.1f} times" if cured else ""
    return [*cells, after, "; ".join(faults) or "none"], faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these projects")
    parser.add_argument("--no-faults", action="store_true", help="plant none")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "real-projects"))
    given = parser.parse_args()
    every = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())
    header = [
        "project",
        "kind",
        "bare s",
        "clean",
        "runs",
        "times",
        "built",
        "runs",
        "times",
        "cured",
        "wrong",
    ]
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    is_wrong = False
    for name in given.names or every:
        try:
            cells, faults = measure(Project(name, every[name], given.folder), not given.no_faults)
        except RuntimeError as error:
            cells, faults = [name], [str(error)]
        print(f"| {' | '.join(cells if cells[1:] else [*cells, *faults])} |", flush=True)
        is_wrong |= bool(faults)
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
