"""From a project that has never seen ledgerd to a row: the user's own run, and a clean one."""

import os
import pty
import re
import signal
import subprocess
import tomllib

import pytest
from box import LEDGERD, need, wait_for
from sources import Venv, add, change, commit, git

RANDOM = "od -An -N8 /dev/urandom"


def ends(done):
    return [(run["instrument"], run["end"], bool(run["trace"])) for run in done["runs"]]


TWO = [("here", "complete", True), (None, "complete", False)]
THREE = [("here", "void", False), (None, "complete", False), ("trace", "complete", True)]


def in_home(box, name, text="x\n"):
    return box.write(box.top / "home" / name, text)


def follow(box, said, **options):
    """Runs the last command that the answer prints."""
    return box.sh("sh", "-c", re.findall(r"`([^`]*ledgerd add[^`]*)`", said)[-1], **options)


def test_the_first_run_is_the_users_own_and_one_more_makes_a_row(empty):
    change(empty, {"in": "a\n", "unused": "b\n", ".gitignore": "out\n"})
    said = empty.cli("add", "p", "--gap=0", "--", "sh", "-c", "cat in > out; echo hi; echo oh >&2")
    assert (said.stdout.startswith("hi\n"), said.stderr.startswith("oh\n")) == (True, True)
    assert ((empty.path / "out").read_text(), empty.kinds()) == ("a\n", ["run", "run", "row"])
    written = tomllib.loads((empty.path / "ledgerd.toml").read_text())["procedures"]["p"]
    assert written | {"run": ""} == {
        "run": "",
        "route": "fresh",
        "checkout": True,
        "outputs": "all",
    }
    assert empty.json("which", "out", "--certified")["ok"]
    assert not any(empty.scratch.iterdir())
    empty.assert_sound()
    commit(empty)
    assert empty.json("gate", "HEAD", "p", "--artifact", "out")["ok"]


def test_a_quick_command_is_run_until_the_clock_has_moved(empty):
    change(empty, {"in": "a\n"})
    done = empty.json("add", "p", "--", "sh", "-c", "date +%S > out", code=1)
    assert done["row"] is None


@pytest.mark.parametrize(
    "script",
    [
        f"{RANDOM} > out",
        f"echo same; {RANDOM} >&2",
        f"echo same; mkdir ~/runs; {RANDOM} > ~/runs/model",
        f"echo same > out; {RANDOM} > train.log",
        "date +%s%N > out",
        "echo $$ > out",
        f'echo same > "out-$({RANDOM} | tr -dc 0-7 | tr 0-7 a-h)"',
    ],
)
def test_what_differs_is_dissent_and_stays_so(empty, script):
    change(empty, {"in": "a\n"})
    said = empty.cli("add", "p", "--gap=0", "--", "sh", "-c", script, code=1).stdout
    answer = said[said.index("no row") :].splitlines()
    assert (len(answer) <= 10, answer[-2].startswith("next: ")) == (True, True)
    assert empty.kinds() == ["run", "run"]
    assert empty.certify(code=1)["refusal"]["rule"] == "dissent"


def test_a_run_that_differed_by_chance_is_not_forgotten(empty):
    change(empty, {"in": "a\n"})
    add(empty, "if [ -d .git ]; then echo bad; else echo good; fi > out", code=1)
    assert empty.certify("p", "--again", code=1)["refusal"]["rule"] == "dissent"


MAKEFILE = "app: a.o\n\tcat a.o > app; {}\na.o: a.c\n\tcp a.c a.o\n"


def built(box, more="true"):
    need("make")
    change(box, {"Makefile": MAKEFILE.format(more), "a.c": "a\n"})
    box.sh("make")


def test_a_checkout_that_is_built_takes_a_third_run(empty):
    built(empty)
    done = add(empty, ["make"])
    assert (ends(done), done["own_result"]) == (THREE, "certified")
    assert (done["trace"]["run"], "inputs" in done["procedure"]) == (done["runs"][2]["id"], False)


def test_it_may_be_called_from_a_makefile(empty):
    need("make")
    change(empty, {"Makefile": MAKEFILE.format("true"), "a.c": "a\n"})
    assert ends(add(empty, ["make"], env={"MAKELEVEL": "1"})) == TWO
    empty.cli("status", "p", env={"MAKELEVEL": "2"})


