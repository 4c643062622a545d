import re
import shlex
import shutil
import signal
import time
from datetime import datetime

import pytest
from box import wait_for

RANDOM = "$(od -An -N8 -tx8 /dev/urandom | tr -d ' ')"


def next_commands(refusal):
    return [shlex.split(text)[1:] for text in re.findall("`(ledgerd .*?)`", refusal["next"])]


def paste_masks(box, name):
    text = box.cli("certify", name, "--gap", "0", "-n", "3", code=1).stdout
    block = text[text.index("[procedures.") : text.index("\nnext:")]
    with (box.path / "ledgerd.toml").open("a") as file:
        file.write(block)
    return block


def test_it_makes_only_the_missing_runs(box):
    box.declare("echo hello")
    box.run()
    first = box.certify()
    assert (len(first["runs"]), first["processes"], first["refusal"]) == (1, 2, None)
    again = box.certify()
    assert (again["row"], len(again["runs"]), again["new_row"]) == (first["row"], 0, False)
    assert len(box.certify("p", "-n", "3")["runs"]) == 1
    assert box.certify("p", "--again")["later_processes"] == 3
    assert "2 + 3" in box.cli("status").stdout
    assert box.kinds() == ["run", "run", "row", "run", "run", "run"]
    assert not any(box.scratch.iterdir())
    box.assert_sound()


@pytest.mark.parametrize("words", [["--no-run"], ["-n", "1"]])
def test_too_few_runs_are_refused_with_a_command_that_works(box, words):
    box.declare("echo {word}")
    refusal = box.certify("p", "word=two words", *words, code=1)["refusal"]
    assert refusal["rule"] == "processes"
    (command,) = next_commands(refusal)
    assert box.json(*command, "--gap", "0")["row"]


def test_no_run_does_not_settle_for_fewer_than_were_asked_for(box):
    box.declare("echo hello")
    box.run("p", "-n", "2")
    assert box.certify("p", "--no-run", "-n", "3", code=1)["refusal"]["rule"] == "processes"
    assert "row" not in box.kinds()
    assert box.certify("p", "--no-run")["row"]


@pytest.mark.parametrize("earlier", [0, 1])
def test_the_gap_exposes_a_clock_in_the_output(box, earlier):
    box.declare("date +%s")
    made = [box.run() for _ in range(earlier)]
    answer = box.json("certify", "p", code=1)
    first, *between, last = (box.record(run["id"]) for run in made + answer["runs"])
    assert len(between) <= 4
    gap = datetime.fromisoformat(last["at"]) - datetime.fromisoformat(first["ended"])
    assert gap.total_seconds() > 2
    assert answer["refusal"]["rule"] == "dissent"


@pytest.mark.parametrize(
    ("run", "keys", "cause"),
    [
        ("echo same; sleep 600", {"timeout": 0.2}, "timed out"),
        ("echo same; sleep 600", {"timeout": 0.2, "exit": "any"}, "timed out"),
        ("echo same; exit 3", {}, "exit 3"),
        ("echo same", {"exit": 3}, "exit 0, expected 3"),
        ("echo same; kill -SEGV $$", {}, "killed by SIGSEGV"),
        ("echo same; echo Could not load >&2", {"fail_on": "^Could not"}, "line 1 of stderr"),
        ("echo same", {"outputs": ["out"]}, "was not written"),
        ("true", {"outputs": ["old"], "inputs": ["old"]}, "stale"),
        ("chmod +x old", {"outputs": ["old"], "workdir": "in-place"}, "stale"),
        ("true", {"outputs": ["o*"], "workdir": "in-place"}, "stale"),
        ("echo x > other", {"outputs": ["o*"], "workdir": "in-place"}, "'old' is stale"),
        ("echo x > dir/new", {"outputs": ["dir"], "workdir": "in-place"}, "'dir/old' is stale"),
        ("true", {"outputs": ["dir"], "inputs": ["dir"]}, "stale"),
        ("ln -s {root}/old out", {"outputs": ["out"]}, "leaves the run's folder"),
        ("echo x > a; mkdir out; ln -s ../a out/a", {"outputs": ["out"]}, "not among the outputs"),
        ("touch dir/new", {"outputs": ["dir"], "inputs": ["dir"]}, "stale"),
        ("test -e dir/old || echo x > dir/new", {"outputs": ["dir"], "inputs": ["."]}, "exit 2"),
        ("no-such-program", {"exit": "any"}, "could not be run"),
        ("mkdir -p out/$(printf 'd/%.0s' $(seq 1100))", {"outputs": ["out"]}, "nested"),
        (
            "echo new >> old",
            {"workdir": "in-place", "outputs": {"s": {"path": "old", "pattern": "left"}}},
            "nothing that the run wrote",
        ),
        ("mkfifo out", {"outputs": ["out"]}, "FIFO"),
        ("ln -s out out", {"outputs": ["out"]}, "link loop"),
        ("touch a1 a2", {"outputs": {"one": "a*"}}, "matches 'a1', 'a2'"),
        ("echo x", {"outputs": {"n": {"from": "stdout", "pattern": r"\d"}}}, "matches nothing"),
    ],
)
def test_identical_failures_never_certify(box, run, keys, cause):
    box.write("old", "left over\n")
    box.write("dir/old", "left over\n")
    box.declare(run, **keys)
    first = box.run("p", "-n", "5", code=1)
    answer = box.certify(code=1)
    assert (first["end"], answer["row"]) == ("failed", None)
    assert cause in first["cause"]
    assert answer["refusal"]["runs"] == [first["id"], answer["runs"][0]["id"]]
    assert box.kinds() == ["run", "run"]
    assert not any(box.scratch.iterdir())


