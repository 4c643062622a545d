"""Outputs as inputs, sweeps, `--all` and `-j`."""

import shutil
import signal

import pytest
from box import wait_for
from sources import change, commit

OUT = {"out": {"from": "stdout"}}


@pytest.fixture
def chain(box):
    box.write("raw", "b\na\n")
    box.write("fit", "cat $1; echo seed $2")
    needs = {"inputs": ["fit", "{data}"], "params": {"data": "@prepare:out"}}
    box.declare("sh fit {data} {seed}", "train", each={"seed": [1, 2]}, outputs=OUT, **needs)
    box.declare("sort raw", "prepare", inputs=["raw"], outputs=OUT)
    box.declare("tail -n1 {m}", "score", inputs=["{m}"], params={"m": "@train:out"})
    box.declare("cat {f}", "loose", inputs=["{f}"])
    return box


def runs(answer):
    return {
        " ".join([p["name"], p["params"].get("seed", "")]).strip(): p["new_runs"]
        for p in answer["procedures"]
    }


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_only_what_changed_runs_again(chain, jobs):
    def certify():
        return chain.certify("--all", "-j", jobs)

    assert not any(p["certified"] for p in chain.json("status", "--all", code=1)["procedures"])
    first = certify()
    assert list(runs(first).items()) == [
        (n, 2) for n in ("prepare", "train 1", "train 2", "score 1", "score 2")
    ]
    assert first["skipped"] == {"loose": ["f"]}
    assert not any(runs(certify()).values())
    status = chain.json("status", "--all")["procedures"]
    assert [p["row"] for p in status] == [p["row"] for p in first["procedures"]]

    chain.write("raw", "a\nb\n")
    status = chain.json("status", "--all", code=1)["procedures"]
    assert [p["changed"] for p in status[:2]] == [["raw"], ["prepare"]]
    assert [name for name, made in runs(certify()).items() if made] == ["prepare"]
    chain.write("fit", "cat $1; echo seed $(($2 * $2))")
    assert [name for name, made in runs(certify()).items() if made] == [
        "train 1",
        "train 2",
        "score 2",
    ]
    assert chain.kept(chain.run("score", "seed=2")) == "seed 4\n"
    chain.assert_sound()


def test_a_sweep_answers_as_all_does_and_a_value_picks_one(chain):
    assert list(runs(chain.certify("train"))) == ["prepare", "train 1", "train 2"]
    assert chain.json("status", "train", "seed=2")["certified"]
    assert runs(chain.certify("train", "--each", "seed=2, 5")) == {
        "prepare": 0,
        "train 2": 0,
        "train 5": 2,
    }
    assert "add seed=1" in chain.cli("run", "train", code=2).text
    for words, said in [
        (["--each=sed=1"], "did you mean 'seed'"),
        (["--each=seed="], "empty value"),
        (["--each=seed=1", "seed=2"], "Keep one"),
        (["--all", "sed=1"], "did you mean 'seed'"),
    ]:
        assert said in chain.cli("certify", "train", *words, code=2).text


def test_numbers_in_a_sweep_keep_their_spelling(box):
    box.write(
        "ledgerd.toml",
        "[procedures.p]\nrun='echo {v} {w}'\nroute='x'\neach={v=[3.10, 1e-3, 3.10], w='a'}",
    )
    listed = box.json("status", "p", code=1)["procedures"]
    assert [p["params"] for p in listed] == [{"v": "3.10", "w": "a"}, {"v": "1e-3", "w": "a"}]
    box.declare("echo {v}", each={"v": []})
    assert "each.v: has no values" in box.cli("status", "p", code=2).text
    box.declare("echo {v}", each={"w": [1]})
    assert "no parameter 'w'" in box.cli("status", "p", code=2).text
    box.declare("echo {a} {b} {c}", each={name: [*range(1000)] for name in "abc"})
    assert "over 10,000 combinations" in box.cli("certify", "p", code=2).text


