"""Each cure makes the real tool repeat. `make cures` has the tools that are slow or large."""

import pytest
from curing import EPOCH, Case, assert_cured

TIME = "clock file-times"
MAIN = {"main.c": "int main(void) { return 0; }"}
DEB = {
    "p/DEBIAN/control": "Package: h\nVersion: 1\nArchitecture: all\nDescription: h\n"
    "Maintainer: A <a@example.invalid>\n",
    "p/file": "hi",
}
DRAW = "python -c \"import numpy as np; %s; np.save('out.npy', r.normal(size=9))\""
CASES = {
    "tar-times": Case(TIME, "touch d/a; tar cf out {--format=pax|--mtime=@0 --format=gnu} d"),
    "tar-order": Case("readdir", "tar czf out {|--sort=name} d"),
    "tar-user": Case("user", "tar cf out {|--owner=0 --group=0 --numeric-owner} d"),
    "tar-modes": Case("file-modes", "tar cf out {|--mode=u=rwX,go=rX} d"),
    "zip-times": Case(
        TIME, "{touch|touch -d @315532800} d/a; {zip|TZ=UTC zip -X} -q out.zip d/a", "out.zip"
    ),
    "zip-order": Case(
        "readdir",
        "cd d; {zip -r|find . -type f | LC_ALL=C sort | zip -@} -qX ../out.zip {.|}",
        "out.zip",
    ),
    "zip-zone": Case("timezone", "{zip|TZ=UTC zip} -qX out.zip d/a", "out.zip"),
    "zip-user": Case("user", "touch -d @999999999 d/a; {zip|zip -X} -q out.zip d/a", "out.zip"),
    "gzip": Case(TIME, "touch d/a; {gzip|gzip -n} -c d/a > out"),
    "ar": Case("clock user file-times", "{ar rcU|ar rcD} out d/a"),
    "deb-times": Case(TIME, f"chmod -R 755 p; {{|{EPOCH}}} dpkg-deb -b p out", files=DEB),
    "deb-user": Case(
        "user", f"chmod -R 755 p; {EPOCH} dpkg-deb {{|--root-owner-group}} -b p out", files=DEB
    ),
    "pyc-times": Case(TIME, f"{{|{EPOCH}}} python -m compileall -b m.py", "m.pyc", {"m.py": "1"}),
    "pyc-folder": Case(
        "folder", 'python -m compileall {|-s "$PWD"} -b "$PWD/m.py"', "m.pyc", {"m.py": "1"}
    ),
    "gcc-folder": Case("folder", 'gcc -g {|-ffile-prefix-map="$PWD"=.} -o out main.c', files=MAIN),
    "gcc-date": Case(
        "clock", f"{{|{EPOCH}}} gcc -c -o out m.c", files={"m.c": "char *at = __DATE__ __TIME__;"}
    ),
    "gcc-seed": Case(
        "entropy",
        "gcc -flto {|-frandom-seed=main.c} -c -o out main.c",
        files=MAIN,
        workdir="fixed",
    ),
    "gcc-temporary": Case(
        "clock aslr entropy",
        "{|gcc -c s.S; }gcc -nostdlib -static -o out {s.S|s.o}",
        files={"s.S": ".text\n.globl _start\n_start: nop\nhere: nop\n"},
    ),
    "numpy": Case("entropy", DRAW % "r = {np.random|np.random.default_rng(0)}", "out.npy"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cure_works(empty, name):
    assert_cured(empty, CASES[name], "ar", "dpkg-deb", "gcc", "zip")