@pytest.mark.parametrize(
    ("run", "keys"),
    [
        ("true", {}),
        ("true", {"masks": {"/x": "noise"}}),
        ("touch a b", {"outputs": ["a", "b"]}),
        ("mkdir -p out/sub; touch out/a", {"outputs": ["out"]}),
        ("gzip -n < /dev/null", {}),
        ("echo", {}),
        ("mkdir out; ln -s /etc/passwd out/a", {"outputs": ["out"]}),
        ("true", {"outputs": {"a": {"path": "a", "optional": True}}}),
        (f"echo {RANDOM}", {"masks": {"/**": "noise"}}),
        (f"echo {RANDOM}; echo; echo", {"masks": {"/*": {"pattern": r"\S+", "why": "noise"}}}),
        ("head -c 99 /dev/urandom; printf '\\0'", {"masks": {"/**": "noise"}}),
        (
            f"echo ok; echo {RANDOM} > a",
            {"outputs": {"a": "a", "b": {"from": "stdout"}}, "masks": {"a:/*": "x"}},
        ),
    ],
)
def test_agreement_about_nothing_never_certifies(box, run, keys):
    box.declare(run, **keys)
    answer = box.certify(code=1)
    assert (answer["row"], answer["refusal"]["rule"]) == (None, "masks")


def test_a_lucky_pair_cannot_escape_the_run_that_differs(box):
    box.declare(box.steer("rare\n"))
    rare = box.run()["id"]
    command = box.steer("usual\n")
    box.run("p", "-n", "2")
    for keys in ({}, {"route": "other"}, {"name": "q"}, {"timeout": 9}, {"masks": {"/9": "x"}}):
        box.declare(command, **keys)
        refusal = box.certify(keys.get("name", "p"), code=1)["refusal"]
        assert (refusal["rule"], refusal["runs"]) == ("dissent", [rare])
    assert box.json("check", "p", "--gap", "0", code=1)["refusal"]["runs"] == [rare]


def test_the_refusals_own_commands_clear_a_failed_run(box):
    box.declare(box.steer("fine\n"))
    (box.outside / "answer").unlink()
    failed = box.run(code=1)["id"]
    box.steer("fine\n")
    set_aside, certify = next_commands(box.certify(code=1)["refusal"])
    (aside,) = box.json(*set_aside)["ids"]
    assert box.json(*set_aside)["ids"] == [aside]
    row = box.json(*certify)["row"]
    assert box.record(row)["set_aside"] == [failed]
    assert "the cause" in box.cli("show", row).stdout

    box.cli("withdraw", aside, "--why", "it may have been the program")
    assert box.standings() == ["contested"]
    box.assert_sound()


