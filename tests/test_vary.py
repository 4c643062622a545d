"""`check --vary` names each planted cause, and only that."""

import os
import sys

import pytest
from box import need

from ledgerd.vary import FACTORS

PYTHON = f"{sys.executable} -S -c"
ADDRESS = "grep -m 1 -o '^[0-9a-f]*' /proc/self/maps"


def vary(box, script, *words, **options):
    return box.json("check", "--gap", "0", "--vary", *words, "--", "sh", "-c", script, **options)


@pytest.fixture
def project(empty):
    need("faketime", "localedef")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one CPU")
    empty.write("a", "a")
    empty.write("B", "B")
    return empty


def test_a_steady_command_passes_every_factor(project):
    said = vary(project, "cat a B")
    assert (said["varied"], said["sensitive_to"], said["not_tested"]) == (list(FACTORS), [], {})
    assert not any(project.scratch.iterdir())


@pytest.mark.parametrize(
    ("factor", "script"),
    [
        ("clock", "date -u +%Y"),
        ("folder", 'basename "$PWD"'),
        ("timezone", "date -d @0 +%H"),
        ("locale", "printf 'a\\nB\\n' | sort"),
        ("umask", "touch new; stat -c %a new"),
        ("cpus", "nproc"),
        ("file-order", "ls -U"),
    ],
)
def test_what_repeats_today_is_provoked(project, factor, script):
    said = vary(project, script, code=1)
    assert (said["repeats"], said["sensitive_to"]) == (True, [factor])
    assert said["effects"][factor]


@pytest.mark.parametrize(
    ("factors", "script"),
    [
        (["clock"], "date +%s%N"),
        (["hash-seed"], f"{PYTHON} 'print(hash(\"a\"))'"),
        (["aslr"], ADDRESS),
        (["folder"], "pwd"),
        (["clock", "aslr"], f"date +%N; {ADDRESS}"),
    ],
)
def test_noise_is_traced_to_the_pin_that_cures_it(project, factors, script):
    said = vary(project, script, code=1)
    assert (said["repeats"], said["sensitive_to"], said["cured_by"]) == (False, factors, factors)
    assert "timezone" in said["not_tested"]


def test_noise_that_no_pin_cures_blames_no_factor(project):
    said = vary(project, "echo $$", code=1)
    assert (said["sensitive_to"], said["cured_by"], said["varied"]) == ([], [], [])


def test_a_lucky_pair_does_not_blame_the_next_factor(project):
    count = project.outside / "count"
    script = f"echo >> {count}; echo $(($(wc -l < {count}) / 3 % 2))"
    said = vary(project, script, "--factor", "umask", code=1)
    assert (said["repeats"], said["sensitive_to"]) == (False, [])


def test_what_could_not_be_applied_is_not_passed(project):
    need("cc")
    source = '#include <stdio.h>\n#include <time.h>\nint main() { printf("%ld", time(0) >> 40); }'
    project.sh("cc", "-static", "-o", "still", project.write("still.c", source))
    project.declare(
        "./still", inputs=["still"], env={"TZ": "UTC", "PYTHONHASHSEED": "0"}, workdir="in-place"
    )
    said = project.json("check", "p", "--gap", "0", "--vary")
    assert list(said["not_tested"]) == ["clock", "hash-seed", "folder", "timezone", "file-order"]
    assert "static" in said["not_tested"]["clock"]
    assert not set(said["not_tested"]) & set(said["varied"])
    project.cli("check", "p", "--gap", "0", "--factor", "clock", code=2)


def test_a_sleep_that_libfaketime_breaks_is_not_taken_for_the_clock(project):
    said = vary(project, f"{PYTHON} 'import time; time.sleep(0.01); print(1)'", "--factor", "clock")
    assert (said["varied"], said["sensitive_to"]) == (["clock"], [])


def test_the_row_shows_what_was_varied_and_what_was_not(project):
    project.init()
    project.declare("umask")
    row = project.certify()["row"]
    project.cli("check", "p", "--gap", "0", "--factor", "umask", "--factor", "timezone", code=1)
    shown = project.json("show", row)
    assert (shown["standing"], shown["varied"]) == ("certified", ["timezone", "umask"])
    assert (shown["sensitive_to"], len(shown["not_varied"])) == (["umask"], 7)
    assert "its outcome changes with umask" in project.cli("status").stdout
    project.assert_sound()
