"""What `add` does to ledgerd.toml, and where it puts a new ledger."""

import tomllib

import pytest
from sources import add, change

import ledgerd


@pytest.mark.parametrize(
    "old", ["", "# mine", "\ufeff[procedures.q]\r\nrun = 'x'\r\nroute = 'r'\r\n"]
)
def test_it_appends_to_the_file_as_it_was_saved(box, old):
    file = box.write("ledgerd.toml", old)
    assert add(box, ["echo", 'a "b"\n'], name="a.b")["row"]
    assert file.read_bytes().startswith(old.encode())
    before = file.read_bytes()
    add(box, "echo other", name="a.b", code=2)
    assert file.read_bytes() == before


def test_a_ledger_that_is_named_is_made_there(empty):
    place = empty.outside / "ledger"
    assert add(empty, "echo a", env={"LEDGERD_LEDGER": str(place)})["new_ledger"] == str(place)


def test_from_python(empty, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(empty.outside))
    empty.write("in", "x")
    ledger = ledgerd.Ledger.init(empty.path)
    assert ledger.add("p", "cat in", gap=0).row.standing == "certified"
    assert ledger.certify("p", trace=True).data["trace"]["complete"]
    assert ledger.matches("p")
    assert ledgerd.check("cat in", cwd=empty.path, gap=0, trace=True).data["trace"]["complete"]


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
    "masks",
    ['masks."stdout:/0" = "mine"  # why\n', '[procedures.p.masks]\n"stdout:/0" = "mine"  # why\n'],
)
def test_update_keeps_masks_comments_and_what_is_pinned(empty, masks):
    change(empty, {"a": "one\n"})
    old = '# Ours.\n[procedures.p]\nrun = "cat a"  # old\nroute = "load"\ninputs = ["a"]\n'
    old += 'outputs = "all"\ntimeout = 99\nenv.OMP_NUM_THREADS = "2"\nenv.GONE = "x"\n' + masks
    file = empty.write("ledgerd.toml", old + '\n[procedures.q]\nrun = "true"\nroute = "r"\n')
    script = "echo $$ > /dev/null; echo x; cat a; date >&2; echo $OMP_NUM_THREADS > out"
    done = add(empty, script, "--update")
    written = tomllib.loads(file.read_text())["procedures"]
    assert (written["p"], written["q"]["run"]) == (done["procedure"], "true")
    assert (written["p"]["route"], written["p"]["timeout"]) == ("load", 99)
    assert (written["p"]["env"], "inputs" in written["p"]) == ({"OMP_NUM_THREADS": "2"}, False)
    assert written["p"]["masks"].keys() == {"stdout:/0", "stderr:/*"}
    assert all(comment in file.read_text() for comment in ("# Ours.", "# why"))
    assert (empty.path / "out").read_text() == "2\n"
    assert empty.json("add", "p", "--update", "--gap=0")["row"] == done["row"]


def test_update_leaves_alone_what_is_extended(empty):
    change(empty, {"a": "one\n"})
    base = '[procedures.base]\nroute = "load"\ntimeout = 9\n'
    file = empty.write("ledgerd.toml", f'{base}[procedures.p]\nextends = "base"\nrun = "true"\n')
    assert add(empty, "cat a", "--update")["row"]
    assert (file.read_text().startswith(base), file.read_text().count("timeout")) == (True, 1)
