"""From a project that has never seen ledgerd to a traced row."""

import tomllib

import pytest
from box import need
from sources import Venv, commit

import ledgerd


def add(box, *command, name="p", **options):
    return box.json("add", name, "--gap=0", "--", *command, **options)


def test_inputs_outputs_and_a_row(empty):
    for name in ("in [1].txt", "unused", "lib/a", "lib/b"):
        empty.write(name, name)
    done = add(empty, "sh", "-c", "cat in* lib/* > out; mkdir d; echo $0 > d/x; echo done", "{x}")
    written = tomllib.loads((empty.path / "ledgerd.toml").read_text())["procedures"]["p"]
    assert written == done["procedure"]
    assert (written["inputs"], written["route"]) == (["in [[]1].txt", "lib"], "fresh")
    assert written.keys() == {"run", "route", "inputs", "outputs"}
    assert written["outputs"] == {"d": "d", "out": "out", "stdout": {"from": "stdout"}}
    assert (done["trace"]["undeclared"], empty.kinds()) == ([], ["run", "run", "row"])
    assert not (empty.path / "out").exists()


@pytest.mark.parametrize(
    ("script", "inputs"),
    [
        ("cat data/a", ["data/a"]),
        ("cat data/*", ["data"]),
        ("cat data/a 2> /dev/null || echo fallback", ["data/a"]),
        ("cat *.csv", ["big.csv"]),
        ("test -e cache || cp data/a cache; cat cache", ["data/a"]),
    ],
)
def test_ignored_data_is_taken_and_what_it_makes_itself_is_not(empty, script, inputs):
    empty.write(".gitignore", "data\ncache\n*.csv\n")
    for name in ("data/a", "data/b", "cache", "big.csv"):
        empty.write(name, name)
    commit(empty)
    assert add(empty, "sh", "-c", script)["procedure"]["inputs"] == inputs


def test_stale_objects_that_nothing_ignores_and_a_program_that_is_needed(empty):
    need("cc", "make")
    empty.write("main.c", '#include <stdio.h>\nint main() { puts("hi"); }')
    empty.write("Makefile", "main: main.o\n")
    empty.sh("make")
    found = add(empty, "make", "-s")["procedure"]
    assert (found["inputs"], list(found["outputs"])) == (["Makefile", "main.c"], ["main", "main.o"])
    assert add(empty, "./main", name="q")["procedure"]["inputs"] == ["main"]


def test_a_failure_among_many_ignored_files_is_still_a_failure(empty):
    empty.write(".gitignore", "*.log\n")
    for number in range(30):
        empty.write(f"{number}.log", "")
    assert add(empty, "sh", "-c", "ls; exit 3", code=1)["runs"][0]["exit"] == "3"


def test_variables_packages_and_no_secret_or_home(empty):
    path = empty.env["PATH"]
    (venv := Venv(empty)).install("Lib", "1.0", "")
    empty.env["PATH"] = path
    empty.write("t.py", "import lib_module; print(1)")
    env = {"OMP_NUM_THREADS": "3", "CUDA_VISIBLE_DEVICES": "0", "MKL_LICENSE_KEY": "hunter2"}
    env |= {"API_TOKEN": "hunter2", "XLA_FLAGS": f"--dump={empty.env['HOME']}"}
    done = add(empty, ".venv/bin/python", "t.py", env=env)
    found = done["procedure"]
    assert (found["run"], found["inputs"]) == (["{root}/.venv/bin/python", "t.py"], ["t.py"])
    venv.install("Lib", "2.0", "")
    assert empty.run("p", env=env)["subject"] == done["runs"][0]["subject"]
    assert found["env"] == {"OMP_NUM_THREADS": "3"}
    assert found["pass_env"] == ["CUDA_VISIBLE_DEVICES", "MKL_LICENSE_KEY", "XLA_FLAGS"]
    log = empty.git("log", "--patch")
    assert ("hunter2" in log, str(empty.top) in log) == (False, False)
    for word in (f"{empty.env['HOME']}/data", "--token=hunter2"):
        add(empty, "echo", word, name="q", code=2)


def test_one_that_differs_is_written_down_and_nothing_is_recorded(empty):
    done = add(empty, "sh", "-c", "echo pid $$", code=1)
    assert (done["row"], done["groups"][0]["cause"], empty.ledger.exists()) == (None, "PID", False)
    assert "[procedures.p]" in (empty.path / "ledgerd.toml").read_text()


def test_its_last_hint_works_once_the_noise_is_masked(empty):
    said = empty.cli("add", "p", "--gap=0", "--", "sh", "-c", "echo $$; echo a", code=1).stdout
    with (empty.path / "ledgerd.toml").open("a") as file:
        file.write('masks."/0" = "the process ID"\n')
    assert "certified: p" in empty.sh("sh", "-c", said.split("`")[-2]).stdout


