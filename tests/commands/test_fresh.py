"""A run that leans on a cache, a server or the network gives no yes, unless that is trusted."""

import os
import socket
import sys
import tomllib
from pathlib import Path

import pytest
from box import need
from sources import commit

CACHED = "[ -f $C/obj ] || head -c 16 /dev/urandom > $C/obj; cat $C/obj > app.bin"


@pytest.fixture(autouse=True)
def _traced(request):
    if "box" in request.fixturenames:
        request.getfixturevalue("box").traces = True


def not_fresh(box, *words):
    """The one reason of a command that exits 2 for that."""
    said = box.json(*words, code=2)
    reasons = said["why_not"] if "why_not" in said else said["procedures"][0]["why_not"]
    assert {one["kind"] for one in reasons} == {"not-fresh"}, reasons
    return reasons[0]


def refused(box, *more):
    return not_fresh(box, "certify", "p", "--gap=0", *more)


def paste(box, reason):
    line = reason["next"][reason["next"].index("trusts = ") :].splitlines()[0]
    file = box.path / "ledgerd.toml"
    kept = [one for one in file.read_text().splitlines() if not one.startswith("trusts = ")]
    at = kept.index("[procedures.p]") + 1
    file.write_text("\n".join([*kept[:at], line, *kept[at:], ""]))


def cached(box, **keys):
    box.declare(CACHED, outputs=["app.bin"], env={"C": str(box.outside)}, **keys)


def test_a_cache_is_refused_cold_and_warm_and_its_cure_works(box):
    cached(box)
    commit(box)
    reason = refused(box)
    assert f"{box.outside}/obj" in reason["message"]
    refused(box)
    refused(box, "--again")
    assert box.cli("status", "p", code=None).returncode
    assert "row" not in box.kinds()
    paste(box, reason)
    row = box.certify()["row"]
    assert box.record(row)["trusts"] == {f"{box.outside}/obj": "your reason"}
    commit(box)
    assert box.json("status", "p")["ok"]
    assert "your reason" in box.cli("gate", "HEAD").stdout


def test_another_subject_of_the_procedure_does_not_escape(box):
    box.write("in", "1")
    cached(box, inputs=["in"])
    refused(box)
    box.write("in", "2")
    assert "earlier run had left" in refused(box)["message"]


@pytest.mark.parametrize("words", [["run", "p"], ["check", "p", "--gap=0"]])
def test_a_cache_that_an_untraced_run_filled(box, words):
    cached(box)
    box.cli(*words, code=None)
    refused(box)


def test_a_later_lapse_takes_the_yes_from_status_the_gate_which_and_export(box):
    command = f"echo 1 > app.bin; if [ -w {box.scratch}/../later ]; then echo 1 > $C/obj; fi"
    box.declare(command, outputs=["app.bin"], env={"C": str(box.outside)})
    commit(box)
    row = box.certify()["row"]
    box.cli("gate", "HEAD")
    (box.top / "later").touch()
    refused(box, "--again")
    box.write("app.bin", "1\n")
    for words in (["status", "p"], ["which", "app.bin", "--certified"], ["export", row]):
        not_fresh(box, *words)
    assert "not fresh" in box.cli("gate", "HEAD", code=2).text


def test_real_ccache(box):
    need("ccache", "cc")
    box.write("f.c", "int f(void) { return 1; }\n")
    keys = {"inputs": ["f.c"], "outputs": ["f.o"]}
    command, shared = ["ccache", "cc", "-c", "f.c"], {"CCACHE_DIR": f"{box.outside}/ccache"}
    # Its own folder of temporary files may be one in /run.
    own = {"CCACHE_TEMPDIR": "ccache-tmp"}
    box.declare(command, env=own, **keys)  # Its cache is then in each run's own home.
    assert box.certify()["row"]
    box.declare(command, env=own | shared | {"CCACHE_DISABLE": "1"}, **keys)
    assert box.certify()["row"]
    box.declare(command, env=own | shared, **keys)
    paste(box, refused(box))
    assert list(box.record(box.certify()["row"])["trusts"]) == [shared["CCACHE_DIR"]]
    box.write("f.c", "int f(void) { return 2; }\n")
    assert box.certify()["row"]


def test_a_product_outside_cannot_be_trusted(box):
    command = ["sh", "-c", 'mkdir -p "$0"; echo $$ > "$0/app.bin"; echo built', "{to}"]
    box.declare(command)
    reason = refused(box, f"to={box.outside}/stage")
    assert "trusts =" not in reason["next"] and "own folder" in reason["next"]
    before = box.tip()
    (box.top / "alias").symlink_to(box.outside)
    for path in (box.outside, box.outside / "stage", box.outside / "stage/app.bin", "../alias"):
        box.declare(command, trusts={str(path): "it is fine"})
        said = box.cli("certify", "p", f"to={box.outside}/stage", code=2).stderr
        assert "cannot be trusted" in said
    assert box.tip() == before


def test_in_place_a_file_is_a_lapse_only_if_the_next_run_reads_it(box):
    keys = {"outputs": ["app.bin"], "workdir": "in-place"}
    box.declare("echo 1 > app.bin; echo $$ > notes.txt", **keys)
    assert box.certify()["row"]
    box.declare(CACHED, env={"C": "."}, **keys)
    reason = refused(box)
    assert reason["message"].endswith("{root}/obj")
    paste(box, reason)
    assert box.certify()["row"]


def test_in_place_an_output_that_is_its_own_cache(box):
    command = "x=$(cat out || echo $$); echo $x > out"
    box.declare(command, outputs=["out"], workdir="in-place")
    refused(box)


