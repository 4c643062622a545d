"""What the commands that make runs do when this host's toolchain changes."""

import shutil

import pytest
from box import need
from sources import change

from ledgerd.host import stamps

RANDOM = "od -An -N8 -tx8 /dev/urandom"


def install(box, script):
    """Puts a build of the program `tool` on PATH."""
    box.write(box.top / "bin/tool", f"#!/bin/sh\n{script}\n", 0o755)


@pytest.fixture
def box(box):
    box.traces = True
    install(box, "echo one")
    box.declare("tool")
    return box


def kinds(said):
    return [reason["kind"] for reason in said["why_not"]]


def traced(said):
    return [bool(run["instrument"]) for run in said["runs"]]


def test_a_row_costs_a_traced_run_and_a_control(box):
    done = box.certify()
    assert (traced(done), done["processes"]) == ([True, False], 2)
    assert box.record(done["row"])["trace"] == done["runs"][0]["id"]
    assert box.certify()["runs"] == []
    assert traced(box.certify("p", "--again")) == [True, False]
    box.assert_sound()


def test_asking_again_of_what_does_not_repeat_costs_no_run(box):
    install(box, RANDOM)
    assert traced(box.certify(code=1)) == [True, False, False]
    assert box.certify(code=1)["runs"] == []


def test_a_yes_takes_three_lines(box):
    change(box, {})
    box.cli("certify", "p")
    assert len(box.cli("certify", "p").text.splitlines()) == 3


def test_a_quick_command_fills_the_gap_unless_a_number_is_given(box):
    done = box.json("certify", "p", "--gap", "8")
    first, *_, last = (box.record(run["id"]) for run in done["runs"])
    assert done["processes"] == len(done["runs"]) == 6
    assert stamps.seconds_between(first["ended"], last["at"]) >= 8
    box.declare("tool; true")
    assert box.json("certify", "p", "-n", "2")["processes"] == 2


def test_an_upgrade_that_changes_nothing_costs_one_traced_run(box):
    row = box.certify()["row"]
    install(box, "echo one # rebuilt")
    said = box.json("status", "p", code=1)
    assert (kinds(said), said["stale"][0]["name"]) == (["stale"], "program:tool")
    assert kinds(box.certify("p", "--no-run", code=1)) == ["stale"]
    done = box.certify()
    assert (done["row"], traced(done)) == (row, [True])
    assert done["unchanged_under"] == said["stale"]
    box.cli("status", "p")
    install(box, "echo one")
    box.cli("status", "p")


def test_an_upgrade_that_changes_the_result_gives_a_second_row(box):
    old = box.certify()["row"]
    install(box, "echo two")
    done = box.certify()
    assert (traced(done), done["differs_from"]["row"]) == ([True, False], old)
    assert box.standings() == ["certified"] * 2
    assert box.certify()["row"] == done["row"] != old
    install(box, "echo one")
    again = box.certify()
    assert (again["row"], again["runs"]) == (old, [])
    box.assert_sound()


@pytest.mark.parametrize("trace", [True, False])
def test_an_upgrade_under_which_it_does_not_repeat_contests_the_row(box, trace):
    box.declare(["tool"], trace=trace)
    box.certify()
    install(box, RANDOM)
    said = box.cli("certify", "p", "--gap", "0", code=1).stdout
    assert said.index("program:tool") < said.index("refused")
    assert box.standings() == ["contested"]


@pytest.mark.parametrize("masks", [{}, {"/**": {"rtol": 1e-3, "why": "sums"}}])
def test_a_harmless_upgrade_does_not_hold_up_the_next(box, masks):
    box.declare("tool", masks=masks)
    costs = []
    for script in ("echo 1.0", "echo 1.0 # rebuilt", "echo 2.0", "echo 2.0 # rebuilt"):
        install(box, script)
        costs.append(len(box.certify()["runs"]))
    assert costs == [2, 1, 3 if masks else 2, 1]
    assert box.standings() == ["certified"] * 2
    box.assert_sound()


def test_only_a_trace_shows_what_a_new_toolchain_reads(box):
    box.certify()
    install(box, box.steer("one\n"))
    box.run()
    assert kinds(box.json("status", "p", code=1)) == ["stale"]
    assert traced(box.certify()) == [True]
    box.steer("two\n")
    assert kinds(box.json("status", "p", code=1)) == ["stale"]


def test_with_the_trace_turned_off_an_upgrade_costs_one_control(box):
    row = box.certify()["row"]
    box.declare("tool", trace=False)
    install(box, "echo one # rebuilt")
    done = box.certify()
    assert (done["row"], traced(done)) == (row, [False])
    box.cli("status", "p")


