"""`compare`, `outcomes`, instruments, pins and lineage, through the command."""

import pytest
from freeze import thaw


def in_turn(box, *answers):
    """A command that prints each of these in turn, round and round."""
    count = box.outside / "count"
    cases = "".join(f"{n}) echo {answer};; " for n, answer in enumerate(answers))
    return f"echo >> {count}; case $((($(wc -l < {count}) - 1) % {len(answers)})) in {cases}esac"


def compare(box, *words, **options):
    return box.json("compare", "--gap", "0", *words, **options)


def outcomes(box, *words, **options):
    return box.json("outcomes", "p", "--gap", "0", *words, **options)


SIGNAL = {"reach": {"from": "stdout", "pattern": r"(\d+) imports", "optional": True}}


def test_a_baseline_that_disagrees_is_said_first_and_nothing_else_runs(box):
    command = in_turn(box, "193 imports", "192 imports") + f"; touch {box.outside}/{{x}}"
    box.declare(command, outputs=SIGNAL, params={"x": "base"})
    said = box.cli("compare", "p", "--set", "x=changed", "--expect", "effect", "--gap", "0", code=2)
    first = said.stdout.splitlines()[0]
    assert "192 against 193" in first
    assert "every comparison against this baseline measures that noise as well as its own" in first
    assert (box.kinds(), (box.outside / "changed").exists()) == (["run", "run"], False)
    again = compare(box, "p", "--set", "x=changed", "--reuse", code=2)
    assert (again["verdict"], again["finding"], again["other"]) == ("unreadable", None, None)
    assert again["refusal"]["rule"] == "dissent"


def test_the_changed_side_must_repeat_too(box):
    box.declare("echo 1")
    box.declare(in_turn(box, "2", "3"), "q")
    said = compare(box, "p", "q", code=2)
    assert (said["verdict"], "changed side" in said["message"]) == ("unreadable", True)
    assert (said["refusal"]["rule"], said["other"]["row"]) == ("dissent", None)
    assert "finding" not in box.kinds()


def test_a_finding_cites_both_rows_and_falls_when_one_is_contested(box):
    box.declare(box.steer("one") + "; echo {x}", params={"x": "0"})
    said = compare(box, "p", "--set", "x=1", "--expect", "no-effect", code=1)
    record = box.record(said["finding"])
    assert (said["verdict"], said["changed"]) == ("effect", ["x: 0 → 1"])
    assert (record["base"], record["other"]["row"]) == (said["base"]["row"], said["other"]["row"])
    assert [(one["before"], one["after"]) for one in record["leaves"]] == [("one0", "one1")]
    assert f"Compared: {said['other']['subject']}" in box.git("log", "-1")
    again = compare(box, "p", "--set", "x=1", "--expect", "effect")
    assert (again["finding"], len(again["base"]["runs"])) == (said["finding"], 2)
    box.steer("two")
    box.run("p", "x=1")
    assert box.json("show", said["finding"], code=1)["findings"][0]["standing"] == "unsupported"
    assert "is contested" in box.cli("status", said["finding"], code=1).stdout
    box.cli("withdraw", said["finding"], "--why", "noise")
    box.assert_sound()


@pytest.mark.parametrize("name", ["command", "exit", "workdir"])
def test_a_parameter_with_the_name_of_a_key_is_listed_as_changed(box, name):
    box.declare(f"echo {{{name}}}", params={name: "a"})
    assert compare(box, "p", "--set", f"{name}=b")["changed"] == [f"{name}: a → b"]


def test_a_daemon_does_not_change_the_masks_of_a_run(empty):
    """This ledger began at format 2, and still has a row under decoder set 1."""
    thaw(empty, "format-2")
    file = empty.path / "ledgerd.toml"
    file.write_text(file.read_text().replace("decoders = 1\n", ""))
    (row,) = empty.json("status", "set-1")["rows"]
    assert (row["decoders"], empty.run("set-1")["masks"]) == (1, row["masks"])
    empty.daemon()
    assert empty.run("set-1")["masks"] == row["masks"]
    empty.drained()
    assert empty.json("status", "set-1")["why_not"] == []


def test_a_run_has_the_key_error_only_if_it_met_one(box):
    box.declare("echo hi")
    assert list(box.json("run", "p")) == ["ok", "runs", "contests", "elsewhere", "warnings"]


