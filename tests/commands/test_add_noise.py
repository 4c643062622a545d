"""What `add` and `check` mask by themselves, and what they never do."""

import re
import time

import pytest
from sources import add, change

from ledgerd.formats.sets import SET_3

NOISY = r"""
d=outputs/$(date +%Y-%m-%d/%H-%M-%S-%N); mkdir -p $d/.hydra build/CMakeFiles
echo 0.9 > $d/metrics; pwd > $d/.hydra/hydra.yaml; date +%N > build/CMakeFiles/x
date +%N > $d/events.out.tfevents.$(date +%s).host.$$.0; echo a > part-$$.txt
echo "$(date '+%F %T.%N') started in $PWD, pid $$" | tee $d/train.log
echo "W$(date '+%m%d %T.%6N') $$ run.py:8] careful"
echo "wrote $(mktemp) in 0.$(date +%N)s"; rm $TMPDIR/*
for n in $(seq $(($$ % 5 + 1))); do
    printf '\r %d%%|#  | %d/9 [00:01<00:02, 1.%dit/s]' $n $n $$ >&2
done
printf '\r100%%|###| 9/9 [00:0%d<00:00, 2.%dit/s, loss=%s]\n' $(($$ % 9)) $$ "$(cat loss)" >&2
"""


def test_noise_in_logs_and_names_is_masked_with_its_reason(empty):
    change(empty, {"b.sh": NOISY, "loss": "0.5"})
    done = add(empty, ["sh", "b.sh"])
    masks = done["procedure"]["masks"]
    assert masks["*/CMakeFiles/*:/"] == "cmake's scratch"
    assert masks["files:/"]["why"] == "a time and a process ID in file names"
    assert {"stdout:/*", "stderr:/*", "*.log:/*", "*/events.out.tfevents.*:/"} <= {*masks}
    assert (len(done["runs"]), "workdir" in done["procedure"]) == (2, False)
    again = empty.certify("p", "--again")
    assert (again["row"], again["warnings"][1:]) == (done["row"], [])
    empty.cli("policy", "set", "require=exact")
    empty.certify()
    empty.cli("status", "p")
    empty.cli("verify", "--deep")
    assert empty.json("check", "--gap=0", "--", "sh", "b.sh")["repeats"]
    change(empty, {"loss": "0.6"})
    assert empty.certify()["differs_from"]["outputs"] == ["stderr"]


@pytest.mark.parametrize(("number", "code"), [("$$", 0), ("$(($$ + 5000))", 1)])
def test_a_number_in_a_log_is_masked_only_if_it_is_a_process_of_the_run(empty, number, code):
    change(empty, {"in": "a\n"})
    add(empty, f"cp in out; echo cc ztest{number}.c > configure.log", code=code)