def test_the_life_of_a_row(box):
    box.declare(box.steer("one\n"))
    made = box.certify()
    box.steer("two\n")
    contest = box.json("run", "p", code=1)
    assert contest["contests"] == [made["row"]]
    assert f"Contests: {made['row']}" in box.git("log", "-1")
    assert box.json("status", made["row"][:6], code=1)["rows"][0]["standing"] == "contested"
    assert box.certify(code=1)["row"] is None
    assert "one against two" in box.cli("show", made["row"], code=1).stdout

    box.cli("set-aside", contest["runs"][0]["id"], "--why", "bad RAM")
    assert box.standings() == ["certified"]
    box.cli("set-aside", made["runs"][0]["id"], "--why", "bad RAM too")
    assert box.standings() == ["unsupported"]
    box.cli("withdraw", made["row"], "--why", "start again")
    assert box.json("status")["rows"][0]["standing"] == "withdrawn"
    box.cli("status", "p", code=1)
    box.assert_sound()


def test_set_aside_takes_all_of_its_runs_or_none(box):
    box.declare("echo hello")
    made, tip = box.certify(), box.tip()
    run = made["runs"][0]["id"]
    assert "takes a run" in box.cli("set-aside", run, made["row"], "--why", "x", code=2).stderr
    box.cli("set-aside", run, "--why", " ", code=2)
    box.cli("withdraw", run, "--why", "x", code=2)
    assert box.tip() == tip


def test_new_masks_rejudge_old_runs_which_count_beside_one_new_run(box):
    command = f"echo fixed; echo {RANDOM}"
    box.declare(command)
    box.certify(code=1)
    box.declare(command, masks={"/1": "noise"})
    assert len(box.json("rejudge", "p")["ids"]) == 2
    assert box.json("rejudge", "p")["ids"] == []
    assert box.certify("p", "--no-run", code=1)["refusal"]["rule"] == "processes"
    made = box.certify()
    assert (len(made["runs"]), made["processes"]) == (1, 3)
    box.declare(command, masks={"/1": "a better reason"})
    assert box.certify()["row"] == made["row"]
    box.assert_sound()


def test_a_run_whose_bytes_are_gone_blocks_a_new_row_and_unsettles_an_old_one(box):
    command, outputs = f"echo fixed; echo {RANDOM}", {"o": {"from": "stdout", "keep": False}}
    box.declare(command, outputs=outputs, masks={"/1": "noise"})
    box.certify()
    box.declare(command, outputs=outputs, masks={"/1": "noise", "/2": "more"})
    answer = box.certify(code=1)
    assert "not judged" in answer["refusal"]["message"]
    assert (answer["refusal"]["rule"], answer["why_not"][0]["kind"]) == ("dissent", "unjudged")
    assert box.standings() == ["unresolved"]
    assert len(box.json("rejudge", "p", code=1)["unjudged"]) == 4


def test_a_run_under_looser_masks_still_contests_a_stricter_row(box):
    box.declare(box.steer("a\nb\n"))
    row = box.certify()["row"]
    box.declare(box.steer("a\nc\n"), masks={"/1": "noise"})
    assert box.json("run", "p", code=1)["contests"] == [row]
    assert f"Contests: {row}" in box.git("log", "-1")


def test_a_new_fail_on_convicts_an_old_run(box):
    command = f"echo same; {box.steer('Failed saving')} >&2"
    box.declare(command)
    old = box.run()["id"]
    box.steer("")
    box.declare(command, fail_on="Failed")
    refusal = box.certify(code=1)["refusal"]
    assert (refusal["rule"], refusal["runs"]) == ("dissent", [old])
    assert "failed (fail_on matched line 1 of stderr)" in refusal["message"]
    box.assert_sound()


@pytest.mark.parametrize(("said", "code"), [("Failed saving", 1), ("", 0)])
def test_equal_outputs_excuse_a_run_from_a_new_fail_on_only_with_equal_logs(box, said, code):
    command = f"echo same; {box.steer(said)} >&2"
    box.declare(command)
    box.run()
    shutil.rmtree(box.ledger / "kept")
    box.steer("")
    box.declare(command, fail_on="Failed")
    assert bool(box.certify(code=code)["row"]) == (code == 0)


def test_a_leftover_output_does_not_start_a_new_subject(box):
    box.declare(f"echo {RANDOM} > out", inputs=["."], outputs=["out"])
    refused = box.certify(code=1)
    box.write("out", "made by hand")
    box.write("__pycache__/x.pyc", "made by Python")
    assert box.certify(code=1)["subject"] == refused["subject"]


