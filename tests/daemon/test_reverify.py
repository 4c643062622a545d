import shutil

from box import wait_for


def row(box):
    return box.json("status", code=None)["rows"][0]


def reviewed(box):
    """Starts a daemon, and waits until it has looked over the rows."""
    file = box.outside / "metrics"
    box.daemon("--metrics-file", str(file))
    wait_for(lambda: "ledgerd_rows{" in file.read_text(), "a review")


def test_agreement_raises_the_count_and_dissent_raises_the_alarm_once(box):
    box.write("in.txt", "input\n")
    alarms = box.outside / "alarms"
    keys = {
        "inputs": ["{f}"],
        "on_contested": f"echo $LEDGERD_PROCEDURE $LEDGERD_ROW $LEDGERD_RUN >> {alarms}",
    }
    command = box.steer("one") + " {f}"
    box.declare(command, **keys)
    made = box.certify("p", "f=in.txt")["row"]
    reviewed(box)
    assert box.jobs() == []

    box.declare(command, reverify="1s", **keys)
    wait_for(lambda: row(box)["later_processes"] >= 2, "two more runs")
    box.steer("two")
    wait_for((box.ledger / "daemon/contested" / made).exists, "the alarm")
    box.stop_daemons()
    assert row(box)["standing"] == "contested"
    assert alarms.read_text() == f"p {made} {row(box)['dissent'][0]}\n"

    jobs = len(box.jobs())
    (box.outside / "metrics").unlink()
    reviewed(box)
    assert (len(box.jobs()), len(alarms.read_text().splitlines())) == (jobs, 1)
    box.assert_sound()


def test_the_weakest_and_then_the_oldest_goes_first_and_after_any_persons_job(box):
    order = box.outside / "order"
    box.declare(f"echo {{tag}} | tee -a {order}", reverify="0.1s")
    for tag, number in [("strong", "3"), ("old", "2"), ("new", "2")]:
        box.certify("p", f"tag={tag}", "-n", number)
    order.write_text("")
    box.cli("submit", "p", "tag=mine")
    box.daemon()
    wait_for(lambda: len(order.read_text().split()) >= 4, "four runs")
    assert order.read_text().split()[:4] == ["mine", "old", "new", "strong"]


def test_nothing_is_due_before_its_time(box):
    box.declare("echo hello", reverify="1d 12h")
    box.certify()
    reviewed(box)
    assert box.jobs() == []


def test_neither_a_command_nor_a_value_from_the_ledger_is_run(box):
    ran = box.outside / "ran"
    box.declare(f"touch {ran}; echo theirs", name="q")
    box.certify("q")
    box.declare(["{program}", f"s/x/y/w {ran}", "/etc/passwd"], params={"program": "echo"})
    box.certify("p", "program=sed")
    # Now the rows are like another host's, and this host's owner has registered other things.
    ran.unlink()
    shutil.rmtree(box.ledger / "invocations")
    box.declare("echo mine", name="q", reverify="1s")
    box.declare(
        ["{program}", f"s/x/y/w {ran}", "/etc/passwd"], params={"program": "echo"}, reverify="1s"
    )
    tip = box.tip()
    box.daemon()
    wait_for(lambda: [job["state"] for job in box.jobs()[:2]] == ["skipped"] * 2, "both jobs")
    assert not ran.exists()
    assert box.tip() == tip


def test_a_row_is_run_again_as_its_runs_were_made(box):
    box.write("../outside/tool", "#!/bin/sh\numask", 0o755)
    (box.path / "sub").mkdir()
    box.declare("tool", reverify="1s")
    script = f"umask 007; PATH=$PATH:{box.outside} ledgerd certify p --gap 0"
    box.sh("sh", "-c", script, cwd=box.path / "sub")
    (box.path / "sub").rmdir()
    assert box.certify(env={"PATH": f"{box.env['PATH']}:{box.outside}"})["runs"] == []
    box.daemon()
    wait_for(lambda: len(box.kinds()) > 3, "another run")
    assert (row(box)["standing"], row(box)["later_processes"] > 0) == ("certified", True)


def test_a_row_is_not_contested_for_want_of_a_variable(box):
    box.declare("echo hello $TOKEN", pass_env=["TOKEN"], reverify="1s")
    box.certify(env={"TOKEN": "x"})
    box.daemon()
    wait_for(lambda: "has no TOKEN" in box.log(), "the job to give up")
    assert box.kinds() == ["run", "run", "row"]


def test_a_run_by_hand_raises_the_files_alarm_too_and_its_failure_is_reported(box):
    command = box.steer("one")
    box.declare(command)
    file = box.path / "ledgerd.toml"
    file.write_text('on_contested = "echo no mail >&2; exit 9"\n' + file.read_text())
    box.certify()
    box.daemon()
    box.steer("two")
    box.run()
    error = wait_for(lambda: box.json("status", code=None)["last_error"], "the error")
    assert error["message"].endswith("exit 9: no mail")


def test_a_contested_outcome_set_raises_the_alarm(box):
    alarms = box.outside / "alarms"
    box.declare(box.steer("one"), on_contested=f"echo $LEDGERD_ROW $LEDGERD_RUN >> {alarms}")
    for text in ("one", "two"):
        box.steer(text)
        box.run("p", "-n", "2")
    made = box.json("outcomes", "p", "--no-run")["id"]
    box.daemon()
    box.steer("three")
    run = box.run()["id"]
    wait_for((box.ledger / "daemon/contested" / made).exists, "the alarm")
    assert alarms.read_text() == f"{made} {run}\n"
