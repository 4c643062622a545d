"""A cure fits what was seen, and the two factors that libraries act on are found."""

import sys

import pytest
from box import need
from judging import tarred
from set_3 import groups

SHUFFLED = """#include <stdio.h>
#include <time.h>
int main(void) {
  const char *m[] = {"a", "b", "c", "d", "e", "f", "g"}; struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t); unsigned long s = t.tv_nsec / 1000 + t.tv_sec;
  for (int n = 7; n; n--) { int i = s % n; s /= n; puts(m[i]); m[i] = m[n - 1]; }
}"""
BY_ADDRESS = """#include <stdio.h>
#include <stdlib.h>
int main(void) {
  char *a = malloc(40), *b = malloc(40);
  puts(a < b ? "alpha\\nbeta" : "beta\\nalpha");
}"""
NEVER_SET = """#include <stdio.h>
#include <stdlib.h>
int main(void) {
  %s
  char *record = %s;
  record[15] = 1;
  fwrite(record, 1, 16, stdout);
}"""
DRAW = "import numpy as n; print(n.random.default_rng(1).multivariate_normal([0]*9, .3 + n.eye(9)))"


def varied(box, source, *factors, code=1):
    need("gcc")
    box.write("m.c", source)
    box.sh("gcc", "-w", "m.c", "-o", "m")
    options = [f"--factor={factor}" for factor in factors]
    return box.json("check", "--gap=0", *options, "--", "./m", code=code)


def test_a_clock_that_seeds_an_order_is_cured_by_sorting_and_aslr_was_tested(empty):
    said = varied(empty, SHUFFLED, "clock", "aslr", "entropy")
    assert (said["sensitive_to"], said["not_tested"]) == (["clock"], {})
    assert ["sort" in cure and "EPOCH" not in cure for cure in said["cures"]["clock"]] == [True]


def test_an_order_by_address_is_the_heaps_and_not_that_of_aslr(empty):
    said = varied(empty, BY_ADDRESS, "aslr", "heap")
    assert (said["sensitive_to"], "not by address" in said["cures"]["heap"][0]) == (["heap"], True)


@pytest.mark.parametrize("before", ["", "free(malloc(16));"], ids=["steady", "noisy"])
def test_memory_that_is_never_set_is_the_heaps(empty, before):
    said = varied(empty, NEVER_SET % (before, "malloc(16)"), "aslr", "heap")
    assert (said["sensitive_to"], "set all memory" in said["cures"]["heap"][0]) == (["heap"], True)
    assert varied(empty, NEVER_SET % (before, "calloc(1, 16)"), "heap", code=0)["varied"] == [
        "heap"
    ]


def test_a_program_that_loses_the_variables_is_not_tested(empty):
    said = empty.json("check", "--gap=0", "--factor=heap", "--", "env", "-i", "echo", "a", code=2)
    assert "without GLIBC_TUNABLES" in said["not_tested"]["heap"]


def test_a_draw_that_follows_the_cpus_kernels_is_found_and_cured(empty):
    empty.env.pop("OPENBLAS_CORETYPE", None)
    words = ["check", "--gap=0", "--factor=cpu-features", "--"]
    said = empty.json(*words, sys.executable, "-c", DRAW, code=1)
    assert "`OPENBLAS_CORETYPE=Haswell`" in said["cures"]["cpu-features"][0]
    assert empty.json(*words, "env", "OPENBLAS_CORETYPE=Haswell", sys.executable, "-c", DRAW)[
        "varied"
    ]


def test_a_random_name_in_the_runs_own_tmpdir_is_not_the_folders_doing(empty):
    words = ["check", "--gap=0", "--factor=folder", "--factor=entropy", "-o", "out", "--"]
    script = "import tempfile; print('made', tempfile.mkdtemp(), file=open('out', 'w'))"
    assert empty.json(*words, sys.executable, "-c", script, code=1)["sensitive_to"] == ["entropy"]


@pytest.mark.parametrize(
    ("command", "cure"),
    [("tar cf out a", "give tar"), (f"{sys.executable} -m tarfile -c out a", "have the archiver")],
    ids=["tar", "tarfile"],
)
def test_the_tool_is_the_one_that_ran(empty, command, cure):
    words = ["check", "--gap=0", "--factor=user", "-o", "out", "--", "sh", "-c"]
    assert cure in empty.json(*words, f"touch -d @0 a; {command}", code=1)["cures"]["user"][0]


def test_a_files_type_alone_names_no_tool():
    (one,) = groups(*(tarred({"a": b"x"}, mtime=1790000000 + n) for n in (0, 7)))
    assert one.cures == ["clock: have the archiver give every member one fixed time"]


def test_a_date_that_gcc_only_compiled_does_not_get_its_cure(empty):
    script = 'date -u "+char *day = \\"built %F\\";" > v.c; gcc -c -o out v.c'
    words = ["check", "--gap=0", "--factor=clock", "-o", "out", "--", "sh", "-c", script]
    assert "gcc" not in str(empty.json(*words, code=1)["cures"]["clock"])


def test_files_with_random_names_are_paired_and_the_names_get_the_cure(empty):
    script = "mkdir out; for n in 1 2 3; do echo $n > out/$(cat /proc/sys/kernel/random/uuid); done"
    words = ["check", "--gap=0", "--factor=entropy", "-o", "out", "--", "sh", "-c", script]
    said = empty.json(*words, code=1)
    assert [(one["cause"], one["masks"]) for one in said["groups"]] == 3 * [("IDs only", [])]
    assert said["cures"]["entropy"] == ["number the IDs, or derive each from its content"]


def test_a_factor_that_only_moves_the_heap_is_not_named(empty):
    before = 'setlocale(LC_ALL, ""); char *a = malloc(40), *b = malloc(40);'
    source = "#include <locale.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
    source += f'int main(void) {{ {before} printf("cell %ld\\n", (long) b % 4096); }}'
    said = varied(empty, source, "locale", "heap")
    assert (said["sensitive_to"], [*said["not_tested"]]) == (["heap"], ["locale"])
