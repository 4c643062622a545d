"""`bisect`, on histories that the tests build."""

import random
import signal

import pytest
from box import need, wait_for
from sources import change, commit, git, snapshot

from ledgerd.project.ancestry import Span

PROGRAM = """\
#include <stdio.h>
#include <unistd.h>
#include "rate.h"
/* revision %d */
int main(void) { printf("{\\"total\\": %%d, \\"tag\\": %%d}\\n", 100 * RATE, %s); }
"""


def bisect(box, *words, **options):
    return box.json("bisect", "p", "--gap=0", *words, **options)


def line(box, scripts):
    box.declare("sh go", inputs=["go"])
    return [change(box, {"go": f"{script} # {n}"}) for n, script in enumerate(scripts)]


def test_gcc_and_make_over_36_commits(box):
    need("gcc", "make")
    box.write("Makefile", "tax: tax.c rate.h\n\t$(CC) -o $@ tax.c\n")
    box.declare("make -s && ./tax", inputs=["Makefile", "*.c", "*.h"])
    broken, changed, flaky, commits = 8, 13, 27, []
    for n in range(36):
        files = {"NEWS": str(n), "rate.h": f"#define RATE {3 if n >= changed else 2}\n"}
        if n % 3 != 1:
            tag = "syntax error" if n == broken else "getpid()" if n >= flaky else "0"
            files["tax.c"] = PROGRAM % (n, tag)
        commits.append(change(box, files))
    before = snapshot(box)

    found = bisect(box, commits[0], "HEAD")
    assert (found["commit"], found["before"]) == (commits[changed], commits[changed - 1])
    assert [(g["path"], g["example"]["values"]) for g in found["groups"]] == [
        ("/total", ["200", "300"])
    ]
    assert found["skipped"] == [commits[-1], commits[broken]]
    assert box.json("status", found["finding"])["findings"][0]["verdict"] == "effect"

    found = bisect(box, commits[0], "HEAD", "--repeats")
    assert (found["commit"], [g["path"] for g in found["groups"]]) == (commits[flaky], ["/tag"])

    tip = box.tip()
    said = box.cli("bisect", "p", commits[0], "HEAD", "--gap=0")
    assert f"the first commit that changes the result: {commits[changed][:12]}" in said.stdout
    assert "changed: input *.h" in said.stdout
    assert "skipped: it fails: exit 2" in said.stderr
    assert (box.tip(), snapshot(box)) == (tip, before)
    box.assert_sound()


def test_commits_with_one_subject_and_recorded_rows_cost_no_run(box):
    box.declare("sh go", inputs=["go"], trace=True)
    good = change(box, {"go": "echo 1"})
    box.certify()
    commits = [change(box, {"notes": str(n), "go": f"echo {1 + (n >= 4)}"}) for n in range(12)]
    found = bisect(box, good, "HEAD", "-n", "2")
    assert found["commit"] == commits[4]
    assert [one["new_runs"] for one in found["tried"]][:3] == [0, 2, 0]
    assert box.kinds().count("run") == 4


def test_noise_is_not_blamed(box):
    commits = line(box, ["echo 1"] * 3 + ["echo $$"] * 2 + ["echo 1"] * 2 + ["echo 2"] * 2)
    found = bisect(box, commits[0], commits[-1])
    assert found["commit"] == commits[7]
    assert found["skipped"] and set(found["skipped"]) <= set(commits[3:5])
    found = bisect(box, commits[0], commits[4], code=2)
    assert found["commit"] is None
    said = box.cli("bisect", "p", commits[0], commits[4], code=2).stdout
    assert commits[3][:12] in box.sh("sh", "-c", said.split("next: `")[1].split("`")[0]).stdout
    assert "does not repeat" in box.cli("bisect", "p", commits[3], commits[-1], code=2).stdout


def test_a_change_among_broken_commits_is_not_pinned_on_one(box):
    commits = line(box, ["echo 1", "echo 1", "false", "exit 3", "echo 2", "echo 2"])
    found = bisect(box, commits[0], "HEAD", code=2)
    assert (found["commit"], found["candidates"]) == (None, commits[2:5])
    assert found["groups"][0]["example"]["values"] == ["1", "2"]


def test_ends_that_cannot_be_used(box):
    commits = line(box, ["echo 1", "echo 1", "echo broken >&2; false"])
    assert bisect(box, commits[0], commits[1], code=1)["commit"] is None
    assert bisect(box, commits[0], commits[1], "--repeats", code=1)["commit"] is None
    assert "| broken" in box.cli("bisect", "p", commits[0], "HEAD", "--gap=0", code=2).stdout
    assert "swap them" in box.cli("bisect", "p", "HEAD", commits[0], code=2).text
    assert "one commit" in box.cli("bisect", "p", "HEAD", "HEAD", code=2).text
    assert "two commits" in box.cli("bisect", "p", "HEAD", code=2).text


