"""A second signer: by hand, and by a daemon."""

import pytest
from box import wait_for
from sources import change


@pytest.fixture
def two(lab):
    lab.alice.cli("policy", "set", "min_signers=2")
    return lab


def offer(lab, *words):
    said = lab.alice.certify(*words, code=1)
    lab.alice.sync()
    lab.bob.sync()
    return said


def results(host, *words, code=0):
    return [one["result"] for one in host.json("cosign", *words, code=code)["cosigned"]]


def test_what_waits_is_listed_and_the_hint_makes_the_row(two):
    alice, bob = two.alice, two.bob
    said = offer(two)
    (waiting,) = bob.json("status")["waiting"]
    assert (waiting["signers"], waiting["needs"]) == (["alice"], 1)
    assert waiting["runs"] == [run["id"] for run in said["runs"]]
    assert "next: `ledgerd cosign`\n" in bob.cli("status").stdout
    assert (said["refusal"]["rule"], said["why_not"][0]["kind"]) == ("processes", "no-row")
    assert "on another signer's host" in alice.cli("status", "p", code=1).stdout
    assert "another signer than alice" in alice.cli("cosign", "--yes").stdout

    asked = bob.cli("cosign", code=2)
    assert "answer" in asked.stderr
    assert "--yes" in asked.text
    assert bob.kinds().count("run") == 2
    bob.sh("sh", "-c", said["refusal"]["next"].split("`")[1] + " --yes")
    bob.sync()
    alice.sync()
    assert alice.json("status", "p")["waiting"] == []
    assert "nothing waits" in bob.cli("cosign").stdout
    assert "does not wait" in bob.cli("cosign", "p", code=2).text
    two.assert_level()


def test_without_the_project_inputs_are_found_by_hash(two):
    two.alice.write("save.bin", "state")
    two.alice.declare("cat {save}; echo {n}", "q", inputs=["{save}"])
    offer(two, "q", "save=save.bin", "n=3")
    (two.bob.path / "ledgerd.toml").unlink()
    assert two.bob.json("cosign", "-y", code=2)["cosigned"][0]["missing"]
    (two.bob.outside / "other-name").write_text("state")
    assert results(two.bob, "q", "-y", "--search", two.bob.outside) == ["certified"]


def test_a_run_that_differs_is_dissent_and_the_others_go_on(two):
    two.alice.declare("echo same", "q")
    offer(two)
    offer(two, "q")
    two.bob.write("answer", "two")
    first, second = two.bob.json("cosign", "--yes", code=1)["cosigned"]
    assert (first["result"], second["result"]) == ("refused", "certified")
    assert first["refusal"]["rule"] == "dissent"
    said = two.bob.json("status")
    assert (said["waiting"], said["not_certified"][0]["procedure"]) == ([], "p")


def test_three_signers_of_whom_two_sign_at_once(two):
    carol = two.join("carol")
    two.enrol(carol)
    two.alice.cli("policy", "set", "min_signers=3")
    offer(two)
    carol.sync()
    for host in (two.bob, carol):
        assert results(host, "--yes") == ["signed"]
        host.sync()
    assert carol.json("status")["waiting"][0]["needs"] == 0
    (made,) = carol.json("cosign", "--yes")["cosigned"]
    assert (made["result"], made["runs"]) == ("certified", [])
    carol.cli("withdraw", made["row"], "--why", "a slip")
    assert carol.json("status")["waiting"] == []


def test_runs_that_wait_on_another_route_say_nothing_of_this_one(two):
    for host in (two.alice, two.bob):
        host.declare("echo hi; exit $(cat {root}/status)", "q")
        host.declare("echo hi; exit $(cat {root}/status)", "loaded", route="load")
        host.write("status", "0")
    two.alice.sync()
    two.bob.sync()
    two.bob.certify("loaded", code=1)
    offer(two, "q")
    two.bob.write("status", "127")
    assert results(two.bob, "--yes", code=2) == ["not-run"]
    two.bob.write("status", "0")
    assert results(two.bob, "--yes") == ["certified"]


def test_a_problem_keeps_the_warnings_that_were_shown(two):
    two.alice.write("bin/tool", "#!/bin/sh\n", 0o755)
    two.alice.write("data", "1")
    two.alice.declare("cat {root}/data", "q", tools=["bin/tool"])
    offer(two, "q")
    (said,) = two.bob.json("cosign", "--yes", "--anyway", code=2)["cosigned"]
    assert (said["result"], len(said["warnings"])) == ("not-run", 1)
    assert "bin/tool" in said["problem"]


def test_a_policy_of_clean_source_and_a_typed_parameter(two):
    two.alice.cli("policy", "set", "require=committed")
    for host in (two.alice, two.bob):
        host.declare("cat data; echo {n}", inputs=["data"])
        change(host, {"data": "1"})
    offer(two, "p", "n=4")
    assert results(two.bob, "--yes") == ["certified"]


def test_a_tolerance_is_held_to_the_first_signers_reference(two):
    for host, value in ((two.alice, "1.0"), (two.bob, "1.0000001")):
        host.cli("store", two.alice.top / "shared")
        host.declare("cat {root}/answer", masks={"/**": {"rtol": 1e-3, "why": "sums"}})
        host.write("answer", f"loss {value}\n")
    offer(two)
    assert results(two.bob, "--yes") == ["certified"]


def test_a_daemon_signs_only_what_its_own_project_yields(two):
    alice, bob, mark = two.alice, two.bob, two.alice.outside / "ran"
    for host in (alice, bob):
        host.declare(f"echo {{n}} | tee -a {mark}", "swept", each={"n": ["1", "2"]})
        host.declare("only-alice-has-this || exit $(cat {root}/status)", "lacking")
        host.write("status", "0" if host is alice else "127")
    alice.declare(f"echo unknown >> {mark}", "unknown")
    alice.declare(f"echo other >> {mark}", "other")
    bob.declare("true", "other")
    for words in (["swept", "n=2"], ["swept", "n=9"], ["unknown"], ["other"], ["lacking"]):
        alice.run(*words)
    alice.sync()
    mark.unlink()
    bob.daemon()
    wait_for(lambda: len(bob.jobs()) == 4, "the jobs")
    assert [job["state"] for job in bob.ended_jobs()] == ["done", "skipped", "skipped", "failed"]
    assert mark.read_text() == "2\n"
    said = bob.json("status")
    assert [row["procedure"] for row in said["rows"]] == ["swept"]
    assert (len(said["waiting"]), said["not_certified"]) == (4, [])
    wait_for(lambda: two.tip() == bob.tip(), "the row to reach the hub")
    assert len(bob.jobs()) == 4


def test_a_daemon_can_be_told_not_to(two):
    offer(two)
    metrics = two.bob.top / "metrics"
    two.bob.daemon("--no-cosign", "--metrics-file", metrics)
    wait_for(lambda: metrics.exists() and "ledgerd_rows{" in metrics.read_text(), "a review")
    assert two.bob.jobs() == []
