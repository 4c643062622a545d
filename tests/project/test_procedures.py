"""What ledgerd.toml's keys do to a real run."""

import os
import re
import stat

import pytest

ODD_NAMES = ["a b.txt", "é.txt", 'it\'s "q".txt', "-n.txt", "a[1]*.txt", "$(x);`y`.txt"]


def subject(box, *words, **options):
    return box.json("status", "p", *words, code=None, **options)["subject"]


def test_a_run_gets_only_its_inputs_and_a_minimal_environment(box):
    box.write("in", "x")
    box.write("undeclared", "x")
    box.declare(["env"], env={"A": "{x}", "N": 1}, pass_env=["TOKEN", "UNSET"], note_env=["NOTED"])
    run = box.run("p", "x=1 2", env={"TOKEN": "s3cret", "NOTED": "seen", "OTHER": "x"})
    seen = dict(line.split("=", 1) for line in box.kept(run).splitlines())
    assert seen.pop("HOME").startswith(str(box.scratch))
    assert re.fullmatch(r".*/ledgerd-[\w-]+/tmp", seen.pop("TMPDIR"))
    assert seen == {
        "PATH": box.env["PATH"],
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "TOKEN": "s3cret",
        "A": "1 2",
        "N": "1",
    }
    assert "s3cret" not in box.git("log", "--patch")
    assert box.record(run["id"])["conditions"]["env"] == {"NOTED": "seen"}
    box.declare('ls -A . "$HOME" | grep -v /; cat', inputs=["in"])
    assert box.kept(box.run(input="typed")).split() == [".:", "in"]


def test_what_is_in_the_subject_and_what_is_not(box):
    box.write("in", "x")
    base = {"run": "cat in", "inputs": ["in"]}
    box.declare(**base)
    first = subject(box)
    same = [{"route": "b"}, {"timeout": 5}, {"masks": {"/a": "x"}}, {"fail_on": "x"}, {"exit": 0}]
    same += [{"workdir": "fresh"}, {"tools": ["sh"]}, {"params": {"unused": "1"}}, {"env": {}}]
    same += [{"inputs": [{"path": "./in", "link": True}]}, {"inputs": ["{root}/in", "in"]}]
    same += [{"outputs": {"stdout": {"from": "stdout", "keep": False}}}]
    for keys in same:
        box.declare(**base | keys)
        assert subject(box) == first, keys
    other = [{"run": "cat  in"}, {"env": {"A": "1"}}, {"pass_env": ["A"]}, {"stdin": "in"}]
    other += [{"exit": "any"}, {"workdir": "fixed"}, {"outputs": ["o"]}, {"versions": ["echo 1"]}]
    subjects = {first}
    for keys in other:
        box.declare(**base | keys)
        subjects.add(subject(box))
    assert len(subjects) == len(other) + 1


def test_the_whole_project_as_an_input_leaves_out_the_ledger_and_the_masks(box):
    box.declare("echo hello", inputs=["."])
    first = box.run()["subject"]
    box.declare("echo hello", inputs=["."], masks={"/9": "x"})
    assert subject(box) == first
    box.write("new", "x")
    assert subject(box) != first


def test_a_file_parameter_is_staged_by_its_name_wherever_it_is(box):
    box.declare("echo {save}; cat {save}", inputs=["{save}"], params={"save": "t20.v2.sav.xz"})
    first = box.write("t20.v2.sav.xz", "state")
    run = box.run()
    assert box.kept(run) == "save.sav.xz\nstate"
    moved = first.rename(box.outside / "other.sav.xz")
    assert subject(box, f"save={moved}") == run["subject"]
    (box.path / "sub").mkdir()
    assert subject(box, "save=../../outside/other.sav.xz", cwd=box.path / "sub") == run["subject"]


def test_a_repeated_parameter_is_an_ordered_list(box):
    box.write("a.txt", "A")
    box.write("b.txt", "B")
    box.declare(["cat", "{part...}"], inputs=["{part...}"])
    runs = [box.run("p", f"part={x}.txt", f"part={y}.txt") for x, y in ("ab", "ba")]
    assert [box.kept(run) for run in runs] == ["AB", "BA"]
    assert runs[0]["subject"] != runs[1]["subject"]
    box.declare(["printf", "<%s>", "-D{d...}"])
    assert box.kept(box.run("p", "d=a b", "d=c")) == "<-Da b><-Dc>"


def test_root_is_hashed_unexpanded_and_other_braces_stay(box):
    box.write("tool", "#!/bin/sh\necho 1 2", 0o755)
    box.declare("x=3; {root}/tool | awk '{print}'; echo ${x} {other} '{}'")
    done = box.cli("run", "p")
    assert "{other} stays as it is" in done.stderr
    first = box.run()
    assert box.kept(first) == "1 2\n3 {other} {}\n"
    box.path = box.path.rename(box.top / "moved here")
    assert box.run()["subject"] == first["subject"]


