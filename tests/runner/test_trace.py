"""The tracer sees what a run uses, says when it has not, and changes nothing."""

import json
import signal
import socket
import sys

import pytest
from box import LEDGERD, need, wait_for
from sources import Venv, commit, git
from tools import newest


def traced(box, run, code=0, **keys):
    box.declare(run, trace=True, **keys)
    return box.certify(code=code)


def compiled(box, source, *options):
    need("cc")
    box.write("../outside/p.c", source)
    box.sh("cc", "-pthread", *options, "-o", box.outside / "p", box.outside / "p.c")
    return str(box.outside / "p")


def test_a_clean_run(box):
    box.write("in", "x")
    done = traced(
        box, "cat in > /tmp/$$.x; cat /tmp/$$.x; rm /tmp/$$.x 2> /dev/null", inputs=["in"]
    )
    trace = done["trace"]
    assert (len(done["runs"]), len(done["runs"]), trace["complete"]) == (2, 2, True)
    assert [trace[key] for key in ("undeclared", "shadowed", "wrote", "network")] == [[]] * 4
    assert "deb:coreutils" in [one["name"] for one in trace["packages"]]
    assert box.record(done["row"])["trace"] == trace["run"] == box.records()[1]
    box.certify()
    assert box.kinds() == ["run", "run", "row"]


def test_a_released_caller_gets_no_extra_run(box):
    box.declare("echo hello")
    assert "not traced" in box.cli("certify", "p", "--gap=0", env={"OMP_NUM_THREADS": "8"}).stdout
    assert (box.certify()["trace"], box.kinds()) == (None, ["run", "run", "row"])
    assert "OMP_NUM_THREADS" in box.cli("run", "p", env={"OMP_NUM_THREADS": "8"}).stderr
    assert box.certify("p", "--trace")["trace"]["complete"]


def test_what_is_undeclared_is_named_and_no_home_is(box):
    home = box.env["HOME"]
    box.write("extra é", "x")
    box.write("../home/.cache/w", "y")
    box.write("../outside/old", "z")
    box.write("go", f"cat '{box.path}/extra é' {home}/.cache/w; echo > {home}/log; rm -f $1")
    keys = {"trusts": {"~/log": "its log"}}
    done = traced(box, f"sh go {box.outside}/old", inputs=["go"], **keys)
    assert done["trace"]["undeclared"] == ["~/.cache/w", "{root}/extra é"]
    assert done["trace"]["wrote"] == ["~/log", f"{box.outside}/old"]
    assert home not in box.git("log", "--patch")
    again = traced(box, "sh go", inputs=["go", "extra é"], reads=["~/.cache/w"], **keys)
    assert again["trace"]["undeclared"] == []


def test_a_static_program_in_a_thread_of_a_grandchild(box):
    secret = box.write("read me", "x")
    source = f"""#include <pthread.h>
    #include <stdio.h>
    void *go(void *p) {{ putchar(getc(fopen("{secret}", "r"))); return p; }}
    int main() {{ pthread_t t; pthread_create(&t, 0, go, 0); pthread_join(t, 0); }}"""
    program = compiled(box, source, "-static")
    done = traced(box, f"sh -c '{program}; :'; :")
    assert done["trace"]["undeclared"] == ["{root}/read me"]
    assert f"file:{program}" in box.record(done["trace"]["run"])["toolchain"]


def test_a_go_program(box):
    secret = box.write("read me", "x")
    body = f'b, _ := os.ReadFile("{secret}"); os.Stdout.Write(b)'
    text = f'package main\nimport "os"\nfunc main() {{ {body} }}'
    box.write("../outside/p.go", text)
    box.sh(newest("go"), "build", "p.go", cwd=box.outside, env={"CGO_ENABLED": "0"})
    assert "{root}/read me" in traced(box, [str(box.outside / "p")])["trace"]["undeclared"]


def test_in_place_and_a_name_that_is_not_utf_8(box):
    box.write("in", "x")
    odd = box.write("odd\udce9", "y")
    done = traced(box, "cat in odd* > out", inputs=["in"], outputs=["out"], workdir="in-place")
    assert (len(done["trace"]["undeclared"]), done["trace"]["wrote"]) == (1, [])
    odd.write_text("z")
    assert len(box.json("status", "p", code=1)["stale"]) == 1


