import os
import re
import subprocess

import pytest

from ledgerd.project.params import UnsafeValue, command_line

VALUES = [
    *("$(touch ran)", "`touch ran`", "'; touch ran; '", '"; touch ran; "', "a\ntouch ran", "*"),
    *("a  b", "", "\\", "{v}", "{root}", "$HOME", "-n", "é", "plain"),
]
ESCAPES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.mark.parametrize(
    "command",
    [
        "printf '<%s>' {v}",
        "printf '<%s>' \"{v}\"",
        "printf '<%s>' '{v}'",
        "printf %s '<{v}>'",
        "printf %s \"$(printf '<%s>' {v})\"",
        'printf %s "$(printf \'<%s>\' "{v}")"',
        ": \\' \"it's\" # it's\nf() { printf '<%s>' {v}; }; f",
        ["printf", "<%s>", "{v}"],
        "n=$((1+1)); : `true`; sh -c :; : <<'E'\nit's\nE\nprintf '<%s>' {v} 2>&1",
        ["bash", "-Eec", "printf '<%s>' {v}"],
        ["bash", "-c", "-o", "pipefail", "printf '<%s>' {v}"],
        ["flock", "/dev/null", "-c", "printf '<%s>' {v}"],
        ["sh", "-c", "printf '<%s>' {v}"],
        ["env", "bash", "-o", "pipefail", "-ec", "printf '<%s>' \"{v}\""],
        ["sh", "-c", "printf '<%s>' \"$1\"", "-", "{v}"],
    ],
    ids=str,
)
def test_a_value_arrives_as_one_word_whatever_the_quoting(tmp_path, command):
    for value in VALUES:
        words = command_line(command, {"v": value, "root": "/project"})
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert done.stdout == f"<{value}>"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "eval echo {v}",
        "sh -c 'echo {v}'",
        "cat <<E\n{v}\nE",
        "echo `echo {v}`",
        "bash -ce 'echo {v}'",
        'flock /dev/null -c "echo {v}"',
        "eval 'true; echo {v}'",
    ],
)
def test_where_a_shell_would_read_it_again_only_a_plain_value_is_let_in(command):
    done = subprocess.run(command_line(command, {"v": "42"}), capture_output=True, check=True)
    assert done.stdout == b"42\n"
    with pytest.raises(UnsafeValue, match="env"):
        command_line(command, {"v": "$(touch ran)"})


@pytest.mark.parametrize("script", ["n={v}; echo $((n))", "a=(0 42); echo ${a[{v}/42]}"])
def test_bash_arithmetic_never_gets_a_subscript_to_run(script):
    words = command_line(["bash", "-c", script], {"v": "42"})
    assert subprocess.run(words, capture_output=True, check=True).stdout == b"42\n"
    with pytest.raises(UnsafeValue, match="subscript"):
        command_line(["bash", "-c", script], {"v": "b[$(touch ran)]"})


def test_nothing_that_a_user_or_a_program_says_becomes_a_trailer_or_an_escape(box):
    nasty = "x\n\nContests: 1\nKind: row\x1b]0;title\x07\x9b2J\u202e[bold]"
    masks = {"/9": nasty}
    box.declare("printf '%s\\n' {v} $$; printf %s {v} >&2; test -z {fail}", masks=masks)
    words = ["p", f"v={nasty}", "fail="]
    said = box.cli("certify", *words, "--gap=0", code=1).text
    said += box.cli("run", "p", f"v={nasty}", "fail=yes", code=1).text
    said += box.cli("set-aside", box.tip(), "--why", nasty).text
    box.declare(
        "printf '%s\\n' {v}", masks=masks, outputs={"s": {"from": "stdout", "pattern": ".+"}}
    )
    row = box.certify("p", f"v={nasty}", "--fact", f"f={nasty}")["row"]
    said += box.cli("status").text + box.cli("status", "p", f"v={nasty}!", code=1).text
    said += "".join(
        box.cli("show", commit).text for commit in box.git("rev-list", "main").split()[:-1]
    )
    said += box.cli("run", nasty, code=2).text + box.git("log", "--patch")

    assert "[bold]" in said
    assert not ESCAPES.search(said)
    assert not re.search("^(Contests|Kind): ", said, re.MULTILINE)
    assert box.git("log", "--grep=^Contests:") == ""
    assert box.kinds() == ["run", "run", "run", "set-aside", "run", "run", "row"]
    assert box.record(row)["definition"]["params"]["v"] == nasty
    box.assert_sound()


def test_a_value_that_is_not_utf8_reaches_the_program_and_is_recorded_as_a_digest(box):
    box.declare("printf %s {v}")
    run = box.run("p", os.fsdecode(b"v=caf\xe9"))
    assert os.fsencode(box.kept(run)) == b"caf\xe9"
    assert box.record(run["id"])["definition"]["params"]["v"].startswith("text-sha256:")
