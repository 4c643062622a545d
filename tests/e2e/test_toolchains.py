"""Real compilers, and real upgrades by the tools that users have."""

import hashlib
import json
import shutil
import sys

import pytest
from box import PROJECT, need
from sources import commit

FETCHED = PROJECT / ".venv/toolchains"
COMPILERS = FETCHED / "compilers/bin"


@pytest.fixture
def box(box):
    if not (FETCHED / ".installed").exists():
        pytest.skip("`make tools` fetches the other toolchains")
    box.traces = True
    box.write(".gitignore", ".ledger\n.venv\nnode_modules\n")
    return box


def activate(box, folder):
    first, rest = box.env["PATH"].split(":", 1)
    box.env["PATH"] = f"{first}:{folder}:{rest}"


def stale(box):
    said = box.json("status", "p", code=1)["stale"]
    return {one["name"]: (one["was"], one["now"]) for one in said}


def traced(box):
    return box.record(box.certify()["trace"]["run"])


def test_one_c_project_has_a_row_for_each_compiler(box):
    need("cc", "make")
    for name in ("Makefile", "count.c", "count.h", "words.c"):
        shutil.copy(PROJECT / "examples/make" / name, box.path)
    box.declare(["make", "CFLAGS=-O1"], inputs=["Makefile", "*.c", "*.h"], outputs=["words"])
    commit(box)
    debians, path = box.certify(), box.env["PATH"]
    activate(box, COMPILERS)
    was, now = stale(box)["program:cc"]
    assert "conda" in now and "conda" not in was
    condas = box.certify()
    assert debians["row"] != condas["row"]
    assert (box.kinds().count("run"), box.standings()) == (4, ["certified"] * 2)
    for done, kind in ((debians, "deb:gcc"), (condas, "conda:gcc")):
        record = box.record(done["trace"]["run"])
        assert [name for name in record["toolchain"] if name.startswith(kind)]
        assert not record["trace"].get("undeclared")
        assert "program:cc" in box.cli("show", done["row"]).stdout
    box.cli("status", "p")
    assert box.certify(env={"PATH": path})["row"] == debians["row"]
    box.cli("gate", "HEAD")
    box.cli("verify")


def test_an_upgrade_by_pip_is_named(box):
    box.sh(sys.executable, "-m", "venv", "--without-pip", ".venv")
    activate(box, box.path / ".venv/bin")

    def install(version):
        pip = [sys.executable, "-m", "pip", "--python", ".venv", "install", "--quiet", "--no-index"]
        box.sh(*pip, "--find-links", FETCHED / "wheels", f"tabulate=={version}")

    install("0.8.10")
    box.declare(["python", "-c", "import tabulate; print(tabulate.tabulate([[1, 2]]))"])
    row = box.certify()["row"]
    install("0.9.0")
    assert stale(box) == {"python:tabulate": ("0.8.10", "0.9.0")}
    said = box.cli("certify", "p", "--gap=0").stdout
    assert "unchanged" in said and "python:tabulate 0.8.10 → 0.9.0" in said
    assert (box.certify()["row"], box.kinds().count("run")) == (row, 3)


PRODUCT = """
import hashlib, numpy
numbers = numpy.random.default_rng(0).random((300, 300))
print(hashlib.md5(numbers @ numbers).hexdigest())
"""


