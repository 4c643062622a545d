"""`conform --chain`: one long run is recorded, and some of its stretches are replayed."""

import shutil
import sys
from itertools import combinations

import pytest
from sources import add, change, commit

from ledgerd.queries.stretches import ruled_out

JOB = "mkdir out; for n in $(seq 0 {last}); do echo $((n * n)) > out/save-$n.txt; done"
STEP = "echo $(($(cat {save}) + 2 * {from} + 1)) > next.txt"
CHAIN = ["--chain", "out/save-*"]


def long_run(box, last=11, step=STEP, job=JOB, outputs=None, **keys):
    box.declare(job.format(last=last), "job", outputs=outputs or ["out"])
    keys = {"inputs": ["{save}"], "outputs": ["next.txt"], **keys}
    box.declare(step, "step", **keys)
    return box.run("job")["id"]


def verdicts(done):
    return [case["matches"] for case in done["cases"]]


def test_a_sample_is_replayed_recorded_and_never_called_certified(box):
    run = long_run(box)
    done = box.json("conform", run, "step", *CHAIN, "--sample", "3")
    assert (verdicts(done), box.kinds()) == ([True] * 3, ["run"] * 4)
    assert "3 of 11 stretches replayed" in box.cli("show", run).stdout
    table = box.json("table")
    (entry,) = table["not_certified"]
    assert (table["rows"], entry["standing"]) == ([], "not-repeated")
    assert "3 of 11 stretches replayed" in entry["cause"]
    assert "3 of 11 stretches replayed" in box.cli("table", "--columns").stdout
    assert "stretch" in box.cli("show", done["runs"][0]["id"]).stdout
    box.cli("status", "job", code=1)
    box.assert_sound()


def test_samples_are_drawn_anew_and_add_up(box):
    long_run(box, last=40)
    drawn = [box.json("conform", "job", "step", *CHAIN, "--sample", "4") for _ in range(3)]
    names = {case["name"] for done in drawn for case in done["cases"]}
    assert 4 < len(names) == len(drawn[-1]["chains"][0]["replayed"])


def test_the_first_stretch_that_parts_is_named_and_no_later_sample_hides_it(box):
    run = long_run(box, step=f"[ {{from}} = 9 -o {{from}} = 10 ] && echo 0 > next.txt || {STEP}")
    said = box.cli("conform", run, "step", *CHAIN, code=1).stdout
    assert "first parts" in said.splitlines()[0]
    assert "at stretch 10; 9 of 11" in said.splitlines()[0]
    box.declare(STEP, "step", inputs=["{save}"], outputs=["next.txt"])
    for glob in ("out/save-*", "out/save-[12].txt"):
        done = box.json("conform", run, "step", "--chain", glob, code=1)
        assert (all(verdicts(done)), done["matches"]) == (True, False)
    assert "2 differed: 10 " in box.cli("table").stdout
    (differing,) = (one["differing"] for one in done["chains"] if one["differing"])
    box.cli("set-aside", *differing.values(), "--why", "the step had a bug")
    box.cli("conform", run, "step", *CHAIN, "--sample", "1")
    assert "set aside at 10, 11" in box.cli("show", run).stdout


def test_the_step_may_come_from_another_commit(box):
    run = long_run(box, last=2)
    commit(box)
    box.declare("echo 7 > next.txt", "step", inputs=["{save}"], outputs=["next.txt"])
    assert verdicts(box.json("conform", run, "step", *CHAIN, "--rev", "HEAD")) == [True, True]


def test_the_api_makes_spot_checks(box):
    long_run(box, last=2)
    call = "ledgerd.Ledger().conform('job', 'step', chain='out/*', sample=1)"
    said = box.sh(sys.executable, "-c", f"import ledgerd; print({call}.cases[0].matches)")
    assert said.stdout == "True\n"


def test_a_replay_that_fails_differs_and_one_that_is_void_does_not(box):
    run = long_run(box, last=1, step=["no-such-program", "{save}"])
    assert box.json("conform", run, "step", *CHAIN, code=2)["chains"] == []
    box.declare("exit 3", "step", inputs=["{save}"], outputs=["next.txt"])
    assert box.json("conform", run, "step", *CHAIN, code=1)["chains"][0]["differing"]


@pytest.mark.parametrize(
    ("mask", "value", "code"),
    [
        ({"/x": {"rtol": 1e-6, "why": "sums"}}, "{to}.0000000001", 0),
        ({"/x": {"rtol": 1e-6, "why": "sums"}}, "{to}.01", 1),
        ({}, "{to}.0000000001", 1),
        ({}, "{to}.0", 0),
    ],
)
def test_it_is_judged_under_the_steps_masks_and_tolerance(box, mask, value, code):
    job = """mkdir out; for n in 1 2 {last}; do
        echo '{{"x": '$n.0', "pid": '$$'}}' > out/save-$n.json; done"""
    step = f"""echo '{{"x": '{value}', "pid": '$$'}}' > next.json"""
    masks = mask | {"/pid": "a process ID"}
    box.declare(job.format(last=3), "job", outputs=["out"])
    box.declare(step, "step", inputs=["{save}"], outputs=["next.json"], masks=masks)
    done = box.json("conform", box.run("job")["id"], "step", *CHAIN, code=code)
    assert verdicts(done) == [not code] * 2
    if not code:
        assert ("within tolerance" if mask else "under masks") in box.cli("table").stdout
    assert [case["first"]["path"] for case in done["cases"] if code] == ["/x"] * 2 * code
    box.assert_sound()