def test_a_crash_and_a_vanished_signal_are_the_measurement(box):
    script = "ulimit -c 0; if [ {x} = 1 ]; then kill -SEGV $$; fi; echo 192 imports"
    box.declare(script, outputs=SIGNAL, params={"x": "0"})
    assert 'exit = "any"' in box.cli("compare", "p", "--set", "x=1", "--gap", "0", code=2).stdout
    box.declare(script, outputs=SIGNAL, params={"x": "0"}, exit="any")
    said = compare(box, "p", "--set", "x=1")
    values = {group["output"]: group["example"]["values"] for group in said["groups"]}
    assert values == {"reach": ["192", None], "exit": ["0", "SIGSEGV"]}


def test_both_sides_get_the_same_masks_and_other_outputs_are_listed(box):
    state = """echo '{"pid": '$$', "a": 1, "b": 2}' > s.json; echo x > own"""
    box.declare(state, outputs={"s": "s.json", "log": "own"}, masks={"s:/pid": "a process ID"})
    box.declare(state + " ", "q", outputs={"s": "s.json", "trace": "own"})
    said = compare(box, "p", "q")
    assert [said[key] for key in ("verdict", "compared", "only_base", "only_other")] == [
        *("no-effect", ["s"], ["log"], ["trace"])
    ]
    box.assert_sound()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["p"], "--set"),
        (["p", "--set", "x=0"], "nothing to compare"),
        (["p", "--set", "y=1"], "no parameter 'y'"),
        (["p", "q"], "same name"),
        (["p", "p", "y=1"], "neither side"),
    ],
)
def test_a_slip_costs_no_run(box, words, complaint):
    box.declare("echo {x}", params={"x": "0"})
    box.declare("echo hi > f", "q", outputs=["f"])
    assert complaint in box.cli("compare", *words, code=2).stderr
    assert box.kinds() == []


def test_an_outcome_set_is_never_certified_and_a_new_outcome_contests_it(box):
    box.declare(in_turn(box, *"ababacc"), instruments={"t": {"run": "echo z"}})
    box.run("p", "--instrument", "t")
    assert outcomes(box, "-n", "3", code=1)["refusal"]["rule"] == "processes"
    said = outcomes(box, "-n", "5")
    assert ([m["count"] for m in said["members"]], len(said["runs"])) == ([3, 2], 2)
    assert [run["instrument"] for run in said["instrumented"]] == ["t"]
    assert (
        box.git("log", "-1", "--format=%s")
        == "not certified p via fresh: 2 outcomes, seen 3 and 2 times"
    )
    assert outcomes(box, "--no-run")["id"] == said["id"]
    asked = box.json("status", "p", code=1)
    assert (asked["rows"], asked["why_not"][0]["kind"]) == ([], "dissent")
    assert box.json("status")["outcome_sets"][0]["standing"] == "recorded"

    assert box.json("run", "p", code=1)["contests"] == [said["id"]]
    assert "outside the set" in box.cli("show", said["id"], code=1).stdout
    wider = outcomes(box, "-n", "7")
    assert [one["successor"] for one in box.json("status")["outcome_sets"]] == [wider["id"], None]
    box.assert_sound()


@pytest.mark.parametrize(
    ("command", "rule", "advice"),
    [("echo 1", "format", "certify p"), ("echo $$", "processes", "--vary")],
)
def test_one_outcome_and_noise_are_no_sets(box, command, rule, advice):
    box.declare(command)
    said = outcomes(box, "-n", "4", code=1)
    assert (said["id"], said["refusal"]["rule"]) == (None, rule)
    assert advice in said["refusal"]["next"]


@pytest.mark.parametrize(("ships", "is_one"), [(3, True), (4, False)])
def test_whether_the_members_are_one_state(box, ships, is_one):
    saves = [
        """'{"id": 1, "other": 2, "ships": 3}'""",
        f"""'{{"id": 2, "other": 1, "ships": {ships}}}'""",
    ]
    box.declare(in_turn(box, *saves), relabel={"ids": ["/id", "/other"]})
    said = outcomes(box, "-n", "4")
    assert (said["one_state"], box.record(said["id"])["one_state"]) == (is_one, is_one)
    assert list(said["relabellings"].values()) == [{"1": "2", "2": "1"}] * is_one