def test_and_is_no_yes_for_a_build_that_does_not_repeat(empty):
    built(empty, f"{RANDOM} >> app")
    assert add(empty, ["make"], code=1)["row"] is None


def test_a_stale_product_that_make_leaves_alone_is_not_the_rows(empty):
    built(empty)
    empty.write("app", "tampered\n")
    done = add(empty, ["make"], code=1)
    assert (bool(done["row"]), done["own_result"]) == (True, "differs")


def test_one_that_builds_on_a_stale_object_dissents_and_names_it(empty):
    built(empty)
    (empty.path / "app").unlink()
    empty.write("a.o", "stale\n")
    said = empty.cli("add", "p", "--gap=0", "--", "make", code=1).stdout
    assert "only your own run read a.o" in said
    for name in ("a.o", "app"):
        (empty.path / name).unlink()
    empty.sh("sh", "-c", re.search("`(ledgerd set-aside.*?)`", said)[1])
    assert "certified: p" in follow(empty, said).stdout


def test_a_run_that_read_a_cache_is_never_the_trace(empty):
    change(empty, {"in": "a\n"})
    in_home(empty, ".cache/tool/out", "a\n")
    script = "cp ~/.cache/tool/out out 2> /dev/null || cp in out"
    done = add(empty, script)
    assert ends(done) == [("here", "complete", False), *THREE[1:]]
    assert "reads" not in done["procedure"]
    in_home(empty, ".cache/tool/out", "b\n")
    assert add(empty, f"{script}; true", name="q", code=1)["row"] is None


@pytest.mark.parametrize("script", ["pwd > out", "echo ~ > out", 'echo x > "$(pwd | tr / -)x"'])
def test_a_product_that_holds_its_folder_gets_a_fixed_one(empty, script):
    change(empty, {"in": "a\n"})
    done = add(empty, script.replace('> "', '> "./'))
    assert (ends(done), done["own_result"]) == (THREE, "folder")
    assert done["procedure"]["workdir"] == "fixed"
    assert str(empty.path) not in empty.git("log", "--patch")


def test_but_that_does_not_excuse_another_text(empty):
    change(empty, {"in": "a\n"})
    script = "pwd > out; if [ -d .git ]; then echo longer; else echo short; fi > table"
    said = empty.cli("add", "p", "--gap=0", "--", "sh", "-c", script, code=1).stdout
    assert ("  table" in said, "row" in empty.kinds()) == (True, False)


def test_one_that_is_not_fresh_and_differs_is_told_both(empty):
    change(empty, {"b.sh": f"[ -d .git ] || : > {empty.outside}/cache; pwd > a; date +%s%N > out"})
    said = empty.cli("add", "p", "--gap=0", "--", "sh", "b.sh", code=2).stdout
    assert ("--trust" in said, "and its runs differ" in said) == (True, True)
    assert empty.json("suggest-masks", "p")["runs"] == 2


def test_a_mode_that_no_clone_would_have_is_named_with_its_cure(empty):
    change(empty, {"in": "a\n"})
    (empty.path / "in").chmod(0o666)
    done = add(empty, "tar cf out.tar --mtime=@0 in", code=1)
    assert [one["cause"] for one in done["groups"] if "mode" in one["path"]] == ["file mode"]


def test_the_date_of_a_file_in_a_product_is_called_a_clock(empty):
    change(empty, {"in": "a\n"})
    os.utime(empty.path / "in", (10**9, 10**9))
    done = add(empty, "date -r in +%F > out", code=1)
    assert [one["cause"] for one in done["groups"]] == ["clock"]


def test_a_log_that_is_added_to_is_no_dissent(empty):
    change(empty, {"in": "a\n"})
    empty.write("run.log", "earlier\n" * 3)
    assert ends(add(empty, "cp in out; echo now >> run.log")) == THREE


def test_tracked_files_that_it_overwrites_are_excepted(empty):
    change(empty, {"list": "a\nb\n", "gen/a": "old", "gen/b": "old", "top": "old"})
    done = add(empty, "for n in $(cat list); do echo $n > gen/$n; done; echo new > top")
    assert (done["procedure"]["except"], ends(done)) == (["gen", "top"], TWO)
    assert done["procedure"]["inputs"] == [{"path": "gen", "empty": True}]
    assert done["runs"][0]["source"]["clean"]
    commit(empty)
    assert empty.json("gate", "HEAD", "p")["ok"]