def test_an_output_needs_a_certified_row_for_todays_inputs(chain):
    said = chain.cli("certify", "score", "seed=1", code=2).text
    assert "prepare, which is not certified" in said
    assert chain.certify("score", "seed=1", code=2)["why_not"][0]["kind"] == "upstream"
    assert not chain.json("status", "score", "seed=1", code=1)["certified"]
    chain.sh("sh", "-c", said.split("`")[1] + " --gap 0")
    chain.cli("status", "score", "seed=1")
    chain.cli("withdraw", chain.json("status", "prepare")["rows"][0]["id"], "--why", "doubt")
    chain.cli("status", "score", "seed=1", code=1)
    chain.cli("run", "score", "seed=1", code=2)


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_step_that_does_not_repeat_holds_up_only_what_needs_it(chain, jobs):
    chain.write("fit", "[ $2 = 1 ] || echo $$; echo x")
    done = chain.cli("certify", "--all", "--gap=0", "-j", jobs, code=1).stdout
    assert "train seed=2:" in done and "To do so, add to ledgerd.toml" in done
    steps = chain.json("status", "--all", code=1)["procedures"]
    kinds = [[reason["kind"] for reason in step["why_not"]] for step in steps]
    assert kinds == [[], [], ["dissent"], [], ["upstream"]]
    assert steps[-1]["cause"] == "it waits for train seed=2"


def test_a_cycle_is_named_before_any_run(box):
    for name, other in ("ab", "bc", "ca"):
        box.declare("cat {f}", name, inputs=["{f}"], params={"f": f"@{other}:stdout"})
    for words in (["certify", "--all"], ["status", "--all"], ["run", "a"], ["certify", "b"]):
        said = box.cli(*words, code=2).text
        assert "form a cycle" in said and "a needs b" in said
    assert box.kinds() == []


def test_slips_in_a_reference(chain):
    assert "did you mean 'out'" in chain.cli("run", "loose", "f=@prepare:ou", code=2).text
    assert "no procedure 'prep'" in chain.cli("run", "loose", "f=@prep:out", code=2).text
    chain.declare("echo {text}", "word", params={"text": "@prepare:out"})
    assert "not among the inputs" in chain.cli("run", "word", code=2).text


def test_an_id_wins_over_a_name(box):
    box.declare("echo first")
    name = box.certify()["row"][:8]
    box.declare("echo named", name)
    box.declare("cat {f}", "use", inputs=["{f}"])
    box.certify(name)
    assert box.kept(box.run("use", f"f=@{name}:stdout")) == "first\n"


def test_one_name_with_a_default_on_each_side_is_two_parameters(box):
    box.declare("echo {n} {opt}", "up", params={"n": 100, "opt": "O2"})
    box.declare("cat {f}; echo {n}", inputs=["{f}"], params={"n": 5, "f": "@up:stdout"})
    box.certify("--all", "p", "opt=O3")
    assert box.kept(box.run("p", "opt=O3", "n=6")) == "100 O3\n6\n"


def test_a_host_without_the_bytes_knows_the_standing_and_makes_them_when_it_must(chain):
    chain.certify("--all")
    shutil.rmtree(chain.ledger / "kept")
    chain.cli("status", "--all")
    tip = chain.tip()
    chain.certify("--all")
    assert chain.tip() == tip
    assert "`ledgerd run prepare` makes them" in chain.cli("run", "train", "seed=1", code=2).text
    chain.write("fit", "cat $1; echo $2")
    chain.certify("--all")
    assert chain.json("status", "prepare")["rows"][0]["later_processes"] == 1


def test_a_folder_and_masked_bytes_pass_down_and_the_source_stays_clean(box):
    box.traces = True
    box.cli("policy", "set", "require=committed")
    make = "mkdir -p d/e; echo $$ > d/e/log; seq 3 >> d/e/log"
    box.declare(make, "up", outputs={"d": ["d/**"]}, masks={"d/e/log:/0": "a process ID"})
    box.declare("cat {d}/d/e/log", inputs=["{d}"], params={"d": "@up:d"})
    commit(box)
    box.certify("--all")
    box.certify("up", "--again")
    box.cli("status", "--all")
    shutil.rmtree(box.ledger / "kept")
    box.cli("gate", "HEAD", "p")