def test_a_crash_that_leaves_a_file_in_the_project_still_dissents(box):
    box.declare(f"echo hello; . {box.outside}/answer", inputs=["."], workdir="in-place")
    box.steer("")
    box.certify()
    box.steer("touch crash.log; exit 1")
    assert box.run(code=1)["end"] == "failed"
    (box.path / "crash.log").unlink()
    (reason,) = box.json("status", "p", code=1)["why_not"]
    assert reason["kind"] == "dissent" and "ledgerd show" in reason["next"]


@pytest.mark.parametrize(
    ("keys", "one", "two"),
    [
        ({"inputs": ["d"], "outputs": ["d"]}, "rm d/a; echo x > d/c", "rm d/b; echo x > d/c"),
        ({"inputs": ["d/*"], "outputs": ["d/*"]}, "rm d/a; echo x > d/c", "rm d/b; echo x > d/c"),
        (
            {"outputs": ["r"]},
            "mkdir -p r/.git; echo 1 > r/.git/a",
            "mkdir -p r/.git; echo 2 > r/.git/a",
        ),
        ({"outputs": ["*"]}, "echo x > a; echo 1 > .b", "echo x > a; echo 2 > .b"),
        (
            {"outputs": {"n": {"from": "stdout", "pattern": r"(\d) ok|(\d) bad"}}},
            "echo 5 ok",
            "echo 5 bad",
        ),
        (
            {"outputs": ["o"]},
            "echo x > o",
            "echo x > o; (sleep 0.1; echo y >> o) > /dev/null 2>&1 &",
        ),
    ],
)
def test_a_difference_that_is_easy_to_overlook_dissents(box, keys, one, two):
    box.write("d/a", "x")
    box.write("d/b", "x")
    box.declare(f". {box.outside}/answer", **keys)
    box.steer(one)
    box.run()
    box.steer(two)
    answer = box.certify(code=1)
    assert (answer["runs"][0]["end"], answer["refusal"]["rule"]) == ("complete", "dissent")


def test_pasted_masks_keep_those_that_a_procedure_extends(box):
    command = """echo '{"ok": 1, "a": '$$', "b": '$$'}'"""
    box.declare(command, name="base", masks={"/a": "a process ID"})
    box.declare(command, extends="base")
    paste_masks(box, "p")
    assert box.record(box.certify()["row"])["reasons"]["/a"] == "a process ID"


def test_a_crash_can_be_the_measurement(box):
    box.declare(f"kill -$({box.steer('SEGV')}) $$", exit="any")
    assert box.certify()["runs"][0]["outputs"]["exit"]["value"] == "SIGSEGV"
    box.steer("ABRT")
    assert "SIGSEGV against SIGABRT" in box.cli("certify", "p", "--again", "-n1", code=1).stdout


def test_status_of_a_procedure_follows_todays_inputs(box):
    box.write("in", "one")
    box.declare("cat in", inputs=["in"])
    assert "next: `ledgerd certify p`" in box.cli("status", "p", code=1).stdout
    assert box.json("status", "p", code=1)["why_not"][0]["kind"] == "no-row"
    box.certify()
    assert box.json("status", "p")["certified"]
    box.write("in", "two")
    assert box.json("status", "p", code=1)["rows"] == []
    box.write("in", "one")
    box.declare("cat in", inputs=["in"], route="other")
    assert len(box.json("status", "p", code=1)["other_rows"]) == 1


def test_show_keeps_an_earlier_subject_that_did_not_repeat_in_sight(box):
    box.declare(f"echo {RANDOM}")
    earlier = box.certify(code=1)["subject"]
    box.declare("echo hello")
    made = box.certify()
    assert box.json("show", made["row"])["unrepeated_subjects"] == [earlier]
    assert len(box.json("show", earlier[:12])["runs"]) == 2
    assert box.json("show", box.tip()[:7])["id"] == made["row"]


def test_show_reads_every_kind_of_record(box):
    box.declare("echo a; echo b", note_env=["LANG"], tools=["sh"])
    box.run()
    box.declare("echo a; echo b", masks={"/0": {"pattern": "z", "why": "noise"}})
    made = box.certify()
    assert made["warnings"][0] == (
        "mask /0 matched nothing (read stdout as text); "
        "its path is there, and its pattern does not match"
    )
    (aside,) = box.json("set-aside", made["runs"][0]["id"], "--why", "x")["ids"]
    box.cli("withdraw", aside, "--why", "y")
    records = box.git("log", "--reverse", "--format=%(trailers:key=Record,valueonly)").split()[1:]
    for record, kind in zip(records, box.kinds(), strict=True):
        assert box.cli("show", record[:8]).stdout.startswith(f"{kind} {record}")
        assert box.json("show", record)["record"] == box.record(record)