def test_one_that_changes_its_own_input_is_void_and_the_next_runs_count(empty):
    change(empty, {"in": "b\na\n"})
    done = add(empty, "sort -o in in; cat in")
    assert (ends(done), done["own_result"]) == (THREE, "certified")


@pytest.mark.parametrize(
    ("script", "inputs"),
    [
        ("cat data/a", ["data/a"]),
        ("cat data/*", ["data"]),
        ("cat *.csv data/b", ["big.csv", "data/b"]),
        ("test -e cache || cp data/a cache; cat cache", ["data/a"]),
        ("cat data/a > /dev/null 2>&1; echo same", None),
    ],
)
def test_ignored_files_are_given_only_if_it_fails_without(empty, script, inputs):
    change(empty, {".gitignore": "data\ncache\n*.csv\n"})
    for name in ("data/a", "data/b", "cache", "big.csv"):
        empty.write(name, "data\n")
    done = add(empty, f"set -e; {script}" if inputs else script)
    assert (done["procedure"].get("inputs"), "failed" in str(ends(done))) == (inputs, False)
    assert empty.kinds().count("run") == len(done["runs"])


@pytest.mark.parametrize("name", ["settings", "~/.tool/settings"])
def test_a_file_that_changes_the_result_quietly_is_named_with_a_cure(empty, name):
    change(empty, {".gitignore": "settings\n"})
    empty.write("settings", "mine\n"), in_home(empty, ".tool/settings", "mine\n")
    script = f"cat {name} > out 2> /dev/null; true"
    said = empty.cli("add", "p", "--gap=0", "--", "sh", "-c", script, code=1).stdout
    assert f"only your own run read {name}" in said
    assert "certified: p" in follow(empty, said).stdout
    empty.write("settings", "other\n"), in_home(empty, ".tool/settings", "other\n")
    empty.cli("status", "p", code=1)


def test_an_ignored_program_is_given_too(empty):
    change(empty, {".gitignore": "tool\n"})
    empty.write("tool", "#!/bin/sh\necho hi\n", 0o755)
    assert add(empty, ["./tool"])["procedure"]["inputs"] == ["tool"]


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_store_in_the_home_is_lent_and_is_in_the_toolchain(empty, is_linked):
    change(empty, {"in": "a\n"})
    if is_linked:
        (empty.top / "home/.rustup").symlink_to(empty.outside)
    file = in_home(empty, ".rustup/settings")
    done = add(empty, "cat ~/.rustup/settings")
    assert (done["procedure"]["reads"], ends(done)) == (["~/.rustup"], TWO)
    file.write_text("other\n")
    assert empty.json("status", "p", code=1)["why_not"][0]["kind"] == "stale"


def test_node_modules_are_copied_with_their_links_and_without_their_cache(empty):
    change(empty, {".gitignore": "node_modules\n", "pkg/text": "ours\n"})
    tool = empty.write("node_modules/tool/cli", "#!/bin/sh\ncat node_modules/pkg/text\n", 0o755)
    empty.write("node_modules/.cache/old", "")
    (empty.path / "node_modules/.bin").mkdir()
    (empty.path / "node_modules/.bin/tool").symlink_to("../tool/cli")
    (empty.path / "node_modules/pkg").symlink_to("../pkg")
    done = add(
        empty, "node_modules/.bin/tool; mkdir -p node_modules/.cache; : > node_modules/.cache/n"
    )
    assert (done["procedure"]["reads"], ends(done)) == (["node_modules"], TWO)
    commit(empty)
    empty.write("pkg/text", "edited\n")
    assert empty.certify("p", "--rev", "HEAD", "--again")["row"] == done["row"]
    empty.write("pkg/text", "ours\n")
    tool.write_text(tool.read_text() + "\n")
    assert empty.json("status", "p", code=1)["why_not"][0]["kind"] == "stale"


