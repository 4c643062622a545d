"""How often ledgerd and reprotest name the cause of each case in cases.toml.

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
from pathlib import Path

BIN = Path(sys.executable).parent
CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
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
    return "wrong" if named - wanted else "right" if named == wanted else "unnamed"


def marked_lines(case):
    return {
        (name, number)
        for name, text in case.get("files", {}).items()
        for number, line in enumerate(text.splitlines(), 1)
        if line.endswith(" HERE")
    }


def by_ledgerd(case, folder, env):
    def check(*options):
        words = [BIN / "ledgerd", "--json", "check", "-n", str(case.get("runs", 2)), *options]
        words += ["-o", case.get("output", "out"), "--", "sh", "-c", case["run"]]
        done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
        return json.loads(done.stdout)

    said = check("--vary")
    named = {SAME.get(one, one) for one in said["sensitive_to"]}
    located = None
    if marked := marked_lines(case):
        sites = check("--locate")["sites"]
        found = {(site["file"], site["line"]) for site in sites}
        located = found <= marked and {site["factor"] for site in sites} >= set(case["causes"])
    return named, said["cost"], located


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
    return named if has_answered else None, runs, None


def measure(name, tools):
    case = CASES[name]
    with tempfile.TemporaryDirectory() as top:
        (folder := Path(top, "case")).mkdir()
        for path, text in case.get("files", {}).items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
        env = {k: v for k, v in os.environ.items() if not k.startswith(("LEDGERD_", "XDG_"))}
        env.setdefault("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
        env |= {"HOME": top, "PATH": f"{BIN}:{env['PATH']}"}
        subprocess.run(case.get("build", ":"), shell=True, cwd=folder, env=env, check=True)
        return {tool: ask(case, folder, env) for tool, ask in tools.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reprotest", type=os.path.abspath)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    needed = ("gcc", "rustc", "go", "javac", "node", "perl", "ruby", "sqlite3", "zip")
    needed += ("disorderfs", "faketime") * bool(options.reprotest)
    if missing := [program for program in needed if not shutil.which(program)]:
        sys.exit(f"Install {', '.join(missing)}.")
    tools = {"ledgerd": by_ledgerd}
    if options.reprotest:
        tools["reprotest"] = lambda *given: by_reprotest(options.reprotest, *given)
    scores, costs = ({tool: kind() for tool in tools} for kind in (Counter, list))
    lines = {"Python": [], "native": []}
    for name in options.cases:
        case, cells = CASES[name], []
        for tool, (named, runs, located) in measure(name, tools).items():
            scores[tool][said := "unnamed" if named is None else verdict(named, case)] += 1
            costs[tool] += [runs] * (len(case["causes"]) == 1)
            what = "failed" if named is None else "+".join(sorted(named)) or "none"
            line = {None: "", True: ", line", False: ", NO LINE"}[located]
            cells.append(f"{tool}: {said} ({what}, {runs} runs{line})".ljust(56))
            if located is not None:
                lines["Python" if case["run"].startswith("python") else "native"].append(located)
        print(name.ljust(20), *cells, flush=True)
    print(f"\n{len(options.cases)} cases, model-labelled. The runs are of those with one cause.")
    for tool, score in scores.items():
        counts = ", ".join(f"{score[said]} {said}" for said in ("right", "unnamed", "wrong"))
        runs = costs[tool] or [0]
        print(f"{tool}: {counts}; median {statistics.median(runs):g} runs, at most {max(runs)}")
    print(*(f"{kind} lines: {sum(each)} of {len(each)}" for kind, each in lines.items()), sep="; ")
    own = scores["ledgerd"]
    return int(own["wrong"] > 0 or own["right"] < 0.9 * own.total())


if __name__ == "__main__":
    sys.exit(main())