def test_instruments_count_apart_and_only_after_their_controls(box):
    wrapped = {"run": ["env", "LOUD={word}", "{run...}"]}
    every = {"quiet": {"env": {"X": "1"}}, "loud": wrapped}
    box.declare("echo {word} $LOUD", params={"word": "a b"}, instruments=every)
    assert box.run("p", "--instrument", "quiet")["reading"] == "unreadable"
    done = box.certify("p", "-n", "3")
    loud = box.run("p", "--instrument", "loud")
    assert (len(done["runs"]), loud["reading"], box.kept(loud)) == (3, "not-neutral", "a b a b\n")
    said = box.cli("status").stdout
    assert "3 + 1 instrumented" in said
    assert "instrument loud is not neutral here" in said
    assert "did you mean 'quiet'" in box.cli("run", "p", "--instrument", "quite", code=2).stderr
    box.declare("echo hi", instruments={"idle": {}})
    assert "would be controls" in box.cli("run", "p", code=2).stderr


def test_a_capture_takes_an_instrument(box):
    box.write(
        "ledgerd.toml", '[procedures.p]\nsteps = ["play"]\nroute = "load"\noutputs = ["save"]'
    )
    box.cli("begin", "p", "--watch", box.outside, "--instrument", "hooks")
    box.write(box.outside / "save", "saved")
    (run,) = box.json("end")["runs"]
    assert (run["instrument"], run["reading"]) == ("hooks", "unreadable")


def test_nothing_under_a_pin_is_readable_until_it_reproduces_the_natural_run(box):
    box.declare("echo order A 0")
    natural = box.run()["id"]
    pinned = {"params": {"x": "0"}, "pinned_to": natural[:8]}
    box.declare("echo order B {x}", "q", **pinned)
    assert box.run("q", "x=1")["reading"] == "unreadable"
    said = compare(box, "q", "--set", "x=1", code=2)
    assert "has not reproduced its natural run" in said["message"]
    assert said["refusal"]["rule"] == "evidence"
    assert said["groups"][0]["example"]["values"] == ["order A 0", "order B 0"]

    box.declare("echo order A {x}", "q", **pinned)
    assert box.certify("q", "x=2", code=1)["refusal"]["rule"] == "evidence"
    assert compare(box, "q", "--set", "x=1")["verdict"] == "effect"
    assert "measured under a pin" in box.cli("certify", "q", "x=2").stdout
    box.declare("echo order B {x}", "q", **pinned)
    said = box.certify("q", code=1)
    assert (said["row"], said["refusal"]["rule"]) == (None, "evidence")
    box.declare("echo", "q", pinned_to="0" * 16)
    assert "pinned_to: no record" in box.cli("run", "q", code=2).stderr
    box.assert_sound()


def test_lineage_links_by_bytes_and_carries_no_certification(box):
    box.declare(f"cat {{save}} > out; {box.steer('x')} >> out", inputs=["{save}"], outputs=["out"])
    box.write("start", "0")
    first = box.certify("p", "save=start")["row"]
    box.write("copied by hand", "0x")
    second = box.certify("p", "save=copied by hand")["row"]
    third = box.run("p", f"save=@{second}:out")
    box.certify("p", f"save={box.write('unrelated', '9')}")
    said = box.json("lineage", second)
    assert [(link["from"], link["to"]) for link in said["links"]] == [
        *((first, second), (second, third["subject"]))
    ]
    assert [step["standing"] for step in said["steps"]] == ["certified", "certified", None]
    box.steer("y")
    box.run("p", "save=start")
    said = box.json("lineage", third["id"])
    assert [step["standing"] for step in said["steps"]] == ["contested", "certified", None]
    assert [link["certified"] for link in said["links"]] == [False, True]


def test_a_row_says_what_its_count_excludes(box):
    box.declare("echo hi")
    assert "miss an even split half the time" in box.cli("show", box.certify()["row"]).stdout
    done = box.certify("p", "--rule-out", "25%")
    assert (len(done["runs"]), done["strength"]["rules_out"]) == (9, 0.24)
    assert "up to a half" in box.cli("certify", "p", "--rule-out", "10", code=2).stderr


def test_sets_and_findings_meet_the_hubs_dissent_as_rows_do(lab):
    alice, bob = lab.alice, lab.bob
    alice.declare("echo other", "q")
    said = compare(alice, "p", "q")
    bob.write("answer", "two")
    bob.cli("run", "p", "-n", "2")
    bob.sync()
    refused = alice.sync(code=1)["refused"]
    assert [one["id"] for one in refused] == [said["base"]["row"], said["finding"]]
    recorded = outcomes(alice, "--no-run")["id"]
    assert "only host bob differs" in alice.cli("show", recorded).stdout
    bob.run()
    bob.sync()
    alice.sync()
    lab.assert_level([recorded])
