"""Runs on a real Slurm of two nodes."""

import signal

import pytest
from box import wait_for
from servers import slurm
from sources import add, change

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def cluster(shared):
    with slurm(shared) as env:
        yield env


@pytest.fixture
def login(box, cluster):
    box.env |= cluster
    yield box
    box.sh("scancel", "--partition=all")


def when_both_run(box):
    """A command that prints once two runs have started, which takes both nodes."""
    marks = box.outside
    return f"touch {marks}/$$; until [ $(ls {marks} | wc -l) -ge 2 ]; do sleep 0.05; done; echo hi"


def test_the_missing_runs_go_out_as_one_array_over_both_nodes(login):
    login.declare(when_both_run(login) + " {word}; cat {save}", inputs=["{save}"])
    login.write("a 'b'.sav", "saved")
    words = ["p", "word=$(x) %j", "save=a 'b'.sav", "--sbatch=--comment 'a b' -t 5", "-n", "3"]
    done = login.certify(*words)
    assert (done["processes"], len(done["runs"])) == (3, 3)
    noted = [login.record(run["id"])["conditions"] for run in done["runs"]]
    assert {each["node"] for each in noted} == {"n1", "n2"}
    (job,) = {each["slurm_job"].split("_")[0] for each in noted}
    assert "Comment=a b" in login.sh("scontrol", "show", "job", job).stdout
    assert login.kept(done["runs"][0]) == "hi $(x) %j\nsaved"
    assert len(login.certify(*words)["runs"]) == 0
    assert not list(login.ledger.glob("slurm/*"))
    login.assert_sound()


def test_a_first_run_on_the_login_node_is_repeated_with_the_whole_checkout(login):
    change(login, {"src/in": "a\n", ".gitignore": "out\n"})
    add(login, "git describe --always | cat - src/in > out", "--once", code=2)
    (run,) = login.certify("p", "--slurm")["runs"]
    assert login.record(run["id"])["conditions"]["node"] in ("n1", "n2")
    login.cli("which", "out", "--certified")


def test_stretches_are_replayed_side_by_side(login):
    login.declare("for n in 1 2 3; do echo $n > s$n; done", "job", outputs={"all": ["s*"]})
    step = f"({when_both_run(login)}); echo $(($(cat {{save}}) + 1)) > next"
    login.declare(step, "step", inputs=["{save}"], outputs=["next"])
    done = login.json("conform", login.run("job")["id"], "step", "--chain", "s*", "--slurm")
    assert {login.record(run["id"])["conditions"]["node"] for run in done["runs"]} == {"n1", "n2"}
    assert (done["chains"][0]["replayed"], list(login.ledger.glob("slurm/*"))) == ([1, 2], [])


def test_runs_that_could_start_together_do_not_share_a_clock(login):
    login.declare("date +%s")
    assert login.json("certify", "p", "--slurm", code=1)["refusal"]["rule"] == "dissent"


def test_a_job_that_the_scheduler_ends_is_void(login):
    # It saves its work and exits 0, as training scripts do when their time is up.
    login.declare(f"trap 'echo partial; exit 0' TERM; {when_both_run(login)}; sleep 600 & wait")
    waiting = login.start("certify", "p", "--slurm", "--gap", "0")
    wait_for(lambda: len(list(login.outside.iterdir())) == 2, "both runs to start")
    login.sh("scancel", "--nodelist=n1")
    login.sh("scancel", "--nodelist=n2", "--signal=KILL", "--full")
    said = waiting.communicate()[0]
    assert (waiting.returncode, "no verdict" in said) == (2, True), said
    assert [login.record(key)["end"] for key in login.records()[1:]] == ["void", "void"]
    assert "stopped by the scheduler" in said


def test_ctrl_c_cancels_the_array(login):
    login.declare("echo hi")
    waiting = login.start("certify", "p", "--sbatch=--hold")
    assert "went out as Slurm job" in waiting.stderr.readline()
    waiting.send_signal(signal.SIGINT)
    assert "cancelled job" in waiting.communicate()[1]
    assert login.sh("squeue", "--noheader").stdout == ""