def test_inputs_keep_their_modes_and_times(box):
    for path in (box.write("d/e/f", "x", 0o750), box.path / "d/e", box.path / "d"):
        os.utime(path, (1_000_000_000, 1_000_000_000))
    (box.path / "d/e").chmod(0o555)
    for inputs in (["d"], ["d/**/f"], ["d/e/f", "d"]):
        box.declare("stat -c '%n %a %Y' d/e d/e/f", inputs=inputs)
        assert box.kept(box.run()) == "d/e 555 1000000000\nd/e/f 750 1000000000\n"
    assert not any(box.scratch.iterdir())


def test_globs_find_what_a_shell_would(box):
    for name in ("a.c", "s/b.c", "s/t/c.c", "s/.d.c", ".h/e.c", "s/f.h"):
        box.write(name, "x")
    for glob, found in [("**/*.c", "a.c s/b.c s/t/c.c"), ("s/?.[ch]", "s/b.c s/f.h")]:
        box.declare("find . -type f | cut -c3- | sort", inputs=[glob])
        assert box.kept(box.run()).split() == found.split()


def test_a_run_cannot_change_a_copied_input_and_may_rewrite_it_as_its_output(box):
    box.write("auto.sav", "same")
    box.declare(
        "printf same > auto.sav; echo x >> ./auto.sav", inputs=["auto.sav"], outputs=["auto.sav"]
    )
    assert box.certify()["row"]
    assert (box.path / "auto.sav").read_text() == "same"


@pytest.mark.parametrize("change", ["printf y > data/a", "rm data/a"])
def test_an_input_that_changes_under_the_run_makes_it_void(box, change):
    box.write("data/a", "x")
    box.declare("cat data/a; touch data/a", inputs=["data"], workdir="in-place")
    assert box.run()["end"] == "complete"
    box.declare(f"echo hello; {change}", inputs=["data"], workdir="in-place")
    answer = box.certify(code=2)
    assert [run["end"] for run in answer["runs"]] == ["void"]
    assert "changed during the run" in answer["runs"][0]["cause"]


def test_an_input_that_changes_between_runs_stops_the_next(box):
    box.write("in", "x")
    box.declare(f"cat in; echo more >> {box.path}/in", inputs=["in"])
    assert "'in' changed" in box.cli("run", "p", "-n", "2", code=2).stderr
    assert box.kinds() == ["run"]


def test_stdin_and_versions(box):
    box.write("in", "piped")
    box.declare(["cat"], stdin="{f}", versions=[box.steer("1.0\n")])
    run = box.run("p", "f=in")
    assert box.kept(run) == "piped"
    assert list(box.record(run["id"])["definition"]["versions"].values()) == ["1.0"]
    box.steer("1.1\n")
    assert subject(box, "f=in") != run["subject"]


def test_signals_take_the_last_match_and_may_be_absent(box):
    outputs = {
        "reach": {"from": "stderr", "pattern": r"(\d+) imports"},
        "fault": {"path": "log", "pattern": r"0x\w+", "optional": True},
    }
    box.declare(
        f"echo $$ 1 imports, 192 imports >&2; {box.steer('at 0xa0')} > log", outputs=outputs
    )
    found = box.certify()["runs"][0]["outputs"]
    assert (found["reach"]["value"], found["fault"]["value"]) == ("192", "0xa0")
    box.steer("no fault")
    assert "0xa0 against (absent)" in box.cli("certify", "p", "--again", "-n1", code=1).stdout
    assert [one["kind"] for one in box.json("status", "p", code=1)["why_not"]] == ["dissent"]


def test_output_written_through_dev_stdout_or_by_a_child_is_all_there(box):
    box.declare("echo a; echo b > /dev/stdout; (sleep 0.1; echo c) & head -c 300000 /dev/zero >&2")
    assert box.kept(box.run()) == "a\nb\nc\n"


def test_a_fixed_folder_is_the_same_for_every_subject_and_has_one_run_at_a_time(box):
    busy = box.outside / "busy"
    script = f"mkdir {busy} && ls && pwd && touch x && sleep 0.2 && rmdir {busy} # {{n}}"
    box.declare(script, workdir="fixed")
    clients = [box.start("run", "p", f"n={number}") for number in range(4)]
    outputs = [client.communicate() for client in clients]
    assert [client.returncode for client in clients] == [0] * 4, outputs
    assert len(set(box.git("log", "-4", "--format=%(trailers:key=Outcome,valueonly)").split())) == 1


def test_in_place_runs_in_the_project_and_stages_file_parameters_elsewhere(box):
    box.write("../outside/x.txt", "data")
    box.declare(
        "cp {f} out; echo {f} >> out", inputs=["{f}", "."], outputs=["out"], workdir="in-place"
    )
    assert box.certify("p", f"f={box.outside}/x.txt")["row"]
    assert sorted(path.name for path in box.path.iterdir()) == [".ledger", "ledgerd.toml", "out"]
    assert box.json("status", "p", f"f={box.outside}/x.txt")["certified"]