@pytest.mark.parametrize("family", ["path", "abstract", "tcp"])
def test_a_server_that_it_did_not_start(box, family, monkeypatch):
    monkeypatch.chdir(box.outside)  # A socket's own path must be short.
    address = {"path": "s", "abstract": f"\0fresh-{os.getpid()}", "tcp": ("127.0.0.1", 0)}[family]
    kind = "AF_INET" if family == "tcp" else "AF_UNIX"
    with socket.socket(getattr(socket, kind)) as server:
        server.bind(address)
        server.listen()
        code = f"socket.socket(socket.{kind}).connect({server.getsockname()!r})"
        box.write("t.py", f"import os, socket\nos.chdir('{box.outside}')\n{code}\nprint(1)")
        box.declare([sys.executable, "-I", "-S", "t.py"], inputs=["t.py"])
        reason = refused(box)
        assert "server on this host" in reason["message"]
        paste(box, reason)
        assert box.certify()["row"]


def test_its_own_home_tmp_and_sockets_are_no_lapse_however_long_the_path(box):
    box.env["LEDGERD_SCRATCH"] = str(box.scratch / ("long" * 30))
    box.write(
        "t.py",
        "import multiprocessing, os, tempfile\n"
        "if __name__ == '__main__':\n"
        "    tmp, home = os.environ['TMPDIR'], os.environ['HOME']\n"
        "    print(os.listdir(tmp), os.listdir(home), tempfile.gettempdir() == tmp)\n"
        "    for folder in tmp, home: open(folder + '/cache', 'w')\n"
        "    with multiprocessing.Manager() as m: print(m.list([1, 2])[1])\n"
        "    print(tmp, file=open('where', 'w'))\n",
    )
    outputs = {"stdout": {"from": "stdout"}, "where": "where"}
    box.declare([sys.executable, "t.py"], inputs=["t.py"], outputs=outputs, workdir="fixed")
    run = box.certify()["runs"][-1]
    assert box.kept(run) == "[] [] True\n2\n"
    assert not os.path.lexists(Path(box.kept(run, "where").strip()).parent)
    assert box.json("status", "p")["ok"]


def test_npm_is_told_not_to_look_for_its_updates(box):
    box.write("package.json", "{}")
    box.declare("echo $npm_config_update_notifier", trace=False)
    assert box.kept(box.run()) == "false\n"


def test_which_shows_what_the_row_trusts(box):
    cached(box, trusts={str(box.outside): "a cache of ours"})
    box.cli("get", f"{box.certify()['row']}:app.bin", "-o", "app.bin")
    assert "a cache of ours" in box.cli("which", "app.bin", "--certified").stdout


def test_a_procedure_may_set_its_own_tmpdir(box):
    box.declare("echo $TMPDIR", env={"TMPDIR": "."}, trace=False)
    assert box.kept(box.run()) == ".\n"


def test_a_cache_in_the_home_is_named_and_trusted_without_it(box):
    home = box.env["HOME"]
    box.env["C"] = f"{home}/.cache"
    box.declare(f"mkdir -p $C; {CACHED}", outputs=["app.bin"], pass_env=["C"])
    assert refused(box)["message"].endswith("~/.cache/obj")
    trusts = {f"{home}/.cache/": f"it is in {home}/.cache"}
    box.declare(f"mkdir -p $C; {CACHED}", outputs=["app.bin"], pass_env=["C"], trusts=trusts)
    assert box.record(box.certify()["row"])["trusts"] == {"~/.cache": "it is in ~/.cache"}
    assert home not in box.git("log", "--patch")


def test_add_gives_the_command_that_trusts_a_cache(empty):
    empty.write("build.sh", f"C={empty.outside}; {CACHED}")
    reason = not_fresh(empty, "add", "p", "--gap=0", "--", "sh", "build.sh")
    assert ("left files" in reason["message"], empty.kinds()) == (True, ["run"])
    empty.sh("sh", "-c", reason["next"].split("`")[-2] + " --gap=0")
    written = tomllib.loads((empty.path / "ledgerd.toml").read_text())["procedures"]["p"]
    assert written["trusts"] == {f"{empty.outside}/obj": "your reason"}


def test_add_and_a_product_outside(empty):
    command = ["--", "sh", "-c", 'echo $$ > "$0/app.bin"; echo built', str(empty.outside)]
    assert "--trust" not in not_fresh(empty, "add", "p", *command)["next"]
    (empty.outside / "app.bin").unlink()
    for trust in (f"{empty.outside}=fine", "network", "network= ", "=why"):
        empty.cli("add", "q", "--trust", trust, *command, code=2)
    assert (empty.kinds(), os.listdir(empty.outside)) == (["run"], [])


def test_check_says_the_same(empty):
    empty.write("build.sh", f"C={empty.outside}; {CACHED}")
    words = ["check", "--trace", "--gap=0", "--", "sh", "build.sh"]
    assert "left files" in not_fresh(empty, *words)["message"]
    said = empty.cli(*words, code=2).stdout
    assert "cannot tell" in said and "earlier run had left" in said
    assert empty.cli("check", "--trace", "--gap=0", "--", "sh", "-c", "echo 1 | tee $TMPDIR/x")


def test_check_in_place(empty):
    empty.write("build.sh", f"C=.; {CACHED}")
    words = ["--trace", "--gap=0", "--workdir=in-place", "-i", "build.sh", "-o", "app.bin"]
    not_fresh(empty, "check", *words, "--", "sh", "build.sh")
