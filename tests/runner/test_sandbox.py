"""A sandboxed run sees what it declares, and nothing else."""

import os
import socket
import sys

import pytest
from box import need, wait_for
from sources import Venv


@pytest.fixture
def box(box):
    need("bwrap")
    return box


def said(box, run, **keys):
    box.declare(run, sandbox=True, **keys)
    return box.kept(box.run())


def test_its_place_host_user_times_and_modes_are_fixed(box):
    box.write("in", "x", 0o600)
    script = "pwd; echo $HOME; uname -n; id -un; umask; stat -c '%a %Y' in"
    assert said(box, script, inputs=["in"]).split("\n")[:-1] == [
        *("/ledgerd/work", "/ledgerd/home", "sandbox", "user", "0022", "644 946684800")
    ]
    assert box.certify()["processes"] == 2


def test_no_look_of_ledgerds_shows_in_the_access_times(box):
    box.write("d/in", "x")
    assert said(box, "stat -c %X . d d/in", inputs=["d"]).split() == ["946684800"] * 3
    assert box.json("check", "p")["repeats"]


def test_what_it_sees(box):
    for name in ("shown", "hidden", "linked", "../home/data/x"):
        box.write(name, "x")
    paths = ["{root}/shown", "{root}/hidden", "linked", f"{box.env['HOME']}/data/x", str(box.key)]
    script = "; ".join(
        f"test -e {path}; echo $?; (echo > {path}) 2> /dev/null; echo $?" for path in paths
    )
    keys = {"reads": ["shown", "~/data"], "inputs": [{"path": "linked", "link": True}]}
    assert said(box, script, **keys).split()[::2] == list("01001")
    assert [(box.path / name).read_text() for name in ("shown", "hidden", "linked")] == ["x"] * 3


def test_the_ledger_and_the_keys_are_covered_even_inside_what_it_reads(box):
    script = f"find {{root}}/.ledger {box.key.parents[1]} -type f; ls {{root}}"
    assert said(box, script, reads=["{root}", "~"]) == "ledgerd.toml\n"


def test_it_has_its_own_loopback_only(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = (
            f"from socket import *; print(socket().connect_ex({server.getsockname()}) != 0);"
            "s = create_server(('127.0.0.1', 0)); print(socket().connect_ex(s.getsockname()))"
        )
        assert said(box, [sys.executable, "-c", script]) == "True\n0\n"


def test_a_venv_in_the_project_comes_along_and_is_traced(box):
    Venv(box).install("Lib", "1.0", "SCORE = 7")
    run = ["python", "-c", "import lib_module; print(lib_module.SCORE)"]
    assert said(box, run, trace=True) == "7\n"
    box.cli("policy", "set", "require=traced,sandboxed")
    trace = box.certify()["trace"]
    assert ({"name": "python:lib", "version": "1.0"} in trace["packages"], trace["undeclared"]) == (
        True,
        [],
    )


@pytest.mark.parametrize(("script", "status"), [("kill -SEGV $$", "SIGSEGV"), ("exit 139", "139")])
def test_a_signal_is_told_from_a_status(box, script, status):
    box.declare(script, sandbox=True, exit="any")
    assert box.run()["exit"] == status


def test_standard_input_pipes_timeouts_and_strays(box):
    box.write("in", "piped\n")
    assert said(box, "cat; yes | head -n 1", stdin="in") == "piped\ny\n"
    box.declare("sleep 600", sandbox=True, timeout=0.3)
    assert box.run(code=1)["cause"].startswith("timed out")
    box.declare("setsid sleep 600 & echo hello", sandbox=True)
    assert "were killed" in box.cli("run", "p").stderr


def test_it_ends_with_ledgerd(box):
    box.declare("setsid sleep 600 & touch up; wait", sandbox=True)
    client = box.start("run", "p")
    wait_for(lambda: any(box.scratch.glob("*/work/up")), "the run")
    client.kill()
    client.communicate()
    wait_for(lambda: not box.processes(), "the sandbox to end")


def test_a_failure_names_what_it_was_denied(box):
    box.write("../home/weights", "x")
    box.declare(f"cat {box.env['HOME']}/weights", sandbox=True)
    assert "has not got: ~/weights" in box.cli("run", "p", code=1).stdout
    assert box.kinds() == ["run"]


def test_a_failure_before_the_program_starts_is_void(box):
    box.write("game", "#!/bin/sh\n", 0o755)
    box.declare(["{root}/game"], sandbox=True)
    assert box.run(code=2)["end"] == "void"


def test_no_weaker_sandbox_is_ever_used(box):
    for keys, cause in (
        ({"reads": ["gone"]}, "there is no"),
        ({"workdir": "in-place"}, "in-place"),
    ):
        box.declare(f"touch {box.outside}/ran", sandbox=True, **keys)
        assert cause in box.cli("certify", "p", code=2).text
    box.declare(f"touch {box.outside}/ran", sandbox=True)
    refusing = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"
    box.write("../bin/bwrap", refusing, 0o755)
    assert "apparmor_restrict_unprivileged_userns" in box.cli("certify", "p", code=2).text
    (check,) = (one for one in box.json("doctor", code=1)["checks"] if one["state"] == "failed")
    assert (check["name"], "container" in check["fix"]) == ("sandbox", True)
    assert (box.kinds(), os.listdir(box.outside)) == ([], [])


def test_it_is_required_before_any_run_and_reproduced(box):
    box.cli("policy", "set", "require=sandboxed")
    box.declare("pwd")
    assert (box.certify(code=1)["refusal"]["rule"], box.kinds()) == ("required", ["policy"])
    box.declare("pwd", sandbox=True)
    assert box.json("reproduce", box.certify()["row"], "--yes")["agrees"]


def test_a_factor_that_cannot_reach_it_is_not_tested(box):
    box.declare("umask", sandbox=True)
    done = box.json("check", "p", "--gap=0", "--factor=umask", "--factor=user", code=1)
    assert (done["sensitive_to"], list(done["not_tested"])) == (["umask"], ["user"])


def test_the_clock_and_entropy_reach_into_it(box):
    box.declare("date +%Y; od -N8 /dev/urandom", sandbox=True)
    done = box.json("check", "p", "--gap=0", "--factor=entropy", "--factor=clock", code=1)
    assert (done["sensitive_to"], done["cured_by"]) == (["clock", "entropy"], ["entropy"])