def test_an_editable_install_is_pointed_at_the_runs_own_copy(empty):
    change(empty, {".gitignore": ".venv\n", "src/clf/__init__.py": "x = 1\n"})
    change(empty, {"t.py": "import clf, lib._version; print(clf.x)"})
    venv = Venv(empty)
    empty.write(venv.site / "lib/_version.py", "")
    (next(venv.path.glob("lib/*/site-packages")) / "clf.pth").write_text(f"{empty.path}/src\n")
    done = add(empty, ["python", "t.py"])
    assert "reads" not in done["procedure"]
    assert (done["procedure"]["env"], ends(done)) == ({"PYTHONPATH": "{run-folder}/src"}, TWO)
    commit(empty)
    empty.write("src/clf/__init__.py", "x = 2\n")
    assert empty.json("compare", "p", "--base-rev", "HEAD", "--gap=0")["verdict"] == "effect"


def test_a_compiled_file_that_is_older_than_its_source_is_not_clean(empty):
    need("cc")
    change(empty, {".gitignore": "*.so\n", "core.c": "int f(void) { return 4; }"})
    change(empty, {"t.py": "import ctypes; print(ctypes.CDLL('./core.so').f())"})
    empty.sh("cc", "-shared", "-fPIC", "core.c", "-o", "core.so")
    assert add(empty, ["python3", "t.py"])["row"]
    assert "it loaded {root}/core.so" in empty.cli("status", "p").stdout
    change(empty, {"core.c": "int f(void) { return 8; }"})
    assert not any(run["source"]["clean"] for run in empty.certify()["runs"])
    assert "older than core.c" in empty.cli("gate", "HEAD", "p", code=1).stdout


@pytest.mark.parametrize("script", ["{random} > {path}/out", "cd {path}; {random} > out"])
def test_a_script_that_names_the_checkout_cannot_overwrite_the_first_product(empty, script):
    change(
        empty,
        {"b.sh": script.format(random=RANDOM, path=empty.path) + f"\ncat {empty.path}/out"},
    )
    said = empty.cli("add", "p", "--", "sh", "b.sh", code=2).stdout
    assert said.startswith((empty.path / "out").read_text())
    assert "b.sh names your checkout by its absolute path" in said
    empty.certify(code=2)
    assert said.startswith((empty.path / "out").read_text())


def test_nor_read_it(empty):
    change(empty, {"b.sh": f"cp {empty.path}/out out 2> /dev/null || {RANDOM} > out"})
    done = add(empty, ["sh", "b.sh"], code=2)
    assert (done["row"], done["why_not"][0]["kind"]) == (None, "not-fresh")


def test_a_product_left_elsewhere_is_not_overwritten_by_a_clean_run(empty):
    change(empty, {"b.sh": f"{RANDOM} | tee {empty.outside}/model"})
    said = empty.cli("add", "p", "--", "sh", "b.sh", code=2).stdout
    assert said.startswith((empty.outside / "model").read_text())
    assert ("it left files outside its folder" in said, empty.kinds()) == (True, ["run"])


def test_what_it_leaves_in_its_tmpdir_is_not_lost(empty):
    change(empty, {"in": "a\n"})
    said = empty.cli("add", "p", "--gap=0", "--", "sh", "-c", "cp in $TMPDIR/made; echo done")
    place = re.search(r"which is now (\S+)", said.stderr)[1]
    assert os.listdir(place) == ["made"]


def test_variables_that_steer_or_are_named_are_declared_and_no_secret_is(empty):
    change(empty, {"b.sh": 'echo "$VERSION $USER" ${#API_TOKEN} ${#DSN} > out; cat $DATA/x'})
    in_home(empty, "data/x")
    opaque = "https://9f86d081884c7d659a2feaa0c55ad015@example.org/1"
    env = {"VERSION": "1.4", "NODE_ENV": "production", "OTHER": "x", "OMP_NUM_THREADS": "3"}
    env |= {"API_TOKEN": "hunter2222", "DSN": opaque, "DATA": f"{empty.env['HOME']}/data"}
    found = add(empty, ["sh", "b.sh"], env=env)["procedure"]
    declared = {"VERSION": "1.4", "NODE_ENV": "production", "OMP_NUM_THREADS": "3"}
    assert found["env"] == declared | {"DATA": "{run-home}/data"}
    assert (found["pass_env"], found["reads"]) == (["API_TOKEN", "DSN"], ["~/data"])
    log = empty.git("log", "--patch")
    assert not any(text in log for text in ("hunter2", "9f86d08", empty.env["HOME"]))
    for command in ("status", "certify"):
        empty.cli(command, "p", env=env | {"OMP_NUM_THREADS": "8"})
        assert "your VERSION" in empty.cli(command, "p", env=env | {"VERSION": "2"}, code=2).text