def test_a_switch_of_blas_is_named(box):
    need("micromamba")
    prefix, mamba = box.outside / "env", FETCHED / "mamba"
    env = {"MAMBA_ROOT_PREFIX": str(mamba), "CONDA_PKGS_DIRS": str(mamba / "pkgs")}
    options = ["--offline", "--yes", "--quiet", "--no-pyc", "--prefix", prefix]
    lists = [(FETCHED / f"{name}.txt").read_text().splitlines() for name in ("openblas", "netlib")]
    box.sh("micromamba", "create", *options, "--file", FETCHED / "openblas.txt", env=env)
    activate(box, prefix / "bin")
    box.declare(["python", "-c", PRODUCT], env={"OPENBLAS_NUM_THREADS": "1"})
    toolchain = traced(box)["toolchain"]
    assert "openblas" in toolchain["conda:libblas"]

    gone, new = ([one for one in a if one not in b] for a, b in (lists, lists[::-1]))
    names = [url.rpartition("/")[2].rsplit("-", 2)[0] for url in gone]
    box.sh("micromamba", "remove", *options[:3], *options[4:], "--force", *names, env=env)
    wanted = box.write(box.outside / "new.txt", "\n".join(["@EXPLICIT", *new]))
    box.sh("micromamba", "install", *options, "--file", wanted, env=env)
    changed = stale(box)
    assert "netlib" in changed["conda:libblas"][1]
    assert changed.keys().isdisjoint(["python:numpy", "conda:numpy"])
    box.certify()
    assert box.standings() == ["certified"] * 2
    assert "://" not in box.git("log", "--patch", "--", "subjects")


def test_an_upgrade_by_npm_is_named(box):
    activate(box, COMPILERS)

    def install(version):
        options = ["--offline", "--no-audit", "--no-fund", "--no-update-notifier"]
        box.sh("npm", "install", *options, FETCHED / f"left-pad-{version}.tgz")

    box.write("package.json", "{}")
    install("1.2.0")
    box.write("pad.js", "console.log(require('left-pad')('x', 3))")
    box.declare(["node", "{root}/pad.js"], inputs=["pad.js", "package.json"])
    record = traced(box)
    assert "conda:nodejs" in record["toolchain"] and not record["trace"].get("undeclared")
    declared = (box.path / "package.json").read_text()
    install("1.3.0")
    box.write("package.json", declared)
    assert stale(box)["npm:left-pad"] == ("1.2.0", "1.3.0")


def manifest(name, more=""):
    return f'[package]\nname = "{name}"\nversion = "1.2.3"\nedition = "2021"\n{more}'


def test_a_crate_is_known(box):
    activate(box, COMPILERS)
    home, registry, source = box.top / "home/.cargo", box.outside / "registry", box.outside / "two"
    box.write(source / "Cargo.toml", manifest("answer"))
    box.write(source / "src/lib.rs", "pub const IT: u8 = 42;")
    box.sh("cargo", "package", "--quiet", "--offline", "--no-verify", cwd=source)
    crate = (source / "target/package/answer-1.2.3.crate").read_bytes()
    box.write(registry / "answer-1.2.3.crate", crate)
    entry = {"name": "answer", "vers": "1.2.3", "deps": [], "features": {}, "yanked": False}
    entry["cksum"] = hashlib.sha256(crate).hexdigest()
    box.write(registry / "index/an/sw/answer", json.dumps(entry))
    replaced = '[source.crates-io]\nreplace-with = "own"\n[source.own]\n'
    box.write(home / "config.toml", f'{replaced}local-registry = "{registry}"\n')

    box.write("Cargo.toml", manifest("app", '[dependencies]\nanswer = "1"'))
    box.write("src/main.rs", 'fn main() { println!("{}", answer::IT); }')
    box.sh("cargo", "fetch", "--quiet", "--offline")
    box.env["CARGO_HOME"] = str(home)
    keys = {"pass_env": ["CARGO_HOME"], "trusts": {"~/.cargo": "its locks"}}
    run = ["cargo", "run", "--quiet", "--offline", "--locked"]
    box.declare(run, inputs=["Cargo.*", "src"], **keys)
    toolchain = traced(box)["toolchain"]
    assert toolchain["crate:answer"].startswith("1.2.3 #") and "conda:rust" in toolchain
    box.cli("status", "p")
    (unpacked,) = home.glob("registry/src/*/answer-1.2.3/src/lib.rs")
    unpacked.write_text("pub const IT: u8 = 41;")
    assert [name for name in stale(box) if name.endswith("lib.rs (of crate:answer)")]
