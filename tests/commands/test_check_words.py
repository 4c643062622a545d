"""`check` says what happened and what it compared, and its hints work."""

import os
import re

import pytest

import ledgerd

MODEL = "mkdir out; head -c 64 /dev/urandom > out/model; echo same > notes; echo saved"


def check(box, *words, **options):
    return box.cli("check", "--gap", "0", *words, **options).text


def follow(box, said, code=0):
    (hint,) = re.findall("`(ledgerd check .*?)`", said)
    return box.sh("sh", "-c", hint, code=code).text


def test_a_command_that_fails_is_not_said_not_to_repeat(empty):
    said = check(empty, "--", "sh", "-c", "echo 'a b'; exit 255", code=1)
    assert ("fails: exit 255" in said, "does not repeat" in said) == (True, False)
    assert "that it wrote, exit" in follow(empty, said)


@pytest.mark.parametrize(
    ("status", "script", "code"),
    [
        ("3", "exit 3", 0),
        ("3", "exit 0", 1),
        ("ANY", "exit 3", 0),
        ("any", "test -e {o}/ran || { touch {o}/ran; exit 3; }", 1),
        ("4294967296", "exit 0", 2),
        ("-1", "exit 0", 2),
    ],
)
def test_exit(empty, status, script, code):
    script = "echo hello; " + script.replace("{o}", str(empty.outside))
    check(empty, f"--exit={status}", "--", "sh", "-c", script, code=code)


def test_one_that_fails_only_sometimes_does_not_repeat(empty):
    script = f"echo hello; mkdir {empty.outside}/ran"
    answer = empty.json("check", "--gap=0", "--", "sh", "-c", script, code=1)
    assert (answer["repeats"], answer["fails"]) == (False, False)


def test_the_hint_for_ignored_data_keeps_the_other_inputs(empty):
    empty.write(".gitignore", "data\n")
    empty.write("data/x", "1")
    empty.write("t.sh", "cat data/x")
    assert "repeats: " in follow(empty, check(empty, "--", "sh", "t.sh", code=1))


def test_all_that_it_writes_is_compared(empty):
    said = check(empty, "--", "sh", "-c", MODEL, code=1)
    assert re.search(r"(?m)^  out/model .* against ", said)
    assert "repeats: " in check(empty, "--", "sh", "-c", "echo same > notes")
    check(empty, "--", "sh", "-c", "echo hello; touch $$", code=1)


@pytest.mark.parametrize("place", ["{outside}/model", "~/model", "{path}/model"])
def test_so_is_a_file_elsewhere_that_the_command_names(empty, place):
    place = place.format(outside=empty.outside, path=empty.path)
    assert "model" in check(empty, "--", "sh", "-c", f"echo hello; echo $$ > {place}", code=1)
    check(empty, "--", "sh", "-c", f"echo hello; echo same > {place}")


def test_with_named_outputs_other_files_that_differ_are_named_beside_the_verdict(empty):
    words = ["-o", "notes", "--", "sh", "-c", MODEL]
    said = check(empty, *words)
    verdict, compared, differing, _ = said[said.index("repeats: ") :].splitlines()
    assert verdict.endswith("only in what was compared")
    assert [line.split(": ")[1] for line in (compared, differing)] == ["notes", "out/model"]
    assert re.search(r"(?m)^  out/model .* against ", follow(empty, said, code=1))
    answer = empty.json("check", "--gap=0", *words)
    assert (answer["compared"], answer["not_compared_differ"]) == (["notes"], ["out/model"])


def test_written_takes_masks_and_records_nothing(box):
    box.declare("echo done; echo '{\"pid\": '$$', \"v\": 1}' > log.json")
    said = check(box, "p", "--written", code=1)
    box.sh("sh", "-c", "ledgerd check p --written --gap 0 " + said.split("add:\n")[1].strip())
    assert box.kinds() == []


def test_the_same_from_python(empty):
    assert ledgerd.check(MODEL, cwd=empty.path, gap=0).repeats is False
    notes = {"cwd": empty.path, "gap": 0, "outputs": ["notes"]}
    assert ledgerd.check(MODEL, **notes).repeats
    assert ledgerd.check(MODEL, **notes, written=True).repeats is False
    assert ledgerd.check("echo a; exit 4", cwd=empty.path, gap=0, exit=4).repeats


@pytest.mark.parametrize(
    "make",
    [lambda x: x.symlink_to("gone"), lambda x: x.symlink_to("x"), os.mkfifo],
    ids=["broken link", "loop", "fifo"],
)
def test_a_file_that_it_never_touches_does_not_stop_it(empty, make):
    empty.write("sub/f", "hello")
    make(empty.path / "sub/x")
    assert "left out of the inputs" in check(empty, "--", "cat", "sub/f")
    check(empty, "-i", "sub/x", "--", "echo", "hello", code=2)


def test_nor_does_a_log_that_another_program_is_writing(empty):
    log = empty.write("server.log", "")
    assert "start again without it" in check(empty, "--", "sh", "-c", f"echo a | tee -a {log}")


def test_of_a_file_elsewhere_that_it_adds_to_only_its_own_part_counts(empty):
    log = empty.write(empty.outside / "log", "earlier\n")
    check(empty, "--", "sh", "-c", f"echo same >> {log}")
    check(empty, "--", "sh", "-c", f"echo $$ >> {log}", code=1)


def test_so_is_what_it_writes_beside_its_script_or_above_its_folder(empty):
    script = empty.write("go.sh", 'echo $$ > "$(dirname "$0")/result"; echo hello')
    assert "result" in check(empty, "--", "sh", script, code=1).split("does not repeat")[1]
    check(empty, "--", "sh", "-c", "echo $$ > ../result; echo hello", code=1)