def test_kept_files_and_folders_come_back_by_id(box):
    script = "mkdir -p d/e; printf '#!/bin/sh\\necho ran' > d/x.sh; chmod +x d/x.sh; cp d/x.sh y.sh"
    box.declare(script, name="make", outputs={"tree": "d", "one": "y.sh"})
    made = box.certify("make")
    box.declare("./{a}; {b}/x.sh; ls {b}", inputs=["{a}", "{b}"])
    run = box.run("p", f"a=@{made['row'][:8]}:one", f"b=@{made['runs'][1]['id']}:tree")
    assert box.kept(run) == "ran\nran\ne\nx.sh\n"
    raws = [made["runs"][0]["outputs"][name]["raw"] for name in ("one", "tree")]
    assert [item["sha256"] for item in box.record(run["id"])["definition"]["inputs"]] == raws

    assert (
        "did you mean 'one'" in box.cli("run", "p", f"a=@{made['row']}:onee", "b=.", code=2).stderr
    )
    (box.ledger / "kept" / raws[0][:2] / raws[0]).write_text("damaged")
    assert "not kept" in box.cli("run", "p", f"a=@{made['row']}:one", "b=.", code=2).stderr
    assert not any(box.scratch.iterdir())


def test_extends_replaces_whole_keys(box):
    box.write(
        "ledgerd.toml",
        '[procedures.base]\nrun = "echo $A$B"\nroute = "r"\nenv = { A = "a" }\n'
        '[procedures.p]\nextends = "base"\nenv = { B = "b" }\n',
    )
    run = box.run()
    assert (box.kept(run), run["route"]) == ("b\n", "r")


def test_awkward_file_names_just_work(box):
    for name in ODD_NAMES:
        box.write(name, name)
        box.write(f"folder/{name}", name)
    box.write(os.fsdecode(b"folder/\xff\n"), "not UTF-8")
    command = 'cat -- {f...} > {o}; cp -r folder copy; for x in ./*.txt; do cp "$x" "$x"~; done'
    outputs = ["{o}", "copy", *(f"{name}~" for name in ODD_NAMES)]
    box.declare(command, inputs=[*ODD_NAMES, "folder", "{f...}"], outputs=outputs)
    made = box.certify("p", *(f"f={name}" for name in ODD_NAMES), "o=-o [x]*")
    assert box.kept(made["runs"][0], "{o}") == "".join(ODD_NAMES)
    box.cli("show", made["row"])
    box.assert_sound()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_way_ledgerd_toml_was_saved_does_not_change_the_subject(box, encoding):
    text = '[procedures.p]\nrun = """\necho é\necho b\n"""\nroute = "r"\n'
    box.write("ledgerd.toml", text)
    expected = subject(box)
    box.write("ledgerd.toml", text.replace("\n", "\r\n").encode(encoding))
    assert box.run()["subject"] == expected


def test_many_files_and_long_values_make_a_small_record(box):
    for number in range(500):
        box.write(f"in/{number}.txt", str(number))
    outputs = {"copy": "out", "all": {"from": "stdout", "pattern": ".+"}}
    box.declare("cp -r in out; echo {v}", inputs=["in/*.txt"], outputs=outputs)
    runs = [box.run("p", "v=" + "x" * 50_000 + end) for end in "ab"]
    assert runs[0]["subject"] != runs[1]["subject"]
    members = runs[1]["outputs"]["copy"]["members"]
    assert (len(members), len(box.git("show", "--format=")) < 4000 + 85 * len(members)) == (
        100,
        True,
    )


def test_a_failure_shows_the_end_of_stderr_and_what_was_withheld(box):
    box.write("data", "x")
    box.declare("seq 100 >&2; cat data")
    text = box.cli("run", "p", code=1).stdout
    assert "| cat: data: No such file" in text
    assert "| 50\n" not in text
    assert "Withheld from the run: all of the project's files (inputs); your HOME" in text
    assert "data: No such file" in box.cli("show", box.tip()).stdout


def test_init_keeps_the_key_private_and_the_ledger_out_of_the_projects_repository(empty):
    empty.git("init", cwd=empty.path)
    assert empty.init()["root"] == empty.tip()
    assert stat.S_IMODE(empty.key.stat().st_mode) == 0o600
    assert empty.git("status", "--porcelain", cwd=empty.path) == ""
    files = [path for path in empty.ledger.rglob("*") if path.is_file()]
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in files)
    assert empty.git("ls-tree", "--name-only", "main").split() == [
        *("README.md", "allowed_signers", "policy.toml")
    ]
    assert empty.json("verify", cwd=empty.outside, env={"LEDGERD_LEDGER": str(empty.ledger)})["ok"]
    assert empty.cli("--ledger", str(empty.path), "verify", cwd=empty.outside).stdout