def test_a_server_on_this_host(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        code = f"import socket; socket.create_connection({address}); print(1)"
        traced(box, [sys.executable, "-c", code], code=2)
    assert box.record(box.records()[1])["trace"]["servers"] == [f"localhost:{address[1]}"]


def test_a_mount_makes_it_incomplete(box):
    program = "unshare -rm mount -t tmpfs x /mnt; echo y"
    assert not traced(box, program)["trace"]["complete"]
    assert "not complete" in box.cli("certify", "p").text
    box.cli("policy", "set", "require=traced")
    refusal = box.certify(code=1)["refusal"]
    assert (refusal["rule"], "not complete" in refusal["message"]) == ("required", True)


def test_no_open_is_interrupted_by_a_storm_of_signals(box):
    source = """#include <fcntl.h>
    #include <signal.h>
    #include <stdio.h>
    #include <sys/time.h>
    #include <unistd.h>
    volatile int ticks; void tick(int n) { ticks = 1; }
    int main() {
      struct sigaction a = {.sa_handler = tick}; sigaction(SIGALRM, &a, 0);
      struct itimerval t = {{0, 1000}, {0, 1000}}; setitimer(ITIMER_REAL, &t, 0);
      int failed = 0;
      for (int i = 0; i < 5000; i++) failed += close(open("/etc/passwd", O_RDONLY)) < 0;
      printf("%d %d", failed, ticks);
    }"""
    done = traced(box, [compiled(box, source)])
    assert box.cli("get", f"{done['trace']['run']}:stdout").stdout == "0 1"


@pytest.mark.parametrize(
    "script",
    [
        "yes | head -n 2",
        "trap 'echo caught' USR1; kill -USR1 $$; kill -SEGV $$",
        "sleep 9 & kill -STOP $!; until grep -qi 'State:.t' /proc/$!/status; do :; done;"
        "kill -9 $!; wait $!; echo $?",
        "(sleep 0.2; echo late) & echo early; exit 7",
    ],
    ids=["pipe", "signals", "stop", "background"],
)
def test_it_changes_nothing(box, script):
    done = traced(box, script, exit="any")
    assert (len(done["runs"]), box.record(done["row"])["trace"]) == (2, done["trace"]["run"])


def test_a_timeout_and_a_kill_of_ledgerd(box):
    box.declare("sleep 600", timeout=0.3, trace=True)
    refusal = box.certify(code=1)["refusal"]
    assert refusal["rule"] == "evidence"
    assert [box.record(key)["cause"] for key in refusal["runs"]] == [
        f"timed out after {seconds} s" for seconds in (0.3, 0.6)
    ]
    box.declare(f"setsid sleep 600 & touch {box.outside}/up; wait", trace=True)
    client = box.start("certify", "p")
    wait_for((box.outside / "up").exists, "the run")
    client.send_signal(signal.SIGKILL)
    client.communicate()
    wait_for(lambda: not box.processes(), "the run and its tracer to end")
    box.cli("flush")
    assert box.record(box.records()[-1])["end"] == "void"


IS_TRACED = "grep -q 'TracerPid:.0' /proc/self/status && echo bare || echo traced"


def test_a_program_that_notices_the_tracer_is_not_contested(box):
    done = traced(box, IS_TRACED)
    assert (len(done["runs"]), box.kinds().count("run")) == (4, 4)
    assert "the tracer is not neutral" in box.cli("certify", "p").stdout
    assert box.kinds().count("run") == 4


def test_a_first_run_that_differs_is_not_blamed_on_the_tracer(box):
    done = traced(box, f"mkdir {box.outside}/cache 2> /dev/null && echo cold || echo warm", code=1)
    assert (done["refusal"]["rule"], done["refusal"]["runs"]) == ("dissent", box.records()[1:2])


def test_a_tracer_that_cannot_start_is_a_note_and_never_dissent(box):
    box.declare("echo hello", trace=True)
    box.declare(
        [LEDGERD, "certify", "p", "--gap=0", "--json"],
        "outer",
        workdir="in-place",
        pass_env=["HOME"],
    )
    outer = box.json("check", "outer", "--trace", "--gap=0", code=None)["trace"]["run"]
    inner = json.loads(box.cli("get", f"{outer}:stdout").stdout)
    assert (bool(inner["row"]), inner["trace"]["complete"]) == (True, False)
    assert any("could not be traced" in text for text in inner["warnings"])


def test_check_reports_the_same_with_no_ledger(empty):
    other = empty.write(empty.outside / "x", "x")
    done = empty.json("check", "--gap=0", "--trace", "--", "cat", other)
    assert (done["trace"]["undeclared"], len(done["runs"])) == ([str(other)], 2)


@pytest.fixture
def venv(box):
    made = Venv(box)
    made.install("Lib", "1.0", "SCORE = 1")
    box.write("t.py", "import lib_module; print(lib_module.SCORE)")
    box.write(".gitignore", ".venv\n.ledger\n__pycache__\n")
    return made


def test_a_shadowed_input_voids_the_run_and_its_cure_works(box, venv):
    box.write("src/own.py", "RATE = 1")
    box.write("t.py", "import own; print(own.RATE)")
    venv.install_editable(box.path / "src")
    keys = {"inputs": ["t.py", "src"], "trace": True}
    box.declare("python t.py", **keys)
    commit(box)
    assert box.certify()["trace"]["undeclared"] == []
    git(box, "worktree", "add", "--quiet", other := box.top / "other")
    box.path, box.env["LEDGERD_LEDGER"] = other, str(box.ledger)
    box.write("src/own.py", "RATE = 2000")
    done = box.certify(code=2)
    assert [run["end"] for run in done["runs"]] == ["void"]
    assert done["trace"]["shadowed"] == [f"{box.top}/project/src/own.py"]
    box.run("p", "-n", "2")
    assert "shadowed" in box.cli("certify", "p", "--no-run", code=2).text
    assert 'PYTHONPATH = "src"' in box.cli("certify", "p", code=2).stdout
    box.declare("python t.py", env={"PYTHONPATH": "src"}, **keys)
    assert box.kept(box.certify()["runs"][0]) == "2000\n"


@pytest.mark.parametrize(("code", "runs", "rows"), [("SCORE = 1", 1, 1), ("SCORE = 2", 2, 2)])
def test_an_upgrade_makes_it_stale_until_it_is_run_again(box, venv, code, runs, rows):
    row = traced(box, "python t.py", inputs=["t.py"])["row"]
    venv.install("Lib", "2.0", code)
    status = box.json("status", "p", code=1)
    assert status["stale"] == [{"name": "python:lib", "was": "1.0", "now": "2.0"}]
    assert [one["kind"] for one in status["why_not"]] == ["stale"]
    assert "lib 1.0 → 2.0" in box.cli("status", "p", code=1).stdout
    assert box.standings() == ["certified"]
    box.certify()
    assert (box.kinds().count("run"), box.standings()) == (2 + runs, ["certified"] * rows)
    box.cli("status", "p")
    assert "lib 1.0 → 2.0" in box.cli("show", row).stdout


def test_a_trace_that_was_asked_for_once_is_held_against_today(box, venv):
    box.write("extra", "one")
    box.write("tool", "#!/bin/sh\n", 0o755)
    box.declare("python t.py; cat {root}/extra", inputs=["t.py"], tools=["./tool"])
    box.certify("p", "--trace")
    box.sh("touch", "extra", "tool")
    assert box.json("status", "p")["stale"] == []
    box.write("tool", "# other")
    assert [one["name"] for one in box.json("status", "p", code=1)["stale"]] == ["./tool"]
    for name in ("extra", venv.site / "lib_module.py"):
        box.write(name, "# other")
    names = [one["name"] for one in box.json("status", "p", code=1)["stale"]]
    module = venv.site.relative_to(box.path) / "lib_module.py"
    assert names[:2] == [f"{{root}}/{module} (of python:lib)", "{root}/extra"]


def test_another_python_on_path_is_stale(box, venv):
    traced(box, "python t.py", inputs=["t.py"])
    path = box.env["PATH"].replace(f"{venv.path}/bin:", "")
    stale = box.json("status", "p", env={"PATH": path}, code=1)["stale"]
    assert stale == [{"name": "python:lib", "was": "1.0", "now": "absent"}]


def test_declared_packages_are_in_the_subject(box, venv):
    box.declare("python t.py", inputs=["t.py"], packages=["Python: LIB", "deb:dash"])
    packages = box.record(row := box.certify()["row"])["definition"]["packages"]
    assert (list(packages), packages["python:lib"]) == (["deb:dash", "python:lib"], "1.0")
    venv.install("Lib", "2.0", "SCORE = 2")
    assert box.json("status", "p", code=1)["changed"] == ["python:lib"]
    assert "lib is 2.0 here" in box.cli("reproduce", row, "--yes", code=2).text
    before = box.tip()
    for name, said in (
        ("python:click", "not installed"),
        ("deb:no-such", "not installed"),
        ("numpy==2", "python:numpy"),
    ):
        box.declare("python t.py", packages=[name])
        assert said in box.cli("certify", "p", code=2).text
    assert box.tip() == before


def test_declaring_is_no_way_out_of_dissent(box):
    box.declare(box.steer("one"), packages=["deb:dash"])
    box.run()
    box.steer("two")
    subject = box.run()["subject"]
    box.declare(box.steer("two"))
    assert any(subject[:12] in text for text in box.certify()["warnings"])
    assert subject[:12] in box.cli("status", "p").stdout


def test_a_queued_job_is_traced(box):
    box.declare("echo hello", trace=True)
    box.daemon()
    box.cli("submit", "p", "-n", "2", "--certify", "--gap=0")
    (job,) = box.ended_jobs()
    assert (len(job["runs"]), "trace" in box.record(job["row"])) == (2, True)


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_trace_whose_listing_is_lost_gives_no_yes(box, is_declared):
    box.write("conf", "one")
    box.declare(["cat", "{root}/conf"], trace=is_declared)
    box.cli("store", shared := box.outside / "shared")
    row = box.certify("p", "--trace")["row"]
    shared.rename(box.outside / "away")
    tip = box.tip()
    for words in (["status", "p"], ["status", "--all"], ["certify", "p"], ["certify", "--all"]):
        said = box.cli(*words, code=2).text
        assert ("--again" in said, "is certified for" in said) == (True, False)
        assert [one["kind"] for one in box.json(*words, code=2)["why_not"]] == ["unknown"]
    assert box.tip() == tip
    assert box.certify("p", "--again")["row"] == row
    box.cli("status", "p")


def test_another_hosts_trace_leaves_nothing_open(lab):
    for host in (lab.alice, lab.bob):
        host.declare("echo hello", trace=True)
    lab.alice.certify()
    lab.alice.sync()
    lab.bob.sync()
    lab.bob.cli("status", "p")
