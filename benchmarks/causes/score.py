"""How often ledgerd and reprotest name the cause of each case in cases.toml and reports.toml.

Usage: python benchmarks/causes/score.py [--reprotest PROGRAM] [CASE...]
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
OWN, REPORTS = (
    tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text())
    for name in ("cases", "reports")
)
CASES = OWN | REPORTS
# Two ways of varying one thing: the order in which a folder is listed.
SAME = {"file-order": "readdir"}
REPROTEST = {
    "build_path": "folder",
    "time": "clock",
    "locales": "locale",
    "num_cpus": "cpus",
    "fileordering": "readdir",
    "domain_host": "hostname",
    "user_group": "user",
}


def verdict(named, case):
    """A factor that is not in the label is wrong. To miss one of two leaves it unnamed."""
    wanted = set(case["causes"])
    if named is None:
        return "unnamed"
    return "wrong" if named - wanted else "right" if named == wanted else "unnamed"


def label(factor, case):
    return (SAME | case.get("same", {})).get(factor, factor)


def marked_lines(case):
    return {
        (name, number)
        for name, text in case.get("files", {}).items()
        for number, line in enumerate(text.splitlines(), 1)
        if line.endswith(" HERE")
    }


class Answer(NamedTuple):
    named: set | None
    runs: int
    located: bool | None = None
    cured: bool | None = None


def check(case, folder, env, *options):
    words = [BIN / "ledgerd", "--json", "check", "-n", str(case.get("runs", 2)), *options]
    words += ["-o", case.get("output", "out"), "--", "sh", "-c", case["run"]]
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
    return json.loads(done.stdout)


def is_cured(case, cures):
    """Whether the advice for each cause has the case's words, and the edits that follow it work."""
    advice = {label(factor, case): " ".join(each) for factor, each in cures.items()}
    if not all(words in advice.get(factor, "") for factor, (words, _, _) in case["cure"].items()):
        return False

    def edited(text):
        for _, old, new in case["cure"].values():
            text = text.replace(old, new)
        return text

    files = {path: edited(text) for path, text in case["files"].items()}
    with prepared(cured := case | {"run": edited(case["run"]), "files": files}) as place:
        said = check(cured, *place, *(f"--factor={factor}" for factor in case["causes"]))
    return (
        said["repeats"] and not said["sensitive_to"] and set(said["varied"]) == set(case["causes"])
    )


def by_ledgerd(case, folder, env):
    said = check(case, folder, env, "--vary")
    named = {label(one, case) for one in said["sensitive_to"]}
    located = None
    if marked := marked_lines(case):
        sites = check(case, folder, env, "--locate")["sites"]
        found = {(site["file"], site["line"]) for site in sites}
        located = found <= marked and {site["factor"] for site in sites} >= set(case["causes"])
    cured = is_cured(case, said["cures"]) if "cure" in case else None
    return Answer(named, said["cost"], located, cured)


def by_reprotest(program, case, folder, env):
    tally = folder.with_name("tally")
    run = f"echo >> {shlex.quote(str(tally))}; {case['run']}"
    # Under its libfaketime, rustc never ends.
    words = [
        "timeout",
        "--signal=KILL",
        "120",
        program,
        "--auto-build",
        "--no-diffoscope",
        "--min-cpus=1",
        "-c",
        run,
    ]
    # That one needs sudo, and a second account.
    words += ["--vary=-user_group", ".", case.get("output", "out")]
    env = env | {"PATH": f"{env['PATH']}:{Path(program).parent}"}
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
    found = re.search(r"varying each of the following:\n(.*)", done.stdout)
    named = {REPROTEST.get(one, one) for one in found[1].split()} if found else set()
    if "file-times" in case["causes"]:  # Its `time` is for files' times too.
        named = {"file-times" if one == "clock" else one for one in named}
    has_answered = found or re.search(r"(Not r|R)eproducible, even when", done.stdout)
    runs = len(tally.read_text()) if tally.exists() else 0
    return Answer(named if has_answered else None, runs)


@contextmanager
def prepared(case):
    with tempfile.TemporaryDirectory() as top:
        (folder := Path(top, "case")).mkdir()
        for path, text in case.get("files", {}).items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
        env = {k: v for k, v in os.environ.items() if not k.startswith(("LEDGERD_", "XDG_"))}
        env.setdefault("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
        env |= {"HOME": top, "PATH": f"{BIN}:{env['PATH']}"}
        subprocess.run(case.get("build", ":"), shell=True, cwd=folder, env=env, check=True)
        yield folder, env


def measure(name, tools):
    with prepared(CASES[name]) as place:
        answers = {tool: ask(CASES[name], *place) for tool, ask in tools.items()}
    cells = []
    for tool, (named, runs, located, cured) in answers.items():
        what = "failed" if named is None else "+".join(sorted(named)) or "none"
        more = {None: "", True: ", line", False: ", NO LINE"}[located]
        more += {None: "", True: ", cured", False: ", NOT CURED"}[cured]
        cells.append(f"{tool}: {verdict(named, CASES[name])} ({what}, {runs} runs{more})".ljust(60))
    print(name.ljust(20), *cells, flush=True)
    return answers


def summarise(title, answers, tools):
    """Print the figures of some cases, and return whether ledgerd's are good enough."""
    print(f"\n{len(answers)} {title}, model-labelled. The runs are of those with one cause.")
    scores = {}
    for tool in tools:
        each = [(CASES[name], one[tool]) for name, one in answers.items()]
        score = scores[tool] = Counter(verdict(one.named, case) for case, one in each)
        counts = ", ".join(f"{score[said]} {said}" for said in ("right", "unnamed", "wrong"))
        runs = [one.runs for case, one in each if len(case["causes"]) == 1] or [0]
        print(f"{tool}: {counts}; median {statistics.median(runs):g} runs, at most {max(runs)}")
    ours = [one["ledgerd"] for one in answers.values()]
    lines = [one.located for one in ours if one.located is not None]
    cures = [one.cured for one in ours if one.cured is not None]
    print(
        f"lines found: {sum(lines)} of {len(lines)}; cures that work: {sum(cures)} of {len(cures)}"
    )
    own = scores["ledgerd"]
    return not own["wrong"] and own["right"] >= 0.9 * own.total() and sum(cures) >= 0.8 * len(cures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reprotest", type=os.path.abspath)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    needed = ("gcc", "g++", "rustc", "go", "javac", "node", "perl", "ruby", "sqlite3", "zip")
    needed += ("disorderfs", "faketime") * bool(options.reprotest)
    if missing := [program for program in needed if not shutil.which(program)]:
        sys.exit(f"Install {', '.join(missing)}.")
    tools = {"ledgerd": by_ledgerd}
    if options.reprotest:
        tools["reprotest"] = lambda *given: by_reprotest(options.reprotest, *given)
    answers = {name: measure(name, tools) for name in options.cases}
    is_good = True
    for title, cases in {"cases of our own": OWN, "public reports": REPORTS}.items():
        if some := {name: one for name, one in answers.items() if name in cases}:
            is_good &= summarise(title, some, tools)
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
