"""`check --locate` names the reads that matter, and no others."""

import sys

import pytest
from box import need


def locate(box, factor, *command):
    return box.json("check", "--gap=0", "--locate", "--factor", factor, "--", *command, code=1)


def marked(source):
    return [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("HERE")]


@pytest.mark.parametrize(
    ("factor", "source"),
    [
        ("entropy", "import random\nrandom.random()\nprint(random.random())  # HERE"),
        ("entropy", "import random\nrandom.seed()  # HERE\nprint(random.random())"),
        ("entropy", "from numpy import random\nrandom.rand()\nprint(random.rand())  # HERE"),
        ("entropy", "import os, uuid\nprint(os.urandom(9))  # HERE\nprint(uuid.uuid4())  # HERE"),
        (
            "entropy",
            "import threading, uuid\ndef work():\n    print(uuid.uuid4())  # HERE\n"
            "threading.Thread(target=work).start()",
        ),
        ("clock", "import time\ntime.time()\nprint(time.time())  # HERE"),
        ("readdir", "import os\nos.listdir('/etc')\nprint(os.listdir('/usr'))  # HERE"),
        ("timezone", "import time\ntime.ctime(0)\nprint(time.ctime(0))  # HERE"),
        ("locale", "import locale as l\nl.setlocale(l.LC_ALL, '')  # HERE\nprint(l.str(0.5))"),
        ("umask", "import os\nopen('a', 'w')\nos.mkdir('d')  # HERE\nprint(os.stat('d').st_mode)"),
        ("hash-seed", "seen = set('abcdefgh')\nnames = [*seen]  # HERE\nprint(names)"),
        ("aslr", "class A: pass\na = A()\nprint(a)  # HERE"),
        ("hostname", "import platform\nprint(platform.node())  # HERE"),
        ("user", "import getpass\nprint(getpass.getuser())  # HERE"),
        ("folder", "import os\nos.getcwd()\nprint(os.path.abspath('x'))  # HERE"),
        ("file-times", "import os\nos.stat(__file__)\nprint(os.stat(__file__).st_mtime)  # HERE"),
    ],
)
def test_a_line_of_python(empty, factor, source):
    empty.env["USER"] = "someone"
    empty.write("bücher ü.py", source)
    sites = locate(empty, factor, sys.executable, "bücher ü.py")["sites"]
    found = sorted((site["factor"], site["file"], site["line"]) for site in sites)
    assert found == [(factor, "bücher ü.py", line) for line in marked(source)]
    assert {site["basis"] for site in sites} == {
        "guessed" if factor in ("hash-seed", "aslr") else "shown"
    }
    assert {site["stack"][0]["file"] for site in sites} == {"bücher ü.py"}


def test_a_seeded_generator_and_a_sitecustomize_are_left_as_they_are(empty):
    empty.write("own/sitecustomize.py", "import builtins; builtins.GREETING = 'hello'")
    source = "import os, random\nrandom.seed(1)\nassert random.randrange(1000) == 137\n"
    empty.write("main.py", source + "print(GREETING, os.urandom(9))")
    empty.env["PYTHONPATH"] = "own"
    assert [s["line"] for s in locate(empty, "entropy", sys.executable, "main.py")["sites"]] == [4]


C = """#include <stdio.h>
#include <time.h>
int main(void) {
  time(0);
  printf("%ld", time(0));
}
"""


@pytest.mark.parametrize("options", [["-g"], ["-g", "-static"]])
def test_a_line_of_c(empty, options):
    need("cc")
    empty.write("main.c", C)
    empty.sh("cc", *options, "main.c")
    (site,) = locate(empty, "clock", "./a.out")["sites"]
    assert (site["file"], site["line"], site["program"]) == ("main.c", 5, "a.out")


def test_without_debug_information_it_names_the_program_the_library_and_the_call(empty):
    (site,) = locate(empty, "hostname", "sh", "-c", "uname -s; uname -n")["sites"]
    assert (site["file"], site["line"], site["command"]) == (None, None, "uname -n")
    assert (site["program"], site["library"], site["call"]) == ("uname", "libc.so.6", "uname")
    said = empty.cli(
        "check", "--locate", "--factor=hostname", "--gap=0", "--", "uname", "-n", code=1
    )
    assert "uname calls uname in libc.so.6" in said.stdout


def test_what_has_no_site_says_why(empty):
    said = locate(empty, "umask", "sh", "-c", "umask")
    assert (said["sites"], list(said["not_located"])) == ([], ["umask"])