def test_a_new_subjects_first_run_notes_the_procedures_toolchain(box):
    box.declare("cat a; tool", inputs=["a"])
    box.write("a", "1")
    box.certify()
    box.write("a", "2")
    box.run()
    box.certify()
    install(box, "echo two")
    box.certify()
    assert box.standings() == ["certified"] * 3


def test_dissent_from_a_run_that_came_before_any_trace_names_that_run(box):
    box.declare("true; tool")
    blind = box.run()["id"]
    box.certify()
    install(box, "echo two")
    steps = [
        said["why_not"][0]["next"]
        for said in (box.certify(code=1), box.json("status", "p", code=1))
    ]
    assert all(f"`ledgerd set-aside {blind[:12]}" in step for step in steps)
    box.sh("sh", "-c", steps[0].split("`")[1])
    box.certify()


def test_an_upgrade_that_is_not_fresh_leaves_the_old_row_standing(box):
    box.certify()
    install(box, f"echo two | tee {box.outside}/cache")
    assert kinds(box.certify(code=2)) == ["not-fresh"]
    assert box.standings() == ["certified"]


def test_an_upgrade_that_breaks_it_leaves_the_row_and_says_no(box):
    row = box.certify()["row"]
    install(box, "exit 3")
    done = box.certify(code=1)
    assert [run["end"] for run in done["runs"]] == ["failed"] * 2
    assert box.standings() == ["certified"]
    assert box.json("status", "p", code=1)["why_not"] == done["why_not"]
    assert (kinds(done), "exit 3" in done["why_not"][0]["message"]) == (["stale"], True)
    install(box, "echo one")
    assert box.certify()["row"] == row


def test_a_first_try_that_lacked_a_program_blocks_no_row(box):
    (box.top / "bin/tool").unlink()
    box.certify(code=1)
    install(box, "echo one")
    assert box.certify()["processes"] == 2


def test_under_a_portable_policy_another_result_is_dissent(box):
    box.cli("policy", "set", "require=portable")
    box.certify()
    install(box, "echo two")
    assert kinds(box.certify(code=1)) == ["dissent"]
    assert box.standings() == ["contested"]


@pytest.mark.parametrize("has_daemon", [False, True])
def test_a_run_that_differs_under_another_toolchain_is_seconded(box, has_daemon):
    row = box.certify()["row"]
    if has_daemon:
        box.daemon()
    install(box, "echo two")
    said = box.json("run", "p")
    assert (len(said["runs"]), said["contests"], said["elsewhere"]) == (2, [], [row])
    assert len(box.json("run", "p")["runs"]) == 1
    assert box.standings() == ["certified"]
    assert traced(box.certify()) == [True]
    assert box.standings() == ["certified"] * 2


def test_a_run_that_agrees_contests_if_others_there_did_not(box):
    box.declare("tool", pass_env=["ANSWER"])
    row = box.certify()["row"]
    install(box, "echo $ANSWER")
    box.run(env={"ANSWER": "two"})
    assert box.json("run", "p", env={"ANSWER": "one"}, code=1)["contests"] == [row]


def test_a_lone_run_leaves_the_row_open_until_its_advice_is_followed(box):
    box.certify()
    install(box, "echo two")
    box.cli("set-aside", box.run()["id"], "--why", "so that the other is alone")
    (reason,) = box.json("status", "p", code=1)["why_not"]
    assert (reason["kind"], box.standings()) == ("elsewhere", ["unresolved"])
    assert "`ledgerd run p`" in reason["next"]
    box.run()
    assert box.standings() == ["certified"]


def test_out_of_tolerance_elsewhere_gets_a_reference_of_its_own(box):
    box.declare("tool", masks={"/**": {"rtol": 1e-3, "why": "sums"}})
    install(box, "printf 'loss 1.%012d\\n' $$")
    old = box.certify()["row"]
    install(box, "printf 'loss 2.%012d\\n' $$")
    new = box.certify()["row"]
    assert (new != old, box.standings()) == (True, ["certified"] * 2)
    assert box.certify()["row"] == new
    install(box, "printf 'loss 1.%012d\\n' $$")
    assert box.certify()["row"] == old
    box.assert_sound()


def test_a_trace_that_differs_for_a_tracked_file_gives_no_row(box):
    box.declare("ls", inputs=["a"])
    change(box, {"a": "1", "b": "2"})
    assert kinds(box.certify(code=1)) == ["untraced"]
    assert "row" not in box.kinds()
    box.declare("ls", inputs=["a", "b"])
    box.certify()