def test_a_row_says_when_its_evidence_spans_executables(box):
    box.declare(["tool"])
    for build in ("one", "two"):
        box.write("../bin/tool", f"#!/bin/sh\necho hello # {build}\n", 0o755)
        box.run()
    assert "unchanged across toolchains: program:tool" in box.cli("certify", "p").stdout
    assert box.json("status")["rows"][0]["executables"] == 2


def test_facts_are_read_from_inputs_or_stated(box):
    box.write("game.ini", '[player0]\ngoal="Iron"\n[player1]\ngoal="Map"\n[game]\nturn=3\n')
    facts = {"goal": "save:/player*/goal", "turn": "save:/game/turn"}
    box.declare("cat {save}", inputs=["{save}"], facts=facts, require_facts=["lane"])
    assert "--fact lane=" in box.cli("certify", "p", "save=game.ini", code=2).stderr
    assert box.kinds() == []
    row = box.certify("p", "save=game.ini", "--fact", "lane=a=b")["row"]
    goals = {"/player0/goal": "Iron", "/player1/goal": "Map"}
    assert box.record(row)["facts"] == {"goal": goals, "turn": "3", "lane": "a=b"}


@pytest.mark.parametrize(
    "command",
    [
        f'echo start; echo "job {RANDOM} took $$ ms, failures=0"',
        f"""printf '{{"ok": true, "a/b*\\\\"é": [{{"t": "%s", "v": 1}}]}}' {RANDOM} | xz""",
        "printf '[a]\\nok=1\\n; made by %s\\n[p1]\\nt=%s\\n[p2]\\nt=%s\\n' $$ $$ $$ | bzip2",
        "echo start; echo end; echo x >> {root}/tally; seq -s' ' $(wc -l < {root}/tally)",
    ],
)
@pytest.mark.parametrize("output", ["out/file", "out", "out/*"])
def test_the_printed_masks_can_be_pasted(box, command, output):
    box.declare(f"mkdir out; ({command}) > out/file", name="my build", outputs=[output])
    block = paste_masks(box, "my build")
    assert "failures" not in block
    box.cli("rejudge", "my build")
    outcomes = box.git("log", "-3", "--grep=^Kind: rejudge", "--format=%(trailers:key=Outcome)")
    assert len(set(outcomes.split("\n")) - {""}) == 1


def test_time_spent_suspended_is_not_the_commands(box):
    started, go = box.outside / "started", box.outside / "go"
    box.declare(
        f"touch {started}; until [ -e {go} ]; do sleep 0.02; done; sleep 0.2; echo hi", timeout=3
    )
    running = box.start("run", "p")
    wait_for(started.exists, "the run to start")
    running.send_signal(signal.SIGSTOP)
    time.sleep(3.1)
    go.touch()
    running.send_signal(signal.SIGCONT)
    assert (running.communicate()[1], running.returncode) == ("", 0)


def test_status_blames_the_odd_run_and_leads_on_to_certify(box):
    box.declare(box.steer("x\ny\nodd\n"))
    odd = box.run()["id"]
    box.steer("x\ny\nusual\n")
    box.run("p", "-n2")
    (reason,) = box.json("status", "p", code=1)["why_not"]
    assert reason["kind"] == "dissent" and f"set-aside {odd[:12]} --why" in reason["next"]
    box.declare(box.steer("x\ny\nusual\n"), masks={"/2": "noise"})
    assert "`ledgerd certify p`" in box.json("status", "p", code=1)["why_not"][0]["next"]
    box.certify()


def test_a_changed_output_is_not_shown_as_the_same_on_both_sides(box):
    box.declare("echo a > x; echo a > y", outputs={"out": "x"})
    box.certify()
    box.declare("echo a > x; echo a > y", outputs={"out": "y"})
    assert box.json("status", "p", code=1)["changed"] == ["outputs"]
    assert "out \u2192 out" not in box.cli("status", "p", code=1).text