def test_one_that_fails_or_cannot_start_writes_nothing(empty):
    assert "| oops" in empty.cli("add", "p", "--", "sh", "-c", "echo oops >&2; exit 3", code=1).text
    add(empty, "no-such-program", code=2)
    assert not any(empty.path.iterdir())


@pytest.mark.parametrize(
    "old", ["", "# mine", "\ufeff[procedures.q]\r\nrun = 'x'\r\nroute = 'r'\r\n"]
)
def test_it_appends_to_the_file_as_it_was_saved(box, old):
    file = box.write("ledgerd.toml", old)
    assert add(box, "echo", 'a "b"\n', name="a.b")["row"]
    assert file.read_bytes().startswith(old.encode())
    before = file.read_bytes()
    add(box, "echo", "other", name="a.b", code=2)
    assert file.read_bytes() == before


def test_a_ledger_that_is_named_is_made_there(empty):
    place = empty.outside / "ledger"
    assert add(empty, "echo", "a", env={"LEDGERD_LEDGER": str(place)})["new_ledger"] == str(place)


def test_from_python(empty, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(empty.outside))
    empty.write("in", "x")
    ledger = ledgerd.Ledger.init(empty.path)
    assert ledger.add("p", "cat in", gap=0).row.standing == "certified"
    assert ledger.certify("p", trace=True).data["trace"]["complete"]
    assert ledger.matches("p")
    assert ledgerd.check("cat in", cwd=empty.path, gap=0, trace=True).data["trace"]["complete"]


def test_a_python_project_of_several_modules(empty):
    empty.write("main.py", "import util\nfrom pkg import deep\nprint(util.x, deep.y)")
    empty.write("util.py", "x = 1")
    empty.write("pkg/__init__.py", "")
    empty.write("pkg/deep.py", "y = 2")
    commit(empty)
    for name in ("first", "with-bytecode"):
        said = empty.json("add", name, "--gap=0", "--", "python3", "main.py")
        assert said["procedure"]["inputs"] == ["main.py", "pkg", "util.py"]
        assert (list(said["procedure"]["outputs"]), bool(said["row"])) == (["stdout"], True)
        empty.sh("python3", "main.py")
    assert (empty.path / "__pycache__").is_dir()


def test_several_at_once_lose_nothing(empty):
    text = '# Ours.\r\n[procedures.old]  # kept\r\nrun = "echo old"\r\nroute = "fresh"\r\n'
    file = empty.write("ledgerd.toml", text, 0o660)
    empty.write("f", "x\n")
    adds = [empty.start("add", n, "--gap=0", "--", "sh", "-c", f"cat f; echo {n}") for n in "abcd"]
    said = ["".join(one.communicate()) for one in adds]
    assert [one.returncode for one in adds] == [0] * 4, said
    assert empty.standings() == ["certified"] * 4
    data = file.read_bytes().decode()
    assert (data.startswith(text), data.count("\n")) == (True, data.count("\r\n"))
    assert tomllib.loads(data)["procedures"].keys() == {"old", *"abcd"}
    assert file.stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize(
    "text",
    [
        'procedures = { old = { run = "echo old", route = "fresh" } }  # inline',
        'procedures.old.run = "echo old"  # dotted\nprocedures.old.route = "fresh"\n',
        '\ufeff[procedures]\n# a table\nold = { run = "echo old", route = "fresh" }\n',
        '[procedures.old]\nrun = "echo old"\nroute = "fresh"\n[procedures.old.masks]\n# none yet',
    ],
)
def test_any_way_of_writing_the_file_is_kept(box, text):
    file = box.write("ledgerd.toml", text)
    assert box.json("add", "new", "--gap=0", "--", "echo", "new")["row"]
    assert text[text.index("#") :].splitlines()[0] in file.read_text()
    assert box.kept(box.run("old")) == "old\n"


@pytest.mark.parametrize(
    "script",
    [
        "cat data/a; test -e notes && echo there",
        "ls data; cat data/a",
        "cat link",
        "cat linked/a",
        "grep -r a .",
        "cat data/a > made; cat made",
        "cat made; echo new > made",
    ],
)
def test_what_it_writes_passes_the_check_against_the_whole_checkout(empty, script):
    for name in ("data/a", "data/b", "notes", "made", "README.md", "other/c"):
        empty.write(name, name)
    (empty.path / "link").symlink_to("data/a")
    (empty.path / "linked").symlink_to("data")
    commit(empty)
    assert add(empty, "sh", "-c", script)["row"]


def test_no_row_if_the_inputs_that_it_learns_give_another_result(empty):
    for name in ("a", "b"):
        empty.write(name, name)
    commit(empty)
    assert not add(empty, "sh", "-c", "cat a; ls", code=None)["ok"]
    assert "row" not in empty.kinds()