def test_a_control_that_lacks_a_tracked_folder_is_told_which(box):
    box.declare("cp a docs/x && echo done", inputs=["a"])
    change(box, {"a": "1", "docs/b": "2"})
    (reason,) = box.certify(code=1)["why_not"]
    assert (reason["kind"], "docs" in reason["next"]) == ("untraced", True)


def test_an_old_row_does_not_answer_for_a_new_one_that_follows_the_clock(box):
    need("faketime")
    box.certify()
    install(box, "date +%Y")
    box.certify()
    box.cli("check", "p", "--factor", "clock", "--gap", "0", code=1)
    assert kinds(box.certify(code=1)) == kinds(box.json("status", "p", code=1)) == ["sensitive"]
    install(box, "echo one")
    box.cli("status", "p")


def test_a_row_says_why_it_has_no_trace(box):
    box.declare("tool", trace=False)
    assert box.record(box.certify()["row"])["untraced"] == "trace = false"


def test_the_daemon_makes_a_row_in_two_runs_and_a_second_after_an_upgrade(box):
    box.daemon()
    for number, script in enumerate(("echo one", "echo two"), 1):
        install(box, script)
        box.cli("submit", "p", "--certify", "--gap", "0")
        assert box.ended_jobs()[-1]["state"] == "done"
        assert box.kinds().count("run") == 2 * number
    assert box.standings() == ["certified"] * 2


def on_two_hosts(lab):
    alice, bob = lab.alice, lab.bob
    bob.env["PATH"] = f"{bob.top}/bin:{bob.env['PATH']}"
    install(alice, "echo one")
    install(bob, "echo two")
    alice.declare("tool", trace=True)
    shutil.copy(alice.path / "ledgerd.toml", bob.path)
    return alice, bob


def test_a_reproduction_under_another_toolchain_contests_nothing(lab):
    alice, bob = on_two_hosts(lab)
    row = alice.certify()["row"]
    alice.sync()
    bob.sync()
    assert kinds(bob.json("status", "p", code=1)) == ["stale"]
    said = bob.cli("reproduce", row, "--yes", code=1).stdout
    assert said.index("program:tool") < said.index("not reproduced")
    bob.sync()
    alice.sync()
    assert alice.kinds().count("run") == 4
    alice.cli("status", "p")


def test_a_host_that_lacks_a_file_of_no_package_says_no_and_runs_nothing(lab):
    alice, bob = lab.alice, lab.bob
    for host in (alice, bob):
        host.declare(alice.steer("one"), trace=True)
    alice.certify()
    alice.sync()
    bob.sync()
    bob.cli("status", "p")
    (alice.outside / "answer").unlink()
    assert kinds(bob.json("status", "p", code=1)) == ["stale"]
    assert bob.certify(code=1)["runs"] == []


def test_a_host_that_lacks_a_header_of_no_package_blocks_no_tag(lab):
    need("cc")
    alice, bob = lab.alice, lab.bob
    header = alice.write(alice.outside / "n.h", "#define N 1\n")
    for host in (alice, bob):
        host.write("m.c", "#include <n.h>\nint n = N;\n")
        host.declare(f"cc -I{alice.outside} -c m.c", inputs=["m.c"], outputs=["m.o"], trace=True)
    change(alice, {})
    alice.certify()
    alice.sync()
    bob.sync()
    header.unlink()
    assert [run["end"] for run in bob.certify(code=1)["runs"]] == ["failed"] * 2
    bob.sync()
    alice.cli("gate", "HEAD")


def test_a_cosigner_with_another_toolchain_starts_a_second_claim(lab):
    alice, bob = on_two_hosts(lab)
    alice.cli("policy", "set", "min_signers=2")
    alice.certify(code=1)
    alice.sync()
    bob.sync()
    said = bob.cli("cosign", "--yes", code=1)
    assert "program:tool" in said.text
    assert sorted(one["signers"] for one in bob.json("status")["waiting"]) == [["alice"], ["bob"]]
    install(bob, "echo one")
    assert bob.json("cosign", "--yes")["cosigned"][0]["result"] == "certified"


def test_bisect_holds_every_commit_to_todays_toolchain(box):
    box.declare("tool; cat value", inputs=["value"])
    for value in "aabb":
        change(box, {"value": value})
    box.certify("p", "--rev", "HEAD~3")
    install(box, "echo two")
    found = box.json("bisect", "p", "HEAD~3", "HEAD", "--gap", "0")
    assert found["commit"] == box.git("rev-parse", "HEAD~1", cwd=box.path)
    assert set(box.standings()) == {"certified"}
