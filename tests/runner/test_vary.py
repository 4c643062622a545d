"""`check --vary` names each planted cause, and only that."""

import json
import os
import re
import signal
import socket
import sys
from contextlib import suppress

import pytest
from box import PROJECT, need, wait_for

from ledgerd.runner.vary import FACTORS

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
        ("clock", "env -i date -u +%Y"),
        ("cpus", "echo n$OPENBLAS_NUM_THREADS"),
        ("cpus", "getconf _NPROCESSORS_ONLN"),
        ("cpus", "grep -c ^processor /proc/cpuinfo"),
    ],
)
def test_what_repeats_today_is_provoked(project, factor, script):
    said = vary(project, script, code=1)
    named = [one for one in said["sensitive_to"] if (one, factor) != ("readdir", "file-order")]
    assert (said["repeats"], named) == (True, [factor])
    assert {(one["basis"], *one["shown_by"]) for one in said["effects"][factor]} == {
        ("shown", factor)
    }


@pytest.mark.parametrize(
    ("factor", "script"),
    [
        ("hostname", "uname -n"),
        ("hostname", "cat /proc/sys/kernel/hostname"),
        ("user", "id -un"),
        ("user", "stat -c %u a"),
        ("file-times", "stat -c %Y a"),
        ("file-modes", "stat -c %a a"),
        ("readdir", "mkdir d; touch d/1 d/2 d/3; ls -U d"),
    ],
)
def test_every_factor_counts(project, factor, script):
    assert vary(project, script, code=1)["sensitive_to"] == [factor]
    assert vary(project, script, "--factor", factor, code=1)["sensitive_to"] == [factor]


def test_it_goes_on_past_noise(project):
    said = vary(project, "uname -n; od -N8 /dev/urandom", code=1)
    assert (said["sensitive_to"], said["cured_by"]) == (["entropy", "hostname"], ["entropy"])


@pytest.mark.parametrize(
    ("factors", "script"),
    [
        (["clock"], "date +%s%N"),
        (["hash-seed"], f"{PYTHON} 'print(hash(\"a\"))'"),
        (["aslr"], ADDRESS),
        (["folder"], "pwd"),
        (["hash-seed"], f"{sys.executable} -I -S -c 'print(hash(\"a\"))'"),
        (["entropy"], "cat /proc/sys/kernel/random/uuid"),
        (["entropy"], "shuf -i 1-50"),
        (["file-times"], "touch new; stat -c %y new"),
        (["clock", "aslr"], f"date +%N; {ADDRESS}"),
    ],
)
def test_noise_is_traced_to_the_pin_that_cures_it(project, factors, script):
    said = vary(project, script, code=1)
    named = [one for one in said["sensitive_to"] if one != "timezone" or "stat" not in script]
    assert (said["repeats"], named, said["cured_by"]) == (False, factors, factors)
    assert said["cost"] <= 30 * len(factors) + 10
    assert {one["basis"] for one in said["groups"]} == {"shown"}
    assert ("timezone" in said["not_tested"]) == ("aslr" in factors)


def test_an_address_that_is_only_mixed_into_a_seed_is_not_named(project):
    said = vary(project, f"{{ {ADDRESS}; od -N8 /dev/urandom; }} | cksum", code=1)
    assert said["sensitive_to"] == ["entropy"]
    assert said["cured_by"] == ["aslr", "entropy"]


def test_noise_that_no_pin_cures_blames_no_factor(project):
    said = vary(project, "echo $$", code=1)
    assert (said["sensitive_to"], said["cured_by"], said["varied"]) == ([], [], [])


def test_a_pin_that_only_moves_the_heap_is_not_named(project):
    project.sh("cc", "-O1", "-o", "fleets", PROJECT / "examples/fleets/fleets.c")
    # Twelve times over, so that chance cannot hide the split.
    said = vary(project, "for n in 1 2 3 4 5 6 7 8 9 10 11 12; do ./fleets; done", code=1)
    assert (said["sensitive_to"], said["cured_by"]) == (["aslr"], ["aslr"])


@pytest.mark.parametrize("period", [9, 14, 23])
def test_rare_noise_blames_no_factor(project, period):
    count = project.outside / "count"
    said = vary(project, f"echo >> {count}; echo $(($(wc -l < {count}) % {period} == 2))", code=1)
    assert (said["sensitive_to"], said["cured_by"]) == ([], [])