def test_the_callers_defaults_for_slurm_lose_no_job(login):
    login.declare("echo hi")
    steering = {"SBATCH_WAIT": "1", "SBATCH_ARRAY_INX": "1-9", "SQUEUE_PARTITION": "other"}
    login.env |= steering | {"SQUEUE_STATES": "FAILED", "SCANCEL_PARTITION": "other"}
    waiting = login.start("certify", "p", "--sbatch=--hold")
    assert "went out as Slurm job" in waiting.stderr.readline()
    waiting.send_signal(signal.SIGINT)
    waiting.communicate()
    assert len(login.certify("p", "--slurm")["runs"]) == 2
    login.env = {k: v for k, v in login.env.items() if not k.startswith(("SQUEUE", "SCANCEL"))}
    assert login.sh("squeue", "--noheader", "--states=PENDING").stdout == ""


def test_an_array_that_is_too_long_and_a_backslash_in_the_path(login):
    login.path = login.path.rename(login.top / "a\\b")
    login.declare("echo hi")
    said = login.cli("certify", "p", "--slurm", "--rule-out", "0.1%", code=2).text
    assert "MaxArraySize allows 1000 runs" in said
    assert login.certify("p", "--slurm")["processes"] == 2


def test_inputs_that_change_in_the_queue_are_not_run(login):
    login.write("input", "one")
    login.declare("cat input", inputs=["input"])
    waiting = login.start("certify", "p", "--sbatch=--hold")
    job = waiting.stderr.readline().split()[-1]
    login.write("input", "two")
    login.sh("scontrol", "release", job)
    assert "not those that were submitted" in waiting.communicate()[1]
    assert (waiting.returncode, login.kinds()) == (2, [])


def test_a_failure_shows_its_stderr_and_bad_options_run_nothing(login):
    login.declare("echo out of disk >&2; exit 3")
    assert "partition" in login.cli("certify", "p", "--sbatch=-p nowhere", code=2).stderr
    assert "array itself" in login.cli("certify", "p", "--sbatch=--array=1-9", code=2).stderr
    assert not list(login.ledger.glob("slurm/*"))
    assert "| out of disk" in login.cli("certify", "p", "--slurm", "--gap", "0", code=1).stdout


def test_a_traced_run_is_a_task(login):
    login.declare("echo hi", trace=True)
    done = login.certify("p", "--slurm")
    assert (len(done["runs"]), done["trace"]["complete"]) == (2, True)
    assert "slurm_job" in login.record(done["trace"]["run"])["conditions"]


def test_outcomes_over_the_nodes(login):
    login.declare("echo $SLURMD_NODENAME", pass_env=["SLURMD_NODENAME"])
    for node in ("n1", "n2"):
        said = login.json(
            "outcomes", "p", "--again", "-n", "2", "--gap", "0", f"--sbatch=-w {node}", code=None
        )
    assert [member["count"] for member in said["members"]] == [2, 2]
    assert "only node n2 differs" in login.cli("show", said["id"]).stdout


def test_a_fixed_folder_is_the_same_on_a_node_that_inherits_nothing(login):
    login.declare("pwd; umask", workdir="fixed")
    login.run()
    exported = f"--sbatch=--export=SLURM_CONF={login.env['SLURM_CONF']}"
    assert login.certify("p", exported)["processes"] == 2


def test_plain_sbatch_on_a_shared_folder(login):
    login.declare(when_both_run(login), inputs=["."])  # Slurm writes its logs there.
    login.sh("sbatch", "--array=1-2", "--wrap", "ledgerd run p -n 4")
    wait_for(lambda: not login.sh("squeue", "--noheader").stdout, "the jobs to end")
    assert login.certify("p", "--no-run")["processes"] == 8
    login.assert_sound()


def test_each_node_exports_the_commit_for_a_pipeline(login):
    login.declare("cat in", "up", inputs=["in"])
    login.declare("cat {f}", inputs=["{f}"], params={"f": "@up:stdout"})
    first = change(login, {"in": "old"})
    change(login, {"in": "new"})
    login.certify("--all", "--slurm", "--rev", first)
    runs = [one for one in map(login.record, login.records()[1:]) if one["kind"] == "run"]
    assert {(run["source"]["commit"], "slurm_job" in run["conditions"]) for run in runs} == {
        (first, True)
    }
    assert login.kept(runs[-1]) == "old"


def test_the_reference_of_a_tolerance_is_made_alone_and_first(login):
    login.declare("echo 1.000000000$$", masks={"/**": {"rtol": 1e-6, "why": "noise"}})
    done = login.certify("p", "--slurm", "-n", "3")
    jobs = [
        login.record(run["id"])["conditions"]["slurm_job"].split("_")[0] for run in done["runs"]
    ]
    assert jobs[0] != jobs[1] == jobs[2]
    assert (done["processes"], done["tolerance"]["reference"]) == (3, done["runs"][0]["id"])
    login.assert_sound()