def test_all_at_another_commit(chain):
    first = commit(chain)
    change(chain, {"raw": "later"})
    assert len(chain.certify("--all", "--rev", first, "-j2")["procedures"]) == 5
    chain.cli("status", "--all", "--rev", first)
    chain.cli("status", "--all", code=1)
    assert [p["ok"] for p in chain.json("gate", first, "score")["procedures"]] == [True] * 5
    (reason,) = chain.json("gate", "HEAD", "score", "seed=1", code=1)["procedures"][1]["why_not"]
    assert (reason["kind"], reason["message"]) == ("upstream", "it needs prepare")


def test_the_daemon_takes_one_case_of_a_pipeline(chain):
    chain.certify("train")
    chain.daemon()
    chain.cli("submit", "score", "seed=2", "--certify", "--gap=0")
    assert [job["state"] for job in chain.ended_jobs()] == ["done"]
    chain.cli("status", "score", "seed=2")


def test_jobs_really_run_side_by_side(box):
    meet = f"cd {box.outside}; touch {{n}}; until [ -e 1 -a -e 2 ]; do sleep 0.05; done"
    box.declare(meet + "; echo {n}", each={"n": [1, 2]}, timeout=120)
    assert box.certify("p", "-j2")["certified"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_jobs_end_with_the_command_and_their_runs_are_void(box, how):
    box.declare(f"touch {box.outside}/{{n}}; sleep 600", each={"n": [1, 2, 3]})
    started = box.start("certify", "p", "-j2")
    wait_for(lambda: len(list(box.outside.iterdir())) == 2, "two runs")
    started.send_signal(how)
    assert "Traceback" not in started.communicate()[1]
    wait_for(lambda: not box.processes(), "the jobs to end")
    box.cli("flush")
    assert [box.record(key)["end"] for key in box.records()[1:]] == ["void"] * 2


def test_nothing_to_certify_is_no_yes_and_a_long_chain_works(box):
    box.declare("cat {f}", inputs=["{f}"])
    assert "p needs f" in box.cli("status", "--all", code=2).text
    links = (
        f"[procedures.s{n}]\nextends='base'\nrun='cat {{f}}'\nparams.f='@s{n + 1}:stdout'\n"
        for n in range(300)
    )
    last = (
        "[procedures.s300]\nrun='echo'\nroute='x'\n[procedures.base]\nroute='x'\ninputs=['{f}']\n"
    )
    box.write("ledgerd.toml", "".join(links) + last)
    assert box.json("status", "--all", code=1)["procedures"][0]["name"] == "s300"


def test_a_step_is_as_unsure_as_the_one_that_it_needs(box):
    box.traces, box.env["ANSWER"] = True, "a"
    box.declare("echo $ANSWER", "up", pass_env=["ANSWER"])
    box.declare("cat {f}", inputs=["{f}"], params={"f": "@up:stdout"})
    commit(box)
    row = box.certify("--all")["procedures"][0]["row"]
    box.env["ANSWER"] = "b"
    run = box.run("up")["id"]
    box.cli("set-aside", run, "--why", "only a model for the next")
    box.spool_copies(run, 1)
    for words in (["status", "p"], ["status", "--all"], ["gate", "HEAD", "p"]):
        assert [one["kind"] for one in box.json(*words, code=2)["why_not"]] == ["spool"] * 2
    said = box.certify("--all", code=1)
    assert [one["kind"] for one in said["why_not"]] == ["dissent", "upstream"]
    assert said["procedures"][0]["row"] == row


def test_bytes_that_are_not_here_leave_the_answer_open(chain):
    chain.certify("prepare")
    shutil.rmtree(chain.ledger / "kept")
    said = chain.certify("--all", "train", "seed=1", "--no-run", code=2)
    assert "run prepare" in said["why_not"][0]["next"]