def test_files_that_were_not_kept_are_found_by_their_hashes(box):
    run = long_run(box, last=2, outputs={"out": {"path": "out", "keep": False}})
    box.declare(STEP, "step", inputs=["{save}"], outputs={"n": {"path": "next.txt", "keep": False}})
    assert "--search" in box.cli("conform", run, "step", *CHAIN, code=2).stdout
    box.write("out/save-0.txt", "0\n"), box.write("out/save-1.txt", "9\n")
    box.write(box.outside / "renamed.txt", "1\n")
    assert verdicts(box.json("conform", run, "step", *CHAIN, code=2)) == [True, None]
    assert all(verdicts(box.json("conform", run, "step", *CHAIN, "--search", box.outside)))
    shutil.rmtree(box.ledger / "kept")
    box.write("out/save-1.txt", "1\n")
    assert all(verdicts(box.json("conform", run, "step", *CHAIN)))


@pytest.mark.parametrize(("second", "code"), [("{to}", 0), ("x", 1)])
def test_a_checkpoint_may_be_a_folder_of_an_own_run(empty, second, code):
    job = "for n in 5 10 15; do mkdir -p c-$n/sub; echo $n | tee c-$n/a > c-$n/sub/b; done"
    change(empty, {"job.sh": job})
    add(empty, ["sh", "job.sh"], "--once", name="job", code=2)
    step = f"mkdir -p n/sub; echo $(($(cat {{c}}/sub/b) + 5)) > n/a; echo {second} > n/sub/b"
    empty.declare(step, "step", inputs=["{c}"], outputs={"next": "n", "other": "n/a"})
    done = empty.json("conform", "job", "step", "--chain", "c-*", code=code)
    assert [case["name"] for case in done["cases"]] == ["c-5 → c-10", "c-10 → c-15"]


def test_the_step_gets_the_runs_own_parameters_and_the_stretchs_number(box):
    box.declare(
        "for n in 1 2 3; do cat {data} > s$n; echo {rate} $n >> s$n; done",
        "job",
        inputs=["{data}"],
        outputs={"all": ["s*"]},
    )
    step = "cat {data} > next; echo {rate} $(({stretch} + 1)) >> next"
    box.declare(step, "step", inputs=["{data}", "{save}"], outputs=["next"], params={"rate": 9})
    box.write("d.txt", "data\n")
    run = box.run("job", "data=d.txt", "rate=0.1")["id"]
    assert verdicts(box.json("conform", run, "step", "--chain", "s*")) == [True, True]


def test_a_step_that_can_see_the_answer_gives_no_yes(box):
    box.traces = True
    run = long_run(box, last=1, step="cp out/save-{to}.txt next.txt", inputs=["{save}", "out"])
    box.write("out/save-1.txt", "1\n")
    assert "meant to make" in box.cli("conform", run, "step", *CHAIN, code=2).stderr
    box.declare(
        "cp {root}/out/save-{to}.txt next.txt", "step", inputs=["{save}"], outputs=["next.txt"]
    )
    done = box.json("conform", run, "step", *CHAIN, code=2)
    assert ("should have made" in done["cases"][0]["cause"], done["chains"]) == (True, [])


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_step_that_copies_a_part_of_a_folder_from_anywhere_gives_no_yes(box, is_declared):
    box.traces, copy = True, box.outside / "weights"
    job = "for n in 0 1; do mkdir -p out/$n; seq $n 99 > out/$n/weights; echo $n > out/$n/at; done"
    step = f"mkdir next; cp {copy} next; echo 1 > next/at"
    keys = {"reads": [str(box.outside)]} if is_declared else {}
    run = long_run(box, step=step, job=job, **keys)
    box.declare(step, "step", inputs=["{save}"], outputs=["next"], **keys)
    copy.write_text("".join(f"{n}\n" for n in range(1, 100)))
    done = box.json("conform", run, "step", "--chain", "out/*", code=2)
    assert ("should have made" in done["cases"][0]["cause"], done["chains"]) == (True, [])


def test_a_replay_with_no_trace_says_so(box):
    said = box.cli("conform", long_run(box, last=1, trace=False), "step", *CHAIN).stdout
    assert "and agree without a complete trace" in said


@pytest.mark.parametrize(
    ("words", "keys", "said"),
    [
        (["--chain", "nothing-*"], {}, "matches 0"),
        (["--chain", "out/*"], {}, "out/last"),
        (["--sample", "2"], {}, "go with --chain"),
        (CHAIN, {"inputs": []}, "one file parameter"),
        (CHAIN, {"outputs": "all"}, "outputs.next"),
        (CHAIN, {"workdir": "in-place"}, "write over"),
        (CHAIN, {"masks": {"/**": "all of it"}}, "would show nothing"),
    ],
)
def test_bad_input_runs_nothing(box, words, keys, said):
    box.declare(f"{JOB.format(last=2)}; echo > out/last", "job", outputs=["out"])
    box.declare(STEP, "step", **{"inputs": ["{save}"], "outputs": ["next.txt"], **keys})
    run = box.run("job")["id"]
    assert said in box.cli("conform", run, "step", *words, code=2).stderr
    assert box.kinds() == ["run"]


@pytest.mark.parametrize(("sample", "total"), [(1, 2), (2, 5), (3, 12), (6, 12), (4, 4)])
def test_what_a_sample_rules_out_is_so_by_counting(sample, total):
    samples = list(combinations(range(total), sample))

    def missed(bad):
        return sum(min(one) >= bad for one in samples) / len(samples)

    fewest = ruled_out(sample, total)
    assert missed(fewest) <= 0.05 < missed(fewest - 1)