def test_a_spell_of_noise_after_the_cure_blames_no_other_factor(project):
    count = project.outside / "count"
    script = f"echo >> {count}; {PYTHON} 'print(hash(\"a\"))'; echo $(($(wc -l < {count}) >= %d))"
    vary(project, script % 999, code=1)
    last = len(count.read_text())
    count.unlink()
    said = vary(project, script % last, code=1)
    assert said["sensitive_to"] == ["hash-seed"]


def test_a_failure_now_and_then_is_traced_too(project):
    first = project.outside / "first"
    script = f'test ! -e {first} -o "$PYTHONHASHSEED" = 0 && touch {first} && echo passed'
    assert vary(project, script, "--factor", "hash-seed", code=1)["cured_by"] == ["hash-seed"]


def test_another_file_system_is_not_taken_for_another_order(project):
    project.init()
    project.declare("pwd", inputs=["a", "B"], workdir="fixed")
    row = project.certify()["row"]
    words = ["check", "p", "--gap", "0", "--factor", "folder", "--factor", "file-order"]
    assert project.json(*words, code=1)["sensitive_to"] == ["folder"]
    shown = project.json("show", row)["rows"][0]
    assert (shown["sensitive_to"], shown["varied"]) == (["folder"], ["folder", "file-order"])


@pytest.mark.parametrize(
    ("factor", "script", "why"),
    [
        ("timezone", "env -i date -d @0", "date read /etc/localtime"),
        ("locale", "env -i sort a", "sort was started without"),
        ("hash-seed", "env -i perl -e 'print 1'", "perl was started without"),
        ("aslr", "setarch $(uname -m) cat a", "cat was started with ASLR on"),
        ("cpus", "taskset ffff cat a", "taskset chose its own CPUs"),
        ("file-times", "cat PROJECT/a", "which was not varied"),
        ("folder", "cd PROJECT; cat a", "which was not varied"),
        ("clock", "cat /proc/driver/rtc /dev/rtc > /dev/null; cat a", "cat read /proc/driver/rtc"),
    ],
)
def test_a_factor_that_the_program_got_away_from_is_not_passed(project, factor, script, why):
    said = vary(project, script.replace("PROJECT", str(project.path)), "--factor", factor, code=2)
    assert why in said["not_tested"][factor]
    assert said["varied"] == []


def test_a_program_that_sets_a_factor_for_itself_passes(project):
    words = ["--factor", "timezone", "--factor", "locale"]
    assert len(vary(project, "TZ=UTC date -d @0 +%H; LC_ALL=C sort a", *words)["varied"]) == 2