def test_noise_that_only_a_later_run_shows_is_masked_too(empty):
    change(empty, {"in": "a\n"})
    # Unless this host is slow, the own run and the first clean one agree.
    late = "[ -d .git ] || [ $(($(date +%s%N) / 100000000 - $(cat $STARTED))) -lt 25 ]"
    started = empty.write(empty.outside / "started", str(time.time_ns() // 10**8))
    script = f"cp in out; if {late}; then seq 3; else seq 3 -1 1; fi".replace(
        "$STARTED", str(started)
    )
    done = empty.json("add", "p", "--gap=3", "--", "sh", "-c", script)
    assert done["procedure"]["masks"]["stdout:/"]["unordered"]


def test_a_name_that_only_looks_like_a_time_is_compared(empty):
    change(empty, {"in": "a\n"})
    assert "masks" not in add(empty, "cp in data-2019-03-04.csv; cp in step-7.pt")["procedure"]


def test_a_folder_with_the_name_of_a_scratch_file_holds_products(empty):
    change(empty, {"in": "a\n"})
    add(empty, "mkdir conf.d; date +%N > conf.d/a; cp in a.d", code=1)


@pytest.mark.parametrize(("product", "code"), [("cp in out", 0), ("true", 1)])
def test_the_order_of_a_log_is_ignored_only_beside_products(empty, product, code):
    change(empty, {"in": "a\n"})
    add(empty, f"{product}; if [ -d .git ]; then seq 3; else seq 3 -1 1; fi", code=code)


def test_files_with_one_masked_name_are_compared_in_their_order(box):
    script = "for n in $WHIM; do echo $n > at-$(date +%s%N); done"
    masks = {"files:/": {"names": "{epoch}", "why": "the time"}}
    box.declare(script, outputs="all", masks=masks, pass_env=["WHIM"], not_secret=["WHIM"])
    first, same, other = (box.run(env={"WHIM": text}) for text in ("a b", "a b", "b a"))
    assert first["outcome"] == same["outcome"] != other["outcome"]
    groups = box.json("diff", first["id"], other["id"], code=1)["groups"]
    assert {tuple(one["example"]["values"]) for one in groups} == {("a", "b"), ("b", "a")}


def test_diff_pairs_files_whose_names_differ_in_a_time(empty):
    for side, when, loss in (("a", 1798884960, 1), ("b", 1798884999, 2)):
        empty.write(f"{side}/events.{when}.host", "same\n")
        empty.write(f"{side}/loss-{when}.txt", f"{loss}\n")
    groups = empty.json("diff", "a", "b", code=1)["groups"]
    assert sorted(one["cause"] for one in groups) == ["clock", "clock", "looks like real state"]


@pytest.mark.parametrize(
    ("name", "line", "left"),
    [
        ("elapsed", "Finished release in 1m 02s", "Finished release in "),
        ("elapsed", "== 5 passed in 61.20s (0:01:01) ==", " 5 passed in "),
        (
            "elapsed",
            "Total time:  01:02 min, height 5 m, 3 steps",
            "Total time:   min, height 5 m, 3 steps",
        ),
        ("elapsed", "Tests=5,  9 wallclock secs ( 0.94 usr  0.1 sys = 1.04 CPU)", "Tests=5,"),
        ("progress", "[ 45%] Building a.o", " Building a.o"),
        ("progress", "[3/20] Linking a", " Linking a"),
        ("progress", "\rold\r 50%|█▌ | 5/10 [00:01<00:01, 4.5it/s, loss=0.3]", " , loss=0.3]"),
        ("progress", "accuracy 95% on 5/10", "accuracy 95% on 5/10"),
        ("temporary", "{run-tmp}/cc1a2B.o and dist/.tmp-x_81kq2z/a", "{run-tmp}/ and dist/./a"),
        ("glog", "[rank0]:W0104 12:09:14.123000 4670 run.py:874] x", "[rank0]:W run.py:874] x"),
        ("stamp", "runs/Jan04_05-44-13_x", "runs/_x"),
        ("stamp", "outputs/2027-01-04/05-44-13/m-1.2.3", "outputs//m-1.2.3"),
    ],
)
def test_the_named_patterns_of_set_3(name, line, left):
    assert re.sub(SET_3.patterns[name], "", line) == left


@pytest.mark.parametrize(
    "script",
    [
        "echo same; od -An -N8 /dev/urandom >&2",
        "echo same; od -An -N8 /dev/urandom > ~/model",
        "c=~/.cache/x; mkdir -p ~/.cache; [ -f $c ] || od -An -N8 /dev/urandom > $c; cat $c",
        "date +%F > out",
    ],
)
def test_check_says_no_to_what_add_does(empty, script):
    empty.sh("sh", "-c", script)
    (empty.top / "home/model").unlink(missing_ok=True)
    assert empty.json("check", "--gap=0", "--", "sh", "-c", script, code=1)["repeats"] is False


def test_check_cannot_tell_if_a_product_lands_in_the_users_home(empty):
    (empty.top / "home/runs").mkdir()
    line = ["--", "sh", "-c", "echo same; date +%N > ~/runs/model"]
    empty.write("b.sh", line[-1])
    assert "--trust" in empty.cli("check", "--gap=0", "--", "sh", "b.sh", code=2).stdout


def test_check_gives_it_the_history_and_the_stores(empty):
    change(empty, {".gitignore": "node_modules\n"})
    empty.write("node_modules/a/x", "a\n"), empty.write("new", "b\n")
    empty.write(empty.top / "home/.toolrc", "c\n")
    script = "git rev-parse HEAD && cat node_modules/a/x new ~/.toolrc"
    assert empty.json("check", "--gap=0", "--", "sh", "-c", script)["repeats"]