@pytest.mark.parametrize("tool", ['echo "$AA" "$ZZ"', 'test "$AA$ZZ" = 12 && echo ok'])
def test_variables_that_nothing_names_are_found_by_trying(empty, tool):
    change(empty, {"in": "a\n"})
    empty.write(empty.top / "bin/tool", f"#!/bin/sh\n{tool}\n", 0o755)
    done = add(empty, ["tool"], env={"AA": "1", "MM": "x", "NN": "", "ZZ": "2"})
    assert (done["procedure"]["env"], bool(done["row"])) == ({"AA": "1", "ZZ": "2"}, True)


def test_options_name_outputs_inputs_and_variables(empty):
    change(empty, {".gitignore": "data\n"})
    empty.write("data", "x\n")
    script = f"cat data > out; cp out ~/copy; {RANDOM} > junk"
    more = ["--output", "out", "--output", "~/copy", "--input", "data", "--env", "MINE"]
    done = add(empty, script, *more, env={"MINE": "1"})
    found = done["procedure"]
    assert (found["outputs"], found["inputs"], found["env"]) == (
        ["out", "~/copy"],
        ["data"],
        {"MINE": "1"},
    )
    assert ends(done) == TWO
    add(empty, "true", "--env", "UNSET", name="q", code=2)


def test_the_version_from_git_is_the_users(empty):
    change(empty, {"b.sh": "git describe --tags --dirty > out 2> /dev/null || echo unknown > out"})
    git(empty, "tag", "v0.9")
    done = add(empty, ["sh", "b.sh"])
    assert (done["procedure"]["git"], ends(done)) == (True, TWO)
    assert (empty.path / "out").read_text() == "v0.9\n"


def test_a_product_with_todays_date_gets_no_row_until_it_is_pinned(empty):
    need("cc")
    change(empty, {"v.c": "const char *built = __DATE__;"})
    said = empty.cli("add", "p", "--gap=0", "--", "cc", "-c", "v.c", code=1).stdout
    assert empty.kinds() == ["run"] * 3
    assert empty.certify(code=1)["why_not"][0]["kind"] == "sensitive"
    assert "certified: p" in follow(empty, said).stdout


def test_the_time_of_todays_commit_needs_no_such_run(empty):
    change(empty, {"b.sh": "git log -1 --format=%cI > out"})
    assert ends(add(empty, ["sh", "b.sh"])) == TWO


def test_a_version_file_that_an_install_wrote_is_lent(empty):
    change(empty, {".gitignore": "_version.py\n"})
    empty.write("pkg/_version.py", "1.0")
    done = add(empty, "cat pkg/_version.py 2> /dev/null || echo unknown")
    assert (done["procedure"]["reads"], ends(done)) == (["pkg/_version.py"], TWO)


@pytest.mark.parametrize(
    ("name", "code"), [("t/b.t", 1), ("t/notes.txt", 0), ("json.py", 1), ("scratch.py", 0)]
)
def test_an_untracked_file_that_the_command_would_find_is_a_no(empty, name, code):
    change(empty, {"t/a.t": "a\n", "main.py": "import json"})
    add(empty, "cat t/*.t; python3 main.py")
    empty.write(name, "\n")
    empty.cli("status", "p", code=code)


def test_with_no_git_it_lists_what_was_read(empty):
    for name in ("in [1].txt", "unused", "lib/a", "lib/b"):
        empty.write(name, name)
    done = add(empty, "cat in* lib/* > out")
    assert (done["procedure"]["inputs"], ends(done)) == (["in [[]1].txt", "lib"], TWO)
    assert "checkout" not in done["procedure"]


def test_with_no_git_a_built_project_is_built_again(empty):
    need("make")
    empty.write("Makefile", f"app: a.txt\n\t{RANDOM} > app\n")
    empty.write("a.txt", "a\n")
    empty.sh("make")
    done = add(empty, ["make"], code=1)
    assert (done["procedure"]["inputs"], done["row"]) == (["Makefile", "a.txt"], None)


def test_one_that_fails_or_cannot_start_leaves_nothing(empty):
    assert "oops" in empty.cli("add", "p", "--", "sh", "-c", "echo oops >&2; exit 3", code=1).stderr
    add(empty, ["no-such-program"], code=2)
    add(empty, ["echo", "--token=hunter2"], code=2)
    assert not any(empty.path.iterdir())