def test_work_that_a_server_does_is_not_passed(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"bash -c ': <> /dev/tcp/127.0.0.1/{server.getsockname()[1]}'; cat a"
        assert (
            "connected to 127.0.0.1"
            in vary(project, script, "--factor=user", code=2)["not_tested"]["user"]
        )


def test_a_row_does_not_list_a_factor_that_got_away(project):
    project.init()
    project.declare("env -i date -d @0")
    row = project.certify()["row"]
    project.cli("check", "p", "--gap=0", "--factor=timezone", "--factor=hostname", code=2)
    shown = project.json("show", row)["rows"][0]
    assert (shown["varied"], len(shown["not_varied"])) == (["hostname"], 16)


def test_where_the_tracer_cannot_be_used_it_says_so(project):
    script = "grep -q 'TracerPid:.0' /proc/self/status && date -u +%Y"
    said = vary(project, script, code=1)
    assert said["sensitive_to"] == ["clock"]
    assert "the tracer changes the run" in said["not_tested"]["entropy"]
    assert "may go unseen" in said["warnings"][0]


@pytest.mark.parametrize(
    "wait", ["threading.Event().wait(0.05)", "while time.time() < end: time.sleep(0.1)"]
)
def test_a_program_that_waits_ends_under_a_pinned_clock(project, wait):
    code = f"import threading, time\nend = time.time() + 0.05\n{wait}\nprint(end)"
    said = vary(project, f"{PYTHON} '{code}'", "--factor", "clock", code=1)
    assert said["cured_by"] == ["clock"]


def test_the_search_says_its_cost_and_can_be_stopped(project):
    waits = project.outside / "waits"
    script = f'date -u +%Y; test "$(umask)" != 0002 || {{ touch {waits}; sleep 600; }}'
    words = ["--json", "check", "--gap=0", "--vary", "--", "sh", "-c", script]
    usual = os.umask(0o022)
    running = project.start(*words)
    os.umask(usual)
    wait_for(waits.exists, "the run under another umask")
    running.send_signal(signal.SIGINT)
    out, err = running.communicate(timeout=60)
    said = json.loads(out)
    assert (running.returncode, said["stopped"], said["sensitive_to"]) == (1, True, ["clock"])
    assert said["not_tested"]["umask"] == said["not_tested"]["user"] == "the search was stopped"
    assert re.search(r"varying 17 factors: about \d+ runs", err)


def test_a_row_warns_of_a_varied_run_that_nothing_explains(project):
    project.init()
    count = project.outside / "count"
    project.declare(f"echo >> {count}; echo $(($(wc -l < {count}) == 4))")
    project.cli("check", "p", "--gap", "0", "--factor", "umask", code=1)
    assert "no factor explains that" in project.cli("certify", "p").stdout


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
    said = project.json("check", "p", "--gap", "0", "--vary", code=2)
    assert said["not_applicable"] == ["hash-seed", "timezone", "file-order"]
    kept = ["hash-seed", "folder", "timezone", "file-order", "file-times", "file-modes"]
    assert list(said["not_tested"]) == kept
    assert not set(said["not_tested"]) & set(said["varied"])
    project.cli("check", "p", "--gap", "0", "--factor", "folder", code=2)


def test_a_sleep_is_not_taken_for_the_clock(project):
    said = vary(project, f"{PYTHON} 'import time; time.sleep(0.01); print(1)'", "--factor", "clock")
    assert (said["varied"], said["sensitive_to"]) == (["clock"], [])


def test_the_row_shows_what_was_varied_and_what_was_not(project):
    project.init()
    project.declare("umask")
    row = project.certify()["row"]
    project.cli("check", "p", "--gap", "0", "--factor", "umask", "--factor", "timezone", code=1)
    shown = project.json("show", row)["rows"][0]
    assert (shown["standing"], shown["varied"]) == ("certified", ["timezone", "umask"])
    assert (shown["sensitive_to"], len(shown["not_varied"])) == (["umask"], 15)
    assert "its outcome changes with umask" in project.cli("status").stdout
    project.assert_sound()


@pytest.fixture
def server():
    """On loopback, and no part of any run."""
    with socket.create_server(("127.0.0.1", 0), backlog=200) as listening:
        yield listening


def sent_to(server):
    server.setblocking(False)
    found = []
    with suppress(BlockingIOError):
        while True:
            with server.accept()[0] as connection:
                found.append(connection.recv(100))
    return found


def client(project, server, first=""):
    address = server.getsockname()
    script = "import os, socket\nkey = os.urandom(16)\n"
    script += f"{first}socket.create_connection({address}).send(key)"
    project.write("client.py", script)
    return f"{sys.executable} -S client.py"


def test_a_factor_that_applies_and_is_not_tested_leaves_no_yes(project, server):
    said = vary(project, f"{client(project, server)}; echo hello", code=2)
    assert (said["repeats"], said["varied"]) == (True, [])
    assert vary(project, "env -i date -d @0", code=2)["not_tested"].keys() >= {"timezone"}


@pytest.mark.parametrize("first", ["", "if os.getenv('PYTHONHASHSEED'): "], ids=["always", "later"])
def test_entropy_is_never_pinned_for_a_command_that_uses_the_network(project, server, first):
    said = vary(project, f"{client(project, server, first)}; od -N8 /dev/urandom", code=1)
    assert "used the network" in said["not_tested"]["entropy"]
    keys = sent_to(server)
    assert len(keys) == len(set(keys)) > 0


@pytest.mark.parametrize("is_abstract", [True, False])
def test_a_server_is_not_taken_for_the_runs_own(project, is_abstract):
    family, name = (1, f"\0{project.path}") if is_abstract else (2, ("127.0.0.1", 0))
    with socket.socket(family) as other:
        other.bind(name)
        other.listen(100)
        script = "import socket; own = socket.create_server(('127.0.0.1', 0))\n"
        script += f"socket.socket({family}).connect({other.getsockname()!r}); print(1)"
        project.write("client.py", script)
        said = vary(project, f"{sys.executable} -S client.py", "--factor=timezone", code=2)
    assert "connected to" in said["not_tested"]["timezone"]


def test_a_runs_own_server_is_no_network(project):
    script = "import os, socket; s = socket.create_server(('127.0.0.1', 0))"
    script += "; socket.create_connection(s.getsockname()); print(os.urandom(8))"
    said = vary(project, f'{sys.executable} -S -c "{script}"', "--factor=entropy", code=1)
    assert said["cured_by"] == ["entropy"]
