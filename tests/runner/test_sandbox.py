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


@pytest.mark.parametrize("is_traced", [False, True])
def test_no_socket_answers_in_a_folder_that_it_reads(box, monkeypatch, is_traced):
    box.write("cache/file", "x")
    script = """from socket import *
import os, sys
os.symlink(sys.argv[1] + "/stream", "link")
print(socket(1).connect_ex(sys.argv[1] + "/stream"), socket(1).connect_ex("link"))
try: socket(1, 2).sendto(b"x", sys.argv[1] + "/datagram")
except OSError as error: print(error.errno)
own = socket(1); own.bind("/tmp/own"); own.listen(); print(socket(1).connect_ex("/tmp/own"))"""
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(1, socket.SOCK_DGRAM) as datagram:
        with monkeypatch.context() as inside:  # So that the kernel lists no path for them.
            inside.chdir(box.path / "cache")
            stream.bind("stream")
            datagram.bind("datagram")
        stream.listen()
        run = [sys.executable, "-c", script, "{root}/cache"]
        box.declare(run, sandbox=True, reads=["cache"], trace=is_traced)
        assert box.kept(box.certify()["runs"][0]).split() == ["111", "111", "111", "0"]
        box.declare([*run[:2], script + "; exit(1)", run[3]], sandbox=True, reads=["cache"])
        assert "a server ({root}/cache/stream)" in box.cli("run", "p", code=1).stdout


def test_nor_one_in_a_folder_that_comes_along(box):
    place = str(Venv(box).path / "s")
    script = f"import socket; print(socket.socket(1).connect_ex({place!r}))"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(place)
        server.listen()
        assert said(box, ["python", "-c", script]).strip() in ("111", "13")


def test_an_environment_at_the_root_does_not_show_the_project(box):
    box.sh(sys.executable, "-m", "venv", "--without-pip", ".")
    (site,) = box.path.glob("lib/*/site-packages")
    box.write(site / "lib_module.py", "SCORE = 7")
    box.write(site / "lib-1.dist-info/RECORD", "lib_module.py,,\n../../../bin/tool,,\n")
    names = ["bin/tool", "bin/ours", "lib/ours.py", "undeclared"]
    for name in names:
        box.write(name, "x")
    script = "import lib_module, os, sys; os.chdir(sys.prefix)\n"
    script += f"print(lib_module.SCORE, *filter(os.path.exists, {names}))"
    assert said(box, ["{root}/bin/python", "-c", script]) == "7 bin/tool\n"


def test_its_temporary_folder_is_its_own(box):
    script = "echo $TMPDIR; ls $TMPDIR; mktemp > /dev/null"
    assert [said(box, script) for _ in range(2)] == ["/ledgerd/tmp\n"] * 2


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