def test_once_records_one_run_and_certify_needs_one_more(empty):
    change(empty, {".gitignore": "data\n"})
    empty.write("data", "x\n")
    done = add(empty, "cp data out; date", "--once", code=2)
    assert (ends(done), done["procedure"]["inputs"]) == (TWO[:1], ["data"])
    assert re.search("not repeated.*source .*toolchain ", empty.cli("status").stdout)
    table = empty.json("table")
    assert (table["rows"], table["standings"]) == ([], {"not-repeated": 1})
    assert table["not_certified"][0]["toolchain"]["os"]
    empty.cli("report", str(empty.outside))
    assert "1 not repeated" in (empty.outside / "badges/p.svg").read_text()
    assert len(empty.certify()["runs"]) == 1


def test_once_in_a_built_checkout_is_neither_evidence_nor_dissent(empty):
    built(empty)
    add(empty, ["make"], "--once", code=2)
    assert len(empty.certify()["runs"]) == 2


def test_once_leaves_the_rest_to_a_daemon(box):
    change(box, {"in": "a\n"})
    box.daemon()
    add(box, "cat in", "--once", code=2)
    assert [job["state"] for job in box.ended_jobs()] == ["done"]
    assert box.standings() == ["certified"]


@pytest.mark.parametrize(
    ("waits_in", "sleep"), [("-d .git", "sleep 61.5"), ("! -d .git", "sleep 62.5")]
)
def test_ctrl_c_loses_nothing(empty, waits_in, sleep):
    change(empty, {"b.sh": f'echo a > out; if [ {waits_in} -a "$SLOW" ]; then {sleep}; fi'})
    empty.env["SLOW"] = "Qx7" * 10  # Passed on, and so not in the subject.
    adding = empty.start("add", "p", "--gap=0", "--", "sh", "b.sh")

    def is_asleep():
        return sleep in subprocess.check_output(["ps", "-eo", "args"], text=True).splitlines()

    wait_for(is_asleep, "the run to wait")
    adding.send_signal(signal.SIGINT)
    assert "`ledgerd certify p` goes on" in adding.communicate()[1]
    del empty.env["SLOW"]
    assert len(empty.certify()["runs"]) == (2 if waits_in == "-d .git" else 1)


def test_a_command_that_asks_at_the_terminal_gets_a_clear_message(empty):
    change(empty, {"answer": "yes\n"})
    ours, theirs = pty.openpty()
    line = [LEDGERD, "add", "p", "--gap=0", "--", "sh", "-c", "read it; echo got $it"]
    how = {"cwd": empty.path, "env": empty.env, "capture_output": True, "text": True}
    with open(ours), open(theirs) as terminal:
        for stdin in ({"stdin": terminal}, {"input": "piped\n"}):
            done = subprocess.run(line, **stdin, **how)
            assert (done.returncode, "`< FILE`" in done.stderr) == (2, True)
    with (empty.path / "answer").open() as file:
        assert subprocess.run(line, stdin=file, **how).stdout.startswith("got yes\n")
    assert empty.kept(empty.run()) == "got yes\n"


def test_a_checkout_past_the_limit_is_refused_before_it_runs(empty):
    change(empty, {"in": "a\n", "large": "x"})
    os.truncate(empty.path / "large", 3 << 30)
    said = empty.cli("add", "p", "--", "sh", "-c", "cp in out", code=2).stderr
    assert ("--input" in said, (empty.path / "out").exists()) == (True, False)
    assert add(empty, "cp in out", "--input", "in")["procedure"]["inputs"] == ["in"]


def test_run_here_adds_a_run_of_the_users_own(empty):
    built(empty)
    add(empty, ["make"])
    assert empty.run("p", "--here", code=2)["end"] == "void"
    for name in ("a.o", "app"):
        (empty.path / name).unlink()
    assert empty.run("p", "--here")["instrument"] == "here"
    assert ((empty.path / "app").exists(), empty.standings()) == (True, ["certified"])
    (empty.path / "app").unlink()
    empty.write("a.o", "stale\n")
    empty.cli("run", "p", "--here", code=1)
    assert empty.json("status", code=1)["rows"][0]["standing"] == "contested"