@pytest.mark.parametrize("culprit", ["early branch", "late branch", "main", "merge"])
def test_merges(box, culprit):
    """The early branch began before the good commit, and so lacks a change that that one has."""
    box.declare("cat a b c; [ -e x ] && [ -e y ] && echo both; true", inputs=["."])

    def work(name, is_culprit):
        made = [
            change(box, {name: "2" if is_culprit and n else "1", f"{name}.n": str(n)})
            for n in range(3)
        ]
        return made[1]

    start = change(box, dict.fromkeys("abc", "1"))
    git(box, "checkout", "-qb", "early")
    wanted = {"early branch": work("a", culprit == "early branch")}
    change(box, {"x": ""})
    git(box, "checkout", "-qB", "trunk", start)
    good = change(box, {"c": "0", **({"y": ""} if culprit == "merge" else {})})
    git(box, "checkout", "-qb", "late")
    wanted["late branch"] = work("b", culprit == "late branch")
    git(box, "checkout", "-q", "trunk")
    wanted["main"] = change(box, {"c": "2" if culprit == "main" else "0", "n": ""})
    git(box, "merge", "-q", "--no-edit", "late")
    git(box, "merge", "-q", "--no-edit", "early")
    wanted["merge"] = git(box, "rev-parse", "HEAD")
    commit(box)
    assert bisect(box, good, "HEAD")["commit"] == wanted[culprit]


def test_an_undeclared_file_is_followed_and_contests_nothing(box):
    box.declare("sh {root}/helper")
    commits = [change(box, {"helper": f"echo {int(n >= 3)} # {n}"}) for n in range(5)]
    assert bisect(box, commits[0], "HEAD")["commit"] == commits[3]
    assert set(box.standings()) == {"certified"}


def test_masks_that_came_later_and_steps_upstream(box):
    box.declare("sh make", "prepare", inputs=["make"], outputs={"out": {"from": "stdout"}})
    keys = {"inputs": ["{f}"], "params": {"f": "@prepare:out"}}
    box.declare("cat {f}; echo $$", **keys)
    commits = [change(box, {"make": f"echo {int(n >= 2)} # {n}"}) for n in range(4)]
    box.declare("cat {f}; echo $$", masks={"/1": "a process ID"}, **keys)
    commit(box)
    assert bisect(box, commits[0], "HEAD")["commit"] == commits[2]


def test_it_goes_on_where_it_was_stopped(box):
    hold = box.outside / "hold"
    wait = f"if [ -e {hold} ]; then touch {hold}.met; sleep 600; fi; echo 1"
    commits = line(box, ["echo 1", "echo 1", wait, "echo 2", "echo 2"])
    hold.touch()
    started = box.start("bisect", "p", commits[0], "HEAD", "--gap=0")
    wait_for(hold.with_suffix(".met").exists, "the third commit")
    started.send_signal(signal.SIGINT)
    assert "stopped" in started.communicate()[1]
    hold.unlink()
    found = bisect(box, commits[0], "HEAD")
    assert found["commit"] == commits[3]
    assert [one["new_runs"] for one in found["tried"]] == [0, 0, 2, 2]


class History:
    def __init__(self, parents):
        self.parents = parents

    def must(self, *_):
        return "".join(f"{n} {' '.join(map(str, p))}\n" for n, p in self.parents.items()).encode()


def search(parents, culprit, broken=()):
    bad = {culprit}
    for n, own in parents.items():
        bad |= {n} if bad.intersection(own) else set()
    span, skipped, steps = Span(History(parents), "", ""), set(), 0
    while oid := span.middle(skipped):
        steps += 1
        (skipped.add if int(oid) in broken else span.blame if int(oid) in bad else span.clear)(oid)
    return [*map(int, span.suspects)], steps


def test_a_thousand_commits_take_ten_steps_and_a_broken_stretch_few_more():
    parents = {n: [n - 1] for n in range(1, 1001)}
    for culprit in (1, 2, 333, 500, 999, 1000):
        found, steps = search(parents, culprit)
        assert (found, steps <= 10) == ([culprit], True)
    found, steps = search(parents, 800, range(400, 650))
    assert (found, steps < 20) == ([800], True)


@pytest.mark.parametrize("seed", range(20))
def test_the_culprit_is_found_in_any_graph(seed):
    chance, parents, tips = random.Random(seed), {}, [0]
    for n in range(1, 120):
        parents[n] = chance.sample(tips, min(len(tips), chance.choice([1, 1, 1, 2])))
        tips = [tip for tip in tips if tip not in parents[n] or chance.random() < 0.2] + [n]
    parents[120] = tips
    assert search(parents, culprit := chance.randrange(1, 121))[0] == [culprit]


def test_a_tolerance_that_is_added_after_noise_is_tried(box):
    noisy = "printf 'loss %d.%%012d\\n' $$"
    commits = line(box, [noisy % 1, noisy % 2])
    assert bisect(box, *commits, code=2)["tried"][0]["verdict"] == "noisy"
    box.declare("sh go", inputs=["go"], masks={"/**": {"rtol": 1e-3, "why": "sums"}})
    assert bisect(box, *commits, "--config", "ledgerd.toml")["commit"] == commits[1]
