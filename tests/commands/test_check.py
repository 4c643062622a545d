import shlex

import pytest


def check(box, *words, **options):
    return box.json("check", "--gap", "0", *words, **options)


def test_it_needs_no_ledger_and_leaves_nothing(empty):
    empty.write("in.txt", "hello\n")
    answer = check(empty, "--", "sh", "-c", "cat in.txt; echo $MINE {root} > x; cat x")
    assert (answer["repeats"], answer["groups"], answer["sensitive_to"]) == (True, [], [])
    assert [path.name for path in empty.path.iterdir()] == ["in.txt"]
    assert not any(empty.scratch.iterdir())
    assert (answer["compared"], answer["warnings"]) == (
        ["files", "home", "stdout", "stderr", "written"],
        [],
    )


def test_a_command_inherits_the_environment_and_keeps_its_braces_and_options(empty):
    script = 'test "$MINE $1 $2" = "yes {root} --json" && echo ok'
    done = empty.cli(
        "check", "--gap=0", "--", "sh", "-c", script, "-", "{root}", "--json", env={"MINE": "yes"}
    )
    assert "repeats: 2 runs" in done.stdout


@pytest.mark.parametrize("in_a_repository", [False, True])
def test_the_default_inputs_are_the_unignored_files_less_the_outputs(empty, in_a_repository):
    if in_a_repository:
        empty.git("init", cwd=empty.path)
    for name in ("src/a", "src/a.log", "build/b", "out", "-x y"):
        empty.write(name, "x")
    empty.write(".gitignore", "*.log\nbuild/\n")
    script = 'test "$(find . -type f | sort | tr "\\n" ,)" = "./-x y,./.gitignore,./src/a,"'
    assert check(empty, "-o", "out", "--", "sh", "-c", f"{script} && echo ok > out")["repeats"]
    assert check(empty, "-i", "build", "--", "sh", "-c", "test ! -e src && cat build/b")["repeats"]


def test_differences_are_grouped_and_the_printed_options_mend_them(empty):
    script = """echo '{"v": 1, "e": [{"t": '$$'}, {"t": '$$'}]}' > a; echo "pid $$ ok" > b"""
    words = ["-o", "a", "-o", "b", "--", "sh", "-c", script]
    groups = check(empty, *words, code=1)["groups"]
    assert [(g["output"], g["path"], g["count"]) for g in groups] == [
        ("a", "/e/*/t", 2),
        ("b", "/*", 1),
    ]
    assert groups[0]["example"]["path"] == "/e/0/t"
    text = empty.cli("check", "--gap", "0", *words, code=1).stdout
    assert check(empty, *shlex.split(text.split("add:\n")[1]), *words)["repeats"]


def test_the_folder_varies_unless_it_is_fixed(empty):
    check(empty, "--", "sh", "-c", "pwd > out", code=1)
    assert check(empty, "--workdir", "fixed", "--", "sh", "-c", "pwd > out")["repeats"]
    assert check(empty, "--", "pwd")["repeats"]


@pytest.mark.parametrize(
    ("words", "code", "repeats"),
    [
        (["--", "sh", "-c", "echo same; exit 1"], 1, False),
        (["--", "true"], 2, None),
        (["--mask", "/*", "--", "sh", "-c", "echo $$"], 2, None),
        (["--", "no-such-program"], 2, None),
    ],
)
def test_it_never_says_yes_for_nothing(empty, words, code, repeats):
    assert check(empty, *words, code=code)["repeats"] is repeats


def test_an_old_output_is_stale_in_place(empty):
    empty.write("out", "old")
    answer = check(empty, "--workdir", "in-place", "-o", "out", "--", "true", code=1)
    assert "stale" in answer["runs"][0]["cause"]
    assert check(empty, "--workdir", "in-place", "-o", "out", "--", "sh", "-c", "echo a > out")


def test_a_procedure_is_recorded_only_if_there_is_a_ledger(empty):
    empty.declare("echo hello")
    assert [run["id"] for run in check(empty, "p")["runs"]] == [None, None]
    empty.init()
    assert check(empty, "p")["recorded"]
    assert empty.kinds() == ["run", "run"]
    assert empty.certify("p", "--no-run")["row"]


def test_recorded_runs_that_failed_or_cannot_be_judged_withhold_the_yes(box):
    box.declare(box.steer("a\nb\n"), outputs={"o": {"from": "stdout", "keep": False}})
    unjudged = box.run()["id"]
    box.steer("a\nc\n")
    said = check(box, "p", "--mask", "/9", code=2)["refusal"]
    assert (said["rule"], said["runs"]) == ("dissent", [unjudged])
    box.cli("set-aside", unjudged, "--why", "x")
    (box.outside / "answer").unlink()
    failed = box.run(code=1)["id"]
    box.steer("a\nc\n")
    assert check(box, "p", "--mask", "/9", code=1)["refusal"]["runs"] == [failed]


def test_two_patterns_for_one_path_both_apply(empty):
    patterns = ["--mask-pattern", "/*", r"a=\d+", "--mask-pattern", "/*", r"b=\d+"]
    assert check(empty, *patterns, "--", "sh", "-c", "echo ok a=$$ b=$$")["repeats"]


def test_ledgerds_own_files_are_not_inputs(empty):
    empty.declare("echo hello", inputs=["."])
    script = "ledgerd init; ledgerd check --gap 0 -- echo hello; ledgerd certify p --gap 0"
    env = {"LEDGERD_LEDGER": "led", "LEDGERD_SCRATCH": "tmp"}
    empty.sh("sh", "-ec", f"exec > log 2>&1; {script}", env=env)
    assert "certified: p" in (empty.path / "log").read_text()
